//! Whole releases by a mirror, and by a step of under one percent.

use super::*;

#[test]
fn a_mirror_stops_when_weights_begin() {
    let mirror = json!({"trafficRouting": {"mirror": true, "mirrorWeight": 50}, "waves": [{"bakeSeconds": FOREVER}]});
    let mut world = World::releasing(merged(steps(json!([{"weight": 50}])), mirror));
    let mut shares = Vec::from_iter((0..LONG).map(|_| world.run(1).members["a"].record.share.to_string()));
    shares.dedup();
    assert_eq!(shares, ["0%", "mirrored requests", "50%"]);
    world.expect_message(&["baking"]);
}

#[test]
fn one_promote_ends_a_step_of_under_one_percent_and_another_approves_the_next() {
    let first = json!({"weight": 0.5, "durationSeconds": FOREVER});
    let mut world = World::releasing(steps(json!([first, {"weight": 50, "approval": true, "durationSeconds": 2}])));
    assert_eq!(world.after(LONG), "v1+0.5 v1+0.5 Progressing");
    assert_eq!(world.give(Verb::Promote).after(LONG), "v1+0.5 v1+0.5 Paused Approval");
    assert_eq!(world.give(Verb::Promote).after(LONG), "v2+0 v2+0 Succeeded");
    assert_eq!(world.weights("a"), "0 0.5 50 0");
}
