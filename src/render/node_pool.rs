//! The object that asks a provisioner for one epoch's nodes.

use serde_json::Value;

use super::{Parent, custom_object};
use crate::{
    api::Map,
    cloud::PROVISIONER_KIND,
    model::names::{MAX_LABEL, shorten},
};

/// It has no owner reference: the garbage collector would delete nodes that still run pods.
pub fn provisioner(pool: &Parent<'_>, epoch: i64, spec: Value) -> Value {
    let (group, version, kind) = PROVISIONER_KIND;
    let name = shorten(&format!("tollgate-{}-{epoch}", pool.name), MAX_LABEL);
    custom_object(&format!("{group}/{version}"), kind, pool.unowned_metadata(None, &name, Map::new()), spec)
}
