//! Schedules the `compare` analysis and applies its verdict. It reads the counters once in every window, whatever
//! `checkIntervalSeconds` is. It runs from a wave's first traffic until its promotion begins, after which the primary
//! no longer runs the old version.

use jiff::{SignedDuration, Timestamp};

use super::{
    inputs::Inputs,
    outcome,
    plan::Plan,
    requests::{Cursor, SampleRequest},
    time::{after, millis},
};
use crate::analysis::compare::{self, Context, Member};
use tidegate_api::{
    ClusterStatus, Compare, Comparison, ComparisonVerdict, Evidence, Note, Reason, Release, RolloutPolicy,
    RolloutStatus, State, Weight,
};

/// The time between readings, and the shortest window. A short check interval shortens it, if scrapes are frequent
/// enough.
fn read_interval(policy: &RolloutPolicy) -> SignedDuration {
    policy.check_interval().min(SignedDuration::from_secs(15))
}

/// The settings, if this release is being compared now.
fn running<'a>(policy: &'a RolloutPolicy, release: &Release) -> Option<&'a Compare> {
    let is_testing = release.state == State::Open && release.is_stepping();
    if is_testing { policy.compare() } else { None }
}

/// Resets the evidence for a new wave. The counts of bursts and the pod speeds carry over.
pub fn begin(release: &mut Release, clusters: &mut [ClusterStatus]) {
    clusters.iter_mut().for_each(|cluster| cluster.evidence = None);
    release.comparison = release.comparison.take().map(|earlier| {
        let Comparison { burst_seconds, outage_seconds, spells, speeds, .. } = earlier;
        Comparison { burst_seconds, outage_seconds, spells, speeds, ..Comparison::default() }
    });
}

/// The reading that is due.
pub fn request(policy: &RolloutPolicy, status: &RolloutStatus, now: Timestamp) -> Option<SampleRequest> {
    let release = status.release.as_ref().filter(|release| running(policy, release).is_some())?;
    let due = release.comparison.as_ref()?.read_at.filter(|&due| due <= now)?;

    let cursors = status.clusters.iter().filter_map(|cluster| {
        let &Evidence { since, cursor: at, window_seconds, usual, .. } = cluster.evidence.as_ref()?;
        Some(Cursor { cluster: cluster.name.clone(), since, at, window_seconds, usual })
    });
    let alone = release.weight == Weight::FULL;
    let request = SampleRequest { due, shortest: read_interval(policy), alone, clusters: cursors.collect() };
    (!request.clusters.is_empty()).then_some(request)
}

/// Evaluates the reading that is due, once it is complete.
pub fn take_samples(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let Some((compare, samples)) = running(inputs.policy, release).zip(inputs.observation.samples.as_ref()) else {
        return;
    };
    let is_due = |due: Option<Timestamp>| due == Some(samples.due) && samples.readings.len() >= samples.asked;
    let Some(comparison) = release.comparison.as_mut().filter(|comparison| is_due(comparison.read_at)) else { return };
    let context = Context {
        compare,
        fleet: clusters.len(),
        wave: clusters.iter().filter(|cluster| cluster.evidence.is_some()).count(),
        step_since: release.progress.steady_since,
        last_step: inputs.policy.steps().last().is_none_or(|last| last.share.weight <= release.weight),
        canary_only: release.weight == Weight::FULL,
        timeout: inputs.policy.timeout(),
        now: inputs.now,
    };
    let members = clusters.iter_mut().filter(|cluster| cluster.is_active()).filter_map(|cluster| {
        Some(Member {
            reading: samples.readings.get(&cluster.name),
            name: &cluster.name,
            evidence: cluster.evidence.as_mut()?,
        })
    });
    let was_suspect = comparison.verdict == ComparisonVerdict::Suspect;
    let evaluation = compare::evaluate(&context, comparison, &mut members.collect::<Vec<_>>());
    if comparison.watching {
        release.progress.waited_millis = 0;
    }
    // Keep a fixed interval between readings, unless this one took longer than that.
    let next = after(samples.due, read_interval(inputs.policy));
    comparison.read_at = Some(if next > inputs.now { next } else { after(inputs.now, read_interval(inputs.policy)) });
    if let Some(regression) = evaluation.worse {
        outcome::fail(
            inputs,
            plan,
            Note::new(Reason::Worse, format!("{}; from {}", regression.message, regression.query)),
        );
    } else if comparison.verdict == ComparisonVerdict::Suspect
        && !was_suspect
        && let Some(why) = &comparison.waiting_for
    {
        let message = format!("the step waits for {why}; from {}", evaluation.suspect_query.unwrap_or_default());
        plan.warn(Reason::Suspect, message);
    }
}

