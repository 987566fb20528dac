//! Tests `eject`, which hands a workload back while no controller runs.

use jiff::SignedDuration;
use serde_json::json;

use super::{World, container};
use crate::workload::eject::{self, Held};
use tidegate_api::{
    Phase, RoutingProvider, Verb,
    object::{Kind, Object, json::text},
};

impl World {
    fn held(&self) -> Option<Held> {
        eject::inspect(&self.cluster, (Kind::Deployment, "shop", "shop"), 1).unwrap().unwrap()
    }

    /// Runs `eject` for at most this many rounds of writes, and returns whether it has finished.
    fn eject_for(&mut self, rounds: usize) -> bool {
        let Some(held) = self.held() else { return true };
        self.perform(held.probe(&self.cluster).unwrap().as_slice());
        (0..rounds).any(|_| {
            self.cluster.now += SignedDuration::from_millis(400);
            let out = held.plan(&self.cluster, self.cluster.now).unwrap();
            assert_eq!(out.observed.problem, None);
            self.perform(&out.writes);
            self.cluster.run();
            out.observed.left
        })
    }

    #[track_caller]
    fn expect_ejected(&mut self, case: &str) {
        assert!(self.eject_for(60), "{case}");
        assert_eq!((&*self.serving(), self.fewest["shop"]), ("3 × shop:1 a", 3), "{case}");
        assert!(self.held().is_none(), "{case}");
        self.expect_no_trace();
    }
}

fn broken(live: &mut Object) {
    container(live)["image"] = "shop:2".into();
}

#[test]
fn the_revision_that_serves_is_handed_back_from_any_state_even_if_eject_is_interrupted() {
    type Reach = fn(&mut World);
    let cases: [(&str, Reach); 5] = [
        ("idle", |_| {}),
        ("in a release", |world| world.release(broken)),
        ("rejected", |world| _ = [world.release(broken), world.command(Verb::Abort)]),
        ("changed with no controller", |world| world.cluster.edit(Kind::Deployment, "shop", broken)),
        ("rejected, with its Rollout removed", |world| {
            world.release(broken);
            world.command(Verb::Abort);
            world.remove();
        }),
    ];
    for router in [RoutingProvider::Istio, RoutingProvider::None] {
        let mut adopted = World::new();
        adopted.spec.block.traffic_routing_provider = router;
        let adopted = adopted.adopted();
        for (name, reach) in cases {
            let mut reached = adopted.clone();
            reach(&mut reached);
            for interrupted_after in 0..20 {
                let mut world = reached.clone();
                world.eject_for(interrupted_after);
                world.expect_ejected(&format!("{router:?}, {name}, interrupted after {interrupted_after}"));
            }
        }
    }
}

#[test]
fn a_service_that_was_edited_for_the_rejected_revision_still_reaches_the_pods() {
    let mut world = World::new().adopted();
    world.release(|live| {
        broken(live);
        live.set(&["spec", "template", "metadata", "labels", "version"], "2");
        container(live)["ports"] = json!([{"name": "http", "containerPort": 8080}]);
    });
    world.cluster.edit(Kind::Service, "shop", |live| {
        live.set(&["spec", "selector"], json!({"app": "shop", "version": "2"}));
        live.0["spec"]["ports"][0]["targetPort"] = "http".into();
    });
    world.command(Verb::Abort);
    world.fewest.clear();
    world.expect_ejected("");
    assert_eq!(world.get(Kind::Service, "shop")["spec"]["ports"][0]["targetPort"], 8080);
}

fn with_rejected_config_map() -> World {
    let mut world = World::new();
    world.cluster.create(Kind::ConfigMap, "settings", json!({"data": {"size": "good"}}));
    let reference = json!([{"configMapRef": {"name": "settings"}}]);
    world.cluster.edit(Kind::Deployment, "shop", |live| container(live)["envFrom"] = reference);
    let mut world = world.adopted();
    world.cluster.edit(Kind::ConfigMap, "settings", |live| live.set(&["data", "size"], "bad"));
    world.run();
    world.command(Verb::Abort);
    world
}

