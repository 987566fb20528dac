//! The settings that follow from the kind of a workload that has no pods of its own.

use std::sync::Arc;

use super::{
    CanaryStrategy, Metric, RolloutBlock, RolloutPolicy, RolloutSpec, TrafficRouting, VIOLATIONS, Weight, WorkloadKind,
    WorkloadReference,
};

/// Where `deploy/` puts tidegate. Members keep a policy's revisions there, out of the reach of any tenant.
pub const SYSTEM_NAMESPACE: &str = "tidegate-system";

/// The default weights of the steps of a Kubernetes upgrade. Any weight above 0 upgrades the control plane.
const CONTROL_PLANE_WEIGHT: u32 = 10;
pub const FIRST_POOL_WEIGHT: u32 = 50;
const ALL_POOLS_WEIGHT: u32 = 100;

/// A step of an upgrade replaces machines, which takes far longer than replacing pods.
const UPGRADE_TIMEOUT_SECONDS: u32 = 7200;

impl WorkloadReference {
    /// Whether the workload affects every namespace of its cluster. A Rollout that is limited to some namespaces may
    /// never release such a workload, whatever its `namespace` says.
    pub fn is_cluster_scoped(&self) -> bool {
        matches!(self.workload_kind(), Some(WorkloadKind::Policy(_) | WorkloadKind::Cluster))
    }

    /// Whether the workload is an object on the hub, and not in the member.
    pub fn is_on_hub(&self) -> bool {
        self.workload_kind().is_some_and(|kind| WorkloadKind::ON_HUB.contains(&kind))
    }
}

impl RolloutBlock {
    /// The block with the settings added that its kind of workload implies, or `None` if that implies none.
    pub fn with_implicit_settings(&self) -> Option<RolloutBlock> {
        let kind = self.workload.workload_kind().filter(|kind| !WorkloadKind::WITH_PODS.contains(kind))?;
        let mut block = self.clone();
        let policy = &mut block.rollout_policy;
        match kind {
            WorkloadKind::Policy(_) => add_audit(policy),
            WorkloadKind::Cluster => {
                let routing = policy.traffic_routing.get_or_insert_default();
                routing.canary_strategy.get_or_insert(steps(&[
                    CONTROL_PLANE_WEIGHT,
                    FIRST_POOL_WEIGHT,
                    ALL_POOLS_WEIGHT,
                ]));
                policy.rollout_timeout_seconds.get_or_insert(UPGRADE_TIMEOUT_SECONDS);
            }
            // Flux applies a revision whole, so the steps of a template that is shared with other workloads don't apply.
            _ => {
                let promotion_approval = policy.traffic_routing.as_ref().and_then(|routing| routing.promotion_approval);
                policy.traffic_routing = Some(TrafficRouting { promotion_approval, ..one_step() });
            }
        }
        if self.workload.is_on_hub() {
            policy.drain_seconds = Some(0);
        }
        Some(block)
    }
}

fn steps(weights: &[u32]) -> CanaryStrategy {
    let step_weights = Some(weights.iter().copied().map(Weight::percent).collect());
    CanaryStrategy { step_weights, ..CanaryStrategy::default() }
}

fn one_step() -> TrafficRouting {
    TrafficRouting { canary_strategy: Some(steps(&[100])), ..TrafficRouting::default() }
}

fn add_audit(policy: &mut RolloutPolicy) {
    let metrics = &mut policy.traffic_analysis.get_or_insert_default().metrics;
    if !metrics.iter().any(Metric::is_audit) {
        metrics.push(Metric { name: VIOLATIONS.into(), ..Metric::default() });
    }
    policy.traffic_routing.get_or_insert(one_step());
}

impl RolloutSpec {
    /// See [`RolloutBlock::with_implicit_settings`].
    pub fn with_implicit_settings(self: Arc<Self>) -> Arc<RolloutSpec> {
        match self.block.with_implicit_settings() {
            Some(block) => Arc::new(RolloutSpec { block, destination: self.destination.clone() }),
            None => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::RolloutPolicy;

    fn implied(kind: &str, policy: Value) -> RolloutPolicy {
        let mut block = crate::testing::spec(policy).block;
        assert_eq!(block.with_implicit_settings(), None);
        (block.workload.api_version, block.workload.kind) = (None, Some(kind.into()));
        block.with_implicit_settings().unwrap().rollout_policy
    }

    #[test]
    fn a_policy_is_always_audited_once_and_no_other_workload_is() {
        let limits = |metrics| {
            let policy = implied("ClusterPolicy", json!({"trafficAnalysis": {"metrics": metrics}}));
            assert_eq!(policy.steps().len(), 1);
            policy.metrics().iter().filter(|one| one.is_audit()).map(|one| one.range().max).collect::<Vec<_>>()
        };
        assert_eq!(limits(json!([])), [Some(0.0)]);
        assert_eq!(limits(json!([{"name": "policy-violations", "customMetric": {"query": "0"}}])), [Some(0.0)]);
        assert_eq!(limits(json!([{"name": "policy-violations", "thresholdRange": {"max": 3}}])), [Some(3.0)]);
    }

    #[test]
    fn a_delivery_has_one_step_whatever_its_template_says_and_an_upgrade_has_three() {
        let routing = json!({"canaryStrategy": {"stepWeights": [5, 50]}, "promotionApproval": true});
        let delivery = implied("HelmRelease", json!({"trafficRouting": routing}));
        assert_eq!((delivery.steps().len(), delivery.needs_promotion_approval()), (1, true));
        assert_eq!(implied("Cluster", json!({"trafficRouting": {"promotionApproval": true}})).steps().len(), 3);
    }
}
