//! One person's access to one Tunnel.

pub mod keys;
pub mod person;
pub mod rules;

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use self::keys::{Pin, SigningKey};
use super::{
    fault::{Cause, Faults},
    input::decode::decode,
    names,
    span::Span,
};
use crate::api::session::{Action, SessionSpec, Stamp, User};

/// Active Sessions. They take about two fifths of the ConfigMap.
pub const MAX_PER_PROXY: usize = 200;
/// One user's pending and active Sessions on one Proxy.
pub const MAX_PER_USER: usize = 20;
/// One user's Sessions in a namespace, with the ended ones. Every replica keeps them in memory.
pub const MAX_ON_RECORD: usize = 2000;
/// A shorter Session could expire before it is loaded.
pub const MIN_DURATION: Duration = Duration::from_secs(5);
pub const MAX_REASON: usize = 500;
/// The name goes into Envoy's configuration.
pub const MAX_USERNAME_BYTES: usize = 512;
/// Labels and annotations together. Far less than other kinds may have, as any user with `request` can store many.
pub const MAX_METADATA_BYTES: usize = 4096;
const MAX_PUBLIC_KEY_BYTES: usize = 4096;

/// The verbs on `tunnels` that give access.
pub const CONNECT: &str = "connect";
pub const REQUEST: &str = "request";
pub const APPROVE: &str = "approve";

/// What a valid Session asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub tunnel: String,
    pub pin: Pin,
    /// In whole seconds.
    pub duration: Option<Duration>,
    pub reason: String,
    pub is_approved: bool,
    pub is_ended: bool,
    pub decision: Decision,
}

/// What is said with an approval or an end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub approved_duration: Option<Duration>,
    pub approval_note: String,
    pub is_denied: bool,
    pub end_note: String,
}

impl Request {
    /// Records every fault. It also gives the stamp, which nothing has verified yet.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Option<(Self, Option<Stamp>)> {
        faults.check("metadata.name", names::object_name(name));
        let given: SessionSpec = decode("spec", spec, faults);
        let tunnel = faults
            .require("spec.tunnel", given.tunnel, "name a Tunnel in this namespace")
            .filter(|tunnel| faults.check("spec.tunnel", names::service_name(tunnel)).is_some());
        let pin = faults.require("spec.publicKey", given.public_key, "`tollgate connect` makes one").and_then(|text| {
            let pin = match text.len() {
                0..=MAX_PUBLIC_KEY_BYTES => Pin::of_public_key(&text),
                _ => Err("is too long; give one P-256 public key in PEM".into()),
            };
            faults.check("spec.publicKey", pin)
        });
        let [duration, approved_duration] =
            [("spec.duration", given.duration), ("spec.approvedDuration", given.approved_duration)].map(
                |(field, text)| {
                    let duration = Span::check(field, text, MIN_DURATION..=Duration::MAX, faults)?;
                    Some(Duration::from_secs(duration.as_secs()))
                },
            );
        let texts = [
            ("spec.reason", given.reason),
            ("spec.approvalNote", given.approval_note),
            ("spec.endNote", given.end_note),
        ];
        let [reason, approval_note, end_note] = texts.map(|(field, text)| {
            let text = text.unwrap_or_default();
            if text.chars().count() > MAX_REASON {
                faults.add(Cause::Invalid, field, format!("is too long; use at most {MAX_REASON} characters"));
            }
            text
        });
        let request = Self {
            tunnel: tunnel?,
            pin: pin?,
            duration,
            reason,
            decision: Decision { approved_duration, approval_note, is_denied: given.denied == Some(true), end_note },
            is_approved: given.approved == Some(true),
            is_ended: given.ended == Some(true),
        };
        Some((request, given.stamp))
    }

    pub fn has_reason(&self) -> bool {
        self.reason.contains(char::is_alphanumeric)
    }
}

/// A request with a stamp.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub request: Request,
    pub stamp: Stamp,
}

impl Session {
    /// `None` if the spec has a fault or no stamp.
    pub fn read(name: &str, spec: &Value) -> Option<Self> {
        let mut faults = Faults::default();
        let (request, stamp) = Request::check(name, spec, &mut faults)?;
        Some(Self { request, stamp: stamp? }).filter(|_| faults.is_empty())
    }

    pub fn signature(&self, key: &SigningKey, namespace: &str, name: &str) -> String {
        key.sign(&self.signed_text(namespace, name))
    }

