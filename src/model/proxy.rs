use std::{ops::RangeInclusive, time::Duration};

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use serde_json::Value;

use super::{
    fault::{Cause, Faults},
    input::decode::decode,
    names,
    pod::{
        image::Image,
        native::native_list,
        placement::Placement,
        resources::{Resources, check_pod_metadata, pull_secrets},
    },
    policy::rule::Rule,
    settings::Envoy,
    sign_in::Login,
    span::Span,
};
use crate::api::{
    Map,
    pod::Native,
    proxy::{Destinations, ProxySpec},
};

pub const DEFAULT_REPLICAS: i32 = 1;
/// Every pod is nudged and asked after each change, so a slip of the keyboard should not make thousands.
const MAX_REPLICAS: i32 = 100;

/// A longer one would hold up the draining of a node.
pub const DRAIN_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

/// What one ConfigMap holds with room to spare, and what the default memory limit is sized for.
pub const MAX_TUNNELS: usize = 1000;

/// Envoy serves readiness and statistics here, and nothing else of its admin interface.
pub const ADMIN_PORT: u16 = 9901;

/// Tollgate alone can connect here, to stop a pod that cannot be given a new configuration.
pub const CONTROL_PORT: u16 = 9902;

pub const IMAGE_FIELD: &str = "spec.template.spec.envoy.image";
const SERVICE_ACCOUNT_FIELD: &str = "spec.template.spec.serviceAccountName";
const LABELS_FIELD: &str = "spec.template.metadata.labels";
const ANNOTATIONS_FIELD: &str = "spec.template.metadata.annotations";
pub const POOL_FIELD: &str = "spec.nodePool";
const POD: &str = "spec.template.spec";
const ALLOW_FROM: &str = "spec.allowFrom";
const ALLOWED: &str = "spec.allowedDestinations";

/// What a Proxy asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub replicas: i32,
    pub image: Option<Image>,
    pub resources: Option<Resources>,
    pub image_pull_secrets: Vec<String>,
    pub service_account: Option<String>,
    pub labels: Map,
    pub annotations: Map,
    pub placement: Placement,
    pub node_pool: Option<String>,
    pub drain: Option<Duration>,
    /// Empty if it has a fault, so a mistake never opens the Proxy.
    pub allow_from: Option<Vec<NetworkPolicyPeer>>,
    /// `None` narrows nothing. A rule with a fault is left out, so a mistake never widens the list.
    pub allowed_destinations: Option<Vec<Rule>>,
    pub logins: Vec<Login>,
}

/// The TLS server name of a Proxy's control port. The address of a pod that is gone can be another Proxy's.
pub fn control_name(namespace: &str, proxy: &str) -> String {
    format!("c{}.invalid", names::hex_digest(format!("{namespace}/{proxy}")))
}

impl Proxy {
    /// `None` for Tollgate's default.
    pub fn envoy_image<'a>(&'a self, settings: &'a Envoy) -> Option<&'a Image> {
        self.image.as_ref().or(settings.image.as_ref())
    }

    /// Records every fault. Pods may be made from the value only if there was none.
    pub fn check(name: &str, spec: &Value, faults: &mut Faults) -> Self {
        faults.check("metadata.name", names::label_sized_name(name));
        let spec: ProxySpec = decode("spec", spec, faults);

        let replicas = spec.replicas.unwrap_or(DEFAULT_REPLICAS);
        if !(0..=MAX_REPLICAS).contains(&replicas) {
            faults.add(Cause::Invalid, "spec.replicas", format!("{replicas} is out of range; use 0 to {MAX_REPLICAS}"));
        }

        let template = spec.template.unwrap_or_default();
        let metadata = template.metadata.unwrap_or_default();
        let mut pod = template.spec.unwrap_or_default();
        let labels = metadata.labels.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        check_pod_metadata(LABELS_FIELD, &labels, ANNOTATIONS_FIELD, &annotations, faults);
        let placement = Placement::check(POD, &mut pod, faults);
        let envoy = pod.envoy.unwrap_or_default();
        let image = envoy.image.filter(|image| !image.is_empty());
        let image: Option<Image> = image.and_then(|image| faults.check(IMAGE_FIELD, image.try_into()));
        image.as_ref().map(|image| faults.check(IMAGE_FIELD, image.check_envoy_version()));

        Self {
            replicas,
            image,
            resources: envoy.resources.map(|given| Resources::check(&format!("{POD}.envoy.resources"), given, faults)),
            image_pull_secrets: pull_secrets(&format!("{POD}.imagePullSecrets"), pod.image_pull_secrets, faults),
            service_account: names::optional(SERVICE_ACCOUNT_FIELD, pod.service_account_name, faults),
            labels,
            annotations,
            placement,
            node_pool: names::optional(POOL_FIELD, spec.node_pool, faults),
            drain: Span::check("spec.drainTimeout", spec.drain_timeout, DRAIN_TIMEOUTS, faults),
            allow_from: peers(spec.allow_from, faults),
            allowed_destinations: allowed_destinations(spec.allowed_destinations, faults),
            logins: Login::check_all(spec.logins.unwrap_or_default(), faults),
        }
    }
}

fn peers(given: Option<Vec<Native>>, faults: &mut Faults) -> Option<Vec<NetworkPolicyPeer>> {
    let is_given = given.is_some();
    let peers: Vec<NetworkPolicyPeer> = native_list(ALLOW_FROM, given, faults);
    for (index, peer) in peers.iter().enumerate() {
        let field = format!("{ALLOW_FROM}[{index}]");
        if peer.ip_block.is_some() == (peer.pod_selector.is_some() || peer.namespace_selector.is_some())
            && !faults.touches(&field)
        {
            faults.add(Cause::Invalid, field, "needs either an ipBlock, or a podSelector or namespaceSelector");
        }
    }
    if faults.touches(ALLOW_FROM) { Some(Vec::new()) } else { is_given.then_some(peers) }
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
        let hosts = faults.convert(&format!("{field}.hosts"), given.hosts);
        let cidrs = faults.convert(&format!("{field}.cidrs"), given.cidrs);
        let ports = faults.convert(&format!("{field}.ports"), given.ports);
        let rule = Rule { hosts: hosts?, cidrs: cidrs?, ports: ports?, ..Rule::default() };
        if rule.is_unbounded() && !faults.touches(&field) {
            faults.add(Cause::Required, &field, Rule::UNBOUNDED);
        }
        (!faults.touches(&field)).then_some(rule)
    });
    Some(rules.collect())
}
