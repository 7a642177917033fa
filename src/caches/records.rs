//! What the caches keep of our own kinds. An object is checked once, as it arrives.

use std::sync::Arc;

use serde::Deserialize;

use super::stored::Stored;
use crate::{
    api::{Map, function::ScheduleStatus, node_pool::Epoch, tunnel::SessionsStatus},
    model::{
        destination::Destination,
        domain::Domain,
        fault::Cause,
        function::{Function, expose::Claim},
        node_pool::NodePool,
        proxy::Proxy,
        session::rules::{Requirements, check_sessions_are_kept, sessions_revision},
        settings::{functions::Functions, runtime::Scope},
        tunnel::{
            Tunnel,
            port_history::Holder,
            proxy_name, stored_grant,
            transit_port::{Grant, TransitPort},
        },
    },
    runtime::{
        Key,
        cache::{Index, Record},
        raw::RawObject,
    },
    status::{conditions, reason::Reason},
};

pub struct ProxyRecord {
    pub stored: Stored,
    pub proxy: Arc<Proxy>,
    /// ktunnels wrote `ready`, and no conditions.
    pub has_ktunnels_status: bool,
}

impl ProxyRecord {
    pub fn new(raw: &RawObject<'_>) -> Self {
        let (mut stored, object) = Stored::new(raw);
        let has_ktunnels_status = object.status["ready"].is_boolean() && object.status["conditions"].is_null();
        Self {
            proxy: Proxy::check(&raw.key.name, &object.spec, &mut stored.faults).into(),
            has_ktunnels_status,
            stored,
        }
    }
}

impl AsRef<Stored> for ProxyRecord {
    fn as_ref(&self) -> &Stored {
        &self.stored
    }
}

impl Record for ProxyRecord {
    fn heap_bytes(&self) -> usize {
        self.stored.bytes
    }

    fn reduced(self) -> Option<Self> {
        Some(Self { stored: self.stored.reduced(), ..self })
    }

    fn unreadable_part(&self) -> Option<&'static str> {
        self.stored.oversized
    }
}

/// A Proxy that exists, whether or not the scope selects it.
#[derive(PartialEq)]
pub struct ProxyName {
    pub is_selected: bool,
    pub is_terminating: bool,
}

impl ProxyName {
    pub(super) fn new(raw: &RawObject<'_>, scope: &Scope) -> Self {
        let labels = || raw.metadata.get_within::<Map>("labels", usize::MAX).ok().flatten().unwrap_or_default();
        Self {
            is_selected: scope.label_selector.as_ref().is_none_or(|selector| selector.matches(&labels())),
            is_terminating: raw.is_terminating(),
        }
    }
}

impl Record for ProxyName {
    const METADATA_ONLY: bool = true;

    fn reduced(self) -> Option<Self> {
        Some(self)
    }
}

pub struct TunnelRecord {
    pub stored: Stored,
    pub proxy: Key,
    /// `None` if it has any fault.
    pub tunnel: Option<Arc<Tunnel>>,
    /// The port that admission allocated.
    pub proposed_port: Option<TransitPort>,
    /// The grant in the status. It may be on a Proxy that the Tunnel has just left.
    pub grant: Option<Grant>,
    /// Whether the status names the granting Proxy, as ktunnels' did not.
    pub status_names_proxy: bool,
    /// The status' message, if it says that this spec resolves to a denied address.
    pub withdrawn: Option<Box<str>>,
    /// The fields that admission would now refuse, and that are served with their safer reading.
    pub ambiguities: Option<Box<str>>,
    /// The full name in the status, if the status is of this host.
    pub resolved_host: Option<Arc<str>>,
    /// Whether the status says that it has the DNS name that the spec asks for.
    pub holds_hostname: bool,
    pub sessions_revision: Option<i64>,
    /// What the status says that its Sessions must meet, if it is of this spec.
    pub requirements: Requirements,
}

impl TunnelRecord {
    pub fn signs_in(&self) -> bool {
        self.tunnel.as_ref().is_some_and(|tunnel| tunnel.postgres.is_some())
    }

