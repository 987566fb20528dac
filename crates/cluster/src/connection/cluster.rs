//! The connection to one cluster: a client, a cache that all rollouts share, and a health probe.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc},
    task::AbortHandle,
    time::{Instant, timeout_at},
};

use super::{
    blocked::BlockedServices,
    cache::{Cache, Interest, Store, StoreId, StoreState},
    client::Client,
    error::Error,
    history::History,
    key::Key,
    limiter::{ConcurrencyLimiter, Permit},
    renewal::Renewals,
    signal::{Signal, Subscribers},
    supervisor,
    withdrawals::Withdrawals,
};
use tidegate_api::{
    object::{Kind, Object},
    state::{Identity, Priority},
};
use tidegate_reconcile::context::{Action, Write};

/// Every cluster serves these kinds and every member's role grants them, so a failure to watch one marks the whole
/// cluster as down. A failure to watch any other kind affects only the readers of that kind.
const BASIC_KINDS: [Kind; 3] = [Kind::ControllerRevision, Kind::Deployment, Kind::Service];

/// Timeout for the initial cache sync. Before the sync, a reconcile would only run into cache misses.
const CACHE_SYNC_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Unknown,
    Up,
    Down(String),
}

pub(super) struct Core {
    pub client: Client,
    /// The namespace that is watched; empty for all.
    pub namespace: String,
    pub cache: Mutex<Cache>,
    pub health: Mutex<Health>,
    pub identity: Mutex<(Identity, Subscribers<()>)>,
    pub history: History,
    /// Triggers the next health probe early.
    pub check_soon: Notify,
    wanted: mpsc::UnboundedSender<StoreId>,
}

/// The connection to one cluster. Dropping it stops its watches.
pub struct Cluster {
    /// The cache of the whole cluster or, if it is confined, of its first namespace and of the kinds that have none.
    core: Arc<Core>,
    /// The caches of the further namespaces. It is `None` unless the credentials are confined to some namespaces.
    others: Option<Vec<Arc<Core>>>,
    supervisors: Vec<AbortHandle>,
    /// If this cluster is a Karmada control plane, the members that have been reached through its proxy.
    members: Mutex<HashMap<String, Arc<Cluster>>>,
    limiter: ConcurrencyLimiter,
    withdrawals: Withdrawals,
    blocked_services: BlockedServices,
    pub(super) renewals: Renewals,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.supervisors.iter().for_each(AbortHandle::abort);
    }
}

impl Core {
    fn start(client: Client, namespace: &str) -> (Arc<Core>, AbortHandle) {
        let (wanted, requests) = mpsc::unbounded_channel();
        let (cache, health, identity, history, check_soon) = Default::default();
        let namespace = namespace.into();
        let core = Arc::new(Core { client, namespace, cache, health, identity, history, check_soon, wanted });
        (core.clone(), tokio::spawn(supervisor::run(core, requests)).abort_handle())
    }

    /// Up only if the probe passes and no watch of a basic kind is failing.
    fn health(&self, signal: &Arc<Signal>) -> Health {
        let mut cache = self.cache.lock();
        cache.subscribe(Interest::Health, signal);
        let needed = cache.stores.iter().filter(|((kind, _), _)| BASIC_KINDS.contains(kind));
        let failures = needed.filter_map(|(_, store)| match &store.state {
            StoreState::Failed(error) => Some(&error.message),
            _ => None,
        });
        match (self.health.lock().clone(), failures.min()) {
            (Health::Up, Some(error)) => Health::Down(error.clone()),
            (health, _) => health,
        }
    }

    /// Returns the store, and starts its watch if this is the first read.
    pub fn store<'a>(&self, cache: &'a mut Cache, id: StoreId) -> &'a Store {
        cache.stores.entry(id).or_insert_with(|| {
            self.wanted.send(id).ok();
            Store::default()
        })
    }

    /// Triggers the next health probe early if `error` suggests that the whole cluster is failing.
    pub fn probe_if_unhealthy(&self, error: &Error) {
        if matches!(error.code(), None | Some(401 | 429)) {
            self.check_soon.notify_one();
        }
    }

    pub fn set_health(&self, health: Health) {
        if std::mem::replace(&mut *self.health.lock(), health.clone()) != health {
            self.cache.lock().raise_all();
        }
    }

    pub fn set_identity(&self, identity: Identity) {
        let (known, subscribers) = &mut *self.identity.lock();
        if *known != identity {
            *known = identity;
            subscribers.raise_all();
        }
    }
}

