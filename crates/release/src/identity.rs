//! Matching the names in a Rollout's status and selection to clusters, by the UID of `kube-system`.
//!
//! This runs before each decision, and leaves one status entry and one selected name for each cluster. The release
//! logic can therefore identify clusters by name.

use std::collections::{BTreeMap, BTreeSet};

use crate::{decide::Event, selection::Selection};
use tidegate_api::{ClusterState, ClusterStatus, Note, Reason, RolloutStatus, State, some_of, state::Identity};

#[derive(Debug, Default)]
pub struct Resolution {
    /// The UID of each name that the Rollout may act through. It has no other name with that UID.
    pub uids: BTreeMap<String, String>,
    /// A warning for each name whose cluster is selected under other names too.
    pub duplicates: BTreeMap<String, Note>,
    pub events: Vec<Event>,
}

impl Resolution {
    /// Records the UIDs in `status`.
    pub fn stamp(&self, status: &mut RolloutStatus) {
        status.clusters.iter_mut().for_each(|cluster| cluster.uid = self.uids.get(&cluster.name).cloned());
    }
}

/// Edits `status` and `selection` so that no cluster appears twice in either. `identities` says which cluster each name
/// currently points to.
pub fn resolve(
    status: &mut RolloutStatus,
    mut selection: Option<&mut Selection>,
    identities: &BTreeMap<String, Identity>,
) -> Resolution {
    let live = |name: &str| match identities.get(name) {
        Some(Identity::Uid(uid)) => Some(uid),
        _ => None,
    };
    let mut resolution = Resolution::default();
    if let Some(selection) = selection.as_deref() {
        follow_renames(&mut status.clusters, selection, &live, &mut resolution.events);
    }
    let promoted = status.clusters.iter().filter(|cluster| cluster.state == ClusterState::Promoted);
    let passed_waves: BTreeSet<String> = promoted.map(|cluster| cluster.wave.clone()).collect();
    for cluster in &mut status.clusters {
        let is_replaced = cluster.uid.as_ref().zip(live(&cluster.name)).is_some_and(|(stored, live)| stored != live);
        if is_replaced && can_be_forgotten(cluster) {
            let message = format!(
                "{} now points to a different cluster, which is adopted as a new one; the earlier one is left as it was",
                cluster.name
            );
            resolution.events.push(Event { warning: true, note: Note::new(Reason::ClusterReplaced, message) });
            let name = cluster.name.clone();
            let wave = cluster.wave.clone();
            // The wave has lost a cluster before it could test the change there, so later waves must wait.
            if let Some(release) = status.release.as_mut().filter(|release| release.state == State::Open)
                && matches!(cluster.state, ClusterState::Idle | ClusterState::Waiting)
                && !cluster.abandoned
                && !passed_waves.contains(&wave)
                && !release.lost_waves.contains(&wave)
            {
                release.lost_waves.push(wave.clone());
            }
            *cluster = ClusterStatus { name, wave, ..ClusterStatus::default() };
        }
    }

    // When names share a cluster, prefer one with a stored UID, then one with a primary, then the earlier wave. New
    // names come last.
    let mut entries: Vec<&ClusterStatus> = status.clusters.iter().collect();
    entries.sort_by_key(|cluster| (cluster.uid.is_none(), cluster.primary.is_none()));
    let known: BTreeSet<&String> = entries.iter().map(|cluster| &cluster.name).collect();
    let new = selection.iter().flat_map(|all| all.keys()).filter(|name| !known.contains(name));
    let claims = entries.iter().map(|one| (&one.name, one.uid.as_ref().or(live(&one.name))));
    let mut names: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, uid) in claims.chain(new.map(|name| (name, live(name)))) {
        if let Some(uid) = uid {
            names.entry(uid.clone()).or_default().push(name.clone());
        }
    }
    for (uid, names) in names {
        let Some((first, others)) = names.split_first() else { continue };
        resolution.uids.insert(first.clone(), uid);
        if others.is_empty() {
            continue;
        }
        // Dropping the entry changes nothing in the cluster, which is still managed under the first name.
        status.clusters.retain(|cluster| !others.contains(&cluster.name));
        if let Some(selection) = &mut selection {
            // The cluster is still selected, even if only by another name.
            let labels = others.iter().filter_map(|name| selection.remove(name)).reduce(|first, _| first);
            if let Some(labels) = labels {
                selection.entry(first.clone()).or_insert(labels);
            }
        }
        let message = format!(
            "this cluster is also selected as {}, which is ignored; remove one of the names from the Fleet",
            some_of(others)
        );
        resolution.duplicates.insert(first.clone(), Note::new(Reason::DuplicateCluster, message));
    }

    // A name that has not answered yet may be a new name for a cluster that would otherwise be handed back.
    let is_pending =
        |name: &String| identities.get(name) == Some(&Identity::Pending) && !resolution.uids.contains_key(name);
    if let Some(selection) = selection.filter(|selection| selection.keys().any(is_pending)) {
        for cluster in status.clusters.iter().filter(|cluster| cluster.primary.is_some() && !cluster.is_leaving()) {
            selection.entry(cluster.name.clone()).or_insert(None);
        }
    }
    resolution.stamp(status);
    resolution
}

