//! Runs one schedule: a period with faults, and then one without, in which the fleet must converge.

use super::{
    Checked,
    invariants::{CONVERGES, USERS_FIELDS},
    member::{CANARY, FLAPPING},
    require,
    setup::Platform,
    world::{World, labels},
};
use tidegate_api::{Command, Reason, State, Verb};

impl World {
    pub fn run(&mut self) -> Checked {
        let first_commit = self.random.u32(0..20);
        for tick in 0..self.random.u32(30..90) + if self.agents.is_empty() { 0 } else { 40 } {
            if tick == first_commit || self.chance(0.02) {
                self.commit_at_random();
            }
            self.disturb()?;
            self.disturb_rarely();
            self.tick()?;
        }
        self.stop_faults();
        self.run_until_idle(false)?;
        // A backup is often restored long after the releases that followed it have ended.
        if self.hub_backup.is_some() || self.member_backup.is_some() {
            self.restore_hub();
            self.restore_member();
            self.stop_faults();
            self.run_until_idle(false)?;
        }
        match self.random.u8(..4) {
            0 => self.release_a_fix(),
            1 => {
                self.hub.deleting = true;
                self.run_until_idle(false)?;
                require(self.hub.status.clusters.is_empty() || self.is_flapping(), CONVERGES, || {
                    self.hub.status.message.clone()
                })
            }
            _ => Ok(()),
        }
    }

    pub fn stop_faults(&mut self) {
        self.faulty = false;
        (self.hub_down_until, self.controller_down_until, self.cut_off) = (0, 0, None);
        (0..self.members.len()).for_each(|at| self.partition(at, false));
        self.delayed.retain(|delayed| delayed.applies_at < self.now + 20_000);
        self.hub.alerts.clear();
        self.hub.frozen = false;
        self.resume_workloads();
        self.log("faults stop", String::new);
    }

    /// Runs until nothing has been written for longer than any timer. Holds that wait for a person are cleared at once.
    fn run_until_idle(&mut self, awaiting_fix: bool) -> Checked {
        self.wake_controller();
        let mut changes = self.activity();
        let mut changed_at = self.now;
        // A timer that was started before the clock was set back runs for that much longer.
        let quiet = if self.rare_events.clock_steps { 100_000 } else { 4000 };
        for tick in 0..if self.rare_events.clock_steps { 2000 } else { 800 } {
            if tick > 80 && !awaiting_fix && self.is_flapping() {
                break;
            }
            let open = self.hub.status.open_release();
            let verb = open.and_then(|release| release.hold.as_ref()).and_then(|hold| match hold.reason {
                Reason::Paused => Some(Verb::Resume),
                Reason::Failed => Some(Verb::Abort),
                Reason::Approval | Reason::VersionSkew | Reason::WaveLost => Some(Verb::Promote),
                _ => None,
            });
            let is_open = open.is_some();
            if let Some(verb) = verb {
                self.command(verb, Command::default());
            }
            self.tick()?;
            if self.activity() != changes || !self.delayed.is_empty() || !self.syncs.is_empty() {
                changes = self.activity();
                changed_at = self.now;
            } else if self.now - changed_at > quiet && !is_open {
                return self.check_converged().and_then(|()| self.check_idle());
            }
        }
        require(self.is_flapping(), CONVERGES, || self.hub.status.message.clone())
    }

    /// Rises with each write of the controller, and while members replace their pods.
    pub fn activity(&self) -> u64 {
        let is_listed = |name: &str| self.hub.status.cluster(name).is_some();
        let steady = self.members.iter().filter(|member| !member.has_flapped && is_listed(&member.name));
        steady.map(|member| member.version).sum::<u64>() + self.changes
    }

    /// Whether some pods are in a crash loop, which keeps their cluster from ever becoming idle.
    fn is_flapping(&self) -> bool {
        let mut pods = self.members.iter().flat_map(|member| &member.pods);
        pods.any(|pod| pod.image.contains(FLAPPING) && pod.owner != CANARY && pod.was_ready)
            || self.members.iter().any(|member| member.was_broken_unmanaged)
    }

    /// Checks that a controller that starts on an idle fleet writes nothing.
    fn check_idle(&mut self) -> Checked {
        let before = self.changes;
        self.restart();
        self.tick()?;
        let same = before == self.changes;
        let rolling_back = self.hub.status.release.as_ref().is_some_and(|release| release.state == State::RollingBack);
        require(!rolling_back || self.members.iter().any(|member| member.has_flapped), CONVERGES, || {
            self.hub.status.message.clone()
        })?;
        require(same || self.members.iter().any(|member| member.has_flapped), USERS_FIELDS, || {
            "a restart caused a write".into()
        })
    }

    /// Checks that a good version reaches every cluster, whatever has happened before.
    fn release_a_fix(&mut self) -> Checked {
        if self.hub.deleting || self.members.iter().any(|member| member.was_broken_unmanaged) {
            return Ok(());
        }
        for at in 0..self.members.len() {
            let name = self.members[at].name.clone();
            self.hub.selection.insert(name.clone(), labels(&name));
            self.manifests[at].image = "shop:fix".into();
            if self.platform != Platform::Batches {
                self.manifests[at].setting = "fix".into();
            }
            self.sync(at, 0);
        }
        self.run_until_idle(true)?;
        for member in &self.members {
            let fixed = member.serving().count() > 0 && member.serving().all(|pod| pod.image == "shop:fix");
            // A removal waits for a primary that can take over, and one that crashes never can.
            let stuck =
                member.has_flapped && self.hub.status.cluster(&member.name).is_some_and(|cluster| cluster.is_leaving());
            // A StatefulSet replaces a pod only while all those before it are ready, and the timeout is the whole
            // fleet's.
            let timed_out = self.platform == Platform::Batches
                && self.members.iter().any(|member| member.has_flapped)
                && self.hub.status.message.contains("CrashLoopBackOff");
            require(fixed || stuck || timed_out, CONVERGES, || {
                format!("the fix did not reach {}: {}", member.name, self.hub.status.message)
            })?;
        }
        Ok(())
    }
}