impl Cluster {
    /// Starts connecting and returns at once. Reads are cache misses until the cluster has answered.
    pub fn connect(client: Client, namespace: &str) -> Arc<Cluster> {
        Cluster::start(client, namespace, None)
    }

    /// Like [`Cluster::connect`], for credentials that have rights only in `namespaces`. Reads of any other fail. With no
    /// namespaces, it is for the whole cluster.
    pub fn connect_within(client: Client, namespaces: &[String]) -> Arc<Cluster> {
        match namespaces.split_first() {
            Some((first, others)) => Cluster::start(client, first, Some(others)),
            None => Cluster::connect(client, ""),
        }
    }

    fn start(client: Client, namespace: &str, others: Option<&[String]>) -> Arc<Cluster> {
        let mut supervisors = Vec::new();
        let mut start = |namespace: &str| {
            let (core, supervisor) = Core::start(client.clone(), namespace);
            supervisors.push(supervisor);
            core
        };
        Arc::new(Cluster {
            core: start(namespace),
            others: others.map(|others| others.iter().map(|namespace| start(namespace)).collect()),
            supervisors,
            members: Mutex::default(),
            limiter: ConcurrencyLimiter::default(),
            withdrawals: Withdrawals::default(),
            blocked_services: BlockedServices::default(),
            renewals: Renewals::default(),
        })
    }

    pub(super) fn cores(&self) -> impl Iterator<Item = &Arc<Core>> {
        [&self.core].into_iter().chain(self.others.iter().flatten())
    }

    /// The cache that has the objects of `namespace`, unless the credentials have no rights there.
    pub(super) fn core_for(&self, namespace: &str) -> Option<&Arc<Core>> {
        self.cores().find(|core| self.others.is_none() || namespace.is_empty() || core.namespace == namespace)
    }

    /// The namespaces to which the credentials are confined. There are none if they are for the whole cluster.
    pub fn namespaces(&self) -> Vec<&str> {
        self.cores().filter(|_| self.others.is_some()).map(|core| core.namespace.as_str()).collect()
    }

    /// The member called `name`, by way of Karmada's cluster proxy.
    pub fn member(&self, name: &str) -> Result<Arc<Cluster>, Error> {
        let mut members = self.members.lock();
        if let Some(member) = members.get(name) {
            return Ok(member.clone());
        }
        let client = self.client().under(&format!("{}/{name}/proxy", Kind::KarmadaCluster.path("")))?;
        Ok(members.entry(name.into()).or_insert(Cluster::connect(client, "")).clone())
    }

    /// Closes the connections to the Karmada members that `is_kept` rejects.
    pub fn keep_members(&self, is_kept: impl Fn(&str) -> bool) {
        self.members.lock().retain(|name, _| is_kept(name));
    }

    pub fn withdrawals(&self) -> &Withdrawals {
        &self.withdrawals
    }

