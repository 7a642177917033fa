//! A port that a deleted Tunnel had never leads to the wrong database.

use super::Restore;
use crate::support::{net::*, *};

#[test]
fn a_freed_port_rests_and_a_service_waits_until_the_old_listener_is_gone() {
    let _restore = Restore;
    let sandbox = Sandbox::new("freed").with_database();
    let wishing = |name: &str, port: u64| {
        with_metadata(
            &tunnel(name, NODE, database(name)),
            &format!("annotations: {{tollgate.dev/transit-port: \"{port}\"}}"),
        )
    };
    let granted = |name: &str| sandbox.reason(&format!("tunnel/{name}"), "Loaded", "")["status"]["transitPort"].take();
    sandbox.apply(&wishing("prod", 20_000));
    assert_eq!(granted("prod"), 20_000);

    sandbox.kubectl("delete tunnel/prod").ok();
    sandbox.apply(&wishing("staging", 20_000));
    assert_ne!(granted("staging"), 20_000);
    // The new replicas list the ConfigMap while its Proxy is out of their scope.
    tollgate::configure("runtime: {proxy: {scope: {labelSelector: '!hidden'}}}");
    sandbox.kubectl("label proxy/default hidden=").ok();
    tollgate::restart_at_once();
    sandbox.kubectl("label proxy/default hidden-").ok();
    sandbox.ready("tunnel/staging");
    sandbox.apply(&wishing("test", 20_000));
    assert_ne!(granted("test"), 20_000);
    sandbox.apply(&tunnel("prod", NODE, database("prod")));
    assert_eq!(granted("prod"), 20_000, "the same name gets it back");

    // Without the kubelet, Envoy keeps the listener of the deleted Tunnel.
    let paused = Paused::new("kubelet");
    sandbox.kubectl("delete tunnel/prod").ok();
    sandbox.apply(&tunnel("prod", NODE, database("other")));
    sandbox.reason("tunnel/prod", "PortNotLoaded", "may still send port 20000 to its last destination");
    sandbox.until("service/prod", Value::is_null);
    drop(paused);
    assert_eq!(granted("prod"), 20_000);
    assert_eq!(sandbox.forward("prod").connect().greeting, "other");

    // A ConfigMap whose Proxy is not in the cache, as when the watch of Proxies lags.
    sandbox.kubectl("delete tunnel/prod").ok();
    sandbox.kubectl("delete proxy/default --cascade=orphan").ok();
    tollgate::restart_at_once();
    sandbox.apply(&wishing("early", 20_000));
    assert_eq!(sandbox.reason("tunnel/early", "ProxyNotFound", "")["status"]["transitPort"], Value::Null);
    sandbox.apply(&proxy("default", "{}"));
    assert_ne!(granted("early"), 20_000);
}
