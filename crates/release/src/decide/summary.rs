//! Writes the phase, the message and the conditions. They only describe the rest of the status.

use std::collections::BTreeMap;

use super::{cordons, inputs::Inputs, lost_waves, messages, outcome, plan::Plan, restarts};
use tidegate_api::{
    Category, ClusterState, ClusterStatus, Note, Phase, Reason, Release, RolloutStatus, Stage, State, WaitsFor,
    conditions, some_of,
};

pub fn write(inputs: &Inputs, status: &mut RolloutStatus) {
    let (mut phase, activity) = describe(inputs, status);
    let notes = ClusterNotes::of(&status.clusters);

    // The last release's outcome is out of date if the workload has changed again, or is being restarted or handed back.
    let is_outdated = matches!(activity.reason, Reason::Changed | Reason::HandingBack | Reason::Restarting);
    let is_idle = matches!(phase, Phase::Ready | Phase::Succeeded | Phase::RolledBack) && !is_outdated;
    let has_failed = (status.has_rejected_change() && phase == Phase::RolledBack && !is_outdated)
        || activity.reason == Reason::Failed;

    let scaled_to_zero = if is_idle { nothing_serves(status) } else { None };
    if scaled_to_zero.is_some() && (phase == Phase::Ready || (phase == Phase::Succeeded && ran_no_pod(status))) {
        phase = Phase::Paused;
    }

    // Each of these includes the one before: what needs a fix, what stalls the Rollout, and any trouble at all.
    let fault = lasting_fault(inputs, status, &notes).or(scaled_to_zero);
    let stalled = fault.clone().or_else(|| has_failed.then(|| activity.clone()));
    let trouble = stalled.clone().or_else(|| notes.most_serious().cloned());

    // Between releases, the message is about any trouble. During a release, it is about the release.
    let headline = match phase {
        Phase::Initializing | Phase::Ready | Phase::Succeeded if activity.reason != Reason::HandingBack => {
            trouble.clone()
        }
        Phase::Paused if is_idle => trouble.clone(),
        Phase::RolledBack if is_outdated => fault,
        // A reader first looks for why it was rolled back and how to continue.
        Phase::RolledBack => {
            fault.map(|fault| Note::new(fault.reason.clone(), format!("{}; also, {}", activity.message, fault.message)))
        }
        _ => None,
    };
    let headline = headline.unwrap_or(activity);

    let is_cluster_idle = |cluster: &ClusterStatus| {
        matches!(cluster.state, ClusterState::Idle | ClusterState::Skipped) || cluster.is_cordoned()
    };
    let is_finished = is_idle && status.clusters.iter().all(is_cluster_idle);
    let mut wanted = standard_conditions(is_finished, &headline, stalled, trouble);

    // Every other reason gets a condition of its own.
    let others = [
        messages::deferred_edits(status),
        cordons::note(&status.clusters),
        restarts::note(status),
        lost_waves::note(inputs, status),
    ];
    for note in notes.all().chain(&inputs.observation.not_acted_on).chain(others.iter().flatten()) {
        if wanted.iter().all(|(kind, ..)| *kind != note.reason.as_str()) {
            wanted.push((note.reason.as_str(), true, note.clone()));
        }
    }
    status.conditions = conditions(&status.conditions, wanted, inputs.observation.generation, inputs.now);
    status.weight = status.clusters.iter().map(|cluster| cluster.weight).max().unwrap_or_default();
    status.phase = phase;
    status.message = headline.message;
    status.observed_generation = inputs.observation.generation;
}

/// The `Ready`, `Reconciling` and `Stalled` conditions, each with its status and its reason.
fn standard_conditions<'a>(
    is_finished: bool,
    headline: &Note,
    stalled: Option<Note>,
    trouble: Option<Note>,
) -> Vec<(&'a str, bool, Note)> {
    let is_ready = is_finished && trouble.is_none();
    let ready_note = match trouble {
        Some(trouble) if is_finished => trouble,
        _ => headline.clone(),
    };
    vec![
        ("Ready", is_ready, ready_note),
        ("Reconciling", !is_finished && stalled.is_none(), headline.clone()),
        ("Stalled", stalled.is_some(), stalled.unwrap_or(Note::new(headline.reason.clone(), ""))),
    ]
}

