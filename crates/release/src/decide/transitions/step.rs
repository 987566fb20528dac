//! The states `Stepping` and `Baking`: the canaries keep one share of traffic until their checks have passed.

use jiff::SignedDuration;

use super::types::StepVerdict;
use crate::decide::{
    comparing, holds, hooks,
    inputs::Inputs,
    outcome,
    plan::{Hold, Plan},
    time::{after, millis},
    waves,
};
use tidegate_api::{ClusterStatus, HoldKind, Reason, Release, Stage, Step, Verdict};

/// What the measurements say about the step, whether or not something holds it.
#[derive(Clone, Copy, PartialEq)]
enum Analysis {
    /// Some cluster doesn't have the step's share, so nothing that is measured counts.
    NotSteady,
    Running,
    Passed,
}

/// `next` is the step after this one, if there is one.
pub fn run(inputs: &Inputs, plan: &mut Plan, next: Option<Step>) -> StepVerdict {
    let Some((release, clusters)) = plan.open_release_mut() else { return StepVerdict::Waiting };
    let paused = holds::paused(inputs, release, clusters);
    set_targets(inputs, release, clusters, paused.is_some());
    let analysis = analyse(inputs, release, clusters);
    let has_passed = analysis == Analysis::Passed;
    let is_overdue = is_overdue(inputs, release, clusters, analysis);

    let rate_limited = holds::rate_limited(inputs, release, clusters).filter(|_| analysis == Analysis::Running);
    let may_ask_approval = has_passed || has_passed_before(inputs, release);
    let hold = paused
        .or_else(|| if may_ask_approval { approval(inputs, release, next) } else { None })
        .or_else(|| holds::blocked(inputs, release, &waves::current(inputs.policy, release)))
        .or(rate_limited);
    // Hooks are asked last, so that their answer is acted on while it is fresh.
    let hold = hold.or_else(|| hooks::before_move(inputs, plan, has_passed, next));
    let held_by = hold.as_ref().map(Hold::kind);
    plan.set_hold(hold);

    let Some((release, _)) = plan.open_release_mut() else { return StepVerdict::Waiting };
    let verdict = match held_by {
        Some(kind) if kind.stops_timeout() => {
            // A step that has passed and waits for a person gets a whole timeout for whatever comes next.
            if has_passed {
                release.progress.waited_millis = 0;
                release.progress.complete |= matches!(kind, HoldKind::Approval | HoldKind::GateClosed);
            }
            StepVerdict::Waiting
        }
        None if release.full => StepVerdict::Skipped,
        None if has_passed => StepVerdict::Passed,
        _ if is_overdue => StepVerdict::TimedOut,
        _ => StepVerdict::Waiting,
    };
    let millis_left = millis_left(inputs, release);
    match verdict {
        StepVerdict::Passed if release.stage == Stage::Step => comparing::announce(inputs, plan),
        StepVerdict::Waiting if release.progress.passed && millis_left > 0 => {
            plan.wake_at(after(inputs.now, SignedDuration::from_millis(millis_left)));
        }
        _ => {}
    }
    verdict
}

/// Records when a canary of this release first had traffic. Alerts from then on count against it.
pub fn record_first_traffic(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    if release.stage == Stage::Between || release.first_traffic_at.is_some() {
        return;
    }
    let times =
        clusters.iter().filter(|cluster| cluster.is_active() && !cluster.target().is_none()).filter_map(|cluster| {
            let latest = inputs.latest(cluster)?;
            let has_traffic = latest.desired.canary == cluster.canary && !latest.observed.share.is_none();
            // After a crash the time is lost. An early guess is safer, as more alerts then count against the release.
            has_traffic.then_some(latest.shifted_at.unwrap_or(release.opened_at))
        });
    release.first_traffic_at = times.min().map(|time| time.min(inputs.now).max(release.opened_at));
}

/// Gives each cluster of the wave the step's share. While the release `is_paused`, a cluster that has not reached that
/// share yet keeps the previous step's.
fn set_targets(inputs: &Inputs, release: &mut Release, clusters: &mut [ClusterStatus], is_paused: bool) {
    // The routes follow an edit of `match` or `mirror` at once, so the step must too.
    release.extra = match &inputs.policy.traffic_routing {
        Some(routing) if !inputs.policy.skips_analysis() => routing.share(release.weight).extra,
        _ => None,
    };
    let previous = inputs.policy.step_before(release.weight).map(|step| step.share).unwrap_or_default();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.is_active()) {
        let target = if is_paused && !release.has_reached_step(cluster) { previous } else { release.share() };
        if is_paused && cluster.target().exceeds(target) {
            // A write of the higher weight may still be in flight.
            outcome::fence(cluster);
        }
        cluster.set_target(target);
    }
}

