# Pipeline files by name. Every replica runs all of them, and a change rolls the replicas.
# Give each as text, which reaches the pod byte for byte (or use --set-file pipelines.payroll=payroll.yaml):
#   pipelines:
#     payroll: |
#       name: payroll
#       database: { url: "${DATABASE_URL}" }
#       …
# A map works too, and can be overridden key by key, but Helm rewrites its numbers.
pipelines: {}

image:
  # Where you pushed the image that scripts/image builds.
  repository: counterfoil
  # Default: the chart's appVersion.
  tag: ""
  # Replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replicas beyond the number of partitions only stand by. null leaves the count to an autoscaler.
replicas: 2

# Replaces `replicas`, unless that is 0. A replica's own CPU is high only while Postgres keeps up with it, so more are added only where they help.
autoscaling:
  enabled: false
  minReplicas: 2
  # No more than the partitions.
  maxReplicas: 8
  # The average above which one is added, in thousandths of a core. Keep it below any CPU limit, and request as much.
  cpu: 500m

# The chart holds no secret itself. Everything below names Secrets that exist in the namespace.
database:
  # Its value becomes DATABASE_URL.
  existingSecret: ""
  key: url
# Secrets to mount, each as /etc/counterfoil/secrets/NAME/KEY. A rotated file needs no restart.
#   secretMounts: { kafka: payroll-kafka-user }
secretMounts: {}
# As in a container. A changed variable takes effect only in a new pod.
env: []
envFrom: []

# A Job that migrates the ledger before each install and upgrade, so that the replicas' role needs no DDL rights.
# It sees what the replicas see, with these laid over it.
migration:
  enabled: false
  database:
    existingSecret: ""
    key: url
  secretMounts: {}
  env: []
  # One that exists before the release does. Default: the namespace's; or with a workloadIdentity, one named NAME-migrate.
  serviceAccountName: ""
  workloadIdentity: {}
  backoffLimit: 3
  activeDeadlineSeconds: 280

# Long commands, each as a CronJob that never starts by itself. Quote a number among its args.
#   jobs: { fill-sold: { pipeline: payroll, command: backfill, args: [--handler, sold] } }
#   kubectl create job fill-sold --from=cronjob/NAME-fill-sold
jobs: {}

logLevel: info
tracing:
  # An OTLP/HTTP collector, such as http://collector.monitoring:4318. Empty is off.
  endpoint: ""

# One pipeline with default batches holds about 30 MB when idle, and under 150 MB on one core while it drains a backlog.
# Add that much for each further pipeline.
resources:
  requests: { cpu: 250m, memory: 192Mi }
  limits: { memory: 512Mi }
# Otherwise there would be one for each core of the node, each with memory of its own.
threads: 4

# A drain takes up to 20 seconds and leaving the group 5, after 5 in which webhooks are steered away.
terminationGracePeriodSeconds: 45

# Liveness passes while a pipeline is paused, since a restart cures nothing.
probes:
  startup: { periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 30 }
  liveness: { periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6 }
  readiness: { periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 2 }

# These meet the `restricted` Pod Security level. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

serviceAccount:
  create: true
  # Default: the release's full name if it is created, else the namespace's.
  name: ""
  annotations: {}

# For a pipeline's `auth`. It marks the service account, and for Azure the pods.
workloadIdentity:
  awsRoleArn: ""
  gcpServiceAccount: ""
  azureClientId: ""

# Containers for every pod of the release. A sidecar, such as a database proxy, starts first and stops last.
sidecars: []
initContainers: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# Replicas prefer to differ in each of these node labels.
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
# Replaces spreadOver.
topologySpreadConstraints: []
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# For a `files:` source, or secrets from a CSI driver.
extraVolumes: []
extraVolumeMounts: []

ports:
  # In an IPv6 or dual-stack cluster, write "[::]".
  address: 0.0.0.0
  # Metrics and probes.
  metrics: 9464
  # Opened, with a Service of its own, when a pipeline has a webhook source.
  webhooks: 8080
  # Opened, with a Service of its own, by console.enabled.
  console: 9465

# The web console and its API. A pipeline must have `console.auth`.
console:
  enabled: false
  # Apart from the webhooks' one. Set the pipeline's `console.url` to this host.
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecret: ""
    annotations: {}

# Leads only to the webhooks' port, so it never exposes the metrics or the console.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Peers that may scrape the metrics. Empty is no one.
  metricsFrom: []
  # Peers that may send webhooks. Empty is anyone.
  webhooksFrom: []
  # Peers that may reach the console. Empty is no one, which leaves `kubectl port-forward`.
  consoleFrom: []
  # Rules for Postgres, Kafka and any destination or collector; DNS is added. Empty leaves egress open.
  egress: []

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your team reads docs/runbook.md.
  runbookUrl: docs/runbook.md
  # Changes to the alerts of monitoring/alerts.yaml: enabled, threshold, for and labels.
  #   alerts: { CounterfoilLagging: { threshold: 60, for: 5m, labels: { severity: critical } } }
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }

fullnameOverride: ""
