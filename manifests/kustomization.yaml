apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Apart, because deleting a CRD deletes every object of its kind.
  - crds
  - controller
images:
  - name: tollgate
    newName: localhost/tollgate
    newTag: dev
