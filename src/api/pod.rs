//! Pieces of a pod's spec that users fill in.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Reference {
    /// The object's name.
    pub name: Option<String>,
}

/// A container's CPU and memory.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler sets aside, such as `cpu: 100m`.
    pub requests: Option<BTreeMap<String, Amount>>,
    /// The most that the container may use, such as `memory: 256Mi`.
    pub limits: Option<BTreeMap<String, Amount>>,
    /// Must be empty: the pod declares no resource claims.
    pub claims: Option<Vec<Claim>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Claim {
    /// The claim's name.
    pub name: Option<String>,
    /// The request within the claim.
    pub request: Option<String>,
}

/// A number or a string, as a Pod takes quantities.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Amount(pub Value);

impl JsonSchema for Amount {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        // A schema can allow whole numbers beside strings, but not 0.5. Admission checks the type.
        schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// A map in the shape of one of Kubernetes' own types. Admission checks its fields.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Native(pub Value);

impl JsonSchema for Native {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Native".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
