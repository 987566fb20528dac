//! The rollout policy: checks, waves and time limits, with their defaults.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    AlertMatcher, AnalysisReference, CanaryStrategy, ClusterSelector, Compare, Hook, MAX_SECONDS, Metric,
    SessionAffinity, Step, TemplateReference, TrafficRouting, Webhooks, Weight, Window, seconds,
};

/// How a change moves through the fleet.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutPolicy {
    /// A RolloutTemplate to start from. Fields written here override the template's.
    pub template: Option<TemplateReference>,
    /// The steps, and the routes that carry them.
    pub traffic_routing: Option<TrafficRouting>,
    /// The checks that each step must pass. Without any, steps pass on time alone.
    pub traffic_analysis: Option<TrafficAnalysis>,
    /// The order of clusters, at most 32 waves. A cluster belongs to the first wave that takes it, and those left over
    /// form a last wave called `(rest)`. By default all clusters are one wave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
    /// Other Rollouts, at most 8, in which each new image must have succeeded before it is released here. A release
    /// that changes no image is not held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub requires: Vec<Requirement>,
    /// The other namespaces whose Rollouts may name this one in `requires`, or `*` for all. Defaults to none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 63), pattern(r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")))]
    pub shared_with: Vec<String>,
    /// Alerts that roll a release back, at most 32 matchers, of which one must match. An alert fails the open release
    /// if it began after that release's first traffic, and holds it if it began before. An alert is forgotten when it
    /// resolves, or after 5 hours without a repeat, and a Rollout keeps the 32 that began last. Its start is taken from
    /// its sender's clock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub alerts: Vec<AlertMatcher>,
    /// The receivers that are notified of each release, at most 8, in addition to the Fleet's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = super::MAX_RECEIVERS))]
    pub notifications: Vec<super::Receiver>,
    /// The hours in which releases may move forward, at most 32 windows. Defaults to always. Rollbacks never wait, and
    /// a promotion that has begun finishes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// How long a step may go without passing before the release is rolled back. Holds that wait for a person, a date
    /// or a gate don't count, and neither do passing bakes, the wait for proxies or controller downtime. The release
    /// also fails if a promoted primary has under half of its pods ready for this long in total. For a workload that is
    /// updated in place it must cover the slowest step, which is usually the promotion. Defaults to 600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    pub rollout_timeout_seconds: Option<u32>,
    /// How long a change may take to reach every proxy. Traffic waits this long for new pods, and pods stay this long
    /// after traffic has left them. With Istio, set it above twice the sum of the batch period of EndpointSlices and
    /// istiod's `pilot_proxy_convergence_time`. With `alb`, it must cover the registration of a target and its first
    /// health checks. Defaults to 90 with `alb`, and otherwise to 30.
    #[schemars(range(max = MAX_SECONDS))]
    pub drain_seconds: Option<u32>,
    /// How long after a release opens its waves wait for clusters that don't have the change yet. Those are then
    /// skipped; one that changes later joins the release or opens the next. If the same sync policy delivers the
    /// workload, the wait for a cluster ends 15 seconds after Flux has applied the same revision there with no change
    /// to the workload, except in a release that was open when the controller started. Defaults to 300.
    #[schemars(range(max = MAX_SECONDS))]
    pub arrival_seconds: Option<u32>,
    /// How long after its success an alert still rolls a release back. Any release that has opened since is rolled back
    /// with it, unless one of those had traffic before the alert began. Defaults to 600.
    #[schemars(range(max = MAX_SECONDS))]
    pub watch_seconds: Option<u32>,
    /// What a failure does once some cluster is promoted. `rollback`, the default, returns every cluster to its
    /// baseline. `pause` takes traffic off the canaries, but leaves promoted clusters alone until `abort`, `retry` or
    /// `resume`.
    pub on_failure: Option<OnFailure>,
    /// Promotes each wave once its canaries are ready, with no steps and no checks. `confirm-rollout`, `rollback`,
    /// `post-rollout` and `event` hooks are still called, and the other hooks are skipped. A workload with no Service
    /// has no canary pods then, so only its primary's rolling update guards it.
    pub skip_traffic_analysis: Option<bool>,
    /// Starts no release, and holds an open one where it is. Checks and rollbacks continue.
    pub suspend: Option<bool>,
    /// Whether removing the rollout hands traffic back to your workload. Defaults to true. With false the primary keeps
    /// serving, and a later Rollout can take it over. It has no effect on a workload that is updated in place.
    pub revert_on_deletion: Option<bool>,
}

/// A Rollout in which an image must have succeeded first.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    /// The Rollout's name. It remembers its last 10 releases, and 32 images from before those.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub rollout: String,
    /// Defaults to the namespace of this object. A Rollout elsewhere must list that one in `rolloutPolicy.sharedWith`.
    /// With `--watch-namespace`, the controller must be allowed to list and watch Rollouts there.
    #[schemars(length(max = 63), pattern("^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub namespace: Option<String>,
    /// How long the image must have run there, from its success until now or until the next version's. Defaults to 0.
    #[schemars(range(max = MAX_SECONDS))]
    pub soak_seconds: Option<u32>,
}

impl Requirement {
    pub fn namespace_or<'a>(&'a self, own: &'a str) -> &'a str {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(own)
    }

    pub fn soak(&self) -> SignedDuration {
        seconds(self.soak_seconds, 0)
    }
}

/// What a failure does to promoted clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    Rollback,
    Pause,
}

