//! Checks on a rollout whose workload has no pods of its own: an admission policy, a delivery or a Kubernetes upgrade.

use super::{Findings, Severity};
use crate::kinds::{Message, RolloutBlock, RoutingProvider, Weight, WorkloadKind};

/// The path of a field, and what is wrong with it.
type Refusal = (String, Message);

/// `block` has its implicit settings.
pub fn check(found: &mut Findings, at: &str, block: &RolloutBlock, kind: WorkloadKind) {
    let (name, own) = match kind {
        WorkloadKind::Policy(_) => ("an admission policy".into(), of_policy(block)),
        _ => (format!("a {}", kind.kind()), on_hub(block, kind)),
    };
    let mut refuse = |field: &str, message| found.add(Severity::Invalid, format!("{at}.{field}"), message);
    if block.traffic_routing_provider != RoutingProvider::None {
        refuse("trafficRoutingProvider", Message::new(format!("has no traffic to move for {name}"), "set it to none"));
    }
    let for_pods = [
        ("serviceName", !block.service_name.is_empty()),
        ("testLoader", block.test_loader == Some(true)),
        ("rolloutPolicy.trafficAnalysis.compare", block.rollout_policy.compare().is_some()),
    ];
    for (field, _) in for_pods.into_iter().filter(|(_, is_set)| *is_set) {
        refuse(field, Message::new(format!("is for pods, and {name} has none"), "remove it"));
    }
    own.into_iter().for_each(|(field, message)| refuse(&format!("rolloutPolicy.{field}"), message));
    found.not_acted_on(
        at,
        &[("allowConcurrent", block.allow_concurrent.is_some()), ("trackSecrets", block.track_secrets.is_some())],
    );
}

fn of_policy(block: &RolloutBlock) -> Vec<Refusal> {
    let policy = &block.rollout_policy;
    let unaudited =
        Message::new("would enforce a policy that no audit has passed", "remove it, or raise the audit's limit");
    let dry_runs = policy.metrics().iter().enumerate().filter(|(_, one)| one.is_audit() && one.is_dry_run());
    let dry_runs = dry_runs.map(|(index, _)| format!("trafficAnalysis.metrics[{index}].dryRun"));
    let fields = policy.skips_analysis().then(|| "skipTrafficAnalysis".to_owned()).into_iter().chain(dry_runs);
    fields.map(|field| (field, unaudited.clone())).collect()
}

fn on_hub(block: &RolloutBlock, kind: WorkloadKind) -> Vec<Refusal> {
    let (policy, mut refusals) = (&block.rollout_policy, Vec::new());
    for (index, _) in
        policy.metrics().iter().enumerate().filter(|(_, one)| one.request_metric().is_some() || one.is_audit())
    {
        let message = Message::new(
            format!("is built in and measures a canary's pods, and a {} has none", kind.kind()),
            "give it another name and a customMetric.query",
        );
        refusals.push((format!("trafficAnalysis.metrics[{index}]"), message));
    }
    if policy.iterations().is_some() {
        let message = Message::new("needs a canary beside a primary", "use canaryStrategy");
        refusals.push(("trafficRouting.analysisTimes".into(), message));
    } else if policy.steps().last().map(|step| step.share.weight) != Some(Weight::FULL) {
        let message = Message::new("would upgrade the last worker pools with no checks", "end it with the weight 100");
        refusals.push(("trafficRouting.canaryStrategy".into(), message));
    }
    refusals
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    const POLICY: &str = "ValidatingAdmissionPolicyBinding";

    fn findings(kind: &str, field: &str, value: Value) -> Vec<String> {
        let workload = json!({"kind": kind, "name": "any"});
        let mut block = json!({"trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": {}});
        block[field] = value;
        let found = super::super::rollout("spec", &serde_json::from_value(block).unwrap(), &crate::testing::EXTENSIONS);
        found.iter().map(|finding| format!("{:?} {}", finding.severity, finding.field)).collect()
    }

    #[test]
    fn an_upgrade_needs_no_settings_and_takes_none_that_need_pods() {
        assert_eq!(findings("Cluster", "rolloutPolicy", json!({})), [""; 0]);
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
            assert_eq!(findings("Cluster", field, value)[0], format!("Invalid spec.{field}{within}"));
        }
    }

    #[test]
    fn a_policy_needs_no_settings_and_takes_none_that_skip_its_audit() {
        assert_eq!(findings(POLICY, "rolloutPolicy", json!({})), [""; 0]);
        let dry_run = json!({"trafficAnalysis": {"metrics": [{"name": "policy-violations", "dryRun": true}]}});
        let cases = [
            ("trafficRoutingProvider", json!("istio"), ""),
            ("serviceName", json!("shop"), ""),
            ("rolloutPolicy", json!({"skipTrafficAnalysis": true}), ".skipTrafficAnalysis"),
            ("rolloutPolicy", dry_run, ".trafficAnalysis.metrics[0].dryRun"),
        ];
        for (field, value, within) in cases {
            assert_eq!(findings(POLICY, field, value)[0], format!("Invalid spec.{field}{within}"));
        }
    }
}
