//! Finds a member's agent, and renews the Lease that keeps its fail-safe from acting.
//!
//! One task does that for all the Rollouts of a hub namespace, and only while one of them has a canary in the member.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    client::Client,
    cluster::Cluster,
    error::Error,
    signal::{Signal, Subscribers},
};
use tidegate_api::object::{Kind, json::count};
use tidegate_reconcile::fail_safe::{self, Agent, LeaseName, heartbeat};

/// How often a member is asked again whether it has an agent, and what its limit is.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

const RETRY: Duration = Duration::from_secs(1);

/// The controller that judges a Rollout's canaries.
pub trait Judge: Send + Sync {
    /// The namespace in which members run their agent.
    fn agent_namespace(&self) -> &str;

    /// The name of the Lease to renew. It stays the same when another replica takes over, and differs from that of any
    /// other controller or hub namespace.
    fn fail_safe_lease(&self) -> String;

    fn until_leader(&self) -> BoxFuture<'_, ()>;

    /// Fails, with the reason, if the hub is in a state in which a rollback could not be saved.
    fn check_hub(&self) -> BoxFuture<'_, Result<(), String>>;
}

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Absent,
    Present {
        limit: Duration,
        /// When the last renewal that succeeded was sent.
        renewed_at: Option<Instant>,
        failure: Option<String>,
    },
}

type Watched = Arc<Mutex<(State, Subscribers<()>)>>;

/// The running renewals of one member, by the name of their Lease.
#[derive(Default)]
pub struct Renewals(Mutex<HashMap<LeaseName, Weak<Renewal>>>);

/// The handle of the task. Dropping it stops the renewals.
pub struct Renewal {
    agent_namespace: String,
    lease: LeaseName,
    state: Watched,
    task: AbortHandle,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Renewal {
    /// The renewal for `judge` in `cluster`, which is started if there is none.
    pub fn join(cluster: &Cluster, judge: Arc<dyn Judge>, workload_namespace: &str) -> Arc<Renewal> {
        let agent_namespace = judge.agent_namespace().to_owned();
        // An account for some namespaces must not be able to write the Leases of other accounts.
        let namespace = if cluster.namespaces().is_empty() { &agent_namespace } else { workload_namespace }.to_owned();
        let lease = LeaseName { namespace, name: judge.fail_safe_lease() };
        let mut all = cluster.renewals.0.lock();
        all.retain(|_, renewal| renewal.strong_count() > 0);
        if let Some(running) = all.get(&lease).and_then(Weak::upgrade) {
            return running;
        }
        let state = Watched::default();
        let task = Task { member: cluster.client().clone(), judge, lease: lease.clone(), state };
        let (state, task) = (task.state.clone(), tokio::spawn(task.run()).abort_handle());
        let renewal = Arc::new(Renewal { agent_namespace, lease: lease.clone(), state, task });
        all.insert(lease, Arc::downgrade(&renewal));
        renewal
    }

    /// What is known of the agent. `signal` is raised when that may let a canary have more traffic.
    pub fn agent(&self, signal: &Arc<Signal>) -> Agent {
        let (state, subscribers) = &mut *self.state.lock();
        subscribers.add((), signal);
        let lapse = match &*state {
            State::Unknown => return Agent::Unknown,
            State::Absent => return Agent::Absent,
            present if present.is_renewed() => None,
            State::Present { failure, .. } => {
                Some(failure.clone().unwrap_or_else(|| "the hub has yet to renew its Lease for the agent".into()))
            }
        };
        Agent::Present { namespace: self.agent_namespace.clone(), lease: self.lease.clone(), lapse }
    }
}

impl State {
    fn is_renewed(&self) -> bool {
        matches!(self, State::Present { limit, renewed_at: Some(at), .. } if fail_safe::is_recent(at.elapsed(), *limit))
    }
}

struct Task {
    member: Client,
    judge: Arc<dyn Judge>,
    lease: LeaseName,
    state: Watched,
}

impl Task {
    async fn run(self) {
        let (mut limit, mut renewed_at) = (None, None);
        loop {
            // A member that doesn't answer keeps the agent that it was last known to have.
            match self.find_agent().await {
                Ok(found) => limit = found,
                Err(_) if limit.is_some() => {}
                // A role from before there were agents can't read the Lease.
                Err(error) if error.code() == Some(403) => {}
                Err(_) => {
                    sleep(RETRY).await;
                    continue;
                }
            }
            let Some(limit) = limit else {
                self.publish(State::Absent);
                sleep(LOOK_AGAIN).await;
                continue;
            };
            if renewed_at.is_none() {
                self.publish(State::Present { limit, renewed_at, failure: None });
            }
            self.judge.until_leader().await;
            let end = Instant::now() + LOOK_AGAIN;
            while Instant::now() < end {
                let began = Instant::now();
                let failure = self.renew().await.map(|sent_at| renewed_at = Some(sent_at)).err();
                let pause = fail_safe::renewal_interval(limit);
                let next = began + if failure.is_some() { pause.min(RETRY) } else { pause };
                self.publish(State::Present { limit, renewed_at, failure });
                sleep_until(next).await;
            }
        }
    }

    /// The agent's `--fail-safe-seconds`, if the member has an agent.
    async fn find_agent(&self) -> Result<Option<Duration>, Error> {
        let lease = self.member.get(Kind::Lease, self.judge.agent_namespace(), heartbeat::LEASE).await?;
        let seconds = lease.map(|lease| count(&lease["spec"]["leaseDurationSeconds"]));
        Ok(seconds.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into())))
    }

    /// Returns when the renewal was sent. A controller that couldn't roll back doesn't renew.
    async fn renew(&self) -> Result<Instant, String> {
        self.judge.check_hub().await?;
        let (sent_at, LeaseName { namespace, name }) = (Instant::now(), &self.lease);
        match self.member.renew_lease(namespace, name, json!({"holderIdentity": "tidegate"})).await {
            Ok(()) => Ok(sent_at),
            Err(error) => Err(format!("can't renew Lease {namespace}/{name} for the agent: {error}")),
        }
    }

    fn publish(&self, new: State) {
        let (state, subscribers) = &mut *self.state.lock();
        let is_still_absent = matches!((&state, &new), (State::Absent, State::Absent));
        let is_news = !(is_still_absent || (state.is_renewed() && new.is_renewed()));
        *state = new;
        if is_news {
            subscribers.raise_all();
        }
    }
}
