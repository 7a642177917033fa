//! A golden case is a file in `render/golden/`: optional settings, then objects, with Tunnels and Sessions before their Proxy.
//! The e2e tests load each case's output into the real Envoy.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    admission::{Request, decorate::Chain, offline::Offline},
    api::{Kind, Map, Object},
    delivery::RouteState,
    model::{
        function::{Function, expose::Exposure},
        input::yaml,
        node_pool::NodePool,
        proxy::Proxy,
        session::{Access, Session, SessionId},
        settings::Settings,
        tunnel::{
            Route, Tunnel,
            clients::Clients,
            proxy_name,
            transit_port::{Grant, TransitPort},
        },
    },
    plan::*,
    render::{Parent, build},
};

/// A cluster in which every port is granted, every NodePool is in its first epoch, and every router admits.
#[derive(Default)]
struct Cluster {
    settings: Arc<Settings>,
    routes: Vec<Route>,
    accesses: Vec<Access>,
    faults: Faults,
    children: Vec<Value>,
}

impl Cluster {
    fn add(&mut self, children: impl IntoIterator<Item = impl Serialize>) {
        self.children.extend(children.into_iter().map(|child| json!(child)));
    }

    fn add_wanted(&mut self, child: Wanted<impl Serialize>) {
        if let Wanted::Present(child) = child {
            self.add([child]);
        }
    }

    fn apply(&mut self, value: Value) {
        let Ok(kind) = serde_json::from_value(value["kind"].clone()) else {
            self.settings = crate::testing::settings(&value.to_string()).into();
            return;
        };
        let settings = &self.settings;
        let neighbours = &Offline::default();
        let request =
            Request { kind, namespace: "dev", user: Some("creator"), caller: None, old: None, settings, neighbours };
        let mut object = request.mutate(&serde_json::from_value(value).unwrap());
        let decoration = &Chain::new(kind, "dev", &Map::new(), settings).run(&mut object);
        let parent = Parent { kind, namespace: "dev", name: object.metadata.name().unwrap(), uid: "uid", decoration };
        match kind {
            Kind::Tunnel => self.tunnel(&parent, &object),
            Kind::Proxy => self.proxy(&parent, &object.spec),
            Kind::NodePool => self.node_pool(&Parent { namespace: "", ..parent }, &object.spec),
            Kind::Function => self.function(&parent, &object.spec),
            Kind::Session => {
                let session = Session::read(parent.name, &object.spec).unwrap().into();
                self.accesses.push(Access { id: SessionId::of_uid(parent.name), name: parent.name.into(), session });
            }
        }
        assert_eq!(self.faults.to_string(), "");
    }

    fn tunnel(&mut self, parent: &Parent<'_>, object: &Object) {
        let checked = Arc::new(Tunnel::check(parent.name, &object.spec, &mut self.faults).unwrap());
        let port = TransitPort::annotated(object).unwrap();
        let resolved_host: Option<Arc<str>> = object.status["resolvedHost"].as_str().map(Arc::from);
        self.routes.push(Route {
            resolved_host: resolved_host.clone(),
            ..Route::new(parent.name.into(), port, checked.clone())
        });
        let snapshot = tunnel::Snapshot {
            tunnel: Some(checked),
            resolved_host,
            host: None,
            ambiguities: None,
            requirements: Default::default(),
            settings: self.settings.clone(),
            verdict: Verdict::Allowed,
            port: tunnel::Port::Held(Grant { proxy: proxy_name(&object.spec).into(), port }),
            proxy: tunnel::ProxyState::Present,
            route: RouteState::Unknown,
            hostname: tunnel::HostnameClaim::Allowed,
            login: None,
        };
        let tunnel::Children { service, external_service } = tunnel::children(parent, &snapshot);
        self.add(service.into_iter().chain(external_service));
    }

