image:
  # Required: where you pushed the image of packaging/image.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# `sqlite` runs one pod on a volume. `postgres` runs any number, on your PostgreSQL and Redis.
storage: sqlite
replicas: 1

# For `sqlite`. The claim outlives the release.
volume:
  size: 10Gi
  # It must be a block device or a local disk, not NFS.
  storageClass: ""
  existingClaim: ""

# The text of usher.yaml, as from `--set-file policy=usher.yaml`. The chart appends `listen`,
# `storage`, `redis`, `state`, `admin` and `audit`, where they are needed and the text lacks them.
policy: ""
# Files that the policy names, as text by file name.
files: {}
# In place of those two: a ConfigMap of your own, with the key usher.yaml.
existingConfigMap:
  name: ""
  # Whether that policy has `tls`, which the probes must know.
  tls: false

# Secrets that you have made. The chart makes none, since each rendering would change it.
secrets:
  # Required. Each key is a variable for the policy. It needs USHER_ADMIN_KEY for `admin`,
  # USHER_SCRAPE_KEY for `serviceMonitor`, and USHER_POSTGRES_URL and USHER_REDIS_URL for `postgres`.
  variables: ""
  # One with the key audit.key. `postgres` needs it. With `sqlite`, Usher can make one on the volume.
  # A store keeps its first key for good.
  auditKey: ""

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# The dashboard, the admin API and /metrics. Their Service is always inside the cluster.
admin:
  enabled: true

serviceMonitor:
  enabled: false
  labels: {}
  # More fields of its endpoint, such as `scheme` and `tlsConfig`.
  endpoint:
    interval: 30s

# A pod serves on for this long after it is told to stop, while it is taken out of the Service.
preStopSeconds: 5
# This must be above preStopSeconds plus the policy's `timeouts.drain`.
terminationGracePeriodSeconds: 45

# With more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Usher sizes its buffers by the memory limit.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# These go into the pod as they are.
env: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# By default, replicas prefer different nodes.
affinity: {}
