//! Works out what `undo` can return to.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, ClusterStatus, Record, RolloutStatus, State};
use crate::kinds::{is_default, some_of};

/// What an `undo` takes back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    /// The releases that are undone, oldest first.
    pub releases: Vec<u32>,
    /// The images that those releases left running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Vec<String>,
    /// The images that they had replaced, where those are known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Vec<String>,
    /// Whether `undo --force` was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: bool,
}

impl Undo {
    /// As in `release 3` or `releases 3, 4`.
    pub fn subject(&self) -> String {
        let plural = if self.releases.len() == 1 { "" } else { "s" };
        format!("release{plural} {}", some_of(self.releases.iter().map(u32::to_string)))
    }

    /// As in `release 3, from shop:v3 to shop:v2`.
    pub fn describe(&self) -> String {
        match (some_of(&self.from), some_of(&self.to)) {
            (from, _) if from.is_empty() => self.subject(),
            (from, to) if to.is_empty() => format!("{} ({from})", self.subject()),
            (from, to) if self.to.len() > self.from.len() => {
                format!("{}, from {from} to what each cluster ran before ({to})", self.subject())
            }
            (from, to) => format!("{}, from {from} to {to}", self.subject()),
        }
    }
}

/// An image without its tag or digest. It must have no registry, whose port would look like a tag.
pub fn repository(image: &str) -> &str {
    image.split([':', '@']).next().unwrap_or(image)
}

fn was_promoted_in(cluster: &ClusterStatus, release: u32) -> bool {
    cluster.past.iter().any(|past| past.until == release)
}

impl Record {
    /// Whether both releases brought the same change, perhaps to different clusters.
    fn is_same_change(&self, other: &Record) -> bool {
        self.identities.iter().any(|identity| other.identities.contains(identity))
    }
}

impl RolloutStatus {
    /// The releases that have succeeded and can be undone.
    fn undoable(&self) -> BTreeSet<u32> {
        self.clusters.iter().flat_map(|cluster| &cluster.past).map(|past| past.until).collect()
    }

    /// Whether undoing every release from `first` on would go back past a forward-only change. Its canaries count too,
    /// as they may have run its migration.
    pub fn crosses_forward_only(&self, first: u32) -> bool {
        let mut replaced = self.clusters.iter().flat_map(|cluster| &cluster.past);
        replaced.any(|past| past.until >= first && past.forward_only)
            || self.history.iter().any(|one| one.number >= first && one.forward_only && one.undone_by.is_none())
            || self.open_release().is_some_and(|release| release.forward_only)
    }

    /// The release that first brought the change of release `latest` to some cluster. A cluster that was cordoned or
    /// skipped catches up in a release of its own, and undoing only that one would leave the change in the others.
    pub fn first_with_change_of(&self, latest: u32) -> u32 {
        let is_continued_by_latest = |earlier: &&u32| {
            let records = self.record(**earlier).zip(self.record(latest));
            records.is_some_and(|(earlier, latest)| earlier.is_same_change(latest))
                && !self.clusters.iter().any(|one| was_promoted_in(one, **earlier) && was_promoted_in(one, latest))
        };
        *self.undoable().range(..latest).rev().take_while(is_continued_by_latest).last().unwrap_or(&latest)
    }

    /// The first release that `undo` reverts in order to return to the result of release `to`. Without `to`, it is the
    /// one that first brought the latest change.
    pub fn undo_target(&self, to: Option<u32>) -> Result<u32, String> {
        let undoable = self.undoable();
        let Some(to) = to else {
            let latest = *undoable.last().ok_or("there is no earlier revision to return to")?;
            return Ok(self.first_with_change_of(latest));
        };
        if to < self.earliest_kept {
            return Err(format!("release {to} is no longer kept; the earliest is {}", self.earliest_kept));
        }
        if to != self.earliest_kept && !undoable.contains(&to) {
            return Err(format!("release {to} did not succeed, or was undone; `history` lists those that did"));
        }
        undoable.into_iter().find(|&until| until > to).ok_or_else(|| format!("the fleet is at release {to} already"))
    }

    /// What undoing every release from `first` on would take back.
    pub fn undo_from(&self, first: u32) -> Undo {
        let releases = Vec::from_iter(self.undoable().range(first..).copied());
        let records = || releases.iter().filter_map(|&number| self.record(number));
        let from = first_for_each_repository(records().rev().map(|record| &record.images));
        // If a record has been dropped or is from an earlier version, a later one would name the wrong image.
        let is_known = releases.iter().all(|&number| {
            self.record(number).is_some_and(|record| record.images.is_empty() || !record.replaces.is_empty())
        });
        let to = first_for_each_repository(records().filter(|_| is_known).map(|record| &record.replaces));
        Undo { releases, from, to, forced: false }
    }

    /// Whether `cluster` already had the latest release's change before that release.
    pub fn had_latest_change(&self, cluster: &ClusterStatus) -> bool {
        let Some(release) = &self.release else { return false };
        let runs_images = !release.images.is_empty() && release.images.iter().all(|one| cluster.images.contains(one));
        // The images alone are enough only if the cluster is seen to have no other change, such as one of its settings.
        let is_current = cluster.primary == cluster.baseline && !cluster.has_unreleased_change();
        self.had_exactly_latest_change(cluster) || (runs_images && is_current && !cluster.cannot_report())
    }

    /// Likewise, where nothing is left of that change that could still be on its way to `cluster`.
    pub fn had_exactly_latest_change(&self, cluster: &ClusterStatus) -> bool {
        let last =
            cluster.past.last().and_then(|past| self.record(past.until)).filter(|one| one.state == State::Succeeded);
        let has = |change: &Change| {
            cluster.baseline.as_ref() == Some(&change.revision)
                || last.is_some_and(|one| one.identities.contains(&change.identity))
        };
        let mut changes = self.clusters.iter().filter_map(|one| one.change.as_ref()).peekable();
        cluster.primary == cluster.baseline
            && !cluster.has_unreleased_change()
            && changes.peek().is_some()
            && changes.all(has)
    }
}

/// For each repository, its images in the first list that has any. A list has several if the clusters differed.
fn first_for_each_repository<'a>(lists: impl Iterator<Item = &'a Vec<String>>) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    for list in lists {
        let is_new = |image: &&String| all.iter().all(|known| repository(known) != repository(image));
        all.extend(Vec::from_iter(list.iter().filter(is_new).cloned()));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_undo_names_every_version_that_clusters_return_to() {
        let at = "2030-01-01T00:00:00Z";
        let status: RolloutStatus = serde_json::from_value(json!({
            "history": [{"number": 3, "state": "Succeeded", "openedAt": at, "endedAt": at,
                         "images": ["a:3"], "replaces": ["a:2", "a:1"]}],
            "clusters": [{"name": "eu", "state": "Idle", "past": [{"until": 3, "revision": "r"}]}],
        }))
        .unwrap();
        assert_eq!(status.undo_from(3).describe(), "release 3, from a:3 to what each cluster ran before (a:2, a:1)");
    }
}
