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
  schedules: [{name: nightly, cron: 30 2 * * Mon-Fri, timeZone: europe/paris, path: "/report?a=$(HOME)", timeout: 1m}]
---
kind: Function
metadata: {name: plain}
spec:
  image: registry.example.com/nginx:1
  imagePullPolicy: Always
  runAsUser: 0
  port: 80
  resources: {limits: {cpu: 0.5}}
  env:
    - {name: "Db:Host", valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
    - {name: 4K_MODE, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
