//! A cache's records, and the indexes that find them.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    ops::Bound,
    sync::{Arc, LazyLock},
};

use smallvec::SmallVec;

use crate::runtime::Key;

/// What a cache keeps of an object.
pub trait Record: Sized + Send + Sync + 'static {
    /// Whether the metadata is all that the record is made from.
    const METADATA_ONLY: bool = false;

    fn indexes(&self) -> Vec<Index> {
        Vec::new()
    }

    /// About how many bytes it holds beyond its own size. It must not change.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// What is kept of it while its namespace is past its limit of memory. With `None`, the cache is not trusted
    /// about that namespace until it has been listed again.
    fn reduced(self) -> Option<Self> {
        None
    }

    /// Which part of the object was too large or too deep to keep.
    fn unreadable_part(&self) -> Option<&'static str> {
        None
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

/// What a record takes, with its key and its entries in the indexes.
pub(super) fn bytes<T: Record>(key: &Key, record: &T) -> usize {
    const ENTRY_BYTES: usize = 256;
    ENTRY_BYTES + key.name.len() + size_of::<T>() + record.heap_bytes()
}

pub(super) type Versioned<T> = (u64, Arc<T>);

pub(super) struct Store<T> {
    /// By namespace and then by name, so that a lookup allocates nothing and an entry holds one name.
    records: BTreeMap<Arc<str>, BTreeMap<Arc<str>, Versioned<T>>>,
    /// Most terms find one record, which then takes no allocation.
    pub index: HashMap<Index, SmallVec<[Arc<T>; 2]>>,
    /// How many of the records have a problem.
    pub unreadable: usize,
}

impl<T: Record> Store<T> {
    pub fn new() -> Self {
        Self { records: BTreeMap::new(), index: HashMap::new(), unreadable: 0 }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Versioned<T>> {
        self.records.get(namespace)?.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.records.values().flat_map(BTreeMap::values).map(|(_, record)| record)
    }

    pub fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        let bound = namespace.map_or(Bound::Unbounded, Bound::Included);
        let namespaces = self.records.range::<str, _>((bound, bound));
        let names = namespaces.flat_map(|(namespace, names)| names.keys().map(move |name| (namespace, name)));
        names.map(|(namespace, name)| Key { namespace: namespace.clone(), name: name.clone() }).collect()
    }

    pub fn replace(&mut self, key: &Key, new: Option<Versioned<T>>) -> Option<Arc<T>> {
        let names = self.records.entry(key.namespace.clone()).or_default();
        let old = match &new {
            Some(new) => names.insert(key.name.clone(), new.clone()),
            None => names.remove(&key.name),
        };
        if names.is_empty() {
            self.records.remove(&key.namespace);
        }
        let old = old.map(|(_, old)| old);
        self.unreadable -= old.iter().filter_map(|old| old.unreadable_part()).count();
        for (old, index) in old.iter().flat_map(|old| old.indexes().into_iter().map(move |index| (old, index))) {
            let entries = self.index.entry(index).or_default();
            entries.retain(|entry| !Arc::ptr_eq(entry, old));
            if entries.is_empty() {
                self.index.remove(&index);
            }
        }
        if let Some((_, new)) = new {
            self.unreadable += usize::from(new.unreadable_part().is_some());
            for index in new.indexes() {
                self.index.entry(index).or_default().push(new.clone());
            }
        }
        old
    }
}
