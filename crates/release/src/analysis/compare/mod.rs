//! The `compare` analysis: a sequential test of the canary against the primary, on windows of exact request counts.
//!
//! Each check (errors, latency, and so on) has a margin by which the canary may be worse. Every window adds log
//! e-values ([`e_values`]) to the check's evidence ([`accumulate`]). A check fails when its evidence reaches a
//! threshold and the difference is not shrinking ([`trend`]). Intermittent faults never last long enough for that, so
//! they are detected by counting bursts instead ([`bursts`], [`recurrence`]). [`verdict`] combines the checks.
//!
//! All state is stored in the status, in the [`Comparison`] and each cluster's [`Evidence`]. There, a [`Track`] is the
//! state of one check, a `spell` is a period in which the canary looks worse, and `calm` is the time outside one.
//!
//! E-values are pooled over the clusters of a wave. Counts are not, because clusters with different base rates would
//! lead to Simpson's paradox.

mod accumulate;
mod bursts;
mod calibration;
mod e_values;
mod explain;
mod plot;
mod pod_speed;
mod recurrence;
mod rules;
mod trend;
mod verdict;

use std::ops::Add;

use jiff::{SignedDuration, Timestamp};

use tidegate_api::{Compare, Comparison, Evidence, Track};

use accumulate::Increment;
pub use plot::{PlotInput, PlotPoint, plot};
use rules::Rule;
pub use rules::Subject;
pub use verdict::{Evaluation, Regression};

/// A number of bad events and the number of all events. For durations, their sum in milliseconds and their number.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub bad: f64,
    pub total: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pair {
    pub canary: Tally,
    pub primary: Tally,
}

/// What the canary and the primary counted in the same period.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    pub end: Timestamp,
    pub seconds: f64,
    pub errors: Pair,
    pub millis: Pair,
    /// The requests that were slower than each of the cluster's two histogram edges.
    pub above: [Pair; 2],
    pub counters: Vec<Pair>,
}

/// One window of the primary's metrics from before the release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Past {
    pub seconds: f64,
    pub errors: Tally,
    pub millis: Tally,
}

/// The primary's metrics for the last hour. The histogram covers only the last ten minutes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub windows: Vec<Past>,
    /// Each bucket boundary in milliseconds, in ascending order, with the number of requests above it.
    pub above: Vec<(f64, f64)>,
    /// The number of requests in the histogram.
    pub timed: f64,
    /// The fraction of requests that clients cancelled.
    pub cancelled: f64,
}

/// What one cluster has counted since its cursor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub window_seconds: f64,
    pub windows: Vec<Window>,
    /// The primary's history. It is read until the cluster's evidence has its `usual` values.
    pub history: Option<History>,
    pub queries: Vec<(Subject, String)>,
    /// Describes the series that a check needs and Prometheus lacks, with the remedy.
    pub missing: Option<String>,
    /// Whether nothing was read because the provider's rate limit is reached. `missing` then says so.
    pub rate_limited: bool,
}

/// The counts, or why they could not be read.
pub type Reading = Result<Counts, String>;

/// One cluster of the wave.
pub struct Member<'a> {
    pub name: &'a str,
    pub evidence: &'a mut Evidence,
    /// `None` if it has not answered yet.
    pub reading: Option<&'a Reading>,
}

/// The settings and the state of the release that the test depends on.
pub struct Context<'a> {
    pub compare: &'a Compare,
    /// The number of clusters in the fleet. The allowed false positive rate is divided among them.
    pub fleet: usize,
    /// The number of clusters that have a canary.
    pub wave: usize,
    /// Since when the canaries have had the step's weight without interruption, if they have it.
    pub step_since: Option<Timestamp>,
    /// Promotion is next.
    pub last_step: bool,
    /// The canaries have all the traffic, so the primaries have none to compare with.
    pub canary_only: bool,
    /// How long the step may go without passing.
    pub timeout: SignedDuration,
    pub now: Timestamp,
}

/// The durations that the test uses, in seconds. Their defaults depend on the length of a window.
#[derive(Clone, Copy, Debug)]
struct Timing {
    window: f64,
    /// How long a difference must last to count as a regression (`confirmSeconds`).
    confirm: f64,
    /// The same for a difference in a single cluster. It is longer if the primaries have error bursts of their own.
    confirm_in_cluster: f64,
    /// The same for an outage, which is confirmed sooner.
    outage: f64,
    /// How long new pods may take to warm up (`warmupSeconds`).
    warmup: f64,
}

impl Timing {
    fn new(compare: &Compare, window: f64) -> Timing {
        let confirm = compare.confirm_seconds.map_or((8.0 * window).min(120.0).max(4.0 * window), f64::from);
        let confirm = confirm.max(2.0 * window).max(0.001);
        Timing {
            window,
            confirm,
            confirm_in_cluster: confirm,
            outage: confirm / 4.0,
            warmup: compare.warmup_seconds.map_or(2.5 * confirm, f64::from),
        }
    }

    /// Requires an outage to last longer than the primaries' own outages, but never longer than `confirm`.
    fn with_primary_outages(self, comparison: &Comparison) -> Timing {
        Timing { outage: (5.0 * comparison.outage_seconds).clamp(self.outage, self.confirm), ..self }
    }

