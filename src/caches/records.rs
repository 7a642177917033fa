//! What the caches keep of our own kinds. An object is checked once, as it arrives.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::{
    api::{Metadata, Object, keys, node_pool::Epoch},
    model::{
        destination::Destination,
        domain::Domain,
        fault::Faults,
        function::{Function, expose::Claim},
        node_pool::NodePool,
        proxy::Proxy,
        transit_port::{Grant, TransitPort},
        tunnel::{Tunnel, proxy_name},
    },
    runtime::{
        Key,
        cache::{Index, Record, version_of},
        packed::Packed,
    },
    status::{
        conditions::{self, condition},
        reason::Reason,
    },
};

/// An object of one of our kinds.
pub struct Stored {
    pub key: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub generation: i64,
    /// In Unix seconds.
    pub created: i64,
    pub deleting: bool,
    pub finalizers: Box<[String]>,
    pub ready: bool,
    /// Whether the status describes an earlier spec.
    pub edited: bool,
    /// Whether `mode: warn` is all that lets it run.
    pub waived: bool,
    pub faults: Faults,
    json: Packed,
}

impl Stored {
    fn new(key: &Key, mut dynamic: DynamicObject) -> (Self, Object) {
        let version = version_of(&dynamic);
        let waived = condition(&dynamic.data, conditions::POLICY_WARNING).is_some();
        let ready = condition(&dynamic.data, conditions::READY).map(|ready| ready["status"] == "True");
        let mut take = |field: &str| dynamic.data.get_mut(field).map(Value::take).unwrap_or_default();
        let (spec, status) = (take("spec"), take("status"));
        let kube::api::ObjectMeta { name, labels, annotations, .. } = dynamic.metadata;
        let mut object = Object { metadata: Metadata { name, generate_name: None, labels, annotations }, spec, status };
        object.metadata.set_annotation(keys::LAST_APPLIED, None);
        let stored = Self {
            key: key.clone(),
            uid: dynamic.metadata.uid.unwrap_or_default().into(),
            version,
            generation: dynamic.metadata.generation.unwrap_or(0),
            created: dynamic.metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            deleting: dynamic.metadata.deletion_timestamp.is_some(),
            finalizers: dynamic.metadata.finalizers.unwrap_or_default().into(),
            ready: ready.unwrap_or(object.status["ready"] == true),
            edited: object.status["observedGeneration"]
                .as_i64()
                .is_some_and(|seen| Some(seen) < dynamic.metadata.generation),
            waived,
            faults: Faults::default(),
            json: Packed::new(&object),
        };
        (stored, object)
    }

    /// Of two objects that claim the same, the lesser wins.
    pub fn seniority(&self) -> (i64, &Key) {
        (self.created, &self.key)
    }

    pub fn object(&self) -> Object {
        self.json.unpack()
    }
}

pub struct ProxyRecord {
    pub stored: Stored,
    pub proxy: Arc<Proxy>,
}

impl Record for ProxyRecord {
    fn new(key: &Key, object: DynamicObject) -> Self {
        let (mut stored, object) = Stored::new(key, object);
        Self { proxy: Proxy::check(&key.name, &object.spec, &mut stored.faults).into(), stored }
    }
}

pub struct TunnelRecord {
    pub stored: Stored,
    pub proxy: Key,
    /// `None` if it has any fault.
    pub tunnel: Option<Arc<Tunnel>>,
    /// The port that admission allocated.
    pub wish: Option<TransitPort>,
    /// It may be on a Proxy that the Tunnel has just left.
    pub grant: Option<Grant>,
    /// Whether the status names the granting Proxy, as ktunnels' did not.
    pub stamped: bool,
    /// The status' message, if it says that this spec resolves to a denied address.
    pub withdrawn: Option<Box<str>>,
}

impl TunnelRecord {
    pub fn on_proxy(namespace: &str, proxy: &str) -> Index {
        Index::of(("proxy", namespace, proxy))
    }

