//! What the controller has observed outside the Rollout's status.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    Group,
    hook_calls::{Answer, HookCall},
    requests::{AnalysisRun, Samples},
};
use crate::selection::Selection;
use tidegate_api::{
    Alert, Command, Cordon, Note, RolloutName, RolloutStatus, Verb, WorkloadKind, state::ClusterReport,
};

/// Everything outside the status that a decision depends on.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// For the commands that messages suggest.
    pub rollout: RolloutName,
    /// The workload's namespace in the clusters, for the same purpose.
    pub workload_namespace: String,
    /// Some commands don't apply to some kinds.
    pub workload_kind: Option<WorkloadKind>,
    pub generation: i64,
    pub deleting: bool,
    /// The selected clusters with their labels, where those are known. `None` if the selection itself is unknown.
    pub selection: Option<Selection>,
    pub reports: BTreeMap<String, ClusterReport>,
    /// Clusters in which an older Rollout already claims the workload.
    pub conflicts: BTreeMap<String, Note>,
    /// For clusters that have synced the release's source revision and got no change from it, the time from which the
    /// release need not wait for them.
    pub unaffected_from: BTreeMap<String, Timestamp>,
    /// The source revision by which Flux delivered the open release's change, if it did.
    pub delivered_by: Option<String>,
    pub group: Group,
    /// The status of each Rollout that `requires` names, by `namespace/name`, or why it can't be used.
    pub required: BTreeMap<String, Result<Arc<RolloutStatus>, String>>,
    /// A problem in the spec or the Fleet, which stops everything except rollbacks.
    pub blocker: Option<Note>,
    /// Fields that are accepted and have no effect.
    pub not_acted_on: Option<Note>,
    /// The test run of the custom queries has not finished yet.
    pub queries_untried: bool,
    /// The Fleet's name and the reason, if it is frozen.
    pub frozen: Option<(String, String)>,
    /// The Fleet's cordons, by cluster. Like `frozen`, this is known only if the selection is.
    pub cordons: BTreeMap<String, Cordon>,
    pub commands: Vec<(Verb, Result<Command, String>)>,
    pub alerts: Vec<Alert>,
    pub round: Option<AnalysisRun>,
    pub samples: Option<Samples>,
    /// The latest answer to each call that the last plan asked for.
    pub answers: BTreeMap<HookCall, Answer>,
    /// Since when this controller has been the leader. Earlier time counts as downtime.
    pub leading_since: Timestamp,
    /// How far the clock has been set forward since the status was saved, or back if it is negative.
    pub clock_step: SignedDuration,
}
