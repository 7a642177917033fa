//! Another project's API that is broken.

use super::{Restore, remove_crds};
use crate::support::*;

#[test]
fn a_broken_optional_api_affects_only_the_objects_that_need_it() {
    let _restore = Restore;
    let sandbox = Sandbox::new("optional");
    remove_crds("karpenter.sh");
    let spec = json!({
        "group": "karpenter.sh", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "absent"},
    });
    let api = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.karpenter.sh"}, "spec": spec});

    // An HTTPRoute that is stored in another version cannot be listed without the conversion webhook.
    install_crds("gateway-api");
    let crd = "crd/httproutes.gateway.networking.k8s.io";
    let mut versions = vec![sandbox.get(crd)["spec"]["versions"][0].take(); 2];
    (versions[0]["storage"], versions[1]["name"]) = (json!(false), json!("v1beta1"));
    sandbox.patch(crd, json!({"spec": {"versions": versions}}));
    let route = "{apiVersion: gateway.networking.k8s.io/v1beta1, kind: HTTPRoute, metadata: {name: stored}}";
    eventually("the new version", || sandbox.pipe("create -f -", &format!("---\n{route}")).result());
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
    sandbox.patch(crd, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    sandbox.apply(&api.to_string());
    eventually("a broken API", || {
        ensure(run("kubectl get --raw /apis/karpenter.sh/v1").stderr, |error| error.contains("Unavailable"))
    });
    tollgate::restart_at_once();

    let replicas = tollgate::replicas();
    let sandbox = sandbox.with_database();
    sandbox.apply(&(function("routed", "expose: {type: HTTPRoute}") + &function("local", "")));
    sandbox.ready("function/local");
    sandbox.reason("function/routed", "WatchFailed", "cannot watch httproutes.gateway.networking.k8s.io");
    let failing = |resource: &str| tollgate::total(&format!("tollgate_watches_failing{{resource=\"{resource}"));
    assert_eq!(["httproutes.", "nodepools.karpenter.sh", "services"].map(failing), [2.0, 2.0, 0.0]);

    sandbox.patch(crd, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}));
    run("kubectl delete apiservice v1.karpenter.sh").ok();
    sandbox.reason("function/routed", "NotAdmitted", "HTTPRoute");
    eventually("recovery", || ensure(tollgate::total("tollgate_watches_failing"), |failing| *failing == 0.0));
    assert_eq!(tollgate::replicas(), replicas);
    remove_crds("gateway.networking.k8s.io");
}
