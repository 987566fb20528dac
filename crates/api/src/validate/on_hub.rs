//! Checks on a rollout whose workload is on the hub: a delivery, or a Kubernetes upgrade.

use super::{Findings, Severity};
use crate::kinds::{Message, RolloutBlock, RoutingProvider, Weight, WorkloadKind};

/// `block` has its implicit settings.
pub fn check(found: &mut Findings, at: &str, block: &RolloutBlock) {
    let (policy, kind) = (&block.rollout_policy, block.workload.kind.as_deref().unwrap_or(""));
    let mut refuse = |field: &str, message| found.add(Severity::Invalid, format!("{at}.{field}"), message);
    if block.traffic_routing_provider != RoutingProvider::None {
        refuse(
            "trafficRoutingProvider",
            Message::new(format!("has no traffic to move for a {kind}"), "set it to none"),
        );
    }
    let for_pods = [
        ("serviceName", !block.service_name.is_empty()),
        ("testLoader", block.test_loader == Some(true)),
        ("rolloutPolicy.trafficAnalysis.compare", policy.compare().is_some()),
        ("rolloutPolicy.trafficRouting.analysisTimes", policy.iterations().is_some()),
    ];
    for (field, _) in for_pods.into_iter().filter(|(_, is_set)| *is_set) {
        refuse(field, Message::new(format!("needs a canary beside a primary, and a {kind} has none"), "remove it"));
    }
    for (index, metric) in policy.metrics().iter().enumerate() {
        if metric.request_metric().is_some() || metric.is_audit() {
            let message = Message::new(
                format!("is built in and measures a canary's pods, and a {kind} has none"),
                "give it another name and a customMetric.query",
            );
            refuse(&format!("rolloutPolicy.trafficAnalysis.metrics[{index}]"), message);
        }
    }
    let last = policy.steps().last().map(|step| step.share.weight);
    if block.workload.workload_kind() == Some(WorkloadKind::Cluster) && last != Some(Weight::FULL) {
        let message = Message::new("would upgrade the last worker pools with no checks", "end it with the weight 100");
        refuse("rolloutPolicy.trafficRouting.canaryStrategy", message);
    }
    found.not_acted_on(
        at,
        &[("allowConcurrent", block.allow_concurrent.is_some()), ("trackSecrets", block.track_secrets.is_some())],
    );
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn findings(field: &str, value: Value) -> Vec<String> {
        let workload = json!({"kind": "Cluster", "name": "kubernetes"});
        let mut block = json!({"trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": {}});
        block[field] = value;
        let found = super::super::rollout("spec", &serde_json::from_value(block).unwrap(), &crate::testing::EXTENSIONS);
        found.iter().map(|finding| format!("{:?} {}", finding.severity, finding.field)).collect()
    }

    #[test]
    fn an_upgrade_needs_no_settings_and_takes_none_that_need_pods() {
        assert_eq!(findings("rolloutPolicy", json!({})), [""; 0]);
        let built_in = json!({"name": "request-success-rate", "thresholdRange": {"min": 99}});
        let short = json!({"canaryStrategy": {"stepWeights": [10, 50]}});
        let cases = [
            ("trafficRoutingProvider", json!("istio"), ""),
            ("serviceName", json!("shop"), ""),
            ("rolloutPolicy", json!({"trafficAnalysis": {"compare": {}}}), ".trafficAnalysis.compare"),
            ("rolloutPolicy", json!({"trafficAnalysis": {"metrics": [built_in]}}), ".trafficAnalysis.metrics[0]"),
            ("rolloutPolicy", json!({"trafficRouting": short}), ".trafficRouting.canaryStrategy"),
        ];
        for (field, value, within) in cases {
            assert_eq!(findings(field, value)[0], format!("Invalid spec.{field}{within}"));
        }
    }
}
