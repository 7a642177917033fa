//! Label and field selectors in kubectl's syntax. The API server applies them to watches; admission applies them here.

use kube::core::{Expression, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{fault::quote, names};
use crate::api::Map;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct LabelSelector(#[schemars(with = "String")] Selector);

impl LabelSelector {
    pub fn matches(&self, labels: &Map) -> bool {
        self.0.matches(labels)
    }

    pub fn query(&self) -> String {
        self.0.to_string()
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let expressions: Option<Selector> = terms.map(expression).collect();
        expressions.map(Self).ok_or_else(|| {
            format!("{} is not a label selector; write one like team=a,tier in (web,db),!legacy", quote(&text))
        })
    }
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| names::key(text.trim()).ok().map(|()| text.trim().to_string());
    let value = |text: &str| names::label_value(text.trim()).ok().map(|()| text.trim().to_string());
    if let Some((head, set)) = term.trim().strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().split_once(' ').map(|(name, operator)| (name, operator.trim()))? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(match (comparison(term), term.trim().strip_prefix('!')) {
        (Some((name, true, wanted)), _) => Expression::Equal(key(name)?, value(wanted)?),
        (Some((name, false, unwanted)), _) => Expression::NotEqual(key(name)?, value(unwanted)?),
        (None, Some(name)) => Expression::DoesNotExist(key(name)?),
        (None, None) => Expression::Exists(key(term)?),
    })
}

/// The two sides of `a=b`, `a==b` or `a!=b`, and whether they must be equal.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    [("!=", false), ("==", true), ("=", true)]
        .into_iter()
        .find_map(|(operator, equal)| term.split_once(operator).map(|(left, right)| (left.trim(), equal, right.trim())))
}

/// A selector on the two fields that every custom resource offers.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct FieldSelector(Vec<(String, bool, String)>);

impl FieldSelector {
    pub fn matches(&self, namespace: &str, name: &str) -> bool {
        self.0
            .iter()
            .all(|(field, equal, value)| (value == if field == "metadata.name" { name } else { namespace }) == *equal)
    }

    pub fn query(&self) -> String {
        let terms =
            self.0.iter().map(|(field, equal, value)| format!("{field}{}{value}", if *equal { "=" } else { "!=" }));
        terms.collect::<Vec<_>>().join(",")
    }
}

impl TryFrom<String> for FieldSelector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let terms = text.split(',').map(|term| match comparison(term)? {
            (field @ ("metadata.name" | "metadata.namespace"), equal, value) if names::is_subdomain(value) => {
                Some((field.into(), equal, value.into()))
            }
            _ => None,
        });
        terms.collect::<Option<_>>().map(Self).ok_or_else(|| {
            format!(
                "{} is not a field selector; compare metadata.name or metadata.namespace with = or !=",
                quote(&text)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn label_selectors_follow_kubectl() {
        let labels = Map::from([("team".into(), "a".into()), ("tier".into(), "db".into())]);
        for (text, matches) in [
            ("team=a", true),
            ("team == a, tier in (web, db), !legacy", true),
            ("team!=a", false),
            ("other!=a,team", true),
            ("tier notin (db)", false),
        ] {
            assert_eq!(LabelSelector::try_from(text.to_string()).unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn field_selectors_compare_name_and_namespace() {
        let selector = FieldSelector::try_from("metadata.namespace!=prod, metadata.name==db".to_string()).unwrap();
        assert_eq!(selector.query(), "metadata.namespace!=prod,metadata.name=db");
        assert_eq!(
            [("dev", "db"), ("prod", "db"), ("dev", "x")].map(|(a, b)| selector.matches(a, b)),
            [true, false, false]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_query_means_what_was_typed(text in "(a|b|=|!|,| in |\\(|\\)| |é){0,8}") {
            if let Ok(selector) = LabelSelector::try_from(text) {
                prop_assert_eq!(LabelSelector::try_from(selector.query()), Ok(selector));
            }
        }
    }
}
