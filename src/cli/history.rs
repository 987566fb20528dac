//! `history`: a rollout's releases and commands, or a Fleet's freezes and cordons.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{bulk, freeze};
use crate::{
    hub::{
        Hub,
        group::GroupSnapshot,
        liveness,
        target::{Named, Target},
    },
    terminal::{
        output::{self, Format},
        text::{self, Line, Tone, subject, table},
    },
};
use tidegate_api::{
    Acknowledgement, Fleet, FleetCommand, GroupRelease, Note, Reason, Record, Release, RolloutStatus, State, Undo,
};

#[derive(clap::Args)]
pub struct Options {
    /// An Application, a Rollout or a RolloutGroup. `group/NAME` is always a group
    #[arg(required_unless_present = "fleet")]
    name: Option<String>,
    /// The sync policy, if the Application has several rollouts
    #[arg(long, requires = "name")]
    policy: Option<String>,
    /// Show this Fleet's freezes and cordons instead
    #[arg(long, conflicts_with = "name")]
    fleet: Option<String>,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    number: u32,
    /// `None` for a revision that is still kept but has no history record, such as the adopted revision.
    state: Option<State>,
    opened_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    images: Vec<String>,
    paths: Vec<String>,
    cause: Option<Note>,
    full: bool,
    /// `undo --to` takes this number, once no release is open.
    can_undo_to: bool,
    undo: Option<Undo>,
    undone_by: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commands: Vec<Acknowledgement>,
}

pub async fn run(hub: &Hub, options: &Options, format: Option<Format>) -> Result<()> {
    if let Some(fleet) = &options.fleet {
        return of_fleet(hub, fleet, format).await;
    }
    let target = Target { name: options.name.clone().unwrap_or_default(), policy: options.policy.clone() };
    let (entries, log, mut rollouts) = match target.resolve(hub).await? {
        Named::Rollout(rollout) => (entries(&rollout.status), rollout.status.log.clone(), vec![rollout]),
        Named::Group(group) => (group_entries(&group), Vec::new(), group.rollouts),
    };
    if entries.is_empty() && format.is_none() {
        output::remark(format!("{} has had no release yet", target.name));
    } else {
        output::show(format, &entries, &[render(&entries), commands(&log)].concat())?;
    }
    liveness::check(hub, &mut rollouts).await;
    bulk::warn_of_no_controller(rollouts.iter().filter_map(|rollout| rollout.no_controller.as_ref()));
    Ok(())
}

/// The commands are in the history of each Rollout.
fn group_entries(group: &GroupSnapshot) -> Vec<Entry> {
    let undoable = Vec::from_iter(group.undoable().into_iter().map(|release| release.number));
    let entry = |release: &GroupRelease| {
        let GroupRelease { number, state, opened_at, ended_at, cause, undone_by, .. } = release.clone();
        let can_undo_to = undoable.contains(&number) && undoable.last() != Some(&number);
        let (state, opened_at, images) = (Some(state), Some(opened_at), release.changes());
        Entry { number, state, opened_at, ended_at, images, cause, undone_by, can_undo_to, ..Entry::default() }
    };
    group.status.releases().map(entry).collect()
}

async fn of_fleet(hub: &Hub, name: &str, format: Option<Format>) -> Result<()> {
    let fleet = hub.get::<Fleet>(name).await?;
    let mut log = Vec::<FleetCommand>::deserialize(&fleet["status"]["log"]).unwrap_or_default();
    // Beside Kurator, or while no controller runs, the latest commands are only in the annotations.
    let mut stored = FleetCommand::stored(&tidegate_api::object::json::strings(&fleet["metadata"]["annotations"]));
    stored.retain(|command| log.iter().all(|known| known.id != command.id));
    log.extend(stored);
    if log.is_empty() && format.is_none() {
        output::remark(format!("Fleet {name} has had no freeze or cordon yet"));
    } else {
        let row = |one: &FleetCommand| vec![Line::plain(text::time(one.at)), Line::plain(one.describe())];
        output::show(format, &log, &table(&["TIME", "COMMAND"], log.iter().map(row).collect()))?;
    }
    freeze::warn_of_no_controller(hub, [&fleet].into_iter()).await;
    Ok(())
}

