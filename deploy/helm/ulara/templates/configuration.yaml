{{- include "ulara.refuseSecrets" .Values.settings }}
{{- if hasKey .Values.settings "partitions" }}{{ fail "give `partitions` beside `settings`, since autoscaling needs it too" }}{{ end }}
{{- if and .Values.ubi.enabled (not .Values.ubi.topics) }}{{ fail "set ubi.topics to the topics of UBI queries and events" }}{{ end }}
{{- if .Values.existingSecret }}
{{- if .Values.secrets }}{{ fail "give either `secrets` or `existingSecret`, not both" }}{{ end }}
{{- else }}
{{- $given := merge (dict) .Values.secrets .Values.settings }}
{{- $_ := required "set secrets.token to a long random secret, or name an existingSecret" $given.token }}
{{- $_ = required "set settings.kafka to Kafka's bootstrap servers" $given.kafka }}
{{- $_ = required "set settings.redis to Redis's URL" $given.redis }}
{{- if .Values.judge.enabled }}{{ $_ = required "set secrets.judge to the rerank service's URL" $given.judge }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "ulara.name" . }}
  labels: {{- include "ulara.labels" . | nindent 4 }}
stringData: {{- include "ulara.variables" .Values.secrets | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ulara.name" . }}
  labels: {{- include "ulara.labels" . | nindent 4 }}
data: {{ include "ulara.variables" (merge (dict "partitions" .Values.partitions) .Values.settings) | fromYaml | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ulara.name" . }}-files
  labels: {{- include "ulara.labels" . | nindent 4 }}
data: {{ toJson .Values.files }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ulara.name" . }}
  labels: {{- include "ulara.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
