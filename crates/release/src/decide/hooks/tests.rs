//! Whole releases through `decide`, with clusters that do at once what they are told and hooks that answer by a script.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::decide::{AnalysisRun, Answer, HookCall, Observation, Point, decide};
use tidegate_api::{
    Change, Check, Command, Labels, Phase, RolloutPolicy, RolloutStatus, Verb, Verdict,
    state::{ClusterReport, DesiredState, SourceWorkload},
};

const INTERVAL: i64 = 10;
const TIMEOUT: i64 = 100;
const DIRECT: &str = "https://ci.example.com";

struct World {
    policy: RolloutPolicy,
    status: RolloutStatus,
    seen: Observation,
    now: Timestamp,
    revision: &'static str,
    /// By hook, or by `hook in cluster`. `NoData` never answers. The default is yes, and no for a rollback.
    script: BTreeMap<&'static str, Verdict>,
    /// Each call when it is first made, with the highest weight at that moment.
    calls: Vec<String>,
    warnings: Vec<String>,
}

/// A hook in each cluster, named after its type.
fn hook(kind: &str) -> Value {
    json!({"name": kind, "type": kind, "url": "http://hooks.test"})
}

impl World {
    /// The clusters `a` and `b` have just changed. `more` is laid over a policy with steps of 10 and 50.
    fn new(hooks: Value, more: Value) -> World {
        let mut policy = json!({
            "trafficRouting": {"canaryStrategy": {"stepWeights": [10, 50]}},
            "trafficAnalysis": {"checkIntervalSeconds": INTERVAL, "checkFailedTimes": 3, "hooks": hooks},
            "rolloutTimeoutSeconds": TIMEOUT,
        });
        more.as_object().unwrap().iter().for_each(|(field, value)| policy[field] = value.clone());
        let selection = Some(["a", "b"].map(|name| (name.to_owned(), Some(Labels::new()))).into());
        let mut world = World {
            policy: serde_json::from_value(policy).unwrap(),
            status: RolloutStatus::default(),
            seen: Observation {
                rollout: tidegate_api::RolloutName { namespace: "web".into(), name: "shop".into() },
                selection,
                ..Observation::default()
            },
            now: Timestamp::UNIX_EPOCH,
            revision: "v1",
            script: BTreeMap::new(),
            calls: Vec::new(),
            warnings: Vec::new(),
        };
        assert_eq!(world.run(5).phase, Phase::Ready);
        world.revision = "v2";
        world
    }

    fn say(&mut self, hook: &'static str, verdict: Verdict) -> &mut World {
        self.script.insert(hook, verdict);
        self
    }

    fn give(&mut self, verb: Verb, full: bool) -> &mut World {
        let command = Command { id: self.now.to_string(), release: 1, full, ..Command::default() };
        self.seen.commands = vec![(verb, Ok(command))];
        self.run(1);
        assert!(self.status.commands.last().unwrap().accepted, "{:?}", self.status.commands);
        self
    }

    fn restart(&mut self) -> &mut World {
        (self.seen.answers, self.seen.leading_since) = (BTreeMap::new(), self.now);
        self.status = serde_json::from_value(json!(self.status)).unwrap();
        self
    }

    fn run(&mut self, seconds: i64) -> &RolloutStatus {
        for _ in 0..seconds {
            self.now += SignedDuration::from_secs(1);
            self.seen.reports =
                self.status.clusters.iter().map(|one| (one.name.clone(), self.obey(DesiredState::of(one)))).collect();
            let plan = decide(&self.policy, &self.status, &self.seen, self.now);
            self.status = plan.status;
            self.warnings.extend(
                plan.events.into_iter().filter(|event| event.warning).map(|event| event.note.reason.to_string()),
            );
            self.seen.answers.retain(|id, _| plan.calls.contains(id));
            let result = self.script.get("metric").copied().unwrap_or(Verdict::Pass);
            let check = Check {
                name: "metric".into(),
                result,
                value: None,
                message: String::new(),
                dry_run: false,
                requests_so_far: 0,
                rate_limited: false,
            };
            self.seen.round = plan.analysis.map(|request| AnalysisRun {
                results: request.clusters.iter().map(|name| (name.clone(), vec![check.clone()])).collect(),
                started_at: self.now,
                request,
            });
            plan.calls.into_iter().for_each(|id| self.call(id));
        }
        &self.status
    }

