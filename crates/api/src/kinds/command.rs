//! Commands. They are annotations on the Rollout, so that Git doesn't revert them, and each verb has its own, so that
//! nothing overwrites an `abort`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Labels, Release, RolloutStatus, Stage, State, WorkloadKind, is_default, one_line, some_of};
use crate::reason::{Override, Reason};

/// What to do. Commands that arrive together are taken in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Abort,
    Undo,
    Abandon,
    Resume,
    Pause,
    Retry,
    Promote,
    Restart,
}

/// Every command's annotation starts with this.
pub const COMMAND_PREFIX: &str = "command.tidegate.dev/";

/// How a user appears whose name a command doesn't give.
pub const UNNAMED_USER: &str = "someone";

impl Verb {
    pub const ALL: [Verb; 8] =
        [Verb::Abort, Verb::Undo, Verb::Abandon, Verb::Resume, Verb::Pause, Verb::Retry, Verb::Promote, Verb::Restart];

    pub fn name(self) -> &'static str {
        match self {
            Verb::Abort => "abort",
            Verb::Undo => "undo",
            Verb::Abandon => "abandon",
            Verb::Resume => "resume",
            Verb::Pause => "pause",
            Verb::Retry => "retry",
            Verb::Promote => "promote",
            Verb::Restart => "restart",
        }
    }

    pub fn annotation(self) -> String {
        format!("{COMMAND_PREFIX}{}", self.name())
    }
}

/// The JSON in a command's annotation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// Tells this command from the last one with the same verb.
    pub id: String,
    /// The number of the latest release when it was given; 0 before the first.
    pub release: u32,
    /// The hub's admission policy checks this against the request. Only an `abort` may leave it empty.
    #[serde(default)]
    pub user: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// `promote`: skip all remaining analysis and waves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub full: bool,
    /// `promote`: let this release through the Fleet's freeze.
    #[serde(default, skip_serializing_if = "is_default")]
    pub override_freeze: bool,
    /// `promote`: the hold that the user saw, so that a second approval doesn't pass a step unchecked.
    pub hold: Option<Reason>,
    /// `undo`: the release whose result to return to; 0 is the adopted revision.
    pub to: Option<u32>,
    /// `undo`: go back past a forward-only change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// `abandon`: the clusters to give up on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<String>,
}

impl Command {
    /// The commands among `annotations`, in the order in which to take them. One that can't be read gets an error.
    pub fn stored(annotations: &Labels) -> Vec<(Verb, Result<Command, String>)> {
        let read = |text: &String| serde_json::from_str(text).map_err(|error| error.to_string());
        Verb::ALL.into_iter().filter_map(|verb| Some((verb, read(annotations.get(&verb.annotation())?)))).collect()
    }

