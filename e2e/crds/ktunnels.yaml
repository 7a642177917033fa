# Schemaless stand-ins for the real CRDs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: proxies.ktunnels.int128.github.io
spec:
  group: ktunnels.int128.github.io
  scope: Namespaced
  names: {kind: Proxy, plural: proxies}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tunnels.ktunnels.int128.github.io
spec:
  group: ktunnels.int128.github.io
  scope: Namespaced
  names: {kind: Tunnel, plural: tunnels}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
