//! The RolloutGroup: Rollouts whose changes are released together, in order.

mod status;

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{MAX_RECEIVERS, MAX_SECONDS, Receiver, Wave, seconds};
pub use status::*;

/// How commands name a group, where a Rollout or an Application may have the same name.
pub const GROUP_PREFIX: &str = "group/";

/// The Rollouts of a group, and their order.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidegate.dev",
    version = "v1alpha1",
    kind = "RolloutGroup",
    namespaced,
    status = "GroupStatus",
    shortname = "tgg",
    doc = "Releases the changes of several Rollouts as one, in order, and rolls them back together.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Release", type_ = "integer", json_path = ".status.release.number"),
    printcolumn(name = "Wave", type_ = "string", json_path = ".status.release.wave"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct RolloutGroupSpec {
    /// The Rollouts, at most 32. They must be in this namespace, have the same Fleet, and be in no other group.
    #[schemars(length(min = 1, max = 32))]
    pub rollouts: Vec<GroupEntry>,
    /// Replaces the waves of every Rollout in the group. Without it, their own waves must have the same names,
    /// selectors and percentages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
    /// How long after one Rollout has changed the group waits for changes of the others. Until then, no Rollout starts
    /// ahead of one that it comes after, and none starts its second wave. The wait ends once all have changed, or on
    /// `promote`, and starts again if the controller does. Defaults to 300.
    #[schemars(range(max = MAX_SECONDS))]
    pub arrival_seconds: Option<u32>,
    /// The receivers that are notified of the group's releases, at most 8, in addition to those of its Rollouts and of
    /// their Fleet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RECEIVERS))]
    pub notifications: Vec<Receiver>,
}

/// One Rollout of a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupEntry {
    /// The Rollout's name, as `tidegate list` shows it.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The Rollouts of this group that it depends on. In each wave it starts once they are promoted, and in a rollback
    /// it goes back before they do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 253)))]
    pub after: Vec<String>,
}

impl RolloutGroupSpec {
    pub fn arrival(&self) -> SignedDuration {
        seconds(self.arrival_seconds, 300)
    }

    pub fn entry(&self, name: &str) -> Option<&GroupEntry> {
        self.rollouts.iter().find(|entry| entry.name == name)
    }

    /// The Rollouts that `name` comes after, directly or through others.
    pub fn dependencies(&self, name: &str) -> BTreeSet<&str> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(self.entry(name)));
        while let Some(entry) = unvisited.pop() {
            let new = entry.after.iter().filter(|other| found.insert(other.as_str()));
            unvisited.extend(new.filter_map(|other| self.entry(other)));
        }
        found
    }

    pub fn has_dependents(&self, name: &str) -> bool {
        self.rollouts.iter().any(|entry| entry.after.iter().any(|other| other == name))
    }
}
