//! A golden case is a file in `golden/`: optional settings, then objects, with Tunnels before their Proxy.
//! The e2e tests load each case's output into the real Envoy.

use std::sync::Arc;

use super::*;
use crate::{
    admission::{Request, decorate::Chain, offline::Offline},
    api::{Object, function::Deployer},
    model::{
        fault::Faults,
        function::Function,
        node_pool::{EpochId, NodePool},
        proxy::{MAX_TUNNELS, Proxy},
        settings::Settings,
        transit_port::{Grant, TransitPort},
        tunnel::{Route, Tunnel, proxy_name},
        yaml,
    },
};

fn render(input: &[u8]) -> Vec<Value> {
    let mut settings = Settings::default();
    let neighbours = Offline::default();
    let mut routes = Vec::new();
    let mut children = Vec::new();
    for yaml::Document { value, .. } in yaml::read(input).unwrap() {
        let Ok(kind) = serde_json::from_value(value["kind"].clone()) else {
            settings = crate::testing::settings(&value.to_string());
            continue;
        };
        let request = Request {
            kind,
            namespace: "dev",
            user: Some("creator"),
            old: None,
            settings: &settings,
            neighbours: &neighbours,
        };
        let mut object: Object = request.mutate(&serde_json::from_value(value).unwrap());
        let decoration = Chain::new(kind, "dev", &Map::new(), &settings).run(&mut object);
        let name = object.metadata.name().unwrap();
        let parent = Parent { kind, namespace: "dev", name, uid: "uid", decoration: &decoration };
        let mut faults = Faults::default();
        let provider = cloud::provider(&settings);
        match kind {
            Kind::Tunnel => {
                let tunnel = Arc::new(Tunnel::check(name, &object.spec, &mut faults).unwrap());
                let grant =
                    Grant { proxy: proxy_name(&object.spec).into(), port: TransitPort::annotated(&object).unwrap() };
                let service = tunnel::service(&parent, &tunnel, &grant, false);
                let port = tunnel.destination.port;
                children.push(service.clone());
                children.extend(
                    tunnel.expose.as_ref().map(|wanted| tunnel::external_service(service, wanted, port, provider)),
                );
                routes.push(Route { name: name.into(), port: grant.port, tunnel });
            }
            Kind::Proxy => {
                let proxy = Proxy::check(name, &object.spec, &mut faults);
                let config = envoy::Config::new(&routes, proxy::envoy_pod(&proxy, settings.envoy.ipv6 == Some(true)));
                children.push(proxy::config_map(&parent, &config, &Default::default()));
                let mut deployment = proxy::deployment(&parent, &proxy, &settings, &config.bootstrap);
                let epoch = proxy.node_pool.as_deref().map(|pool| EpochId { pool, number: 1 });
                provider.transform_pod(&mut deployment["spec"]["template"]["spec"], epoch);
                children.push(deployment);
                children.extend(proxy::disruption_budget(&parent, &proxy));
                children.extend(proxy::network_policy(&parent, &proxy, "tollgate-system"));
            }
            Kind::NodePool => {
                let epochs = NodePool::check(name, &object.spec, &mut faults).advance(Vec::new());
                if let cloud::Machines::Provisioned(object) =
                    provider.machines(&Parent { namespace: "", ..parent }, &epochs[0], &[])
                {
                    children.push(object);
                }
            }
            Kind::Function => children.extend(function_children(
                &parent,
                &Function::check(name, &object.spec, &mut faults),
                &settings,
            )),
        }
        assert_eq!(faults.to_string(), "");
    }
    children
}

fn function_children(parent: &Parent<'_>, checked: &Function, settings: &Settings) -> Vec<Value> {
    let functions = &settings.functions;
    let provider = cloud::provider(settings);
    let mut children = Vec::new();
    if let Some(source) = &checked.pod.source {
        if let Some(mut account) = provider.build_account() {
            account["metadata"]["namespace"] = "dev".into();
            account["metadata"]["labels"] = json!({keys::OWNER_KIND: "Namespace", keys::OWNER_NAME: "dev"});
            children.push(account);
        }
        children.push(build::job(parent, source, settings));
    }
    if let Some(image) = &checked.pod.image {
        let mut deployment = function::deployment(parent, checked, image, settings);
        let epoch = checked.pod.node_pool.as_deref().map(|pool| EpochId { pool, number: 1 });
        provider.transform_pod(&mut deployment["spec"]["template"]["spec"], epoch);
        children.push(deployment);
    }
    let exposure = checked
        .expose
        .as_ref()
        .map(|expose| expose.resolve("dev", parent.name, functions, &mut Faults::default()).unwrap());
    let route = exposure.as_ref().map(|exposure| exposure::render(parent, exposure, checked.deployer, functions));
    let host = exposure.as_ref().map(|exposure| exposure.host().unwrap_or("assigned.example.com"));
    let namespace = route.as_ref().and_then(|route| route["metadata"]["namespace"].as_str());
    children.push(function::service(parent, checked, host.zip(namespace)));
    children.extend((checked.deployer == Deployer::Keda).then(|| keda::bridge(parent, functions)));
    children.extend(checked.cpu_scale().map(|scale| function::autoscaler(parent, scale)));
    if checked.deployer == Deployer::Keda {
        children.push(keda::scaled_object(parent, checked.scale.unwrap(), host, functions));
    }
    children.extend(route);
    children
}

#[test]
fn children_match_their_golden_files() {
    insta::glob!("golden/*.yaml", |path| {
        let output = serde_saphyr::to_string_multiple(&render(&std::fs::read(path).unwrap())).unwrap();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut settings = insta::Settings::new();
        settings.set_snapshot_path("golden");
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        settings.bind(|| insta::assert_snapshot!(name, output));
    });
}

fn config_of(count: usize, name_length: usize, host_labels: usize) -> envoy::Config {
    let routes: Vec<_> = (0..count)
        .map(|index| {
            let name = format!("t{index:0width$}", width = name_length - 1);
            let host =
                format!("{name}{}.eu-central-1.rds.amazonaws.com", ".cluster-ro-c9akciq32xyz".repeat(host_labels));
            let tunnel = Tunnel::check(&name, &json!({"host": host, "port": 5432}), &mut Faults::default()).unwrap();
            Route { name: name.into(), port: TransitPort::new(10_000 + index as i64).unwrap(), tunnel: tunnel.into() }
        })
        .collect();
    envoy::Config::new(&routes, envoy::Pod { ipv6: false, memory: envoy::Memory(None) })
}

#[test]
fn a_full_proxy_fits_with_the_longest_names_and_rds_hosts() {
    assert_eq!(config_of(MAX_TUNNELS, 63, 1).routes, MAX_TUNNELS);
}

#[test]
fn routes_that_would_overflow_the_config_map_are_left_out() {
    let config = config_of(2 * MAX_TUNNELS, 63, 6);
    assert!((800..2 * MAX_TUNNELS).contains(&config.routes));
    assert!(config.bootstrap.len() + config.clusters.len() + config.listeners.len() < 1 << 20);
    assert_eq!([config.clusters.lines().count(), config.listeners.lines().count()], [config.routes + 2; 2]);
}
