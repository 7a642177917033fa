//! What the commands use to reach a cluster from a laptop.

pub mod access;
pub mod api_server;
pub mod doctor;
mod forward;
pub mod function;
pub mod http;
pub mod kubeconfig;
pub mod local;
pub mod namespaces;
pub mod permissions;
pub mod session;
pub mod tunnel;

/// An error of the API server or of the way to it, as one line with the cause and the remedy.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!(status.message),
        kube::Error::Service(error) => match error.downcast::<api_server::Error>() {
            Ok(error) => anyhow::Error::new(*error),
            Err(error) => anyhow::anyhow!(error),
        },
        other => anyhow::anyhow!(other.to_string()),
    }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}
