//! Combines the evidence of all checks and clusters into a verdict on the step.

use super::{
    Context, Member, Pair, Timing,
    accumulate::max_log_e,
    explain, pod_speed, recurrence,
    rules::{OUTAGE, Rule, Subject},
    trend,
};
use tidegate_api::{Comparison, ComparisonVerdict, Observed, Track, one_line, some_of};

/// The log e-value from which a check is `Suspect` and the step waits. It corresponds to odds of 20 to 1.
pub const SUSPECT: f64 = 3.0;

/// The log e-value from which a check is `NotWorse`: ln(3 alternatives / 5%).
const NOT_WORSE: f64 = 4.094;

/// The result of one evaluation, apart from what it records in the [`Comparison`].
pub struct Evaluation {
    /// Set if the canary is worse than the primary.
    pub worse: Option<Regression>,
    /// The query of the check that is suspect, if one is.
    pub suspect_query: Option<String>,
}

/// The check that failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Regression {
    pub message: String,
    pub query: String,
}

/// Whether the check at index `at` has enough evidence of a regression, and the difference persists. `tracks` has the
/// state of every check in one cluster or in the whole wave, and `pooled` is the wave's state of this check.
fn is_regression(rules: &[Rule], at: usize, tracks: &[Track], pooled: &Track, threshold: f64, timing: Timing) -> bool {
    let rule = &rules[at];
    let track = &tracks[at];
    let spell = match &track.spell {
        Some(spell) if max_log_e(track.worse) >= threshold => spell,
        _ => return false,
    };
    let trend = trend::of(spell);
    if spell.seconds < rule.confirmation(trend.recent_excess, timing) - timing.window / 2.0 {
        return false;
    }
    if spell.seconds >= timing.warmup {
        return !trend.is_fading() || spell.seconds >= 2.0 * timing.warmup;
    }
    // Latency shows a warm-up more clearly than errors do, and many clusters more clearly than one.
    let suspects = tracks.iter().chain([pooled]).filter(|other| verdict_of(other) == ComparisonVerdict::Suspect);
    let warming_up = suspects.filter_map(|other| other.spell.as_ref()).any(|spell| trend::of(spell).is_fading());
    let outage = trend.recent_excess >= OUTAGE && !rule.is_latency();
    // A warm-up slows down every request. If only a few requests hang, that is a fault.
    let slows_many_requests = |(other, track): (&Rule, &Track)| {
        other.subject == Subject::Above(0) && verdict_of(track) == ComparisonVerdict::Suspect
    };
    let harmful = rule.is_harmful(trend.recent_excess)
        && !(rule.is_latency() && rules.iter().zip(tracks).any(slows_many_requests));
    outage || (!warming_up && trend.persistence >= if harmful { 0.0 } else { 1.5 })
}

/// Whether one cluster's canary is slower by no more than pods vary in the other clusters. This looks at the mean,
/// because a slow pod is slow on average. If only a few requests hang, that is a fault.
fn is_pod_variation(context: &Context, rules: &[Rule], comparison: &Comparison, member: &Member) -> bool {
    let latency = rules.iter().zip(&member.evidence.tracks).find(|(rule, _)| rule.subject == Subject::Latency);
    let Some(spell) = latency.and_then(|(_, track)| track.spell.as_ref()) else { return false };
    let margin = super::rules::latency_margin(context.compare).ratio;
    pod_speed::could_explain(&comparison.speeds, member.name, 1.0 + trend::of(spell).recent_excess, margin)
}

/// The verdict that one check's e-values give, without regard to trend or duration.
pub fn verdict_of(track: &Track) -> ComparisonVerdict {
    match (max_log_e(track.worse) >= SUSPECT, max_log_e(track.fine) >= NOT_WORSE) {
        (true, _) => ComparisonVerdict::Suspect,
        (_, true) => ComparisonVerdict::NotWorse,
        _ => ComparisonVerdict::Gathering,
    }
}

/// The result of one check in one cluster, or over the whole wave if `member` is `None`.
struct CheckResult<'a, 'm> {
    member: Option<&'a Member<'m>>,
    track: &'a Track,
    has_failed: bool,
    is_suspect: bool,
}

impl CheckResult<'_, '_> {
    /// The status shows the result with the highest rank. Among failures, that is the cluster with the most requests.
    /// Without a failure, it is the result with the strongest evidence.
    fn rank(&self) -> (bool, bool, f64) {
        if self.has_failed {
            return (true, self.member.is_some(), Pair::from(self.track.counts).canary.total);
        }
        (false, false, if self.is_suspect { max_log_e(self.track.worse) } else { 0.0 })
    }
}

