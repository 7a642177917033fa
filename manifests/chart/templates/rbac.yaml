apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
---
# What Tollgate does in the namespaces that it looks after.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tollgate.named" (list $ "-reconciler") | nindent 2 }}
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies, tunnels]
    verbs: [get, list, watch, patch]
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies/status, tunnels/status]
    verbs: [patch]
  - apiGroups: [tollgate.dev]
    resources: [functions]
    verbs: [list, watch, patch]
  - apiGroups: [tollgate.dev]
    resources: [functions/status, sessions/status]
    verbs: [patch]
  # delete is for a Session whose time on record is over.
  - apiGroups: [tollgate.dev]
    resources: [sessions]
    verbs: [list, watch, delete]
  # Needed to set blockOwnerDeletion on children.
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies/finalizers, tunnels/finalizers]
    verbs: [update]
  - apiGroups: [tollgate.dev]
    resources: [functions/finalizers]
    verbs: [update]
  # Changing an object's owner, as adopting one does, needs delete.
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  # A pod is a Deployment's only through its ReplicaSet.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  # A Function's revisions.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [tollgate-build]
    verbs: [get, create, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [list, watch]
  # A claim's access modes decide how a Function rolls out.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [route.openshift.io]
    resources: [routes/custom-host]
    verbs: [create, update]
  # Only an Event says why a volume, a build's pod or a load balancer is refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # patch is for the annotation that makes the kubelet remount a ConfigMap, and get for a pod that has lost its labels.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- range .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "tollgate.named" (list $ "-reconciler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.Release.Name }}-reconciler}
{{ include "tollgate.subjects" $ }}
{{- end }}
---
# What it needs of the cluster, whatever its scope.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tollgate.named" (list $ "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- if .Values.namespaces }}
  - apiGroups: [tollgate.dev, karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- else }}
  - apiGroups: [tollgate.dev]
    resources: [nodepools]
    verbs: [list, watch, patch]
  - apiGroups: [tollgate.dev]
    resources: [nodepools/status]
    verbs: [patch]
  # patch is for the labels of a NodePool on the local provider.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [list, watch, patch]
  # The Lease of ktunnels' controller.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [a39e7441.int128.github.io]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "tollgate.named" (list $ "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name | quote }}}
{{ include "tollgate.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Release.Name }}-tls, {{ .Release.Name }}-sessions]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Release.Name }}-notices]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, list, watch, update]
  # A new replica nudges the older ones, so that they get its settings.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # A replica marks another as not ready if that one's node has gone silent.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A POST cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tollgate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
{{ include "tollgate.subjects" . }}
{{- if .Values.namespaces }}
{{- $keda := (include "tollgate.settings" . | fromYaml).functions.kedaNamespace }}
---
# The routes of keda Functions stand beside KEDA's interceptor.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $keda }}
  {{- include "tollgate.named" (list $ "-routes") | nindent 2 }}
rules:
  - apiGroups: [networking.k8s.io, gateway.networking.k8s.io, route.openshift.io]
    resources: [ingresses, httproutes, routes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [route.openshift.io]
    resources: [routes/custom-host]
    verbs: [create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $keda }}
  {{- include "tollgate.named" (list $ "-routes") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-routes}
{{ include "tollgate.subjects" . }}
{{- end }}
