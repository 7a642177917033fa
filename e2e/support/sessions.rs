//! Users with verbs on Tunnels, and clients that hold Sessions.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use super::{net::*, *};

/// A Tunnel that requires Sessions.
pub fn guarded(name: &str, host: &str, port: u16) -> String {
    manifest("Tunnel", name, &format!("{{host: {host}, port: {port}, sessions: {{required: true}}}}"))
}

impl Sandbox {
    /// Applies a Proxy with this spec that the node may dial, and a Tunnel `db` that requires Sessions, and waits for them.
    pub fn with_guarded_database(self, proxy_spec: &str) -> Self {
        self.apply(&(open_proxy("default", proxy_spec) + &guarded("db", NODE, database("db"))));
        self.ready("tunnel/db");
        self
    }

    /// Gives a user `tollgate-connect`, and these verbs on Tunnel `db` through a RoleBinding of their name.
    pub fn user(&self, name: &str, verbs: &[&str]) {
        let rule = json!({"apiGroups": ["ktunnels.int128.github.io"], "resources": ["tunnels"], "resourceNames": ["db"], "verbs": verbs});
        let rbac = |kind: &str, name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        let mut role = rbac("Role", name);
        role["rules"] = if verbs.is_empty() { json!([]) } else { json!([rule]) };
        let binding = |title: &str, kind: &str, role: &str| {
            let mut binding = rbac("RoleBinding", title);
            binding["roleRef"] = json!({"kind": kind, "name": role});
            binding["subjects"] = json!([{"kind": "User", "name": name}, {"kind": "Group", "name": name}]);
            binding
        };
        let last = binding(&format!("{name}-connect"), "ClusterRole", "tollgate-connect");
        self.pipe("create -f -", &format!("{role}{}{last}", binding(name, "Role", name))).ok();
        eventually("the bindings", || self.kubectl(&format!("auth can-i create sessions --as {name}")).result());
    }

    /// Runs `tollgate connect db` with more arguments. Its standard error is read with its output.
    pub fn start_connect(&self, arguments: &[&str]) -> Background {
        let line = format!("sh -c 'exec env --default-signal \"$@\" 2>&1' sh {}", self.tollgate("connect db:0"));
        Background::spawn(command(&line).args(["--timeout", "120s"]).args(arguments))
    }

    pub fn hold(&self, user: &str) -> Holder {
        Holder::of(self.start_connect(&["--as", user]))
    }

    /// Runs `tollgate connect db` until it waits for approval, and gives the Session's name.
    pub fn request(&self, arguments: &[&str]) -> (Background, String) {
        let mut connect = self.start_connect(arguments);
        let name = connect.line_with("ask an approver").rsplit(' ').next().unwrap().into();
        (connect, name)
    }

    /// Waits until Tollgate's log has these events of a Session and no others, each as `EVENT ACTOR`.
    #[track_caller]
    pub fn logged(&self, session: &str, expected: &[&str]) -> Vec<Value> {
        eventually("the record", || {
            let log = tollgate::kubectl("logs -l app.kubernetes.io/name=tollgate --tail -1").result()?;
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let mut lines = Vec::from_iter(
                lines.filter(|line| line["namespace"] == *self.name && text(&line["session"]).starts_with(session)),
            );
            let title = |line: &Value| format!("{} {}", text(&line["event"]), line["actor"].as_str().unwrap_or("-"));
            lines.sort_by_key(|line| expected.iter().position(|wanted| *wanted == title(line)));
            let titles = Vec::from_iter(lines.iter().map(title));
            ensure(lines, |_| titles == expected).map_err(|_| titles.join(", "))
        })
    }

    /// The lines of the Proxies' logs that record a connection.
    pub fn access_log(&self) -> Vec<Value> {
        let log = self.kubectl("logs -l tollgate.dev/owner-kind=Proxy --tail -1").ok();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The address of a Tunnel's port in the first pod, as a peer in `allowFrom` could reach it.
    pub fn pod_address(&self, tunnel: &str) -> String {
        let port = &self.get(&format!("tunnel/{tunnel}"))["status"]["transitPort"];
        format!("{}:{port}", text(&self.pods()[0]["status"]["podIP"]))
    }
}

/// A `tollgate connect` whose Session is loaded.
pub struct Holder {
    pub forward: Forward,
    /// As `session/NAME`.
    pub session: String,
    pub name: String,
}

impl Holder {
    pub fn of(mut process: Background) -> Self {
        let name = process.line_with(" gives you ").split(' ').nth(1).unwrap().to_string();
        Self { forward: Forward::of(process), session: format!("session/{name}"), name }
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        self.forward.connect()
    }

