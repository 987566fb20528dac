//! Checks on the workload, its Service, and what can be done without a router.

mod batches;

use super::{Extensions, Findings, Severity, one_of};
use crate::{
    kinds::{Message, RolloutBlock, RoutingProvider, Weight, WorkloadKind},
    object::Kind,
};

pub fn check(found: &mut Findings, at: &str, block: &RolloutBlock, extensions: &Extensions) {
    if block.workload.resolved_kind().is_none() {
        let remedy = format!("use {}, a cluster.x-k8s.io/v1beta2 Cluster, or an admission policy", supported_kinds());
        found.add(Severity::Unsupported, format!("{at}.workload.kind"), Message::new("is not supported", remedy));
    }
    if let Some(kind) = block.workload.workload_kind().filter(|kind| !WorkloadKind::WITH_PODS.contains(kind)) {
        super::without_pods::check(found, at, block, kind);
    }
    if block.workload.is_on_hub() {
        return;
    }
    if is_in_place(block) {
        batches::check(found, at, block, extensions);
    }
    if block.traffic_routing_provider == RoutingProvider::None {
        return unrouted(found, at, block, extensions);
    }
    for (field, missing) in [("serviceName", block.service_name.is_empty()), ("port", block.port == 0)] {
        if missing {
            let message =
                Message::new("is missing", "add it, or for a workload with no Service use trafficRoutingProvider none");
            found.add(Severity::Invalid, format!("{at}.{field}"), message);
        }
    }
}

/// Lists the supported kinds, as in "an apps/v1 Deployment or DaemonSet, an apps.kruise.io/v1alpha1 CloneSet".
fn supported_kinds() -> String {
    let kinds = Vec::from_iter(WorkloadKind::WITH_PODS.iter().map(|one| one.kind()));
    let describe = |same: &[Kind]| {
        let names = Vec::from_iter(same.iter().map(|kind| kind.name()));
        format!("an {} {}", same[0].api_version(), one_of(&names))
    };
    Vec::from_iter(kinds.chunk_by(|one, other| one.api_version() == other.api_version()).map(describe)).join(", ")
}

fn is_in_place(block: &RolloutBlock) -> bool {
    block.workload.resolved_kind().is_some_and(Kind::is_partitioned)
}

fn unrouted(found: &mut Findings, at: &str, block: &RolloutBlock, extensions: &Extensions) {
    let (policy, is_worker) = (&block.rollout_policy, block.service_name.is_empty());
    if is_worker && !is_in_place(block) {
        let set =
            [("port", block.port != 0), ("primary", block.primary.is_some()), ("preview", block.preview.is_some())];
        found.not_acted_on(at, &set);
    }
    let analysis = format!("{at}.rolloutPolicy.trafficAnalysis");
    for (index, metric) in policy.metrics().iter().enumerate() {
        if metric.follows_router() {
            let message = Message::new(
                "is built in, and with trafficRoutingProvider none no proxy measures it",
                "add customMetric.query",
            );
            let severity = if policy.skips_analysis() { Severity::Advice } else { Severity::Invalid };
            found.add(severity, format!("{analysis}.metrics[{index}]"), message);
        }
    }
    if policy.compare().is_some_and(|compare| compare.reads_router()) {
        let message = Message::new(
            "judges requests, and with trafficRoutingProvider none no proxy measures them",
            "set errors.enabled and latency.enabled to false, and add counters",
        );
        found.add(Severity::Invalid, format!("{analysis}.compare"), message);
    }
    let routing = policy.traffic_routing.clone().unwrap_or_default();
    let at = format!("{at}.rolloutPolicy.trafficRouting");
    if policy.skips_analysis() || is_in_place(block) {
        return;
    }

    let weights: Vec<Weight> = policy.steps().iter().map(|step| step.share.weight).collect();
    if is_worker && routing.iterations().is_some() {
        let message = Message::new(
            "tests a canary that gets no work, but without a Service any pod that runs takes work",
            "use canaryStrategy, or set serviceName",
        );
        found.add(Severity::Invalid, format!("{at}.analysisTimes"), message);
    } else if is_worker && weights.contains(&Weight::ZERO) {
        let message =
            Message::new("has weight 0, at which a canary with no Service has no pods to measure", "start above 0");
        found.add(Severity::Advice, format!("{at}.canaryStrategy.steps"), message);
    }
    let partial = weights.iter().any(|&weight| !weight.is_zero() && weight < Weight::percent(50));
    let on_every_node = block.workload.workload_kind().filter(|&kind| (extensions.workload)(kind).runs_on_every_node);
    if partial && let Some(kind) = on_every_node.map(WorkloadKind::kind) {
        let message = Message::new(
            format!(
                "has a weight under 50, but a {kind}'s canary runs on every node, so with no router it gets half the \
                 work from the first step"
            ),
            "start at 50, or use waves",
        );
        found.add(Severity::Advice, format!("{at}.canaryStrategy"), message);
    }
}
