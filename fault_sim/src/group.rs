//! Schedules for a group: `web` comes after `api`. Each has a [`World`] of its own with the same clusters, and so its
//! own faults. The group's real decision connects them, through caches that lag and saves that fail.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use serde_json::json;

use super::{
    Checked, Sabotage,
    controller::BAD,
    invariants::{ALL_OR_NONE, CONVERGES, FORWARD_ONLY, GROUP_ORDER},
    member::{CANARY, FORBIDDEN, Member, NEVER_READY, PRIMARY, image},
    require,
    setup::{self, RareEvents},
    world::World,
};
use tidegate_api::{
    Command, GroupStatus, Phase, Reason, RolloutGroupSpec, State, Verb, object::Kind, validate::Placement,
};
use tidegate_release::{
    Group,
    group::{self, GroupObservation},
};

const NAMES: [&str; 2] = ["api", "web"];
const API: usize = 0;
const WEB: usize = 1;

/// Both the group's and the Rollouts'. A commit reaches every cluster well within it, and the next comes after it.
const ARRIVAL_SECONDS: u32 = 12;

/// The longest that a commit takes to reach a cluster.
const SYNC_MILLIS: i64 = 4000;

pub struct Pair {
    random: Rng,
    spec: RolloutGroupSpec,
    worlds: [World; 2],
    status: GroupStatus,
    /// What the group last read of each Rollout.
    seen: BTreeMap<String, Arc<group::Member>>,
    commits: u32,
    committed_at: i64,
    /// The first commit in which `api` has what `web` needs, by the commit of `web`.
    needs: BTreeMap<u32, u32>,
    /// The last commit that changed `api`.
    api_commit: u32,
    /// For each Rollout and cluster, the latest forward-only commit that its primary has been given.
    migrated: [BTreeMap<usize, u32>; 2],
    migrations: [Vec<u32>; 2],
    sabotage: Option<Sabotage>,
    verbose: bool,
    pub event_counts: BTreeMap<String, u64>,
}

/// The commit in an image such as `shop:3bad`.
fn commit_of(image: &str) -> u32 {
    let tag = image.trim_start_matches("shop:");
    tag[..tag.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(tag.len())].parse().unwrap()
}

/// The commits of the pods that some proxy may send a request to.
fn reachable(member: &Member) -> impl Iterator<Item = u32> {
    member.reachable().map(|pod| commit_of(&pod.image))
}

