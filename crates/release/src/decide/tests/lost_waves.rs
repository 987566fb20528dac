use super::*;
use tidegate_api::{PodCount, WorkloadKind};

fn piloted() -> World {
    World::releasing(json!({"waves": [wave("pilot", "a", json!({"bakeSeconds": 30}))], "arrivalSeconds": 20}))
}

#[test]
fn a_wave_that_lost_its_clusters_holds_the_next() {
    let losses: [Act; 4] = [
        |world| _ = world.select("a", None),
        |world| _ = world.select("a", None).edit(json!({"waves": []})),
        |world| world.member("a").deleted = true,
        |world| {
            world.member("a").unreachable = true;
            world.run(2).store(Verb::Abandon, Command { clusters: vec!["a".into()], ..Command::default() });
        },
    ];
    for (case, lose) in losses.iter().enumerate() {
        for when in ["v1+0 v1+0 Progressing", "v1+10", "v1+50"] {
            let mut world = piloted();
            // The first of these is before the wave starts.
            world.seen.queries_untried = when.starts_with("v1+0");
            lose(world.until(when).run(1));
            world.run(3).seen.queries_untried = false;
            let summary = world.restart().after(LONG * 2);
            assert!(summary.ends_with(" v1+0 Paused WaveLost"), "loss {case} at {when}: {summary}");
            assert!(world.status.message.starts_with("wave pilot has not passed"));
            assert!(world.give(Verb::Promote).after(LONG).ends_with(" v2+0 Succeeded"));
        }
    }
}

#[test]
fn a_lost_wave_goes_on_with_a_cluster_that_is_given_to_it() {
    let mut world = piloted();
    world.until("v1+10").select("a", None).until("v1+0 v1+0 Paused WaveLost").select("b", Some("a"));
    assert_eq!(world.after(45), "v1+0 v1+50 Progressing");
    assert_eq!(world.after(LONG), "v1+0 v2+0 Succeeded");
}

#[test]
fn a_wave_that_has_passed_or_keeps_a_cluster_holds_nothing() {
    let mut world = piloted();
    assert!(world.until("v2+0 v1+10").select("a", None).after(LONG).ends_with(" v2+0 Succeeded"));

    let mut world = piloted();
    world.members.insert("c", Member { template: "v1".into(), ..Member::default() });
    world.apply("v1").select("c", Some("a")).run(5).apply("v2").until("v1+10 v1+0 v1+10").select("a", None);
    assert_eq!(world.after(LONG), "v1+0 v2+0 v2+0 Succeeded");
}

#[test]
fn a_wave_that_ran_no_pod_has_not_passed() {
    let mut world = piloted();
    world.member("a").extra =
        ObservedState { stopped: true, pods: Some(PodCount::default()), ..ObservedState::default() };
    assert_eq!(world.after(LONG), "v2+0 v1+0 Paused WaveLost");
}

#[test]
fn a_pilot_that_selects_nothing_is_reported_and_holds_a_workload_that_has_no_canary() {
    let waves = |site| json!({"waves": [wave("pilot", site, json!({"bakeSeconds": 30})), {"name": "rest"}]});
    let released = |kind| {
        let mut world = World::adopted(waves("typo"));
        world.seen.workload_kind = Some(kind);
        expect_words(world.run(1).condition("WaveEmpty").unwrap(), &["wave pilot;"]);
        world.apply("v2").run(LONG);
        world
    };
    assert_eq!(released(WorkloadKind::Deployment).after(1), "v2+0 v2+0 Succeeded");

    let mut world = released(WorkloadKind::Kustomization);
    assert_eq!(world.after(1), "v1+0 v1+0 Paused WaveLost");
    assert_eq!(world.clone().give(Verb::Promote).after(LONG), "v2+0 v2+0 Succeeded");
    world.edit(waves("a")).until("v1+10 v1+0");
    assert_eq!((&*world.after(LONG), world.condition("WaveEmpty")), ("v2+0 v2+0 Succeeded", None));
}
