//! What each command does to a release, and when it is refused.

use super::*;

/// Steps of 20 and 60 that each last until `promote`.
fn manual_steps() -> Value {
    steps(json!([{"weight": 20, "durationSeconds": FOREVER}, {"weight": 60, "durationSeconds": FOREVER}]))
}

fn because(reason: &str) -> Command {
    Command { user: "ann".into(), reason: reason.into(), ..Command::default() }
}

#[test]
fn each_promote_clears_one_approval_step_or_bake() {
    let waves = json!({"waves": [{"name": "all", "approval": true, "bakeSeconds": FOREVER}]});
    let mut world = World::releasing(merged(manual_steps(), waves));
    assert_eq!(world.after(LONG), "v1+0 v1+0 Paused Approval");
    for (summary, message) in [
        ("v1+20 v1+20 Progressing", "is at 20%"),
        ("v1+60 v1+60 Progressing", "is at 60%"),
        ("v1+60 v1+60 Progressing", "is baking"),
        ("v2+0 v2+0 Succeeded", "is promoted"),
    ] {
        assert_eq!(world.give(Verb::Promote).after(LONG), summary);
        world.expect_message(&[message]);
    }
    assert_eq!(world.weights("a"), "0 20 60 0");
}

#[test]
fn promote_full_skips_steps_and_waves_but_not_readiness_and_only_in_its_own_release() {
    let mut world = World::releasing(merged(manual_steps(), two_waves(json!({}), json!({"approval": true}))));
    world.member("b").is_rolling = true;
    assert_eq!(world.until("v1+20 v1+0").give_with(Verb::Promote, full()).after(60), "v2+0 v2+0 Progressing");
    let states = Vec::from_iter(world.status.clusters.iter().map(|cluster| format!("{:?}", cluster.state)));
    assert_eq!(states, ["Promoted", "Promoting"]);

    world.member("b").is_rolling = false;
    assert!(world.until("v2+0 v2+0 Succeeded").status.history[0].full);
    assert_eq!(world.apply("v3").after(LONG), "v2+20 v2+0 Progressing");
    assert_eq!([world.weights("a"), world.weights("b")], ["0 20 0 20", "0"]);
}

#[test]
fn abort_rolls_back_at_once_whatever_the_release_waits_for() {
    let approval = json!({"waves": [{"approval": true}]});
    let cases: [(Value, Act); 7] = [
        (approval, |world| _ = world.until("v1+0 v1+0 Paused Approval")),
        (manual_steps(), |world| _ = world.until("v1+20")),
        (json!({"waves": [{"bakeSeconds": FOREVER}]}), |world| _ = world.until("v1+50")),
        (two_waves(json!({}), json!({"approval": true})), |world| _ = world.until("v2+0 v1+0 Paused")),
        (json!({}), |world| _ = world.until("v1+10").give(Verb::Pause)),
        (json!({}), |world| world.member("a").is_canary_unready = true),
        (json!({}), |world| world.seen.frozen = Some(("prod".into(), "sale".into()))),
    ];
    for (case, (policy, reach)) in cases.into_iter().enumerate() {
        let mut world = World::releasing(policy);
        reach(&mut world);
        world.run(30).give_with(Verb::Abort, because("wrong build"));
        assert!(world.summary().starts_with("v1+0 v1+0 Roll"), "case {case}: {}", world.summary());
        assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack Aborted", "case {case}");
        world.expect_message(&["aborted by ann: wrong build", "tidegate retry"]);
        assert!(world.members.values().all(|member| member.record.canary.is_none()), "case {case}");
    }
}

#[test]
fn abort_wins_a_tie_with_promote_full_while_the_canary_has_traffic() {
    let mut world = World::releasing(manual_steps());
    let annotation = |verb: Verb, command: Command| {
        (verb.annotation(), json!(Command { id: verb.name().into(), release: 1, ..command }).to_string())
    };
    let both = [annotation(Verb::Promote, full()), annotation(Verb::Abort, Command::default())];
    world.until("v1+20 v1+20").restart().seen.commands = Command::stored(&both.into());
    assert_eq!(world.after(LONG), "v1+0 v1+0 RolledBack Aborted");
    let answers = Vec::from_iter(world.status.commands.iter().map(|answer| (answer.verb, answer.accepted)));
    assert_eq!(answers, [(Verb::Abort, true), (Verb::Promote, false)]);
    assert!(world.members.values().all(|member| member.primaries == ["v1"]));
}

