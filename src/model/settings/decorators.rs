use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{Kind, Map, keys},
    model::{fault::quote, names, policy::rule::NamespacePattern, selector::LabelSelector},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Decorators {
    /// Give functions the labels and annotations that OpenShift's console shows. Defaults to false.
    pub openshift: bool,
    /// Give functions the annotations that ask for a Dapr sidecar. Defaults to false.
    pub dapr: bool,
    /// Applied in order, after the built-in decorators. A later rule overrides an earlier one,
    /// unless only the earlier one is enforced.
    pub rules: Vec<DecoratorRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DecoratorRule {
    /// The objects that the rule applies to. Defaults to all.
    #[serde(rename = "match")]
    pub filter: Filter,
    /// Labels to set. A value is text, in which `${name}` and `${namespace}` are filled in,
    /// or `{fromNamespaceLabel: KEY}`.
    pub labels: BTreeMap<Key, LabelSource>,
    /// Annotations to set, with values as for `labels`.
    pub annotations: BTreeMap<Key, Source>,
    /// Overwrite a value that the user set. Defaults to false.
    pub enforce: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Kinds, such as `Tunnel`.
    pub kinds: Vec<Kind>,
    /// Namespaces, in which `*` stands for any characters.
    pub namespaces: Vec<NamespacePattern>,
    /// A label selector in kubectl's syntax. It sees the labels that earlier rules added.
    pub labels: Option<LabelSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Key(pub String);

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        if keys::is_reserved(&key) {
            return Err(format!("{} is reserved for Tollgate; use a prefix of your own", quote(&key)));
        }
        names::key(&key).map(|()| Self(key))
    }
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
pub enum Source {
    Template(String),
    NamespaceLabel(String),
}

impl Source {
    /// `None` if the namespace lacks the label, or the name is needed and not generated yet.
    pub fn value(&self, name: Option<&str>, namespace: &str, namespace_labels: &Map) -> Option<String> {
        match self {
            Self::NamespaceLabel(key) => namespace_labels.get(key).cloned(),
            Self::Template(text) if text.contains("${name}") => {
                Some(text.replace("${namespace}", namespace).replace("${name}", name?))
            }
            Self::Template(text) => Some(text.replace("${namespace}", namespace)),
        }
    }

    fn sample(&self) -> String {
        self.value(Some("x"), "x", &Map::new()).unwrap_or_default()
    }
}

impl TryFrom<Value> for Source {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let source = match (&value, value["fromNamespaceLabel"].as_str()) {
            (Value::String(text), _) => Self::Template(text.clone()),
            (Value::Object(fields), Some(key)) if fields.len() == 1 => {
                names::key(key).map(|()| Self::NamespaceLabel(key.into()))?
            }
            _ => return Err("must be text (put numbers and booleans in quotes) or {fromNamespaceLabel: KEY}".into()),
        };
        if source.sample().contains("${") {
            return Err("has an unknown placeholder; use ${name} or ${namespace}".into());
        }
        Ok(source)
    }
}

/// A source whose values are fit for a label.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Source")]
pub struct LabelSource(pub Source);

impl TryFrom<Source> for LabelSource {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        names::label_value(&source.sample()).map(|()| Self(source))
    }
}
