{{- if .Values.serve.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ulara.name" . }}-serve
  labels: {{- include "ulara.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "ulara.selector" . | nindent 4 }}
    app.kubernetes.io/component: serve
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
{{- end }}
