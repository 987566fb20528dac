//! What a seed chooses before anything happens: the kind of workload and router, the policy, and the kinds of event.

use fastrand::Rng;
use serde_json::{Value, json};

use super::member::TESTER;
use tidegate_api::{RolloutSpec, RoutingProvider, object::Kind};
use tidegate_reconcile::traffic::{
    gateway::HTTP_ROUTE,
    istio::{DESTINATION_RULE, VIRTUAL_SERVICE},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Platform {
    /// A Deployment behind Istio.
    Istio,
    /// A Deployment behind Gateway API.
    Gateway,
    /// A StatefulSet, updated in place.
    Batches,
}

impl Platform {
    pub fn draw(random: &mut Rng) -> Platform {
        [Platform::Istio, Platform::Istio, Platform::Gateway, Platform::Batches][random.usize(..4)]
    }

    pub fn workload(self) -> Kind {
        if self == Platform::Batches { Kind::StatefulSet } else { Kind::Deployment }
    }

    /// The kind that carries the weights.
    pub fn routes(self) -> Kind {
        match self {
            Platform::Istio => VIRTUAL_SERVICE,
            Platform::Gateway => HTTP_ROUTE,
            Platform::Batches => Kind::StatefulSet,
        }
    }

    /// The kinds of the user's manifests.
    pub fn applied(self) -> &'static [Kind] {
        match self {
            Platform::Istio => &[Kind::ConfigMap, Kind::Deployment, Kind::Service, Kind::Autoscaler, VIRTUAL_SERVICE],
            Platform::Gateway => &[Kind::ConfigMap, Kind::Deployment, Kind::Service, Kind::Autoscaler, HTTP_ROUTE],
            Platform::Batches => &[Kind::ConfigMap, Kind::StatefulSet, Kind::Service],
        }
    }

    /// The kinds that a member has objects of.
    pub fn watched(self) -> impl Iterator<Item = Kind> {
        let own = [Kind::ControllerRevision].into_iter().chain((self == Platform::Istio).then_some(DESTINATION_RULE));
        self.applied().iter().copied().chain(own)
    }

    /// Half of the strategies that have a router are by weight alone.
    pub fn strategy(self, random: &mut Rng) -> Value {
        let weights = [json!([50]), json!([20, 60]), json!([10, 100])];
        let promotion = (random.u8(..4) == 0 && self != Platform::Batches).then_some(40);
        let weights = json!({"stepWeights": weights[random.usize(..3)], "stepWeightPromotion": promotion});
        let testers = json!([{"headers": {TESTER: {"exact": "yes"}}}]);
        let steps = json!([{"weight": 0.5, "durationSeconds": 3}, {"weight": 30, "approval": random.bool()}]);
        let mut routing = match random.u8(if self == Platform::Batches { 5 } else { 0 }..12) {
            0 => json!({"analysisTimes": 2}),
            1 => json!({"analysisTimes": 2, "match": testers}),
            2 => json!({"analysisTimes": 1, "mirror": true}),
            3 => json!({"canaryStrategy": weights, "match": testers}),
            4 => json!({"canaryStrategy": weights, "mirror": true}),
            5 | 6 => json!({"canaryStrategy": {"steps": steps}}),
            _ => json!({"canaryStrategy": weights}),
        };
        if self == Platform::Gateway {
            routing["gatewayRefs"] = json!([{"name": "public"}]);
        }
        routing
    }

    pub fn spec(self, random: &mut Rng) -> RolloutSpec {
        let analysis = json!({
            "checkIntervalSeconds": 1,
            "checkFailedTimes": random.u32(1..3),
            "metrics": [{"name": "m"}],
            "sessionAffinity": (random.u8(..4) == 0 && self != Platform::Batches).then(|| json!({})),
        });
        let mut spec = tidegate_api::testing::spec(json!({
            "trafficRouting": self.strategy(random),
            "trafficAnalysis": analysis,
            "waves": waves(random),
            "onFailure": if random.u8(..5) == 0 { "pause" } else { "rollback" },
            "rolloutTimeoutSeconds": 15,
            "arrivalSeconds": 5,
            "watchSeconds": 10,
            "drainSeconds": 2,
        }));
        spec.block.workload.kind = Some(self.workload().name().into());
        spec.block.traffic_routing_provider = match self {
            Platform::Istio => RoutingProvider::Istio,
            Platform::Gateway => RoutingProvider::GatewayApi,
            Platform::Batches => RoutingProvider::None,
        };
        spec
    }
}

pub fn waves(random: &mut Rng) -> Value {
    let name = ["pilot", "first"][random.usize(..2)];
    let first =
        json!({"name": name, "clusterSelector": {"matchLabels": {"site": "a"}}, "bakeSeconds": random.u32(0..4)});
    match random.u8(..3) {
        0 => json!([]),
        1 => json!([first]),
        _ => json!([first, {"percent": 30, "approval": random.bool()}]),
    }
}

/// The rarer kinds of event that a schedule includes. Some of them exempt a cluster from some invariants, so each is
/// absent from most schedules and frequent in the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct RareEvents {
    pub kubectl: bool,
    pub kubectl_on_primary: bool,
    pub edits: bool,
    pub hub_restores: bool,
    pub member_restores: bool,
    pub webhook: bool,
    pub clock_steps: bool,
    pub departures: bool,
}

impl RareEvents {
    pub fn draw(random: &mut Rng) -> RareEvents {
        let mut one_in = |count: u8| random.u8(..count) == 0;
        RareEvents {
            kubectl: one_in(4),
            kubectl_on_primary: one_in(8),
            edits: one_in(4),
            hub_restores: one_in(5),
            member_restores: one_in(8),
            webhook: one_in(8),
            clock_steps: one_in(6),
            departures: one_in(5),
        }
    }
}
