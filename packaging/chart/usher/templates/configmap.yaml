{{- if not .Values.existingConfigMap.name -}}
# Its name never changes, so that edits and rollbacks reach the pods that are running.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "usher.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "usher.labels" . | nindent 4 }}
data:
  {{- merge (dict "usher.yaml" (include "usher.policy" .)) (.Values.files | default dict) | toYaml | nindent 2 }}
{{ end -}}
