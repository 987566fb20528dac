//! Opens a group's release, takes its Rollouts' changes into it, and ends it when all have passed.

use super::{Directives, GroupPlan, Inputs, order};
use crate::decide::{
    messages,
    time::{after, watched_since},
};
use tidegate_api::{
    Directive, GroupAction, GroupRelease, GroupStatus, Note, Reason, ReleasePart, RolloutStatus, State, Verb, some_of,
};

/// How many releases the status keeps besides the latest.
const HISTORY: usize = 10;

/// Makes a new release the latest, and returns it.
pub fn start<'a>(inputs: &Inputs, status: &'a mut GroupStatus) -> &'a mut GroupRelease {
    let number = status.release_number().saturating_add(1);
    status.history.extend(status.release.take());
    status.history.drain(..status.history.len().saturating_sub(HISTORY));
    status.release.insert(GroupRelease { number, opened_at: inputs.now, ..GroupRelease::default() })
}

pub fn close(inputs: &Inputs, release: &mut GroupRelease, state: State, cause: Option<Note>) {
    release.state = state;
    release.cause = cause;
    release.ended_at = Some(inputs.now);
    release.hold = None;
    release.awaited.clear();
    release.approved.clear();
}

pub fn advance(inputs: &Inputs, plan: &mut GroupPlan) {
    let is_free = match &plan.status.release {
        Some(release) if release.state == State::Open => true,
        Some(release) if release.state == State::RollingBack => false,
        Some(release) if release.state == State::Succeeded && !directives_to_succeed(inputs, release).is_empty() => {
            false
        }
        _ => !inputs.observation.deleting,
    };
    if is_free {
        take_changes(inputs, plan);
        follow_arrivals(inputs, plan);
        finish(inputs, plan);
    }
}

/// A change that the open release waits for joins it. Any other opens a new release, which takes over the open one's
/// parts and waits for the other Rollouts again, as they may be about to change with it.
fn take_changes(inputs: &Inputs, plan: &mut GroupPlan) {
    for (name, status) in inputs.members() {
        let Some(own) = status.open_release() else { continue };
        let known = plan.status.release.as_ref().and_then(|release| release.part(name));
        if known.is_some_and(|part| part.last >= own.number) {
            continue;
        }
        if !plan.status.open_release_mut().is_some_and(|release| release.awaited.contains(name)) {
            open_for(inputs, plan, name, status);
        }
        let Some(release) = plan.status.open_release_mut() else { continue };
        release.awaited.retain(|awaited| awaited != name);
        match release.parts.iter_mut().find(|part| part.rollout == *name) {
            Some(part) => part.last = own.number,
            None => release.parts.push(part(name, own.number)),
        }
        release.parts.sort_by_key(|part| inputs.spec.rollouts.iter().position(|entry| entry.name == part.rollout));
    }
    for part in plan.status.open_release_mut().into_iter().flat_map(|release| &mut release.parts) {
        if let Some(own) = inputs.status_of(&part.rollout).and_then(RolloutStatus::open_release) {
            part.change = tidegate_api::one_line(&messages::subject(own), 200);
        }
    }
}

pub fn part(rollout: &str, release: u32) -> ReleasePart {
    ReleasePart { rollout: rollout.into(), first: release, last: release, change: String::new() }
}

fn open_for(inputs: &Inputs, plan: &mut GroupPlan, name: &str, status: &RolloutStatus) {
    let mut parts = Vec::new();
    if let Some(release) = plan.status.open_release_mut() {
        close(inputs, release, State::Superseded, Some(Note::new(Reason::Superseded, format!("{name} changed"))));
        parts.clone_from(&release.parts);
    }
    // A retry brings no new change, so only the Rollouts that may be retried with it are waited for.
    let is_retry = status.log.last().is_some_and(|last| {
        last.verb == Verb::Retry && last.release.is_some_and(|retried| retried + 1 == status.release_number())
    });
    let may_change =
        |other: &RolloutStatus| !is_retry || other.has_rejected_change() || other.is_release_about_to_open();
    let others = inputs.spec.rollouts.iter().map(|entry| &entry.name).filter(|other| *other != name);
    let awaited = others.filter(|other| inputs.status_of(other).is_some_and(may_change)).cloned().collect();
    let release = start(inputs, &mut plan.status);
    release.parts = parts;
    release.awaited = awaited;
    let message = format!("release {} opened with a change of {name}", release.number);
    plan.event(false, Reason::ReleaseOpened, message);
}

