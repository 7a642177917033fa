use std::{
    collections::{HashMap, HashSet},
    io::{Read, Write},
};

use super::Restore;
use crate::support::{net::*, tollgate::WebhookClient, *};

pub fn create_in_parallel(sandbox: &Sandbox, manifests: &[String], clients: usize) {
    std::thread::scope(|scope| {
        for share in manifests.chunks(manifests.len().div_ceil(clients)) {
            // An admission that is in flight on a replica when it is killed fails, and is sent again.
            // By then a port that a manifest wishes for may have gone to another Tunnel, which is a conflict.
            scope.spawn(|| {
                eventually("creation", || {
                    sandbox
                        .pipe("apply --server-side --force-conflicts --validate=false -f -", &share.concat())
                        .result()
                })
            });
        }
    });
}

#[test]
fn concurrent_creates_through_both_replicas_survive_the_leaders_death() {
    let _restore = Restore;
    let sandbox = Sandbox::new("race").with_database();
    let mut watch = Background::start(&format!(
        "kubectl -n {} get tunnels --watch --no-headers -o custom-columns=N:.metadata.name,P:.status.transitPort",
        sandbox.name
    ));
    watch.line_with("db");
    // All wish for one of a few ports, so the replicas do race.
    let wishing = |index: u16| format!("annotations: {{tollgate.dev/transit-port: \"{}\"}}", 20_000 + index % 50);
    let manifests: Vec<_> =
        (0..500).map(|index| with_metadata(&tunnel(&format!("t{index}"), NODE, index + 1), &wishing(index))).collect();
    let admitted =
        || tollgate::replicas().iter().map(|replica| replica.metric("tollgate_admissions_total")).collect::<Vec<_>>();
    let before = admitted();
    let leader = tollgate::leader();

    let mut granted = HashMap::new();
    let mut follow_until = |count: usize| {
        while granted.len() < count {
            let line = watch.line_with("");
            if let [name, port] = line.split_whitespace().collect::<Vec<_>>()[..]
                && name != "db"
                && let Ok(port) = port.parse::<u16>()
            {
                assert_eq!(*granted.entry(name.to_string()).or_insert(port), port, "the grant of {name} changed");
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| create_in_parallel(&sandbox, &manifests, 10));
        follow_until(60);
        // The API server keeps its connections, and more clients at once make it open more.
        eventually("work on both replicas", || {
            std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(tollgate::admits))));
            ensure(admitted(), |now| now.iter().zip(&before).all(|(now, before)| now > before))
        });
        leader.kill();
        follow_until(500);
    });

    let tunnels = sandbox.all_ready(501);
    for tunnel in tunnels.iter().filter(|tunnel| tunnel["metadata"]["name"] != "db") {
        assert_eq!(tunnel["status"]["transitPort"], granted[&text(&tunnel["metadata"]["name"])]);
    }
    assert_eq!(
        tunnels.iter().map(|tunnel| tunnel["status"]["transitPort"].as_u64()).collect::<HashSet<_>>().len(),
        501
    );
    let _paused = Paused::new("kube-proxy");
    run(&format!("kubectl delete namespace {} --timeout 240s", sandbox.name)).ok();
}

#[test]
fn stalled_clients_and_huge_bodies_are_bounded_while_good_requests_are_answered() {
    let client = WebhookClient::new();
    let replicas = tollgate::replicas();
    let replica = &replicas[0];
    let good = tollgate::review(json!({"host": "db.test", "port": 1}));
    // From another address than the flood's, as the API server's requests would be.
    let pod = tollgate::get(&format!("pod/{}", replica.name));
    let mut by_ipv6 = replica.clone();
    by_ipv6.address = text(&pod["status"]["podIPs"][1]["ip"]);
    let is_answered = || match client.post(&by_ipv6, "/mutate", "application/json", &good) {
        Ok((200, answer)) if answer.contains("\"allowed\":true") => Ok(()),
        other => Err(format!("{other:?}")),
    };
    let failures = throughout(is_answered, || {
        let silent = (0..600).map(|_| Box::new(tcp(&replica.address, 9443).unwrap()) as Box<dyn Read>);
        let stalled = (0..200).map(|index| {
            let head = "POST /mutate HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n";
            let sent = [
                head.into(),
                format!("{head}Content-Length: 100\r\n\r\n{{"),
                format!("{head}Content-Length: 7000000\r\n\r\n{{"),
            ];
            let mut stream = client.connect(replica).unwrap();
            stream.write_all(sent[index % 3].as_bytes()).unwrap();
            Box::new(stream) as Box<dyn Read>
        });
        for mut stream in silent.chain(stalled).collect::<Vec<_>>() {
            let ended = stream.read_to_end(&mut Vec::new()).err().map(|error| error.kind());
            assert_ne!(ended, Some(std::io::ErrorKind::WouldBlock), "the server must close it");
        }

        // Read at once, these would be 420 MiB, and far more as parsed JSON.
        let huge = tollgate::review(json!({"host": vec![0; 3_600_000]}));
        std::thread::scope(|scope| {
            let posts: Vec<_> =
                (0..60).map(|_| scope.spawn(|| client.post(replica, "/validate", "application/json", &huge))).collect();
            let answers: Vec<_> = posts.into_iter().filter_map(|post| post.join().unwrap().ok()).collect();
            assert!(answers.iter().all(|(status, answer)| *status == 408 || answer.contains("spec: is larger than")));
            assert!(answers.iter().any(|(status, _)| *status == 200));
        });
    });
    assert_eq!(failures, [""; 0]);
    assert_eq!(tollgate::replicas(), replicas, "no replica was killed");
}
