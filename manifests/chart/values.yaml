image:
  # Where you pushed the image, such as registry.example.com/tollgate. Required.
  repository: ""
  # Defaults to the chart's appVersion. It may end in @sha256:DIGEST.
  tag: ""
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
# More flags for `tollgate serve`, such as --log-format=json.
extraArgs: []

# Tollgate's settings file. A change under `runtime` restarts the pods; any other is reloaded.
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
