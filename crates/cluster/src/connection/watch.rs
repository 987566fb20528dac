//! Keeps one store of the cache up to date: it lists the objects, and then watches from the list's version.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    backoff::Backoff,
    cache::{Interest, Side, StoreId, StoreState, is_hub_kind, is_listed_whole, is_whole},
    cluster::Core,
    error::Error,
    item::Item,
    key::Key,
    signal::Signal,
    stream::{Collection, StreamState},
    turns,
};
use tidegate_api::{
    Message,
    object::{Kind, SplitObject, WORKLOAD_LABEL, json},
};
use tidegate_reconcile::context::{ReadCategory, ReadError};

/// How long the server keeps a watch open. A quiet watch gives no other sign of life, so this is how soon one that has
/// stopped delivering is noticed. The next watch reuses the connection, and starts from the last event.
const WATCH_LENGTH: Duration = Duration::from_secs(15);

/// How late the end of a watch may be.
const WATCH_GRACE: Duration = Duration::from_secs(3);

const LIST_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// The longest retry delay for an optional kind that the role doesn't grant. That may last for months, and nothing
/// waits for it.
const LAST_OPTIONAL_RETRY: Duration = Duration::from_secs(120);

/// The only version that Cluster API serves before its release 1.11. Only the metadata of its Clusters is read, so
/// either version works.
const OLD_CAPI_VERSION: &str = "cluster.x-k8s.io/v1beta1";

/// How many times a first list is retried after a 404 although the CRD exists. A CRD that was just created is not
/// served yet, and these retries wait 1.5 seconds for it. Before the last, the CRD itself is read.
const NEW_CRD_RETRIES: u8 = 4;

const CRDS: StoreId = (Kind::Crd, Side::Theirs);

struct Watch {
    core: Arc<Core>,
    id: StoreId,
    /// Raised when the kind's CRD comes or goes.
    signal: Arc<Signal>,
    /// The resourceVersion to resume from. `None` means that a list is needed.
    version: Option<String>,
    /// Whether requests use [`OLD_CAPI_VERSION`].
    old_version: bool,
    /// The last request was a watch that ran its full length.
    is_renewal: bool,
    /// How many of the [`NEW_CRD_RETRIES`] have been made.
    new_crd_retries: u8,
}

/// The label selector for the objects that belong in a store.
pub fn label_selector((kind, side): StoreId) -> String {
    match side {
        Side::Ours => WORKLOAD_LABEL.to_owned(),
        Side::Theirs if kind.is_created() => format!("!{WORKLOAD_LABEL}"),
        Side::Theirs => String::new(),
        Side::Labelled(selector) => selector.to_owned(),
    }
}

/// The pauses between a watch's requests.
struct Pauses {
    usual: Backoff,
    /// Used while the role doesn't grant an optional kind.
    optional: Backoff,
}

impl Pauses {
    fn new() -> Pauses {
        Pauses { usual: Backoff::new(FIRST_RETRY, LAST_RETRY), optional: Backoff::new(LAST_RETRY, LAST_OPTIONAL_RETRY) }
    }

    /// `code` is the status with which the last request failed.
    fn next(&mut self, kind: Kind, code: Option<u16>) -> Duration {
        match code {
            Some(403) if kind.is_optional() => self.optional.next_delay(),
            _ => {
                self.optional.reset();
                self.usual.next_delay()
            }
        }
    }
}

