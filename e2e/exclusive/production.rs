//! Runs the commands of docs/production.md, from a cluster without Tollgate.

use std::{fs, path::Path, sync::mpsc};

use super::{Restore, uninstall_with_crds};
use crate::support::{net::NODE, servers::*, sign_in::*, *};

#[test]
fn the_page_takes_a_team_from_nothing_to_an_approved_and_logged_query() {
    let page = fs::read_to_string("docs/production.md").unwrap();
    let blocks = Vec::from_iter(page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    let [values, set_up @ .., ask, approve, audit] = &blocks[..] else { panic!("the page has too few commands") };

    let database = Database::start("production.test");
    let (sender, notices) = mpsc::channel();
    let slack = relay::serve_at(NODE, move |mut stream| {
        drop(sender.send(read_request(&mut stream)?));
        std::io::Write::write_all(&mut stream, response("200 OK", &json!({})).as_bytes())
    });
    let directory = database.directory.path();
    fs::write(directory.join("password"), format!("{PASSWORD}\n")).unwrap();
    fs::copy(directory.join("crt"), directory.join("ca.crt")).unwrap();
    let own_values = format!(
        "IMAGE=localhost/tollgate:dev DB_HOST={} DB_PORT={1} DB_NAME=shop DB_RANGE={NODE}/32 SLACK_URL=http://{slack}/
         export PGHOST=$PWD PGPORT={1} PGUSER=postgres PATH={2}:$PATH",
        database.host,
        database.port,
        Path::new(TOLLGATE).parent().unwrap().display()
    );
    let shell = |user: &str, session: &str, block: &str| {
        let mut bash = command("bash -euo pipefail -c");
        let as_user = format!("tollgate() {{ command tollgate {user} \"$@\"; }}");
        let script = [values, &*own_values, &as_user, block].join("\n");
        let output = bash.arg(script).env("SESSION", session).current_dir(directory).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { code: output.status.code().unwrap(), stdout, stderr }
    };

    let _restore = Restore;
    uninstall_with_crds();
    run("kubectl wait --for delete namespace/tollgate-system --timeout 120s").ok();
    for block in set_up {
        shell("", "", block).ok();
        // The API server can learn of a new Service a moment after its pods are ready.
        eventually("admission", || pipe("kubectl -n default create --dry-run=server -f -", &proxy("a", "{}")).result());
    }
    eventually("the bindings", || run("kubectl -n prod auth can-i patch sessions --as bob --as-group dba").result());
    let session = std::thread::scope(|scope| {
        let asked = scope.spawn(|| shell("--as alice --as-group developers", "", ask).ok());
        let notice = notices.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
        assert_contains(&notice, &["alice", "ticket 4711"]);
        let session = notice.split("session approve ").nth(1).unwrap().split('\\').next().unwrap().to_string();
        shell("--as bob --as-group dba", &session, approve).ok();
        assert_contains(&asked.join().unwrap(), &[" alice/"]);
        session
    });
    assert_contains(&shell("", &session, audit).ok(), &["bob", "30m", "#1 SELECT current_user"]);
    run("kubectl delete namespace prod").ok();
    tollgate::kubectl("delete secret tollgate-notices").ok();
}
