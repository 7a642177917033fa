# RBAC cannot narrow a port-forward to some pods. This does, for whoever has the role tollgate-connect.
# `edit` has the verb update, which no port-forward uses, and so keeps its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tollgate-connect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/portforward]
        operations: [CONNECT]
  validations:
    - expression: >-
        request.name.startsWith('ktunnels-proxy-') ||
        !authorizer.group('tollgate.dev').resource('proxypods').namespace(request.namespace).check('portforward').allowed() ||
        authorizer.requestResource.check('update').allowed()
      reason: Forbidden
      message: >-
        Tollgate's role for connecting reaches only a Proxy's pods; use a Tunnel, or ask for the verb update on
        pods/portforward, which the role edit has
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tollgate-connect
spec:
  policyName: tollgate-connect
  validationActions: [Deny]
---
# A Session's status says what has ended and what is on record, and a namespace's role with `*` could write it.
# Tollgate is told apart by rights that no namespace can grant: one that every install has, or one of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tollgate-sessions
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tollgate.dev]
        apiVersions: ["*"]
        resources: [sessions/status]
        operations: [UPDATE]
  validations:
    - expression: >-
        authorizer.group('authorization.k8s.io').resource('subjectaccessreviews').check('create').allowed() ||
        authorizer.group('admissionregistration.k8s.io').resource('validatingwebhookconfigurations').name('tollgate').check('patch').allowed()
      reason: Forbidden
      message: only Tollgate writes a Session's status; to end the Session, set spec.ended
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tollgate-sessions
spec:
  policyName: tollgate-sessions
  validationActions: [Deny]
---
# Deleting a CRD deletes every object of its kind, and ktunnels' install file holds two of these.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tollgate-crds
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        resourceNames:
          - proxies.ktunnels.int128.github.io
          - tunnels.ktunnels.int128.github.io
          - functions.tollgate.dev
          - nodepools.tollgate.dev
          - sessions.tollgate.dev
        operations: [DELETE]
  validations:
    - expression: "false"
      reason: Forbidden
      message: that would delete every object of this kind; if you mean to, uninstall Tollgate first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tollgate-crds
spec:
  policyName: tollgate-crds
  validationActions: [Deny]
---
# Applying the kustomize base by itself would drop the installed settings.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tollgate-settings
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: tollgate
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        resourceNames: [tollgate]
        operations: [UPDATE]
  variables:
    - name: new
      expression: object.?data[?'config.yaml'].orValue('')
  validations:
    - expression: >-
        variables.new != '# Every key is optional. See docs/settings.md.\n' ||
        variables.new == oldObject.?data[?'config.yaml'].orValue(variables.new)
      reason: Forbidden
      message: that would drop Tollgate's settings; apply them with the base, or reset them by writing {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tollgate-settings
spec:
  policyName: tollgate-settings
  validationActions: [Deny]
