{{- include "usher.checkValues" . -}}
{{- $isSingle := eq .Values.storage "sqlite" -}}
apiVersion: apps/v1
{{- /* A Deployment replaces an evicted pod while that still drains, even with Recreate. */}}
kind: {{ ternary "StatefulSet" "Deployment" $isSingle }}
metadata:
  name: {{ include "usher.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "usher.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $isSingle }}
  serviceName: {{ include "usher.name" . }}
  # Otherwise a pod that never became ready would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  {{- else }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "usher.selector" . | nindent 6 }}
  template: {{- include "usher.pod" . | nindent 4 }}
