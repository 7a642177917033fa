//! Every cache that the webhook and the reconcilers share.

pub mod builtin;
pub mod ktunnels;
mod neighbours;
pub mod records;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::Job,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Event, Namespace, Pod, Service, ServiceAccount},
    networking::v1::{Ingress, NetworkPolicy},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Client, Resource,
    api::{ApiResource, GroupVersionKind},
};
use tokio::sync::watch;

use self::{
    builtin::{Labels, MountFailure, PodRecord},
    records::{FunctionRecord, PoolRecord, ProxyRecord, Stored, TunnelRecord},
};
use crate::{
    admission::Neighbours,
    api::{Kind, keys},
    model::{
        domain::Domain,
        function::expose::Router,
        node_pool::Node,
        settings::{Settings, runtime::Scope},
    },
    runtime::{
        Key,
        cache::{Cache, Index, Record, Selection},
        child::{Child, Name, Owner},
        children::Children,
    },
};

pub struct Caches {
    pub proxies: Arc<Cache<ProxyRecord>>,
    /// Every Proxy, whatever the scope's selectors say, to tell one that is out of scope from one that is missing.
    pub proxy_labels: Arc<Cache<Labels>>,
    pub tunnels: Arc<Cache<TunnelRecord>>,
    pub functions: Arc<Cache<FunctionRecord>>,
    pub node_pools: Arc<Cache<PoolRecord>>,
    pub nodes: Arc<Cache<Node>>,
    pub mount_failures: Arc<Cache<MountFailure>>,
    pub namespaces: Arc<Cache<Labels>>,
    pub pods: Arc<Cache<PodRecord>>,
    pub service_names: Arc<Cache<Name>>,
    pub services: Children,
    pub deployments: Children,
    pub config_maps: Children,
    pub network_policies: Children,
    pub disruption_budgets: Children,
    pub autoscalers: Children,
    pub ingresses: Children,
    pub http_routes: Children,
    pub routes: Children,
    pub scaled_objects: Children,
    pub jobs: Children,
    pub service_accounts: Children,
    /// What asks for a NodePool's machines.
    pub provisioners: Children,
    pub ktunnels_lease: Arc<Cache<Child>>,
    proxy_scope: Scope,
}

/// A cache of any kind of record.
pub trait Watched: Send + Sync {
    fn kind(&self) -> &str;
    fn installed(&self) -> watch::Receiver<Option<bool>>;
    fn run(self: Arc<Self>, client: Client) -> BoxFuture<'static, ()>;
}

impl<T: Record> Watched for Cache<T> {
    fn kind(&self) -> &str {
        &self.resource.kind
    }

    fn installed(&self) -> watch::Receiver<Option<bool>> {
        self.installed()
    }

    fn run(self: Arc<Self>, client: Client) -> BoxFuture<'static, ()> {
        self.run(client).boxed()
    }
}

pub fn owner(kind: Kind, key: &Key) -> Owner {
    Owner { group: Some(kind.group().into()), kind: kind.name().into(), key: key.clone() }
}

fn resource<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