/// What the clusters have reported, with one note for each reason.
struct ClusterNotes {
    problems: Vec<Note>,
    outages: Vec<Note>,
    warnings: Vec<Note>,
}

impl ClusterNotes {
    fn of(clusters: &[ClusterStatus]) -> ClusterNotes {
        ClusterNotes {
            problems: grouped(clusters, |cluster| cluster.problem.iter().cloned().collect()),
            outages: grouped(clusters, |cluster| {
                cluster.unreachable.iter().map(|outage| Note::new(Reason::Unreachable, &outage.message)).collect()
            }),
            warnings: grouped(clusters, |cluster| cluster.warnings.clone()),
        }
    }

    fn all(&self) -> impl Iterator<Item = &Note> {
        self.problems.iter().chain(&self.outages).chain(&self.warnings)
    }

    /// The first note that keeps the Rollout from being `Ready`.
    fn most_serious(&self) -> Option<&Note> {
        let unavailable = self.warnings.iter().find(|warning| warning.reason == Reason::PrimaryUnavailable);
        self.problems.first().or(self.outages.first()).or(unavailable)
    }
}

/// The first problem that will not go away unless someone fixes it.
fn lasting_fault(inputs: &Inputs, status: &RolloutStatus, notes: &ClusterNotes) -> Option<Note> {
    let observation = inputs.observation;
    if !observation.deleting {
        if let Some(blocker) = &observation.blocker {
            return Some(blocker.clone());
        }
        if status.clusters.is_empty() && observation.selection.is_some() {
            let message = "spec.destination selects no cluster; add one to the Fleet, or correct the selector";
            return Some(Note::new(Reason::NoClusters, message));
        }
    }
    let problem = notes.problems.iter().find(|problem| problem.reason.category() != Category::Transient);
    let hold = status.open_release().and_then(|release| release.hold.as_ref());
    let status_too_large = hold.filter(|hold| hold.reason.hold_kind().waits_for() == WaitsFor::SmallerRollout);
    problem.or(status_too_large).cloned()
}

/// Whether a release of a workload with 0 replicas ran no pod at all, and so has not shown that the change works. That
/// is so if it had no canary: the workload is updated in place, or was promoted with `--full`.
fn ran_no_pod(status: &RolloutStatus) -> bool {
    status.pods.is_some() || status.release.as_ref().is_some_and(|release| release.full)
}

fn nothing_serves(status: &RolloutStatus) -> Option<Note> {
    let mut counted = status.clusters.iter().filter(|cluster| cluster.is_managed() && !cluster.abandoned).peekable();
    if counted.peek().is_none() || !counted.clone().all(|cluster| cluster.stopped) {
        return None;
    }
    let names = some_of(counted.map(|cluster| &cluster.name));
    let message = format!("nothing serves, as the workload is scaled to 0 in {names}; scale it up to start it");
    Some(Note::new(Reason::PrimaryStopped, message))
}

/// Publishes an event when the Rollout becomes stalled, unless a failure has already published one.
pub fn announce_faults(before: &RolloutStatus, plan: &mut Plan) {
    let stall = |status: &RolloutStatus| status.condition("Stalled").filter(|one| one.holds()).map(|one| one.note());
    let cause = plan.status.release.as_ref().and_then(|release| release.cause.as_ref());
    let is_new = |note: &Note| {
        stall(before).is_none_or(|old| old.reason != note.reason)
            && note.reason != Reason::Failed
            && cause.is_none_or(|cause| cause.reason != note.reason)
    };
    if let Some(note) = stall(&plan.status).filter(is_new) {
        plan.warn(note.reason.clone(), &note.message);
    }
}

