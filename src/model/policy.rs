//! Which destinations and images may be used.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    destination::{Destination, Host, Resolution},
    fault::{Cause, Fault, quote},
    guard,
    image::{Image, ImagePrefix},
    rule::{self, Rule},
    session_rules::SESSIONS_FIELD,
};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    /// `warn` turns the refusals of this section's rules and limits into warnings. Defaults to `enforce`.
    pub mode: Mode,
    /// Refuses loopback, link-local, unspecified, multicast and cloud metadata destinations,
    /// whatever the mode. Defaults to true.
    pub built_in_deny: bool,
    /// `deny` refuses the Tunnels of a namespace to which no allow rule applies. Defaults to `allow`.
    pub default: DefaultVerdict,
    /// Where any of these apply to a namespace, its Tunnels must match one of them.
    pub allow: Vec<Rule>,
    /// Tunnels that match one of these are refused, whatever `allow` says.
    pub deny: Vec<Rule>,
    /// Tunnels that match one of these are refused unless they require Sessions, whatever the mode.
    pub require_sessions: Vec<Rule>,
    /// If given, an image that a user names must be in one of these registries or repositories.
    pub image_prefixes: Vec<ImagePrefix>,
    /// The most Tunnels that admission lets a namespace create. Defaults to no limit.
    pub max_tunnels_per_namespace: Option<usize>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            built_in_deny: true,
            default: DefaultVerdict::Allow,
            allow: Vec::new(),
            deny: Vec::new(),
            require_sessions: Vec::new(),
            image_prefixes: Vec::new(),
            max_tunnels_per_namespace: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Warn,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DefaultVerdict {
    Allow,
    Deny,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub fault: Fault,
    /// False under `mode: warn`.
    pub enforced: bool,
}

/// A destination, with all that decides whether a Tunnel may lead there.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub namespace: &'a str,
    pub destination: &'a Destination,
    pub resolution: Option<&'a Resolution>,
    /// The Proxy's `allowedDestinations`, if it has any.
    pub proxy_allows: Option<&'a [Rule]>,
}

impl Policy {
    /// The first rule that a Tunnel breaks. Some rules are for Tunnels alone.
    pub fn judge_tunnel(&self, attempt: Attempt<'_>, requires_sessions: bool) -> Option<Violation> {
        let violation = self.judge(attempt);
        if violation.as_ref().is_some_and(|violation| violation.enforced) {
            return violation;
        }
        if !requires_sessions && let Some((index, rule, subject)) = first_match(&self.require_sessions, attempt) {
            let rule = title(rule, "requireSessions", index);
            let port = attempt.destination.port;
            let message = format!("must be true, as rule {rule} requires Sessions for port {port} of {subject}");
            return Some(Violation { fault: Fault::new(Cause::Forbidden, SESSIONS_FIELD, message), enforced: true });
        }
        let is_covered = self.allow.iter().any(|rule| rule.applies_in(attempt.namespace));
        violation.or_else(|| {
            let message = format!("no allow rule applies to this namespace, and policy.default is deny; {ASK}");
            (self.default == DefaultVerdict::Deny && !is_covered).then(|| self.violation("metadata.namespace", message))
        })
    }

