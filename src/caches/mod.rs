//! Every cache that the webhook and the reconcilers share.

mod claims;
mod cluster;
pub mod ktunnels;
mod neighbours;
pub mod notices;
mod owners;
pub mod pods;
pub mod records;
pub mod registry;
pub mod replicas;
pub mod sessions;
pub mod stored;
mod volumes;

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    apps::v1::{Deployment, ReplicaSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    coordination::v1::Lease,
    core::v1::{self as core, ConfigMap, Namespace, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount},
    networking::v1::{Ingress, NetworkPolicy},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Client, Resource,
    api::{ApiResource, GroupVersionKind},
};

use self::{
    cluster::NamespaceRecord,
    notices::NoticeSecret,
    owners::{HistoryRecord, Owners},
    pods::{PodRecord, ReplicaSetRecord},
    records::{FunctionRecord, PoolRecord, ProxyName, ProxyRecord, TunnelRecord},
    registry::{Reader, Registry},
    replicas::Replica,
    sessions::{KeysRecord, SessionRecord},
    stored::Stored,
    volumes::SharedClaim,
};
use crate::{
    admission::Neighbours,
    api::{Kind, keys},
    config,
    model::{
        function::expose::Router, names::proxy_child, node_pool::Node, settings::runtime::Scope,
        tunnel::port_history::PortHistory,
    },
    runtime::{
        Key,
        cache::{Cache, Selection, State, Usage},
        child::{Child, Name, Owner},
        children::Children,
        write::{self, ApiObject},
    },
};

const ADMIT_PROXY: Reader = Reader::Admission(Kind::Proxy);
const ADMIT_TUNNEL: Reader = Reader::Admission(Kind::Tunnel);
const ADMIT_FUNCTION: Reader = Reader::Admission(Kind::Function);
const ADMIT_SESSION: Reader = Reader::Admission(Kind::Session);
const PROXY: Reader = Reader::Controller(Kind::Proxy);
const TUNNEL: Reader = Reader::Controller(Kind::Tunnel);
const FUNCTION: Reader = Reader::Controller(Kind::Function);
const SESSION: Reader = Reader::Controller(Kind::Session);
const NODE_POOL: Reader = Reader::Controller(Kind::NodePool);

pub struct Caches {
    pub proxies: Arc<Cache<ProxyRecord>>,
    /// Every Proxy, whatever the scope's selectors say, to tell one that is out of scope from one that is missing.
    pub proxy_names: Arc<Cache<ProxyName>>,
    pub tunnels: Arc<Cache<TunnelRecord>>,
    pub sessions: Arc<Cache<SessionRecord>>,
    /// The one Secret `keys_secret`.
    pub keys: Arc<Cache<KeysRecord>>,
    pub keys_secret: Key,
    /// The one Secret `notice_secret`.
    pub notice_secrets: Arc<Cache<NoticeSecret>>,
    notice_secret: Key,
    pub functions: Arc<Cache<FunctionRecord>>,
    pub node_pools: Arc<Cache<PoolRecord>>,
    pub nodes: Arc<Cache<Node>>,
    pub namespaces: Arc<Cache<NamespaceRecord>>,
    pub pods: Arc<Cache<PodRecord>>,
    pub replica_sets: Arc<Cache<ReplicaSetRecord>>,
    port_histories: Arc<Cache<HistoryRecord>>,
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
    /// What KEDA's HTTP add-on makes of each HTTPScaledObject, with its name and its labels.
    pub keda_objects: Arc<Cache<Child>>,
    pub shared_claims: Arc<Cache<SharedClaim>>,
    /// Those of builds and of schedules.
    pub jobs: Children,
    pub cron_jobs: Children,
    pub service_accounts: Children,
    /// What asks for a NodePool's machines.
    pub provisioners: Children,
    pub ktunnels_lease: Arc<Cache<Child>>,
    /// Tollgate's own pods.
    pub replicas: Arc<Cache<Replica>>,
    /// Tollgate's own.
    pub webhook_configuration: Arc<Cache<Name>>,
    pub registry: Registry,
    proxy_scope: Scope,
    started: Instant,
    settings: config::Current,
}

pub fn owner(kind: Kind, key: &Key) -> Owner {
    Owner { group: Some(kind.group().into()), kind: kind.name().into(), key: key.clone() }
}

fn resource<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

