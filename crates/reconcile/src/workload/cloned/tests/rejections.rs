//! Tests that a rejected change gets no request, and which edits of it count as a new attempt.

use serde_json::json;

use super::{World, container, manifest};
use crate::workload::change::RESTARTED_AT;
use tidegate_api::{
    Phase, Verb,
    object::{Kind, Object},
};

fn image(live: &mut Object) {
    container(live)["image"] = "shop:2".into();
}

fn bad_mode(live: &mut Object) {
    container(live)["env"][0]["value"] = "bad".into();
}

fn both(live: &mut Object) {
    image(live);
    bad_mode(live);
}

fn good_mode(live: &mut Object) {
    container(live)["env"][0]["value"] = "good".into();
}

fn limits(live: &mut Object) {
    container(live)["resources"] = json!({"limits": {"cpu": "1"}});
}

fn label(live: &mut Object, value: &str) {
    live.set(&["spec", "template", "metadata", "labels", "chart"], value);
}

#[test]
fn only_an_edit_of_a_part_of_the_rejected_change_is_a_new_attempt() {
    type Edit = fn(&mut Object);
    let cases: [(&str, Edit, &[Edit], bool); 11] = [
        (
            "it is reverted and comes back fixed",
            both,
            &[|live| live.set(&["spec"], manifest("shop:1")), |live| _ = [image(live), good_mode(live)]],
            true,
        ),
        ("an image comes on top of a label", |live| label(live, "1"), &[image], false),
        (
            "an image comes on top of a restart",
            |live| live.set(&[&["spec", "template"][..], &RESTARTED_AT].concat(), "now"),
            &[image],
            true,
        ),
        ("the variable is fixed", both, &[good_mode], true),
        ("the variable is put back", both, &[|live| container(live)["env"][0]["value"] = "a".into()], true),
        ("another field is edited", both, &[limits], false),
        ("and edited again", both, &[limits, |live| container(live)["resources"] = json!({"limits": {}})], false),
        ("and then the variable is fixed", both, &[limits, good_mode], true),
        ("an image comes on top of the variable", bad_mode, &[image], false),
        ("its label is edited", |live| _ = [bad_mode(live), label(live, "1")], &[|live| label(live, "2")], false),
        ("it was only a label", |live| label(live, "1"), &[|live| label(live, "2")], true),
    ];
    let adopted = World::new().adopted();
    for (name, change, edits, is_attempt) in cases {
        let mut world = adopted.clone();
        world.release(change);
        world.command(Verb::Abort);
        for edit in edits {
            world.reasons.clear();
            world.edit("shop", edit);
            world.run();
        }
        let found = (world.status.release_number() == 2, world.reasons.contains("StillRejected"));
        assert_eq!(found, (is_attempt, !is_attempt), "{name}");
    }
}

#[test]
fn a_restart_after_a_rollback_restarts_what_serves_each_time_and_starts_no_release() {
    let mut world = World::new().adopted();
    world.release(bad_mode);
    world.command(Verb::Abort);
    for _ in 0..2 {
        let before = world.serving_pods();
        world.restart("shop");
        world.run();
        assert!(world.serving_pods().is_disjoint(&before));
        assert_eq!((&*world.serving(), world.status.release_number()), ("3 × shop:1 a", 1));
    }
    world.expect_no_writes();
}

#[test]
fn a_selector_that_is_applied_again_after_a_rollback_finds_no_pod_of_the_canary() {
    let mut world = World::new().adopted();
    world.cluster.keeps_garbage = true;
    world.release(image);
    world.command(Verb::Abort);
    assert_eq!(world.status.phase, Phase::RolledBack);

    world.cluster.edit(Kind::Service, "shop", |live| live.set(&["spec", "selector"], json!({"app": "shop"})));
    assert_eq!(world.serving(), "3 × shop:1 a");
}

#[test]
fn a_selector_that_is_handed_back_during_a_release_finds_no_pod_of_the_canary() {
    let mut world = World::new().adopted();
    world.cluster.keeps_garbage = true;
    world.release(image);
    world.edit("shop", |live| live.set(&["spec", "template"], manifest("shop:1")["template"].take()));
    world.remove();

    assert_eq!(world.get(Kind::Service, "shop")["spec"]["selector"], json!({"app": "shop"}));
    // The primary's pods are left too.
    assert_eq!(world.serving(), "6 × shop:1 a");
}
