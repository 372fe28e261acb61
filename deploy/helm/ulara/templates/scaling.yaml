{{- range $role := list "learner" "fuser" }}
{{- $own := get $.Values $role }}
{{- if and $own.enabled $own.autoscaling.enabled }}
{{- if not $.Values.monitoring.podMonitor }}{{ fail "autoscaling reads the lag from Prometheus, so it needs monitoring.podMonitor" }}{{ end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "ulara.name" $ }}-{{ $role }}
  labels: {{- include "ulara.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: { name: {{ include "ulara.name" $ }}-{{ $role }} }
  minReplicaCount: {{ $own.replicas }}
  maxReplicaCount: {{ max $own.replicas $.Values.partitions }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Enough pods have no lag at all, so they are taken away slowly.
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
  triggers:
    # The group's own lag is no guide, as it includes up to 3 s of work that is not yet committed.
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs monitoring.prometheusUrl" $.Values.monitoring.prometheusUrl | quote }}
        query: sum(max by (partition) (ulara_lag_records{job="{{ include "ulara.job" $ }}/{{ $role }}"}))
        threshold: {{ $own.autoscaling.lag | int | quote }}
        # A lag that is unknown must not count as none.
        ignoreNullValues: "false"
{{- end }}
{{- end }}
