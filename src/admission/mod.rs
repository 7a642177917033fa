//! What admission does to an object, and what it says about it.

mod budget;
pub mod decorate;
mod defaults;
pub mod empty_keys;
mod function;
pub mod offline;
pub mod patch;
mod platforms;
mod privileged;
mod proxy;
pub mod rights;
pub mod session;
mod tunnel;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{Kind, Map, Metadata, Object, keys},
    cloud::provider,
    model::{
        self,
        destination::Destination,
        domain::Domain,
        fault::{Cause, Faults, clip},
        function::expose::Claim,
        names::INSTALL_NAMESPACE,
        policy::Violation,
        settings::{Settings, runtime::Scope},
        tunnel::transit_port::TransitPort,
    },
};

/// What admission knows of other objects: the caches in a cluster, the other files in `tollgate check`.
pub trait Neighbours {
    fn proxy(&self, namespace: &str, name: &str) -> Option<Arc<model::proxy::Proxy>>;
    /// Whether the Proxy exists with labels that the scope does not select.
    fn proxy_is_deselected(&self, namespace: &str, name: &str) -> bool;
    /// Whether the Tunnels that name this Proxy are in scope. They are if it is missing and its name would be.
    fn covers_tunnels_of(&self, scope: &Scope, namespace: &str, proxy: &str) -> bool {
        scope.covers_name(namespace, proxy) && !self.proxy_is_deselected(namespace, proxy)
    }
    fn proxy_names(&self, namespace: &str) -> Vec<String>;
    /// The Tunnels that hold or have been allocated `port`.
    fn port_users(&self, namespace: &str, proxy: &str, port: TransitPort) -> Vec<String>;
    /// Whether `port` is kept for the Tunnel that had it last, and that is not `except`.
    fn port_is_resting(&self, namespace: &str, proxy: &str, port: TransitPort, except: &str) -> bool;
    /// The port that is kept for a Tunnel of this name.
    fn last_port(&self, namespace: &str, proxy: &str, name: &str) -> Option<TransitPort>;
    /// A Tunnel other than `except` that leads to `destination`.
    fn tunnel_to(&self, namespace: &str, destination: &Destination, except: &str) -> Option<String>;
    fn tunnels_in(&self, namespace: &str) -> usize;
    fn tunnels_on(&self, namespace: &str, proxy: &str) -> usize;
    /// Whether a Service has this name and does not belong to the `kind` of the same name.
    fn service_is_foreign(&self, namespace: &str, name: &str, kind: Kind) -> bool;
    /// The Functions that make `claim`, and perhaps others that come to the same host, each as `NAMESPACE/NAME`.
    fn claimants(&self, claim: &Claim) -> Vec<String>;
    /// The Tunnels that ask to be published under `hostname`, each as `NAMESPACE/NAME`.
    fn tunnels_published_as(&self, hostname: &Domain) -> Vec<String>;
    fn namespace_labels(&self, namespace: &str) -> Map;
    /// The bytes that Tollgate keeps for the namespace's objects.
    fn memory_of(&self, namespace: &str) -> usize;
    /// Whether pods that ktunnels configured may still serve the Proxy's Tunnels.
    fn runs_ktunnels_pods(&self, namespace: &str, proxy: &str) -> bool;
    fn tunnel(&self, namespace: &str, name: &str) -> Option<session::SessionTunnel>;
    fn sessions(&self, namespace: &str, proxy: &str, username: &str) -> session::Counts;
}

/// One request to create or update an object.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
    /// `None` outside a cluster.
    pub user: Option<&'a str>,
    /// For a Session in a cluster.
    pub caller: Option<&'a session::Caller<'a>>,
    /// The stored object, on an update.
    pub old: Option<&'a Object>,
    pub settings: &'a Settings,
    pub neighbours: &'a dyn Neighbours,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub faults: Faults,
    pub warnings: Vec<Warning>,
    /// Refusals that `mode: warn` let through.
    pub waived: usize,
    /// Fields that only someone who may create pods can set.
    pub privileged: Vec<String>,
    /// Other rights that the user must have.
    pub rights: Vec<rights::Needed>,
    /// How much more memory the object would take, in bytes.
    pub growth: usize,
}

#[derive(Debug, PartialEq)]
pub struct Warning {
    pub field: String,
    pub message: String,
}

impl Warning {
    /// The API server may cut a longer one.
    const MAX: usize = 119;

    pub fn line(&self) -> String {
        clip(&format!("{}: {}", self.field, self.message), Self::MAX)
    }
}

impl Verdict {
    fn warn(&mut self, field: &str, message: impl Into<String>) {
        self.warnings.push(Warning { field: field.into(), message: message.into() });
    }

    fn apply(&mut self, violation: Option<Violation>) {
        match violation {
            Some(Violation { fault, enforced: true }) => self.faults.push(fault),
            Some(Violation { fault, enforced: false }) => {
                self.waived += 1;
                self.warn(&fault.field, format!("would be refused: {}", fault.message));
            }
            None => {}
        }
    }
}

