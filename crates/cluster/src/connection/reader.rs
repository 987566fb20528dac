//! Reads a cluster's cache without blocking. A read of something that is not cached returns [`CacheMiss::Loading`] and
//! queues a request. The caller then calls [`Reader::load`] and reads again.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    cache::{Interest, Side, Store, StoreId, StoreState},
    client::{encode, selector},
    cluster::{Cluster, Core, Health},
    error::{Category, Error},
    item::Item,
    key::Key,
    signal::Signal,
};
use tidegate_api::{
    Labels, Message,
    object::{Kind, Object, Shared, json},
};
use tidegate_reconcile::context::{
    CacheMiss, CacheResult, ClusterReader, POD_SAMPLE, ReadCategory, ReadError, may_select,
};

#[derive(Clone, PartialEq, Eq, Hash)]
enum PendingRequest {
    Fetch(Kind, Key),
    List { kind: Kind, namespace: String, selector: String },
    ServerMetric(&'static str),
    DryRunCreate(Kind, String),
    DryRunPatch(Kind, Key, String),
}

/// A reader for one reconcile. It must not be kept longer, because it stores responses that no watch updates.
pub struct Reader<'a> {
    cluster: &'a Cluster,
    signal: &'a Arc<Signal>,
    asked: Mutex<Vec<PendingRequest>>,
    answers: HashMap<PendingRequest, Result<Value, Error>>,
    /// Whether a read found a watch that had not finished its initial list. The signal is raised when it finishes.
    early: Mutex<bool>,
    /// Parsed objects by name and version, because a reconcile reads most objects several times.
    parsed: Mutex<HashMap<(Kind, Key, u64), Shared>>,
}

