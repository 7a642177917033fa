//! One watched, indexed copy of a kind, shared by the webhook and every reconciler.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream::BoxStream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, TypeMeta},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Key;

/// The API server is asked to end each watch this soon, so a connection that outlasts it is dead.
const WATCH_SECONDS: u32 = 20;
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A page is held as parsed JSON, which takes many times the memory of the records made from it.
const PAGE_SIZE: u32 = 100;
const MAX_RETRY: Duration = Duration::from_secs(5);
/// How long a worker waits for its own write to come back through the watch.
const MAX_LAG: Duration = Duration::from_secs(5);

/// What a cache keeps of an object. Making one cannot fail, so no object can stop a watch.
pub trait Record: Send + Sync + 'static {
    /// Whether the metadata is all that `new` needs.
    const METADATA_ONLY: bool = false;

    fn new(key: &Key, object: DynamicObject) -> Self;

    fn indexes(&self) -> Vec<Index> {
        Vec::new()
    }
}

/// Something that records can be found by. It is a keyed 64-bit hash, which saves storing the
/// terms; the key is random, so no one can arrange a collision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Index(u64);

impl Index {
    pub fn of(terms: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(terms))
    }
}

/// The objects that a cache holds.
#[derive(Clone, Default)]
pub struct Selection {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Selection {
    pub fn named(namespace: Option<&str>, name: &str) -> Self {
        let namespaces = namespace.map(String::from).into_iter().collect();
        Self { namespaces, labels: None, fields: Some(format!("metadata.name={name}")) }
    }
}

type Listener<T> = dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync;

/// A listener is called until this is dropped.
pub type Subscription = Box<dyn Send + Sync>;

pub struct Cache<T> {
    pub resource: ApiResource,
    config: watcher::Config,
    sources: Vec<Source>,
    store: RwLock<Store<T>>,
    listeners: Mutex<Vec<Weak<Listener<T>>>>,
    /// Whether the API server has the kind, once that is known.
    installed: watch::Sender<Option<bool>>,
}

/// One watch: a namespace, or the whole cluster.
struct Source {
    namespace: Option<String>,
    /// The highest resource version seen, once the first list is in.
    progress: watch::Sender<Option<u64>>,
    /// The highest version that we wrote and gave up waiting for.
    overdue: AtomicU64,
}

impl Source {
    fn covers(&self, key: &Key) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == *key.namespace)
    }

    /// Whether its namespace is known to be deleted, or on its way.
    async fn is_gone(&self, client: &Client) -> bool {
        let Some(namespace) = &self.namespace else { return false };
        let named = ListParams::default().fields(&format!("metadata.name={namespace}"));
        let found = Api::<Namespace>::all(client.clone()).list_metadata(&named).await;
        found.is_ok_and(|found| found.iter().all(|namespace| namespace.metadata.deletion_timestamp.is_some()))
    }
}

type Versioned<T> = (u64, Arc<T>);

struct Store<T> {
    records: BTreeMap<Key, Versioned<T>>,
    index: HashMap<Index, Vec<Arc<T>>>,
}

impl<T: Record> Store<T> {
    fn replace(&mut self, key: &Key, new: Option<Versioned<T>>) -> Option<Arc<T>> {
        let old = self.records.remove(key).map(|(_, old)| old);
        for (old, index) in old.iter().flat_map(|old| old.indexes().into_iter().map(move |index| (old, index))) {
            let entries = self.index.entry(index).or_default();
            entries.retain(|entry| !Arc::ptr_eq(entry, old));
            if entries.is_empty() {
                self.index.remove(&index);
            }
        }
        if let Some((version, new)) = new {
            for index in new.indexes() {
                self.index.entry(index).or_insert_with(|| Vec::with_capacity(1)).push(new.clone());
            }
            self.records.insert(key.clone(), (version, new));
        }
        old
    }
}

impl<T: Record> Cache<T> {
    pub fn new(resource: ApiResource, Selection { mut namespaces, labels, fields }: Selection) -> Arc<Self> {
        namespaces.sort();
        namespaces.dedup();
        let namespaces = if namespaces.is_empty() { vec![None] } else { namespaces.into_iter().map(Some).collect() };
        let config = watcher::Config { label_selector: labels, field_selector: fields, ..Default::default() };
        Arc::new(Self {
            resource,
            config: config.timeout(WATCH_SECONDS).page_size(PAGE_SIZE),
            sources: namespaces
                .into_iter()
                .map(|namespace| Source { namespace, progress: watch::Sender::new(None), overdue: AtomicU64::new(0) })
                .collect(),
            store: RwLock::new(Store { records: BTreeMap::new(), index: HashMap::new() }),
            listeners: Mutex::default(),
            installed: watch::Sender::new(None),
        })
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.store.read().records.get(key).map(|(_, record)| record.clone())
    }

    pub fn find(&self, index: Index) -> Vec<Arc<T>> {
        self.store.read().index.get(&index).cloned().unwrap_or_default()
    }

