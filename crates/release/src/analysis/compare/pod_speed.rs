//! Estimates how much pods differ in speed by chance. Nodes differ, so among many clusters some canary is slower than
//! its primary whatever version it runs. The other clusters show how large that effect is.

use std::collections::BTreeMap;

use super::{Pair, rounded};

/// The most clusters that are remembered.
const CLUSTERS: usize = 30;

/// With fewer requests to either version, their ratio is mostly noise.
const MIN_REQUESTS: f64 = 200.0;

/// Records the ratio of the canary's mean duration to the primary's in one cluster. `calm` leaves out bursts.
pub fn record(speeds: &mut BTreeMap<String, f64>, cluster: &str, calm: Pair) {
    let has_room = speeds.len() < CLUSTERS || speeds.contains_key(cluster);
    let has_enough_requests = calm.canary.total.min(calm.primary.total) >= MIN_REQUESTS;
    if has_room
        && has_enough_requests
        && let Some(ratio) = calm.ratio()
    {
        speeds.insert(cluster.into(), rounded(ratio));
    }
}

/// Whether pod variation could explain that the canary in `cluster` takes `ratio` times as long as its primary. It
/// cannot if `ratio` exceeds the square of `margin`, if the other clusters vary little, or if their canaries are slow
/// too.
pub fn could_explain(speeds: &BTreeMap<String, f64>, cluster: &str, ratio: f64, margin: f64) -> bool {
    let others = Vec::from_iter(speeds.iter().filter(|(name, _)| *name != cluster).map(|(_, ratio)| ratio.ln()));
    let count = others.len() as f64;
    let mean = others.iter().sum::<f64>() / count;
    if count < 2.0 || mean > 0.75 * margin.ln() {
        return false;
    }
    let deviation = (others.iter().map(|one| (one - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    // Allow three standard deviations, and more if the estimate comes from only a few clusters.
    let by_chance = ((3.0 + 9.0 / (count - 1.0)) * deviation).exp().min(margin * margin);
    by_chance > margin && ratio <= by_chance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uneven_pods_elsewhere_explain_a_slow_canary_and_only_so_far() {
        let speeds = |ratios: &[f64]| (0..).map(|at| format!("c{at}")).zip(ratios.iter().copied()).collect();
        let (even, uneven) = (speeds(&[1.02, 0.97, 1.0, 1.03]), speeds(&[1.15, 0.88, 1.0, 1.2]));
        let cases = [
            (&even, 1.5, false),
            (&uneven, 1.5, true),
            (&uneven, 1.8, false),
            (&speeds(&[1.1]), 1.5, false),
            (&speeds(&[1.5, 1.3]), 1.5, false),
        ];
        for (speeds, ratio, expected) in cases {
            assert_eq!(could_explain(speeds, "slow", ratio, 1.3), expected, "{speeds:?} {ratio}");
        }
    }
}
