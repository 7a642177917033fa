# Tollgate creates and upgrades its CRDs itself, so that deleting what was applied deletes none of them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: tollgate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --install-crds}
  - target: {kind: ClusterRole, name: tollgate}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [apiextensions.k8s.io]
          resources: [customresourcedefinitions]
          resourceNames:
            - proxies.ktunnels.int128.github.io
            - tunnels.ktunnels.int128.github.io
            - functions.tollgate.dev
            - nodepools.tollgate.dev
            - sessions.tollgate.dev
          verbs: [get, create, patch]
