//! `tollgate connect` under signals, and on a machine whose clock is set.

use crate::support::{laptop::*, sessions::*, *};

#[test]
fn a_hangup_ends_the_session_except_under_nohup_and_a_containers_first_process_stops() {
    let sandbox = Sandbox::new("signals").with_guarded_database("{}");
    let connect = sandbox.tollgate("connect db:0");
    let start = |line: String| Holder::of(Background::start(&format!("env --default-signal {line}")));
    let has_ended = |holder: &Holder| drop(sandbox.until(&holder.session, |session| session["spec"]["ended"] == true));

    for arguments in [&[][..], &["--", "sleep", "600"]] {
        let mut holder = Holder::of(sandbox.start_connect(arguments));
        holder.signal("HUP");
        assert_eq!(holder.exit_code(), Some(129));
        has_ended(&holder);
    }
    let in_terminal = start(format!("script -qec '{connect}' /dev/null"));
    in_terminal.signal("KILL");
    has_ended(&in_terminal);

    let mut under_nohup = start(format!("nohup sh -c 'exec {connect} 2>&1'"));
    under_nohup.signal("HUP");
    assert_eq!(under_nohup.connect().greeting, "db");
    under_nohup.signal("TERM");
    assert_eq!(under_nohup.exit_code(), Some(143));

    sandbox.user("alice", &["request"]);
    let (request, name) = sandbox.request(&["--as", "alice"]);
    run(&format!("kill -HUP {}", request.child.id())).ok();
    sandbox.until(&format!("session/{name}"), |session| session["spec"]["ended"] == true);

    sandbox.apply(&(tunnel("open", net::NODE, 1) + &function("never", "command: [absent]")));
    for (arguments, started) in [("connect open:0", "127.0.0.1"), ("rollout status function/never --wait", "waiting")] {
        let line = format!("unshare --pid --fork --kill-child sh -c 'exec {} 2>&1'", sandbox.tollgate(arguments));
        let mut container = Background::start(&line);
        container.line_with(started);
        let first = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.child.id())).unwrap();
        run(&format!("kill -TERM {first}")).ok();
        let status = eventually("its exit", || container.child.try_wait().unwrap().ok_or(arguments));
        assert_eq!(status.code(), Some(143));
    }
}

#[test]
fn the_clusters_time_decides_when_a_session_expires() {
    let sandbox = Sandbox::new("clock").with_guarded_database("{}");
    let offset = tempfile::NamedTempFile::new().unwrap();
    let set_clock = |to: &str| std::fs::write(&offset, to).unwrap();
    let library = run("faketime -m now printenv LD_PRELOAD").ok();
    let options = "FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1";
    let environment =
        format!("LD_PRELOAD={} FAKETIME_TIMESTAMP_FILE={} {options}", library.trim(), offset.path().display());
    set_clock("+0");
    let laptop = Laptop::new(&sandbox, "--clusterrole admin");
    let connect = format!("{TOLLGATE} connect db:0 --for 2m {}", laptop.through(&api_server()));
    let mut holder = Holder::of(Background::start(&format!("env {environment} sh -c 'exec {connect} 2>&1'")));
    let audit = tollgate::Audit::from_now();
    set_clock("+3m");
    eventually("a look at the cluster's time", || {
        let requests = audit.requests_by(&format!("system:serviceaccount:{}:developer", sandbox.name));
        requests.into_iter().find(|entry| entry["requestURI"] == "/version").ok_or("none")
    });
    assert_eq!(holder.connect().greeting, "db");
    holder.signal("TERM");
    assert_eq!(holder.exit_code(), Some(143));
    assert_eq!(sandbox.get(&holder.session)["spec"]["ended"], true);
}
