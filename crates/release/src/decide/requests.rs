//! The measurements that a decision asks for, and their results.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::analysis::compare::Reading;
use tidegate_api::{Check, Metric, OnNoData, RolloutPolicy, Usual, Weight};

/// A request for one round of checks.
#[derive(Clone, Debug, PartialEq)]
pub struct AnalysisRequest {
    /// When the round is due. This also identifies it.
    pub due: Timestamp,
    pub clusters: Vec<String>,
    /// For each cluster, the weight of the step whose metrics run there.
    pub weights: BTreeMap<String, Weight>,
    /// The current step's weight, until every cluster has it.
    pub unreached: Option<Weight>,
    /// The time between rounds.
    pub interval: SignedDuration,
    /// Before this, the release had no traffic.
    pub traffic_since: Timestamp,
    /// Since when every canary of this wave has had traffic.
    pub wave_since: Timestamp,
    /// When the canaries first had this step's weight. Requests since then add up, if the interval has too few.
    pub reached_at: Timestamp,
    /// Requests before this say nothing about the current step.
    pub step_since: Timestamp,
    /// Until this time, an earlier release's canary may have had traffic.
    pub earlier_until: Option<Timestamp>,
}

impl AnalysisRequest {
    /// The metrics to measure in `cluster`.
    pub fn metrics(&self, policy: &RolloutPolicy, cluster: &str) -> Vec<Metric> {
        let Some(&weight) = self.weights.get(cluster) else { return policy.metrics().to_vec() };
        let previous = policy.step_before(weight).map(|step| step.share.weight);
        let mut metrics = Vec::from_iter(policy.metrics().iter().filter(|one| one.weights().contains(weight)).cloned());
        // Delays are counted from the wave's first traffic, but a metric that starts at this step counts from here.
        let since = if self.unreached == Some(weight) { self.due } else { self.reached_at };
        let earlier_steps = since.duration_since(self.wave_since).as_secs().try_into().unwrap_or(0);
        for metric in metrics.iter_mut().filter(|one| previous.is_some_and(|weight| !one.weights().contains(weight))) {
            // `onNoData` must also wait until this step has had time to give data, and a window must not reach into the
            // steps before it.
            let delay = metric.initial_delay_seconds.unwrap_or(0);
            let reaches_back = !metric.delay().is_zero() || metric.interval() > self.interval;
            if delay > 0 || reaches_back || metric.on_no_data.unwrap_or_default() != OnNoData::Wait {
                metric.initial_delay_seconds = Some(delay.saturating_add(earlier_steps));
            }
        }
        metrics
    }
}

/// A round of checks, with the results that have arrived so far.
#[derive(Clone, Debug, PartialEq)]
pub struct AnalysisRun {
    pub request: AnalysisRequest,
    pub started_at: Timestamp,
    pub results: BTreeMap<String, Vec<Check>>,
}

/// A request to read the counters of a wave.
#[derive(Clone, Debug, PartialEq)]
pub struct SampleRequest {
    /// When the reading is due. This also identifies it.
    pub due: Timestamp,
    /// The shortest that a window may be. A window is always a whole number of scrapes.
    pub shortest: SignedDuration,
    /// The primaries have no traffic, so their samples need not be waited for.
    pub alone: bool,
    pub clusters: Vec<Cursor>,
}

/// How far one cluster's counters have been read.
#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub cluster: String,
    /// Its canary had no traffic before this.
    pub since: Timestamp,
    pub at: Timestamp,
    /// 0 until it is known.
    pub window_seconds: f64,
    pub usual: Option<Usual>,
}

/// A reading of the counters, with the results that have arrived so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    pub due: Timestamp,
    /// The number of clusters that were asked.
    pub asked: usize,
    pub readings: BTreeMap<String, Reading>,
}
