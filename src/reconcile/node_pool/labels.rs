//! Puts existing nodes into a NodePool's epochs.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use crate::{
    model::node_pool::{EpochId, Node},
    plan::node_pool::NodeLabel,
    reconcile::Context,
    runtime::{
        Key,
        write::{self, ApiObject},
    },
};

/// Gives each node the labels that are `wanted` for it, and removes this pool's other labels.
pub(super) async fn sync(
    context: &Context,
    pool: &str,
    nodes: &[Arc<Node>],
    wanted: &[NodeLabel],
) -> Result<(), write::Error> {
    let cache = &context.caches.nodes;
    for node in nodes {
        let wanted: Vec<_> =
            wanted.iter().filter(|wanted| wanted.node == node.name).map(|wanted| &wanted.label).collect();
        let stale = node.epoch_labels.iter().filter(|label| EpochId::is_of(pool, label) && !wanted.contains(label));
        let missing = wanted.iter().filter(|label| !node.epoch_labels.contains(label));
        let changes: BTreeMap<_, _> =
            stale.map(|label| (label, None)).chain(missing.map(|label| (*label, Some("true")))).collect();
        if !changes.is_empty() {
            let key = Key::new("", &node.name);
            let patch = json!({"metadata": {"labels": changes}});
            let patched = ApiObject::new(&context.client, &cache.resource, &key).merge(&patch).await?;
            cache.caught_up(&key, patched).await;
        }
    }
    Ok(())
}
