//! Detects bursts: periods in which one version in a cluster is clearly worse than the other. This is a CUSUM test,
//! applied to both versions in the same way so that their numbers of bursts can be compared. The status calls a
//! burst a `spell`.

use super::{
    History, Pair, Past, Tally,
    e_values::{self, Margin},
    rounded,
    rules::{OUTAGE, Rule, Subject},
};
use tidegate_api::{Burst, Spells, Usual};

/// The log likelihood ratio at which a burst begins. The same amount of opposite evidence ends it.
const BURST_THRESHOLD: f64 = 5.0;

/// The test assumes that an error burst has this many times the errors that the margin allows.
const MORE_ERRORS: f64 = 6.0;

/// The test assumes that a latency burst is this many times slower than normal.
const SLOWER: f64 = 1.6;

/// One window of one check.
#[derive(Clone, Copy)]
pub struct Observation {
    pub counts: Pair,
    pub seconds: f64,
    pub moment: Moment,
}

/// When a window occurred. New pods are often slow at first, so a burst that begins with them may be a warm-up.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// The canary has just got its first traffic, or is still slow from then.
    WarmUp,
    /// The weight has just risen, which adds new pods.
    StartOfStep,
    Other,
}

/// What one window showed. Each array has the canary's value and then the primary's. Warm-ups are left out.
#[derive(Default)]
pub struct WindowResult {
    pub began: [bool; 2],
    /// How long the burst has lasted, if this window belongs to one.
    pub lasted: [f64; 2],
    /// The same, if the window's error rate is close to that of an outage.
    pub outage_lasted: [f64; 2],
}

/// The log likelihood ratio that one version is in a burst. `own` is 0 for the canary and 1 for the primary.
fn evidence(rule: &Rule, usual: Option<&Usual>, counts: Pair, calm: Pair, own: usize) -> f64 {
    let oriented = |pair: Pair| if own == 0 { pair } else { Pair { canary: pair.primary, primary: pair.canary } };
    let Pair { canary: own, primary: other } = oriented(counts);
    let has_requests = own.total > 0.0 && other.total > 0.0;
    if !has_requests {
        return 0.0;
    }
    let Some(margin) = rule.margin(usual) else { return 0.0 };
    if rule.subject == Subject::Latency {
        // Pods differ in speed, so a burst is a change from the two versions' normal ratio. The evidence becomes
        // positive halfway to `SLOWER`, and that point must not lie within the margin.
        let ratio = oriented(calm).ratio().unwrap_or(1.0).max(margin.ratio / SLOWER.sqrt());
        let spread = usual.map_or(4.0, |usual| usual.spread);
        return e_values::on_means(oriented(counts), Margin { ratio, ..margin }, spread, SLOWER);
    }
    let (calm_rate, dispersion) = match usual {
        Some(usual) if rule.subject == Subject::Errors => (usual.calm_errors, usual.dispersion.max(1.0)),
        _ => (calm.primary.rate(), 1.0),
    };
    let allowed = own.total * (margin.ratio * other.rate().max(calm_rate) + margin.slack);
    (own.bad * MORE_ERRORS.ln() - allowed * (MORE_ERRORS - 1.0)) / dispersion
}

/// Updates both versions' bursts with one window.
pub fn update(spells: &mut Spells, rule: &Rule, usual: Option<&Usual>, window: Observation) -> WindowResult {
    let calm = Pair::from(spells.calm);
    let mut seen = WindowResult::default();
    for (own, burst) in spells.versions.iter_mut().enumerate() {
        let evidence = evidence(rule, usual, window.counts, calm, own);
        if burst.evidence <= 0.0 {
            burst.is_warm_up =
                window.moment == Moment::WarmUp || (window.moment == Moment::StartOfStep && spells.warms_up);
        }
        burst.evidence = rounded((burst.evidence + evidence).clamp(0.0, BURST_THRESHOLD));
        burst.seconds = rounded(burst.seconds + window.seconds);
        if burst.evidence <= 0.0 {
            *burst = Burst::default();
        } else if burst.evidence >= BURST_THRESHOLD && !burst.is_spell {
            burst.is_spell = true;
            seen.began[own] = !burst.is_warm_up;
            spells.warms_up |= burst.is_warm_up && own == 0;
        }
        if burst.is_spell && !burst.is_warm_up && evidence > 0.0 {
            seen.lasted[own] = burst.seconds;
            let counts = if own == 0 { window.counts.canary } else { window.counts.primary };
            if !rule.is_latency() && counts.rate() >= 0.75 * OUTAGE {
                seen.outage_lasted[own] = burst.seconds;
            }
        }
    }
    // The normal error rate is already known from the primary's history.
    if rule.subject != Subject::Errors && spells.versions.iter().all(|burst| !burst.is_spell) {
        spells.calm = (calm + window.counts).into();
    }
    seen
}

