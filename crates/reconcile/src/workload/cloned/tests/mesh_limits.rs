//! Tests the user's Istio objects that hold an adoption or a release.

use serde_json::json;

use super::{World, container};
use crate::traffic::istio::{DESTINATION_RULE, VIRTUAL_SERVICE};
use tidegate_api::{Command, Phase, Verb, object::json::items};

#[test]
fn a_rule_for_some_callers_holds_adoption_until_both_copies_of_the_service_have_one() {
    let mut world = World::new();
    for host in ["shop", "shop-primary"] {
        add_rule_for_batch(&mut world, host);
        world.run();
        assert!(world.status.message.contains("DestinationRule shop/batch-shop"), "{}", world.status.message);
        world.expect_no_trace();
    }
    assert!(world.reasons.contains("RuleNotCopied"), "{:?}", world.reasons);
    add_rule_for_batch(&mut world, "shop-canary");
    assert_eq!(world.adopted().fewest["shop"], 3);
}

fn add_rule_for_batch(world: &mut World, host: &str) {
    let spec = json!({"host": host, "workloadSelector": {"matchLabels": {"app": "batch"}}});
    world.cluster.create(DESTINATION_RULE, &format!("batch-{host}"), json!({"spec": spec}));
}

#[test]
fn a_revision_that_leaves_a_routed_subset_is_held_even_by_promote_full() {
    let mut world = World::new();
    let rule = json!({"host": "shop", "subsets": [{"name": "main", "labels": {"version": "1"}}]});
    let routes = json!({"hosts": ["shop"], "http": [{"route": [{"destination": {"host": "shop", "subset": "main"}}]}]});
    world.cluster.create(DESTINATION_RULE, "shop", json!({"spec": rule}));
    world.cluster.create(VIRTUAL_SERVICE, "shop", json!({"spec": routes}));
    let mut world = world.adopted();
    let change = |world: &mut World, version: &str| {
        world.edit("shop", |live| {
            container(live)["image"] = "shop:2".into();
            live.set(&["spec", "template", "metadata", "labels", "version"], version);
        });
        world.run();
    };

    world.writes.clear();
    change(&mut world, "2");
    assert_eq!(world.hold(), "SubsetMismatch");
    world.store_command(Verb::Promote, Command { full: true, ..Command::default() });
    world.run();
    assert!(world.status.open_release().unwrap().full);
    assert_eq!((world.hold(), &*world.serving()), ("SubsetMismatch", "3 × shop:1 a"));
    for write in world.writes.iter().filter(|write| write.kind == VIRTUAL_SERVICE) {
        let route = items(&write.object()["spec"]["http"][0]["route"]);
        assert!(route.iter().all(|one| one["destination"]["host"] == "shop" || one["weight"] == 0), "{route:?}");
    }

    change(&mut world, "1");
    world.finish();
    assert_eq!((world.status.phase, world.status.release_number()), (Phase::Succeeded, 2));
    assert_eq!((&*world.serving(), world.fewest["shop"]), ("3 × shop:2 a", 3));
}
