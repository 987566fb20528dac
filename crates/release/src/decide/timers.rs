//! The timers of a release. They are stored as elapsed time, and run only while a controller is running. So a restart
//! resets no deadline, and downtime counts toward neither a timeout nor a bake.

use jiff::SignedDuration;

use super::{
    comparing, hooks,
    inputs::Inputs,
    plan::Plan,
    time::{after, millis, watched_since},
};
use tidegate_api::{Reason, Release, RolloutStatus, Stage, State};

/// The checks pass, and only time has to elapse.
fn is_baking(inputs: &Inputs, release: &Release) -> bool {
    release.progress.passed
        && comparing::passes(inputs, release)
        && release.paused_by.is_none()
        && release.hold.as_ref().is_none_or(|hold| hold.reason != Reason::WorkloadPaused)
        && (release.stage == Stage::Bake || inputs.is_step_unfinished(release))
}

fn is_waiting(inputs: &Inputs, release: &Release) -> bool {
    release.stage != Stage::Between
        && !is_baking(inputs, release)
        && !release.hold.as_ref().is_some_and(|hold| hold.reason.hold_kind().stops_timeout())
}

/// Adds the time since the last saved tick to the running timers. Returns whether a heartbeat is due, which means that
/// the status should be saved even if nothing else has changed.
pub fn advance(inputs: &Inputs, status: &mut RolloutStatus) -> bool {
    let Some(release) = status.release.as_mut().filter(|release| release.state == State::Open) else { return false };
    let Some(ticked_at) = release.progress.ticked_at else { return false };
    let watched = inputs.now.duration_since(watched_since(ticked_at, inputs.observation.leading_since, inputs.now));
    // A longer gap means that the process was frozen, or could not reach the hub.
    let credible = watched <= inputs.heartbeat() * 2 + SignedDuration::from_secs(5);
    let spent = if credible { millis(watched).max(0) } else { 0 };
    let baking = is_baking(inputs, release);
    let waiting = is_waiting(inputs, release);
    if let Some(hook) = hooks::stuck(release).cloned() {
        let stuck = release.progress.hooks.stuck_millis.entry(hook).or_default();
        *stuck = stuck.saturating_add(spent);
    }
    let stage = release.stage;
    let progress = &mut release.progress;
    let stepping = stage == Stage::Step && progress.steady_since.is_some();
    progress.stepped_millis = progress.stepped_millis.saturating_add(if stepping { spent } else { 0 });
    progress.baked_millis =
        progress.baked_millis.saturating_add(if baking && stage == Stage::Bake { spent } else { 0 });
    progress.waited_millis = progress.waited_millis.saturating_add(if waiting { spent } else { 0 });
    progress.ticked_at = Some(inputs.now);
    for cluster in status.clusters.iter_mut().filter(|cluster| inputs.is_promoted_and_unready(cluster)) {
        cluster.unready_millis = cluster.unready_millis.saturating_add(spent);
    }
    inputs.now.duration_since(ticked_at) >= inputs.heartbeat()
}

/// Schedules the next tick only while a timer is running, so that a release that waits for a person causes no writes.
pub fn schedule(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let running = is_baking(inputs, release)
        || is_waiting(inputs, release)
        || clusters.iter().any(|one| inputs.is_promoted_and_unready(one));
    let running = running || hooks::stuck(release).is_some();
    release.progress.ticked_at = running.then_some(inputs.now);
    if running {
        plan.wake_at(after(inputs.now, inputs.heartbeat()));
    }
}