impl Request<'_> {
    /// `object` with its defaults, its transit port and its decorations.
    pub fn mutate(&self, object: &Object) -> Object {
        let mut admitted = object.clone();
        if !self.is_in_scope(object) {
            return admitted;
        }
        defaults::fill(self.kind, &mut admitted.spec);
        admitted.metadata.set_annotation(keys::CREATED_BY, self.creator().map(String::from));
        if self.kind == Kind::Tunnel {
            let port = tunnel::transit_port(self, &admitted);
            admitted.metadata.set_annotation(keys::TRANSIT_PORT, port.map(|port| port.to_string()));
            let requires_sessions = tunnel::requires_sessions(self, &admitted).then(|| "true".into());
            admitted.metadata.set_annotation(keys::REQUIRES_SESSIONS, requires_sessions);
            let revision = tunnel::next_sessions_revision(self, &admitted);
            admitted.metadata.set_annotation(keys::SESSIONS_REVISION, revision.map(|revision| revision.to_string()));
        }
        if self.kind == Kind::Function {
            admitted.metadata.set_annotation(keys::BUILT, function::build_record(self, object));
        }
        if let Some(caller) = self.caller {
            session::stamp(self, caller, &mut admitted);
        }
        let namespace_labels = self.neighbours.namespace_labels(self.namespace);
        decorate::Chain::new(self.kind, self.namespace, &namespace_labels, self.settings).run(&mut admitted);
        admitted
    }

    /// The metadata of a Deployment or a Service that `func deploy` made, decorated as a Function's would be.
    pub fn decorate_func_object(&self, metadata: Metadata) -> Object {
        let runtime = metadata.labels.as_ref().and_then(|labels| labels.get(keys::FUNC_RUNTIME));
        let mut object = Object { spec: json!({"runtime": runtime}), metadata, status: Value::Null };
        if self.is_in_scope(&object) {
            let namespace_labels = self.neighbours.namespace_labels(self.namespace);
            decorate::Chain::new(self.kind, self.namespace, &namespace_labels, self.settings)
                .for_foreign()
                .run(&mut object);
        }
        Object { spec: Value::Null, ..object }
    }

    /// Everything that is wrong with an object that has been mutated.
    pub fn validate(&self, object: &Object) -> Verdict {
        let mut verdict = Verdict::default();
        // An object that a label keeps out of scope can be cached too.
        budget::check(self, object, &mut verdict);
        if !self.is_in_scope(object) {
            verdict.warn("metadata", "is outside Tollgate's runtime.scope, so it is neither checked nor reconciled");
            return verdict;
        }
        if object.metadata.annotation(keys::CREATED_BY) != self.creator() {
            let field = format!("metadata.annotations.{}", keys::CREATED_BY);
            verdict.faults.add(Cause::Forbidden, field, "is set by Tollgate; stop the webhook that changes it");
        }
        // An object that comes into scope was never checked, whatever it used to say.
        let request = Request { old: self.old.filter(|old| self.is_in_scope(old)), ..*self };
        model::input::limits::check(object, request.old, &mut verdict.faults);
        if self.namespace == INSTALL_NAMESPACE && self.old.is_none() {
            let message = "is deleted with Tollgate, and holds its keys; use another namespace";
            verdict.faults.add(Cause::Forbidden, "metadata.namespace", message);
        }
        empty_keys::check_last_applied(self.kind, object, request.old, &mut verdict.faults);
        function::review_labels(&request, object, &mut verdict);
        // Who may update a Session does not depend on what the update changes.
        if !request.changes_spec(object) && self.kind != Kind::Session {
            return verdict;
        }
        let name = prospective_name(object);
        empty_keys::check_spec(self.kind, &object.spec, &mut verdict.faults);
        verdict.rights.extend(rights::to_use_node_pool(&request, object));
        match self.kind {
            Kind::Proxy => proxy::validate(&request, &name, object, &mut verdict),
            Kind::Tunnel => tunnel::validate(&request, &name, object, &mut verdict),
            Kind::Function => function::validate(&request, &name, object, &mut verdict),
            Kind::Session => session::validate(&request, &name, object, &mut verdict),
            Kind::NodePool => {
                let pool = model::node_pool::NodePool::check(&name, &object.spec, &mut verdict.faults);
                provider(self.settings).check_pool(&pool, &mut verdict.faults);
            }
        }
        verdict
    }

    pub fn changes_spec(&self, object: &Object) -> bool {
        self.old.is_none_or(|old| !defaults::same_spec(self.kind, &old.spec, &object.spec))
    }

    /// The verdict on an update of a terminating object, whatever the scope. It is no longer reconciled, so a
    /// new spec could only claim something or hide what it holds.
    pub fn validate_terminating(&self, object: &Object) -> Verdict {
        let mut verdict = Verdict::default();
        if self.changes_spec(object) {
            let message = "cannot change while the object is being deleted; wait until it is gone, and create it again";
            verdict.faults.add(Cause::Forbidden, "spec", message);
        }
        verdict
    }

    fn creator(&self) -> Option<&str> {
        // Out of scope, anyone could have written the annotation.
        self.old.filter(|old| self.is_in_scope(old)).map_or(self.user, |old| old.metadata.annotation(keys::CREATED_BY))
    }

    pub fn is_in_scope(&self, object: &Object) -> bool {
        let scope = self.settings.runtime.scope(self.kind);
        match self.kind {
            // The scope never waives a Session's admission.
            Kind::Session => true,
            Kind::Tunnel => {
                self.neighbours.covers_tunnels_of(scope, self.namespace, model::tunnel::proxy_name(&object.spec))
            }
            Kind::Proxy | Kind::Function | Kind::NodePool => scope.covers(self.namespace, &object.metadata),
        }
    }

    fn check_service_name(&self, name: &str, verdict: &mut Verdict) {
        if self.old.is_none() && self.neighbours.service_is_foreign(self.namespace, name, self.kind) {
            let message = format!("a Service named {name} exists and is not this {}'s; choose another name", self.kind);
            verdict.faults.add(Cause::Duplicate, "metadata.name", message);
        }
    }
}

/// The object's name, or one like that which the API server will generate.
fn prospective_name(object: &Object) -> String {
    match (object.metadata.name(), &object.metadata.generate_name) {
        (None, Some(prefix)) => prefix.chars().take(58).chain("xxxxx".chars()).collect(),
        (name, _) => name.unwrap_or_default().into(),
    }
}

#[cfg(test)]
mod tests;
