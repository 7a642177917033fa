//! A snapshot in, conditions out.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{Kind, node_pool::Epoch},
    delivery::{RouteState, Upstream},
    model::{
        decoration::Decoration,
        function::Function,
        node_pool::{EpochId, Node, NodePool},
        proxy::Proxy,
        tunnel::{
            Tunnel,
            transit_port::{Grant, TransitPort},
        },
    },
    plan::*,
    render::Parent,
    status::{
        conditions::ConditionWriter,
        workload::{AtZeroReplicas, Workload},
    },
    testing::value,
};

pub(super) const WRITER: ConditionWriter<'static> = ConditionWriter { generation: 1, now: "now" };
pub(super) const UP: RouteState = RouteState::Loaded(Upstream { resolved: true, healthy: true });

/// Each condition as `TYPE:REASON`, after a `!` if it is false.
pub(super) fn conditions(status: &impl Serialize) -> String {
    let text = |condition: &Value| {
        let [type_, status, reason] = ["type", "status", "reason"].map(|field| condition[field].as_str().unwrap());
        format!("{}{type_}:{reason}", if status == "True" { "" } else { "!" })
    };
    Vec::from_iter(json!(status)["conditions"].as_array().into_iter().flatten().map(text)).join(" ")
}

fn no(reason: Reason) -> Finding {
    Finding::no(reason, "why")
}

fn grant() -> Grant {
    Grant { proxy: "default".into(), port: TransitPort::new(10_000).unwrap() }
}

/// A Tunnel that every pod serves.
fn served(options: &str) -> tunnel::Snapshot {
    let spec = value(&format!("{{host: db, port: 1, {options}}}"));
    tunnel::Snapshot {
        login: None,
        tunnel: Tunnel::check("db", &spec, &mut Faults::default()).map(Arc::new),
        resolved_host: None,
        host: None,
        ambiguities: None,
        requirements: Default::default(),
        settings: Arc::default(),
        verdict: Verdict::Allowed,
        port: tunnel::Port::Held(grant()),
        proxy: tunnel::ProxyState::Present,
        route: UP,
        hostname: tunnel::HostnameClaim::Allowed,
    }
}

/// The conditions of a new Tunnel, and of one that was Ready.
fn of_tunnel(snapshot: &tunnel::Snapshot) -> [String; 2] {
    let next = |snapshot: &tunnel::Snapshot, status| {
        tunnel::status(snapshot, tunnel::Applied { failure: None, external_service: None }, status, WRITER).status
    };
    [Default::default(), next(&served(""), Default::default())].map(|status| conditions(&next(snapshot, status)))
}

#[test]
fn a_tunnel_is_ready_by_what_the_pods_have_loaded() {
    let old_route = |is_inherited| RouteState::OldRoute { why: "pod a".into(), is_inherited };
    for (route, new, was_ready) in [
        (UP, "Ready:Loaded", "Ready:Loaded"),
        (RouteState::Loaded(Upstream::default()), "!Ready:HostNotResolved", "!Ready:HostNotResolved"),
        (RouteState::Unconfirmed, "Ready:Unconfirmed", "Ready:Unconfirmed"),
        (RouteState::Unknown, "!Ready:PortNotLoaded", "Ready:Loaded"),
        (RouteState::Unreachable("pod a".into()), "!Ready:PortNotLoaded", "Ready:Loaded"),
        (old_route(false), "!Ready:OldSpecServed", "!Ready:OldSpecServed"),
        (old_route(true), "!Ready:OldSpecServed", "Ready:Loaded"),
        (RouteState::NotLoaded, "!Ready:PortNotLoaded", "!Ready:PortNotLoaded"),
        (RouteState::NudgeRefused("why".into()), "!Ready:PortNotLoaded", "!Ready:PortNotLoaded"),
        (RouteState::NoReadyPod("why".into()), "!Ready:NoReadyPod", "!Ready:NoReadyPod"),
        (RouteState::Refused, "!Ready:ListenerRefused", "!Ready:ListenerRefused"),
        (RouteState::LeftOut, "!Ready:ProxyFull", "!Ready:ProxyFull"),
    ] {
        assert_eq!(of_tunnel(&tunnel::Snapshot { route: route.clone(), ..served("") }), [new, was_ready], "{route:?}");
    }
}

