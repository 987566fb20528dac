//! Detects that Flux will not deliver a change to a cluster, so that a wave need not wait `arrivalSeconds` for it.
//!
//! If Flux has applied the same source revision to two clusters and only one workload changed, the other won't change.
//! That doesn't hold for a change made by hand, so a source revision counts only if a cluster received it and its
//! workload changed at the same time. This state is kept in memory. After a restart, or if anything is uncertain, waves
//! wait as usual.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{PART, cluster_of, progress};
use crate::context::ClusterReader;
use tidegate_api::{
    ClusterState, ClusterStatus, RolloutStatus,
    object::{
        Kind, Object, Shared,
        json::{digest, items, set, text},
    },
};

/// How far Flux's status may be ahead of the cached state of a cluster. A stalled watch is detected within this time.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);

/// A change is attributed to a source revision if it is seen within this time after Flux applied the revision.
const AFTERWARDS: SignedDuration = SignedDuration::from_secs(5);

/// The state of one cluster's sync.
#[derive(Clone, Debug, PartialEq)]
pub struct SyncSnapshot {
    /// A digest of the source's revision and of everything else that determines what is applied.
    revision: String,
    /// The source's revision, as Flux writes it.
    source: String,
    applied: bool,
}

struct Entry {
    revision: String,
    /// When Flux was first seen working on this revision, if the cluster was adopted by then.
    began: Option<Timestamp>,
    /// When the revision was first seen to be applied.
    applied_at: Option<Timestamp>,
    /// Whether the revision is applied now, and nothing has failed since.
    applied: bool,
}

#[derive(Default)]
pub struct Arrivals {
    entries: BTreeMap<String, Entry>,
    /// For each cluster, the revision of its workload that is known to have come from Flux, and the source's revision
    /// that brought it.
    delivered: BTreeMap<String, (String, String)>,
}

impl Arrivals {
    /// Records the state of the syncs of the Application that owns `rollout`, if there is one.
    pub fn observe(&mut self, reader: &dyn ClusterReader, rollout: &Object, status: &RolloutStatus, now: Timestamp) {
        let owner = items(&rollout["metadata"]["ownerReferences"]).iter().find(|owner| owner["kind"] == "Application");
        let Some(name) = owner.map(|owner| text(&owner["name"])) else { return };
        let get = |kind, name: &str| reader.get(kind, rollout.namespace(), name).ok().flatten();
        let application = get(Kind::Application, name);
        let mut syncs: BTreeMap<String, Vec<Shared>> = BTreeMap::new();
        for entry in application.iter().flat_map(|application| items(&application["status"]["syncStatus"])) {
            let kinds = [("kustomizationStatus", Kind::Kustomization), ("HelmReleaseStatus", Kind::HelmRelease)];
            let listed = kinds.into_iter().filter(|(field, _)| entry[field].is_object());
            for sync in listed.filter_map(|(_, kind)| get(kind, text(&entry["name"]))) {
                syncs.entry(cluster_of(&sync).unwrap_or("").into()).or_default().push(sync);
            }
        }
        let seen = syncs.into_iter().filter_map(|(cluster, syncs)| Some((cluster, snapshot(rollout.name(), &syncs)?)));
        self.record(&seen.collect(), status, now);
    }

    fn record(&mut self, seen: &BTreeMap<String, SyncSnapshot>, status: &RolloutStatus, now: Timestamp) {
        self.entries.retain(|name, _| seen.contains_key(name) && status.cluster(name).is_some());
        self.delivered.retain(|name, _| self.entries.contains_key(name));
        for (cluster, seen) in status.clusters.iter().filter_map(|one| Some((one, seen.get(&one.name)?))) {
            let fresh = |began| Entry { revision: seen.revision.clone(), began, applied_at: None, applied: false };
            let entry = self.entries.entry(cluster.name.clone()).or_insert_with(|| fresh(None));
            if entry.revision != seen.revision {
                *entry = fresh(cluster.is_managed().then_some(now));
            }
            entry.applied = seen.applied;
            entry.applied_at = entry.applied_at.or(seen.applied.then_some(now));
            // Flux's status can be updated either before or after the change is seen in the cluster.
            if let (Some(began), Some(applied), Some(template)) = (entry.began, entry.applied_at, &cluster.template)
                && began.duration_since(template.since) <= SETTLING
                && template.since.duration_since(applied) <= AFTERWARDS
                && self.delivered.get(&cluster.name).is_none_or(|(known, _)| *known != template.revision)
            {
                self.delivered.insert(cluster.name.clone(), (template.revision.clone(), seen.source.clone()));
            }
        }
    }

    /// The source's revision that brought the cluster's change, if Flux is known to have brought it.
    pub fn source_of_change(&self, cluster: &ClusterStatus) -> Option<&str> {
        let (revision, source) = self.delivered.get(&cluster.name)?;
        (*revision == cluster.change.as_ref()?.revision).then_some(source)
    }

