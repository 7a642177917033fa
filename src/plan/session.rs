//! A Session has no children: while it is active, its Proxy's ConfigMap has a filter chain for it.

use std::{sync::Arc, time::Duration};

use super::Report;
use crate::{
    admission::session::SessionTunnel,
    api::session::{SessionState, SessionStatus},
    delivery::RouteState,
    model::{
        fault::quote,
        session::{MAX_PER_PROXY, MAX_PER_USER, Session, rules::Requirements, time_text},
    },
    status::{
        conditions::{CLOSED, ConditionWriter, Finding, READY},
        reason::Reason,
    },
};

/// What decides whether a Session gives access.
pub struct Facts {
    /// `None` unless it passed admission.
    pub session: Option<Arc<Session>>,
    /// Whether it or its namespace is being deleted.
    pub is_terminating: bool,
    pub is_uninstalled: bool,
    pub is_in_scope: bool,
    pub tunnel: Option<SessionTunnel>,
    pub approval_timeout: Duration,
    /// In Unix seconds.
    pub now: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Pending(Arc<Session>),
    Active(Arc<Session>),
    /// Why it ends, and when in Unix seconds.
    Ends(Finding, i64),
    /// The status already says that it has ended, which is final.
    Ended,
}

/// The Session's status and its Proxy's ConfigMap both follow this.
pub fn standing(facts: Facts) -> Standing {
    let ends = |reason, message: String| Standing::Ends(Finding::no(reason, message), facts.now);
    let Some(session) = facts.session else {
        let message = "it was stored without admission, or Tollgate's keys have changed; start another";
        return ends(Reason::NotSigned, message.into());
    };
    let Session { stamp, request } = &*session;
    let deadline = session.deadline(facts.approval_timeout);
    if let Some(end) = stamp.end.as_ref().filter(|end| end.time < deadline) {
        return Standing::Ends(ended_by(&session, &end.username), end.time);
    }
    if facts.now >= deadline || request.is_ended {
        let finding = match session.start() {
            Some(_) => Finding::no(Reason::Expired, format!("it expired at {}", time_text(deadline))),
            None => Finding::no(Reason::Lapsed, format!("nobody approved it by {}", time_text(deadline))),
        };
        return Standing::Ends(finding, deadline.min(facts.now));
    }
    let met = Requirements { approval: stamp.needs_approval, reason: request.has_reason() };
    let lacks_something = facts.tunnel.as_ref().is_some_and(|target| !met.include(target.requirements));
    let is_same = |target: SessionTunnel| {
        let tunnel = target.tunnel.filter(|tunnel| tunnel.sessions.is_some());
        (&target.uid, target.revision, &target.proxy) == (&stamp.tunnel_uid, stamp.tunnel_revision, &stamp.proxy)
            && tunnel.is_some_and(|tunnel| tunnel.destination.to_string() == stamp.destination)
    };
    if facts.is_terminating {
        ends(Reason::Deleting, "it or its namespace is being deleted".into())
    } else if facts.is_uninstalled {
        ends(Reason::Uninstalled, "Tollgate is being uninstalled".into())
    } else if !facts.is_in_scope {
        ends(Reason::OutOfScope, format!("Proxy {} has left Tollgate's runtime.scope", stamp.proxy))
    } else if !facts.tunnel.is_some_and(is_same) {
        let message = format!(
            "Tunnel {} was deleted, redirected or moved, or no longer requires Sessions, or signs in differently",
            request.tunnel
        );
        ends(Reason::TunnelChanged, message)
    } else if lacks_something {
        ends(Reason::RequirementNotMet, format!("Tunnel {} now requires an approval or a reason", request.tunnel))
    } else if session.start().is_none() {
        Standing::Pending(session)
    } else {
        Standing::Active(session)
    }
}

pub fn ended_by(session: &Session, username: &str) -> Finding {
    let decision = &session.request.decision;
    let (reason, verb) = if decision.is_denied { (Reason::Denied, "denied") } else { (Reason::Ended, "ended") };
    let note = Some(&decision.end_note).filter(|note| !note.is_empty()).map(|note| format!(": {note:?}"));
    Finding::no(reason, format!("it was {verb} by {}{}", quote(username), note.unwrap_or_default()))
}

pub fn revoked(session: &Session) -> Finding {
    let message = format!("its holder has lost the verb {} on Tunnel {}", session.verbs()[0], session.request.tunnel);
    Finding::no(Reason::Revoked, message)
}

