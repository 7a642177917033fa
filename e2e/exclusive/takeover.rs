//! From a cluster as ktunnels leaves it.

use super::{Restore, uninstall_with_crds};
use crate::support::{net::*, tollgate::Audit, *};

const NAME: &str = "ktunnels-proxy-default";
const SELECTOR: &str = "ktunnels.int128.github.io/proxy";

fn envoy_pair(name: &str, port: u16, filter: Value, host: &str, upstream: u16) -> (Value, Value) {
    let socket = |address: &str, port: u16| json!({"socket_address": {"address": address, "port_value": port}});
    let listener = json!({"name": name, "address": socket("0.0.0.0", port), "filter_chains": [{"filters": [{"name": "f", "typed_config": filter}]}]});
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": socket(host, upstream)}}]}]);
    (listener, json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}}))
}

/// Envoy's three files, under ktunnels' keys.
fn ktunnels_files(routes: &[(&str, u16, u16)]) -> Value {
    let prefix = "type.googleapis.com/envoy";
    let pairs = routes.iter().map(|(name, transit, port)| (*name, *transit, NODE, *port)).chain([(
        "admin_proxy",
        9901,
        "127.0.0.1",
        19901,
    )]);
    let (mut listeners, mut clusters): (Vec<_>, Vec<_>) = pairs
        .map(|(name, transit, host, port)| {
            let filter = json!({"@type": format!("{prefix}.extensions.filters.network.tcp_proxy.v3.TcpProxy"), "stat_prefix": name, "cluster": name});
            envoy_pair(name, transit, filter, host, port)
        })
        .unzip();
    listeners
        .iter_mut()
        .for_each(|listener| listener["@type"] = format!("{prefix}.config.listener.v3.Listener").into());
    clusters.iter_mut().for_each(|cluster| cluster["@type"] = format!("{prefix}.config.cluster.v3.Cluster").into());
    let source = |file: &str| json!({"path_config_source": {"path": format!("/etc/envoy/{file}"), "watched_directory": {"path": "/etc/envoy"}}});
    let bootstrap = json!({
        "node": {"id": "old", "cluster": "old"},
        "admin": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": 19901}}},
        "dynamic_resources": {"cds_config": source("cds.json"), "lds_config": source("lds.json")},
    });
    let file = |resources| json!({"resources": resources}).to_string();
    json!({"bootstrap.json": bootstrap.to_string(), "cds.json": file(clusters), "lds.json": file(listeners)})
}

fn create_child(sandbox: &Sandbox, owner: &str, name: &str, mut child: Value) {
    let owner = sandbox.get(owner);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
    child["metadata"] = json!({"name": name, "ownerReferences": [reference]});
    sandbox.send("create --field-manager manager", &child.to_string());
}

fn run_as_ktunnels(sandbox: &Sandbox, routes: &[(&str, u16, u16)]) {
    sandbox.apply(&proxy("default", ""));
    for (name, transit, port) in routes {
        sandbox.apply(&tunnel(name, NODE, *port));
        sandbox.patch(
            &format!("tunnel/{name} --subresource status"),
            json!({"status": {"transitPort": transit, "ready": true}}),
        );
        let spec = json!({"selector": {SELECTOR: "default"}, "ports": [{"name": "proxy", "port": port, "targetPort": transit}]});
        create_child(
            sandbox,
            &format!("tunnel/{name}"),
            name,
            json!({"apiVersion": "v1", "kind": "Service", "spec": spec}),
        );
    }
    create_child(
        sandbox,
        "proxy/default",
        NAME,
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": ktunnels_files(routes)}),
    );
    let pod = json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "envoy-config", "configMap": {"name": NAME}}],
        "containers": [{
            "name": "envoy",
            "image": "docker.io/envoyproxy/envoy:distroless-v1.39.3",
            "args": ["-c", "/etc/envoy/bootstrap.json"],
            "env": [{"name": "STALE", "value": "1"}],
            "ports": [{"name": "admin", "containerPort": 9901}],
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "64Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "admin"}, "initialDelaySeconds": 1, "periodSeconds": 1},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "envoy-config", "mountPath": "/etc/envoy"}],
        }],
    });
    let labels = json!({SELECTOR: "default"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    create_child(sandbox, "proxy/default", NAME, json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}));
    sandbox.kubectl(&format!("rollout status deployment/{NAME}")).ok();
}

fn renew_ktunnels_lease() -> Result<(), String> {
    let spec = json!({"holderIdentity": "ktunnels", "leaseDurationSeconds": 8, "renewTime": format!("{:.6}", k8s_openapi::jiff::Timestamp::now())});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a39e7441.int128.github.io"}, "spec": spec});
    pipe("kubectl -n ktunnels-system apply --server-side -f -", &lease.to_string()).result().map(drop)
}

