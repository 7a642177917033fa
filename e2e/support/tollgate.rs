//! Tollgate's own pods, settings, metrics and requests.

use std::{io, net::TcpStream, sync::Once};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::*;

pub const COMMON_SETTINGS: &str = include_str!("../settings.yaml");

pub fn kubectl(arguments: &str) -> Output {
    run(&format!("kubectl -n tollgate-system {arguments}"))
}

pub fn get(object: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {object} -o json --ignore-not-found")).ok()).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub name: String,
    pub address: String,
    pub restarts: u64,
    container: String,
}

/// The pods that are running and not being deleted.
pub fn replicas() -> Vec<Replica> {
    let pods = items(&get("pods -l app.kubernetes.io/name=tollgate")["items"]);
    let running =
        pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] == "Running");
    let replica = |pod: &Value| Replica {
        name: text(&pod["metadata"]["name"]),
        address: text(&pod["status"]["podIP"]),
        restarts: pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap(),
        container: text(&pod["status"]["containerStatuses"][0]["containerID"]),
    };
    running.map(replica).collect()
}

pub fn leader() -> Replica {
    eventually("leader", || {
        replicas().into_iter().find(|replica| replica.metric("tollgate_leader") == 1.0).ok_or("none")
    })
}

/// The sum of the series that start with `series`.
pub fn metric_at(address: &str, port: u16, series: &str) -> f64 {
    let text = net::get(address, port, "/metrics").map(|(_, text)| text).unwrap_or_default();
    let is_whole = |line: &&str| {
        line.strip_prefix(series).is_some_and(|rest| series.contains('{') || rest.starts_with([' ', '{']))
    };
    text.lines().filter(is_whole).map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

impl Replica {
    pub fn metric(&self, series: &str) -> f64 {
        metric_at(&self.address, 8080, series)
    }

    pub fn log(&self) -> String {
        kubectl(&format!("logs {}", self.name)).ok()
    }

    /// Ends the pod without a chance to hand anything over.
    pub fn kill(&self) {
        kill_container(&self.container);
        kubectl(&format!("delete pod {} --force", self.name)).ok();
    }

    /// Makes the kubelet remount the pod's ConfigMaps and Secrets now.
    pub fn nudge(&self) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        kubectl(&format!("annotate pod {} --overwrite nudge={now}", self.name)).ok();
    }
}

pub fn total(series: &str) -> f64 {
    replicas().iter().map(|replica| replica.metric(series)).sum()
}

pub type Tls = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

/// A client that trusts what the API server trusts.
#[derive(Clone)]
pub struct WebhookClient(std::sync::Arc<rustls::ClientConfig>);

impl WebhookClient {
    pub fn new() -> Self {
        let bundle = get("validatingwebhookconfiguration/tollgate")["webhooks"][0]["clientConfig"]["caBundle"].take();
        let bundle: k8s_openapi::ByteString = serde_json::from_value(bundle).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle.0).flatten());
        #[allow(deprecated)]
        Self(rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth().into())
    }

    pub fn connect(&self, replica: &Replica) -> io::Result<Tls> {
        let name = "tollgate.tollgate-system.svc".try_into().unwrap();
        let mut stream =
            Tls::new(rustls::ClientConnection::new(self.0.clone(), name).unwrap(), net::tcp(&replica.address, 9443)?);
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    pub fn post(&self, replica: &Replica, path: &str, content_type: &str, body: &[u8]) -> io::Result<(u16, String)> {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: test\r\nContent-Type: {content_type}\r\nContent-Length: {}",
            body.len()
        );
        net::http(self.connect(replica)?, &head, body)
    }

    pub fn certificate(&self, replica: &Replica) -> io::Result<Vec<u8>> {
        Ok(self.connect(replica)?.conn.peer_certificates().unwrap()[0].to_vec())
    }
}

