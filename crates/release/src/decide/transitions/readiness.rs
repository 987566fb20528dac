//! What must be true before a wave starts.

use crate::decide::{group, holds, inputs::Inputs, plan::Hold, time::after};
use tidegate_api::{ClusterState, ClusterStatus, HoldKind, Note, Reason, Release, RolloutStatus, State, Wave, some_of};

/// The cluster has the change, is waiting for its wave, and is reachable.
pub fn is_waiting_for_wave(inputs: &Inputs, cluster: &ClusterStatus) -> bool {
    cluster.state == ClusterState::Waiting && inputs.latest(cluster).is_some()
}

/// The clusters that got the open release's change in an earlier one, so that it need not be waited for there.
pub fn already_current(status: &RolloutStatus) -> Vec<String> {
    let idle = status.clusters.iter().filter(|cluster| cluster.state == ClusterState::Idle);
    idle.filter(|cluster| status.had_exactly_latest_change(cluster)).map(|cluster| cluster.name.clone()).collect()
}

/// Waits for the wave's clusters to get the change, and skips those that don't get it in time. An unreachable cluster
/// may have the change, so it is never skipped just because time has passed.
pub fn arrival(
    inputs: &Inputs,
    release: &Release,
    wave: &str,
    current: &[String],
    clusters: &mut [ClusterStatus],
) -> Option<Hold> {
    let ended = inputs.has_arrival_ended(release) || holds::is_cleared(release, Reason::WaitingForChange, wave);
    let mut unreachable = Vec::new();
    let mut unchanged = Vec::new();
    let mut pending = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.wave == wave && !cluster.abandoned) {
        if cluster.is_cordoned() {
            if cluster.state == ClusterState::Idle {
                cluster.state = ClusterState::Skipped;
            }
            continue;
        }
        let unvetted = cluster.problem.as_ref().is_some_and(|problem| problem.reason == Reason::UnvettedRevision);
        let expected = cluster.state == ClusterState::Idle || (cluster.state == ClusterState::Adopting && !unvetted);
        if !expected && cluster.state != ClusterState::Waiting {
            continue;
        }
        let answers = inputs.latest(cluster).is_some_and(|latest| latest.desired.baseline == cluster.baseline)
            && cluster.problem.as_ref().is_none_or(|problem| problem.reason != Reason::ReadFailed);
        let ended = ended
            || current.contains(&cluster.name)
            || inputs.observation.unaffected_from.get(&cluster.name).is_some_and(|&from| from <= inputs.now);
        if inputs.is_pending(cluster) {
            pending.push(cluster.name.clone());
        } else if !answers && !holds::is_cleared(release, Reason::Unreachable, wave) {
            unreachable.push(cluster.name.clone());
        } else if expected && answers && (!ended || inputs.is_debouncing(cluster)) {
            unchanged.push(cluster.name.clone());
        } else if cluster.state == ClusterState::Idle {
            cluster.state = ClusterState::Skipped;
        }
    }
    // Just after a restart nothing is known of these, so `promote` must not be able to skip them.
    if !pending.is_empty() {
        return Some(Hold::new(Reason::Preflight, format!("waiting for a first answer from {}", some_of(pending))));
    }
    if !unreachable.is_empty() {
        let message = format!(
            "waiting for an answer from {}; run {} to stop waiting, or {} to leave it out of all releases",
            some_of(&unreachable),
            inputs.command("promote"),
            inputs.command_for("cordon", &unreachable[0])
        );
        return Some(Hold::new(Reason::Unreachable, message));
    }
    let ends = after(release.opened_at, inputs.policy.arrival());
    let message = format!(
        "waiting for the change to reach {}, until {ends:.0}; run {} to stop waiting",
        some_of(&unchanged),
        inputs.command("promote")
    );
    let sooner = unchanged.iter().filter_map(|name| inputs.observation.unaffected_from.get(name).copied());
    let wake = sooner.chain([ends]).filter(|&time| time > inputs.now).min();
    (!unchanged.is_empty()).then(|| Hold::new(Reason::WaitingForChange, message).until(wake))
}

