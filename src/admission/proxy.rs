use serde_json::Value;

use super::{Request, Verdict};
use crate::{
    api::Object,
    model::{
        fault::Faults,
        proxy::{ANNOTATIONS_FIELD, IMAGE_FIELD, LABELS_FIELD, POOL_FIELD, Proxy, SERVICE_ACCOUNT_FIELD},
    },
};

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let proxy = Proxy::check(name, &object.spec, &mut verdict.faults);
    let old = Proxy::check(name, request.old.map_or(&Value::Null, |old| &old.spec), &mut Faults::default());
    if let Some(image) = &proxy.image {
        verdict.apply(request.settings.policy.judge_image(IMAGE_FIELD, image));
    }
    // Going back to the default takes no rights. Labels and annotations can bring in a sidecar,
    // and a choice of nodes can be a place behind a firewall.
    let (nodes, old_nodes) = (&proxy.placement, &old.placement);
    let changes = [
        (
            "spec.template.spec.nodeSelector",
            !nodes.node_selector.is_empty() && nodes.node_selector != old_nodes.node_selector,
        ),
        ("spec.template.spec.tolerations", !nodes.tolerations.is_empty() && nodes.tolerations != old_nodes.tolerations),
        ("spec.template.spec.affinity", nodes.affinity.is_some() && nodes.affinity != old_nodes.affinity),
        ("spec.template.spec.topologySpreadConstraints", !nodes.spread.is_empty() && nodes.spread != old_nodes.spread),
        (IMAGE_FIELD, proxy.image.is_some() && proxy.image != old.image),
        (SERVICE_ACCOUNT_FIELD, proxy.service_account.is_some() && proxy.service_account != old.service_account),
        (POOL_FIELD, proxy.node_pool.is_some() && proxy.node_pool != old.node_pool),
        (LABELS_FIELD, !proxy.labels.is_empty() && proxy.labels != old.labels),
        (ANNOTATIONS_FIELD, !proxy.annotations.is_empty() && proxy.annotations != old.annotations),
    ];
    verdict.privileged = changes.into_iter().filter_map(|(field, changed)| changed.then_some(field)).collect();
}
