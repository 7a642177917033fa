use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{condition::Condition, pod::Reference};

/// Where the Tunnel leads, and through which Proxy.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "ktunnels.int128.github.io",
    version = "v1",
    kind = "Tunnel",
    namespaced,
    category = "tollgate",
    status = "TunnelStatus",
    doc = "A Tunnel is a Service that leads to a private host and port, for use with `kubectl port-forward`.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".spec.host"}"#,
    printcolumn = r#"{"name":"Port","type":"integer","jsonPath":".spec.port"}"#,
    printcolumn = r#"{"name":"Proxy","type":"string","jsonPath":".spec.proxy.name"}"#,
    printcolumn = r#"{"name":"Transit","type":"integer","jsonPath":".status.transitPort"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Requires","type":"string","jsonPath":".status.sessions.requires"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TunnelSpec {
    /// The destination's DNS name or IP address, as the Proxy's pods see it, without scheme or port. A final dot keeps a name off
    /// the search path. Required.
    #[schemars(length(min = 1, max = 1024))]
    pub host: Option<String>,
    /// The destination's TCP port, which is also the port of the Tunnel's Service. Required.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The Proxy in this namespace that carries the traffic. Defaults to the one named `default`.
    pub proxy: Option<Reference>,
    /// How long a connection may be silent before it is closed, such as `8h`. Defaults to `0s`, which means for
    /// as long as both ends are alive.
    /// Changing it closes the Tunnel's connections.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub idle_timeout: Option<String>,
    /// How long connecting to the destination may take. Defaults to 5s.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub connect_timeout: Option<String>,
    /// The most connections through each of the Proxy's pods. Defaults to 1024.
    #[schemars(range(min = 1))]
    pub max_connections: Option<i32>,
    /// If given, even as `{}`, each pod connects to the destination regularly and the Reachable condition
    /// gives the result. MySQL may block a host that does that.
    pub health_check: Option<HealthCheck>,
    /// If given, even as `{}`, a second Service leads here from outside the cluster. The settings must enable it.
    pub expose: Option<TunnelExpose>,
    /// Access by Sessions, which name a person and expire.
    pub sessions: Option<TunnelSessions>,
    /// Signs in to PostgreSQL for the holders of Sessions, and logs their statements. Changing it ends the Sessions.
    /// Whoever sets it must be allowed to create pods or Deployments.
    pub postgres: Option<TunnelPostgres>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// A misspelt `memberOf` that the API server dropped would sign everyone in as the login, so admission must see it.
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct TunnelPostgres {
    /// One of the Proxy's `logins`. Required.
    pub login: Option<String>,
    /// If given, each person gets a role of their own, in these groups. The first group comes to own what they create.
    pub member_of: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelSessions {
    /// Whether only the holder of a Session gets through. Changing it closes the Tunnel's connections. Required.
    pub required: Option<bool>,
    /// The longest Session, such as `1h`. It can only shorten `sessions.maxDuration` in the settings.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub max_duration: Option<String>,
    /// `required` makes everyone wait for another person's approval, whatever verbs they have, and ends the Sessions
    /// that have none. Defaults to `optional`.
    pub approval: Option<Requirement>,
    /// `required` refuses a Session without a reason. Defaults to `optional`.
    pub reason: Option<Requirement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    Required,
    Optional,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionsStatus {
    /// `Approval` if everyone must wait for it, and otherwise `Session`.
    pub requires: Requires,
    /// Whether a Session must have a reason.
    pub requires_reason: bool,
    /// The longest Session.
    pub max_duration: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Requires {
    Session,
    Approval,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelExpose {
    /// The address ranges that may connect, from outside the cluster or from a pod. Port-forwards always may.
    pub source_ranges: Option<Vec<String>>,
    /// A DNS name for external-dns to publish.
    pub hostname: Option<String>,
    /// Face the internet, which needs `sourceRanges`. Defaults to false.
    pub public: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct HealthCheck {
    /// The time between checks. Defaults to 30s.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub interval: Option<String>,
}

/// What Tollgate last saw of the Tunnel.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelStatus {
    /// True when a port-forward opened now gets through Envoy. The same as the Ready condition.
    pub ready: Option<bool>,
    /// The port on the Proxy's pods that leads to the destination.
    pub transit_port: Option<i32>,
    /// The Proxy that granted the transit port.
    pub proxy: Option<String>,
    /// The full DNS name that `spec.host` first resolved as, and means until it is edited. The policy judges its
    /// addresses, and Envoy dials it.
    pub resolved_host: Option<String>,
    /// The `spec.host` that `resolvedHost` was found for.
    pub observed_host: Option<String>,
    /// With `expose`, the addresses to connect to, once they exist.
    pub endpoints: Option<Vec<String>>,
    /// With `expose.hostname`, the DNS name that the Tunnel holds. No other Tunnel can take it.
    pub hostname: Option<String>,
    /// If Sessions are required, what the spec and the settings together ask of them.
    pub sessions: Option<SessionsStatus>,
    /// With `postgres`, the `dbname` in the login's Secret.
    pub database: Option<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready; with a health check, Reachable; and with `expose`, Exposed.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}
