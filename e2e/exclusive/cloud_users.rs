//! Users and authorizers as clouds have them, through the API server's own webhooks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use crate::support::{laptop::*, servers::*, sessions::*, *};

/// The API server with a token webhook and an authorization webhook, for as long as this lives.
struct Cloud {
    is_down: Arc<AtomicBool>,
    grants_erin: Arc<AtomicBool>,
}

/// A token is `ROLE/SESSION`, and gives the user that EKS would.
fn authenticate(token: &str) -> Value {
    let Some((role, session)) = token.split_once('/') else { return json!({"authenticated": false}) };
    let arn = format!("arn:aws:sts::1:assumed-role/{token}");
    let extra = json!({"arn": [arn], "sessionName": [session], "assertion": ["hunter2"]});
    let uid = format!("aws-iam-authenticator:1:AROA{role}");
    json!({"authenticated": true, "user": {"username": arn.replace('@', "-"), "uid": uid, "groups": [role], "extra": extra}})
}

impl Cloud {
    fn start() -> Self {
        let cloud = Self { is_down: Arc::default(), grants_erin: Arc::new(true.into()) };
        let (is_down, grants_erin) = (cloud.is_down.clone(), cloud.grants_erin.clone());
        let (url, certificate) = https("127.0.0.1", false, move |_, request| {
            let mut review: Value = serde_json::from_str(body(request))?;
            let spec = review["spec"].clone();
            let verb = spec["resourceAttributes"]["verb"].as_str().unwrap_or_default();
            let is_erin = spec["groups"][0] == "webhook" && spec["extra"]["assertion"][0] == "hunter2";
            review["status"] = match spec["token"].as_str() {
                Some(token) => authenticate(token),
                None if is_down.load(SeqCst) => return Ok(response("503 Service Unavailable", &json!({}))),
                None if is_erin && verb == "connect" && grants_erin.load(SeqCst) => json!({"allowed": true}),
                // As Azure's does.
                None if ["connect", "request", "approve"].contains(&verb) => {
                    return Ok(response("400 Bad Request", &json!({})));
                }
                None => json!({"allowed": false}),
            };
            Ok(response("200 OK", &review))
        });
        let authority = k8s_openapi::ByteString(certificate.into());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        });
        let path = cluster_dir().join("cloud-webhooks.conf");
        std::fs::write(&path, config.to_string()).unwrap();
        let path = path.display();
        restart_api_server(&format!(
            "--authentication-token-webhook-config-file={path}\n--authorization-mode=Webhook\n\
             --authorization-webhook-version=v1\n\
             --authorization-webhook-config-file={path}\n--authorization-webhook-cache-authorized-ttl=1s\n"
        ));
        cloud
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        assert!(std::thread::spawn(|| restart_api_server("")).join().is_ok() || std::thread::panicking());
    }
}

fn restart_api_server(flags: &str) {
    std::fs::write(cluster_dir().join("apiserver-flags"), flags).unwrap();
    run("e2e/cluster signal KILL kube-apiserver").ok();
    eventually("the API server", || run("kubectl get --raw /readyz").result());
    eventually("admission", tollgate::admits);
}

#[test]
fn colleagues_in_one_iam_role_approve_each_other_and_only_a_lost_verb_revokes() {
    let sandbox = Sandbox::new("cloud-users").with_guarded_database("{}");
    let laptop = Laptop::new(&sandbox, "--clusterrole view");
    sandbox.user("dev", &["request", "approve"]);
    sandbox.user("ops", &["connect"]);
    sandbox.user("leaver", &["connect"]);
    sandbox.user("webhook", &[]);
    let identity_center = "AWSReservedSSO_dev_1";
    sandbox.kubectl(&format!("create rolebinding sso --role dev --group {identity_center}")).ok();
    sandbox
        .kubectl(&format!("create rolebinding sso-connect --clusterrole tollgate-connect --group {identity_center}"))
        .ok();
    let cloud = Cloud::start();
    let user = |token: &str| {
        let config = laptop.kubeconfig(json!({}), json!({"token": token})).to_string();
        format!("--kubeconfig={}", laptop.write(&token.replace('/', "-"), config))
    };
    let session =
        |token: &str, arguments: &str| run(&sandbox.tollgate(&format!("session {arguments} {}", user(token))));

    let [alice, bob] = ["alice", "bob"].map(|name| format!("{identity_center}/{name}@example.com"));
    let (connect, name) = sandbox.request(&[&user(&alice)]);
    assert_contains(
        &session(&alice, &format!("approve {name}")).refusal(),
        &["spec.approved: nobody may approve their own"],
    );
    session(&bob, &format!("approve {name}")).ok();
    let approved = Holder::of(connect);
    let (_connect, name) = sandbox.request(&[&user("dev/botocore-session-1")]);
    for same_person in ["dev/botocore-session-2", "dev/bob"] {
        assert_contains(&session(same_person, &format!("approve {name}")).refusal(), &["its holder has your IAM role"]);
    }
    let viewer = format!("--as system:serviceaccount:{}:developer", sandbox.name);
    let visible = sandbox.kubectl(&format!("get sessions,events -o yaml --show-managed-fields {viewer}")).ok();
    assert!(
        visible.contains("sealedExtra") && !visible.contains("hunter2") && !visible.contains("sessionName"),
        "{visible}"
    );

    let hold = |token: &str| Holder::of(sandbox.start_connect(&[&user(token)]));
    let [mut erin, mut leaver, ending] = ["webhook/erin", "leaver/x", "ops/botocore-session-1"].map(hold);
    cloud.is_down.store(true, SeqCst);
    session("ops/botocore-session-2", &format!("end {}", ending.name)).ok();
    sandbox.kubectl("delete rolebinding leaver").ok();
    leaver.is_told("its holder has lost the verb connect");
    eventually("three reviews without an answer", || {
        ensure(
            tollgate::leader()
                .log()
                .matches(&format!("{}}}: tollgate::reconcile::session::review: cannot", erin.name))
                .count(),
            |count| *count >= 3,
        )
    });
    assert_eq!([erin.connect().greeting, approved.connect().greeting], ["db"; 2]);

    cloud.is_down.store(false, SeqCst);
    cloud.grants_erin.store(false, SeqCst);
    erin.is_told("its holder has lost the verb connect");
    let refusal = run(&sandbox.tollgate(&format!("connect db:0 {}", user("webhook/erin")))).refusal();
    assert_contains(&refusal, &["spec.tunnel: you may not start a Session"]);
}
