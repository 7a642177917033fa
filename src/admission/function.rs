use super::{Request, Verdict, platforms, privileged};
use crate::{
    api::Object,
    model::{
        fault::Faults,
        function::{Function, expose::claimed_by},
    },
};

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let Request { namespace, neighbours, settings, .. } = *request;
    let function = Function::check(name, &object.spec, &mut verdict.faults);
    let old = request.old.map(|old| Function::check(name, &old.spec, &mut Faults::default()));
    request.check_service_name(name, verdict);
    let what_runs = if function.pod.source.is_some() { "spec.source" } else { "spec.image" };
    verdict.privileged =
        request.old.map_or_else(|| vec![what_runs.into()], |old| privileged::function_fields(&old.spec, &object.spec));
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
            verdict.faults.push(claimed_by(&claimant));
        }
    }
}
