//! Schedules and evaluates rounds of metric checks. They run whenever a canary has traffic, even while the release is
//! on hold. One round (an [`AnalysisRun`]) measures all the clusters of a wave.

use jiff::Timestamp;

use super::{
    comparing,
    inputs::Inputs,
    outcome,
    plan::Plan,
    requests::{AnalysisRequest, AnalysisRun},
    time::after,
};
use crate::analysis::LONGEST_GATHERING;
use tidegate_api::{
    Check, ClusterState, ClusterStatus, Note, Reason, Release, RolloutPolicy, RolloutStatus, Stage, Verdict, Weight,
};

/// Applies the results of the round that is due, once it is complete or has found enough to roll back.
pub fn take_round(inputs: &Inputs, plan: &mut Plan) {
    let empty_round = round_without_metrics(inputs, &plan.status);
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let Some(round) = empty_round.as_ref().or(inputs.observation.round.as_ref()) else { return };
    if Some(round.request.due) != release.progress.check_at {
        return;
    }
    let fatal = clusters.iter().find_map(|cluster| fatal_failure(inputs, release, round, cluster));
    let is_complete = round.results.len() >= round.request.clusters.len();
    if fatal.is_none() && !is_complete {
        return;
    }

    // This compares the round with the previous results, so it comes before they are replaced.
    let is_gathering = is_gathering(round, clusters)
        && release.progress.reached_at.is_some_and(|at| inputs.now < after(at, LONGEST_GATHERING))
        && release.stage != Stage::Promotion;
    let results = record_results(inputs, release, round, clusters);
    record_progress(inputs, release, round, &results);
    if is_gathering {
        release.progress.waited_millis = 0;
    }
    if let Some(rounds) = inputs.policy.iterations()
        && release.weight.is_zero()
    {
        for cluster in clusters.iter_mut().filter(|cluster| cluster.state == ClusterState::Canary) {
            cluster.iterations = release.progress.passes.min(rounds);
        }
    }
    match (fatal, results.first_failure) {
        (Some(cause), _) => outcome::fail(inputs, plan, cause),
        (None, Some(failure)) => plan.warn(Reason::CheckFailed, failure),
        (None, None) => {}
    }
}

/// If the policy has no metrics, a round that is due is complete at once.
fn round_without_metrics(inputs: &Inputs, status: &RolloutStatus) -> Option<AnalysisRun> {
    if !inputs.policy.metrics().is_empty() {
        return None;
    }
    let request = request(inputs.policy, status, inputs.now)?;
    let results = request.clusters.iter().map(|name| (name.clone(), Vec::new())).collect();
    Some(AnalysisRun { request, started_at: inputs.now, results })
}

fn failed_check<'a>(round: &'a AnalysisRun, cluster: &ClusterStatus) -> Option<&'a Check> {
    round.results.get(&cluster.name)?.iter().find(|check| check.is_failure() && cluster.is_active())
}

/// Whether a hook has already counted a failure for the cluster in this interval. A cluster fails at most once in each.
fn has_hook_counted_failure(inputs: &Inputs, release: &Release, round: &AnalysisRun, cluster: &ClusterStatus) -> bool {
    let failed_at = release.progress.hooks.failed_at.get(&cluster.name);
    let is_recent = |&at: &Timestamp| at <= inputs.now && after(at, inputs.policy.check_interval()) > round.started_at;
    failed_at.is_some_and(is_recent) && !cluster.is_failing()
}

/// The cause of the release's failure, if this round's result in `cluster` fails it.
fn fatal_failure(inputs: &Inputs, release: &Release, round: &AnalysisRun, cluster: &ClusterStatus) -> Option<Note> {
    let check = failed_check(round, cluster)?;
    let limit = inputs.policy.failure_limit();
    let reaches_limit =
        cluster.failed_checks.saturating_add(1) >= limit && !has_hook_counted_failure(inputs, release, round, cluster);
    // Once a promotion has taken the canary's traffic away, no later check could pass.
    let is_last_round = release.stage == Stage::Promotion && cluster.canary.is_none();
    let detail = match (reaches_limit, is_last_round) {
        (true, _) if limit > 1 => format!(" (failed {limit} times)"),
        (true, _) => String::new(),
        (false, true) => " (as the promotion ended)".into(),
        (false, false) => return None,
    };
    Some(Note::new(Reason::CheckFailed, format!("{} in {}: {}{detail}", check.name, cluster.name, check.message)))
}

/// The result of a round over the whole wave. A round with missing data has neither passed nor failed.
struct WaveResults {
    all_passed: bool,
    first_failure: Option<String>,
}