    pub fn new(raw: &RawObject<'_>) -> Self {
        let (mut stored, object) = Stored::new(raw);
        let withdrawn = conditions::in_status(&object.status, conditions::READY)
            .filter(|ready| {
                ready["reason"] == Reason::ResolvesToDenied.to_string()
                    && ready["observedGeneration"] == stored.generation
            })
            .map(|ready| ready["message"].as_str().unwrap_or_default().into());
        check_sessions_are_kept(&object, &mut stored.faults);
        let tunnel = Tunnel::check(&raw.key.name, &object.spec, &mut stored.faults);
        let ambiguities = stored.faults.take(Cause::Ambiguous);
        let tunnel = tunnel.filter(|_| stored.faults.is_empty());
        let hostname = tunnel.as_ref().and_then(Tunnel::hostname);
        let is_same_host = !stored.status_is_stale || object.status["observedHost"] == object.spec["host"];
        Self {
            proxy: Key::interned(&raw.key.namespace, proxy_name(&object.spec)),
            holds_hostname: hostname.is_some_and(|hostname| object.status["hostname"] == hostname.as_str()),
            tunnel: tunnel.map(Arc::new),
            // A terminating object's annotations pass no webhook.
            proposed_port: TransitPort::annotated(&object).filter(|_| !stored.is_terminating),
            grant: stored_grant(&object),
            status_names_proxy: object.status["proxy"].is_string(),
            withdrawn,
            sessions_revision: sessions_revision(&object),
            requirements: SessionsStatus::deserialize(&object.status["sessions"])
                .ok()
                .filter(|_| !stored.status_is_stale)
                .map(|status| Requirements::of_status(&status))
                .unwrap_or_default(),
            ambiguities: (!ambiguities.is_empty()).then(|| ambiguities.to_string().into()),
            resolved_host: object.status["resolvedHost"].as_str().filter(|_| is_same_host).map(Arc::from),
            stored,
        }
    }

    pub fn as_holder_of(&self, port: TransitPort) -> Holder<'_> {
        Holder { port, name: &self.stored.key.name, tunnel: self.tunnel.as_deref() }
    }

    pub fn on_proxy(namespace: &str, proxy: &str) -> Index {
        Index::of(("proxy", namespace, proxy))
    }

    pub fn on_port(namespace: &str, proxy: &str, port: TransitPort) -> Index {
        Index::of(("port", namespace, proxy, port))
    }

    pub fn to(namespace: &str, destination: &Destination) -> Index {
        Index::of(("destination", namespace, &destination.host, destination.port))
    }

    pub fn to_host(namespace: &str, host: &str) -> Index {
        Index::of(("host", namespace, host))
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

    /// What its host is looked up under: its namespace, and the host as the name. `None` for an address.
    pub fn lookup_key(&self) -> Option<Key> {
        Some(self.stored.key.sibling(&self.tunnel.as_ref()?.destination.lookup_name()?))
    }

    /// The grant on the Proxy that the spec names.
    pub fn current_grant(&self) -> Option<&Grant> {
        self.grant.as_ref().filter(|grant| *grant.proxy == *self.proxy.name)
    }

    /// Of two Tunnels that claim one port, the lesser wins.
    pub fn rank(&self) -> (bool, (i64, &Key)) {
        (!self.status_names_proxy, self.stored.creation_order())
    }
}

impl AsRef<Stored> for TunnelRecord {
    fn as_ref(&self) -> &Stored {
        &self.stored
    }
}

impl Record for TunnelRecord {
    fn heap_bytes(&self) -> usize {
        self.stored.bytes
    }

    fn reduced(self) -> Option<Self> {
        Some(Self { stored: self.stored.reduced(), ..self })
    }

