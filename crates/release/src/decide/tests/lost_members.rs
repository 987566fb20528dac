//! Clusters that don't answer.

use super::*;

fn policy() -> Value {
    merged(
        two_waves(json!({}), json!({"bakeSeconds": FOREVER})),
        json!({"rolloutTimeoutSeconds": 60, "arrivalSeconds": 1}),
    )
}

#[test]
fn an_unreachable_cluster_holds_only_its_own_wave_and_does_not_time_out_without_traffic() {
    let mut world = World::adopted(policy());
    world.member("b").unreachable = true;
    let summary = world.run(2).apply("v2").after(LONG * 2);
    assert!(summary.starts_with("v2+0 v1+0") && summary.ends_with("Unreachable"), "{summary}");
    assert_eq!(world.status.open_release().unwrap().wave_name(), "rest");

    world.member("b").unreachable = false;
    assert_eq!(world.after(LONG), "v2+0 v1+50 Progressing");
}

#[test]
fn a_rollback_goes_on_in_the_others_and_ends_only_when_the_cluster_returns_or_is_abandoned() {
    let causes: [(Act, &str, &[&str]); 2] = [
        (|_| {}, "Unreachable", &["rolloutTimeoutSeconds", "b: no answer"]),
        (|world| _ = world.give(Verb::Abort), "Aborted", &["aborted by"]),
    ];
    let endings: [(Act, &str); 2] = [
        (|world| world.member("b").unreachable = false, "v1+0 v1+0"),
        (
            |world| _ = world.give_with(Verb::Abandon, Command { clusters: vec!["b".into()], ..Command::default() }),
            "v1+0 v1+50",
        ),
    ];
    for (cause, reason, words) in causes {
        let mut world = World::releasing(policy());
        world.until("v2+0 v1+50").run(30).member("b").unreachable = true;
        cause(&mut world);
        assert_eq!(world.after(LONG), format!("v1+0 v1+50 RollingBack {reason}"));
        world.expect_event(Reason::RollingBack, words);
        world.expect_message(&["rolling back in b", "does not answer", "tidegate abandon"]);
        assert_eq!(world.status.cluster("a").unwrap().images, ["v1"]);
        assert_eq!(world.status.cluster("b").unwrap().weight.to_string(), "50");

        for (end, serving) in endings {
            let mut world = world.clone();
            end(&mut world);
            assert_eq!(world.after(5), format!("{serving} RolledBack {reason}"));
        }
    }
}