/// Updates the verdict of each check and of the whole comparison.
pub fn update(
    context: &Context,
    rules: &[Rule],
    threshold: f64,
    timing: Timing,
    comparison: &mut Comparison,
    members: &[Member],
) -> Evaluation {
    let mut worst: Option<(f64, usize, &Track)> = None;
    let mut checks = Vec::with_capacity(rules.len());
    for (at, (rule, pooled)) in rules.iter().zip(&comparison.pooled).enumerate() {
        let in_clusters = members.iter().map(|member| {
            let timing = Timing::of_cluster(context, comparison, member.evidence);
            let tracks = &member.evidence.tracks;
            let is_explained =
                rule.is_latency() && members.len() > 1 && is_pod_variation(context, rules, comparison, member);
            CheckResult {
                member: Some(member),
                track: &tracks[at],
                has_failed: !is_explained && is_regression(rules, at, tracks, pooled, threshold, timing),
                is_suspect: !is_explained && verdict_of(&tracks[at]) == ComparisonVerdict::Suspect,
            }
        });
        let in_wave = (members.len() > 1).then(|| CheckResult {
            member: None,
            track: pooled,
            has_failed: is_regression(rules, at, &comparison.pooled, pooled, threshold, timing),
            is_suspect: verdict_of(pooled) == ComparisonVerdict::Suspect,
        });
        // The wave comes last and wins a tie, so its totals are shown if no cluster is suspect.
        let results = in_clusters.chain(in_wave);
        let Some(result) = results.reduce(|one, other| if one.rank() > other.rank() { one } else { other }) else {
            continue;
        };
        let CheckResult { member, track, has_failed, is_suspect } = result;

        let score = max_log_e(track.worse) + if has_failed { threshold } else { 0.0 };
        if (has_failed || is_suspect) && worst.is_none_or(|(known, ..)| score > known) {
            worst = Some((score, at, track));
        }
        let read = member.into_iter().chain(members).find_map(|member| member.reading?.as_ref().ok());
        let query = read.and_then(|counts| counts.queries.iter().find(|(subject, _)| *subject == rule.subject));
        let place = member.map_or_else(|| format!("{} clusters", members.len()), |member| member.name.into());
        let recurring = if has_failed { None } else { recurrence::failure(rule, at, comparison, members) };
        let usual = member.and_then(|member| member.evidence.usual.as_ref());
        checks.push(Observed {
            name: rule.name.into(),
            verdict: if has_failed || recurring.is_some() { ComparisonVerdict::Worse } else { verdict_of(track) },
            message: recurring.unwrap_or_else(|| explain::check(rule, track, usual, &place)),
            query: query.map(|(_, query)| one_line(query, 1200)).unwrap_or_default(),
        });
    }

    let suspect = worst.and_then(|(_, at, track)| Some((checks.get(at)?, track)));
    let failed_check = suspect
        .map(|(check, _)| check)
        .into_iter()
        .chain(&checks)
        .find(|check| check.verdict == ComparisonVerdict::Worse);
    let regression =
        failed_check.map(|check| Regression { message: check.message.clone(), query: check.query.clone() });
    let counted =
        required_members(context, members).map(|member| member.evidence.step_seconds).reduce(f64::min).unwrap_or(0.0);
    // A weak suspicion that neither grows nor fades must not hold the step until it times out.
    let longest_wait = (5.0 * timing.confirm).min(0.8 * context.timeout.as_secs_f64()).max(timing.confirm);
    let is_strong = |track: &Track| {
        let longest_primary_burst = comparison.burst_seconds.min(longest_wait / 2.0);
        let is_longer_than_on_primaries =
            track.spell.as_ref().is_none_or(|spell| spell.seconds > longest_primary_burst);
        max_log_e(track.worse) >= threshold / 2.0 && is_longer_than_on_primaries
    };
    let suspect = suspect.filter(|(_, track)| counted < longest_wait || is_strong(track));
    (comparison.verdict, comparison.waiting_for) = match (&regression, suspect) {
        (Some(_), _) => (ComparisonVerdict::Worse, None),
        (None, Some((check, track))) => (ComparisonVerdict::Suspect, Some(explain::suspected_regression(check, track))),
        (None, None) => match missing_data(context, rules, members) {
            Some((verdict, why)) => (verdict, Some(one_line(&why, 400))),
            None => verdict_without_suspect(context, rules, timing, comparison, members, counted),
        },
    };
    let watch =
        if comparison.verdict.passes() { recurrence::wait(context, rules, timing, comparison, members) } else { None };
    let may_be_a_normal_burst = comparison.verdict == ComparisonVerdict::Suspect && comparison.burst_seconds > 0.0;
    comparison.watching = watch.is_some() || (may_be_a_normal_burst && recurrence::may_watch(context, timing));
    if watch.is_some() {
        comparison.verdict = ComparisonVerdict::Gathering;
        comparison.waiting_for = watch;
    }
    let suspect_query = suspect.map(|(check, _)| check.query.clone());
    comparison.checks = checks;
    Evaluation { worse: regression, suspect_query }
}

/// The clusters that must keep delivering samples. A custom counter's series may not exist yet in a cluster with little
/// traffic.
fn required_members<'a, 'm>(context: &Context, members: &'a [Member<'m>]) -> impl Iterator<Item = &'a Member<'m>> {
    let all = context.compare.judges_requests();
    members.iter().filter(move |member| all || member.evidence.window_seconds > 0.0)
}

