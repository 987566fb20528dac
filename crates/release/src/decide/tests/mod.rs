//! Whole releases through `decide`, a second at a time, with members that do at once what they are told.

mod alerts;
mod approvals;
mod audit;
mod checks;
mod clock_steps;
mod commands;
mod cordons;
mod edits;
mod fail_safe;
mod forward_only;
mod groups;
mod joining;
mod lost_members;
mod lost_waves;
mod outcomes;
mod reports;
mod requirements;
mod restarts;
mod restores;
mod schedules;
mod step_checks;
mod steps;
mod stopped;
mod strategies;
mod superseding;
mod undo;
mod unready;
mod waves;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{AnalysisRequest, AnalysisRun, Answer, Observation, decide, in_force};
use tidegate_api::{
    Alert, Change, Check, Command, Labels, Note, Phase, Reason, RolloutName, RolloutPolicy, RolloutStatus, Share,
    State, Verb, Verdict,
    object::json::fields,
    state::{ClusterReport, DesiredState, ObservedState, Reconciled, SourceWorkload},
};

/// The seconds between checks.
const INTERVAL: i64 = 10;

/// Something that happens in a case of a test.
type Act = fn(&mut World);

/// Seconds that outlast any test, for a step or a bake that only a command should end.
const FOREVER: u32 = 86_400;

/// Long enough for any release here that nothing holds.
const LONG: i64 = 400;

#[derive(Clone, Default)]
struct Member {
    template: String,
    /// The last intent that it acted on.
    record: DesiredState,
    /// The revisions that it has stored.
    stored: Vec<String>,
    unreachable: bool,
    deleted: bool,
    /// Its primary is still replacing its pods.
    is_rolling: bool,
    /// Its canary's pods are not ready, so the canary gets no traffic.
    is_canary_unready: bool,
    /// Its primary is short of ready pods.
    is_unhealthy: bool,
    /// The value of every metric here, in place of the world's.
    value: Option<f64>,
    /// Each weight that its canary has had, in order.
    weights: Vec<String>,
    /// Each revision that its primary has run, in order.
    primaries: Vec<String>,
    /// Each revision that has had traffic as its canary, in order.
    canaries: Vec<String>,
    /// What it reports besides.
    extra: ObservedState,
}

impl Member {
    fn answer(&mut self, desired: DesiredState) -> ClusterReport {
        if self.unreachable {
            return ClusterReport::Unreachable("no answer".into());
        }
        let observed = self.reconcile(&desired);
        ClusterReport::Reconciled(Box::new(Reconciled { desired, observed, shifted_at: None }))
    }

    fn reconcile(&mut self, desired: &DesiredState) -> ObservedState {
        if self.deleted {
            return ObservedState { unmanaged: true, ..ObservedState::default() };
        }
        if self.record.epoch > desired.epoch {
            return ObservedState { epoch: self.record.epoch, share: self.record.share, ..ObservedState::default() };
        }
        if !self.stored.contains(&self.template) {
            self.stored.push(self.template.clone());
        }
        let is_missing = desired.primary.as_ref().is_some_and(|primary| !self.stored.contains(primary));
        let acts = desired.primary.is_some() && !is_missing;
        let is_canary_unready = self.is_canary_unready && desired.canary.is_some();
        if acts {
            self.record = desired.clone();
            if is_canary_unready {
                self.record.share = Share::NONE;
            }
            self.remember();
        }
        let (revision, images) = (self.template.clone(), vec![self.template.clone()]);
        let is_changed = desired.baseline.as_ref().is_some_and(|baseline| *baseline != revision);
        // The part of a revision's name after `!` stands for the annotation `tidegate.dev/forward-only`.
        let mark = |revision: &str| revision.split_once('!').map(|(_, mark)| mark.to_owned());
        let forward_only = mark(&revision).is_some() && mark(&revision) != desired.baseline.as_deref().and_then(mark);
        let change =
            Change { revision: revision.clone(), identity: revision.clone(), images: images.clone(), forward_only };
        let change = is_changed.then_some(change);
        ObservedState {
            source: Some(SourceWorkload { revision, images, adoptable: true, change, ..SourceWorkload::default() }),
            serving: self.record.primary.clone(),
            baseline: self.record.baseline.clone(),
            rejected: self.record.rejected.clone(),
            images: self.record.primary.clone().map(|primary| vec![primary]),
            share: self.record.share,
            epoch: self.record.epoch,
            adopted: acts,
            routed: acts && !is_canary_unready,
            rolled: acts && !self.is_rolling,
            healthy: !self.is_unhealthy,
            restarted: desired.restart.is_some() && !self.is_rolling,
            left: desired.leave,
            preflight: Some(Ok(())),
            lacks_revision: is_missing,
            ..self.extra.clone()
        }
    }

