//! The state `Promoting`. In each cluster the canary keeps its traffic until the primary runs the change. Then traffic
//! goes back to the primary, and the canary is removed.

use jiff::{SignedDuration, Timestamp};

use super::types::StepVerdict;
use crate::decide::{
    holds,
    inputs::Inputs,
    messages, outcome,
    plan::Plan,
    time::{after, millis},
};
use tidegate_api::{ClusterState, ClusterStatus, Reason, Release, Share, Weight, some_of};

pub fn run(inputs: &Inputs, plan: &mut Plan) -> StepVerdict {
    let Some((release, clusters)) = plan.open_release_mut() else { return StepVerdict::Waiting };
    let hold = holds::paused(inputs, release, clusters);
    let is_held = hold.is_some();
    let promoted = advance_clusters(inputs, release, clusters, is_held);

    let between_shifts = decrement(inputs, release).map_or(SignedDuration::ZERO, |_| inputs.policy.check_interval());
    let limit = inputs.policy.timeout() + inputs.policy.drain() * 2 + between_shifts;
    let verdict = if !clusters.iter().any(ClusterStatus::is_active) {
        StepVerdict::Passed
    } else if !is_held && release.progress.waited_millis >= millis(limit) {
        StepVerdict::TimedOut
    } else {
        StepVerdict::Waiting
    };
    let next_shift = next_shift(inputs, release).filter(|&time| time > inputs.now);
    let stopped = messages::not_running(clusters.iter().filter(|cluster| promoted.contains(&cluster.name)));
    plan.set_hold(hold);
    if let Some(time) = next_shift {
        plan.wake_at(time);
    }
    if !promoted.is_empty() {
        plan.inform(Reason::Promoted, format!("promoted in {}{stopped}", some_of(promoted)));
    }
    verdict
}

/// Lowers the canary's weight wherever the primary is ready, and returns the clusters that have just finished.
fn advance_clusters(
    inputs: &Inputs,
    release: &mut Release,
    clusters: &mut [ClusterStatus],
    is_held: bool,
) -> Vec<String> {
    // A canary whose check has failed keeps its traffic, so that the next rounds can either pass or fail the release.
    // It also keeps it until a running round has answered, because rounds end with the last canary.
    let may_shift = !is_held
        && (!(release.progress.failing || is_round_running(inputs, release)) || release.full)
        && next_shift(inputs, release).is_none_or(|time| inputs.now >= time);
    let decrement = Weight::percent(decrement(inputs, release).unwrap_or(100).max(1));
    let mut promoted = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.is_active()) {
        let Some(observed) = inputs.confirmed(cluster).filter(|observed| observed.rolled && observed.healthy) else {
            continue;
        };
        if cluster.canary.is_none() && observed.routed {
            cluster.state = ClusterState::Promoted;
            promoted.push(cluster.name.clone());
        } else if cluster.canary.is_some() && may_shift && !observed.share.exceeds(cluster.target()) {
            cluster.target_weight = observed.share.weight.less(decrement);
            // Both sides have the change now, and a session cookie would keep its client from following the weight.
            cluster.session = None;
            if cluster.target_weight.is_zero() {
                outcome::withdraw(cluster, cluster.primary.clone());
            }
            release.progress.reached_at = Some(inputs.now);
            release.progress.waited_millis = 0;
        }
    }
    let targets = clusters.iter().filter(|cluster| cluster.is_active()).map(ClusterStatus::target);
    release.set_share(targets.fold(Share::NONE, Share::union));
    promoted
}

/// A round that has only just answered doesn't count, or slow rounds that follow each other would never let traffic
/// move.
fn is_round_running(inputs: &Inputs, release: &Release) -> bool {
    let progress = &release.progress;
    let has_just_answered =
        inputs.observation.round.as_ref().is_some_and(|round| Some(round.request.due) != progress.check_at);
    progress.check_at.is_some_and(|due| due <= inputs.now) && !has_just_answered
}

/// `stepWeightPromotion`, if traffic returns to the primary in steps.
fn decrement(inputs: &Inputs, release: &Release) -> Option<u32> {
    if release.full { None } else { inputs.policy.strategy()?.step_weight_promotion }
}

/// When the next of those steps is due.
fn next_shift(inputs: &Inputs, release: &Release) -> Option<Timestamp> {
    decrement(inputs, release)?;
    Some(after(release.progress.reached_at?, inputs.policy.check_interval()))
}
