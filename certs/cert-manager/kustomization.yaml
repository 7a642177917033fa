# Tollgate with a certificate from cert-manager: kubectl apply -k certs/cert-manager
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests
  - certificate.yaml
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-cert=/etc/tollgate-tls/tls.crt}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-key=/etc/tollgate-tls/tls.key}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tls, mountPath: /etc/tollgate-tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: tls, secret: {secretName: tollgate-cert-manager}}
  - target: {kind: .*WebhookConfiguration}
    patch: |
      - op: add
        path: /metadata/annotations/cert-manager.io~1inject-ca-from
        value: tollgate-system/tollgate
