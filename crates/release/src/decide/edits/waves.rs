//! Edits of the waves, and of the labels that put clusters in them. An edit applies if it keeps the order of the
//! clusters, and each cluster keeps its bake time and its approval.

use std::collections::BTreeMap;

use crate::decide::{inputs::Inputs, waves};
use tidegate_api::{ClusterState, ClusterStatus, Release, RolloutStatus, State, Wave};

/// The wave of each cluster that had one before this decision.
type Places = BTreeMap<String, String>;

/// Puts each cluster in its wave. Returns the part of the edit that has to wait, if one has.
pub fn assign(inputs: &Inputs, edited: &[Wave], is_valid: bool, status: &mut RolloutStatus) -> Option<&'static str> {
    if inputs.observation.deleting {
        return None;
    }
    let selection = inputs.observation.selection.as_ref()?;
    let clusters = &mut status.clusters;
    let open = status.release.as_mut().filter(|release| release.state == State::Open && release.gates.is_some());
    let Some(release) = open else {
        waves::assign(edited, selection, clusters);
        return None;
    };
    let placed = clusters.iter().filter(|cluster| !cluster.wave.is_empty());
    let before: Places = placed.map(|cluster| (cluster.name.clone(), cluster.wave.clone())).collect();
    let kept = &release.gates.as_ref()?.waves;
    let applies = |clusters: &[ClusterStatus]| {
        (is_valid || kept == edited) && skips_nothing(kept, edited, &before, clusters, &release.lost_waves)
    };

    waves::assign(edited, selection, clusters);
    if applies(clusters) {
        accept(release, edited, &before, clusters);
        return None;
    }
    put_back(&before, edited, clusters);
    if applies(clusters) {
        accept(release, edited, &before, clusters);
        return Some("which wave each cluster is in");
    }
    // Clusters that are new to the release are placed by the waves that it keeps.
    waves::assign(kept, selection, clusters);
    put_back(&before, kept, clusters);
    follow_windows(&mut release.gates.as_mut()?.waves, edited);
    Some("the waves")
}

fn put_back(before: &Places, waves: &[Wave], clusters: &mut [ClusterStatus]) {
    for cluster in clusters.iter_mut() {
        if let Some(wave) = before.get(&cluster.name) {
            cluster.wave.clone_from(wave);
        }
    }
    waves::sort(waves, clusters);
}

fn accept(release: &mut Release, edited: &[Wave], before: &Places, clusters: &[ClusterStatus]) {
    // What `promote` cleared for a wave was not meant for a cluster that is moved into it afterwards.
    for moved in clusters.iter().filter(|cluster| before.get(&cluster.name).is_some_and(|old| *old != cluster.wave)) {
        release.cleared.retain(|key| key.split_once('/').is_none_or(|(_, wave)| wave != moved.wave));
    }
    if let Some(gates) = release.gates.as_mut().filter(|gates| gates.waves != edited) {
        gates.waves = edited.to_vec();
    }
}

/// Deployment windows are a schedule and not a check, so edits of them always apply.
fn follow_windows(kept: &mut [Wave], edited: &[Wave]) {
    for (at, wave) in kept.iter_mut().enumerate() {
        if let Some(new) = Wave::find(edited, &wave.name_at(at)) {
            wave.windows.clone_from(&new.windows);
        }
    }
}

fn skips_nothing(kept: &[Wave], edited: &[Wave], before: &Places, clusters: &[ClusterStatus], lost: &[String]) -> bool {
    let (kept, edited) = (waves::all(kept), waves::all(edited));
    let position = |waves: &[(String, &Wave)], name: &str| waves.iter().position(|(own, _)| own == name);
    let staying = clusters.iter().filter(|cluster| !cluster.is_leaving());
    let moves = staying.filter_map(|cluster| Some((before.get(&cluster.name)?, &cluster.wave, cluster.state)));
    // For each old wave, the first and the last new wave that its clusters go to.
    let mut spans: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
    for (old_name, new_name, state) in moves {
        let Some(from) = position(&kept, old_name) else { continue };
        let Some(to) = position(&edited, new_name) else { return false };
        let (old, new) = (kept[from].1, edited[to].1);
        let keeps_gates = match state {
            ClusterState::Promoted => true,
            ClusterState::Promoting => old_name == new_name,
            ClusterState::Canary => old_name == new_name && new.bake() >= old.bake(),
            _ => is_as_strict(new, old),
        };
        if !keeps_gates {
            return false;
        }
        let span = spans.entry(from).or_insert((to, to));
        *span = (span.0.min(to), span.1.max(to));
    }
    // A wave that has lost its clusters keeps its gates and its position. A later cluster may move into it, but not
    // ahead of it.
    let keeps_lost_wave = |name: &String| {
        let Some(from) = position(&kept, name) else { return true };
        position(&edited, name).is_some_and(|to| {
            is_as_strict(edited[to].1, kept[from].1) && spans.range(from + 1..).all(|(_, later)| later.0 >= to)
        })
    };
    spans.values().zip(spans.values().skip(1)).all(|(earlier, later)| earlier.1 < later.0)
        && lost.iter().all(keeps_lost_wave)
}

fn is_as_strict(new: &Wave, old: &Wave) -> bool {
    new.bake() >= old.bake() && (new.approval == Some(true) || old.approval != Some(true))
}
