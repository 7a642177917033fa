use proptest::prelude::*;
use serde_json::{Value, json};

use super::{offline::Offline, *};
use crate::testing::{any_json, object, seeded, settings};

#[derive(Default)]
struct Cluster {
    settings: Settings,
    neighbours: Offline,
}

impl Cluster {
    fn with(text: &str) -> Self {
        Self { settings: settings(text), ..Self::default() }
    }

    fn request<'a>(&'a self, kind: Kind, old: Option<&'a Object>) -> Request<'a> {
        let user = Some(if old.is_some() { "editor" } else { "creator" });
        Request {
            kind,
            namespace: "dev",
            user,
            caller: None,
            old,
            settings: &self.settings,
            neighbours: &self.neighbours,
        }
    }

    fn create(&mut self, tunnel: &str) -> Object {
        let admitted = self.request(Kind::Tunnel, None).mutate(&object(tunnel));
        self.neighbours.add_tunnel("dev", &admitted, true);
        admitted
    }

    fn update(&self, old: &Object, new: &Object) -> Object {
        self.request(Kind::Tunnel, Some(old)).mutate(new)
    }

    fn verdict(&self, kind: Kind, old: Option<&Object>, new: &str) -> Verdict {
        let request = self.request(kind, old);
        request.validate(&request.mutate(&object(new)))
    }
}

const DB: &str = "{metadata: {name: db}, spec: {host: db.test, port: 5432}}";

fn port(tunnel: &Object) -> u16 {
    TransitPort::annotated(tunnel).unwrap().number()
}

fn label<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

fn wishing(name: &str, proxy: &str, port: u16) -> String {
    format!(
        "{{metadata: {{name: {name}, annotations: {{tollgate.dev/transit-port: '{port}'}}}}, spec: {{proxy: {{name: {proxy}}}}}}}"
    )
}

#[test]
fn a_dns_name_belongs_to_one_tunnel() {
    let mut cluster = Cluster::with("expose: {enabled: true, domains: [vpn.test]}");
    let named = |name: &str, port: u16, hostname: &str| {
        format!(
            "{{metadata: {{name: {name}}}, spec: {{host: a.test, port: {port}, expose: {{hostname: {hostname}}}}}}}"
        )
    };
    let holder = cluster.create(&named("db", 1, "db.vpn.test"));
    let other = cluster.create(&named("other", 2, "other.vpn.test"));
    let refusal = "spec.expose.hostname: is already claimed by Tunnel dev/db; choose another name";
    for old in [None, Some(&other)] {
        assert_eq!(cluster.verdict(Kind::Tunnel, old, &named("other", 2, "DB.vpn.test.")).faults.to_string(), refusal);
    }

    cluster.create(&named("raced", 3, "db.vpn.test"));
    assert!(cluster.verdict(Kind::Tunnel, Some(&holder), &named("db", 4, "db.vpn.test")).faults.is_empty());
}

#[test]
fn a_supplied_port_is_kept_only_if_it_is_free_and_in_range() {
    let mut cluster = Cluster::default();
    assert_eq!(port(&cluster.create(&wishing("restored", "a", 12345))), 12345);
    assert_eq!(port(&cluster.create(&wishing("elsewhere", "b", 12345))), 12345);
    assert_ne!(port(&cluster.create(&wishing("copy", "a", 12345))), 12345);
    assert_ne!(port(&cluster.create(&wishing("admin", "a", 9901))), 9901);
}

#[test]
fn generated_names_step_past_each_other() {
    let mut cluster = Cluster::default();
    let [first, second] = [(); 2].map(|()| port(&cluster.create("{metadata: {generateName: db-}}")));
    assert_eq!(second, first + 1);
}

#[test]
fn on_update_the_annotation_follows_the_grant() {
    let mut cluster = Cluster::default();
    let mut old = cluster.create(DB);
    assert_eq!(port(&cluster.update(&old, &object(&wishing("db", "default", 11111)))), port(&old));
    old.status = json!({"transitPort": 22222, "proxy": "default"});
    assert_eq!(port(&cluster.update(&old, &object(DB))), 22222);
}