    fn obey(&self, desired: DesiredState) -> ClusterReport {
        let changed = desired.baseline.as_ref().is_some_and(|baseline| baseline != self.revision);
        let change = changed.then(|| Change {
            revision: self.revision.into(),
            identity: self.revision.into(),
            ..Change::default()
        });
        let template = SourceWorkload {
            revision: self.revision.into(),
            images: Vec::new(),
            adoptable: true,
            change,
            paths: vec!["x".into()],
            parts: Default::default(),
        };
        ClusterReport::converged(desired, template)
    }

    fn call(&mut self, id: HookCall) {
        let who = format!("{} in {}", id.hook, id.cluster.as_deref().unwrap_or("all"));
        let usual = if id.hook == "rollback" { Verdict::Fail } else { Verdict::Pass };
        let verdict = *self.script.get(&*who).or(self.script.get(&*id.hook)).unwrap_or(&usual);
        let last = self.seen.answers.get(&id);
        if verdict == Verdict::NoData
            || last.is_some_and(|last| self.now.duration_since(last.asked_at).as_secs() < INTERVAL)
        {
            return;
        }
        if last.is_none() {
            self.calls.push(match &id.point {
                Point::End { succeeded, checksum } => format!("{who}: {checksum} {succeeded}"),
                _ => format!("{who} at {}", self.status.weight),
            });
        }
        self.seen.answers.insert(id, Answer { asked_at: self.now, verdict, message: "because".into() });
    }

    /// The reason of the hold or of the end, and the weight.
    fn after(&mut self, seconds: i64) -> String {
        let status = self.run(seconds);
        let release = status.release.as_ref().unwrap();
        let reason = release.cause.as_ref().or(release.hold.as_ref()).map_or("", |note| note.reason.as_str());
        format!("{:?} {reason} {}", status.phase, status.weight)
    }
}

fn direct(kinds: &[&str]) -> Value {
    kinds.iter().map(|kind| json!({"name": kind, "type": kind, "url": DIRECT})).collect()
}

const ALL: [&str; 6] =
    ["post-rollout", "confirm-promotion", "confirm-traffic-increase", "rollout", "pre-rollout", "confirm-rollout"];

#[test]
fn each_type_is_called_at_its_moment() {
    let called = |more| {
        let mut world = World::new(direct(&ALL), more);
        assert_eq!(world.after(80), "Succeeded  0");
        world.calls.join(", ").replace(" in all", "").replace("confirm-", "")
    };
    let weighted = "rollout at 0, pre-rollout at 0, traffic-increase at 0, rollout at 10, traffic-increase at 10, rollout at 50, \
                    promotion at 50, post-rollout: v2 true";
    assert_eq!(called(json!({})), weighted);
    let blue_green = "rollout at 0, pre-rollout at 0, rollout at 0, promotion at 0, traffic-increase at 0, rollout at 100, \
                      promotion at 100, post-rollout: v2 true";
    assert_eq!(called(json!({"trafficRouting": {"analysisTimes": 2}})), blue_green);
    assert_eq!(called(json!({"skipTrafficAnalysis": true})), "rollout at 0, post-rollout: v2 true");
}

