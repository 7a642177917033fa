//! Lists objects in all the namespaces that the user may read.

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
};

use super::{explain, is_forbidden};
use crate::api::Kind;

pub const REQUESTS_AT_ONCE: usize = 16;

pub struct Listed {
    pub objects: Vec<DynamicObject>,
    /// What was left out, if the user may not read everything that was asked for.
    pub warning: Option<String>,
}

/// Of the client's namespace, or of every one.
pub async fn list(client: &Client, kind: Kind, all_namespaces: bool) -> kube::Result<Listed> {
    let (resource, params) = (kind.resource(), ListParams::default());
    let list_in =
        async |namespace: &str| Api::namespaced_with(client.clone(), namespace, &resource).list(&params).await;
    let own = client.default_namespace();
    if !all_namespaces {
        return Ok(Listed { objects: list_in(own).await?.items, warning: None });
    }
    match Api::all_with(client.clone(), &resource).list(&params).await {
        Err(error) if is_forbidden(&error) => {}
        listed => return Ok(Listed { objects: listed?.items, warning: None }),
    }
    let namespaces = match Api::<Namespace>::all(client.clone()).list_metadata(&params).await {
        Err(error) if is_forbidden(&error) => {
            let warning = format!("you may not list namespaces, so this covers only {own}; pass -n for another");
            return Ok(Listed { objects: list_in(own).await?.items, warning: Some(warning) });
        }
        listed => Vec::from_iter(listed?.iter().map(ResourceExt::name_any)),
    };
    let lists: Vec<_> = stream::iter(&namespaces).map(|name| list_in(name)).buffered(REQUESTS_AT_ONCE).collect().await;
    let (mut objects, mut forbidden) = (Vec::new(), 0);
    for listed in lists {
        match listed {
            Err(error) if is_forbidden(&error) && forbidden + 1 < namespaces.len() => forbidden += 1,
            listed => objects.extend(listed?),
        }
    }
    let warning =
        (forbidden > 0).then(|| format!("this leaves out {forbidden} namespaces whose {kind}s you may not list"));
    Ok(Listed { objects, warning })
}

pub async fn tunnels(client: &Client, all_namespaces: bool) -> Result<Listed> {
    list(client, Kind::Tunnel, all_namespaces).await.map_err(explain).context("cannot list Tunnels")
}
