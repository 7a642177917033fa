# Every option of the chart.
image:
  repository: localhost/tollgate
  tag: dev
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Never
imagePullSecrets: [{name: registry}]
replicas: 3
resources: {limits: {cpu: 1, memory: 1Gi}}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
priorityClassName: system-cluster-critical
podAnnotations: {example.com/note: "true"}
podLabels: {tier: control}
commonLabels: {example.com/team: platform}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
extraEnv: [{name: RUST_LOG, value: debug}]
webhookPort: 19443
adminPort: 18080
hostNetwork: true
extraArgs: [--log-format=json]
settings:
  functions: {kedaNamespace: kube-public}
  runtime: {tunnel: {rateLimit: 1000000}}
namespaces: [default]
certManager: {enabled: true}
networkPolicy:
  enabled: true
  webhookFrom: [{ipBlock: {cidr: 10.244.0.1/32}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