    /// Whether this very Session, under this name, passed admission.
    pub fn is_signed(&self, key: &SigningKey, namespace: &str, name: &str) -> bool {
        key.has_signed(&self.signed_text(namespace, name), &self.stamp.signature)
    }

    /// Stored Sessions were signed in this form, so it must never change.
    fn signed_text(&self, namespace: &str, name: &str) -> String {
        let Request { tunnel, pin, duration, reason, is_approved, is_ended, decision } = &self.request;
        let Stamp {
            user,
            sealed_extra,
            external_authorizer,
            time,
            needs_approval,
            tunnel_uid,
            tunnel_revision,
            destination,
            proxy,
            approval,
            end,
            signature: _,
        } = &self.stamp;
        let User { username, uid, groups, extra } = user;
        let action = |action: &Option<Action>| json!(action.as_ref().map(|Action { username, time }| (username, time)));
        let text = json!([
            [namespace, name],
            [tunnel, pin.as_str(), duration.map(|duration| duration.as_secs()), reason, is_approved, is_ended],
            [username, uid, groups, Vec::from_iter(extra)],
            [time, needs_approval, tunnel_uid, destination, proxy, action(approval), action(end)],
        ]);
        let mut text = format!("{text}{}", tunnel_revision.map(|revision| revision.to_string()).unwrap_or_default());
        if sealed_extra.is_some() || *external_authorizer || *decision != Decision::default() {
            let Decision { approved_duration, approval_note, is_denied, end_note } = decision;
            let seconds = approved_duration.map(|duration| duration.as_secs());
            text +=
                &json!([sealed_extra, external_authorizer, seconds, approval_note, is_denied, end_note]).to_string();
        }
        text
    }

    /// The holder as the API server knew them, with their `extra`.
    pub fn holder(&self, key: &SigningKey) -> User {
        let Stamp { user, sealed_extra, .. } = &self.stamp;
        let unseal = |sealed: &String| serde_json::from_slice(&key.unseal(&self.stamp.time.to_string(), sealed)?).ok();
        User { extra: sealed_extra.as_ref().and_then(unseal).unwrap_or_else(|| user.extra.clone()), ..user.clone() }
    }

    /// In Unix seconds. `None` while it waits for approval.
    pub fn start(&self) -> Option<i64> {
        match &self.stamp.approval {
            Some(approval) => Some(approval.time),
            None => (!self.stamp.needs_approval).then_some(self.stamp.time),
        }
    }

    pub fn duration(&self) -> Duration {
        self.request.decision.approved_duration.or(self.request.duration).unwrap_or_default()
    }

    /// In Unix seconds.
    pub fn expiry(&self) -> Option<i64> {
        self.start().map(|start| start.saturating_add_unsigned(self.duration().as_secs()))
    }

    /// When it expires, or when it lapses if it still waits for approval.
    pub fn deadline(&self, approval_timeout: Duration) -> i64 {
        self.expiry().unwrap_or(self.stamp.time.saturating_add_unsigned(approval_timeout.as_secs()))
    }

    /// The verbs of which the holder must keep one.
    pub fn verbs(&self) -> &'static [&'static str] {
        if self.stamp.needs_approval { &[REQUEST, CONNECT] } else { &[CONNECT] }
    }
}

/// The start of a stamp. Whoever may view Sessions can read it, so the user's `extra` is sealed.
pub fn stamp_of(user: &User, time: i64, key: &SigningKey) -> Option<Stamp> {
    let sealed_extra = match user.extra.is_empty() {
        true => None,
        false => Some(key.seal(&time.to_string(), &json!(user.extra).to_string())?),
    };
    Some(Stamp { user: User { extra: Default::default(), ..user.clone() }, sealed_extra, time, ..Stamp::default() })
}

/// The name by which Envoy knows a Session, and that a client sends as its TLS server name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(Arc<str>);

impl SessionId {
    /// Only letters and digits of the uid are kept, so that it can never make Envoy refuse a listener.
    pub fn of_uid(uid: &str) -> Self {
        Self(format!("s{}", uid.chars().filter(char::is_ascii_alphanumeric).take(40).collect::<String>()).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// An active Session as its Proxy serves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub id: SessionId,
    pub name: Arc<str>,
    pub session: Arc<Session>,
}

/// Unix seconds in the form of RFC 3339.
pub fn time_text(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
}

#[cfg(test)]
mod tests;
