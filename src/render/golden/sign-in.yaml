kind: Tunnel
metadata: {name: orders}
spec: {host: orders.example.com, port: 5432, sessions: {required: true}, postgres: {login: orders, memberOf: [readers]}}
status: {resolvedHost: orders.example.com}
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
spec: {logins: [{name: orders, secretName: orders-app, caSecretName: orders-ca}]}
