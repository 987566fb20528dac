//! Decides in which clusters each Rollout of an open release may start.

use std::collections::{BTreeMap, BTreeSet};

use super::{Directives, Inputs, acceptance, releases};
use crate::decide::{holds, waves};
use tidegate_api::{
    ClusterState, ClusterStatus, GroupAction, GroupRelease, GroupStatus, Note, Reason, RolloutStatus, some_of,
};

/// The wave that a Rollout is running, or will run next.
#[derive(Default)]
pub struct NextWave {
    pub position: usize,
    pub name: Option<String>,
}

/// The position of each wave of the Rollout's open release.
fn positions(status: &RolloutStatus) -> BTreeMap<String, usize> {
    let gates = status.open_release().and_then(|release| release.gates.as_ref());
    let all = gates.map(|gates| waves::all(&gates.waves)).unwrap_or_default();
    all.into_iter().enumerate().map(|(position, (name, _))| (name, position)).collect()
}

/// The Rollouts of `release` that have a wave left.
pub fn unfinished<'a>(inputs: &Inputs<'a>, release: &GroupRelease) -> impl Iterator<Item = (String, NextWave)> {
    release.parts.iter().filter_map(|part| {
        let status = inputs.status_of(&part.rollout)?;
        let wave = match status.open_release() {
            Some(own) if own.number == part.last && own.finished => return None,
            Some(own) if own.number == part.last => {
                let position = positions(status).get(own.wave_name()).copied().unwrap_or(0);
                NextWave { position, name: own.wave.clone() }
            }
            // A restore of the hub has discarded its release.
            None if status.release_number() >= part.last && !status.is_release_about_to_open() => return None,
            _ => NextWave::default(),
        };
        Some((part.rollout.clone(), wave))
    })
}

/// How far the open release has come.
struct Progress<'a> {
    inputs: &'a Inputs<'a>,
    release: &'a GroupRelease,
    unfinished: BTreeMap<String, NextWave>,
    /// The position of each cluster's wave. If an edit has made the Rollouts disagree, the earliest counts, so that
    /// they can't wait for each other.
    positions: BTreeMap<&'a str, usize>,
    /// The Rollouts that have saved that they are in the group.
    joined: BTreeSet<&'a str>,
}

pub fn directives(inputs: &Inputs, group: &GroupStatus, release: &GroupRelease) -> Directives {
    let progress = Progress::of(inputs, release);
    let has_begun =
        inputs.members().any(|(_, one)| one.open_release().is_some_and(|own| own.first_traffic_at.is_some()));
    let disagreement = if has_begun { None } else { acceptance::disagreement(inputs.observation, inputs.spec) };
    let mut directives = Directives::new();
    for (name, status) in inputs.members() {
        if releases::is_due_for_retry(group, release, name, status) {
            let latest = releases::part(name, status.release_number());
            directives.insert(name.clone(), releases::directive(GroupAction::Retry, &latest));
        }
        let Some(part) = release.part(name) else { continue };
        let mut directive = releases::directive(GroupAction::Release, part);
        if let Some(cause) = &release.cause {
            directive.action = GroupAction::Stop;
            directive.hold = Some(waiting(format!("the group is paused by the failure of {}", cause.message)));
        } else if disagreement.is_some() {
            directive.hold.clone_from(&disagreement);
        } else {
            (directive.clusters, directive.hold) = progress.allowed_clusters(name, status);
        }
        directives.insert(name.clone(), directive);
    }
    directives
}

fn waiting(message: String) -> Note {
    Note::new(Reason::WaitingForGroup, message)
}

