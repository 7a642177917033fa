//! A work queue that is fair between namespaces, and never hands one object to two workers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{Gauge, Histogram};
use tokio::{sync::Notify, time::Instant};

use super::Key;
use crate::model::settings::runtime::{Split, Tuning};

pub struct Queue {
    tuning: Tuning,
    state: Mutex<State>,
    wake: Notify,
    depth: Gauge,
    wait: Histogram,
}

/// What can hold every object at once is a tree, which gives its memory back.
#[derive(Default)]
struct State {
    lanes: HashMap<Arc<str>, VecDeque<Key>>,
    /// The lanes that have work, in the order of their turns.
    turns: VecDeque<Arc<str>>,
    /// Since when each key has waited. One that is also active joins its lane when it is done.
    waiting: BTreeMap<Key, Instant>,
    active: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    due: BTreeMap<Key, Instant>,
    failures: HashMap<Key, u32>,
    /// When the rate limit will have been paid for everything handed out so far.
    paid_until: Option<Instant>,
}

impl Queue {
    pub fn new(tuning: Tuning, depth: Gauge, wait: Histogram) -> Self {
        Self { tuning, state: Mutex::default(), wake: Notify::new(), depth, wait }
    }

    pub fn add(&self, key: Key) {
        self.enqueue(&mut self.state.lock(), key);
        self.wake.notify_one();
    }

    pub fn add_all(&self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.add(key));
    }

    /// A key has one timer, the earliest asked for. Working on it cancels that.
    pub fn add_after(&self, key: Key, delay: Duration) {
        let mut state = self.state.lock();
        let at = Instant::now() + delay;
        if state.due.get(&key).is_none_or(|due| at < *due) {
            state.cancel_timer(&key);
            state.due.insert(key.clone(), at);
            state.timers.insert((at, key));
            self.wake.notify_one();
        }
    }

    /// The next key to work on. It stays active until `succeeded` or `failed`. One task may call this at a time.
    pub(super) async fn next(&self) -> Key {
        let allowed_at = self.state.lock().spend(self.tuning.rate_limit.get());
        if let Some(at) = allowed_at {
            tokio::time::sleep_until(at).await;
        }
        loop {
            match self.pop() {
                Ok(key) => return key,
                Err(Some(timer)) => drop(tokio::time::timeout_at(timer, self.wake.notified()).await),
                Err(None) => self.wake.notified().await,
            }
        }
    }

    pub(super) fn succeeded(&self, key: &Key) {
        self.state.lock().failures.remove(key);
        self.release(key);
    }

    pub(super) fn failed(&self, key: &Key) {
        let failures = *self.state.lock().failures.entry(key.clone()).and_modify(|count| *count += 1).or_insert(0);
        let backoff = self.tuning.min_backoff.0.saturating_mul(2u32.saturating_pow(failures));
        self.add_after(key.clone(), backoff.min(self.tuning.max_backoff.0));
        self.release(key);
    }

    fn release(&self, key: &Key) {
        let mut state = self.state.lock();
        state.active.remove(key);
        if state.waiting.contains_key(key) {
            state.join_lane(key.clone(), self.tuning.split_by);
            self.wake.notify_one();
        }
    }

    fn enqueue(&self, state: &mut State, key: Key) {
        if state.waiting.contains_key(&key) {
            return;
        }
        state.waiting.insert(key.clone(), Instant::now());
        self.depth.set(state.waiting.len() as f64);
        if !state.active.contains(&key) {
            state.join_lane(key, self.tuning.split_by);
        }
    }

    /// A key, or else when the next timer is due.
    fn pop(&self) -> Result<Key, Option<Instant>> {
        let mut state = self.state.lock();
        let now = Instant::now();
        while let Some((_, key)) = state.timers.first().filter(|(at, _)| *at <= now).cloned() {
            state.cancel_timer(&key);
            self.enqueue(&mut state, key);
        }
        let key = state.take_turn().ok_or_else(|| state.timers.first().map(|(at, _)| *at))?;
        if let Some(since) = state.waiting.remove(&key) {
            self.wait.observe((now - since).as_secs_f64());
        }
        self.depth.set(state.waiting.len() as f64);
        state.cancel_timer(&key);
        state.active.insert(key.clone());
        Ok(key)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.depth.set(0.0);
    }
}