/// One note for each reason: the clusters that have it, and the first one's message. Trouble is expected in a cordoned
/// cluster, so that is left out.
fn grouped(clusters: &[ClusterStatus], notes: impl Fn(&ClusterStatus) -> Vec<Note>) -> Vec<Note> {
    let mut groups: BTreeMap<String, (Vec<&str>, String)> = BTreeMap::new();
    for cluster in clusters.iter().filter(|cluster| !cluster.is_cordoned()) {
        for note in notes(cluster) {
            groups.entry(note.reason.to_string()).or_insert((Vec::new(), note.message)).0.push(&cluster.name);
        }
    }
    groups
        .iter()
        .map(|(reason, (names, first))| Note::new(Reason::parse(reason), format!("{}: {first}", some_of(names))))
        .collect()
}

/// Names the clusters that `pick` chooses, with the first reason for waiting that any of them gives.
fn pending(inputs: &Inputs, clusters: &[ClusterStatus], pick: impl Fn(&ClusterStatus) -> bool) -> Option<String> {
    let picked: Vec<&ClusterStatus> = clusters.iter().filter(|cluster| pick(cluster)).collect();
    let names = some_of(picked.iter().map(|cluster| &cluster.name));
    let why = picked.iter().find_map(|cluster| match &cluster.unreachable {
        Some(_) => Some(format!(
            "{} does not answer; if it is gone for good, run {}",
            cluster.name,
            inputs.command(&format!("abandon --cluster {}", cluster.name))
        )),
        None if cluster.kept.is_some() && cluster.settled && !cluster.has_joined() => {
            Some("the Rollouts that come after this one go back first".into())
        }
        None => cluster.problem.as_ref().or(cluster.waiting.as_ref()).map(|note| note.message.clone()),
    });
    (!picked.is_empty()).then(|| why.map_or_else(|| names.clone(), |why| format!("{names} ({why})")))
}

fn describe(inputs: &Inputs, status: &RolloutStatus) -> (Phase, Note) {
    let clusters = &status.clusters;
    let (phase, note) = match &status.release {
        Some(release) if release.state == State::Open => return describe_open(inputs, release, clusters),
        Some(release) if release.state == State::Succeeded => {
            let skipped = messages::skipped(status);
            let alert =
                release.cause.as_ref().map(|cause| format!("; since then {}", cause.message)).unwrap_or_default();
            let unproven = messages::unproven(release.unproven);
            let message = format!(
                "release {} ({}) is promoted{skipped}{}{unproven}{alert}",
                release.number,
                messages::subject(release),
                messages::not_running(clusters)
            );
            (Phase::Succeeded, Note::new(Reason::Succeeded, message))
        }
        Some(release) if release.state != State::Superseded => describe_rollback(inputs, release, status),
        _ => match pending(inputs, clusters, |one| one.state == ClusterState::Adopting && !one.is_cordoned()) {
            Some(pending) => {
                (Phase::Initializing, Note::new(Reason::Adopting, format!("adopting the workload in {pending}")))
            }
            None if clusters.is_empty() => (Phase::Initializing, Note::new(Reason::Adopting, "no cluster yet")),
            None => {
                let rejected = some_of(clusters.iter().filter(|one| one.rejected.is_some()).map(|one| &one.name));
                let message = match rejected.is_empty() {
                    true => "waiting for a change; the adopted revision was not checked".into(),
                    false => format!("the change in {rejected} stays rejected until {}", inputs.command("retry")),
                };
                (Phase::Ready, Note::new(Reason::Ready, message + &messages::not_running(clusters)))
            }
        },
    };
    let is_changed = |cluster: &ClusterStatus| {
        let is_idle = matches!(cluster.state, ClusterState::Idle | ClusterState::Skipped);
        is_idle && cluster.has_unreleased_change() && cluster.problem.is_none() && !cluster.is_cordoned()
    };
    if let Some(leaving) = pending(inputs, clusters, ClusterStatus::is_leaving) {
        (phase, Note::new(Reason::HandingBack, format!("handing the workload back in {leaving}")))
    } else if let Some(changed) = pending(inputs, clusters, is_changed)
        && phase != Phase::RollingBack
    {
        let suspended = if inputs.policy.suspend == Some(true) { ", but rolloutPolicy.suspend is true" } else { "" };
        (phase, Note::new(Reason::Changed, format!("the workload has changed in {changed}{suspended}")))
    } else if let Some(restart) = restarts::activity(status)
        && phase != Phase::RollingBack
    {
        (phase, restart)
    } else {
        (phase, note)
    }
}

