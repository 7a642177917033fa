//! `tollgate connect` over a network that is slow, cuts idle connections, or dies.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use crate::support::{laptop::*, net::*, relay::*, *};

#[test]
fn pings_keep_a_silent_connection_and_find_a_dead_link() {
    let sandbox = Sandbox::new("pings").with_database();
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let balancer = Relay::to(&api_server(), Link { idle_limit: Some(Duration::from_secs(15)), ..Link::default() });
    let behind_balancer = Forward::start(&format!("{TOLLGATE} connect db:0 {}", laptop.through(&balancer.address)));
    let mut silent = behind_balancer.connect();
    // A destination that reads nothing holds up the pings as well, and is no dead link.
    let deaf = TcpListener::bind((NODE, 0)).unwrap();
    sandbox.apply(&tunnel("deaf", NODE, deaf.local_addr().unwrap().port()));
    let to_deaf = sandbox.connect("deaf");
    let mut upload = TcpStream::connect(&to_deaf.address).unwrap();
    upload.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let sent: usize = (0..2000).map_while(|_| upload.write(&[0; 64 << 10]).ok()).sum();
    assert!(sent < 2000 << 16);

    let network = Relay::to(&api_server(), Link::default());
    let connect = laptop.connect(&format!("db:0 {}", laptop.through(&network.address)));
    let mut doomed = connect.connect();
    network.freeze();
    // Its own wait is the 30 s that Tollgate promises.
    assert_eq!(doomed.say("hello").unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    laptop.is_told("db: the link to the API server was lost");
    assert_eq!(connect.connect().greeting, "db");

    assert!(silent.is_open(), "it has been silent for longer than the balancer allows");
    assert_eq!(behind_balancer.connect().greeting, "db");
    deaf.accept().unwrap().0.read_exact(&mut vec![0; sent]).unwrap();
}

#[test]
fn nothing_is_dialled_early_and_no_edit_of_the_destination_is_followed_with_or_without_the_right_to_watch() {
    let sandbox = Sandbox::new("memory");
    let server = TcpListener::bind((NODE, 0)).unwrap();
    server.set_nonblocking(true).unwrap();
    sandbox.apply(&(proxy("default", "{}") + &tunnel("db", NODE, server.local_addr().unwrap().port())));
    sandbox.apply(&proxy("other", "{}"));
    let set_role = |more_verbs: &[&str]| {
        let rules = json!([
            {"apiGroups": ["ktunnels.int128.github.io"], "resources": ["tunnels"], "verbs": ([&["get", "list"], more_verbs].concat())},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ([&["list"], more_verbs].concat())},
            {"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]},
        ]);
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a"}, "rules": rules});
        sandbox.apply(&role.to_string());
    };
    set_role(&["watch"]);
    let laptop = Laptop::new(&sandbox, "--role a");
    let audit = tollgate::Audit::from_now();
    let connect = || laptop.connect(&format!("db:0 {}", laptop.through(&api_server())));
    let with_watch = connect();
    let second = database("second");
    sandbox.apply(&tunnel("db", NODE, second));
    // Any sooner, the watch may still name the old listener, and `connect` would open a forward there and drop it.
    sandbox.ready("tunnel/db");
    assert!(Connection::open(&with_watch.address).is_err());
    let first = server.local_addr().unwrap();
    laptop.is_told(&format!("db now leads to {NODE}:{second}, and no longer to {first}; run `tollgate connect` again"));
    let with_watch = connect();

    // The role as it was released. The watch ends and is refused, so its copy of the Tunnel goes stale.
    set_role(&[]);
    eventually("a refused watch", || {
        let requests = audit.requests_by(&format!("system:serviceaccount:{}:developer", sandbox.name));
        let is_refused =
            |entry: &Value| entry["objectRef"]["resource"] == "tunnels" && entry["responseStatus"]["code"] == 403;
        ensure(requests.iter().any(is_refused), |is_refused| *is_refused)
    });
    let without_watch = connect();
    let greetings = || [with_watch.connect().greeting, without_watch.connect().greeting];
    assert_eq!(greetings(), ["second"; 2]);
    assert!(server.accept().is_err(), "no client came while the Tunnel led here");
    sandbox.kubectl("delete tunnel/db").ok();
    sandbox.apply(&tunnel_on("other", "db", NODE, second));
    assert_eq!(greetings(), ["second"; 2]);
    sandbox.apply(&tunnel_on("other", "db", NODE, database("third")));
    assert!([with_watch, without_watch].iter().all(|connect| Connection::open(&connect.address).is_err()));
}

#[test]
fn a_low_soft_limit_on_open_files_is_raised() {
    let sandbox = Sandbox::new("soft-limit").with_database();
    let connect = Forward::start(&format!("prlimit --nofile=32:4096 {}", sandbox.tollgate("connect db:0")));
    let mut connections: Vec<_> = (0..30).map(|_| Connection::open(&connect.address).unwrap()).collect();
    assert!(connections.iter_mut().all(Connection::is_open));
}