impl Caches {
    pub fn new(client: &Client, settings: &Settings) -> Self {
        let runtime = &settings.runtime;
        let within = |namespaces| Selection { namespaces, ..Selection::default() };
        let selected = |scope: &Scope| Selection {
            namespaces: scope.namespaces(),
            labels: scope.label_selector.as_ref().map(|selector| selector.query()),
            fields: scope.field_selector.as_ref().map(|selector| selector.query()),
        };
        let ours = || Selection { labels: Some(keys::OWNER_KIND.into()), ..within(runtime.namespaces()) };
        let within_children = |resource, namespaces| Children {
            client: client.clone(),
            cache: Cache::new(resource, Selection { namespaces, ..ours() }),
            names: None,
        };
        let children = |resource| within_children(resource, runtime.namespaces());

        let functions = runtime.scope(Kind::Function).namespaces();
        let beside_keda =
            functions.iter().flat_map(|namespace| [namespace.clone(), settings.functions.keda_namespace.0.clone()]);
        let exposers = |resource| within_children(resource, beside_keda.clone().collect());
        let optional = |group, version, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let mount_failures = Selection { fields: Some("reason=FailedMount".into()), ..within(runtime.namespaces()) };

        let (group, version, kind) = crate::render::cloud::PROVISIONER_KIND;
        let proxy_scope = runtime.scope(Kind::Proxy);
        let service_names = Cache::new(resource::<Service>(), within(runtime.namespaces()));
        Self {
            proxies: Cache::new(Kind::Proxy.resource(), selected(proxy_scope)),
            proxy_labels: Cache::new(Kind::Proxy.resource(), within(proxy_scope.namespaces())),
            tunnels: Cache::new(Kind::Tunnel.resource(), within(proxy_scope.namespaces())),
            functions: Cache::new(Kind::Function.resource(), selected(runtime.scope(Kind::Function))),
            mount_failures: Cache::new(resource::<Event>(), mount_failures),
            network_policies: children(resource::<NetworkPolicy>()),
            disruption_budgets: children(resource::<PodDisruptionBudget>()),
            node_pools: Cache::new(Kind::NodePool.resource(), selected(runtime.scope(Kind::NodePool))),
            nodes: Cache::new(resource::<k8s_openapi::api::core::v1::Node>(), Selection::default()),
            jobs: children(resource::<Job>()),
            service_accounts: children(resource::<ServiceAccount>()),
            provisioners: within_children(optional(group, version, kind), Vec::new()),
            autoscalers: children(resource::<HorizontalPodAutoscaler>()),
            ingresses: exposers(resource::<Ingress>()),
            http_routes: exposers(optional("gateway.networking.k8s.io", "v1", "HTTPRoute")),
            routes: exposers(optional("route.openshift.io", "v1", "Route")),
            scaled_objects: children(optional("http.keda.sh", "v1alpha1", "HTTPScaledObject")),
            namespaces: Cache::new(resource::<Namespace>(), Selection::default()),
            pods: Cache::new(resource::<Pod>(), ours()),
            services: Children { names: Some(service_names.clone()), ..children(resource::<Service>()) },
            service_names,
            deployments: children(resource::<Deployment>()),
            config_maps: children(resource::<ConfigMap>()),
            ktunnels_lease: Cache::new(
                resource::<Lease>(),
                Selection::named(Some(ktunnels::NAMESPACE), ktunnels::LEASE),
            ),
            proxy_scope: proxy_scope.clone(),
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Arc<Cache<Child>>> {
        let proxies = [&self.deployments, &self.config_maps, &self.network_policies, &self.disruption_budgets];
        let functions = [&self.autoscalers, &self.scaled_objects, &self.ingresses, &self.http_routes, &self.routes];
        [&self.services, &self.jobs, &self.service_accounts, &self.provisioners]
            .into_iter()
            .chain(proxies)
            .chain(functions)
            .map(|children| &children.cache)
    }

    pub fn all(&self) -> Vec<Arc<dyn Watched>> {
        let mut all: Vec<Arc<dyn Watched>> = vec![
            self.proxies.clone(),
            self.proxy_labels.clone(),
            self.tunnels.clone(),
            self.functions.clone(),
            self.node_pools.clone(),
            self.nodes.clone(),
            self.namespaces.clone(),
            self.pods.clone(),
            self.mount_failures.clone(),
            self.service_names.clone(),
            self.ktunnels_lease.clone(),
        ];
        all.extend(self.children().map(|cache| cache.clone() as _));
        all
    }

    /// Whether the object or its namespace is being deleted. The API server would refuse any new child.
    pub fn is_going(&self, object: &Stored) -> bool {
        object.deleting
            || self.namespaces.get(&Key::new("", &object.key.namespace)).is_some_and(|namespace| namespace.deleting)
    }

    /// The kinds that work waits for. A missing CRD holds nothing up, unless it is the Tunnels'.
    pub fn loading(&self) -> Vec<String> {
        let is_loading = |cache: &&Arc<dyn Watched>| match *cache.installed().borrow() {
            Some(false) => cache.kind() == Kind::Tunnel.name(),
            known => known.is_none(),
        };
        self.all().iter().filter(is_loading).map(|cache| cache.kind().into()).collect()
    }

    pub async fn synced(&self) {
        for cache in self.all() {
            let _ = cache.installed().wait_for(Option::is_some).await;
        }
        // A Proxy without its Tunnels would get an empty configuration.
        self.tunnels.synced().await;
    }

    pub fn exposers(&self, router: Router) -> &Children {
        match router {
            Router::HttpRoute => &self.http_routes,
            Router::Ingress => &self.ingresses,
            Router::Route => &self.routes,
        }
    }

    /// The Tunnels that ask to be published under `hostname`. One that is out of scope is never published.
    pub fn namesakes(&self, hostname: &Domain) -> Vec<Arc<TunnelRecord>> {
        let mut tunnels = self.tunnels.find(TunnelRecord::published_as(hostname));
        tunnels.retain(|tunnel| self.serves(tunnel));
        tunnels
    }

    /// Whether the Tunnel is in scope, which follows from its Proxy.
    pub fn serves(&self, tunnel: &TunnelRecord) -> bool {
        self.covers_tunnels_of(&self.proxy_scope, &tunnel.proxy.namespace, &tunnel.proxy.name)
    }

    /// The Functions that claim the same host as `function`, itself included.
    pub fn rivals(&self, function: &FunctionRecord, domain: Option<&Domain>) -> Vec<Arc<FunctionRecord>> {
        let claims = function.claim.iter().flat_map(|claim| claim.equivalents(domain));
        claims.flat_map(|claim| self.functions.find(Index::of(claim))).collect()
    }
}
