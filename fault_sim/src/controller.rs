//! A model of the controller's I/O, as steps that a schedule can interleave and interrupt.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    Checked, Sabotage,
    cache::{Cache, Reader},
    member::{CANARY, Pod},
    setup::Platform,
    world::{DelayedWrite, World},
};
use tidegate_api::{
    Check, RolloutSpec, Verb, Verdict,
    state::{ClusterReport, DesiredState, Reconciled},
};
use tidegate_reconcile::{
    context::{CacheMiss, CacheResult, ClusterContext, Outcome, ReadError, Write},
    fail_safe::{self, Agent},
};
use tidegate_release::{AnalysisRequest, AnalysisRun, Observation, decide, spec_in_force};

/// A setting or an image with this in its name fails its checks. With a cluster's name after it, only there.
pub const BAD: &str = "bad";

/// The controller's in-memory state, which a crash loses.
pub struct Controller {
    pub leading_since: Timestamp,
    /// The skew of the clock when the status was last saved.
    skew: i64,
    /// The spec in force.
    spec: Arc<RolloutSpec>,
    pub clusters: BTreeMap<String, ClusterTask>,
    round: Option<AnalysisRun>,
    pub dirty: bool,
    /// When to decide again, in true time, because timers don't follow the skewed clock.
    pub wake: Option<i64>,
}

#[derive(Default)]
pub struct ClusterTask {
    pub cache: Cache,
    pub desired: DesiredState,
    /// The true time of the last renewal for the agent that was answered.
    pub renewed_at: Option<i64>,
    pub report: ClusterReport,
    /// The skew of the clock when no timer last ran in the cluster.
    skew: i64,
    shifted_at: Option<Timestamp>,
    pub dirty: bool,
    pub wake: Option<i64>,
}

impl World {
    /// Makes a decision, saves the status, and gives each cluster its desired state.
    pub fn decide(&mut self) -> Checked {
        let now = self.time();
        let skew = self.skew;
        let Some(controller) = &mut self.controller else { return Ok(()) };
        let hub = &mut self.hub;
        // The cluster reports and the selection are moved into the observation and back, as copying them would cost
        // more than deciding.
        let reports =
            controller.clusters.iter_mut().map(|(name, task)| (name.clone(), std::mem::take(&mut task.report)));
        let mut seen = Observation {
            generation: 1,
            deleting: hub.deleting,
            group: self.group.clone(),
            selection: Some(std::mem::take(&mut hub.selection)),
            reports: reports.collect(),
            frozen: hub.frozen.then(Default::default),
            commands: hub.commands.iter().map(|(verb, command)| (*verb, Ok(command.clone()))).collect(),
            alerts: hub.alerts.iter().map(|(_, alert)| alert.clone()).collect(),
            round: controller.round.clone(),
            leading_since: controller.leading_since,
            clock_step: SignedDuration::from_millis(skew - controller.skew),
            ..Observation::default()
        };
        seen.commands.retain(|(verb, _)| *verb != Verb::Abort || self.sabotage != Some(Sabotage::IgnoreAborts));
        let plan = decide(self.spec.policy(), &hub.status, &seen, now);
        hub.selection = seen.selection.unwrap_or_default();
        controller
            .clusters
            .values_mut()
            .zip(seen.reports.into_values())
            .for_each(|(task, report)| task.report = report);

        let changed = plan.status != hub.status;
        controller.dirty = changed;
        controller.wake = plan.wake.map(|wake| World::true_time(wake, skew));
        if changed && self.chance(0.05) {
            self.log("failed save", String::new);
            return Ok(());
        }
        if let Some(controller) = &mut self.controller {
            controller.skew = skew;
        }
        self.changes += u64::from(changed);
        if changed {
            for event in &plan.events {
                self.log(event.note.reason.as_str(), || event.note.message.clone());
            }
        }
        let before = std::mem::replace(&mut self.hub.status, plan.status);
        self.check_decision(&before)?;
        if changed && self.chance(0.02) {
            self.crash();
        }
        self.dispatch(if changed { None } else { plan.analysis }, changed);
        Ok(())
    }

    fn spec_in_force(&self) -> Arc<RolloutSpec> {
        let mut spec = spec_in_force(&self.spec, &self.hub.status);
        if self.sabotage == Some(Sabotage::NoDrain) {
            Arc::make_mut(&mut spec).block.rollout_policy.drain_seconds = Some(0);
        }
        spec
    }