    pub fn signal(&self, name: &str) {
        run(&format!("kill -{name} {}", self.forward.process.child.id())).ok();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("its exit", || self.forward.process.child.try_wait().unwrap().ok_or("it runs")).code()
    }

    /// Waits until it has said that its Session is over for this reason, and has exited.
    #[track_caller]
    pub fn is_told(&mut self, why: &str) {
        assert_contains(&self.forward.process.any_line_with(" is over: "), &[why]);
        assert_eq!(self.exit_code(), Some(1));
    }
}

/// A key of the test's own, for OpenSSL as the client.
pub struct Key {
    directory: tempfile::TempDir,
    pub public: String,
}

impl Key {
    pub fn new() -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("pem"), certificate.pem() + &key.serialize_pem()).unwrap();
        Self { directory, public: key.public_key_pem() }
    }

    /// The manifest of a Session for `db`, after a merge patch.
    pub fn session(&self, name: &str, patch: Value) -> String {
        let spec = json!({"tunnel": "db", "publicKey": self.public});
        let mut session =
            json!({"apiVersion": "tollgate.dev/v1alpha1", "kind": "Session", "metadata": {"name": name}, "spec": spec});
        json_patch::merge(&mut session, &patch);
        session.to_string()
    }

    /// What the destination says first to this key, under the server name of a stored Session.
    pub fn greeting(&self, address: &str, session: &Value) -> String {
        greeting(address, session, &self.options())
    }

    pub fn options(&self) -> String {
        let path = self.directory.path().display();
        format!("-cert {path}/pem -sess_out {path}/ticket")
    }

    pub fn has_got_a_ticket(&self) -> bool {
        self.directory.path().join("ticket").exists()
    }
}

/// The first line that OpenSSL receives, which is empty if it is refused.
pub fn greeting(address: &str, session: &Value, options: &str) -> String {
    RawConnection::open(address, session, options).greeting.clone()
}

/// A connection from `openssl s_client` straight to a pod.
pub struct RawConnection {
    client: Child,
    output: BufReader<ChildStdout>,
    greeting: String,
}

impl RawConnection {
    /// Starts a Session with more fields in its spec, and connects with it.
    pub fn start(sandbox: &Sandbox, user: &str, name: &str, spec: Value) -> Self {
        let key = Key::new();
        let session = sandbox.send(&format!("create --as {user}"), &key.session(name, json!({"spec": spec})));
        sandbox.ready(&format!("session/{name}"));
        let connection = Self::open(&sandbox.pod_address("db"), &session, &key.options());
        assert_eq!(connection.greeting, "db");
        connection
    }

    pub fn open(address: &str, session: &Value, options: &str) -> Self {
        let name = text(&session["metadata"]["uid"]).replace('-', "");
        let line =
            format!("timeout 300 openssl s_client -quiet -no_ign_eof -connect {address} -servername s{name} {options}");
        let mut client =
            command(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(client.stdout.take().unwrap());
        let mut connection = Self { client, output, greeting: String::new() };
        connection.greeting = connection.line();
        connection
    }

    pub fn is_open(&mut self) -> bool {
        self.client.stdin.as_mut().unwrap().write_all(b"ping\n").is_ok() && self.line() == "ping"
    }

    #[track_caller]
    pub fn closes_within(&mut self, seconds: u64) {
        within(seconds, "close", || ensure(self.is_open(), |open| !open));
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().into()
    }
}

impl Drop for RawConnection {
    /// It exits when its input is closed.
    fn drop(&mut self) {
        let _ = self.client.wait();
    }
}

/// An RFC 3339 time, in Unix seconds.
pub fn seconds(time: &Value) -> i64 {
    text(time).parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second()
}
