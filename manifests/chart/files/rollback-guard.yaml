# A Tollgate from before Sessions would serve their Tunnels to anyone. This stops it from writing the ConfigMap of a
# Proxy that has such a Tunnel. Like the CRDs, it stays after a rollback.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sessions.tollgate.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {tollgate.dev/owner-kind: Proxy}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
  validations:
    - expression: >-
        oldObject.metadata.?annotations['tollgate.dev/requires-sessions'].orValue('') != 'true' ||
        object.metadata.?annotations['tollgate.dev/requires-sessions'].hasValue()
      message: >-
        this Tollgate is too old for a Proxy whose Tunnels require Sessions; upgrade it, or delete those Tunnels and
        set this ConfigMap's annotation tollgate.dev/requires-sessions to false
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sessions.tollgate.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: sessions.tollgate.dev
  validationActions: [Deny]
