//! Writes a Session's status and its record, and deletes it after its time on record.

mod ends;
mod keys;
mod notices;
mod outbox;
mod review;
mod standing;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;

use self::review::Reviews;
pub use self::{
    ends::Ends,
    keys::KeysController,
    notices::NoticeController,
    outbox::{NoticeMetrics, Outbox},
    standing::ToServe,
};
use super::{Context, object::OwnObject};
use crate::{
    api::{
        Kind,
        session::{SessionState, SessionStatus},
    },
    caches::{registry::Reader, sessions::SessionRecord},
    delivery::{Delivery, RouteState},
    model::{
        fault::{Faults, quote},
        input::decode::decode,
        session::{MAX_PER_USER, Session, time_text},
    },
    plan::session::{self as plan, Snapshot, Standing},
    record::Summary,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, ApiObject, Retry},
    },
    status::{
        conditions::{ConditionWriter, Finding},
        reason::Reason,
    },
};

/// For a notice that waits for room in the outbox.
const OUTBOX_RETRY: Duration = Duration::from_secs(60);
/// In a Session's status. It is more than a Proxy can have at once, so a list this long has one that is gone.
const MAX_PODS: usize = 200;
/// For this many seconds, the replica that admitted a Session may know its Tunnel better than the leader.
const CACHE_LAG: i64 = 5;

/// The time until a Unix second has begun.
pub(super) fn until(second: i64) -> Duration {
    let left = second.saturating_mul(1000).saturating_sub(Timestamp::now().as_millisecond());
    Duration::from_millis(left.max(0).unsigned_abs() + 10)
}

pub struct SessionController {
    context: Arc<Context>,
    reviews: Reviews,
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
        for deleted in context.ends.deleted(|deleted| deleted.stored.key == *key) {
            if context.record_deleted(&deleted) {
                context.ends.forget(&deleted.id);
                context.outbox.forget(&deleted.stored.uid);
            }
        }
        let record = caches.sessions.get(key);
        if record.as_ref().is_none_or(|record| record.has_ended()) {
            self.reviews.forget(key);
            context.events.forget(Kind::Session, key);
        }
        let record = record.ok_or("it is gone")?;
        if record.has_ended() {
            context.ends.forget_decided(&record.id);
        }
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
        let snapshot = context.snapshot(&record, record.session.as_deref().filter(|_| is_signed), standing);
        Ok(Pass { object: OwnObject::new(context, Kind::Session, &record.stored), record, snapshot })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        // An end is final, so none is written from caches that cannot be trusted.
        if failure.is_some() {
            return Ok(None);
        }
        let Pass { mut object, record, snapshot } = pass;
        if self.context.ends.decide(&record.id, &snapshot.standing) {
            record.proxy.iter().for_each(|proxy| self.context.wake.session_ended(proxy));
        }
        let mut report = plan::status(&snapshot, object.status::<SessionStatus>(), object.conditions());
        if report.status.started_at.is_some() && record.state != Some(SessionState::Ended) {
            self.context.note_pods(&record, &mut report.status);
        }
        // One that a release of format 2 ended has had its time to be told of.
        if record.state != Some(SessionState::Ended) || report.status.logged.is_some() {
            self.context.record(&record, &mut report.status);
        }
        if report.status.undelivered.is_some() {
            object.requeue(OUTBOX_RETRY, "a notice is undelivered");
        }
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
        Self { context, reviews: Reviews::default() }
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
        if snapshot.route == RouteState::LeftOut || self.is_one_request_too_many(record, &session) {
            snapshot.standing = Standing::Ends(plan::left_out(&session), now);
        } else if let Some(next) = self.reviews.repeat(&self.context, &object.key, &session, now).await {
            let deadline = session.deadline(self.context.settings().sessions.approval_timeout.0);
            object.requeue(until(deadline.min(next)), "it expires, or its review is due");
        } else {
            snapshot.standing = Standing::Ends(plan::revoked(&session), now);
        }
        Ok(Flow::Continue)
    }

    /// Admission has the limit, but requests that come at once can pass it together.
    fn is_one_request_too_many(&self, record: &SessionRecord, session: &Session) -> bool {
        let comes_first = |other: &&Arc<SessionRecord>| {
            let Some(theirs) = other.session.as_ref().filter(|theirs| !theirs.request.is_ended) else { return false };
            (other.username == record.username && !other.has_ended())
                && (theirs.start().is_some() || other.stored.creation_order() < record.stored.creation_order())
        };
        let others = record.proxy.iter().flat_map(|proxy| self.context.caches.sessions_of(proxy));
        session.start().is_none() && Vec::from_iter(others).iter().filter(comes_first).count() >= MAX_PER_USER
    }

    async fn delete(&self, Pass { object, record, .. }: &mut Pass) -> Outcome {
        let (Some(SessionState::Ended), Some(ended_at)) = (record.state, record.ended_at) else {
            return Ok(Flow::Continue);
        };
        let due = ended_at.saturating_add_unsigned(self.context.settings().sessions.retain.0.as_secs());
        if Timestamp::now().as_second() < due {
            object.requeue(until(due), "its time on record ends");
        } else if object.status::<SessionStatus>().undelivered.is_none() {
            ApiObject::new(&self.context.client, &self.context.caches.sessions.resource, &object.key)
                .delete(&object.uid)
                .await?;
        }
        Ok(Flow::Continue)
    }
}

