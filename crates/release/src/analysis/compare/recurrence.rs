//! Detects intermittent faults. Such a fault never lasts long enough to be confirmed, so this tests whether the canary
//! has more bursts of it than the primary.

use jiff::Timestamp;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::{
    Context, History, Member, Pair, Tally, Timing, Window,
    bursts::{self, Moment, Observation},
    explain,
    rules::{Rule, Subject},
};
use tidegate_api::{Comparison, Evidence, SpellCount};

/// With fewer requests to the canary in a window, a burst can't be distinguished from a low, steady error rate.
const MIN_REQUESTS: f64 = 10.0;

/// The canary may have bursts this many times as often as the primary.
const MARGIN: f64 = 1.5;

/// The p-value at which the canary's number of bursts fails the release.
const P_FAIL: f64 = 1.0 / 150.0;

/// The p-value at which the step waits to see whether there is another burst.
const P_WAIT: f64 = 1.0 / 3.0;

/// How long a step waits after such a burst, in multiples of `confirmSeconds`. The last step waits longer.
const WATCH: f64 = 2.5;
const LAST_WATCH: f64 = 10.0;

/// The longest that bursts can extend a step, in multiples of `confirmSeconds`.
const LONGEST_WATCH: f64 = 15.0;

/// Counts the bursts in a primary's history.
pub fn add_history(rules: &[Rule], comparison: &mut Comparison, evidence: &Evidence, history: &History) {
    let Some(usual) = &evidence.usual else { return };
    for rule in rules.iter().filter(|rule| rule.counts_bursts()) {
        let past = bursts::in_history(history, rule, usual);
        let count = comparison.spells.entry(rule.name.into()).or_default();
        count.counts = (Pair::from(count.counts) + Pair { primary: past.spells, ..Pair::default() }).into();
        comparison.burst_seconds = comparison.burst_seconds.max(past.longest_seconds);
        comparison.outage_seconds = comparison.outage_seconds.max(past.longest_outage_seconds);
    }
}

/// Counts the bursts that begin in `window`, which is the next one after the cluster's cursor.
pub fn add_window(
    context: &Context,
    rules: &[Rule],
    timing: Timing,
    comparison: &mut Comparison,
    evidence: &mut Evidence,
    window: &Window,
) {
    let windows_since = |start: Timestamp| evidence.cursor.duration_since(start).as_secs_f64() / timing.window;
    let age = windows_since(evidence.since);
    let latency = rules.iter().zip(&evidence.tracks).find(|(rule, _)| rule.subject == Subject::Latency);
    let latency = latency.map(|(_, track)| track.spells);
    let is_cold = latency.is_some_and(|spells| spells.versions[0].is_spell && spells.versions[0].is_warm_up);
    let moment = if age < 1.5 || (is_cold && age * timing.window < timing.warmup) {
        Moment::WarmUp
    } else if context.step_since.is_none_or(|since| windows_since(since) < 0.5) {
        Moment::StartOfStep
    } else {
        Moment::Other
    };

    let usual = evidence.usual.as_ref();
    let seconds = window.seconds.min(2.0 * timing.window);
    for (rule, track) in rules.iter().zip(&mut evidence.tracks).filter(|(rule, _)| rule.counts_bursts()) {
        let counts = rule.read(window, usual, context.canary_only);
        let seen = bursts::update(&mut track.spells, rule, usual, Observation { counts, seconds, moment });
        if counts.canary.total < MIN_REQUESTS {
            continue;
        }
        let [canary, mut primary] = seen.began.map(|began| Tally { bad: began.into(), total: seconds });
        if context.canary_only {
            primary = Tally::default();
        } else {
            comparison.burst_seconds = comparison.burst_seconds.max(seen.lasted[1]);
            comparison.outage_seconds = comparison.outage_seconds.max(seen.outage_lasted[1]);
        }
        let count = comparison.spells.entry(rule.name.into()).or_default();
        count.counts = (Pair::from(count.counts) + Pair { canary, primary }).into();
        track.spells.count += u32::from(seen.began[0]);
        // If new pods had errors without being slow, that may be a first burst and not a warm-up. It is not counted,
        // but the step waits to see whether it recurs.
        let failed_at_first =
            (1.5..3.5).contains(&age) && track.spells.warms_up && latency.is_some_and(|spells| !spells.warms_up);
        if seen.began[0] || failed_at_first {
            count.latest = count.latest.max(Some(window.end));
        }
    }
}