#[test]
fn a_new_leader_keeps_the_reason_of_a_host_that_does_not_resolve() {
    let next = |status, route| {
        let applied = tunnel::Applied { failure: None, external_service: None };
        tunnel::status(&tunnel::Snapshot { route, ..served("") }, applied, status, WRITER).status
    };
    let unresolved = next(Default::default(), RouteState::Loaded(Upstream::default()));
    assert_eq!(conditions(&next(unresolved, RouteState::Unknown)), "!Ready:HostNotResolved");
}

#[test]
fn a_tunnel_that_pods_serve_can_still_be_unready() {
    use tunnel::{Port, ProxyState, Snapshot};
    let failing = RouteState::Loaded(Upstream { resolved: true, healthy: false });
    let waived = Verdict::Waived(Finding::yes(Reason::Denied, "why"));
    for (snapshot, expected) in [
        (Snapshot { verdict: Verdict::Refused(no(Reason::Denied)), ..served("") }, "!Ready:Denied Stalled:Denied"),
        (Snapshot { verdict: Verdict::Invalid(no(Reason::Invalid)), ..served("") }, "!Ready:Invalid Stalled:Invalid"),
        (Snapshot { verdict: waived, ..served("") }, "Ready:Loaded PolicyWarning:Denied"),
        (Snapshot { login: Some(tunnel::LoginState::NotOnProxy), ..served("") }, "!Ready:LoginNotFound"),
        (Snapshot { proxy: ProxyState::Missing, ..served("") }, "!Ready:ProxyNotFound"),
        (Snapshot { port: Port::AwaitsProxy("default".into()), ..served("") }, "!Ready:ProxyNotFound"),
        (Snapshot { port: Port::Exhausted("default".into()), ..served("") }, "!Ready:ProxyFull"),
        (Snapshot { port: Port::Reserved(grant()), ..served("") }, "!Ready:PortNotLoaded"),
        (Snapshot { ambiguities: Some("why".into()), ..served("") }, "Ready:Loaded SpecWarning:AmbiguousDuration"),
        (served("healthCheck: {}"), "Ready:Loaded Reachable:HealthCheckPassed"),
        (Snapshot { route: failing, ..served("healthCheck: {}") }, "Ready:Loaded !Reachable:HealthCheckFailed"),
    ] {
        assert_eq!(of_tunnel(&snapshot), [expected; 2]);
    }
}

/// A Deployment that wants `wanted` pods.
fn workload(wanted: u8, current: u8, ready: u8, at_zero: AtZeroReplicas) -> Option<Workload> {
    let status =
        json!({"replicas": current, "updatedReplicas": wanted, "readyReplicas": ready, "availableReplicas": ready});
    Some(Workload::new(&json!({"spec": {"replicas": wanted}, "status": status}), None, at_zero))
}

#[test]
fn a_proxy_is_ready_with_one_ready_pod() {
    let pods = |wanted, current, ready| workload(wanted, current, ready, AtZeroReplicas::Stopped("spec.replicas"));
    let rolled_out = "Available:PodsReady Progressing:RolledOut";
    for (epoch, failure, workload, expected) in [
        (Ok(None), None, None, "!Ready:NoReadyPod !Available:NoReadyPod".into()),
        (Ok(None), None, pods(1, 1, 1), format!("Ready:PodsReady {rolled_out}")),
        (Ok(None), None, pods(0, 0, 0), "!Ready:NoReadyPod !Available:NoReadyPod Progressing:RolledOut".into()),
        (
            Ok(None),
            None,
            pods(1, 2, 1),
            "Ready:PodsReady Available:PodsReady Progressing:RollingOut Reconciling:RollingOut".into(),
        ),
        (Ok(None), Some(no(Reason::Conflict)), pods(1, 1, 1), format!("!Ready:Conflict {rolled_out}")),
        (Err(no(Reason::NodePoolNotFound)), None, pods(1, 1, 1), format!("!Ready:NodePoolNotFound {rolled_out}")),
    ] {
        let snapshot = proxy::Snapshot {
            proxy: Proxy::check("default", &json!({}), &mut Faults::default()).into(),
            settings: Arc::default(),
            verdict: Verdict::Allowed,
            epoch,
            ipv6_cluster: false,
            tollgate_namespace: None,
            sidecar_image: None,
            has_valid_name: true,
            min_ready_seconds: None,
        };
        let report = proxy::status(
            "default",
            &snapshot,
            proxy::Applied { failure, workload, pods: Vec::new(), silent_pods: Vec::new() },
            Default::default(),
            WRITER,
        );
        assert_eq!(conditions(&report.status), expected);
        assert_eq!(report.status.ready, Some(expected.starts_with("Ready")));
    }
}