/// Moves an entry to another selected name of its cluster, if its own name is deselected or points to another cluster.
fn follow_renames<'a>(
    clusters: &mut Vec<ClusterStatus>,
    selection: &Selection,
    live: &impl Fn(&str) -> Option<&'a String>,
    events: &mut Vec<Event>,
) {
    let mut moves: BTreeMap<String, String> = BTreeMap::new();
    for cluster in clusters.iter() {
        let Some(uid) = cluster.uid.as_ref() else { continue };
        // Labels are unknown while the name's object is missing.
        let is_usable = selection.get(&cluster.name).is_some_and(Option::is_some);
        if is_usable && live(&cluster.name).is_none_or(|live| live == uid) {
            continue;
        }
        let is_other_name = |name: &&String| selection[*name].is_some() && live(name) == Some(uid);
        moves.extend(selection.keys().find(is_other_name).map(|name| (cluster.name.clone(), name.clone())));
    }
    // A name can only be taken from an entry that also moves, or that has no UID.
    while let Some(blocked) = moves.iter().find_map(|(from, to)| {
        let stays = |one: &ClusterStatus| one.name == *to && !moves.contains_key(to) && one.uid.is_some();
        clusters.iter().any(stays).then(|| from.clone())
    }) {
        moves.remove(&blocked);
    }
    clusters.retain(|cluster| moves.contains_key(&cluster.name) || moves.values().all(|to| *to != cluster.name));
    for cluster in clusters {
        let Some(to) = moves.remove(&cluster.name) else { continue };
        let message = format!("{to} is the cluster that was known as {}, and keeps its state", cluster.name);
        events.push(Event { warning: false, note: Note::new(Reason::ClusterRenamed, message) });
        cluster.name = to;
    }
}

