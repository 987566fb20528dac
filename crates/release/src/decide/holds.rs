//! What keeps a release from moving forward. No hold delays a rollback.

use super::{
    edits, group, hooks,
    inputs::Inputs,
    plan::{Hold, Plan},
    requirements,
    time::after,
};
use crate::analysis::LONGEST_GATHERING;
use tidegate_api::{ALERT_EXPIRY, Alert, ClusterStatus, Reason, Release, Wave, some_of};

/// A hold that stops everything, including a promotion that has begun: a failure, a pause or a suspension.
pub fn paused(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus]) -> Option<Hold> {
    if let Some(cause) = &release.cause {
        let (abort, retry) = (inputs.command("abort"), inputs.command("retry"));
        let remedy = match release.forward_only {
            true => {
                format!("it is forward-only, so no primary goes back; apply a fix, run {retry}, or end it with {abort}")
            }
            false => format!("run {abort} to roll back every cluster, or {retry}"),
        };
        return Some(Hold::new(Reason::Failed, format!("{}; {remedy}", cause.message)));
    }
    if let Some(by) = &release.paused_by {
        return Some(Hold::new(Reason::Paused, format!("paused {by}; run {}", inputs.command("resume"))));
    }
    let mut taking_part =
        clusters.iter().filter(|cluster| cluster.is_managed() && !cluster.abandoned && !cluster.is_cordoned());
    if let Some((name, workload)) = taking_part.find_map(|cluster| Some((&cluster.name, cluster.paused.as_ref()?))) {
        let command = format!("kubectl rollout resume {workload} -n {}", inputs.observation.workload_namespace);
        let message = format!("{workload} is paused in {name}; run `{command}` there");
        return Some(Hold::new(Reason::WorkloadPaused, message));
    }
    (inputs.policy.suspend == Some(true)).then(|| Hold::new(Reason::Suspended, "rolloutPolicy.suspend is true"))
}

/// A hold that keeps a new wave, step or promotion from beginning.
pub fn blocked(inputs: &Inputs, release: &Release, wave: &Wave) -> Option<Hold> {
    if let Some((fleet, reason)) = &inputs.observation.frozen
        && !release.overrides_freeze
    {
        let message = format!(
            "the fleet is frozen ({reason}); run {}, or let this release through with {}",
            inputs.command_for("unfreeze", fleet),
            inputs.command("promote --override-freeze --reason TEXT")
        );
        return Some(Hold::new(Reason::Frozen, message));
    }
    if let Some(blocker) = &inputs.observation.blocker {
        return Some(blocker.clone().into());
    }
    if release.full {
        return None;
    }
    let removed = some_of(edits::removed(inputs, release));
    if !removed.is_empty() {
        let message = format!(
            "this release has to pass {removed}, which the policy no longer has; restore that, or run {} to skip it",
            inputs.command("promote")
        );
        return Some(Hold::new(Reason::CheckRemoved, message));
    }
    if let Some(hold) = requirements::hold(inputs, release) {
        return Some(hold);
    }
    if let Some(alert) = firing(inputs, release).next() {
        let what = match alert.name.as_str() {
            tidegate_api::ALERTS_TRUNCATED => alert.summary.clone(),
            name => format!("alert {name} was firing before this release"),
        };
        let message = format!("{what}; run {} to continue anyway", inputs.command("promote"));
        return Some(Hold::new(Reason::AlertFiring, message).until(Some(after(alert.seen_at, ALERT_EXPIRY))));
    }
    let windows = if wave.windows.is_empty() { &inputs.policy.windows } else { &wave.windows };
    let opens =
        windows.iter().filter_map(|window| window.opens(inputs.now)).min().filter(|&opens| opens > inputs.now)?;
    Some(Hold::new(Reason::OutsideWindow, format!("the next deployment window opens at {opens}")).until(Some(opens)))
}

/// Holds a step whose checks can't run because a provider's rate limit is reached. That says nothing about the new
/// version, and one spent limit would otherwise time out every release that shares the account.
pub fn rate_limited(inputs: &Inputs, release: &mut Release, clusters: &[ClusterStatus]) -> Option<Hold> {
    let since = release.progress.rate_limited_since.take().unwrap_or(inputs.now);
    let hold = rate_limit(release, clusters)?;
    release.progress.rate_limited_since = Some(since);
    (!release.full && inputs.now < after(since, LONGEST_GATHERING)).then_some(hold)
}

fn rate_limit(release: &Release, clusters: &[ClusterStatus]) -> Option<Hold> {
    let mut checks = clusters.iter().filter(|cluster| cluster.is_active()).flat_map(|cluster| &cluster.checks);
    let of_check = checks.find(|check| check.rate_limited && !check.dry_run);
    let comparison = release.comparison.as_ref().filter(|comparison| comparison.rate_limited);
    let message = match (of_check, comparison.and_then(|comparison| comparison.waiting_for.as_ref())) {
        (Some(check), _) => format!("{} can't be checked: {}", check.name, check.message),
        (None, what) => format!("the comparison waits for {}", what?),
    };
    Some(Hold::new(Reason::RateLimited, message))
}

/// `promote --override-freeze` is for one freeze, and not for the next.
pub fn forget_ended_freeze(inputs: &Inputs, plan: &mut Plan) {
    let has_ended = inputs.observation.selection.is_some() && inputs.observation.frozen.is_none();
    if has_ended && let Some((release, _)) = plan.open_release_mut() {
        release.overrides_freeze = false;
    }
}

pub fn alert_key(alert: &Alert) -> String {
    format!("AlertFiring/{}/{}", alert.name, alert.starts_at.as_second())
}

fn firing<'a>(inputs: &'a Inputs, release: &'a Release) -> impl Iterator<Item = &'a Alert> {
    inputs
        .observation
        .alerts
        .iter()
        .filter(|alert| !alert.expired(inputs.now) && !release.cleared.contains(&alert_key(alert)))
}

pub fn is_cleared(release: &Release, reason: Reason, wave: &str) -> bool {
    release.cleared.contains(&format!("{reason}/{wave}"))
}

/// Clears the current hold, for this wave of this release.
pub fn clear(inputs: &Inputs, release: &mut Release) {
    let Some(hold) = release.hold.take() else { return };
    let keys: Vec<String> = match &hold.reason {
        Reason::Approval if release.is_stepping() => {
            release.progress.approved = true;
            return;
        }
        _ if hold.reason.hold_kind().is_from_hook() => return hooks::overrule(&mut release.progress.hooks),
        Reason::CheckRemoved => return edits::forget_removed(inputs, release),
        Reason::AlertFiring => firing(inputs, release).map(alert_key).collect(),
        Reason::RequirementUnmet => vec![requirements::CLEARED.into()],
        reason => vec![format!("{reason}/{}", release.wave_name())],
    };
    release.cleared.extend(keys);
    release.cleared.extend(group::cleared_key(inputs, &hold.reason, release.wave_name()));
}
