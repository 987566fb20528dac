//! Decides whether `wait` is finished, and with which result.

use super::revision::{Arrival, Revision};
use crate::hub::snapshot::Snapshot;
use tidegate_api::{
    ClusterState, ClusterStatus, Reason, Release, RolloutStatus, State, WorkloadKind, repository, some_of,
};

#[derive(Debug)]
pub enum WaitState {
    Waiting(String),
    /// The release failed, but its pods may still serve, so `wait` continues until the rollback ends or it times out.
    RollingBack(String),
    Succeeded(String),
    Failed(String),
    /// Someone must fix a problem that the release did not cause.
    Stalled(String),
}

impl WaitState {
    /// The same state, with the Rollout's name before its message.
    pub fn about(mut self, rollout: &str) -> WaitState {
        use WaitState::*;
        let (Waiting(message) | RollingBack(message) | Succeeded(message) | Failed(message) | Stalled(message)) =
            &mut self;
        message.insert_str(0, &format!("{rollout}: "));
        self
    }
}

#[derive(Default)]
pub struct WaitCondition {
    /// The image to wait for, without its registry.
    pub image: Option<String>,
    pub revision: Option<Revision>,
    pub require_all: bool,
    /// Releases before this one had ended when the wait began, and say nothing about the change that it waits for.
    pub first_release: u32,
    /// Whether a restart has been seen running, or asked for.
    pub follows_restart: bool,
}

pub fn first_release(at_start: &RolloutStatus) -> u32 {
    let has_ended = !at_start.has_release_under_way();
    at_start.release_number().saturating_add(has_ended.into())
}

fn is_undo(release: &Release) -> bool {
    release.cause.as_ref().is_some_and(|cause| cause.reason == Reason::Undone)
}

/// The clusters that a release is meant to reach.
fn counted(status: &RolloutStatus) -> impl Iterator<Item = &ClusterStatus> {
    status.clusters.iter().filter(|cluster| !cluster.abandoned && !cluster.is_leaving() && !cluster.is_cordoned())
}

impl WaitCondition {
    pub fn evaluate(&self, rollout: &Snapshot) -> WaitState {
        let state = self.by_status(rollout);
        let left_out = some_of(self.left_out(&rollout.status));
        // A rejected change stalls the rollout too, with the cause of its rollback, and has been judged already.
        let cause = rollout.status.release.as_ref().and_then(|release| release.cause.as_ref());
        let stalled = rollout
            .status
            .condition("Stalled")
            .filter(|one| one.holds() && cause.is_none_or(|cause| cause.reason != one.reason));
        let stopped =
            rollout.status.restart.as_ref().filter(|_| self.follows_restart).and_then(|one| one.failure.as_ref());
        let unavailable = counted(&rollout.status).filter(|one| one.state != ClusterState::Skipped).find_map(|one| {
            let warning = one.warnings.iter().find(|warning| warning.reason == Reason::PrimaryUnavailable)?;
            Some(format!("{}: {}", one.name, warning.message))
        });
        match (state, &rollout.no_controller) {
            // A change may have arrived that the status doesn't show.
            (WaitState::Succeeded(_) | WaitState::Waiting(_), Some(why)) => WaitState::Waiting(why.clone()),
            // The controller may be unable to read the change, as when a ConfigMap is missing.
            (WaitState::Succeeded(_), _) if let Some(stalled) = stalled => WaitState::Stalled(stalled.message.clone()),
            (WaitState::Succeeded(_), _) if let Some(failure) = stopped => WaitState::Failed(failure.clone()),
            (WaitState::Succeeded(_), _) if let Some(why) = unavailable => WaitState::Waiting(why),
            (WaitState::Succeeded(message), _) if self.require_all && !left_out.is_empty() => {
                WaitState::Failed(format!("--require-all is set, and the change has not reached {left_out}; {message}"))
            }
            (state, _) => state,
        }
    }