/// Whether the cluster can be forgotten without leaving an unverified revision serving there. If not, its entry stays,
/// and it counts as unreachable until its kubeconfig is corrected or it is abandoned.
fn can_be_forgotten(cluster: &ClusterStatus) -> bool {
    let is_idle = matches!(cluster.state, ClusterState::Idle | ClusterState::Skipped | ClusterState::Waiting);
    let runs_baseline = cluster.settled && cluster.canary.is_none() && cluster.primary == cluster.baseline;
    !cluster.is_leaving() && (cluster.abandoned || cluster.primary.is_none() || (is_idle && runs_baseline))
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::Labels;

    /// Parses `name:uid:state`, with `-` for no stored UID. The baseline records the entry's original name.
    fn entry(text: &str) -> ClusterStatus {
        let [name, uid, state] = text.split(':').collect::<Vec<_>>()[..] else { panic!("{text}") };
        let revision = (state != "new").then(|| name.to_owned());
        ClusterStatus {
            name: name.into(),
            uid: (uid != "-").then(|| uid.into()),
            state: match state {
                "new" => ClusterState::Adopting,
                "idle" => ClusterState::Idle,
                "leaving" => ClusterState::Leaving,
                _ => ClusterState::Canary,
            },
            abandoned: state == "abandoned",
            settled: true,
            baseline: revision.clone(),
            primary: revision,
            ..ClusterStatus::default()
        }
    }

    /// `leads` has `name:uid` for each name, with `?` for a pending UID and `-` for an unknown one. Returns the entries
    /// as `name:uid:whose`, the selection, and the names that get a warning of duplicates.
    fn resolved(entries: &str, selected: &str, leads: &str) -> [String; 3] {
        let mut status =
            RolloutStatus { clusters: entries.split_whitespace().map(entry).collect(), ..Default::default() };
        let mut selection = selected.split_whitespace().map(|name| (name.to_owned(), Some(Labels::new()))).collect();
        let identities = leads.split(' ').filter_map(|one| one.split_once(':')).map(|(name, uid)| match uid {
            "?" => (name.to_owned(), Identity::Pending),
            "-" => (name.to_owned(), Identity::Unknown),
            _ => (name.to_owned(), Identity::Uid(uid.into())),
        });
        let resolution = resolve(&mut status, Some(&mut selection), &identities.collect());
        let show = |one: &ClusterStatus| {
            let [uid, whose] = [&one.uid, &one.baseline].map(|text| text.as_deref().unwrap_or("-"));
            format!("{}:{uid}:{whose}", one.name)
        };
        [
            Vec::from_iter(status.clusters.iter().map(show)).join(" "),
            Vec::from_iter(selection.into_keys()).join(" "),
            Vec::from_iter(resolution.duplicates.into_keys()).join(" "),
        ]
    }

    #[test]
    fn a_cluster_with_two_names_has_one_entry_and_keeps_it_when_either_goes() {
        let cases = [
            ("both are new", "", "a b", "a:1 b:1", ["", "a", "a"]),
            ("the earlier wave wins", "b:-:new a:-:new", "a b", "a:1 b:1", ["b:1:-", "b", "b"]),
            ("a second name is added", "b:1:canary", "a b", "a:1 b:1", ["b:1:b", "b", "b"]),
            ("even while the first is down", "b:1:canary", "a b", "a:1 b:-", ["b:1:b", "b", "b"]),
            ("stored by an earlier version", "a:-:new b:-:idle", "a b", "a:1 b:1", ["b:1:b", "b", "b"]),
            ("and one of those is deselected", "a:-:idle b:-:idle", "b", "a:1 b:1", ["a:1:a", "a", "a"]),
            ("the second name goes", "a:1:canary", "a", "a:1", ["a:1:a", "a", ""]),
            ("the first name goes", "a:1:canary", "b", "a:1 b:1", ["b:1:a", "b", ""]),
            ("renamed, before the new name answers", "a:1:canary", "b", "a:1 b:?", ["a:1:a", "a b", ""]),
            ("and after", "a:1:canary b:-:new", "b", "a:1 b:1", ["b:1:a", "b", ""]),
            ("the new name is another cluster", "a:1:idle", "b", "a:1 b:2", ["a:1:a", "b", ""]),
            ("the new name doesn't answer", "a:1:idle", "b", "a:1 b:-", ["a:1:a", "b", ""]),
            ("no UID can be read", "a:-:idle b:-:idle", "a b", "a:- b:-", ["a:-:a b:-:b", "a b", ""]),
        ];
        for (case, entries, selected, leads, expected) in cases {
            assert_eq!(resolved(entries, selected, leads), expected, "{case}");
        }
    }

    #[test]
    fn a_pilot_cluster_that_is_replaced_before_its_wave_has_not_passed() {
        let pilot = ClusterStatus { wave: "pilot".into(), ..entry("a:1:idle") };
        let release = tidegate_api::Release { state: State::Open, ..Default::default() };
        let mut status = RolloutStatus { clusters: vec![pilot], release: Some(release), ..Default::default() };
        resolve(&mut status, None, &BTreeMap::from([("a".into(), Identity::Uid("2".into()))]));
        assert_eq!(status.release.unwrap().lost_waves, ["pilot"]);
    }

    #[test]
    fn a_name_that_points_to_another_cluster_never_brings_its_state_along() {
        let cases = [
            ("rebuilt while idle", "a:1:idle", "a", "a:2", ["a:2:-", "a", ""]),
            ("the old one has a canary", "a:1:canary", "a", "a:2", ["a:1:a", "a", ""]),
            ("until it is abandoned", "a:1:abandoned", "a", "a:2", ["a:2:-", "a", ""]),
            ("the old one is being handed back", "a:1:leaving", "", "a:2", ["a:1:a", "", ""]),
            ("two kubeconfigs are swapped", "a:1:canary b:2:idle", "a b", "a:2 b:1", ["b:1:a a:2:b", "a b", ""]),
            ("it leads to another member", "a:1:idle b:2:idle", "a b", "a:2 b:2", ["b:2:b", "b", "b"]),
            ("whose name is deselected", "a:1:canary b:2:idle", "a", "a:2 b:2", ["a:1:a b:2:b", "a", ""]),
        ];
        for (case, entries, selected, leads, expected) in cases {
            assert_eq!(resolved(entries, selected, leads), expected, "{case}");
        }
    }
}
