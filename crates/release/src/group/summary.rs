//! Writes the parts of a group's status that only describe the rest: the phase, the message and the waves.

use super::{GroupPlan, Inputs, releases, rollback};
use tidegate_api::{
    ClusterState, ClusterStatus, GroupRelease, GroupStatus, Note, Phase, Reason, ReleasePart, RolloutStatus, State,
    WaveProgress, WaveSummary, conditions, some_of,
};

/// `unaccepted` says why the written spec is not in force.
pub fn write(inputs: &Inputs, unaccepted: Option<Note>, plan: &mut GroupPlan) {
    let status = &mut plan.status;
    if let Some(release) = status.open_release_mut() {
        release.hold = hold_for_a_person(inputs);
        // The notification waits a moment for changes that are about to join, so that it can name them.
        release.announced |= !inputs.members().any(|(_, one)| one.is_release_about_to_open())
            || inputs.members().any(|(_, one)| one.clusters.iter().any(ClusterStatus::is_active));
    }
    write_waves(inputs, status);

    let (phase, mut headline) = describe(inputs, status);
    let fault = unaccepted.clone().filter(|note| note.reason != Reason::EditDeferred);
    let has_failed = match phase {
        Phase::RolledBack => inputs.members().any(|(_, one)| one.has_rejected_change()),
        _ => status.open_release().is_some_and(|release| release.cause.is_some()),
    };
    let stalled = fault.clone().or_else(|| has_failed.then(|| headline.clone()));
    if let Some(note) = &unaccepted {
        headline = match phase {
            Phase::Initializing | Phase::Ready | Phase::Succeeded => note.clone(),
            _ => Note::new(headline.reason.clone(), format!("{}; also, {}", headline.message, note.message)),
        };
    }
    if inputs.observation.deleting && status.is_under_way() {
        headline.message += "; the group is deleted when this release has ended";
    }
    let is_idle = matches!(phase, Phase::Ready | Phase::Succeeded | Phase::RolledBack);
    let wanted = [
        ("Ready", is_idle && stalled.is_none(), stalled.clone().unwrap_or(headline.clone())),
        ("Reconciling", !is_idle && stalled.is_none(), headline.clone()),
        ("Stalled", stalled.is_some(), stalled.unwrap_or(Note::new(headline.reason.clone(), ""))),
    ];
    let is_known = |note: &Note| status.conditions.iter().any(|one| one.holds() && one.message == note.message);
    let new_fault = fault.filter(|fault| !is_known(fault));
    status.conditions = conditions(&status.conditions, wanted, inputs.observation.generation, inputs.now);
    status.phase = phase;
    status.message = headline.message;
    status.observed_generation = inputs.observation.generation;
    if let Some(fault) = new_fault {
        plan.event(true, fault.reason, fault.message);
    }
}

fn holds<'a>(inputs: &Inputs<'a>) -> impl Iterator<Item = (&'a String, &'a Note)> {
    inputs.members().filter_map(|(name, status)| Some((name, status.open_release()?.hold.as_ref()?)))
}

/// The first hold that receivers are notified of. A gate's hook has its own setting for that.
fn hold_for_a_person(inputs: &Inputs) -> Option<Note> {
    use Reason::{AlertFiring, Approval, DependencyBehind, Failed, VersionSkew};
    let needs_person =
        |hold: &Note| matches!(hold.reason, Approval | VersionSkew | AlertFiring | Failed | DependencyBehind);
    holds(inputs).find(|(_, hold)| needs_person(hold)).map(|(name, hold)| releases::about(name, hold))
}

fn describe(inputs: &Inputs, status: &GroupStatus) -> (Phase, Note) {
    let Some(release) = status.release.as_ref().filter(|release| release.state != State::Superseded) else {
        let phase = if status.accepted.is_some() { Phase::Ready } else { Phase::Initializing };
        return (phase, Note::new(Reason::Ready, "waiting for a change"));
    };
    let subject = format!("release {} ({})", release.number, some_of(release.changes()));
    let cause = release.cause.clone().unwrap_or(Note::new(Reason::RolledBack, "no cause was recorded"));
    match release.state {
        State::RollingBack => {
            let pending = rollback::Progress::of(inputs, release).describe();
            (Phase::RollingBack, Note::new(cause.reason.clone(), format!("rolling back {pending}; {}", cause.message)))
        }
        State::RolledBack => {
            let has_kept =
                |one: &&tidegate_api::GroupedRollout| one.waves.iter().any(|wave| wave.state == WaveProgress::Kept);
            let kept = some_of(status.rollouts.iter().filter(has_kept).map(|rollout| &rollout.name));
            let except = if kept.is_empty() { kept } else { format!(", except for the promoted primaries of {kept}") };
            let mut message = match release.undoes.is_empty() {
                true => format!("{subject} is rolled back{except}: {}", cause.message),
                false => format!("took back {}{except}: {}", some_of(release.changes()), cause.message),
            };
            if inputs.members().any(|(_, one)| one.has_rejected_change()) {
                let fix =
                    release.failed_rollout.as_ref().map_or("they are replaced".into(), |one| format!("{one} changes"));
                message += &format!("; the changes stay rejected until {fix}, or until {}", inputs.command("retry"));
                let is_edited =
                    |one: &ClusterStatus| release.ended_at.is_some_and(|end| one.has_rejected_edit_after(end));
                let edited =
                    some_of(inputs.members().filter(|(_, one)| one.clusters.iter().any(is_edited)).map(|one| one.0));
                if !edited.is_empty() {
                    message += &format!("; a later edit of {edited} is held too, as it still has a rejected change");
                }
            }
            (Phase::RolledBack, Note::new(cause.reason, message))
        }
        State::Succeeded => (Phase::Succeeded, Note::new(Reason::Succeeded, format!("{subject} is promoted"))),
        State::Open | State::Superseded => describe_open(inputs, status, release),
    }
}

