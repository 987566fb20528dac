//! The status of a release, while it runs and once it has ended.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ClusterState, ClusterStatus, Undo};
use crate::kinds::{CheckChart, Comparison, Extra, Gates, HookProgress, Note, Opaque, Share, Weight, is_default};

/// One change moving through the fleet.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    /// The release's number, starting at 1.
    pub number: u32,
    /// Whether it is open, and how it ended.
    pub state: State,
    /// When the first cluster's change was seen.
    pub opened_at: Timestamp,
    /// When a canary was first given traffic, or a primary the change.
    pub first_traffic_at: Option<Timestamp>,
    /// When it succeeded, or its rollback began.
    pub ended_at: Option<Timestamp>,
    /// The images that it changes, without their registry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// The images that those replace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Vec<String>,
    /// Set if this is an `undo`, which changes no workload and takes earlier releases back.
    pub undo: Option<Undo>,
    /// The first few paths that it changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// The commit or other source revision that brought the change, if that is known.
    pub source_revision: Option<String>,
    /// Whether pods of a forward-only change have been started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
    /// Whether every wave has passed, and the release waits only for the rest of its group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: bool,
    /// The wave that is running or is next.
    pub wave: Option<String>,
    /// What that wave is doing.
    pub stage: Stage,
    /// When that wave's canaries first had traffic.
    pub wave_traffic_at: Option<Timestamp>,
    /// The weight that the wave's canaries should have.
    #[serde(default)]
    pub weight: Weight,
    /// The matched or mirrored requests that they should get in addition.
    pub extra: Option<Extra>,
    /// Why it is not moving forward.
    pub hold: Option<Note>,
    /// Why it failed or was stopped.
    pub cause: Option<Note>,
    /// Who paused it.
    pub paused_by: Option<String>,
    /// Whether `promote --full` was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub full: bool,
    /// Whether `promote --override-freeze` has let it through the current freeze.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides_freeze: bool,
    /// The holds that `promote` has cleared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: Vec<String>,
    /// The identities of the changes that this release superseded. A cluster that still has one is waiting for the
    /// newer change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded: Vec<String>,
    /// The waves, steps and checks that the release has to pass, even if the policy is edited while it is open. Checks
    /// that may hold credentials or be large are only named: hooks, and metrics with a `provider`, `web`, `job` or over
    /// 2 KiB of PromQL. Removing one of those holds the release with `CheckRemoved`.
    #[schemars(with = "Option<Opaque>")]
    pub gates: Option<Gates>,
    /// The parts of the policy whose edits wait for the next release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred_edits: Vec<String>,
    /// The waves that lost their clusters before any had passed. Later waves wait for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_waves: Vec<String>,
    /// How the canaries compare with the primaries.
    pub comparison: Option<Comparison>,
    /// The number of steps that passed with no regression found, but too few requests to rule one out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: u32,
    /// What the checks have measured, for the dashboard. It is kept until the next release opens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charts: Vec<CheckChart>,
    /// The timers and results of the current stage.
    #[serde(default)]
    pub progress: Progress,
}

/// Whether a release is open, and how it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Open,
    RollingBack,
    RolledBack,
    Succeeded,
    Superseded,
}

impl State {
    /// Whether the release is open or is being rolled back.
    pub fn is_under_way(self) -> bool {
        matches!(self, State::Open | State::RollingBack)
    }
}

/// What a wave is doing. `Between` means that none is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    #[default]
    Between,
    Step,
    Bake,
    Promotion,
}

