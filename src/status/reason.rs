use schemars::JsonSchema;

/// The reasons that conditions give. The comments become docs/troubleshooting.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
pub enum Reason {
    /// Every ready pod of the Proxy has confirmed the Tunnel's port, or the Session. Nothing to do.
    Loaded,
    /// The Tunnel should be ready, but Tollgate cannot reach port 9901 of the Proxy's pods to confirm it.
    /// Let Tollgate's pods through the NetworkPolicy, and Ready comes in a fraction of a second.
    Unconfirmed,
    /// Envoy serves the port, but has no address for the host, so connections close at once.
    /// Check `spec.host`, and that the cluster's DNS knows the name.
    HostNotResolved,
    /// Envoy's health check connects to the destination. Nothing to do.
    HealthCheckPassed,
    /// Envoy's health check cannot connect. Check that the database runs, and that its firewall admits the Proxy's nodes.
    HealthCheckFailed,
    /// Envoy has not loaded the Tunnel yet. If it lasts, the message may give a refused patch of the pod; otherwise
    /// read the Proxy's pod log, and see `Unconfirmed`.
    PortNotLoaded,
    /// The ready pods serve the Tunnel, and `tollgate connect` works, but the pod in the message may still serve an earlier
    /// spec of it. If its node is gone for good, delete the Node or taint it `node.kubernetes.io/out-of-service`.
    OldSpecServed,
    /// The pod in the message does not answer Tollgate. Check its node, and that no NetworkPolicy closes port 9901.
    PodUnreachable,
    /// Envoy refused the Tunnel's listener, as when a sidecar has its port. Free the port and restart the Proxy, or
    /// create the Tunnel again with another port in the annotation `tollgate.dev/transit-port`.
    ListenerRefused,
    /// The Tunnel names a Proxy that is not in its namespace. Create it, or correct `spec.proxy.name`.
    ProxyNotFound,
    /// The Tunnel's `postgres.login` is not among its Proxy's `logins`. Add it there, or correct the name.
    LoginNotFound,
    /// A pod cannot sign in with the login's Secret, and the message says why. A corrected Secret reaches the pods
    /// within about a minute.
    LoginFailed,
    /// The Proxy's ConfigMap is full, or 3,000 of its ports are in use or were freed within a day. Add a Proxy and move the Tunnel to it.
    /// A Session that finds no room ends.
    ProxyFull,
    /// The Session's holder has only the verb `request`, or its Tunnel requires approval. Someone with `approve` must run `tollgate session approve`.
    AwaitingApproval,
    /// Envoy has not loaded the Session yet. If it lasts, see whether its Tunnel is Ready.
    SessionNotLoaded,
    /// The Session was ended by the user whom the message names. Run `tollgate connect` again for another.
    Ended,
    /// The Session's time is up. Run `tollgate connect` again for another.
    Expired,
    /// Nobody approved the Session within `sessions.approvalTimeout`. Ask again.
    Lapsed,
    /// The Session's holder has lost the verb on its Tunnel. Ask for it again.
    Revoked,
    /// The Session's Tunnel is not the one that it was started for. Run `tollgate connect` again for another.
    TunnelChanged,
    /// The Session's Tunnel has come to require an approval or a reason, which it lacks. Run `tollgate connect` again.
    RequirementNotMet,
    /// The Session's Proxy has left `runtime.scope`, or will at the next restart, which ends its Sessions. Bring it back into scope.
    OutOfScope,
    /// Tollgate's webhook configuration was deleted, as by an uninstall, which ends every Session.
    Uninstalled,
    /// The tag of the Proxy's Envoy image says a version before v1.39, so its Tunnels are withdrawn. Change the image.
    EnvoyTooOld,
    /// The Session was stored without passing the webhook, or the Secret with the keys was replaced. Start another.
    NotSigned,
    /// No pod serves the ended Session, and its connections are closed. Nothing to do.
    Confirmed,
    /// A pod may still serve the ended Session, and the message names it. If it lasts, check its node, and that
    /// Tollgate can reach its ports 9901 and 9902. See `OldSpecServed` for a node that is gone for good.
    NotConfirmed,
    /// No pod is ready. The message gives the cause: the image, memory, scheduling, a quota or zero replicas.
    NoReadyPod,
    /// A `keda` Function is at zero, and no pod of its current spec has been ready. If it lasts, check that KEDA runs.
    NeverReady,
    /// At least one pod is ready. Nothing to do.
    PodsReady,
    /// A `keda` Function is idle, and its next request starts a pod. Nothing to do.
    ScaledToZero,
    /// The autoscaler has its metrics. Nothing to do.
    Autoscaled,
    /// The autoscaler has not answered yet. With `keda`, check that the operators of KEDA and its HTTP add-on run.
    AutoscalerPending,
    /// The autoscaler cannot work, and the message gives its own words. Check metrics-server, or KEDA's interceptor and scaler.
    AutoscalerFailed,
    /// Pods of the current spec are replacing older ones. If it lasts, the message gives the new pods' trouble.
    RollingOut,
    /// All pods run the current spec. Nothing to do.
    RolledOut,
    /// The new pods did not become ready in time, ten minutes by default, and any old ones still serve. The message gives the cause.
    ProgressDeadlineExceeded,
    /// A router has admitted the Function's host. Nothing to do.
    Admitted,
    /// No router has answered yet. Check that the Gateway or the Ingress class exists, and that its controller runs.
    NotAdmitted,
    /// The router refused the Function's route. The message gives the router's own reason.
    RouteRefused,
    /// The Tunnel's second Service has an address. Nothing to do.
    AddressAssigned,
    /// The Tunnel's second Service has no address yet. If it lasts, check that a load balancer controller runs.
    AddressPending,
    /// The load balancer's controller refuses the Tunnel's second Service. The message gives its own words.
    LoadBalancerRefused,
    /// The Function's source is being built. If it lasts, the message gives the trouble of the Job's pod.
    Building,
    /// The Function's source is built. Nothing to do.
    BuildSucceeded,
    /// The build failed, and any running version stays, with its settings. The message has the remedy if it is known, and ends with the log. Change the source, or run `tollgate deploy NAME --rebuild`.
    BuildFailed,
    /// The last run of each of the Function's schedules succeeded, or none has run. Nothing to do.
    NoRunFailed,
    /// The last run of a schedule failed, and the message says why. The next run that succeeds clears it.
    RunFailed,
    /// The Function's `scale` is zero, so its schedules do not run. Raise it, or use `deployer: keda`.
    Suspended,
    /// The NodePool's current epoch has nodes, or can start them. Nothing to do.
    NodesReady,
    /// The NodePool's current epoch has no node. Pods on an older epoch keep serving. Check the instance type and class.
    NoReadyNode,
    /// `spec.nodePool` names no NodePool that has an epoch. Create it, or correct the name.
    NodePoolNotFound,
    /// The object needs another project's CRD. Install what the message names; no restart is needed.
    CrdMissing,
    /// The stored object breaks a rule. The message gives each field and its remedy.
    Invalid,
    /// A stored Tunnel has a duration with the unit `M`, which is served as minutes. Write `m`, or use days.
    AmbiguousDuration,
    /// The policy refuses the destination, the image or the host. The message names the rule.
    /// Of a Session: an approver has refused it, and the message says who and why.
    Denied,
    /// The host resolves to an address that the policy refuses. The Tunnel returns once the answer changes.
    ResolvesToDenied,
    /// An object of the same name is not Tollgate's, and is left alone, or another Function or Tunnel has the DNS name.
    /// Delete the other, or choose another name.
    Conflict,
    /// The object is being deleted, and a finalizer holds it. See `metadata.finalizers`.
    Deleting,
    /// Tollgate cannot list or watch a resource that the object needs. The message gives the API server's answer.
    /// Restore Tollgate's RoleBinding in the namespace, or repair that API; no restart is needed.
    WatchFailed,
    /// A call to the API server failed, and is being retried. The message names the step and the error.
    StepFailed,
}

impl Reason {
    /// With one of these, the spec does not reach the Deployment, however long one waits.
    pub const NOT_DEPLOYED: [Self; 6] = [
        Self::Invalid,
        Self::Denied,
        Self::ResolvesToDenied,
        Self::Conflict,
        Self::BuildFailed,
        Self::NodePoolNotFound,
    ];
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
