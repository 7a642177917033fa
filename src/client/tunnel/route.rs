//! Where a Tunnel leads, and which pods serve it.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::json;

use crate::{
    api::{Kind, keys},
    caches::{pods::summary, records::TunnelRecord, stored::Stored},
    client::{api_server::ApiServer, explain, permissions},
    model::{fault::closest, names::proxy_child, selector::LabelSelector, tunnel::Route},
    runtime::{
        Key,
        cache::{Cache, Record, Selection},
        raw::RawObject,
    },
    status::{self, conditions, reason::Reason},
};

/// A Tunnel that the ready pods of its Proxy serve.
#[derive(Clone, Debug, PartialEq)]
pub struct ServedTunnel {
    pub route: Route,
    pub proxy: String,
    /// Where it signs in: the login's own database.
    pub database: Option<String>,
}

impl ServedTunnel {
    /// Why the Tunnel cannot be used, if it cannot.
    fn of(record: &TunnelRecord) -> Result<Self> {
        let stored = &record.stored;
        let is_current = !stored.status_is_stale && !stored.is_terminating;
        match (&record.tunnel, record.current_grant()) {
            (Some(tunnel), Some(grant)) if is_current && is_usable(stored) => Ok(Self {
                route: Route::new(stored.key.name.clone(), grant.port, tunnel.clone()),
                proxy: grant.proxy.clone(),
                database: tunnel
                    .postgres
                    .as_ref()
                    .and_then(|_| stored.object().status["database"].as_str().map(String::from)),
            }),
            _ => {
                let status = stored.object().status;
                let ready = conditions::in_status(&status, conditions::READY).filter(|_| !stored.ready);
                let message = ready.and_then(|ready| ready["message"].as_str());
                Err(anyhow!(message.unwrap_or("Tollgate has not seen it yet").to_string()))
            }
        }
    }

    pub fn requires_sessions(&self) -> bool {
        self.route.tunnel.sessions.is_some()
    }

    /// The pods that may be used, in any order, and at most one on each node.
    pub fn candidates(&self, mut pods: Vec<Arc<ProxyPod>>) -> Vec<Arc<ProxyPod>> {
        pods.retain(|pod| pod.proxy == self.proxy && pod.is_serving && !pod.is_unreachable);
        let order = RandomState::new();
        pods.sort_by_cached_key(|pod| (order.hash_one(&pod.node), order.hash_one(&pod.name)));
        pods.dedup_by(|a, b| a.node == b.node);
        pods
    }
}

/// A connection explains a host that does not resolve, and never goes to a pod that has an earlier spec.
pub fn is_usable(tunnel: &Stored) -> bool {
    let has_reason = |reason: Reason| {
        conditions::in_status(&tunnel.object().status, conditions::READY)
            .is_some_and(|ready| ready["reason"] == reason.to_string())
    };
    tunnel.ready || has_reason(Reason::HostNotResolved) || has_reason(Reason::OldSpecServed)
}

#[derive(Debug, PartialEq)]
pub struct ProxyPod {
    pub name: String,
    pub proxy: String,
    /// Ready, and not terminating.
    pub is_serving: bool,
    /// Whether Tollgate has lost touch with it, so that it may serve what has been withdrawn since.
    pub is_unreachable: bool,
    pub node: String,
    pub restarts: i64,
    pub problem: Option<String>,
}

impl ProxyPod {
    /// `None` for a pod that only has the label. The user's role cannot read the ReplicaSet, so its name must do.
    fn read(pod: &RawObject<'_>) -> Option<Self> {
        let proxy: String = pod.metadata.map("labels").get(keys::PROXY_SELECTOR)?;
        let replica_set = pod.controller().ok()??.name;
        replica_set.strip_prefix(&proxy_child(&proxy))?;
        let summary = summary(pod);
        Some(Self {
            name: pod.key.name.to_string(),
            proxy,
            is_unreachable: !pod.metadata.map("annotations").text(keys::UNREACHABLE).is_empty(),
            node: pod.fields.map("spec").get("nodeName").unwrap_or_default(),
            is_serving: status::pod::is_ready(&summary) && !pod.is_terminating(),
            restarts: status::pod::statuses(&summary).map(|status| i64::from(status.restart_count)).sum(),
            problem: status::pod::problem(&summary),
        })
    }
}