#[test]
fn tollgate_takes_over_without_a_failed_connection_and_bad_objects_affect_only_themselves() {
    let _restore = Restore;
    let sandbox = Sandbox::new("takeover");
    let fresh = Sandbox::new("restored");
    fresh.apply(&tunnel("kept", NODE, 1));
    run("kubectl delete -k manifests").ok();
    assert!(!fresh.get("tunnel/kept").is_null(), "the documented removal keeps the CRDs");
    uninstall_with_crds();
    install_crds("ktunnels");

    let routes = [("db", 23456, database("db")), ("cache", 12345, database("cache"))];
    eventually("the new CRDs", || sandbox.dry_run(&proxy("default", "")).result());
    run_as_ktunnels(&sandbox, &routes);
    let bad = [
        ("no-host", "{port: 0}"),
        ("undecodable", "{host: [db], port: many}"),
        ("loopback", "{host: localhost, port: 1}"),
    ];
    sandbox.apply(
        &(manifest("Tunnel", bad[0].0, bad[0].1)
            + &manifest("Tunnel", bad[2].0, bad[2].1)
            + &tunnel("unresolved", "never.test", 1)),
    );
    // Whatever a CRD's schema once let in stays in storage.
    let loosen = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]);
    run(&format!("kubectl patch crd tunnels.ktunnels.int128.github.io --type json -p '{loosen}'")).ok();
    eventually("a loose schema", || sandbox.pipe("apply -f -", &manifest("Tunnel", bad[1].0, bad[1].1)).result());
    let addresses = routes.map(|(name, ..)| sandbox.service_address(name));
    let connects = || addresses.iter().zip(routes).try_for_each(|(address, (name, ..))| reaches(address, name));
    eventually("ktunnels' traffic", connects);

    // How the manual says to find the clients of a Proxy that keeps no log.
    let client = Connection::open(&addresses[0]).unwrap();
    let debug = format!(
        "debug -q -i {} --profile restricted --image localhost/busybox:1 -- busybox netstat -tn",
        text(&sandbox.pods()[0]["metadata"]["name"])
    );
    let peer = format!("{NODE}:");
    eventually("the client", || {
        ensure(sandbox.kubectl(&debug).stdout, |table| {
            table.lines().any(|line| line.contains(":23456 ") && line.contains(&peer))
        })
    });
    drop(client);

    let guarded = sessions::guarded("db", NODE, routes[0].2);
    let refuses_sessions = || {
        let refusal = sandbox.dry_run(&guarded).refusal();
        assert_contains(&refusal, &["spec.sessions.required: cannot hold while Proxy default may run ktunnels' pods"]);
    };
    run("kubectl create namespace ktunnels-system");
    let old_pod = sandbox.pods().remove(0);
    let failures = throughout(connects, || {
        let failures = throughout(renew_ktunnels_lease, || {
            let audit = Audit::from_now();
            run("kubectl apply -k manifests").ok();
            tollgate::rolled_out();
            eventually("waiting", || {
                ensure(tollgate::total("tollgate_waiting_for_ktunnels"), |waiting| *waiting == 1.0)
            });
            assert_contains(&tollgate::leader().log(), &["ktunnels' controller holds its Lease"]);
            assert_contains(
                &sandbox.dry_run(&tunnel("new", NODE, 1)).warnings(),
                &["ktunnels' controller holds its Lease"],
            );
            sandbox.apply(&open_proxy("default", "{}"));
            refuses_sessions();
            assert!(audit.writes_over_renewals(3).iter().all(|write| !write.contains(&sandbox.name)));
        });
        assert_eq!(failures, [""; 0]);
        sandbox.until(&format!("configmap/{NAME}"), |config_map| config_map["data"]["listeners.yaml"].is_string());
        refuses_sessions();
        sandbox.until(&format!("pod/{}", text(&old_pod["metadata"]["name"])), |pod| {
            assert!(
                pod.is_null()
                    || pod["metadata"]["deletionTimestamp"].is_string()
                    || condition(pod, "Ready")["status"] == "True"
            );
            assert_eq!(sandbox.get("tunnel/db")["status"]["ready"], true);
            pod.is_null()
        });
        sandbox.ready("tunnel/db tunnel/cache");
    });
    assert_eq!(failures, [""; 0]);

    assert_eq!(routes.map(|(name, ..)| sandbox.service_address(name)), addresses);
    assert_eq!(sandbox.list("replicasets").len(), 2, "one rolling update");
    sandbox.until(&format!("configmap/{NAME}"), |config_map| config_map["data"]["lds.json"].is_null());
    eventually("Sessions", || sandbox.dry_run(&guarded).result());
    fresh.apply(&proxy("default", ""));
    let deployment = format!("deployment/{NAME}");
    let without_stale_fields = fresh.until(&deployment, |found| !found.is_null())["spec"].take();
    sandbox.until(&deployment, |adopted| adopted["spec"] == without_stale_fields);
    sandbox.until("service/db", |service| service["spec"]["selector"] == json!({SELECTOR: "default"}));

    for (name, transit, _) in routes {
        let stored = sandbox.get(&format!("tunnel/{name}"));
        assert_eq!(stored["status"]["transitPort"], transit);
        let metadata = json!({"name": name, "annotations": stored["metadata"]["annotations"]});
        fresh.send("create", &json!({"apiVersion": stored["apiVersion"], "kind": "Tunnel", "metadata": metadata, "spec": stored["spec"]}).to_string());
        fresh.until(&format!("tunnel/{name}"), |restored| restored["status"]["transitPort"] == transit);
    }

    sandbox.reason("tunnel/no-host", "Invalid", "spec.host: is required");
    sandbox.reason("tunnel/undecodable", "Invalid", "spec.port: must be a whole number");
    sandbox.reason("tunnel/loopback", "Denied", "a loopback name");
    sandbox.reason("tunnel/unresolved", "HostNotResolved", "cannot resolve the host");
    sandbox.kubectl("delete pods --all").ok();
    eventually("traffic after an Envoy restart", connects);
    for (name, _) in bad {
        sandbox.kubectl(&format!("label tunnel/{name} still=editable")).ok();
        sandbox.kubectl(&format!("delete tunnel/{name}")).ok();
    }
    // The documented removal of ktunnels, which must keep the CRDs.
    run("kubectl delete namespace ktunnels-system --timeout 120s").ok();
    sandbox.ready("tunnel/db tunnel/cache");
}
