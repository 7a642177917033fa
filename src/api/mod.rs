//! The shapes of the custom resources. Every field is optional here; `model` says what is valid.

pub mod condition;
mod crd;
pub mod duration;
pub mod function;
pub mod keys;
pub mod node_pool;
mod object;
pub mod pod;
pub mod proxy;
pub mod session;
pub mod tunnel;

use kube::{CustomResourceExt, core::ApiResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crd::{CRD_REVISION, UNOBSERVED, crd};
pub use object::{Map, Metadata, Object};

/// The kinds that Tollgate admits and reconciles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
pub enum Kind {
    Proxy,
    Tunnel,
    Function,
    NodePool,
    Session,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Proxy, Self::Tunnel, Self::Function, Self::NodePool, Self::Session];

    pub fn find(group: &str, name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.group() == group && kind.name() == name)
    }

    fn definition(self) -> Definition {
        match self {
            Self::Proxy => Definition::of::<proxy::Proxy>("Proxy", KTUNNELS_GROUP),
            Self::Tunnel => Definition::of::<tunnel::Tunnel>("Tunnel", KTUNNELS_GROUP),
            Self::Function => Definition::of::<function::Function>("Function", GROUP),
            Self::NodePool => Definition::of::<node_pool::NodePool>("NodePool", GROUP),
            Self::Session => Definition::of::<session::Session>("Session", GROUP),
        }
    }

    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn group(self) -> &'static str {
        self.definition().group
    }

    pub fn resource(self) -> ApiResource {
        (self.definition().resource)()
    }
}

const GROUP: &str = "tollgate.dev";
const KTUNNELS_GROUP: &str = "ktunnels.int128.github.io";

struct Definition {
    name: &'static str,
    group: &'static str,
    resource: fn() -> ApiResource,
    crd: fn() -> serde_json::Value,
}

impl Definition {
    fn of<K: CustomResourceExt>(name: &'static str, group: &'static str) -> Self {
        Self { name, group, resource: K::api_resource, crd: || serde_json::json!(K::crd()) }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
