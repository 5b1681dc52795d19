apiVersion: v1
kind: Service
metadata:
  name: {{ include "usher.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "usher.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "usher.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ int .Values.service.port }}, targetPort: api}
{{- if .Values.admin.enabled }}
---
# A Service of its own, so that a load balancer for callers does not expose it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "usher.name" . }}-admin
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "usher.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  selector: {{- include "usher.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8081, targetPort: admin}
{{- end }}
