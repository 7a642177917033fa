//! How the user can reach each Tunnel.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};

use super::{namespaces::REQUESTS_AT_ONCE, permissions};
use crate::{
    admission::rights::on_tunnel,
    api::tunnel::SessionsStatus,
    model::{
        fault::Faults,
        session::{CONNECT, REQUEST, rules::Requirements},
        tunnel::Tunnel,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Access {
    Open,
    Session,
    Approval,
    None,
}

/// `list -o json` prints these fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reachable {
    pub namespace: String,
    pub name: String,
    pub destination: Option<String>,
    pub ready: bool,
    pub access: Access,
    pub max_duration: Option<String>,
    pub requires_reason: bool,
}

pub async fn describe(client: &Client, tunnels: &[DynamicObject]) -> Result<Vec<Reachable>> {
    let namespaces = BTreeSet::from_iter(tunnels.iter().filter_map(|tunnel| tunnel.metadata.namespace.as_deref()));
    let may_forward: HashMap<_, _> = stream::iter(namespaces)
        .map(async |namespace| {
            anyhow::Ok((
                namespace,
                permissions::missing(client, namespace, &permissions::PORT_FORWARD).await?.is_empty(),
            ))
        })
        .buffered(REQUESTS_AT_ONCE)
        .try_collect()
        .await?;
    let describe = |tunnel| describe_one(client, tunnel, &may_forward);
    stream::iter(tunnels).map(describe).buffered(REQUESTS_AT_ONCE).try_collect().await
}

async fn describe_one(client: &Client, object: &DynamicObject, may_forward: &HashMap<&str, bool>) -> Result<Reachable> {
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    let tunnel = Tunnel::check(&name, &object.data["spec"], &mut Faults::default());
    let status = SessionsStatus::deserialize(&object.data["status"]["sessions"]).ok();
    let in_status = status.as_ref().map(Requirements::of_status).unwrap_or_default();
    let requirements =
        tunnel.as_ref().and_then(|tunnel| tunnel.sessions).map(|rules| rules.requirements.and(in_status));
    let may = |verb| permissions::is_allowed(client, on_tunnel(verb, &namespace, &name));
    let access = match requirements {
        _ if may_forward.get(&*namespace) != Some(&true) => Access::None,
        None => Access::Open,
        Some(requirements) => match tokio::try_join!(may(CONNECT), may(REQUEST))? {
            (true, _) if !requirements.approval => Access::Session,
            (false, false) => Access::None,
            _ => Access::Approval,
        },
    };
    Ok(Reachable {
        destination: tunnel.map(|tunnel| tunnel.destination.to_string()),
        ready: object.data["status"]["ready"] == true,
        access,
        max_duration: status.map(|status| status.max_duration),
        requires_reason: requirements.is_some_and(|requirements| requirements.reason),
        namespace,
        name,
    })
}