    fn remember(&mut self) {
        self.weights.push(self.record.share.weight.to_string());
        self.primaries.extend(self.record.primary.clone());
        if !self.record.share.is_none() {
            self.canaries.extend(self.record.canary.clone());
        }
        self.weights.dedup();
        self.primaries.dedup();
        self.canaries.dedup();
    }
}

#[derive(Clone)]
struct World {
    policy: Value,
    status: RolloutStatus,
    seen: Observation,
    now: Timestamp,
    members: BTreeMap<&'static str, Member>,
    /// The value of every metric. NaN makes each query fail.
    value: f64,
    /// If set, every metric has only this many requests, which are too few.
    requests_so_far: Option<u32>,
    /// The provider's rate limit is reached.
    rate_limited: bool,
    events: Vec<Note>,
}

/// Lays `patch` over `value`, as a JSON merge patch.
fn merge(value: &mut Value, patch: &Value) {
    match (value.is_object(), patch.is_object()) {
        (true, true) => fields(patch).for_each(|(field, inner)| merge(&mut value[field], inner)),
        _ => *value = patch.clone(),
    }
}

fn labels(site: &str) -> Option<Labels> {
    Some(Labels::from([("site".into(), site.into())]))
}

/// A wave of the clusters that are labelled with `site`.
fn wave(name: &str, site: &str, settings: Value) -> Value {
    let mut wave = json!({"name": name, "clusterSelector": {"matchLabels": {"site": site}}});
    merge(&mut wave, &settings);
    wave
}

/// A policy with the waves `pilot`, of the cluster `a`, and `rest`, of `b`. Each has these settings.
fn two_waves(pilot: Value, rest: Value) -> Value {
    json!({"waves": [wave("pilot", "a", pilot), wave("rest", "b", rest)]})
}

/// `promote --full`.
fn full() -> Command {
    Command { full: true, ..Command::default() }
}

fn merged(mut value: Value, patch: Value) -> Value {
    merge(&mut value, &patch);
    value
}

#[track_caller]
fn expect_words(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} are in: {message}");
}

fn steps(steps: Value) -> Value {
    json!({"trafficRouting": {"canaryStrategy": {"steps": steps}}})
}

impl World {
    /// The clusters `a` and `b` run v1. `policy` is laid over steps of 10 and 50, and a metric that must stay under 5.
    fn adopted(policy: Value) -> World {
        let member = Member { template: "v1".into(), ..Member::default() };
        let selection = Some(["a", "b"].map(|name| (name.to_owned(), labels(name))).into());
        let now = Timestamp::constant(1_000_000, 0);
        let rollout = RolloutName { namespace: "web".into(), name: "shop".into() };
        let metric = json!({"name": "errors", "thresholdRange": {"max": 5}, "customMetric": {"query": "errors"}});
        let mut world = World {
            policy: steps(json!([{"weight": 10}, {"weight": 50}])),
            status: RolloutStatus::default(),
            seen: Observation {
                rollout,
                workload_namespace: "web".into(),
                selection,
                leading_since: now,
                ..Observation::default()
            },
            now,
            members: [("a", member.clone()), ("b", member)].into(),
            value: 0.0,
            requests_so_far: None,
            rate_limited: false,
            events: Vec::new(),
        };
        world.edit(json!({"trafficAnalysis": {"checkIntervalSeconds": INTERVAL, "metrics": [metric]}}));
        assert_eq!(world.edit(policy).run(5).status.phase, Phase::Ready);
        world
    }

    /// As above, and both have just been changed to v2.
    fn releasing(policy: Value) -> World {
        let mut world = World::adopted(policy);
        world.apply("v2");
        world
    }

    fn apply(&mut self, revision: &str) -> &mut World {
        self.members.values_mut().for_each(|member| member.template = revision.into());
        self
    }

    fn edit(&mut self, patch: Value) -> &mut World {
        merge(&mut self.policy, &patch);
        self
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(name).unwrap()
    }

    /// Selects the cluster with this label, or deselects it.
    fn select(&mut self, name: &str, site: Option<&str>) -> &mut World {
        let selection = self.seen.selection.as_mut().unwrap();
        selection.remove(name);
        selection.extend(site.map(|site| (name.to_owned(), labels(site))));
        self
    }

    fn store(&mut self, verb: Verb, command: Command) -> &mut World {
        let command = Command { id: self.now.to_string(), release: self.status.release_number(), ..command };
        self.seen.commands = vec![(verb, Ok(command))];
        self
    }

    #[track_caller]
    fn give(&mut self, verb: Verb) -> &mut World {
        self.give_with(verb, Command::default())
    }

    #[track_caller]
    fn give_with(&mut self, verb: Verb, command: Command) -> &mut World {
        self.store(verb, command).run(1);
        assert!(self.status.commands.last().unwrap().accepted, "{:?}", self.status.commands);
        self
    }