    /// Gives each cluster its desired state from the saved status, and starts the analysis run that is due.
    fn dispatch(&mut self, measure: Option<AnalysisRequest>, keep_round: bool) {
        let now = self.time();
        let spec = self.spec_in_force();
        let status = &self.hub.status;
        let Some(controller) = &mut self.controller else { return };
        let is_edited = !Arc::ptr_eq(&spec, &controller.spec) && spec != controller.spec;
        controller.spec = spec;
        controller.clusters.retain(|name, _| status.cluster(name).is_some());
        for member in &self.members {
            let Some(cluster) = status.cluster(&member.name) else { continue };
            let start =
                || ClusterTask { cache: Cache::fresh(member), skew: self.skew, dirty: true, ..ClusterTask::default() };
            let task = controller.clusters.entry(cluster.name.clone()).or_insert_with(start);
            let desired = DesiredState::of(cluster);
            task.dirty |= task.desired != desired || is_edited;
            task.desired = desired;
        }
        if !keep_round
            && controller.round.as_ref().map(|round| round.request.due) != measure.as_ref().map(|one| one.due)
        {
            controller.round =
                measure.map(|request| AnalysisRun { request, started_at: now, results: BTreeMap::new() });
        }
    }

    pub fn crash(&mut self) {
        self.log("crash", String::new);
        self.controller = None;
    }

    pub fn restart(&mut self) {
        // A new controller can't know that the clock was set forward while a drain ran, and ends that drain early.
        if self.rare_events.clock_steps {
            self.members.iter_mut().for_each(|member| member.update_proxies());
        }
        self.controller = Some(Controller {
            leading_since: self.time(),
            skew: self.skew,
            spec: self.spec.clone(),
            clusters: BTreeMap::new(),
            round: None,
            dirty: true,
            wake: None,
        });
        self.dispatch(None, false);
    }

    /// Adds one cluster's result to the analysis run, based on what its canary really runs.
    pub fn measure(&mut self, at: usize) {
        let member = &self.members[at];
        let Some(round) = self.controller.as_mut().and_then(|controller| controller.round.as_mut()) else { return };
        if !round.request.clusters.contains(&member.name) || round.results.contains_key(&member.name) {
            return;
        }
        let is_faulty = self.faulty && self.random.f32() < 0.15;
        let fault = is_faulty.then(|| [Verdict::NoData, Verdict::Error][self.random.usize(..2)]);
        let is_bad = |name: &str| name.ends_with(BAD) || name.ends_with(&format!("{BAD}-{}", member.name));
        let share = self.hub.status.release.as_ref().map(|release| release.share()).unwrap_or_default();
        // At a step with no share, a load tester calls the canary's own Service.
        let tested = member.pods.iter().filter(|pod| pod.ready && share.is_none());
        let is_canary = |pod: &&Pod| match self.platform {
            Platform::Batches => member.is_updated(pod),
            _ => pod.owner == CANARY,
        };
        let mut result = fault.unwrap_or(match member.serving().chain(tested).find(is_canary) {
            None => Verdict::NoData,
            Some(pod) if is_bad(&pod.image) || pod.setting.as_deref().is_some_and(is_bad) => Verdict::Fail,
            Some(_) => Verdict::Pass,
        });
        if result == Verdict::Pass {
            self.histories[at].step_history.record_pass();
        } else if result == Verdict::NoData && self.sabotage == Some(Sabotage::NoDataPasses) {
            result = Verdict::Pass;
        }
        let check = Check {
            name: "m".into(),
            result,
            value: None,
            message: String::new(),
            dry_run: false,
            requests_so_far: 0,
            rate_limited: false,
        };
        round.results.insert(member.name.clone(), vec![check]);
        self.wake_controller();
    }

