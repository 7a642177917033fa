//! Neighbours without a cluster: the objects that `tollgate check` was given.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::Hash,
    sync::Arc,
};

use super::{Neighbours, session};
use crate::{
    api::{Kind, Map, Object},
    model::{
        destination::{Destination, Host},
        domain::Domain,
        fault::Faults,
        function::{Function, expose::Claim},
        proxy::Proxy,
        settings::runtime::Scope,
        tunnel::{Tunnel, proxy_name, transit_port::TransitPort},
    },
};

/// Enough to suggest a name. Comparing with all would take the square of the input's length.
const MAX_SUGGESTIONS: usize = 100;

#[derive(Default)]
pub struct Offline {
    namespaces: HashMap<String, Namespace>,
    /// Each as `NAMESPACE/NAME`.
    claimants: Index<Claim>,
    published: Index<String>,
}

/// The names of the objects that have each value.
struct Index<K>(HashMap<K, BTreeSet<String>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Index<K> {
    fn set(&mut self, value: Option<K>, name: &str, is_present: bool) {
        if let Some(names) = value.map(|value| self.0.entry(value).or_default()) {
            if is_present {
                names.insert(name.into())
            } else {
                names.remove(name)
            };
        }
    }

    fn names(&self, value: &K) -> impl Iterator<Item = &String> + use<'_, K> {
        self.0.get(value).into_iter().flatten()
    }

    fn count(&self, value: &K) -> usize {
        self.0.get(value).map_or(0, BTreeSet::len)
    }
}

#[derive(Default)]
struct Namespace {
    labels: Map,
    /// Each with the kind that it is a child of, if any.
    services: HashMap<String, Option<Kind>>,
    proxies: BTreeMap<String, Arc<Proxy>>,
    deselected: HashSet<String>,
    tunnels: BTreeMap<String, KnownTunnel>,
    claims: HashMap<String, Claim>,
    on_proxy: Index<String>,
    on_port: Index<(String, TransitPort)>,
    leading_to: Index<(Host, u16)>,
}

struct KnownTunnel {
    proxy: String,
    port: Option<TransitPort>,
    tunnel: Option<Tunnel>,
    /// Out of scope it still counts towards limits, as in a cluster, but holds no name.
    is_in_scope: bool,
}

impl Offline {
    pub fn add_namespace(&mut self, name: &str, labels: Map) {
        self.entry(name).labels = labels;
    }

    pub fn add_service(&mut self, namespace: &str, name: &str) {
        self.entry(namespace).services.insert(name.into(), None);
    }

    pub fn add_proxy(&mut self, namespace: &str, object: &Object, scope: &Scope) {
        let Some(name) = object.metadata.name() else { return };
        if !scope.covers(namespace, &object.metadata) {
            self.entry(namespace).deselected.insert(name.into());
        }
        let proxy = Proxy::check(name, &object.spec, &mut Faults::default());
        self.entry(namespace).proxies.insert(name.into(), proxy.into());
    }

    pub fn add_tunnel(&mut self, namespace: &str, object: &Object, is_in_scope: bool) {
        let tunnels = &self.entry(namespace).tunnels;
        let name = object.metadata.name().map_or_else(|| format!("generated-{}", tunnels.len()), String::from);
        let tunnel = Tunnel::check(&name, &object.spec, &mut Faults::default());
        let proxy = proxy_name(&object.spec).into();
        let port = TransitPort::annotated(object);
        let known = KnownTunnel { proxy, port, tunnel, is_in_scope };
        self.remove(Kind::Tunnel, namespace, &name);
        self.index(namespace, &name, &known, true);
        self.entry(namespace).tunnels.insert(name.clone(), known);
        self.entry(namespace).services.extend(is_in_scope.then_some((name, Some(Kind::Tunnel))));
    }

    pub fn add_function(&mut self, namespace: &str, object: &Object, single_label: bool) {
        let Some(name) = object.metadata.name() else { return };
        let expose = Function::check(name, &object.spec, &mut Faults::default()).expose;
        if let Some(claim) = expose.map(|expose| expose.claim(namespace, name, single_label)) {
            let old = self.entry(namespace).claims.insert(name.into(), claim.clone());
            self.claimants.set(old, &format!("{namespace}/{name}"), false);
            self.claimants.set(Some(claim), &format!("{namespace}/{name}"), true);
        }
        self.entry(namespace).services.insert(name.into(), Some(Kind::Function));
    }

