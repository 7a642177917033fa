//! Repeats the access review of each Session's holder.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{
    admission::rights::on_tunnel,
    model::session::Session,
    reconcile::Context,
    runtime::{Key, access},
};

/// Seconds between reviews. With the time to close the connections, it makes less than a minute.
const INTERVAL: i64 = 30;
/// Another authorizer than RBAC can say no because it is throttled, and the API server caches that for 30 s.
const EXTERNAL_DOUBT_SECONDS: i64 = 45;

/// In Unix seconds.
#[derive(Clone, Copy, Default)]
struct Review {
    time: i64,
    refused_since: Option<i64>,
}

#[derive(Default)]
pub struct Reviews(Mutex<HashMap<Key, Review>>);

impl Reviews {
    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// Reviews the holder if that is due. It gives when the next review is, or `None` if they have lost the verb.
    pub async fn repeat(&self, context: &Context, key: &Key, session: &Session, now: i64) -> Option<i64> {
        let last = self.0.lock().get(key).copied().filter(|last| last.time > session.stamp.time);
        let last = last.unwrap_or(Review { time: session.stamp.time, refused_since: None });
        if now < last.time + INTERVAL {
            return Some(last.time + INTERVAL);
        }
        let refused_since = is_refused(context, key, session).await.then_some(last.refused_since.unwrap_or(now));
        let doubt = if session.stamp.external_authorizer { EXTERNAL_DOUBT_SECONDS } else { 0 };
        if refused_since.is_some_and(|since| now >= since + doubt) {
            return None;
        }
        self.0.lock().insert(key.clone(), Review { time: now, refused_since });
        Some(now + INTERVAL)
    }
}

/// A review that gives no answer changes nothing.
async fn is_refused(context: &Context, key: &Key, session: &Session) -> bool {
    let Some(keys) = context.caches.session_keys() else { return false };
    let rights = session.verbs().iter().map(|verb| on_tunnel(verb, &key.namespace, &session.request.tunnel)).collect();
    match access::first_allowed(&context.client, &session.holder(&keys.signing), rights).await {
        Ok(allowed) => allowed.is_none(),
        // RBAC gave the verb and is never down, so its no holds whatever another authorizer does.
        Err(access::Error::Authorizer { has_asked_all: true, .. }) if !session.stamp.external_authorizer => true,
        Err(error) => {
            tracing::warn!(%error, "cannot review a Session's holder");
            false
        }
    }
}
