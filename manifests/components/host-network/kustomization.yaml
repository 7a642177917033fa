# For an API server that cannot reach pod addresses. Each replica needs a node of its own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: tollgate}
    patch: |
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
      - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
      - {op: replace, path: /spec/strategy/rollingUpdate/maxUnavailable, value: 1}
  - target: {kind: Namespace, name: tollgate-system}
    patch: |
      - {op: replace, path: /metadata/labels/pod-security.kubernetes.io~1enforce, value: privileged}
