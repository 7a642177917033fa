use super::remove_crds;
use crate::support::{net::*, *};

const EXPOSERS: &str = "ingresses,httproutes,routes.route.openshift.io";

fn url(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.get(&format!("function/{name}"))["status"]["url"].take()
}

#[test]
fn a_function_answers_through_traefik_by_http_route_and_by_ingress() {
    let sandbox = Sandbox::new("traefik");
    remove_crds("gateway.networking.k8s.io");
    sandbox.apply(&(function("hello", "expose: {type: HTTPRoute}") + &function("local", "")));
    sandbox.reason(
        "function/hello",
        "CrdMissing",
        "httproutes.gateway.networking.k8s.io is missing; install the Gateway API",
    );
    sandbox.ready("function/local");
    install_crds("gateway-api");
    sandbox.reason("function/hello", "NotAdmitted", "HTTPRoute");
    assert_eq!(url(&sandbox, "hello"), Value::Null);

    let gateway = |from: &str| {
        let manifests = format!(
            "{{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {{name: traefik}}, spec: {{controllerName: traefik.io/gateway-controller}}}}\n---\n\
             {{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {{name: web}}, spec: {{gatewayClassName: traefik,
               listeners: [{{name: web, port: 80, protocol: HTTP, allowedRoutes: {{namespaces: {{from: {from}}}}}}}]}}}}"
        );
        pipe("kubectl -n default apply -f -", &format!("---\n{manifests}")).ok();
    };
    gateway("Same");
    let address = extra_address(203);
    let _traefik = Background::start(&format!(
        "traefik --global.checknewversion=false --log.level=fatal --providers.providersthrottleduration=100ms --entrypoints.web.address={address}:80 \
         --providers.kubernetesgateway --providers.kubernetesingress.ingressendpoint.ip={address}"
    ));
    sandbox.reason("function/hello", "RouteRefused", "NotAllowedByListeners");
    for command in ["rollout status function/hello --wait", "deploy hello"] {
        assert_contains(&run(&sandbox.tollgate(command)).refusal(), &["NotAllowedByListeners"]);
    }
    gateway("All");

    let answers = |host: &str| {
        sandbox.ready("function/hello");
        eventually("the URL", || {
            ensure(sandbox.kubectl("get functions").ok(), |table| table.contains(&format!(" http://{host} ")))
        });
        let request = || http(tcp(&address, 80)?, &format!("GET / HTTP/1.1\r\nHost: {host}"), b"");
        eventually("an answer", || ensure(request().ok(), |answer| *answer == Some((200, "hello\n".into()))));
    };
    let generated = format!("hello.{}.fn.test", sandbox.name);
    answers(&generated);
    assert_eq!(run(&sandbox.tollgate("deploy hello")).ok(), format!("http://{generated}\n"));
    sandbox.kubectl("delete service/hello httproute/hello").ok();
    sandbox.until("httproute/hello", |route| !route.is_null());
    answers(&generated);

    sandbox.apply(&function("hello", "expose: {type: Ingress, host: hello.example.test}"));
    answers("hello.example.test");
    assert_eq!(sandbox.get("httproute/hello"), Value::Null);
    sandbox.kubectl("delete function/hello").ok();
    sandbox.until("ingress/hello", Value::is_null);
}

