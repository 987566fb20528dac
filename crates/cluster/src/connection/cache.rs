//! The cache of one cluster's objects. It is updated by watches and by the responses to our own requests.
//!
//! Objects that tidegate created are stored in full, except ConfigMaps and Secrets. For most of the users' objects only
//! the name and resourceVersion are stored until something reads them.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    item::{self, Item},
    key::Key,
    signal::{Signal, Subscribers},
};
use tidegate_api::object::{Kind, Object, SplitObject, Watch};
use tidegate_reconcile::context::{CLONE_LABEL, ReadError};

/// How long a working watch is kept after its last reader has gone, as another may be about to start.
const KEEP_UNUSED: Duration = Duration::from_secs(60);

/// Selects one of a kind's watches. A label separates the objects that tidegate created from the users'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Ours,
    Theirs,
    /// An extra watch that records only the names of the objects that match this label selector.
    Labelled(&'static str),
}

pub type StoreId = (Kind, Side);

/// Whether the watch delivers full objects. The users' objects are needed in full if they are looked up by what they
/// refer to.
pub fn is_whole((kind, side): StoreId) -> bool {
    match kind.watch() {
        Watch::Whole => true,
        Watch::Metadata => false,
        Watch::OursWhole => side == Side::Ours,
    }
}

/// Whether the initial list fetches full objects, so that those which tidegate has edited can be kept. Otherwise each
/// would need its own request after a restart.
pub fn is_listed_whole(id @ (kind, _): StoreId) -> bool {
    is_whole(id) || kind == Kind::Deployment
}

