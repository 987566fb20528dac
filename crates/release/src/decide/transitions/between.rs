//! The state `Between`: choosing the next wave and starting it, or ending the release if no wave is left.

use super::{
    readiness::{self, is_waiting_for_wave},
    types::Transition,
};
use crate::decide::{
    group, holds, hooks,
    inputs::Inputs,
    lost_waves,
    outcome::Blame,
    plan::{Hold, Plan},
    size, waves,
};
use tidegate_api::{ClusterState, ClusterStatus, HookProgress, Note, Reason, Stage, Wave};

/// Also checks the clusters that wait for a later wave, whatever state the current one is in.
pub fn run(inputs: &Inputs, plan: &mut Plan) -> Transition {
    if let Some(cause) = take_dry_runs(inputs, plan) {
        return Transition::Fail(cause);
    }
    if let Some((release, _)) = plan.open_release_mut() {
        release.finished = false;
    }
    let Some(release) = plan.open_release() else { return Transition::Stay };
    if let Some(cluster) = plan.status.clusters.iter().find(|cluster| has_joined_with_rejected_change(cluster)) {
        let cause = Note::new(Reason::Cancelled, format!("the change in {} was rejected before", cluster.name));
        return Transition::Cancel { cause, blame: Blame::Change };
    }
    match (release.stage, release.full) {
        (_, true) => promote_without_waves(inputs, plan),
        (Stage::Between, false) => start_next_wave(inputs, plan),
        (Stage::Step | Stage::Bake | Stage::Promotion, false) => Transition::Stay,
    }
}

/// After a restore of the hub, a cluster can report a rejection when it has joined with that change already.
fn has_joined_with_rejected_change(cluster: &ClusterStatus) -> bool {
    cluster.has_joined() && cluster.change.as_ref().is_some_and(|own| cluster.rejected.as_ref() == Some(&own.revision))
}

/// Goes to the first wave that has a cluster waiting, or may still get one.
fn start_next_wave(inputs: &Inputs, plan: &mut Plan) -> Transition {
    let cordoned = lost_waves::cordoned(&plan.status);
    let passed_before = readiness::passed_before(&plan.status);
    let current = readiness::already_current(&plan.status);
    let Some((release, clusters)) = plan.open_release_mut() else { return Transition::Stay };
    let waves = waves::of(inputs.policy, release);
    // While a new controller waits for its clusters, the hold stays as it was, so that an approval is not asked for twice.
    let mut earlier_hold =
        release.hold.clone().filter(|_| clusters.iter().any(|one| !one.is_cordoned() && inputs.is_pending(one)));
    // The first wave that was skipped because it lost its clusters, and its hold.
    let mut lost: Option<(String, Hold)> = None;
    for (name, wave) in waves::all(&waves) {
        let arrival = readiness::arrival(inputs, release, &name, &current, clusters);
        let is_ready = |cluster: &ClusterStatus| cluster.wave == name && is_waiting_for_wave(inputs, cluster);
        let has_ready_cluster = clusters.iter().any(is_ready);
        if arrival.is_none() && !has_ready_cluster {
            lost =
                lost.or_else(|| Some((name.clone(), lost_waves::hold(inputs, release, &name, clusters, &cordoned)?)));
            continue;
        }
        let (current, arrival) = match lost {
            Some((lost, hold)) if has_ready_cluster => (lost, Some(hold)),
            _ => (name.clone(), arrival),
        };
        if release.wave.as_ref() != Some(&current) {
            release.wave = Some(current);
            release.progress.hooks = HookProgress::default();
            earlier_hold = None;
        }
        let number = release.number;
        let may_start = |cluster: &ClusterStatus| is_ready(cluster) && group::may_start(inputs, number, cluster);
        let hold = holds::paused(inputs, release, clusters)
            .or(arrival)
            .or_else(|| size::wave_too_large(inputs, &name, clusters))
            .or_else(|| size::status_too_large(clusters))
            .or_else(|| readiness::preflight(inputs, Some(&name), clusters))
            .or_else(|| if clusters.iter().any(may_start) { None } else { group::hold(inputs) })
            .or_else(|| readiness::skew(inputs, release, &name, &passed_before, clusters))
            .or_else(|| readiness::warning(inputs, release, &name, clusters))
            .or_else(|| readiness::approval(inputs, release, &name, wave))
            .or_else(|| holds::blocked(inputs, release, wave));
        let hold = hold.or_else(|| hooks::before_wave(inputs, plan, may_start));
        let hold = match (hold, earlier_hold) {
            (Some(hold), Some(earlier)) if hold.note.reason == Reason::Preflight => Some(earlier.into()),
            (hold, _) => hold,
        };
        let transition = if hold.is_none() { Transition::StartWave(name) } else { Transition::Stay };
        plan.set_hold(hold);
        return transition;
    }
    finish(inputs, plan)
}

