use super::{Request, Verdict, decorate::Chain, platforms, privileged, rights};
use crate::{
    api::{Kind, Object, keys},
    model::{
        domain::Domain,
        fault::Faults,
        function::{Function, built, expose::claimed_by},
    },
};

/// The record decides what runs, so only a create, which is reviewed, can bring its own.
pub fn build_record(request: &Request<'_>, object: &Object) -> Option<String> {
    let record = match request.old.filter(|old| request.is_in_scope(old)) {
        Some(old) => built::annotation(old),
        None => object.metadata.annotation(keys::BUILT).map(String::from),
    };
    record.filter(|_| object.spec["source"].is_object())
}

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let Request { namespace, neighbours, settings, .. } = *request;
    let function = Function::check(name, &object.spec, &mut verdict.faults);
    let old = request.old.map(|old| Function::check(name, &old.spec, &mut Faults::default()));
    request.check_service_name(name, verdict);
    let what_runs = if function.pod.source.is_some() { "spec.source" } else { "spec.image" };
    verdict.privileged.extend(
        request.old.map_or_else(|| vec![what_runs.into()], |old| privileged::function_fields(&old.spec, &object.spec)),
    );
    verdict.apply(function.judge(&settings.policy, namespace));
    // A stored Function that has the fault already stays editable.
    let faults_before = old.as_ref().map(|old| platforms::name_faults(name, old, settings)).unwrap_or_default();
    for fault in platforms::name_faults(name, &function, settings) {
        if faults_before.contains(&fault) {
            verdict.warn(&fault.field, &fault.message)
        } else {
            verdict.faults.push(fault)
        }
    }
    if function.runtime.as_deref() == Some("springboot") && object.spec["health"].is_null() {
        verdict.warn("spec.health", "func's Spring Boot images answer at /actuator/health; name it for both probes");
    }

    verdict.rights.extend(rights::to_expose(request, &function, old.as_ref()));
    let Some(expose) = &function.expose else { return };
    expose.resolve(namespace, name, &settings.functions, &mut verdict.faults);
    let single_label = settings.functions.single_label_hosts;
    let claim = expose.claim(namespace, name, single_label);
    // A holder keeps its host even if a race let a rival in.
    if old.and_then(|old| old.expose).is_none_or(|old| old.claim(namespace, name, single_label) != claim) {
        let mut claimants = claim
            .equivalents(settings.functions.domain.as_ref())
            .into_iter()
            .flat_map(|claim| neighbours.claimants(&claim));
        if let Some(claimant) = claimants.find(|claimant| *claimant != format!("{namespace}/{name}")) {
            verdict.faults.push(claimed_by(Kind::Function, &claimant));
        }
        let host = claim.host(settings.functions.domain.as_ref()).and_then(|host| Domain::try_from(host).ok());
        if let Some(tunnel) = host.iter().flat_map(|host| neighbours.tunnels_published_as(host)).next() {
            verdict.faults.push(claimed_by(Kind::Tunnel, &tunnel));
        }
    }
}

/// A label can switch on a decorator rule, whose annotations can add a sidecar to the Function's pods.
pub fn review_labels(request: &Request<'_>, object: &Object, verdict: &mut Verdict) {
    let old = request.old.filter(|old| request.kind == Kind::Function && old.metadata.labels != object.metadata.labels);
    let Some(old) = old else { return };
    let namespace_labels = request.neighbours.namespace_labels(request.namespace);
    let chain = Chain::new(request.kind, request.namespace, &namespace_labels, request.settings);
    let on_pods = |of: &Object| {
        let decoration = chain.run(&mut Object { metadata: of.metadata.clone(), ..object.clone() }).for_pods();
        (decoration.labels, decoration.annotations)
    };
    if on_pods(old) != on_pods(object) {
        verdict.privileged.push("metadata.labels".into());
    }
}
