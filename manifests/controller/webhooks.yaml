# Tollgate fills in each caBundle. No DELETE of our kinds depends on it, and an object that is being
# deleted is sent only if its spec changes, so that removing a finalizer never waits on Tollgate.
# The annotation stops AKS from editing each namespaceSelector.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tollgate
  annotations:
    admissions.enforcer/disabled: "true"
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
      - name: not-being-deleted-or-changes-spec
        expression: >-
          oldObject == null || !has(oldObject.metadata.deletionTimestamp) ||
          has(object.spec) != has(oldObject.spec) || (has(object.spec) && object.spec != oldObject.spec)
    rules:
      - apiGroups: [ktunnels.int128.github.io]
        apiVersions: [v1]
        resources: [proxies, tunnels]
        operations: [CREATE, UPDATE]
      - apiGroups: [tollgate.dev]
        apiVersions: [v1alpha1]
        resources: [functions, sessions, nodepools]
        operations: [CREATE, UPDATE]
  # Decorates what `func deploy` makes. These objects are not Tollgate's, so it fails open.
  - name: func.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /mutate}
    objectSelector:
      matchExpressions:
        - {key: boson.dev/function, operator: In, values: ["true"]}
        - {key: tollgate.dev/owner-kind, operator: DoesNotExist}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tollgate
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: validate.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /validate}
    matchConditions:
      - name: not-being-deleted-or-changes-spec
        expression: >-
          oldObject == null || !has(oldObject.metadata.deletionTimestamp) ||
          has(object.spec) != has(oldObject.spec) || (has(object.spec) && object.spec != oldObject.spec)
    rules:
      - apiGroups: [ktunnels.int128.github.io]
        apiVersions: [v1]
        resources: [proxies, tunnels]
        operations: [CREATE, UPDATE]
      - apiGroups: [tollgate.dev]
        apiVersions: [v1alpha1]
        resources: [functions, sessions, nodepools]
        operations: [CREATE, UPDATE]
  # These two refuse to take away what Tollgate needs while it has Sessions to end. A broken Tollgate can still be removed.
  - name: install.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /validate}
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: tollgate
    rules:
      - apiGroups: ["", apps, rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [serviceaccounts, services, deployments, roles, rolebindings, clusterroles, clusterrolebindings]
        operations: [DELETE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
  - name: namespace.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /validate}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: tollgate-system
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [DELETE]
  # It only logs who deletes a Session.
  - name: record.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: tollgate, namespace: tollgate-system, path: /validate}
    rules:
      - apiGroups: [tollgate.dev]
        apiVersions: [v1alpha1]
        resources: [sessions]
        operations: [DELETE]