    fn proxy(&mut self, parent: &Parent<'_>, spec: &Value) {
        let checked = Arc::new(Proxy::check(parent.name, spec, &mut self.faults));
        for route in &mut self.routes {
            route.clients = Clients::of(route.tunnel.expose.as_deref(), Some(&checked), true);
        }
        let snapshot = proxy::Snapshot {
            sidecar_image: checked.logins.first().map(|_| "tollgate:1".into()),
            proxy: checked,
            settings: self.settings.clone(),
            verdict: Verdict::Allowed,
            epoch: Ok(Some(1)),
            ipv6_cluster: false,
            tollgate_namespace: Some("tollgate-system".into()),
            has_valid_name: true,
            min_ready_seconds: None,
        };
        let routes = proxy::Routes {
            routes: self.routes.clone(),
            history: Arc::default(),
            keys: Some(crate::testing::session_keys().into()),
            accesses: self.accesses.clone(),
            is_marked_for_sessions: false,
        };
        let files = proxy::files(parent.namespace, parent.name, &snapshot.proxy, &self.settings, false, &routes);
        self.add([proxy::config_map(parent, &files, &routes)]);
        let proxy::Children { network_policy, deployment, disruption_budget } = proxy::children(parent, &snapshot);
        self.add(deployment);
        self.add_wanted(disruption_budget);
        self.add_wanted(network_policy);
    }

    fn node_pool(&mut self, parent: &Parent<'_>, spec: &Value) {
        let snapshot = node_pool::Snapshot {
            settings: self.settings.clone(),
            lifecycle: node_pool::Lifecycle::Active,
            epochs: NodePool::check(parent.name, spec, &mut self.faults).advance(Vec::new()),
            epochs_in_use: Vec::new(),
            nodes: Vec::new(),
        };
        self.add(node_pool::children(parent, &snapshot).provisioners);
    }

    fn function(&mut self, parent: &Parent<'_>, spec: &Value) {
        let checked = Arc::new(Function::check(parent.name, spec, &mut self.faults));
        let mut route = function::Route::new(parent, &checked, &self.settings, None);
        if let function::Route::Wanted(wanted) = &mut route {
            wanted.live = Ok(Some(admitted(&wanted.exposure)));
        }
        let snapshot = function::Snapshot {
            function: checked,
            settings: self.settings.clone(),
            verdict: Verdict::Allowed,
            epoch: Ok(Some(1)),
            build: function::Build::NotStarted(build::Request { commit: None, tag: "build-1-uid".into() }),
            spec: spec.clone(),
            wake: None,
            is_woken: false,
            own_image: Some("tollgate:1".into()),
            route,
            live: function::Live {
                has_deployment: true,
                has_scaled_object: true,
                has_single_node_volume: false,
                is_tried: true,
            },
        };
        let function::Children {
            build_account,
            build_job,
            deployment,
            revision: _,
            cron_jobs,
            disruption_budget,
            services,
            autoscaler,
            scaled_object,
            route,
        } = function::children(parent, &snapshot).unwrap();
        self.add(build_account);
        self.add(build_job);
        self.add(deployment);
        self.add(services);
        self.add(autoscaler);
        self.add(scaled_object);
        self.add(route);
        self.add(disruption_budget);
        self.add(cron_jobs);
    }
}

/// A status that says yes for every kind of route.
fn admitted(exposure: &Exposure) -> Value {
    let gateway = if let Exposure::HttpRoute { gateway, .. } = exposure { Some(gateway) } else { None };
    let conditions = ["Accepted", "ResolvedRefs", "Admitted"].map(|type_| json!({"type": type_, "status": "True"}));
    json!({"status": {
        "loadBalancer": {"ingress": [{}]},
        "parents": [{"parentRef": gateway, "conditions": conditions}],
        "ingress": [{"host": exposure.host().unwrap_or("assigned.example.com"), "conditions": conditions}],
    }})
}

#[test]
fn children_match_their_golden_files() {
    insta::glob!("../../render", "golden/*.yaml", |path| {
        let mut cluster = Cluster::default();
        yaml::read(&std::fs::read(path).unwrap())
            .unwrap()
            .into_iter()
            .for_each(|document| cluster.apply(document.value));
        let output = serde_saphyr::to_string_multiple(&cluster.children).unwrap();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut settings = insta::Settings::new();
        settings.set_snapshot_path("../../render/golden");
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        settings.bind(|| insta::assert_snapshot!(name, output));
    });
}
