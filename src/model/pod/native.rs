//! Parts of Kubernetes' own API that are passed on as they are, such as scheduling rules and network peers.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    api::pod::Native,
    model::{
        fault::{Cause, Faults},
        input::decode::decode,
        names,
    },
};

pub fn native_list<T: DeserializeOwned + Serialize + Default>(
    field: &str,
    given: Option<Vec<Native>>,
    faults: &mut Faults,
) -> Vec<T> {
    given.iter().flatten().enumerate().map(|(index, item)| native(&format!("{field}[{index}]"), item, faults)).collect()
}

/// The schema leaves these open, so a misspelt field would otherwise vanish without a word.
pub fn native<T: DeserializeOwned + Serialize + Default>(field: &str, given: &Native, faults: &mut Faults) -> T {
    let decoded: T = decode(field, &given.0, faults);
    report_lost(field, &given.0, &json!(decoded), faults);
    decoded
}

fn report_lost(field: &str, given: &Value, kept: &Value, faults: &mut Faults) {
    match (given, kept) {
        (Value::Null, _) => {}
        (_, Value::Null) if !faults.touches(field) => {
            faults.add(Cause::Invalid, field, "is not a field here; see `kubectl explain`")
        }
        (Value::Object(fields), _) => {
            fields
                .iter()
                .for_each(|(name, value)| report_lost(&names::entry_field(field, name), value, &kept[name], faults));
        }
        (Value::Array(items), _) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| report_lost(&format!("{field}[{index}]"), item, &kept[index], faults));
        }
        _ => {}
    }
}
