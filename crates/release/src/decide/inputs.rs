//! The read-only inputs of one decision, and the questions that many rules ask of them.

use jiff::{SignedDuration, Timestamp};

use super::{
    observation::Observation,
    time::{LEAST_STEP, after, millis},
};
use tidegate_api::{
    ClusterState, ClusterStatus, Hook, Release, RolloutPolicy, Share, Stage,
    state::{ClusterReport, ObservedState, Reconciled, SourceWorkload},
};

/// How long a workload must stay unchanged before its change counts. A ConfigMap and its Deployment are applied one
/// after the other, and are one change.
pub const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

pub struct Inputs<'a> {
    /// The policy in force, which leaves out edits that wait for the next release.
    pub policy: &'a RolloutPolicy,
    pub hooks: &'a [Hook],
    pub observation: &'a Observation,
    pub now: Timestamp,
}

impl<'a> Inputs<'a> {
    /// A `tidegate` command for this rollout, to suggest in a message.
    pub fn command(&self, words: &str) -> String {
        self.observation.rollout.command(words)
    }

    /// A `tidegate` command for a Fleet or a cluster of this rollout's namespace.
    pub fn command_for(&self, verb: &str, name: &str) -> String {
        format!("`tidegate {verb} {name} -n {}`", self.observation.rollout.namespace)
    }

    /// The cluster is selected, or the selection is unknown.
    pub fn is_selected(&self, cluster: &ClusterStatus) -> bool {
        let selection = self.observation.selection.as_ref();
        !self.observation.deleting && selection.is_none_or(|selection| selection.contains_key(&cluster.name))
    }

    /// The cluster's latest reconcile, which may have been for an earlier desired state.
    pub fn latest(&self, cluster: &ClusterStatus) -> Option<&'a Reconciled> {
        match self.observation.reports.get(&cluster.name)? {
            ClusterReport::Reconciled(reconciled) => Some(reconciled),
            ClusterReport::Pending | ClusterReport::Unreachable(_) | ClusterReport::Unreadable(_) => None,
        }
    }

    /// The cluster has not reported since the controller started, and is not known to be unreachable.
    pub fn is_pending(&self, cluster: &ClusterStatus) -> bool {
        self.latest(cluster).is_none() && !cluster.cannot_report()
    }

    /// The cluster's observed state, if it was observed for what the status wants of the cluster now.
    pub fn confirmed(&self, cluster: &ClusterStatus) -> Option<&'a ObservedState> {
        let Reconciled { desired, observed, .. } = self.latest(cluster)?;
        let reconciled_for = (desired.leave, &desired.primary, &desired.canary, desired.share, desired.epoch);
        (reconciled_for == serving_fields(cluster)).then_some(observed)
    }

    /// The user's workload in the cluster, if it was compared with the baseline that the cluster has now.
    pub fn source(&self, cluster: &ClusterStatus) -> Option<&'a SourceWorkload> {
        self.latest(cluster).filter(|latest| latest.desired.baseline == cluster.baseline)?.observed.source.as_ref()
    }

    /// The same, once it has stayed unchanged for [`DEBOUNCE`].
    pub fn debounced_source(&self, cluster: &ClusterStatus) -> Option<&'a SourceWorkload> {
        let since = cluster.template.as_ref()?.since;
        if self.now < after(since, DEBOUNCE) { None } else { self.source(cluster) }
    }

    /// The cluster has a change that will count as soon as [`DEBOUNCE`] has passed.
    pub fn is_debouncing(&self, cluster: &ClusterStatus) -> bool {
        let is_changed = self.source(cluster).is_some_and(|source| source.change.is_some());
        let may_join = cluster.is_managed() && cluster.rejected.is_none() && !cluster.is_cordoned();
        is_changed && may_join && self.debounced_source(cluster).is_none()
    }

    /// Whether `arrivalSeconds` have passed since the release opened.
    pub fn has_arrival_ended(&self, release: &Release) -> bool {
        self.now >= after(release.opened_at, self.policy.arrival())
    }

    /// The cluster is promoted, and its primary is short of ready pods. In a cordoned cluster that says nothing about
    /// the release.
    pub fn is_promoted_and_unready(&self, cluster: &ClusterStatus) -> bool {
        cluster.state == ClusterState::Promoted
            && !cluster.is_cordoned()
            && self.confirmed(cluster).is_some_and(|observed| !observed.healthy)
    }

    /// How often running timers are saved, which is the most time that a crash can lose.
    pub fn heartbeat(&self) -> SignedDuration {
        self.policy.check_interval().clamp(SignedDuration::from_secs(1), SignedDuration::from_secs(10))
    }

    /// The milliseconds that the current step must still last: its `durationSeconds`, and one check interval for each
    /// of its rounds. Counting rounds is not enough, as they come early after a clock step or a shortened interval.
    pub fn step_millis_left(&self, release: &Release) -> i64 {
        let step = self.policy.step(release.weight);
        let longest_interval = release.gates.as_ref().map_or(0, |gates| gates.round_seconds);
        let round = self.policy.check_interval().max(SignedDuration::from_secs(longest_interval.into()));
        // The slack keeps a round that is on time from waiting for the last few milliseconds.
        let rounds = millis(round).saturating_mul(step.rounds.into()) - millis(LEAST_STEP);
        rounds.max(millis(step.duration)).saturating_sub(release.progress.stepped_millis)
    }

    /// The current step has yet to last its time, or to pass its number of rounds.
    pub fn is_step_unfinished(&self, release: &Release) -> bool {
        if release.stage != Stage::Step || self.policy.skips_analysis() {
            return false;
        }
        release.progress.passes < self.policy.step(release.weight).rounds || self.step_millis_left(release) > 0
    }
}

/// The fields of a cluster's status that say which pods should serve.
pub fn serving_fields(cluster: &ClusterStatus) -> (bool, &Option<String>, &Option<String>, Share, u32) {
    (cluster.is_leaving(), &cluster.primary, &cluster.canary, cluster.target(), cluster.epoch)
}