impl Context {
    /// `session` is `None` unless it passed admission.
    fn snapshot(&self, record: &SessionRecord, session: Option<&Session>, standing: Standing) -> Snapshot {
        // No pod ever had a Session that has not started.
        let served_by = record.proxy.as_ref().filter(|_| session.is_none_or(|session| session.start().is_some()));
        let of_pods = |delivery: &mut Delivery| (delivery.session_state(&record.id), delivery.objections(&record.id));
        let (route, objections) = served_by.and_then(|proxy| self.deliveries.with(proxy, of_pods)).unzip();
        Snapshot {
            span: session.and_then(|session| session.start().zip(session.expiry())),
            route: route.unwrap_or(RouteState::Unknown),
            unconfirmed: served_by.map_or(Some(Vec::new()), |_| objections.flatten()),
            standing,
            now: Timestamp::now().as_second(),
        }
    }

    /// By these, `session log` knows when a pod's log is gone.
    fn note_pods(&self, record: &SessionRecord, status: &mut SessionStatus) {
        let tunnel = record
            .session
            .as_ref()
            .and_then(|session| self.caches.tunnels.get(&record.stored.key.sibling(&session.request.tunnel)));
        let Some(proxy) =
            record.proxy.as_ref().filter(|_| status.pods.is_some() || tunnel.is_some_and(|tunnel| tunnel.signs_in()))
        else {
            return;
        };
        let pods = status.pods.get_or_insert_default();
        self.deliveries.with(proxy, |delivery| {
            for pod in delivery.pods().filter(|pod| pod.address.is_some()) {
                if pods.len() < MAX_PODS && !pods.iter().any(|name| *name == *pod.name) {
                    pods.push(pod.name.to_string());
                }
            }
        });
    }

    /// Logs the events that `status` is the first to show, and queues their notices.
    fn record(&self, record: &SessionRecord, status: &mut SessionStatus) {
        let Key { namespace, name } = &record.stored.key;
        let spec = decode("spec", &record.stored.object().spec, &mut Faults::default());
        let summary = Summary::new(namespace, name, &record.stored.uid, spec, status.clone());
        self.wake.notices_queued(self.outbox.record(&summary, &self.settings().notices, status));
    }

    /// Goes on with the record of a deleted Session, which no pass may have seen. Returns whether it is complete.
    fn record_deleted(&self, record: &SessionRecord) -> bool {
        let Some(keys) = self.caches.session_keys().filter(|_| self.is_signed(record)) else { return true };
        let standing = match self.standing(record, &keys) {
            end @ (Standing::Ends(..) | Standing::Ended) => end,
            _ => Standing::Ends(Finding::no(Reason::Deleting, "it was deleted"), Timestamp::now().as_second()),
        };
        self.ends.decide(&record.id, &standing);
        let snapshot = self.snapshot(record, record.session.as_deref(), standing);
        let stored = decode("status", &record.stored.object().status, &mut Faults::default());
        let conditions = ConditionWriter { generation: record.stored.generation, now: "" };
        let mut status = plan::status(&snapshot, stored, conditions).status;
        self.record(record, &mut status);
        status.state == Some(SessionState::Ended) || self.ends.is_full()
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
