//! Who may approve, deny or end a Session, and what else may change: nothing.

use humantime::format_duration;

use super::{Caller, NOT_STAMPED, proxy_is_full, signed};
use crate::{
    admission::Request,
    api::{
        Object,
        session::{Action, Stamp},
    },
    model::{
        fault::{Cause, Faults},
        session::{self, APPROVE, MAX_PER_PROXY, Session, person},
    },
};

const FIXED: [&str; 4] = ["tunnel", "publicKey", "duration", "reason"];
const ACTIONS: [&str; 3] = ["approved", "denied", "ended"];
/// Each can be written only with its action.
const DETAILS: [(&str, &str); 3] =
    [("approvedDuration", "approved"), ("approvalNote", "approved"), ("endNote", "ended")];

/// The fields that a new Session must not have.
pub(super) fn decision_fields() -> impl Iterator<Item = &'static str> {
    ACTIONS.into_iter().chain(DETAILS.map(|(field, _)| field))
}

pub(super) fn validate(request: &Request<'_>, caller: &Caller<'_>, old: &Object, object: &Object, faults: &mut Faults) {
    let before = signed(request, caller, old);
    let is_holder = before.as_ref().is_some_and(|session| person::is_holder(&session.holder(caller.key), caller.user));
    let changes = |field: &str| object.spec[field] != old.spec[field];
    let sets = |field: &str| changes(field) && object.spec[field] == true;
    let mut forbid = |field: &str, message: &str| faults.add(Cause::Forbidden, format!("spec.{field}"), message);
    if caller.verb.is_none() && !is_holder {
        let field =
            ACTIONS.into_iter().find(|field| changes(field)).map_or("metadata".into(), |field| format!("spec.{field}"));
        let message =
            format!("the Session is not yours, so this needs the verb {APPROVE} on its Tunnel; ask an approver");
        return faults.add(Cause::Forbidden, field, message);
    }
    for field in FIXED.into_iter().filter(|field| changes(field)) {
        forbid(field, "cannot change after the request; start another Session");
    }
    for field in ACTIONS.into_iter().filter(|field| changes(field) && !sets(field)) {
        forbid(field, "can only be set to true; start another Session");
    }
    for (field, action) in DETAILS.into_iter().filter(|(field, action)| changes(field) && !sets(action)) {
        forbid(field, &format!("can be written only as spec.{action} is set; leave it as it is"));
    }
    let waiting = || waiting(request, caller, before.as_ref(), old);
    if sets("approved")
        && let Err(message) = waiting().and_then(|session| check_approval(request, caller, session))
    {
        forbid("approved", &message);
    }
    if sets("denied") {
        match waiting() {
            _ if is_holder => forbid("denied", "the request is your own; end it instead"),
            _ if sets("approved") => forbid("denied", "cannot be set with spec.approved; choose one"),
            Err(message) => forbid("denied", &message),
            Ok(_) => {}
        }
    }
    if before.is_some()
        && let Some((asked, _)) =
            session::Request::check(object.metadata.name().unwrap_or_default(), &object.spec, faults)
        && let Some(duration) = asked.duration.filter(|duration| asked.decision.approved_duration > Some(*duration))
    {
        let message = format!("is longer than was asked for; grant {} or less", format_duration(duration));
        faults.add(Cause::Forbidden, "spec.approvedDuration", message);
    }
    let is_intact = match (before, signed(request, caller, object)) {
        (Some(Session { stamp: before, .. }), Some(Session { stamp: after, .. })) => {
            let is_right = |field, old: &Option<Action>, new: &Option<Action>| match sets(field) {
                true => new.as_ref().is_some_and(|action| action.username == caller.user.username),
                false => old == new,
            };
            (&before.user, before.time) == (&after.user, after.time)
                && is_right("approved", &before.approval, &after.approval)
                && is_right("ended", &before.end, &after.end)
        }
        (before, _) => before.is_none() && !changes("stamp"),
    };
    if faults.is_empty() && !is_intact {
        faults.add(Cause::Forbidden, "spec.stamp", NOT_STAMPED);
    }
}

/// The Session, if it waits for a decision.
fn waiting<'a>(
    request: &Request<'_>,
    caller: &Caller<'_>,
    session: Option<&'a Session>,
    stored: &Object,
) -> Result<&'a Session, String> {
    let session = session.ok_or("the Session did not pass admission; its holder must start another")?;
    let timeout = request.settings.sessions.approval_timeout.0;
    if session.start().is_some() {
        Err("the Session waits for no approval; leave it as it is, or end it".into())
    } else if session.request.is_ended || !stored.status["endedAt"].is_null() || caller.now >= session.deadline(timeout)
    {
        Err("the request has lapsed or ended; its holder must start another".into())
    } else {
        Ok(session)
    }
}

fn check_approval(request: &Request<'_>, caller: &Caller<'_>, session: &Session) -> Result<(), String> {
    let personal_roles = &request.settings.sessions.roles_with_personal_session_names;
    person::check_is_another(&session.holder(caller.key), caller.user, personal_roles)?;
    let Stamp { user, proxy, .. } = &session.stamp;
    if caller.verb.is_none() {
        return Err(format!("needs the verb {APPROVE} on the Session's Tunnel; ask an approver"));
    }
    if request.neighbours.sessions(request.namespace, proxy, &user.username).active >= MAX_PER_PROXY {
        return Err(proxy_is_full(proxy));
    }
    Ok(())
}
