//! `tollgate doctor`.

use crate::support::{laptop::*, net::*, *};

#[test]
fn the_path_to_a_tunnel_is_walked_as_far_as_its_first_fault() {
    let sandbox = Sandbox::new("doctor").with_database();
    let (path, _) = doctor(&sandbox.tollgate("doctor db"));
    assert_eq!(path, "kubeconfig api-server crds permissions tunnel pods port-forward destination");

    sandbox.apply(
        &(proxy("broken", "{template: {spec: {envoy: {image: localhost/absent:1}}}}")
            + &tunnel_on("broken", "podless", NODE, 1)),
    );
    sandbox.apply(&tunnel_on("absent", "orphan", NODE, 2));
    sandbox.reason("tunnel/podless", "NoReadyPod", "localhost/absent:1");
    sandbox.reason("tunnel/orphan", "ProxyNotFound", "");
    for (arguments, check, part) in [
        ("db --context absent", "kubeconfig", "no context absent"),
        ("db --as nobody", "permissions", "--clusterrole tollgate-connect"),
        ("dv", "tunnel", "did you mean db?"),
        ("orphan", "tunnel", "create it, or correct spec.proxy.name"),
        ("podless", "pods", "localhost/absent:1"),
    ] {
        let (path, message) = doctor(&sandbox.tollgate(&format!("doctor {arguments}")));
        assert!(path.ends_with(&format!("{check}:fault")), "{path}");
        assert_contains(&message, &[part]);
    }
}

#[test]
fn the_install_is_checked_as_far_as_the_user_may_read() {
    let sandbox = Sandbox::new("doctor-install");
    assert_eq!(
        doctor(&sandbox.tollgate("doctor")).0,
        "kubeconfig api-server crds versions webhooks certificate leader settings"
    );
    let laptop = Laptop::new(&sandbox, "--clusterrole edit");
    let config = laptop.write("config", laptop.kubeconfig(json!({}), json!({})).to_string());
    let (path, message) = doctor(&format!("{TOLLGATE} doctor --kubeconfig {config}"));
    assert_eq!(
        path,
        "kubeconfig api-server crds versions:skipped webhooks certificate:skipped leader:skipped settings:skipped"
    );
    assert_contains(&message, &["you may not list pods", "in namespace tollgate-system"]);
    assert_eq!(sandbox.list("tunnels").len(), 0);
}