    /// The clusters that were skipped, cordoned or abandoned, and are not known to have the change.
    pub fn left_out<'a>(&self, status: &'a RolloutStatus) -> Vec<&'a String> {
        let is_out = |one: &&ClusterStatus| one.abandoned || one.is_cordoned() || one.state == ClusterState::Skipped;
        let lacks = |cluster: &&ClusterStatus| {
            let lacks_image = self.image.as_ref().is_some_and(|image| !cluster.images.contains(image));
            let lacks_revision = self.revision.as_ref().is_some_and(|one| one.arrival(cluster) != Arrival::Applied);
            let was_skipped = self.revision.is_none() && status.skipped().any(|one| one.name == cluster.name);
            lacks_image || lacks_revision || was_skipped || cluster.has_unreleased_change()
        };
        let staying = status.clusters.iter().filter(|cluster| !cluster.is_leaving());
        staying.filter(is_out).filter(lacks).map(|cluster| &cluster.name).collect()
    }

    fn by_status(&self, rollout: &Snapshot) -> WaitState {
        // Otherwise `retry` followed by `wait` would report the failure that is being retried.
        if let Some(verb) = rollout.unacknowledged().first() {
            return WaitState::Waiting(format!("the controller has not taken the command {} yet", verb.name()));
        }
        let status = &rollout.status;
        if counted(status).next().is_none() && status.clusters.iter().any(ClusterStatus::is_cordoned) {
            return WaitState::Waiting("every cluster is cordoned, so nothing is released".into());
        }
        let of_revision = self.revision.as_ref().map(|revision| by_revision(revision, rollout, self.first_release));
        match (of_revision, &self.image) {
            (None | Some(WaitState::Succeeded(_)), Some(image)) => self.by_image(image, status),
            (Some(state), _) => state,
            (None, None) if rollout.is_current() => self.until_idle(status),
            (None, None) => WaitState::Waiting("the controller has not seen the latest spec yet".into()),
        }
    }

    /// The state of the latest release, if that is under way or has failed.
    fn latest_release(&self, status: &RolloutStatus) -> Option<WaitState> {
        let (release, message) = (status.release.as_ref()?, status.message.clone());
        let is_rejected = counted(status).any(|cluster| cluster.rejected.is_some());
        let is_rejected_anew = counted(status).any(|cluster| cluster.has_rejected_edit_after(release.opened_at));
        match release.state {
            State::RollingBack if is_undo(release) => Some(WaitState::Waiting(message)),
            State::RollingBack => Some(WaitState::RollingBack(message)),
            State::Open if release.cause.is_none() => Some(WaitState::Waiting(message)),
            State::Open => Some(WaitState::Failed(message)),
            _ if status.is_release_about_to_open() => Some(WaitState::Waiting(message)),
            State::Succeeded if release.cause.is_some() => Some(WaitState::Failed(message)),
            State::RolledBack if !is_undo(release) && (is_rejected || release.number >= self.first_release) => {
                Some(WaitState::Failed(message))
            }
            State::RolledBack if is_rejected_anew => {
                Some(WaitState::Failed(format!("the workload still contains a change that was undone; {message}")))
            }
            State::Succeeded | State::RolledBack | State::Superseded => None,
        }
    }

    fn until_idle(&self, status: &RolloutStatus) -> WaitState {
        let message = status.message.clone();
        let holding = |kind| status.condition(kind).filter(|condition| condition.holds());
        // The undone revision stays rejected, which stalls the rollout.
        let stalled = holding("Stalled").filter(|stalled| stalled.reason != Reason::Undone);
        match (self.latest_release(status), stalled) {
            (Some(WaitState::Waiting(_)) | None, Some(stalled)) => WaitState::Stalled(stalled.message.clone()),
            (Some(state), _) => state,
            (None, None) if holding("Ready").or(holding("Stalled")).is_some() => WaitState::Succeeded(message),
            (None, None) => WaitState::Waiting(message),
        }
    }

    fn by_image(&self, image: &String, status: &RolloutStatus) -> WaitState {
        let state = self.image_alone(image, status);
        if !matches!(state, WaitState::Succeeded(_)) {
            return state;
        }
        // A change of the configuration or of another image is released with this image, so its result counts too.
        let moves_on = |release: &Release| {
            !release.images.contains(image) && release.images.iter().any(|other| repository(other) == repository(image))
        };
        match status.release.as_ref().filter(|release| moves_on(release)).map(|release| release.state) {
            Some(State::Open) => state,
            Some(State::RollingBack) => WaitState::Waiting(status.message.clone()),
            Some(_) => unreleased(status).unwrap_or(state),
            None => self.latest_release(status).or_else(|| unreleased(status)).unwrap_or(state),
        }
    }

    fn image_alone(&self, image: &String, status: &RolloutStatus) -> WaitState {
        let message = status.message.clone();
        let rejection = status.rejected.iter().rfind(|rejection| rejection.images.contains(image));
        if let Some(release) = &status.release {
            let brings = release.images.contains(image);
            // A new release that no cluster has joined yet may turn out to contain the image, and an undo may remove
            // it.
            let is_blank = release.images.is_empty() && release.paths.is_empty();
            match release.state {
                State::Open if brings && release.cause.is_some() => return WaitState::Failed(message),
                State::Open if brings => return WaitState::Waiting(message),
                State::RollingBack if brings || (is_blank && rejection.is_some()) => {
                    return WaitState::RollingBack(message);
                }
                State::Open | State::RollingBack if is_blank => return WaitState::Waiting(message),
                _ => {}
            }
        }
        // A corrected change may bring the image again.
        if status.is_release_about_to_open() {
            return WaitState::Waiting(message);
        }
        let record = status.history.iter().rfind(|record| record.images.contains(image));
        if let Some(undo) = record.and_then(|record| record.undone_by)
            && (rejection.is_some() || undo >= self.first_release)
        {
            return WaitState::Failed(format!("{image} was undone in release {undo}"));
        }
        // A later release may have brought the image with other settings.
        let has_passed = |number| record.is_some_and(|one| one.state == State::Succeeded && one.number > number);
        let rejection = rejection.filter(|rejection| !has_passed(rejection.release));
        let record = record.filter(|record| record.state != State::Succeeded);
        let why = record.and_then(|record| record.cause.as_ref()).map(|cause| format!(": {}", cause.message));
        let why = why.unwrap_or_default();
        if let Some(rejection) = rejection {
            return WaitState::Failed(format!("{image} was rejected in release {}{why}", rejection.release));
        }
        if let Some(record) = record.filter(|record| record.number >= self.first_release) {
            let end = if record.state == State::Superseded { "superseded" } else { "rolled back" };
            return WaitState::Failed(format!("release {} ({image}) was {end}{why}", record.number));
        }
        arrival(image, status)
    }
}

