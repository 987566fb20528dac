//! Follows a source revision, such as a commit, into each cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::hub::snapshot::Snapshot;
use tidegate_api::{
    ClusterStatus,
    object::json::{condition, items, text},
};

/// The fewest hex digits by which a commit or a digest may be named.
const SHORTEST: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Arrival {
    #[default]
    Absent,
    /// Flux is applying it, or waits for its health checks.
    Attempted,
    /// Flux has failed to apply it, or its health checks have failed.
    Failed,
    Applied,
    /// It was there, and a later revision has changed the workload before this one served.
    Replaced,
}

pub struct Revision {
    pub name: String,
    /// By cluster, the arrival and the hash of the workload that the revision brought.
    seen: BTreeMap<String, (Arrival, Option<String>)>,
    /// Whether an arrival was learnt from Flux, which may be ahead of what the controller has seen in the cluster.
    pub is_from_flux: bool,
}

impl Revision {
    pub fn new(name: &str) -> Revision {
        Revision { name: name.into(), seen: BTreeMap::new(), is_from_flux: false }
    }

    pub fn arrival(&self, cluster: &ClusterStatus) -> Arrival {
        self.seen.get(&cluster.name).map(|(arrival, _)| *arrival).unwrap_or_default()
    }

    /// Whether the cluster's delivery is pinned to this revision, as it can be while its source has moved on.
    pub fn is_pinned_in(&self, cluster: &ClusterStatus) -> bool {
        let mut versions = cluster.images.iter().filter_map(|image| image.rsplit(['@', ':']).next());
        versions.any(|version| self.is(version))
    }

    /// Changes whenever the revision reaches another cluster.
    pub fn progress(&self) -> Vec<Arrival> {
        self.seen.values().map(|(arrival, _)| *arrival).collect()
    }

    /// `application` is the Rollout's Application, or null.
    pub fn observe(&mut self, rollout: &Snapshot, application: &Value) {
        for cluster in &rollout.status.clusters {
            let is_annotated = cluster.source_revision.as_deref().is_some_and(|found| self.is(found));
            let now = if is_annotated { Arrival::Applied } else { self.by_flux(rollout, &cluster.name, application) };
            self.is_from_flux |= !is_annotated && now != Arrival::Absent;
            let hash = cluster.template.as_ref().map(|seen| seen.revision.clone());
            if now != Arrival::Absent {
                self.seen.insert(cluster.name.clone(), (now, hash));
            } else if let Some((arrival, brought)) = self.seen.get_mut(&cluster.name) {
                let is_still_there = *arrival == Arrival::Applied && (*brought == hash || *brought == cluster.baseline);
                *arrival = if is_still_there { Arrival::Applied } else { Arrival::Replaced };
            }
        }
    }

    fn by_flux(&self, rollout: &Snapshot, cluster: &str, application: &Value) -> Arrival {
        let is_ours = |entry: &&Value| {
            let part = &entry["rolloutStatus"];
            part["clusterName"] == cluster && part["rolloutNameInCluster"] == rollout.object["spec"]["workload"]["name"]
        };
        let entries = items(&application["status"]["syncStatus"]).iter().filter(is_ours);
        let mut statuses = entries.flat_map(|entry| [&entry["kustomizationStatus"], &entry["HelmReleaseStatus"]]);
        let arrival = |status: &Value| {
            let is_attempted = self.is(text(&status["lastAttemptedRevision"]));
            // A HelmRelease has no `lastAppliedRevision`.
            let is_applied = match status["lastAppliedRevision"].as_str() {
                Some(applied) => self.is(applied) && (is_attempted || status["lastAttemptedRevision"].is_null()),
                None => is_attempted && condition(status, "Ready")["status"] == "True",
            };
            let unfinished =
                if condition(status, "Ready")["status"] == "False" { Arrival::Failed } else { Arrival::Attempted };
            is_applied.then_some(Arrival::Applied).or(is_attempted.then_some(unfinished))
        };
        statuses.find_map(arrival).unwrap_or_default()
    }

    /// Whether `found`, such as `main@sha1:3f9c2a7…`, is this revision. A branch's name is not enough, as every commit
    /// on the branch has it. A version is, as in `1.2.3@sha256:…` or `1.2.3+3f9c2a7`.
    fn is(&self, found: &str) -> bool {
        let [wanted, digest] = [&*self.name, found].map(|text| text.rsplit(':').next().unwrap_or(text));
        let is_hex = |text: &str| text.len() >= SHORTEST && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_version = self.name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
            && self.name.matches('.').count() >= 2;
        self.name == found
            || (is_version && found.split(['@', '+']).next() == Some(&self.name))
            || (is_hex(wanted) && is_hex(digest) && (digest.starts_with(wanted) || wanted.starts_with(digest)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_commit_may_be_abbreviated_and_a_branch_names_none() {
        let found = "main@sha1:3f9c2a71b0de";
        let names = ["3f9c2a7", "3f9c2a71b0de", found, "3f9c2a", "3f9c2a8", "main"];
        assert_eq!(names.map(|name| Revision::new(name).is(found)), [true, true, true, false, false, false]);
        assert!(Revision::new("1.2.3").is("1.2.3") && !Revision::new("1.2.3").is("1.2.30"));
        assert!(["1.2.3@sha256:3f9c", "1.2.3+3f9c"].iter().all(|found| Revision::new("1.2.3").is(found)));
        assert!(!Revision::new("1.x").is("1.x@sha1:3f9c") && !Revision::new("1.2.3").is("1.2.3-rc.1+3f9c"));
    }

    #[test]
    fn flux_has_applied_a_revision_only_once_it_says_so() {
        let mut rollout = Snapshot::example(json!({"clusters": [{"name": "eu", "state": "Idle"}]}));
        rollout.object["spec"]["workload"] = json!({"name": "shop"});
        let ready = |status| json!([{"type": "Ready", "status": status}]);
        let cases = [
            (
                "kustomizationStatus",
                json!({"lastAttemptedRevision": "old", "lastAppliedRevision": "old"}),
                Arrival::Absent,
            ),
            (
                "kustomizationStatus",
                json!({"lastAttemptedRevision": "new", "lastAppliedRevision": "old"}),
                Arrival::Attempted,
            ),
            (
                "kustomizationStatus",
                json!({"lastAttemptedRevision": "new", "lastAppliedRevision": "new"}),
                Arrival::Applied,
            ),
            (
                "HelmReleaseStatus",
                json!({"lastAttemptedRevision": "new", "conditions": ready("False")}),
                Arrival::Failed,
            ),
            (
                "HelmReleaseStatus",
                json!({"lastAttemptedRevision": "new", "conditions": ready("True")}),
                Arrival::Applied,
            ),
        ];
        for (key, status, expected) in cases {
            let entry = json!({key: status, "rolloutStatus": {"clusterName": "eu", "rolloutNameInCluster": "shop"}});
            let mut revision = Revision::new("new");
            revision.observe(&rollout, &json!({"status": {"syncStatus": [entry]}}));
            assert_eq!(revision.arrival(&rollout.status.clusters[0]), expected, "{status}");
        }
    }
}
