//! Calibrates the test from the primary's recent history: its normal rates, and the histogram edges for `slow` and
//! `tail`.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{History, Tally, e_values::Margin, rounded};
use tidegate_api::{Edge, Usual};

/// The normal rates are taken from this many seconds of history.
const RECENT_SECONDS: f64 = 600.0;

/// With fewer requests than this, calibration is tried again at the next reading.
const MIN_REQUESTS: f64 = 30.0;

/// The largest fraction of requests that the margin may allow above the edge for `slow`, and for `tail`.
const FRACTIONS: [f64; 2] = [0.4, 0.04];

/// Returns `None` if the history has too few requests.
pub fn calibrate(history: &History, latency: Margin, needs_durations: bool) -> Option<Usual> {
    let mut errors = Tally::default();
    let mut millis = Tally::default();
    let mut seconds = 0.0;
    for window in history.windows.iter().rev() {
        if seconds >= RECENT_SECONDS {
            break;
        }
        errors = errors + window.errors;
        millis = millis + window.millis;
        seconds += window.seconds;
    }
    if errors.total < MIN_REQUESTS || (needs_durations && millis.total < MIN_REQUESTS) {
        return None;
    }
    let mut usual =
        Usual { errors: rounded(errors.rate()), millis: rounded(millis.rate()), spread: 1.0, ..Usual::default() };
    usual.cancelled = rounded(history.cancelled);
    [usual.calm_errors, usual.dispersion] = outside_bursts(history).map(rounded);
    if history.timed < MIN_REQUESTS {
        usual.spread = rounded(spread_between_windows(history).max(1.0));
        return Some(usual);
    }
    usual.spread = rounded(spread(history).max(1.0));
    let edges = history.above.iter().map(|&(millis, above)| Edge {
        millis,
        above: rounded(above / history.timed),
        allowed: rounded(share_above(history, (millis - latency.slack) / latency.ratio)),
    });
    usual.edges = FRACTIONS.map(|fraction| edges.clone().find(|edge| edge.allowed <= fraction).unwrap_or_default());
    Some(usual)
}

/// The error rate outside bursts, and the dispersion (variance divided by mean) of the error count.
fn outside_bursts(history: &History) -> [f64; 2] {
    let mut all =
        Vec::from_iter(history.windows.iter().map(|window| window.errors).filter(|errors| errors.total > 0.0));
    all.sort_by(|one, other| one.rate().total_cmp(&other.rate()));
    let median = all.get(all.len() / 2).map_or(0.0, |errors| errors.rate());
    // A few requests that fail together are not yet a burst.
    all.retain(|errors| errors.bad <= 4.0 * median * errors.total + 12.0);
    let rate = all.iter().fold(Tally::default(), |sum, one| sum + *one).rate();
    // The margin already allows for a rate that varies by a third.
    let mut squares = 0.0;
    let mut expected = 0.0;
    for errors in all {
        let mean = rate * errors.total;
        squares = squares + (errors.bad - mean).powi(2) - (mean / 3.0).powi(2);
        expected += mean;
    }
    [rate, if expected > 0.0 { (squares / expected).max(1.0) } else { 1.0 }]
}

/// The fraction of requests that took longer than `millis`, interpolated with a log-normal curve between the bucket
/// boundaries on either side. If most requests are in one bucket the curve is steep, so a small slowdown can move many
/// of them across a boundary.
fn share_above(history: &History, millis: f64) -> f64 {
    let at = history.above.partition_point(|&(edge, _)| edge < millis);
    let (Some(&lower), Some(&upper)) = (history.above.get(at.wrapping_sub(1)), history.above.get(at)) else {
        return 1.0;
    };
    let normal = Normal::standard();
    let score = |above: f64| normal.inverse_cdf((above.clamp(0.0, history.timed) + 0.5) / (history.timed + 1.0));
    let position = (millis / lower.0).ln() / (upper.0 / lower.0).ln();
    // If one bucket has nearly all the requests, they may lie just under its upper boundary.
    let position = if lower.1 - upper.1 > 0.75 * history.timed { 0.0 } else { position };
    normal.cdf(score(lower.1) + position * (score(upper.1) - score(lower.1)))
}

/// Without a histogram, the durations' squared coefficient of variation follows from how much the mean changes from one
/// window to the next. The median leaves bursts out.
fn spread_between_windows(history: &History) -> f64 {
    /// The median of a squared standard normal variable.
    const MEDIAN: f64 = 0.455;
    let timed = Vec::from_iter(history.windows.iter().map(|window| window.millis).filter(|millis| millis.bad > 0.0));
    let estimate = |pair: &[Tally]| {
        let change = (pair[0].rate() - pair[1].rate()) / (pair[0] + pair[1]).rate();
        change.powi(2) / (1.0 / pair[0].total + 1.0 / pair[1].total) / MEDIAN
    };
    let mut estimates = Vec::from_iter(timed.windows(2).map(estimate));
    estimates.sort_by(f64::total_cmp);
    estimates.get(estimates.len() / 2).copied().unwrap_or(0.0)
}

/// The squared coefficient of variation of the durations, with each request at the middle of its bucket.
fn spread(history: &History) -> f64 {
    let last = history.above.last().map_or(0.0, |&(edge, _)| edge);
    let mut lower = (0.0, history.timed);
    let mut sum = 0.0;
    let mut squares = 0.0;
    for upper in history.above.iter().copied().chain([(last * 3.0, 0.0)]) {
        let middle = (lower.0 + upper.0) / 2.0;
        let count = (lower.1 - upper.1).max(0.0);
        sum += count * middle;
        squares += count * middle * middle;
        lower = upper;
    }
    if sum > 0.0 { squares * history.timed / (sum * sum) - 1.0 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::{super::Past, *};

    const LATENCY: Margin = Margin { ratio: 1.3, slack: 0.0 };

    fn history(errors: &[f64], above: &[(f64, f64)]) -> History {
        let past = |&bad: &f64| Past {
            seconds: 15.0,
            errors: Tally { bad, total: 1000.0 },
            millis: Tally { bad: 50_000.0, total: 1000.0 },
        };
        History { windows: errors.iter().map(past).collect(), above: above.into(), timed: 10_000.0, cancelled: 0.0 }
    }

    #[test]
    fn an_edge_that_a_tolerable_slowdown_would_cross_is_not_chosen() {
        let edges = |above: &[(f64, f64)]| {
            calibrate(&history(&[1.0], above), LATENCY, true).unwrap().edges.map(|edge| edge.millis)
        };
        assert_eq!(
            edges(&[(25.0, 7800.0), (50.0, 3500.0), (100.0, 620.0), (250.0, 10.0), (500.0, 0.0)]),
            [100.0, 250.0]
        );
        for over in [0.0, 1100.0] {
            assert_eq!(edges(&[(50.0, 10_000.0), (100.0, over), (250.0, 0.0), (500.0, 0.0)]), [250.0, 250.0]);
        }
    }
}
