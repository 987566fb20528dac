//! How `restart` moves through the waves.

use super::*;

fn waves() -> World {
    World::adopted(merged(two_waves(json!({}), json!({"approval": true})), json!({"rolloutTimeoutSeconds": 100})))
}

/// The members that are being told to restart.
fn restarting(world: &World) -> Vec<&str> {
    world.members.iter().filter(|(_, member)| member.record.restart.is_some()).map(|(name, _)| *name).collect()
}

#[test]
fn each_wave_waits_for_the_pods_of_the_one_before_and_no_release_opens() {
    let mut world = waves();
    world.members.values_mut().for_each(|member| member.is_rolling = true);
    assert_eq!(restarting(world.give(Verb::Restart).run(50).restart().run(5)), ["a"]);
    assert!(world.refusal(Verb::Restart, Command::default()).contains("`tidegate abort shop -n web`"));
    assert!(world.condition("Reconciling").is_some());
    world.member("a").is_rolling = false;
    assert_eq!(restarting(world.run(5)), ["b"]);
    world.member("b").is_rolling = false;
    assert_eq!(world.after(5), "v1+0 v1+0 Ready");
    world.expect_event(Reason::Restarted, &[]);
    assert!(world.status.restart.is_none() && world.status.release.is_none());
}

#[test]
fn a_restart_stops_before_the_next_wave_on_a_timeout_or_an_abort() {
    let endings: [(Act, &str); 2] =
        [(|world| _ = world.run(110), "rolloutTimeoutSeconds"), (|world| _ = world.give(Verb::Abort), "aborted by")];
    for (end, why) in endings {
        let mut world = waves();
        world.member("a").is_rolling = true;
        end(world.give(Verb::Restart).run(5));
        world.member("a").is_rolling = false;
        assert!((0..30).all(|_| restarting(world.run(1)).is_empty()));
        expect_words(world.condition("RestartStopped").unwrap(), &["did not finish in a, b", why]);
        assert_eq!(world.give(Verb::Restart).run(10).condition("RestartStopped"), None);
    }
}

#[test]
fn a_restart_leaves_out_a_cordoned_cluster_and_waits_for_one_whose_canary_has_traffic() {
    let mut world = waves();
    world.cordon("a", None).run(2).give(Verb::Restart);
    assert!((0..10).all(|_| !restarting(world.run(1)).contains(&"a")) && world.status.restart.is_none());

    let mut world = World::releasing(steps(json!([{"weight": 20, "durationSeconds": FOREVER}])));
    assert!(restarting(world.until("v1+20 v1+20").give(Verb::Restart).run(30)).is_empty());
    assert!(world.give(Verb::Promote).until("v2+0 v2+0 Succeeded").run(10).status.restart.is_none());
}
