envoy: {ipv6: true, workers: 4}
decorators:
  rules:
    - labels: {team: "${namespace}"}
      annotations: {example.com/runbook: "https://wiki.example.com/${name}"}
---
kind: Tunnel
metadata: {name: db}
spec:
  host: "[fd00::1]"
  port: 3306
  proxy: {name: edge}
  idleTimeout: 0s
  connectTimeout: 1500ms
  maxConnections: 20
  healthCheck: {}
---
kind: Proxy
metadata: {name: edge}
spec:
  replicas: 3
  drainTimeout: 2m
  allowFrom: [{podSelector: {matchLabels: {app: reports}}}]
  template:
    metadata:
      labels: {team: data}
      annotations: {prometheus.io/scrape: "true"}
    spec:
      serviceAccountName: edge
      priorityClassName: high
      tolerations: [{key: dedicated, operator: Exists}]
      topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 1, preference: {matchExpressions: [{key: spot, operator: DoesNotExist}]}}
      imagePullSecrets: [{name: registry}]
      nodeSelector: {kubernetes.io/os: linux}
      envoy:
        image: registry.example.com/envoy:v1.39.3
        resources:
          limits: {cpu: 1, memory: 128Mi}
