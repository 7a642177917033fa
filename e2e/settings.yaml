# The settings that the e2e tests share. Each policy and decorator rule is confined to the namespaces of the tests that need it.
policy:
  allow:
    - {name: test-network, namespaces: [policy-*], hosts: ["*.allowed.test"], cidrs: [10.244.0.0/24]}
  deny:
    - {name: vault, namespaces: [policy-*], hosts: ["vault.*"], cidrs: [10.244.0.250]}
    - {namespaces: [policy-*], ports: [22]}
  requireSessions:
    - {name: production, namespaces: [policy-*], hosts: ["prod.*"], cidrs: [10.244.0.249]}
    - {name: payments, namespaces: [policy-*], cidrs: [10.244.0.248], approval: required, reason: required}
  imagePrefixes: [localhost, docker.io/envoyproxy, "10.244.0.1:5000"]
decorators:
  openshift: true
  dapr: true
  rules:
    - match: {namespaces: [decorated-*]}
      labels:
        id: ${namespace}.${name}
        tier: gold
        cost-centre: {fromNamespaceLabel: cost-centre}
    - match: {namespaces: [decorated-*], kinds: [Tunnel], labels: tier=gold}
      annotations: {example.com/audited: "true"}
      enforce: true
envoy:
  unconfirmedAfter: 20s
functions:
  domain: fn.test
  allowedDomains: [fn.test, example.test]
  gateway: {name: web, namespace: default}
expose:
  enabled: true
  domains: [vpn.test]
builds:
  gitImage: localhost/git:1
  buildahImage: localhost/buildah:1
  searchRegistry: "10.244.0.1:5000"
cloud:
  local:
    insecureRegistries: ["10.244.0.1:5000"]
