# Tollgate fills in each caBundle. DELETE is not registered, and neither is an object that is
# being deleted, so that nothing waits on Tollgate to go away.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tollgate
webhooks:
  - name: mutate.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /mutate}
    matchConditions:
      - name: not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
    rules:
      - apiGroups: [ktunnels.int128.github.io]
        apiVersions: [v1]
        resources: [proxies, tunnels]
        operations: [CREATE, UPDATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tollgate
webhooks:
  - name: validate.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /validate}
    matchConditions:
      - name: not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
    rules:
      - apiGroups: [ktunnels.int128.github.io]
        apiVersions: [v1]
        resources: [proxies, tunnels]
        operations: [CREATE, UPDATE]
