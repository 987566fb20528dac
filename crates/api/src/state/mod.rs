//! The desired and observed state that a release exchanges with its clusters. These types are independent of the kind
//! of workload and router.

mod source;
mod verdict;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::kinds::{ClusterState, ClusterStatus, Note, PodCount, RestartState, RolloutSpec, RolloutStatus, Share};
pub use source::{ChangedFields, SourceWorkload};
pub use verdict::{ReleaseResult, WorkloadVerdict};

/// What one cluster should look like. It is derived only from the saved status, so nothing is acted on before it is
/// saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredState {
    /// Stop managing the workload, and restore the user's own objects.
    pub leave: bool,
    /// Adoption is not complete, so traffic may still be returned to the user's workload.
    pub adopting: bool,
    /// The last known good revision. Changes are detected against it, and a rollback returns to it.
    pub baseline: Option<String>,
    /// The revision that serves all traffic that the canary doesn't get. If it is `None`, the cluster is only read.
    pub primary: Option<String>,
    /// The revision that is being tested.
    pub canary: Option<String>,
    /// The canary's share of traffic.
    pub share: Share,
    /// Identifies the release in session affinity cookies. Without it, no client is pinned to either version.
    pub session: Option<String>,
    /// A fencing token, which rises with each change of this state. A cluster that has seen a higher epoch accepts no
    /// write for this one.
    pub epoch: u32,
    /// The epoch of the last rollback or other withdrawal of traffic. Writes from earlier epochs must be made to fail.
    pub withdrawn_epoch: u32,
    /// Keep the primary from shrinking.
    pub hold_size: bool,
    /// A revision to dry-run.
    pub preflight: Option<String>,
    /// The revision of the user's workload, if that revision is rejected.
    pub rejected: Option<String>,
    /// Revisions that must stay stored.
    pub keep: Vec<String>,
    /// Replace the primary's pods, unless that was done already for the restart that was asked for at this time.
    pub restart: Option<Timestamp>,
    /// What to note on the user's workload.
    pub verdict: Option<WorkloadVerdict>,
}

impl DesiredState {
    /// This state with session affinity on, to check before a release that the routes can support its cookies.
    pub fn with_any_session(&self) -> DesiredState {
        DesiredState { session: Some("0".into()), ..self.clone() }
    }

    /// The whole desired state of one of the clusters in `status`.
    pub fn within(status: &RolloutStatus, cluster: &ClusterStatus) -> DesiredState {
        let restart = status.running_restart().filter(|_| cluster.restart == Some(RestartState::Restarting));
        DesiredState {
            restart: restart.map(|restart| restart.at),
            verdict: WorkloadVerdict::of(status, cluster),
            ..DesiredState::of(cluster)
        }
    }

    /// The part that follows from the cluster's own status: its revisions and its traffic.
    pub fn of(cluster: &ClusterStatus) -> DesiredState {
        let candidate = cluster.change.as_ref().map(|change| change.revision.clone());
        let waiting = cluster.state == ClusterState::Waiting;
        let in_use =
            [&cluster.baseline, &cluster.primary, &cluster.canary, &candidate, &cluster.rejected].into_iter().flatten();
        let to_return_to =
            cluster.past.iter().map(|past| &past.revision).chain(cluster.kept.iter().map(|kept| &kept.revision));
        DesiredState {
            leave: cluster.is_leaving(),
            baseline: cluster.baseline.clone(),
            primary: cluster.primary.clone(),
            canary: cluster.canary.clone(),
            share: cluster.target(),
            session: cluster.session.clone(),
            epoch: cluster.epoch,
            withdrawn_epoch: cluster.withdrawn_epoch,
            adopting: cluster.state == ClusterState::Adopting,
            rejected: cluster.rejected.clone(),
            hold_size: waiting || cluster.is_active() || cluster.state == ClusterState::Promoted,
            keep: in_use.chain(to_return_to).cloned().collect(),
            preflight: if waiting && !cluster.preflighted { candidate } else { None },
            restart: None,
            verdict: None,
        }
    }
}

