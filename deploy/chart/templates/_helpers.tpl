{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Values.name | quote }}
{{- end }}

{{- define "berth.clusterMetadata" -}}
name: {{ .Values.name | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.metadata" -}}
{{ include "berth.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "berth.account" -}}
name: {{ .Values.name | quote }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}
