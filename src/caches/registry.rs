//! Every cache is made here, so that it is run, reported in metrics and waited for.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::{Client, api::ApiResource};
use tokio::sync::watch;

use super::stored::Stored;
use crate::{
    api::Kind,
    runtime::{
        Key,
        cache::{Cache, Record, Selection, State, Usage},
        child::Child,
        raw::RawObject,
        write,
    },
};

/// What cannot work on any object of a kind without a cache. A cache that only some objects need has no
/// reader, and the step that uses it checks it.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Admission(Kind),
    Controller(Kind),
}

/// A cache of any kind of record.
pub trait Watched: Send + Sync {
    fn name(&self) -> String;
    fn state(&self, namespace: &str) -> State;
    fn is_loading(&self) -> bool;
    fn has_started(&self) -> bool;
    fn failing_watches(&self) -> usize;
    fn unreadable_objects(&self) -> usize;
    fn state_changes(&self) -> watch::Receiver<()>;
    fn run(self: Arc<Self>, client: Client) -> BoxFuture<'static, ()>;
}

impl<T: Record> Watched for Cache<T> {
    fn name(&self) -> String {
        self.name()
    }

    fn state(&self, namespace: &str) -> State {
        self.state(namespace)
    }

    fn is_loading(&self) -> bool {
        self.is_loading()
    }

    fn has_started(&self) -> bool {
        self.has_started()
    }

    fn failing_watches(&self) -> usize {
        self.failing_watches()
    }

    fn unreadable_objects(&self) -> usize {
        self.unreadable_objects()
    }

    fn state_changes(&self) -> watch::Receiver<()> {
        self.state_changes()
    }

    fn run(self: Arc<Self>, client: Client) -> BoxFuture<'static, ()> {
        self.run(client).boxed()
    }
}

struct Entry {
    cache: Arc<dyn Watched>,
    readers: Vec<Reader>,
    /// The caches that its records are made with, which load first.
    after: Vec<Arc<dyn Watched>>,
}

pub struct Registry {
    pub usage: Arc<Usage>,
    entries: Vec<Entry>,
    after: Vec<Arc<dyn Watched>>,
    kinds: Vec<(Kind, Arc<dyn KindCache>)>,
    children: Vec<Arc<Cache<Child>>>,
}

/// The cache of one of our kinds.
pub trait KindCache: Send + Sync {
    fn keys(&self, namespace: Option<&str>) -> Vec<Key>;
    fn count(&self, wanted: fn(&Stored) -> bool) -> usize;
}

impl<T: Record + AsRef<Stored>> KindCache for Cache<T> {
    fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        self.keys(namespace)
    }

    fn count(&self, wanted: fn(&Stored) -> bool) -> usize {
        self.all().iter().filter(|record| wanted(T::as_ref(record))).count()
    }
}

impl Registry {
    pub(super) fn new(usage: Arc<Usage>) -> Self {
        Self { usage, entries: Vec::new(), after: Vec::new(), kinds: Vec::new(), children: Vec::new() }
    }

    /// Adds the cache of one of our kinds. Its objects are counted in the metrics, and woken when the settings change.
    pub(super) fn add_kind<T: Record + AsRef<Stored>>(
        &mut self,
        kind: Kind,
        selection: Selection,
        readers: &[Reader],
        read: fn(&RawObject<'_>) -> T,
    ) -> Arc<Cache<T>> {
        let cache = self.add(kind.resource(), selection, readers, move |raw| Some(read(raw)));
        self.kinds.push((kind, cache.clone()));
        cache
    }

    /// Adds the cache of a kind of children. A change to one wakes its owner.
    pub(super) fn add_children(
        &mut self,
        resource: ApiResource,
        selection: Selection,
        readers: &[Reader],
        read: impl Fn(&RawObject<'_>) -> Option<Child> + Send + Sync + 'static,
    ) -> Arc<Cache<Child>> {
        let cache = self.add(resource, selection, readers, read);
        self.children.push(cache.clone());
        cache
    }

    pub(super) fn add<T: Record>(
        &mut self,
        resource: ApiResource,
        selection: Selection,
        readers: &[Reader],
        read: impl Fn(&RawObject<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Cache<T>> {
        let cache = Cache::new(resource, Selection { usage: Some(self.usage.clone()), ..selection }, read);
        self.entries.push(Entry { cache: cache.clone(), readers: readers.into(), after: self.after.clone() });
        cache
    }

    /// The caches that are added from now on start only when these have loaded or failed.
    pub(super) fn start_later_than(&mut self, caches: Vec<Arc<dyn Watched>>) {
        self.after = caches;
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Watched> {
        self.entries.iter().map(|entry| &*entry.cache)
    }

    pub fn kinds(&self) -> impl Iterator<Item = (Kind, &dyn KindCache)> {
        self.kinds.iter().map(|(kind, cache)| (*kind, &**cache))
    }

    pub fn children(&self) -> impl Iterator<Item = &Cache<Child>> {
        self.children.iter().map(Arc::as_ref)
    }

    /// Each cache's name, and the task that keeps it current.
    pub fn tasks(&self, client: &Client) -> impl Iterator<Item = (String, impl Future<Output = ()> + Send + use<>)> {
        self.entries.iter().map(|Entry { cache, after, .. }| {
            let cache = cache.clone();
            let after = after.clone();
            let client = client.clone();
            (cache.name(), async move {
                for earlier in after {
                    let _ = earlier.state_changes().wait_for(|()| !earlier.is_loading()).await;
                }
                cache.run(client).await;
            })
        })
    }

    fn read_by(&self, reader: Reader) -> impl Iterator<Item = &dyn Watched> {
        self.entries.iter().filter(move |entry| entry.readers.contains(&reader)).map(|entry| &*entry.cache)
    }

    fn read_by_admission(&self) -> impl Iterator<Item = &dyn Watched> {
        let is_read = |entry: &&Entry| entry.readers.iter().any(|reader| matches!(reader, Reader::Admission(_)));
        self.entries.iter().filter(is_read).map(|entry| &*entry.cache)
    }

    /// The caches that admission still waits for.
    pub fn starting(&self) -> impl Iterator<Item = String> {
        self.read_by_admission().filter(|cache| !cache.has_started()).map(Watched::name)
    }

    /// Returns once admission can open.
    pub async fn started(&self) {
        for cache in self.read_by_admission() {
            let _ = cache.state_changes().wait_for(|()| cache.has_started()).await;
        }
    }

    pub fn is_loading(&self, reader: Reader, namespace: &str) -> bool {
        self.read_by(reader).any(|cache| cache.state(namespace) == State::Loading)
    }

    /// Fails if a cache that `reader` needs cannot be trusted about `namespace`.
    pub fn check(&self, reader: Reader, namespace: &str) -> Result<(), write::Error> {
        self.read_by(reader).try_for_each(|cache| check(cache, namespace))
    }
}

/// A kind that is not installed has no objects, so its empty cache is right.
pub fn check(cache: &dyn Watched, namespace: &str) -> Result<(), write::Error> {
    match cache.state(namespace) {
        State::Loaded | State::Missing => Ok(()),
        State::Loading => Err(write::Retry::CacheLoading(cache.name()).into()),
        State::Failed(cause) => Err(write::Error::Unwatched { resource: cache.name(), cause: cause.to_string() }),
    }
}
