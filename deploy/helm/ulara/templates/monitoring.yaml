{{- $labels := merge (include "ulara.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ulara.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "ulara.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: { name: {{ include "ulara.secret" . | quote }}, key: ULARA_TOKEN }
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: {{ include "ulara.job" . }}/$1
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ulara.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/prometheus-rules.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ulara.name" . }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  ulara.json: {{ .Files.Get "files/grafana-dashboard.json" | quote }}
{{- end }}
