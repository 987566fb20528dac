//! The status of a rollout in one cluster: what it should have, and what it was last seen to have.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    kinds::{Cordon, Evidence, Extra, Note, PodCount, RestartState, Share, Weight, is_default},
    reason::Reason,
};

/// The rollout in one cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The AttachedCluster's name, or `(hub)`.
    pub name: String,
    /// The UID of the cluster's `kube-system` namespace, which identifies the cluster whatever it is called.
    pub uid: Option<String>,
    /// Its wave.
    #[serde(default)]
    pub wave: String,
    /// Its part in the latest release.
    pub state: ClusterState,
    /// The revision that a rollback returns to.
    pub baseline: Option<String>,
    /// The revision that the primary should run.
    pub primary: Option<String>,
    /// A promoted revision that a rollback leaves running, until the Rollouts that come after this one have gone back,
    /// or for good if it is forward-only.
    pub kept: Option<Kept>,
    /// The revision that the canary should run, while there should be one.
    pub canary: Option<String>,
    /// The weight that the canary should have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_weight: Weight,
    /// The matched or mirrored requests that the canary should get in addition to its weight.
    pub target_extra: Option<Extra>,
    /// The name of this release in the cookies of sticky sessions, while those should apply.
    pub session: Option<String>,
    /// A counter that rises whenever one of the cluster's revisions, or its weight, changes. It is recorded on the
    /// objects that are written to the cluster. A controller that finds a higher epoch there than in its status writes
    /// nothing, and reads the state from the cluster instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: u32,
    /// The epoch in which traffic was last withdrawn from the canary. It is written to the cluster even where nothing
    /// else changes, so that earlier writes fail if they arrive late.
    #[serde(default, rename = "recalled", skip_serializing_if = "is_default")]
    pub withdrawn_epoch: u32,
    /// The canary's weight as last confirmed in the cluster.
    #[serde(default)]
    pub weight: Weight,
    /// The matched or mirrored requests that the canary was last confirmed to get.
    pub extra: Option<Extra>,
    /// Its pods as last confirmed, for a workload that is updated in place.
    pub pods: Option<PodCount>,
    /// Whether the cluster was last seen to have the desired primary, canary and weight.
    #[serde(default)]
    pub settled: bool,
    /// Whether someone has scaled the primary to 0, so that nothing serves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// The workload on which someone has run `kubectl rollout pause`.
    pub paused: Option<String>,
    /// The primary's images as last confirmed, without their registry. A stopped primary has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// The revision of the source workload, and when it was first seen.
    pub template: Option<SeenRevision>,
    /// The source workload's annotation `tidegate.dev/source-revision`, which `wait --revision` reads.
    pub source_revision: Option<String>,
    /// Its change in the latest release.
    pub change: Option<Change>,
    /// The revision of the source workload, if that is rejected.
    pub rejected: Option<String>,
    /// Whether the cluster accepted a dry run of the change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preflighted: bool,
    /// Failed checks in this release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_checks: u32,
    /// The rounds of `analysisTimes` that have passed in this release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub iterations: u32,
    /// The latest result of each check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// What the comparison has found here, while it runs.
    pub evidence: Option<Evidence>,
    /// The latest reason that a pod of this release gave for not being ready.
    pub pod_failure: Option<String>,
    /// Milliseconds for which the promoted primary has been short of ready pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unready_millis: i64,
    /// What it is waiting for.
    pub waiting: Option<Note>,
    /// A problem that someone must fix.
    pub problem: Option<Note>,
    /// Warnings about this cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<Note>,
    /// Set while it doesn't answer. The other fields then show what was last seen.
    pub unreachable: Option<Outage>,
    /// Whether someone ran `abandon` for this cluster. It then holds nothing up until it answers again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned: bool,
    /// Set while it is cordoned. It then keeps what it runs, and only rollbacks reach it.
    pub cordon: Option<Cordon>,
    /// Its part in the running restart, until its pods have been replaced.
    pub restart: Option<RestartState>,
    /// Earlier baselines, for `undo`, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Vec<Past>,
}

/// A cluster's part in a release. `Waiting` has the change and waits for its wave; `Skipped` never got it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClusterState {
    #[default]
    Adopting,
    Idle,
    Skipped,
    Waiting,
    Canary,
    Promoting,
    Promoted,
    Leaving,
}

/// A promoted revision that a rollback leaves running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    /// The revision's hash.
    pub revision: String,
    /// The first release since the baseline that was promoted here.
    pub since: u32,
    /// Whether the primary must never return to the baseline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
}

/// A revision, and when it was first seen.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SeenRevision {
    /// The revision's hash.
    pub revision: String,
    /// When it was first seen.
    pub since: Timestamp,
    /// The annotation `tidegate.dev/source-revision` that was set with it, or first after it.
    pub source_revision: Option<String>,
}