impl Record for ProxyPod {}

/// The Tunnels and the Proxies' pods of one namespace.
pub struct Directory {
    client: Client,
    watches: OnceLock<Watches>,
}

struct Watches {
    tunnels: Arc<Cache<TunnelRecord>>,
    pods: Arc<Cache<ProxyPod>>,
}

impl Directory {
    pub fn new(client: Client) -> Self {
        Self { client, watches: OnceLock::new() }
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn tunnels(&self) -> Api<DynamicObject> {
        Api::default_namespaced_with(self.client.clone(), &Kind::Tunnel.resource())
    }

    pub async fn names(&self, selector: Option<&LabelSelector>) -> Result<Vec<String>> {
        let params = ListParams { label_selector: selector.map(LabelSelector::query), ..ListParams::default() };
        let tunnels = self.tunnels().list_metadata(&params).await.map_err(explain);
        Ok(tunnels.context("cannot list Tunnels; is Tollgate installed?")?.iter().map(ResourceExt::name_any).collect())
    }

    /// The error for a name that is not among `existing`.
    pub fn no_such_tunnel(&self, name: &str, existing: &[String]) -> anyhow::Error {
        let advice = closest(name, existing)
            .map_or("check -n and `kubectl get tunnels`".into(), |name| format!("did you mean {name}?"));
        anyhow!("no Tunnel {name} in namespace {}; {advice}", self.namespace())
    }

    /// From the API server.
    pub async fn record(&self, name: &str) -> Result<Option<TunnelRecord>> {
        let Some(object) = self.tunnels().get_opt(name).await.map_err(explain)? else { return Ok(None) };
        Ok(Some(TunnelRecord::new(&RawObject::parse(&serde_json::to_string(&object)?))))
    }

    /// From the API server.
    pub async fn target(&self, name: &str) -> Result<ServedTunnel> {
        ServedTunnel::of(&self.record(name).await?.context("it does not exist")?)
    }

    /// From the API server.
    pub async fn pods(&self) -> Result<Vec<Arc<ProxyPod>>> {
        let api = Api::<Pod>::default_namespaced(self.client.clone());
        let pods = api.list(&ListParams::default().labels(keys::PROXY_SELECTOR)).await.map_err(explain)?;
        Ok(pods
            .iter()
            .filter_map(|pod| ProxyPod::read(&RawObject::parse(&json!(pod).to_string())))
            .map(Arc::new)
            .collect())
    }

    /// What the watches expect `target` and `pods` to give.
    pub fn watched(&self, name: &str) -> Option<(ServedTunnel, Vec<Arc<ProxyPod>>)> {
        let Watches { tunnels, pods } = self.watches.get()?;
        let target = ServedTunnel::of(&*tunnels.get(&Key::new(self.namespace(), name))?).ok()?;
        Some((target, pods.all()))
    }

    /// Starts the watches, if the user may.
    pub async fn watch(&self, server: &ApiServer, targets: &[ServedTunnel]) {
        let missing = permissions::missing(&self.client, self.namespace(), &permissions::WATCH).await;
        if !missing.is_ok_and(|missing| missing.is_empty()) {
            return;
        }
        let everything = Selection { namespaces: vec![self.namespace().into()], ..Selection::default() };
        let wanted = match targets {
            [only] => Selection::named(Some(self.namespace()), &only.route.name),
            _ => everything.clone(),
        };
        let tunnels = Cache::new(Kind::Tunnel.resource(), wanted, |raw| Some(TunnelRecord::new(raw)));
        let of_proxies = Selection { labels: Some(keys::PROXY_SELECTOR.into()), ..everything };
        let pods = Cache::new(ApiResource::erase::<Pod>(&()), of_proxies, ProxyPod::read);
        tokio::spawn(tunnels.clone().run(server.background_client()));
        tokio::spawn(pods.clone().run(server.background_client()));
        let _ = self.watches.set(Watches { tunnels, pods });
    }
}