    pub fn on_port(namespace: &str, proxy: &str, port: TransitPort) -> Index {
        Index::of(("port", namespace, proxy, port))
    }

    pub fn to(namespace: &str, destination: &Destination) -> Index {
        Index::of(("destination", namespace, destination))
    }

    pub fn exposed() -> Index {
        Index::of("exposed")
    }

    pub fn published_as(hostname: &Domain) -> Index {
        Index::of(("hostname", hostname.as_str()))
    }

    pub fn hostname(&self) -> Option<&Domain> {
        self.tunnel.as_ref()?.hostname()
    }

    /// The grant on the Proxy that the spec names.
    pub fn current_grant(&self) -> Option<&Grant> {
        self.grant.as_ref().filter(|grant| *grant.proxy == *self.proxy.name)
    }

    /// Of two Tunnels that claim one port, the lesser wins.
    pub fn rank(&self) -> (bool, (i64, &Key)) {
        (!self.stamped, self.stored.seniority())
    }
}

impl Record for TunnelRecord {
    fn new(key: &Key, object: DynamicObject) -> Self {
        let generation = object.metadata.generation;
        let withdrawn = condition(&object.data, conditions::READY)
            .filter(|ready| {
                ready["reason"] == Reason::ResolvesToDenied.to_string()
                    && ready["observedGeneration"] == json!(generation)
            })
            .map(|ready| ready["message"].as_str().unwrap_or_default().into());
        let (mut stored, object) = Stored::new(key, object);
        let tunnel = Tunnel::check(&key.name, &object.spec, &mut stored.faults);
        Self {
            proxy: key.sibling(proxy_name(&object.spec)),
            tunnel: tunnel.filter(|_| stored.faults.is_empty()).map(Arc::new),
            wish: TransitPort::annotated(&object),
            grant: Grant::of(&object),
            stamped: object.status["proxy"].is_string(),
            withdrawn,
            stored,
        }
    }

    fn indexes(&self) -> Vec<Index> {
        let Key { namespace, name: proxy } = &self.proxy;
        let mut indexes = vec![Self::on_proxy(namespace, proxy)];
        indexes.extend(self.tunnel.iter().map(|tunnel| Self::to(namespace, &tunnel.destination)));
        indexes.extend(self.tunnel.iter().filter(|tunnel| tunnel.expose.is_some()).map(|_| Self::exposed()));
        indexes.extend(self.hostname().map(Self::published_as));
        indexes.extend(self.grant.iter().map(|grant| Self::on_port(namespace, &grant.proxy, grant.port)));
        indexes.extend(
            self.wish.filter(|_| self.current_grant().is_none()).map(|port| Self::on_port(namespace, proxy, port)),
        );
        indexes
    }
}

pub struct FunctionRecord {
    pub stored: Stored,
    pub function: Function,
    pub claim: Option<Claim>,
}

impl Record for FunctionRecord {
    fn new(key: &Key, object: DynamicObject) -> Self {
        let (mut stored, object) = Stored::new(key, object);
        let function = Function::check(&key.name, &object.spec, &mut stored.faults);
        let claim = function.expose.as_ref().map(|expose| expose.claim(&key.namespace, &key.name));
        Self { stored, function, claim }
    }

    fn indexes(&self) -> Vec<Index> {
        self.claim.iter().map(Index::of).collect()
    }
}

pub struct PoolRecord {
    pub stored: Stored,
    pub pool: NodePool,
    pub epochs: Vec<Epoch>,
}

impl Record for PoolRecord {
    fn new(key: &Key, object: DynamicObject) -> Self {
        let (mut stored, mut object) = Stored::new(key, object);
        let epochs = object.status.get_mut("epochs").and_then(|epochs| serde_json::from_value(epochs.take()).ok());
        Self {
            pool: NodePool::check(&key.name, &object.spec, &mut stored.faults),
            epochs: epochs.unwrap_or_default(),
            stored,
        }
    }
}