/// The bursts in a primary's history.
#[derive(Debug, Default, PartialEq)]
pub struct HistoryResult {
    /// The number of bursts, and the number of seconds observed.
    pub spells: Tally,
    pub longest_seconds: f64,
    pub longest_outage_seconds: f64,
}

/// Compares the two halves of the history as if they were two versions, so that a burst is detected with the same
/// sensitivity as during a release.
pub fn in_history(history: &History, rule: &Rule, usual: &Usual) -> HistoryResult {
    let pick = match rule.subject {
        Subject::Errors => |past: &Past| past.errors,
        Subject::Latency => |past: &Past| past.millis,
        Subject::Above(_) | Subject::Counter(_) => return HistoryResult::default(),
    };
    let (earlier, later) = history.windows.split_at(history.windows.len() / 2);
    let mut spells = Spells::default();
    let mut record = HistoryResult::default();
    for (at, (one, other)) in earlier.iter().zip(later).enumerate() {
        let counts = Pair { canary: pick(one), primary: pick(other) };
        let seconds = one.seconds.min(other.seconds);
        // If the halves differ from their first window on, the load has changed. That is not a burst.
        let moment = if at == 0 { Moment::WarmUp } else { Moment::Other };
        let seen = update(&mut spells, rule, Some(usual), Observation { counts, seconds, moment });
        let began = seen.began.into_iter().map(f64::from).sum();
        record.spells = record.spells + Tally { bad: began, total: 2.0 * seconds };
        record.longest_seconds = seen.lasted.into_iter().fold(record.longest_seconds, f64::max);
        record.longest_outage_seconds = seen.outage_lasted.into_iter().fold(record.longest_outage_seconds, f64::max);
    }
    record
}

#[cfg(test)]
mod tests {
    use super::{super::rules, *};
    use tidegate_api::Compare;

    fn errors(bad: f64) -> Tally {
        Tally { bad, total: 1000.0 }
    }

    /// The indexes of the windows in which a counted burst of the canary begins.
    fn counted(windows: &[(f64, Moment)]) -> Vec<usize> {
        let compare = Compare::default();
        let mut spells = Spells::default();
        let mut begins = |&(bad, moment): &(f64, Moment)| {
            let counts = Pair { canary: errors(bad), primary: errors(1.0) };
            update(&mut spells, &rules::all(&compare)[0], None, Observation { counts, seconds: 15.0, moment }).began[0]
        };
        (0..windows.len()).filter(|&at| begins(&windows[at])).collect()
    }

    #[test]
    fn new_pods_explain_a_burst_at_the_start_of_a_step_only_if_the_first_ones_had_one() {
        let after = |first: f64| {
            let calm = (1.0, Moment::Other);
            counted(&[(first, Moment::WarmUp), calm, (30.0, Moment::StartOfStep), calm, (30.0, Moment::Other)])
        };
        assert_eq!([after(30.0), after(1.0)], [vec![4], vec![2, 4]]);
    }

    #[test]
    fn the_history_gives_the_number_of_bursts_and_the_longest() {
        let bad = [1.0, 30.0, 0.0, 2.0, 1.0, 0.0, 1.0, 1.0, 25.0, 31.0, 28.0, 1.0];
        let windows = bad.map(|bad| Past { seconds: 15.0, errors: errors(bad), millis: Tally::default() }).into();
        let history = History { windows, ..History::default() };
        let record = in_history(&history, &rules::all(&Compare::default())[0], &Usual::default());
        assert_eq!(
            record,
            HistoryResult {
                spells: Tally { bad: 2.0, total: 180.0 },
                longest_seconds: 45.0,
                ..HistoryResult::default()
            }
        );
    }
}
