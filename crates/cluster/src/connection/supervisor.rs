//! The background task of one cluster. It probes the cluster, runs its watches, and drops the whole cache whenever that
//! may no longer describe the cluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::Method;
use serde_json::Value;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::JoinSet,
    time::{Instant, interval, sleep, timeout},
};

use super::{
    cache::StoreId,
    client::with_deadline,
    cluster::{Core, Health},
    error::Error,
    history,
    restart::Restarts,
    watch,
};
use tidegate_api::{
    object::{Kind, json},
    state::Identity,
};

const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(4);
const PROBE_AGAIN: Duration = Duration::from_millis(500);

/// How often a cluster that refused to show `kube-system` is asked again.
const IDENTIFY_AGAIN: Duration = Duration::from_secs(60);

/// Why the cache is dropped.
enum Interruption {
    /// The cluster is unreachable. Its watches can't be trusted, as a dead connection looks like a quiet cluster.
    Down(String),
    Restored(String),
    /// The address now leads to the cluster with this UID.
    Replaced(String),
}

pub async fn run(core: Arc<Core>, mut wanted: UnboundedReceiver<StoreId>) {
    let mut restarts = Restarts::default();
    loop {
        let mut watches = JoinSet::new();
        let interruption = restarts.catch(keep_watching(&core, &mut watches, &mut wanted)).await;
        let interruption = interruption.unwrap_or_else(Interruption::Down);
        let address = core.client.address();
        match &interruption {
            Interruption::Down(error) => core.set_health(Health::Down(error.clone())),
            Interruption::Restored(why) => tracing::warn!(address, why, "a cluster was restored; reading it again"),
            Interruption::Replaced(uid) => tracing::warn!(address, uid, "an address leads to another cluster now"),
        }
        watches.shutdown().await;
        {
            let mut cache = core.cache.lock();
            cache.stores.clear();
            while wanted.try_recv().is_ok() {}
            match &interruption {
                Interruption::Down(_) if core.identity.lock().0 == Identity::Pending => {
                    core.set_identity(Identity::Unknown)
                }
                Interruption::Down(_) => {}
                Interruption::Restored(_) => cache.raise_all(),
                Interruption::Replaced(uid) => {
                    core.set_identity(Identity::Uid(uid.clone()));
                    cache.raise_all();
                }
            }
        }
        if matches!(interruption, Interruption::Down(_)) {
            sleep(PROBE_AGAIN).await;
            restarts.pause().await;
        }
    }
}

async fn keep_watching(
    core: &Arc<Core>,
    watches: &mut JoinSet<()>,
    wanted: &mut UnboundedReceiver<StoreId>,
) -> Interruption {
    let mut probes = std::pin::pin!(keep_probing(core));
    let mut restored = std::pin::pin!(history::until_restored(core));
    let (mut running, mut sweeps) = (HashMap::new(), interval(PROBE_EVERY));
    loop {
        tokio::select! {
            interruption = &mut probes => return interruption,
            why = &mut restored => return Interruption::Restored(why),
            Some(id) = wanted.recv() => drop(running.insert(id, watches.spawn(watch::run(core.clone(), id)))),
            _ = sweeps.tick() => {
                let unused = core.cache.lock().drop_unused(Instant::now());
                unused.iter().filter_map(|id| running.remove(id)).for_each(|watch| watch.abort());
            }
            Some(ended) = watches.join_next() => if !ended.as_ref().is_err_and(|error| error.is_cancelled()) {
                return Interruption::Down(format!("a watch ended: {ended:?}"));
            },
        }
    }
}

/// Probes until two in a row have failed, or another cluster answers.
async fn keep_probing(core: &Core) -> Interruption {
    let (mut failed, mut refused_at) = (false, None);
    loop {
        match with_deadline(PROBE_DEADLINE, probe(core, &mut refused_at)).await {
            Err(error) if failed => return Interruption::Down(error.to_string()),
            Err(_) => failed = true,
            Ok(uid) => {
                failed = false;
                let known = core.identity.lock().0.clone();
                match (known, uid) {
                    (Identity::Uid(known), Some(uid)) if known != uid => return Interruption::Replaced(uid),
                    (Identity::Uid(_), _) => {}
                    (_, uid) => core.set_identity(uid.map_or(Identity::Unknown, Identity::Uid)),
                }
                core.set_health(Health::Up);
                timeout(PROBE_EVERY - PROBE_AGAIN, core.check_soon.notified()).await.ok();
            }
        }
        sleep(PROBE_AGAIN).await;
    }
}

/// Checks that the cluster answers. Returns the UID of `kube-system`, if we may read that.
async fn probe(core: &Core, refused_at: &mut Option<Instant>) -> Result<Option<String>, Error> {
    if refused_at.is_none_or(|at| at.elapsed() >= IDENTIFY_AGAIN) {
        // With version 0 the API server answers from its cache, so a slow etcd doesn't fail the probe.
        let path = format!("{}/kube-system?resourceVersion=0", Kind::Namespace.path(""));
        match core.client.call(Method::GET, &path, &Value::Null).await {
            Ok(namespace) => {
                let uid = json::text(&namespace["metadata"]["uid"]);
                return Ok((!uid.is_empty()).then(|| uid.to_owned()));
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => *refused_at = Some(Instant::now()),
            Err(error) => return Err(error),
        }
    }
    let answer = core.client.call(Method::GET, "/version", &Value::Null).await;
    // The earlier refusal may have come from a proxy in front of a cluster that was down, so ask again next time.
    answer.inspect_err(|_| *refused_at = None).map(|_| None)
}
