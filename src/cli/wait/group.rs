//! Waits for a group, by what `wait` would say of each of its Rollouts.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Options, Progress, Verdict, condition::WaitState, condition_for, observe};
use crate::hub::{
    Hub,
    group::GroupSnapshot,
    snapshot::Snapshot,
    target::{self, Update},
};
use tidegate_api::{Phase, Reason, State, repository};

pub async fn follow(hub: &Hub, mut group: GroupSnapshot, options: &Options, progress: &mut Progress) -> Result<()> {
    let mut conditions = BTreeMap::new();
    loop {
        let (mut states, mut skipped) = (Vec::new(), Vec::new());
        for rollout in &group.rollouts {
            let condition =
                conditions.entry(rollout.name().to_owned()).or_insert_with(|| condition_for(options, rollout));
            let has_source = observe(hub, condition, rollout, options, progress).await;
            if is_concerned(options, rollout, has_source) {
                states.push((rollout.name(), condition.evaluate(rollout)));
                skipped.extend(condition.left_out(&rollout.status).into_iter().cloned());
            }
        }
        skipped.sort();
        skipped.dedup();
        let release = group.status.release.as_ref();
        progress.verdict = Verdict {
            namespace: hub.namespace.clone(),
            name: group.id().name,
            phase: Some(group.status.phase),
            release: release.map(|release| release.number),
            images: release.map(|release| release.changes()).unwrap_or_default(),
            cause: release.and_then(|release| release.cause.clone()),
            skipped,
            ..Verdict::default()
        };
        if progress.take(combine(&group, states)) {
            return Ok(());
        }
        group = loop {
            match target::next_group(hub, &group).await {
                Update::Seen(newer) => break *newer,
                Update::TransientError(why) => progress.say(why),
                Update::Deleted => bail!("RolloutGroup {} was deleted", group.name()),
            }
        };
    }
}

/// `--image` is about the Rollouts that run a version of it, and `--revision` about those that have a source.
fn is_concerned(options: &Options, rollout: &Snapshot, has_source: bool) -> bool {
    let status = &rollout.status;
    let images =
        || status.clusters.iter().flat_map(|one| &one.images).chain(status.release.iter().flat_map(|one| &one.images));
    options.image.as_ref().is_none_or(|image| images().any(|own| repository(own) == repository(image)))
        && (options.revision.is_none() || has_source)
}

fn combine(group: &GroupSnapshot, states: Vec<(&str, WaitState)>) -> WaitState {
    let (status, message) = (&group.status, group.status.message.clone());
    let cause = status.release.as_ref().and_then(|release| release.cause.as_ref()).map(|cause| &cause.reason);
    let refusal = status.conditions.iter().find(|one| one.holds() && one.reason == Reason::InvalidGroup);
    match (status.release.as_ref().map(|release| release.state), cause, refusal) {
        _ if let Some(why) = group.no_controller() => return WaitState::Waiting(why.clone()),
        (Some(State::RollingBack), Some(Reason::Undone), _) => return WaitState::Waiting(message),
        (Some(State::RollingBack), ..) => return WaitState::RollingBack(message),
        (Some(State::Open), Some(_), _) => return WaitState::Failed(message),
        (Some(State::Open), None, _) => return WaitState::Waiting(message),
        (Some(State::Succeeded), _, Some(refusal)) => {
            let number = status.release_number();
            return WaitState::Stalled(format!("release {number} is promoted, but {}", refusal.message));
        }
        (.., Some(refusal)) => return WaitState::Stalled(refusal.message.clone()),
        _ => {}
    }
    let urgency = |(_, state): &(&str, WaitState)| match state {
        WaitState::RollingBack(_) => 0,
        WaitState::Failed(_) => 1,
        WaitState::Stalled(_) => 2,
        WaitState::Waiting(_) => 3,
        WaitState::Succeeded(_) => 4,
    };
    // A `retry` that is stored on one Rollout reopens the others too.
    let is_commanded = group.rollouts.iter().any(|rollout| {
        !rollout.unacknowledged().is_empty() || rollout.status.open_release().is_some_and(|one| one.cause.is_none())
    });
    match states.into_iter().min_by_key(urgency) {
        _ if is_commanded => WaitState::Waiting("the group has yet to see the latest change or command".into()),
        None => WaitState::Waiting(format!("none of the group's Rollouts has that image or a source; {message}")),
        Some((_, WaitState::Failed(_))) if status.phase == Phase::RolledBack => WaitState::Failed(message),
        Some((_, WaitState::Succeeded(_))) if status.phase == Phase::Succeeded => WaitState::Succeeded(message),
        Some((name, state)) => state.about(name),
    }
}
