image:
  # Where you pushed the image, such as registry.example.com/tollgate. Required.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:DIGEST. It decides, whatever the tag.
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# Labels for every object but the CRDs.
commonLabels: {}
extraEnv: []
# More flags for `tollgate serve`, such as --log-format=json.
extraArgs: []

# The port that the API server calls. A private GKE control plane reaches 10250.
webhookPort: 9443
# The port of the metrics and the probes.
adminPort: 8080
# For an API server that cannot reach pod addresses, as on EKS with an overlay CNI. Each replica then needs a node of
# its own with both ports free, and the namespace must allow Pod Security privileged.
hostNetwork: false

# Tollgate's settings file. Any change restarts the pods, so that `helm upgrade --wait` waits for it.
settings: {}

# Confine Tollgate's rights, webhooks and watches to these namespaces, which must exist. Empty means all.
# Such a release has no NodePools.
namespaces: []

# Install and upgrade the CRDs. Uninstalling always keeps them. Only one release in a cluster can have them.
crds: true

certManager:
  # Get the webhook's certificate from cert-manager. Otherwise Tollgate issues its own.
  enabled: false

networkPolicy:
  # Limit who can connect to Tollgate's pods.
  enabled: false
  # The peers that may call the webhook. They must cover every API server. Empty means anyone.
  webhookFrom: []
  # The peers that may scrape metrics. Empty means no one.
  metricsFrom: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects on.
serviceMonitor:
  # Scrape Tollgate, and through a PodMonitor the Proxies' pods.
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

dashboard:
  # A ConfigMap for Grafana's dashboard sidecar.
  enabled: false
  labels: {grafana_dashboard: "1"}

# For a parent chart. Tollgate reads neither.
enabled: true
global: {}
