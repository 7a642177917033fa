//! Finds the cluster and the user as kubectl does. kube reads and merges the files.

use std::{
    io::ErrorKind,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use hyper::Uri;
use ipnet::IpNet;
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use crate::model::fault::closest;

pub struct Loaded {
    pub config: Config,
    /// Where it came from, such as `context dev in /home/me/.kube/config`.
    pub origin: String,
}

/// `file` and `context` are kubectl's flags.
pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Loaded> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = match file {
        Some(file) => vec![file.into()],
        None => std::env::split_paths(&listed).filter(|path| path != Path::new("")).collect(),
    };
    let is_default = paths.is_empty();
    if is_default {
        paths.extend(std::env::home_dir().map(|home| home.join(".kube").join("config")));
    }
    let files = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");

    let mut merged = Kubeconfig::default();
    for path in &paths {
        match Kubeconfig::read_from(path) {
            Ok(next) => merged = merged.merge(normalize(next)?)?,
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound && file.is_none() => {}
            Err(error) => bail!("cannot read the kubeconfig {}: {}", path.display(), describe(&error)),
        }
    }
    if merged.contexts.is_empty() && merged.clusters.is_empty() {
        // A pod's own cluster is used only if nothing asked for another.
        let in_pod = (is_default && context.is_none()).then(Config::incluster).and_then(Result::ok);
        let config =
            in_pod.with_context(|| format!("cannot find a cluster in {files}; set KUBECONFIG or pass --kubeconfig"))?;
        return Ok(Loaded { config, origin: "this pod's service account".into() });
    }

    let name = context.map(String::from).or(merged.current_context.clone());
    let name = name.with_context(|| {
        format!("no current context in {files}; pass --context, or run `kubectl config use-context NAME`")
    })?;
    let chosen = merged.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.clone());
    let chosen = chosen.with_context(|| {
        let advice = closest(&name, merged.contexts.iter().map(|named| &named.name))
            .map_or("see `kubectl config get-contexts`".into(), |name| format!("did you mean {name}?"));
        format!("no context {name} in {files}; {advice}")
    })?;
    let origin = format!("context {name} in {files}");
    Ok(Loaded { config: select(merged, chosen).with_context(|| origin.clone())?, origin })
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(error, _) => format!("{error}; check the path and its permissions"),
        // A snippet would show the file's secrets.
        KubeconfigError::Parse(error) => format!("{}; correct the YAML", error.without_snippet()),
        other => other.to_string(),
    }
}

/// To kubectl an empty field is an absent one, and base64 may be wrapped over lines.
fn normalize(kubeconfig: Kubeconfig) -> Result<Kubeconfig> {
    fn visit(value: &mut Value) {
        value.as_array_mut().into_iter().flatten().for_each(visit);
        let Some(fields) = value.as_object_mut() else { return };
        fields.retain(|name, field| match field {
            Value::String(text) if name.ends_with("-data") => {
                text.retain(|character| !character.is_whitespace());
                !text.is_empty()
            }
            // kube has turned an empty path into the file's directory.
            Value::String(path) if PATHS.contains(&name.as_str()) => !path.is_empty() && !Path::new(path).is_dir(),
            Value::String(text) => !text.is_empty() || MAY_BE_EMPTY.contains(&name.as_str()),
            _ => true,
        });
        fields.values_mut().for_each(visit);
    }
    const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
    const MAY_BE_EMPTY: [&str; 3] = ["name", "cluster", "value"];
    let mut value = serde_json::to_value(Kubeconfig { kind: None, api_version: None, ..kubeconfig })?;
    visit(&mut value);
    Ok(serde_json::from_value(value)?)
}

/// kube's own conversion fails on a `NO_PROXY` with a trailing comma, and applies the variable to `proxy-url` too.
fn select(kubeconfig: Kubeconfig, context: kube::config::Context) -> Result<Config> {
    let cluster = kubeconfig.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster);
    let cluster =
        cluster.with_context(|| format!("no cluster {}; see `kubectl config get-clusters`", context.cluster))?;
    let server = cluster.server.as_deref().unwrap_or_default();
    let url = server.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("https" | "http")));
    let url = url.with_context(|| format!("the server {server:?} is not a URL; write it as https://HOST:PORT"))?;
    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| anyhow!("{error}; get a new kubeconfig"))?;

    let mut config = Config::new(url.clone());
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    if let Some(pem) = &loaded.certificate_authority_data {
        config.root_cert = Some(CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect());
    }
    let proxy = cluster.proxy_url.or_else(|| proxy_from_environment(&url));
    let proxy = proxy.map(|proxy| if proxy.contains("://") { proxy } else { format!("http://{proxy}") }.parse());
    config.proxy_url = proxy.transpose().context("the proxy is not a URL; write it as http://HOST:PORT")?;

    let user = kubeconfig.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    // Credentials are never sent in the clear.
    let user = user.and_then(|named| named.auth_info).filter(|_| url.scheme_str() == Some("https"));
    config.auth_info = user.unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok(config)
}

fn proxy_from_environment(url: &Uri) -> Option<String> {
    let variable = |name: &str| {
        let mut values = [name.to_uppercase(), name.into()].into_iter().filter_map(|name| std::env::var(name).ok());
        values.find(|value| !value.is_empty())
    };
    let proxy = variable(&format!("{}_proxy", url.scheme_str()?))?;
    (!is_exempt(url, &variable("no_proxy").unwrap_or_default())).then_some(proxy)
}

/// Whether `url` is reached without the proxy, by Go's rules.
fn is_exempt(url: &Uri, no_proxy: &str) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let port = format!(":{}", url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 }));
    let covers = |entry: &str| {
        let name = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']', '*']);
        match (entry.parse::<IpNet>(), address) {
            (Ok(range), Some(address)) => range.contains(&address),
            _ => entry == "*" || name == host || host.ends_with(&format!(".{}", name.trim_start_matches('.'))),
        }
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).filter(|entry| !entry.is_empty()).any(covers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_proxy_covers_subdomains_ranges_and_ports() {
        let url = "https://API.corp.test".parse().unwrap();
        for entry in ["*", "corp.test", ".corp.test", "*.corp.test", "a, api.corp.test:443,"] {
            assert!(is_exempt(&url, entry), "{entry}");
        }
        for entry in ["", ",", "orp.test", ".api.corp.test", "corp.test:6443", "10.0.0.0/8"] {
            assert!(!is_exempt(&url, entry), "{entry}");
        }
        assert!(is_exempt(&"https://[fd00::1]:6443".parse().unwrap(), "fd00::/8"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn an_entry_is_unaffected_by_its_neighbours(before in ".{0,20}", after in ".{0,20}") {
            let list = format!("{before},corp.test,{after}");
            prop_assert!(is_exempt(&"https://api.corp.test".parse().unwrap(), &list));
        }
    }
}
