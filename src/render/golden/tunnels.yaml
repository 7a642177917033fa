kind: Tunnel
metadata: {name: db}
spec: {host: " Main.C9akciq32.EU-Central-1.RDS.amazonaws.com. ", port: 5432}
status: {resolvedHost: main.c9akciq32.eu-central-1.rds.amazonaws.com}
---
kind: Tunnel
metadata: {name: cache}
spec: {host: 10.0.0.7, port: 6379}
---
kind: Tunnel
metadata: {name: "null"}
spec: {host: "true", port: 1}
---
kind: Proxy
metadata: {name: default}