#[test]
fn a_closed_gate_holds_for_good_and_promote_overrules_it_once() {
    for (kind, weight) in [("confirm-rollout", 0), ("confirm-traffic-increase", 0), ("confirm-promotion", 50)] {
        let mut world = World::new(json!([hook(kind)]), json!({"waves": [{"percent": 50}]}));
        let held = format!("Paused GateClosed {weight}");
        assert_eq!(world.say(kind, Verdict::Fail).after(TIMEOUT * 3), held);
        assert_eq!(world.restart().after(5), held);
        assert_eq!(world.warnings, ["GateClosed"]);
        let message = format!(
            "hook {kind} in a is closed (because); open that gate, or run `tidegate promote shop -n web` to continue without it"
        );
        assert_eq!(world.status.message, message);

        assert!(world.give(Verb::Promote, false).after(TIMEOUT).starts_with("Paused GateClosed"));
        assert_eq!(world.warnings.len(), 2);
        assert_eq!(world.say(kind, Verdict::Pass).after(TIMEOUT), "Succeeded  0");
    }
}

#[test]
fn a_release_at_a_closed_gate_makes_no_writes() {
    let muted =
        json!([{"name": "gate", "type": "confirm-rollout", "url": DIRECT, "muteAlert": true}, hook("rollback")]);
    let mut world = World::new(muted, json!({}));
    let held = world.say("gate", Verdict::Fail).run(20).clone();
    assert_eq!(*world.run(TIMEOUT), held);
    assert_eq!((held.phase, world.warnings), (Phase::Paused, Vec::new()));
}

#[test]
fn every_gate_must_be_open_at_once_in_every_cluster() {
    let gate = |name| json!({"name": name, "type": "confirm-rollout", "url": "http://hooks.test"});
    let mut world = World::new(json!([gate("hours"), gate("boss")]), json!({}));
    assert_eq!(world.say("boss in b", Verdict::Fail).after(30), "Paused GateClosed 0");
    world.say("hours in a", Verdict::Fail).run(20);
    assert_eq!(world.say("boss in b", Verdict::Pass).after(30), "Paused GateClosed 0");
    assert!(world.status.message.starts_with("hook hours in a is closed"));
}

#[test]
fn a_failure_counts_once_an_interval_and_an_error_never() {
    for (kind, weight) in [("pre-rollout", 0), ("rollout", 10)] {
        let twin = json!({"name": "twin", "type": kind, "url": DIRECT});
        let mut world = World::new(json!([hook(kind), twin, hook("post-rollout")]), json!({}));
        world.say(kind, Verdict::Fail).say("twin", Verdict::Fail);
        assert_eq!(world.after(INTERVAL * 2), format!("Progressing HookFailed {weight}"));
        assert_eq!(world.status.clusters[0].failed_checks, 2);
        assert_eq!(world.after(INTERVAL * 2), "RolledBack HookFailed 0");
        assert!(world.calls.ends_with(&["post-rollout in a: v2 false".into(), "post-rollout in b: v2 false".into()]));
    }
    for kind in &ALL[1..] {
        let mut world = World::new(json!([hook(kind)]), json!({"waves": [{"bakeSeconds": 20}]}));
        assert!(world.say(kind, Verdict::Error).after(TIMEOUT - 10).starts_with("Progressing HookError"), "{kind}");
        assert_eq!(world.status.clusters[0].failed_checks, 0);
        assert_eq!(world.restart().after(TIMEOUT - 20), "RolledBack HookError 0", "{kind}");
    }
}

#[test]
fn a_test_that_has_passed_in_a_cluster_is_not_run_there_again() {
    let mut world = World::new(json!([hook("pre-rollout")]), json!({}));
    assert_eq!(world.say("pre-rollout in b", Verdict::NoData).after(TIMEOUT * 2), "Progressing WaitingForHook 0");
    assert_eq!(world.restart().say("pre-rollout in b", Verdict::Pass).after(60), "Succeeded  0");
    assert_eq!(world.calls, ["pre-rollout in a at 0", "pre-rollout in b at 0"]);
}

#[test]
fn a_step_waits_for_its_own_answer() {
    let mut world = World::new(direct(&["rollout"]), json!({}));
    assert_eq!(world.after(8), "Progressing  10");
    assert_eq!(world.say("rollout", Verdict::NoData).after(60), "Progressing WaitingForHook 50");
}