/// Every cluster that has the change must have passed a dry run of it, whichever wave it is in. A problem in a cluster
/// holds the release only if the cluster is in `wave`, or if `wave` is `None`.
pub fn preflight(inputs: &Inputs, wave: Option<&str>, clusters: &[ClusterStatus]) -> Option<Hold> {
    let waiting = || clusters.iter().filter(|one| is_waiting_for_wave(inputs, one));
    if let Some((cluster, problem)) = waiting()
        .filter(|one| wave.is_none_or(|wave| one.wave == wave))
        .find_map(|one| Some((one, one.problem.as_ref()?)))
    {
        return Some(Hold::new(problem.reason.clone(), format!("{}: {}", cluster.name, problem.message)));
    }
    let is_untried = |one: &&ClusterStatus| {
        (!one.preflighted && (wave == Some(&*one.wave) || one.problem.is_none()))
            || (one.has_changed_again() && inputs.source(one).is_some())
    };
    let arriving = clusters.iter().filter(|one| !one.has_joined() && inputs.is_debouncing(one));
    // A cluster that has not reported yet may still refuse the change.
    let is_being_read = |one: &ClusterStatus| {
        one.state == ClusterState::Adopting
            && one.rejected.is_some()
            && one.unreachable.is_none()
            && one.problem.is_none()
    };
    let unasked = clusters.iter().filter(|one| !one.is_cordoned() && (inputs.is_pending(one) || is_being_read(one)));
    let untried = some_of(waiting().filter(is_untried).chain(arriving).chain(unasked).map(|one| &one.name));
    if !untried.is_empty() {
        return Some(Hold::new(Reason::Preflight, format!("waiting for a dry run in {untried}")));
    }
    let queries = inputs
        .observation
        .queries_untried
        .then(|| Hold::new(Reason::Preflight, "waiting for a test run of the metric queries"));
    queries.or_else(|| unready(inputs, clusters))
}

pub fn unready(inputs: &Inputs, clusters: &[ClusterStatus]) -> Option<Hold> {
    let cluster = clusters.iter().find(|cluster| inputs.is_promoted_and_unready(cluster))?;
    Some(Hold::new(Reason::PodsNotReady, format!("the promoted primary in {} has too few ready pods", cluster.name)))
}

/// The images that passed a wave in an earlier release, and that nothing has been found wrong with since.
pub fn passed_before(status: &RolloutStatus) -> Vec<String> {
    let mut images = Vec::from_iter(status.earlier_images.iter().map(|passed| passed.image.clone()));
    for record in &status.history {
        let reason = record.cause.as_ref().map(|cause| &cause.reason);
        match record.state {
            _ if record.full => {}
            State::Succeeded => images.extend(record.passed_images().map(|passed| passed.image)),
            State::Superseded if reason == Some(&Reason::Superseded) => images.extend_from_slice(&record.promoted),
            _ => {}
        }
    }
    images
}

/// Holds a wave that would run a different version of an image than the earlier waves have passed. `passed_before` is
/// the result of [`passed_before`].
pub fn skew(
    inputs: &Inputs,
    release: &Release,
    wave: &str,
    passed_before: &[String],
    clusters: &[ClusterStatus],
) -> Option<Hold> {
    fn name(image: &str) -> &str {
        let untagged = image.split('@').next().unwrap_or(image);
        untagged.rsplit_once(':').map_or(untagged, |(name, _)| name)
    }
    if holds::is_cleared(release, Reason::VersionSkew, wave) {
        return None;
    }
    let earlier = || clusters.iter().take_while(|cluster| cluster.wave != wave);
    // A wave that is cordoned as a whole has a hold of its own.
    let in_use = || {
        earlier()
            .filter(|one| !one.is_cordoned() || one.state == ClusterState::Promoted)
            .flat_map(|cluster| &cluster.images)
    };
    let used = |image: &str| in_use().any(|own| name(own) == name(image));
    // A primary left running by a superseded release passed that release's checks.
    let passed = |image: &String| {
        passed_before.contains(image)
            || earlier().any(|one| (one.settled || one.state == ClusterState::Promoted) && one.images.contains(image))
    };
    clusters.iter().filter(|cluster| cluster.wave == wave && cluster.state == ClusterState::Waiting).find_map(
        |cluster| {
            let image = cluster.change.as_ref()?.images.iter().find(|image| used(image) && !passed(image))?;
            let message = format!(
                "{} would run {image}, which no earlier wave has passed; give them the same image, or run {}",
                cluster.name,
                inputs.command("promote")
            );
            Some(Hold::new(Reason::VersionSkew, message))
        },
    )
}

/// Holds a wave for a warning about one of its clusters that someone should decide about first.
pub fn warning(inputs: &Inputs, release: &Release, wave: &str, clusters: &[ClusterStatus]) -> Option<Hold> {
    let holds = |warning: &&Note| {
        warning.reason.hold_kind() == HoldKind::ClusterWarning
            && !holds::is_cleared(release, warning.reason.clone(), wave)
    };
    let mut waiting = clusters.iter().filter(|cluster| cluster.wave == wave && cluster.state == ClusterState::Waiting);
    let (name, warning) =
        waiting.find_map(|one| Some((&one.name, inputs.latest(one)?.observed.warnings.iter().find(holds)?)))?;
    let message = format!("{name}: {}; run {} to start anyway", warning.message, inputs.command("promote"));
    Some(Hold::new(warning.reason.clone(), message))
}

pub fn approval(inputs: &Inputs, release: &Release, name: &str, wave: &Wave) -> Option<Hold> {
    let for_wave = wave.approval == Some(true) && !group::is_approved(inputs, release, name);
    let asked = for_wave || inputs.policy.steps().first().is_some_and(|first| first.approval);
    let needed = asked && !holds::is_cleared(release, Reason::Approval, name);
    needed
        .then(|| Hold::new(Reason::Approval, format!("wave {name} needs approval; run {}", inputs.command("promote"))))
}