/// After `promote --full`, each cluster is promoted as soon as its dry run has passed.
fn promote_without_waves(inputs: &Inputs, plan: &mut Plan) -> Transition {
    let current = readiness::already_current(&plan.status);
    let Some((release, clusters)) = plan.open_release_mut() else { return Transition::Stay };
    let paused = holds::paused(inputs, release, clusters);
    let blocked = holds::blocked(inputs, release, &Wave::default());
    let number = release.number;
    let is_ready = |cluster: &ClusterStatus| {
        is_waiting_for_wave(inputs, cluster)
            && group::may_start(inputs, number, cluster)
            && cluster.preflighted
            && cluster.problem.is_none()
            && !cluster.has_changed_again()
    };
    if paused.is_none() && blocked.is_none() && clusters.iter().any(is_ready) {
        for cluster in clusters.iter_mut().filter(|cluster| is_ready(cluster)) {
            cluster.state = ClusterState::Canary;
            release.wave = Some(cluster.wave.clone());
        }
        release.hold = None;
        return Transition::Promote;
    }
    if release.stage != Stage::Between {
        return Transition::Stay;
    }

    // The release ends once no cluster is waiting, and none may still get the change.
    let mut arrival = None;
    for (name, _) in waves::all(&waves::of(inputs.policy, release)) {
        arrival = readiness::arrival(inputs, release, &name, &current, clusters);
        if arrival.is_some() {
            release.wave = Some(name);
            break;
        }
    }
    let first_waiting = clusters.iter().find(|cluster| is_waiting_for_wave(inputs, cluster));
    let (is_any_waiting, mut of_waiting) = (first_waiting.is_some(), None);
    if let Some(first) = first_waiting {
        // A group still goes wave by wave, and reads from `wave` how far this Rollout has come.
        let of_group = group::hold(inputs).inspect(|_| release.wave = Some(first.wave.clone()));
        of_waiting = blocked.or_else(|| readiness::preflight(inputs, None, clusters)).or(of_group);
    }
    let hold = paused.or(of_waiting).or(arrival);
    if hold.is_none() && !is_any_waiting {
        return finish(inputs, plan);
    }
    plan.set_hold(hold);
    Transition::Stay
}

/// Ends a release that has no wave left.
fn finish(inputs: &Inputs, plan: &mut Plan) -> Transition {
    let Some((release, clusters)) = plan.open_release_mut() else { return Transition::Stay };
    if !clusters.iter().any(|cluster| cluster.state == ClusterState::Promoted) {
        let cause = Note::new(
            Reason::Cancelled,
            "no cluster has the change any more, other than any that are cordoned or don't answer",
        );
        return Transition::Cancel { cause, blame: Blame::Nothing };
    }
    let failed = if release.cause.is_some() { holds::paused(inputs, release, clusters) } else { None };
    let own = failed.or_else(|| readiness::unready(inputs, clusters));
    // In a group, the release succeeds when the group says so.
    release.finished = own.is_none();
    let Some(hold) = own.or_else(|| group::hold(inputs)) else { return Transition::Succeed };
    plan.set_hold(Some(hold));
    Transition::Stay
}

/// Records the results of dry runs. A refusal in any cluster fails the release.
fn take_dry_runs(inputs: &Inputs, plan: &mut Plan) -> Option<Note> {
    let (_, clusters) = plan.open_release_mut().filter(|(release, _)| release.cause.is_none())?;
    for cluster in clusters.iter_mut().filter(|cluster| cluster.state == ClusterState::Waiting) {
        let Some(latest) = inputs.latest(cluster) else { continue };
        let tried = latest.desired.preflight.as_ref() == cluster.change.as_ref().map(|change| &change.revision);
        if !tried {
            continue;
        }
        match &latest.observed.preflight {
            Some(Ok(())) => cluster.preflighted = true,
            Some(Err(refusal)) => {
                return Some(Note::new(
                    Reason::PreflightFailed,
                    format!("{} would refuse it: {refusal}", cluster.name),
                ));
            }
            None => {}
        }
    }
    None
}
