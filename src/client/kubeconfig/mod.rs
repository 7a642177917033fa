//! Finds the cluster and the user as kubectl does.

mod file;

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use hyper::Uri;
use kube::{
    Config,
    config::{Cluster, ExecAuthCluster},
};
use serde::{Deserialize, de::DeserializeOwned};

pub use self::file::File;
use crate::{
    model::fault::closest,
    runtime::{proxy, web::certificates},
};

pub struct Loaded {
    pub config: Config,
    pub context: String,
    /// Where it came from, such as `context dev in /home/me/.kube/config`.
    pub origin: String,
    pub user: Option<UserEntry>,
}

/// Where a user's credentials are stored.
#[derive(Clone)]
pub struct UserEntry {
    pub path: PathBuf,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextEntry {
    cluster: String,
    user: String,
    namespace: Option<String>,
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
    let places = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");

    let mut files = Vec::new();
    for path in &paths {
        let is_absent = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        match File::read(path) {
            Err(error) if file.is_none() && error.downcast_ref().is_some_and(is_absent) => {}
            other => files.push(other?),
        }
    }
    let names = |kind| files.iter().flat_map(move |file| file.entries(kind)).map(|(name, _)| name);
    if names("context").chain(names("cluster")).next().is_none() {
        // A pod's own cluster is used only if nothing asked for another.
        let in_pod = (is_default && context.is_none()).then(Config::incluster).and_then(Result::ok);
        let config = in_pod
            .with_context(|| format!("cannot find a cluster in {places}; set KUBECONFIG or pass --kubeconfig"))?;
        return Ok(Loaded {
            config,
            context: "in-cluster".into(),
            origin: "this pod's service account".into(),
            user: None,
        });
    }

    let name = context.or_else(|| files.iter().find_map(File::current_context)).with_context(|| {
        format!("no current context in {places}; pass --context, or run `kubectl config use-context NAME`")
    })?;
    let (chosen, _) = find(&files, "context", name)?.with_context(|| {
        let advice = closest(name, names("context"))
            .map_or("see `kubectl config get-contexts`".into(), |name| format!("did you mean {name}?"));
        format!("no context {name} in {places}; {advice}")
    })?;
    let origin = format!("context {name} in {places}");
    let (config, user) = select(&files, chosen).with_context(|| origin.clone())?;
    Ok(Loaded { config, context: name.into(), origin, user })
}

/// The first file that has an entry decides.
fn find<'a, T: DeserializeOwned + Default>(files: &'a [File], kind: &str, name: &str) -> Result<Option<(T, &'a File)>> {
    files.iter().find_map(|file| Some(file.decode(kind, name)?.map(|entry| (entry, file)))).transpose()
}

/// kube's own conversion fails on a `NO_PROXY` with a trailing comma, and applies the variable to `proxy-url` too.
fn select(files: &[File], context: ContextEntry) -> Result<(Config, Option<UserEntry>)> {
    let (cluster, _) =
        find::<Cluster>(files, "cluster", &context.cluster)?.with_context(|| match &*context.cluster {
            "" => "it names no cluster; run `kubectl config set-context --current --cluster NAME`".into(),
            name => format!("no cluster {name}; see `kubectl config get-clusters`"),
        })?;
    let server = cluster.server.as_deref().unwrap_or_default();
    let url = server.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("https" | "http")));
    let url = url.with_context(|| format!("the server {server:?} is not a URL; write it as https://HOST:PORT"))?;
    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| anyhow!("{error}; get a new kubeconfig"))?;

    let mut config = Config::new(url.clone());
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    config.root_cert = loaded.certificate_authority_data.as_deref().map(certificates);
    config.proxy_url = cluster.proxy_url.or_else(|| proxy::from_environment(&url)).map(proxy::parse).transpose()?;

    // Credentials are never sent in the clear.
    let user = find(files, "user", &context.user)?.filter(|_| url.scheme_str() == Some("https"));
    let Some((user, file)) = user else { return Ok((config, None)) };
    config.auth_info = user;
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok((config, Some(UserEntry { path: file.path.clone(), name: context.user })))
}