    /// The first rule that `attempt` breaks. Those that are always enforced come first.
    pub fn judge(&self, attempt: Attempt<'_>) -> Option<Violation> {
        let Attempt { namespace, destination, resolution, proxy_allows } = attempt;
        let always = |message| Violation { fault: Fault::new(Cause::Forbidden, "spec.host", message), enforced: true };

        if self.built_in_deny
            && let Some((subject, what)) = find(attempt, guard::forbidden_name, guard::forbidden_address)
        {
            return Some(always(format!("{subject} is {what}, which the built-in rule denies; use another host")));
        }
        if proxy_allows.is_some_and(|rules| !rule::allows(rules.iter(), destination, resolution)) {
            let subject = describe(attempt);
            return Some(always(format!(
                "{subject} is not in the Proxy's spec.allowedDestinations; add it there or use another Proxy"
            )));
        }
        if let Some((index, rule, subject)) = first_match(&self.deny, attempt) {
            let field = if rule.hosts.is_empty() && rule.cidrs.is_empty() { "spec.port" } else { "spec.host" };
            let rule = title(rule, "deny", index);
            let port = destination.port;
            return Some(self.violation(field, format!("rule {rule} denies port {port} of {subject}; {ASK}")));
        }
        let allow = self.allow.iter().enumerate().filter(|(_, rule)| rule.applies_in(namespace));
        if allow.clone().next().is_some() && !rule::allows(allow.clone().map(|(_, rule)| rule), destination, resolution)
        {
            let titles = allow.map(|(index, rule)| title(rule, "allow", index)).collect::<Vec<_>>().join(", ");
            let subject = describe(attempt);
            return Some(self.violation("spec.host", format!("no allow rule ({titles}) covers {subject}; {ASK}")));
        }
        None
    }

    pub fn judge_image(&self, field: &str, image: &Image) -> Option<Violation> {
        if self.image_prefixes.is_empty() || self.image_prefixes.iter().any(|prefix| prefix.covers(image)) {
            return None;
        }
        let prefixes = self.image_prefixes.iter().map(ImagePrefix::as_str).collect::<Vec<_>>().join(", ");
        Some(self.violation(field, format!("is outside policy.imagePrefixes; use an image from {prefixes}")))
    }

    /// Whether a namespace that has `existing()` Tunnels may create one more.
    pub fn judge_tunnel_count(&self, existing: impl FnOnce() -> usize) -> Option<Violation> {
        let max = self.max_tunnels_per_namespace.filter(|max| existing() >= *max)?;
        let message = format!("is at its policy.maxTunnelsPerNamespace of {max}; delete a Tunnel first");
        Some(self.violation("metadata.namespace", message))
    }

    fn violation(&self, field: &str, message: String) -> Violation {
        Violation { fault: Fault::new(Cause::Forbidden, field, message), enforced: self.mode == Mode::Enforce }
    }
}

const ASK: &str = "ask whoever runs Tollgate";

fn title(rule: &Rule, list: &str, index: usize) -> String {
    rule.name.as_deref().map_or_else(|| format!("policy.{list}[{index}]"), quote)
}

/// The first of `rules` that covers the destination, with its place and with what it matched.
fn first_match<'a>(rules: &'a [Rule], attempt: Attempt<'_>) -> Option<(usize, &'a Rule, String)> {
    let applies = |rule: &Rule| rule.applies_in(attempt.namespace) && rule.covers_port(attempt.destination.port);
    rules.iter().enumerate().filter(|(_, rule)| applies(rule)).find_map(|(index, rule)| {
        let found =
            find(attempt, |name| rule.covers_name(name).then_some(()), |ip| rule.covers_address(ip).then_some(()));
        found.map(|(subject, ())| (index, rule, subject))
    })
}

fn describe(Attempt { destination, resolution, .. }: Attempt<'_>) -> String {
    match resolution {
        Some(Resolution { addresses, .. }) => format!("{destination} (resolved to {addresses:?})"),
        None => destination.to_string(),
    }
}

/// The first of the destination's names and addresses that a test picks out, worded for a message.
fn find<T>(
    attempt: Attempt<'_>,
    by_name: impl Fn(&str) -> Option<T>,
    by_address: impl Fn(std::net::IpAddr) -> Option<T>,
) -> Option<(String, T)> {
    let name = match &attempt.destination.host {
        Host::Address(address) => return by_address(*address).map(|found| (address.to_string(), found)),
        Host::Name(name) => name,
    };
    if let Some(found) = by_name(name) {
        return Some((name.clone(), found));
    }
    let resolution = attempt.resolution?;
    let resolved = |to: &dyn std::fmt::Display, found| (format!("{name} (resolved to {to})"), found);
    by_name(&resolution.name).map(|found| resolved(&resolution.name, found)).or_else(|| {
        resolution.addresses.iter().find_map(|address| by_address(*address).map(|found| resolved(address, found)))
    })
}

#[cfg(test)]
mod tests;
