//! The list of waves, and which clusters are in each.

use crate::selection::Selection;
use tidegate_api::{ClusterStatus, Release, RolloutPolicy, Stage, Wave};

/// The settings of a wave that has none of its own.
static PLAIN: Wave =
    Wave { name: None, cluster_selector: None, percent: None, bake_seconds: None, approval: None, windows: Vec::new() };

/// The waves by name, and a last one for the clusters left over.
pub fn all(waves: &[Wave]) -> Vec<(String, &Wave)> {
    let mut named: Vec<_> = waves.iter().enumerate().map(|(at, wave)| (wave.name_at(at), wave)).collect();
    // The brackets keep this name from colliding with a user's wave by accident.
    named.push((if waves.is_empty() { "all" } else { "(rest)" }.into(), &PLAIN));
    named
}

/// The release's waves, including any edit that was accepted earlier in this decision.
pub fn of(policy: &RolloutPolicy, release: &Release) -> Vec<Wave> {
    release.gates.as_ref().map_or(&policy.waves, |gates| &gates.waves).clone()
}

/// The settings of the release's current wave.
pub fn current(policy: &RolloutPolicy, release: &Release) -> Wave {
    let waves = of(policy, release);
    release.wave.as_ref().and_then(|name| Wave::find(&waves, name)).cloned().unwrap_or_default()
}

/// Whether the current wave is at a step, and has a bake ahead of it.
pub fn will_bake(policy: &RolloutPolicy, release: &Release) -> bool {
    release.stage == Stage::Step && !current(policy, release).bake().is_zero()
}

/// Sorts the clusters by wave, and then by name.
pub fn sort(waves: &[Wave], clusters: &mut [ClusterStatus]) {
    let waves = all(waves);
    let position = |cluster: &ClusterStatus| waves.iter().position(|(own, _)| *own == cluster.wave);
    clusters.sort_by_cached_key(|cluster| (position(cluster).unwrap_or(usize::MAX), cluster.name.clone()));
}

/// Puts each cluster in the first wave that selects it, and sorts them by wave. A cluster whose labels are unknown
/// stays in its wave.
pub fn assign(waves: &[Wave], selection: &Selection, clusters: &mut [ClusterStatus]) {
    let waves = all(waves);
    let position = |name: &str| waves.iter().position(|(own, _)| own == name);
    clusters.sort_by(|one, other| one.name.cmp(&other.name));
    let mut left: Vec<&mut ClusterStatus> =
        clusters.iter_mut().filter(|one| selection.contains_key(&one.name)).collect();
    for (name, wave) in &waves {
        let mut room = wave.percent.map_or(usize::MAX, |percent| (selection.len() * percent as usize).div_ceil(100));
        left.retain_mut(|cluster| {
            let fits = match (&selection[&cluster.name], &wave.cluster_selector) {
                (None, _) if cluster.wave == *name => true,
                (None, Some(_)) => false,
                (None, None) => position(&cluster.wave).is_none_or(|own| Some(own) <= position(name)),
                (Some(labels), selector) => selector.as_ref().is_none_or(|selector| selector.matches(labels)),
            };
            let taken = fits && room > 0;
            if taken {
                room -= 1;
                cluster.wave.clone_from(name);
            }
            !taken
        });
    }
    clusters.sort_by_key(|cluster| position(&cluster.wave).unwrap_or(usize::MAX));
}
