//! Decides which release an alert fails: the latest one that had traffic before the alert began.

use jiff::Timestamp;

use super::{holds, inputs::Inputs, outcome, plan::Plan, rejections, time::after};
use tidegate_api::{Alert, Note, OnFailure, Reason, Record, Rejection, RolloutStatus, State};

pub fn take(inputs: &Inputs, plan: &mut Plan) {
    // An alert that `promote` overrode began before the release, even if a clock change makes it look newer.
    let cleared = plan.status.release.as_ref().map_or(&[][..], |release| &release.cleared);
    let counts = |alert: &&Alert| !alert.expired(inputs.now) && !cleared.contains(&holds::alert_key(alert));
    let alerts: Vec<&Alert> = inputs.observation.alerts.iter().filter(counts).collect();
    let firing = || alerts.iter().copied();
    let exposed_at = exposed_since(&plan.status);
    if let Some(alert) = firing().find(|alert| exposed_at.is_some_and(|since| alert.starts_at >= since)) {
        return match still_watched_origin(inputs, &plan.status, alert) {
            Some(origin) => fail_after_success(inputs, plan, &origin, cause(alert)),
            None => outcome::fail(inputs, plan, cause(alert)),
        };
    }
    let Some(record) = last_success(&plan.status).cloned() else { return };
    // An alert that began after a later release got traffic belongs to that release.
    let later = plan.status.history.iter().filter(|later| later.number > record.number);
    let next_traffic_at = later.filter_map(|later| later.first_traffic_at).min();
    let matching = firing().find(|alert| {
        record.first_traffic_at.is_some_and(|first| alert.starts_at >= first)
            && next_traffic_at.is_none_or(|next| alert.starts_at < next)
            && alert.seen_at <= after(record.ended_at, inputs.policy.watch())
    });
    if let Some(alert) = matching {
        let record = still_watched_origin(inputs, &plan.status, alert).unwrap_or(record);
        fail_after_success(inputs, plan, &record, cause(alert));
    }
}

/// If the latest release only brings an earlier one's change to clusters that missed it, and that earlier release is
/// still within `watchSeconds`, an alert is about both. This returns the earlier one.
fn still_watched_origin(inputs: &Inputs, status: &RolloutStatus, alert: &Alert) -> Option<Record> {
    let first = status.undo_target(None).ok().filter(|&first| first != status.release_number())?;
    let record = status.history.iter().find(|record| record.number == first && record.cause.is_none())?;
    let mut changes = status.clusters.iter().filter_map(|cluster| cluster.change.as_ref());
    let is_continued = changes.any(|change| record.identities.contains(&change.identity));
    let is_watched = alert.seen_at <= after(record.ended_at, inputs.policy.watch());
    // A pause leaves the choice to a person, whose `undo` takes back both.
    (is_continued && is_watched && inputs.policy.on_failure != Some(OnFailure::Pause)).then(|| record.clone())
}

fn cause(alert: &Alert) -> Note {
    let summary = if alert.summary.is_empty() { String::new() } else { format!(": {}", alert.summary) };
    Note::new(Reason::Alert, format!("alert {} fired{summary}", alert.name))
}

/// Since when requests have reached anything that the open release would roll back. That includes primaries that were
/// promoted by the releases that it superseded.
fn exposed_since(status: &RolloutStatus) -> Option<Timestamp> {
    let release = status.open_release()?;
    let left_promoted = status.clusters.iter().any(|one| {
        one.primary != one.baseline && one.primary.as_ref() != one.change.as_ref().map(|change| &change.revision)
    });
    // A release that failed before it was superseded has already accounted for its alerts.
    let had_not_failed = |record: &Record| {
        record.state == State::Superseded
            && record.cause.as_ref().is_some_and(|cause| cause.reason == Reason::Superseded)
    };
    let superseded = status.history.iter().rev().take_while(|record| left_promoted && had_not_failed(record));
    superseded.filter_map(|record| record.first_traffic_at).chain(release.first_traffic_at).min()
}

/// The latest release that succeeded, unless it has since been undone or failed by an alert.
fn last_success(status: &RolloutStatus) -> Option<&Record> {
    let record = status.history.iter().rev().find(|record| record.state == State::Succeeded)?;
    let stands = status.clusters.iter().any(|cluster| cluster.has_baseline_from(record.number));
    (stands && record.cause.is_none()).then_some(record)
}

/// Fails a release that had already succeeded.
fn fail_after_success(inputs: &Inputs, plan: &mut Plan, record: &Record, cause: Note) {
    let number = record.number;
    let is_forward_only = plan.status.crosses_forward_only(number);
    let pause = is_forward_only || inputs.policy.on_failure == Some(OnFailure::Pause);
    for own in plan.status.history.iter_mut().filter(|own| own.number == number) {
        own.state = if pause { State::Succeeded } else { State::RolledBack };
        own.cause = Some(cause.clone());
    }
    if pause {
        let remedy = match is_forward_only {
            true => format!("a change is forward-only, so apply a fix, or run {}", inputs.command("undo --force")),
            false => format!("onFailure is pause, so run {} to go back", inputs.command("undo")),
        };
        plan.warn(Reason::Failed, format!("{}; {remedy}", cause.message));
        if let Some(release) = &mut plan.status.release
            && release.number == number
        {
            release.cause = Some(cause);
        }
        return;
    }
    outcome::rewind(plan, number);
    if plan.status.release_number() == number {
        return outcome::roll_back(inputs, plan, cause, outcome::Blame::Change);
    }
    // Later releases were built on this one, so they are rolled back with it.
    for identity in record.identities.iter().cloned() {
        let images = record.images.clone();
        rejections::reject(
            &mut plan.status.rejected,
            Rejection { release: number, identity, images, withdrawn: false, parts: Vec::new() },
        );
    }
    outcome::roll_back(
        inputs,
        plan,
        Note::new(cause.reason.clone(), format!("after release {number}, {}", cause.message)),
        outcome::Blame::Change,
    );
}
