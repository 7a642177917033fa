apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - controller
components:
  - components/install-crds
images:
  - name: tollgate
    newName: localhost/tollgate
    newTag: dev
