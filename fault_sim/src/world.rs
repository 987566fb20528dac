//! The state of the simulation: a fleet and a policy generated from a seed, and a virtual clock.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Checked, Sabotage,
    agent::MemberAgent,
    controller::Controller,
    invariants::{ClusterHistory, Requirements},
    member::{Member, PRIMARY, SOURCE},
    restores::Backup,
    setup::{Platform, RareEvents},
    user::Manifests,
};
use tidegate_api::{Alert, Command, Labels, RolloutSpec, RolloutStatus, Verb, object::Kind};
use tidegate_reconcile::context::{OWNER, Write};
use tidegate_release::Group;

/// Milliseconds between rounds of events.
const TICK: i64 = 500;

/// Far enough from 1970 for the clock to be set back.
const START: i64 = 1_000_000;

#[derive(Clone, Default)]
pub struct Hub {
    pub status: RolloutStatus,
    pub selection: BTreeMap<String, Option<Labels>>,
    pub commands: BTreeMap<Verb, Command>,
    /// Each with the true time at which it fired.
    pub alerts: Vec<(i64, Alert)>,
    pub frozen: bool,
    pub deleting: bool,
}

/// A write whose request timed out.
pub struct DelayedWrite {
    pub at: usize,
    pub write: Write,
    pub applies_at: i64,
}

pub struct World {
    /// The Rollout's name in a group, for the log.
    pub name: &'static str,
    /// What the controller last read of that group.
    pub group: Group,
    /// Someone has approved a wave for some Rollout, in that group's open release.
    pub is_approved_in_group: bool,
    pub random: Rng,
    /// The true time, in milliseconds.
    pub now: i64,
    /// How far the controller's clock is ahead of that.
    pub skew: i64,
    pub sabotage: Option<Sabotage>,
    pub platform: Platform,
    pub rare_events: RareEvents,
    /// The spec as written.
    pub spec: Arc<RolloutSpec>,
    pub hub: Hub,
    pub controller: Option<Controller>,
    pub members: Vec<Member>,
    /// One for each member, or none.
    pub agents: Vec<MemberAgent>,
    /// Until then the controller reaches its members, but not the hub.
    pub hub_down_until: i64,
    pub controller_down_until: i64,
    /// A member that stays partitioned until a given time.
    pub cut_off: Option<(usize, i64)>,
    pub manifests: Vec<Manifests>,
    pub hub_backup: Option<Backup>,
    pub member_backup: Option<(usize, Member)>,
    pub histories: Vec<ClusterHistory>,
    /// What the open release has to pass.
    pub release: Option<Requirements>,
    pub smallest_size: u32,
    pub delayed: Vec<DelayedWrite>,
    /// Applies that the sync tool has yet to make: when, where and of what.
    pub syncs: Vec<(i64, usize, Kind)>,
    pub commits: u32,
    /// The writes to members, and the saves of the status.
    pub changes: u64,
    pub faulty: bool,
    verbose: bool,
    /// How often each kind of event happened.
    pub event_counts: BTreeMap<String, u64>,
}

