//! A sign-in plugin, over a day of `tollgate connect`.

use std::{
    io::{Read, Write},
    time::Instant,
};

use crate::support::{laptop::*, net::*, *};

fn connect(laptop: &Laptop, script: &str) -> Forward {
    let config = laptop.write("config", laptop.kubeconfig(json!({}), laptop.plugin(script)).to_string());
    laptop.connect(&format!("db:0 --kubeconfig {config} --request-timeout 5s"))
}

#[test]
fn a_plugin_runs_alone_for_as_long_as_it_needs_and_again_after_a_401() {
    let sandbox = Sandbox::new("sign-in").with_database();
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    sandbox.kubectl("create secret generic binding").ok();
    let revocable =
        sandbox.kubectl("create token developer --bound-object-kind Secret --bound-object-name binding").ok();
    laptop.write("status", json!({"token": revocable.trim()}).to_string());
    // The first sign-in outlasts the request timeout. `mkdir` fails if two overlap.
    let script = "mkdir running; test -e slept || sleep 6; touch slept; rmdir running; test -s status || { echo Log in first. >&2; exit 1; }";
    let connect = connect(&laptop, script);
    assert_eq!((connect.connect().greeting.as_str(), laptop.plugin_runs()), ("db", 1));

    laptop.write("status", "");
    sandbox.kubectl("delete secret binding").ok();
    std::thread::scope(|scope| {
        // The API server remembers a token for ten seconds.
        eventually("a 401", || {
            scope.spawn(|| connect.connect());
            ensure(laptop.plugin_runs(), |runs| *runs > 1)
        });
        let start = Instant::now();
        let clients: Vec<_> = (0..20).map(|_| scope.spawn(|| connect.connect().greeting)).collect();
        eventually("three more runs", || ensure(laptop.plugin_runs(), |runs| *runs >= 5));
        assert!(start.elapsed().as_secs() >= 6, "it backs off");
        laptop.write("status", json!({"token": laptop.token}).to_string());
        assert!(clients.into_iter().all(|client| client.join().unwrap() == "db"));
    });
    let said = laptop.read("stderr");
    assert_eq!(
        ["Log in first.", "the sign-in plugin bash failed", "mkdir"].map(|part| said.matches(part).count()),
        [1, 1, 0],
        "{said}"
    );
}

#[test]
fn a_plugin_runs_again_when_its_certificate_expires() {
    let sandbox = Sandbox::new("renewal").with_database();
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let pki = |name: &str| std::fs::read_to_string(cluster_dir().join("pki").join(name)).unwrap();
    let status = json!({
        "clientCertificateData": pki("apiserver-kubelet-client.crt"), "clientKeyData": pki("apiserver-kubelet-client.key"),
        "expirationTimestamp": "SOON",
    });
    laptop.write("template", status.to_string());
    sandbox.kubectl("create rolebinding cert --clusterrole tollgate-connect --user kube-apiserver-kubelet-client").ok();
    eventually("the binding", || sandbox.kubectl("auth can-i list pods --as kube-apiserver-kubelet-client").result());
    let connect = connect(&laptop, r#"sed "s/SOON/$(date -u -d '2 seconds' +%FT%TZ)/" template >status"#);
    let mut first = connect.connect();
    let runs = laptop.plugin_runs();
    eventually("a new certificate", || {
        assert_eq!(connect.connect().greeting, "db");
        ensure(laptop.plugin_runs(), |now| *now > runs)
    });
    assert!(first.is_open());
}

#[test]
fn a_review_that_says_no_does_not_stop_a_user_who_has_the_rights() {
    let sandbox = Sandbox::new("advice").with_guarded_database("{}");
    let laptop = Laptop::new(&sandbox, "--clusterrole admin");
    // An access proxy that answers the reviews itself, and passes everything else on.
    let mut api = Background::start("kubectl proxy --port 0");
    let upstream = api.line_with("Starting to serve").rsplit(' ').next().unwrap().to_string();
    let proxy = relay::serve(move |mut client| {
        let head = relay::read_head(&mut client)?;
        if head.contains("selfsubjectaccessreviews") {
            client.read_exact(&mut vec![0; servers::header(&head, "content-length").unwrap().parse().unwrap()])?;
            return client.write_all(
                servers::response("201 Created", &json!({"spec": {}, "status": {"allowed": false}})).as_bytes(),
            );
        }
        let mut server = std::net::TcpStream::connect(&upstream)?;
        let is_upgrade = servers::header(&head, "upgrade").is_some();
        server.write_all(
            if is_upgrade { head } else { head.replacen("\r\n", "\r\nConnection: close\r\n", 1) }.as_bytes(),
        )?;
        relay::join(client, server)
    });
    let config =
        laptop.write("config", laptop.kubeconfig(json!({"server": format!("http://{proxy}")}), json!({})).to_string());
    assert_eq!(laptop.connect(&format!("db:0 --kubeconfig {config}")).connect().greeting, "db");
    laptop.is_told("the Session may not work, as it seems that you may not create sessions");
}
