//! A developer's files, and an account that has one role in one namespace.

use std::{os::unix::fs::PermissionsExt, path::Path};

use super::{net::NODE, *};

pub struct Laptop {
    directory: tempfile::TempDir,
    namespace: String,
    pub token: String,
}

pub fn api_server() -> String {
    format!("{NODE}:6443")
}

impl Laptop {
    /// `role` is a flag of `kubectl create rolebinding`. The user may then list pods.
    pub fn new(sandbox: &Sandbox, role: &str) -> Self {
        sandbox.kubectl("create serviceaccount developer").ok();
        sandbox
            .kubectl(&format!("create rolebinding developer {role} --serviceaccount {}:developer", sandbox.name))
            .ok();
        let token = sandbox.kubectl("create token developer").ok().trim().to_string();
        let user = format!("system:serviceaccount:{}:developer", sandbox.name);
        eventually("the binding", || sandbox.kubectl(&format!("auth can-i list pods --as {user}")).result());
        Self { directory: tempfile::tempdir().unwrap(), namespace: sandbox.name.clone(), token }
    }

    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Empty if the file is absent.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).unwrap();
        path
    }

    /// A kubeconfig that works, with these merge patches to its cluster and its user.
    pub fn kubeconfig(&self, cluster_patch: Value, user_patch: Value) -> Value {
        let mut cluster = json!({"server": format!("https://{}", api_server()), "certificate-authority": cluster_dir().join("pki/ca.crt")});
        let mut user = json!({"token": self.token});
        json_patch::merge(&mut cluster, &cluster_patch);
        json_patch::merge(&mut user, &user_patch);
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "dev",
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "dev", "context": {"cluster": "c", "user": "u", "namespace": self.namespace}}],
        })
    }

    /// The flag for a kubeconfig that reaches the API server at another address.
    pub fn through(&self, address: &str) -> String {
        let cluster = json!({"server": format!("https://{address}"), "tls-server-name": "kubernetes"});
        format!("--kubeconfig {}", self.write(address, self.kubeconfig(cluster, json!({})).to_string()))
    }

    /// The patch for a user whose plugin runs `script` in this directory, and then prints the file `status`.
    pub fn plugin(&self, script: &str) -> Value {
        let api_version = "client.authentication.k8s.io/v1";
        let print = format!(
            r#"echo "{{\"apiVersion\": \"{api_version}\", \"kind\": \"ExecCredential\", \"status\": $(cat status)}}""#
        );
        let args = ["-ec".into(), format!("cd {}; echo >>runs; {script}\n{print}", self.path(""))];
        json!({"token": null, "exec": {"apiVersion": api_version, "command": "bash", "args": args, "interactiveMode": "IfAvailable"}})
    }

    pub fn plugin_runs(&self) -> usize {
        self.read("runs").len()
    }

    /// Runs `tollgate connect`, with its standard error in the file `stderr`.
    pub fn connect(&self, arguments: &str) -> net::Forward {
        net::Forward::start(&format!(
            "sh -c 'exec {TOLLGATE} connect --timeout 120s {arguments} 2>{}'",
            self.path("stderr")
        ))
    }

    /// Waits until `connect` has printed `part`.
    #[track_caller]
    pub fn is_told(&self, part: &str) {
        eventually(part, || ensure(self.read("stderr"), |said| said.contains(part)));
    }
}

/// Runs a `tollgate doctor` line. Gives the checks' names, each with its status unless that is ok, and the last message.
#[track_caller]
pub fn doctor(line: &str) -> (String, String) {
    let output = run(&format!("{line} -o json"));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = items(&report["checks"]);
    let has_fault = checks.iter().any(|check| check["status"] == "fault");
    assert_eq!((output.code, &report["ok"]), (i32::from(has_fault), &json!(!has_fault)));
    let name = |check: &Value| format!("{}:{}", text(&check["name"]), text(&check["status"])).replace(":ok", "");
    (checks.iter().map(name).collect::<Vec<_>>().join(" "), text(&checks.last().unwrap()["message"]))
}