impl<'a> Reader<'a> {
    /// Creates a reader. `signal` is raised when anything that was read changes.
    pub fn new(cluster: &'a Cluster, signal: &'a Arc<Signal>) -> Reader<'a> {
        let (asked, answers, early, parsed) = Default::default();
        Reader { cluster, signal, asked, answers, early, parsed }
    }

    /// Whether any read since the last call found a watch that had not finished its initial list.
    pub fn take_unsynced(&mut self) -> bool {
        std::mem::take(self.early.get_mut())
    }

    /// Whether a request has failed. The caller must retry on a timer, as no watch reports when it would succeed.
    pub fn has_failed(&self) -> bool {
        self.answers.values().any(Result::is_err)
    }

    /// Frees the parsed objects. Hundreds of readers may wait for a slow server at once, and the allocator can't return
    /// all of such a peak to the system.
    pub fn clear_parsed(&mut self) {
        self.parsed.get_mut().clear();
    }

    /// Makes the requests that reads were waiting for, and says whether there were any.
    pub async fn load(&mut self) -> bool {
        let asked = std::mem::take(self.asked.get_mut());
        if asked.is_empty() {
            return false;
        }
        self.clear_parsed();
        let answers = join_all(asked.iter().map(|question| self.answer(question))).await;
        // A fetched object is not kept here, because it is in the cache, where a newer version may replace it.
        let kept = asked
            .into_iter()
            .zip(answers)
            .filter(|(one, answer)| answer.is_err() || !matches!(one, PendingRequest::Fetch(..)));
        self.answers.extend(kept);
        true
    }

    /// Reads one object, and fetches it if it is not cached.
    pub async fn fetch(&mut self, kind: Kind, namespace: &str, name: &str) -> CacheResult<Option<Shared>> {
        loop {
            let read = self.get(kind, namespace, name);
            if !self.load().await {
                return read;
            }
        }
    }

    async fn answer(&self, question: &PendingRequest) -> Result<Value, Error> {
        let client = self.cluster.client();
        match question {
            PendingRequest::Fetch(kind, key) => {
                self.cluster.fetch(*kind, key, false, self.signal).await.map(|()| Value::Null)
            }
            PendingRequest::List { kind, namespace, selector } => {
                let query = encode(&[("labelSelector", selector), ("limit", &POD_SAMPLE.to_string())]);
                client.call(Method::GET, &format!("{}?{query}", kind.path(namespace)), &Value::Null).await
            }
            PendingRequest::ServerMetric(name) => client.server_metric(name).await.map(Value::from),
            PendingRequest::DryRunCreate(kind, text) => {
                refusal(client.create(*kind, &Object(serde_json::from_str(text).unwrap_or_default()), true).await)
            }
            PendingRequest::DryRunPatch(kind, key, text) => {
                let (namespace, name) = key.parts();
                let patch = serde_json::from_str(text).unwrap_or_default();
                refusal(client.dry_run_patch(*kind, &Object::new(*kind, namespace, name), &patch).await)
            }
        }
    }

    fn ask(&self, question: PendingRequest, what: impl FnOnce() -> String) -> CacheResult<&Value> {
        match self.answers.get(&question) {
            Some(answer) => answer.as_ref().map_err(|error| {
                let category =
                    if error.code() == Some(403) { ReadCategory::RequestForbidden } else { ReadCategory::Other };
                CacheMiss::Failed(ReadError::new(category, format!("can't {}: {error}", what())))
            }),
            None => {
                let mut asked = self.asked.lock();
                if !asked.contains(&question) {
                    asked.push(question);
                }
                Err(CacheMiss::Loading)
            }
        }
    }

    fn core(&self, namespace: &str) -> CacheResult<&Core> {
        self.cluster.core_for(namespace).map(|core| &**core).ok_or_else(|| {
            let problem = format!("the cluster was not joined for namespace {namespace}");
            let message = Message::new(problem, "run `tidegate join` again, with it in --namespaces");
            CacheMiss::Failed(ReadError::new(ReadCategory::OtherNamespace, message))
        })
    }

    /// Reads every namespace. One that has been deleted, along with our rights there, is left out.
    fn read_all<T>(&self, id: StoreId, interest: Interest, look: impl Fn(&Store) -> Vec<T>) -> CacheResult<Vec<T>> {
        let cores = self.cluster.cores().take(if id.0.is_cluster_scoped() { 1 } else { usize::MAX });
        let mut each = Vec::from_iter(cores.map(|core| self.read(core, id, interest.clone(), &look)));
        let is_forbidden = |read: &CacheResult<_>| read.as_ref().is_err_and(CacheMiss::is_forbidden);
        if !each.iter().all(is_forbidden) {
            each.retain(|read| !is_forbidden(read));
        }
        Ok(each.into_iter().collect::<CacheResult<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn read<T>(&self, core: &Core, id: StoreId, interest: Interest, look: impl FnOnce(&Store) -> T) -> CacheResult<T> {
        let mut cache = core.cache.lock();
        cache.subscribe(interest, self.signal);
        if let Health::Down(error) = &*core.health.lock() {
            return Err(CacheMiss::Failed(ReadError::other(error)));
        }
        core.store(&mut cache, id);
        cache.note_reader(id, self.signal);
        let store = core.store(&mut cache, id);
        match &store.state {
            StoreState::Current | StoreState::Unserved => Ok(look(store)),
            StoreState::Failed(error) => Err(CacheMiss::Failed(error.clone())),
            StoreState::Loading => {
                *self.early.lock() = true;
                Err(CacheMiss::Loading)
            }
        }
    }

    fn object(&self, kind: Kind, key: &Key, item: &Item) -> Option<Shared> {
        // An item that has only metadata is not memoised, because the full object may arrive with the same version.
        if !item.whole {
            return item.object();
        }
        match self.parsed.lock().entry((kind, key.clone(), item.version)) {
            Entry::Occupied(known) => Some(known.get().clone()),
            Entry::Vacant(entry) => Some(entry.insert(item.object()?).clone()),
        }
    }

    /// Looks for a name in both of the kind's stores. If the object is among ours, the users' store need not be ready.
    fn find<T>(&self, kind: Kind, key: &Key, look: impl Fn(&Item) -> T) -> CacheResult<Option<T>> {
        let core = self.core(key.namespace())?;
        let on =
            |side| self.read(core, (kind, side), Interest::Named(kind, key.clone()), |store| store.get(key).map(&look));
        match (if kind.is_created() { on(Side::Ours) } else { Ok(None) }, on(Side::Theirs)) {
            (Ok(None), theirs) => theirs,
            (ours, _) => ours,
        }
    }

    /// The version of an object, which costs less than reading it.
    pub fn version(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<Option<u64>> {
        self.find(kind, &Key::new(namespace, name), |item| item.version)
    }

    /// The version of every object of a kind that tidegate doesn't make. The signal is raised when one comes or goes.
    pub fn versions(&self, kind: Kind) -> CacheResult<BTreeMap<(String, String), u64>> {
        self.read(self.core("")?, (kind, Side::Theirs), Interest::Keys(kind), |store| {
            let all = store.items("").map(|(key, item)| (key.parts(), item.version));
            all.map(|((namespace, name), version)| ((namespace.into(), name.into()), version)).collect()
        })
    }
}

impl Cluster {
    /// Calls `look` again until everything that it reads has loaded.
    pub async fn read<T>(&self, deadline: Duration, look: impl Fn(&Reader) -> CacheResult<T>) -> Result<T, String> {
        let signal = Signal::new();
        let mut reader = Reader::new(self, &signal);
        let settled = async {
            loop {
                let found = look(&reader);
                let is_early = reader.take_unsynced();
                if reader.load().await {
                    continue;
                }
                match found {
                    Ok(found) if !is_early => return Ok(found),
                    Err(CacheMiss::Failed(error)) => return Err(error.message),
                    _ => signal.woken().await,
                }
            }
        };
        tokio::time::timeout(deadline, settled).await.unwrap_or_else(|_| Err(Error::Timeout(deadline).to_string()))
    }
}

impl ClusterReader for Reader<'_> {
    fn serves(&self, kind: Kind) -> CacheResult<bool> {
        let is_served = |store: &Store| vec![store.state == StoreState::Current];
        Ok(self.read_all((kind, Side::Theirs), Interest::Health, is_served)?.contains(&true))
    }

    fn get(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<Option<Shared>> {
        let key = Key::new(namespace, name);
        match self.find(kind, &key, |item| item.whole.then(|| self.object(kind, &key, item)).flatten())? {
            Some(None) => {
                self.ask(PendingRequest::Fetch(kind, key), || format!("read {kind} {namespace}/{name}"))?;
                Err(CacheMiss::Loading)
            }
            found => Ok(found.flatten()),
        }
    }

    fn exists(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<bool> {
        Ok(self.find(kind, &Key::new(namespace, name), |_| ())?.is_some())
    }

    fn ours(&self, kind: Kind, namespace: &str, workload: &str) -> CacheResult<Vec<Shared>> {
        self.read(
            self.core(namespace)?,
            (kind, Side::Ours),
            Interest::Owned(kind, Key::new(namespace, workload)),
            |store| {
                let owned = store.items(namespace).filter(|(_, item)| item.workload.as_deref() == Some(workload));
                owned.filter_map(|(key, item)| self.object(kind, key, item)).collect()
            },
        )
    }

    fn mentioning(&self, kind: Kind, text: &str) -> CacheResult<Vec<Shared>> {
        self.read_all((kind, Side::Theirs), Interest::Mention(kind, text.into()), |store| {
            store
                .items("")
                .filter(|(_, item)| item.contains(text))
                .filter_map(|(key, item)| self.object(kind, key, item))
                .collect()
        })
    }

    fn every(&self, kind: Kind) -> CacheResult<Vec<Shared>> {
        let on = |side| {
            self.read_all((kind, side), Interest::Keys(kind), |store| {
                store.items("").filter_map(|(key, item)| self.object(kind, key, item)).collect()
            })
        };
        let (theirs, ours) = (on(Side::Theirs), if kind.is_created() { on(Side::Ours) } else { Ok(Vec::new()) });
        Ok([theirs?, ours?].concat())
    }

    fn selecting(&self, kind: Kind, namespace: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        let interest = |label| Interest::Selecting(kind, namespace.into(), label);
        let core = self.core(namespace)?;
        for label in labels.clone() {
            core.cache.lock().subscribe(interest(Some(label)), self.signal);
        }
        self.read(core, (kind, Side::Theirs), interest(None), |store| {
            let found =
                store.items(namespace).filter(|(_, item)| item.selected().is_some_and(|own| may_select(own, labels)));
            found.filter_map(|(key, item)| self.object(kind, key, item)).collect()
        })
    }

    fn list(&self, kind: Kind, namespace: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        let question = PendingRequest::List { kind, namespace: namespace.into(), selector: selector(labels) };
        let list = self.ask(question, || format!("list {kind}s"))?;
        Ok(json::items(&list["items"]).iter().map(|one| Arc::new(Object(one.clone()))).collect())
    }

    fn labelled(&self, kind: Kind, selector: &'static str) -> CacheResult<Vec<String>> {
        let id = (kind, Side::Labelled(selector));
        self.read_all(id, Interest::Labelled(id), |store| store.items("").map(|(key, _)| key.to_string()).collect())
    }

    fn server_metric(&self, name: &'static str) -> CacheResult<Vec<String>> {
        let lines = self.ask(PendingRequest::ServerMetric(name), || "read the API server's /metrics".into())?;
        Ok(json::items(lines).iter().map(|line| json::text(line).into()).collect())
    }

    fn admit(&self, kind: Kind, live: Option<&Object>, object: &Object) -> CacheResult<Result<Object, String>> {
        let question = match live {
            None => PendingRequest::DryRunCreate(kind, object.to_string()),
            Some(live) => PendingRequest::DryRunPatch(kind, Key::of(live), json::merge_patch(live, object).to_string()),
        };
        let answer = self.ask(question, || format!("dry-run a {kind}"))?;
        Ok(answer.as_str().map_or_else(|| Ok(Object(answer.clone())), |refusal| Err(refusal.into())))
    }
}

/// The object that a dry run would have stored, or a string that says why it was refused.
fn refusal(answer: Result<Object, Error>) -> Result<Value, Error> {
    match answer {
        // Our own lack of permission says nothing about the object.
        Err(Error::Api { code: 400 | 403 | 422, category, message }) if category != Category::WriteNotPermitted => {
            Ok(message.into())
        }
        answer => answer.map(|object| object.0),
    }
}