#[test]
fn a_moved_tunnel_keeps_its_port_unless_the_new_proxy_uses_it() {
    let mut cluster = Cluster::default();
    let mut old = cluster.create(&wishing("db", "a", 12345));
    old.status = json!({"transitPort": 12345, "proxy": "a"});
    cluster.create(&wishing("holder", "busy", 12345));
    assert_eq!(port(&cluster.update(&old, &object(&wishing("db", "idle", 12345)))), 12345);
    assert_ne!(port(&cluster.update(&old, &object(&wishing("db", "busy", 12345)))), 12345);
}

#[test]
fn the_creator_cannot_be_forged_changed_or_removed() {
    let mut cluster = Cluster::default();
    let forged = r#"{metadata: {name: db, annotations: {tollgate.dev/created-by: boss,
        tollgate.dev/decorated: '{"annotations": {"tollgate.dev/created-by": "creator"}}'}}}"#;
    let old = cluster.create(forged);
    for admitted in [&old, &cluster.update(&old, &object(forged)), &cluster.update(&old, &object(DB))] {
        assert_eq!(admitted.metadata.annotation(keys::CREATED_BY), Some("creator"));
    }
    let unmutated = cluster.request(Kind::Tunnel, Some(&old)).validate(&object(forged));
    assert!(
        unmutated.faults.to_string().starts_with("metadata.annotations.tollgate.dev/created-by: is set by Tollgate")
    );
}

#[test]
fn a_creator_written_out_of_scope_is_not_believed() {
    let cluster = Cluster::with("runtime: {scope: {labelSelector: '!ignored'}}");
    let forged = "{metadata: {name: a, labels: {ignored: x}, annotations: {tollgate.dev/created-by: boss}}}";
    let admitted =
        cluster.request(Kind::Proxy, Some(&object(forged))).mutate(&object(&forged.replace("ignored", "other")));
    assert_eq!(admitted.metadata.annotation(keys::CREATED_BY), Some("editor"));
}

#[test]
fn an_update_that_leaves_the_spec_alone_is_never_refused() {
    let cluster = Cluster::default();
    let old = object("{metadata: {name: db}, spec: {host: localhost, port: 1}}");
    let relabelled = "{metadata: {name: db, labels: {a: b}}, spec: {host: localhost, port: 1}}";
    assert_eq!(cluster.verdict(Kind::Tunnel, Some(&old), relabelled).faults.to_string(), "");
    let edited = cluster.verdict(Kind::Tunnel, Some(&old), &relabelled.replace("port: 1", "port: 2"));
    assert!(edited.faults.to_string().starts_with("spec.host: localhost is a loopback name"));
}

#[test]
fn warn_mode_waives_the_settings_rules_but_not_the_built_in_one() {
    let cluster = Cluster::with("policy: {mode: warn, deny: [{name: trial, ports: [5432]}]}");
    let verdict = cluster.verdict(Kind::Tunnel, None, DB);
    assert_eq!((verdict.faults.is_empty(), verdict.waived), (true, 1));
    assert!(verdict.warnings[1].line().starts_with("spec.port: would be refused: rule \"trial\" denies"));
    let loopback = cluster.verdict(Kind::Tunnel, None, &DB.replace("db.test", "127.0.0.1"));
    assert!(loopback.faults.to_string().starts_with("spec.host: 127.0.0.1 is a loopback address"));
}

#[test]
fn an_image_needs_rights_when_it_is_set_changed_or_brought_into_scope() {
    let cluster = Cluster::with("runtime: {scope: {labelSelector: '!ignored'}}");
    let proxy = |labels: &str, image: &str, replicas: u8| {
        format!(
            "{{metadata: {{name: a, labels: {labels}}}, spec: {{replicas: {replicas}, template: {{spec: {{envoy: {{image: {image}}}}}}}}}}}"
        )
    };
    let needs_rights = |old: Option<String>, new: String| {
        !cluster.verdict(Kind::Proxy, old.as_deref().map(object).as_ref(), &new).privileged.is_empty()
    };
    assert!(!needs_rights(None, proxy("{}", "null", 1)));
    assert!(needs_rights(None, proxy("{}", "a", 1)));
    assert!(!needs_rights(Some(proxy("{}", "a", 1)), proxy("{}", "a", 2)));
    assert!(needs_rights(Some(proxy("{}", "a", 1)), proxy("{}", "b", 1)));
    assert!(needs_rights(Some(proxy("{ignored: x}", "a", 1)), proxy("{}", "a", 1)));
}

