use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::session::{Session, SessionState},
    model::session::time_text,
    status::conditions::{CLOSED, READY},
};

/// One entry of the record. `session list -o json` prints these fields.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub uid: String,
    pub user: String,
    pub tunnel: String,
    pub destination: String,
    pub duration: String,
    pub reason: String,
    /// `None` until Tollgate has seen it.
    pub state: Option<SessionState>,
    pub requested_at: String,
    pub started_at: Option<String>,
    pub expires_at: Option<String>,
    pub ended_at: Option<String>,
    pub approved_by: Option<String>,
    pub ended_by: Option<String>,
    /// Why it ended, such as `Expired`.
    pub end_reason: Option<String>,
    /// What has not confirmed its end.
    pub unconfirmed: Option<String>,
}

impl Summary {
    pub(super) fn new(session: &Session) -> Self {
        let spec = session.spec.clone();
        let stamp = spec.stamp.unwrap_or_default();
        let status = session.status.clone().unwrap_or_default();
        let conditions = status.conditions.unwrap_or_default();
        let condition = |type_| conditions.iter().find(|condition| condition.type_ == type_);
        let has_ended = status.state.is_some_and(SessionState::has_ended);
        let is_ending = status.state == Some(SessionState::Ending);
        Self {
            namespace: session.namespace().unwrap_or_default(),
            name: session.name_any(),
            uid: session.uid().unwrap_or_default(),
            user: stamp.user.username,
            tunnel: spec.tunnel.unwrap_or_default(),
            destination: stamp.destination,
            duration: spec.duration.unwrap_or_default(),
            reason: spec.reason.unwrap_or_default(),
            state: status.state,
            requested_at: time_text(stamp.time),
            started_at: status.started_at,
            expires_at: status.expires_at,
            ended_at: status.ended_at,
            approved_by: stamp.approval.map(|action| action.username),
            ended_by: stamp.end.map(|action| action.username),
            end_reason: condition(READY).filter(|_| has_ended).map(|ready| ready.reason.clone()),
            unconfirmed: condition(CLOSED).filter(|_| is_ending).map(|closed| closed.message.clone()),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended_by.is_some() || self.state.is_some_and(SessionState::has_ended)
    }
}
