kind: Function
metadata: {name: routed}
spec: {image: hello, deployer: keda, expose: {type: Route}}
---
kind: Function
metadata: {name: a123456789b123456789c123456789d123456789e123456789f123456789abc}
spec: {image: hello, deployer: keda, expose: {type: Ingress, host: Hello.Example.COM., ingressClassName: web}}
