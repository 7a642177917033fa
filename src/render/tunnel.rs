//! A Tunnel's Services.

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{Parent, map, unless_empty};
use crate::{
    api::{Kind, keys},
    cloud::ExternalService,
    model::{
        domain::Domain,
        names::{MAX_LABEL, shorten},
        tunnel::transit_port::Grant,
    },
};

/// Where a Tunnel's Services lead.
pub struct Backend<'a> {
    /// The Service's own port.
    pub port: u16,
    pub grant: &'a Grant,
    /// Whether to leave out the pods that ktunnels left.
    pub only_our_pods: bool,
}

impl Backend<'_> {
    fn service_spec(&self, type_: &str) -> ServiceSpec {
        let only_ours = self.only_our_pods.then_some((keys::OWNER_KIND, Kind::Proxy.name()));
        ServiceSpec {
            type_: Some(type_.into()),
            selector: Some(map([(keys::PROXY_SELECTOR, self.grant.proxy.as_str())].into_iter().chain(only_ours))),
            ports: Some(vec![ServicePort {
                name: Some("proxy".into()),
                protocol: Some("TCP".into()),
                port: self.port.into(),
                target_port: Some(IntOrString::Int(self.grant.port.number().into())),
                ..ServicePort::default()
            }]),
            ..ServiceSpec::default()
        }
    }
}

/// The Service that `kubectl port-forward` is pointed at.
pub fn service(parent: &Parent<'_>, backend: &Backend<'_>) -> Service {
    Service { metadata: parent.metadata(parent.name), spec: Some(backend.service_spec("ClusterIP")), status: None }
}

/// The Service that is reached from outside the cluster.
pub fn external_service(
    parent: &Parent<'_>,
    backend: &Backend<'_>,
    hostname: Option<&Domain>,
    cloud: ExternalService,
) -> Service {
    let mut metadata = parent.metadata(&external_name(parent.name));
    let dns = keys::external_dns("hostname", hostname.map(Domain::as_str));
    metadata.annotations.get_or_insert_default().extend(dns.into_iter().chain(cloud.annotations));
    let spec = ServiceSpec {
        load_balancer_class: cloud.load_balancer_class,
        allocate_load_balancer_node_ports: cloud.allocate_node_ports,
        external_traffic_policy: cloud.external_traffic_policy.map(String::from),
        load_balancer_source_ranges: unless_empty(cloud.source_ranges),
        ..backend.service_spec(cloud.type_)
    };
    Service { metadata, spec: Some(spec), status: None }
}

pub fn external_name(tunnel: &str) -> String {
    const SUFFIX: &str = "-external";
    shorten(tunnel, MAX_LABEL - SUFFIX.len()) + SUFFIX
}