pub fn is_hub_kind(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Application | AttachedCluster | CapiCluster | ClusterProfile | Fleet | KuratorCluster | Rollout)
        || kind == RolloutGroup
        || matches!(kind, GitRepository | HelmRelease | HelmRepository | Kustomization | OciRepository)
        || matches!(kind, ClusterOverridePolicy | KarmadaCluster | OverridePolicy | ResourceBinding)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoreState {
    #[default]
    Loading,
    Current,
    /// The cluster doesn't have the kind.
    Unserved,
    Failed(ReadError),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interest {
    Named(Kind, Key),
    /// The objects that tidegate created for a workload, by namespace and workload label.
    Owned(Kind, Key),
    /// A change, other than to the status, of an object whose JSON contains the text.
    Mention(Kind, String),
    /// A change to a Service or PodDisruptionBudget in a namespace, identified by one label in its selector. `None`
    /// matches selectors that require no label.
    Selecting(Kind, String, Option<(String, String)>),
    /// The creation or deletion of any object of the kind.
    Keys(Kind),
    /// Any change on a [`Side::Labelled`].
    Labelled(StoreId),
    /// A failure or recovery of the cluster or of a watch. Subscribers to any other interest are woken by these too.
    Health,
}

pub fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

#[derive(Default)]
pub struct Store {
    pub state: StoreState,
    items: BTreeMap<Key, Item>,
    /// The resourceVersion that the watch has reached.
    version: u64,
    /// The keys that our own requests updated while a list was in progress. They may be newer than the list.
    changed_during_list: Option<Vec<Key>>,
    /// The last deletion that the watch reported, and its version.
    pub last_deletion: Option<(Key, u64)>,
    readers: Subscribers<()>,
    /// When the store was first found to have no readers.
    unused_since: Option<Instant>,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Item> {
        self.items.get(key).filter(|item| !item.gone)
    }

    /// The items in `namespace`, or all if it is empty.
    pub fn items(&self, namespace: &str) -> impl Iterator<Item = (&Key, &Item)> {
        let items = if namespace.is_empty() { self.items.range(..) } else { self.items.range(Key::range(namespace)) };
        items.filter(|(_, item)| !item.gone)
    }
}

#[derive(Default)]
pub struct Cache {
    pub stores: HashMap<StoreId, Store>,
    /// Keyed by the interest's hash, which is far smaller than the interest. A collision only causes an extra wake-up.
    subscribers: Subscribers<u64>,
    /// The subscribers to [`Interest::Mention`], which are matched by searching and so can't be keyed by hash.
    mentions: Subscribers<(Kind, String)>,
    hasher: RandomState,
}

impl Cache {
    pub fn subscribe(&mut self, interest: Interest, signal: &Arc<Signal>) {
        match interest {
            Interest::Mention(kind, text) => self.mentions.add((kind, text), signal),
            _ => self.subscribers.add(self.hasher.hash_one(interest), signal),
        }
    }

    /// Keeps the store's watch running for as long as `signal` exists.
    pub fn note_reader(&mut self, id: StoreId, signal: &Arc<Signal>) {
        if let Some(store) = self.stores.get_mut(&id) {
            store.readers.add((), signal);
            store.unused_since = None;
        }
    }

    /// Removes the stores that have no readers left, and returns their IDs so that their watches can be stopped.
    pub fn drop_unused(&mut self, now: Instant) -> Vec<StoreId> {
        let unused = self.stores.extract_if(|_, store| {
            if !store.readers.have_all_gone() {
                return false;
            }
            let grace = if matches!(store.state, StoreState::Failed(_)) { Duration::ZERO } else { KEEP_UNUSED };
            now > *store.unused_since.get_or_insert(now) + grace
        });
        let unused: Vec<StoreId> = unused.map(|(id, _)| id).collect();
        if !unused.is_empty() {
            self.subscribers.raise(self.hasher.hash_one(Interest::Health), None);
        }
        unused
    }

    pub fn is_loading(&self) -> bool {
        self.stores.values().any(|store| store.state == StoreState::Loading)
    }

    pub fn raise_all(&mut self) {
        self.subscribers.raise_all();
        self.mentions.raise_all();
    }

    pub fn set_state(&mut self, id: StoreId, state: StoreState) {
        if let Some(store) = self.stores.get_mut(&id).filter(|store| store.state != state) {
            store.state = state;
            self.raise_all();
        }
    }

    pub fn begin_list(&mut self, id: StoreId) {
        if let Some(store) = self.stores.get_mut(&id) {
            store.changed_during_list = Some(Vec::new());
        }
    }

    pub fn end_list(&mut self, id: StoreId, mut items: BTreeMap<Key, Item>, listed_at: &str, state: StoreState) {
        let Some(store) = self.stores.get_mut(&id) else { return };
        store.version = parse_version(listed_at);
        let changed_during_list = store.changed_during_list.take().unwrap_or_default();
        for (key, old) in std::mem::take(&mut store.items) {
            let same = items.get(&key).map(|new| new.version) == Some(old.version);
            let newer = changed_during_list.contains(&key) && (old.version > store.version || (old.gone && same));
            if newer || (same && old.whole && !is_whole(id)) {
                items.insert(key, old);
            }
        }
        store.items = items;
        store.state = state;
        self.raise_all();
    }

    /// Applies a watch event.
    pub fn observe(&mut self, id: StoreId, object: SplitObject, deleted: bool) {
        let Some(store) = self.stores.get_mut(&id) else { return };
        let key = Key::of_split(&object);
        store.version = item::version_of(&object);
        if deleted {
            store.last_deletion = Some((key.clone(), store.version));
        }
        // The response to one of our own requests may have arrived before this event.
        if store
            .items
            .get(&key)
            .is_some_and(|old| old.version > store.version || (old.version == store.version && !deleted))
        {
            return;
        }
        let item = (!deleted).then(|| Item::new(id, &key, object, is_whole(id)));
        self.replace(id, key, item, None);
    }

    /// Stores the response to a request, and wakes every subscriber except `asker`. With `fetched`, the full object is
    /// kept even if the watch delivers only metadata.
    pub fn record(&mut self, kind: Kind, object: &Object, fetched: bool, asker: &Arc<Signal>) {
        let key = Key::of(object);
        let ours = object.is_ours() && kind.is_created();
        let [id, other] =
            if ours { [Side::Ours, Side::Theirs] } else { [Side::Theirs, Side::Ours] }.map(|side| (kind, side));
        self.mark_deleted(other, &key, parse_version(object.version()), asker);
        let Some(store) = self.stores.get_mut(&id) else { return };
        let text = serde_json::to_string(&object.0).unwrap_or_default();
        let Ok(object) = SplitObject::new(&text) else { return };
        let item = Item::new(id, &key, object, fetched || !ours || is_whole(id));
        let known = store.items.get(&key);
        let fills_in = known.is_some_and(|old| old.version == item.version && !old.gone);
        if fills_in {
            store.items.insert(key, item);
        } else if item.version > store.version && known.is_none_or(|old| old.version < item.version) {
            if let Some(keys) = &mut store.changed_during_list {
                keys.push(key.clone());
            }
            self.replace(id, key, Some(item), Some(asker));
        }
    }

    /// The cached resourceVersion of the object, to pass to [`Self::record_absence`] later.
    pub fn version_of(&self, kind: Kind, key: &Key) -> u64 {
        let stores = [Side::Ours, Side::Theirs].map(|side| self.stores.get(&(kind, side)));
        stores.into_iter().flatten().filter_map(|store| store.get(key)).map(|item| item.version).max().unwrap_or(0)
    }

    /// Records that the object, whose cached resourceVersion was `known_at`, no longer exists.
    pub fn record_absence(&mut self, kind: Kind, key: &Key, known_at: u64, asker: &Arc<Signal>) {
        [Side::Ours, Side::Theirs].into_iter().for_each(|side| self.mark_deleted((kind, side), key, known_at, asker));
    }

    fn mark_deleted(&mut self, id: StoreId, key: &Key, up_to: u64, asker: &Arc<Signal>) {
        let Some(store) = self.stores.get_mut(&id) else { return };
        let Some(version) = store.get(key).map(|item| item.version).filter(|&version| version <= up_to) else { return };
        if let Some(keys) = &mut store.changed_during_list {
            keys.push(key.clone());
        }
        self.replace(id, key.clone(), Some(Item::deleted(version)), Some(asker));
    }

    fn replace(&mut self, id @ (kind, _): StoreId, key: Key, new: Option<Item>, asker: Option<&Arc<Signal>>) {
        let Some(store) = self.stores.get_mut(&id) else { return };
        let old = store.items.remove(&key).filter(|old| !old.gone);
        if let (_, Side::Labelled(_)) = id {
            store.items.extend(new.map(|new| (key, new)));
            return self.subscribers.raise(self.hasher.hash_one(Interest::Labelled(id)), asker);
        }
        let versions = [old.as_ref(), new.as_ref().filter(|new| !new.gone)];
        let mut touched = vec![Interest::Named(kind, key.clone())];
        let workloads = versions.iter().flatten().filter_map(|item| item.workload.as_deref());
        touched.extend(workloads.map(|workload| Interest::Owned(kind, Key::new(key.namespace(), workload))));
        for selected in versions.iter().flatten().filter_map(|item| item.selected()) {
            // A reader whose pods match this selector has subscribed to every label in it, so raising one is enough.
            let label = selected.iter().find(|(key, _)| key == CLONE_LABEL).or(selected.last()).cloned();
            touched.push(Interest::Selecting(kind, key.namespace().into(), label));
        }
        if versions[0].is_some() != versions[1].is_some() {
            touched.push(Interest::Keys(kind));
        }
        let [before, after] = versions.map(|item| item?.content_hash());
        if before != after {
            let has = |text: &str| versions.iter().flatten().any(|item| item.contains(text));
            self.mentions.raise_where(|(own, text)| *own == kind && has(text), asker);
        }
        store.items.extend(new.map(|new| (key, new)));
        for interest in touched {
            self.subscribers.raise(self.hasher.hash_one(interest), asker);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use tidegate_reconcile::traffic::istio::VIRTUAL_SERVICE;

    const ID: StoreId = (VIRTUAL_SERVICE, Side::Theirs);

    fn routes(version: u32) -> Object {
        Object(json!({"metadata": {"namespace": "web", "name": "shop", "resourceVersion": version.to_string()}}))
    }

    fn split(text: &str) -> SplitObject<'_> {
        SplitObject::new(text).unwrap()
    }

    fn known(cache: &Cache) -> u64 {
        cache.version_of(ID.0, &Key::of(&routes(0)))
    }

    fn cache() -> (Cache, Arc<Signal>) {
        (Cache { stores: HashMap::from([(ID, Store::default())]), ..Cache::default() }, Signal::new())
    }

    #[test]
    fn a_lagging_watch_undoes_neither_our_write_nor_our_delete() {
        let (mut cache, us) = cache();
        cache.record(ID.0, &routes(7), false, &us);
        cache.observe(ID, split(&routes(5).to_string()), false);
        assert_eq!(known(&cache), 7);
        cache.record_absence(ID.0, &Key::of(&routes(0)), 7, &us);
        cache.observe(ID, split(&routes(7).to_string()), false);
        assert_eq!(known(&cache), 0);
    }

    #[test]
    fn a_late_answer_does_not_revive_what_the_watch_saw_deleted() {
        let (mut cache, us) = cache();
        cache.observe(ID, split(&routes(8).to_string()), true);
        cache.record(ID.0, &routes(7), false, &us);
        assert_eq!(known(&cache), 0);
    }

    #[test]
    fn a_watch_stops_once_its_last_reader_has_gone_and_sooner_if_it_fails() {
        for (state, seconds) in [(StoreState::Current, 61), (StoreState::Failed(ReadError::other("403")), 5)] {
            let ((mut cache, first), second) = (cache(), Signal::new());
            let start = Instant::now();
            let at = |seconds| start + Duration::from_secs(seconds);
            cache.set_state(ID, state);
            cache.note_reader(ID, &first);
            cache.note_reader(ID, &second);
            drop(second);
            assert!(cache.drop_unused(at(0)).is_empty() && cache.drop_unused(at(100)).is_empty());
            drop(first);
            assert!(cache.drop_unused(at(200)).is_empty());
            assert_eq!(cache.drop_unused(at(200 + seconds)), [ID]);
            assert!(cache.stores.is_empty());
        }
    }

    #[test]
    fn a_write_made_during_a_list_outlives_it() {
        let (mut cache, us) = cache();
        cache.begin_list(ID);
        cache.record(ID.0, &routes(9), false, &us);
        let listed = BTreeMap::from([(
            Key::of(&routes(0)),
            Item::new(ID, &Key::of(&routes(0)), split(&routes(5).to_string()), true),
        )]);
        cache.end_list(ID, listed, "6", StoreState::Current);
        assert_eq!(known(&cache), 9);
    }
}
