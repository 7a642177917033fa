//! How a Function is reached from outside, and under which host.

use crate::{
    api::{
        Kind,
        function::{self, Deployer, ExposeType},
    },
    model::{
        domain::Domain,
        fault::{Cause, Fault, Faults},
        names,
        settings::functions::{Functions, Gateway},
    },
};

pub const HOST_FIELD: &str = "spec.expose.host";

pub fn claimed_by(kind: Kind, claimant: &impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Duplicate, HOST_FIELD, format!("is already claimed by {kind} {claimant}; choose another host"))
}

/// What the spec says. The settings fill in the rest, and may change.
#[derive(Clone, Debug, PartialEq)]
pub struct ExposeRequest {
    pub router: Router,
    host: Option<Domain>,
    gateway: Option<Gateway>,
    class: Option<String>,
    tls_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Router {
    HttpRoute,
    Ingress,
    Route,
}

impl Router {
    pub const ALL: [Self; 3] = [Self::HttpRoute, Self::Ingress, Self::Route];

    pub fn kind(self) -> &'static str {
        match self {
            Self::HttpRoute => "HTTPRoute",
            Self::Ingress => "Ingress",
            Self::Route => "Route",
        }
    }
}

/// A Function's claim to a host, in a form that does not depend on the domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    Host(String),
    /// These labels, under whatever the domain is.
    Subdomain(String),
}

impl Claim {
    pub fn host(&self, domain: Option<&Domain>) -> Option<String> {
        match self {
            Self::Host(host) => Some(host.clone()),
            Self::Subdomain(labels) => Some(format!("{labels}.{}", domain?.as_str())),
        }
    }

    /// Every claim that comes to the same host, this one included.
    pub fn equivalents(&self, domain: Option<&Domain>) -> Vec<Self> {
        let other = match self {
            Self::Host(host) => {
                domain.and_then(|domain| domain.subdomain_of(host)).map(|labels| Self::Subdomain(labels.into()))
            }
            Self::Subdomain(_) => self.host(domain).map(Self::Host),
        };
        other.into_iter().chain([self.clone()]).collect()
    }
}

/// All that is needed to render the exposing object.
#[derive(Clone, Debug, PartialEq)]
pub enum Exposure {
    HttpRoute {
        host: String,
        gateway: Gateway,
    },
    Ingress {
        host: String,
        class: Option<String>,
        tls_secret: Option<String>,
    },
    /// Without a host, OpenShift's router puts the Function's unique label under its own domain.
    Route {
        host: Option<String>,
    },
}

impl Exposure {
    pub fn router(&self) -> Router {
        match self {
            Self::HttpRoute { .. } => Router::HttpRoute,
            Self::Ingress { .. } => Router::Ingress,
            Self::Route { .. } => Router::Route,
        }
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::HttpRoute { host, .. } | Self::Ingress { host, .. } => Some(host),
            Self::Route { host } => host.as_deref(),
        }
    }
}

impl ExposeRequest {
    pub(super) fn check(given: function::Expose, deployer: Deployer, faults: &mut Faults) -> Option<Self> {
        let is_bare = given.host.is_none()
            && given.gateway.is_none()
            && given.ingress_class_name.is_none()
            && given.tls_secret_name.is_none();
        let remedy = "use HTTPRoute, Ingress, Route or ClusterLocal";
        let router = match faults.require(
            "spec.expose.type",
            given.type_.or(is_bare.then_some(ExposeType::ClusterLocal)),
            remedy,
        )? {
            ExposeType::ClusterLocal => return None,
            ExposeType::HttpRoute => Router::HttpRoute,
            ExposeType::Ingress => Router::Ingress,
            ExposeType::Route => Router::Route,
        };
        for (field, is_given, needs, type_) in [
            ("gateway", given.gateway.is_some(), Router::HttpRoute, "HTTPRoute"),
            ("ingressClassName", given.ingress_class_name.is_some(), Router::Ingress, "Ingress"),
            ("tlsSecretName", given.tls_secret_name.is_some(), Router::Ingress, "Ingress"),
        ] {
            if is_given && router != needs {
                faults.add(
                    Cause::Invalid,
                    format!("spec.expose.{field}"),
                    format!("applies only to type {type_}; remove it"),
                );
            }
        }
        if deployer == Deployer::Keda && given.tls_secret_name.is_some() {
            let message =
                "would name a Secret in KEDA's namespace, where the Ingress goes; remove it, or use deployer: raw";
            faults.add(Cause::Forbidden, "spec.expose.tlsSecretName", message);
        }
        Some(Self {
            router,
            host: given.host.filter(|host| !host.is_empty()).and_then(|host| faults.check(HOST_FIELD, host.try_into())),
            gateway: given.gateway.and_then(|given| gateway(given, faults)),
            class: names::optional("spec.expose.ingressClassName", given.ingress_class_name, faults),
            tls_secret: names::optional("spec.expose.tlsSecretName", given.tls_secret_name, faults),
        })
    }

