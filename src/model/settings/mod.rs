//! The settings file. Every key is optional, and an unknown one is refused.

pub mod cloud;
pub mod decorators;
pub mod functions;
pub mod notices;
pub mod runtime;
pub mod sessions;

use std::{num::NonZeroU32, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    fault::Faults,
    input::{decode, empty_keys, yaml},
    pod::image::Image,
    policy::{Policy, rule::Rule},
    span::Span,
};

pub const DEFAULT_ENVOY_IMAGE: &str = "docker.io/envoyproxy/envoy:distroless-v1.39.3";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// Which destinations and images may be used.
    pub policy: Policy,
    /// How long Sessions last.
    pub sessions: sessions::SessionSettings,
    /// The HTTP endpoints that are told of Sessions.
    pub notices: Vec<notices::Endpoint>,
    /// Labels and annotations for objects and their children.
    pub decorators: decorators::Decorators,
    /// What every Proxy's pods share.
    pub envoy: Envoy,
    /// Defaults and limits for exposing Functions.
    pub functions: functions::Functions,
    /// Where the cluster runs.
    pub cloud: cloud::Cloud,
    /// Whether Tunnels may be reached from outside the cluster.
    pub expose: cloud::ExposeSettings,
    /// The images that build Functions.
    pub builds: cloud::Builds,
    /// What the pods of Proxies and Functions share.
    pub pods: Pods,
    /// The certificate that Tollgate issues to itself.
    pub certificate: Certificate,
    /// What is watched and how hard it is worked on. A change here needs a restart.
    pub runtime: runtime::Runtime,
    /// The Proxies' scope in a reloaded file, which waits for that restart.
    #[serde(skip)]
    pub next_scope: Option<runtime::Scope>,
}