#[test]
fn every_way_to_choose_a_proxys_nodes_needs_rights() {
    for (field, value) in [
        ("nodeSelector", "{pool.tollgate.dev/db.1: 'true'}"),
        ("tolerations", "[{operator: Exists}]"),
        ("affinity", "{nodeAffinity: {}}"),
        ("topologySpreadConstraints", "[{maxSkew: 1, topologyKey: pool, whenUnsatisfiable: DoNotSchedule}]"),
    ] {
        let proxy = format!("{{metadata: {{name: a}}, spec: {{template: {{spec: {{{field}: {value}}}}}}}}}");
        assert_eq!(
            Cluster::default().verdict(Kind::Proxy, None, &proxy).privileged,
            [format!("spec.template.spec.{field}")]
        );
    }
}

#[test]
fn an_override_in_metadata_reaches_the_children_but_not_the_pods() {
    let mut function = object("{metadata: {name: f, annotations: {dapr.io/app-id: payments}}}");
    let decoration = decorate::Chain::new(Kind::Function, "dev", &Map::new(), &settings("decorators: {dapr: true}"))
        .run(&mut function);
    assert_eq!(
        [&decoration, &decoration.for_pods()].map(|each| &each.annotations["dapr.io/app-id"]),
        ["payments", "f"]
    );
}

#[test]
fn a_users_value_wins_unless_the_rule_is_enforced() {
    let mut cluster = Cluster::with(
        "decorators: {rules: [
            {labels: {tier: gold, id: '${namespace}.${name}', cost: {fromNamespaceLabel: cost}}},
            {labels: {audit: 'on'}, enforce: true},
            {match: {labels: audit=on}, labels: {chained: 'yes', audit: 'off'}},
            {match: {kinds: [Proxy]}, labels: {never: x}},
            {match: {namespaces: [prod-*]}, labels: {never: x}}]}",
    );
    cluster.neighbours.add_namespace("dev", Map::from([("cost".into(), "42".into())]));
    let admitted = cluster.create("{metadata: {name: db, labels: {tier: mine, audit: mine}}}");
    assert_eq!(
        ["tier", "id", "cost", "audit", "chained", "never"].map(|key| label(&admitted, key)),
        [Some("mine"), Some("dev.db"), Some("42"), Some("on"), Some("yes"), None]
    );
}

#[test]
fn a_key_whose_rule_is_gone_leaves_and_other_keys_stay() {
    let mut old = Cluster::with("decorators: {rules: [{labels: {a: x, b: x, c: x}}]}")
        .create("{metadata: {name: db, labels: {c: x}}}");
    old.metadata.labels.as_mut().unwrap().extend([("b".into(), "edited".into()), ("tool".into(), "x".into())]);
    let new = Cluster::default().update(&old, &old);
    assert_eq!(["a", "b", "c", "tool"].map(|key| label(&new, key)), [None, Some("edited"), Some("x"), Some("x")]);
}