    pub fn find_one(&self, index: Index, wanted: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        self.store.read().index.get(&index)?.iter().find(|record| wanted(record)).cloned()
    }

    pub fn count(&self, index: Index) -> usize {
        self.store.read().index.get(&index).map_or(0, Vec::len)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.store.read().records.values().map(|(_, record)| record.clone()).collect()
    }

    /// The keys in `namespace`, or in all.
    pub fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        let store = self.store.read();
        let keys = store.records.range(Key::new(namespace.unwrap_or_default(), "")..).map(|(key, _)| key);
        keys.take_while(|key| namespace.is_none_or(|namespace| namespace == &*key.namespace)).cloned().collect()
    }

    /// Calls `listener` after each change, with the old record and the new.
    pub fn subscribe(&self, listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static) -> Subscription {
        let listener: Arc<Listener<T>> = Arc::new(listener);
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Box::new(listener)
    }

    /// Whether the kind exists, once the first list is in or has found that it does not.
    pub fn installed(&self) -> watch::Receiver<Option<bool>> {
        self.installed.subscribe()
    }

    pub fn is_installed(&self) -> bool {
        *self.installed.borrow() == Some(true)
    }

    pub async fn synced(&self) {
        let _ = self.installed().wait_for(|installed| *installed == Some(true)).await;
    }

    fn set_installed(&self, now: bool) {
        self.installed.send_if_modified(|installed| installed.replace(now) != Some(now));
    }

    /// Waits until a write of ours has come back through the watch, so the next pass does not repeat it.
    /// It gives up on a watch that lags, and is then false: preconditions keep writes from a stale view safe.
    pub async fn caught_up(&self, key: &Key, version: u64) -> bool {
        let Some(source) = self.sources.iter().find(|source| source.covers(key)) else { return true };
        let mut progress = source.progress.subscribe();
        let is_seen = tokio::time::timeout(MAX_LAG, progress.wait_for(|seen| *seen >= Some(version))).await.is_ok();
        if !is_seen {
            source.overdue.fetch_max(version, Relaxed);
        }
        is_seen
    }

    /// Whether a write that `caught_up` gave up on is still missing.
    pub fn is_lagging(&self) -> bool {
        self.sources.iter().any(|source| source.overdue.load(Relaxed) > source.progress.borrow().unwrap_or(0))
    }

    /// Keeps the cache current for ever. A kind whose CRD is missing is asked for until it arrives.
    pub async fn run(self: Arc<Self>, client: Client) {
        join_all(self.sources.iter().map(|source| self.follow(source, client.clone()))).await;
    }

    async fn follow(&self, source: &Source, client: Client) {
        let mut events = self.events(source, client.clone());
        let mut listed = BTreeMap::new();
        let mut retry = Duration::ZERO;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(event) => {
                    retry = Duration::ZERO;
                    self.take(source, event, &mut listed);
                }
                Err(error) => {
                    let kind = &self.resource.kind;
                    match &error {
                        watcher::Error::InitialListFailed(kube::Error::Api(status))
                        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                            if status.code == 404 =>
                        {
                            source.overdue.store(0, Relaxed);
                            self.set_installed(false);
                            events = self.events(source, client.clone());
                        }
                        // Rights that were granted within a namespace go with it, and the others must not wait for them.
                        watcher::Error::InitialListFailed(kube::Error::Api(status))
                        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                            if status.code == 403 && source.is_gone(&client).await =>
                        {
                            self.take(source, Event::InitDone, &mut BTreeMap::new());
                            events = self.events(source, client.clone());
                        }
                        _ => tracing::warn!(kind, %error, "watch failed; retrying"),
                    }
                    retry = (retry * 2).clamp(Duration::from_millis(250), MAX_RETRY);
                    tokio::time::sleep(retry).await;
                }
            }
        }
    }

    fn events(&self, source: &Source, client: Client) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
        fn api<K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>>(
            client: Client,
            source: &Source,
            resource: &ApiResource,
        ) -> Api<K> {
            match &source.namespace {
                Some(namespace) => Api::namespaced_with(client, namespace, resource),
                None => Api::all_with(client, resource),
            }
        }
        if !T::METADATA_ONLY {
            return watcher(api(client, source, &self.resource), self.config.clone()).boxed();
        }
        let whole = |partial: PartialObjectMeta<DynamicObject>| DynamicObject {
            types: None,
            metadata: partial.metadata,
            data: serde_json::Value::Null,
        };
        let events = watcher(api(client, source, &self.resource), self.config.clone());
        events
            .map_ok(move |event| match event {
                Event::Apply(object) => Event::Apply(whole(object)),
                Event::Delete(object) => Event::Delete(whole(object)),
                Event::InitApply(object) => Event::InitApply(whole(object)),
                Event::Init => Event::Init,
                Event::InitDone => Event::InitDone,
            })
            .boxed()
    }

    fn take(&self, source: &Source, event: Event<DynamicObject>, listed: &mut BTreeMap<Key, Versioned<T>>) {
        let seen = match event {
            Event::Init => return,
            Event::Apply(object) => {
                let (key, version) = (key_of(&object), version_of(&object));
                let record = Arc::new(T::new(&key, object));
                self.commit(vec![(key, Some((version, record)))]);
                version
            }
            Event::Delete(object) => {
                self.commit(vec![(key_of(&object), None)]);
                version_of(&object)
            }
            Event::InitApply(mut object) => {
                // The items of a list of a built-in kind come without their type.
                object.types =
                    Some(TypeMeta { api_version: self.resource.api_version.clone(), kind: self.resource.kind.clone() });
                let (key, version) = (key_of(&object), version_of(&object));
                let known = self.store.read().records.get(&key).filter(|(known, _)| *known == version).cloned();
                listed.insert(key.clone(), known.unwrap_or_else(|| (version, Arc::new(T::new(&key, object)))));
                return;
            }
            // A list replaces the contents in one step, so no reader sees half of it.
            Event::InitDone => {
                let gone = self.keys(source.namespace.as_deref()).into_iter().filter(|key| !listed.contains_key(key));
                let mut changes: Vec<_> = gone.map(|key| (key, None)).collect();
                let highest = listed.values().map(|(version, _)| *version).max().unwrap_or(0);
                let is_new = |(key, (_, record)): &(Key, Versioned<T>)| {
                    self.get(key).is_none_or(|old| !Arc::ptr_eq(&old, record))
                };
                changes
                    .extend(std::mem::take(listed).into_iter().filter(is_new).map(|(key, record)| (key, Some(record))));
                self.commit(changes);
                // What was written and has been deleted since will never be seen.
                source.overdue.store(0, Relaxed);
                highest
            }
        };
        source.progress.send_modify(|progress| *progress = (*progress).max(Some(seen)));
        if self.sources.iter().all(|source| source.progress.borrow().is_some()) {
            self.set_installed(true);
        }
    }

    fn commit(&self, changes: Vec<(Key, Option<Versioned<T>>)>) {
        let mut store = self.store.write();
        let old: Vec<_> = changes.iter().map(|(key, new)| store.replace(key, new.clone())).collect();
        drop(store);
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        for ((key, new), old) in changes.iter().zip(old) {
            listeners.iter().for_each(|listener| listener(key, old.as_deref(), new.as_ref().map(|(_, new)| &**new)));
        }
    }
}

