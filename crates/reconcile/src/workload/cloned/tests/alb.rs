//! Tests whole releases behind a stand-in for the AWS Load Balancer Controller that is slower than `drainSeconds`.

use serde_json::json;

use super::{World, cluster::is_ready};
use crate::traffic::{
    alb::{
        TARGET_GROUP_BINDING,
        model::{self, Balancer},
    },
    nginx::INGRESS,
};
use tidegate_api::{
    ClusterState, Command, Phase, RoutingProvider, Verb,
    object::{
        Kind, Shared,
        json::{items, text},
    },
};

struct BehindAlb {
    world: World,
    balancer: Balancer,
    /// While it is down, the controller changes nothing.
    is_down: bool,
}

impl BehindAlb {
    fn adopted(has_gates: bool) -> BehindAlb {
        let mut world = World::new();
        let policy = json!({
            "trafficRouting": {"canaryStrategy": {"stepWeights": [25, 50]}},
            "trafficAnalysis": {"checkIntervalSeconds": 30},
            "drainSeconds": 15,
        });
        world.spec = tidegate_api::testing::spec(policy);
        world.spec.block.traffic_routing_provider = RoutingProvider::Alb;
        world.cluster.gates = has_gates.then_some(model::gates);
        world.cluster.edit(Kind::Service, "shop", |service| {
            service.set(&["spec", "type"], "NodePort");
            service.0["spec"]["ports"][0]["nodePort"] = 30_000.into();
        });
        let path = json!({"path": "/", "backend": {"service": {"name": "shop", "port": {"number": 8080}}}});
        let spec = json!({"ingressClassName": "alb", "rules": [{"http": {"paths": [path]}}]});
        world.cluster.create(INGRESS, "site", json!({"spec": spec}));
        let mut alb = BehindAlb { world, balancer: Balancer::new(20), is_down: false };
        for _ in 0..100 {
            alb.world.cluster.now += jiff::SignedDuration::from_secs(1);
            alb.run_controller();
        }
        alb.until("adoption", |alb| alb.world.status.phase == Phase::Ready);
        alb
    }

    fn run_controller(&mut self) {
        let cluster = &mut self.world.cluster;
        let bindings = self.balancer.run(cluster, cluster.now);
        cluster.all(TARGET_GROUP_BINDING).iter().for_each(|old| cluster.delete(TARGET_GROUP_BINDING, old.name()));
        for binding in bindings {
            let (labels, annotations) = (binding.labels(), binding.annotations());
            let (spec, status) = (&binding["spec"], &binding["status"]);
            let rest = json!({"labels": labels, "annotations": annotations, "spec": spec, "status": status});
            cluster.create(TARGET_GROUP_BINDING, binding.name(), rest);
        }
        for pod in cluster.all(Kind::Pod).iter().filter(|pod| !is_ready(pod)) {
            let gates =
                Vec::from_iter(items(&pod["spec"]["readinessGates"]).iter().map(|gate| text(&gate["conditionType"])));
            let is_open = |gate: &&str| {
                self.balancer.is_healthy(&gate[model::GATE.len()..], pod.name(), cluster.now) != Some(false)
            };
            if !gates.is_empty() && gates.iter().all(is_open) {
                let conditions = ["Ready"].iter().chain(&gates).map(|kind| json!({"type": kind, "status": "True"}));
                cluster
                    .edit(Kind::Pod, pod.name(), |pod| pod.set(&["status", "conditions"], Vec::from_iter(conditions)));
            }
        }
        for deployment in cluster.all(Kind::Deployment) {
            let sets = cluster.owned_by(Kind::ReplicaSet, &deployment);
            let ready =
                sets.iter().flat_map(|set| cluster.owned_by(Kind::Pod, set)).filter(|pod| is_ready(pod)).count();
            cluster.edit(Kind::Deployment, deployment.name(), |live| live.set(&["status", "availableReplicas"], ready));
        }
    }