fn any_map() -> impl Strategy<Value = Value> {
    let keys = prop::sample::select(vec![
        "a",
        "b",
        "x.io/c",
        keys::PROXY,
        keys::DECORATED,
        keys::TRANSIT_PORT,
        keys::APP_NAME,
    ]);
    let values = prop::sample::select(vec!["1", "2", "12345", r#"{"labels":{"a":"1"},"annotations":{"b":"2"}}"#]);
    prop::option::of(prop::collection::btree_map(keys, values, 0..5)).prop_map(|map| json!(map))
}

fn any_rules() -> impl Strategy<Value = Value> {
    let entries = || prop::collection::btree_map("a|b|x\\.io/c", "1|2|\\$\\{name\\}", 0..3);
    let rule = (prop::option::of("a=1|b!=2|!a|b"), entries(), entries(), any::<bool>()).prop_map(
        |(selector, labels, annotations, enforce)| {
            json!({"match": {"labels": selector}, "labels": labels, "annotations": annotations, "enforce": enforce})
        },
    );
    prop::collection::vec(rule, 0..5).prop_map(|rules| json!({"decorators": {"rules": rules}}))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_patch_applies_loses_nothing_and_is_idempotent(
        kind in prop::sample::select(Kind::ALL.to_vec()),
        rules in any_rules(), labels in any_map(), annotations in any_map(), spec in any_json(),
    ) {
        let cluster = Cluster::with(&rules.to_string());
        let mut raw = json!({"metadata": {"name": "db", "labels": labels, "annotations": annotations}, "spec": spec, "future": 1});
        let before: Object = serde_json::from_value(raw.clone()).unwrap();
        let create = cluster.request(kind, None);
        let admitted = create.mutate(&before);
        create.validate(&admitted);

        let patch: json_patch::Patch = serde_json::from_value(json!(patch::between(&before, &admitted))).unwrap();
        json_patch::patch(&mut raw, &patch).unwrap();
        prop_assert_eq!(&serde_json::from_value::<Object>(raw.clone()).unwrap(), &admitted);
        prop_assert_eq!(&raw["future"], 1);
        for (key, value) in before.spec.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && !value.is_object()) {
            prop_assert_eq!(&admitted.spec[key], value);
        }

        prop_assert_eq!(patch::between(&admitted, &create.mutate(&admitted)), []);
        prop_assert_eq!(patch::between(&admitted, &cluster.request(kind, Some(&admitted)).mutate(&admitted)), []);
    }
}

#[test]
fn spring_boot_without_its_health_path_gets_a_warning() {
    let warnings = |more: &str| {
        let function = format!("{{metadata: {{name: a}}, spec: {{image: a, runtime: springboot, {more}}}}}");
        Cluster::default().verdict(Kind::Function, None, &function).warnings
    };
    assert!(warnings("")[0].line().starts_with("spec.health: func's Spring Boot images answer at /actuator/health"));
    assert!(warnings("health: {liveness: /actuator/health}").is_empty());
}

#[test]
fn a_name_that_is_too_long_for_keda_is_refused_unless_it_is_stored_so() {
    let cluster = Cluster::default();
    let function = |more: &str| format!("{{metadata: {{name: {}}}, spec: {{image: a, {more}}}}}", "a".repeat(55));
    let edit = |old: &str| {
        cluster.verdict(Kind::Function, Some(&object(&function(old))), &function("deployer: keda, port: 1"))
    };
    assert!(edit("deployer: raw").faults.to_string().starts_with("metadata.name: is too long for KEDA"));
    let stored = edit("deployer: keda");
    assert_eq!((stored.faults.to_string().as_str(), stored.warnings.len()), ("", 1));
}

#[test]
fn a_single_label_host_is_claimed_like_any_other() {
    let mut cluster = Cluster::with("functions: {domain: fn.test, singleLabelHosts: true}");
    cluster.neighbours.add_function(
        "dev",
        &object("{metadata: {name: a}, spec: {image: a, expose: {type: Ingress}}}"),
        true,
    );
    let rival = |host: &str| {
        let rival =
            format!("{{metadata: {{name: b}}, spec: {{image: a, expose: {{type: Ingress, host: {host}.fn.test}}}}}}");
        cluster.verdict(Kind::Function, None, &rival).faults.to_string()
    };
    assert!(
        rival(&model::names::unique_label("dev", "a"))
            .starts_with("spec.expose.host: is already claimed by Function dev/a")
    );
    assert_eq!(rival("a.dev"), "");
}

#[test]
fn a_tunnel_that_has_lost_its_sessions_stays_marked_until_the_field_is_written() {
    let mut cluster = Cluster::default();
    let guarded = cluster.create(&DB.replace("port", "sessions: {required: true}, port"));
    let is_marked = |tunnel: &Object| tunnel.metadata.annotation(keys::REQUIRES_SESSIONS).is_some();
    let pruned = Object { spec: object(DB).spec, ..guarded.clone() };
    assert!(is_marked(&guarded) && !is_marked(&cluster.update(&guarded, &pruned)), "a user may remove the field");
    assert!(is_marked(&cluster.update(&pruned, &object(DB))));
    let edited = cluster.verdict(Kind::Tunnel, Some(&pruned), &DB.replace("5432", "1"));
    assert!(edited.faults.to_string().starts_with("spec.sessions.required: was true, and is now missing"));
    assert!(!is_marked(&cluster.update(&pruned, &object(&DB.replace("port", "sessions: {required: false}, port")))));
}