#[test]
fn routes_and_keda_objects_follow_the_spec_and_leave_nothing_behind() {
    let sandbox = Sandbox::new("routes");
    remove_crds("http.keda.sh");
    ["gateway-api", "openshift"].into_iter().for_each(install_crds);
    run("kubectl create namespace keda");
    let exposers = || {
        let selector = format!(
            "boson.dev/function=true,function.knative.dev/name=hello,function.knative.dev/namespace={}",
            sandbox.name
        );
        sandbox.list(&format!("{EXPOSERS} -A -l {selector}"))
    };
    let only_exposer = |kind: &str, namespace: &str| {
        let is_it = |found: &Vec<Value>| {
            found.len() == 1 && found[0]["kind"] == kind && found[0]["metadata"]["namespace"] == namespace
        };
        eventually(kind, || ensure(exposers(), is_it)).remove(0)
    };
    let answer_as_router = |route: &Value, host: &str, status: &str| {
        let admitted = json!({"type": "Admitted", "status": status, "reason": "HostAlreadyClaimed", "message": "by an older route"});
        let patch = json!({"status": {"ingress": [{"host": host, "conditions": [admitted]}]}});
        let namespace = text(&route["metadata"]["namespace"]);
        let name = text(&route["metadata"]["name"]);
        run(&format!("kubectl -n {namespace} patch route/{name} --subresource status --type merge -p '{patch}'")).ok();
    };

    sandbox.apply(&function("hello", "expose: {type: Route, host: a.example.test}"));
    let route = only_exposer("Route", &sandbox.name);
    assert_eq!(
        [&route["spec"]["to"]["name"], &route["spec"]["port"]["targetPort"], &route["spec"]["tls"]["termination"]],
        ["hello", "http", "edge"]
    );
    answer_as_router(&route, "a.example.test", "False");
    sandbox.reason("function/hello", "RouteRefused", "HostAlreadyClaimed: by an older route");
    answer_as_router(&route, "a.example.test", "True");
    sandbox.ready("function/hello");
    assert_eq!(url(&sandbox, "hello"), "https://a.example.test");
    // As cert-manager does. The path is nobody's, and its removal shows that Tollgate has seen both.
    sandbox.patch("route/hello", json!({"spec": {"tls": {"certificate": "c", "key": "k"}, "path": "/other"}}));
    let tls = sandbox.until("route/hello", |route| route["spec"]["path"].is_null())["spec"]["tls"].take();
    assert_eq!([&tls["certificate"], &tls["key"], &tls["termination"]], ["c", "k", "edge"]);
    assert_eq!(
        sandbox.get("service/hello")["metadata"]["annotations"]["function.knative.dev/route-hostname"],
        "a.example.test"
    );

    sandbox.apply(&function("hello", "deployer: keda, expose: {type: Route, host: b.example.test}"));
    sandbox.reason(
        "function/hello",
        "CrdMissing",
        "httpscaledobjects.http.keda.sh is missing; install KEDA's HTTP add-on",
    );
    install_crds("keda-http");
    let route = only_exposer("Route", "keda");
    assert_eq!(
        [&route["spec"]["to"]["name"], &route["spec"]["port"]["targetPort"]],
        ["keda-add-ons-http-interceptor-proxy", "proxy"]
    );
    assert_eq!(url(&sandbox, "hello"), Value::Null);
    let scaled = sandbox.until("httpscaledobject/hello", |found| !found.is_null())["spec"].take();
    assert_eq!((&scaled["replicas"]["max"], &scaled["hosts"][2]), (&json!(10), &json!("b.example.test")));
    assert_eq!(sandbox.get("service/hello-interceptor-bridge")["spec"]["type"], "ExternalName");
    answer_as_router(&route, "b.example.test", "True");
    keda::accept(&sandbox, "hello");
    keda::scale_to_minimum(&sandbox, "hello", 0);
    sandbox.reason("function/hello", "ScaledToZero", "");
    assert_eq!(sandbox.get("deployment/hello")["spec"]["replicas"], 0);

    sandbox.apply(&function("hello", "deployer: raw, expose: {type: HTTPRoute}"));
    only_exposer("HTTPRoute", &sandbox.name);
    sandbox.until("function/hello", |found| {
        found["metadata"]["finalizers"].is_null() && found["status"]["observedGeneration"] == 3
    });
    assert_eq!(sandbox.list("httpscaledobjects,services").len(), 1);
    assert_eq!(sandbox.get("deployment/hello")["spec"]["replicas"], 1, "it is woken from zero");

    // One that `func` made has its labels, and not ours.
    let theirs = format!("theirs-{}", sandbox.name);
    run(&format!("kubectl -n keda create ingress {theirs} --rule theirs.test/=a:80")).ok();
    run(&format!(
        "kubectl -n keda label ingress {theirs} function.knative.dev/name=hello function.knative.dev/namespace={}",
        sandbox.name
    ))
    .ok();
    let keda = function("hello", "deployer: keda, expose: {type: Ingress}");
    sandbox.apply(&keda);
    only_exposer("Ingress", "keda");
    sandbox.apply(&function("hello", "deployer: keda"));
    eventually("nothing", || ensure(exposers(), Vec::is_empty));
    sandbox.apply(&keda);
    only_exposer("Ingress", "keda");
    sandbox.kubectl("delete function/hello --timeout 60s").ok();
    assert_eq!(exposers(), [Value::Null; 0]);
    run(&format!("kubectl -n keda delete ingress {theirs}")).ok();
}

