use super::{Request, Verdict};
use crate::{
    api::Object,
    model::{
        fault::Faults,
        function::{Function, Pod, container::Container, expose::claimed_by},
    },
};

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let Request { namespace, neighbours, settings, .. } = *request;
    let function = Function::check(name, &object.spec, &mut verdict.faults);
    let old = request.old.map(|old| Function::check(name, &old.spec, &mut Faults::default()));
    request.check_service_name(name, verdict);
    let what_runs = if function.pod.source.is_some() { "spec.source" } else { "spec.image" };
    verdict.privileged = old.as_ref().map_or(vec![what_runs], |old| changed_fields(&old.pod, &function.pod));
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
        if let Some(rival) = claimants.find(|claimant| *claimant != format!("{namespace}/{name}")) {
            verdict.faults.push(claimed_by(&rival));
        }
    }
}

fn changed_fields(old: &Pod, new: &Pod) -> Vec<&'static str> {
    // Named one by one, so that a new field cannot be forgotten.
    let Pod { image, source, node_pool, container, service_account, image_pull_secrets, labels, annotations } = new;
    let Container { env, env_from, volumes, port: _, liveness: _, readiness: _ } = container;
    let changes = [
        ("spec.image", *image != old.image),
        ("spec.source", *source != old.source),
        ("spec.nodePool", *node_pool != old.node_pool),
        ("spec.env", *env != old.container.env),
        ("spec.envFrom", *env_from != old.container.env_from),
        ("spec.volumes", *volumes != old.container.volumes),
        ("spec.serviceAccountName", *service_account != old.service_account),
        ("spec.imagePullSecrets", *image_pull_secrets != old.image_pull_secrets),
        ("spec.labels", *labels != old.labels),
        ("spec.annotations", *annotations != old.annotations),
    ];
    changes.into_iter().filter_map(|(field, changed)| changed.then_some(field)).collect()
}