    /// Forgets an object that is being declared again. Only a Tunnel, by its port, can stand in its own way.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        if kind == Kind::Tunnel
            && let Some(known) = self.entry(namespace).tunnels.remove(name)
        {
            self.index(namespace, name, &known, false);
        }
    }

    fn index(&mut self, namespace: &str, name: &str, known: &KnownTunnel, is_present: bool) {
        let KnownTunnel { proxy, port, tunnel, is_in_scope } = known;
        let hostname = tunnel.as_ref().and_then(Tunnel::hostname).filter(|_| *is_in_scope);
        self.published.set(
            hostname.map(|hostname| hostname.as_str().into()),
            &format!("{namespace}/{name}"),
            is_present,
        );
        let Namespace { on_proxy, on_port, leading_to, .. } = self.entry(namespace);
        on_proxy.set(Some(proxy.clone()), name, is_present);
        on_port.set(port.map(|port| (proxy.clone(), port)), name, is_present);
        leading_to.set(
            tunnel.as_ref().map(|tunnel| (tunnel.destination.host.clone(), tunnel.destination.port)),
            name,
            is_present,
        );
    }

    fn entry(&mut self, namespace: &str) -> &mut Namespace {
        self.namespaces.entry(namespace.into()).or_default()
    }
}

impl Neighbours for Offline {
    fn proxy(&self, namespace: &str, name: &str) -> Option<Arc<Proxy>> {
        self.namespaces.get(namespace)?.proxies.get(name).cloned()
    }

    fn proxy_is_deselected(&self, namespace: &str, name: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(|known| known.deselected.contains(name))
    }

    fn proxy_names(&self, namespace: &str) -> Vec<String> {
        self.namespaces
            .get(namespace)
            .into_iter()
            .flat_map(|known| known.proxies.keys().take(MAX_SUGGESTIONS).cloned())
            .collect()
    }

    fn port_users(&self, namespace: &str, proxy: &str, port: TransitPort) -> Vec<String> {
        self.namespaces
            .get(namespace)
            .into_iter()
            .flat_map(|known| known.on_port.names(&(proxy.into(), port)))
            .cloned()
            .collect()
    }

    fn port_is_resting(&self, _: &str, _: &str, _: TransitPort, _: &str) -> bool {
        false
    }

    fn last_port(&self, _: &str, _: &str, _: &str) -> Option<TransitPort> {
        None
    }

    fn tunnel_to(&self, namespace: &str, destination: &Destination, except: &str) -> Option<String> {
        self.namespaces
            .get(namespace)?
            .leading_to
            .names(&(destination.host.clone(), destination.port))
            .find(|name| *name != except)
            .cloned()
    }

    fn tunnels_in(&self, namespace: &str) -> usize {
        self.namespaces.get(namespace).map_or(0, |known| known.tunnels.len())
    }

    fn tunnels_on(&self, namespace: &str, proxy: &str) -> usize {
        self.namespaces.get(namespace).map_or(0, |known| known.on_proxy.count(&proxy.into()))
    }

    fn service_is_foreign(&self, namespace: &str, name: &str, kind: Kind) -> bool {
        self.namespaces
            .get(namespace)
            .is_some_and(|known| known.services.get(name).is_some_and(|owner| *owner != Some(kind)))
    }

    fn claimants(&self, claim: &Claim) -> Vec<String> {
        self.claimants.names(claim).cloned().collect()
    }

    fn tunnels_published_as(&self, hostname: &Domain) -> Vec<String> {
        self.published.names(&hostname.as_str().into()).cloned().collect()
    }

    fn tunnel(&self, namespace: &str, name: &str) -> Option<session::SessionTunnel> {
        let known = self.namespaces.get(namespace)?.tunnels.get(name)?;
        Some(session::SessionTunnel {
            revision: None,
            requirements: Default::default(),
            uid: String::new(),
            proxy: known.proxy.clone(),
            tunnel: known.tunnel.clone().map(Arc::new),
        })
    }

    fn sessions(&self, _: &str, _: &str, _: &str) -> session::Counts {
        session::Counts::default()
    }

    fn memory_of(&self, _: &str) -> usize {
        0
    }

    fn runs_ktunnels_pods(&self, _: &str, _: &str) -> bool {
        false
    }

    fn namespace_labels(&self, namespace: &str) -> Map {
        let mut labels = self.namespaces.get(namespace).map(|known| known.labels.clone()).unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
        labels
    }
}