impl Caches {
    /// `service` is Tollgate's own, and with `-sessions` and `-notices` names the Secrets.
    pub fn new(client: &Client, service: &Key, current: &config::Current) -> Self {
        let settings = current.borrow().clone();
        let runtime = &settings.runtime;
        let within = |namespaces| Selection { namespaces, ..Selection::default() };
        let selected = |kind| Selection {
            labels: runtime.scope(kind).label_selector.as_ref().map(|selector| selector.query()),
            fields: runtime.scope(kind).field_selector.as_ref().map(|selector| selector.query()),
            ..within(runtime.scope(kind).namespaces())
        };
        let labelled = |namespaces| Selection { labels: Some(keys::OWNER_KIND.into()), ..within(namespaces) };
        let ours = || labelled(runtime.namespaces());
        let beside_keda = || {
            let functions = runtime.scope(Kind::Function).namespaces().into_iter();
            labelled(functions.flat_map(|namespace| [namespace, settings.functions.keda_namespace.0.clone()]).collect())
        };
        let proxy_scope = runtime.scope(Kind::Proxy).clone();
        let beside_proxies = || within(proxy_scope.namespaces());

        let for_budget = current.clone();
        let mut registry = Registry::new(Usage::new(move || for_budget.borrow().policy.max_memory_per_namespace.0));
        let with_tunnels = [ADMIT_TUNNEL, ADMIT_SESSION, PROXY, TUNNEL, SESSION];
        let proxies = registry.add_kind(Kind::Proxy, selected(Kind::Proxy), &with_tunnels, ProxyRecord::new);
        let scope = proxy_scope.clone();
        let proxy_names = registry.add(
            Kind::Proxy.resource(),
            beside_proxies(),
            &[ADMIT_TUNNEL, ADMIT_SESSION, TUNNEL, SESSION],
            move |raw| Some(ProxyName::new(raw, &scope)),
        );
        let tunnels = registry.add_kind(Kind::Tunnel, beside_proxies(), &with_tunnels, TunnelRecord::new);
        // Only Sessions need these two, so a replica starts without them.
        let sessions = registry.add_kind(Kind::Session, beside_proxies(), &[SESSION], SessionRecord::new);
        let keys_secret = service.sibling(&format!("{}-sessions", service.name));
        let secret = Selection::named(Some(&keys_secret.namespace), &keys_secret.name);
        let keys = registry.add(resource::<Secret>(), secret, &[SESSION], KeysRecord::read);
        let notice_secret = service.sibling(&format!("{}-notices", service.name));
        let secret = Selection::named(Some(&notice_secret.namespace), &notice_secret.name);
        let notice_secrets = registry.add(resource::<Secret>(), secret, &[], NoticeSecret::read);
        let functions = registry.add_kind(
            Kind::Function,
            selected(Kind::Function),
            &[ADMIT_FUNCTION, FUNCTION],
            FunctionRecord::new,
        );
        let node_pools = registry.add_kind(Kind::NodePool, selected(Kind::NodePool), &[NODE_POOL], PoolRecord::new);
        let nodes = registry.add(resource::<core::Node>(), Selection::default(), &[NODE_POOL], cluster::read_node);
        let namespaced = [ADMIT_PROXY, ADMIT_TUNNEL, ADMIT_FUNCTION, PROXY, TUNNEL, FUNCTION];
        let namespaces =
            registry.add(resource::<Namespace>(), Selection::default(), &namespaced, NamespaceRecord::read);
        let with_pods = [PROXY, TUNNEL, FUNCTION];
        let pods = registry.add(resource::<Pod>(), ours(), &with_pods, PodRecord::read);
        let replica_sets = registry.add(resource::<ReplicaSet>(), ours(), &with_pods, ReplicaSetRecord::read);
        let with_services = [ADMIT_TUNNEL, ADMIT_FUNCTION, TUNNEL, FUNCTION];
        let service_names =
            registry.add(resource::<Service>(), within(runtime.namespaces()), &with_services, Name::read);
        let lease = Selection::named(Some(ktunnels::NAMESPACE), ktunnels::LEASE);
        let ktunnels_lease = registry.add(resource::<Lease>(), lease, &[], Child::whole);
        let own_pods = Selection {
            labels: Some(format!("{}=tollgate", keys::APP_NAME)),
            ..within(vec![service.namespace.to_string()])
        };
        let replicas = registry.add(resource::<Pod>(), own_pods, &[], Replica::read);
        let own_name = Selection::named(None, &service.name);
        let webhook_configuration =
            registry.add(resource::<ValidatingWebhookConfiguration>(), own_name, &[], Name::read);

        // How much is kept of a child depends on its owner.
        registry.start_later_than(vec![proxies.clone(), tunnels.clone(), functions.clone()]);
        let owners = Owners {
            proxies: proxies.clone(),
            tunnels: tunnels.clone(),
            functions: functions.clone(),
            settings: current.clone(),
        };
        let port_histories = {
            let owners = owners.clone();
            let selection = labelled(proxy_scope.namespaces());
            registry.add(resource::<ConfigMap>(), selection, &[ADMIT_TUNNEL, PROXY, TUNNEL], move |raw| {
                owners.read_port_history(raw)
            })
        };
        let crd = |group, version, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let optional = |selection| Selection { is_optional: true, ..selection };
        let beside_functions = || runtime.scope(Kind::Function).namespaces();
        let shared_claims =
            registry.add(resource::<PersistentVolumeClaim>(), within(beside_functions()), &[], SharedClaim::read);
        let keda_objects = {
            let owners = owners.clone();
            let selection = optional(labelled(beside_functions()));
            registry.add_children(crd("keda.sh", "v1alpha1", "ScaledObject"), selection, &[], move |raw| {
                owners.read_keda_object(raw)
            })
        };
        let mut children = |resource: ApiResource, selection, readers: &[Reader]| {
            let owners = owners.clone();
            let kind = resource.kind.clone();
            let cache = registry.add_children(resource, selection, readers, move |raw| owners.read_child(&kind, raw));
            Children { client: client.clone(), cache, names: None }
        };
        let (group, version, kind) = crate::cloud::PROVISIONER_KIND;
        Self {
            services: Children {
                names: Some(service_names.clone()),
                ..children(resource::<Service>(), ours(), &[TUNNEL, FUNCTION])
            },
            deployments: children(resource::<Deployment>(), ours(), &with_pods),
            config_maps: children(resource::<ConfigMap>(), ours(), &[PROXY, TUNNEL]),
            network_policies: children(resource::<NetworkPolicy>(), ours(), &[]),
            disruption_budgets: children(resource::<PodDisruptionBudget>(), ours(), &[]),
            autoscalers: children(resource::<HorizontalPodAutoscaler>(), ours(), &[]),
            jobs: children(resource::<Job>(), ours(), &[]),
            cron_jobs: children(resource::<CronJob>(), labelled(beside_functions()), &[]),
            service_accounts: children(resource::<ServiceAccount>(), ours(), &[]),
            ingresses: children(resource::<Ingress>(), beside_keda(), &[]),
            http_routes: children(crd("gateway.networking.k8s.io", "v1", "HTTPRoute"), optional(beside_keda()), &[]),
            routes: children(crd("route.openshift.io", "v1", "Route"), optional(beside_keda()), &[]),
            scaled_objects: children(crd("http.keda.sh", "v1alpha1", "HTTPScaledObject"), optional(ours()), &[]),
            provisioners: children(crd(group, version, kind), optional(labelled(Vec::new())), &[]),
            proxies,
            proxy_names,
            keda_objects,
            shared_claims,
            tunnels,
            sessions,
            keys,
            keys_secret,
            notice_secrets,
            notice_secret,
            functions,
            node_pools,
            nodes,
            namespaces,
            pods,
            replica_sets,
            port_histories,
            service_names,
            ktunnels_lease,
            replicas,
            webhook_configuration,
            registry,
            proxy_scope,
            started: Instant::now(),
            settings: current.clone(),
        }
    }