    /// Gives a command that must be refused, and returns the reason.
    #[track_caller]
    fn refusal(&mut self, verb: Verb, command: Command) -> String {
        let answer = self.store(verb, command).run(1).status.commands.last().unwrap();
        assert!(!answer.accepted, "{answer:?}");
        answer.message.clone()
    }

    fn fire_alert(&mut self) -> &mut World {
        self.seen.alerts.push(Alert { name: "a".into(), summary: "".into(), starts_at: self.now, seen_at: self.now });
        self
    }

    /// A new controller, which has heard from no cluster when it first decides.
    fn restart(&mut self) -> &mut World {
        self.status = serde_json::from_value(json!(self.status)).unwrap();
        self.seen.reports.clear();
        self.seen.round = None;
        self.seen.leading_since = self.now;
        self
    }

    fn run(&mut self, seconds: i64) -> &mut World {
        let written: RolloutPolicy = serde_json::from_value(self.policy.clone()).unwrap();
        for _ in 0..seconds {
            self.now += SignedDuration::from_secs(1);
            let plan = decide(&written, &self.status, &self.seen, self.now);
            self.status = plan.status;
            self.seen.clock_step = SignedDuration::ZERO;
            self.events.extend(plan.events.into_iter().map(|event| event.note));

            let policy = in_force(&written, &self.status).policy;
            let checks = |request: &AnalysisRequest, cluster: &str| {
                Vec::from_iter(request.metrics(&policy, cluster).iter().map(|metric| {
                    let value = self.members[cluster].value.unwrap_or(self.value);
                    Check {
                        name: metric.name.clone(),
                        result: match metric.range().max {
                            _ if self.requests_so_far.is_some() || self.rate_limited => Verdict::NoData,
                            _ if value.is_nan() => Verdict::Error,
                            Some(max) if value > max => Verdict::Fail,
                            _ => Verdict::Pass,
                        },
                        value: None,
                        message: String::new(),
                        dry_run: metric.is_dry_run(),
                        requests_so_far: self.requests_so_far.unwrap_or(0),
                        rate_limited: self.rate_limited,
                    }
                }))
            };
            self.seen.round = plan.analysis.map(|request| AnalysisRun {
                results: request.clusters.iter().map(|name| (name.clone(), checks(&request, name))).collect(),
                started_at: self.now,
                request,
            });
            // A hook says no if its name does.
            let answer = |hook: &str| Answer {
                asked_at: self.now,
                verdict: if hook == "no" { Verdict::Fail } else { Verdict::Pass },
                message: String::new(),
            };
            self.seen.answers = plan.calls.into_iter().map(|call| (call.clone(), answer(&call.hook))).collect();
            self.seen.reports.clear();
            for cluster in &self.status.clusters {
                let report =
                    self.members.get_mut(&*cluster.name).unwrap().answer(DesiredState::within(&self.status, cluster));
                self.seen.reports.insert(cluster.name.clone(), report);
            }
        }
        self
    }

    /// Runs until the summary begins with `expected`.
    #[track_caller]
    fn until(&mut self, expected: &str) -> &mut World {
        let has_come = (0..LONG).any(|_| self.run(1).summary().starts_with(expected));
        assert!(has_come, "{expected} never came: {}, {}", self.summary(), self.status.message);
        self
    }

    #[track_caller]
    fn seconds_until(&mut self, expected: &str) -> i64 {
        let start = self.now;
        self.until(expected).now.duration_since(start).as_secs()
    }

    fn after(&mut self, seconds: i64) -> String {
        self.run(seconds).summary()
    }

    /// What each member's primary runs and its canary's weight, the phase, and the reason of any hold or failure.
    fn summary(&self) -> String {
        let members = self.members.values().map(|member| {
            format!("{}+{}", member.record.primary.as_deref().unwrap_or("-"), member.record.share.weight)
        });
        let note = self.status.release.as_ref().and_then(|release| release.hold.as_ref().or(release.cause.as_ref()));
        let reason = note.map_or("", |note| note.reason.as_str());
        format!("{} {:?} {reason}", members.collect::<Vec<_>>().join(" "), self.status.phase).trim_end().into()
    }

    /// The weights that a member's canary has had, such as `0 10 50 0`.
    fn weights(&self, member: &str) -> String {
        self.members[member].weights.join(" ")
    }

    #[track_caller]
    fn expect_message(&mut self, words: &[&str]) -> &mut World {
        expect_words(&self.status.message, words);
        self
    }

    /// Checks that some event has this reason and these words.
    #[track_caller]
    fn expect_event(&mut self, reason: Reason, words: &[&str]) -> &mut World {
        let is_it = |event: &Note| event.reason == reason && words.iter().all(|word| event.message.contains(word));
        assert!(self.events.iter().any(is_it), "no {reason} event has {words:?}: {:#?}", self.events);
        self
    }

    /// The message of a condition that is true.
    fn condition(&self, kind: &str) -> Option<&str> {
        self.status.condition(kind).filter(|condition| condition.holds()).map(|condition| &*condition.message)
    }
}
