//! Handles jumps of the controller's clock, such as an NTP step. The times in the status are shifted by the same
//! amount, so that something that happened a minute ago still did.

use jiff::{SignedDuration, Timestamp};

use super::{inputs::Inputs, time::LEAST_STEP};
use tidegate_api::{Release, RolloutStatus, State};

/// Returns whether the status was changed.
pub fn follow(inputs: &Inputs, status: &mut RolloutStatus) -> bool {
    let mut has_changed = false;
    if !inputs.observation.clock_step.is_zero() && depends_on_time(inputs, status) {
        shift(status, inputs.observation.clock_step);
        has_changed = true;
    }
    // A jump during a restart, or a difference from another replica's clock, shows only as times in the future.
    let ahead = status.release.as_ref().map(|release| latest_time(release).duration_since(inputs.now));
    if let Some(ahead) = ahead.filter(|&ahead| ahead > LEAST_STEP) {
        shift(status, -ahead);
        // The jump was larger than that by the time since the last save. An alert in that time must still count.
        let unsaved = inputs.heartbeat();
        let release = status.release.iter_mut().map(|release| &mut release.first_traffic_at);
        let record = status.history.last_mut().map(|record| &mut record.first_traffic_at);
        release.chain(record).flatten().for_each(|time| *time = moved(*time, -unsaved));
        has_changed = true;
    }
    for source in status.clusters.iter_mut().filter_map(|cluster| cluster.template.as_mut()) {
        if source.since.duration_since(inputs.now) > LEAST_STEP {
            source.since = inputs.now;
            has_changed = true;
        }
    }
    has_changed
}

/// A release is open, a restart is running, or an alert could still roll the last one back.
fn depends_on_time(inputs: &Inputs, status: &RolloutStatus) -> bool {
    let unstepped = moved(inputs.now, -inputs.observation.clock_step);
    let is_watched = |ended_at: Timestamp| unstepped.duration_since(ended_at) <= inputs.policy.watch();
    status.open_release().is_some()
        || status.running_restart().is_some()
        || status.history.iter().any(|record| record.state == State::Succeeded && is_watched(record.ended_at))
}

/// The latest past event that the release has recorded.
fn latest_time(release: &Release) -> Timestamp {
    let progress = &release.progress;
    let times =
        [release.first_traffic_at, release.ended_at, progress.ticked_at, progress.checked_at, progress.steady_since];
    times.into_iter().flatten().fold(release.opened_at, Timestamp::max)
}

fn moved(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

/// Shifts the times in the status. The time of first traffic is never shifted forward, because an alert that began just
/// before the jump would then seem older than the release.
pub(super) fn shift(status: &mut RolloutStatus, by: SignedDuration) {
    let mut times: Vec<&mut Timestamp> = Vec::new();
    // An alert can only fail the last release that succeeded, or a later one.
    let last_success = status.history.iter().rposition(|record| record.state == State::Succeeded);
    for record in &mut status.history[last_success.unwrap_or(0)..] {
        times.extend([&mut record.opened_at, &mut record.ended_at]);
        if by.is_negative() {
            times.extend(&mut record.first_traffic_at);
        }
    }
    // A restart's `at` stays, because it is written into the pods.
    times.extend(status.restart.as_mut().map(|restart| &mut restart.since));
    for cluster in &mut status.clusters {
        times.extend(cluster.template.as_mut().map(|source| &mut source.since));
        times.extend(cluster.evidence.iter_mut().flat_map(|evidence| [&mut evidence.since, &mut evidence.cursor]));
    }
    if let Some(release) = &mut status.release {
        let progress = &mut release.progress;
        let optional = [
            &mut release.ended_at,
            &mut release.wave_traffic_at,
            &mut progress.ticked_at,
            &mut progress.reached_at,
            &mut progress.rate_limited_since,
            &mut progress.steady_since,
            &mut progress.check_at,
            &mut progress.checked_at,
            &mut progress.hooks.ready_since,
        ];
        times.push(&mut release.opened_at);
        if by.is_negative() {
            times.extend(&mut release.first_traffic_at);
        }
        times.extend(optional.into_iter().flatten());
        times.extend(progress.hooks.failed_at.values_mut());
        if let Some(comparison) = &mut release.comparison {
            let optional = [&mut comparison.judged_at, &mut comparison.read_at, &mut comparison.step_since];
            times.extend(optional.into_iter().flatten());
            times.extend(comparison.spells.values_mut().flat_map(|spells| &mut spells.latest));
        }
    }
    for time in times {
        *time = moved(*time, by);
    }
}
