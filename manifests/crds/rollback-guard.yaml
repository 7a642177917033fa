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
---
# The older CRD hides spec.sessions, so only the annotation tells such a Tunnel, and only its own Proxy is guarded.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tunnels.sessions.tollgate.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [ktunnels.int128.github.io]
        apiVersions: [v1]
        resources: [tunnels]
        operations: [UPDATE]
  matchConditions:
    - name: has-lost-sessions
      expression: >-
        oldObject.metadata.?annotations['tollgate.dev/requires-sessions'].orValue('') == 'true' &&
        !oldObject.?spec.?sessions.hasValue() && !object.?spec.?sessions.hasValue()
  validations:
    - expression: >-
        object.metadata.?annotations['tollgate.dev/requires-sessions'].orValue('') == 'true' &&
        object.?spec.?proxy.?name.orValue('default') == oldObject.?spec.?proxy.?name.orValue('default')
      message: >-
        this Tunnel required Sessions before a rollback, so it keeps its Proxy and its annotation
        tollgate.dev/requires-sessions; upgrade Tollgate and write spec.sessions, or delete the Tunnel
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tunnels.sessions.tollgate.dev
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: tunnels.sessions.tollgate.dev
  validationActions: [Deny]
