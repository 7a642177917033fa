//! Whether a stored Session gives access. Its status, its Proxy's ConfigMap and the pods' withdrawal all follow this.

use k8s_openapi::jiff::Timestamp;

use crate::{
    admission::Neighbours,
    caches::sessions::SessionRecord,
    model::{
        session::{Access, SessionId},
        session_keys::SessionKeys,
    },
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
    /// Those whose end is not confirmed yet.
    pub ended: Vec<SessionId>,
}

impl Context {
    pub(super) fn standing(&self, record: &SessionRecord, keys: &SessionKeys) -> Standing {
        if record.has_ended() {
            return Standing::Ended;
        }
        let Key { namespace, name } = &record.stored.key;
        let session = record.session.clone().filter(|session| {
            session.is_signed(&keys.signing, namespace, name)
                && session.stamp.time.abs_diff(record.stored.created) <= MAX_CLOCK_SKEW
        });
        let settings = self.settings();
        let proxy = record.proxy.as_ref();
        standing(Facts {
            is_terminating: record.stored.is_terminating,
            is_in_scope: proxy.is_some_and(|proxy| self.caches.covers(proxy)),
            tunnel: session.as_ref().and_then(|session| self.caches.tunnel(namespace, &session.request.tunnel)),
            approval_timeout: settings.sessions.approval_timeout.0,
            now: Timestamp::now().as_second(),
            session,
        })
    }

    /// Without keys no Session can be verified, so none is active.
    pub(in crate::reconcile) fn sessions_to_serve(&self, proxy: &Key, keys: Option<&SessionKeys>) -> ToServe {
        let mut sessions = ToServe::default();
        for record in self.caches.sessions_of(proxy) {
            let id = record.id.clone();
            match keys.map_or(Standing::Ended, |keys| self.standing(&record, keys)) {
                Standing::Active(session) => {
                    sessions.active.push(Access { id, name: record.stored.key.name.clone(), session })
                }
                Standing::Ends(..) | Standing::Ended => sessions.ended.push(id),
                Standing::Pending(_) => {}
            }
        }
        sessions.active.sort_by_key(|access| (access.session.start(), access.name.clone()));
        sessions
    }
}
