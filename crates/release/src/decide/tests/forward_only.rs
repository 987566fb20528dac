//! Changes that can't be taken back. A revision with `!` in its name is one.

use super::*;

fn forced() -> Command {
    Command { force: true, ..Command::default() }
}

/// `a` is promoted, and the canary in `b` has failed.
fn failed_in_second_wave() -> World {
    let mut world = World::adopted(two_waves(json!({}), json!({})));
    world.member("b").value = Some(9.0);
    world.apply("v2!1").until("v2!1+0 v1+0 Paused Failed").expect_message(&["forward-only", "no primary goes back"]);
    world
}

#[test]
fn a_failure_takes_traffic_off_the_canary_and_waits_even_if_nothing_is_promoted() {
    let mut world = World::adopted(json!({}));
    world.value = 9.0;
    assert_eq!(world.apply("v2!1").after(LONG), "v1+0 v1+0 Paused Failed");
    assert_eq!(world.weights("a"), "0 10 0");
}

#[test]
fn nothing_but_a_forced_undo_returns_a_promoted_primary() {
    let cases: [(&str, Act); 5] = [
        ("abort", |world| _ = world.give(Verb::Abort)),
        ("a deselection", |world| _ = world.select("a", None)),
        ("the Rollout's deletion", |world| world.seen.deleting = true),
        ("a newer change that fails", |world| {
            world.value = 9.0;
            world.apply("v3!1").run(60).give(Verb::Abort);
        }),
        ("a hub with no status", |world| {
            world.status = RolloutStatus::default();
            world.restart().run(LONG).give(Verb::Abort);
        }),
    ];
    for (what, act) in cases {
        let mut world = failed_in_second_wave();
        act(&mut world);
        assert_eq!(world.run(LONG).members["a"].primaries, ["v1", "v2!1"], "after {what}");
    }

    let mut world = failed_in_second_wave();
    world.give(Verb::Abort).until("v2!1+0 v1+0 RolledBack").expect_message(&["except in a"]);
    expect_words(&world.refusal(Verb::Undo, Command::default()), &["forward-only", "--force"]);
    assert_eq!(world.give_with(Verb::Undo, forced()).after(LONG), "v1+0 v1+0 RolledBack Undone");
}

#[test]
fn a_promotion_that_has_begun_is_not_taken_back() {
    let mut world = World::adopted(json!({}));
    world.member("a").is_rolling = true;
    world.apply("v2!1").until("v2!1+50").give(Verb::Abort).member("a").is_rolling = false;
    assert_eq!(world.after(LONG), "v2!1+0 v2!1+0 RolledBack Aborted");
}

#[test]
fn a_retry_brings_it_to_the_remaining_clusters() {
    let mut world = failed_in_second_wave();
    world.give(Verb::Abort).run(5).member("b").value = None;
    world.give(Verb::Retry).until("v2!1+0 v2!1+0 Succeeded");
}

#[test]
fn an_alert_after_its_success_waits_for_a_person() {
    let mut world = World::adopted(json!({}));
    world.apply("v2!1").until("v2!1+0 v2!1+0 Succeeded").fire_alert();
    assert_eq!(world.after(30), "v2!1+0 v2!1+0 Succeeded Alert");
    world.expect_event(Reason::Failed, &["undo shop -n web --force"]);
}

#[test]
fn a_later_change_that_leaves_the_annotation_alone_is_rolled_back_and_undone_as_usual() {
    let mut world = World::adopted(json!({}));
    world.apply("v2!1").until("v2!1+0 v2!1+0 Succeeded").value = 9.0;
    world.apply("v3!1").until("v2!1+0 v2!1+0 RolledBack CheckFailed").value = 0.0;
    world.apply("v4!1").until("v4!1+0 v4!1+0 Succeeded").give(Verb::Undo).until("v2!1+0 v2!1+0 RolledBack Undone");
    expect_words(&world.refusal(Verb::Undo, Command::default()), &["--force"]);
}