/// The probability that a canary within the margin would have at least this many of all bursts (a binomial test). It
/// is only called for a canary that has had a burst, so it assumes one even if that was not counted.
fn p_value(count: &SpellCount) -> f64 {
    let Pair { canary, primary } = count.counts.into();
    let share = MARGIN * canary.total / (MARGIN * canary.total + primary.total);
    let own = canary.bad.max(1.0) as u64;
    Binomial::new(share, own + primary.bad as u64).map_or(1.0, |all| all.sf(own - 1))
}

/// Describes the failure if the canary has too many bursts in the check at index `at`. Some cluster must have had two
/// of them, because a single incident can reach every cluster at once.
pub fn failure(rule: &Rule, at: usize, comparison: &Comparison, members: &[Member]) -> Option<String> {
    let count = comparison.spells.get(rule.name).filter(|count| count.counts[0] >= 3.0)?;
    let bursts = |member: &&Member| member.evidence.tracks[at].spells.count;
    let worst = members.iter().max_by_key(bursts).filter(|member| bursts(member) >= 2)?;
    (p_value(count) <= P_FAIL)
        .then(|| format!("{} ({} of them in {})", explain::bursts(rule, count), bursts(&worst), worst.name))
}

/// Whether the step is recent enough to be extended because of bursts.
pub fn may_watch(context: &Context, timing: Timing) -> bool {
    context
        .step_since
        .is_some_and(|since| context.now.duration_since(since).as_secs_f64() < LONGEST_WATCH * timing.confirm)
}

/// What the step must still wait for because of the canary's bursts, if anything.
pub fn wait(
    context: &Context,
    rules: &[Rule],
    timing: Timing,
    comparison: &Comparison,
    members: &[Member],
) -> Option<String> {
    let seconds_since = |start: Timestamp| context.now.duration_since(start).as_secs_f64();
    let at_step = seconds_since(context.step_since?);
    let watch = timing.confirm * if context.last_step { LAST_WATCH } else { WATCH };
    let wait_for_recurrence = |rule: &Rule| {
        let count = comparison.spells.get(rule.name)?;
        let left = watch - seconds_since(count.latest?);
        (left > 0.0 && p_value(count) <= P_WAIT)
            .then(|| format!("{:.0} s more without another burst, after {}", left.ceil(), explain::bursts(rule, count)))
    };
    if may_watch(context, timing)
        && let Some(wait) = rules.iter().find_map(wait_for_recurrence)
    {
        return Some(wait);
    }
    // A promotion does not begin during a burst, even one with too few requests to be counted.
    let may_delay_promotion = context.last_step && at_step < WATCH * timing.confirm;
    if !may_delay_promotion {
        return None;
    }
    members.iter().find_map(|member| {
        let mut tracks = rules.iter().zip(&member.evidence.tracks);
        let (rule, _) = tracks.find(|(rule, track)| !rule.is_latency() && track.spells.versions[0].is_spell)?;
        Some(format!("the end of a burst of {} in {}", rule.name, member.name))
    })
}

/// Whether the primaries have a burst at least once in five times `confirmSeconds`.
pub fn are_common(comparison: &Comparison, timing: Timing) -> bool {
    comparison.spells.values().any(|count| Pair::from(count.counts).primary.rate() * 5.0 * timing.confirm >= 1.0)
}
