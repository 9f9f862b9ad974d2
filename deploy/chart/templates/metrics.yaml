apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "berth.labels" . | nindent 4 }}
  ports:
    - {name: https, port: 10259, targetPort: https}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "berth.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  # Makes the job `berth`, which the alert rules and the dashboard select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        {{- with .Values.tlsSecretName }}
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
        serverName: {{ $.Values.name }}.{{ $.Release.Namespace }}.svc
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
{{- end }}