    fn unreadable_part(&self) -> Option<&'static str> {
        self.stored.oversized
    }

    fn indexes(&self) -> Vec<Index> {
        let Key { namespace, name: proxy } = &self.proxy;
        let mut indexes = vec![Self::on_proxy(namespace, proxy)];
        indexes.extend(self.tunnel.iter().map(|tunnel| Self::to(namespace, &tunnel.destination)));
        indexes.extend(self.lookup_key().map(|host| Self::to_host(namespace, &host.name)));
        indexes.extend(self.tunnel.iter().filter(|tunnel| tunnel.expose.is_some()).map(|_| Self::exposed()));
        indexes.extend(
            self.hostname().filter(|_| self.holds_hostname || !self.stored.is_terminating).map(Self::published_as),
        );
        indexes.extend(self.grant.iter().map(|grant| Self::on_port(namespace, &grant.proxy, grant.port)));
        indexes.extend(
            self.proposed_port
                .filter(|_| self.current_grant().is_none())
                .map(|port| Self::on_port(namespace, proxy, port)),
        );
        indexes
    }
}

pub struct FunctionRecord {
    pub stored: Stored,
    pub function: Arc<Function>,
    held_host: Option<Box<str>>,
    /// The names of the schedules whose last run failed, by the status.
    pub failed_schedules: Vec<String>,
}

impl FunctionRecord {
    pub(super) fn new(raw: &RawObject<'_>) -> Self {
        let (mut stored, object) = Stored::new(raw);
        let function = Function::check(&raw.key.name, &object.spec, &mut stored.faults);
        let schedules = Vec::<ScheduleStatus>::deserialize(&object.status["schedules"]).unwrap_or_default().into_iter();
        let failed_schedules =
            schedules.filter(|schedule| schedule.failure.is_some()).map(|schedule| schedule.name).collect();
        Self {
            stored,
            function: function.into(),
            failed_schedules,
            held_host: object.status["host"].as_str().map(Box::from),
        }
    }

    pub fn claim(&self, single_label: bool) -> Option<Claim> {
        let Key { namespace, name } = &self.stored.key;
        self.function.expose.as_ref().map(|expose| expose.claim(namespace, name, single_label))
    }

    /// Whether the status says that it has the host that the spec asks for.
    pub fn holds_host(&self, settings: &Functions) -> bool {
        let claimed = self.claim(settings.single_label_hosts).and_then(|claim| claim.host(settings.domain.as_ref()));
        claimed.is_some() && claimed.as_deref() == self.held_host.as_deref()
    }
}

impl AsRef<Stored> for FunctionRecord {
    fn as_ref(&self) -> &Stored {
        &self.stored
    }
}

impl Record for FunctionRecord {
    fn heap_bytes(&self) -> usize {
        self.stored.bytes
    }

    fn reduced(self) -> Option<Self> {
        Some(Self { stored: self.stored.reduced(), ..self })
    }

    fn unreadable_part(&self) -> Option<&'static str> {
        self.stored.oversized
    }

    fn indexes(&self) -> Vec<Index> {
        // The settings can change, and the record would not be read again.
        let mut claims = Vec::from_iter([false, true].into_iter().filter_map(|single_label| self.claim(single_label)));
        claims.dedup();
        claims.iter().map(Index::of).collect()
    }
}

pub struct PoolRecord {
    pub stored: Stored,
    pub pool: NodePool,
    pub epochs: Vec<Epoch>,
}

impl PoolRecord {
    pub fn current_epoch(&self) -> Option<i64> {
        self.epochs.last().map(|epoch| epoch.number)
    }

    pub(super) fn new(raw: &RawObject<'_>) -> Self {
        let (mut stored, mut object) = Stored::new(raw);
        let epochs = object.status.get_mut("epochs").and_then(|epochs| serde_json::from_value(epochs.take()).ok());
        Self {
            pool: NodePool::check(&raw.key.name, &object.spec, &mut stored.faults),
            epochs: epochs.unwrap_or_default(),
            stored,
        }
    }
}

impl AsRef<Stored> for PoolRecord {
    fn as_ref(&self) -> &Stored {
        &self.stored
    }
}

impl Record for PoolRecord {
    fn unreadable_part(&self) -> Option<&'static str> {
        self.stored.oversized
    }
}