impl Settings {
    /// Whether the Proxy stays in scope at the next restart. Nothing could end its Sessions after that.
    pub fn will_cover(&self, namespace: &str, proxy: &str) -> bool {
        self.next_scope.as_ref().is_none_or(|scope| scope.covers_name(namespace, proxy))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, yaml::Error> {
        let mut documents = yaml::read(bytes)?.into_iter();
        let Some(mut document) = documents.next() else { return Ok(Self::default()) };
        if let Some(extra) = documents.next() {
            return Err(yaml::Error { line: extra.line(""), message: "starts a second document; use only one".into() });
        }
        let mut empty = Faults::default();
        empty_keys::check_settings(&document.value, &mut empty);
        decode::drop_nulls(&mut document.value);
        let refuse =
            |key: &str, problem: &str| yaml::Error { line: document.line(key), message: format!("{key}: {problem}") };
        if let Some(fault) = empty.iter().next() {
            return Err(refuse(&fault.field, &fault.message));
        }
        let settings: Self = serde_path_to_error::deserialize(&document.value)
            .map_err(|error| refuse(&error.path().to_string(), &error.inner().to_string()))?;
        if let Some(index) = settings.policy.allow.iter().position(Rule::is_unbounded) {
            return Err(refuse(&format!("policy.allow[{index}]"), Rule::UNBOUNDED));
        }
        let has_only_hosts = |rule: &Rule| !rule.hosts.is_empty() && rule.cidrs.is_empty();
        if let Some(index) = settings.policy.require_sessions.iter().position(has_only_hosts) {
            let problem = "has no cidrs, so an address or an alias would get past it; add the hosts' ranges";
            return Err(refuse(&format!("policy.requireSessions[{index}]"), problem));
        }
        for (list, rules) in [("allow", &settings.policy.allow), ("deny", &settings.policy.deny)] {
            if let Some(index) = rules.iter().position(|rule| rule.approval.or(rule.reason).is_some()) {
                let problem = "cannot require an approval or a reason; add a rule under policy.requireSessions";
                return Err(refuse(&format!("policy.{list}[{index}]"), problem));
            }
        }
        if let Some((key, problem)) = notices::contradiction(&settings.notices) {
            return Err(refuse(&key, problem));
        }
        if let Some(Err(problem)) = settings.envoy.image.as_ref().map(Image::check_envoy_version) {
            return Err(refuse("envoy.image", &problem));
        }
        match settings.contradiction() {
            Some((key, problem)) => Err(refuse(key, problem)),
            None => Ok(settings),
        }
    }

    fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        if self.certificate.lifetime.0 < Certificate::MIN_LIFETIME {
            return Some(("certificate.lifetime", "leaves no time to renew; use 30s or more"));
        }
        self.runtime.contradiction().or(self.functions.contradiction()).or(self.sessions.contradiction())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Envoy {
    /// The image of Proxies that name none. Defaults to `docker.io/envoyproxy/envoy:distroless-v1.39.3`.
    pub image: Option<Image>,
    /// Worker threads in each pod. Defaults to 2.
    pub workers: NonZeroU32,
    /// Listen on IPv6 as well as IPv4. Defaults to true where the cluster's Services are IPv6.
    pub ipv6: Option<bool>,
    /// How long the kubelet may take to sync a ConfigMap by itself. Where port 9901 is unreachable,
    /// a Tunnel turns Ready after this long. Defaults to 100s.
    pub unconfirmed_after: Span,
}

impl Default for Envoy {
    fn default() -> Self {
        // The kubelet syncs each pod every 60 s, plus up to half of that as jitter.
        Self {
            image: None,
            workers: const { NonZeroU32::new(2).unwrap() },
            ipv6: None,
            unconfirmed_after: Span::seconds(100),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Certificate {
    /// How long a certificate and its CA last. They are renewed after two thirds of it. Defaults to 365d.
    pub lifetime: Span,
}

impl Certificate {
    const MIN_LIFETIME: Duration = Duration::from_secs(30);
}

impl Default for Certificate {
    fn default() -> Self {
        Self { lifetime: Span::seconds(365 * 24 * 3600) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Pods {
    /// Leave the user and group of pods to the platform, as OpenShift requires. Defaults to false.
    pub platform_assigns_user: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_file_means_the_defaults() {
        for text in ["", "# nothing\n", "{}", "builds:\nenvoy:\n"] {
            assert_eq!(Settings::parse(text.as_bytes()), Ok(Settings::default()), "{text:?}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line_and_key() {
        for (text, expected) in [
            ("envoy: {}\npolcy: {}", "line 2: polcy: unknown field `polcy`"),
            (
                "policy:\n  deny:\n  - cidrs:\n    - 10/33",
                "line 4: policy.deny[0].cidrs[0]: \"10/33\" is not an address range",
            ),
            ("policy:\n  deny: [{hosts: [10.0.0.1]}]", "line 2: policy.deny[0].hosts[0]: is an address"),
            ("policy:\n  deny: [{hosts: [10.0.*]}]", "line 2: policy.deny[0].hosts[0]: would match no address"),
            ("policy:\n  allow: [{ports: [9-1]}]", "line 2: policy.allow[0].ports[0]: \"9-1\" is not a port"),
            ("policy:\n  allow:\n  - name: a", "line 3: policy.allow[0]: would allow everything"),
            ("policy:\n  allow:\n  - hosts:", "line 3: policy.allow[0].hosts: is empty, which would allow every host"),
            ("policy:\n  mode: loud", "line 2: policy.mode: unknown variant `loud`"),
            ("certificate:\n  lifetime: 1s", "line 2: certificate.lifetime: leaves no time"),
            ("runtime:\n  tunnel:\n    scope: {}", "line 3: runtime.tunnel.scope: Tunnels follow their Proxy"),
            (
                "runtime:\n  scope: {fieldSelector: spec.port=1}",
                "line 2: runtime.scope.fieldSelector: \"spec.port=1\" is not",
            ),
            (
                "decorators:\n  rules:\n  - labels: {tollgate.dev/x: z}",
                "line 3: decorators.rules[0].labels.tollgate.dev/x: \"tollgate.dev/x\" is reserved",
            ),
            (
                "decorators:\n  rules:\n  - labels: {a: '${nam}'}",
                "line 3: decorators.rules[0].labels.a: has an unknown placeholder",
            ),
            (
                "decorators:\n  rules:\n  - labels: {a: 'b c'}",
                "line 3: decorators.rules[0].labels.a: \"b c\" is not a valid label value",
            ),
            (
                "policy:\n  deny:\n  - hosts:\n    - *.db.example.com",
                "line 4: a value that starts with * is read as an alias; put it in quotes",
            ),
            ("policy:\n  deny:\n  - hosts: [*]", "line 3: a value that starts with *"),
            ("sessions: {maxDuration: 30M}", "line 1: sessions.maxDuration: \"30M\" could mean minutes or months"),
            ("sessions: {retain: 30}", "line 1: sessions.retain: has no unit; write 30s"),
            ("policy:\n  requireSessions: [{hosts: [db]}]", "line 2: policy.requireSessions[0]: has no cidrs"),
            (
                "envoy: {image: 'envoy:v1.38.2'}",
                "line 1: envoy.image: is Envoy 1.38, which cannot enforce the policy; use v1.39",
            ),
            (
                "policy:\n  allow: [{ports: [1], approval: required}]",
                "line 2: policy.allow[0]: cannot require an approval",
            ),
            ("policy:\n  requireSessions: [{approval: }]", "line 2: policy.requireSessions[0].approval: is empty"),
            ("notices: [{name: a, format: irc}]", "line 1: notices[0].format: unknown variant `irc`"),
            ("notices:\n- {name: a, format: json}\n- {name: a, format: teams}", "line 3: notices[1].name: is another"),
            ("notices: [{name: a, format: json, namespaces: []}]", "line 1: notices[0].namespaces: is empty"),
            ("{}\n---\n{}", "line 3: starts a second document"),
        ] {
            let error = Settings::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