/// The verdict and its explanation if some cluster lacks the data for a comparison.
fn missing_data(context: &Context, rules: &[Rule], members: &[Member]) -> Option<(ComparisonVerdict, String)> {
    let failed = members.iter().find_map(|member| Some((member.name, member.reading?.as_ref().err()?)));
    if let Some((name, error)) = failed {
        return Some((ComparisonVerdict::Error, format!("an answer from the metrics of {name}: {error}")));
    }
    let missing = members.iter().find_map(|one| Some((one.name, one.reading?.as_ref().ok()?.missing.as_ref()?)));
    if let Some((name, missing)) = missing {
        return Some((ComparisonVerdict::NoData, format!("series in {name}: {missing}")));
    }
    let is_stale = |member: &&Member| {
        let age = (context.now.duration_since(member.evidence.cursor) - context.compare.delay()).as_secs_f64();
        member.reading.is_none() || age > 4.0 * member.evidence.window_seconds + 30.0
    };
    if let Some(member) = required_members(context, members).find(is_stale) {
        let since = member.evidence.cursor;
        return Some((
            ComparisonVerdict::NoData,
            format!("new samples in {}, which has had none since {since:.0}", member.name),
        ));
    }
    // A custom counter's events may be rare, so it lacks data only if no cluster of the wave has any.
    for (at, rule) in rules.iter().enumerate().filter(|(_, rule)| !matches!(rule.subject, Subject::Above(_))) {
        let is_counter = matches!(rule.subject, Subject::Counter(_));
        let is_silent = |member: &&Member| {
            let Pair { canary, primary } = member.evidence.tracks[at].counts.into();
            let due = member.evidence.step_seconds >= 1.8 * member.evidence.window_seconds;
            due && (canary.total <= 0.0 || (primary.total <= 0.0 && !(context.canary_only && is_counter)))
        };
        let silent = members.iter().filter(is_silent);
        if silent.clone().count() >= if is_counter { members.len() } else { 1 } {
            let what = if is_counter { format!("events of {}", rule.name) } else { "requests".into() };
            let names = some_of(silent.map(|member| member.name));
            let whose = if context.canary_only {
                "to the canary, and to the primary before the wave"
            } else {
                "on both versions at this step"
            };
            return Some((ComparisonVerdict::NoData, format!("{what} {whose}, in {names}")));
        }
    }
    None
}

/// The verdict when no check is suspect. `counted` is the seconds of this step that every cluster has counted.
fn verdict_without_suspect(
    context: &Context,
    rules: &[Rule],
    timing: Timing,
    comparison: &Comparison,
    members: &[Member],
    counted: f64,
) -> (ComparisonVerdict, Option<String>) {
    let is_not_worse = |at: usize| {
        let passes = |track: &Track| verdict_of(track) == ComparisonVerdict::NotWorse;
        let lacks_edge = |member: &Member| match (rules[at].subject, member.evidence.usual) {
            (Subject::Above(edge), Some(usual)) => usual.edges[edge].millis <= 0.0,
            _ => false,
        };
        passes(&comparison.pooled[at]) || members.iter().all(|one| passes(&one.evidence.tracks[at]) || lacks_edge(one))
    };
    let undecided = some_of((0..rules.len()).filter(|&at| !is_not_worse(at)).map(|at| rules[at].name));
    let needed = if undecided.is_empty() { (timing.confirm / 2.0).max(2.0 * timing.window) } else { timing.confirm };
    // Evidence accumulates slowly where a difference must last longer than the primaries' own long bursts.
    let suspected =
        members.iter().filter(|one| one.evidence.tracks.iter().any(|track| max_log_e(track.worse) >= SUSPECT / 3.0));
    let confirm_in_cluster = suspected
        .map(|one| Timing::of_cluster(context, comparison, one.evidence).confirm_in_cluster)
        .fold(0.0, f64::max);
    let needed = if confirm_in_cluster > 3.0 * timing.confirm { confirm_in_cluster / 2.0 } else { needed };
    let left = needed - counted;
    if left > 0.1 * timing.window || timing.window <= 0.0 {
        let why = match (timing.window > 0.0, undecided.is_empty()) {
            (false, _) => "the first samples".into(),
            (_, true) => format!("{:.0} s more at this step", left.ceil()),
            (_, false) => {
                format!("{:.0} s more, or less with more requests; there is no regression so far", left.ceil())
            }
        };
        return (ComparisonVerdict::Gathering, Some(why));
    }
    let least = f64::from(context.compare.min_requests.unwrap_or(100));
    let served = comparison.requests;
    if context.last_step && served < least {
        return (
            ComparisonVerdict::Starved,
            Some(format!("{least} requests to the canary (compare.minRequests); it has had {served:.0}")),
        );
    }
    (if undecided.is_empty() { ComparisonVerdict::NotWorse } else { ComparisonVerdict::Unproven }, None)
}
