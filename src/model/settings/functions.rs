use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    domain::Domain,
    names::{MAX_LABEL, MAX_SUBDOMAIN, Name},
};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Functions {
    /// A Function that names no host gets `NAME.NAMESPACE` under this, or with a Route a single label.
    pub domain: Option<Domain>,
    /// Give every such Function the single label `NAME-NAMESPACE-HASH`, which a certificate for `*.DOMAIN` covers.
    /// Changing it moves their URLs. Defaults to false.
    pub single_label_hosts: bool,
    /// If given, a host that a Function names must be one of these or under one.
    pub allowed_domains: Vec<Domain>,
    /// The Gateway of HTTPRoutes that name none.
    pub gateway: Option<Gateway>,
    /// The class of Ingresses that name none.
    pub ingress_class_name: Option<Name>,
    /// Whether the Gateway and the Ingress controller serve HTTPS, which decides the scheme of `status.url`. Defaults to false.
    pub https: bool,
    /// The namespace of KEDA's interceptor. Defaults to `keda`; on OpenShift it is `openshift-keda`.
    pub keda_namespace: Name,
    /// The cluster's DNS domain. Defaults to `cluster.local`.
    pub cluster_domain: Name,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            domain: None,
            single_label_hosts: false,
            allowed_domains: Vec::new(),
            gateway: None,
            ingress_class_name: None,
            https: false,
            keda_namespace: Name("keda".into()),
            cluster_domain: Name("cluster.local".into()),
        }
    }
}

impl Functions {
    pub fn refuse_host(&self, host: &Domain, namespace: &str) -> Option<String> {
        // KEDA's interceptor tells Functions apart by host, so such a name would take another's traffic.
        let name = host.as_str();
        if name.ends_with(".svc") || name.ends_with(&format!(".svc.{}", self.cluster_domain.0)) {
            return Some(format!("{name} is a name inside the cluster; use a public one"));
        }
        let generated_for = self.domain.as_ref().and_then(|domain| domain.subdomain_of(name)?.split_once('.'));
        if let Some((_, other)) = generated_for.filter(|(_, other)| *other != namespace && !other.contains('.')) {
            return Some(format!("{name} is kept for a Function in namespace {other}; choose another host"));
        }
        host.outside(&self.allowed_domains, "functions.allowedDomains")
    }

    pub(super) fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let is_too_long =
            self.domain.as_ref().is_some_and(|domain| domain.as_str().len() > MAX_SUBDOMAIN - 2 * (MAX_LABEL + 1));
        is_too_long
            .then_some(("functions.domain", "leaves no room for a name and a namespace; use at most 125 characters"))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateway's name.
    pub name: Name,
    /// Its namespace. Defaults to the Function's.
    pub namespace: Option<Name>,
    /// One of its listeners. Defaults to all.
    pub section_name: Option<Name>,
}