/// Waits while a workload has a change for which no release has opened.
fn unreleased(status: &RolloutStatus) -> Option<WaitState> {
    let changed = counted(status).filter(|cluster| cluster.has_unreleased_change() && !cluster.cannot_report());
    let names = some_of(changed.map(|cluster| &cluster.name));
    (!names.is_empty())
        .then(|| WaitState::Waiting(format!("a change is not released yet in {names}; {}", status.message)))
}

fn by_revision(revision: &Revision, rollout: &Snapshot, first_release: u32) -> WaitState {
    let status = &rollout.status;
    let (name, message) = (&revision.name, &status.message);
    let having =
        |wanted: &[Arrival]| Vec::from_iter(counted(status).filter(|one| wanted.contains(&revision.arrival(one))));
    let arrived = having(&[Arrival::Failed, Arrival::Applied]);
    let release = status.release.as_ref();
    let is_rolling_back = release.is_some_and(|release| release.state == State::RollingBack);
    if arrived.iter().any(|cluster| cluster.rejected.is_some()) {
        let message = format!("revision {name} is rejected; {message}");
        return if is_rolling_back { WaitState::RollingBack(message) } else { WaitState::Failed(message) };
    }
    if let Some(cluster) = having(&[Arrival::Replaced]).first() {
        return WaitState::Failed(format!("revision {name} was superseded in {} before it was released", cluster.name));
    }
    if arrived.is_empty() && having(&[Arrival::Attempted]).is_empty() {
        let pinned = Vec::from_iter(counted(status).filter(|cluster| revision.is_pinned_in(cluster)));
        // The image of a delivery is its commit or its chart's version. A pod's image says nothing about either.
        let is_delivery = rollout.workload_kind().is_some_and(|kind| WorkloadKind::ON_HUB.contains(&kind));
        if is_delivery && !pinned.is_empty() && pinned.len() == counted(status).count() {
            let runs = format!("revision {name} runs in {}", some_of(pinned.iter().map(|one| &one.name)));
            return if status.has_release_under_way() {
                WaitState::Waiting(message.clone())
            } else {
                WaitState::Succeeded(runs)
            };
        }
        let sources = "by Flux's status or the annotation tidegate.dev/source-revision";
        return WaitState::Waiting(format!("no cluster has revision {name} yet, {sources}"));
    }
    let is_in_release = arrived.iter().any(|cluster| cluster.change.is_some() && !cluster.has_changed_again());
    match release.map(|release| (release.state, &release.cause)) {
        Some((State::Open | State::Succeeded, Some(_))) if is_in_release => return WaitState::Failed(message.clone()),
        Some((State::Open | State::RollingBack, _)) => return WaitState::Waiting(message.clone()),
        _ => {}
    }
    // A cluster that an earlier release skipped may yet get this revision, and a change with it.
    let is_expected = |cluster: &&ClusterStatus| {
        cluster.state != ClusterState::Skipped || (status.release_number() < first_release && !cluster.cannot_report())
    };
    let lacking = some_of(
        having(&[Arrival::Absent, Arrival::Attempted, Arrival::Failed])
            .into_iter()
            .filter(is_expected)
            .map(|one| &one.name),
    );
    if !lacking.is_empty() {
        return WaitState::Waiting(format!("revision {name} is not applied in {lacking} yet"));
    }
    let serving =
        having(&[Arrival::Applied]).into_iter().filter(|one| one.is_managed() && !one.has_unreleased_change());
    let serving = some_of(serving.map(|cluster| &cluster.name));
    match unreleased(status) {
        Some(state) => state,
        None if serving.is_empty() || counted(status).any(|one| !one.is_managed()) => {
            WaitState::Waiting(message.clone())
        }
        None => WaitState::Succeeded(format!("revision {name} runs in {serving}")),
    }
}

