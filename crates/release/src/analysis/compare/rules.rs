//! The checks that a `compare` block asks for, and how each reads a window.

use super::{
    Pair, Tally, Timing, Window,
    e_values::{self, Margin},
};
use tidegate_api::{Compare, Usual};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Errors,
    /// The mean duration, which detects changes within a histogram bucket.
    Latency,
    /// The share of requests that are slower than the cluster's first (`slow`) or second (`tail`) histogram edge.
    Above(usize),
    Counter(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    pub name: &'a str,
    pub subject: Subject,
    margin: Margin,
}

/// The fractions of all requests that `slow` and `tail` tolerate on top of the latency margin.
const EDGE_SLACK: [f64; 2] = [0.02, 0.005];

/// An error rate this far above the primary's is an outage, which warm-up does not excuse.
pub const OUTAGE: f64 = 0.25;

fn rate_margin(times: Option<f64>, plus_percent: Option<f64>) -> Margin {
    Margin { ratio: times.unwrap_or(1.5), slack: plus_percent.unwrap_or(0.1) / 100.0 }
}

fn error_margin(compare: &Compare) -> Margin {
    let errors = compare.errors.unwrap_or_default();
    rate_margin(errors.times_primary, errors.plus_percent)
}

pub fn latency_margin(compare: &Compare) -> Margin {
    let latency = compare.latency.unwrap_or_default();
    Margin { ratio: latency.times_primary.unwrap_or(1.3), slack: latency.plus_milliseconds.unwrap_or(2.0) }
}

pub fn all(compare: &Compare) -> Vec<Rule<'_>> {
    let errors = Rule { name: "errors", subject: Subject::Errors, margin: error_margin(compare) };
    let latency = [("latency", Subject::Latency), ("slow", Subject::Above(0)), ("tail", Subject::Above(1))]
        .map(|(name, subject)| Rule { name, subject, margin: latency_margin(compare) });
    let counters = compare.counters.iter().enumerate().map(|(at, counter)| Rule {
        name: &counter.name,
        subject: Subject::Counter(at),
        margin: rate_margin(counter.times_primary, counter.plus_percent),
    });
    let mut rules = Vec::new();
    if compare.judges_errors() {
        rules.push(errors);
    }
    if compare.judges_latency() {
        // The back ends other than Prometheus give no histogram, so they have only the mean.
        let has_histogram = compare.backend().is_none();
        rules.extend(latency.into_iter().filter(|rule| has_histogram || rule.subject == Subject::Latency));
    }
    rules.extend(counters);
    rules
}

impl Rule<'_> {
    pub fn is_latency(&self) -> bool {
        matches!(self.subject, Subject::Latency | Subject::Above(_))
    }

    /// Whether bursts are counted for this check. The share above an edge follows the mean, and is too sensitive to
    /// differences in pod speed.
    pub fn counts_bursts(&self) -> bool {
        !matches!(self.subject, Subject::Above(_))
    }

    /// This check's counts in `window`. With `canary_only` the primary has no traffic, so its earlier rate is used.
    pub fn read(&self, window: &Window, usual: Option<&Usual>, canary_only: bool) -> Pair {
        let (mut pair, past) = match self.subject {
            Subject::Errors => (window.errors, usual.map(|usual| usual.errors)),
            Subject::Latency => (window.millis, usual.map(|usual| usual.millis).filter(|&millis| millis > 0.0)),
            Subject::Above(at) => (window.above[at], usual.map(|usual| usual.edges[at].above)),
            Subject::Counter(at) => (window.counters.get(at).copied().unwrap_or_default(), None),
        };
        if let Some(rate) = past
            && canary_only
        {
            pair.primary = Tally { bad: rate * pair.canary.total, total: pair.canary.total };
        }
        pair
    }

    /// The log e-value of each alternative: first those for "the canary is worse", then those for "it is within the
    /// margin".
    pub fn log_e_values(&self, pair: Pair, usual: Option<&Usual>) -> [[f64; 3]; 2] {
        if pair.canary.total <= 0.0 || pair.primary.total <= 0.0 {
            return Default::default();
        }
        let both = |alternatives: [f64; 3], log_e: &dyn Fn(f64) -> f64| {
            [alternatives.map(log_e), alternatives.map(|alternative| log_e(1.0 / alternative))]
        };
        let Some(margin) = self.margin(usual) else { return Default::default() };
        if self.subject == Subject::Latency {
            let spread = usual.map_or(4.0, |usual| usual.spread);
            return both(e_values::MEAN_ALTERNATIVES, &|alternative| {
                e_values::on_means(pair, margin, spread, alternative)
            });
        }
        both(e_values::COUNT_ALTERNATIVES, &|alternative| e_values::on_counts(pair, margin, alternative))
    }

    /// How much worse the canary may be. For the share above an edge, that depends on the primary's history.
    pub(super) fn margin(&self, usual: Option<&Usual>) -> Option<Margin> {
        let Subject::Above(at) = self.subject else { return Some(self.margin) };
        let edge = usual?.edges[at];
        // Half of what the margin allows is a multiple of the primary's share, which grows in an incident.
        let ratio = (edge.allowed / edge.above.max(1e-9) / 2.0).clamp(1.5, 3.0);
        Some(Margin { ratio, slack: (edge.allowed - ratio * edge.above).max(0.0) + EDGE_SLACK[at] })
    }

    /// By how much the canary is worse: in errors per request, or as a fraction of the primary's mean duration. All
    /// latency checks use the mean, because the share above an edge stays at 1 for much of a warm-up and shows no
    /// trend.
    pub fn excess(&self, pair: Pair, millis: Pair) -> f64 {
        match self.is_latency() {
            true if millis.canary.total > 0.0 && millis.primary.bad > 0.0 => {
                millis.canary.rate() / millis.primary.rate() - 1.0
            }
            true => 0.0,
            false => pair.canary.rate() - pair.primary.rate(),
        }
    }

    /// How many seconds an excess must last to be confirmed. A larger excess is confirmed sooner.
    pub(super) fn confirmation(&self, excess: f64, timing: Timing) -> f64 {
        let seconds = match excess {
            OUTAGE.. if !self.is_latency() => timing.outage,
            0.1.. if !self.is_latency() && timing.confirm_in_cluster <= timing.confirm => timing.confirm / 2.0,
            _ => timing.confirm_in_cluster,
        };
        seconds.max(2.0 * timing.window)
    }

    /// Whether an excess is too large to wait for proof that it is not a warm-up.
    pub fn is_harmful(&self, excess: f64) -> bool {
        excess >= if self.is_latency() { 0.75 } else { 0.02 }
    }
}
