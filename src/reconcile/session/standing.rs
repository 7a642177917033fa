//! Whether a stored Session gives access. Its status, its Proxy's ConfigMap and the pods' withdrawal all follow this.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use crate::{
    admission::{Neighbours, session::SessionTunnel},
    caches::sessions::SessionRecord,
    model::session::{Access, SessionId, keys::SessionKeys},
    plan::session::{Facts, Standing, standing},
    reconcile::Context,
    runtime::Key,
};

/// How many seconds the API server's clock and a replica's may differ. A copy that is stored later than this
/// under the name of a deleted Session has a valid signature, but was not admitted.
const MAX_CLOCK_SKEW: u64 = 300;

#[derive(Default)]
pub struct ToServe {
    /// The oldest first.
    pub active: Vec<Access>,
    /// Those whose end is not confirmed yet, each with its name.
    pub ended: Vec<(SessionId, Arc<str>)>,
}

fn has_signature(record: &SessionRecord, keys: &SessionKeys) -> bool {
    let Key { namespace, name } = &record.stored.key;
    record.session.as_ref().is_some_and(|session| {
        session.is_signed(&keys.signing, namespace, name)
            && session.stamp.time.abs_diff(record.stored.created) <= MAX_CLOCK_SKEW
    })
}

impl Context {
    /// Whether this Tollgate admitted the Session. One on a Proxy that is out of scope may be another's.
    pub(in crate::reconcile) fn is_signed(&self, record: &SessionRecord) -> bool {
        self.caches.session_keys().is_some_and(|keys| has_signature(record, &keys))
    }

    pub(super) fn standing(&self, record: &SessionRecord, keys: &SessionKeys) -> Standing {
        if record.has_ended() {
            return Standing::Ended;
        }
        if let Some(end) = self.ends.decided(&record.id) {
            return end;
        }
        let namespace = &record.stored.key.namespace;
        let session = record.session.clone().filter(|_| has_signature(record, keys));
        let settings = self.settings();
        let proxy = record.proxy.as_ref();
        standing(Facts {
            is_terminating: self.caches.is_terminating(&record.stored),
            is_uninstalled: self.caches.is_uninstalled(),
            is_in_scope: proxy
                .is_some_and(|proxy| self.caches.covers(proxy) && settings.will_cover(namespace, &proxy.name)),
            tunnel: session
                .as_ref()
                .and_then(|session| self.tunnel(&record.stored.key.sibling(&session.request.tunnel))),
            approval_timeout: settings.sessions.approval_timeout.0,
            now: Timestamp::now().as_second(),
            session,
        })
    }

    fn tunnel(&self, key: &Key) -> Option<SessionTunnel> {
        let requirements = self.requirements(&*self.caches.tunnels.get(key)?);
        Some(SessionTunnel { requirements, ..self.caches.tunnel(&key.namespace, &key.name)? })
    }

    /// Without keys no Session can be verified, so none is active.
    pub(in crate::reconcile) fn sessions_to_serve(&self, proxy: &Key, keys: Option<&SessionKeys>) -> ToServe {
        let mut sessions = ToServe::default();
        let is_in_scope = self.caches.covers(proxy);
        for record in self.caches.sessions_of(proxy).iter().filter(|record| is_in_scope || self.is_signed(record)) {
            let (id, name) = (record.id.clone(), record.stored.key.name.clone());
            match keys.map_or(Standing::Ended, |keys| self.standing(record, keys)) {
                Standing::Active(session) => sessions.active.push(Access { id, name, session }),
                Standing::Ends(..) | Standing::Ended => sessions.ended.push((id, name)),
                Standing::Pending(_) => {}
            }
        }
        let deleted = self.ends.deleted_of(proxy).into_iter().filter(|record| self.is_signed(record));
        sessions.ended.extend(deleted.map(|record| (record.id.clone(), record.stored.key.name.clone())));
        sessions.active.sort_by_key(|access| (access.session.start(), access.name.clone()));
        sessions
    }
}