/// Copies the round's results into each cluster's status, and counts its failures.
fn record_results(
    inputs: &Inputs,
    release: &Release,
    round: &AnalysisRun,
    clusters: &mut [ClusterStatus],
) -> WaveResults {
    let mut wave = WaveResults { all_passed: true, first_failure: None };
    for cluster in clusters.iter_mut().filter(|cluster| cluster.is_active()) {
        let Some(checks) = round.results.get(&cluster.name) else {
            wave.all_passed = false;
            continue;
        };
        // A round that began at an earlier step can fail the release, but may lack this step's metrics.
        let is_for_earlier_step = round.request.weights.get(&cluster.name).is_some_and(|&one| one < release.weight);
        wave.all_passed &= !is_for_earlier_step;
        wave.all_passed &= !checks.iter().any(Check::holds_step);
        if let Some(check) = failed_check(round, cluster) {
            if !has_hook_counted_failure(inputs, release, round, cluster) {
                cluster.failed_checks = cluster.failed_checks.saturating_add(1);
            }
            wave.first_failure.get_or_insert_with(|| format!("{} in {}: {}", check.name, cluster.name, check.message));
        }
        cluster.checks.clone_from(checks);
    }
    wave
}

/// Records whether the round counts as passed for the current step, and when the next one is due.
fn record_progress(inputs: &Inputs, release: &mut Release, round: &AnalysisRun, results: &WaveResults) {
    let has_time_left = release.stage == Stage::Bake || inputs.is_step_unfinished(release);
    let only_needs_time = has_time_left && comparing::passes(inputs, release);
    let interval = inputs.policy.check_interval();
    let progress = &mut release.progress;
    let was_steady = progress.steady_since.is_some_and(|since| round.started_at >= after(since, interval));
    progress.passed = results.all_passed && was_steady;
    progress.checked_at = progress.reached_at.map(|_| inputs.now);
    progress.check_at = Some(after(round.started_at, interval));
    progress.passes = progress.passes.saturating_add(progress.passed.into());
    if release.stage == Stage::Promotion {
        progress.failing = results.first_failure.is_some() || (progress.failing && !results.all_passed);
    }
    if progress.passed && only_needs_time {
        progress.waited_millis = 0;
    }
}

/// Whether the round has no failure or error, and some check that is waiting for requests has more than before. That
/// counts as progress, so that a service with little traffic doesn't time out.
fn is_gathering(round: &AnalysisRun, clusters: &[ClusterStatus]) -> bool {
    let mut has_more = false;
    for cluster in clusters.iter().filter(|cluster| cluster.is_active()) {
        for check in round.results.get(&cluster.name).into_iter().flatten().filter(|check| !check.dry_run) {
            if matches!(check.result, Verdict::Fail | Verdict::Error) {
                return false;
            }
            let before = cluster.checks.iter().filter(|before| before.name == check.name);
            has_more |=
                before.map(|before| before.requests_so_far).max().is_some_and(|most| check.requests_so_far > most);
        }
    }
    has_more
}

/// The weight of the step whose metrics apply in `cluster`. A cluster keeps those of the previous step until it has the
/// new weight, and a promotion keeps those of the last step while the weight falls.
fn checked_weight(policy: &RolloutPolicy, release: &Release, cluster: &ClusterStatus) -> Weight {
    let other = match release.stage {
        Stage::Promotion if !release.full => policy.steps().pop(),
        Stage::Step if !release.has_reached_step(cluster) => policy.step_before(release.weight),
        _ => None,
    };
    other.map_or(release.weight, |step| step.share.weight)
}

/// The round that is due.
pub fn request(policy: &RolloutPolicy, status: &RolloutStatus, now: Timestamp) -> Option<AnalysisRequest> {
    if policy.skips_analysis() {
        return None;
    }
    let release = status.open_release()?;
    let due = release.progress.check_at.filter(|&due| due <= now)?;
    let traffic_since = release.first_traffic_at?;
    let measured = status.clusters.iter().filter(|cluster| release.measures(cluster));
    let reached_at = if release.stage == Stage::Promotion { None } else { release.progress.reached_at };
    Some(AnalysisRequest {
        due,
        clusters: measured.clone().map(|cluster| cluster.name.clone()).collect(),
        weights: measured.map(|cluster| (cluster.name.clone(), checked_weight(policy, release, cluster))).collect(),
        unreached: (release.stage == Stage::Step && reached_at.is_none()).then_some(release.weight),
        interval: policy.check_interval(),
        traffic_since,
        wave_since: release.wave_traffic_at.unwrap_or(due),
        reached_at: reached_at.or(release.wave_traffic_at).unwrap_or(due),
        step_since: release.progress.steady_since.unwrap_or(traffic_since),
        earlier_until: status.history.last().map(|record| after(record.ended_at, policy.drain())),
    })
}

pub fn schedule(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let wanted = clusters.iter().any(|one| release.measures(one)) && !inputs.policy.skips_analysis();
    // An interval that was shortened takes effect now, not after the old one.
    let latest = after(inputs.now, inputs.policy.check_interval());
    let check_at = wanted.then(|| release.progress.check_at.map_or(latest, |at| at.min(latest)));
    release.progress.check_at = check_at;
    if let Some(at) = check_at
        && at > inputs.now
    {
        plan.wake_at(at);
    }
    let has_metrics = !inputs.policy.metrics().is_empty();
    plan.analysis = if has_metrics { request(inputs.policy, &plan.status, inputs.now) } else { None };
}