fn entries(status: &RolloutStatus) -> Vec<Entry> {
    let recorded = status.history.iter().filter(|record| record.number != status.release_number()).cloned();
    let recorded = recorded.map(|record| {
        let Record { number, state, opened_at, ended_at, images, paths, cause, full, undo, undone_by, .. } = record;
        let (state, opened_at, ended_at) = (Some(state), Some(opened_at), Some(ended_at));
        Entry { number, state, opened_at, ended_at, images, paths, cause, full, undo, undone_by, ..Entry::default() }
    });
    // Use `status.release` for the latest release, because its record says `RolledBack` as soon as a rollback begins.
    let latest = status.release.clone().map(|release| {
        let Release { number, state, opened_at, ended_at, images, paths, cause, full, undo, .. } = release;
        let (state, opened_at) = (Some(state), Some(opened_at));
        Entry { number, state, opened_at, ended_at, images, paths, cause, full, undo, ..Entry::default() }
    });
    let mut entries: Vec<Entry> = recorded.chain(latest).collect();
    let is_reachable = |number| status.undo_target(Some(number)).is_ok();
    let kept = status.clusters.iter().flat_map(|cluster| &cluster.past).map(|past| past.until);
    for number in kept.chain([status.earliest_kept]) {
        if entries.iter().all(|entry| entry.number != number) && is_reachable(number) {
            entries.push(Entry { number, ..Entry::default() });
        }
    }
    if status.log.iter().any(|command| command.release == Some(0)) && entries.iter().all(|entry| entry.number != 0) {
        entries.push(Entry::default());
    }
    for entry in &mut entries {
        entry.can_undo_to = is_reachable(entry.number);
        entry.commands = status.log.iter().filter(|command| command.release == Some(entry.number)).cloned().collect();
    }
    entries.sort_by_key(|entry| entry.number);
    entries
}

fn render(entries: &[Entry]) -> Vec<Line> {
    table(&["RELEASE", "STATE", "OPENED", "TOOK", "UNDO", "CHANGE", "NOTE"], entries.iter().map(row).collect())
}

/// The table of commands, after an empty line.
fn commands(log: &[Acknowledgement]) -> Vec<Line> {
    if log.is_empty() {
        return Vec::new();
    }
    let row = |command: &Acknowledgement| {
        let cleared = command.hold.as_ref().filter(|_| command.flags.is_empty());
        vec![
            Line::plain(command.release.map_or("-".into(), |release| release.to_string())),
            Line::plain(text::time(command.at)),
            Line::plain(command.describe())
                .add(Tone::Faint, cleared.map(|hold| format!(" (cleared {hold})")).unwrap_or_default()),
        ]
    };
    [vec![Line::default()], table(&["RELEASE", "TIME", "COMMAND"], log.iter().map(row).collect())].concat()
}