#[test]
fn a_rollback_hook_is_heard_in_every_hold() {
    for kind in &ALL[1..] {
        let mut world = World::new(json!([hook(kind), hook("rollback")]), json!({}));
        world.say(kind, Verdict::NoData).run(60);
        world.give(Verb::Pause, false).say("rollback in b", Verdict::Pass);
        assert_eq!(world.after(INTERVAL + 3), "RolledBack RollbackHook 0", "{kind}");
    }
}

#[test]
fn a_rollback_hook_that_cannot_be_reached_holds_every_move_until_it_says_no() {
    for (start, weight) in [(0, 0), (8, 10), (18, 50)] {
        let held = || {
            let mut world = World::new(json!([hook("rollback")]), json!({}));
            world.run(start);
            world.seen.answers.clear();
            assert_eq!(
                world.say("rollback in b", Verdict::NoData).after(30),
                format!("Progressing WaitingForHook {weight}")
            );
            assert_eq!(world.say("rollback in b", Verdict::Error).after(30), format!("Progressing HookError {weight}"));
            world
        };
        assert_eq!(held().say("rollback in b", Verdict::Fail).after(60), "Succeeded  0");
        assert_eq!(held().restart().after(TIMEOUT), "RolledBack HookError 0");
        assert_eq!(held().give(Verb::Abort, false).after(4), "RolledBack Aborted 0");
        assert_eq!(held().give(Verb::Promote, true).after(10), "Succeeded  0");
        let next = match weight {
            0 => "Progressing HookError 10",
            10 => "Progressing HookError 50",
            _ => "Succeeded  0",
        };
        assert_eq!(held().give(Verb::Promote, false).after(30), next);
    }
}

#[test]
fn a_rollback_hook_that_is_down_does_not_end_a_release_that_waits_at_a_gate() {
    let mut world = World::new(direct(&["confirm-promotion", "rollback"]), json!({}));
    world.say("confirm-promotion", Verdict::Fail).run(60);
    assert_eq!(world.say("rollback", Verdict::Error).after(TIMEOUT * 2), "Paused GateClosed 50");
    assert_eq!(world.say("confirm-promotion", Verdict::Pass).after(30), "Progressing HookError 50");
}

#[test]
fn no_hook_delays_an_abort_or_a_full_promotion() {
    for (verb, end) in [(Verb::Abort, "RolledBack Aborted 0"), (Verb::Promote, "Succeeded  0")] {
        for kind in &ALL[1..] {
            let mut world = World::new(direct(&ALL), json!({}));
            world.say(kind, Verdict::NoData).say("post-rollout", Verdict::NoData).run(60);
            assert_eq!(world.give(verb, true).after(4), end, "{kind}");
        }
    }
}

#[test]
fn an_ending_is_told_after_a_restart_and_holds_up_no_later_release() {
    let mut world = World::new(direct(&["post-rollout"]), json!({}));
    world.say("post-rollout", Verdict::NoData).run(60);
    world.revision = "v3";
    assert_eq!((world.after(60), world.status.release_number()), ("Succeeded  0".into(), 2));
    world.restart().say("post-rollout", Verdict::Fail).run(60);
    assert_eq!(world.calls, ["post-rollout in all: v2 true", "post-rollout in all: v3 true"]);
    assert_eq!(world.status.hooks.unwrap().endings, []);
}

#[test]
fn a_step_that_has_passed_waits_at_a_gate_even_when_its_requests_stop() {
    let analysis = json!({"checkIntervalSeconds": INTERVAL, "hooks": [hook("confirm-promotion")], "metrics": [{"name": "metric"}]});
    let mut world = World::new(json!([]), json!({"trafficAnalysis": analysis}));
    assert_eq!(world.say("confirm-promotion", Verdict::Fail).run(60).phase, Phase::Paused);
    assert_eq!(world.say("metric", Verdict::NoData).run(3 * TIMEOUT).phase, Phase::Paused);
    assert_eq!(world.say("confirm-promotion", Verdict::Pass).run(30).phase, Phase::Succeeded);
}
