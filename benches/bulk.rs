//! 1,000 Tunnels at once.

use crate::{
    api::*,
    cluster::*,
    support::{net::*, tollgate::Audit, *},
    *,
};

fn numbered(index: u16) -> Value {
    tunnel_json("default", &format!("t{index}"), NODE, 1000 + index)
}

/// The seconds until they are Ready, and Tollgate's writes for each.
fn with_tollgate(api: &Api) -> (f64, f64) {
    let sandbox = Sandbox::new("policy-bulk");
    sandbox.apply(&proxy("default", "{}"));
    sandbox.ready("proxy/default");
    let leader = tollgate::leader();
    let ready = || leader.metric("tollgate_objects{kind=\"Tunnel\",ready=\"true\"}");
    eventually("no other ready Tunnel", || ensure(ready(), |ready| *ready == 0.0));
    until_leader_is_idle();
    let audit = Audit::from_now();
    let time = milliseconds(|| {
        api.create_all((0..1000).map(|index| (tunnels(&sandbox.name), numbered(index))));
        within(300, "ready Tunnels", || ensure(ready(), |ready| *ready >= 1000.0));
    });
    let writes = audit.writes().iter().filter(|write| write.contains(&sandbox.name)).count();
    remove(sandbox);
    (time / 1000.0, writes as f64 / 1000.0)
}

fn without_operator(api: &Api) -> f64 {
    let sandbox = Sandbox::new("no-operator");
    exempt(&sandbox);
    stop_tollgate();
    let service = |index: u16| json!({"metadata": {"name": format!("t{index}")}, "spec": {"selector": {"a": "b"}, "ports": [{"port": 1000 + index}]}});
    let pairs = (0..1000).flat_map(|index| {
        [(tunnels(&sandbox.name), numbered(index)), (core(&sandbox.name, "services"), service(index))]
    });
    let time = milliseconds(|| api.create_all(pairs));
    remove(sandbox);
    start_tollgate();
    time / 1000.0
}

pub fn measure(api: &Api) {
    let ((times, writes), baseline): ((Vec<_>, Vec<_>), Vec<_>) =
        (0..3).map(|_| (with_tollgate(api), without_operator(api))).unzip();
    row("1,000 Tunnels all Ready, beside creating them and their Services", "s", &times, &baseline, at_most(1.4));
    row("writes for each, beside the limit", "", &writes, &[3.2], at_most(1.0));
}