    /// The command's flags, as they were typed.
    pub fn flags(&self) -> Vec<String> {
        let switches = [(self.full, "--full"), (self.override_freeze, "--override-freeze"), (self.force, "--force")];
        let mut flags = Vec::from_iter(switches.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.into()));
        flags.extend(self.to.map(|to| format!("--to {to}")));
        flags.extend((!self.clusters.is_empty()).then(|| format!("--cluster {}", some_of(&self.clusters))));
        flags
    }

    /// Why the command can't be accepted. The CLI checks this before storing the command, and the controller checks
    /// again.
    pub fn refusal(&self, verb: Verb, status: &RolloutStatus, rollout: &RolloutName) -> Option<String> {
        let latest = status.release_number();
        // An undo of a group is stored on each of its Rollouts, and the group may pass the first one on sooner.
        if verb == Verb::Undo
            && self.to.is_some()
            && self.release.checked_add(1) == Some(latest)
            && is_undone_by_group(status)
        {
            return status.undo_target(self.to).ok().and_then(|_| self.undo_refusal(status));
        }
        if !matches!(verb, Verb::Abandon | Verb::Restart) && self.release != latest {
            return Some(format!("it was given for release {}, and the latest is {latest}", self.release));
        }
        let open = status.open_release();
        match (verb, open) {
            (Verb::Abandon, _) => self.abandon_refusal(status),
            (Verb::Restart, _) => restart_refusal(status, rollout),
            (Verb::Undo, Some(_)) => Some(format!("release {latest} is open; run {} first", rollout.command("abort"))),
            (Verb::Undo, None) => self.undo_refusal(status),
            (Verb::Retry, Some(release)) if release.cause.is_some() => None,
            (Verb::Retry, _) if status.has_rejected_change() => None,
            (Verb::Retry, _) => Some("no cluster holds a rejected change".into()),
            (Verb::Abort, None) if status.running_restart().is_some() => None,
            // An abort of a group is stored on each of its Rollouts, and the group may pass the first one on sooner.
            (Verb::Abort, None) if status.release.as_ref().is_some_and(is_rolled_back_by_group) => None,
            (_, None) if status.is_release_about_to_open() => {
                Some("a change has arrived, and its release is not open yet; give the command again in a moment".into())
            }
            (_, None) => Some(format!(
                "no release is open; {} returns to an earlier revision, and {} reopens a rejected change",
                rollout.command("undo"),
                rollout.command("retry")
            )),
            (Verb::Abort | Verb::Pause, Some(_)) => None,
            (Verb::Resume, Some(release)) if release.paused_by.is_some() || release.cause.is_some() => None,
            (Verb::Resume, Some(_)) => Some(format!("release {latest} is not paused by a command")),
            (Verb::Promote, Some(_)) if self.override_freeze && self.reason.trim().is_empty() => {
                Some("--override-freeze needs --reason".into())
            }
            (Verb::Promote, Some(release)) if self.override_freeze && !self.full => {
                release.cause.as_ref().map(|cause| format!("the release has failed: {}", cause.message))
            }
            (Verb::Promote, Some(release)) => self.promote_refusal(release),
        }
    }

    fn undo_refusal(&self, status: &RolloutStatus) -> Option<String> {
        match status.undo_target(self.to) {
            Ok(first) if status.crosses_forward_only(first) && !self.force => Some(format!(
                "it would take back a forward-only change in {}; add --force if the earlier version can still run",
                status.undo_from(first).describe()
            )),
            target => target.err(),
        }
    }

    fn promote_refusal(&self, release: &Release) -> Option<String> {
        // While a route is being repaired, that hold is shown in place of the step's hold for approval.
        let awaits_approval = release.is_stepping() && release.progress.complete && !release.progress.approved;
        let hidden = self.hold.as_ref().filter(|hold| **hold == Reason::Approval && awaits_approval);
        let reason = release.hold.as_ref().map(|hold| &hold.reason).or(hidden);
        if !self.full && self.hold.is_some() && self.hold.as_ref() != reason {
            return Some("the hold that it was given for has ended".into());
        }
        match (&release.hold, release.stage) {
            (Some(hold), _) => match hold.reason.hold_kind().overridden_by() {
                Override::Promote => None,
                Override::OnlyFull if self.full => None,
                Override::Never if self.override_freeze && hold.reason == Reason::Frozen => None,
                Override::OnlyFull | Override::Never => Some(format!("it does not clear this hold: {}", hold.message)),
            },
            (None, _) if self.full => None,
            (None, _) if release.progress.hooks.preparing => {
                Some("the canaries are starting, and hooks come before their first step".into())
            }
            (None, Stage::Step | Stage::Bake) => None,
            (None, Stage::Promotion) => Some("the wave is being promoted already".into()),
            (None, Stage::Between) => Some("no step is running and nothing is held".into()),
        }
    }

    fn abandon_refusal(&self, status: &RolloutStatus) -> Option<String> {
        if self.clusters.is_empty() {
            return Some("it names no cluster".into());
        }
        self.clusters.iter().find_map(|name| match status.cluster(name) {
            None => Some(format!("cluster {name} is not part of this rollout")),
            Some(cluster) if !cluster.cannot_report() && !cluster.is_leaving() => {
                Some(format!("cluster {name} answers; to hand its workload back, take it out of the selection"))
            }
            Some(_) => None,
        })
    }
}

