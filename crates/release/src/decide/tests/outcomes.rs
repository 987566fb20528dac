//! How a release fails, what it says about the cause, and what `onFailure: pause` changes.

use super::*;

fn crash(member: &mut Member) {
    member.extra.waiting = Some(Note::new(Reason::PodsNotReady, "CrashLoopBackOff"));
}

#[test]
fn a_failure_in_the_last_wave_rolls_back_every_cluster_and_names_its_cause() {
    let timeout = "rolloutTimeoutSeconds";
    let cases: [(Act, &str, &[&str]); 6] = [
        (|world| world.member("b").value = Some(9.0), "CheckFailed", &["errors in b"]),
        (|world| world.requests_so_far = Some(0), "NoData", &[timeout, "b: errors"]),
        (|world| world.value = f64::NAN, "ProviderError", &[timeout, "b: errors"]),
        (
            |world| {
                world.member("b").is_canary_unready = true;
                crash(world.member("b"));
            },
            "PodsNotReady",
            &[timeout, "b: CrashLoopBackOff"],
        ),
        (
            |world| {
                world.member("b").is_unhealthy = true;
                crash(world.member("b"));
            },
            "PodsNotReady",
            &[timeout, "b: CrashLoopBackOff"],
        ),
        (
            |world| {
                world.member("a").is_unhealthy = true;
                crash(world.member("a"));
            },
            "PodsNotReady",
            &["a, after promotion: CrashLoopBackOff"],
        ),
    ];
    for (fail, reason, words) in cases {
        let mut world = World::releasing(merged(two_waves(json!({}), json!({})), json!({timeout: 60})));
        fail(world.until("v2+0 v1+10"));
        assert_eq!(world.after(LONG), format!("v1+0 v1+0 RolledBack {reason}"), "{words:?}");
        world.expect_message(words).expect_event(Reason::RollingBack, &[words, &["v2"]].concat());
        assert!(world.condition("Stalled").is_some(), "{words:?}");
    }
}

#[test]
fn a_timeout_without_a_verdict_quotes_the_last_check() {
    let cases: [(Act, &str, &str); 2] = [
        (|world| world.requests_so_far = Some(0), "NoData", "no requests to shop-canary"),
        (|world| world.value = f64::NAN, "ProviderError", "127.0.0.1:9090 refused the connection"),
    ];
    for (fail, reason, detail) in cases {
        let mut world = World::releasing(json!({"rolloutTimeoutSeconds": 60}));
        fail(&mut world);
        for _ in 0..LONG {
            let results = world.run(1).seen.round.iter_mut().flat_map(|round| round.results.values_mut());
            results.flatten().for_each(|check| check.message = detail.into());
        }
        assert_eq!(world.summary(), format!("v1+0 v1+0 RolledBack {reason}"));
        world.expect_message(&["rolloutTimeoutSeconds", "a: errors", detail]);
        assert!(world.members.values().all(|member| member.primaries == ["v1"]), "{reason}");
    }
}

#[test]
fn a_release_is_rolled_back_at_check_failed_times_and_its_fix_starts_with_none() {
    for limit in [1, 2, 5] {
        let mut world = World::releasing(json!({"trafficAnalysis": {"checkFailedTimes": limit}}));
        world.member("b").value = Some(9.0);
        let rounds = world.until("v1+10").seconds_until("v1+0 v1+0 RolledBack CheckFailed") / INTERVAL;
        let failures = |world: &World| ["a", "b"].map(|name| world.status.cluster(name).unwrap().failed_checks);
        assert_eq!((rounds, failures(&world)), (limit.into(), [0, limit]));

        world.member("b").value = None;
        assert_eq!(failures(world.apply("v3").until("v3+0 v3+0 Succeeded")), [0, 0]);
    }
}

#[test]
fn pods_that_turn_ready_now_and_then_do_not_reset_the_timeout() {
    let mut world = World::releasing(json!({"rolloutTimeoutSeconds": 60}));
    world.until("v1+10");
    for round in 0..30 {
        world.member("a").is_canary_unready = round % 2 == 0;
        world.run(3);
    }
    assert_eq!(world.expect_message(&["rolloutTimeoutSeconds"]).status.phase, Phase::RolledBack);
    assert_eq!(world.members["a"].primaries, ["v1"]);
}

/// `b` has failed its checks, after `a` was promoted.
fn paused_by_failure() -> World {
    let mut world = World::releasing(merged(two_waves(json!({}), json!({})), json!({"onFailure": "pause"})));
    world.member("b").value = Some(9.0);
    assert_eq!(world.after(LONG * 2), "v2+0 v1+0 Paused Failed");
    world.member("b").value = None;
    world
}

#[test]
fn on_failure_pause_removes_the_canary_and_leaves_promoted_clusters_until_a_command() {
    for (verb, expected) in [(Verb::Abort, "v1+0 v1+0 RolledBack Aborted"), (Verb::Retry, "v2+0 v2+0 Succeeded")] {
        let mut world = paused_by_failure();
        assert_eq!(world.members["b"].record.canary, None);
        expect_words(world.condition("Stalled").unwrap(), &["in b", "tidegate abort", "tidegate retry"]);
        world.expect_event(Reason::Failed, &["v2", "errors in b"]);
        expect_words(&world.refusal(Verb::Promote, full()), &["tidegate retry"]);
        assert_eq!(world.give(verb).after(LONG), expected);
    }
}

#[test]
fn on_failure_pause_still_rolls_back_if_no_cluster_is_promoted() {
    let mut world = World::releasing(json!({"onFailure": "pause"}));
    world.value = 9.0;
    assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack CheckFailed");
}

#[test]
fn after_on_failure_pause_the_same_alert_holds_the_fix_and_a_second_failure_pauses_again() {
    let mut world = World::releasing(merged(two_waves(json!({}), json!({})), json!({"onFailure": "pause"})));
    assert_eq!(world.until("v2+0 v1+50").fire_alert().after(30), "v2+0 v1+0 Paused Failed");
    world.value = 9.0;
    assert_eq!(world.apply("v3").after(30), "v2+0 v1+0 Paused AlertFiring");
    assert_eq!(world.give(Verb::Promote).after(LONG), "v2+0 v1+0 Paused Failed");
    assert_eq!((world.status.release_number(), &world.members["a"].record.canary), (2, &None));
    assert_eq!(world.members["a"].canaries, ["v2", "v3"]);
}