/// The message leaves out the Rollouts' checks, as each change of it is a write that all of them read.
fn describe_open(inputs: &Inputs, status: &GroupStatus, release: &GroupRelease) -> (Phase, Note) {
    let paused_by = inputs.members().find_map(|(_, one)| one.open_release()?.paused_by.as_ref());
    if let Some(by) = paused_by.filter(|_| release.cause.is_none()) {
        return (Phase::Paused, Note::new(Reason::Paused, format!("paused {by}; run {}", inputs.command("resume"))));
    }
    let pausing = holds(inputs).find(|(_, hold)| hold.reason.hold_kind().pauses());
    if let Some(hold) = release.hold.clone().or(pausing.map(|(name, hold)| releases::about(name, hold))) {
        return (Phase::Paused, hold);
    }
    let running = status.rollouts.iter().filter_map(|rollout| {
        rollout.waves.iter().find_map(|wave| match wave.state {
            WaveProgress::Canary => Some(format!("{} is at {} in wave {}", rollout.name, wave.describe(), wave.name)),
            WaveProgress::Promoting => Some(format!("{} is being promoted in wave {}", rollout.name, wave.name)),
            _ => None,
        })
    });
    let running = some_of(running);
    let hold = holds(inputs).min_by_key(|(_, hold)| hold.reason == Reason::WaitingForGroup);
    let note = match hold {
        _ if !running.is_empty() => Note::new(Reason::Progressing, running),
        Some((name, hold)) => releases::about(name, hold),
        None => Note::new(Reason::Progressing, format!("releasing {}", some_of(release.changes()))),
    };
    (Phase::Progressing, note)
}

fn write_waves(inputs: &Inputs, status: &mut GroupStatus) {
    let release = status.release.as_ref();
    let rollback = release.filter(|one| one.state == State::RollingBack).map(|one| rollback::Progress::of(inputs, one));
    for rollout in &mut status.rollouts {
        let Some(own) = inputs.status_of(&rollout.name) else { continue };
        let part = release.and_then(|release| Some((release.state, release.part(&rollout.name)?)));
        let progress = |cluster: &ClusterStatus| match (part, &rollback) {
            (None, _) => WaveProgress::Unchanged,
            (_, Some(rollback)) if rollback.is_pending(&rollout.name, cluster) => WaveProgress::RollingBack,
            (Some((state, part)), _) => progress_of(cluster, state, part),
        };
        rollout.waves = waves_of(own, progress);
    }
}

fn progress_of(cluster: &ClusterStatus, state: State, part: &ReleasePart) -> WaveProgress {
    let is_baseline = cluster.past.iter().any(|past| part.covers(past.until));
    match (state, cluster.state) {
        (State::RollingBack | State::RolledBack, _) if is_baseline => WaveProgress::Kept,
        (State::RollingBack | State::RolledBack, _) => WaveProgress::RolledBack,
        (_, ClusterState::Canary) => WaveProgress::Canary,
        (_, ClusterState::Promoting) => WaveProgress::Promoting,
        (_, ClusterState::Waiting) => WaveProgress::Waiting,
        (_, ClusterState::Promoted) => WaveProgress::Promoted,
        _ if is_baseline => WaveProgress::Promoted,
        _ => WaveProgress::Unchanged,
    }
}

fn waves_of(status: &RolloutStatus, progress: impl Fn(&ClusterStatus) -> WaveProgress) -> Vec<WaveSummary> {
    let summarise = |clusters: &[ClusterStatus]| {
        let state = clusters.iter().map(&progress).min()?;
        let weight = status.open_release().filter(|_| state == WaveProgress::Canary).map(|release| release.weight);
        Some(WaveSummary { name: clusters.first()?.wave.clone(), state, weight })
    };
    status.clusters.chunk_by(|one, next| one.wave == next.wave).filter_map(summarise).collect()
}
