//! What several benchmarks do to the cluster.

use std::{thread::sleep, time::Duration};

use crate::support::*;

/// Takes a namespace out of Tollgate's webhooks.
pub fn exempt(sandbox: &Sandbox) {
    let selector = json!({"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]});
    let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": selector}]);
    let configurations = "mutatingwebhookconfiguration/tollgate validatingwebhookconfiguration/tollgate";
    run(&format!("kubectl patch {configurations} --type json -p '{patch}'")).ok();
    run(&format!("kubectl label namespace {} exempt=true", sandbox.name)).ok();
}

pub fn remove(sandbox: Sandbox) {
    run(&format!("kubectl delete namespace {} --timeout 300s", sandbox.name)).ok();
}

pub fn stop_tollgate() {
    tollgate::kubectl("scale deployment/tollgate --replicas 0").ok();
    eventually("no pods", || ensure(items(&tollgate::get("pods")["items"]).len(), |count| *count == 0));
}

pub fn start_tollgate() {
    tollgate::kubectl("scale deployment/tollgate --replicas 2").ok();
    tollgate::rolled_out();
}

/// Waits until the leader has passed over no Tunnel for longer than it waits to record an Event.
pub fn until_leader_is_idle() {
    let leader = tollgate::leader();
    within(900, "rest", || {
        let passes = || leader.metric("tollgate_reconciles_total{controller=\"tunnel\"}");
        let before = passes();
        sleep(Duration::from_millis(5500));
        ensure(passes() - before, |passes| *passes == 0.0)
    });
}

/// In MiB, of the largest of the cluster's processes with this name.
pub fn memory(program: &str) -> f64 {
    largest(program, |field| field(24) * 4096.0 / f64::from(1 << 20))
}

/// Of the busiest of the cluster's processes with this name. Tollgate's own metric counts only whole seconds.
pub fn cpu_milliseconds(program: &str) -> f64 {
    largest(program, |field| (field(14) + field(15)) * 10.0)
}

/// `figure` reads fields of a process' `stat` by their numbers in proc(5).
fn largest(program: &str, figure: fn(&dyn Fn(usize) -> f64) -> f64) -> f64 {
    let of = |line: &str| figure(&|number| line.split(' ').nth(number - 1).unwrap().parse().unwrap());
    run(&format!("e2e/cluster statistics {program}")).ok().lines().map(of).reduce(f64::max).unwrap()
}
