apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tollgate.named" (print .Release.Name "-view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies, tunnels]
    verbs: [get, list, watch]
  - apiGroups: [tollgate.dev]
    resources: [functions]
    verbs: [get, list, watch]
---
# No status: whoever writes it chooses a transit port.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tollgate.named" (print .Release.Name "-edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies, tunnels]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [tollgate.dev]
    resources: [functions]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies/scale]
    verbs: [get, update, patch]
---
# What `tollgate connect` needs. Bind it in a namespace; it opens every pod there to port-forwards.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tollgate.named" (print .Release.Name "-connect") | nindent 2 }}
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [tunnels]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
