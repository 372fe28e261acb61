# Kafka and Redis are yours. See docs/how-to/kubernetes.md.

image:
  # Build it from the project's Dockerfile.
  repository: ulara
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any of ulara's settings, for all the pods. `kafka` and `redis` are required, here or as secrets.
settings: {}

# The settings that are secret, such as redis_password, kafka_password, webhook, webhook_key, judge
# and judge_token. `token` is required: it guards `serve` and every pod's metrics.
secrets: {}
# Or name a Secret of your own, whose keys are variables such as ULARA_TOKEN.
existingSecret: ""

# Topics that are missing get this many partitions. Workers past that number have nothing to do.
partitions: 8

# Files for the pods' working folder, by name: a token provider's module, or a CA's certificate.
files: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  # An existing account. If empty, the chart makes one with these annotations.
  name: ""
  annotations: {}

learner:
  enabled: true
  replicas: 2
  # Settings of these pods alone.
  settings: {}
  resources:
    requests: { cpu: 500m, memory: 384Mi }
    limits: { cpu: "2", memory: 768Mi }
  autoscaling:
    # With KEDA, from `replicas` up to `partitions`, so that each pod is this many records behind.
    enabled: false
    lag: 5000

fuser:
  enabled: true
  replicas: 2
  settings: {}
  resources:
    requests: { cpu: 500m, memory: 320Mi }
    limits: { cpu: "2", memory: 768Mi }
  autoscaling:
    enabled: false
    lag: 500

serve:
  enabled: true
  replicas: 2
  settings: {}
  resources:
    requests: { cpu: 250m, memory: 320Mi }
    limits: { cpu: "2", memory: 1Gi }

judge:
  # It needs the secret `judge`. Each replica has the whole of judge_budget.
  enabled: false
  replicas: 1
  settings: {}
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { cpu: "1", memory: 512Mi }

ubi:
  # It reads User Behavior Insights records from these topics, as feedback on this stream.
  enabled: false
  topics: []
  stream: default
  replicas: 1
  settings: {}
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { cpu: "1", memory: 512Mi }

service:
  type: ClusterIP
  port: 8000

monitoring:
  # These two need the Prometheus Operator. One copy of the rules covers every release.
  podMonitor: false
  rules: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Where KEDA asks for the lag.
  prometheusUrl: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
