//! What a cordon does to a release.

use super::*;
use tidegate_api::Cordon;

impl World {
    pub(super) fn cordon(&mut self, name: &str, seconds: Option<i64>) -> &mut World {
        let until = seconds.map(|seconds| self.now + SignedDuration::from_secs(seconds));
        self.seen.cordons.insert(name.into(), Cordon { user: "ann".into(), reason: "new nodes".into(), until });
        self
    }

    fn uncordon(&mut self, name: &str) -> &mut World {
        self.seen.cordons.remove(name);
        self
    }
}

fn waves() -> Value {
    two_waves(json!({}), json!({}))
}

#[test]
fn releases_pass_a_cordoned_cluster_whether_or_not_it_answers_and_it_catches_up_through_its_steps() {
    for (policy, is_unreachable) in [(waves(), false), (waves(), true), (json!({}), false), (json!({}), true)] {
        let mut world = World::adopted(policy);
        world.cordon("b", None).member("b").unreachable = is_unreachable;
        assert_eq!(world.apply("v2").after(LONG), "v2+0 v1+0 Succeeded");
        assert_eq!(world.apply("v3").after(LONG), "v3+0 v1+0 Succeeded");
        assert!(world.status.log.is_empty(), "{:?}", world.status.log);
        assert_eq!(world.condition("Cordoned"), Some("b: cordoned by ann: new nodes"));
        assert!(world.condition("Ready").is_some(), "{:?}", world.status.conditions);

        world.uncordon("b").member("b").unreachable = false;
        assert_eq!(world.after(LONG), "v3+0 v3+0 Succeeded");
        assert_eq!((&*world.weights("b"), &world.members["b"].canaries[..]), ("0 10 50 0", &["v3".to_owned()][..]));
        assert_eq!(world.condition("Cordoned"), None);
    }
}

#[test]
fn a_cordon_in_a_step_takes_the_traffic_off_that_canary_and_ends_by_itself() {
    let mut world = World::releasing(json!({}));
    assert!(world.until("v1+10 v1+10").cordon("b", Some(LONG)).after(2).contains(" v1+0 Progressing"));
    assert_eq!(world.after(LONG - 10), "v2+0 v1+0 Succeeded");
    assert_eq!(world.after(LONG), "v2+0 v2+0 Succeeded");
}

#[test]
fn a_cordoned_pilot_has_not_passed() {
    for is_in_step in [false, true] {
        let mut world = World::releasing(waves());
        if is_in_step {
            world.until("v1+10 v1+0");
        }
        assert!(world.cordon("a", None).after(LONG).starts_with("v1+0 v1+0 Paused"), "{}", world.summary());
        world.expect_message(&["cordoned"]);
        assert_eq!(world.uncordon("a").after(LONG), "v2+0 v2+0 Succeeded");
    }
}

#[test]
fn a_rollback_and_an_undo_reach_a_cordoned_cluster() {
    let mut world = World::releasing(two_waves(json!({}), json!({"approval": true})));
    world.until("v2+0 v1+0 Paused").cordon("a", None).run(2).give(Verb::Abort);
    assert_eq!(world.after(30), "v1+0 v1+0 RolledBack Aborted");

    let mut world = World::releasing(waves());
    world.until("v2+0 v2+0 Succeeded").cordon("a", None).run(2).give(Verb::Undo);
    assert_eq!(world.after(30), "v1+0 v1+0 RolledBack Undone");
}

#[test]
fn an_undo_after_a_cluster_has_caught_up_takes_the_change_back_everywhere() {
    let mut world = World::adopted(waves());
    world.cordon("b", None).apply("v2").until("v2+0 v1+0 Succeeded").uncordon("b").until("v2+0 v2+0 Succeeded");
    assert_eq!(world.give(Verb::Undo).after(30), "v1+0 v1+0 RolledBack Undone");
}

#[test]
fn cordons_stay_in_force_while_the_fleet_cannot_be_read() {
    let mut world = World::adopted(json!({}));
    world.cordon("b", None).run(2).uncordon("b").seen.selection = None;
    assert!(world.apply("v2").after(LONG).contains(" v1+0 "), "{}", world.summary());
    assert_eq!(world.weights("b"), "0");
}

#[test]
fn an_alert_after_a_cluster_has_caught_up_takes_the_change_back_wherever_it_is_still_watched() {
    for when in ["v2+0 v1+10", "v2+0 v2+0 Succeeded"] {
        for (delay, expected) in [(1, "v1+0 v1+0 RolledBack Alert"), (700, "v2+0 v1+0 RolledBack Alert")] {
            let mut world = World::adopted(merged(waves(), json!({"watchSeconds": 600})));
            world.cordon("b", None).apply("v2").until("v2+0 v1+0 Succeeded").run(delay).uncordon("b");
            assert_eq!(world.until(when).run(1).fire_alert().after(30), expected, "{when} after {delay} s");
        }
    }
}

#[test]
fn a_cordon_on_a_promoted_pilot_lets_no_other_image_through() {
    let mut world = World::adopted(waves());
    world.member("a").template = "shop:v2".into();
    world.member("b").template = "shop:v3".into();
    world.until("shop:v2+0 v1+0 Paused VersionSkew");
    assert_eq!(world.cordon("a", None).after(LONG), "shop:v2+0 v1+0 Paused VersionSkew");
}

#[test]
fn a_cluster_that_catches_up_does_not_wait_for_those_that_have_its_change() {
    let mut world = World::adopted(merged(waves(), json!({"arrivalSeconds": FOREVER})));
    world.cordon("b", None).apply("v2").until("v2+0 v1+0 Succeeded");
    assert_eq!(world.uncordon("b").after(LONG), "v2+0 v2+0 Succeeded");
}