    /// The Tunnels whose spec names this Proxy.
    pub fn tunnels_of(&self, proxy: &Key) -> Vec<Arc<TunnelRecord>> {
        self.tunnels.find(TunnelRecord::on_proxy(&proxy.namespace, &proxy.name))
    }

    /// The Tunnels whose `lookup_key` this is.
    pub fn tunnels_to(&self, host: &Key) -> Vec<Arc<TunnelRecord>> {
        self.tunnels.find(TunnelRecord::to_host(&host.namespace, &host.name))
    }

    /// Whether the object or its namespace is being deleted. The API server would refuse any new child.
    pub fn is_terminating(&self, object: &Stored) -> bool {
        object.is_terminating
            || self
                .namespaces
                .get(&Key::new("", &object.key.namespace))
                .is_some_and(|namespace| namespace.is_terminating)
    }

    /// The history that the Proxy's ConfigMap holds.
    pub fn port_history(&self, namespace: &str, proxy: &str) -> Option<Arc<PortHistory>> {
        match &*self.port_histories.get_in(namespace, &proxy_child(proxy))? {
            HistoryRecord::Kept { history, .. } => Some(history.clone()),
            HistoryRecord::Skipped => None,
        }
    }

    /// Whether the Proxy's ConfigMap has the annotation `keys::REQUIRES_SESSIONS`, set to true.
    pub fn is_marked_for_sessions(&self, proxy: &Key) -> bool {
        let record = self.port_histories.get(&proxy.sibling(&proxy_child(&proxy.name)));
        matches!(record.as_deref(), Some(HistoryRecord::Kept { is_marked_for_sessions: true, .. }))
    }

