kind: Tunnel
metadata: {name: open}
spec: {host: open.example.com, port: 5432}
---
kind: Tunnel
metadata: {name: orders}
spec: {host: orders.example.com, port: 5432, idleTimeout: 8h, sessions: {required: true}}
status: {resolvedHost: orders.example.com}
---
kind: Tunnel
metadata: {name: unused}
spec: {host: 10.0.0.1, port: 5432, sessions: {required: true}}
---
kind: Session
metadata: {name: orders-a}
spec:
  tunnel: orders
  duration: 1h
  publicKey: "-----BEGIN PUBLIC KEY-----\nMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEk3HKd9ImfvhefiOQKgZ1zbEehezb\ncKBdZW/+FMqFYhRyxajFNcpUVvJ5wir6Ewfqa8QXqAf2yQMSqhvMmTlDNQ==\n-----END PUBLIC KEY-----\n"
  stamp: {user: {username: "100% \"odd\": *name"}, time: 1800000000}
---
kind: Proxy
metadata: {name: default}