    pub fn names_a_host(&self) -> bool {
        self.host.is_some()
    }

    /// The field that names another Gateway or class than the settings do, with that setting.
    pub fn own_router(&self, settings: &Functions) -> Option<(&'static str, &'static str)> {
        let place = |gateway: &Gateway| (gateway.name.clone(), gateway.namespace.clone());
        if self.gateway.is_some() && self.gateway.as_ref().map(place) != settings.gateway.as_ref().map(place) {
            return Some(("spec.expose.gateway", "functions.gateway"));
        }
        let is_own =
            self.class.is_some() && self.class.as_ref() != settings.ingress_class_name.as_ref().map(|name| &name.0);
        is_own.then_some(("spec.expose.ingressClassName", "functions.ingressClassName"))
    }

    /// `single_label` is the setting of that name.
    pub fn claim(&self, namespace: &str, name: &str, single_label: bool) -> Claim {
        match (&self.host, single_label || self.router == Router::Route) {
            (Some(host), _) => Claim::Host(host.as_str().into()),
            // A wildcard certificate covers one label only.
            (None, true) => Claim::Subdomain(names::unique_label(namespace, name)),
            (None, false) => Claim::Subdomain(format!("{name}.{namespace}")),
        }
    }

    /// Completes the spec from the settings, or records what is missing or not allowed.
    pub fn resolve(&self, namespace: &str, name: &str, settings: &Functions, faults: &mut Faults) -> Option<Exposure> {
        if let Some(problem) = self.host.as_ref().and_then(|host| settings.refuse_host(host, namespace)) {
            faults.add(Cause::Forbidden, HOST_FIELD, problem);
            return None;
        }
        let host = self.claim(namespace, name, settings.single_label_hosts).host(settings.domain.as_ref());
        let mut required_host =
            || faults.require(HOST_FIELD, host.clone(), "the settings have no functions.domain to make one from");
        Some(match self.router {
            Router::Route => Exposure::Route { host },
            Router::Ingress => Exposure::Ingress {
                host: required_host()?,
                class: self.class.clone().or_else(|| settings.ingress_class_name.clone().map(|name| name.0)),
                tls_secret: self.tls_secret.clone(),
            },
            Router::HttpRoute => {
                let host = required_host();
                let gateway = self.gateway.as_ref().or(settings.gateway.as_ref());
                let mut gateway =
                    faults.require("spec.expose.gateway", gateway, "the settings have no functions.gateway")?.clone();
                gateway.namespace.get_or_insert_with(|| names::Name(namespace.into()));
                Exposure::HttpRoute { host: host?, gateway }
            }
        })
    }
}

fn gateway(given: function::Gateway, faults: &mut Faults) -> Option<Gateway> {
    let name =
        faults.require("spec.expose.gateway.name", given.name.filter(|name| !name.is_empty()), "name the Gateway");
    given
        .namespace
        .as_deref()
        .map(|namespace| faults.check("spec.expose.gateway.namespace", names::namespace(namespace)));
    let mut checked =
        |field: &str, name| names::optional(&format!("spec.expose.gateway.{field}"), name, faults).map(names::Name);
    let namespace = checked("namespace", given.namespace);
    let section_name = checked("sectionName", given.section_name);
    Some(Gateway { name: checked("name", name)?, namespace, section_name })
}
