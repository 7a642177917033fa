apiVersion: v1
kind: ServiceAccount
metadata:
  name: tollgate
  namespace: tollgate-system
---
# What Tollgate does in the namespaces that it looks after.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate-reconciler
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tollgate-reconciler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tollgate-reconciler}
subjects:
  - {kind: ServiceAccount, name: tollgate, namespace: tollgate-system}
---
# What it needs of the cluster, whatever its scope.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tollgate
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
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
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [tollgate]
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
  name: tollgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tollgate}
subjects:
  - {kind: ServiceAccount, name: tollgate, namespace: tollgate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tollgate
  namespace: tollgate-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tollgate-tls, tollgate-sessions]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tollgate-notices]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [tollgate]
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
  name: tollgate
  namespace: tollgate-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tollgate}
subjects:
  - {kind: ServiceAccount, name: tollgate, namespace: tollgate-system}
