//! A replica that watches 60 namespaces, which takes more than 1,024 open files.

use crate::support::{net::*, *};

#[test]
fn the_soft_limit_is_raised_and_running_out_leaves_healthz_serving() {
    let sandbox = Sandbox::new("files");
    let settings = tempfile::NamedTempFile::new().unwrap();
    let namespaces: Vec<_> = (0..60).map(|index| format!("absent-{index}")).collect();
    std::fs::write(&settings, json!({"runtime": {"scope": {"namespaces": namespaces}}}).to_string()).unwrap();
    let serve = |limits: &str, port: u16| {
        let serve =
            format!("serve --name files --config {} --webhook-port 0 --admin-port {port}", settings.path().display());
        Background::start(&format!("prlimit --nofile={limits} {}", sandbox.tollgate(&serve)))
    };
    let open_files =
        |process: &Background| std::fs::read_dir(format!("/proc/{}/fd", process.child.id())).unwrap().count();
    let answers = |port: u16, path: &str| get("127.0.0.1", port, path).is_ok_and(|(status, _)| status == 200);

    let raised = serve("1024:8192", 18080);
    eventually("all watches", || {
        ensure((open_files(&raised), answers(18080, "/readyz")), |(open, ready)| *open > 1024 && *ready)
    });
    drop(raised);

    let exhausted = serve("256:256", 18081);
    eventually("no files left", || ensure(open_files(&exhausted), |open| *open >= 256 - 32));
    assert!((0..50).all(|_| answers(18081, "/healthz")));
}
