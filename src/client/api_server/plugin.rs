//! Runs a kubeconfig's exec plugin.

use std::{
    io::{ErrorKind, IsTerminal, Write},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{ChildStderr, Command},
};

use crate::platform;

/// A plugin that has printed something and still runs after this long is waiting for the user.
const PROMPT_DELAY: Duration = Duration::from_secs(1);

/// What becomes of the plugin's standard error.
#[derive(Clone, Copy, PartialEq)]
pub enum Stderr {
    Shown,
    /// For a plugin that has already said why it fails.
    OnlyPrompts,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Credential {
    /// The stated expiry, or its certificate's if that is sooner.
    pub fn expiry(&self) -> Option<Timestamp> {
        let of_certificate = self.client_certificate_data.as_ref().and_then(|text| {
            let (_, pem) = x509_parser::pem::parse_x509_pem(text.as_bytes()).ok()?;
            Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
        });
        self.expiration_timestamp.iter().filter_map(|time| time.parse().ok()).chain(of_certificate).min()
    }
}

/// It takes as long as the plugin does. An error is one line with the remedy.
pub async fn run(exec: &ExecConfig, stderr: Stderr) -> Result<Credential, String> {
    let name = exec.command.as_deref().ok_or("the kubeconfig's exec plugin has no command; give it one")?;
    let is_interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
        return Err(format!("the sign-in plugin {name} needs a terminal; run this in one"));
    }
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &exec.cluster {
        spec["cluster"] = json!(cluster);
    }
    let info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(platform::program(name));
    command
        .args(exec.args.iter().flatten())
        .envs(exec.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .stderr(if stderr == Stderr::Shown { Stdio::inherit() } else { Stdio::piped() })
        .kill_on_drop(true);
    for variable in exec.drop_env.iter().flatten() {
        command.env_remove(variable);
    }
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let hint = exec.install_hint.as_deref().unwrap_or("install it, or put it on your PATH");
            format!("the sign-in plugin {name} is not installed; {}", hint.trim())
        }
        _ => format!("cannot run the sign-in plugin {name}: {error}; check the kubeconfig's exec.command"),
    })?;

    let prompts = child.stderr.take().map(|stderr| tokio::spawn(show_prompts(stderr)));
    let output = child.wait_with_output().await;
    prompts.inspect(|prompts| prompts.abort());
    let output = output.map_err(|error| format!("cannot run the sign-in plugin {name}: {error}"))?;
    if !output.status.success() {
        return Err(format!("the sign-in plugin {name} failed ({}); sign in as it says", output.status));
    }
    // A parser's message could quote the token.
    let parsed = serde_saphyr::from_slice::<ExecCredential>(&output.stdout);
    parsed.map(|parsed| parsed.status).map_err(|_| {
        format!("the sign-in plugin {name} printed no ExecCredential; check the kubeconfig's exec.command and args")
    })
}

async fn show_prompts(stderr: ChildStderr) -> std::io::Result<()> {
    let mut stderr = BufReader::new(stderr);
    stderr.fill_buf().await?;
    tokio::time::sleep(PROMPT_DELAY).await;
    loop {
        let text = stderr.fill_buf().await?;
        if text.is_empty() {
            return Ok(());
        }
        std::io::stderr().write_all(text)?;
        let length = text.len();
        stderr.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_expires_with_its_certificate_or_at_its_stated_time() {
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(2030, 1, 1);
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
        let expiry = |stated: Option<&str>| {
            let status = json!({"clientCertificateData": certificate, "expirationTimestamp": stated});
            serde_json::from_value::<Credential>(status).unwrap().expiry().unwrap().to_string()
        };
        let stated = [None, Some("2031-01-01T00:00:00Z"), Some("2029-01-01T00:00:00Z")];
        assert_eq!(stated.map(expiry), ["2030-01-01T00:00:00Z", "2030-01-01T00:00:00Z", "2029-01-01T00:00:00Z"]);
    }
}