#[test]
fn a_pause_keeps_the_weight_while_checks_go_on() {
    let endings: [(Act, &str); 3] = [
        (|world| _ = world.give(Verb::Resume), "v2+0 v2+0 Succeeded"),
        (|world| world.value = 9.0, "v1+0 v1+0 RolledBack CheckFailed"),
        (|world| _ = world.apply("v3"), "v1+0 v1+0 Paused Paused"),
    ];
    for (end, expected) in endings {
        let mut world = World::releasing(json!({}));
        world.until("v1+10").run(2).give_with(Verb::Pause, because("lunch"));
        assert_eq!(world.after(LONG * 2), "v1+10 v1+10 Paused Paused");
        end(world.expect_message(&["lunch", "tidegate resume"]));
        assert_eq!(world.after(LONG), expected);
    }
}

#[test]
fn retry_starts_again_with_neither_the_pause_nor_the_failures_of_the_first_attempt() {
    let mut world = World::releasing(json!({"trafficAnalysis": {"checkFailedTimes": 2}}));
    world.until("v1+50").run(2).give(Verb::Pause).value = 9.0;
    world.until("v1+0 v1+0 RolledBack CheckFailed").value = 0.0;
    world.give(Verb::Retry).until("v2+0 v2+0 Succeeded");
    assert_eq!((world.status.release_number(), &*world.weights("a")), (2, "0 10 50 0 10 50 0"));
    assert!(world.status.clusters.iter().all(|cluster| cluster.failed_checks == 0));
}

#[test]
fn a_command_that_does_not_apply_is_refused_with_the_reason_and_changes_nothing() {
    let ended: Act = |world| _ = world.give_with(Verb::Promote, full()).until("v2+0 v2+0 Succeeded");
    let cases: [(Act, Verb, &[&str]); 8] = [
        (ended, Verb::Promote, &["no release is open", "undo", "retry"]),
        (ended, Verb::Abort, &["no release is open"]),
        (ended, Verb::Pause, &["no release is open"]),
        (ended, Verb::Retry, &["no cluster holds a rejected change"]),
        (|_| {}, Verb::Resume, &["not paused"]),
        (|_| {}, Verb::Undo, &["release 1 is open", "tidegate abort"]),
        (|_| {}, Verb::Abandon, &["names no cluster"]),
        (|world| _ = world.give(Verb::Pause), Verb::Promote, &["tidegate resume"]),
    ];
    for (reach, verb, words) in cases {
        let mut world = World::releasing(manual_steps());
        reach(world.until("v1+20").run(2));
        let before = world.after(5);
        expect_words(&world.refusal(verb, because("")), words);
        assert_eq!(world.expect_event(Reason::CommandRefused, words).after(LONG), before, "{verb:?}");
    }
}

#[test]
fn a_stale_or_unreadable_command_is_refused() {
    let stale = Command { id: "stale".into(), release: 0, user: "ann".into(), ..full() };
    let cases = [
        (Verb::Promote, Ok(stale), &["promote by ann", "release 0", "latest is 1"][..]),
        (Verb::Pause, Err("it is not JSON".to_owned()), &["pause", "can't be read"]),
    ];
    for (verb, command, words) in cases {
        let mut world = World::releasing(manual_steps());
        world.until("v1+20").seen.commands = vec![(verb, command)];
        assert_eq!(world.after(LONG), "v1+20 v1+20 Progressing");
        assert!(!world.expect_event(Reason::CommandRefused, words).status.commands[0].accepted);
    }
}

#[test]
fn undo_returns_to_an_earlier_release_with_no_canary() {
    for (to, expected) in [(None, "v3"), (Some(1), "v2"), (Some(0), "v1")] {
        let mut world = World::adopted(json!({}));
        for revision in ["v2", "v3", "v4"] {
            world.apply(revision).until(&format!("{revision}+0 {revision}+0 Succeeded"));
        }
        let before = world.weights("a");
        world.give_with(Verb::Undo, Command { to, ..Command::default() });
        assert_eq!(world.after(LONG), format!("{expected}+0 {expected}+0 RolledBack Undone"));
        assert_eq!(world.weights("a"), before);
    }
}

#[test]
fn a_command_that_a_kind_of_workload_cannot_carry_out_is_refused() {
    use tidegate_api::WorkloadKind::{Cluster, HelmRelease};
    let forced = Command { force: true, ..Command::default() };
    let cases = [
        (HelmRelease, Verb::Restart, Command::default(), "no pods"),
        (Cluster, Verb::Undo, forced, "can't be taken back"),
        (Cluster, Verb::Promote, full(), "every cluster at once"),
    ];
    for (kind, verb, command, words) in cases {
        let mut world = World::releasing(json!({}));
        world.seen.workload_kind = Some(kind);
        expect_words(&world.refusal(verb, command), &[words]);
    }
}