fn describe_rollback(inputs: &Inputs, release: &Release, status: &RolloutStatus) -> (Phase, Note) {
    let clusters = &status.clusters;
    let cause = release.cause.clone().unwrap_or(Note::new(Reason::RolledBack, "no cause was recorded"));
    if release.state == State::RollingBack {
        let pending = pending(inputs, clusters, outcome::is_rolling_back).unwrap_or_default();
        return (
            Phase::RollingBack,
            Note::new(cause.reason.clone(), format!("{}; rolling back in {pending}", cause.message)),
        );
    }
    let remedy = format!("; the change stays rejected until it is replaced, or until {}", inputs.command("retry"));
    let is_edited = |cluster: &ClusterStatus| release.ended_at.is_some_and(|end| cluster.has_rejected_edit_after(end));
    let remedy = match (status.has_rejected_change(), clusters.iter().any(is_edited)) {
        (false, _) => String::new(),
        (true, false) => remedy,
        (true, true) => format!("{remedy}; a later edit is held too, as it leaves that change in place"),
    };
    let has_it = |cluster: &&ClusterStatus| cluster.has_baseline_from(release.number);
    let kept = some_of(clusters.iter().filter(has_it).map(|cluster| &cluster.name));
    let except = if kept.is_empty() { kept } else { format!(", except in {kept}, where the primary keeps it") };
    let message = match release.undo {
        Some(_) => format!("finished the {}{remedy}", cause.message),
        None if !clusters.is_empty() && clusters.iter().all(|cluster| has_it(&cluster)) => {
            format!("release {} has ended, and every primary keeps it: {}", release.number, cause.message)
        }
        None => format!("release {} is rolled back{except}: {}{remedy}", release.number, cause.message),
    };
    (Phase::RolledBack, Note::new(cause.reason.clone(), message))
}

fn describe_open(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus]) -> (Phase, Note) {
    if let Some(hold) = &release.hold {
        return (if hold.reason.hold_kind().pauses() { Phase::Paused } else { Phase::Progressing }, hold.clone());
    }
    let wave = format!("wave {}", release.wave_name());
    let unpassed = clusters.iter().filter(|cluster| cluster.is_active()).find_map(|cluster| {
        let check = cluster.checks.iter().find(|check| check.holds_step())?;
        Some(format!("; {} in {}: {}", check.name, cluster.name, check.message))
    });
    let compared = release.comparison.as_ref().and_then(|comparison| comparison.waiting_for.as_ref());
    let unpassed = unpassed.or_else(|| compared.map(|what| format!("; waiting for {what}")));
    let behind = |one: &ClusterStatus| {
        one.is_active() && (one.share() != one.target() || one.unreachable.is_some() || one.waiting.is_some())
    };
    let share = release.share();
    let unpassed = unpassed.unwrap_or_default();
    let message = match (release.stage, pending(inputs, clusters, behind)) {
        (Stage::Promotion, _) => {
            format!(
                "{wave} is being promoted in {}",
                pending(inputs, clusters, ClusterStatus::is_active).unwrap_or_default()
            )
        }
        (_, Some(behind)) => format!("{wave} is going to {share} in {behind}"),
        (Stage::Bake, None) => format!("{wave} is baking at {share}{unpassed}"),
        (_, None) => match inputs.policy.step(release.weight).rounds {
            1 => format!("{wave} is at {share}{unpassed}"),
            rounds => {
                format!("{wave} is at {share}, with {} of {rounds} rounds passed{unpassed}", release.progress.passes)
            }
        },
    };
    (Phase::Progressing, Note::new(Reason::Progressing, message))
}