fn row(entry: &Entry) -> Vec<Line> {
    let is_undo = entry.cause.as_ref().is_some_and(|cause| cause.reason == Reason::Undone);
    let (tone, state) = match entry.state {
        Some(State::RollingBack) if is_undo => (Tone::Busy, "Undoing"),
        Some(_) if is_undo => (Tone::Warning, "Undo"),
        Some(_) if entry.undone_by.is_some() => (Tone::Bad, "Undone"),
        Some(State::Open) => (Tone::Busy, "Open"),
        Some(State::Succeeded) => (Tone::Good, "Succeeded"),
        Some(State::RollingBack) => (Tone::Bad, "RollingBack"),
        Some(State::RolledBack) => (Tone::Bad, "RolledBack"),
        Some(State::Superseded) => (Tone::Plain, "Superseded"),
        None => (Tone::Plain, if entry.number == 0 { "Adopted" } else { "Succeeded" }),
    };
    let change = entry.undo.as_ref().map_or_else(|| subject(&entry.images, &entry.paths), text::undo);
    let took = entry.opened_at.zip(entry.ended_at).map(|(opened, ended)| ended.duration_since(opened).as_secs());
    let mut notes = Vec::from_iter(entry.cause.iter().map(|cause| cause.message.clone()));
    notes.extend(entry.full.then(|| "promote --full".into()));
    notes.extend(entry.undone_by.map(|number| format!("undone in release {number}")));
    vec![
        Line::plain(entry.number.to_string()),
        Line::new(tone, state),
        Line::plain(entry.opened_at.map_or("-".into(), text::time)),
        Line::plain(took.map_or("-".into(), |seconds| format!("{:#}", SignedDuration::from_secs(seconds)))),
        Line::plain(if entry.can_undo_to { format!("--to {}", entry.number) } else { "-".into() }),
        Line::plain(change),
        Line::plain(notes.join("; ")),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::hub::snapshot::Snapshot;

    #[test]
    fn only_results_that_undo_can_reach_are_marked() {
        let (start, end) = ("2030-01-02T03:00:00Z", "2030-01-02T03:01:30Z");
        let record = |number, state| {
            let images = [format!("a:{number}")];
            json!({"number": number, "state": state, "openedAt": start, "endedAt": end, "images": images})
        };
        let past = json!([{"until": 1, "revision": "a"}, {"until": 3, "revision": "b"}]);
        let rollout = Snapshot::example(json!({
            "history": [record(1, "Succeeded"), record(2, "RolledBack"), record(3, "Succeeded")],
            "release": {"number": 4, "state": "Open", "openedAt": start, "stage": "Step", "paths": ["env"]},
            "clusters": [{"name": "eu", "state": "Canary", "past": past}],
        }));
        let expected = "\
RELEASE  STATE       OPENED                TOOK    UNDO    CHANGE  NOTE
0        Adopted     -                     -       --to 0
1        Succeeded   2030-01-02 03:00:00Z  1m 30s  --to 1  a:1
2        RolledBack  2030-01-02 03:00:00Z  1m 30s  -       a:2
3        Succeeded   2030-01-02 03:00:00Z  1m 30s  -       a:3
4        Open        2030-01-02 03:00:00Z  -       -       env
";
        assert_eq!(text::paint(&render(&entries(&rollout.status)), false), expected);
    }

    #[test]
    fn an_undo_reads_as_an_undo_and_commands_name_their_user() {
        let at = "2030-01-02T03:00:00Z";
        let undo = json!({
            "number": 3, "state": "RolledBack", "openedAt": at, "endedAt": at, "stage": "Between",
            "undo": {"releases": [2], "from": ["a:3"], "to": ["a:2"]}, "cause": {"reason": "Undone", "message": "slow"},
        });
        let rollout = Snapshot::example(json!({
            "history": [{"number": 2, "state": "Succeeded", "openedAt": at, "endedAt": at, "images": ["a:3"], "undoneBy": 3}],
            "release": undo,
            "log": [{"verb": "promote", "id": "1", "user": "ana", "release": 2, "hold": "Approval", "accepted": true,
                     "message": "", "at": at}],
        }));
        let expected = "\
RELEASE  STATE   OPENED                TOOK  UNDO  CHANGE     NOTE
2        Undone  2030-01-02 03:00:00Z  0s    -     a:3        undone in release 3
3        Undo    2030-01-02 03:00:00Z  0s    -     a:3 → a:2  slow

RELEASE  TIME                  COMMAND
2        2030-01-02 03:00:00Z  promote by ana (cleared Approval)
";
        let entries = entries(&rollout.status);
        assert_eq!(text::paint(&[render(&entries), commands(&rollout.status.log)].concat(), false), expected);
        assert_eq!(json!(entries)[0]["commands"][0]["user"], "ana");
    }
}