impl<'a> Progress<'a> {
    fn of(inputs: &'a Inputs<'a>, release: &'a GroupRelease) -> Progress<'a> {
        let mut earliest: BTreeMap<&str, usize> = BTreeMap::new();
        for (_, status) in inputs.members() {
            let own = positions(status);
            for (cluster, &position) in status.clusters.iter().filter_map(|one| Some((one, own.get(&one.wave)?))) {
                earliest.entry(&cluster.name).and_modify(|known| *known = position.min(*known)).or_insert(position);
            }
        }
        let joined = inputs.members().map(|(name, _)| name.as_str()).collect();
        Progress { inputs, release, unfinished: unfinished(inputs, release).collect(), positions: earliest, joined }
    }

    /// The clusters in which the Rollout may start, and what the first of the others waits for.
    fn allowed_clusters(&self, name: &str, status: &RolloutStatus) -> (Vec<String>, Option<Note>) {
        if !self.unfinished.contains_key(name) {
            let others = some_of(self.unfinished.keys());
            let hold = (!others.is_empty()).then(|| waiting(format!("every wave has passed; waiting for {others}")));
            return (Vec::new(), hold.or_else(|| self.arrival(name, |_| true)));
        }
        let dependencies = self.inputs.spec.dependencies(name);
        let (mut allowed, mut hold) = (Vec::new(), None);
        for cluster in status.clusters.iter().filter(|cluster| cluster.state == ClusterState::Waiting) {
            match self.obstacle(name, status, cluster, &dependencies) {
                None => allowed.push(cluster.name.clone()),
                Some(note) => hold = hold.or(Some(note)),
            }
        }
        (allowed, hold)
    }

    fn obstacle(
        &self,
        rollout: &str,
        status: &RolloutStatus,
        cluster: &ClusterStatus,
        dependencies: &BTreeSet<&str>,
    ) -> Option<Note> {
        let position = self.positions.get(&*cluster.name).copied().unwrap_or(0);
        let earlier = || self.unfinished.iter().filter(|(_, wave)| wave.position < position);
        if let Some((_, first)) = earlier().min_by_key(|(_, wave)| wave.position) {
            let names = some_of(earlier().map(|(name, _)| name));
            let wave = first.name.as_ref().map_or("the first wave".into(), |name| format!("wave {name}"));
            return Some(waiting(format!("waiting for {names} to finish {wave}")));
        }
        if let Some(hold) = self.arrival(rollout, |name| position > 0 || dependencies.contains(name)) {
            return Some(hold);
        }
        // One whose workload has changed again is about to start from its first wave.
        let is_ahead = |name: &&&str| {
            let open = self.inputs.status_of(name).filter(|status| status.open_release().is_some());
            self.unfinished.get(**name).is_some_and(|wave| wave.position == position)
                || open
                    .is_some_and(|status| status.clusters.iter().any(|one| one.has_joined() && one.has_changed_again()))
        };
        let ahead = some_of(dependencies.iter().filter(is_ahead));
        if !ahead.is_empty() {
            return Some(waiting(format!("waiting for {ahead} to be promoted in wave {}", cluster.wave)));
        }
        let is_cleared =
            status.open_release().is_some_and(|own| holds::is_cleared(own, Reason::DependencyBehind, &cluster.wave));
        dependencies.iter().filter(|_| !is_cleared).find_map(|name| {
            let is_rejected = self.inputs.status_of(name).is_some_and(RolloutStatus::has_rejected_change);
            let retry = is_rejected.then(|| format!("{} to release it again, or ", self.inputs.command("retry")));
            let promote = self.inputs.command_for(rollout, "promote");
            let remedy = format!("run {}{promote} to go on without it", retry.unwrap_or_default());
            let message = format!("it comes after {name}, {} {}; {remedy}", self.lack(name, cluster)?, cluster.name);
            Some(Note::new(Reason::DependencyBehind, message))
        })
    }

    /// The hold of `rollout` for those of the awaited Rollouts that `counts` chooses.
    fn arrival(&self, rollout: &str, counts: impl Fn(&str) -> bool) -> Option<Note> {
        let names = some_of(self.release.awaited.iter().filter(|name| counts(name)));
        (!names.is_empty()).then(|| {
            let message = format!(
                "waiting up to {:#} for a new change of {names}; run {} to stop waiting",
                self.inputs.spec.arrival(),
                self.inputs.command_for(rollout, "promote")
            );
            Note::new(Reason::WaitingForRollouts, message)
        })
    }

    /// Why the Rollout `name` may not run its latest change in the cluster. The cluster's name follows the text.
    fn lack(&self, name: &str, dependent: &ClusterStatus) -> Option<&'static str> {
        let status = self.inputs.status_of(name)?;
        if !self.joined.contains(name) {
            return Some("which has yet to join the group, for");
        }
        let cluster = status.cluster(&dependent.name)?;
        let brings_images = status.open_release().is_some_and(|release| !release.images.is_empty());
        Some(match cluster.state {
            ClusterState::Promoted => return None,
            ClusterState::Adopting | ClusterState::Leaving => "which is being adopted or handed back in",
            _ if cluster.cannot_report() => "which gets no answer from",
            _ if cluster.rejected.is_some() => "whose change is rejected in",
            _ if cluster.has_unreleased_change() => "whose change is not released in",
            _ if brings_images && !status.had_latest_change(cluster) => "whose change has not reached",
            _ => return None,
        })
    }
}