    /// Waits until the concurrency limit allows a reconcile in this cluster.
    pub async fn permit(&self, priority: Priority) -> Permit<'_> {
        let deadline = Instant::now() + CACHE_SYNC_TIMEOUT;
        let permit = self.limiter.take(priority).await;
        if matches!(priority, Priority::FirstSync | Priority::Background) {
            timeout_at(deadline, self.listed()).await.ok();
        }
        permit
    }

    pub fn blocked_services(&self) -> &BlockedServices {
        &self.blocked_services
    }

    /// Returns once no watch is waiting for its first list.
    pub async fn listed(&self) {
        let signal = Signal::new();
        let is_loading = |core: &Arc<Core>| {
            let mut cache = core.cache.lock();
            cache.subscribe(Interest::Health, &signal);
            cache.is_loading() && !matches!(*core.health.lock(), Health::Down(_))
        };
        while self.cores().any(is_loading) {
            signal.woken().await;
        }
    }

    pub fn client(&self) -> &Client {
        &self.core.client
    }

    /// The cluster's identity. `signal` is raised when it changes.
    pub fn identity(&self, signal: &Arc<Signal>) -> Identity {
        let (identity, subscribers) = &mut *self.core.identity.lock();
        subscribers.add((), signal);
        identity.clone()
    }

    /// Whether the cluster can be used. One namespace that can't be read doesn't make the others unusable. `signal` is
    /// raised when the result may have changed.
    pub fn health(&self, signal: &Arc<Signal>) -> Health {
        let all = self.cores().map(|core| core.health(signal));
        all.reduce(|best, next| if next == Health::Up { next } else { best }).unwrap_or_default()
    }

    /// Like [`Cluster::health`], whatever the state of the watches.
    pub fn probe(&self, signal: &Arc<Signal>) -> Health {
        self.core.cache.lock().subscribe(Interest::Health, signal);
        self.core.health.lock().clone()
    }

    /// Fetches the latest version of an object into the cache.
    pub async fn refresh(&self, kind: Kind, namespace: &str, name: &str, asker: &Arc<Signal>) -> Result<(), Error> {
        self.fetch(kind, &Key::new(namespace, name), true, asker).await
    }

    /// Fetches an object into the cache. Without `latest`, any version at least as new as the cached one is accepted.
    pub(super) async fn fetch(&self, kind: Kind, key: &Key, latest: bool, asker: &Arc<Signal>) -> Result<(), Error> {
        let (namespace, name) = key.parts();
        let core = self.core_for(namespace).unwrap_or(&self.core);
        let known_at = core.cache.lock().version_of(kind, key);
        let answer = self.client().get_since(kind, namespace, name, if latest { 0 } else { known_at }).await;
        match answer.inspect_err(|error| core.probe_if_unhealthy(error))? {
            Some(object) => core.cache.lock().record(kind, &object, true, asker),
            None => core.cache.lock().record_absence(kind, key, known_at, asker),
        }
        Ok(())
    }

    /// Performs a write, and updates the cache with its result, or with the current object if the write conflicted.
    pub async fn write(&self, write: &Write, asker: &Arc<Signal>) -> Result<(), Error> {
        let result = self.client().write(write).await;
        self.record_result(write.kind, write.object(), result, asker).await
    }

    /// Like [`Cluster::write`], and returns the object as the API server stored it, unless the write was a delete.
    pub async fn send_write(&self, write: &Write, asker: &Arc<Signal>) -> Result<Option<Object>, Error> {
        let result = self.client().write(write).await;
        let stored = result.as_ref().ok().cloned().flatten();
        self.record_result(write.kind, write.object(), result, asker).await.map(|()| stored)
    }

    /// Like [`Cluster::write`], but an update sends the whole object, and fails if it changes nothing.
    pub async fn write_whole(&self, write: &Write, asker: &Arc<Signal>) -> Result<(), Error> {
        let Action::Update { after, .. } = &write.action else { return self.write(write, asker).await };
        let result = self.client().replace(write.kind, after).await.and_then(|stored| {
            let is_undone = stored.version() == after.version();
            if is_undone { Err(Error::NotSent("an admission webhook undid the change".into())) } else { Ok(stored) }
        });
        self.record_result(write.kind, after, result.map(Some), asker).await
    }

    /// Saves an object's status, unless the object has changed. Returns its new version.
    pub async fn write_status(
        &self,
        kind: Kind,
        live: &Object,
        status: Value,
        asker: &Arc<Signal>,
    ) -> Result<String, Error> {
        let mut after = live.clone();
        after.set(&["status"], status);
        let result = self.client().update(kind, live, &after, "/status").await;
        let version = result.as_ref().map(|saved| saved.version().to_owned()).unwrap_or_default();
        self.record_result(kind, live, result.map(Some), asker).await.map(|()| version)
    }

    async fn record_result(
        &self,
        kind: Kind,
        about: &Object,
        result: Result<Option<Object>, Error>,
        asker: &Arc<Signal>,
    ) -> Result<(), Error> {
        let core = self.core_for(about.namespace()).unwrap_or(&self.core);
        match result {
            Ok(Some(object)) => core.cache.lock().record(kind, &object, false, asker),
            Ok(None) => {
                core.cache.lock().record_absence(kind, &Key::of(about), about.version().parse().unwrap_or(0), asker)
            }
            Err(error) => {
                core.probe_if_unhealthy(&error);
                if error.is_stale() {
                    self.refresh(kind, about.namespace(), about.name(), asker).await?;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::{super::cache::Side, *};

    #[tokio::test]
    async fn a_confined_cluster_is_listed_only_once_each_of_its_namespaces_is() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", silent.local_addr().unwrap()).parse().unwrap());
        let client = Client::new(config, Default::default()).unwrap();
        let cluster = Cluster::connect_within(client, &["shop".into(), "cart".into()]);
        let (cart, id) = (cluster.core_for("cart").unwrap(), (Kind::Service, Side::Theirs));
        cart.store(&mut cart.cache.lock(), id);
        let mut listed = std::pin::pin!(cluster.listed());
        assert_eq!(listed.as_mut().now_or_never(), None);
        cart.cache.lock().set_state(id, StoreState::Current);
        assert_eq!(listed.now_or_never(), Some(()));
    }
}
