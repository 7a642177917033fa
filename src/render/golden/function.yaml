decorators: {openshift: true, dapr: true}
functions: {domain: fn.example.com, gateway: {name: web, namespace: gateways}}
---
kind: Function
metadata: {name: hello}
spec:
  image: registry.example.com/hello:1
  runtime: go
  port: 9000
  env:
    - {name: GREETING, value: "$(hi); \"there\""}
    - {name: TOKEN, valueFrom: {secretKeyRef: {name: tokens, key: hello}}}
  envFrom: [{configMapRef: {name: common}, prefix: APP_}]
  volumes:
    - {secret: tls.example.com, path: /etc/tls/}
    - {configMap: common, path: /etc/app}
    - {persistentVolumeClaim: {claimName: data, readOnly: true}, path: /data}
    - {emptyDir: {medium: Memory, sizeLimit: 16Mi}, path: /tmp}
  scale: {min: 2, max: 5}
  serviceAccountName: hello
  labels: {app.kubernetes.io/component: api}
  annotations: {dapr.io/enable-api-logging: "false"}
  expose: {type: HTTPRoute}
