use serde_json::Value;

use super::{
    decode::decode,
    fault::{Cause, Faults},
    image::Image,
    names,
    resources::{Resources, pull_secrets},
    rule::Rule,
};
use crate::api::{
    Map,
    proxy::{Destinations, ProxySpec},
};

pub const DEFAULT_REPLICAS: i32 = 1;
/// Every pod is nudged and asked after each change, so a slip of the keyboard should not make thousands.
const MAX_REPLICAS: i32 = 100;

/// What one ConfigMap holds with room to spare, and what the default memory limit is sized for.
pub const MAX_TUNNELS: usize = 1000;

pub const IMAGE_FIELD: &str = "spec.template.spec.envoy.image";
const POD: &str = "spec.template.spec";
const ALLOWED: &str = "spec.allowedDestinations";

/// What a Proxy asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub replicas: i32,
    pub image: Option<Image>,
    pub resources: Option<Resources>,
    pub image_pull_secrets: Vec<String>,
    pub node_selector: Map,
    /// `None` narrows nothing. A rule with a fault is left out, so a mistake never widens the list.
    pub allowed_destinations: Option<Vec<Rule>>,
}

impl Proxy {
    /// Records every fault. Pods may be made from the value only if there was none.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Self {
        faults.check("metadata.name", names::label_sized_name(name));
        let spec: ProxySpec = decode("spec", spec, faults);

        let replicas = spec.replicas.unwrap_or(DEFAULT_REPLICAS);
        if !(0..=MAX_REPLICAS).contains(&replicas) {
            faults.add(Cause::Invalid, "spec.replicas", format!("{replicas} is out of range; use 0 to {MAX_REPLICAS}"));
        }

        let pod = spec.template.and_then(|template| template.spec).unwrap_or_default();
        let envoy = pod.envoy.unwrap_or_default();
        let node_selector = pod.node_selector.unwrap_or_default();
        names::check_labels(&format!("{POD}.nodeSelector"), &node_selector, faults);

        Self {
            replicas,
            image: envoy
                .image
                .filter(|image| !image.is_empty())
                .and_then(|image| faults.check(IMAGE_FIELD, image.try_into())),
            resources: envoy.resources.map(|given| Resources::check(&format!("{POD}.envoy.resources"), given, faults)),
            image_pull_secrets: pull_secrets(&format!("{POD}.imagePullSecrets"), pod.image_pull_secrets, faults),
            node_selector,
            allowed_destinations: allowed_destinations(spec.allowed_destinations, faults),
        }
    }
}

fn allowed_destinations(given: Option<Vec<Destinations>>, faults: &mut Faults) -> Option<Vec<Rule>> {
    let Some(given) = given else { return faults.touches(ALLOWED).then(Vec::new) };
    if given.is_empty() {
        faults.add(
            Cause::Required,
            ALLOWED,
            "is empty, which could mean all or nothing; add a destination, or remove the field",
        );
    }
    let rules = given.into_iter().enumerate().filter_map(|(index, given)| {
        let field = format!("{ALLOWED}[{index}]");
        let hosts = convert(&format!("{field}.hosts"), given.hosts, faults);
        let cidrs = convert(&format!("{field}.cidrs"), given.cidrs, faults);
        let ports = convert(&format!("{field}.ports"), given.ports, faults);
        let rule = Rule { hosts: hosts?, cidrs: cidrs?, ports: ports?, ..Rule::default() };
        if rule.is_unbounded() && !faults.touches(&field) {
            faults.add(Cause::Required, &field, Rule::UNBOUNDED);
        }
        (!faults.touches(&field)).then_some(rule)
    });
    Some(rules.collect())
}

/// Every item converted, or `None` with each failure recorded.
pub fn convert<T, U: TryFrom<T, Error = String>>(
    field: &str,
    given: Option<Vec<T>>,
    faults: &mut Faults,
) -> Option<Vec<U>> {
    let items = given.into_iter().flatten().enumerate();
    let checked: Vec<_> =
        items.map(|(index, item)| faults.check(format!("{field}[{index}]"), item.try_into())).collect();
    checked.into_iter().collect()
}
