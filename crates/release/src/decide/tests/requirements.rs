//! `requires`, and images that have passed an earlier wave in an earlier release.

use super::*;

/// Staging and production, on one clock.
struct Environments {
    staging: World,
    production: World,
}

impl Environments {
    fn new(soak_seconds: u32) -> Environments {
        let requires = json!({"requires": [{"rollout": "shop", "namespace": "staging", "soakSeconds": soak_seconds}]});
        let [mut staging, mut production] = [json!({}), requires].map(World::adopted);
        [&mut staging, &mut production].into_iter().for_each(|world| _ = world.apply("shop:1"));
        let mut both = Environments { staging, production };
        both.run(soak_seconds as i64 + 100);
        both
    }

    fn run(&mut self, seconds: i64) -> &mut World {
        for _ in 0..seconds {
            let status = Ok(self.staging.run(1).status.clone().into());
            self.production.seen.required = [("staging/shop".into(), status)].into();
            self.production.run(1);
        }
        &mut self.production
    }

    /// Releases each image in staging, and leaves it there for this long in all.
    fn stage(&mut self, images: &[&str], seconds: i64) {
        for image in images {
            self.staging.apply(image);
            self.run(seconds);
        }
    }

    fn release(&mut self, image: &str) -> &mut World {
        self.production.apply(image);
        self.run(60)
    }
}

const HELD: &str = "shop:1+0 shop:1+0 Paused RequirementUnmet";
const RELEASED: &str = "shop:2+0 shop:2+0 Succeeded";

#[test]
fn a_release_waits_until_its_image_has_succeeded_and_soaked() {
    let mut both = Environments::new(200);
    assert_eq!(
        both.release("shop:2").expect_message(&["shop:2 has not succeeded in Rollout staging/shop"]).summary(),
        HELD
    );
    both.stage(&["shop:2"], 200);
    assert_eq!(both.production.expect_message(&["soaks", "until"]).weights("a"), "0 10 50 0");
    assert_eq!(both.production.summary(), HELD);
    assert_eq!(both.run(80).summary(), RELEASED);
}

#[test]
fn an_image_counts_after_staging_has_moved_on_even_beyond_its_history() {
    let mut both = Environments::new(30);
    let later = Vec::from_iter((2..15).map(|version| format!("shop:{version}")));
    both.stage(&Vec::from_iter(later.iter().map(String::as_str)), 40);
    assert!(both.staging.status.history.iter().all(|record| record.images != ["shop:2"]));
    assert_eq!(both.release("shop:2").summary(), RELEASED);
}

#[test]
fn an_image_that_failed_was_undone_or_was_replaced_too_soon_does_not_count() {
    type Case = (fn(&mut Environments), &'static str);
    let cases: [Case; 4] = [
        (|both| both.stage(&["shop:3"], 200), "before it had run for 1m 40s"),
        (|both| _ = both.staging.give(Verb::Undo), "was undone"),
        (|both| _ = both.staging.fire_alert(), "has not succeeded"),
        (|both| _ = both.staging.edit(json!({"onFailure": "pause"})).fire_alert(), "has not succeeded"),
    ];
    for (act, words) in cases {
        let mut both = Environments::new(100);
        both.stage(&["shop:2"], 40);
        act(&mut both);
        both.run(200);
        assert_eq!(both.release("shop:2").expect_message(&[words]).summary(), HELD);
        both.production.give(Verb::Promote);
        assert_eq!(both.run(60).summary(), RELEASED);
    }
}

#[test]
fn an_image_that_an_undo_brings_back_soaks_from_then() {
    let mut both = Environments::new(200);
    both.stage(&["shop:2"], 40);
    both.stage(&["shop:3"], 300);
    both.staging.give(Verb::Undo);
    assert_eq!(both.release("shop:2").expect_message(&["soaks", "until"]).summary(), HELD);
    assert_eq!(both.run(220).summary(), RELEASED);
}

#[test]
fn an_undo_in_staging_holds_a_release_that_has_begun() {
    let mut both = Environments::new(0);
    both.stage(&["shop:2"], 40);
    both.production.apply("shop:2");
    both.run(6);
    both.staging.give(Verb::Undo);
    assert_eq!(both.run(LONG * 2).summary(), "shop:1+10 shop:1+10 Paused RequirementUnmet");
}

#[test]
fn an_image_that_passed_the_first_wave_goes_to_the_second_after_the_first_has_moved_on() {
    // With a short wait for `b`, the release of shop:2 succeeds. With a long one, shop:3 supersedes it.
    for arrival_seconds in [10, 100] {
        let mut world =
            World::adopted(merged(two_waves(json!({}), json!({})), json!({"arrivalSeconds": arrival_seconds})));
        world.apply("shop:1").until("shop:1+0 shop:1+0 Succeeded");
        world.member("a").template = "shop:2".into();
        world.run(50).member("a").template = "shop:3".into();
        let mut untried = world.run(LONG).clone();
        world.member("b").template = "shop:2".into();
        world.until("shop:3+0 shop:2+0 Succeeded");
        untried.member("b").template = "shop:9".into();
        untried.until("shop:3+0 shop:1+0 Paused VersionSkew");
    }
}

#[test]
fn a_rollout_that_requires_itself_says_so() {
    let mut world = World::adopted(json!({"requires": [{"rollout": "shop"}]}));
    world.apply("shop:2").run(LONG).expect_message(&["names this Rollout itself"]);
}

#[test]
fn a_commit_that_changes_the_workload_again_is_not_taken_for_that_of_the_open_release() {
    let mut world = World::adopted(json!({}));
    world.apply("shop:2").run(6).member("b").template = "shop:3".into();
    ["a", "b"].into_iter().for_each(|name| world.member(name).extra.source_revision = Some("c3".into()));
    let status = &world.run(6).status;
    let commits = [&status.history[0].source_revision, &status.open_release().unwrap().source_revision];
    assert_eq!(commits.map(Option::as_deref), [None, Some("c3")]);
}

#[test]
fn an_image_that_skipped_its_checks_does_not_count_even_once_it_has_left_the_history() {
    let mut both = Environments::new(0);
    both.staging.apply("shop:2").run(5).give_with(Verb::Promote, full()).until(RELEASED);
    assert_eq!(both.release("shop:2").expect_message(&["skipped its checks"]).summary(), HELD);
    let later = Vec::from_iter((3..15).map(|version| format!("shop:{version}")));
    both.stage(&Vec::from_iter(later.iter().map(String::as_str)), 100);
    assert_eq!(both.run(60).summary(), HELD);
}
