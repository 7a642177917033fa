//! The Windows binary, under Wine. `e2e/windows/run` builds it.

use std::{io::ErrorKind, net::TcpStream};

use crate::support::{laptop::*, net::*, sessions::*, *};

/// A Windows machine, which is stopped with the test.
struct Wine(String);

impl Drop for Wine {
    fn drop(&mut self) {
        run(&format!("{} wineserver --kill", self.0));
    }
}

#[test]
fn connect_serves_its_own_user_with_and_without_a_session() {
    let sandbox = Sandbox::new("windows").with_guarded_database("{}");
    sandbox.apply(&(tunnel("open", NODE, database("open")) + &tunnel("down", NODE, 1)));
    let laptop = Laptop::new(&sandbox, "--clusterrole admin");
    laptop.write("ca.crt", std::fs::read(cluster_dir().join("pki/ca.crt")).unwrap());
    let status = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": laptop.token}});
    laptop.write("status", status.to_string());
    laptop.write("sign-in.cmd", "@type %~dp0status\r\n");
    let exec = json!({"apiVersion": status["apiVersion"], "command": ".\\sign-in", "interactiveMode": "Never"});
    let config = laptop.kubeconfig(json!({"certificate-authority": "ca.crt"}), json!({"token": null, "exec": exec}));
    let config = laptop.write("config", config.to_string());
    let wine = Wine(format!("env WINEPREFIX={} WINEDEBUG=-all KUBECONFIG=Z:{config}", laptop.path("wine")));
    let build = std::env::var("WINDOWS_BUILD").expect("run this test with e2e/windows/run");
    let tollgate = format!("{} wine {build}/tollgate.exe", wine.0);
    // Its background programs would keep the first command's output open.
    let start = format!("mkdir {0} && {1} wineserver --persistent && {1} wineboot", laptop.path("wine"), wine.0);
    run(&format!("sh -c 'exec >/dev/null 2>&1; {start}'")).ok();

    assert_contains(&run(&format!("{tollgate} doctor open")).ok(), &["ok       destination"]);
    for name in ["open", "db"] {
        let output =
            run(&format!("{tollgate} connect {name}:0 -- Z:{build}/client.exe TOLLGATE_{}_PORT", name.to_uppercase()));
        assert_eq!(output.ok().trim(), name);
    }
    assert_eq!(sandbox.list("sessions")[0]["spec"]["ended"], true);
    let down = run(&format!("{tollgate} connect down:0 -- Z:{build}/client.exe TOLLGATE_DOWN_PORT")).refusal();
    assert_contains(&down, &[&format!("down: {NODE}:1 refuses the connection")]);
    assert_eq!(run(&format!("{tollgate} connect open:0 -- cmd /c exit 7")).code, 7);

    // To Windows, this test is no process of the user's.
    let mut connect = Forward::start(&format!("sh -c 'exec {tollgate} connect open 2>&1'"));
    let stranger = TcpStream::connect(&connect.address).unwrap();
    assert_eq!(std::io::read_to_string(stranger).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_contains(&connect.process.line_with("refused a connection"), &["--allow-other-users"]);
    assert_contains(&run(&format!("{tollgate} connect open -- cmd /c exit")).refusal(), &["so open is on port 2"]);
    assert_contains(
        &run(&format!("find {} -name ports.jsonl", laptop.path("wine/drive_c"))).ok(),
        &["AppData/Local/tollgate"],
    );

    let mut holder = Holder::of(Background::start(&format!(
        "sh -c 'exec env --default-signal {tollgate} connect db:0 --allow-other-users 2>&1'"
    )));
    assert_eq!(holder.connect().say(&"x".repeat(50_000)).unwrap().len(), 50_000);
    holder.signal("INT");
    assert_eq!(holder.exit_code(), Some(0));
    assert_eq!(sandbox.get(&holder.session)["spec"]["ended"], true);
}
