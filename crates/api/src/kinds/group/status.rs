//! A RolloutGroup's status. The group reads its Rollouts' statuses, and each Rollout reads its [`Directive`] here.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::RolloutGroupSpec;
use crate::kinds::{Condition, Note, Opaque, PendingNotification, Phase, State, Weight, is_default};

/// The state of the group.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    /// The version of this status's layout. A controller leaves a group with a later version alone.
    #[serde(default)]
    pub format: u32,
    /// The generation that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The state in one word, as for a Rollout. It is `Initializing` until a spec has been accepted.
    #[serde(default)]
    pub phase: Phase,
    /// The state in one sentence.
    #[serde(default)]
    pub message: String,
    /// `Ready`, `Reconciling` and `Stalled`, which follow kstatus.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The spec in force. An edit replaces it if the edit is valid and no release is under way.
    #[schemars(with = "Option<Opaque>")]
    pub accepted: Option<RolloutGroupSpec>,
    /// The latest release.
    pub release: Option<GroupRelease>,
    /// The 10 releases before the latest, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<GroupRelease>,
    /// Each Rollout of the accepted spec.
    #[serde(default)]
    pub rollouts: Vec<GroupedRollout>,
    /// The notifications that have yet to be delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notifications: Vec<PendingNotification>,
}

/// The changes of several Rollouts moving through the fleet together.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupRelease {
    /// The release's number, starting at 1. Each Rollout numbers its own releases.
    pub number: u32,
    /// Whether it is open, and how it ended.
    pub state: State,
    /// When its first change was seen.
    pub opened_at: Timestamp,
    /// When it succeeded, or its rollback began.
    pub ended_at: Option<Timestamp>,
    /// The Rollouts that have a change in it.
    #[serde(default)]
    pub parts: Vec<ReleasePart>,
    /// The Rollouts whose change may still arrive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaited: Vec<String>,
    /// The first wave that some Rollout has not finished.
    pub wave: Option<String>,
    /// The waves that someone has approved for any of the Rollouts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: Vec<String>,
    /// What some Rollout needs a person for.
    pub hold: Option<Note>,
    /// Why it failed or was stopped.
    pub cause: Option<Note>,
    /// The Rollout that failed. When that one gets a new change or is retried, the others are retried with it.
    pub failed_rollout: Option<String>,
    /// The earlier releases that it takes back, after an `undo` or an alert.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undoes: Vec<u32>,
    /// The number of the release that took this one back.
    pub undone_by: Option<u32>,
    /// Whether `undo --force` was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: bool,
    /// Whether the notification `started` has been queued.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announced: bool,
}

/// One Rollout's part in a release of the group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleasePart {
    /// The Rollout's name.
    pub rollout: String,
    /// The first of its own releases that belongs to this one.
    pub first: u32,
    /// The last. It is later than `first` if a release was superseded or undone.
    pub last: u32,
    /// What it changes, in a few words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub change: String,
}

/// One Rollout, as the group sees it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupedRollout {
    /// Its name.
    pub name: String,
    /// Its UID, unless it doesn't exist.
    pub uid: Option<String>,
    /// The latest of its rollbacks that the group has followed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub followed_rollback: u32,
    /// What the group asks of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub directive: Directive,
    /// How far it is in each wave of the latest release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waves: Vec<WaveSummary>,
}

/// What a group asks of one Rollout. It names the Rollout's own releases, so that it can't act on a later one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Directive {
    /// `Wait` starts nothing. `Release` starts waves in `clusters`. `Stop` takes traffic off the canaries while a
    /// failure waits for a person. `Succeed` makes what is promoted the baseline. `RollBack` takes the releases back.
    /// `Retry` releases a change again that was rolled back only because another Rollout failed.
    #[serde(skip_serializing_if = "is_default")]
    pub action: GroupAction,
    /// The first of the Rollout's releases that this is about.
    #[serde(skip_serializing_if = "is_default")]
    pub first: u32,
    /// The last of them.
    #[serde(skip_serializing_if = "is_default")]
    pub last: u32,
    /// The clusters that may get a canary, or in a rollback, those whose promoted primary may go back.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: Vec<String>,
    /// What the other clusters wait for.
    pub hold: Option<Note>,
    /// In a rollback, why the promoted primaries stay as they are: `ForwardOnly` or `Command`.
    pub stay: Option<Note>,
}

/// What a group asks of a Rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GroupAction {
    #[default]
    Wait,
    Release,
    Stop,
    Succeed,
    RollBack,
    Retry,
}

/// One Rollout in one wave.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaveSummary {
    /// The wave's name.
    pub name: String,
    /// The state of its cluster that is furthest behind. `Kept` means that a rollback has left the change running.
    pub state: WaveProgress,
    /// The weight that its canaries should have.
    pub weight: Option<Weight>,
}

/// How far one Rollout is in one wave, from what most needs attention to what needs none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum WaveProgress {
    RollingBack,
    Canary,
    Promoting,
    Waiting,
    Kept,
    Promoted,
    RolledBack,
    Unchanged,
}

/// The group that a Rollout is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupMembership {
    /// The RolloutGroup's name.
    pub name: String,
    /// Whether other Rollouts come after this one. Its promoted primaries then go back only after theirs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_dependents: bool,
}

impl GroupStatus {
    pub fn release_number(&self) -> u32 {
        self.release.as_ref().map_or(0, |release| release.number)
    }

    /// The latest release, if it is open.
    pub fn open_release(&self) -> Option<&GroupRelease> {
        self.release.as_ref().filter(|release| release.state == State::Open)
    }

    pub fn open_release_mut(&mut self) -> Option<&mut GroupRelease> {
        self.release.as_mut().filter(|release| release.state == State::Open)
    }

    pub fn rollout(&self, name: &str) -> Option<&GroupedRollout> {
        self.rollouts.iter().find(|rollout| rollout.name == name)
    }

    /// The history and then the latest release.
    pub fn releases(&self) -> impl DoubleEndedIterator<Item = &GroupRelease> {
        self.history.iter().chain(&self.release)
    }

    /// Whether a release is open or being rolled back, or some Rollout has yet to learn of its success.
    pub fn is_under_way(&self) -> bool {
        self.release.as_ref().is_some_and(|release| release.state.is_under_way())
            || self.rollouts.iter().any(|rollout| rollout.directive.action == GroupAction::Succeed)
    }
}

impl GroupRelease {
    pub fn part(&self, rollout: &str) -> Option<&ReleasePart> {
        self.parts.iter().find(|part| part.rollout == rollout)
    }

    /// What the release changes in each Rollout.
    pub fn changes(&self) -> Vec<String> {
        let describe = |part: &ReleasePart| if part.change.is_empty() { &part.rollout } else { &part.change }.clone();
        self.parts.iter().map(describe).collect()
    }
}

impl ReleasePart {
    pub fn covers(&self, release: u32) -> bool {
        (self.first..=self.last).contains(&release)
    }
}

impl WaveSummary {
    /// As in `Promoted` or `25%`.
    pub fn describe(&self) -> String {
        match (self.state, self.weight) {
            (WaveProgress::Canary, Some(weight)) => format!("{weight}%"),
            (state, _) => format!("{state:?}"),
        }
    }
}
