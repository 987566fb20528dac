//! A primary whose new pods don't start, or start to crash, while a later wave waits.

use super::*;

#[test]
fn a_primary_that_is_not_ready_stops_later_waves_and_is_rolled_back() {
    let stuck: Act = |world| {
        world.until("v1+50").member("a").is_rolling = true;
        world.until("v2+50").expect_message(&["being promoted in a"]);
    };
    let crashing: Act = |world| world.until("v2+0 v1+0 Paused Approval").member("a").is_unhealthy = true;
    let cases = [(stuck, "a: ", "Insufficient cpu"), (crashing, "a, after promotion: ", "CrashLoopBackOff")];
    for (fail, cluster, reason) in cases {
        let mut world = World::releasing(two_waves(json!({}), json!({"approval": true})));
        fail(&mut world);
        world.member("a").extra.waiting = Some(Note::new(Reason::PodsNotReady, reason));
        world.run(5);

        world.edit(json!({"rolloutTimeoutSeconds": 2})).until("v1+");
        let member = world.member("a");
        (member.is_rolling, member.is_unhealthy, member.extra.waiting) = (false, false, None);
        assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack PodsNotReady");
        world.expect_message(&[cluster, reason]).expect_event(Reason::RollingBack, &["v2", cluster, reason]);
        assert_eq!((&*world.weights("b"), &*world.members["b"].primaries), ("0", &["v1".to_owned()][..]));
    }
}
