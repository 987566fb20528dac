//! External events during a release: commits, edits, commands, alerts, autoscaling and faults.

use serde_json::json;

use super::{
    Checked,
    cache::Cache,
    controller::BAD,
    member::{FLAPPING, FORBIDDEN, NEVER_READY, PRIMARY, SOURCE},
    setup::{self, Platform, RareEvents},
    world::{World, labels},
};
use tidegate_api::{
    Alert, Command, RolloutSpec, Verb,
    object::{Kind, Object, json::count},
};

impl World {
    /// Picks the name of a new version. Any defect that the version has is encoded in its name.
    pub fn next_version(&mut self) -> String {
        let bad_in_one = format!("{BAD}-{}", self.members[self.random.usize(..self.members.len())].name);
        let flaws = ["", "", "", "", "", BAD, &bad_in_one, &bad_in_one, NEVER_READY, FLAPPING, FORBIDDEN];
        self.commits += 1;
        format!("{}{}", self.commits, flaws[self.random.usize(..flaws.len())])
    }

    pub fn commit_at_random(&mut self) {
        let name = self.next_version();
        let mut next = self.manifests[0].clone();
        // A workload that is updated in place reads its configuration live, so that is no part of its revisions.
        let has_settings = self.platform != Platform::Batches;
        match self.random.u8(..10) {
            0 => {
                next.image = "shop:0".into();
                next.setting = "0".into();
            }
            1 if has_settings => next.setting = name,
            2 if has_settings => {
                next.image = format!("shop:{name}");
                next.setting = self.commits.to_string();
            }
            3 => {
                next.image = format!("shop:{name}");
                next.replicas = self.smallest_size + self.random.u32(..3);
            }
            _ => next.image = format!("shop:{name}"),
        }
        let only = (self.random.u8(..6) == 0).then(|| self.random.usize(..self.members.len()));
        for at in (0..self.members.len()).filter(|&at| only.is_none_or(|only| only == at)) {
            let delay = if self.chance(0.25) { self.random.i64(0..12_000) } else { 0 };
            self.manifests[at] = next.clone();
            for &kind in self.platform.applied() {
                self.syncs.push((self.now + delay + self.random.i64(0..1500), at, kind));
            }
        }
    }

    pub fn command(&mut self, verb: Verb, command: Command) {
        let stale = u32::from(self.chance(0.1));
        let release = self.hub.status.release_number().saturating_sub(stale);
        // A later command with the same verb would hide this one from the checks.
        if self.hub.commands.get(&verb).is_none_or(|earlier| earlier.release <= release) {
            self.hub.commands.insert(verb, Command { id: self.now.to_string(), release, ..command });
        }
        self.wake_controller();
    }

    pub fn disturb(&mut self) -> Checked {
        let at = self.random.usize(..self.members.len());
        let name = self.members[at].name.clone();
        let is_held = self.hub.status.release.as_ref().is_some_and(|release| release.hold.is_some());
        match self.random.u32(..400) {
            0..4 => self.command(Verb::Abort, Command::default()),
            4..6 => self.command(Verb::Undo, Command::default()),
            6..9 => self.command(Verb::Pause, Command::default()),
            9..30 => self.command(Verb::Resume, Command::default()),
            30..42 => self.command(Verb::Retry, Command::default()),
            42..46 => self.command(Verb::Promote, Command { full: self.now % 3 == 0, ..Command::default() }),
            46..70 if is_held => self.command(Verb::Promote, Command::default()),
            70..73 => self.fire_alert(),
            73..110 => self.hub.alerts.clear(),
            110..112 => self.hub.frozen = true,
            112..140 => self.hub.frozen = false,
            140..142 => self.deselect(at),
            142..170 => drop(self.hub.selection.entry(name.clone()).or_insert(labels(&name))),
            170..178 => self.partition(at, true),
            178..230 => self.partition(at, false),
            230..260 => self.sync(at, 0),
            260..266 => self.crash(),
            266..286 => self.reconcile_as_former_leader(at)?,
            286..296 => self.autoscale(at),
            296 if !(0..self.members.len()).any(|at| self.is_forgotten(at)) && self.chance(0.3) => {
                self.hub.deleting = true
            }
            297 => self.recreate_hub(),
            _ => return Ok(()),
        }
        self.wake_controller();
        Ok(())
    }

