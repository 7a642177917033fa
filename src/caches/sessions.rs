//! What the caches keep of Sessions, and of the Secret with their keys.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{ByteString, jiff::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caches, records::TunnelRecord, stored::Stored};
use crate::{
    api::session::SessionState,
    model::session::{
        Session, SessionId,
        keys::{Identity, Pin, SessionKeys, SigningKey},
    },
    runtime::{
        Key,
        cache::{Index, Record, State},
        raw::RawObject,
    },
};

#[derive(Clone)]
pub struct SessionRecord {
    pub stored: Stored,
    pub id: SessionId,
    /// `None` if it has a fault or no stamp, and once its end is confirmed. Nothing has verified it yet.
    pub session: Option<Arc<Session>>,
    /// The Proxy in the stamp.
    pub proxy: Option<Key>,
    pub username: Box<str>,
    /// What the status says. Only Tollgate writes that, and an end there is final.
    pub state: Option<SessionState>,
    /// In Unix seconds.
    pub ended_at: Option<i64>,
}

impl SessionRecord {
    pub fn new(raw: &RawObject<'_>) -> Self {
        let (stored, object) = Stored::new(raw);
        let state = SessionState::deserialize(&object.status["state"]).ok();
        let stamp = &object.spec["stamp"];
        let ended_at = object.status["endedAt"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        Self {
            id: SessionId::of_uid(&stored.uid),
            session: Session::read(&raw.key.name, &object.spec)
                .filter(|_| state != Some(SessionState::Ended))
                .map(Arc::new),
            proxy: stamp["proxy"].as_str().map(|proxy| raw.key.sibling(proxy)),
            username: stamp["user"]["username"].as_str().unwrap_or_default().into(),
            state,
            ended_at: ended_at.map(Timestamp::as_second),
            stored,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state.is_some_and(SessionState::has_ended)
    }

    pub fn of_user(namespace: &str, username: &str) -> Index {
        Index::of(("user", namespace, username))
    }
}

impl AsRef<Stored> for SessionRecord {
    fn as_ref(&self) -> &Stored {
        &self.stored
    }
}

impl Record for SessionRecord {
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
        let on_proxy = self.proxy.as_ref().filter(|_| self.state != Some(SessionState::Ended)).map(Index::of);
        on_proxy.into_iter().chain([Self::of_user(&self.stored.key.namespace, &self.username)]).collect()
    }
}

/// The Secret's keys. `None` if one is missing or malformed.
pub struct KeysRecord(pub Option<Arc<SessionKeys>>);

const SIGNING_KEY: &str = "signing.key";
const ENVOY: [&str; 3] = ["envoy.crt", "envoy.key", "envoy.pub"];
const CONTROL: [&str; 3] = ["control.crt", "control.key", "control.pub"];

impl KeysRecord {
    pub(super) fn read(secret: &RawObject<'_>) -> Option<Self> {
        let data = secret.fields.map("data");
        let bytes = |name: &str| data.get::<ByteString>(name).map(|bytes| bytes.0);
        let identity = |names: [&str; 3]| {
            let [certificate, private_key, public_key] = names.map(|name| String::from_utf8(bytes(name)?).ok());
            Some(Identity { certificate: certificate?, private_key: private_key?, public_key: public_key? })
        };
        let keys = || {
            let control = identity(CONTROL)?;
            let control_pin = Pin::of_public_key(&control.public_key).ok()?;
            let signing = SigningKey::new(&bytes(SIGNING_KEY)?)?;
            Some(Arc::new(SessionKeys { signing, envoy: identity(ENVOY)?, control, control_pin }))
        };
        Some(Self(keys()))
    }

    /// The `data` of a Secret that `read` accepts.
    pub fn data(signing: &[u8], envoy: Identity, control: Identity) -> Value {
        let mut data = json!({SIGNING_KEY: ByteString(signing.into())});
        for (names, Identity { certificate, private_key, public_key }) in [(ENVOY, envoy), (CONTROL, control)] {
            for (name, pem) in names.into_iter().zip([certificate, private_key, public_key]) {
                data[name] = json!(ByteString(pem.into()));
            }
        }
        data
    }
}

impl Record for KeysRecord {
    fn reduced(self) -> Option<Self> {
        Some(self)
    }
}

const FIRST_LIST_WAIT: Duration = Duration::from_secs(60);

impl Caches {
    /// The Proxy's Sessions, but for those whose end is confirmed.
    pub fn sessions_of(&self, proxy: &Key) -> Vec<Arc<SessionRecord>> {
        self.sessions.find(Index::of(proxy))
    }

    /// How many Sessions a pod may serve, now or later, on the Proxies that `is_affected`.
    pub fn live_sessions(&self, is_affected: impl Fn(&Key) -> bool) -> usize {
        let now = Timestamp::now().as_second();
        let is_live = |record: &&Arc<SessionRecord>| {
            // Envoy needs no help to end one that expires.
            let is_over = |session: &Arc<Session>| session.expiry().is_some_and(|expiry| expiry <= now);
            !(record.session.as_ref().is_none_or(is_over) || self.is_terminating(&record.stored))
                && record.proxy.as_ref().is_some_and(|proxy| self.covers(proxy) && is_affected(proxy))
        };
        self.sessions.all().iter().filter(is_live).count()
    }

    /// Whether the webhook configuration is gone. An uninstall can always delete that, whatever else is refused.
    pub fn is_uninstalled(&self) -> bool {
        self.webhook_configuration.state("") == State::Loaded && self.webhook_configuration.all().is_empty()
    }

    pub fn session_keys(&self) -> Option<Arc<SessionKeys>> {
        self.keys.get(&self.keys_secret)?.0.clone()
    }

    /// Whether a Proxy's configuration would lack Sessions only because they are not known yet.
    pub fn sessions_are_loading(&self, namespace: &str) -> bool {
        self.keys.is_loading() || self.sessions.state(namespace) == State::Loading
    }

    /// Whether a first list has failed, and is still waited for. Going on without it would cut every Session off,
    /// but waiting for ever would keep a withdrawn Tunnel.
    pub fn sessions_may_yet_load(&self, proxy: &Key) -> bool {
        let states = [self.keys.state(&self.keys_secret.namespace), self.sessions.state(&proxy.namespace)];
        let requires_sessions =
            |record: &Arc<TunnelRecord>| record.tunnel.as_ref().is_some_and(|tunnel| tunnel.sessions.is_some());
        self.started.elapsed() < FIRST_LIST_WAIT
            && states.iter().any(|state| matches!(state, State::Failed(_)))
            && self.tunnels_of(proxy).iter().any(requires_sessions)
    }
}
