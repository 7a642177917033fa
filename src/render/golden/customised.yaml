envoy: {ipv6: true, workers: 4}
decorators:
  rules:
    - labels: {team: "${namespace}"}
      annotations: {example.com/runbook: "https://wiki.example.com/${name}"}
---
kind: Tunnel
metadata: {name: db}
spec: {host: "[fd00::1]", port: 3306, proxy: {name: edge}}
---
kind: Proxy
metadata: {name: edge}
spec:
  replicas: 3
  template:
    spec:
      imagePullSecrets: [{name: registry}]
      nodeSelector: {kubernetes.io/os: linux}
      envoy:
        image: registry.example.com/envoy:v1.39.3
        resources:
          limits: {cpu: 1, memory: 128Mi}
