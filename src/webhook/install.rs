//! Refuses a change to Tollgate's own objects that would leave Sessions with nothing to end them.

use super::{Webhook, answer::Answer, review::Review};
use crate::{api::Kind, model::settings::Settings, runtime::Key};

/// What follows the install's name in those of the objects that Tollgate needs to run.
const SUFFIXES: [&str; 3] = ["", "-reconciler", "-uninstall"];

impl Webhook {
    /// For a deletion, or an update of the settings. Several installs can share a cluster, and each judges its own objects.
    pub(super) fn judge_install<'a>(&self, review: &'a Review<'_>) -> Answer<'a> {
        let Key { namespace: own_namespace, name: own_name } = &self.service;
        let has_our_name = review.requested_name.strip_prefix(&**own_name).is_some_and(|rest| SUFFIXES.contains(&rest));
        let is_here = *review.namespace == **own_namespace;
        let (count, scope) = match &*review.kind.kind {
            "Namespace" if *review.requested_name == **own_namespace => (self.caches.live_sessions(|_| true), "-A"),
            "Namespace" => (0, ""),
            _ if !has_our_name => (0, ""),
            "ConfigMap" => {
                let text = review.object.as_ref().filter(|_| is_here).and_then(|object| object.settings_text());
                let settings = text.and_then(|text| Settings::parse(text.as_bytes()).ok());
                let leaves = |proxy: &Key| {
                    let scope = settings.as_ref().map(|settings| settings.runtime.scope(Kind::Proxy));
                    scope.is_some_and(|scope| !scope.covers_name(&proxy.namespace, &proxy.name))
                };
                (self.caches.live_sessions(leaves), "-n NAMESPACE")
            }
            _ if is_here || review.namespace.is_empty() => (self.caches.live_sessions(|_| true), "-A"),
            "RoleBinding" => (self.caches.live_sessions(|proxy| *proxy.namespace == *review.namespace), "-n NAMESPACE"),
            _ => (0, ""),
        };
        if count == 0 {
            return Answer::allow(&review.uid, Vec::new());
        }
        let message = format!(
            "that would leave Sessions ({count}) that nothing could end; run `tollgate session end --all {scope}`, and try again once it has confirmed their end"
        );
        Answer::fail(&review.uid, 403, &message)
    }
}
