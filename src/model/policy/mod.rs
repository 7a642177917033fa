//! Which destinations and images may be used.

pub mod address_filter;
pub(super) mod guard;
pub mod rule;

use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    address_filter::AddressFilter,
    rule::{Mode, Rule},
};
use super::{
    destination::{Destination, Host, Resolution},
    fault::{Cause, Fault, quote},
    pod::{
        image::{Image, ImagePrefix},
        quantity::Bytes,
    },
    session::rules::{Requirements, SESSIONS_FIELD},
};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    /// `warn` turns the refusals of this section's rules and limits into warnings, but for a rule with a `mode` of its own.
    /// Defaults to `enforce`.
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
    /// Tunnels that match one of these are refused unless they require Sessions, whatever `policy.mode` says.
    /// A rule with `hosts` needs `cidrs` too.
    pub require_sessions: Vec<Rule>,
    /// If given, an image that a user names must be in one of these registries or repositories.
    pub image_prefixes: Vec<ImagePrefix>,
    /// The most Tunnels that admission lets a namespace create. Defaults to no limit.
    pub max_tunnels_per_namespace: Option<usize>,
    /// How much of each replica's memory a namespace's objects may take, whatever the mode. Past it, admission refuses
    /// new objects and larger ones. Defaults to 32Mi, which is about 7,000 Tunnels.
    pub max_memory_per_namespace: Bytes,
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
            max_memory_per_namespace: Bytes(32 << 20),
        }
    }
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

/// A destination is judged by the enforced rules first, so that a rule under `mode: warn` can hide no refusal.
#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Enforced,
    All,
}

impl Counted {
    fn includes(self, mode: Mode) -> bool {
        self == Self::All || mode == Mode::Enforce
    }

    /// The rules that count in `namespace`, each with its place. `default` is the mode of one that has none.
    fn rules<'a>(
        self,
        rules: &'a [Rule],
        default: Mode,
        namespace: &'a str,
    ) -> impl Iterator<Item = (usize, &'a Rule)> + Clone {
        let counts = move |rule: &Rule| self.includes(rule.mode.unwrap_or(default)) && rule.applies_in(namespace);
        rules.iter().enumerate().filter(move |(_, rule)| counts(rule))
    }

    fn first_violation(fault: impl Fn(Self) -> Option<Fault>) -> Option<Violation> {
        let violation = |counted| Some(Violation { fault: fault(counted)?, enforced: counted == Self::Enforced });
        violation(Self::Enforced).or_else(|| violation(Self::All))
    }
}

impl Policy {
    /// The first rule that a Tunnel breaks. Some rules are for Tunnels alone.
    pub fn judge_tunnel(&self, attempt: Attempt<'_>, requires_sessions: bool) -> Option<Violation> {
        Counted::first_violation(|counted| {
            self.destination_fault(attempt, counted)
                .or_else(|| self.sessions_fault(attempt, counted).filter(|_| !requires_sessions))
                .or_else(|| self.namespace_fault(attempt.namespace, counted))
        })
    }

    /// The first rule that `attempt` breaks.
    pub fn judge(&self, attempt: Attempt<'_>) -> Option<Violation> {
        Counted::first_violation(|counted| self.destination_fault(attempt, counted))
    }

    /// What the enforced rules ask of the Sessions to a destination.
    pub fn requirements(&self, attempt: Attempt<'_>) -> Requirements {
        let rules = Counted::Enforced.rules(&self.require_sessions, Mode::Enforce, attempt.namespace);
        let matching = rules.filter(|rule| first_match([*rule].into_iter(), attempt).is_some());
        matching.fold(Requirements::default(), |all, (_, rule)| all.and(rule.requirements()))
    }