    /// Requires a difference in a single cluster to last longer than the primaries' own bursts. The more clusters there
    /// are, the longer the longest burst is likely to be.
    fn of_cluster(context: &Context, comparison: &Comparison, evidence: &Evidence) -> Timing {
        let timing = Timing::new(context.compare, evidence.window_seconds);
        let confirm_in_cluster = comparison.burst_seconds * (5.0 + 2.0 * (context.wave.max(1) as f64).ln());
        let longest = timing.confirm * if recurrence::are_common(comparison, timing) { 5.0 } else { 3.0 };
        Timing {
            confirm_in_cluster: confirm_in_cluster.clamp(timing.confirm, longest),
            ..timing.with_primary_outages(comparison)
        }
    }
}

/// An upper bound on the time that a step needs for a verdict when there is no sign of a regression.
pub fn longest_step(compare: &Compare, window_seconds: f64) -> SignedDuration {
    let judging = SignedDuration::try_from_secs_f64(2.5 * Timing::new(compare, window_seconds).confirm + 60.0);
    judging.unwrap_or_default() + compare.delay()
}

/// The log e-value at which a check fails. By Ville's inequality, a canary within its margins reaches it in 120 windows
/// with a probability of at most 5%. A union bound covers the checks, the three alternatives, the window in which the
/// difference begins, and the clusters with their pooled evidence.
fn threshold(context: &Context, rules: &[Rule]) -> f64 {
    (rules.len().max(1) as f64 * 3.0 * 120.0 * 2.0 * context.fleet.max(1) as f64 / 0.05).ln()
}

/// Adds the clusters' new counts to the evidence and updates the verdict. Returns the regression, if there is one.
pub fn evaluate(context: &Context, comparison: &mut Comparison, members: &mut [Member]) -> Evaluation {
    let rules = rules::all(context.compare);
    prepare(context, &rules, comparison, members);
    let threshold = threshold(context, &rules);
    let mut pool = vec![Increment::default(); rules.len()];
    for Member { name, evidence, reading } in members.iter_mut() {
        let Some(Ok(counts)) = reading else { continue };
        accumulate::add_windows(context, &rules, threshold, comparison, evidence, counts, &mut pool);
        if let Some((_, track)) = rules.iter().zip(&evidence.tracks).find(|(rule, _)| rule.subject == Subject::Latency)
        {
            pod_speed::record(&mut comparison.speeds, name, track.spells.calm.into());
        }
    }
    let window = members.iter().map(|member| member.evidence.window_seconds).fold(0.0, f64::max);
    let timing = Timing::new(context.compare, window).with_primary_outages(comparison);
    for ((rule, track), increment) in rules.iter().zip(&mut comparison.pooled).zip(&pool) {
        accumulate::add(track, rule, increment, threshold, timing);
    }
    comparison.judged_at = Some(context.now);
    comparison.rate_limited = members.iter().any(|one| matches!(one.reading, Some(Ok(counts)) if counts.rate_limited));
    verdict::update(context, &rules, threshold, timing, comparison, members)
}

/// Creates the state of each check, resets it at a new step, and calibrates each cluster from its primary's history.
fn prepare(context: &Context, rules: &[Rule], comparison: &mut Comparison, members: &mut [Member]) {
    let edited = !comparison.checks.iter().map(|check| &check.name).eq(rules.iter().map(|rule| rule.name));
    let new_step = std::mem::replace(&mut comparison.step_since, context.step_since) != context.step_since;
    let reset = |tracks: &mut Vec<Track>| {
        if edited || tracks.len() != rules.len() {
            *tracks = vec![Track::default(); rules.len()];
        }
        // A canary that coped with less traffic may not cope with more.
        if new_step {
            for track in tracks {
                track.fine = Default::default();
                track.counts = Default::default();
            }
        }
    };
    reset(&mut comparison.pooled);
    let latency = rules::latency_margin(context.compare);
    for Member { evidence, reading, .. } in members {
        reset(&mut evidence.tracks);
        if new_step || edited {
            evidence.step_seconds = 0.0;
        }
        let Some(Ok(counts)) = reading else { continue };
        if counts.window_seconds > 0.0 {
            evidence.window_seconds = rounded(counts.window_seconds);
        }
        if let Some(history) = &counts.history
            && evidence.usual.is_none()
        {
            evidence.usual = calibration::calibrate(history, latency, context.compare.judges_latency());
            recurrence::add_history(rules, comparison, evidence, history);
        }
    }
}

/// Rounds to six decimals, so that a value survives serialisation to JSON unchanged.
fn rounded(value: f64) -> f64 {
    if value.is_finite() { (value * 1e6).round() / 1e6 } else { 0.0 }
}

impl Tally {
    pub fn rate(self) -> f64 {
        if self.total > 0.0 { self.bad / self.total } else { 0.0 }
    }
}

impl Pair {
    /// The canary's rate divided by the primary's, if both are above zero.
    fn ratio(self) -> Option<f64> {
        (self.canary.rate() > 0.0 && self.primary.rate() > 0.0).then(|| self.canary.rate() / self.primary.rate())
    }
}

impl Add for Tally {
    type Output = Tally;

    fn add(self, other: Tally) -> Tally {
        Tally { bad: self.bad + other.bad, total: self.total + other.total }
    }
}

impl Add for Pair {
    type Output = Pair;

    fn add(self, other: Pair) -> Pair {
        Pair { canary: self.canary + other.canary, primary: self.primary + other.primary }
    }
}

impl From<[f64; 4]> for Pair {
    fn from([bad, total, their_bad, their_total]: [f64; 4]) -> Pair {
        Pair { canary: Tally { bad, total }, primary: Tally { bad: their_bad, total: their_total } }
    }
}

impl From<Pair> for [f64; 4] {
    fn from(Pair { canary, primary }: Pair) -> [f64; 4] {
        [canary.bad, canary.total, primary.bad, primary.total].map(rounded)
    }
}
