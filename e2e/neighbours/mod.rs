//! Tollgate beside the real controllers, which the person who runs `make neighbours` supplies.

mod cert_manager;
mod flux;
mod functions;
mod ktunnels;
mod kube_router;

use crate::support::*;

fn supplied(name: &str) -> String {
    let path = format!("{}/{name}", std::env::var("NEIGHBOURS").expect("run these tests with make neighbours"));
    assert!(std::fs::exists(&path).unwrap(), "{path} is missing; see docs/development.md");
    path
}

/// Leaves the cluster without Tollgate while this lives.
struct Uninstalled;

impl Uninstalled {
    fn new() -> Self {
        run("kubectl delete -k manifests --ignore-not-found").ok();
        Self
    }
}

impl Drop for Uninstalled {
    fn drop(&mut self) {
        run("kubectl apply -k manifests");
        if !std::thread::panicking() {
            tollgate::rolled_out();
            tollgate::configure(tollgate::COMMON_SETTINGS);
        }
    }
}

/// Applies a project's own manifests, and waits for its Deployments.
fn install(project: &str, namespace: &str) {
    let path = supplied(&format!("{project}.yaml"));
    // Some hold objects of their own CRDs.
    eventually(project, || run(&format!("kubectl apply --server-side --force-conflicts -f {path}")).result());
    run(&format!("kubectl -n {namespace} rollout status deployments --timeout 300s")).ok();
}