/// Checks whether every cluster runs `image`, other than those that are left out.
fn arrival(image: &String, status: &RolloutStatus) -> WaitState {
    let counted = counted(status).filter(|cluster| cluster.state != ClusterState::Skipped);
    // A cluster that is scaled to 0 never runs the image, so wait only until it has applied the change.
    let is_idle = |one: &ClusterStatus| one.state == ClusterState::Idle;
    let (stopped, counted): (Vec<_>, Vec<_>) = counted.partition(|cluster| cluster.stopped && is_idle(cluster));
    let (running, lacking): (Vec<_>, Vec<_>) = counted.into_iter().partition(|cluster| cluster.images.contains(image));
    let [running, lacking, stopped] =
        [running, lacking, stopped].map(|clusters| some_of(clusters.iter().map(|one| &one.name)));
    let was_released = status.release.as_ref().is_some_and(|release| release.images.contains(image));
    match (running.is_empty(), lacking.is_empty()) {
        (true, true) if was_released && !stopped.is_empty() => {
            WaitState::Stalled(format!("{image} runs nowhere, as the workload is scaled to 0 in {stopped}"))
        }
        (false, true) if !stopped.is_empty() => {
            WaitState::Succeeded(format!("{image} runs in {running}; the workload is scaled to 0 in {stopped}"))
        }
        (false, true) => WaitState::Succeeded(format!("{image} runs in {running}")),
        (false, false) => WaitState::Waiting(format!("{image} does not run in {lacking} yet; {}", status.message)),
        (true, _) => WaitState::Waiting(format!("no release brings {image} yet; {}", status.message)),
    }
}

#[cfg(test)]
mod tests;
