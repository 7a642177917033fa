# kubectl apply -f examples/tunnel.yaml
# kubectl wait --for=condition=Ready tunnel/db
# kubectl port-forward svc/db 5432
apiVersion: ktunnels.int128.github.io/v1
kind: Proxy
metadata:
  name: default
---
apiVersion: ktunnels.int128.github.io/v1
kind: Tunnel
metadata:
  name: db
spec:
  host: main.c9akciq32xyz.eu-central-1.rds.amazonaws.com
  port: 5432
