//! Kubernetes' rules for names and labels, and the names that Tollgate derives.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fault::{Faults, quote};
use crate::api::Map;

/// The namespace that an install makes, and that an uninstall deletes.
pub const INSTALL_NAMESPACE: &str = "tollgate-system";

/// The longest DNS label, and the longest label value.
pub const MAX_LABEL: usize = 63;
pub const MAX_SUBDOMAIN: usize = 253;

/// A digest that is the same in every release: it decides ports and names that are stored.
pub fn digest(bytes: impl AsRef<[u8]>) -> u64 {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    hash.as_ref().iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
}

pub fn hex_digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:012x}", digest(bytes) >> 16)
}

/// `name` if it fits in `max` characters, and otherwise its start and a digest of the whole.
pub fn shorten(name: &str, max: usize) -> String {
    if name.len() <= max {
        return name.into();
    }
    let suffix = hex_digest(name);
    let start: String = name.chars().take(max.saturating_sub(suffix.len() + 1)).collect();
    format!("{}-{suffix}", start.trim_end_matches(['-', '.', '_']))
}

/// One DNS label for an object among those of all namespaces. The digest tells `a-b`/`c` from `a`/`b-c`.
pub fn unique_label(namespace: &str, name: &str) -> String {
    let suffix = hex_digest(format!("{namespace}/{name}"));
    let readable: String = format!("{name}-{namespace}").chars().take(MAX_LABEL - suffix.len() - 1).collect();
    format!("{}-{suffix}", readable.trim_end_matches('-'))
}

/// The name of a Proxy's Deployment and ConfigMap.
pub fn proxy_child(proxy: &str) -> String {
    format!("ktunnels-proxy-{proxy}")
}

fn is_word(text: &str, letter: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let is_end = |byte: &u8| letter(byte) || byte.is_ascii_digit();
    let bytes = text.as_bytes();
    bytes.first().is_some_and(is_end)
        && bytes.last().is_some_and(is_end)
        && bytes.iter().all(|byte| is_end(byte) || inner.contains(byte))
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, u8::is_ascii_lowercase, b"-")
}

pub fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(|label| is_word(label, u8::is_ascii_lowercase, b"-"))
}

/// A name that a Service can take.
pub fn service_name(name: &str) -> Result<(), String> {
    if is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return Ok(());
    }
    Err(format!(
        "{} cannot name a Service; use at most {MAX_LABEL} lower-case letters, digits and '-', starting with a letter",
        quote(name)
    ))
}

/// An object's name that also goes into a label.
pub fn label_sized_name(name: &str) -> Result<(), String> {
    if name.len() <= MAX_LABEL && is_subdomain(name) {
        return Ok(());
    }
    Err(format!(
        "{} cannot go in a label; use at most {MAX_LABEL} lower-case letters, digits, '-' and '.'",
        quote(name)
    ))
}

pub fn object_name(name: &str) -> Result<(), String> {
    if is_subdomain(name) {
        return Ok(());
    }
    Err(format!("{} is not an object's name; use lower-case letters, digits, '-' and '.'", quote(name)))
}

/// The name of another object, in a field where empty means absent.
pub fn optional(field: &str, name: Option<String>, faults: &mut Faults) -> Option<String> {
    name.filter(|name| !name.is_empty() && faults.check(field, object_name(name)).is_some())
}

/// The name of an object.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        object_name(&name).map(|()| Self(name))
    }
}

pub fn namespace(name: &str) -> Result<(), String> {
    if is_dns_label(name) {
        return Ok(());
    }
    Err(format!("{} is not a namespace; use at most {MAX_LABEL} lower-case letters, digits and '-'", quote(name)))
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, u8::is_ascii_alphabetic, b"-_.")
}

/// The key of a label or an annotation.
pub fn key(key: &str) -> Result<(), String> {
    match key.split_once('/') {
        Some((prefix, name)) if is_subdomain(prefix) && is_label_word(name) => Ok(()),
        None if is_label_word(key) => Ok(()),
        _ => Err(format!(
            "{} is not a valid key; use at most {MAX_LABEL} letters, digits, '-', '_' and '.', \
             after an optional prefix such as example.com/",
            quote(key)
        )),
    }
}

pub fn label_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_label_word(value) {
        return Ok(());
    }
    Err(format!(
        "{} is not a valid label value; use at most {MAX_LABEL} letters, digits, '-', '_' and '.', \
         with a letter or digit at each end",
        quote(value)
    ))
}

pub fn check_labels(field: &str, labels: &Map, faults: &mut Faults) {
    for (name, value) in labels {
        faults.check(entry_field(field, name), key(name).and_then(|()| label_value(value)));
    }
}

pub fn check_annotations(field: &str, annotations: &Map, faults: &mut Faults) {
    for name in annotations.keys() {
        // Unlike a label's, an annotation's prefix may have capitals.
        faults.check(entry_field(field, name), key(&name.to_ascii_lowercase()));
    }
}

/// The field of a map's entry, safe to print whatever the key holds.
pub fn entry_field(field: &str, key: &str) -> String {
    format!("{field}.{}", quote(key).trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_digest_is_the_start_of_sha256() {
        assert_eq!(digest("abc"), 0xba78_16bf_8f01_cfea);
        assert_eq!(hex_digest("abc"), "ba7816bf8f01");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn unique_labels_fit_and_differ_wherever_the_dash_falls(a in "[a-z]{1,30}", b in "[a-z]{1,30}", c in "[a-z]{1,32}") {
            let labels = [unique_label(&c, &format!("{a}-{b}")), unique_label(&format!("{b}-{c}"), &a)];
            prop_assert!(labels.iter().all(|label| service_name(label).is_ok()));
            prop_assert_ne!(&labels[0], &labels[1]);
        }

        #[test]
        fn shortened_names_fit_and_stay_apart(start in "[a-z][a-z-]{0,90}", a in "[a-m]", b in "[n-z]") {
            let a = shorten(&format!("{start}{a}"), MAX_LABEL);
            let b = shorten(&format!("{start}{b}"), MAX_LABEL);
            prop_assert!(is_dns_label(&a) && is_dns_label(&b));
            prop_assert_ne!(a, b);
        }
    }
}
