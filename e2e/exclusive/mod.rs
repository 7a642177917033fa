//! Tests that break, reconfigure or load Tollgate itself, and so run one at a time.

mod aws;
mod certificates;
mod cloud_users;
mod dns;
mod draining;
mod exposure;
mod faults;
mod freed_ports;
mod install;
mod large_objects;
mod load;
mod lost_pods;
mod nodes;
mod notices;
mod open_files;
mod optional_apis;
mod production;
mod rights;
mod sessions;
mod settings;
mod takeover;
mod volume;

use crate::support::*;

/// Puts Tollgate back as it was installed when the test ends, however it ends.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        let restore = || {
            if !tollgate::get("configmap/tollgate").is_null() {
                tollgate::configure(tollgate::COMMON_SETTINGS);
            }
            apply_overlay("manifests", []);
            tollgate::rolled_out();
            if tollgate::total("tollgate_settings_in_force") < 2.0 {
                tollgate::restart_at_once();
            }
            tollgate::leader();
        };
        // A second panic in a thread that is unwinding would abort all the tests.
        assert!(std::thread::spawn(restore).join().is_ok() || std::thread::panicking());
    }
}

/// Applies the kustomization `base`, with the common settings and these entries of `patches`.
fn apply_overlay(base: &str, patches: impl IntoIterator<Item = Value>) {
    let metadata = json!({"name": "tollgate", "namespace": "tollgate-system"});
    let data = json!({"config.yaml": tollgate::COMMON_SETTINGS});
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    let patches: Vec<_> = patches.into_iter().chain([json!({"patch": settings.to_string()})]).collect();
    // Kustomize takes only relative paths.
    let directory = tempfile::tempdir_in("e2e").unwrap();
    let kustomization = json!({"resources": [format!("../../{base}")], "patches": patches});
    std::fs::write(directory.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    run(&format!("kubectl apply -k {}", directory.path().display())).ok();
}

fn scale_to_zero() {
    tollgate::kubectl("scale deployment/tollgate --replicas 0").ok();
    eventually("no pods", || ensure(items(&tollgate::get("pods")["items"]).len(), |count| *count == 0));
}

/// Uninstalls Tollgate, and takes the step that deletes its CRDs.
fn uninstall_with_crds() {
    run("kubectl delete -k manifests --ignore-not-found --wait=false").ok();
    let crds = run(&format!("{TOLLGATE} crds")).ok();
    eventually("no CRDs", || pipe("kubectl delete --ignore-not-found --timeout 120s -f -", &crds).result());
}

fn remove_crds(group: &str) {
    let installed = run("kubectl get crds -o name").ok();
    installed
        .lines()
        .filter(|crd| crd.ends_with(group))
        .for_each(|crd| drop(run(&format!("kubectl delete {crd}")).ok()));
}
