{{- define "ulara.name" -}}
{{- ternary .Release.Name (printf "%s-ulara" .Release.Name) (contains "ulara" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "ulara.secret" -}}
{{- .Values.existingSecret | default (include "ulara.name" .) -}}
{{- end }}

{{/* The start of each role's job in Prometheus. The rules look for jobs that begin with "ulara". */}}
{{- define "ulara.job" -}}
ulara/{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{- define "ulara.selector" -}}
app.kubernetes.io/name: ulara
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ulara.labels" -}}
{{ include "ulara.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A map of settings as ULARA_ variables. Whatever is not text is written as JSON. */}}
{{- define "ulara.variables" -}}
{{- range $name, $value := . }}
{{- if not (kindIs "invalid" $value) }}
ULARA_{{ upper $name }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Fails if a map of settings that anyone may read holds a secret. */}}
{{- define "ulara.refuseSecrets" -}}
{{- range $name, $value := . }}
{{- if or (regexMatch "(password|token|^webhook|^webhook_key|^judge)$" $name) (and (eq $name "redis") (regexMatch "@|password=" (toString $value))) }}
{{- fail (printf "the setting %s is secret: give it under `secrets`, or in `existingSecret`" $name) }}
{{- end }}
{{- end }}
{{- end }}