pub async fn run(core: Arc<Core>, id: StoreId) {
    let mut watch = Watch {
        core,
        id,
        signal: Signal::new(),
        version: None,
        old_version: false,
        is_renewal: false,
        new_crd_retries: 0,
    };
    let mut pauses = Pauses::new();
    loop {
        let (began, is_renewal) = (Instant::now(), std::mem::take(&mut watch.is_renewal));
        let result = if watch.version.is_some() { watch.follow().await } else { watch.list().await };
        if began.elapsed() > LAST_RETRY * 2 {
            pauses = Pauses::new();
        }
        let code = result.as_ref().err().and_then(Error::code);
        match result {
            Ok(()) if watch.version.is_some() && began.elapsed() > FIRST_RETRY => continue,
            Ok(()) => {}
            Err(error) if error.code() == Some(404) && id.0 == Kind::CapiCluster && !watch.old_version => {
                watch.old_version = true;
                watch.version = None;
                continue;
            }
            // Karmada's Clusters have no CRD, so the lack of one doesn't show that there are none.
            Err(error) if error.code() == Some(404) && id.0.is_custom() && id.0 != Kind::KarmadaCluster => {
                watch.await_kind(&error).await
            }
            Err(error) if error.code() == Some(410) => watch.version = None,
            // Renewals are frequent, so one that meets a closing connection or a busy server gets a second try.
            Err(_) if is_renewal && matches!(code, None | Some(429 | 500..)) && began.elapsed() < WATCH_GRACE => {}
            Err(error) => {
                tracing::debug!(kind = %id.0, %error, "a watch failed");
                watch.version = None;
                // A 500 for one kind is what a broken conversion webhook gives.
                let category = match code {
                    Some(403) => ReadCategory::WatchForbidden,
                    Some(404 | 500) => ReadCategory::WatchRefused,
                    _ => ReadCategory::Other,
                };
                let problem = format!("can't watch {}s: {error}", id.0);
                let message = match code {
                    Some(403) if id.0.is_policy() => {
                        Message::new(problem, "apply deploy/member-policies.yaml to the cluster")
                    }
                    Some(403) => Message::new(problem, "grant tidegate's service account list and watch on them"),
                    _ => problem.into(),
                };
                let failure = ReadError::new(category, message);
                watch.core.cache.lock().set_state(id, StoreState::Failed(failure));
                watch.core.probe_if_unhealthy(&error);
            }
        }
        sleep(pauses.next(id.0, code)).await;
    }
}

impl Watch {
    fn path(&self) -> String {
        let kind = self.id.0;
        let namespace = if kind.is_cluster_scoped() { "" } else { &self.core.namespace };
        let mut path = kind.path(namespace);
        if self.old_version {
            path = path.replacen(kind.api_version(), OLD_CAPI_VERSION, 1);
        }
        path
    }

    async fn list(&mut self) -> Result<(), Error> {
        self.core.cache.lock().begin_list(self.id);
        let mut items = Vec::new();
        let (path, selector) = (self.path(), label_selector(self.id));
        let collection = Collection {
            path: &path,
            label_selector: &selector,
            field_selector: "",
            metadata_only: !is_listed_whole(self.id),
        };
        let take = |text: &str| {
            let object = SplitObject::new(text)?;
            let is_edited = || object.metadata_text("annotations").contains("\"tidegate.dev/");
            let whole = is_whole(self.id) || (is_listed_whole(self.id) && is_edited());
            let key = Key::of_split(&object);
            let item = Item::new(self.id, &key, object, whole);
            items.push((key, item));
            Ok(())
        };
        // Commands come from the hub, so its own kinds never wait.
        let turns = (!is_hub_kind(self.id.0)).then_some(&turns::LISTS);
        let version = self.core.client.list_texts(collection, LIST_DEADLINE, turns, take).await?;
        // A map that is built at once has full nodes, and takes half the memory of one that grew.
        let items = BTreeMap::from_iter(items);
        self.core.cache.lock().end_list(self.id, items, &version, StoreState::Current);
        self.version = Some(version);
        self.follow().await
    }

