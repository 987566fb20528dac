//! The annotations by which Cluster API lets others hold an upgrade.

use serde_json::Value;

use tidegate_api::object::{
    Object,
    json::{list_mut, set},
};

/// Keeps an upgrade from beginning. Once one has begun, Cluster API ignores it until the next.
pub const BEFORE_UPGRADE: &str = "before-upgrade.hook.cluster.cluster.x-k8s.io/tidegate";

/// Keeps a worker pool at its version. It is set in the pool's entry in `spec.topology`.
pub const DEFER: &str = "topology.cluster.x-k8s.io/defer-upgrade";

pub const NAMES: &str = "the annotations whose value is tidegate";

/// The value of both, which tells them from the user's own.
const OURS: &str = "tidegate";

/// The fields of `spec.topology.workers` that list pools.
pub const POOL_LISTS: [&str; 2] = ["machineDeployments", "machinePools"];

/// A part of a cluster. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Nothing,
    ControlPlane,
    FirstPool,
    All,
}

impl Scope {
    /// Whether it includes the worker pool at this position.
    pub fn has_pool(self, position: usize) -> bool {
        self == Scope::All || (self == Scope::FirstPool && position == 0)
    }
}

/// Whether Cluster API has passed [`BEFORE_UPGRADE`], and has not finished that upgrade.
pub fn has_begun(cluster: &Object) -> bool {
    let pending = cluster.annotation("runtime.cluster.x-k8s.io/pending-hooks").unwrap_or("");
    pending.split(',').any(|hook| hook == "AfterClusterUpgrade")
}

pub fn set_upgrade_hold(cluster: &mut Object, is_held: bool) {
    cluster.annotate(BEFORE_UPGRADE, is_held.then_some(OURS));
}

/// Defers the worker pools outside `scope`, and no others. A pool that the user has deferred stays so.
///
/// No pool is deferred between upgrades, because `kubectl apply` replaces the whole list when the version is changed.
pub fn defer_pools(cluster: &mut Object, scope: Scope) {
    let Some(workers) = cluster.0.pointer_mut("/spec/topology/workers") else { return };
    let mut position = 0;
    for list in POOL_LISTS {
        for pool in list_mut(workers, list) {
            let path = ["metadata", "annotations", DEFER];
            match (pool["metadata"]["annotations"][DEFER].as_str(), scope.has_pool(position)) {
                (None, false) => set(pool, &path, OURS.into()),
                (Some(OURS), true) => {
                    set(pool, &path, Value::Null);
                    // Cluster API's schema refuses empty metadata.
                    for path in [&path[..2], &path[..1]] {
                        if tidegate_api::object::json::at(pool, path).as_object().is_some_and(|one| one.is_empty()) {
                            set(pool, path, Value::Null);
                        }
                    }
                }
                _ => {}
            }
            position += 1;
        }
    }
}
