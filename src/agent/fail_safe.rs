//! Withdraws the canaries of a hub that has stopped renewing its Lease. What to write is decided by
//! [`tidegate_reconcile::fail_safe`].

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::labelled::{self, Objects};
use tidegate_api::object::{Kind, Shared};
use tidegate_cluster::{Backoff, Client, Cluster, Collection, Signal};
use tidegate_reconcile::{
    context::{OWNER, Write},
    fail_safe::{self, LABEL, LeaseName, Record},
};

/// How often a Lease is read while a canary depends on it.
const POLL: Duration = Duration::from_millis(500);

/// A record that can't be planned in this time is tried again, so that it delays no other.
const PLAN_DEADLINE: Duration = Duration::from_secs(2);

/// The most Leases that the records of one namespace may name, since each is polled.
const MAX_LEASES: usize = 8;

const CONCURRENCY: usize = 16;

/// The longest pause before a withdrawal is repeated that something has undone.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What is known of one hub's Lease.
struct Hub {
    /// The Lease's `renewTime`. It is only compared for equality, because it is from the hub's clock.
    renewed: Value,
    /// When that was first seen.
    since: Instant,
    /// By the UID of a record.
    attempts: HashMap<String, Attempts>,
}

struct Attempts {
    next_at: Instant,
    pauses: Backoff,
    /// The last problem that was logged.
    problem: String,
}

pub async fn run(client: &Client, namespace: &str, limit: Duration) {
    let (path, selector) = (Kind::ConfigMap.path(""), format!("{LABEL}={namespace}"));
    let collection =
        Collection { path: &path, label_selector: &selector, metadata_only: true, ..Collection::default() };
    let (records, seen) = watch::channel(Objects::new());
    tokio::join!(labelled::follow(client, collection, &records), guard(client, limit, seen));
}

async fn guard(client: &Client, limit: Duration, mut records: watch::Receiver<Objects>) {
    let (mut hubs, mut cluster) = (BTreeMap::<LeaseName, Hub>::new(), None);
    let mut groups = BTreeMap::new();
    loop {
        if records.has_changed().unwrap_or(false) {
            groups = by_lease(&records.borrow_and_update());
        }
        hubs.retain(|lease, _| groups.contains_key(lease));
        for lease in groups.keys() {
            let new = || Hub { renewed: Value::Null, since: Instant::now(), attempts: HashMap::new() };
            hubs.entry(lease.clone()).or_insert_with(new);
        }
        // The workloads are read only once a hub is late, and early enough to be cached when the limit is reached.
        let is_late = |hub: &Hub| !fail_safe::is_recent(hub.since.elapsed(), limit);
        cluster = hubs.values().any(is_late).then(|| cluster.unwrap_or_else(|| Cluster::connect(client.clone(), "")));
        let each = hubs.iter_mut().zip(groups.values()).map(|((lease, hub), records)| {
            let cluster = cluster.as_ref().filter(|_| is_late(hub));
            hub.check(client, lease, cluster, records, limit)
        });
        join_all(each).await;
        if groups.is_empty() {
            records.changed().await.ok();
            records.mark_changed();
        } else {
            sleep(POLL).await;
        }
    }
}

fn by_lease(records: &Objects) -> BTreeMap<LeaseName, Vec<Shared>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut named = HashMap::<&str, BTreeSet<LeaseName>>::new();
    for ((namespace, name), object) in records {
        let leases = named.entry(namespace).or_default();
        let within_limit = |record: Record| {
            leases.extend((leases.len() < MAX_LEASES).then(|| record.lease.clone()));
            leases
                .contains(&record.lease)
                .then_some(record)
                .ok_or(format!("its namespace names over {MAX_LEASES} Leases"))
        };
        match Record::read(object).and_then(within_limit) {
            Ok(record) => groups.entry(record.lease).or_default().push(object.clone()),
            Err(error) => tracing::warn!(namespace, name, error, "can't use a ConfigMap with the label {LABEL}"),
        }
    }
    groups
}

impl Hub {
    /// The Lease is read after the writes are planned. A hub renews it before it gives traffic back, so a write that
    /// would undo that is either not sent, or fails because its object has changed.
    async fn check(
        &mut self,
        client: &Client,
        lease: &LeaseName,
        cluster: Option<&Arc<Cluster>>,
        records: &[Shared],
        limit: Duration,
    ) {
        let mut planned = Vec::new();
        if let Some(cluster) = cluster {
            let is_due =
                |record: &&Shared| self.attempts.get(record.uid()).is_none_or(|one| one.next_at <= Instant::now());
            let each = records.iter().filter(is_due).map(|record| async move { (record, plan(cluster, record).await) });
            planned = join_all(each).await;
        }
        // A Lease that can't be read may have been renewed. The watch of the records logs such failures.
        let Ok(found) = client.get(Kind::Lease, &lease.namespace, &lease.name).await else { return };
        let renewed = found.map(|found| found["spec"]["renewTime"].clone()).unwrap_or_default();
        if renewed != self.renewed && !renewed.is_null() {
            if self.since.elapsed() >= limit {
                tracing::info!(lease = lease.name, silent_seconds = self.since.elapsed().as_secs(), "the hub is back");
            }
            *self = Hub { renewed, since: Instant::now(), attempts: HashMap::new() };
        }
        let Some(cluster) = cluster.filter(|_| self.since.elapsed() >= limit) else { return };
        let each = planned
            .into_iter()
            .map(|(record, writes)| async move { (record, async { perform(cluster, record, &writes?).await }.await) });
        for (record, result) in stream::iter(each).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            self.note(record, result);
        }
    }

    fn note(&mut self, record: &Shared, result: Result<bool, String>) {
        let attempts = self.attempts.entry(record.uid().into()).or_insert_with(|| Attempts {
            next_at: Instant::now(),
            pauses: Backoff::new(POLL, LONGEST_PAUSE),
            problem: String::new(),
        });
        match result {
            Ok(false) => {}
            Ok(true) => attempts.next_at = Instant::now() + attempts.pauses.next_delay(),
            Err(problem) if problem == attempts.problem => {}
            Err(problem) => {
                let (namespace, record) = (record.namespace(), record.name());
                tracing::warn!(namespace, record, problem, "the hub is lost, but a canary can't be withdrawn");
                attempts.problem = problem;
            }
        }
    }
}

async fn plan(cluster: &Cluster, record: &Shared) -> Result<Vec<Write>, String> {
    let planned = cluster.read(PLAN_DEADLINE, |reader| fail_safe::withdraw(reader, record, Timestamp::now())).await?;
    planned.obstacle.map_or(Ok(planned.writes), |obstacle| Err(obstacle.message))
}

/// Returns whether traffic was moved.
async fn perform(cluster: &Cluster, record: &Shared, writes: &[Write]) -> Result<bool, String> {
    let (signal, mut has_moved) = (Signal::new(), false);
    let results = join_all(writes.iter().map(|write| cluster.write(write, &signal))).await;
    for (write, result) in writes.iter().zip(results) {
        let (kind, object, purpose) = (write.kind.name(), write.object().name(), &write.purpose);
        match result {
            Ok(()) if write.moves_traffic => {
                let (namespace, rollout) = (record.namespace(), record.annotation(OWNER));
                tracing::warn!(namespace, rollout, kind, object, "the hub is lost; withdrew a canary");
                has_moved = true;
            }
            Err(error) if !error.is_stale() => return Err(format!("{kind} {object}: can't {purpose}: {error}")),
            Ok(()) | Err(_) => {}
        }
    }
    Ok(has_moved)
}