pub fn schedule(inputs: &Inputs, plan: &mut Plan) {
    let Some(release) = plan.status.release.as_mut() else { return };
    if running(inputs.policy, release).is_none() {
        // The last results stay in the status, to show why the wave ended as it did.
        if let Some(comparison) = release.comparison.as_mut().filter(|comparison| comparison.read_at.is_some()) {
            comparison.read_at = None;
            comparison.step_since = None;
            comparison.waiting_for = None;
            comparison.watching = false;
            comparison.rate_limited = false;
            comparison.pooled.clear();
        }
        return plan.status.clusters.iter_mut().for_each(|cluster| cluster.evidence = None);
    }
    // Each cluster is evaluated from its own first traffic, however long the others take to start.
    for cluster in &mut plan.status.clusters {
        let start = || Evidence { since: inputs.now, cursor: inputs.now, ..Evidence::default() };
        let kept = if cluster.is_active() { cluster.evidence.take() } else { None };
        cluster.evidence = kept.or_else(|| release.measures(cluster).then(start));
    }
    if plan.status.clusters.iter().all(|cluster| cluster.evidence.is_none()) {
        return;
    }
    let comparison = release.comparison.get_or_insert_default();
    let read_at = *comparison.read_at.get_or_insert(inputs.now);
    if read_at > inputs.now {
        plan.wake_at(read_at);
    }
    plan.samples = request(inputs.policy, &plan.status, inputs.now);
}

/// The comparison's verdict on the current step, or `None` if the policy has no `compare`.
fn current_verdict(inputs: &Inputs, release: &Release) -> Option<ComparisonVerdict> {
    inputs.policy.compare()?;
    let max_age = read_interval(inputs.policy) * 2 + SignedDuration::from_secs(25);
    let current = release.comparison.as_ref().filter(|comparison| {
        comparison.step_since == release.progress.steady_since
            && comparison.judged_at.is_some_and(|at| inputs.now <= after(at, max_age))
    });
    Some(current.map_or(ComparisonVerdict::Gathering, |comparison| comparison.verdict))
}

pub fn passes(inputs: &Inputs, release: &Release) -> bool {
    current_verdict(inputs, release).is_none_or(ComparisonVerdict::passes)
}

/// The comparison passes, or has no requests to evaluate.
pub fn has_no_failure(inputs: &Inputs, release: &Release) -> bool {
    current_verdict(inputs, release).is_none_or(|verdict| verdict.passes() || verdict == ComparisonVerdict::NoData)
}

/// There is no sign of a regression, and the step has not yet lasted long enough for a verdict.
pub fn needs_time(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus]) -> bool {
    let Some(compare) = inputs.policy.compare() else { return false };
    let window = clusters.iter().filter_map(|one| Some(one.evidence.as_ref()?.window_seconds)).fold(0.0, f64::max);
    let limit = inputs.policy.timeout() + compare::longest_step(compare, window);
    current_verdict(inputs, release) == Some(ComparisonVerdict::Gathering)
        && release.progress.waited_millis < millis(limit)
}

/// Why a step that has timed out did not pass its comparison.
pub fn cause(release: &Release) -> Option<Note> {
    let comparison = release.comparison.as_ref()?;
    let reason = match comparison.verdict {
        ComparisonVerdict::Error => Reason::ProviderError,
        ComparisonVerdict::NoData => Reason::NoData,
        _ => Reason::Inconclusive,
    };
    Some(Note::new(reason, format!("the comparison was waiting for {}", comparison.waiting_for.as_ref()?)))
}

/// Publishes an event for a step that has passed its comparison.
pub fn announce(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, _)) = plan.open_release_mut() else { return };
    let Some((verdict, comparison)) = current_verdict(inputs, release).zip(release.comparison.as_ref()) else { return };
    let unclear = comparison.checks.iter().find(|check| check.verdict != ComparisonVerdict::NotWorse);
    let Some(check) = unclear.or(comparison.checks.first()) else { return };
    if !verdict.passes() {
        return;
    }
    let step = format!("wave {} at {}", release.wave_name(), release.share());
    let (reason, result) = match verdict {
        ComparisonVerdict::Unproven => {
            (Reason::Unproven, "showed no regression, but had too few requests to rule one out")
        }
        _ => (Reason::NotWorse, "is not worse than the primary"),
    };
    let message = format!("{step} {result}: {}; from {}", check.message, check.query);
    release.unproven += u32::from(verdict == ComparisonVerdict::Unproven);
    plan.inform(reason, message);
}
