use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;

use super::*;
use crate::testing::{seeded, settings};

/// The refusal of `host:port` in `namespace`, or "allowed". `answer` is the full name and its addresses.
fn verdict(policy: &Policy, namespace: &str, host: &str, port: u16, answer: &[&str]) -> String {
    let destination = Destination::new(Host::parse(host).unwrap(), host, port);
    let resolution = answer.split_first().map(|(name, addresses)| Resolution {
        name: (*name).into(),
        addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
    });
    let attempt = Attempt { namespace, destination: &destination, resolution: resolution.as_ref(), proxy_allows: None };
    policy.judge_tunnel(attempt, false).map_or("allowed".into(), |violation| violation.fault.to_string())
}

fn by_default(host: &str) -> String {
    verdict(&Policy::default(), "default", host, 80, &[])
}

#[test]
fn dangerous_destinations_are_refused_in_every_spelling() {
    for (reason, hosts) in [
        ("loopback", "127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 0X7F.1 127.0.0.1. ::1 [::1] ::ffff:127.0.0.1"),
        (
            "loopback",
            "::ffff:7f00:1 ::127.0.0.1 LOCALHOST localhost. a.localhost ip6-localhost ｌｏｃａｌｈｏｓｔ ①②⑦.0.0.1",
        ),
        ("link-local", "169.254.169.254 0xa9.0376.43518 fe80::1 64:ff9b::169.254.169.254 2002:a9fe:a9fe::"),
        ("unspecified", "0 0.0.0.0 0.1.2.3 :: 0x0"),
        ("multicast", "224.0.0.1 ff02::1 ip6-allnodes"),
        ("broadcast", "255.255.255.255"),
        ("metadata", "Metadata.Google.Internal. metadata instance-data.ec2.internal fd00:ec2::254 100.100.100.200"),
    ] {
        for host in hosts.split(' ') {
            let verdict = by_default(host);
            assert!(verdict.starts_with("spec.host: ") && verdict.contains(reason), "{host}: {verdict}");
        }
    }
}

#[test]
fn private_ranges_public_names_and_short_names_pass() {
    for host in "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 db db.staging localhost.example.com metadata.prod"
        .split(' ')
    {
        assert_eq!(by_default(host), "allowed", "{host}");
    }
}

#[test]
fn deny_beats_allow_and_is_named() {
    let policy = settings(
        "policy:
           allow: [{name: rds, hosts: ['*.RDS.example.com.'], ports: [5432, 3306-3307]}, {cidrs: [10.0.0.0/8]}]
           deny: [{name: vault, hosts: ['vault.*'], cidrs: ['::ffff:10.9.0.0/112']}, {namespaces: [dev-*], ports: [22]}]",
    )
    .policy;
    let verdict = |namespace, host, port, answer: &[&str]| verdict(&policy, namespace, host, port, answer);

    assert_eq!(verdict("prod", "a.b.rds.example.com", 3307, &["a.b.rds.example.com", "192.0.2.1"]), "allowed");
    assert_eq!(verdict("prod", "10.0.0.1", 22, &[]), "allowed");
    assert!(verdict("dev-a", "10.0.0.1", 22, &[]).starts_with("spec.port: rule policy.deny[1] denies port 22"));
    assert!(verdict("prod", "vault.rds.example.com", 5432, &[]).starts_with("spec.host: rule \"vault\" denies"));
    assert!(verdict("prod", "64:ff9b::10.9.0.1", 5432, &[]).starts_with("spec.host: rule \"vault\" denies"));
    assert!(verdict("prod", "192.0.2.1", 5432, &[]).starts_with("spec.host: no allow rule (\"rds\", policy.allow[1])"));
}

