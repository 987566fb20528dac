//! Formats the results of the comparison for the status and for events.

use std::sync::LazyLock;

use statrs::distribution::{ContinuousCDF, Normal};

use super::{
    Pair, Tally,
    rules::{Rule, Subject},
    trend, verdict,
};
use tidegate_api::{ComparisonVerdict, Observed, SpellCount, Track, Usual};

/// The half-width of a 95% confidence interval, in standard errors.
static Z_95: LazyLock<f64> = LazyLock::new(|| Normal::standard().inverse_cdf(0.975));

/// Describes one check, as in "errors 2.9% against 0.1% on the primary (4,112 requests, eu-1); 95% interval 2.4% to
/// 3.5%".
pub fn check(rule: &Rule, track: &Track, usual: Option<&Usual>, place: &str) -> String {
    let Pair { canary, primary } = match &track.spell {
        Some(spell) if verdict::verdict_of(track) == ComparisonVerdict::Suspect => spell.counts.into(),
        _ => track.counts.into(),
    };
    let what = match (rule.subject, usual) {
        (Subject::Latency, _) => "mean latency".into(),
        (Subject::Above(at), Some(usual)) if usual.edges[at].millis > 0.0 => {
            format!("requests over {} ms", usual.edges[at].millis)
        }
        (Subject::Above(at), _) => ["slow requests", "very slow requests"][at].into(),
        _ => rule.name.to_owned(),
    };
    let events = if matches!(rule.subject, Subject::Counter(_)) { "events" } else { "requests" };
    if canary.total <= 0.0 {
        return format!("{what}: no {events} counted at this step");
    }
    let (scale, unit, [low, high]) = match rule.subject {
        Subject::Latency => (1.0, " ms", mean_interval(canary, usual.map_or(1.0, |usual| usual.spread))),
        _ => (100.0, "%", wilson(canary)),
    };
    let [own, other, low, high] = [canary.rate(), primary.rate(), low, high].map(|value| two_digits(value * scale));
    let count = thousands(canary.total);
    format!(
        "{what} {own}{unit} against {other}{unit} on the primary ({count} {events}, {place}); 95% interval \
         {low}{unit} to {high}{unit}"
    )
}

/// Describes a count of bursts, as in "4 bursts of errors in 12 minutes on the canary, against 0 in 72 minutes on
/// the primary". The minutes of all clusters are added up.
pub fn bursts(rule: &Rule, count: &SpellCount) -> String {
    let Pair { canary, primary } = count.counts.into();
    let what = if rule.is_latency() { "slow requests" } else { rule.name };
    let [own, other] = [canary, primary].map(|tally| two_digits(tally.total / 60.0));
    let bursts = match canary.bad as u64 {
        0 => return format!("{what} at the canary's first traffic"),
        1 => "1 burst".into(),
        count => format!("{count} bursts"),
    };
    format!(
        "{bursts} of {what} in {own} minutes on the canary, against {} in {other} minutes on the primary",
        primary.bad
    )
}

/// What a step is waiting for while one of its checks is `Suspect`.
pub fn suspected_regression(check: &Observed, track: &Track) -> String {
    let fading = track.spell.as_ref().is_some_and(|spell| trend::of(spell).is_fading());
    let what = if fading { "the canary to finish recovering" } else { "more data on a possible regression" };
    format!("{what}: {}", check.message)
}

/// The 95% Wilson score interval of a proportion.
fn wilson(tally: Tally) -> [f64; 2] {
    let rate = tally.rate().min(1.0);
    let correction = Z_95.powi(2) / tally.total;
    let half = (correction * rate * (1.0 - rate) + correction * correction / 4.0).sqrt();
    [-half, half].map(|side| ((rate + correction / 2.0 + side) / (1.0 + correction)).clamp(0.0, 1.0))
}

fn mean_interval(tally: Tally, spread: f64) -> [f64; 2] {
    let half = *Z_95 * (spread / tally.total).sqrt();
    [-half, half].map(|side| tally.rate() * side.exp())
}

/// Rounds to two significant digits, or to a whole number if that has more.
fn two_digits(value: f64) -> f64 {
    let scale = [1.0, 10.0, 100.0, 1e3].into_iter().find(|scale| value * scale >= 10.0).unwrap_or(1e4);
    (value * scale).round() / scale
}

fn thousands(count: f64) -> String {
    let mut digits = (count.round() as u64).to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

#[cfg(test)]
mod tests {
    use super::{super::rules, *};
    use tidegate_api::Compare;

    #[test]
    fn a_verdict_gives_both_rates_the_requests_the_place_and_an_interval() {
        let counted = Track { counts: [119.0, 4112.0, 37.0, 37_000.0], ..Track::default() };
        assert_eq!(
            check(&rules::all(&Compare::default())[0], &counted, None, "eu-1"),
            "errors 2.9% against 0.1% on the primary (4,112 requests, eu-1); 95% interval 2.4% to 3.5%"
        );
        assert_eq!([12.0, 999.0, 1000.0, 1_234_567.0].map(thousands), ["12", "999", "1,000", "1,234,567"]);
    }
}
