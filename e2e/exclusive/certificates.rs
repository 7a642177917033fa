use k8s_openapi::ByteString;

use super::{Restore, apply_overlay, scale_to_zero};
use crate::support::{
    tollgate::{Replica, WebhookClient},
    *,
};

const CONFIGURATIONS: [&str; 2] = ["mutatingwebhookconfiguration/tollgate", "validatingwebhookconfiguration/tollgate"];

fn set_bundles(bundle: Value) {
    for configuration in CONFIGURATIONS {
        let set =
            |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": bundle});
        let patch: Value = (0..items(&tollgate::get(configuration)["webhooks"]).len()).map(set).collect();
        run(&format!("kubectl patch {configuration} --type json -p '{patch}'")).ok();
    }
}

/// Waits until both replicas serve one certificate that the caBundle trusts and that is not `old`.
#[track_caller]
fn agreed_certificate(old: &[u8]) -> Vec<u8> {
    eventually("one new certificate", || {
        let client = WebhookClient::new();
        let served: Vec<_> =
            tollgate::replicas().iter().filter_map(|replica| client.certificate(replica).ok()).collect();
        match &served[..] {
            [first, second] if first == second && first != old => Ok(first.clone()),
            _ => Err(served.len()),
        }
    })
}

/// The API server keeps its connections, so only a new one shows that the certificate is trusted.
fn admits_and_handshakes() -> Result<(), String> {
    tollgate::admits()?;
    let handshake = |replica: &Replica| WebhookClient::new().connect(replica).map(drop);
    // The caBundle can change between reading it and shaking hands, when the machine stalls.
    tollgate::replicas()
        .iter()
        .try_for_each(|replica| {
            let bundle = || tollgate::get(CONFIGURATIONS[1])["webhooks"][0]["clientConfig"]["caBundle"].take();
            let before = bundle();
            handshake(replica).or_else(|error| if bundle() == before { Err(error) } else { handshake(replica) })
        })
        .map_err(|error| error.to_string())
}

#[test]
fn certificates_renew_and_are_repaired_with_no_failed_admission() {
    let _restore = Restore;
    let mut certificate = agreed_certificate(&[]);
    let ca = || tollgate::get("secret/tollgate-tls")["data"]["ca.crt"].take();
    let failures = throughout(admits_and_handshakes, || {
        let first_ca = ca();
        tollgate::configure("certificate: {lifetime: 30s}");
        for _ in 0..2 {
            certificate = agreed_certificate(&certificate);
        }
        assert_ne!(ca(), first_ca);
        tollgate::configure(tollgate::COMMON_SETTINGS);
        tollgate::kubectl("delete secret/tollgate-tls").ok();
        certificate = agreed_certificate(&certificate);
    });
    assert_eq!(failures, [""; 0]);

    set_bundles(json!(""));
    for configuration in CONFIGURATIONS {
        eventually("repair", || {
            ensure(tollgate::get(configuration), |found| found["webhooks"][0]["clientConfig"]["caBundle"].is_string())
        });
    }
    eventually("admission", admits_and_handshakes);
    assert!(tollgate::replicas().iter().all(|replica| !replica.log().contains("PRIVATE KEY")));
}

#[test]
fn replicas_that_start_together_agree_on_one_ca() {
    let _restore = Restore;
    scale_to_zero();
    tollgate::kubectl("delete secret/tollgate-tls").ok();
    set_bundles(json!(""));
    tollgate::kubectl("scale deployment/tollgate --replicas 2").ok();
    tollgate::rolled_out();
    agreed_certificate(&[]);
    for configuration in CONFIGURATIONS {
        let bundle = tollgate::get(configuration)["webhooks"][0]["clientConfig"]["caBundle"].take();
        assert_eq!(bundle, tollgate::get("secret/tollgate-tls")["data"]["ca.crt"]);
    }
}

/// The test plays cert-manager, with a pair from the development script.
#[test]
fn mounted_files_reload_and_a_half_written_pair_leaves_the_old_one_serving() {
    let _restore = Restore;
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| {
        run(&format!("certs/generate {}/{name}", directory.path().display())).ok();
        ["ca.crt", "tls.crt", "tls.key"].map(|file| std::fs::read(directory.path().join(name).join(file)).unwrap())
    });
    let store = |certificate: &[u8], key: &[u8]| {
        let data = json!({"tls.crt": ByteString(certificate.into()), "tls.key": ByteString(key.into())});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tollgate-cert-manager"}, "data": data});
        pipe("kubectl -n tollgate-system apply -f -", &secret.to_string()).ok();
    };
    store(&old[1], &old[2]);
    let issued = agreed_certificate(&[]);
    let delete =
        json!({"$patch": "delete", "apiVersion": "cert-manager.io/v1", "kind": "Any", "metadata": {"name": "any"}});
    apply_overlay("certs/cert-manager", [json!({"patch": delete.to_string(), "target": {"group": "cert-manager.io"}})]);
    tollgate::kubectl("rollout status deployment/tollgate --timeout 120s").ok();
    eventually("old pods gone", || ensure(items(&tollgate::get("pods")["items"]).len(), |count| *count == 2));
    set_bundles(json!(ByteString([&old[0][..], &new[0]].concat())));
    let first = agreed_certificate(&issued);

    let until_logged = |line: &str, times: usize| {
        for replica in tollgate::replicas() {
            eventually(line, || {
                ensure((replica.nudge(), replica.log()), |((), log)| log.matches(line).count() >= times)
            });
        }
    };
    eventually("admission", tollgate::admits);
    let failures = throughout(admits_and_handshakes, || {
        store(&new[1], &old[2]);
        until_logged("keeping the old certificate", 1);
        assert_eq!(agreed_certificate(&[]), first);
        store(&new[1], &new[2]);
        until_logged("serving a new certificate", 2);
        agreed_certificate(&first);
    });
    assert_eq!(failures, [""; 0]);
}
