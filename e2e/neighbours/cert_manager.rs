//! The webhook's certificate from the real cert-manager.

use super::{Uninstalled, install};
use crate::support::*;

fn renew_under_steady_applies() {
    tollgate::rolled_out();
    let client = tollgate::WebhookClient::new();
    let served = || Vec::from_iter(tollgate::replicas().iter().map(|replica| client.certificate(replica).unwrap()));
    let before = served();
    let failures = throughout(tollgate::admits, || {
        // As `cmctl renew` does.
        let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered", "message": "a test"});
        let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": issuing}]);
        tollgate::kubectl(&format!("patch certificate/tollgate --subresource status --type json -p '{patch}'")).ok();
        eventually("a new certificate", || {
            tollgate::replicas().iter().for_each(tollgate::Replica::nudge);
            ensure(served().iter().any(|certificate| before.contains(certificate)), |is_old| !is_old)
        });
    });
    assert_eq!(failures, [""; 0]);
    assert_eq!(tollgate::get("secret/tollgate-tls"), Value::Null, "Tollgate issued none of its own");
}

#[test]
fn the_chart_and_the_overlay_get_a_certificate_and_renew_it() {
    install("cert-manager", "cert-manager");
    let _uninstalled = Uninstalled::new();
    let values = "image.repository=localhost/tollgate,image.tag=dev,certManager.enabled=true";
    run(&format!("helm install tollgate manifests/chart -n tollgate-system --create-namespace --wait --set {values}"))
        .ok();
    renew_under_steady_applies();
    run(&format!("helm upgrade tollgate manifests/chart -n tollgate-system --wait --set {values}")).ok();
    run("helm uninstall tollgate -n tollgate-system --wait").ok();
    run("kubectl delete namespace tollgate-system").ok();

    tollgate::kubectl("delete configmap tollgate").ok();
    run("kubectl apply -k certs/cert-manager").ok();
    renew_under_steady_applies();
    run("kubectl delete -k certs/cert-manager").ok();
}
