//! Transit ports that something else in the pod has.

use crate::support::{net::*, *};

#[test]
fn a_listener_that_cannot_bind_affects_only_its_own_tunnel() {
    let sandbox = Sandbox::new("sidecar").with_database();
    let pod = sandbox.pods().remove(0);
    let name = text(&pod["metadata"]["name"]);
    let address = text(&pod["status"]["podIP"]);
    sandbox
        .kubectl(&format!("debug {name} --profile restricted --image localhost/busybox:1 -- busybox httpd -f -p 15006"))
        .ok();
    eventually("the sidecar", || tcp(&address, 15006));

    // This name's hash is 15006.
    sandbox.apply(&tunnel("orders-mysql-10", NODE, 1));
    assert_eq!(annotated_port(&sandbox.get("tunnel/orders-mysql-10")), 15091);
    sandbox.apply(&with_metadata(&tunnel("clash", NODE, 2), "annotations: {tollgate.dev/transit-port: \"15006\"}"));
    let serves_another = |name: &str| {
        sandbox.reason("tunnel/clash", "ListenerRefused", "cannot listen on port 15006");
        sandbox.apply(&tunnel(name, NODE, database(name)));
        for tunnel in [name, "db"] {
            sandbox.reason(&format!("tunnel/{tunnel}"), "Loaded", "");
            assert_eq!(sandbox.forward(tunnel).connect().greeting, tunnel);
        }
    };
    serves_another("before");

    kill_container(&text(&pod["status"]["containerStatuses"][0]["containerID"]));
    sandbox.until(&format!("pod/{name}"), |pod| {
        let envoy = &pod["status"]["containerStatuses"][0];
        envoy["restartCount"] == 1 && envoy["ready"] == true
    });
    serves_another("after");
}
