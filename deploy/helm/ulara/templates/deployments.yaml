{{- $commands := dict "learner" (list "learn") "fuser" (list "fuse") "judge" (list "judge") "serve" (list "serve" "--host" "0.0.0.0" "--port" "8000") }}
{{- $_ := set $commands "ubi" (concat (list "ubi" "--stream" .Values.ubi.stream) .Values.ubi.topics) }}
{{- range $role, $command := $commands }}
{{- $own := get $.Values $role }}
{{- if $own.enabled }}
{{- include "ulara.refuseSecrets" $own.settings }}
{{- $isWorker := ne $role "serve" }}
{{- $settings := deepCopy $own.settings }}
{{- if $isWorker }}{{ $settings = merge (dict "metrics_host" "0.0.0.0" "metrics_port" 9100) $settings }}{{ end }}
{{- /* The Secret is shared, and with this setting `serve` would call the judge too. */}}
{{- if ne $role "judge" }}{{ $_ := set $settings "judge" "" }}{{ end }}
{{- $env := list }}
{{- range $name, $value := include "ulara.variables" $settings | fromYaml }}
{{- $env = append $env (dict "name" $name "value" $value) }}
{{- end }}
{{- $env = concat $env $.Values.extraEnv }}
{{- $selector := set (include "ulara.selector" $ | fromYaml) "app.kubernetes.io/component" $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ulara.name" $ }}-{{ $role }}
  labels: {{- include "ulara.labels" $ | nindent 4 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    {{- if eq $role "learner" }}
    # An older release refuses a newer one's checkpoints, and no search waits for a learner.
    type: Recreate
    {{- else }}
    # One pod at a time, so that only a few partitions move at once.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  minReadySeconds: 5
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector $.Values.podLabels | toJson }}
      annotations:
        {{- $checksum := list $.Values.settings $.Values.secrets $.Values.files | toJson | sha256sum }}
        {{- merge (dict "checksum/settings" $checksum) $.Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $.Values.serviceAccount.name | default (include "ulara.name" $) | quote }}
      automountServiceAccountToken: false
      # A Service whose name begins with "ulara" would add variables that look like settings.
      enableServiceLinks: false
      # The last commit may have to wait while the brokers replace a leader.
      terminationGracePeriodSeconds: 60
      securityContext: {{ toJson $.Values.podSecurityContext }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      priorityClassName: {{ $.Values.priorityClassName | quote }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      affinity: {{ toJson $.Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      volumes:
        - name: files
          configMap: { name: {{ include "ulara.name" $ }}-files }
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: {{ toJson $command }}
          env: {{ toJson $env }}
          envFrom:
            - configMapRef: { name: {{ include "ulara.name" $ }} }
            - secretRef: { name: {{ include "ulara.secret" $ | quote }} }
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          workingDir: /etc/ulara
          volumeMounts:
            - { name: files, mountPath: /etc/ulara, readOnly: true }
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: {{ ternary 9100 8000 $isWorker }} }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          {{- if not $isWorker }}
          # The Service goes on sending requests for a moment after the pod is told to stop.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ulara.name" $ }}-{{ $role }}
  labels: {{- include "ulara.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  # An outage of Kafka makes every worker unready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
