//! What the API server itself would refuse, around the webhook: the kind, the metadata and unknown fields.

use std::{collections::HashMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    api::{self, Kind, keys},
    model::{
        fault::{Cause, Fault, Faults, closest},
        input::decode::decode,
        names,
    },
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// `None` for another project's kind. A near miss of one of ours is a fault, since skipping it would pass a typo.
pub fn kind(manifest: &Value) -> Result<Option<Kind>, Fault> {
    if !manifest.is_object() && Kind::ALL.iter().any(|kind| manifest.to_string().contains(kind.group())) {
        return Err(Fault::new(
            Cause::Invalid,
            "kind",
            "cannot be found, as the document is not a map; put a space after each colon",
        ));
    }
    let text = |field: &str| manifest[field].as_str().unwrap_or_default();
    let api_version = text("apiVersion");
    let name = text("kind");
    let group = api_version.split('/').next().unwrap_or_default();
    let is_like = |kind: &Kind| strsim::levenshtein(group, kind.group()) <= 2;
    let related: Vec<_> = Kind::ALL.into_iter().filter(is_like).collect();
    match Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name)) {
        Some(kind) if kind.resource().api_version == api_version && kind.name() == name => Ok(Some(kind)),
        Some(kind) if kind.resource().api_version == api_version => {
            Err(Fault::new(Cause::Invalid, "kind", format!("must be {kind}")))
        }
        Some(kind) if !related.is_empty() || !group.contains('.') => Err(Fault::new(
            Cause::Invalid,
            "apiVersion",
            format!("must be {} for a {kind}", kind.resource().api_version),
        )),
        _ if related.is_empty() => Ok(None),
        _ => {
            let kinds = related.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
            Err(Fault::new(Cause::Invalid, "kind", format!("must be {kinds} in this API group")))
        }
    }
}

/// Whether Tollgate made the object, as in the output of `kubectl get`.
pub fn is_a_child(manifest: &Value) -> bool {
    manifest["metadata"]["labels"][keys::OWNER_KIND].is_string()
}

pub fn faults(kind: Kind, manifest: &Value) -> Faults {
    static SCHEMAS: LazyLock<HashMap<Kind, Value>> = LazyLock::new(|| {
        let schema = |kind| {
            let mut schema = api::crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
            for field in ["apiVersion", "kind"] {
                schema["properties"][field] = json!({});
            }
            schema["properties"]["metadata"] = metadata_schema();
            (kind, schema)
        };
        Kind::ALL.map(schema).into()
    });
    let mut faults = Faults::default();
    unknown_fields("", manifest, &SCHEMAS[&kind], &mut faults);

    let metadata: ObjectMeta = decode("metadata", &manifest["metadata"], &mut faults);
    faults.require(
        "metadata.name",
        metadata.name.as_ref().or(metadata.generate_name.as_ref()),
        "give the object a name",
    );
    if let Some(namespace) = metadata.namespace.filter(|namespace| !namespace.is_empty()) {
        faults.check("metadata.namespace", names::namespace(&namespace));
    }
    names::check_labels("metadata.labels", &metadata.labels.unwrap_or_default(), &mut faults);
    let annotations = metadata.annotations.unwrap_or_default();
    names::check_annotations("metadata.annotations", &annotations, &mut faults);
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        faults.add(Cause::Invalid, "metadata.annotations", "are larger than 256 KiB together; shorten them");
    }
    faults
}

fn metadata_schema() -> Value {
    let others = "name generateName namespace uid resourceVersion generation selfLink creationTimestamp \
                  deletionTimestamp deletionGracePeriodSeconds finalizers ownerReferences managedFields";
    let mut fields = json!({"labels": {"type": "object"}, "annotations": {"type": "object"}});
    others.split(' ').for_each(|field| fields[field] = json!({}));
    json!({"type": "object", "properties": fields})
}

fn unknown_fields(path: &str, value: &Value, schema: &Value, faults: &mut Faults) {
    // Serde would read a list as a struct's fields in order.
    if value.is_array() && schema["type"] == "object" {
        faults.add(Cause::Invalid, path, "must be a map, not a list");
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        unknown_fields(&format!("{path}[{index}]"), item, &schema["items"], faults);
    }
    let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object()) else { return };
    for (name, value) in fields {
        let field = names::entry_field(path, name);
        let field = field.strip_prefix('.').filter(|_| path.is_empty()).unwrap_or(&field);
        match known.get(name) {
            Some(schema) => unknown_fields(field, value, schema, faults),
            None => {
                let advice = closest(name, known.keys())
                    .map_or("remove it, or check its indentation".into(), |name| format!("did you mean {name}?"));
                faults.add(Cause::Invalid, field, format!("is an unknown field; {advice}"));
            }
        }
    }
}
