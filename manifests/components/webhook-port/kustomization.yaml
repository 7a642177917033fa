# A private GKE control plane reaches port 10250. For another port, copy this file and change both numbers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: tollgate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-port=10250}
      - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 10250}
