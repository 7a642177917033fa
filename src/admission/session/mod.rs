//! Stamps a Session with who asked for it, and checks that they may.

mod update;

use std::sync::Arc;

use humantime::format_duration;
use serde_json::json;

use super::{Request, Verdict};
use crate::{
    api::{
        Kind, Object,
        session::{Action, Stamp, User},
    },
    model::{
        fault::{Cause, Faults},
        names::hex_digest,
        policy::Attempt,
        session::{
            self, APPROVE, CONNECT, MAX_METADATA_BYTES, MAX_ON_RECORD, MAX_PER_PROXY, MAX_PER_USER, MAX_USERNAME_BYTES,
            REQUEST, Session,
            keys::SigningKey,
            person,
            rules::{Requirements, SessionRules},
        },
        tunnel::Tunnel,
    },
};

const TUNNEL_FIELD: &str = "spec.tunnel";

/// The user who sends a Session.
pub struct Caller<'a> {
    pub user: &'a User,
    /// The first of `verbs_to_review` that they have on the Tunnel.
    pub verb: Option<&'static str>,
    /// Whether another authorizer than RBAC gave them that verb.
    pub has_external_authorizer: bool,
    pub key: &'a SigningKey,
    /// In Unix seconds.
    pub now: i64,
}

impl Caller<'_> {
    fn action(&self) -> Action {
        Action { username: self.user.username.clone(), time: self.now }
    }
}

/// A Session's Tunnel.
pub struct SessionTunnel {
    pub uid: String,
    /// See `sessions_revision`.
    pub revision: Option<i64>,
    pub proxy: String,
    /// `None` if it is invalid or being deleted.
    pub tunnel: Option<Arc<Tunnel>>,
    /// What the policy asks of its Sessions by the addresses of its host, which only the leader looks up.
    pub requirements: Requirements,
}