impl Pair {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, verbose: bool) -> Pair {
        let mut random = Rng::with_seed(seed);
        let (clusters, waves) = (random.usize(2..4), setup::waves(&mut random));
        let worlds = NAMES.map(|name| {
            let mut world = World::with_clusters(random.u64(..) / 4 * 4, Some(clusters), None, verbose);
            world.name = name;
            world.rare_events = RareEvents::default();
            let policy = &mut Arc::make_mut(&mut world.spec).block.rollout_policy;
            policy.waves = serde_json::from_value(waves.clone()).unwrap();
            policy.arrival_seconds = Some(ARRIVAL_SECONDS);
            world
        });
        let after = if sabotage == Some(Sabotage::NoOrder) { json!([]) } else { json!(["api"]) };
        let spec =
            json!({"rollouts": [{"name": "api"}, {"name": "web", "after": after}], "arrivalSeconds": ARRIVAL_SECONDS});
        Pair {
            spec: serde_json::from_value(spec).unwrap(),
            status: GroupStatus::default(),
            seen: BTreeMap::new(),
            commits: 0,
            committed_at: 0,
            needs: [(0, 0)].into(),
            api_commit: 0,
            migrated: Default::default(),
            migrations: Default::default(),
            event_counts: BTreeMap::new(),
            random,
            worlds,
            sabotage,
            verbose,
        }
    }

    pub fn run(&mut self) -> Checked {
        self.run_until_idle()?;
        self.worlds.iter_mut().for_each(|world| world.faulty = true);
        self.commit(true);
        for _ in 0..self.random.u32(60..260) {
            let is_spaced = self.worlds[API].now > self.committed_at + 2000 * i64::from(ARRIVAL_SECONDS);
            // The model has no admission guards, so a StatefulSet with an open partition would start any new template.
            let is_unguarded = self.status.is_under_way() && self.worlds[WEB].platform == setup::Platform::Batches;
            // A commit that straddles the end of the wait for another can't be told from two.
            let is_awaiting = self.status.release.as_ref().is_some_and(|release| !release.awaited.is_empty());
            let is_managed = !self.worlds[WEB].hub.deleting;
            if is_spaced && is_managed && !is_awaiting && !is_unguarded && self.random.u8(..40) == 0 {
                self.commit(true);
            }
            self.disturb();
            self.tick()?;
        }
        self.run_until_idle()?;
        self.check_all_or_none()?;
        if self.worlds.iter().any(|world| world.hub.deleting) {
            return Ok(());
        }
        self.commit(false);
        self.run_until_idle()?;
        let is_fixed =
            self.worlds.iter().flat_map(|world| &world.members).flat_map(reachable).all(|one| one == self.commits);
        require(is_fixed && self.status.phase == Phase::Succeeded, CONVERGES, || self.describe())
    }

    /// Changes both services or one. Each new `web` needs the latest `api`.
    fn commit(&mut self, may_be_bad: bool) {
        self.commits += 1;
        self.committed_at = self.worlds[API].now;
        let changed = [&[API][..], &[WEB], &[API, WEB]][if may_be_bad { self.random.usize(..8).min(2) } else { 2 }];
        for &service in changed {
            let world = &mut self.worlds[service];
            let bad_in_last = format!("{BAD}-{}", world.members[world.members.len() - 1].name);
            let flaws = [BAD, &bad_in_last, &bad_in_last, NEVER_READY, FORBIDDEN];
            let is_migration = may_be_bad && world.platform != setup::Platform::Batches && self.random.u8(..8) == 0;
            self.migrations[service].extend(is_migration.then_some(self.commits));
            // A forward-only primary whose pods never start stays so until the next commit.
            let can_settle = |flaw: &&&str| **flaw != NEVER_READY || self.migrations[service].is_empty();
            let flaw = flaws.get(self.random.usize(..18)).filter(|_| may_be_bad).filter(can_settle).unwrap_or(&"");
            for at in 0..world.members.len() {
                world.manifests[at].image = format!("shop:{}{flaw}", self.commits);
                world.manifests[at].migration = self.migrations[service].last().copied();
                world.sync(at, self.random.i64(0..SYNC_MILLIS));
            }
            if service == API {
                self.api_commit = self.commits;
            }
        }
        self.needs.insert(self.commits, self.api_commit);
    }

    fn disturb(&mut self) {
        let service = self.random.usize(..2);
        let at = self.random.usize(..self.worlds[API].members.len());
        let world = &mut self.worlds[service];
        // A change that reaches a workload while it is being handed back is not staged.
        let has_arrived = world.now > self.committed_at + SYNC_MILLIS;
        match self.random.u32(..1000) {
            0..3 => world.command(Verb::Abort, Command::default()),
            3..30 if !self.status.is_under_way() => world.command(Verb::Undo, Command::default()),
            30..60 => world.command(Verb::Retry, Command::default()),
            60..63 => world.command(Verb::Promote, Command { full: true, ..Command::default() }),
            63..66 => world.fire_alert(),
            66..160 => world.hub.alerts.clear(),
            160..175 => self.worlds.iter_mut().for_each(World::crash),
            // A cluster is lost for both, and returns for each at its own time.
            175..183 => self.worlds.iter_mut().for_each(|world| world.partition(at, true)),
            183..330 => world.partition(at, false),
            330 if has_arrived && (service == WEB || self.status.is_under_way()) => world.hub.deleting = true,
            331..600 => self.approve(),
            _ => {}
        }
        self.worlds[service].wake_controller();
    }

    fn approve(&mut self) {
        let mut has_approved = false;
        for world in &mut self.worlds {
            let hold = world.hub.status.open_release().and_then(|release| release.hold.as_ref());
            if hold.is_some_and(|hold| hold.reason == Reason::Approval) {
                world.command(Verb::Promote, Command { hold: Some(Reason::Approval), ..Command::default() });
                has_approved = true;
            }
        }
        // An approval counts for one release of the group.
        let is_open = self.status.release.as_ref().is_some_and(|release| release.state == State::Open);
        for world in &mut self.worlds {
            world.is_approved_in_group = has_approved || (world.is_approved_in_group && is_open);
        }
    }

    fn tick(&mut self) -> Checked {
        let is_faulty = self.worlds[API].faulty;
        for (name, world) in NAMES.into_iter().zip(&mut self.worlds) {
            if !is_faulty || self.random.u8(..3) > 0 {
                let view = Group::of("shop", &self.status, name, name);
                if world.group != view {
                    world.group = view;
                    world.wake_controller();
                }
            }
            world.tick()?;
            if !is_faulty || self.random.u8(..3) > 0 {
                let status = &world.hub.status;
                if world.hub.deleting && status.clusters.is_empty() {
                    self.seen.remove(name);
                } else if self.seen.get(name).is_none_or(|seen| seen.status != *status) {
                    let placement = Placement::new("hub", None, world.spec.policy());
                    let member =
                        group::Member { uid: name.into(), status: status.clone(), placement, is_suspended: false };
                    self.seen.insert(name.into(), member.into());
                }
            }
        }
        self.check_order()?;
        self.check_migrations()?;
        let Some(controller) = &self.worlds[API].controller else { return Ok(()) };
        let observation = GroupObservation {
            namespace: "hub".into(),
            name: "shop".into(),
            generation: 1,
            deleting: false,
            spec: Ok(self.spec.clone()),
            members: self.seen.clone(),
            rivals: BTreeMap::new(),
            leading_since: controller.leading_since,
        };
        let plan = group::decide(&self.status, &observation, self.worlds[API].time());
        if is_faulty && self.random.u8(..10) == 0 {
            return Ok(());
        }
        for event in &plan.events {
            *self.event_counts.entry(format!("group {}", event.note.reason)).or_default() += 1;
        }
        if self.verbose && plan.status != self.status {
            let directives = json!(Vec::from_iter(plan.status.rollouts.iter().map(|rollout| &rollout.directive)));
            eprintln!("group: {} {directives}", plan.status.message);
        }
        self.status = plan.status;
        if self.sabotage == Some(Sabotage::RestoreAtOnce) {
            let all = Vec::from_iter(self.worlds[API].members.iter().map(|member| member.name.clone()));
            let rolling_back = self.status.release.iter().filter(|release| release.state == State::RollingBack);
            rolling_back.for_each(|_| self.status.rollouts[API].directive.clusters.clone_from(&all));
        }
        Ok(())
    }

    fn check_order(&self) -> Checked {
        let [of_api, of_web] = &self.worlds;
        for (api, web) in of_api.members.iter().zip(&of_web.members) {
            // Nothing orders a service that has been handed back.
            let is_gone = |world: &World| world.hub.deleting && world.hub.status.cluster(&web.name).is_none();
            let needed = reachable(web).map(|commit| self.needs[&commit]).max().unwrap_or(0);
            let oldest = reachable(api).min().unwrap_or(u32::MAX);
            require(oldest >= needed || self.worlds.iter().any(is_gone), GROUP_ORDER, || {
                format!(
                    "in {}, a web that needs api {needed} serves beside api {oldest}: {}",
                    web.name,
                    self.describe()
                )
            })?;
        }
        Ok(())
    }

    fn check_migrations(&mut self) -> Checked {
        for (service, world) in self.worlds.iter().enumerate() {
            for (at, member) in world.members.iter().enumerate() {
                let Some(primary) = member.get(Kind::Deployment, PRIMARY) else { continue };
                let commit = commit_of(image(primary));
                let migrated = self.migrated[service].entry(at).or_default();
                require(commit >= *migrated, FORWARD_ONLY, || format!("{} went to {commit} in {at}", NAMES[service]))?;
                *migrated = self.migrations[service].iter().copied().rfind(|&one| one <= commit).unwrap_or(0);
            }
        }
        Ok(())
    }

    /// Checks that the latest release has succeeded for every Rollout in it, or for none.
    fn check_all_or_none(&self) -> Checked {
        let Some(release) = &self.status.release else { return Ok(()) };
        for (name, world) in NAMES.into_iter().zip(&self.worlds) {
            let Some(record) = release.part(name).and_then(|part| world.hub.status.record(part.last)) else { continue };
            let has_succeeded = record.state == State::Succeeded && record.undone_by.is_none();
            let has_migrated = self.migrations.iter().any(|commits| !commits.is_empty());
            let agrees = has_succeeded == (release.state == State::Succeeded) || (has_succeeded && has_migrated);
            require(agrees, ALL_OR_NONE, || self.describe())?;
        }
        Ok(())
    }

    /// Stops the faults, and runs until nothing is left to do. A release that waits for a person is aborted.
    fn run_until_idle(&mut self) -> Checked {
        self.worlds.iter_mut().for_each(World::stop_faults);
        let (mut last, mut quiet) = (None, 0);
        for _ in 0..1500 {
            self.approve();
            for world in &mut self.worlds {
                let hold = world.hub.status.open_release().and_then(|release| release.hold.as_ref());
                if quiet > 8 && hold.is_some_and(|hold| hold.reason.hold_kind().pauses()) {
                    world.command(Verb::Abort, Command::default());
                }
            }
            self.tick()?;
            let activity = Some(self.worlds.each_ref().map(World::activity));
            quiet = if std::mem::replace(&mut last, activity) == activity { quiet + 1 } else { 0 };
            let is_idle = |world: &World| {
                let has_canary = world.members.iter().any(|member| member.get(Kind::Deployment, CANARY).is_some());
                world.hub.status.open_release().is_none()
                    && world.syncs.is_empty()
                    && world.delayed.is_empty()
                    && !has_canary
            };
            if quiet > 10 && !self.status.is_under_way() && self.worlds.iter().all(is_idle) {
                return self.worlds.iter().try_for_each(World::check_converged);
            }
        }
        require(false, CONVERGES, || self.describe())
    }

    fn describe(&self) -> String {
        let [api, web] =
            self.worlds.each_ref().map(|world| format!("{:?}, {}", world.platform, world.hub.status.message));
        format!("the group: {}; api: {api}; web: {web}", self.status.message)
    }
}
