//! The task that reconciles one Rollout's workload in one cluster. If the cluster hangs, only this task waits.
//!
//! It takes an [`Assignment`], calls [`fail_safe::plan`], which is [`workload::plan`] with regard for an agent,
//! performs the writes, and publishes a [`ClusterReport`].

mod host;
mod on_hub;
mod writes;

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
    time::Duration,
};

use futures::future::{OptionFuture, select};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::{
    clock::Reading,
    connection::{Backoff, Cluster, Connection, Error, Health, Reader, Renewal, Restarts, Signal, turns},
};
use tidegate_api::{
    Note, Reason, RolloutName,
    object::Kind,
    state::{Assignment, ClusterReport, DesiredState, Identity, Priority, Reconciled},
};
use tidegate_reconcile::{
    context::{CacheMiss, ClusterContext, Outcome, Purpose, ReadError, Write},
    fail_safe::{self, Agent},
    karmada::{Lag, OverrideState},
    workload,
    writes::{conflicts::WriteConflicts, undone::UndoneWrites},
};
use tidegate_release::priority;

pub use host::{Host, WriteResult};

/// How long to wait before the next reconcile, if nothing changes sooner.
type Next = Option<Duration>;

const AT_ONCE: Next = Some(Duration::ZERO);

/// Adoption takes about ten reconciles. Many more means that something undoes each write.
const MAX_RECONCILES: usize = 40;

/// Kinds that are listed by request and not watched. A reader keeps such a list, so it must be replaced after a write.
const LISTED_KINDS: [Kind; 3] = [Kind::ControllerRevision, Kind::Pod, Kind::ReplicaSet];

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// How long a new leader waits for the Rollout's task to update the assignment.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// The handle of the task. Dropping it stops the task.
pub struct WorkloadReconciler {
    assignments: watch::Sender<Assignment>,
    report: Arc<Mutex<ClusterReport>>,
    handle: JoinHandle<()>,
}

impl WorkloadReconciler {
    pub fn start(host: Arc<dyn Host>, cluster: &str, assignment: Assignment) -> WorkloadReconciler {
        let (assignments, mut given) = watch::channel(assignment);
        let report = Arc::new(Mutex::new(ClusterReport::Pending));
        host.count_pending(1);
        let mut worker = Worker {
            host,
            cluster: cluster.into(),
            signal: Signal::new(),
            report: report.clone(),
            conflicts: WriteConflicts::default(),
            undone: UndoneWrites::default(),
            clock: Reading::now(),
            shifted_at: None,
            lag: Lag::default(),
            backoff: Backoff::new(FIRST_RETRY, LAST_RETRY),
            deferred: false,
            renewal: None,
            withdrawn_early: None,
        };
        // A future that took these as arguments would be larger by their size.
        let handle = tokio::spawn(async move { worker.run(&mut given).await });
        WorkloadReconciler { assignments, report, handle }
    }

    pub fn assign(&self, assignment: Assignment) {
        if *self.assignments.borrow() != assignment {
            self.assignments.send_replace(assignment);
        }
    }

    pub fn uid(&self) -> Option<String> {
        self.assignments.borrow().uid.clone()
    }

    pub fn report(&self) -> ClusterReport {
        self.report.lock().clone()
    }
}

impl Drop for WorkloadReconciler {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

struct Worker {
    host: Arc<dyn Host>,
    cluster: String,
    signal: Arc<Signal>,
    report: Arc<Mutex<ClusterReport>>,
    conflicts: WriteConflicts,
    undone: UndoneWrites,
    /// The clock reading from when no timer was last pending. A later jump of the system clock must not cut a drain
    /// short.
    clock: Reading,
    shifted_at: Option<Timestamp>,
    lag: Lag,
    backoff: Backoff,
    /// Whether a reconcile on a follower left work to be done once this replica is the leader.
    deferred: bool,
    /// Held while the workload is to have a canary, so that an agent in the cluster leaves its traffic alone.
    renewal: Option<Arc<Renewal>>,
    /// The epoch of the last rollback for which [`Worker::withdraw_early`] was tried.
    withdrawn_early: Option<u32>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.publish(ClusterReport::Unreachable("its task has ended".into()));
    }
}