#[test]
fn a_name_is_judged_by_all_that_it_resolves_to() {
    let policy = settings("policy: {allow: [{cidrs: [10.0.0.0/8]}], deny: [{hosts: ['*.prod.svc.*']}]}").policy;
    let verdict = |answer: &[&str]| verdict(&policy, "dev", "db.prod", 5432, answer);

    assert_eq!(verdict(&[]), "allowed");
    assert_eq!(verdict(&["db.prod", "10.0.0.1"]), "allowed");
    assert!(verdict(&["db.prod", "10.0.0.1", "192.0.2.1"]).contains("no allow rule"));
    assert!(verdict(&["db.prod", "10.0.0.1", "::1"]).contains("db.prod (resolved to ::1) is a loopback address"));
    assert!(verdict(&["db.prod.svc.cluster.local", "10.0.0.1"]).contains("rule policy.deny[0] denies"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_of_an_address_gets_one_verdict(first in prop::sample::select(vec![0u8, 10, 127, 169, 224]), rest: [u8; 3]) {
        let [a, b, c, d] = [first, if first == 169 { 254 } else { rest[0] }, rest[1], rest[2]];
        let address = Ipv4Addr::new(a, b, c, d);
        let number = address.to_bits();
        for spelling in [
            number.to_string(),
            format!("0x{number:X}"),
            format!("0{a:o}.0{b:o}.0x{c:x}.{d}."),
            format!("{a}.{}", number & 0xff_ffff),
            format!("[::FFFF:{address}]"),
        ] {
            prop_assert_eq!(by_default(&spelling), by_default(&address.to_string()));
            prop_assert_eq!(by_default(&spelling) == "allowed", first == 10);
        }
    }
}

#[test]
fn sessions_are_required_as_written_and_as_resolved_whatever_the_mode() {
    let settings = settings(
        "policy: {mode: warn, deny: [{ports: [1]}], requireSessions: [{hosts: ['*.prod'], cidrs: [10.3.0.0/16]}, {cidrs: [10.1.0.0/16]}]}",
    );
    for (host, answer) in [("db.prod", &[][..]), ("10.1.0.1", &[]), ("alias", &["alias.dev", "10.2.0.1", "10.1.0.1"])] {
        let verdict = verdict(&settings.policy, "dev", host, 1, answer);
        assert!(
            verdict.starts_with("spec.sessions.required: must be true, as rule policy.requireSessions["),
            "{verdict}"
        );
    }
    assert_eq!(verdict(&settings.policy, "dev", "db.staging", 2, &[]), "allowed");
}

#[test]
fn a_default_of_deny_refuses_the_namespaces_without_an_allow_rule() {
    let policy = settings("policy: {default: deny, allow: [{namespaces: [dev], hosts: [db]}]}").policy;
    assert_eq!(verdict(&policy, "dev", "db", 1, &[]), "allowed");
    assert!(verdict(&policy, "new", "db", 1, &[]).starts_with("metadata.namespace: no allow rule applies"));
}

#[test]
fn a_rule_is_tried_without_waiving_another() {
    let trial = "{name: trial, mode: warn, cidrs: [10.0.0.0/8]}";
    let firm = "{name: firm, cidrs: [10.1.0.0/16]}";
    for (policy, host, expected) in [
        (format!("deny: [{trial}, {firm}]"), "10.2.0.1", Some((false, "trial"))),
        (format!("deny: [{trial}, {firm}]"), "10.1.0.1", Some((true, "firm"))),
        (format!("deny: [{trial}], allow: [{firm}]"), "10.2.0.1", Some((true, "firm"))),
        (format!("allow: [{trial}]"), "192.0.2.1", Some((false, "trial"))),
        (format!("allow: [{trial}]"), "10.2.0.1", None),
        (format!("allow: [{trial}, {firm}]"), "10.2.0.1", Some((true, "firm"))),
        (format!("default: deny, allow: [{trial}]"), "10.2.0.1", Some((true, "policy.default"))),
        (format!("requireSessions: [{trial}, {firm}]"), "10.2.0.1", Some((false, "trial"))),
        (format!("requireSessions: [{trial}, {firm}]"), "10.1.0.1", Some((true, "firm"))),
        (format!("mode: warn, deny: [{firm}, {{mode: enforce, ports: [1]}}]"), "10.1.0.1", Some((true, "deny[1]"))),
    ] {
        let destination = &Destination::new(Host::parse(host).unwrap(), host, 1);
        let attempt = Attempt { namespace: "dev", destination, resolution: None, proxy_allows: None };
        let found = settings(&format!("policy: {{{policy}}}")).policy.judge_tunnel(attempt, false);
        assert_eq!(
            found.as_ref().map(|found| found.enforced),
            expected.map(|(enforced, _)| enforced),
            "{policy} {host}"
        );
        assert!(
            found.zip(expected).is_none_or(|(found, (_, rule))| found.fault.message.contains(rule)),
            "{policy} {host}"
        );
    }
}

fn any_rules() -> impl Strategy<Value = String> {
    let range = r"'(10\.[0-3]\.0\.0/1[456]|10\.[01]\.0\.1|0\.0\.0\.0/0|fd00::/[78]|::/0)'";
    let rule = (
        range,
        range,
        "|hosts: \\[(db|other)\\],",
        "|ports: \\[[12]\\],",
        "|mode: (warn|enforce),",
        "|namespaces: \\[(dev|other)\\],",
    );
    let rule = rule.prop_map(|(a, b, hosts, ports, mode, namespaces)| {
        format!("{{{hosts} {ports} {mode} {namespaces} cidrs: [{a}, {b}]}}")
    });
    prop::collection::vec(rule, 1..3).prop_map(|rules| format!("[{}]", rules.join(", ")))
}

/// Each address with whether a filter must pass it whenever the policy does.
fn addresses() -> Vec<(IpAddr, bool)> {
    let others =
        "10.0.0.1 10.1.0.1 10.2.0.9 10.3.0.1 10.4.0.1 192.0.2.1 240.0.0.1 fd00::1 fc00::1 2001:db8::1".split(' ');
    let edges = guard::forbidden_ranges().flat_map(|range| [range.network(), range.broadcast()]);
    let forms = |address| match address {
        IpAddr::V6(v6) => vec![(address, v6.to_bits() > 1)],
        IpAddr::V4(v4) => {
            let bits = u128::from(v4.to_bits());
            let embedded = [
                (0x64_ff9b << 96 | bits, true),
                (0xffff << 32 | bits, false),
                (bits, false),
                (0x2002 << 112 | bits << 80, false),
            ];
            embedded
                .map(|(bits, is_exact)| (Ipv6Addr::from_bits(bits).into(), is_exact))
                .into_iter()
                .chain([(address, true)])
                .collect()
        }
    };
    others.map(|address| address.parse().unwrap()).chain(edges).flat_map(forms).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn envoys_filter_passes_what_the_policy_does_and_nothing_else(
        lists in [prop::option::of(any_rules()), prop::option::of(any_rules()), prop::option::of(any_rules())],
        proxy in prop::option::of(any_rules()),
        head in "mode: (warn|enforce), builtInDeny: (true|false)",
        requires_sessions: bool,
    ) {
        let lists = ["allow", "deny", "requireSessions"].into_iter().zip(lists).filter_map(|(key, rules)| Some(format!(", {key}: {}", rules?)));
        let policy = settings(&format!("policy: {{{head}{}}}", lists.collect::<String>())).policy;
        let proxy_allows = proxy.map(|rules| settings(&format!("policy: {{allow: {rules}}}")).policy.allow);
        let destination = &Destination::new(Host::Name("db".into()), "db", 1);
        let attempt = Attempt { namespace: "dev", destination, resolution: None, proxy_allows: proxy_allows.as_deref() };
        let is_allowed = |attempt| policy.judge_tunnel(attempt, requires_sessions).is_none_or(|found| !found.enforced);
        let filter = policy.address_filter(attempt, requires_sessions.then(Requirements::default));
        let answers = Vec::from_iter(addresses().into_iter().map(|(address, is_exact)| (Resolution { name: "db".into(), addresses: vec![address] }, is_exact)));
        for (resolution, is_exact) in answers.iter().filter(|_| is_allowed(attempt)) {
            let address = resolution.addresses[0];
            let passes = match &filter {
                AddressFilter::Deny(ranges) => !ranges.iter().any(|range| range.contains(&address)),
                AddressFilter::Allow(ranges) => ranges.iter().any(|range| range.contains(&address)),
            };
            let is_allowed = is_allowed(Attempt { resolution: Some(resolution), ..attempt });
            prop_assert!(passes == is_allowed || (is_allowed && !is_exact), "{address}: {passes} by {filter:?}");
        }
    }
}

#[test]
fn a_range_that_requires_approval_is_dialled_only_for_approved_sessions() {
    let rules =
        "requireSessions: [{cidrs: [10.0.0.0/8], reason: required}, {cidrs: [10.1.0.0/16], approval: required}]";
    let policy: Policy = serde_json::from_value(crate::testing::value(rules)).unwrap();
    let destination = Destination { host: Host::parse("db").unwrap(), port: 1, is_absolute: false };
    let attempt = Attempt { namespace: "dev", destination: &destination, resolution: None, proxy_allows: None };
    let resolved_to = |address: &str| {
        let resolution = Resolution { name: "db".into(), addresses: vec![address.parse().unwrap()] };
        policy.requirements(Attempt { resolution: Some(&resolution), ..attempt })
    };
    let (both, reason) =
        (Requirements { approval: true, reason: true }, Requirements { approval: false, reason: true });
    assert_eq!(["10.1.0.1", "10.2.0.1", "11.0.0.1"].map(resolved_to), [both, reason, Requirements::default()]);
    let denies = |met| format!("{:?}", policy.address_filter(attempt, Some(met))).contains("10.1.0.0/16");
    assert_eq!([both, reason].map(denies), [false, true]);
}