fn is_undone_by_group(status: &RolloutStatus) -> bool {
    let is_own = status.log.iter().any(|one| one.verb == Verb::Undo && one.release == Some(status.release_number()));
    status.group.is_some() && !is_own && status.release.as_ref().is_some_and(|release| release.undo.is_some())
}

fn is_rolled_back_by_group(release: &Release) -> bool {
    release.state == State::RollingBack
        && release.cause.as_ref().is_some_and(|cause| cause.reason == Reason::GroupRolledBack)
}

impl Command {
    /// Why the command can never apply to this kind of workload, if it can't.
    pub fn refusal_for(&self, verb: Verb, kind: WorkloadKind) -> Option<String> {
        let why = match (verb, kind) {
            (Verb::Restart, _) if WorkloadKind::ON_HUB.contains(&kind) => "its workload has no pods of its own",
            (Verb::Undo, WorkloadKind::Cluster) => "a Kubernetes upgrade can't be taken back",
            (Verb::Promote, WorkloadKind::Cluster) if self.full => {
                "--full would upgrade every cluster at once, with no way back; promote each step without it"
            }
            _ => return None,
        };
        Some(why.into())
    }
}

fn restart_refusal(status: &RolloutStatus, rollout: &RolloutName) -> Option<String> {
    if status.running_restart().is_some() {
        return Some(format!("a restart is under way; wait for it, or stop it with {}", rollout.command("abort")));
    }
    let has_pods = status.clusters.iter().any(|cluster| cluster.can_restart() && !cluster.images.is_empty());
    (!has_pods).then(|| "no cluster that is adopted and not cordoned runs any pod".into())
}

/// Identifies a Rollout in the commands that messages suggest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutName {
    pub namespace: String,
    pub name: String,
}

impl RolloutName {
    /// A command that can be pasted, in backticks. `words` is the verb, followed by any flags.
    pub fn command(&self, words: &str) -> String {
        let (verb, flags) = words.split_at(words.find(' ').unwrap_or(words.len()));
        format!("`tidegate {verb} {} -n {}{flags}`", self.name, self.namespace)
    }
}

/// The answer to a command.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledgement {
    /// The command that was given.
    pub verb: Verb,
    /// Its flags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Vec<String>,
    /// The command's id.
    pub id: String,
    /// The user, as the hub's admission policy `tidegate-commands` has verified.
    pub user: String,
    /// The release that it acted on; 0 before the first.
    pub release: Option<u32>,
    /// For `promote`, the hold that it cleared.
    pub hold: Option<Reason>,
    /// Whether the controller accepted the command.
    pub accepted: bool,
    /// The user's reason, or why the command was refused.
    pub message: String,
    /// When the controller answered.
    pub at: Timestamp,
}

impl Acknowledgement {
    /// Who gave the command and why, as in `by ana: too slow`.
    pub fn attribution(&self) -> String {
        attribution(&self.user, &self.message)
    }

    /// The sentence for Events, `history` and the dashboard.
    pub fn describe(&self) -> String {
        let verb = self.verb.name();
        if !self.accepted {
            return format!("{verb} by {} was refused: {}", self.user, self.message);
        }
        let flags: String = self.flags.iter().map(|flag| format!(" {flag}")).collect();
        format!("{verb}{flags} {}", self.attribution())
    }
}

/// As in `by ana` or `by ana: too slow`.
pub fn attribution(user: &str, reason: &str) -> String {
    if reason.is_empty() { format!("by {user}") } else { format!("by {user}: {reason}") }
}

/// A command's user as it is recorded.
pub fn recorded_user(user: &str) -> String {
    if user.is_empty() { UNNAMED_USER.into() } else { one_line(user, 256) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_is_taken_while_a_route_is_repaired_and_never_for_a_step_that_has_not_passed() {
        let approval = Command { hold: Some(Reason::Approval), ..Command::default() };
        for (complete, approved, is_taken) in [(true, false, true), (true, true, false), (false, false, false)] {
            let mut release = Release { stage: Stage::Step, ..Release::default() };
            (release.progress.complete, release.progress.approved) = (complete, approved);
            assert_eq!(approval.promote_refusal(&release).is_none(), is_taken);
        }
    }
}
