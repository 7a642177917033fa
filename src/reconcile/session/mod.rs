//! Writes a Session's status, repeats its access review, and deletes it after its time on record.

mod keys;
mod standing;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;
use parking_lot::Mutex;

pub use self::{keys::KeysController, standing::ToServe};
use super::{Context, object::OwnObject};
use crate::{
    admission::rights::on_tunnel,
    api::{
        Kind,
        session::{SessionState, SessionStatus},
    },
    caches::{registry::Reader, sessions::SessionRecord},
    delivery::{Delivery, RouteState},
    model::{
        fault::quote,
        session::{Session, time_text},
    },
    plan::session::{self as plan, Snapshot, Standing},
    runtime::{
        Key, access,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, ApiObject, Retry},
    },
    status::reason::Reason,
};

/// Seconds between access reviews. With the time to close the connections, it makes less than a minute.
const REVIEW_INTERVAL: i64 = 30;
/// For this many seconds, the replica that admitted a Session may know its Tunnel better than the leader.
const CACHE_LAG: i64 = 5;

/// The time until a Unix second has begun.
pub(super) fn until(second: i64) -> Duration {
    let left = second.saturating_mul(1000).saturating_sub(Timestamp::now().as_millisecond());
    Duration::from_millis(left.max(0).unsigned_abs() + 10)
}

pub struct SessionController {
    context: Arc<Context>,
    /// When each Session's holder was last reviewed, in Unix seconds.
    reviewed: Mutex<HashMap<Key, i64>>,
}

pub struct Pass {
    object: OwnObject,
    record: Arc<SessionRecord>,
    snapshot: Snapshot,
}

impl Reconciler for SessionController {
    const NAME: &str = "session";
    const STEPS: &[Step<Self>] = &[
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("review", |this, pass| this.review(pass).boxed()),
        ("delete", |this, pass| this.delete(pass).boxed()),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        let caches = &context.caches;
        let record = caches.sessions.get(key);
        if record.as_ref().is_none_or(|record| record.has_ended()) {
            self.reviewed.lock().remove(key);
            context.events.forget(Kind::Session, key);
        }
        let record = record.ok_or("it is gone")?;
        if caches.registry.is_loading(Reader::Controller(Kind::Session), &key.namespace) {
            return Err("a cache is loading");
        }
        let standing = context.standing(&record, &*caches.session_keys().ok_or("there are no keys to verify it with")?);
        let is_signed = context.is_signed(&record);
        if !is_signed
            && record.state != Some(SessionState::Ended)
            && record.proxy.as_ref().is_some_and(|proxy| !caches.covers(proxy))
        {
            return Err("it may be another Tollgate's");
        }
        let session = record.session.as_ref().filter(|_| is_signed);
        // No pod ever had a Session that has not started.
        let served_by = record.proxy.as_ref().filter(|_| session.is_none_or(|session| session.start().is_some()));
        let of_pods = |delivery: &mut Delivery| (delivery.session_state(&record.id), delivery.objections(&record.id));
        let (route, objections) = served_by.and_then(|proxy| context.deliveries.with(proxy, of_pods)).unzip();
        let snapshot = Snapshot {
            span: session.and_then(|session| session.start().zip(session.expiry())),
            route: route.unwrap_or(RouteState::Unknown),
            unconfirmed: served_by.map_or(Some(Vec::new()), |_| objections.flatten()),
            standing,
        };
        Ok(Pass { object: OwnObject::new(context, Kind::Session, &record.stored), record, snapshot })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        // An end is final, so none is written from caches that cannot be trusted.
        if failure.is_some() {
            return Ok(None);
        }
        let Pass { mut object, record, snapshot } = pass;
        let report = plan::status(&snapshot, object.status::<SessionStatus>(), object.conditions());
        let has_changed = report.status.state != record.state;
        let requeue = object.write_status(&self.context.caches.sessions, report).await?;
        if let Some((reason, note)) = event(&snapshot.standing).filter(|_| has_changed) {
            self.context.events.record(&object, EventType::Normal, &reason, &note).await;
        }
        Ok(requeue)
    }
}

impl SessionController {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, reviewed: Mutex::default() }
    }

    async fn review(&self, Pass { object, record, snapshot }: &mut Pass) -> Outcome {
        let now = Timestamp::now().as_second();
        let session = match &snapshot.standing {
            Standing::Pending(session) | Standing::Active(session) => session.clone(),
            Standing::Ends(why, _)
                if why.reason == Reason::TunnelChanged && now < record.stored.created + CACHE_LAG =>
            {
                return Err(Retry::Outdated("the cache may not show its Tunnel yet").into());
            }
            Standing::Ends(..) | Standing::Ended => return Ok(Flow::Continue),
        };
        let mut reviewed =
            self.reviewed.lock().get(&object.key).map_or(session.stamp.time, |time| session.stamp.time.max(*time));
        if snapshot.route == RouteState::LeftOut {
            snapshot.standing = Standing::Ends(plan::left_out(&session), now);
        } else if now >= reviewed + REVIEW_INTERVAL {
            reviewed = now;
            if self.has_lost_access(&object.key, &session).await {
                snapshot.standing = Standing::Ends(plan::revoked(&session), now);
            } else {
                self.reviewed.lock().insert(object.key.clone(), now);
            }
        }
        let deadline = session.deadline(self.context.settings().sessions.approval_timeout.0);
        object.requeue(until(deadline.min(reviewed + REVIEW_INTERVAL)), "it expires, or its review is due");
        Ok(Flow::Continue)
    }

    /// A review that gives no answer changes nothing.
    async fn has_lost_access(&self, key: &Key, session: &Session) -> bool {
        let Session { stamp, request } = session;
        let verb = access::first_verb(&self.context.client, &stamp.user, session.verbs(), |verb| {
            on_tunnel(verb, &key.namespace, &request.tunnel)
        });
        matches!(verb.await.inspect_err(|error| tracing::warn!(%error, "cannot review a Session's holder")), Ok(None))
    }

    async fn delete(&self, Pass { object, record, .. }: &mut Pass) -> Outcome {
        let (Some(SessionState::Ended), Some(ended_at)) = (record.state, record.ended_at) else {
            return Ok(Flow::Continue);
        };
        let due = ended_at.saturating_add_unsigned(self.context.settings().sessions.retain.0.as_secs());
        if Timestamp::now().as_second() < due {
            object.requeue(until(due), "its time on record ends");
        } else {
            ApiObject::new(&self.context.client, &self.context.caches.sessions.resource, &object.key)
                .delete(&object.uid)
                .await?;
        }
        Ok(Flow::Continue)
    }
}

/// The reason and the note of the Event for a Session that has come to stand so.
fn event(standing: &Standing) -> Option<(String, String)> {
    let holder = |session: &Session| quote(&session.stamp.user.username);
    Some(match standing {
        Standing::Pending(session) => {
            ("Requested".into(), format!("{} asks for Tunnel {}", holder(session), session.request.tunnel))
        }
        Standing::Active(session) => {
            let approval =
                session.stamp.approval.as_ref().map(|approval| format!(", approved by {}", quote(&approval.username)));
            let expiry = time_text(session.expiry()?);
            let note = format!(
                "{} has Tunnel {} until {expiry}{}",
                holder(session),
                session.request.tunnel,
                approval.unwrap_or_default()
            );
            ("Started".into(), note)
        }
        Standing::Ends(why, _) => (why.reason.to_string(), why.message.clone()),
        Standing::Ended => return None,
    })
}