/// The review of creating a Tunnel with this spec.
pub fn review(spec: Value) -> Vec<u8> {
    let request = json!({
        "uid": "the-uid",
        "kind": {"group": "ktunnels.int128.github.io", "version": "v1", "kind": "Tunnel"},
        "operation": "CREATE",
        "namespace": "default",
        "userInfo": {"username": "someone"},
        "object": {"metadata": {"name": "db"}, "spec": spec},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string().into()
}

pub fn use_common_settings() {
    start_with(COMMON_SETTINGS);
}

/// Only the first call of a run has an effect.
pub fn start_with(settings: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| configure(settings));
}

/// Changes the settings file, and waits until every replica has read it.
pub fn configure(settings: &str) {
    if get("configmap/tollgate")["data"]["config.yaml"] == settings {
        return;
    }
    let reloads = |replica: &Replica| replica.metric("tollgate_settings_reloads_total");
    let before: Vec<_> = replicas().into_iter().map(|replica| (reloads(&replica), replica)).collect();
    let patch = json!({"data": {"config.yaml": settings}}).to_string();
    pipe("kubectl -n tollgate-system patch configmap tollgate --type merge --patch-file /dev/stdin", &patch).ok();
    eventually("reload", || {
        let behind = before.iter().filter(|(before, replica)| reloads(replica) <= *before);
        ensure(behind.inspect(|(_, replica)| replica.nudge()).count(), |behind| *behind == 0)
    });
}

/// Waits until only the current template's pods exist, and the API server gets answers from them.
pub fn rolled_out() {
    kubectl("rollout status deployment/tollgate --timeout 180s").ok();
    eventually("two pods", || {
        ensure(items(&get("pods -l app.kubernetes.io/name=tollgate")["items"]).len(), |count| *count == 2)
    });
    eventually("admission", admits);
}

pub fn restart() {
    kubectl("rollout restart deployment/tollgate").ok();
    rolled_out();
}

/// Quicker than a rolling restart, where admission may pause.
pub fn restart_at_once() {
    kubectl("delete pods -l app.kubernetes.io/name=tollgate").ok();
    eventually("two new pods", || ensure(replicas().len(), |count| *count == 2));
    kubectl("wait pods -l app.kubernetes.io/name=tollgate --for condition=Ready --timeout 120s").ok();
    rolled_out();
}

/// Sends ten Tunnels through both webhooks.
pub fn admits() -> Result<(), String> {
    let tunnels: String = (0..10).map(|index| tunnel(&format!("dry-run-{index}"), "db.test", 1)).collect();
    pipe("kubectl create -n default --dry-run=server --validate=false -f -", &tunnels).result().map(drop)
}

/// Tollgate's requests to the API server from a point in time.
pub struct Audit(usize);

impl Audit {
    fn read() -> Vec<u8> {
        std::fs::read(cluster_dir().join("log/audit.jsonl")).unwrap()
    }

    pub fn from_now() -> Self {
        Self(Self::read().len())
    }

    pub fn from_start() -> Self {
        Self(0)
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests_by("system:serviceaccount:tollgate-system:tollgate")
    }

    pub fn requests_by(&self, user: &str) -> Vec<Value> {
        let log = Self::read();
        let entries =
            log[self.0..].split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
        entries.filter(|entry| entry["user"]["username"] == user).collect()
    }

    /// Each as its verb, resource and object, such as `patch tunnels/status dev/db`.
    pub fn writes(&self) -> Vec<String> {
        let is_write = |entry: &Value| !["get", "list", "watch"].contains(&entry["verb"].as_str().unwrap());
        let writes = self.requests().into_iter().filter(is_write);
        let describe = |entry: Value| {
            let part = |field: &str| entry["objectRef"][field].as_str().unwrap_or_default();
            let resource = format!("{}/{}", part("resource"), part("subresource"));
            format!(
                "{} {} {}/{}",
                text(&entry["verb"]),
                resource.trim_end_matches('/'),
                part("namespace"),
                part("name")
            )
        };
        writes.map(describe).collect()
    }

    /// Waits for `count` renewals of the Lease, two seconds apart, and gives all other writes.
    pub fn writes_over_renewals(&self, count: usize) -> Vec<String> {
        eventually("renewals", || {
            let (renewals, others): (Vec<_>, Vec<_>) =
                self.writes().into_iter().partition(|write| write.contains(" leases "));
            ensure(renewals.len(), |renewals| *renewals >= count).map(|_| others)
        })
    }
}