#[test]
fn a_function_is_ready_once_it_is_built_and_rolled_out() {
    use function::{Applied, Build, Live, Route, Scaling, Snapshot};
    let pods = |wanted, current, ready| workload(wanted, current, ready, AtZeroReplicas::Idle);
    let built = |finding| Some(Build::Unfinished(finding, None));
    for (build, workload, scaling, expected) in [
        (None, pods(1, 1, 1), Scaling::None, "Ready:PodsReady"),
        (None, pods(1, 1, 0), Scaling::None, "!Ready:NoReadyPod"),
        (None, pods(1, 2, 1), Scaling::None, "!Ready:RollingOut"),
        (None, pods(0, 0, 0), Scaling::None, "Ready:ScaledToZero"),
        (None, workload(0, 0, 0, AtZeroReplicas::Untried), Scaling::None, "!Ready:NeverReady"),
        (None, pods(1, 1, 1), Scaling::Cpu(Value::Null), "Ready:PodsReady"),
        (None, pods(1, 1, 1), Scaling::KedaUnusable(no(Reason::CrdMissing)), "!Ready:CrdMissing"),
        (built(no(Reason::BuildFailed)), pods(1, 1, 1), Scaling::None, "!Ready:BuildFailed"),
    ] {
        let snapshot = Snapshot {
            function: Function::check("a", &json!({"image": "a"}), &mut Faults::default()).into(),
            settings: Arc::default(),
            verdict: Verdict::Allowed,
            epoch: Ok(None),
            spec: Value::Null,
            wake: None,
            is_woken: false,
            own_image: None,
            build: Build::NotNeeded,
            route: Route::ClusterLocal,
            live: Live::default(),
        };
        let applied = Applied {
            failure: None,
            build,
            revisions: None,
            schedules: Vec::new(),
            workload,
            route: Ok(None),
            scaling,
            ready_template: None,
            is_scaled_by_keda: false,
        };
        let parent =
            Parent { kind: Kind::Function, namespace: "dev", name: "a", uid: "", decoration: &Decoration::default() };
        let found = conditions(&function::status(&parent, &snapshot, applied, Default::default(), WRITER).status);
        assert!(found.split(' ').any(|condition| condition == expected), "{found}");
    }
}

#[test]
fn a_node_pool_is_ready_with_a_node_or_a_ready_provisioner() {
    use node_pool::{Applied, Lifecycle, Snapshot};
    let spec = json!({"instanceType": "a", "size": 1});
    let epochs: Vec<Epoch> = NodePool::check("a", &spec, &mut Faults::default()).advance(Vec::new());
    let node = |ready| Node { ready, epoch_labels: vec![EpochId { pool: "a", number: 1 }.label()], ..Node::default() };
    let provisioner = |status: &str| Some(json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
    for (lifecycle, node, applied, expected) in [
        (Lifecycle::Active, node(true), Applied::Done(None), "Ready:NodesReady"),
        (Lifecycle::Active, node(false), Applied::Done(None), "!Ready:NoReadyNode"),
        (Lifecycle::Active, node(false), Applied::Done(provisioner("True")), "Ready:NodesReady"),
        (Lifecycle::Active, node(false), Applied::Done(provisioner("False")), "!Ready:NoReadyNode"),
        (Lifecycle::Active, node(true), Applied::NewEpoch, "!Ready:NoReadyNode"),
        (Lifecycle::Active, node(true), Applied::Failed(no(Reason::CrdMissing)), "!Ready:CrdMissing"),
        (Lifecycle::StillNamed, node(true), Applied::Done(None), "!Ready:Deleting"),
    ] {
        let snapshot = Snapshot {
            settings: Arc::default(),
            lifecycle,
            epochs: epochs.clone(),
            epochs_in_use: Vec::new(),
            nodes: vec![node.into()],
        };
        assert_eq!(
            conditions(&node_pool::status("a", &snapshot, applied, Default::default(), WRITER).status),
            expected
        );
    }
}