fn analyse(inputs: &Inputs, release: &mut Release, clusters: &[ClusterStatus]) -> Analysis {
    if !track_steadiness(inputs, release, clusters) {
        return Analysis::NotSteady;
    }
    let passes_now = release.progress.passed && has_lasted(inputs, release) && comparing::passes(inputs, release);
    let still_passes = || has_passed_before(inputs, release) && has_no_failure(inputs, release, clusters);
    if release.progress.waived || passes_now || still_passes() { Analysis::Passed } else { Analysis::Running }
}

/// The step passed earlier, and waits for approval or at a gate. It stays passed even if requests stop meanwhile.
fn has_passed_before(inputs: &Inputs, release: &Release) -> bool {
    release.progress.complete && release.progress.steady_since.is_some() && has_lasted(inputs, release)
}

/// The step has had its time and its rounds, or the bake its time.
fn has_lasted(inputs: &Inputs, release: &Release) -> bool {
    !inputs.is_step_unfinished(release) && millis_left(inputs, release) <= 0
}

/// The time that the step or the bake must still last.
fn millis_left(inputs: &Inputs, release: &Release) -> i64 {
    match release.stage {
        Stage::Step if inputs.is_step_unfinished(release) => inputs.step_millis_left(release),
        Stage::Bake => millis(waves::current(inputs.policy, release).bake()) - release.progress.baked_millis,
        Stage::Step | Stage::Between | Stage::Promotion => 0,
    }
}

fn is_overdue(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus], analysis: Analysis) -> bool {
    let progress = &release.progress;
    // A step always gets its first round of checks and enough time for its comparison, even if the timeout is shorter.
    let has_had_enough_time = analysis == Analysis::NotSteady
        || (progress.checked_at.is_some() && !comparing::needs_time(inputs, release, clusters));
    let for_proxies = if progress.reached_at.is_none() { inputs.policy.drain() } else { SignedDuration::ZERO };
    has_had_enough_time && progress.waited_millis >= millis(inputs.policy.timeout() + for_proxies)
}

/// The latest checks have passed, or had no requests to evaluate.
fn has_no_failure(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus]) -> bool {
    let mut checks = clusters.iter().filter(|cluster| cluster.is_active()).flat_map(|cluster| &cluster.checks);
    checks.all(|check| check.dry_run || matches!(check.result, Verdict::Pass | Verdict::NoData))
        && comparing::has_no_failure(inputs, release)
}

/// The approval that the wave needs for its `next` step, or after its last step and its bake, for its promotion.
fn approval(inputs: &Inputs, release: &Release, next: Option<Step>) -> Option<Hold> {
    if release.full || release.progress.approved {
        return None;
    }
    let will_bake = waves::will_bake(inputs.policy, release);
    let what = match next {
        Some(next) if next.approval && inputs.policy.iterations().is_some() => format!("the switch to {}", next.share),
        Some(next) if next.approval => format!("the step to {}", next.share),
        None if inputs.policy.needs_promotion_approval() && !will_bake => "the promotion".into(),
        _ => return None,
    };
    Some(Hold::new(Reason::Approval, format!("{what} needs approval; run {}", inputs.command("promote"))))
}

/// Returns whether every cluster of the wave has the step's weight. Results from before an interruption don't count.
fn track_steadiness(inputs: &Inputs, release: &mut Release, clusters: &[ClusterStatus]) -> bool {
    let wave = || clusters.iter().filter(|cluster| cluster.is_active());
    let share = release.share();
    let progress = &mut release.progress;
    let has_weight =
        |one: &ClusterStatus| one.target() == share && inputs.confirmed(one).is_some_and(|observed| observed.routed);
    if !wave().all(has_weight) {
        // Just after a restart no cluster has reported yet. That is not an interruption.
        if !wave().all(|one| has_weight(one) || inputs.is_pending(one)) {
            progress.steady_since = None;
            progress.passed = false;
        }
        return false;
    }
    if progress.reached_at.is_none() {
        progress.reached_at = Some(inputs.now);
        // The time for the proxies to discover the canary's pods does not count toward the timeout.
        progress.waited_millis = (progress.waited_millis - millis(inputs.policy.drain())).max(0);
        release.wave_traffic_at.get_or_insert(inputs.now);
        // A canary with no share of traffic is still called by testers, and shares the primary's data.
        if !inputs.policy.skips_analysis() {
            release.first_traffic_at.get_or_insert(inputs.now);
        }
        progress.check_at = Some(after(inputs.now, inputs.policy.check_interval()));
    }
    let since = *progress.steady_since.get_or_insert(inputs.now);
    // A time in the future was recorded before the clock was set back.
    let repairs = wave().filter_map(|one| inputs.latest(one)?.shifted_at).filter(|&at| at > since && at <= inputs.now);
    if let Some(repaired) = repairs.max() {
        progress.steady_since = Some(repaired);
        progress.passed = false;
    }
    let max_age = inputs.policy.check_interval() * 2 + SignedDuration::from_secs(15);
    progress.passed &= progress.checked_at.is_some_and(|at| inputs.now <= after(at, max_age));
    progress.passed |= inputs.policy.skips_analysis();
    true
}