pub fn left_out(session: &Session) -> Finding {
    let message = format!(
        "Proxy {} has no room for it: the limits are {MAX_PER_PROXY} Sessions, {MAX_PER_USER} for one user, and what its \
         Tunnels leave of the ConfigMap; end one, or move the Tunnel to another Proxy",
        session.stamp.proxy
    );
    Finding::no(Reason::ProxyFull, message)
}

pub struct Snapshot {
    pub standing: Standing,
    /// When it became active, and when it expires, if it passed admission and has started.
    pub span: Option<(i64, i64)>,
    /// What the Proxy's pods have loaded of it.
    pub route: RouteState,
    /// After its end: what has not confirmed that. `None` until the pods have been asked.
    pub unconfirmed: Option<Vec<String>>,
    /// In Unix seconds.
    pub now: i64,
}

/// The report's `ready` is for the Warning Event, so it is set only where something is wrong.
pub fn status(
    snapshot: &Snapshot,
    mut status: SessionStatus,
    conditions: ConditionWriter<'_>,
) -> Report<SessionStatus> {
    status.observed_generation = Some(conditions.generation);
    if let Some((start, expiry)) = snapshot.span {
        status.started_at = Some(time_text(start));
        status.expires_at = Some(time_text(expiry));
    }
    let mut set = |type_, finding: &Finding| conditions.set(&mut status.conditions, type_, Some(finding));
    let mut problem = None;
    match &snapshot.standing {
        Standing::Pending(_) => {
            set(READY, &Finding::no(Reason::AwaitingApproval, "it waits for `tollgate session approve`"));
            status.state = Some(SessionState::Pending);
        }
        Standing::Active(session) => {
            // A new leader leaves the condition as it is until it has asked the pods.
            let is_known = status.state != Some(SessionState::Active) || snapshot.route != RouteState::Unknown;
            problem = is_known.then(|| readiness(session, &snapshot.route));
            problem.iter().for_each(|ready| set(READY, ready));
            status.state = Some(SessionState::Active);
        }
        Standing::Ended if status.state == Some(SessionState::Ended) => {}
        standing @ (Standing::Ends(..) | Standing::Ended) => {
            if let Standing::Ends(why, time) = standing {
                set(READY, why);
                status.ended_at = Some(time_text(*time));
            }
            let closed = closed(snapshot.unconfirmed.as_deref());
            set(CLOSED, &closed);
            // Rounded up, so that nothing happened after it.
            status.closed_at = (closed.is_true && status.started_at.is_some()).then(|| time_text(snapshot.now + 1));
            status.state = Some(if closed.is_true { SessionState::Ended } else { SessionState::Ending });
        }
    }
    Report { status, ready: problem }
}

fn readiness(session: &Session, route: &RouteState) -> Finding {
    let proxy = &session.stamp.proxy;
    let not_loaded =
        |detail: &str| Finding::no(Reason::SessionNotLoaded, format!("Proxy {proxy} has not loaded it yet{detail}"));
    match route {
        RouteState::Loaded(_) => Finding::yes(Reason::Loaded, format!("Proxy {proxy} serves it")),
        RouteState::Unconfirmed => Finding::yes(
            Reason::Unconfirmed,
            format!("the kubelet must have synced by now, but port 9901 of Proxy {proxy} is unreachable"),
        ),
        RouteState::NoReadyPod(why) => {
            Finding::no(Reason::NoReadyPod, format!("Proxy {proxy} has no ready pod: {why}"))
        }
        RouteState::Refused => {
            Finding::no(Reason::ListenerRefused, format!("Proxy {proxy} refused its listener; see its log"))
        }
        RouteState::Unreachable(pod) => {
            not_loaded(&format!(", and its port 9901 is unreachable; check NetworkPolicies, and {pod}"))
        }
        RouteState::NudgeRefused(cause) => not_loaded(&format!(", and waits for the kubelet's sync: {cause}")),
        RouteState::Unknown | RouteState::NotLoaded | RouteState::LeftOut | RouteState::OldRoute { .. } => {
            not_loaded("")
        }
    }
}

fn closed(unconfirmed: Option<&[String]>) -> Finding {
    match unconfirmed {
        Some([]) => Finding::yes(Reason::Confirmed, "no pod serves it"),
        Some(pending) => Finding::no(Reason::NotConfirmed, pending.join("; ")),
        None => Finding::no(Reason::NotConfirmed, "its Proxy's pods have not been asked yet"),
    }
}
