//! `auth-provider: oidc`, with an issuer whose refresh tokens work once.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::{Engine, prelude::*};

use crate::support::{laptop::*, servers::*, *};

#[test]
fn a_refreshed_token_is_saved_for_kubectl_and_for_other_commands_that_run_at_once() {
    let sandbox = Sandbox::new("oidc");
    sandbox.kubectl("create deployment marker --image localhost/hello:1 --replicas 0").ok();
    let laptop = Laptop::new(&sandbox, "--clusterrole view");
    let refreshes = Arc::new(AtomicUsize::new(0));
    let (url, certificate) = issuer(laptop.token.clone(), refreshes.clone());
    laptop.write("issuer.crt", &certificate);
    let expired = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let config = json!({
        "idp-issuer-url": url, "idp-certificate-authority": laptop.path("issuer.crt"), "client-id": "a",
        "id-token": expired, "refresh-token": "r0",
    });
    let mut kubeconfig =
        laptop.kubeconfig(json!({}), json!({"token": null, "auth-provider": {"name": "oidc", "config": config}}));
    let other = json!({"name": "no", "user": {"token": "0123", "username": "y"}});
    kubeconfig["users"].as_array_mut().unwrap().push(other.clone());
    let flags = format!("--kubeconfig {}", laptop.write("config", kubeconfig.to_string()));
    let ours = || run(&format!("{TOLLGATE} rollout status deployment/marker {flags}"));
    let kubectl = |arguments: &str| run(&format!("kubectl {flags} {arguments}")).ok();
    let expire =
        |more: &str| kubectl(&format!("config set-credentials u --auth-provider-arg id-token={expired} {more}"));

    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| ours().ok()))));
    kubectl("get deployment/marker");
    assert_eq!(refreshes.load(SeqCst), 1);
    let saved: Value = serde_json::from_str(&kubectl("config view --raw -o json")).unwrap();
    assert!(items(&saved["users"]).contains(&other), "{saved}");
    expire("");
    kubectl("get deployment/marker");
    let data = format!("idp-certificate-authority-data={}", BASE64_STANDARD.encode(certificate));
    expire(&format!("--auth-provider-arg idp-certificate-authority- --auth-provider-arg {data}"));
    ours().ok();
    assert_eq!(refreshes.load(SeqCst), 3);
    expire("--auth-provider-arg refresh-token=r0");
    assert_contains(&ours().refusal(), &["its issuer answers 400 Bad Request invalid_grant; sign in again"]);
}
