{{/* The sections that tie a policy to its pod. */}}
{{- define "usher.settings" -}}
listen: 0.0.0.0:8080
{{- if eq .Values.storage "postgres" }}
storage: ${USHER_POSTGRES_URL}
redis: ${USHER_REDIS_URL}
state: /var/lib/usher/state
{{- else }}
storage: /var/lib/usher/usher.db
{{- end }}
{{- if .Values.secrets.auditKey }}
audit:
  key_file: /etc/usher-audit/audit.key
{{- end }}
{{- if .Values.admin.enabled }}
admin:
  listen: 0.0.0.0:8081
  key: ${USHER_ADMIN_KEY}
  {{- if .Values.serviceMonitor.enabled }}
  operators:
    prometheus: {key: "${USHER_SCRAPE_KEY}", role: read_only}
  {{- end }}
{{- end }}
{{- end -}}

{{/* The text is only added to. Helm would sort its keys, drop its comments and read `no` as false. */}}
{{- define "usher.policy" -}}
{{- $given := fromYaml .Values.policy -}}
{{ .Values.policy | trimSuffix "\n" }}
# Added by the chart.
{{- range $key, $value := include "usher.settings" . | fromYaml }}
{{- if not (hasKey $given $key) }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{ end -}}

{{/* A hash of what only a new process takes up. The environment is read once, so new variables count. */}}
{{- define "usher.restartHash" -}}
{{- $text := include "usher.policy" . -}}
{{- $policy := fromYaml $text -}}
{{- $own := pick $policy "listen" "tls" "storage" "redis" "state" "telemetry" -}}
{{- $admin := pick ($policy.admin | default dict) "listen" "tls" -}}
{{- $audit := pick ($policy.audit | default dict) "key_file" -}}
{{- $variables := regexFindAll "\\$\\{\\w+\\}" (toJson $policy) -1 | uniq | sortAlpha -}}
{{- list $own $admin $audit $variables | toJson | sha256sum -}}
{{- end -}}

{{/* The policy's `timeouts.drain`, in whole seconds. */}}
{{- define "usher.drainSeconds" -}}
{{- $drain := get ((fromYaml .Values.policy).timeouts | default dict) "drain" | default "30s" | toString -}}
{{- $units := dict "ms" 1 "s" 1000 "sec" 1000 "m" 60000 "min" 60000 "h" 3600000 -}}
{{- if not (regexMatch "^([0-9]+ ?(ms|s|sec|m|min|h) ?)+$" $drain) -}}
{{- fail "write the policy's timeouts.drain like 90s or 2min, so that the chart can check it against terminationGracePeriodSeconds" -}}
{{- end -}}
{{- $total := 999 -}}
{{- range regexFindAll "[0-9]+ ?[a-z]+" $drain -1 -}}
{{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (regexFind "[a-z]+" . | get $units)) -}}
{{- end -}}
{{- div $total 1000 -}}
{{- end -}}
