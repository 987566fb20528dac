//! The approvals before a blue/green switch and before a promotion.

use super::*;

fn routing(settings: Value) -> Value {
    json!({"trafficRouting": settings})
}

fn before_promotion(policy: Value) -> Value {
    merged(routing(json!({"promotionApproval": true})), policy)
}

#[test]
fn each_approval_holds_while_the_checks_go_on_and_no_edit_removes_it() {
    let cases = [
        (routing(json!({"analysisTimes": 2, "switchApproval": true})), "v1+0 v1+0", "the switch to 100%"),
        (before_promotion(json!({})), "v1+50 v1+50", "the promotion"),
        (before_promotion(routing(json!({"analysisTimes": 2}))), "v1+100 v1+100", "the promotion"),
        (before_promotion(json!({"waves": [{"bakeSeconds": 60}]})), "v1+50 v1+50", "the promotion"),
    ];
    for (policy, weights, what) in cases {
        let (mut world, held) = (World::releasing(policy), format!("{weights} Paused Approval"));
        assert_eq!(world.after(LONG * 2), held);
        world.expect_message(&[what, "tidegate promote shop"]);
        assert_eq!(world.status.release.as_ref().unwrap().is_at_last_step(), what == "the promotion");
        world.edit(routing(json!({"switchApproval": null, "promotionApproval": null})));
        assert_eq!(world.restart().after(LONG), held);

        world.clone().give(Verb::Promote).until("v2+0 v2+0 Succeeded");
        world.clone().give_with(Verb::Promote, full()).until("v2+0 v2+0 Succeeded");
        world.value = 9.0;
        world.until("v1+0 v1+0 RolledBack CheckFailed");
    }
}

#[test]
fn passing_the_last_step_and_the_bake_does_not_approve_the_promotion() {
    let last = steps(json!([{"weight": 50, "durationSeconds": FOREVER}]));
    let mut world = World::releasing(before_promotion(merged(last, json!({"waves": [{"bakeSeconds": FOREVER}]}))));
    assert_eq!(world.until("v1+50").run(5).give(Verb::Promote).after(LONG), "v1+50 v1+50 Progressing");
    assert_eq!(world.give(Verb::Promote).after(LONG), "v1+50 v1+50 Paused Approval");
    world.give(Verb::Promote).until("v2+0 v2+0 Succeeded");
}

#[test]
fn each_wave_and_each_approval_needs_its_own_promote() {
    let both = before_promotion(routing(json!({"analysisTimes": 1, "switchApproval": true})));
    let mut world = World::releasing(merged(both, two_waves(json!({}), json!({}))));
    for weights in ["v1+0 v1+0", "v1+100 v1+0", "v2+0 v1+0", "v2+0 v1+100"] {
        assert_eq!(world.after(LONG), format!("{weights} Paused Approval"));
        world.give(Verb::Promote);
    }
    world.until("v2+0 v2+0 Succeeded");
}

#[test]
fn a_promotion_without_analysis_still_waits_for_its_approval() {
    let mut world = World::releasing(before_promotion(json!({"skipTrafficAnalysis": true})));
    assert_eq!(world.after(LONG), "v1+0 v1+0 Paused Approval");
    assert_eq!(world.edit(routing(json!({"promotionApproval": false}))).after(LONG), "v1+0 v1+0 Paused Approval");
    world.give(Verb::Promote).until("v2+0 v2+0 Succeeded");
}

#[test]
fn a_restart_neither_asks_for_an_approval_again_nor_turns_it_into_skipping_a_cluster() {
    let mut world = World::releasing(two_waves(json!({}), json!({"approval": true})));
    world.until("v2+0 v1+0 Paused Approval").events.clear();
    assert_eq!(world.restart().after(1), "v2+0 v1+0 Paused Approval");
    assert!(world.run(5).events.is_empty(), "{:?}", world.events);
    world.restart().give(Verb::Promote).restart().until("v2+0 v2+0 Succeeded");
}
