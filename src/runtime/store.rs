//! The objects of one resource, reduced to a narrow type and kept current by a watch.
//!
//! Unlike kube's reflector, it reports the old value with the new one, reports what vanished
//! during a relist, and never holds two copies of the collection.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::Instant};
use tracing::warn;

use super::{
    Context,
    discovery::Resource,
    meta::Key,
    relist::Relist,
    watch::{Event, Identity, Source, Unreadable, Watch},
};

/// An object that is stored but cannot be read as the store's type. It is not the same as absent.
#[derive(Debug, thiserror::Error)]
#[error("{} is malformed: {cause}", identity.key())]
pub struct Malformed {
    pub identity: Identity,
    pub cause: String,
}

pub type Entry<T> = Result<Arc<T>, Arc<Malformed>>;

/// `old` is `None` for a new object and `new` for one that is gone.
pub struct Change<T> {
    pub key: Key,
    pub old: Option<Entry<T>>,
    pub new: Option<Entry<T>>,
}

/// An object before and after a change, where it was there and readable.
pub type Versions<'a, T> = [Option<&'a T>; 2];

impl<T> Change<T> {
    pub fn versions(&self) -> Versions<'_, T> {
        [&self.old, &self.new].map(|entry| entry.as_ref()?.as_deref().ok())
    }

    pub fn sides(&self) -> impl Iterator<Item = &T> {
        self.versions().into_iter().flatten()
    }

    /// Whether this is an update across which `same` holds.
    pub fn keeps(&self, same: impl Fn(&T, &T) -> bool) -> bool {
        matches!(self.versions(), [Some(old), Some(new)] if same(old, new))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A list is under way, so objects may be missing or out of date.
    Listing,
    Synced(Resource),
    /// The API is not installed, and the store is empty.
    Absent,
}

impl State {
    pub fn is_synced(self) -> bool {
        matches!(self, Self::Synced(_))
    }
}

/// Clones share the same objects.
pub struct Store<T> {
    objects: Arc<RwLock<BTreeMap<Key, Entry<T>>>>,
    state: watch::Sender<State>,
    proven: Arc<RwLock<Option<Instant>>>,
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self { objects: self.objects.clone(), state: self.state.clone(), proven: self.proven.clone() }
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: Arc::default(), state: watch::Sender::new(State::Listing), proven: Arc::default() }
    }
}

impl<T> Store<T> {
    pub fn get(&self, key: &Key) -> Option<Entry<T>> {
        self.objects.read().get(key).cloned()
    }

    /// `None` also if it is malformed.
    pub fn readable(&self, key: &Key) -> Option<Arc<T>> {
        self.get(key)?.ok()
    }

    /// A readable cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<Arc<T>> {
        self.readable(&Key::new("", name))
    }

    /// The readable objects that `keep` accepts, in key order.
    pub fn select(&self, keep: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.objects.read().values().flatten().filter(|object| keep(object)).cloned().collect()
    }

    /// The keys of those.
    pub fn keys(&self, keep: impl Fn(&T) -> bool) -> Vec<Key> {
        self.scan(|all| {
            all.filter(|(_, entry)| entry.as_deref().is_ok_and(&keep)).map(|(key, _)| key.clone()).collect()
        })
    }

    /// Lends every object to `read`, in key order. The watch waits meanwhile, so `read` must be
    /// quick and must not use this store again.
    pub fn scan<R>(&self, read: impl FnOnce(&mut dyn Iterator<Item = (&Key, &Entry<T>)>) -> R) -> R {
        read(&mut self.objects.read().iter())
    }

    /// The objects of one namespace, in name order.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Entry<T>> {
        let objects = self.objects.read();
        let from = objects.range(Key::new(namespace, "")..);
        from.take_while(|(key, _)| key.namespace == namespace).map(|(_, entry)| entry.clone()).collect()
    }

    pub fn state(&self) -> State {
        *self.state.borrow()
    }

    pub fn is_synced(&self) -> bool {
        self.state().is_synced()
    }

    /// How long ago the store was last known to be whole. One whose watch keeps failing stays
    /// [`State::Synced`], and only grows old. `None` until the first list has ended.
    pub fn age(&self) -> Option<Duration> {
        self.proven.read().map(|as_of| as_of.elapsed())
    }

    pub fn states(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    /// Waits until the API is installed and no list is under way.
    pub async fn synced(&self) {
        until_all([self.states()], State::is_synced).await;
    }

    /// Keeps the store current, for ever. `changed` is called after each change that `T` can see,
    /// with no lock held: leave a field out of `T` and its updates cost nothing.
    pub async fn follow(&self, context: &Context, source: Source, mut changed: impl FnMut(Change<T>))
    where
        T: DeserializeOwned + PartialEq,
    {
        let (mut resource, mut relist) = (None, None);
        let handle = |event| match event {
            Event::Listing(served) => {
                (resource, relist) = (Some(served), Some(Relist::new(fastrand::u64(..))));
                self.state.send_replace(State::Listing);
            }
            Event::Applied(identity, object) => {
                relist.iter_mut().for_each(|relist| relist.note(&identity.namespace, &identity.name));
                self.apply(identity, object).into_iter().for_each(&mut changed);
            }
            Event::Deleted(identity) => {
                let key = identity.key();
                let old = self.objects.write().remove(&key);
                changed(Change { key, old, new: None });
            }
            Event::Proven(as_of) => *self.proven.write() = Some(as_of),
            Event::Listed(_) => {
                self.sweep(relist.take()).into_iter().for_each(&mut changed);
                self.state.send_replace(resource.map_or(State::Listing, State::Synced));
            }
            Event::Absent => {
                self.state.send_replace(State::Listing);
                self.sweep(None).into_iter().for_each(&mut changed);
                self.state.send_replace(State::Absent);
            }
        };
        Watch::new(context, source).run(handle).await;
    }

    fn apply(&self, identity: Identity, object: Result<T, Unreadable>) -> Option<Change<T>>
    where
        T: PartialEq,
    {
        let key = identity.key();
        let entry = object.map(Arc::new).map_err(|cause| {
            warn!(object = %key, %cause, "cannot read an object");
            Arc::new(Malformed { identity, cause: cause.to_string() })
        });
        let mut objects = self.objects.write();
        if matches!((objects.get(&key), &entry), (Some(Ok(old)), Ok(new)) if old == new) {
            return None;
        }
        let old = objects.insert(key.clone(), entry.clone());
        Some(Change { key, old, new: Some(entry) })
    }

    /// Removes what `relist` lacks, or everything.
    fn sweep(&self, relist: Option<Relist>) -> Vec<Change<T>> {
        let mut objects = self.objects.write();
        let gone = objects.extract_if(.., |key, _| {
            relist.as_ref().is_none_or(|list| list.lacks(&key.namespace, &key.name))
        });
        gone.map(|(key, old)| Change { key, old: Some(old), new: None }).collect()
    }
}

/// Waits until the state of every one of these stores `holds` at the same moment.
pub async fn until_all<const N: usize>(
    mut stores: [watch::Receiver<State>; N],
    holds: impl Fn(State) -> bool,
) {
    while let Some(behind) = stores.iter_mut().find(|states| !holds(*states.borrow())) {
        // The store holds the sender, so this cannot fail.
        let _ = behind.changed().await;
    }
}