#[test]
fn generated_names_and_hosts_neither_collide_nor_overflow() {
    ["openshift", "keda-http"].into_iter().for_each(install_crds);
    run("kubectl create namespace keda");
    let (c, b_c) = (Sandbox::new("c"), Sandbox::new("b-c"));
    let long = |last: char| format!("{}{last}", "a".repeat(53));
    let functions = [(&c, "a-b".into()), (&b_c, "a".into()), (&c, "a".into()), (&c, long('x')), (&c, long('y'))];
    for (sandbox, name) in &functions {
        sandbox.apply(&function(name, "deployer: keda, expose: {type: Route}"));
    }
    for (sandbox, name) in &functions {
        sandbox.until(&format!("function/{name}"), |found| condition(found, "Exposed")["reason"] == "NotAdmitted");
    }
    let routes = c.list(&format!(
        "routes.route.openshift.io -n keda -l 'function.knative.dev/namespace in ({},{})'",
        c.name, b_c.name
    ));
    assert_eq!(
        routes.iter().map(|route| text(&route["spec"]["host"])).collect::<std::collections::HashSet<_>>().len(),
        5
    );
    assert_eq!(c.list("services").len(), 8);
}

#[test]
fn a_keda_function_is_ready_only_if_its_template_has_run_and_keda_can_wake_it() {
    install_crds("keda-http");
    let sandbox = Sandbox::new("keda-ready");
    sandbox.apply(&function("hello", "scale: {min: 0}"));
    sandbox.reason("function/hello", "NoReadyPod", "scaled to zero");
    sandbox.apply(&function("hello", "deployer: keda"));
    sandbox.until("httpscaledobject/hello", |found| !found.is_null());
    assert_eq!(sandbox.get("deployment/hello")["spec"]["replicas"], 1, "the count that KEDA restores in the end");
    sandbox.reason("function/hello", "AutoscalerPending", "its HTTPScaledObject has no status yet");
    assert_eq!(sandbox.get("service/hello")["metadata"]["labels"]["function.knative.dev/name"], "hello");
    keda::accept(&sandbox, "hello");
    keda::scale_to_minimum(&sandbox, "hello", 0);
    sandbox.reason("function/hello", "ScaledToZero", "");
    std::thread::scope(|scope| {
        let invoke = scope.spawn(|| run(&sandbox.tollgate("invoke hello")).ok());
        sandbox.until("function/hello", |found| found["status"]["wake"].is_object());
        keda::scale_to_minimum(&sandbox, "hello", 1);
        assert_eq!(invoke.join().unwrap(), "hello\n");
    });
    sandbox
        .patch("function/hello --subresource status", json!({"status": {"wake": {"until": "2000-01-01T00:00:00Z"}}}));
    keda::scale_to_minimum(&sandbox, "hello", 0);
    for (object, words) in [
        ("scaledobject", "its ScaledObject says Broken: in its words"),
        ("httpscaledobject", "its HTTPScaledObject says Broken"),
    ] {
        keda::report(&sandbox, &format!("{object}/hello"), "False", "Broken");
        sandbox.reason("function/hello", "AutoscalerFailed", words);
        keda::report(&sandbox, &format!("{object}/hello"), "True", "Mended");
    }

    sandbox.apply(&manifest("Function", "hello", "{image: localhost/helo:1, deployer: keda}"));
    sandbox.reason("function/hello", "NeverReady", "no pod of this spec has been ready yet");
    let waited = run(&sandbox.tollgate("rollout status function/hello --wait --timeout 2s"));
    assert_ne!(waited.code, 0, "{}", waited.stdout);
    assert_contains(&(waited.stdout + &waited.stderr), &["no pod of this spec has been ready yet"]);
    keda::scale_to_minimum(&sandbox, "hello", 1);
    sandbox.reason("function/hello", "NoReadyPod", "cannot pull image localhost/helo:1");

    // As its ScaledObject goes, KEDA restores the count that it first saw, which can be zero.
    sandbox.patch("scaledobject/hello", json!({"metadata": {"finalizers": ["finalizer.keda.sh/x"]}}));
    sandbox.apply(&function("hello", "deployer: raw"));
    sandbox.reason("function/hello", "PodsReady", "");
    sandbox.kubectl("scale deployment/hello --replicas 0").ok();
    sandbox.patch("scaledobject/hello", json!({"metadata": {"finalizers": null}}));
    sandbox.until("function/hello", |found| found["status"]["scaledByKeda"].is_null());
    assert_eq!(sandbox.get("deployment/hello")["spec"]["replicas"], 1);
}
