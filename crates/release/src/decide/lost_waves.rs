//! Waves with no cluster. One that lost its clusters has not passed, so the waves after it wait.

use std::collections::BTreeMap;

use super::{
    holds,
    inputs::Inputs,
    plan::{Hold, Plan},
    waves,
};
use tidegate_api::{ClusterState, ClusterStatus, Note, Reason, Release, RolloutStatus, Wave, some_of};

/// The cluster is promoted, and ran at least one pod with the change. A workload that is updated in place has no canary
/// pods, so at 0 replicas it has tested nothing.
fn has_passed(cluster: &ClusterStatus) -> bool {
    cluster.state == ClusterState::Promoted && !(cluster.stopped && cluster.pods.is_some_and(|pods| pods.total == 0))
}

/// Records the waves that have lost their clusters since `before`, the status that this decision began with.
pub fn track(before: &RolloutStatus, plan: &mut Plan) {
    let Some((release, clusters)) =
        plan.open_release_mut().filter(|(release, _)| release.number == before.release_number())
    else {
        return;
    };
    let now: BTreeMap<&str, &ClusterStatus> = clusters.iter().map(|cluster| (&*cluster.name, cluster)).collect();
    let is_done = |one: &ClusterStatus| {
        one.abandoned || matches!(one.state, ClusterState::Promoted | ClusterState::Skipped | ClusterState::Leaving)
    };
    let mut passed = Vec::new();
    for old in before.clusters.iter().filter(|old| !is_done(old)) {
        let is_lost = match now.get(&*old.name) {
            Some(new) if has_passed(new) => {
                passed.push(&new.wave);
                false
            }
            Some(new) if new.state == ClusterState::Promoted => true,
            Some(new) if old.has_joined() && new.kept.is_some() && new.state == ClusterState::Skipped => {
                !new.is_cordoned()
            }
            Some(new) => new.is_leaving() || new.abandoned || (old.is_managed() && !new.is_managed()),
            None => true,
        };
        let had_passed = || before.clusters.iter().any(|one| one.wave == old.wave && has_passed(one));
        if is_lost && !release.lost_waves.contains(&old.wave) && !had_passed() {
            release.lost_waves.push(old.wave.clone());
        }
    }
    release.lost_waves.retain(|wave| !passed.contains(&wave));
}

/// The waves that have a cordoned cluster and none that has passed the change, each with the first cordoned cluster.
pub fn cordoned(status: &RolloutStatus) -> BTreeMap<String, String> {
    let mut waves = BTreeMap::new();
    for wave in status.clusters.chunk_by(|one, next| one.wave == next.wave) {
        if let Some(first) = wave.iter().find(|cluster| cluster.is_cordoned())
            && !wave.iter().any(|cluster| has_passed(cluster) || status.had_latest_change(cluster))
        {
            waves.insert(first.wave.clone(), first.name.clone());
        }
    }
    waves
}

/// The waves that have a selector and no cluster. With a single cluster, all waves but one must be empty.
fn empty(waves: &[Wave], clusters: &[ClusterStatus]) -> Vec<String> {
    if clusters.len() < 2 || clusters.iter().any(|cluster| cluster.wave.is_empty()) {
        return Vec::new();
    }
    let selecting = waves::all(waves).into_iter().filter(|(_, wave)| wave.cluster_selector.is_some());
    selecting.map(|(name, _)| name).filter(|name| clusters.iter().all(|cluster| cluster.wave != *name)).collect()
}

/// The condition for waves that select no cluster.
pub fn note(inputs: &Inputs, status: &RolloutStatus) -> Option<Note> {
    inputs.observation.selection.as_ref()?;
    let names = some_of(empty(&inputs.policy.waves, &status.clusters));
    let message = format!("no cluster is in wave {names}; check its clusterSelector, and the clusters' labels");
    (!names.is_empty()).then(|| Note::new(Reason::WaveEmpty, message))
}

/// Whether skipping the empty `wave` would change every cluster at once, with no canary to limit the harm.
fn is_only_protection(inputs: &Inputs, release: &Release, wave: &str, clusters: &[ClusterStatus]) -> bool {
    inputs.observation.workload_kind.is_some_and(|kind| !kind.has_canary())
        && clusters.chunk_by(|one, next| one.wave == next.wave).count() == 1
        && empty(&waves::of(inputs.policy, release), clusters).iter().any(|name| name == wave)
}

/// The hold for a wave that has no cluster left to run it. `cordoned` is the result of [`cordoned`].
pub fn hold(
    inputs: &Inputs,
    release: &Release,
    wave: &str,
    clusters: &[ClusterStatus],
    cordoned: &BTreeMap<String, String>,
) -> Option<Hold> {
    let why = match cordoned.get(wave) {
        _ if holds::is_cleared(release, Reason::WaveLost, wave) => return None,
        Some(cluster) => format!("{cluster} is cordoned; run {}", inputs.command_for("uncordon", cluster)),
        None if release.lost_waves.iter().any(|lost| lost == wave) => {
            "its clusters left or ran no pod; give it a cluster".into()
        }
        None if is_only_protection(inputs, release, wave, clusters) => {
            "its clusterSelector matches no cluster, and the next wave has them all; correct the selector".into()
        }
        None => return None,
    };
    let message =
        format!("wave {wave} has not passed, as {why}, or run {} to continue without it", inputs.command("promote"));
    Some(Hold::new(Reason::WaveLost, message))
}
