# The release's name is that of the Deployment, the Service, the Lease and the webhook configurations.

# A controller that is off gets no RBAC, no CRD and no webhook configuration.
controllers:
  budgets: true
  control-plane: true
  placement: false
  extensions: false
  chaos: false

# Install and upgrade the CRDs that other projects define too: those of budgets and chaos. One that something else
# installed is left alone, and uninstalling keeps them all.
crds: true
# The same for levee's own CRD, that of policies.
policyCrd: true

# Have an admission policy refuse to delete those CRDs, unless they are annotated levee.dev/keep=false.
protectCrds: true

# A BudgetPolicy named default, which gives every workload a budget. Install with --wait the first time, so that its
# CRD is served by then.
policy:
  enabled: false
  # audit or enforce
  mode: audit
  # Teams can add to a binding policy, and cannot shed it.
  binding: false
  # A workload of this age, such as 24h, cannot be removed by a slip. The policy then outlives the release.
  keepAfter: ""
  # A number, or a percentage of each workload's replicas.
  maxUnavailable: 25%
  # Any other setting of a budget, by its name without levee.dev/, such as `deadline: 30m`.
  settings:
    surge: true

# Let levee end the waits that it causes: by a condition on a pod, by scaling an abandoned ReplicaSet down, by
# evicting a pod that wedges a rollout, and by surges and deadlines. An admission policy confines it to that. Without,
# it only judges. With it, `helm uninstall` of Helm 3.19 or later runs `levee reattach` in a Job.
remedies: true

# Give levee's requests a priority level of their own in the API server.
flowControl: true

# Let the role view read budgets, and the roles edit and admin write them.
userRoles: true

# The namespace of chaos targets, runs and scenario pods. It must exist. Empty means levee's own.
chaosNamespace: ""

image:
  repository: levee
  # Empty means the chart's appVersion.
  tag: ""
  # If set, the image is pinned to it, as in sha256:0123...
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# Never put all replicas on one node, even if one then waits for a second node. An autoscaler adds that.
requireTwoNodes: false
# For a cluster whose API server cannot reach pods, such as EKS with an overlay network. The ports must be free on the nodes.
hostNetwork: false
ports:
  webhook: 9443
  metrics: 8080
# text or json
logFormat: json
# More flags of `levee run`, such as --failure-domain-rollout-dry-run.
extraArgs: []
env: []

certificates:
  # With neither of these two, levee manages its own.
  # Have cert-manager issue them.
  certManager: false
  # Or mount this Secret, with tls.crt, tls.key and ca.crt.
  secretName: ""
  # A ConfigMap whose ca.crt must have issued the callers' client certificates.
  clientCaConfigMap: ""

monitoring:
  # A PodMonitor and a PrometheusRule for the Prometheus Operator, and a ConfigMap for Grafana's sidecar.
  enabled: false
  # For the PodMonitor and the PrometheusRule, if your Prometheus selects by label.
  labels: {}

# A CPU limit would throttle reviews just when a drain sends many.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

# Empty means a class of the chart's own, with the highest priority outside the system's.
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podAnnotations: {}
