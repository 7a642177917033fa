//! Records what a Proxy's pods may serve from now on.

use std::{
    collections::HashSet,
    mem::take,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Changed, Delivery, NOT_ASKED, PublishedSession,
    pod::{Published, Wanted},
    serving,
    state::{PublishedRoute, RouteState},
};
use crate::model::{names::digest, session::SessionId, tunnel::Route};

/// How long a newer version may be held back while pods load the last one.
const MAX_HOLD: Duration = Duration::from_secs(1);

/// What a Proxy's pods may serve from now on.
pub struct Publication<'a> {
    /// What Envoy reports once it has loaded it. `None` if Tollgate does not keep the ConfigMap current.
    pub version: Option<&'a str>,
    /// `None` leaves the Tunnels alone.
    pub routes: Option<&'a [Route]>,
    /// How many of them the ConfigMap has room for.
    pub fitted: usize,
    /// Whether the port history says that a route's name had another route lately.
    pub was_redirected: &'a dyn Fn(&Route) -> bool,
    pub sessions: Vec<(SessionId, Arc<str>, SessionPlace)>,
    /// `Delivery::withdrawals` before the routes were read.
    pub withdrawals: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SessionPlace {
    Served,
    LeftOut,
    Ended,
}

impl Delivery {
    /// Gives the Tunnels and Sessions that are left out.
    pub fn publish(&mut self, publication: Publication<'_>, now: Instant) -> Changed {
        let Publication { version, routes, fitted, sessions, withdrawals, .. } = &publication;
        let clusters = Vec::from_iter(routes.unwrap_or_default().iter().map(|route| digest(route.cluster())));
        let served = sessions.iter().filter(|(.., place)| *place == SessionPlace::Served);
        let mut wanted = Wanted {
            version: version.map(String::from),
            clusters: routes.map(|_| clusters.iter().take(*fitted).copied().collect()),
            sessions: served.map(|(id, ..)| digest(id.as_str())).collect(),
            ..self.wanted
        };
        let is_first = self.published_at.is_none();
        let old = &self.wanted;
        let is_new = is_first
            || (&old.version, &old.clusters, &old.sessions) != (&wanted.version, &wanted.clusters, &wanted.sessions);
        wanted.revision += u64::from(is_new);
        let published = Published { revision: wanted.revision, at: now };
        let lacks = |old: &HashSet<u64>, new: &HashSet<u64>| !old.is_subset(new);
        if lacks(&old.sessions, &wanted.sessions)
            || old.clusters.iter().zip(&wanted.clusters).any(|(old, new)| lacks(old, new))
        {
            wanted.withdrawn = Some(now);
        }
        self.wanted = wanted;
        self.published_withdrawals = *withdrawals;
        let tunnels = self.track_routes(&publication, &clusters, is_first, published);
        let sessions = self.track_sessions(publication.sessions, published);
        if is_new {
            (self.published_at, self.nudge_refusal) = (Some(now), None);
            (self.is_settled, self.are_pods_listed) = (false, false);
            self.pods.values_mut().for_each(|pod| pod.note_published(&self.wanted, now));
        }
        Changed { tunnels, sessions, ..Changed::default() }
    }

    /// Gives the routes that are newly left out.
    fn track_routes(
        &mut self,
        new: &Publication<'_>,
        clusters: &[u64],
        is_inherited: bool,
        published: Published,
    ) -> Vec<Arc<str>> {
        let (mut routes, mut left_out) = (Vec::new(), Vec::new());
        let mut before = take(&mut self.routes);
        for (index, (route, &cluster)) in new.routes.unwrap_or_default().iter().zip(clusters).enumerate() {
            let fits = index < new.fitted;
            let tracked = match before.remove(&route.name) {
                Some(old)
                    if old.route.is_same(route)
                        && old.cluster == cluster
                        && fits == (old.state != RouteState::LeftOut) =>
                {
                    old.dialling(route, published.at)
                }
                old => {
                    left_out.extend((!fits).then(|| route.name.clone()));
                    let replaces_another = old.map_or_else(
                        || (new.was_redirected)(route),
                        |old| old.replaces_another || old.cluster != cluster,
                    );
                    self.wanted.withdrawn = self.wanted.withdrawn.max(replaces_another.then_some(published.at));
                    let state = if fits { RouteState::Unknown } else { RouteState::LeftOut };
                    let route = route.clone();
                    PublishedRoute { route, cluster, published, confirmed: None, is_inherited, replaces_another, state }
                }
            };
            self.removed.remove(&route.name);
            routes.push((route.name.clone(), tracked));
        }
        // Collected, the tree takes about half the memory.
        self.routes = routes.into_iter().collect();
        self.removed.extend(before.into_keys().map(|name| (name, (published, NOT_ASKED.into()))));
        left_out
    }

    /// Gives the Sessions that are left out.
    fn track_sessions(
        &mut self,
        sessions: Vec<(SessionId, Arc<str>, SessionPlace)>,
        published: Published,
    ) -> Vec<Arc<str>> {
        let mut before = take(&mut self.sessions);
        for (id, name, place) in sessions {
            let session = before.remove(&id).filter(|old| old.place == place).unwrap_or_else(|| {
                if place == SessionPlace::Ended {
                    (self.wanted.withdrawn, self.are_pods_listed) = (Some(published.at), false);
                }
                let state = if place == SessionPlace::LeftOut { RouteState::LeftOut } else { RouteState::Unknown };
                PublishedSession { name, place, published, state, objections: None }
            });
            self.sessions.insert(id, session);
        }
        let left_out = self.sessions.values().filter(|session| session.place == SessionPlace::LeftOut);
        left_out.map(|session| session.name.clone()).collect()
    }

    /// Whether to hold back a newer version. It gathers a burst of changes into few writes,
    /// and keeps a steady stream of them from outrunning every confirmation.
    pub fn is_busy(&self, now: Instant) -> bool {
        let size = Duration::from_millis(self.routes.len() as u64);
        let is_loading = !self.is_outdated() && serving(&self.pods).iter().any(|pod| pod.is_behind(&self.wanted));
        self.published_at.is_some_and(|at| now < at + if is_loading { MAX_HOLD + 2 * size } else { size.min(MAX_HOLD) })
    }
}