    /// The events that only some schedules have.
    pub fn disturb_rarely(&mut self) {
        let at = self.random.usize(..self.members.len());
        let RareEvents { kubectl, kubectl_on_primary, edits, hub_restores, member_restores, webhook, .. } =
            self.rare_events;
        let RareEvents { clock_steps, departures, .. } = self.rare_events;
        match self.random.u32(..200) {
            0..16 if kubectl => self.kubectl(at, SOURCE),
            16..28 if kubectl_on_primary => self.kubectl(at, PRIMARY),
            28..48 if edits => self.edit_policy(),
            48..52 if edits => self.relabel(at),
            52..76 if hub_restores && self.hub_backup.is_none() => self.back_up_hub(),
            76..79 if hub_restores => self.restore_hub(),
            79..102 if member_restores && self.member_backup.is_none() => self.back_up_member(at),
            102..106 if member_restores => self.restore_member(),
            106..116 if webhook && !self.members[at].rewrites_images => {
                self.members[at].rewrites_images = true;
                let name = self.members[at].name.clone();
                self.log("webhook", || name);
            }
            116..126 if clock_steps => self.step_clock(),
            126..132 if departures => self.deselect(at),
            132..134 if departures => self.delete_workload(at),
            134..138 if departures => self.partition(at, true),
            138..168 if departures && self.members[at].partitioned => {
                let clusters = vec![self.members[at].name.clone()];
                self.command(Verb::Abandon, Command { clusters, ..Command::default() });
            }
            168..200
                if !self.agents.is_empty() && self.hub.status.clusters.iter().any(|one| !one.share().is_none()) =>
            {
                self.lose_hub(at)
            }
            _ => return,
        }
        self.wake_controller();
    }

    pub fn fire_alert(&mut self) {
        let time = self.time();
        let name = self.now.to_string();
        self.hub.alerts.push((self.now, Alert { name, summary: String::new(), starts_at: time, seen_at: time }));
        self.log("alert", String::new);
    }

    fn edit_policy(&mut self) {
        let mut spec = RolloutSpec::clone(&self.spec);
        let mut policy = json!(spec.policy());
        let (path, value) = match self.random.u8(..10) {
            0..4 => ("/trafficRouting", self.platform.strategy(&mut self.random)),
            4..8 => ("/waves", setup::waves(&mut self.random)),
            8 => ("/trafficAnalysis/metrics", [json!([]), json!([{"name": "m"}])][self.random.usize(..2)].clone()),
            _ => ("/trafficAnalysis/checkIntervalSeconds", json!(self.random.u32(1..4))),
        };
        self.log("edit", || format!("{path} {value}"));
        tidegate_api::object::json::set(&mut policy, &Vec::from_iter(path.split('/').skip(1)), value);
        spec.block.rollout_policy = serde_json::from_value(policy).unwrap();
        self.spec = spec.into();
    }

    fn relabel(&mut self, at: usize) {
        let name = self.members[at].name.clone();
        let site = ["a", "z"][self.random.usize(..2)];
        if let Some(own) = self.hub.selection.get_mut(&name) {
            *own = labels(site);
            self.log("relabel", || format!("{name} {site}"));
        }
    }

    fn step_clock(&mut self) {
        let step = [-20_000, -4000, 4000, 20_000][self.random.usize(..4)];
        self.skew += step;
        self.log("clock step", || step.to_string());
    }

    fn deselect(&mut self, at: usize) {
        let name = self.members[at].name.clone();
        if !self.is_forgotten(at) && self.hub.selection.remove(&name).is_some() {
            self.log("deselect", || name);
        }
    }

    /// Someone deletes the workload and its Service, and the sync tool brings them back a little later.
    fn delete_workload(&mut self, at: usize) {
        let name = self.members[at].name.clone();
        for kind in [self.platform.workload(), Kind::Service] {
            self.members[at].delete(kind, SOURCE, self.now);
        }
        self.histories[at].was_deleted = true;
        self.histories[at].has_unchecked_pods = true;
        let delay = self.random.i64(1000..15_000);
        self.sync(at, delay);
        self.log("workload deleted", || name);
    }

    /// Whether a restored hub has not yet found the primary in this cluster, and so would drop it without handing it
    /// back.
    fn is_forgotten(&self, at: usize) -> bool {
        let member = &self.members[at];
        let known = self.hub.status.cluster(&member.name).is_some_and(|cluster| cluster.primary.is_some());
        !known && self.hub.selection.contains_key(&member.name) && self.is_adopted(at)
    }

    pub fn partition(&mut self, at: usize, partitioned: bool) {
        let name = self.members[at].name.clone();
        if std::mem::replace(&mut self.members[at].partitioned, partitioned) == partitioned {
            return;
        }
        self.log(if partitioned { "partition" } else { "heal" }, || name.clone());
        if let Some(task) = self.controller.as_mut().and_then(|controller| controller.clusters.get_mut(&name)) {
            task.cache = Cache::fresh(&self.members[at]);
            task.dirty = true;
        }
    }

    /// The autoscaler picks a new size for whatever it points at.
    fn autoscale(&mut self, at: usize) {
        let size = self.smallest_size + self.random.u32(..3);
        let member = &mut self.members[at];
        let Some(scaler) = member.get(Kind::Autoscaler, SOURCE) else { return };
        let target =
            scaler["spec"]["scaleTargetRef"]["name"].as_str().and_then(|name| member.get(Kind::Deployment, name));
        let may_shrink = scaler["spec"]["behavior"]["scaleDown"]["selectPolicy"] != "Disabled";
        let current = target.map_or(0, |target| count(&target["spec"]["replicas"]));
        if let Some(target) = target
            && current > 0
            && (may_shrink || size > current)
        {
            let mut target = Object::clone(target);
            target.set(&["spec", "replicas"], size);
            member.put(Kind::Deployment, target, self.now);
            self.log("autoscale", || size.to_string());
        }
    }
}
