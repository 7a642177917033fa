//! Where a login's password may go, and who decides that.

use crate::support::{net::*, sign_in::*, *};

#[test]
fn a_fault_of_a_secret_affects_only_its_tunnel_and_a_rotation_needs_no_restart() {
    let database = Database::start("logins.test");
    let sandbox = Sandbox::new("logins");
    let other_authority = rcgen::generate_simple_self_signed(["logins.test".into()]).unwrap().cert.pem();
    let faults = [
        ("wrong", "app", json!({"password": "guess"}), "password authentication failed for user \"app\""),
        ("forged", "app", json!({"ca.crt": other_authority}), "cannot verify the database"),
        ("untrusted", "app", json!({"ca.crt": null}), "cannot verify the database"),
        ("in-clear", "old", json!({"sslmode": "require"}), "in clear or as MD5, which takes sslmode verify-full"),
        ("no-port", "app", json!({"port": null}), "it has no port"),
    ];
    let mut manifests = database.secret("app", "app", json!({"password": format!("{PASSWORD}\r\n")}))
        + &database.secret("verified", "old", json!({}));
    let mut logins = vec!["app", "verified", "missing"];
    for (name, user, patch, _) in &faults {
        manifests += &database.secret(name, user, patch.clone());
        logins.push(name);
    }
    manifests.extend(logins.iter().chain(&["unknown"]).map(|name| database.tunnel(name, &format!("login: {name}"))));
    let (thief, visits) = counting_database(NODE, 0, "thief");
    manifests += &database.tunnel("redirected", "login: app").replace(&database.port.to_string(), &thief.to_string());
    sandbox.apply(&(manifests + &proxy_with_logins(1, &logins)));

    sandbox.ready("tunnel/app tunnel/verified");
    faults
        .iter()
        .for_each(|(name, .., problem)| drop(sandbox.reason(&format!("tunnel/{name}"), "LoginFailed", problem)));
    sandbox.reason("tunnel/missing", "LoginFailed", "it is missing or has no password");
    sandbox.reason("tunnel/redirected", "LoginFailed", "its host and port are not the Tunnel's");
    sandbox.reason("tunnel/unknown", "LoginNotFound", "add it to its spec.logins");
    assert_eq!(visits.load(std::sync::atomic::Ordering::SeqCst), 0);
    let pods = sandbox.pods();

    database.sql("ALTER ROLE app PASSWORD 'rotated'");
    assert_contains(&sandbox.script("app:0", "psql -c ''").refusal(), &["Tollgate: password authentication failed"]);
    sandbox.reason("tunnel/app", "LoginFailed", "password authentication failed");
    sandbox.apply(&String::from_iter(
        ["app", "missing"].map(|name| database.secret(name, "app", json!({"password": "rotated"}))),
    ));
    eventually("the new Secrets", || {
        // Any change to a pod makes the kubelet mount its Secrets again.
        sandbox.kubectl(&format!("annotate pods --all --overwrite sync={}", k8s_openapi::jiff::Timestamp::now())).ok();
        sandbox.kubectl("wait --for condition=Ready --timeout 3s tunnel/app tunnel/missing").result()
    });
    assert_eq!(sandbox.script("missing:0", "psql -Atc 'SELECT current_user'").ok(), "app\n");
    let several = sandbox.script("app:0 missing:0", r#"psql -Atc 'SELECT 1' "$TOLLGATE_APP_URL"; psql -c ''"#);
    assert_eq!(several.stdout, "1\n");
    assert_contains(&several.refusal(), &["name-one-tunnel-that-signs-in"]);
    let identity = |pod: &Value| {
        (pod["metadata"]["uid"].clone(), pod["status"]["initContainerStatuses"][0]["containerID"].clone())
    };
    assert_eq!(identity(&sandbox.pods()[0]), identity(&pods[0]));
}

#[test]
fn verify_ca_checks_only_the_issuer_which_another_secret_can_name_and_max_connections_holds() {
    let database = Database::start("issuer.test");
    let sandbox = Sandbox::new("issuer");
    let other_authority = rcgen::generate_simple_self_signed(["issuer.test".into()]).unwrap().cert.pem();
    // The certificate does not name this address.
    let secret =
        |name, mode| database.secret(name, "app", json!({"host": NODE, "sslmode": mode, "ca.crt": other_authority}));
    let secrets =
        secret("ca", "verify-ca") + &secret("full", "verify-full") + &database.secret("issuer", "", json!({}));
    let logins = "{logins: [{name: db, secretName: ca, caSecretName: issuer}, {name: forged, secretName: ca},
                            {name: misnamed, secretName: full, caSecretName: issuer}]}";
    let tunnels = ["db", "forged", "misnamed"].map(|name| {
        database
            .tunnel(name, &format!("login: {name}"))
            .replace("host: issuer.test", &format!("maxConnections: 1, host: {NODE}"))
    });
    sandbox.apply(&(secrets + &proxy("default", logins) + &tunnels.concat()));
    sandbox.reason("tunnel/forged", "LoginFailed", "cannot verify the database");
    sandbox.reason("tunnel/misnamed", "LoginFailed", "cannot verify the database");
    let nested = sandbox.script("db:0", r"psql -At -c 'SELECT current_user' -c '\! psql -l'");
    assert_eq!(nested.stdout, "app\n");
    assert_contains(&nested.stderr, &["the Tunnel has its maxConnections of 1 in this pod"]);
}