    async fn follow(&mut self) -> Result<(), Error> {
        let (path, selector) = (self.path(), label_selector(self.id));
        let collection = Collection {
            path: &path,
            label_selector: &selector,
            field_selector: "",
            metadata_only: !is_whole(self.id),
        };
        let version = self.version.as_deref().unwrap_or_default();
        let mut stream = self.core.client.watch(collection, version, WATCH_LENGTH).await?;
        let end = Instant::now() + WATCH_LENGTH;
        loop {
            let read = stream.read_split(|object, deleted| self.core.cache.lock().observe(self.id, object, deleted));
            // A watch that is still delivering is not cut off.
            let Ok(state) = timeout_at(end.max(Instant::now()) + WATCH_GRACE, read).await else {
                tracing::debug!(kind = %self.id.0, "a watch went silent; listing again");
                self.version = None;
                return Ok(());
            };
            self.version = Some(stream.version().into());
            match state? {
                StreamState::Open => {}
                StreamState::Closed if Instant::now() + WATCH_GRACE >= end => {
                    self.is_renewal = true;
                    return Ok(());
                }
                // The next watch starts from the last event, which is right unless it reaches a restored cluster.
                StreamState::Closed | StreamState::Broken(_) => {
                    self.core.history.check_soon(&self.core.cache.lock());
                    return Ok(());
                }
            }
        }
    }

    /// Whether the API server has yet to accept the kind's CRD, which can take many seconds if it is busy. Such a kind
    /// has no objects.
    async fn is_crd_unestablished(&self) -> bool {
        let (path, by_name) = (Kind::Crd.path(""), format!("metadata.name={}", self.id.0.crd_name()));
        let collection = Collection { path: &path, field_selector: &by_name, ..Collection::default() };
        let mut is_unestablished = false;
        let listed = self.core.client.list(collection, LIST_DEADLINE, |crd| {
            is_unestablished = json::condition(&crd["status"], "Established")["status"] != "True";
        });
        listed.await.is_ok() && is_unestablished
    }

    /// Handles a 404. A proxy can return 404 too, so only a missing CRD proves that the cluster has no such objects.
    /// This waits until the CRD exists, so that a cluster without KEDA, for example, is not polled for ever.
    async fn await_kind(&mut self, error: &Error) {
        self.old_version = false;
        self.version = None;
        let (signal, kind) = (self.signal.clone(), self.id.0);
        let name = Key::new("", &kind.crd_name());
        if self.new_crd_retries == NEW_CRD_RETRIES - 1 && self.is_crd_unestablished().await {
            self.new_crd_retries = 0;
            return self.core.cache.lock().end_list(self.id, BTreeMap::new(), "0", StoreState::Unserved);
        }
        loop {
            {
                let mut cache = self.core.cache.lock();
                let state = cache.stores.get(&self.id).map(|store| &store.state);
                let unserved = state == Some(&StoreState::Unserved);
                let loading = state == Some(&StoreState::Loading);
                cache.note_reader(CRDS, &self.signal);
                let crds = self.core.store(&mut cache, CRDS);
                match (&crds.state, crds.get(&name)) {
                    (StoreState::Current, None) if !unserved => {
                        cache.end_list(self.id, BTreeMap::new(), "0", StoreState::Unserved)
                    }
                    (StoreState::Current, None) | (StoreState::Loading, _) => {}
                    // A CRD takes a moment to be served, and until then it has no objects.
                    _ if unserved => return,
                    _ if loading && self.new_crd_retries < NEW_CRD_RETRIES => {
                        self.new_crd_retries += 1;
                        return;
                    }
                    _ => {
                        let version = kind.api_version();
                        let remedy = format!("if the CRD lacks version {version}, upgrade it");
                        let message = Message::new(format!("can't watch {kind}s: {error}"), remedy);
                        return cache.set_state(
                            self.id,
                            StoreState::Failed(ReadError::new(ReadCategory::WatchRefused, message)),
                        );
                    }
                }
                cache.subscribe(Interest::Named(Kind::Crd, name.clone()), &signal);
            }
            signal.woken().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_kind_that_the_role_lacks_is_asked_for_rarely() {
        let pauses = |kind, code| {
            let mut pauses = Pauses::new();
            Vec::from_iter((0..7).map(|_| pauses.next(kind, code).as_millis()))
        };
        assert_eq!(pauses(Kind::Budget, Some(403)), [5000, 10_000, 20_000, 40_000, 80_000, 120_000, 120_000]);
        assert_eq!(pauses(Kind::Budget, None), [100, 200, 400, 800, 1600, 3200, 5000]);
        assert_eq!(pauses(Kind::ClusterPolicy, Some(403)), pauses(Kind::Budget, None));
    }
}
