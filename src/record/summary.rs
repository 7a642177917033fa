//! A Session as the record shows it.

use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::session::{Session, SessionSpec, SessionState, SessionStatus},
    model::session::time_text,
    status::{
        conditions::{CLOSED, READY},
        reason::Reason,
    },
};

/// `session list -o json` prints these fields.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub uid: String,
    pub user: String,
    pub tunnel: String,
    pub destination: String,
    /// What was granted, which is `requested_duration` unless the approver gave less.
    pub duration: String,
    pub requested_duration: String,
    pub reason: String,
    /// `None` until Tollgate has seen it.
    pub state: Option<SessionState>,
    pub requested_at: String,
    pub started_at: Option<String>,
    pub expires_at: Option<String>,
    pub ended_at: Option<String>,
    pub closed_at: Option<String>,
    pub needs_approval: bool,
    pub approved_by: Option<String>,
    pub approval_note: Option<String>,
    #[serde(skip)]
    pub is_denied: bool,
    pub ended_by: Option<String>,
    pub end_note: Option<String>,
    /// Why it ended, such as `Expired`.
    pub end_reason: Option<String>,
    /// Whose logs can have its statements. `None` unless its Tunnel signs in.
    #[serde(skip)]
    pub pods: Option<Vec<String>>,
    /// What has not confirmed its end.
    pub unconfirmed: Option<String>,
}

impl Summary {
    pub fn of(session: &Session) -> Self {
        let Session { spec, status, .. } = session.clone();
        let namespace = session.namespace().unwrap_or_default();
        Self::new(&namespace, &session.name_any(), &session.uid().unwrap_or_default(), spec, status.unwrap_or_default())
    }

    pub fn new(namespace: &str, name: &str, uid: &str, spec: SessionSpec, status: SessionStatus) -> Self {
        let stamp = spec.stamp.unwrap_or_default();
        let conditions = status.conditions.unwrap_or_default();
        let condition = |type_| conditions.iter().find(|condition| condition.type_ == type_);
        let has_ended = status.state.is_some_and(SessionState::has_ended);
        let is_ending = status.state == Some(SessionState::Ending);
        let end_reason = condition(READY).filter(|_| has_ended).map(|ready| ready.reason.clone());
        // A user can still set `ended` after something else has ended the Session.
        let is_by_user =
            end_reason.iter().all(|reason| [Reason::Ended, Reason::Denied].iter().any(|by| by.to_string() == *reason));
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            user: stamp.user.username,
            tunnel: spec.tunnel.unwrap_or_default(),
            destination: stamp.destination,
            duration: spec.approved_duration.or(spec.duration.clone()).unwrap_or_default(),
            requested_duration: spec.duration.unwrap_or_default(),
            reason: spec.reason.unwrap_or_default(),
            state: status.state,
            requested_at: time_text(stamp.time),
            started_at: status.started_at,
            expires_at: status.expires_at,
            ended_at: status.ended_at,
            closed_at: status.closed_at,
            pods: status.pods,
            needs_approval: stamp.needs_approval,
            approval_note: spec.approval_note,
            is_denied: spec.denied == Some(true),
            end_note: spec.end_note.filter(|_| is_by_user),
            approved_by: stamp.approval.map(|action| action.username),
            ended_by: stamp.end.filter(|_| is_by_user).map(|action| action.username),
            end_reason,
            unconfirmed: condition(CLOSED).filter(|_| is_ending).map(|closed| closed.message.clone()),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended_by.is_some() || self.state.is_some_and(SessionState::has_ended)
    }
}