    /// What the enforced rules let a Tunnel's name resolve to. `sessions` is what its Sessions meet, if it requires any.
    pub fn address_filter(&self, attempt: Attempt<'_>, sessions: Option<Requirements>) -> AddressFilter {
        let Attempt { namespace, destination, proxy_allows, .. } = attempt;
        let enforced = |rules, default| Counted::Enforced.rules(rules, default, namespace).map(|(_, rule)| rule);
        let need_sessions = enforced(&self.require_sessions, Mode::Enforce)
            .filter(|rule| !sessions.is_some_and(|met| met.include(rule.requirements())));
        let denying =
            enforced(&self.deny, self.mode).chain(need_sessions).filter(|rule| rule.covers_port(destination.port));
        let built_in = guard::forbidden_ranges().filter(|_| self.built_in_deny);
        let denied = denying.flat_map(|rule| &rule.cidrs).map(|cidr| cidr.0).chain(built_in);

        let allow = enforced(&self.allow, self.mode);
        let by_policy = allow.clone().next().and_then(|_| rule::allowed_ranges(allow, destination));
        let by_proxy = proxy_allows.and_then(|rules| rule::allowed_ranges(rules.iter(), destination));
        AddressFilter::new(by_policy.into_iter().chain(by_proxy), denied.collect())
    }

    fn destination_fault(&self, attempt: Attempt<'_>, counted: Counted) -> Option<Fault> {
        let Attempt { namespace, destination, resolution, proxy_allows } = attempt;
        let forbidden = |field, message| Some(Fault::new(Cause::Forbidden, field, message));

        if self.built_in_deny
            && let Some((subject, what)) = find(attempt, guard::forbidden_name, guard::forbidden_address)
        {
            return forbidden(
                "spec.host",
                format!("{subject} is {what}, which the built-in rule denies; use another host"),
            );
        }
        if proxy_allows.is_some_and(|rules| !rule::allows(rules.iter(), destination, resolution)) {
            let subject = describe(attempt);
            return forbidden(
                "spec.host",
                format!("{subject} is not in the Proxy's spec.allowedDestinations; add it there or use another Proxy"),
            );
        }
        if let Some((index, rule, subject)) = first_match(counted.rules(&self.deny, self.mode, namespace), attempt) {
            let field = if rule.hosts.is_empty() && rule.cidrs.is_empty() { "spec.port" } else { "spec.host" };
            let rule = title(rule, "deny", index);
            return forbidden(field, format!("rule {rule} denies port {} of {subject}; {ASK}", destination.port));
        }
        let allow = counted.rules(&self.allow, self.mode, namespace);
        if allow.clone().next().is_some() && !rule::allows(allow.clone().map(|(_, rule)| rule), destination, resolution)
        {
            let titles = allow.map(|(index, rule)| title(rule, "allow", index)).collect::<Vec<_>>().join(", ");
            return forbidden("spec.host", format!("no allow rule ({titles}) covers {}; {ASK}", describe(attempt)));
        }
        None
    }

    fn sessions_fault(&self, attempt: Attempt<'_>, counted: Counted) -> Option<Fault> {
        let (index, rule, subject) =
            first_match(counted.rules(&self.require_sessions, Mode::Enforce, attempt.namespace), attempt)?;
        let rule = title(rule, "requireSessions", index);
        let port = attempt.destination.port;
        let message = format!("must be true, as rule {rule} requires Sessions for port {port} of {subject}");
        Some(Fault::new(Cause::Forbidden, SESSIONS_FIELD, message))
    }

    fn namespace_fault(&self, namespace: &str, counted: Counted) -> Option<Fault> {
        let is_denied = self.default == DefaultVerdict::Deny
            && counted.includes(self.mode)
            && counted.rules(&self.allow, self.mode, namespace).next().is_none();
        is_denied.then(|| {
            let message = format!("no allow rule applies to this namespace, and policy.default is deny; {ASK}");
            Fault::new(Cause::Forbidden, "metadata.namespace", message)
        })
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
fn first_match<'a>(
    rules: impl Iterator<Item = (usize, &'a Rule)>,
    attempt: Attempt<'_>,
) -> Option<(usize, &'a Rule, String)> {
    rules.filter(|(_, rule)| rule.covers_port(attempt.destination.port)).find_map(|(index, rule)| {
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
