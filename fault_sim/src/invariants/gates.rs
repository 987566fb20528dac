//! Checks that a release skips no gate. This uses the policy that the release opened with, the checks that really
//! passed, and the true time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{NO_GATE_SKIPPED, REAL_EVIDENCE};
use crate::{Checked, require, world::World};
use tidegate_api::{ClusterState, ClusterStatus, RolloutPolicy, RolloutSpec, RolloutStatus, Share, Stage, Verb, Wave};

/// What the open release has to pass, and what users have waived with `promote`.
pub struct Requirements {
    number: u32,
    spec: Arc<RolloutSpec>,
    /// The position of each cluster's wave when the release opened.
    positions: BTreeMap<String, usize>,
    /// For each cluster that has had the change, that position and the last name of its wave.
    joined: BTreeMap<String, (usize, String)>,
    /// The waves in which a cluster has been promoted.
    passed: BTreeSet<String>,
    /// The reason of the hold that each `promote` cleared. An empty reason means that it waived a step or the whole
    /// release.
    promotes: Vec<String>,
    /// When the status first said that the release has had traffic.
    pub traffic_since: Option<i64>,
}

/// The steps that one cluster has been at.
#[derive(Default)]
pub struct StepHistory(Vec<TimeAtStep>);

/// One cluster's time at one step.
struct TimeAtStep {
    share: Share,
    since: i64,
    passes: u32,
}

impl StepHistory {
    pub fn record_pass(&mut self) {
        if let Some(entry) = self.0.last_mut() {
            entry.passes += 1;
        }
    }

    /// The number of checks that really passed at `share`, and the milliseconds spent there.
    fn at(&self, share: Share, now: i64) -> (u32, i64) {
        let Some(at) = self.0.iter().position(|entry| entry.share == share) else { return (0, 0) };
        (self.0[at].passes, self.0.get(at + 1).map_or(now, |next| next.since) - self.0[at].since)
    }
}

impl Requirements {
    fn policy(&self) -> &RolloutPolicy {
        self.spec.policy()
    }

    fn was_promoted_at(&self, hold: &str) -> bool {
        self.promotes.iter().any(|own| own == hold)
    }

    fn wave_of(&self, cluster: &ClusterStatus) -> Option<&Wave> {
        self.policy().waves.get(*self.positions.get(&cluster.name)?)
    }

    /// Checks that `cluster` may get its canary.
    fn check_start(&self, cluster: &ClusterStatus, is_approved_in_group: bool) -> Checked {
        let name = &cluster.name;
        let Some(&position) = self.positions.get(name) else { return Ok(()) };
        let needs_approval = self.wave_of(cluster).is_some_and(|wave| wave.approval == Some(true));
        require(!needs_approval || is_approved_in_group || self.was_promoted_at("Approval"), NO_GATE_SKIPPED, || {
            format!("{name} started with no approval")
        })?;
        if self.was_promoted_at("WaveLost") || self.was_promoted_at("Unreachable") {
            return Ok(());
        }
        // A cluster may take the place of a wave that has lost its own.
        let is_covered = |wave: &String| self.passed.contains(wave) || *wave == cluster.wave;
        let has_passed = |earlier: usize| self.joined.values().any(|(own, wave)| *own == earlier && is_covered(wave));
        let skipped = self.joined.iter().find(|(_, (earlier, _))| *earlier < position && !has_passed(*earlier));
        require(skipped.is_none(), NO_GATE_SKIPPED, || format!("{name} started before {skipped:?} had passed"))
    }

    /// Checks that `cluster` may go on to the share `next`, or to its promotion if that is `None`.
    fn check_move(
        &self,
        cluster: &ClusterStatus,
        step_history: &StepHistory,
        next: Option<Share>,
        now: i64,
    ) -> Checked {
        let name = &cluster.name;
        let steps = self.policy().steps();
        if let Some(next) = next {
            let step = steps.iter().find(|step| step.share.weight >= next.weight);
            let is_allowed = step.is_some_and(|step| !step.approval || self.was_promoted_at("Approval"));
            require(is_allowed, NO_GATE_SKIPPED, || format!("{name} went to {next}, which nobody had allowed"))?;
        }
        let bake = self.wave_of(cluster).and_then(|wave| wave.bake_seconds).unwrap_or(0);
        for step in steps.iter().filter(|step| next.is_none_or(|next| step.share.weight < next.weight)) {
            let (passes, lasted) = step_history.at(step.share, now);
            let left = || format!("{name} left {} after {passes} passes and {lasted} ms", step.share);
            require(passes >= step.rounds || self.policy().metrics().is_empty(), REAL_EVIDENCE, left)?;
            let rounds = self.policy().check_interval().as_secs() * i64::from(step.rounds) - 1;
            let bake = if Some(step) == steps.last() { bake.into() } else { 0 };
            require(lasted >= (step.duration.as_secs().max(rounds) + bake) * 1000, NO_GATE_SKIPPED, left)?;
        }
        Ok(())
    }
}

