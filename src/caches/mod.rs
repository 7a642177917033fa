//! Every cache that the webhook and the reconcilers share.

pub mod ktunnels;
mod neighbours;
pub mod records;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace, Pod, Service},
};
use kube::{Client, Resource, api::ApiResource};

use self::records::{Labels, PodRecord, ProxyRecord, Stored, TunnelRecord};
use crate::{
    api::{Kind, keys},
    model::settings::runtime::{Runtime, Scope},
    runtime::{
        Key,
        cache::{Cache, Record, Selection},
        child::{Child, Name, Owner},
        children::Children,
    },
};

pub struct Caches {
    pub proxies: Arc<Cache<ProxyRecord>>,
    /// Every Proxy, whatever the scope's selectors say, to tell one that is out of scope from one that is missing.
    pub proxy_labels: Arc<Cache<Labels>>,
    pub tunnels: Arc<Cache<TunnelRecord>>,
    pub namespaces: Arc<Cache<Labels>>,
    pub pods: Arc<Cache<PodRecord>>,
    pub service_names: Arc<Cache<Name>>,
    pub services: Children,
    pub deployments: Children,
    pub config_maps: Children,
    pub ktunnels_lease: Arc<Cache<Child>>,
    proxy_scope: Scope,
}

/// A cache of any kind of record.
pub trait Watched: Send + Sync {
    fn kind(&self) -> &str;
    fn is_synced(&self) -> bool;
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn run(self: Arc<Self>, client: Client) -> BoxFuture<'static, ()>;
}

impl<T: Record> Watched for Cache<T> {
    fn kind(&self) -> &str {
        &self.resource.kind
    }

    fn is_synced(&self) -> bool {
        self.is_synced()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        self.synced().boxed()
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
    pub fn new(client: &Client, runtime: &Runtime) -> Self {
        let within = |namespaces| Selection { namespaces, ..Selection::default() };
        let selected = |scope: &Scope| Selection {
            namespaces: scope.namespaces(),
            labels: scope.label_selector.as_ref().map(|selector| selector.query()),
            fields: scope.field_selector.as_ref().map(|selector| selector.query()),
        };
        let ours = || Selection { labels: Some(keys::OWNER_KIND.into()), ..within(runtime.namespaces()) };
        let children = |resource| Children { client: client.clone(), cache: Cache::new(resource, ours()), names: None };

        let proxy_scope = runtime.scope(Kind::Proxy);
        let service_names = Cache::new(resource::<Service>(), within(runtime.namespaces()));
        Self {
            proxies: Cache::new(Kind::Proxy.resource(), selected(proxy_scope)),
            proxy_labels: Cache::new(Kind::Proxy.resource(), within(proxy_scope.namespaces())),
            tunnels: Cache::new(Kind::Tunnel.resource(), within(proxy_scope.namespaces())),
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

    /// The caches that must be loaded before any work starts.
    pub fn required(&self) -> Vec<Arc<dyn Watched>> {
        vec![
            self.proxies.clone(),
            self.proxy_labels.clone(),
            self.tunnels.clone(),
            self.namespaces.clone(),
            self.pods.clone(),
            self.service_names.clone(),
            self.services.cache.clone(),
            self.deployments.cache.clone(),
            self.config_maps.cache.clone(),
            self.ktunnels_lease.clone(),
        ]
    }

    /// Whether the object or its namespace is being deleted. The API server would refuse any new child.
    pub fn is_going(&self, object: &Stored) -> bool {
        object.deleting
            || self.namespaces.get(&Key::new("", &object.key.namespace)).is_some_and(|namespace| namespace.deleting)
    }

    /// The kinds that are not loaded yet.
    pub fn loading(&self) -> Vec<String> {
        self.required().iter().filter(|cache| !cache.is_synced()).map(|cache| cache.kind().into()).collect()
    }

    pub async fn synced(&self) {
        for cache in self.required() {
            cache.synced().await;
        }
    }
}
