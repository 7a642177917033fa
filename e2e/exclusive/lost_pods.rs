//! Pods that run although Kubernetes no longer shows them. The promise of 15 s needs a quiet machine.

use crate::support::{net::*, sessions::*, *};

#[test]
fn a_pod_counts_after_it_is_force_deleted_or_relabelled() {
    let ways = [
        ("forced", "delete pod POD --force --grace-period=0"),
        ("released", "label pod POD pod-template-hash-"),
        ("unlabelled", "label pod POD pod-template-hash- tollgate.dev/owner-kind-"),
    ];
    let lose = |(name, command): (&str, &str)| {
        let sandbox = Sandbox::new(name).with_guarded_database("{drainTimeout: 3m}");
        sandbox.user("alice", &["connect"]);
        sandbox.apply(&(tunnel("open", NODE, database("open"))));
        sandbox.ready("tunnel/open");
        let address = sandbox.pod_address("open");
        let mut bare = Connection::open(&address).unwrap();
        let mut hers = RawConnection::start(&sandbox, "alice", "a", json!({}));
        let pod = text(&sandbox.pods()[0]["metadata"]["name"]);
        if name == "forced" {
            sandbox.start_drain();
        }
        sandbox.kubectl(&command.replace("POD", &pod)).ok();
        sandbox.until("proxy/default", |proxy| {
            items(&proxy["status"]["pods"]).len() == 2 && proxy["status"]["ready"] == true
        });
        assert!(bare.is_open() && hers.is_open(), "{name}");

        sandbox.patch("tunnel/open", json!({"spec": {"sessions": {"required": true}}}));
        let ending = sandbox.tollgate("session end a --timeout 15s");
        let ending = std::thread::spawn(move || (run(&ending), hers.is_open()));
        sandbox.reason("tunnel/open", "Loaded", "");
        assert!(!bare.is_open() && reaches(&address, "open").is_err(), "{name}");
        let (ended, is_open) = ending.join().unwrap();
        ended.ok();
        assert!(!is_open, "{name}");
    };
    std::thread::scope(|scope| ways.map(|way| scope.spawn(move || lose(way))).map(|thread| thread.join().unwrap()));
}
