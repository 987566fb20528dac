//! Keeps a connection to each member, and reports whether an AttachedCluster is reachable. The other kinds of member
//! have their own controllers, so they are only read.

mod access;
mod agent;
pub mod profiles;
mod tokens;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::{
    Context,
    agents::enrolment,
    supervisor::{self, AT_ONCE, Next, Reconciler, Task, parse},
};
use crate::telemetry::ClusterHealth;
use access::Access;
use agent::AgentCheck;
use tidegate_api::{
    AttachedClusterStatus, Message, Note, Reason, StoredStatus,
    access::AGENT_TOKEN_EXPIRES,
    conditions,
    object::{Kind, Shared},
    some_of,
};
use tidegate_cluster::{Connection, Error, Health};
use tidegate_reconcile::{
    context::{CacheMiss, CacheResult, ClusterReader},
    delivery,
};
use tokens::Tokens;

/// The delay before `status.ready` is set again. Kurator's operator also writes it, and reverts each of our writes.
const REWRITE_READY_AFTER: Duration = Duration::from_secs(30);

/// The delay before a credential plugin that has failed is run again.
const RERUN_PLUGIN_AFTER: Duration = Duration::from_secs(30);

/// How to reach the member, or why that is not known.
type Credentials = Result<Access, Message>;

pub struct ClusterReconciler {
    task: Task,
    /// The kubeconfig in use, and the connection made from it.
    current: Option<(Credentials, Connection)>,
    /// The last usable kubeconfig. `kubectl delete -f` removes the Secret along with the cluster, but the hand-back
    /// still needs it.
    last_good: Option<Access>,
    tokens: Tokens,
    /// It starts once the current connection has answered the leader.
    agent: Option<AgentCheck>,
    /// What we last changed `status.ready` to, and when.
    asserted: Option<(bool, Instant)>,
}

/// Connects to a Cluster only when a Fleet or a Rollout uses it, because a hub may manage many unrelated clusters.
pub async fn connect_on_demand(context: &Arc<Context>) {
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            wanted = context.members.newly_requested() => for (kind, key) in wanted {
                tasks.spawn(supervisor::run::<ClusterReconciler>(Task::new(context, kind, key)));
            },
            // A task that panics drops its connection, so the connection is requested again.
            Some(ended) = tasks.join_next() => if let Err(error) = ended {
                tracing::error!(%error, "a cluster's task failed, and will be started again");
                tokio::time::sleep(Duration::from_secs(1)).await;
            },
        }
    }
}

impl Reconciler for ClusterReconciler {
    const KIND: Kind = Kind::AttachedCluster;
    const IN_EVERY_SHARD: bool = true;

    fn new(task: Task) -> Self {
        ClusterReconciler {
            task,
            current: None,
            last_good: None,
            tokens: Tokens::default(),
            agent: None,
            asserted: None,
        }
    }

    async fn reconcile(&mut self, object: &Shared) -> Result<Next, Error> {
        match access::read(&self.task, object).await {
            Ok(found) => {
                let found = found.or_else(|error| self.last_good.clone().filter(|_| object.is_deleting()).ok_or(error));
                self.connect(found, object).await;
            }
            Err(CacheMiss::Failed(error)) if self.current.is_none() => {
                self.publish(Connection::Broken(error.to_message().after("its kubeconfig can't be read: ")));
                return Err(Error::Transport(error.message));
            }
            // Keep the existing connection when the hub can't be read.
            Err(CacheMiss::Failed(error)) => return Err(Error::Transport(error.message)),
            Err(CacheMiss::Loading) => return Ok(None),
        }
        let rerun = self.has_plugin_failed().then_some(RERUN_PLUGIN_AFTER);
        if !self.task.context.leadership.is_held() {
            return Ok(rerun);
        }
        let (options, mut renew) = (&self.task.context.options, None);
        if self.task.kind == Kind::AttachedCluster && options.shard.has(object) {
            let member = match &self.current {
                Some((_, Connection::Open(member))) => Some(&**member),
                _ => None,
            };
            renew = self.tokens.keep(&self.task, object, member).await;
        }
        let is_ours = self.task.kind == Kind::AttachedCluster && !options.rollouts_only && options.shard.has(object);
        if is_ours && self.task.set_finalizer(object, true).await? {
            return Ok(AT_ONCE);
        }
        // Even alongside Kurator, a finalizer from an earlier run must be removed, or it would block deletion forever.
        let users = (object.is_deleting() && self.task.kind == Kind::AttachedCluster).then(|| self.users());
        if users.as_ref().is_some_and(|users| users.as_ref().is_ok_and(Vec::is_empty)) {
            return self.task.set_finalizer(object, false).await.map(|_| None);
        }
        let now = Timestamp::now();
        let expiry = object.time(AGENT_TOKEN_EXPIRES).and_then(|end| Duration::try_from(end.duration_since(now)).ok());
        let next =
            [users.is_some().then_some(Duration::from_millis(500)), rerun, renew, expiry].into_iter().flatten().min();

        let Some((_, connection)) = &self.current else { return Ok(next) };
        let Ok(fault) = fault(connection, &self.task) else { return Ok(next) };
        let known_cause = enrolment::obstacle(object, now).map(|why| Note::new(Reason::Unreachable, why));
        let fault = fault.map(|fault| known_cause.filter(|_| fault.reason == Reason::Unreachable).unwrap_or(fault));
        let ready = fault.is_none();
        if let (Connection::Open(member), true) = (connection, ready && self.task.kind != Kind::Fleet) {
            self.agent.get_or_insert_with(|| AgentCheck::start(self.task.clone(), member.client().clone()));
        }
        let (agent_fault, token_fault) = (self.agent.as_ref().and_then(AgentCheck::fault), self.tokens.fault());
        if self.task.kind != Kind::Fleet {
            let health =
                ClusterHealth { ready, agent_stopped: agent_fault.is_some(), token_expiring: token_fault.is_some() };
            self.task.context.telemetry.cluster(&self.task.namespace, &self.task.name, Some(health));
        }
        if !is_ours {
            return Ok(next);
        }
        let mut wanted = vec![("Ready", ready, fault.unwrap_or(Note::new(Reason::Ready, "it answers")))];
        let waiting = match users {
            Some(Ok(users)) => Some(format!("waiting for these to stop using the cluster: {}", some_of(users))),
            Some(Err(CacheMiss::Failed(error))) => Some(format!("can't tell what still uses the cluster: {error}")),
            _ => None,
        };
        wanted.extend(waiting.map(|message| ("HandingBack", true, Note::new(Reason::HandingBack, message))));
        wanted.extend(token_fault.map(|fault| ("TokenExpiring", true, fault)));
        wanted.extend(agent_fault.map(|fault| ("AgentStopped", true, fault)));
        let before: AttachedClusterStatus = parse(object, "status").unwrap_or_default();
        let conditions = conditions(&before.conditions, wanted, object.generation(), now);
        let disputed = self.asserted.filter(|(said, _)| *said == ready && before.ready != ready);
        if let Some(rest) = disputed.and_then(|(_, at)| REWRITE_READY_AFTER.checked_sub(at.elapsed())) {
            return Ok(Some(next.map_or(rest, |next| next.min(rest))));
        }
        self.task.save(object, AttachedClusterStatus { ready, conditions }).await?;
        self.asserted = (before.ready != ready).then(|| (ready, Instant::now())).or(self.asserted);
        Ok(next)
    }
}

