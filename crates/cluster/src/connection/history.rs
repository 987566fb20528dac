//! Detects that a cluster was restored from a backup.
//!
//! A watch can't detect that. If its resourceVersion is ahead of the cluster's, it waits silently. Once the restored
//! cluster has passed that version, it delivers new changes without reporting the ones that were undone. But a restore
//! that loses any cached change also loses the newest, so it is enough to check that the cluster still has the newest.

use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    cache::{Cache, StoreId, StoreState, parse_version},
    client::{Client, DEADLINE},
    cluster::Core,
    error::Error,
    key::Key,
    stream::Collection,
    watch,
};
use tidegate_api::object::{Kind, json};

const CHECK_EVERY: Duration = Duration::from_secs(5);
const LEAST_PAUSE: Duration = Duration::from_millis(500);

/// The maximum number of changes that wait to be checked.
const MAX_NOTED: usize = 8;

/// A change that the cache has seen.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    store: StoreId,
    key: Key,
    version: u64,
    deleted: bool,
}

/// Changes that were the newest at some time since the last check. They are checked as well, since events from a
/// restored cluster may have made another change the newest by now.
#[derive(Default)]
pub struct History {
    noted: Mutex<Vec<Change>>,
    check_soon: Notify,
}

impl History {
    fn note(&self, changes: impl IntoIterator<Item = Change>) {
        let mut noted = self.noted.lock();
        for change in changes {
            if noted.len() < MAX_NOTED && !noted.contains(&change) {
                noted.push(change);
            }
        }
    }

    /// Triggers the next check early. Call this before resuming a watch that broke.
    pub fn check_soon(&self, cache: &Cache) {
        self.note(newest(cache));
        self.check_soon.notify_one();
    }
}

/// The newest object in the cache, and the newest deletion if that came later. A deletion is not enough by itself, as
/// the object is also absent from a backup that is older than it.
fn newest(cache: &Cache) -> Vec<Change> {
    // Cluster API's Clusters may be watched in an older API version than their kind names.
    let stores = || {
        cache.stores.iter().filter(|((kind, _), one)| one.state == StoreState::Current && *kind != Kind::CapiCluster)
    };
    let objects = stores().flat_map(|(id, one)| one.items("").map(move |(key, item)| (id, key, item.version)));
    let deletions = stores().filter_map(|(id, one)| one.last_deletion.as_ref().map(|(key, at)| (id, key, *at)));
    let change = |(store, key, version): (&StoreId, &Key, u64), deleted| Change {
        store: *store,
        key: key.clone(),
        version,
        deleted,
    };
    let object = objects.max_by_key(|(.., version)| *version).map(|found| change(found, false));
    let since = object.as_ref().map_or(0, |object| object.version);
    let deletion = deletions.filter(|(.., version)| *version > since).max_by_key(|(.., version)| *version);
    object.into_iter().chain(deletion.map(|found| change(found, true))).filter(|one| one.version > 0).collect()
}

/// The result of listing one object by name.
struct Listed {
    /// The version of the list.
    at: u64,
    /// The version of the object, if it exists.
    object: Option<u64>,
}

#[derive(Debug, PartialEq)]
enum Finding {
    Kept,
    Lost,
    /// The object has changed again, so its present state says nothing.
    Overwritten,
}

fn compare(change: &Change, latest: &Listed) -> Finding {
    match latest.object {
        _ if (1..change.version).contains(&latest.at) => Finding::Lost,
        Some(version) if version < change.version => Finding::Lost,
        Some(version) if version == change.version => Finding::Kept,
        _ if change.deleted => Finding::Kept,
        _ => Finding::Overwritten,
    }
}

async fn list(client: &Client, change: &Change, when: &[(&str, &str)]) -> Result<Listed, Error> {
    let (namespace, name) = change.key.parts();
    let (by_name, by_label) = (format!("metadata.name={name}"), watch::label_selector(change.store));
    let path = change.store.0.path(namespace);
    let collection =
        Collection { path: &path, label_selector: &by_label, field_selector: &by_name, metadata_only: true };
    let list = json::parse(&client.list_page(collection, when, DEADLINE).await?).map_err(Error::not_json)?;
    let version = |of: &Value| parse_version(json::text(&of["metadata"]["resourceVersion"]));
    let object = json::items(&list["items"]).iter().find(|item| item["metadata"]["name"] == name);
    Ok(Listed { at: version(&list), object: object.map(version) })
}

