//! The ordered chain of decorators, which adds labels and annotations and records what it added.

use std::collections::BTreeSet;

use super::platforms;
use crate::{
    api::{Kind, Map, Object, keys},
    model::{
        decoration::{Decoration, RuleDetails},
        names,
        policy::rule::NamespacePattern,
        settings::{
            Settings,
            decorators::{DecoratorRule, Source},
        },
        tunnel::proxy_name,
    },
};

pub struct Chain<'a> {
    kind: Kind,
    namespace: &'a str,
    namespace_labels: &'a Map,
    settings: &'a Settings,
    /// Whether Tollgate manages the object.
    ours: bool,
}

/// The labels, or the annotations, of an object that is going through the chain.
#[derive(Default)]
struct Side {
    /// What the user and other tools set.
    theirs: Map,
    /// Each key that a decorator spoke for, with the value that won.
    decided: Map,
    /// The keys of `decided` that a later offer may not change.
    enforced: BTreeSet<String>,
    /// The offers that lost to one of theirs.
    overridden: Map,
    /// Whether an enforced key displaced one of theirs.
    displaced: bool,
}

impl Side {
    /// A recorded key whose value has since been changed is the user's.
    fn new(present: Option<Map>, recorded: &Map) -> Self {
        let mut theirs = present.unwrap_or_default();
        theirs.retain(|key, value| recorded.get(key) != Some(value));
        Self { theirs, ..Self::default() }
    }

    fn offer(&mut self, key: &str, value: String) {
        if self.enforced.contains(key) {
            return;
        }
        match self.theirs.get(key) {
            Some(theirs) => {
                self.decided.insert(key.into(), theirs.clone());
                self.overridden.insert(key.into(), value)
            }
            None => self.decided.insert(key.into(), value),
        };
    }

    fn enforce(&mut self, key: &str, value: String) {
        if self.theirs.get(key).is_some_and(|theirs| *theirs != value) {
            self.theirs.remove(key);
            self.displaced = true;
        }
        self.decided.insert(key.into(), value);
        self.overridden.remove(key);
        self.enforced.insert(key.into());
    }

    fn added(&self) -> Map {
        let added = self.decided.iter().filter(|(key, _)| !self.theirs.contains_key(*key));
        added.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn all(&self) -> Map {
        self.theirs.clone().into_iter().chain(self.decided.clone()).collect()
    }
}

impl<'a> Chain<'a> {
    pub fn new(kind: Kind, namespace: &'a str, namespace_labels: &'a Map, settings: &'a Settings) -> Self {
        Self { kind, namespace, namespace_labels, settings, ours: true }
    }

    /// Leaves out the standard labels, which would say that Tollgate manages the object.
    pub fn for_foreign(self) -> Self {
        Self { ours: false, ..self }
    }

    /// Decorates `object`, and returns what its children should carry.
    pub fn run(&self, object: &mut Object) -> Decoration {
        let metadata = &mut object.metadata;
        let record = metadata.annotations.as_mut().and_then(|annotations| annotations.remove(keys::DECORATED));
        let mut recorded: Decoration = record.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        // A forged record must not be able to remove the creator or the transit port.
        recorded.annotations.retain(|key, _| !keys::is_reserved(key));
        let mut labels = Side::new(metadata.labels.take(), &recorded.labels);
        let mut annotations = Side::new(metadata.annotations.take(), &recorded.annotations);

        // An earlier rule may have matched a label that a later one then displaced. Starting again
        // without it gives the result that the next admission would, so the chain is idempotent.
        loop {
            if self.ours {
                self.standard(object, &mut labels, &mut annotations);
            }
            self.platforms(object, &mut labels, &mut annotations);
            for rule in &self.settings.decorators.rules {
                self.apply(rule, object.metadata.name(), &mut labels, &mut annotations);
            }
            if !labels.displaced && !annotations.displaced {
                break;
            }
            labels = Side { theirs: labels.theirs, ..Side::default() };
            annotations = Side { theirs: annotations.theirs, ..Side::default() };
        }

        let added = Decoration { labels: labels.added(), annotations: annotations.added(), ..Decoration::default() };
        let record = serde_json::to_string(&added).ok().filter(|_| added != Decoration::default());
        labels.theirs.extend(added.labels);
        annotations.theirs.extend(added.annotations);
        object.metadata.labels = Some(labels.theirs);
        object.metadata.annotations = Some(annotations.theirs);
        object.metadata.set_annotation(keys::DECORATED, record);
        Decoration {
            labels: labels.decided,
            annotations: annotations.decided,
            label_rules: RuleDetails { enforced: labels.enforced, overridden: labels.overridden },
            annotation_rules: RuleDetails { enforced: annotations.enforced, overridden: annotations.overridden },
        }
    }

    fn standard(&self, object: &Object, labels: &mut Side, annotations: &mut Side) {
        if let Some(name) = object.metadata.name() {
            labels.offer(keys::APP_NAME, names::shorten(name, names::MAX_LABEL));
        }
        labels.offer(keys::APP_COMPONENT, self.kind.name().to_ascii_lowercase());
        labels.offer(keys::APP_MANAGED_BY, "tollgate".into());
        let proxy = proxy_name(&object.spec);
        if self.kind == Kind::Tunnel && names::label_value(proxy).is_ok() {
            labels.enforce(keys::PROXY, proxy.into());
        }
        if let Some(creator) = annotations.theirs.get(keys::CREATED_BY) {
            annotations.offer(keys::CREATED_BY, creator.clone());
        }
    }

    fn platforms(&self, object: &Object, labels: &mut Side, annotations: &mut Side) {
        let Some(name) = object.metadata.name().filter(|_| self.kind == Kind::Function) else { return };
        let name = &names::shorten(name, names::MAX_LABEL);
        let decorators = &self.settings.decorators;
        let (for_labels, mut for_annotations) =
            if decorators.openshift { platforms::openshift(name, &object.spec) } else { Default::default() };
        if decorators.dapr {
            for_annotations.extend(platforms::dapr(name, &object.spec));
        }
        for_labels.into_iter().for_each(|(key, value)| labels.offer(key, value));
        for_annotations.into_iter().for_each(|(key, value)| annotations.offer(key, value));
    }

    fn apply(&self, rule: &DecoratorRule, name: Option<&str>, labels: &mut Side, annotations: &mut Side) {
        let filter = &rule.filter;
        let matches = (filter.kinds.is_empty() || filter.kinds.contains(&self.kind))
            && NamespacePattern::any_or_none(&filter.namespaces, self.namespace)
            && filter.labels.as_ref().is_none_or(|selector| selector.matches(&labels.all()));
        if !matches {
            return;
        }
        let set = if rule.enforce { Side::enforce } else { Side::offer };
        let value = |source: &Source| source.value(name, self.namespace, self.namespace_labels);
        for (key, source) in &rule.labels {
            // A NodePool has no namespace, which can leave a template with a dot at its end.
            let value = value(&source.0).map(|value| names::shorten(&value, names::MAX_LABEL));
            if let Some(value) = value.filter(|value| names::label_value(value).is_ok()) {
                set(labels, &key.0, value);
            }
        }
        for (key, source) in &rule.annotations {
            if let Some(value) = value(source) {
                set(annotations, &key.0, value);
            }
        }
    }
}