/// Why a member can't be used, if it can't. `task` is woken when that may have changed.
pub fn fault(connection: &Connection, task: &Task) -> CacheResult<Option<Note>> {
    match connection {
        Connection::Open(cluster) => match cluster.health(&task.signal) {
            Health::Unknown => Err(CacheMiss::Loading),
            Health::Up => Ok(None),
            Health::Down(error) => Ok(Some(Note::new(Reason::Unreachable, error))),
        },
        Connection::Broken(why) => Ok(Some(Note::new(Reason::InvalidKubeconfig, why))),
        Connection::Pending => Err(CacheMiss::Loading),
    }
}

impl ClusterReconciler {
    fn has_plugin_failed(&self) -> bool {
        matches!(self.current, Some((Ok(Access::Profile(_)), Connection::Broken(_))))
    }

    /// Creates a new client and new watches when the credentials change, so that nothing keeps using the old ones. A
    /// renewed token is only swapped, because reading a large cluster again each day would delay its releases.
    async fn connect(&mut self, credentials: Credentials, object: &Shared) {
        if self.current.as_ref().is_some_and(|(used, _)| *used == credentials) && !self.has_plugin_failed() {
            return;
        }
        if let (Ok(new), Some((Ok(old), Connection::Open(cluster)))) = (&credentials, &mut self.current)
            && new.new_token(old).is_some_and(|token| cluster.client().replace_token(&token).is_ok())
        {
            (*old, self.last_good) = (new.clone(), Some(new.clone()));
            return;
        }
        let connection = match &credentials {
            Ok(access) => match access::open(&self.task, object, access).await {
                Ok(cluster) => {
                    self.last_good = Some(access.clone());
                    Connection::Open(cluster)
                }
                Err(why) => Connection::Broken(why),
            },
            Err(why) => Connection::Broken(why.clone()),
        };
        self.publish(connection.clone());
        (self.current, self.agent) = (Some((credentials, connection)), None);
    }

    fn publish(&self, connection: Connection) {
        self.task.context.members.set(self.task.kind, &self.task.namespace, &self.task.name, connection);
    }

    /// The Rollouts that still list this cluster, and the Flux objects that need its kubeconfig to clean up.
    fn users(&self) -> CacheResult<Vec<String>> {
        let (reader, name, mut users) = (self.task.reader(), &self.task.name, Vec::new());
        let syncs = if self.task.context.options.rollouts_only { &[][..] } else { &delivery::SYNC_KINDS };
        for &kind in [Kind::Rollout].iter().chain(syncs) {
            let mut found = reader.mentioning(kind, name)?;
            found.retain(|one| {
                let lists = StoredStatus(one).clusters().iter().any(|cluster| cluster.name == *name);
                one.namespace() == self.task.namespace && (lists || delivery::cluster_of(one) == Some(name))
            });
            for one in found {
                // An orphaned Kustomization or HelmRelease will never be deleted, so don't wait for it.
                let is_kept = |(kind, name)| reader.exists(kind, &self.task.namespace, name);
                if one.is_deleting() || delivery::owner_of(&one).map_or(Ok(true), is_kept)? {
                    users.push(format!("{kind} {}", one.name()));
                }
            }
        }
        Ok(users)
    }
}

impl Drop for ClusterReconciler {
    fn drop(&mut self) {
        self.task.context.members.remove(self.task.kind, &self.task.namespace, &self.task.name);
        self.task.context.telemetry.cluster(&self.task.namespace, &self.task.name, None);
    }
}