/// Whether the Rollout was rolled back only because another failed, and that one has a change in the open `release`.
pub fn is_due_for_retry(group: &GroupStatus, release: &GroupRelease, name: &str, status: &RolloutStatus) -> bool {
    let cause = status.release.as_ref().and_then(|own| own.cause.as_ref());
    let last = group.history.iter().rfind(|earlier| earlier.part(name).is_some());
    let failed = last.and_then(|earlier| earlier.failed_rollout.as_ref());
    cause.is_some_and(|cause| cause.reason == Reason::GroupRolledBack)
        && status.has_rejected_change()
        && failed.is_some_and(|failed| release.part(failed).is_some())
}

/// Stops waiting for changes after `arrivalSeconds`, except for those that are known to be on their way.
fn follow_arrivals(inputs: &Inputs, plan: &mut GroupPlan) {
    let Some(release) = plan.status.open_release() else { return };
    // A change that was made while no controller ran is seen only now.
    let end =
        after(watched_since(release.opened_at, inputs.observation.leading_since, inputs.now), inputs.spec.arrival());
    let is_cleared = inputs.is_cleared(Reason::WaitingForRollouts, release, "");
    let is_awaited = |name: &&String| {
        let Some(member) = inputs.observation.members.get(*name).filter(|_| !is_cleared) else { return false };
        let is_stalled = member.status.condition("Stalled").is_some_and(|stalled| stalled.holds());
        let is_coming = member.status.is_release_about_to_open() && !member.is_suspended && !is_stalled;
        is_due_for_retry(&plan.status, release, name, &member.status)
            || (release.awaited.contains(name) && (inputs.now < end || is_coming))
    };
    let awaited = Vec::from_iter(inputs.spec.rollouts.iter().map(|entry| &entry.name).filter(is_awaited).cloned());
    plan.wake = (!awaited.is_empty() && inputs.now < end).then_some(end);
    if let Some(release) = plan.status.open_release_mut() {
        release.awaited = awaited;
    }
}

/// Records what the Rollouts say about the open release, and ends it once all have finished.
fn finish(inputs: &Inputs, plan: &mut GroupPlan) {
    let Some(release) = plan.status.open_release_mut() else { return };
    let open_parts = Vec::from_iter(inputs.members().filter_map(|(name, status)| Some((name, status.open_release()?))));
    for wave in open_parts.iter().flat_map(|(_, own)| own.wave.clone()) {
        if !release.approved.contains(&wave) && inputs.is_cleared(Reason::Approval, release, &wave) {
            release.approved.push(wave);
        }
    }
    release.cause = open_parts.iter().find_map(|(name, own)| Some(about(name, own.cause.as_ref()?)));
    let first_unfinished = order::unfinished(inputs, release).min_by_key(|(_, wave)| wave.position);
    release.wave = first_unfinished.as_ref().and_then(|(_, wave)| wave.name.clone()).or(release.wave.take());
    if release.cause.is_some() || first_unfinished.is_some() || !release.awaited.is_empty() {
        return;
    }
    if open_parts.is_empty() {
        let cause = Note::new(Reason::Superseded, "none of its Rollouts has a release open any more");
        return close(inputs, release, State::Superseded, Some(cause));
    }
    close(inputs, release, State::Succeeded, None);
    let message = format!("release {} ({}) is promoted", release.number, some_of(release.changes()));
    plan.event(false, Reason::Succeeded, message);
}

/// A Rollout's note, as the group tells it.
pub fn about(rollout: &str, note: &Note) -> Note {
    Note::new(note.reason.clone(), format!("{rollout}: {}", note.message))
}

/// Tells the Rollouts that have yet to learn that `release` has succeeded.
pub fn directives_to_succeed(inputs: &Inputs, release: &GroupRelease) -> Directives {
    let is_unaware = |part: &&ReleasePart| {
        inputs.status_of(&part.rollout).is_some_and(|status| {
            status.open_release().is_some_and(|own| own.number == part.last)
                || status.record(part.last).is_some_and(|record| record.state == State::Superseded)
        })
    };
    let tell = |part: &ReleasePart| (part.rollout.clone(), directive(GroupAction::Succeed, part));
    release.parts.iter().filter(is_unaware).map(tell).collect()
}

pub fn directive(action: GroupAction, part: &ReleasePart) -> Directive {
    Directive { action, first: part.first, last: part.last, ..Directive::default() }
}
