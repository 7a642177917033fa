//! How much memory the caches together keep for each namespace.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

/// Admission holds a namespace to its budget, but sees neither pods nor Services, nor edits to children.
/// The caches keep up to this many budgets.
const BUDGETS_KEPT: usize = 2;

pub struct Usage {
    budget: Box<dyn Fn() -> usize + Send + Sync>,
    by_namespace: Mutex<HashMap<Box<str>, usize>>,
}

/// Counts for as long as it lives.
pub struct Reservation {
    usage: Arc<Usage>,
    namespace: Box<str>,
    bytes: usize,
}

impl Usage {
    pub fn new(budget: impl Fn() -> usize + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { budget: Box::new(budget), by_namespace: Mutex::default() })
    }

    pub fn of(&self, namespace: &str) -> usize {
        self.by_namespace.lock().get(namespace).copied().unwrap_or(0)
    }

    pub fn reserve(self: &Arc<Self>, namespace: &str, bytes: usize) -> Reservation {
        self.replace(namespace, 0, bytes);
        Reservation { usage: self.clone(), namespace: namespace.into(), bytes }
    }

    /// Objects of the whole cluster are no tenant's.
    pub(super) fn is_past_limit(&self, namespace: &str) -> bool {
        !namespace.is_empty() && self.of(namespace) > (self.budget)().saturating_mul(BUDGETS_KEPT)
    }

    pub(super) fn is_within_budget(&self, namespace: &str) -> bool {
        self.of(namespace) <= (self.budget)()
    }

    pub(super) fn replace(&self, namespace: &str, old_bytes: usize, new_bytes: usize) {
        let mut all = self.by_namespace.lock();
        let (name, total) = all.remove_entry(namespace).unwrap_or_else(|| (namespace.into(), 0));
        let total = (total + new_bytes).saturating_sub(old_bytes);
        all.extend((total > 0).then_some((name, total)));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.usage.replace(&self.namespace, self.bytes, 0);
    }
}