pub fn key_of(object: &DynamicObject) -> Key {
    let metadata = &object.metadata;
    Key::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// Within one kind, resource versions are integers that only grow.
pub fn version_of(object: &DynamicObject) -> u64 {
    object.metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Coloured(String);

    impl Record for Coloured {
        fn new(_: &Key, object: DynamicObject) -> Self {
            Self(object.data.as_str().unwrap().into())
        }

        fn indexes(&self) -> Vec<Index> {
            vec![Index::of(&self.0)]
        }
    }

    #[test]
    fn a_list_lands_whole_and_reports_only_what_changed() {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let cache = Cache::<Coloured>::new(resource.clone(), Selection::default());
        let mut listed = BTreeMap::new();
        let mut list = |objects: &[(&str, u64, &str)], done: bool| {
            for (name, version, colour) in objects {
                let mut object = DynamicObject::new(name, &resource).data((*colour).into());
                object.metadata.resource_version = Some(version.to_string());
                cache.take(&cache.sources[0], Event::InitApply(object), &mut listed);
            }
            done.then(|| cache.take(&cache.sources[0], Event::InitDone, &mut listed));
        };
        list(&[("same", 1, "red"), ("edited", 2, "red"), ("deleted", 3, "red")], true);

        let changed = Arc::new(Mutex::new(Vec::new()));
        let log = changed.clone();
        let _subscription = cache.subscribe(move |key, _, _| log.lock().push(key.to_string()));
        list(&[("same", 1, "red"), ("edited", 4, "blue")], false);
        assert_eq!(cache.count(Index::of("red")), 3);
        list(&[], true);
        assert_eq!([cache.count(Index::of("red")), cache.count(Index::of("blue"))], [1, 1]);
        assert_eq!(*changed.lock(), ["deleted", "edited"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_lags_until_the_watch_or_a_new_list_brings_our_write() {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let (cache, key) = (Cache::<Coloured>::new(resource.clone(), Selection::default()), Key::new("", "a"));
        let take = |event| cache.take(&cache.sources[0], event, &mut BTreeMap::new());
        let watched = |version: u64| {
            let mut object = DynamicObject::new("a", &resource).data("red".into());
            object.metadata.resource_version = Some(version.to_string());
            take(Event::Apply(object));
        };
        watched(1);
        assert!(cache.caught_up(&key, 1).await && !cache.is_lagging());
        assert!(!cache.caught_up(&key, 3).await);
        watched(2);
        assert!(cache.is_lagging());
        watched(3);
        assert!(!cache.is_lagging());

        assert!(!cache.caught_up(&key, 4).await && cache.is_lagging());
        take(Event::InitDone);
        assert!(!cache.is_lagging());
    }
}