    /// Lets a second pass, and checks that every target group with a weight has a healthy target that still runs.
    fn tick(&mut self) {
        self.world.run_for(1);
        if !self.is_down {
            self.run_controller();
        }
        let (pods, now) = (self.world.cluster.all(Kind::Pod), self.world.cluster.now);
        for forward in self.balancer.rules.iter().flat_map(|rule| &rule.forwards).filter(|one| one.weight > 0) {
            let serves = |pod: &Shared| self.balancer.is_healthy(&forward.group, pod.name(), now) == Some(true);
            // The fake cluster replaces all of the primary's pods at once, where a real one waits for their gates.
            let is_replaced = forward.service == "shop"
                && self.world.status.clusters.iter().any(|one| one.state == ClusterState::Promoting);
            assert!(pods.iter().any(serves) || is_replaced, "{forward:?} answers 503: {}", self.world.status.message);
        }
    }

    fn until(&mut self, what: &str, is_reached: impl Fn(&BehindAlb) -> bool) {
        for _ in 0..600 {
            self.tick();
            if is_reached(self) {
                return;
            }
        }
        panic!("{what} was not reached: {}", self.world.status.message);
    }

    fn canary_weight(&self) -> u64 {
        self.balancer.rules[0].forwards.iter().filter(|one| one.service == "shop-canary").map(|one| one.weight).sum()
    }

    fn has_canary(&self) -> bool {
        self.world.cluster.find(Kind::Deployment, "shop-canary").is_some()
    }
}

#[test]
fn no_request_fails_from_adoption_through_a_release_to_the_hand_back() {
    for has_gates in [true, false] {
        let mut alb = BehindAlb::adopted(has_gates);
        alb.world.store_image("shop:2");
        alb.until("the first step", |alb| alb.canary_weight() == 25);
        let is_gated = |pod: &Shared| !pod["spec"]["readinessGates"].is_null();
        assert!(alb.world.cluster.all(Kind::Pod).iter().all(|pod| is_gated(pod) == has_gates));
        alb.until("the promotion", |alb| !alb.has_canary());
        alb.until("the end", |alb| alb.world.status.open_release().is_none());
        assert_eq!(alb.world.serving(), "3 × shop:2 a");

        alb.world.observation.deleting = true;
        alb.until("the hand-back", |alb| alb.world.status.clusters.is_empty());
        alb.world.expect_no_trace();
        let site = alb.world.get(INGRESS, "site").to_string();
        assert!(!site.contains("tidegate") && !site.contains("use-annotation"), "{site}");
    }
}

#[test]
fn a_rollback_is_written_at_once_and_the_canary_stays_until_the_load_balancer_has_changed() {
    let mut alb = BehindAlb::adopted(true);
    alb.world.store_image("shop:2");
    alb.until("the first step", |alb| alb.canary_weight() == 25);
    alb.is_down = true;
    alb.world.store_command(Verb::Abort, Command::default());
    alb.tick();
    assert_eq!(model::rules(&alb.world.get(INGRESS, "site"))[0].forwards[1].weight, 0);
    (0..100).for_each(|_| alb.tick());
    assert!(alb.has_canary());
    alb.is_down = false;
    alb.until("the canary's removal", |alb| !alb.has_canary());
}

#[test]
fn the_canarys_service_has_node_ports_of_its_own() {
    let mut alb = BehindAlb::adopted(true);
    let spec = |alb: &BehindAlb, name| alb.world.get(Kind::Service, name)["spec"].clone();
    assert!(spec(&alb, "shop-primary")["type"].is_null());
    let canary = spec(&alb, "shop-canary");
    assert!(canary["type"] == "NodePort" && canary["ports"][0]["nodePort"].is_null());
    alb.world.cluster.edit(Kind::Service, "shop-canary", |live| live.0["spec"]["ports"][0]["nodePort"] = 30_001.into());
    alb.world.expect_no_writes();
}
