{{- define "usher.checkValues" -}}
{{- with .Values -}}
{{- if not .image.repository -}}
  {{- fail "set image.repository to where you pushed the image of packaging/image" -}}
{{- else if not .secrets.variables -}}
  {{- fail "set secrets.variables to the name of a Secret with the policy's variables, such as USHER_ADMIN_KEY" -}}
{{- else if and (eq .storage "sqlite") (gt (int .replicas) 1) -}}
  {{- fail "SQLite serves one pod: set replicas to 1, or storage to postgres" -}}
{{- else if and (eq .storage "postgres") (not .secrets.auditKey) -}}
  {{- fail "storage postgres needs secrets.auditKey: the name of a Secret whose audit.key is from `usher keys generate`" -}}
{{- else if and (eq .storage "postgres") .volume.existingClaim -}}
  {{- fail "volume.existingClaim is only for storage sqlite" -}}
{{- else if and .serviceMonitor.enabled (not .admin.enabled) -}}
  {{- fail "serviceMonitor needs admin.enabled, since /metrics is on the admin listener" -}}
{{- else if and .existingConfigMap.name (or .policy .files) -}}
  {{- fail "existingConfigMap takes the place of policy and files: set one or the other" -}}
{{- else if not (or .existingConfigMap.name .policy) -}}
  {{- fail "give a policy, with --set-file policy=usher.yaml, or set existingConfigMap.name" -}}
{{- else if hasKey (.files | default dict) "usher.yaml" -}}
  {{- fail "files cannot have usher.yaml: that is the value policy" -}}
{{- end -}}
{{- end -}}
{{- if .Values.policy -}}
  {{- include "usher.checkPolicy" . -}}
{{- end -}}
{{- $needed := add (include "usher.drainSeconds" .) .Values.preStopSeconds -}}
{{- if le (int64 .Values.terminationGracePeriodSeconds) $needed -}}
  {{- fail (printf "terminationGracePeriodSeconds must be above %d, which is preStopSeconds plus the policy's timeouts.drain" $needed) -}}
{{- end -}}
{{- end -}}

{{- define "usher.checkPolicy" -}}
{{- with (fromYaml .Values.policy).Error -}}
  {{- fail (print "the policy is not a YAML mapping: " .) -}}
{{- end -}}
{{- $policy := include "usher.policy" . | fromYaml -}}
{{- $wanted := include "usher.settings" . | fromYaml -}}
{{- if not (and $policy.listen $policy.storage) -}}
  {{- fail "the chart cannot append to this policy: write it as one YAML document, with each top-level key at the start of a line" -}}
{{- end -}}
{{- range $key := list "listen" "storage" "redis" "state" -}}
  {{- if ne (get $policy $key | toString) (get $wanted $key) -}}
    {{- fail (printf "remove %s from the policy: the chart's values decide it" $key) -}}
  {{- end -}}
{{- end -}}
{{- if $policy.env_file | default "/" | isAbs | or (hasKey (.Values.files | default dict) (toString $policy.env_file)) | not -}}
  {{- fail "remove env_file from the policy, and put its variables in the Secret that secrets.variables names" -}}
{{- end -}}
{{- if and $wanted.audit (ne (get ($policy.audit | default dict) "key_file") $wanted.audit.key_file) -}}
  {{- fail (printf "the policy's audit section needs key_file: %s" $wanted.audit.key_file) -}}
{{- end -}}
{{- $admin := $policy.admin | default dict -}}
{{- if and $wanted.admin (ne (get $admin "listen") $wanted.admin.listen) -}}
  {{- fail (printf "the policy's admin section needs listen: %s" $wanted.admin.listen) -}}
{{- end -}}
{{- if .Values.serviceMonitor.enabled -}}
  {{- if not (toJson $admin | contains "${USHER_SCRAPE_KEY}") -}}
    {{- fail "serviceMonitor needs an operator in the policy's admin section whose key is ${USHER_SCRAPE_KEY}" -}}
  {{- else if and $admin.tls (ne (get (.Values.serviceMonitor.endpoint | default dict) "scheme" | lower) "https") -}}
    {{- fail "with admin.tls in the policy, set serviceMonitor.endpoint.scheme to https, and its tlsConfig" -}}
  {{- end -}}
{{- end -}}
{{- end -}}
