//! The shapes of the custom resources. Every field is optional here; `model` says what is valid.

pub mod condition;
mod crd;
pub mod function;
pub mod keys;
pub mod node_pool;
mod object;
pub mod pod;
pub mod proxy;
pub mod tunnel;

use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crd::crd;
pub use object::{Map, Metadata, Object};

/// The kinds that Tollgate admits and reconciles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
pub enum Kind {
    Proxy,
    Tunnel,
    Function,
    NodePool,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Proxy, Self::Tunnel, Self::Function, Self::NodePool];

    pub fn find(group: &str, name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.group() == group && kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Proxy => "Proxy",
            Self::Tunnel => "Tunnel",
            Self::Function => "Function",
            Self::NodePool => "NodePool",
        }
    }

    pub fn group(self) -> &'static str {
        match self {
            Self::Proxy | Self::Tunnel => "ktunnels.int128.github.io",
            Self::Function | Self::NodePool => "tollgate.dev",
        }
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Proxy => ApiResource::erase::<proxy::Proxy>(&()),
            Self::Tunnel => ApiResource::erase::<tunnel::Tunnel>(&()),
            Self::Function => ApiResource::erase::<function::Function>(&()),
            Self::NodePool => ApiResource::erase::<node_pool::NodePool>(&()),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
