apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: tollgate
resources:
  - namespace.yaml
  - rbac.yaml
  - admission-policies.yaml
  - user-roles.yaml
  - deployment.yaml
  - webhooks.yaml