async fn is_lost(client: &Client, change: &Change) -> Result<bool, Error> {
    let finding = compare(change, &list(client, change, &[]).await?);
    if finding != Finding::Overwritten {
        return Ok(finding == Finding::Lost);
    }
    let version = change.version.to_string();
    let then = list(client, change, &[("resourceVersion", &version), ("resourceVersionMatch", "Exact")]).await?;
    Ok(then.object != Some(change.version))
}

/// Returns, with a description of the change, when the cluster turns out to lack a change that is in the cache.
pub async fn until_restored(core: &Core) -> String {
    let history = &core.history;
    history.noted.lock().clear();
    loop {
        sleep(LEAST_PAUSE).await;
        timeout(CHECK_EVERY - LEAST_PAUSE, history.check_soon.notified()).await.ok();
        let current = newest(&core.cache.lock());
        let mut changes = std::mem::take(&mut *history.noted.lock());
        changes.retain(|change| !current.contains(change));
        changes.extend(current.iter().cloned());
        history.note(current);
        let answers = join_all(changes.iter().map(|change| is_lost(&core.client, change))).await;
        for (change, answer) in changes.into_iter().zip(answers) {
            match answer {
                Ok(true) => {
                    let Change { store: (kind, _), key, version, .. } = change;
                    return format!("it no longer has version {version} of {kind} {key}");
                }
                Ok(false) => {}
                // An example is 410 for a compacted version. A watch from before the compaction also gets 410, and
                // lists again.
                Err(Error::Api { code: 400..=428, .. }) => {}
                Err(_) => history.note([change]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::{super::cache::Side, *};
    use tidegate_api::object::SplitObject;
    use tidegate_reconcile::traffic::istio::VIRTUAL_SERVICE;

    const STORE: StoreId = (VIRTUAL_SERVICE, Side::Theirs);

    #[test]
    fn a_change_is_lost_if_the_cluster_or_the_object_is_older() {
        let cases = [
            ("as cached", false, 70, Some(50), Finding::Kept),
            ("the cluster went back", false, 40, None, Finding::Lost),
            ("it went back, and has passed the version again", false, 70, Some(30), Finding::Lost),
            ("changed since", false, 70, Some(60), Finding::Overwritten),
            ("deleted since", false, 70, None, Finding::Overwritten),
            ("still deleted", true, 70, None, Finding::Kept),
            ("created again", true, 70, Some(60), Finding::Kept),
            ("the deletion was undone", true, 70, Some(30), Finding::Lost),
            ("restored to before it existed", true, 20, None, Finding::Lost),
        ];
        for (case, deleted, at, object, expected) in cases {
            let change = Change { store: STORE, key: Key::new("", ""), version: 50, deleted };
            assert_eq!(compare(&change, &Listed { at, object }), expected, "{case}");
        }
    }

    #[test]
    fn the_newest_object_is_checked_and_so_is_a_later_deletion() {
        let mut cache = Cache::default();
        cache.stores.entry(STORE).or_default();
        cache.end_list(STORE, BTreeMap::new(), "1", StoreState::Current);
        let mut after = |name: &str, version: u64, deleted| {
            let text = json!({"metadata": {"name": name, "resourceVersion": version.to_string()}}).to_string();
            cache.observe(STORE, SplitObject::new(&text).unwrap(), deleted);
            Vec::from_iter(newest(&cache).iter().map(|change| (change.version, change.deleted)))
        };
        assert_eq!(after("shop", 2, false), [(2, false)]);
        assert_eq!(after("canary", 3, false), [(3, false)]);
        assert_eq!(after("canary", 4, true), [(2, false), (4, true)]);
        assert_eq!(after("shop", 5, false), [(5, false)]);
    }
}
