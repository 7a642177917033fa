expose: {enabled: true}
functions: {domain: fn.example.com, singleLabelHosts: true}
builds: {confinement: SysAdmin, appArmorProfile: buildah}
cloud:
  provider: aws
  aws:
    loadBalancerClass: eks.amazonaws.com/nlb
    nodeClass: {group: eks.amazonaws.com, kind: NodeClass}
    spot: true
    expireAfter: 480h
---
kind: NodePool
metadata: {name: admitted}
spec: {instanceType: m7i.large, size: 2, nodeClass: default}
---
kind: Tunnel
metadata: {name: db}
spec: {host: 10.0.0.7, port: 5432, expose: {sourceRanges: ["2001:db8::/32"]}}
---
kind: Function
metadata: {name: hello}
spec:
  source:
    git: {url: "https://git.example.com/hello.git"}
    pushTo: registry.example.com/hello
    resources: {limits: {memory: 4Gi}}
  nodePool: admitted
  expose: {type: Ingress}
