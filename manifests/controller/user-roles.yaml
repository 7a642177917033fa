apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [proxies, tunnels]
    verbs: [get, list, watch]
  - apiGroups: [tollgate.dev]
    resources: [functions, sessions]
    verbs: [get, list, watch]
---
# No status: whoever writes it chooses a transit port.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-edit
  labels:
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
  - apiGroups: [tollgate.dev]
    resources: [sessions]
    verbs: [get, list, watch, create, patch]
---
# A namespace's admin has the verbs that give Sessions, and so can grant them. Deleting a Session erases its record.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-admin
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [tunnels]
    verbs: [connect, request, approve]
  - apiGroups: [tollgate.dev]
    resources: [sessions]
    verbs: [update, delete, deletecollection]
  # Binding a role takes all of its rights.
  - apiGroups: [tollgate.dev]
    resources: [proxypods]
    verbs: [portforward]
---
# What `tollgate connect` needs. Bind it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-connect
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [tunnels]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # For `kubectl port-forward svc/NAME`.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # It grants nothing. By it, the admission policy of this role's name keeps the port-forwards to Proxies' pods.
  - apiGroups: [tollgate.dev]
    resources: [proxypods]
    verbs: [portforward]
  # A Session also needs the verb connect or request on its Tunnel, which this role does not give.
  - apiGroups: [tollgate.dev]
    resources: [sessions]
    verbs: [get, list, watch, create, patch]
---
# For whoever approves, denies and ends Sessions. It gives no way to a database.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-approve
rules:
  - apiGroups: [ktunnels.int128.github.io]
    resources: [tunnels]
    verbs: [get, list, approve]
  - apiGroups: [tollgate.dev]
    resources: [sessions]
    verbs: [get, list, watch, patch]
