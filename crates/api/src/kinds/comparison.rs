//! The state of the comparison of canary and primary. The comparison keeps no other state.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::is_default;

/// The comparison in the wave that is running, or that ran last.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// The result so far. Only `NotWorse` and `Unproven` let a step pass.
    pub verdict: ComparisonVerdict,
    /// What an undecided step is waiting for.
    pub waiting_for: Option<String>,
    /// Whether the step is waiting to see if a burst of errors or slowness comes back, or outlasts those of the
    /// primaries. That time doesn't count toward the timeout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watching: bool,
    /// Whether the last reading was not made because the provider's rate limit is reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limited: bool,
    /// Each check, with its figures from the cluster or wave where it looks worst.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Observed>,
    /// When the verdict was last updated.
    pub judged_at: Option<Timestamp>,
    /// When the counters are next read.
    pub read_at: Option<Timestamp>,
    /// Since when the canaries have had the weight that the verdict is about.
    pub step_since: Option<Timestamp>,
    /// The requests that the wave's canaries have served.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: f64,
    /// The longest burst of errors or slowness that a primary had while its canary had none, in seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub burst_seconds: f64,
    /// The longest such burst in which the primary failed about a quarter of its requests or more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outage_seconds: f64,
    /// The evidence of all the wave's clusters together, in the order of `checks`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pooled: Vec<Track>,
    /// For each check, the bursts of errors or slowness that each version has had in all the waves so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spells: BTreeMap<String, SpellCount>,
    /// For some clusters of the waves so far, the canary's mean duration divided by the primary's, leaving out bursts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub speeds: BTreeMap<String, f64>,
}

/// How many bursts of errors or slowness each version has had.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpellCount {
    /// The number of the canaries' bursts and the seconds for which they were watched, then the same for the primaries,
    /// including their history.
    pub counts: [f64; 4],
    /// When a canary's latest burst began.
    pub latest: Option<Timestamp>,
}

/// The result of a comparison. `Gathering` has too little data yet. `Suspect` has some evidence of a regression.
/// `Starved` has too few requests for a promotion. `Unproven` found no regression in the time allowed, but could not
/// rule one out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ComparisonVerdict {
    #[default]
    Gathering,
    NoData,
    Error,
    Starved,
    Suspect,
    Worse,
    NotWorse,
    Unproven,
}

impl ComparisonVerdict {
    pub fn passes(self) -> bool {
        matches!(self, ComparisonVerdict::NotWorse | ComparisonVerdict::Unproven)
    }
}

/// The result of one check, for people to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    /// `errors`, `latency`, `slow`, `tail`, or a counter's name.
    pub name: String,
    /// The result of this check.
    pub verdict: ComparisonVerdict,
    /// Both versions' values, and the canary's 95% interval.
    #[serde(default)]
    pub message: String,
    /// The query for the canary's series. The primary's differs only in the name of the version.
    #[serde(default)]
    pub query: String,
}

/// The comparison in one cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// When the canary first had traffic.
    pub since: Timestamp,
    /// Samples up to this time are counted.
    pub cursor: Timestamp,
    /// The length of a window, which follows the scrape interval; 0 until that is known.
    #[serde(default)]
    pub window_seconds: f64,
    /// How many seconds of this step have been counted.
    #[serde(default)]
    pub step_seconds: f64,
    /// How the primary behaved before the canary had traffic.
    pub usual: Option<Usual>,
    /// The evidence on each of the release's `comparison.checks`.
    #[serde(default)]
    pub tracks: Vec<Track>,
}

/// How a primary behaved before the canary had traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usual {
    /// The fraction of requests that failed.
    pub errors: f64,
    /// The fraction that failed over the last hour, leaving out bursts.
    #[serde(default)]
    pub calm_errors: f64,
    /// How much more its errors vary than independent ones would, as when requests fail together.
    #[serde(default)]
    pub dispersion: f64,
    /// The fraction that clients cancelled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled: f64,
    /// The mean duration, in milliseconds.
    pub millis: f64,
    /// The variance of durations, divided by the square of their mean.
    pub spread: f64,
    /// The histogram's bucket bounds that the checks `slow` and `tail` use.
    pub edges: [Edge; 2],
}

/// The upper bound of a histogram's bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edge {
    /// The bound; 0 if the histogram has none that fits.
    pub millis: f64,
    /// The fraction of the primary's requests above it.
    pub above: f64,
    /// The fraction that a canary on the latency margin would have above it.
    pub allowed: f64,
}

/// The evidence on one check. The check is a sequential test, and its evidence is the logarithms of three e-values.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Track {
    /// The logarithms of three e-values for the canary being beyond the margin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worse: [f64; 3],
    /// The logarithms of three e-values for the canary being within the margin at this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fine: [f64; 3],
    /// At this step: the canary's bad events and all its events, then the primary's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: [f64; 4],
    /// Set while the canary looks worse.
    pub spell: Option<Spell>,
    /// The state that is needed to count bursts of errors or slowness in one cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spells: Spells,
}

/// The bursts that one check has seen in one cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spells {
    /// How many bursts the canary has had.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u32,
    /// The same four numbers as `counts`, over all the time in which neither version had a burst. The check `errors`
    /// doesn't use them.
    #[serde(skip_serializing_if = "is_default")]
    pub calm: [f64; 4],
    /// Whether the canary had a burst at its first traffic. If so, one that begins with a step is not counted either.
    #[serde(skip_serializing_if = "is_default")]
    pub warms_up: bool,
    /// The current state of the canary, and then of the primary.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: [Burst; 2],
}

/// A period in which one version has looked worse than the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Burst {
    /// The logarithm of the odds that this period is a burst. The period ends when this falls to 0.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: f64,
    /// The length of the period.
    #[serde(skip_serializing_if = "is_default")]
    pub seconds: f64,
    /// Whether the evidence has been enough to count the period as a burst.
    #[serde(skip_serializing_if = "is_default")]
    pub is_spell: bool,
    /// Whether the period began while there were new pods.
    #[serde(skip_serializing_if = "is_default")]
    pub is_warm_up: bool,
}

/// A period in which the canary has looked worse than the primary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spell {
    /// The length of the period.
    pub seconds: f64,
    /// The canary's bad events and all its events in this period, then the primary's.
    pub counts: [f64; 4],
    /// The highest that the evidence has been in this period.
    pub peak: f64,
    /// The seconds since that peak.
    pub calm_seconds: f64,
    /// The part of `counts` since that peak.
    pub calm_counts: [f64; 4],
    /// By how much the canary was worse, in equal slices of time up to now.
    pub excess: Vec<f64>,
    /// The seconds in the last slice.
    pub filled: f64,
}
