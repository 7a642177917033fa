use super::{Request, Verdict, privileged};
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

    let Some(expose) = &function.expose else { return };
    expose.resolve(namespace, name, &settings.functions, &mut verdict.faults);
    let claim = expose.claim(namespace, name);
    // A holder keeps its host even if a race let a rival in.
    if old.and_then(|old| old.expose).is_none_or(|old| old.claim(namespace, name) != claim) {
        let mut claimants = claim
            .equivalents(settings.functions.domain.as_ref())
            .into_iter()
            .flat_map(|claim| neighbours.claimants(&claim));
        if let Some(claimant) = claimants.find(|claimant| *claimant != format!("{namespace}/{name}")) {
            verdict.faults.push(claimed_by(&claimant));
        }
    }
}
