//! A set of destinations, as the settings and a Proxy's `allowedDestinations` describe one.

use std::{net::IpAddr, ops::RangeInclusive};

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use super::guard::embedded_ipv4;
use crate::{
    api::{pod::Amount, tunnel::Requirement},
    model::{
        destination::{Destination, Host, Resolution, tcp_port},
        fault::quote,
        session::rules::Requirements,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Warn,
}

/// Any of the hosts or ranges, on any of the ports. What is left empty matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// What a refusal calls the rule. Defaults to its place in the file.
    pub name: Option<String>,
    /// `warn` tries this rule alone: it refuses and allows nothing, and warns of what it would refuse.
    /// Defaults to `policy.mode`, and under `requireSessions` to `enforce`.
    pub mode: Option<Mode>,
    /// The namespaces that the rule applies in, in which `*` stands for any characters. Defaults to all.
    pub namespaces: Vec<NamespacePattern>,
    /// Host names, in which `*` stands for any characters, dots included.
    pub hosts: Vec<HostPattern>,
    /// Address ranges or single addresses. A name matches by what it resolves to.
    pub cidrs: Vec<Cidr>,
    /// Ports, or ranges such as `5432-5439`. Defaults to all.
    pub ports: Vec<Ports>,
    /// Only under `requireSessions`: `required` makes everyone wait for another person's approval, whatever the Tunnel says.
    pub approval: Option<Requirement>,
    /// Only under `requireSessions`: `required` refuses a Session without a reason.
    pub reason: Option<Requirement>,
}

impl Rule {
    pub const UNBOUNDED: &str = "would allow everything; give hosts, cidrs or ports";

    /// True if the rule has no hosts, ranges or ports.
    pub fn is_unbounded(&self) -> bool {
        self.covers_any_host() && self.ports.is_empty()
    }

    pub fn requirements(&self) -> Requirements {
        Requirements::new(self.approval, self.reason)
    }

    pub fn applies_in(&self, namespace: &str) -> bool {
        NamespacePattern::any_or_none(&self.namespaces, namespace)
    }

    pub fn covers_port(&self, port: u16) -> bool {
        self.ports.is_empty() || self.ports.iter().any(|ports| ports.0.contains(&port))
    }

    fn covers_any_host(&self) -> bool {
        self.hosts.is_empty() && self.cidrs.is_empty()
    }

    pub fn covers_name(&self, name: &str) -> bool {
        self.covers_any_host() || self.hosts.iter().any(|pattern| pattern.0.matches(name))
    }

    pub fn covers_address(&self, address: IpAddr) -> bool {
        let forms = [Some(address), embedded_ipv4(address)];
        self.covers_any_host() || self.cidrs.iter().any(|cidr| forms.iter().flatten().any(|form| cidr.0.contains(form)))
    }
}

/// Whether `rules`, taken together as an allow-list, let `destination` through.
///
/// A name that only a range could allow passes until it has been resolved.
pub fn allows<'a>(
    rules: impl Iterator<Item = &'a Rule> + Clone,
    destination: &Destination,
    resolution: Option<&Resolution>,
) -> bool {
    let rules = rules.filter(|rule| rule.covers_port(destination.port));
    let covered = |address: &IpAddr| rules.clone().any(|rule| rule.covers_address(*address));
    match (&destination.host, resolution) {
        (Host::Address(address), _) => covered(address),
        (Host::Name(name), _) if rules.clone().any(|rule| rule.covers_name(name)) => true,
        (Host::Name(_), Some(resolution)) => resolution.addresses.iter().all(covered),
        (Host::Name(_), None) => rules.clone().any(|rule| !rule.cidrs.is_empty()),
    }
}

/// The ranges that `rules`, taken together as an allow-list, confine a name to. `None` if they allow the name itself.
pub fn allowed_ranges<'a>(
    rules: impl Iterator<Item = &'a Rule> + Clone,
    destination: &Destination,
) -> Option<Vec<IpNet>> {
    let rules = rules.filter(|rule| rule.covers_port(destination.port));
    let allows_name = matches!(&destination.host, Host::Name(name) if rules.clone().any(|rule| rule.covers_name(name)));
    (!allows_name).then(|| rules.flat_map(|rule| &rule.cidrs).map(|cidr| cidr.0).collect())
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HostPattern(#[schemars(with = "String")] WildMatch);

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        // Normalised as hosts are, with a stand-in that the host parser accepts in any position.
        const STAR: &str = "w_i_l_d";
        match Host::parse(&typed.replace('*', STAR)) {
            Ok(Host::Address(_)) => Err("is an address; list it under cidrs".into()),
            Ok(Host::Name(_))
                if typed.chars().all(|c| "0123456789.*".contains(c)) && typed.contains(char::is_numeric) =>
            {
                Err("would match no address; list a range under cidrs".into())
            }
            Ok(Host::Name(name)) if !name.split('.').any(|label| label.starts_with("xn--") && label.contains(STAR)) => {
                Ok(Self(WildMatch::new(&name.replace(STAR, "*"))))
            }
            _ => Err("is not a host pattern; write a name such as *.example.com, without scheme or port".into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct NamespacePattern(#[schemars(with = "String")] WildMatch);

impl NamespacePattern {
    /// Whether `namespace` matches one of `patterns`, or there are none.
    pub fn any_or_none(patterns: &[Self], namespace: &str) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.0.matches(namespace))
    }
}

impl TryFrom<String> for NamespacePattern {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        crate::model::names::namespace(&typed.replace('*', "x")).map(|()| Self(WildMatch::new(&typed)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Cidr(#[schemars(with = "String")] pub IpNet);

impl TryFrom<String> for Cidr {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let text = typed.trim();
        let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let range = range.map_err(|_| format!("{} is not an address range; write one like 10.0.0.0/8", quote(text)))?;
        // Hosts lose their IPv4-mapped spelling, so ranges must too.
        let unmapped = match (range.addr().to_canonical(), range) {
            (IpAddr::V4(address), IpNet::V6(range)) => {
                range.prefix_len().checked_sub(96).and_then(|length| Ipv4Net::new(address, length).ok())
            }
            _ => None,
        };
        Ok(Self(unmapped.map_or(range, IpNet::V4).trunc()))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Amount")]
pub struct Ports(RangeInclusive<u16>);

impl TryFrom<Amount> for Ports {
    type Error = String;

    fn try_from(Amount(typed): Amount) -> Result<Self, String> {
        let text = match typed {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        let port = |text: &str| tcp_port(text.trim().parse().ok()?).ok();
        match (port(first), port(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self(first..=last)),
            _ => Err(format!("{} is not a port or a range; write 5432 or 5432-5439", quote(&text))),
        }
    }
}
