kind: Proxy
metadata: {name: default}
