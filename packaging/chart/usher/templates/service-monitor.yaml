{{- if .Values.serviceMonitor.enabled -}}
{{- $credentials := dict "name" .Values.secrets.variables "key" "USHER_SCRAPE_KEY" -}}
{{- $endpoint := dict "port" "admin" "path" "/metrics" "authorization" (dict "credentials" $credentials) -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "usher.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "usher.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "usher.selector" . | nindent 6 }}
      app.kubernetes.io/component: admin
  endpoints: {{- merge $endpoint (.Values.serviceMonitor.endpoint | default dict) | list | toYaml | nindent 4 }}
{{- end }}