#[test]
fn choosing_a_secret_a_login_or_groups_takes_the_right_to_run_pods() {
    let sandbox = Sandbox::new("login-rights");
    let tunnel = |fields: &str| manifest("Tunnel", "db", &format!("{{host: {NODE}, port: 1, {fields}}}"));
    let stored = "sessions: {required: true}, postgres: {login: a, memberOf: [readers]}";
    sandbox.apply(&tunnel(stored));
    sandbox.kubectl("create rolebinding editor --clusterrole tollgate-edit --user editor").ok();
    eventually("the binding", || sandbox.kubectl("auth can-i patch tunnels --as editor").result());
    let as_editor = |manifest: &str| sandbox.pipe("apply --dry-run=server --as editor -f -", manifest);
    as_editor(&tunnel(&format!("{stored}, idleTimeout: 1h"))).ok();
    for (manifest, fault) in [
        (proxy_with_logins(1, &["a"]), "spec.logins: decides what a pod runs"),
        (tunnel(&stored.replace("readers", "writers")), "spec.postgres: decides what a pod runs"),
        (tunnel(&stored.replace(", memberOf: [readers]", "")), "spec.postgres: decides what a pod runs"),
        (tunnel(&format!("{stored}, proxy: {{name: other}}")), "spec.postgres: decides what a pod runs"),
    ] {
        assert_contains(&as_editor(&manifest).refusal(), &[fault]);
    }
    for (manifest, fault) in [
        (tunnel(&stored.replace("true", "false")), "spec.postgres: would let anyone in without a password"),
        (tunnel(&stored.replace("[readers]", "[]")), "spec.postgres.memberOf: is empty"),
        (tunnel(&stored.replace("[readers]", "null")), "would give everyone the login's own rights"),
        (tunnel(&stored.replace("memberOf", "memberof")), "spec.postgres.memberof: is an unknown field"),
        (tunnel(&stored.replace("login: a", "login: ../a")), "spec.postgres.login: is not a login's name"),
        (proxy_with_logins(1, &["a", "a"]), "spec.logins[1].name: is that of an earlier login"),
        (proxy("default", "{logins: [{name: a}]}"), "spec.logins[0].secretName: is required"),
    ] {
        assert_contains(&sandbox.pipe("apply --dry-run=server --validate=false -f -", &manifest).refusal(), &[fault]);
    }
}
