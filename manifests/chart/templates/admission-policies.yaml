# RBAC cannot narrow a port-forward to some pods. This does, for whoever has the role RELEASE-connect.
# `edit` has the verb update, which no port-forward uses, and so keeps its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "tollgate.named" (list $ "-connect") | nindent 2 }}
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
  {{- include "tollgate.named" (list $ "-connect") | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-connect
  validationActions: [Deny]
---
# A Session's status says what has ended and what is on record, and a namespace's role with `*` could write it.
# Tollgate is told apart by rights that no namespace can grant: one that every install has, or one of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "tollgate.named" (list $ "-sessions") | nindent 2 }}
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
        authorizer.group('admissionregistration.k8s.io').resource('validatingwebhookconfigurations').name('{{ .Release.Name }}').check('patch').allowed()
      reason: Forbidden
      message: only Tollgate writes a Session's status; to end the Session, set spec.ended
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "tollgate.named" (list $ "-sessions") | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-sessions
  validationActions: [Deny]
{{- if .Values.crds }}
---
# Deleting a CRD deletes every object of its kind, and ktunnels' install file holds two of these.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "tollgate.named" (list $ "-crds") | nindent 2 }}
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
  {{- include "tollgate.named" (list $ "-crds") | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-crds
  validationActions: [Deny]
{{- end }}
