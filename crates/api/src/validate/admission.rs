//! Checks on a rollout whose workload is an admission policy.

use super::{Findings, Severity};
use crate::{
    kinds::{Message, RolloutBlock, RoutingProvider},
    object::Kind,
};

pub fn check(found: &mut Findings, at: &str, block: &RolloutBlock) {
    if !block.workload.resolved_kind().is_some_and(Kind::is_policy) {
        return;
    }
    let policy = &block.rollout_policy;
    let mut refuse = |field: &str, message| found.add(Severity::Invalid, format!("{at}.{field}"), message);
    if block.traffic_routing_provider != RoutingProvider::None {
        refuse(
            "trafficRoutingProvider",
            Message::new("has no traffic to move for an admission policy", "set it to none"),
        );
    }
    let for_pods = [
        ("serviceName", !block.service_name.is_empty()),
        ("testLoader", block.test_loader == Some(true)),
        ("rolloutPolicy.trafficAnalysis.compare", policy.compare().is_some()),
    ];
    for (field, _) in for_pods.into_iter().filter(|(_, is_set)| *is_set) {
        refuse(field, Message::new("is for pods, and an admission policy has none", "remove it"));
    }
    let unaudited =
        Message::new("would enforce a policy that no audit has passed", "remove it, or raise the audit's limit");
    if policy.skips_analysis() {
        refuse("rolloutPolicy.skipTrafficAnalysis", unaudited.clone());
    }
    for (index, _) in policy.metrics().iter().enumerate().filter(|(_, one)| one.is_audit() && one.is_dry_run()) {
        refuse(&format!("rolloutPolicy.trafficAnalysis.metrics[{index}].dryRun"), unaudited.clone());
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
        let workload = json!({"kind": "ValidatingAdmissionPolicyBinding", "name": "labels"});
        let mut block = json!({"trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": {}});
        block[field] = value;
        let found = super::super::rollout("spec", &serde_json::from_value(block).unwrap(), &crate::testing::EXTENSIONS);
        found.iter().map(|finding| format!("{:?} {}", finding.severity, finding.field)).collect()
    }

    #[test]
    fn a_policy_needs_no_settings_and_takes_none_that_skip_its_audit() {
        assert_eq!(findings("rolloutPolicy", json!({})), [""; 0]);
        let dry_run = json!({"trafficAnalysis": {"metrics": [{"name": "policy-violations", "dryRun": true}]}});
        let cases = [
            ("trafficRoutingProvider", json!("istio"), ""),
            ("serviceName", json!("shop"), ""),
            ("rolloutPolicy", json!({"skipTrafficAnalysis": true}), ".skipTrafficAnalysis"),
            ("rolloutPolicy", dry_run, ".trafficAnalysis.metrics[0].dryRun"),
        ];
        for (field, value, within) in cases {
            assert_eq!(findings(field, value)[0], format!("Invalid spec.{field}{within}"));
        }
    }
}
