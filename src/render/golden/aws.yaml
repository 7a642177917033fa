expose: {enabled: true, public: true, domains: [vpn.example.com]}
cloud:
  provider: aws
  aws: {buildRoleArn: "arn:aws:iam::111122223333:role/builds"}
---
kind: NodePool
metadata: {name: admitted}
spec: {instanceType: m7i.large, size: 2, nodeClass: private}
---
kind: Tunnel
metadata: {name: db}
spec:
  host: 10.0.0.7
  port: 5432
  expose: {sourceRanges: [192.0.2.7/24], hostname: db.vpn.example.com, public: true}
---
kind: Proxy
metadata: {name: default}
spec: {nodePool: admitted}
---
kind: Function
metadata: {name: hello}
spec:
  source:
    git: {url: "https://Git.Example.com:443/team/hello.git", ref: v1.2}
    contextDir: services/hello
    pushTo: 111122223333.dkr.ecr.eu-central-1.amazonaws.com/hello
    secret: credentials
---
kind: Function
metadata: {name: pooled}
spec: {image: registry.example.com/hello:1, nodePool: admitted}