impl SessionTunnel {
    fn all_requirements(&self, request: &Request<'_>) -> Requirements {
        let as_written = self.tunnel.as_ref().and_then(|tunnel| {
            let attempt = Attempt {
                namespace: request.namespace,
                destination: &tunnel.destination,
                resolution: None,
                proxy_allows: None,
            };
            Some(tunnel.sessions?.requirements.and(request.settings.policy.requirements(attempt)))
        });
        self.requirements.and(as_written.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Counts {
    /// Active on the Proxy.
    pub active: usize,
    /// The user's that are pending or active on the Proxy.
    pub of_user: usize,
    /// All the user's in the namespace.
    pub on_record: usize,
}

/// The Tunnel on which the user's rights decide the request, and the verbs to ask about. A holder needs none, and so
/// can end their Session whatever the authorizer does.
pub fn verbs_to_review<'a>(
    user: &User,
    key: &SigningKey,
    object: &'a Object,
    old: Option<&'a Object>,
) -> (&'a str, &'static [&'static str]) {
    let tunnel = old.unwrap_or(object).spec["tunnel"].as_str().unwrap_or_default();
    let Some(old) = old else { return (tunnel, &[CONNECT, REQUEST]) };
    let session = old.metadata.name().and_then(|name| Session::read(name, &old.spec));
    let is_holder = session.is_some_and(|session| person::is_holder(&session.holder(key), user));
    (tunnel, if is_holder { &[] } else { &[APPROVE] })
}

/// Replaces whatever stamp was sent. `validate` decides whether the result is stored.
pub(super) fn stamp(request: &Request<'_>, caller: &Caller<'_>, object: &mut Object) {
    let Some(spec) = object.spec.as_object_mut() else { return };
    spec.remove("stamp");
    match request.old {
        None => stamp_new(request, caller, object),
        Some(old) => stamp_update(request, caller, old, object),
    };
}

fn stamp_new(request: &Request<'_>, caller: &Caller<'_>, object: &mut Object) -> Option<()> {
    // The signature covers the name, which the API server would generate only later.
    if object.metadata.name().is_none() {
        let prefix: String = object.metadata.generate_name.as_ref()?.chars().take(200).collect();
        let seed = json!([object.spec, caller.user, caller.now]);
        object.metadata.name = Some(prefix + &hex_digest(seed.to_string())[..8]);
    }
    let target = request.neighbours.tunnel(request.namespace, object.spec["tunnel"].as_str()?)?;
    let requirements = target.all_requirements(request);
    let tunnel = target.tunnel?;
    if object.spec["duration"].is_null() {
        let settings = &request.settings.sessions;
        let duration = settings.default_duration.0.min(settings.limit(tunnel.sessions?).0);
        object.spec["duration"] = format_duration(duration).to_string().into();
    }
    let stamp = Stamp {
        needs_approval: caller.verb != Some(CONNECT) || requirements.approval,
        external_authorizer: caller.has_external_authorizer,
        tunnel_uid: target.uid,
        tunnel_revision: target.revision,
        destination: tunnel.destination.to_string(),
        proxy: target.proxy,
        ..session::stamp_of(caller.user, caller.now, caller.key)?
    };
    sign(request, caller, stamp, object)
}

fn stamp_update(request: &Request<'_>, caller: &Caller<'_>, old: &Object, object: &mut Object) -> Option<()> {
    object.spec["stamp"] = old.spec.get("stamp")?.clone();
    // Signing one that was stored without admission would make it valid.
    let Session { mut stamp, .. } = signed(request, caller, old)?;
    if object.spec["approved"] == true {
        stamp.approval.get_or_insert_with(|| caller.action());
    }
    if object.spec["denied"] == true {
        object.spec["ended"] = true.into();
    }
    if object.spec["ended"] == true {
        stamp.end.get_or_insert_with(|| caller.action());
    }
    sign(request, caller, stamp, object)
}

fn sign(request: &Request<'_>, caller: &Caller<'_>, stamp: Stamp, object: &mut Object) -> Option<()> {
    object.spec["stamp"] = json!(stamp);
    let name = object.metadata.name()?;
    let signature = Session::read(name, &object.spec)?.signature(caller.key, request.namespace, name);
    object.spec["stamp"]["signature"] = signature.into();
    Some(())
}

fn signed(request: &Request<'_>, caller: &Caller<'_>, object: &Object) -> Option<Session> {
    let name = object.metadata.name()?;
    Session::read(name, &object.spec).filter(|session| session.is_signed(caller.key, request.namespace, name))
}

pub(super) fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let metadata = &object.metadata;
    for (field, list) in
        [("metadata.ownerReferences", &metadata.owner_references), ("metadata.finalizers", &metadata.finalizers)]
    {
        if list.as_ref().is_some_and(|list| !list.is_empty()) {
            let message = "would change how long the Session stays on record; remove it";
            verdict.faults.add(Cause::Forbidden, field, message);
        }
    }
    if metadata_bytes(object) > request.old.map_or(0, metadata_bytes).max(MAX_METADATA_BYTES) {
        let message = format!("has more than {MAX_METADATA_BYTES} bytes of labels and annotations; remove some");
        verdict.faults.add(Cause::Invalid, "metadata", message);
    }
    match request.caller.zip(request.old) {
        Some((caller, old)) => update::validate(request, caller, old, object, &mut verdict.faults),
        None => validate_new(request, name, object, verdict),
    }
}

fn metadata_bytes(Object { metadata, .. }: &Object) -> usize {
    metadata.labels.iter().chain(&metadata.annotations).flatten().map(|(key, value)| key.len() + value.len()).sum()
}

fn validate_new(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let Some((asked, _)) = session::Request::check(name, &object.spec, &mut verdict.faults) else { return };
    for field in update::decision_fields().filter(|field| !object.spec[field].is_null() && object.spec[field] != false)
    {
        verdict.faults.add(Cause::Forbidden, format!("spec.{field}"), "cannot be set on a new Session; remove it");
    }
    let tunnel = &asked.tunnel;
    let target = request.neighbours.tunnel(request.namespace, tunnel);
    if request.caller.is_none() && target.is_none() {
        return verdict.warn(TUNNEL_FIELD, format!("no Tunnel {tunnel} comes before it in these files"));
    }
    let faults = &mut verdict.faults;
    if request.caller.is_some_and(|caller| caller.verb.is_none()) {
        let message = format!(
            "you may not start a Session; ask for the verb {CONNECT} on Tunnel {tunnel}, or for {REQUEST} if it needs approval"
        );
        return faults.add(Cause::Forbidden, TUNNEL_FIELD, message);
    }
    let requirements = target.as_ref().map(|target| target.all_requirements(request)).unwrap_or_default();
    if requirements.reason && !asked.has_reason() {
        faults.add(Cause::Required, "spec.reason", format!("is required for Tunnel {tunnel}; say why, with --reason"));
    }
    let Some((proxy, rules)) = faults.check(TUNNEL_FIELD, check_target(request, tunnel, target)) else { return };
    let (limit, source) = request.settings.sessions.limit(rules);
    if asked.duration.is_some_and(|duration| duration > limit) {
        let message = format!("is longer than {source}; ask for {} or less", format_duration(limit));
        faults.add(Cause::Forbidden, "spec.duration", message);
    }
    let Some(caller) = request.caller else { return };
    check_limits(request, caller, &proxy, faults);
    let needs_approval = caller.verb != Some(CONNECT) || requirements.approval;
    let is_own = |session: Session| {
        session.holder(caller.key) == *caller.user && (session.stamp.needs_approval || !needs_approval)
    };
    if faults.is_empty() && !signed(request, caller, object).is_some_and(is_own) {
        faults.add(Cause::Forbidden, "spec.stamp", NOT_STAMPED);
    }
}

const NOT_STAMPED: &str = "is not as Tollgate wrote it; try again, and check that its mutating webhook is called and no other changes the Session";

/// The Tunnel's Proxy and its rules, or why it can have no Session.
fn check_target(
    request: &Request<'_>,
    name: &str,
    target: Option<SessionTunnel>,
) -> Result<(String, SessionRules), String> {
    let Request { namespace, neighbours, settings, .. } = *request;
    let scope = settings.runtime.scope(Kind::Session);
    if !target.as_ref().map_or(scope.covers_namespace(namespace), |target| {
        neighbours.covers_tunnels_of(scope, namespace, &target.proxy) && settings.will_cover(namespace, &target.proxy)
    }) {
        return Err(format!(
            "Tunnel {name} is outside Tollgate's runtime.scope, so nothing would enforce a Session; ask whoever runs Tollgate"
        ));
    }
    let SessionTunnel { proxy, tunnel, .. } =
        target.ok_or_else(|| format!("there is no Tunnel {name} here; see `kubectl get tunnels`"))?;
    let tunnel = tunnel
        .ok_or_else(|| format!("Tunnel {name} is invalid or being deleted; see `kubectl describe tunnel {name}`"))?;
    let rules =
        tunnel.sessions.ok_or_else(|| format!("Tunnel {name} does not require Sessions; connect without one"))?;
    Ok((proxy, rules))
}

fn check_limits(request: &Request<'_>, caller: &Caller<'_>, proxy: &str, faults: &mut Faults) {
    let username = &caller.user.username;
    let counts = request.neighbours.sessions(request.namespace, proxy, username);
    let message = if username.len() > MAX_USERNAME_BYTES {
        format!("your user name is longer than {MAX_USERNAME_BYTES} bytes; sign in under a shorter one")
    } else if counts.of_user >= MAX_PER_USER {
        format!("you have your limit of {MAX_PER_USER} Sessions on Proxy {proxy}; end one with `tollgate session end`")
    } else if counts.active >= MAX_PER_PROXY {
        proxy_is_full(proxy)
    } else if counts.on_record >= MAX_ON_RECORD {
        format!(
            "you have your limit of {MAX_ON_RECORD} Sessions on record here; wait for sessions.retain to pass, and use fewer, longer ones"
        )
    } else {
        return;
    };
    faults.add(Cause::Forbidden, TUNNEL_FIELD, message);
}

fn proxy_is_full(proxy: &str) -> String {
    format!(
        "Proxy {proxy} has its limit of {MAX_PER_PROXY} Sessions; wait for one to end, or move the Tunnel to another Proxy"
    )
}

#[cfg(test)]
mod tests;