#[test]
fn a_config_map_that_was_rejected_is_neither_used_nor_overwritten() {
    let mut world = with_rejected_config_map();
    world.expect_ejected("");
    let mut live = Object::clone(&world.get(Kind::Deployment, "shop"));
    let used = text(&container(&mut live)["envFrom"][0]["configMapRef"]["name"]).to_owned();
    let sizes = [&*used, "settings"].map(|name| world.get(Kind::ConfigMap, name)["data"]["size"].clone());
    assert_eq!(sizes, ["good", "bad"]);
}

#[test]
fn an_optional_config_map_whose_creation_was_rejected_stays_absent() {
    let mut world = World::new();
    let reference = json!([{"configMapRef": {"name": "settings", "optional": true}}]);
    world.cluster.edit(Kind::Deployment, "shop", |live| container(live)["envFrom"] = reference);
    let mut world = world.adopted();
    world.cluster.create(Kind::ConfigMap, "settings", json!({"data": {"size": "bad"}}));
    world.run();
    world.command(Verb::Abort);
    world.expect_ejected("");
    let mut live = Object::clone(&world.get(Kind::Deployment, "shop"));
    let used = &container(&mut live)["envFrom"][0]["configMapRef"];
    assert_eq!((world.cluster.find(Kind::ConfigMap, text(&used["name"])), &used["optional"]), (None, &json!(true)));
}

#[test]
fn it_is_refused_while_only_the_rejected_content_of_a_config_map_is_left() {
    let mut world = with_rejected_config_map();
    for copy in world.cluster.all(Kind::ConfigMap).iter().filter(|one| one.is_ours()) {
        world.cluster.delete(Kind::ConfigMap, copy.name());
    }
    let refusal = eject::inspect(&world.cluster, (Kind::Deployment, "shop", "shop"), 1).unwrap().err();
    assert!(refusal.is_some_and(|why| why.contains("ConfigMap settings has changed")));

    world.cluster.edit(Kind::ConfigMap, "settings", |live| live.set(&["data", "size"], "good"));
    world.expect_ejected("");
}

#[test]
fn a_running_controller_undoes_the_probe_and_one_that_returns_later_adopts_the_workload_again() {
    let mut world = World::new().adopted();
    world.release(broken);
    let held = world.held().unwrap();
    world.perform(held.probe(&world.cluster).unwrap().as_slice());
    assert!(held.probe(&world.cluster).unwrap().is_none());
    world.run_for(1);
    assert!(held.probe(&world.cluster).unwrap().is_some());

    world.expect_ejected("");
    world.run_for(30);
    assert_eq!((&*world.serving(), world.fewest["shop"]), ("3 × shop:1 a", 3));
    assert!(world.held().is_some() && world.status.phase != Phase::Progressing, "{}", world.status.message);
}

#[test]
fn a_tag_that_was_pushed_again_is_pinned_to_the_build_that_serves() {
    for was_promoted in [false, true] {
        let mut world = World::new().adopted();
        world.cluster.build = "sha256:bad";
        world.restart("shop");
        if was_promoted {
            world.finish();
        }
        world.command(if was_promoted { Verb::Undo } else { Verb::Abort });
        world.eject_for(3);
        assert!(world.eject_for(60));
        assert_eq!(world.serving(), "3 × shop:1@sha256:good a", "promoted: {was_promoted}");
    }
}

#[test]
fn a_secret_that_was_pruned_with_the_rejected_change_is_restored() {
    let reads = |name: &'static str| {
        move |live: &mut Object| container(live)["envFrom"] = json!([{"secretRef": {"name": name}}])
    };
    let mut world = World::new();
    ["db-1", "db-2"]
        .into_iter()
        .for_each(|name| world.cluster.create(Kind::Secret, name, json!({"data": {"A": name}})));
    world.cluster.edit(Kind::Deployment, "shop", reads("db-1"));
    let mut world = world.adopted();
    world.release(reads("db-2"));
    world.cluster.delete(Kind::Secret, "db-1");
    world.command(Verb::Abort);
    assert!(world.eject_for(60));
    assert_eq!(world.get(Kind::Secret, "db-1")["data"]["A"], "db-1");
}