/// How a revision differs from a cluster's baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The new revision's hash.
    pub revision: String,
    /// A hash of the changed paths and their new values, comparable between clusters.
    pub identity: String,
    /// The changed images, without their registry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// Whether it sets or alters the pod annotation `tidegate.dev/forward-only`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
}

/// A cluster that doesn't answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// When it first failed to answer.
    pub since: Timestamp,
    /// The cause.
    pub message: String,
}

/// A baseline that a release replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    /// The release that replaced it.
    pub until: u32,
    /// The revision's hash.
    pub revision: String,
    /// Whether only `undo --force` returns to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
}

/// One measurement of one metric.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// The metric's name.
    pub name: String,
    /// Only `Pass` advances a step, and only `Fail` counts toward `checkFailedTimes`.
    pub result: Verdict,
    /// The value, if there was one.
    pub value: Option<f64>,
    /// The value against its limit, or why there is none.
    pub message: String,
    /// Whether the result is only reported, and neither holds nor fails the release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// The number of requests so far, while there are too few for a result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_so_far: u32,
    /// Whether it has no data because the provider's rate limit is reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limited: bool,
}

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Pass,
    Fail,
    NoData,
    Error,
}

impl ClusterStatus {
    /// Whether the cluster is unreachable, or refuses a read that every reconcile needs.
    pub fn cannot_report(&self) -> bool {
        self.unreachable.is_some()
            || self.problem.as_ref().is_some_and(|problem| problem.reason == Reason::KindUnreadable)
    }

    /// The traffic that the canary was last confirmed to get.
    pub fn share(&self) -> Share {
        Share { weight: self.weight, extra: self.extra }
    }

    /// The traffic that the canary should get.
    pub fn target(&self) -> Share {
        Share { weight: self.target_weight, extra: self.target_extra }
    }

    pub fn set_target(&mut self, share: Share) {
        self.target_weight = share.weight;
        self.target_extra = share.extra;
    }

    /// The revision that the primary gets if the release is rolled back now.
    pub fn fallback(&self) -> Option<String> {
        self.kept.as_ref().map(|kept| kept.revision.clone()).or_else(|| self.baseline.clone())
    }

    /// Whether the release with this number brought the current baseline.
    pub fn has_baseline_from(&self, release: u32) -> bool {
        self.past.last().is_some_and(|past| past.until == release)
    }

    /// Whether the workload was edited after `time`, and is rejected all the same.
    pub fn has_rejected_edit_after(&self, time: Timestamp) -> bool {
        self.rejected.is_some() && self.template.as_ref().is_some_and(|seen| seen.since > time)
    }

    pub fn is_leaving(&self) -> bool {
        self.state == ClusterState::Leaving
    }

    /// Whether the cluster is adopted and not leaving, so that it can take part in a release.
    pub fn is_managed(&self) -> bool {
        !matches!(self.state, ClusterState::Adopting | ClusterState::Leaving)
    }

    pub fn is_cordoned(&self) -> bool {
        self.cordon.is_some()
    }

    pub fn can_restart(&self) -> bool {
        self.is_managed() && !self.abandoned && !self.is_cordoned()
    }

    /// Whether the source workload has a revision that is neither the baseline nor rejected.
    pub fn has_unreleased_change(&self) -> bool {
        let source = self.template.as_ref().map(|seen| &seen.revision);
        ![self.baseline.as_ref(), self.rejected.as_ref(), None].contains(&source)
    }

    /// Whether the cluster is in the wave that is running.
    pub fn is_active(&self) -> bool {
        matches!(self.state, ClusterState::Canary | ClusterState::Promoting)
    }

    /// Whether the cluster has the open release's change, even if its wave has not started.
    pub fn has_joined(&self) -> bool {
        self.is_active() || matches!(self.state, ClusterState::Waiting | ClusterState::Promoted)
    }

    /// Whether the workload has changed again since the cluster joined the release, which is then about to be
    /// superseded or cancelled.
    pub fn has_changed_again(&self) -> bool {
        self.change.as_ref().zip(self.template.as_ref()).is_some_and(|(joined, now)| joined.revision != now.revision)
    }

    /// Whether one of the cluster's latest checks counts against the release.
    pub fn is_failing(&self) -> bool {
        self.checks.iter().any(Check::is_failure)
    }
}

impl Check {
    /// Whether the check failed and is not a dry run.
    pub fn is_failure(&self) -> bool {
        self.result == Verdict::Fail && !self.dry_run
    }

    /// Whether the check has not passed and is not a dry run.
    pub fn holds_step(&self) -> bool {
        self.result != Verdict::Pass && !self.dry_run
    }
}
