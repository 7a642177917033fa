//! Where a Tunnel leads, and which pods serve it.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};

use crate::{
    api::{Kind, keys},
    caches::records::TunnelRecord,
    client::{api_server::ApiServer, explain, permissions},
    model::{fault::closest, names::proxy_child, selector::LabelSelector, tunnel::Route},
    runtime::{
        Key,
        cache::{Cache, Record, Selection},
        raw::RawObject,
    },
    status::{self, conditions},
};

/// A Tunnel that is Ready.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub route: Route,
    pub proxy: String,
}

impl Target {
    /// Why the Tunnel cannot be used, if it cannot.
    fn of(record: &TunnelRecord) -> Result<Self> {
        let stored = &record.stored;
        let is_current = !stored.status_is_stale && !stored.is_terminating;
        match (&record.tunnel, record.current_grant()) {
            (Some(tunnel), Some(grant)) if stored.ready && is_current => Ok(Self {
                route: Route::new(stored.key.name.clone(), grant.port, tunnel.clone()),
                proxy: grant.proxy.clone(),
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

    /// Any ready pod of its Proxy, so that a retry can get past one whose node has died.
    pub fn pick(&self, mut pods: Vec<Arc<ProxyPod>>) -> Option<Arc<ProxyPod>> {
        pods.retain(|pod| pod.proxy == self.proxy && pod.is_serving);
        let any = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros() as usize;
        pods.get(any.checked_rem(pods.len())?).cloned()
    }
}

#[derive(Debug, PartialEq)]
pub struct ProxyPod {
    pub name: String,
    pub proxy: String,
    /// Ready, and not terminating.
    pub is_serving: bool,
    pub restarts: u64,
    pub problem: Option<String>,
}

impl ProxyPod {
    /// `None` for a pod that only has the label. The user's role cannot read the ReplicaSet, so its name must do.
    fn read(pod: &RawObject<'_>) -> Option<Self> {
        let proxy: String = pod.metadata.map("labels").get(keys::PROXY_SELECTOR)?;
        let replica_set = pod.controller().ok()??.name;
        replica_set.strip_prefix(&proxy_child(&proxy))?;
        let summary = json!({"status": pod.fields.get::<Value>("status")});
        let containers = summary["status"]["containerStatuses"].as_array().into_iter().flatten();
        Some(Self {
            name: pod.key.name.to_string(),
            proxy,
            is_serving: conditions::is_ready(&summary) && !pod.is_terminating(),
            restarts: containers.filter_map(|container| container["restartCount"].as_u64()).sum(),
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
    pub async fn target(&self, name: &str) -> Result<Target> {
        Target::of(&self.record(name).await?.context("it does not exist")?)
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
    pub fn watched(&self, name: &str) -> Option<(Target, Arc<ProxyPod>)> {
        let Watches { tunnels, pods } = self.watches.get()?;
        let target = Target::of(&*tunnels.get(&Key::new(self.namespace(), name))?).ok()?;
        target.pick(pods.all()).map(|pod| (target, pod))
    }

    /// Starts the watches, if the user may.
    pub async fn watch(&self, server: &ApiServer, targets: &[Target]) {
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