impl World {
    /// Records the open release's requirements. An edit before the release's second decision counts as made before it
    /// opened.
    fn record_requirements(&mut self, before: &RolloutStatus) {
        let after = &self.hub.status;
        let number = after.open_release().map(|release| release.number);
        self.release.take_if(|requirements| Some(requirements.number) != number);
        let is_new =
            before.open_release().is_some_and(|old| Some(old.number) == number && old.wave_traffic_at.is_none());
        // The requirements of a release that came back with a restored hub are not known.
        if self.release.is_none() && is_new && !self.histories.iter().any(|history| history.has_seen_restore) {
            let waves = &self.spec.policy().waves;
            let position = |name: &String| (0..waves.len()).find(|&at| waves[at].name_at(at) == *name);
            let staying = after.clusters.iter().filter(|one| !one.is_leaving());
            self.release = Some(Requirements {
                number: after.release_number(),
                spec: self.spec.clone(),
                positions: staying.map(|one| (one.name.clone(), position(&one.wave).unwrap_or(waves.len()))).collect(),
                joined: BTreeMap::new(),
                passed: BTreeSet::new(),
                promotes: Vec::new(),
                traffic_since: None,
            });
        }
        let (Some(requirements), Some(old), Some(new)) = (&mut self.release, &before.release, &after.release) else {
            return;
        };
        if new.first_traffic_at.is_some() {
            requirements.traffic_since.get_or_insert(self.now);
        }
        let mut taken = after.commands.iter().filter(|one| one.accepted && !before.commands.contains(one));
        if taken.any(|one| one.verb == Verb::Promote) {
            let hold = if new.full { None } else { old.hold.as_ref() };
            requirements.promotes.push(hold.map(|hold| hold.reason.to_string()).unwrap_or_default());
        }
        // A cluster that leaves and comes back is a new one.
        requirements.positions.retain(|name, _| after.cluster(name).is_some_and(|one| !one.is_leaving()));
        for cluster in after.clusters.iter().filter(|one| one.change.is_some()) {
            if let Some(&position) = requirements.positions.get(&cluster.name) {
                requirements.joined.insert(cluster.name.clone(), (position, cluster.wave.clone()));
            }
            if cluster.state == ClusterState::Promoted {
                requirements.passed.insert(cluster.wave.clone());
            }
        }
    }

    pub(super) fn check_gates(&mut self, before: &RolloutStatus) -> Checked {
        self.record_requirements(before);
        let after = &self.hub.status;
        let Some(release) = after.open_release() else { return Ok(()) };
        let requirements = self.release.as_ref().filter(|requirements| !requirements.was_promoted_at(""));
        for (member, history) in self.members.iter().zip(&mut self.histories) {
            let Some((was, is)) = before.cluster(&member.name).zip(after.cluster(&member.name)) else { continue };
            let is_promoting = is.state == ClusterState::Promoting && was.state != ClusterState::Promoting;
            if was.state != ClusterState::Canary && (is.state == ClusterState::Canary || is_promoting) {
                history.step_history.0.clear();
                requirements.map_or(Ok(()), |requirements| requirements.check_start(is, self.is_approved_in_group))?;
            }
            let is_stepping = is.state == ClusterState::Canary && release.stage == Stage::Step;
            let share = release.share();
            if is_stepping && history.step_history.0.last().is_none_or(|entry| entry.share != share) {
                requirements.map_or(Ok(()), |requirements| {
                    requirements.check_move(is, &history.step_history, Some(share), self.now)
                })?;
                history.step_history.0.push(TimeAtStep { share, since: self.now, passes: 0 });
            } else if is_promoting {
                requirements.map_or(Ok(()), |requirements| {
                    requirements.check_move(is, &history.step_history, None, self.now)
                })?;
            }
        }
        Ok(())
    }
}
