//! The alerts and the dashboard, against a real Prometheus.

use crate::support::{net::*, *};

const PORT: u16 = 19090;

fn ask(query: &str) -> Result<Value, String> {
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
    let stream = tcp("127.0.0.1", PORT).map_err(|error| error.to_string())?;
    // HTTP/1.0, so that the answer is not chunked.
    match http(stream, &format!("GET /api/v1/query?{form} HTTP/1.0"), b"") {
        Ok((200, body)) => Ok(serde_json::from_str::<Value>(&body).unwrap()["data"].take()),
        other => Err(format!("{other:?}")),
    }
}

#[track_caller]
fn series(query: &str) -> Vec<Value> {
    eventually(query, || {
        ask(query).and_then(|data| ensure(items(&data["result"]), |found| !found.is_empty()).map_err(|_| "none".into()))
    })
}

/// Each metric that `query` names, with its label matchers.
fn selectors(query: &str) -> Vec<&str> {
    let starts = ["(tollgate_", "(envoy_", "(apiserver_"].into_iter().flat_map(|prefix| query.match_indices(prefix));
    let selector = |rest: &str| {
        let name = rest.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap();
        // A closing brace is also found within a pattern.
        let close = || rest.match_indices('}').find(|(end, _)| rest[..*end].trim_end().ends_with('"')).unwrap().0;
        if rest[name..].starts_with('{') { close() + 1 } else { name }
    };
    starts.map(|(start, _)| &query[start + 1..]).map(|rest| &rest[..selector(rest)]).collect()
}

/// Every map at any depth that has `field`.
fn having<'a>(field: &str, value: &'a Value) -> Vec<&'a Value> {
    let children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    children.flat_map(|child| having(field, child)).chain(value.get(field).map(|_| value)).collect()
}

/// Scrapes what the chart's ServiceMonitor and PodMonitor select, with the labels that the operator would add.
fn configuration(api_server: &str) -> Value {
    let rendered = run("helm template manifests/chart --set image.repository=any,serviceMonitor.enabled=true -s templates/monitoring.yaml").ok();
    let jobs = serde_saphyr::from_multiple::<Value>(&rendered).unwrap().into_iter().map(|monitor| {
        let (role, selected, endpoints, port) = match &*text(&monitor["kind"]) {
            "ServiceMonitor" => ("endpoints", "service", "endpoints", "__meta_kubernetes_endpoint_port_name"),
            _ => ("pod", "pod", "podMetricsEndpoints", "__meta_kubernetes_pod_container_port_name"),
        };
        let endpoint = &monitor["spec"][endpoints][0];
        let labels = &monitor["spec"]["selector"]["matchLabels"];
        let (key, value) = labels.as_object().unwrap().iter().next().unwrap();
        let label = format!("__meta_kubernetes_{selected}_label_{}", key.replace(['.', '/', '-'], "_"));
        json!({
            "job_name": role,
            "metrics_path": endpoint["path"].as_str().unwrap_or("/metrics"),
            "kubernetes_sd_configs": [{"role": role, "api_server": format!("http://{api_server}")}],
            "relabel_configs": [
                {"action": "keep", "source_labels": [label], "regex": value},
                {"action": "keep", "source_labels": [port], "regex": endpoint["port"]},
                {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
            ],
        })
    });
    let api_server =
        json!({"job_name": "apiserver", "scrape_interval": "5s", "static_configs": [{"targets": [api_server]}]});
    json!({"global": {"scrape_interval": "2s"}, "scrape_configs": jobs.chain([api_server]).collect::<Vec<_>>()})
}

/// The API server has no series for failed calls until one fails.
fn fail_a_webhook_call(sandbox: &Sandbox) {
    let mut webhook = tollgate::get("validatingwebhookconfiguration/tollgate")["webhooks"][0].take();
    webhook["clientConfig"]["service"]["name"] = "absent".into();
    webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}});
    // The selector would not spare other tests' NodePools, which have no namespace.
    webhook["rules"] = json!([webhook["rules"][0]]);
    let kind = "ValidatingWebhookConfiguration";
    let broken = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": sandbox.name}, "webhooks": [webhook]});
    sandbox.apply(&broken.to_string());
    eventually("a failed call", || {
        ensure(sandbox.dry_run(&tunnel("new", NODE, 1)).stderr, |error| error.contains("failed calling webhook"))
    });
    sandbox.kubectl(&format!("delete {kind}/{}", sandbox.name)).ok();
}

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_its_series() {
    let sandbox = Sandbox::new("monitoring").with_database();
    let directory = tempfile::tempdir().unwrap();
    let api_server = Forward::start("kubectl proxy --port 0");
    let directory = directory.path().display();
    std::fs::write(format!("{directory}/config"), configuration(&api_server.address).to_string()).unwrap();
    let _prometheus = Background::start(&format!(
        "prometheus --config.file {directory}/config --storage.tsdb.path {directory}/data --web.listen-address 127.0.0.1:{PORT} --log.level error"
    ));
    fail_a_webhook_call(&sandbox);
    assert_eq!(sandbox.forward("db").connect().greeting, "db");
    let sent = series(&format!(
        "envoy_tcp_downstream_cx_tx_bytes_total{{namespace='{}', envoy_tcp_prefix='db'}} > 0",
        sandbox.name
    ));
    assert_eq!(sent[0]["value"][1], "db\n".len().to_string());

    let dashboard = include_str!("../manifests/chart/files/dashboard.json")
        .replace("$__rate_interval", "5m")
        .replace("$tollgate", "tollgate-system")
        .replace("$namespace", &sandbox.name)
        .replace("$tunnel", "db");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let alerts: Value = serde_saphyr::from_str(include_str!("../manifests/chart/files/alerts.yaml")).unwrap();
    let panels = having("expr", &dashboard);
    let rules = having("expr", &alerts);
    assert!(panels.len() > 15 && rules.len() > 5);

    for query in panels.iter().chain(&rules) {
        let selectors = selectors(query["expr"].as_str().unwrap());
        assert!(!selectors.is_empty(), "{query}");
        // These exist only with an endpoint, and `exclusive::notices` reads them.
        let always = selectors.into_iter().filter(|selector| !selector.starts_with("tollgate_notice"));
        always.for_each(|selector| drop(series(selector)));
    }
    for panel in panels {
        let found = series(&text(&panel["expr"]));
        for label in text(&panel["legendFormat"]).split("{{").skip(1).map(|rest| rest.split("}}").next().unwrap()) {
            assert!(found[0]["metric"][label].is_string(), "{label} is not in the result of {panel}");
        }
    }
    for variable in items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let query = text(&variable["query"]);
        let (selector, label) = query["label_values(".len()..query.len() - 1].rsplit_once(", ").unwrap();
        assert!(series(selector)[0]["metric"][label].is_string(), "{query}");
    }
}

#[test]
fn promtool_finds_the_metrics_clean() {
    let _sandbox = Sandbox::new("promtool").with_database();
    let (_, metrics) = get(&tollgate::leader().address, 8080, "/metrics").unwrap();
    assert_contains(&metrics, &["tollgate_reconciles_total{", "tollgate_objects{kind=\"NodePool\""]);
    assert_eq!(pipe("promtool check metrics", &metrics).warnings(), "");
}

#[test]
fn each_alert_fires_on_its_fault_and_not_in_health() {
    run("promtool test rules e2e/alerts.yaml").ok();
    for rule in include_str!("../manifests/chart/files/alerts.yaml").split("- alert: ").skip(1) {
        assert_contains(include_str!("alerts.yaml"), &[&format!("alertname=\"{}\"", rule.lines().next().unwrap())]);
    }
}
