{{- define "usher.pod" -}}
{{- $name := include "usher.name" . -}}
{{- $values := .Values -}}
{{- $hasTls := ternary (hasKey (fromYaml $values.policy) "tls") $values.existingConfigMap.tls (not $values.existingConfigMap.name) -}}
{{- $scheme := ternary "HTTPS" "HTTP" $hasTls -}}
metadata:
  labels:
    {{- merge (include "usher.selector" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    checksum/restart: {{ include "usher.restartHash" . | quote }}
    {{- with $values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  automountServiceAccountToken: false
  # These would add variables named USHER_*.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  containers:
    - name: usher
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default .Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [serve]
      envFrom:
        - secretRef: {name: {{ quote $values.secrets.variables }}}
      env:
        - {name: USHER_CONFIG, value: /etc/usher/usher.yaml}
        # The ConfigMap is the truth, so a rollback of it must not lose to the store's later version.
        - {name: USHER_READ_ONLY_POLICY, value: "true"}
        {{- with $values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - {name: api, containerPort: 8080}
        {{- if $values.admin.enabled }}
        - {name: admin, containerPort: 8081}
        {{- end }}
      # The port opens only once every trigger is embedded and the store is migrated.
      startupProbe:
        httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 300
      # Not /readyz: a restart mends no store, and would cut the calls in flight.
      livenessProbe:
        httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 5
        timeoutSeconds: 3
        failureThreshold: 2
      {{- if $values.preStopSeconds }}
      lifecycle:
        preStop:
          exec: {command: [sleep, "{{ int $values.preStopSeconds }}"]}
      {{- end }}
      resources: {{- toYaml $values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        # No subPath, which would never be updated.
        - {name: policy, mountPath: /etc/usher, readOnly: true}
        - {name: data, mountPath: /var/lib/usher}
        - {name: tmp, mountPath: /tmp}
        {{- if $values.secrets.auditKey }}
        - {name: audit-key, mountPath: /etc/usher-audit, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - name: policy
      configMap: {name: {{ $values.existingConfigMap.name | default $name | quote }}}
    - name: data
      {{- if eq $values.storage "sqlite" }}
      persistentVolumeClaim: {claimName: {{ $values.volume.existingClaim | default $name | quote }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    - name: tmp
      emptyDir: {}
    {{- with $values.secrets.auditKey }}
    - name: audit-key
      secret:
        secretName: {{ quote . }}
        items: [{key: audit.key, path: audit.key}]
    {{- end }}
    {{- with $values.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $values.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if $values.affinity }}
  affinity: {{- toYaml $values.affinity | nindent 4 }}
  {{- else if eq $values.storage "postgres" }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- include "usher.selector" . | nindent 16 }}
  {{- end }}
{{- end -}}