/// What was found in one cluster, measured against one [`DesiredState`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservedState {
    /// The user's workload, once its revision is stored in the cluster.
    pub source: Option<SourceWorkload>,
    /// The primary's revision, once traffic may depend on it.
    pub serving: Option<String>,
    /// The baseline of the last desired state that was applied. The cluster stores it in case the hub loses its status.
    pub baseline: Option<String>,
    /// The rejected revision of that desired state, stored for the same reason.
    pub rejected: Option<String>,
    /// The workload is known not to be under tidegate's control.
    pub unmanaged: bool,
    /// Adoption is complete.
    pub adopted: bool,
    /// The primary's images, once all its pods run them.
    pub images: Option<Vec<String>>,
    /// The canary's traffic.
    pub share: Share,
    /// The number of pods, and how many of them no longer run the baseline, if the workload reports that.
    pub pods: Option<PodCount>,
    /// The highest epoch recorded on the cluster's objects.
    pub epoch: u32,
    /// The canary and the routes match the desired state.
    pub routed: bool,
    /// The cluster's agent has withdrawn the canary, because the hub was lost.
    pub withdrawn: bool,
    /// All of the primary's pods run the desired revision.
    pub rolled: bool,
    /// Enough of the primary's pods are ready.
    pub healthy: bool,
    /// The cluster has no record of the revision that its primary should run.
    pub lacks_revision: bool,
    /// Someone has scaled the primary to 0, so no pod of it serves.
    pub stopped: bool,
    /// The workload on which someone has run `kubectl rollout pause`, as `deployment/NAME`.
    pub paused: Option<String>,
    /// The desired restart is complete: the primary's pods are all newer than it, and ready.
    pub restarted: bool,
    /// The annotation `tidegate.dev/source-revision` of the user's workload.
    pub source_revision: Option<String>,
    /// The result of the dry run: why it was refused, if it was.
    pub preflight: Option<Result<(), String>>,
    /// tidegate has stopped managing the workload, and has finished any cleanup.
    pub left: bool,
    /// Why a pod that is being waited for is not ready, if the pod reports a reason.
    pub pod_failure: Option<String>,
    /// The controller that applies the new revision, such as Flux, has found that it doesn't work.
    pub failure: Option<Note>,
    pub waiting: Option<Note>,
    pub problem: Option<Note>,
    pub warnings: Vec<Note>,
}

/// The latest result of reconciling one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClusterReport {
    /// It has not been asked yet, or has not answered yet.
    #[default]
    Pending,
    Unreachable(String),
    /// It answers, but refuses to list a kind that this Rollout needs, so its state is unknown.
    Unreadable(String),
    Reconciled(Box<Reconciled>),
}

impl ClusterReport {
    /// The result from an imaginary cluster that reaches any desired state at once. For simulations and tests.
    pub fn converged(desired: DesiredState, source: SourceWorkload) -> ClusterReport {
        let observed = ObservedState {
            source: Some(source),
            serving: desired.primary.clone(),
            adopted: desired.primary.is_some(),
            share: desired.share,
            epoch: desired.epoch,
            routed: true,
            rolled: true,
            healthy: true,
            preflight: Some(Ok(())),
            ..ObservedState::default()
        };
        ClusterReport::Reconciled(Box::new(Reconciled { desired, observed, shifted_at: None }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconciled {
    /// The desired state that was reconciled. It may be older than the current one.
    pub desired: DesiredState,
    pub observed: ObservedState,
    /// When a route's weights were last changed or repaired.
    pub shifted_at: Option<Timestamp>,
}

/// Identifies the cluster at the other end of a connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Identity {
    /// The first probe is under way.
    #[default]
    Pending,
    /// It has never answered, or doesn't let us read `kube-system`.
    Unknown,
    /// The UID of its `kube-system` namespace, as last seen.
    Uid(String),
}

/// The priority of a unit of work, from highest to lowest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Priority {
    /// Rollbacks, which are never queued.
    Rollback,
    /// Repairs of drift, and the status updates of releases.
    Normal,
    /// The writes that give a cluster its canary, its next weight or its promotion. Many releases may start at once.
    Step,
    /// The first reconcile of an idle workload after a restart or an outage, when all workloads need one at once.
    FirstSync,
    /// Other bulk work that can wait: adoption, and status updates between releases.
    Background,
}

/// Everything that the reconciler of one cluster is told about a Rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub spec: Arc<RolloutSpec>,
    /// The UID of the cluster that this is for. Nothing is done in any other.
    pub uid: Option<String>,
    pub desired: DesiredState,
    /// The Fleet is known to allow the workload. If not, an adopted workload still serves and can be rolled back or
    /// handed back, but no load tester is started for it.
    pub is_allowed: bool,
    pub priority: Priority,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds::Weight;

    #[test]
    fn an_assignment_and_its_report_survive_serialisation() {
        let share = Share { weight: Weight::percent(10), extra: None };
        let desired = DesiredState { canary: Some("h1-b".into()), share, epoch: 3, ..DesiredState::default() };
        let report = ClusterReport::converged(desired.clone(), SourceWorkload::default());
        let spec = crate::testing::spec(json!({})).into();
        let sent = (Assignment { spec, uid: None, desired, is_allowed: true, priority: Priority::Normal }, report);
        assert_eq!(serde_json::from_value::<(Assignment, ClusterReport)>(json!(sent)).unwrap(), sent);
    }
}
