//! One line of the record. It holds only what never changes afterwards, so that a repeat of it is the same.

use serde::Serialize;

use super::Summary;
use crate::{api::session::SessionEvent, model::text::plain_json, status::reason::Reason};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Deleted,
    Refused,
    #[serde(untagged)]
    Of(SessionEvent),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub time: String,
    pub event: Event,
    pub id: String,
    pub namespace: String,
    pub session: String,
    pub user: String,
    pub tunnel: String,
    /// Who acted. `None` where nobody did, as at an expiry.
    pub actor: Option<String>,
    pub destination: String,
    pub duration: String,
    pub reason: String,
    /// The actor's reason, or why a Session was refused.
    pub note: Option<String>,
    pub expires_at: Option<String>,
    pub end_reason: Option<String>,
}

impl Entry {
    pub fn new(session: &Summary, event: Event, time: &str, actor: Option<&str>) -> Self {
        let Summary { namespace, name, uid, user, tunnel, destination, duration, reason, .. } = session.clone();
        Self {
            id: format!("{uid}-{}", serde_json::json!(event).as_str().unwrap_or_default()),
            time: time.into(),
            event,
            namespace,
            session: name,
            user,
            tunnel,
            actor: actor.map(String::from),
            destination,
            duration,
            reason,
            note: None,
            expires_at: None,
            end_reason: None,
        }
    }

    /// What has happened to the Session so far, in order.
    pub fn all_of(session: &Summary) -> Vec<(SessionEvent, Self)> {
        let Summary { user, approved_by, ended_by, end_reason, .. } = session;
        let is = |reason: Reason| *end_reason == Some(reason.to_string());
        let mut entries = Vec::new();
        let mut add = |event, time: Option<&String>, actor: Option<&String>, complete: &dyn Fn(Self) -> Self| {
            let entry = time.map(|time| Self::new(session, Event::Of(event), time, actor.map(String::as_str)));
            entries.extend(entry.map(|entry| (event, complete(entry))));
        };
        // Anyone may have written such a stamp.
        let is_believed = session.state.is_some() && !is(Reason::NotSigned);
        let requested = Some(&session.requested_at).filter(|_| session.needs_approval && is_believed);
        add(SessionEvent::Requested, requested, Some(user), &|entry| Self {
            duration: session.requested_duration.clone(),
            ..entry
        });
        let started = session.started_at.as_ref();
        add(SessionEvent::Approved, approved_by.as_ref().and(started), approved_by.as_ref(), &|entry| Self {
            note: session.approval_note.clone(),
            ..entry
        });
        add(SessionEvent::Started, started, approved_by.as_ref().or(Some(user)), &|entry| Self {
            expires_at: session.expires_at.clone(),
            ..entry
        });
        let is_by_user = is(Reason::Ended) || is(Reason::Denied);
        let end = if is(Reason::Denied) { SessionEvent::Denied } else { SessionEvent::Ended };
        add(end, session.ended_at.as_ref(), ended_by.as_ref().filter(|_| is_by_user), &|entry| Self {
            note: session.end_note.clone().filter(|_| is_by_user),
            end_reason: end_reason.clone(),
            ..entry
        });
        add(SessionEvent::Closed, session.closed_at.as_ref(), None, &|entry| entry);
        entries
    }

    pub fn line(&self) -> String {
        plain_json(&serde_json::to_string(self).unwrap_or_default())
    }
}
