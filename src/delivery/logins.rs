//! What the sidecars of a Proxy's pods say of its Tunnels' logins.

use std::{collections::HashMap, sync::Arc};

use super::{Delivery, serving};
use crate::model::{
    sign_in::{LoginReport, LoginReports},
    tunnel::Route,
};

/// By the pod's uid.
pub(super) type Logins = HashMap<Arc<str>, LoginReports>;

impl Delivery {
    /// Gives the Tunnels of which something else is said now.
    pub fn note_logins(&mut self, answers: Logins) -> Vec<Arc<str>> {
        let before = self.logins.clone();
        self.logins.extend(answers);
        let serving = serving(&self.pods);
        self.logins.retain(|uid, _| serving.iter().any(|pod| pod.facts.uid == *uid));
        let signing_in = self.routes.iter().filter(|(_, tracked)| tracked.route.tunnel.postgres.is_some());
        signing_in.filter(|_| self.logins != before).map(|(name, _)| name.clone()).collect()
    }

    /// The worst report. `None` while a pod that answers has yet to try the login.
    pub fn login(&self, route: &Route) -> Option<LoginReport> {
        let revision = route.cluster_prefix();
        let pods = serving(&self.pods).into_iter().filter(|pod| pod.silence.is_none());
        let of = |uid| self.logins.get(uid)?.get(&*route.name).filter(|report| report.revision == revision);
        let reports: Option<Vec<_>> = pods.map(|pod| of(&pod.facts.uid)).collect();
        reports?.into_iter().max_by_key(|report| &report.problem).cloned()
    }
}
