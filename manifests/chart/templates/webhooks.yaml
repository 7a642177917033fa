{{- define "tollgate.webhookMetadata" -}}
{{ include "tollgate.named" (list $ "") }}
annotations:
  admissions.enforcer/disabled: "true"
  {{- if .Values.certManager.enabled }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Release.Name }}
  {{- end }}
{{- end }}

{{- /* There is no caBundle: Tollgate or cert-manager fills it in, so every rendering is the same. */}}
{{- define "tollgate.webhook" -}}
{{- $ := .root -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service: {name: {{ $.Release.Name | quote }}, namespace: {{ $.Release.Namespace | quote }}, path: {{ .path }}}
{{- with $.Values.namespaces }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}

{{- define "tollgate.ownKinds" -}}
failurePolicy: Fail
timeoutSeconds: 10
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
    resources: [functions, sessions{{ if not .Values.namespaces }}, nodepools{{ end }}]
    operations: [CREATE, UPDATE]
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "tollgate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: mutate.tollgate.dev
    {{- include "tollgate.webhook" (dict "root" . "path" "/mutate") | nindent 4 }}
    {{- include "tollgate.ownKinds" . | nindent 4 }}
    reinvocationPolicy: IfNeeded
  # Decorates what `func deploy` makes. These objects are not Tollgate's, so it fails open.
  - name: func.tollgate.dev
    {{- include "tollgate.webhook" (dict "root" . "path" "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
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
  {{- include "tollgate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: validate.tollgate.dev
    {{- include "tollgate.webhook" (dict "root" . "path" "/validate") | nindent 4 }}
    {{- include "tollgate.ownKinds" . | nindent 4 }}
  # These two refuse to take away what Tollgate needs while it has Sessions to end. A broken Tollgate can still be removed.
  - name: install.tollgate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}, path: /validate}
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
      service: {name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}, path: /validate}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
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
      service: {name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}, path: /validate}
    rules:
      - apiGroups: [tollgate.dev]
        apiVersions: [v1alpha1]
        resources: [sessions]
        operations: [DELETE]