impl Worker {
    async fn run(&mut self, assignments: &mut watch::Receiver<Assignment>) {
        let mut restarts = Restarts::default();
        while let Err(failure) = restarts.catch(Box::pin(self.follow(assignments))).await {
            (self.conflicts, self.undone, self.lag) = Default::default();
            self.publish(ClusterReport::Unreachable(failure));
            let withdrawn_epoch = assignments.borrow().desired.withdrawn_epoch;
            // A rollback takes another path through the code, so it is tried at once.
            let withdrawn = assignments.wait_for(|new| new.desired.withdrawn_epoch != withdrawn_epoch);
            select(Box::pin(restarts.pause()), Box::pin(withdrawn)).await;
        }
    }

    async fn follow(&mut self, assignments: &mut watch::Receiver<Assignment>) {
        loop {
            // The future is boxed, so that thousands of idle tasks use little memory.
            let Break(next) = Box::pin(self.reconcile_latest(assignments)).await else { continue };
            let signal = &self.signal;
            tokio::select! {
                () = async { self.host.until_leader().await }, if self.deferred => {}
                _ = timeout(next.unwrap_or(Duration::MAX), signal.woken()) => {}
                changed = assignments.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Reconciles the latest assignment once, unless a rollback interrupts it.
    async fn reconcile_latest(&mut self, assignments: &mut watch::Receiver<Assignment>) -> ControlFlow<Next> {
        if self.deferred && self.host.is_leader() {
            self.catch_up(assignments).await;
        }
        let assignment = assignments.borrow_and_update().clone();
        let mut withdrawals = assignments.clone();
        // A rollback doesn't wait for requests in flight. If one of them arrives late, the new epoch makes it fail.
        tokio::select! {
            next = self.reconcile_when_permitted(&assignment, assignments) => Break(next),
            _ = async { withdrawals.wait_for(|new| new.desired.withdrawn_epoch != assignment.desired.withdrawn_epoch).await.is_ok() } => Continue(()),
        }
    }

    fn publish(&self, report: ClusterReport) {
        let mut published = self.report.lock();
        if *published == report {
            return;
        }
        if report == ClusterReport::Pending {
            self.host.count_pending(1);
        } else if *published == ClusterReport::Pending {
            self.host.count_pending(-1);
        }
        *published = report;
        drop(published);
        self.host.report_changed();
    }

    /// Ends a follower's reconcile when it needs a write, or when a request has failed, as a follower's dry runs do.
    /// The previous report is withdrawn, because it is out of date and must not be acted on if this replica becomes the
    /// leader.
    fn defer(&mut self) {
        self.deferred = true;
        self.lag = Lag::default();
        self.publish(ClusterReport::Pending);
    }

    /// Rereads the Rollout after becoming the leader. If our watch on the hub has stalled, the deferred write could
    /// otherwise undo an edit that the last leader had acted on.
    async fn catch_up(&mut self, assignments: &mut watch::Receiver<Assignment>) {
        self.deferred = false;
        if assignments.borrow().priority != Priority::Rollback {
            let reread = async {
                self.host.refresh_rollout(&self.signal).await;
                assignments.changed().await
            };
            timeout(CATCH_UP_TIMEOUT, reread).await.ok();
        }
    }

    /// Waits for the cluster's concurrency limit, reconciles and reports. Returns the delay until the next reconcile.
    async fn reconcile_when_permitted(
        &mut self,
        assignment: &Assignment,
        assignments: &watch::Receiver<Assignment>,
    ) -> Next {
        let (connection, karmada_api) = self.host.connect(&self.cluster, &self.signal);
        if assignment.spec.block.workload.is_on_hub() {
            return Box::pin(self.reconcile_on_hub(assignment, connection)).await;
        }
        self.renewal = match &connection {
            Connection::Open(cluster) if assignment.desired.canary.is_some() => {
                let namespace = assignment.spec.block.workload.namespace_or(self.host.rollout().0);
                Some(Renewal::join(cluster, self.host.clone(), namespace))
            }
            _ => None,
        };
        let cluster = match connection {
            Connection::Open(cluster) => cluster,
            Connection::Pending => return None,
            Connection::Broken(why) => {
                self.publish(ClusterReport::Unreachable(why.into()));
                return None;
            }
        };
        let priority_of = |assignment: &Assignment| {
            priority::to_reconcile(assignment.priority, &assignment.desired, &self.report.lock())
        };
        let (queue, mut newer) = (priority_of(assignment), assignments.clone());
        let turns = match queue {
            Priority::Rollback if self.may_have_traffic(&assignment.desired) => &turns::WITHDRAWALS,
            Priority::Rollback | Priority::Normal => &turns::REPAIRS,
            Priority::Step | Priority::FirstSync | Priority::Background => &turns::BULK,
        };
        let permit = tokio::select! {
            biased;
            (permit, ()) = async { (cluster.permit(queue).await, turns.wait().await) } => permit,
            _ = async { newer.wait_for(|new| priority_of(new) != queue).await.is_ok() } => return AT_ONCE,
        };
        if assignments.has_changed().unwrap_or(false) {
            return AT_ONCE;
        }
        // The futures are boxed, so that thousands of waiting tasks use little memory.
        if queue == Priority::FirstSync && *self.report.lock() == ClusterReport::Pending {
            Box::pin(self.read_ahead(assignment, &cluster)).await;
        }
        if let Break(next) = Box::pin(self.reconcile_until_stable(assignment, &cluster, karmada_api.as_deref())).await {
            return next;
        }
        drop(permit);
        sleep(FIRST_RETRY).await;
        Some(self.backoff.next_delay())
    }

    /// Fetches what the first reconcile would find missing. A request that fails is made again, and reported, by that.
    async fn read_ahead(&self, Assignment { spec, desired, .. }: &Assignment, cluster: &Cluster) {
        let mut reader = Reader::new(cluster, &self.signal);
        let (namespace, now) = (spec.block.workload.namespace_or(self.host.rollout().0), self.clock.steady_now());
        workload::read_ahead(&ClusterContext { reader: &reader, spec, owner: "", namespace, desired, now });
        if reader.load().await {
            turns::BEGUN.wait().await;
        }
    }

    /// Whether the cluster has yet to report that its canary has no more traffic than `desired` gives it.
    fn may_have_traffic(&self, desired: &DesiredState) -> bool {
        let ClusterReport::Reconciled(seen) = &*self.report.lock() else { return true };
        seen.desired.withdrawn_epoch != desired.withdrawn_epoch || seen.observed.share.exceeds(desired.share)
    }

    /// Whether `cluster` is the one that `assignment` is for. A mismatch is reported. The signal is raised when the
    /// result may change.
    fn is_right_cluster(&self, assignment: &Assignment, cluster: &Cluster) -> bool {
        let (namespace, name) = self.host.rollout();
        let rollout = RolloutName { namespace: namespace.into(), name: name.into() };
        match (cluster.identity(&self.signal), &assignment.uid) {
            (Identity::Unknown, _) => return true,
            (Identity::Uid(found), Some(wanted)) if found == *wanted => return true,
            (Identity::Uid(found), Some(wanted)) => self.publish(ClusterReport::Unreachable(format!(
                "its kubeconfig now leads to a different cluster, whose kube-system has the UID {found} and not \
                 {wanted}; put the kubeconfig back, or run {}",
                rollout.command(&format!("abandon --cluster {}", self.cluster))
            ))),
            // The Rollout's task has yet to find out whether another name leads to this cluster.
            (Identity::Uid(_), None) | (Identity::Pending, _) => {}
        }
        false
    }

    /// Reports a read that failed. If the cluster only refuses one kind, it is not unreachable.
    fn publish_failure(&self, cluster: &Cluster, error: ReadError) {
        let is_only_the_kind =
            error.category.is_about_one_kind() && !matches!(cluster.health(&self.signal), Health::Down(_));
        self.publish(if is_only_the_kind {
            ClusterReport::Unreadable(error.message)
        } else {
            ClusterReport::Unreachable(error.message)
        });
    }

    /// Plans and writes until there is nothing more to do, and then breaks with the delay until the next reconcile.
    async fn reconcile_until_stable(
        &mut self,
        assignment: &Assignment,
        cluster: &Cluster,
        karmada_api: Option<&Cluster>,
    ) -> ControlFlow<Next> {
        let (signal, is_follower) = (self.signal.clone(), self.deferred || !self.host.is_leader());
        let (hub_namespace, rollout) = self.host.rollout();
        let owner = format!("{hub_namespace}/{rollout}");
        let namespace = assignment.spec.block.workload.namespace_or(hub_namespace).to_owned();
        let mut reader = Reader::new(cluster, &signal);
        let mut karmada = karmada_api.map(|karmada_api| Reader::new(karmada_api, &signal));
        let mut failed: Vec<(Write, Error)> = Vec::new();
        let (began, mut cleanup_permit) = (Instant::now(), None);
        let (spec, desired) = (&*assignment.spec, &assignment.desired);
        for round in 0..MAX_RECONCILES {
            if round > 0 {
                turns::BEGUN.wait().await;
            }
            if !self.is_right_cluster(assignment, cluster) {
                return Break(None);
            }
            let now = self.clock.steady_now();
            let (planned, override_state) = {
                let ctx = ClusterContext { reader: &reader, spec, owner: &owner, namespace: &namespace, desired, now };
                let agent = self.renewal.as_ref().map_or(Agent::Unknown, |renewal| renewal.agent(&signal));
                let plan = |ctx: &ClusterContext| fail_safe::plan(ctx, &agent);
                let mut planned = plan(&ctx);
                let override_state = karmada.as_ref().zip(planned.as_mut().ok());
                let override_state = override_state
                    .map(|(karmada_api, outcome)| self.lag.translate(&ctx, karmada_api, &self.cluster, &plan, outcome));
                (planned, override_state)
            };
            // Requests to a slow Karmada must not delay a rollback that is due to bypass it.
            let overdue_at = override_state.and(self.lag.withdrawal_overdue_at);
            let time_limit = overdue_at.map_or(Duration::MAX, |time| self.clock.until(time));
            let is_unsynced = reader.take_unsynced() || override_state == Some(OverrideState::Loading);
            let has_failed = reader.has_failed() || karmada.as_ref().is_some_and(Reader::has_failed);
            if is_follower && has_failed {
                self.defer();
                return Break(Some(self.backoff.next_delay()));
            }
            let mut outcome = match planned {
                Ok(outcome) => outcome,
                Err(CacheMiss::Loading) if reader.load().await => continue,
                Err(CacheMiss::Loading) => {
                    if assignment.priority == Priority::Rollback && !is_follower && karmada_api.is_none() {
                        self.withdraw_early(assignment, cluster, &owner, &namespace).await;
                    }
                    return Break(None);
                }
                Err(CacheMiss::Failed(error)) => {
                    self.publish_failure(cluster, error);
                    return Break(reader.has_failed().then(|| self.backoff.next_delay()));
                }
            };
            let mut writes = std::mem::take(&mut outcome.writes);
            writes.retain(|write| assignment.is_allowed || write.purpose != Purpose::RunLoadTester);
            writes.retain(|write| failed.iter().all(|(known, _)| !known.is_like(write)));
            let undone = Vec::from_iter(writes.iter().filter_map(|write| self.undone.hold(write, now)));
            writes.retain(|write| self.undone.hold(write, now).is_none());
            if let Some((warning, retry_at)) = undone.into_iter().min_by_key(|(_, retry_at)| *retry_at) {
                outcome.observed.warnings.push(warning);
                outcome.wake_at(retry_at);
            }
            let delay = |write: &Write| self.conflicts.delay(write, desired.epoch, now);
            writes.retain(|write| delay(write).inspect(|&until| outcome.wake_at(until)).is_none());
            if !writes.is_empty() {
                if is_follower {
                    self.defer();
                    return Break(None);
                }
                // When many releases are rolled back at once, all their traffic moves before any of them cleans up.
                // A route's epoch is never held back, because it stops a late write of a weight.
                if assignment.priority == Priority::Rollback && karmada_api.is_none() {
                    let kind = spec.block.workload.resolved_kind();
                    let can_wait = |write: &Write| Some(write.kind) == kind && write.only_keeps_records();
                    if writes.iter().any(|write| write.moves_traffic) {
                        writes.retain(|write| !can_wait(write));
                        cluster.withdrawals().record(Instant::now());
                    } else if cleanup_permit.is_none() && writes.iter().all(can_wait) {
                        cleanup_permit = cluster.withdrawals().try_clean_up(began);
                        if cleanup_permit.is_none() {
                            // Thousands of rollbacks may wait here, so they keep no objects.
                            drop((writes, outcome));
                            reader.clear_parsed();
                            tokio::select! {
                                permit = cluster.withdrawals().clean_up(began) => cleanup_permit = permit,
                                () = signal.woken() => {}
                            }
                            continue;
                        }
                    }
                }
                let karmada_api = karmada_api.unwrap_or(cluster);
                let outdates_lists = writes.iter().any(|write| LISTED_KINDS.contains(&write.kind));
                reader.clear_parsed();
                timeout(time_limit, self.perform(cluster, karmada_api, desired.epoch, writes, &mut failed)).await.ok();
                if outdates_lists {
                    reader = Reader::new(cluster, &signal);
                }
                continue;
            }
            let load = async {
                reader.load().await || OptionFuture::from(karmada.as_mut().map(Reader::load)).await == Some(true)
            };
            if timeout(time_limit, load).await == Ok(false) {
                if is_follower && !is_unsynced {
                    self.deferred = false;
                    self.lag.shifted_at = None;
                }
                let retry = has_failed || !failed.is_empty();
                // If a watch had not synced, the report would be incomplete and is not published. The signal is raised
                // when it syncs.
                return Break(match is_unsynced {
                    true => overdue_at.map(|time| self.clock.until(time)),
                    false => self.conclude(assignment, outcome, &failed, retry),
                });
            }
        }
        Continue(())
    }

    /// Takes the traffic off the canary while the cluster's cache is loading, which takes many seconds in a large fleet.
    /// This is tried once for each rollback. The usual reconcile follows, and finishes whatever is left.
    async fn withdraw_early(
        &mut self,
        Assignment { spec, desired, .. }: &Assignment,
        cluster: &Cluster,
        owner: &str,
        namespace: &str,
    ) {
        let is_new = self.withdrawn_early.replace(desired.withdrawn_epoch) != Some(desired.withdrawn_epoch);
        if !is_new || desired.canary.is_some() || desired.primary.is_none() {
            return;
        }
        let now = self.clock.steady_now();
        let planned = cluster.client().read_directly(namespace, |reader| {
            workload::withdraw(&ClusterContext { reader, spec, owner, namespace, desired, now })
        });
        // The usual reconcile is as quick once the cache has loaded.
        let planned = tokio::select! {
            planned = planned => planned,
            () = cluster.listed() => return,
        };
        if let Ok(outcome) = planned {
            self.perform(cluster, cluster, desired.epoch, outcome.writes, &mut Vec::new()).await;
        }
    }

    fn conclude(
        &mut self,
        assignment: &Assignment,
        mut outcome: Outcome,
        failed: &[(Write, Error)],
        retry: bool,
    ) -> Next {
        for (write, error) in failed {
            let (kind, object) = (write.kind, write.object());
            let message = format!("{kind} {}/{}: can't {}: {error}", object.namespace(), object.name(), write.purpose);
            match write.purpose {
                // No release depends on this write.
                Purpose::NoteVerdict { .. } => outcome.observed.warnings.push(Note::new(Reason::WriteFailed, message)),
                _ => outcome.problem(Note::new(Reason::WriteFailed, message)),
            }
        }
        if let Some((warning, calm_at)) = self.conflicts.lasting(self.clock.steady_now()) {
            outcome.observed.warnings.push(warning);
            outcome.wake_at(calm_at);
        }
        let shifted_at = self.shifted_at.max(self.lag.shifted_at);
        let seen = Reconciled { desired: assignment.desired.clone(), observed: outcome.observed, shifted_at };
        self.publish(ClusterReport::Reconciled(Box::new(seen)));
        if !retry {
            self.backoff.reset();
        }
        let wake = outcome.wake.map(|time| self.clock.until(time));
        if wake.is_none() && !retry {
            self.clock = Reading::now();
        }
        [wake, retry.then(|| self.backoff.next_delay())].into_iter().flatten().min()
    }
}
