//! Failures and warnings that a cluster reports by itself.

use super::*;

#[test]
fn a_failure_that_a_cluster_of_the_running_wave_reports_rolls_every_cluster_back_at_once() {
    let mut world = World::adopted(two_waves(json!({}), json!({})));
    world.member("b").extra.failure = Some(Note::new(Reason::RevisionFailed, "its health check failed"));
    world.apply("v2").until("v2+0 v1+0");
    assert_eq!(world.after(INTERVAL * 2), "v1+0 v1+0 RolledBack RevisionFailed");
    world.expect_message(&["b: its health check failed"]);
}

#[test]
fn some_warnings_hold_their_clusters_wave_until_they_end_or_are_overruled() {
    let cases: [Act; 2] = [|world| world.member("b").extra.warnings.clear(), |world| _ = world.give(Verb::Promote)];
    for act in cases {
        let mut world = World::adopted(two_waves(json!({}), json!({})));
        world.member("a").extra.warnings = vec![Note::new(Reason::DeprecatedApiInUse, "it holds nothing")];
        world.member("b").extra.warnings = vec![Note::new(Reason::DrainBlocked, "budget db allows no eviction")];
        assert_eq!(world.apply("v2").after(LONG), "v2+0 v1+0 Paused DrainBlocked");
        world.expect_message(&["b: budget db", "promote"]);
        act(&mut world);
        assert_eq!(world.after(LONG), "v2+0 v2+0 Succeeded");
    }
}