    /// The clusters that received the source revision which started the current release, and whose workload did not
    /// change. Each comes with the time from which that conclusion is reliable.
    pub fn unaffected_from(&self, status: &RolloutStatus) -> BTreeMap<String, Timestamp> {
        let applied = |cluster: &ClusterStatus| self.entries.get(&cluster.name).filter(|entry| entry.applied);
        let changed = || status.clusters.iter().filter_map(|one| Some((one, one.change.as_ref()?)));
        if changed().any(|(one, _)| self.source_of_change(one).is_none()) {
            return BTreeMap::new();
        }
        // Flux may have applied a later revision since, but that always includes the one that started the release.
        let revisions = Vec::from_iter(changed().map(|(one, _)| applied(one).map(|entry| &entry.revision)));
        let unchanged = status.clusters.iter().filter(|one| {
            let template = one.template.as_ref().map(|seen| &seen.revision);
            one.state == ClusterState::Idle && (template == one.baseline.as_ref() || template == one.rejected.as_ref())
        });
        let passed = unchanged.filter_map(|cluster| {
            let entry = applied(cluster)?;
            let has_it = !revisions.is_empty() && revisions.iter().all(|revision| *revision == Some(&entry.revision));
            has_it.then_some((cluster.name.clone(), entry.applied_at?.checked_add(SETTLING).ok()?))
        });
        passed.collect()
    }
}

fn source_revision(sync: &Object) -> &str {
    let status = &sync["status"];
    let places =
        [&status["lastAttemptedRevision"], &status["lastAppliedRevision"], &status["history"][0]["chartVersion"]];
    places.into_iter().find_map(Value::as_str).unwrap_or("")
}

/// `syncs` are all of the Application's syncs in one cluster, because another policy's sync may deliver a ConfigMap
/// that this policy's workload uses.
fn snapshot(policy: &str, syncs: &[Shared]) -> Option<SyncSnapshot> {
    let own = syncs.iter().find(|sync| sync.annotation(PART) == Some(policy) && !sync.is_deleting())?;
    let is_applied = |sync: &Shared| {
        let last = sync["status"]["lastAppliedRevision"].as_str();
        progress::has_applied(sync) && last.is_none_or(|last| last == source_revision(sync))
    };
    let is_alike = |other: &Shared| other["kind"] == own["kind"] && own["kind"] == "Kustomization";
    let is_level = |other: &Shared| {
        source_revision(other).is_empty()
            || progress::is_suspended(other)
            || (is_applied(other) && (!is_alike(other) || source_revision(other) == source_revision(own)))
    };
    // A change can come from the Application too, such as `images` or `values`.
    let mut spec = own["spec"].clone();
    set(&mut spec, &["kubeConfig"], Value::Null);
    // The revision of a sync of another kind can't be compared with this sync's revision. It can only be compared with
    // the same sync in other clusters.
    let unlike = syncs.iter().filter(|other| !is_alike(other));
    let others =
        BTreeMap::from_iter(unlike.map(|other| (other.annotation(PART).unwrap_or(""), source_revision(other))));
    Some(SyncSnapshot {
        revision: digest(&json!([source_revision(own), own["status"]["lastAttemptedConfigDigest"], spec, others])),
        source: source_revision(own).into(),
        applied: !source_revision(own).is_empty() && is_applied(own) && syncs.iter().all(is_level),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::Change;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The cluster `changed` gets a new template at second 100, and `same` never does. Each event is a second, a
    /// cluster, and the new revision of its sync, followed by `?` while it is not applied.
    fn passed_over_from(events: &[(i64, &str, &str)]) -> Option<i64> {
        let cluster = |name: &str, revision: &str, since| ClusterStatus {
            name: name.into(),
            state: ClusterState::Idle,
            baseline: Some("old".into()),
            template: Some(tidegate_api::SeenRevision {
                revision: revision.into(),
                since: at(since),
                source_revision: None,
            }),
            ..ClusterStatus::default()
        };
        let before = RolloutStatus {
            clusters: vec![cluster("changed", "old", 0), cluster("same", "old", 0)],
            ..Default::default()
        };
        let mut after = before.clone();
        let change = Change { revision: "new".into(), ..Change::default() };
        after.clusters[0] =
            ClusterStatus { state: ClusterState::Waiting, change: Some(change), ..cluster("changed", "new", 100) };

        let (mut arrivals, mut seen) = (Arrivals::default(), BTreeMap::new());
        for second in 0..300 {
            let start = [(0, "changed", "r1"), (0, "same", "r1")];
            for (_, name, revision) in start.iter().chain(events).filter(|event| event.0 == second) {
                let snapshot = SyncSnapshot {
                    revision: revision.replace('?', ""),
                    source: String::new(),
                    applied: !revision.ends_with('?'),
                };
                seen.insert(name.to_string(), snapshot);
            }
            arrivals.record(&seen, if second < 100 { &before } else { &after }, at(second));
        }
        arrivals.unaffected_from(&after).get("same").map(|time| time.as_second())
    }

    #[test]
    fn a_cluster_is_passed_over_only_once_it_has_the_revision_that_brought_the_change() {
        let (a, b) = ("changed", "same");
        let cases: [(&str, &[_], _); 10] = [
            ("a commit", &[(100, a, "r2"), (101, b, "r2")], Some(116)),
            ("a status that lags", &[(108, a, "r2"), (108, b, "r2")], Some(123)),
            ("a status that leads", &[(97, a, "r2"), (97, b, "r2")], Some(112)),
            ("long health checks", &[(99, a, "r2?"), (99, b, "r2"), (200, a, "r2")], Some(114)),
            ("a later commit", &[(100, a, "r2"), (150, a, "r3"), (160, b, "r3")], Some(175)),
            ("a change by hand", &[], None),
            ("by hand, after a commit", &[(80, a, "r2"), (80, b, "r2")], None),
            ("by hand, before a commit", &[(130, a, "r2"), (130, b, "r2")], None),
            ("a cluster that is behind", &[(100, a, "r2")], None),
            ("a cluster where it fails", &[(100, a, "r2"), (100, b, "r2?")], None),
        ];
        for (case, events, expected) in cases {
            assert_eq!(passed_over_from(events), expected, "{case}");
        }
    }
}
