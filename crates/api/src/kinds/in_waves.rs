//! The Rollout and the RolloutGroup that a delivery gets when it moves in waves.

use super::{
    ApplicationSpec, Destination, GroupEntry, RolloutBlock, RolloutGroupSpec, RolloutPolicy, RolloutSpec,
    RoutingProvider, SyncPolicy, WorkloadReference,
};
use crate::object::Kind;

/// The fields of a `rolloutPolicy` that `inWaves` lacks, because they are about traffic or pods.
pub const NOT_IN_WAVES: [&[&str]; 7] = [
    &["trafficRouting"],
    &["drainSeconds"],
    &["arrivalSeconds"],
    &["revertOnDeletion"],
    &["trafficAnalysis", "compare"],
    &["trafficAnalysis", "sessionAffinity"],
    &["trafficAnalysis", "webhooks"],
];

/// A workload changes while its delivery's first wave runs, so its group need not wait long for that.
const GROUP_ARRIVAL_SECONDS: u32 = 15;

/// The name of the Rollout that releases the Kustomizations or HelmReleases of the sync policy called `policy`.
pub fn delivery_name(policy: &str) -> String {
    format!("{}-delivery", policy.to_lowercase())
}

impl RolloutSpec {
    /// The Rollout for Flux objects of this `kind`. `namespace` is where they install, if that is known.
    pub fn for_delivery(
        kind: Kind,
        name: &str,
        namespace: Option<&str>,
        destination: Option<Destination>,
        rollout_policy: RolloutPolicy,
    ) -> RolloutSpec {
        let workload = WorkloadReference {
            api_version: Some(kind.api_version().into()),
            kind: Some(kind.name().into()),
            name: name.to_lowercase(),
            namespace: namespace.map(Into::into),
        };
        let block = RolloutBlock {
            traffic_routing_provider: RoutingProvider::None,
            workload,
            rollout_policy,
            service_name: String::new(),
            port: 0,
            primary: None,
            preview: None,
            allow_concurrent: None,
            track_secrets: None,
            cluster_local: None,
            test_loader: None,
            test_loader_image: None,
        };
        RolloutSpec { destination, block }
    }
}

impl ApplicationSpec {
    /// The Rollout that releases the delivery of `policy`, which is called `name`, if that moves in waves.
    pub(super) fn delivery_rollout(&self, name: &str, policy: &SyncPolicy) -> Option<RolloutSpec> {
        let (kind, spec) = policy.sync()?;
        let namespace = spec.0.get("targetNamespace").and_then(|namespace| namespace.as_str());
        Some(RolloutSpec::for_delivery(kind, name, namespace, self.destination_of(policy), policy.in_waves.clone()?))
    }

    /// The groups that the Application called `application` asks for, each with its name. There is one for each
    /// policy that has both `inWaves` and a `rollout`.
    pub fn groups<'a>(&'a self, application: &'a str) -> impl Iterator<Item = (String, RolloutGroupSpec)> + 'a {
        self.sync_policies.iter().enumerate().filter_map(move |(index, policy)| {
            let (delivery, workload) = (policy.in_waves.as_ref()?, &policy.rollout.as_ref()?.rollout_policy);
            let name = policy.sync().map(|_| policy.name_at(application, index))?;
            let waves = match (&*delivery.waves, &*workload.waves) {
                (waves, []) | ([], waves) => waves.to_vec(),
                // Each keeps its own bakes and approvals, and the group checks that the clusters agree.
                _ => Vec::new(),
            };
            let pair = RolloutGroupSpec::pair(&delivery_name(&name), &name, GROUP_ARRIVAL_SECONDS);
            Some((name, RolloutGroupSpec { waves, ..pair }))
        })
    }
}

impl RolloutGroupSpec {
    /// The group of two Rollouts that one Application or Fleet changes together.
    pub fn pair(first: &str, second: &str, arrival_seconds: u32) -> RolloutGroupSpec {
        let rollouts = vec![
            GroupEntry { name: first.into(), after: Vec::new() },
            GroupEntry { name: second.into(), after: vec![first.into()] },
        ];
        RolloutGroupSpec { rollouts, arrival_seconds: Some(arrival_seconds), ..RolloutGroupSpec::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_with_both_blocks_gets_two_rollouts_and_a_group_with_its_only_waves() {
        let rollout = crate::testing::spec(json!({})).block;
        let in_waves = json!({"waves": [{"name": "pilot", "percent": 10}]});
        let policies = json!([
            {"name": "shop", "helm": {"targetNamespace": "web"}, "inWaves": in_waves, "rollout": rollout},
            {"name": "Addons", "kustomization": {}, "inWaves": {}},
            {"name": "plain", "kustomization": {}},
        ]);
        let spec: ApplicationSpec = serde_json::from_value(json!({"syncPolicies": policies})).unwrap();
        let rollouts = Vec::from_iter(spec.rollouts("app"));
        assert_eq!(Vec::from_iter(rollouts.iter().map(|one| &*one.1)), ["shop", "shop-delivery", "addons-delivery"]);
        assert_eq!(rollouts[1].2.block.workload.namespace_or("hub"), "web");
        let [(name, group)] = &*Vec::from_iter(spec.groups("app")) else { panic!("there must be one group") };
        assert_eq!((&**name, group.waves.len()), ("shop", 1));
        assert_eq!(Vec::from_iter(group.dependencies("shop")), ["shop-delivery"]);
    }
}
