//! A Rollout's status, which is the controller's whole state: a restart needs nothing else.

mod cluster;
mod gates;
mod partial;
mod passed;
mod release;
mod restart;
mod undo;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Acknowledgement, Condition, GroupMembership, HookStatus, Inheritance, PendingNotification, PodCount, Weight,
    is_default,
};
use crate::reason::Reason;
pub use cluster::*;
pub use gates::*;
pub use partial::*;
pub use passed::*;
pub use release::*;
pub use restart::*;
pub use undo::*;

/// The layout of the status. A controller leaves alone a status from a later layout.
pub const STATUS_FORMAT: u32 = 1;

/// The state of the rollout.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The version of this status's layout. A controller leaves a Rollout with a later version alone.
    #[serde(default)]
    pub format: u32,
    /// The generation that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The state in one word. `Initializing`: the workload is being adopted. `Ready`: nothing has been released yet.
    /// `Progressing`: a release is moving, or waits for clusters or pods. `Paused`: it waits for a person or a date, or
    /// the workload is scaled to 0. `RollingBack`: some cluster has not yet confirmed its baseline. `RolledBack`: only
    /// old pods serve, except where a forward-only change was promoted. `Succeeded`: the primary runs the change in every cluster that got it.
    #[serde(default)]
    pub phase: Phase,
    /// The state in one sentence.
    #[serde(default)]
    pub message: String,
    /// The highest canary weight confirmed in any cluster, in percent.
    #[serde(default)]
    pub weight: Weight,
    /// The pods of all clusters together, for a workload that is updated in place.
    pub pods: Option<PodCount>,
    /// `Ready`, `Reconciling` and `Stalled`, which follow kstatus. Each problem or warning adds a condition that is
    /// named after it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The RolloutGroup that it is in.
    pub group: Option<GroupMembership>,
    /// The latest release.
    pub release: Option<Release>,
    /// Each cluster, in the order of the waves.
    #[serde(default)]
    pub clusters: Vec<ClusterStatus>,
    /// Changes that start no release until they are retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: Vec<Rejection>,
    /// The last 10 releases that have ended, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<Record>,
    /// The last 32 images that succeeded in releases before those in `history`, for `requires`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_images: Vec<PassedImage>,
    /// The earliest release whose result `undo` can still return to; 0 is the adopted revision. `undo` reaches back 5
    /// successful releases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earliest_kept: u32,
    /// The answer to the latest command of each verb.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commands: Vec<Acknowledgement>,
    /// The last 50 commands that were accepted, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Vec<Acknowledgement>,
    /// The restart that is running, or the last one if it was stopped.
    pub restart: Option<Restart>,
    /// The notifications that have yet to be delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notifications: Vec<PendingNotification>,
    /// The Lease that shows whether the controller is running, as `namespace/name`.
    pub lease: Option<String>,
    /// The data that hooks are sent, and the calls that have yet to be made.
    pub hooks: Option<HookStatus>,
    /// What the policy takes from templates. It is stored as written, so it is not secret.
    pub inherited: Option<Inheritance>,
}

/// The state in one word. The order is that of urgency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Ready,
    Succeeded,
    #[default]
    Initializing,
    Progressing,
    Paused,
    RolledBack,
    RollingBack,
}

impl RolloutStatus {
    /// The number of the latest release; 0 before the first.
    pub fn release_number(&self) -> u32 {
        self.release.as_ref().map_or(0, |release| release.number)
    }

    /// The latest release, if it is open.
    pub fn open_release(&self) -> Option<&Release> {
        self.release.as_ref().filter(|release| release.state == State::Open)
    }

    /// Whether a release is open or is being rolled back.
    pub fn has_release_under_way(&self) -> bool {
        self.release.as_ref().is_some_and(|release| release.state.is_under_way())
    }

    /// The record of a release that has ended, while the history has it.
    pub fn record(&self, number: u32) -> Option<&Record> {
        self.history.iter().find(|record| record.number == number)
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterStatus> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the workload in some cluster has a rejected change.
    pub fn has_rejected_change(&self) -> bool {
        self.clusters.iter().any(|cluster| cluster.rejected.is_some())
    }

    /// Whether a workload has changed, and no release has opened for that yet.
    pub fn is_release_about_to_open(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.reason == Reason::Changed)
    }

    pub fn running_restart(&self) -> Option<&Restart> {
        self.restart.as_ref().filter(|restart| restart.failure.is_none())
    }

    /// The clusters that the latest release has passed over, and that lack its change.
    pub fn skipped(&self) -> impl Iterator<Item = &ClusterStatus> {
        self.clusters
            .iter()
            .filter(|cluster| cluster.state == ClusterState::Skipped && !self.had_latest_change(cluster))
    }
}