    pub fn has_network_policy(&self, proxy: &Key) -> bool {
        let policy = self.network_policies.cache.get(&proxy.sibling(&proxy_child(&proxy.name)));
        policy.is_some_and(|policy| owner(Kind::Proxy, proxy).is(policy.owner.as_ref()) && !policy.is_terminating)
    }

    /// Whether the Proxy's history was left unread, because the Proxy was not known when its ConfigMap was.
    pub fn port_history_is_skipped(&self, proxy: &Key) -> bool {
        let history = self.port_histories.get(&proxy.sibling(&proxy_child(&proxy.name)));
        matches!(history.as_deref(), Some(HistoryRecord::Skipped))
    }

    /// Reads a history that was skipped. The pass is then repeated.
    pub async fn load_port_history(&self, proxy: &Key) -> Result<(), write::Error> {
        let cache = &self.port_histories;
        let key = proxy.sibling(&proxy_child(&proxy.name));
        registry::check(&**cache, &proxy.namespace)?;
        if self.port_history_is_skipped(proxy) && self.proxies.get(proxy).is_some() {
            ApiObject::new(&self.config_maps.client, &cache.resource, &key).get(|live| cache.reread(live)).await?;
            return Err(write::Retry::Outdated("the port history was not loaded").into());
        }
        Ok(())
    }

    /// Fails unless the Proxy's Tunnels and Sessions are all known, as Envoy's configuration needs.
    pub fn check_routes(&self, proxy: &Key) -> Result<(), write::Error> {
        let namespace = &*proxy.namespace;
        registry::check(&*self.proxies, namespace)?;
        registry::check(&*self.tunnels, namespace)?;
        // A Proxy whose NetworkPolicy cannot be seen at all is closed, and must still lose what is withdrawn.
        if self.network_policies.cache.state(namespace) == State::Loading {
            return Err(write::Retry::CacheLoading(self.network_policies.cache.name()).into());
        }
        if self.sessions_may_yet_load(proxy) {
            return Err(write::Retry::CacheLoading(self.sessions.name()).into());
        }
        Ok(())
    }

    /// Fails unless every pod is known, with whose it is.
    pub fn check_pods(&self, namespace: &str) -> Result<(), write::Error> {
        registry::check(&*self.pods, namespace)?;
        registry::check(&*self.replica_sets, namespace)?;
        registry::check(&*self.deployments.cache, namespace)
    }

    /// Whether every Proxy and Function is known, with all of its pods.
    pub fn sees_all_workloads(&self) -> bool {
        // A listed namespace that is gone is forbidden, and has no pods.
        let exists = |namespace: &str| self.namespaces.get(&Key::new("", namespace)).is_some();
        self.proxies.is_complete(exists)
            && self.functions.is_complete(exists)
            && self.deployments.cache.is_complete(exists)
            && self.replica_sets.is_complete(exists)
            && self.pods.is_complete(exists)
    }

    pub fn routes_of(&self, router: Router) -> &Children {
        match router {
            Router::HttpRoute => &self.http_routes,
            Router::Ingress => &self.ingresses,
            Router::Route => &self.routes,
        }
    }

    /// Whether the Tunnel is in scope, which follows from its Proxy.
    pub fn serves(&self, tunnel: &TunnelRecord) -> bool {
        self.covers(&tunnel.proxy)
    }

    /// Whether the Proxy is in scope, or would be if it existed.
    pub fn covers(&self, proxy: &Key) -> bool {
        self.covers_tunnels_of(&self.proxy_scope, &proxy.namespace, &proxy.name)
    }
}
