//! One watched, indexed copy of a kind, shared by the webhook and every reconciler.

mod list_watch;
mod state;
mod store;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use kube::api::ApiResource;
use parking_lot::{Mutex, RwLock};

pub use self::{
    list_watch::SILENCE_LIMIT,
    state::State,
    store::{Index, Record},
    usage::{Reservation, Usage},
};
use self::{
    state::NamespaceWatch,
    store::{Store, Versioned},
};
use super::{Key, raw::RawObject};

/// How long a worker waits for its own write to come back through the watch.
const MAX_LAG: Duration = Duration::from_secs(5);

const PAST_LIMIT: &str = "this namespace's objects take more than twice policy.maxMemoryPerNamespace; delete some";

/// The objects that a cache holds.
#[derive(Clone, Default)]
pub struct Selection {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether another project serves the kind, so that it can break while the API server is well.
    pub is_optional: bool,
    /// Where the records' memory is counted and limited.
    pub usage: Option<Arc<Usage>>,
}

impl Selection {
    pub fn named(namespace: Option<&str>, name: &str) -> Self {
        let namespaces = namespace.map(String::from).into_iter().collect();
        Self { namespaces, fields: Some(format!("metadata.name={name}")), ..Self::default() }
    }
}

/// Makes an object's record, or gives `None` to leave it out. It cannot fail, so no object can stop a watch.
type Reader<T> = dyn Fn(&RawObject<'_>) -> Option<T> + Send + Sync;
type Listener<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

/// A listener is called until this is dropped.
pub type Subscription = Box<dyn Send + Sync>;

struct LeftOut;

/// A list as far as it has been read.
struct List<T> {
    records: BTreeMap<Key, Versioned<T>>,
    incomplete: BTreeSet<Arc<str>>,
    /// The new records count before they are stored.
    reservations: Vec<Reservation>,
}

impl<T> List<T> {
    fn new() -> Self {
        Self { records: BTreeMap::new(), incomplete: BTreeSet::new(), reservations: Vec::new() }
    }
}

pub struct Cache<T> {
    pub resource: ApiResource,
    selection: Selection,
    reader: Box<Reader<T>>,
    /// Sorted by namespace.
    watches: Vec<NamespaceWatch>,
    store: RwLock<Store<T>>,
    /// The namespaces of which an object was left out, for lack of memory.
    incomplete: Mutex<BTreeSet<Arc<str>>>,
    listeners: Mutex<Vec<Weak<Listener<T>>>>,
    state_changes: tokio::sync::watch::Sender<()>,
}

impl<T: Record> Cache<T> {
    pub fn new(
        resource: ApiResource,
        mut selection: Selection,
        reader: impl Fn(&RawObject<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        selection.namespaces.sort();
        selection.namespaces.dedup();
        let watches = match &selection.namespaces[..] {
            [] => vec![NamespaceWatch::new(None)],
            listed => listed.iter().cloned().map(Some).map(NamespaceWatch::new).collect(),
        };
        Arc::new(Self {
            resource,
            selection,
            reader: Box::new(reader),
            watches,
            store: RwLock::new(Store::new()),
            incomplete: Mutex::default(),
            listeners: Mutex::default(),
            state_changes: Default::default(),
        })
    }

    /// The resource as kubectl names it, such as `httproutes.gateway.networking.k8s.io`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group).trim_end_matches('.').into()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.get_in(&key.namespace, &key.name)
    }

    pub fn get_in(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.store.read().get(namespace, name).map(|(_, record)| record.clone())
    }

    pub fn find(&self, index: Index) -> Vec<Arc<T>> {
        self.store.read().index.get(&index).map_or_else(Vec::new, |found| found.to_vec())
    }

    pub fn find_one(&self, index: Index, wanted: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        self.store.read().index.get(&index)?.iter().find(|record| wanted(record)).cloned()
    }

    pub fn count(&self, index: Index) -> usize {
        self.store.read().index.get(&index).map_or(0, |found| found.len())
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.store.read().all().cloned().collect()
    }

    /// The keys in `namespace`, or in all.
    pub fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        self.store.read().keys(namespace)
    }

    /// Calls `listener` after each change, with the old record and the new.
    pub fn subscribe(&self, listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static) -> Subscription {
        let listener: Arc<Listener<T>> = Arc::new(listener);
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Box::new(listener)
    }

    fn watch(&self, namespace: &str) -> Option<&NamespaceWatch> {
        let found =
            self.watches.binary_search_by(|watch| watch.namespace.as_deref().unwrap_or(namespace).cmp(namespace));
        self.watches.get(found.ok()?)
    }

    /// How far the cache can be trusted about `namespace`. One that is not watched is empty.
    pub fn state(&self, namespace: &str) -> State {
        if self.incomplete.lock().contains(namespace) {
            return State::Failed(PAST_LIMIT.into());
        }
        self.watch(namespace).map_or(State::Loaded, NamespaceWatch::state)
    }

    pub fn is_loading(&self) -> bool {
        self.watches.iter().any(|watch| watch.state() == State::Loading)
    }

    /// Whether it holds every object that it selects, in each namespace that `exists`.
    pub fn is_complete(&self, exists: impl Fn(&str) -> bool) -> bool {
        let mut watches = self.watches.iter().filter(|watch| watch.namespace.as_deref().is_none_or(&exists));
        self.incomplete.lock().is_empty()
            && watches.all(|watch| matches!(watch.state(), State::Loaded | State::Missing))
    }

    /// Whether each watch has had an answer that a restart would not change: a list, that the
    /// kind is not installed, or that its one namespace is forbidden.
    pub fn has_started(&self) -> bool {
        self.watches.iter().all(NamespaceWatch::has_started)
    }

    pub fn is_installed(&self) -> bool {
        self.watches.iter().all(|watch| watch.state() != State::Missing)
    }

    pub fn failing_watches(&self) -> usize {
        self.watches.iter().filter(|watch| watch.is_failing()).count()
    }

    pub fn unreadable_objects(&self) -> usize {
        self.store.read().unreadable
    }

    /// Changes with the state of any namespace.
    pub fn state_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.state_changes.subscribe()
    }

    /// Waits until every namespace is loaded.
    pub async fn synced(&self) {
        let is_loaded = |_: &()| self.watches.iter().all(|watch| watch.state() == State::Loaded);
        let _ = self.state_changes().wait_for(is_loaded).await;
    }

    /// Waits until a write of ours has come back through the watch, so the next pass does not repeat it.
    /// It gives up on a watch that lags, and is then false: preconditions keep writes from a stale view safe.
    pub async fn caught_up(&self, key: &Key, version: u64) -> bool {
        let Some(watch) = self.watch(&key.namespace) else { return true };
        let mut progress = watch.progress.subscribe();
        let is_seen = tokio::time::timeout(MAX_LAG, progress.wait_for(|seen| *seen >= Some(version))).await.is_ok();
        if !is_seen {
            watch.overdue.fetch_max(version, Relaxed);
        }
        is_seen
    }

    /// Whether a write that `caught_up` gave up on is still missing.
    pub fn is_lagging(&self) -> bool {
        self.watches.iter().any(|watch| watch.overdue.load(Relaxed) > watch.progress.borrow().unwrap_or(0))
    }

    /// Makes the record again from the same version of the object, for a reader that would now keep more of it.
    pub fn reread(&self, object: &RawObject<'_>) {
        let Ok(Some(new)) = self.read(object) else { return };
        let mut store = self.store.write();
        if store.get(&object.key.namespace, &object.key.name).is_some_and(|(version, _)| *version == object.version) {
            self.replace(&mut store, &object.key, Some(new));
        }
    }

    fn read(&self, object: &RawObject<'_>) -> Result<Option<Versioned<T>>, LeftOut> {
        let Some(mut record) = (self.reader)(object) else { return Ok(None) };
        if self.selection.usage.as_ref().is_some_and(|usage| usage.is_past_limit(&object.key.namespace)) {
            record = record.reduced().ok_or(LeftOut)?;
        }
        Ok(Some((object.version, Arc::new(record))))
    }

    /// Adds a listed object. It keeps its stored record if it is unchanged.
    fn read_listed(&self, object: &RawObject<'_>, list: &mut List<T>) {
        let key = &object.key;
        let known =
            self.store.read().get(&key.namespace, &key.name).filter(|(known, _)| *known == object.version).cloned();
        let is_new = known.is_none();
        match known.map_or_else(|| self.read(object), |known| Ok(Some(known))) {
            Ok(Some(found)) => {
                let usage = self.selection.usage.as_ref().filter(|_| is_new);
                list.reservations
                    .extend(usage.map(|usage| usage.reserve(&key.namespace, store::bytes(key, &*found.1))));
                list.records.insert(key.clone(), found);
            }
            Ok(None) => {}
            Err(LeftOut) => drop(list.incomplete.insert(key.namespace.clone())),
        }
    }

    fn note_left_out(&self, namespace: &Arc<str>) {
        if self.incomplete.lock().insert(namespace.clone()) {
            tracing::warn!(kind = self.resource.kind, %namespace, "objects are left out: {PAST_LIMIT}");
            self.state_changes.send_replace(());
        }
    }

    fn replace(&self, store: &mut Store<T>, key: &Key, new: Option<Versioned<T>>) -> Option<Arc<T>> {
        let new_bytes = new.as_ref().map_or(0, |(_, new)| store::bytes(key, &**new));
        let old = store.replace(key, new);
        if let Some(usage) = &self.selection.usage {
            usage.replace(&key.namespace, old.as_ref().map_or(0, |old| store::bytes(key, &**old)), new_bytes);
        }
        old
    }

    /// Replaces a source's records in one step, so that no reader sees half of a list.
    fn replace_all(&self, watch: &NamespaceWatch, list: List<T>) {
        let List { records: listed, incomplete, reservations } = list;
        incomplete.iter().for_each(|namespace| self.note_left_out(namespace));
        let gone = self.keys(watch.namespace.as_deref()).into_iter().filter(|key| !listed.contains_key(key));
        let mut changes: Vec<_> = gone.map(|key| (key, None)).collect();
        let is_new =
            |(key, (_, record)): &(Key, Versioned<T>)| self.get(key).is_none_or(|old| !Arc::ptr_eq(&old, record));
        changes.extend(listed.into_iter().filter(is_new).map(|(key, record)| (key, Some(record))));
        drop(reservations);
        self.commit(changes);
        let is_whole = |namespace: &Arc<str>| watch.covers(namespace) && !incomplete.contains(namespace);
        if self.incomplete.lock().extract_if(.., is_whole).count() > 0 {
            self.state_changes.send_replace(());
        }
        // What was written and has been deleted since will never be seen.
        watch.overdue.store(0, Relaxed);
    }

    fn commit(&self, changes: Vec<(Key, Option<Versioned<T>>)>) {
        let mut store = self.store.write();
        let old: Vec<_> = changes.iter().map(|(key, new)| self.replace(&mut store, key, new.clone())).collect();
        drop(store);
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        for ((key, new), old) in changes.iter().zip(&old) {
            let old = old.as_deref();
            let new = new.as_ref().map(|(_, new)| &**new);
            if let Some(part) =
                new.and_then(T::unreadable_part).filter(|part| old.and_then(T::unreadable_part) != Some(part))
            {
                tracing::warn!(kind = self.resource.kind, object = %key, part, "too large or too deep to read");
            }
            if old.is_some() || new.is_some() {
                listeners.iter().for_each(|listener| listener(key, old, new));
            }
        }
    }
}

#[cfg(test)]
mod tests;
