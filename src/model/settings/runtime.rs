use std::num::{NonZeroU32, NonZeroUsize};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    api::{Kind, Map, Metadata},
    model::{
        names,
        selector::{FieldSelector, LabelSelector},
        span::Span,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Runtime {
    /// The objects that this Tollgate looks after. Others are left alone. Defaults to all.
    pub scope: Scope,
    /// How Proxies are worked on.
    pub proxy: Tuning,
    /// How Tunnels are worked on. Their scope is their Proxy's.
    pub tunnel: Tuning,
    /// How Functions are worked on.
    pub function: Tuning,
    /// How NodePools are worked on. They have no namespace, and `runtime.scope` does not apply to them.
    pub node_pool: Tuning,
    /// How Sessions are worked on. Their scope is their Proxy's.
    pub session: Tuning,
}

impl Runtime {
    pub fn tuning(&self, kind: Kind) -> &Tuning {
        match kind {
            Kind::Proxy => &self.proxy,
            Kind::Tunnel => &self.tunnel,
            Kind::Function => &self.function,
            Kind::NodePool => &self.node_pool,
            Kind::Session => &self.session,
        }
    }

    pub fn scope(&self, kind: Kind) -> &Scope {
        let kind = if matches!(kind, Kind::Tunnel | Kind::Session) { Kind::Proxy } else { kind };
        static ALL: Scope = Scope { namespaces: Vec::new(), label_selector: None, field_selector: None };
        self.tuning(kind).scope.as_ref().unwrap_or(if kind == Kind::NodePool { &ALL } else { &self.scope })
    }

    /// The namespaces that any kind is looked after in. Empty means all.
    pub fn namespaces(&self) -> Vec<String> {
        let lists = [Kind::Proxy, Kind::Function].map(|kind| self.scope(kind).namespaces());
        if lists.iter().any(Vec::is_empty) { Vec::new() } else { lists.concat() }
    }

    pub(super) fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        if !self.scope(Kind::NodePool).namespaces.is_empty() {
            return Some(("runtime.nodePool.scope.namespaces", "NodePools have no namespace; remove it"));
        }
        if self.session.scope.is_some() {
            return Some(("runtime.session.scope", "Sessions follow their Proxy; set runtime.proxy.scope"));
        }
        self.tunnel.scope.is_some().then_some((
            "runtime.tunnel.scope",
            "Tunnels follow their Proxy, so that a port in use never looks free; set runtime.proxy.scope",
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scope {
    /// Namespaces, by exact name.
    namespaces: Vec<Namespace>,
    /// A label selector in kubectl's syntax.
    pub label_selector: Option<LabelSelector>,
    /// A selector on `metadata.name` and `metadata.namespace`.
    pub field_selector: Option<FieldSelector>,
}

impl Scope {
    pub fn namespaces(&self) -> Vec<String> {
        self.namespaces.iter().map(|namespace| namespace.0.clone()).collect()
    }

    pub fn covers_namespace(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|listed| listed.0 == namespace)
    }

    pub fn covers_name(&self, namespace: &str, name: &str) -> bool {
        self.covers_namespace(namespace)
            && self.field_selector.as_ref().is_none_or(|fields| fields.matches(namespace, name))
    }

    pub fn covers_labels(&self, labels: &Map) -> bool {
        self.label_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub fn covers(&self, namespace: &str, metadata: &Metadata) -> bool {
        self.covers_name(namespace, metadata.name().unwrap_or_default())
            && self.covers_labels(metadata.labels.as_ref().unwrap_or(&Map::new()))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Namespace(String);

impl TryFrom<String> for Namespace {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        names::namespace(&name).map(|()| Self(name))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Tuning {
    /// Replaces `runtime.scope` for this kind.
    pub scope: Option<Scope>,
    /// Objects worked on at once. Defaults to 8.
    pub workers: NonZeroUsize,
    /// `namespace` gives each namespace a queue and serves them in turn; `none` keeps one queue. Defaults to `namespace`.
    pub split_by: Split,
    /// The most reconciles a second, with bursts of as many. Defaults to 2000.
    pub rate_limit: NonZeroU32,
    /// The wait after an object's first failure. It doubles with each further one. Defaults to 100ms.
    pub min_backoff: Span,
    /// The longest wait after a failure. Defaults to 30s.
    pub max_backoff: Span,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            scope: None,
            workers: const { NonZeroUsize::new(8).unwrap() },
            split_by: Split::Namespace,
            rate_limit: const { NonZeroU32::new(2000).unwrap() },
            min_backoff: Span(std::time::Duration::from_millis(100)),
            max_backoff: Span::seconds(30),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Namespace,
    None,
}