    fn plan(&self, at: usize, cache: &Cache, desired: &DesiredState) -> CacheResult<Outcome> {
        let member = &self.members[at];
        let found = self.controller.as_ref().and_then(|one| Some((&one.spec, one.clusters.get(&member.name)?)));
        let (spec, task) = found.ok_or(CacheMiss::Loading)?;
        let reader = &Reader { cache, member };
        let now = self.time_with(task.skew);
        let agent = match self.sabotage {
            Some(Sabotage::NoRecords) => Agent::Absent,
            Some(Sabotage::IgnoreLapses) => self.known_agent(Some(self.now)),
            _ => self.known_agent(task.renewed_at),
        };
        fail_safe::plan(&ClusterContext { reader, spec, owner: "hub/shop", namespace: "shop", desired, now }, &agent)
    }

    /// Reconciles one cluster, and makes some or all of the resulting writes.
    pub fn reconcile(&mut self, at: usize) -> Checked {
        let name = &self.members[at].name;
        let Some(task) = self.controller.as_ref().and_then(|controller| controller.clusters.get(name)) else {
            return Ok(());
        };
        let planned = if self.members[at].partitioned {
            Err(CacheMiss::Failed(ReadError::other("no answer")))
        } else {
            self.plan(at, &task.cache, &task.desired)
        };
        let (report, wake) = match planned {
            Ok(outcome) if outcome.writes.is_empty() => {
                if outcome.observed.routed && outcome.observed.rolled {
                    self.histories[at].note_arrival(&task.desired);
                }
                let seen = Reconciled {
                    desired: task.desired.clone(),
                    observed: outcome.observed,
                    shifted_at: task.shifted_at,
                };
                (ClusterReport::Reconciled(Box::new(seen)), outcome.wake)
            }
            Ok(outcome) => return self.check_no_fight(at, |world| world.perform(at, outcome.writes)),
            Err(error) => (ClusterReport::Unreachable(format!("{error:?}")), None),
        };
        let Some(controller) = &mut self.controller else { return Ok(()) };
        let Some(task) = controller.clusters.get_mut(name) else { return Ok(()) };
        controller.dirty |= task.report != report;
        task.wake = wake.map(|wake| World::true_time(wake, task.skew));
        if wake.is_none() && matches!(report, ClusterReport::Reconciled(_)) {
            task.skew = self.skew;
        }
        task.report = report;
        task.dirty = false;
        Ok(())
    }

    fn perform(&mut self, at: usize, mut writes: Vec<Write>) -> Checked {
        self.random.shuffle(&mut writes);
        for write in writes {
            let kind = write.kind;
            let name = write.object().name().to_owned();
            let moves = write.moves_traffic;
            if self.chance(0.015) {
                self.crash();
                return Ok(());
            }
            if self.chance(if kind == self.platform.routes() { 0.15 } else { 0.04 }) {
                // The request times out. The write is applied at once, later, or never.
                let applies_at = self.now + [0, self.random.i64(0..15_000), i64::MAX / 2][self.random.usize(..3)];
                self.log("delayed write", || format!("{kind} {name}: {}", write.purpose));
                self.delayed.push(DelayedWrite { at, write, applies_at });
                continue;
            }
            let was_applied = self.apply_write(at, &write)?;
            let now = self.time();
            let member = &self.members[at];
            if let Some(task) =
                self.controller.as_mut().and_then(|controller| controller.clusters.get_mut(&member.name))
            {
                task.cache.refresh(member, kind, &name);
                task.shifted_at = (was_applied && moves).then_some(now).or(task.shifted_at);
            }
        }
        Ok(())
    }

    /// A former leader reconciles once more, with a desired state that was saved earlier.
    pub fn reconcile_as_former_leader(&mut self, at: usize) -> Checked {
        let member = &self.members[at];
        let history = &self.histories[at];
        // Only the epochs stored in the member stop its writes, so leave out members whose objects have been reverted.
        let is_possible = !member.partitioned && !history.has_unchecked_pods && !history.has_seen_restore;
        let Some(desired) = history.desired_states.iter().rev().nth(self.random.usize(..4)) else { return Ok(()) };
        if !is_possible {
            return Ok(());
        }
        // Its Lease expired less than one lease duration ago, which is less time than an adoption or a hand-back takes.
        if !history.desired_states.iter().rev().take(4).all(|desired| desired.primary.is_some() && !desired.leave) {
            return Ok(());
        }
        let Ok(outcome) = self.plan(at, &Cache::fresh(member), desired) else { return Ok(()) };
        for write in &outcome.writes {
            self.log("former leader's write", String::new);
            self.apply_write(at, write)?;
        }
        Ok(())
    }
}
