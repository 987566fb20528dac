//! The workload changes again before its release has ended.

use super::*;

#[test]
fn a_third_revision_starts_from_no_traffic_with_no_approval_carried_over() {
    let mut world = World::releasing(json!({"waves": [{"approval": true, "bakeSeconds": FOREVER}]}));
    world.until("v1+0 v1+0 Paused Approval").give(Verb::Promote).until("v1+50").run(30);
    assert_eq!(world.apply("v3").after(LONG), "v1+0 v1+0 Paused Approval");
    assert_eq!((world.status.release_number(), world.status.history[0].state), (2, State::Superseded));
    assert_eq!(world.members["a"].canaries, ["v2"]);

    world.give(Verb::Promote).run(LONG).give(Verb::Promote).until("v3+0 v3+0 Succeeded");
    assert_eq!(world.weights("a"), "0 10 50 0 10 50 0");
    assert_eq!(world.members["a"].primaries, ["v1", "v3"]);
}

#[test]
fn a_third_revision_during_promotion_is_judged_by_itself_and_its_failure_restores_the_baseline() {
    let mut world = World::releasing(two_waves(json!({}), json!({})));
    world.until("v2+0 v1+50").member("b").is_rolling = true;
    world.until("v2+0 v2+50").expect_message(&["being promoted in b"]);

    // The cluster that was promoted keeps v2 for now, and the one that was being promoted goes back.
    world.apply("v3").until("v2+0 v1+0").member("b").is_rolling = false;
    assert_eq!(world.until("v2+10 v1+0").members["b"].record.canary, None);

    world.value = 9.0;
    assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack CheckFailed");
    assert_eq!(world.status.release_number(), 2);
    assert!(world.members.values().all(|member| member.primaries == ["v1", "v2", "v1"]));
    assert_eq!(world.members["b"].canaries, ["v2"]);
}

#[test]
fn a_return_to_the_baseline_cancels_the_release_everywhere_and_rejects_nothing() {
    let mut world = World::releasing(two_waves(json!({}), json!({"bakeSeconds": FOREVER})));
    // The revert reaches one cluster first, and the change that is left in the other opens no release of its own.
    world.until("v2+0 v1+50").member("b").template = "v1".into();
    assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack Cancelled");
    world.expect_message(&["in b", "baseline"]).apply("v1").run(LONG);
    assert_eq!((world.condition("Ready").is_some(), world.status.release_number()), (true, 1));
    assert!(world.members.values().all(|member| member.canaries == ["v2"]));

    assert_eq!(world.apply("v2").until("v1+10 v1+0").status.release_number(), 2);
}

#[test]
fn a_rejected_change_that_arrives_late_in_another_cluster_stays_rejected() {
    let mut world = World::adopted(two_waves(json!({}), json!({})));
    world.value = 9.0;
    world.member("a").template = "v2".into();
    world.until("v1+0 v1+0 RolledBack").value = 0.0;
    assert_eq!(world.apply("v2").after(LONG), "v1+0 v1+0 RolledBack CheckFailed");
    assert_eq!((world.status.release_number(), &*world.weights("b")), (1, "0"));
}

#[test]
fn a_rejected_image_stays_rejected_in_a_cluster_whose_change_differs_otherwise() {
    let mut world = World::adopted(two_waves(json!({}), json!({})));
    world.value = 9.0;
    world.member("a").template = "shop:v2".into();
    world.until("v1+0 v1+0 RolledBack").value = 0.0;

    // This cluster has a setting of its own, so only the image gives the change away.
    world.member("b").template = "with-a-region".into();
    for _ in 0..LONG {
        let Some(ClusterReport::Reconciled(report)) = world.run(1).seen.reports.get_mut("b") else { unreachable!() };
        let source = report.observed.source.as_mut().unwrap();
        source.images = vec!["shop:v2".into()];
        source.change.as_mut().unwrap().images = vec!["shop:v2".into()];
    }
    assert_eq!((&*world.summary(), world.status.release_number()), ("v1+0 v1+0 RolledBack CheckFailed", 1));
    assert!(world.status.cluster("b").unwrap().rejected.is_some());
    assert_eq!((&*world.weights("b"), &world.members["b"].record.canary), ("0", &None));
    assert_eq!(world.members["b"].primaries, ["v1"]);
}
