use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;

/// What is asked for. After the request it can only be approved, denied or ended, each once.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tollgate.dev",
    version = "v1alpha1",
    kind = "Session",
    namespaced,
    status = "SessionStatus",
    doc = "A Session is one person's access to one Tunnel, for a limited time. `tollgate connect` makes it.",
    printcolumn = r#"{"name":"User","type":"string","jsonPath":".spec.stamp.user.username"}"#,
    printcolumn = r#"{"name":"Tunnel","type":"string","jsonPath":".spec.tunnel"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.expiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SessionSpec {
    /// The Tunnel in this namespace. Required.
    pub tunnel: Option<String>,
    /// The P-256 public key, in PEM, whose private key opens connections. Required.
    pub public_key: Option<String>,
    /// How long the Session lasts once it is active, such as `2h`. Defaults to `sessions.defaultDuration` in the settings.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub duration: Option<String>,
    /// Why access is needed, for the approver and the record. At most 500 characters.
    pub reason: Option<String>,
    /// An approver sets it to true, which starts a Session that waits for approval.
    pub approved: Option<bool>,
    /// With `approved`, a shorter time to grant than `duration`.
    #[serde(default, deserialize_with = "super::duration::text")]
    pub approved_duration: Option<String>,
    /// With `approved`, the approver's reason. At most 500 characters.
    pub approval_note: Option<String>,
    /// An approver sets it to true, which refuses a Session that waits for approval, and sets `ended`.
    pub denied: Option<bool>,
    /// The holder or an approver sets it to true, which ends the Session.
    pub ended: Option<bool>,
    /// With `denied` or `ended`, the reason for that. At most 500 characters.
    pub end_note: Option<String>,
    /// What admission found out. Whatever a client sends here is replaced.
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stamp {
    /// The holder, as the API server knew them.
    pub user: User,
    /// What else the authenticator gave, encrypted, as it can hold credentials. Access reviews need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed_extra: Option<String>,
    /// Whether another authorizer than RBAC gave the holder the verb.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub external_authorizer: bool,
    /// When the request was made, in Unix seconds.
    pub time: i64,
    /// Whether the holder had only the verb `request`, or the Tunnel requires approval.
    pub needs_approval: bool,
    /// The Tunnel's uid. A Tunnel that is created again inherits no Session.
    pub tunnel_uid: String,
    /// The Tunnel's annotation `tollgate.dev/sessions-revision`. A change that is undone has still ended the Session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel_revision: Option<i64>,
    /// The Tunnel's host and port. Changing either ends the Session.
    pub destination: String,
    /// The Tunnel's Proxy. Changing it ends the Session.
    pub proxy: String,
    /// Who approved the Session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Action>,
    /// Who ended the Session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Action>,
    /// Shows that the Session passed admission.
    pub signature: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct User {
    /// The name.
    pub username: String,
    /// The uid, if the authenticator gives one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The groups at the time of the request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Only in a Session of format 2. See `sealedExtra`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Action {
    /// The user's name.
    pub username: String,
    /// When, in Unix seconds.
    pub time: i64,
}

/// What Tollgate last saw of the Session.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionStatus {
    /// Pending, Active, Ending until every pod has confirmed the end, or Ended.
    pub state: Option<SessionState>,
    /// When the Session became active.
    pub started_at: Option<String>,
    /// When it expires, or would have.
    pub expires_at: Option<String>,
    /// When it ended. It is deleted `sessions.retain` later.
    pub ended_at: Option<String>,
    /// By when its last connection had closed.
    pub closed_at: Option<String>,
    /// If its Tunnel signs in, the pods whose logs can have its statements.
    pub pods: Option<Vec<String>>,
    /// The events that are in Tollgate's log.
    pub logged: Option<Vec<SessionEvent>>,
    /// The notices that an endpoint has yet to accept.
    pub undelivered: Option<Vec<Notice>>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, whose reason says why a Session ended; and after the end, Closed.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Notice {
    /// Its name in the settings.
    pub endpoint: String,
    /// What has happened.
    pub event: SessionEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionEvent {
    Requested,
    Approved,
    Denied,
    Started,
    Ended,
    Closed,
}

impl std::fmt::Display for SessionEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum SessionState {
    Pending,
    Active,
    Ending,
    Ended,
}

impl SessionState {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Active, Self::Ending, Self::Ended];

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ending | Self::Ended)
    }
}

impl std::fmt::Display for SessionState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
