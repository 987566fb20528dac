//! Tests whole releases of a Deployment in one cluster, with the real `decide` and reconcile and a fake cluster.

mod agent;
mod alb;
mod argo;
mod autoscalers;
mod cluster;
mod config_maps;
mod drain;
mod eject;
mod kubectl;
mod mesh_limits;
mod other_writers;
mod recovery;
mod rejections;
mod related_objects;
mod services;
mod shared_service;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    context::{ClusterContext, Outcome, Write},
    fail_safe::{self, Agent},
    traffic::istio::{DESTINATION_RULE, VIRTUAL_SERVICE},
};
use cluster::Cluster;
use tidegate_api::{
    Command, Labels, Phase, RolloutSpec, RolloutStatus, Verb,
    object::{Kind, Object, Shared, json::text},
    state::{ClusterReport, DesiredState, ObservedState, Reconciled},
};
use tidegate_release::{Observation, decide};

/// One Rollout, and the one cluster that it has.
#[derive(Clone)]
struct World {
    cluster: Cluster,
    spec: RolloutSpec,
    owner: &'static str,
    agent: Agent,
    status: RolloutStatus,
    observation: Observation,
    /// The reasons of all events, problems and warnings so far.
    reasons: BTreeSet<String>,
    /// The fewest endpoints that each of the user's Services has had after a reconcile.
    fewest: BTreeMap<String, usize>,
    writes: Vec<Write>,
}

/// The spec of the Deployment `shop`, with three replicas.
fn manifest(image: &str) -> Value {
    let app = json!({
        "name": "app",
        "image": image,
        "env": [{"name": "MODE", "value": "a"}],
        "ports": [{"containerPort": 8080}],
    });
    let template = json!({"metadata": {"labels": {"app": "shop", "version": "1"}}, "spec": {"containers": [app]}});
    json!({"replicas": 3, "selector": {"matchLabels": {"app": "shop"}}, "template": template})
}

fn service(selector: Value) -> Value {
    json!({"spec": {"selector": selector, "ports": [{"name": "http", "port": 8080, "targetPort": 8080}]}})
}

fn container(workload: &mut Object) -> &mut Value {
    &mut workload.0["spec"]["template"]["spec"]["containers"][0]
}

impl World {
    /// A cluster that runs `shop:1` after `shop:0`, and a Rollout that waits for approval at a weight of 75.
    fn new() -> World {
        let mut cluster = Cluster::default();
        cluster.build = "sha256:good";
        cluster.create(Kind::Service, "shop", service(json!({"app": "shop"})));
        cluster.create(Kind::Deployment, "shop", json!({"spec": manifest("shop:0")}));
        cluster.run();
        cluster.edit(Kind::Deployment, "shop", |live| live.set(&["spec"], manifest("shop:1")));
        cluster.run();
        let policy = json!({
            "trafficRouting": {"canaryStrategy": {"steps": [{"weight": 75}, {"weight": 80, "approval": true}]}},
            "trafficAnalysis": {"checkIntervalSeconds": 2},
            "drainSeconds": 1,
            "rolloutTimeoutSeconds": 60,
        });
        let selection = Some(BTreeMap::from([("eu".into(), Some(Labels::new()))]));
        World {
            cluster,
            spec: tidegate_api::testing::spec(policy),
            owner: "shop/shop",
            agent: Agent::Absent,
            status: RolloutStatus::default(),
            observation: Observation {
                rollout: tidegate_api::RolloutName { namespace: "web".into(), name: "shop".into() },
                selection,
                ..Observation::default()
            },
            reasons: BTreeSet::new(),
            fewest: BTreeMap::new(),
            writes: Vec::new(),
        }
    }

    fn adopted(mut self) -> World {
        self.run();
        assert_eq!((self.status.phase, &*self.serving()), (Phase::Ready, "3 × shop:1 a"), "{}", self.status.message);
        self
    }

    /// Lets 12 seconds pass, which is enough for a release to reach its approval or its end.
    fn run(&mut self) {
        self.run_for(12);
    }

    fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.cluster.now += SignedDuration::from_secs(1);
            while self.decide() {}
        }
    }

    /// Reconciles the cluster and decides once, and returns whether the status has changed.
    fn decide(&mut self) -> bool {
        for cluster in self.status.clusters.clone() {
            let desired = DesiredState::within(&self.status, &cluster);
            let observed = self.reconcile(&desired);
            self.reasons.extend(observed.problem.iter().chain(&observed.warnings).map(|note| note.reason.to_string()));
            let seen = Reconciled { desired, observed, shifted_at: None };
            self.observation.reports.insert(cluster.name, ClusterReport::Reconciled(Box::new(seen)));
        }
        let plan = decide(self.spec.policy(), &self.status, &self.observation, self.cluster.now);
        self.reasons.extend(plan.events.into_iter().map(|event| event.note.reason.to_string()));
        std::mem::replace(&mut self.status, plan.status) != self.status
    }

    fn plan(&self, desired: &DesiredState) -> Outcome {
        let (reader, now) = (&self.cluster, self.cluster.now);
        let ctx = ClusterContext { reader, spec: &self.spec, owner: self.owner, namespace: "shop", desired, now };
        fail_safe::plan(&ctx, &self.agent).unwrap()
    }

    fn reconcile(&mut self, desired: &DesiredState) -> ObservedState {
        for round in 0..40 {
            // As in a real cluster, the Deployment controller is behind our own writes.
            let has_caught_up = round % 2 == 0;
            if has_caught_up {
                self.cluster.run();
            }
            let out = self.plan(desired);
            self.perform(&out.writes);
            if out.writes.is_empty() && has_caught_up {
                return out.observed;
            }
            self.writes.extend(out.writes);
        }
        panic!("the writes never end: {:?}", self.writes.last().map(|write| (write.kind, &write.purpose)));
    }

    fn perform(&mut self, writes: &[Write]) {
        writes.iter().for_each(|write| self.cluster.apply(write));
        for service in self.cluster.all(Kind::Service).iter().filter(|one| !one.is_ours()) {
            let endpoints = self.cluster.endpoints(service.name()).len();
            let fewest = self.fewest.entry(service.name().into()).or_insert(endpoints);
            *fewest = endpoints.min(*fewest);
        }
    }

    /// Stores a command for the latest release, and lets no time pass.
    fn store_command(&mut self, verb: Verb, options: Command) {
        let command = Command { id: self.cluster.now.to_string(), release: self.status.release_number(), ..options };
        self.observation.commands = vec![(verb, Ok(command))];
    }

    fn command(&mut self, verb: Verb) {
        self.store_command(verb, Command::default());
        self.run();
    }

    /// Changes the image of the user's Deployment, and lets no time pass.
    fn store_image(&mut self, image: &str) {
        self.cluster.edit(Kind::Deployment, "shop", |live| container(live)["image"] = image.into());
    }

    /// Lets any release start, approves it, and lets it end.
    fn finish(&mut self) {
        self.run();
        if self.hold() == "Approval" {
            self.command(Verb::Promote);
        }
    }

    fn hold(&self) -> &str {
        self.status.open_release().and_then(|release| release.hold.as_ref()).map_or("", |hold| hold.reason.as_str())
    }

    /// Changes the user's Deployment, and lets the release reach its approval.
    fn release(&mut self, change: impl FnOnce(&mut Object)) {
        self.cluster.edit(Kind::Deployment, "shop", change);
        self.run();
        assert_eq!(self.hold(), "Approval", "{}", self.status.message);
    }

    fn release_image(&mut self, image: &str) {
        self.release(|live| container(live)["image"] = image.into());
    }

    /// Deletes the Rollout, and leaves a new one ready to start.
    fn remove(&mut self) {
        self.observation.deleting = true;
        self.run();
        assert!(self.status.clusters.is_empty(), "{}", self.status.message);
        (self.status, self.observation.deleting) = (RolloutStatus::default(), false);
        self.observation.reports.clear();
    }

    fn get(&self, kind: Kind, name: &str) -> Shared {
        self.cluster.find(kind, name).unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    /// The pods behind a Service, as `3 × shop:1 a`, with their `MODE`.
    fn behind(&self, service: &str) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for pod in self.cluster.endpoints(service) {
            let app = &pod["spec"]["containers"][0];
            *counts.entry(format!("{} {}", text(&app["image"]), text(&app["env"][0]["value"]))).or_default() += 1;
        }
        Vec::from_iter(counts.iter().map(|(version, pods)| format!("{pods} × {version}"))).join(", ")
    }

    fn serving(&self) -> String {
        self.behind("shop")
    }

    fn serving_pods(&self) -> BTreeSet<String> {
        self.cluster.endpoints("shop").iter().map(|pod| pod.name().to_owned()).collect()
    }

    fn expect_no_writes(&mut self) {
        self.writes.clear();
        self.run();
        assert!(self.writes.is_empty(), "{:?}", self.writes.first().map(|write| (write.kind, &write.purpose)));
    }

    fn expect_no_trace(&self) {
        use Kind::*;
        for kind in [
            Budget,
            ControllerRevision,
            Deployment,
            DESTINATION_RULE,
            ReplicaSet,
            Service,
            VerticalAutoscaler,
            VIRTUAL_SERVICE,
        ] {
            for object in self.cluster.all(kind) {
                assert!(!object.to_string().contains("tidegate"), "{}", object.0);
            }
        }
    }
}