/// Clusters that step together. With neither `clusterSelector` nor `percent` it takes all that are left.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// Its name in status and messages. Defaults to `wave-<position>`.
    #[schemars(length(min = 1, max = 63))]
    pub name: Option<String>,
    /// Selects the wave's clusters by their labels.
    pub cluster_selector: Option<ClusterSelector>,
    /// Takes this share of the selected fleet, rounded up, in name order. With `clusterSelector`, it limits the wave to
    /// that many clusters.
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<u32>,
    /// How long the wave stays at its last weight before it is promoted. Only time during which the checks pass counts.
    #[schemars(range(max = MAX_SECONDS))]
    pub bake_seconds: Option<u32>,
    /// Waits for `tidegate promote` before the wave starts.
    pub approval: Option<bool>,
    /// Replaces the policy's `windows` for this wave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
}

impl Wave {
    pub fn name_at(&self, index: usize) -> String {
        self.name.clone().unwrap_or_else(|| format!("wave-{}", index + 1))
    }

    /// The one of `waves` that status and messages call `name`.
    pub fn find<'a>(waves: &'a [Wave], name: &str) -> Option<&'a Wave> {
        waves.iter().enumerate().find(|(at, wave)| wave.name_at(*at) == name).map(|(_, wave)| wave)
    }

    pub fn bake(&self) -> SignedDuration {
        seconds(self.bake_seconds, 0)
    }
}

/// Checks on the canary.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrafficAnalysis {
    /// The time between rounds of checks, and the shortest time that a step lasts. Defaults to 60.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    pub check_interval_seconds: Option<u32>,
    /// The number of failed checks in one cluster that rolls the release back. A cluster counts at most one in each
    /// interval, however many metrics and hooks fail. A check that fails during a promotion counts too, and the next
    /// wave starts only after one has passed. Defaults to 1.
    pub check_failed_times: Option<u32>,
    /// Metrics that must all pass in every cluster of the wave, at most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub metrics: Vec<Metric>,
    /// AnalysisTemplates whose metrics are added, at most 16. An entry in `metrics` replaces one of the same name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub templates: Vec<AnalysisReference>,
    /// Compares the canary with the primary statistically. `{}` turns it on with the defaults. A step must pass both
    /// this and `metrics`. A wave can then have at most 100 clusters.
    pub compare: Option<Compare>,
    /// Keeps each client on one version with a cookie, so that the weight is the canary's share of clients. Each step
    /// moves just enough of the primary's clients to make up its weight. On a rollback or a newer change, the canary's
    /// clients return at once. The cookie's value names its release and is the same in every cluster, so the next
    /// release or a `retry` assigns all clients again.
    pub session_affinity: Option<SessionAffinity>,
    /// HTTP calls to your own services for gates, tests, load and notices, at most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub hooks: Vec<Hook>,
    /// Commands for the load tester in each cluster.
    pub webhooks: Option<Webhooks>,
}

impl RolloutPolicy {
    pub fn timeout(&self) -> SignedDuration {
        seconds(self.rollout_timeout_seconds, 600)
    }

    pub fn drain(&self) -> SignedDuration {
        seconds(self.drain_seconds, 30)
    }

    pub fn arrival(&self) -> SignedDuration {
        seconds(self.arrival_seconds, 300)
    }

    pub fn watch(&self) -> SignedDuration {
        seconds(self.watch_seconds, 600)
    }

    pub fn check_interval(&self) -> SignedDuration {
        seconds(self.traffic_analysis.as_ref().and_then(|analysis| analysis.check_interval_seconds), 60)
    }

    pub fn failure_limit(&self) -> u32 {
        self.traffic_analysis.as_ref().and_then(|analysis| analysis.check_failed_times).unwrap_or(1).max(1)
    }

    pub fn skips_analysis(&self) -> bool {
        self.skip_traffic_analysis == Some(true)
    }

    pub fn compare(&self) -> Option<&Compare> {
        self.traffic_analysis.as_ref()?.compare.as_ref().filter(|_| !self.skips_analysis())
    }

    pub fn metrics(&self) -> &[Metric] {
        self.traffic_analysis.as_ref().map_or(&[], |analysis| &analysis.metrics)
    }

    pub fn session_affinity(&self) -> Option<&SessionAffinity> {
        self.traffic_analysis.as_ref()?.session_affinity.as_ref()
    }

    /// The wave that status and messages call `name`.
    pub fn wave(&self, name: &str) -> Option<&Wave> {
        Wave::find(&self.waves, name)
    }

    pub fn strategy(&self) -> Option<&CanaryStrategy> {
        self.traffic_routing.as_ref()?.canary_strategy.as_ref()
    }

    /// The rounds of a blue/green or A/B release.
    pub fn iterations(&self) -> Option<u32> {
        self.traffic_routing.as_ref()?.iterations()
    }

    pub fn needs_promotion_approval(&self) -> bool {
        self.traffic_routing.as_ref().is_some_and(|routing| routing.promotion_approval == Some(true))
    }

    pub fn steps(&self) -> Vec<Step> {
        self.traffic_routing.as_ref().unwrap_or(&TrafficRouting::default()).steps()
    }

    /// The step with this weight. If an edit has removed it, it has no settings of its own.
    pub fn step(&self, weight: Weight) -> Step {
        self.steps().into_iter().find(|step| step.share.weight == weight).unwrap_or(weight.into())
    }

    /// The last step below this weight.
    pub fn step_before(&self, weight: Weight) -> Option<Step> {
        self.steps().into_iter().rfind(|step| step.share.weight < weight)
    }

    /// The first step above this weight.
    pub fn step_after(&self, weight: Weight) -> Option<Step> {
        self.steps().into_iter().find(|step| step.share.weight > weight)
    }
}
