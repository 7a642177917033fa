//! Label and annotation keys. Stored objects carry them, so they never change.

/// Everything under this prefix is written by Tollgate alone.
pub const PREFIX: &str = "tollgate.dev/";

/// Label on a Tunnel: the Proxy that carries it.
pub const PROXY: &str = "tollgate.dev/proxy";
/// Annotation on a Tunnel: the port that admission allocated, and later the one granted.
pub const TRANSIT_PORT: &str = "tollgate.dev/transit-port";
/// Annotation: the user who created the object.
pub const CREATED_BY: &str = "tollgate.dev/created-by";
/// Annotation: the keys and values that decorators added, as JSON.
pub const DECORATED: &str = "tollgate.dev/decorated";

/// Labels on every child and pod. The caches select on the first.
pub const OWNER_KIND: &str = "tollgate.dev/owner-kind";
pub const OWNER_NAME: &str = "tollgate.dev/owner-name";
/// Label on a child in another namespace than its owner's.
pub const OWNER_NAMESPACE: &str = "tollgate.dev/owner-namespace";
/// Finalizer on a Function that has such a child.
pub const EXPOSURE_FINALIZER: &str = "tollgate.dev/exposure";
/// Annotation on a Function's Deployment while Tollgate sets its replicas.
pub const FIXED_SCALE: &str = "tollgate.dev/fixed-scale";
/// Annotation on a Function: the status' record of its last build, as JSON. A backup often leaves out the status.
pub const BUILT: &str = "tollgate.dev/built";
/// Annotation on a `keda` Function. Each new value keeps a pod for a while.
pub const WAKE: &str = "tollgate.dev/wake";
/// Annotation on a Function's Deployment: the name of its revision.
pub const FUNCTION_REVISION: &str = "tollgate.dev/function-revision";
/// Label on a schedule's CronJob, Jobs and pods: the schedule's name.
pub const SCHEDULE: &str = "tollgate.dev/schedule";
/// Annotation on a child: a digest of what was last applied, which reveals a field that is no longer wanted.
pub const APPLIED: &str = "tollgate.dev/applied";
/// Annotation on a Proxy's pod template: a digest of Envoy's bootstrap, which is read only at start.
pub const BOOTSTRAP: &str = "tollgate.dev/bootstrap";
/// Annotation on a Proxy's ConfigMap: the Tunnel that has or last had each transit port, as JSON.
pub const PORT_HISTORY: &str = "tollgate.dev/port-history";
/// Annotation on a Proxy's pod. Any change makes the kubelet remount the ConfigMap at once.
pub const NUDGE: &str = "tollgate.dev/nudge";
/// Annotation on a Proxy's pod that has not answered while others did, until it has caught up. `connect` skips such a pod.
pub const UNREACHABLE: &str = "tollgate.dev/unreachable";

/// Annotation on a CRD.
pub const CRD_REVISION: &str = "tollgate.dev/revision";

/// Labels under this prefix put a node in an epoch of a NodePool.
pub const EPOCH_PREFIX: &str = "pool.tollgate.dev/";
/// Taint on the nodes that were started for a NodePool.
pub const NODE_POOL: &str = "tollgate.dev/node-pool";
/// Finalizer on a NodePool, until no pod uses it and its machines are released.
pub const POOL_FINALIZER: &str = "tollgate.dev/machines";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// The selector of a Proxy's pods, as ktunnels named it.
pub const PROXY_SELECTOR: &str = "ktunnels.int128.github.io/proxy";

/// Annotation on a Tunnel that requires Sessions, so that losing `spec.sessions` does not open it.
pub const REQUIRES_SESSIONS: &str = "tollgate.dev/requires-sessions";
/// Annotation on a Tunnel: how many of its edits have ended its Sessions.
pub const SESSIONS_REVISION: &str = "tollgate.dev/sessions-revision";
pub const DAPR_ENABLED: &str = "dapr.io/enabled";

/// What Knative's `func` recognises a function's objects by.
pub const FUNC: &str = "boson.dev/function";
pub const FUNC_PREFIX: &str = "function.knative.dev/";
pub const FUNC_NAME: &str = "function.knative.dev/name";
pub const FUNC_NAMESPACE: &str = "function.knative.dev/namespace";
pub const FUNC_RUNTIME: &str = "function.knative.dev/runtime";
pub const FUNC_DEPLOYER: &str = "function.knative.dev/deployer";
pub const FUNC_ROUTE_HOST: &str = "function.knative.dev/route-hostname";
pub const FUNC_ROUTE_NAMESPACE: &str = "function.knative.dev/route-namespace";

/// The start of the annotations by which OpenShift's console links to the source.
pub const OPENSHIFT_VCS: &str = "app.openshift.io/vcs-";

pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const APP_COMPONENT: &str = "app.kubernetes.io/component";
pub const APP_MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether users and settings must keep away from `key`.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(PREFIX) || key.starts_with(FUNC_PREFIX) || key == PROXY_SELECTOR || key == FUNC
}

/// An annotation under both prefixes. external-dns reads the first from v0.22, and the second before.
pub fn external_dns(name: &str, value: Option<&str>) -> super::Map {
    let prefixes = ["external-dns.kubernetes.io", "external-dns.alpha.kubernetes.io"];
    value.into_iter().flat_map(|value| prefixes.map(|prefix| (format!("{prefix}/{name}"), value.into()))).collect()
}