impl State {
    fn join_lane(&mut self, key: Key, split: Split) {
        let name = if split == Split::Namespace { key.namespace.clone() } else { Arc::default() };
        let lane = self.lanes.entry(name.clone()).or_default();
        if lane.is_empty() {
            self.turns.push_back(name);
        }
        lane.push_back(key);
    }

    fn take_turn(&mut self) -> Option<Key> {
        let name = self.turns.pop_front()?;
        let lane = self.lanes.get_mut(&name)?;
        let key = lane.pop_front();
        if lane.is_empty() {
            self.lanes.remove(&name);
        } else {
            self.turns.push_back(name);
        }
        key
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.due.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }

    /// Books one reconcile, and says until when to wait if more than a second's worth is owed.
    fn spend(&mut self, per_second: u32) -> Option<Instant> {
        let now = Instant::now();
        let second = Duration::from_secs(1);
        let paid_until =
            *self.paid_until.insert(self.paid_until.map_or(now, |paid| paid.max(now)) + second / per_second);
        (paid_until > now + second).then(|| paid_until - second)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use prometheus::HistogramOpts;

    use super::*;

    fn queue(tuning: &str) -> Queue {
        let tuning = serde_json::from_value(crate::testing::value(tuning)).unwrap();
        Queue::new(tuning, Gauge::new("d", "d").unwrap(), Histogram::with_opts(HistogramOpts::new("w", "w")).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_namespace_does_not_delay_another() {
        for (tuning, place) in [("{}", 1), ("splitBy: none", 1000)] {
            let queue = queue(tuning);
            queue.add_all((0..1000).map(|index| Key::new("busy", &index.to_string())));
            queue.add(Key::new("quiet", "db"));
            let mut before = 0;
            while &*queue.next().await.namespace == "busy" {
                before += 1;
            }
            assert_eq!(before, place);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn changes_to_an_active_object_make_one_more_pass_after_it() {
        let queue = queue("{}");
        let key = Key::new("a", "b");
        queue.add(key.clone());
        queue.next().await;
        queue.add_all([key.clone(), key.clone()]);
        assert_eq!(queue.next().now_or_never(), None);
        queue.succeeded(&key);
        assert_eq!(queue.next().await, key);
        queue.succeeded(&key);
        assert_eq!(queue.next().now_or_never(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_doubles_to_its_ceiling_and_success_resets_it() {
        let queue = queue("{minBackoff: 1s, maxBackoff: 5s}");
        let key = Key::new("a", "b");
        let mut waits = Vec::new();
        for attempt in 0..6 {
            if attempt == 5 {
                queue.succeeded(&key);
            }
            let start = Instant::now();
            queue.failed(&key);
            queue.next().await;
            waits.push(start.elapsed().as_secs());
        }
        assert_eq!(waits, [1, 2, 4, 5, 5, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_timer_wins() {
        let queue = queue("{}");
        let start = Instant::now();
        [9, 3, 6].into_iter().for_each(|seconds| queue.add_after(Key::new("a", "b"), Duration::from_secs(seconds)));
        queue.next().await;
        assert_eq!(start.elapsed().as_secs(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_limit_allows_one_burst() {
        let queue = queue("rateLimit: 10");
        let start = Instant::now();
        queue.add_all((0..30).map(|index| Key::new("a", &index.to_string())));
        for _ in 0..30 {
            queue.next().await;
        }
        assert_eq!(start.elapsed().as_secs(), 2);
    }
}