pub fn labels(site: &str) -> Option<Labels> {
    Some(Labels::from([("site".into(), site.into())]))
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, verbose: bool) -> World {
        World::with_clusters(seed, None, sabotage, verbose)
    }

    /// The seed chooses the number of clusters, unless that is given.
    pub fn with_clusters(seed: u64, clusters: Option<usize>, sabotage: Option<Sabotage>, verbose: bool) -> World {
        let mut random = Rng::with_seed(seed);
        let platform = Platform::draw(&mut random);
        let rare_events = RareEvents::draw(&mut random);
        let spec = Arc::new(platform.spec(&mut random));
        let names = &["a", "b", "c"][..clusters.unwrap_or([1, 2, 2, 3][random.usize(..4)])];
        let replicas = random.u32(1..4);
        let autoscaled = random.u8(..3) == 0 && platform != Platform::Batches;
        let manifests = Manifests {
            image: "shop:0".into(),
            setting: "0".into(),
            replicas,
            autoscaled,
            own_routes: random.bool(),
            migration: None,
        };
        let mut member = Member::default();
        platform.applied().iter().for_each(|&kind| manifests.apply(kind, &mut member, 0));
        (0..5).for_each(|_| member.run(&mut random, 1.0, 5000));
        let members = names.iter().map(|name| {
            let mut member = member.clone();
            member.name = name.to_string();
            member
        });
        let mut world = World {
            name: "",
            group: Group::None,
            is_approved_in_group: false,
            members: members.collect(),
            agents: Vec::from_iter(
                (0..names.len())
                    .filter(|_| seed % 4 == 2)
                    .map(|at| MemberAgent::new([700, 1000, 1400][(seed as usize + at) % 3])),
            ),
            hub_down_until: 0,
            controller_down_until: 0,
            cut_off: None,
            manifests: vec![manifests.clone(); names.len()],
            histories: names.iter().map(|_| ClusterHistory::new(&manifests)).collect(),
            hub: Hub {
                selection: names.iter().map(|name| (name.to_string(), labels(name))).collect(),
                ..Hub::default()
            },
            smallest_size: replicas,
            now: 10_000,
            skew: 0,
            controller: None,
            hub_backup: None,
            member_backup: None,
            release: None,
            delayed: Vec::new(),
            syncs: Vec::new(),
            commits: 0,
            changes: 0,
            faulty: true,
            event_counts: BTreeMap::new(),
            random,
            sabotage,
            platform,
            rare_events,
            spec: spec.clone(),
            verbose,
        };
        world.log(&format!("{platform:?}"), || format!("{rare_events:?} {manifests:?} {}", json!(spec.policy())));
        world
    }

    /// The time by the controller's clock.
    pub fn time(&self) -> Timestamp {
        self.time_with(self.skew)
    }

    pub fn time_with(&self, skew: i64) -> Timestamp {
        Timestamp::from_millisecond(START + self.now + skew).unwrap()
    }

    /// The true time at which a clock with this skew shows `time`.
    pub fn true_time(time: Timestamp, skew: i64) -> i64 {
        time.as_millisecond() - START - skew
    }

    /// Whether a fault with this probability happens now.
    pub fn chance(&mut self, probability: f32) -> bool {
        self.faulty && self.random.f32() < probability
    }

    pub fn log(&mut self, what: &str, detail: impl FnOnce() -> String) {
        match self.event_counts.get_mut(what) {
            Some(times) => *times += 1,
            None => drop(self.event_counts.insert(what.into(), 1)),
        }
        if self.verbose {
            eprintln!("{:7.3} {} {what}: {}", self.now as f64 / 1000.0, self.name, detail());
        }
    }

    pub fn wake_controller(&mut self) {
        if let Some(controller) = &mut self.controller {
            controller.dirty = true;
        }
    }

    /// Whether the cluster has a primary, or a StatefulSet that tidegate manages in place.
    pub fn is_adopted(&self, at: usize) -> bool {
        let member = &self.members[at];
        member.get(Kind::Deployment, PRIMARY).is_some()
            || member.get(Kind::StatefulSet, SOURCE).is_some_and(|set| set.annotation(OWNER).is_some())
    }

    /// Advances the time, and runs each cluster and the controller in a random order. While there are faults, some are
    /// skipped.
    pub fn tick(&mut self) -> Checked {
        self.now += TICK - self.now % TICK;
        let now = self.now;
        self.run_sync_tool();
        // A `resourceVersion` can't guard a create. What a delayed create leaves is cleaned up only in a managed
        // cluster.
        let managed = |at: usize| self.hub.status.cluster(&self.members[at].name).is_some_and(|one| !one.is_leaving());
        self.delayed.retain(|delayed| !delayed.write.is_create() || managed(delayed.at));
        for delayed in self.delayed.extract_if(.., |delayed| delayed.applies_at <= now).collect::<Vec<_>>() {
            self.apply_write(delayed.at, &delayed.write)?;
        }
        if let Some((at, until)) = self.cut_off {
            self.partition(at, now < until);
            self.cut_off.take_if(|_| now >= until);
        }
        if self.controller.is_none() && now >= self.controller_down_until && !self.chance(0.4) {
            self.restart();
        }
        let mut order: Vec<usize> = (0..self.members.len()).collect();
        self.random.shuffle(&mut order);
        for at in order {
            self.members[at].run(&mut self.random, if self.faulty { 0.8 } else { 1.0 }, now);
            self.check_traffic(at)?;
            self.renew(at);
            self.run_agent(at)?;
            self.deliver_watch_events(at);
            for _ in 0..8 {
                let task =
                    self.controller.as_ref().and_then(|controller| controller.clusters.get(&self.members[at].name));
                let is_due = task.is_some_and(|task| task.dirty || task.wake.is_some_and(|wake| wake <= self.now));
                if !is_due || self.chance(0.05) {
                    break;
                }
                self.now += 1;
                self.reconcile(at)?;
            }
            if !self.chance(0.2) {
                self.measure(at);
            }
            for _ in 0..if now < self.hub_down_until { 0 } else { 3 } {
                let now = self.now;
                if self.controller.as_ref().is_some_and(|one| one.dirty || one.wake.is_some_and(|wake| wake <= now)) {
                    self.now += 1;
                    self.decide()?;
                }
            }
        }
        Ok(())
    }

    fn deliver_watch_events(&mut self, at: usize) {
        let kinds = self.platform.watched().count();
        let failing = self.chance(0.02).then(|| self.platform.watched().nth(self.random.usize(..kinds))).flatten();
        let member = &self.members[at];
        let Some(task) = self.controller.as_mut().and_then(|controller| controller.clusters.get_mut(&member.name))
        else {
            return;
        };
        task.dirty |= std::mem::replace(&mut task.cache.failing, failing) != failing;
        if member.partitioned || task.cache.complete_at == member.version {
            return;
        }
        let mut is_complete = true;
        for kind in self.platform.watched() {
            match self.faulty && self.random.f32() < 0.25 {
                true => is_complete = false,
                false => task.dirty |= task.cache.catch_up(member, kind),
            }
        }
        if is_complete {
            task.cache.complete_at = member.version;
        }
    }
}
