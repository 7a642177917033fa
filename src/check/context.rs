//! What the objects of one group know of those around them.
//!
//! Two overlays may be meant for different clusters, so neither's Services, Tunnels or Functions count for the other.
//! A Proxy or a Namespace is often in a base, so one that the input declares once counts for every group.

use std::collections::HashMap;

use super::{input::Manifest, server};
use crate::{
    admission::offline::Offline,
    api::Kind,
    model::{settings::Settings, tunnel::proxy_name},
};

/// By kind, namespace and name. `None` if it is declared more than once.
pub struct Shared<'a>(HashMap<(&'a str, Option<&'a str>, &'a str), Option<&'a Manifest>>);

impl<'a> Shared<'a> {
    pub fn new(manifests: &'a [Manifest]) -> Self {
        let mut shared = HashMap::new();
        for manifest in manifests {
            let [kind, name] = [&manifest.value["kind"], &manifest.value["metadata"]["name"]]
                .map(|text| text.as_str().unwrap_or_default());
            let namespace =
                Some(manifest.namespace.as_str()).filter(|_| !manifest.has_no_namespace && kind != "Namespace");
            if ["Proxy", "Namespace"].contains(&kind) {
                shared.entry((kind, namespace, name)).and_modify(|only| *only = None).or_insert(Some(manifest));
            }
        }
        Self(shared)
    }

    /// Apply order is arbitrary, so Proxies, Namespaces and Services count wherever they stand.
    pub fn neighbours(&self, group: &[Manifest], settings: &Settings) -> Offline {
        let mut neighbours = Offline::default();
        let mut needed = HashMap::new();
        for manifest in group {
            let namespace = manifest.namespace.as_str();
            let proxy = proxy_name(&manifest.value["spec"]);
            for key in [("Namespace", None, namespace), ("Proxy", Some(namespace), proxy), ("Proxy", None, proxy)] {
                let found = self.0.get(&key).copied().flatten().filter(|found| found.group != manifest.group);
                if let Some(found) = found {
                    needed.entry((key.0, namespace, key.2)).or_insert(found);
                }
            }
        }
        // The group's own come last, and so win.
        let own = group.iter().map(|manifest| (manifest.namespace.as_str(), manifest));
        for (namespace, manifest) in needed.into_iter().map(|((_, namespace, _), found)| (namespace, found)).chain(own)
        {
            add(&mut neighbours, namespace, manifest, settings);
        }
        neighbours
    }
}

fn add(neighbours: &mut Offline, namespace: &str, manifest: &Manifest, settings: &Settings) {
    let value = &manifest.value;
    let name = value["metadata"]["name"].as_str().unwrap_or_default();
    match (value["apiVersion"].as_str(), value["kind"].as_str()) {
        (Some("v1"), Some("Namespace")) => {
            neighbours.add_namespace(name, manifest.object().metadata.labels.unwrap_or_default())
        }
        (Some("v1"), Some("Service")) if !server::is_a_child(value) => neighbours.add_service(namespace, name),
        _ if server::kind(value) == Ok(Some(Kind::Proxy)) => {
            neighbours.add_proxy(namespace, &manifest.object(), settings.runtime.scope(Kind::Proxy))
        }
        _ => {}
    }
}
