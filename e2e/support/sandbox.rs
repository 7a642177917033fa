use super::{net::Forward, *};

/// A namespace for one test. It enforces Pod Security `restricted`, so every test shows that pods pass it.
pub struct Sandbox {
    pub name: String,
}

pub fn manifest(kind: &str, name: &str, spec: &str) -> String {
    let version =
        if ["Proxy", "Tunnel"].contains(&kind) { "ktunnels.int128.github.io/v1" } else { "tollgate.dev/v1alpha1" };
    format!("---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

pub fn proxy(name: &str, spec: &str) -> String {
    manifest("Proxy", name, spec)
}

/// A Proxy that the node may dial, as these tests do. `spec` is a map in braces.
pub fn open_proxy(name: &str, spec: &str) -> String {
    proxy(name, &spec.replacen('{', &format!("{{allowFrom: [{{ipBlock: {{cidr: {}/32}}}}], ", net::NODE), 1))
}

/// A Function that runs `e2e/hello`, with more fields in its spec.
pub fn function(name: &str, fields: &str) -> String {
    manifest("Function", name, &format!("{{image: localhost/hello:1, {fields}}}"))
}

pub fn tunnel(name: &str, host: &str, port: u16) -> String {
    tunnel_on("default", name, host, port)
}

pub fn tunnel_on(proxy: &str, name: &str, host: &str, port: u16) -> String {
    manifest("Tunnel", name, &format!("{{host: \"{host}\", port: {port}, proxy: {{name: {proxy}}}}}"))
}

/// `manifest` with more fields in its metadata.
pub fn with_metadata(manifest: &str, fields: &str) -> String {
    manifest.replacen("metadata: {", &format!("metadata: {{{fields}, "), 1)
}

pub fn annotated_port(tunnel: &Value) -> u64 {
    text(&tunnel["metadata"]["annotations"]["tollgate.dev/transit-port"]).parse().unwrap()
}

impl Sandbox {
    /// Names that start with `policy-` or `decorated-` have rules in `e2e/settings.yaml`.
    pub fn new(name: &str) -> Self {
        tollgate::use_common_settings();
        let name = format!("{name}-{}", std::process::id());
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        pipe("kubectl create -f -", &namespace.to_string()).ok();
        Self { name }
    }

    pub fn kubectl(&self, arguments: &str) -> Output {
        self.pipe(arguments, "")
    }

    pub fn pipe(&self, arguments: &str, input: &str) -> Output {
        let attempt = || pipe(&format!("kubectl -n {} {arguments}", self.name), input);
        // `replace` reads the object's version first, and Tollgate may write its status just after.
        let has_raced =
            |output: &Output| arguments.starts_with("replace") && output.stderr.contains("has been modified");
        eventually("a replace without a conflict", || ensure(attempt(), |output| !has_raced(output)))
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        self.pipe("apply -f -", manifests).ok();
    }

    pub fn dry_run(&self, manifests: &str) -> Output {
        self.pipe("apply --dry-run=server -f -", manifests)
    }

    /// The object that a command such as `create` or `replace` gives back.
    #[track_caller]
    pub fn send(&self, verb: &str, manifest: &str) -> Value {
        serde_json::from_str(&self.pipe(&format!("{verb} -o json -f -"), manifest).ok()).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.pipe(&format!("patch {object} --type merge --patch-file /dev/stdin"), &patch.to_string()).ok();
    }

    /// Null if it does not exist.
    pub fn get(&self, object: &str) -> Value {
        let output = self.kubectl(&format!("get {object} -o json --ignore-not-found --show-managed-fields"));
        serde_json::from_str(&output.ok()).unwrap_or_default()
    }

    pub fn list(&self, what: &str) -> Vec<Value> {
        items(&self.get(what)["items"])
    }

    #[track_caller]
    pub fn until(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("wanted state of {object}"), || {
            ensure(self.get(object), &holds).map_err(|seen| seen.to_string())
        })
    }

    #[track_caller]
    pub fn ready(&self, objects: &str) {
        let waited = self.kubectl(&format!("wait --for condition=Ready --timeout 120s {objects}"));
        assert_eq!(waited.code, 0, "{}{}", waited.stderr, self.kubectl(&format!("describe {objects}")).stdout);
    }

    /// Waits for the Ready condition of the current generation to have `reason` and mention `part`.
    #[track_caller]
    pub fn reason(&self, object: &str, reason: &str, part: &str) -> Value {
        self.until(object, |object| {
            let ready = condition(object, "Ready");
            ready["reason"] == reason
                && text(&ready["message"]).contains(part)
                && ready["observedGeneration"] == object["metadata"]["generation"]
        })
    }

    /// Waits until `count` Tunnels exist and all are Ready, without the request for each that `kubectl wait` makes.
    #[track_caller]
    pub fn all_ready(&self, count: usize) -> Vec<Value> {
        within(240, "ready Tunnels", || {
            let table = self.kubectl("get tunnels --no-headers").result()?;
            let ready = table.lines().filter(|line| line.split_whitespace().nth(1) == Some("true")).count();
            ensure(ready, |ready| *ready == count).map_err(|ready| format!("{ready} of {count}"))
        });
        self.list("tunnels")
    }

    /// Makes a quota that is named after `resource`, and waits until it refuses a dry run of the kubectl command `probe`.
    #[track_caller]
    pub fn limit(&self, resource: &str, count: usize, probe: &str) {
        self.kubectl(&format!("create quota {resource} --hard {resource}={count}")).ok();
        eventually("the quota", || {
            ensure(self.kubectl(&format!("{probe} --dry-run=server")).stderr, |error| error.contains("exceeded quota"))
        });
    }

    /// The pods that are not being deleted.
    pub fn pods(&self) -> Vec<Value> {
        self.list("pods").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    /// Deletes the one pod. A kubelet that has not begun the drain when a pod is force-deleted stops it at once.
    pub fn start_drain(&self) {
        let pod = text(&self.pods()[0]["metadata"]["name"]);
        self.kubectl(&format!("delete pod {pod} --wait=false")).ok();
        let events = format!("events --field-selector reason=Killing,involvedObject.name={pod}");
        eventually("the start of the drain", || ensure(self.list(&events).len(), |count| *count > 0));
    }

    /// The command line of `tollgate` in this namespace.
    pub fn tollgate(&self, arguments: &str) -> String {
        format!("{TOLLGATE} -n {} {arguments}", self.name)
    }

    /// Gives a user exactly these rights, each as `VERB,VERB RESOURCE`, beside those that they have.
    pub fn grant(&self, user: &str, rights: &[&str]) {
        for right in rights {
            let (verbs, resource) = right.split_once(' ').unwrap();
            let name = format!("{user}-{}", right.replace([' ', ',', '/'], "-"));
            self.kubectl(&format!("create role {name} --verb {verbs} --resource {resource}")).ok();
            self.kubectl(&format!("create rolebinding {name} --role {name} --user {user}")).ok();
            let (verb, resource) = (verbs.split(',').next().unwrap(), resource.replace('/', " --subresource "));
            eventually("the binding", || self.kubectl(&format!("auth can-i {verb} {resource} --as {user}")).result());
        }
    }

    /// Runs `tollgate connect` for one Tunnel, on any free port.
    pub fn connect(&self, tunnel: &str) -> Forward {
        Forward::start(&self.tollgate(&format!("connect {tunnel}:0 --timeout 120s")))
    }

    pub fn forward(&self, tunnel: &str) -> Forward {
        Forward::start(&format!("kubectl -n {} port-forward --address 127.0.0.1 svc/{tunnel} :proxy", self.name))
    }

    /// The Tunnel's Service, as a peer in `allowFrom` would reach it.
    pub fn service_address(&self, name: &str) -> String {
        let spec = self.get(&format!("service/{name}"))["spec"].take();
        format!("{}:{}", text(&spec["clusterIP"]), spec["ports"][0]["port"])
    }

    /// Makes a Service that a pod here finds first when it looks for `HOSTNAME.test`, and gives its full name.
    pub fn shadow(&self, hostname: &str, address: &str) -> String {
        self.apply(&format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: test}}, spec: {{clusterIP: None}}}}\n---\n\
             {{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
               metadata: {{name: test, labels: {{kubernetes.io/service-name: test}}}},
               endpoints: [{{addresses: [{address}], hostname: {hostname}}}]}}"
        ));
        let full = format!("{hostname}.test.{}.svc.cluster.local", self.name);
        let lookup = format!("busybox nslookup -type=a {full} {}", net::NODE);
        eventually("DNS", || ensure(run(&lookup).stdout, |answer| answer.contains(address)));
        full
    }

    /// Starts a pod of busybox with these arguments, and waits for it.
    pub fn busybox(&self, name: &str, arguments: &[&str]) {
        let security = json!({
            "allowPrivilegeEscalation": false, "runAsNonRoot": true,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let container =
            json!({"name": "a", "image": "localhost/busybox:1", "args": arguments, "securityContext": security});
        let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec});
        eventually("a service account", || self.pipe("apply -f -", &pod.to_string()).result());
        self.ready(&format!("pod/{name}"));
    }

    /// Applies a Proxy and a Tunnel `db` to a new server that greets with "db", and waits for them.
    pub fn with_database(self) -> Self {
        self.with_database_behind(proxy("default", "{}"))
    }

    /// The same, with a Proxy that the node may dial.
    pub fn with_open_database(self) -> Self {
        self.with_database_behind(open_proxy("default", "{}"))
    }

    fn with_database_behind(self, proxy: String) -> Self {
        self.apply(&(proxy + &tunnel("db", net::NODE, net::database("db"))));
        self.ready("tunnel/db");
        self
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !(std::thread::panicking() && std::env::var_os("KEEP").is_some()) {
            run(&format!("kubectl delete namespace {} --wait=false", self.name));
        }
    }
}