/// Timers are stored as time spent, so that a restart neither resets them nor counts its downtime.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// When the timers were last updated.
    pub ticked_at: Option<Timestamp>,
    /// Milliseconds spent toward `rolloutTimeoutSeconds`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited_millis: i64,
    /// Milliseconds spent toward `bakeSeconds`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baked_millis: i64,
    /// Milliseconds for which the wave has had this step's weight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stepped_millis: i64,
    /// The rounds of checks that have passed at this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passes: u32,
    /// When every cluster of the wave first had this weight.
    pub reached_at: Option<Timestamp>,
    /// Since when a provider's rate limit has kept a check from running.
    pub rate_limited_since: Option<Timestamp>,
    /// Since when they have all had it without a break.
    pub steady_since: Option<Timestamp>,
    /// When the next round of checks is due.
    pub check_at: Option<Timestamp>,
    /// When the latest round of checks at this weight ended.
    pub checked_at: Option<Timestamp>,
    /// Whether that round passed in every cluster, with no interruption of the weights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed: bool,
    /// Whether the stage has passed, and waits only for approval or at a gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub complete: bool,
    /// Whether `promote` has approved the next step, or after the last step, the promotion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: bool,
    /// Whether `promote` has passed this stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waived: bool,
    /// Whether a check has failed during the promotion, with no passing round since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failing: bool,
    /// What the hooks have said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: HookProgress,
}

/// A release that has ended.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Its number.
    pub number: u32,
    /// How it ended.
    pub state: State,
    /// When it opened.
    pub opened_at: Timestamp,
    /// The first few identities of its change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identities: Vec<String>,
    /// When it first had traffic.
    pub first_traffic_at: Option<Timestamp>,
    /// When it ended.
    pub ended_at: Timestamp,
    /// The images that it changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// The images that those replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Vec<String>,
    /// Set if this was an `undo`.
    pub undo: Option<Undo>,
    /// The number of the `undo` that took this release back.
    pub undone_by: Option<u32>,
    /// If it was superseded, the images that had been promoted in some cluster by then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promoted: Vec<String>,
    /// The commit or other source revision that brought the change, if that is known.
    pub source_revision: Option<String>,
    /// Whether pods of a forward-only change were started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forward_only: bool,
    /// The first few paths that it changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// Why it failed or was stopped.
    pub cause: Option<Note>,
    /// Whether `promote --full` was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub full: bool,
    /// The number of steps that passed with no regression found, but too few requests to rule one out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: u32,
}

/// A change that failed or was rolled back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The release that had the change.
    pub release: u32,
    /// The change's identity.
    pub identity: String,
    /// Its changed images. Any change that brings all of them is rejected too, until one of its parts is edited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// A hash of each of its first 32 changed paths with its value. Any change that has all of them is rejected too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parts: Vec<String>,
    /// Whether the change was withdrawn rather than found bad. It is then forgotten once no cluster has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn: bool,
}

impl Release {
    /// The current wave's name, which is empty until the first wave starts.
    pub fn wave_name(&self) -> &str {
        self.wave.as_deref().unwrap_or("")
    }

    /// What the wave's canaries should get.
    pub fn share(&self) -> Share {
        Share { weight: self.weight, extra: self.extra }
    }

    pub fn set_share(&mut self, share: Share) {
        self.weight = share.weight;
        self.extra = share.extra;
    }

    /// Whether a wave's canaries are at a step, or bake at the last one.
    pub fn is_stepping(&self) -> bool {
        matches!(self.stage, Stage::Step | Stage::Bake)
    }

    /// Whether the wave has no further step before its promotion.
    pub fn is_at_last_step(&self) -> bool {
        let is_last = |gates: &Gates| {
            gates.skip_traffic_analysis || gates.strategy.steps().iter().all(|step| step.share.weight <= self.weight)
        };
        self.is_stepping() && self.gates.as_ref().is_some_and(is_last)
    }

    /// Whether `cluster` has the current step's share, or the whole wave has had it.
    pub fn has_reached_step(&self, cluster: &ClusterStatus) -> bool {
        self.progress.reached_at.is_some() || !self.share().exceeds(cluster.share())
    }

    /// Whether checks run in `cluster`: its canary has traffic, or is being tested without any of the users'.
    pub fn measures(&self, cluster: &ClusterStatus) -> bool {
        let is_being_tested = cluster.state == ClusterState::Canary && self.wave_traffic_at.is_some();
        cluster.is_active()
            && cluster.canary.is_some()
            && (!cluster.share().is_none() || (is_being_tested && cluster.target().is_none()))
    }

    /// Leaves no wave running.
    pub fn end_wave(&mut self) {
        self.stage = Stage::Between;
        self.progress = Progress::default();
        self.wave_traffic_at = None;
        self.set_share(Share::NONE);
    }
}
