//! The annotations by which Cluster API lets others hold an upgrade.

use serde_json::Value;

use tidegate_api::object::{
    Object,
    json::{self, at, list_mut, text},
};

/// Keeps an upgrade from beginning. Once one has begun, Cluster API ignores it until the next.
const BEFORE_UPGRADE: &str = "before-upgrade.hook.cluster.cluster.x-k8s.io/tidegate";

/// Keeps a worker pool at its version. It is set in the pool's entry in `spec.topology`.
const DEFER: &str = "topology.cluster.x-k8s.io/defer-upgrade";

/// On a Cluster: the pools that tidegate has deferred, separated by commas. The policy in `deploy/hub-upgrades.yaml`
/// refuses a write that keeps this and drops one of their annotations, as `kubectl apply` would.
const DEFERRED: &str = "tidegate.dev/deferred-pools";

pub const NAMES: &str = "tidegate.dev/deferred-pools and each annotation whose value is tidegate";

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
pub fn is_passed(cluster: &Object) -> bool {
    let pending = cluster.annotation("runtime.cluster.x-k8s.io/pending-hooks").unwrap_or("");
    pending.split(',').any(|hook| hook == "AfterClusterUpgrade")
}

/// Holds all of the cluster that is outside `lifted`. No pool is deferred until an upgrade begins, so that any tool can
/// edit the list of pools until then.
pub fn set(cluster: &mut Object, lifted: Scope, has_begun: bool) {
    // The hold is put back at once, so that it is there for the next version.
    cluster.annotate(BEFORE_UPGRADE, (lifted == Scope::Nothing || has_begun).then_some(OURS));
    let deferred = defer_pools(cluster, if lifted == Scope::Nothing && !has_begun { Scope::All } else { lifted });
    cluster.annotate(DEFERRED, Some(deferred.join(",")).filter(|names| !names.is_empty()));
}

/// Defers the worker pools outside `scope`, and returns their names. A pool that the user has deferred stays so.
fn defer_pools(cluster: &mut Object, scope: Scope) -> Vec<String> {
    let (mut deferred, mut position) = (Vec::new(), 0);
    let Some(workers) = cluster.0.pointer_mut("/spec/topology/workers") else { return deferred };
    let path = ["metadata", "annotations", DEFER];
    for list in POOL_LISTS {
        for pool in list_mut(workers, list) {
            match (at(pool, &path).as_str(), scope.has_pool(position)) {
                (None | Some(OURS), false) => {
                    json::set(pool, &path, OURS.into());
                    deferred.push(text(&pool["name"]).to_owned());
                }
                (Some(OURS), true) => {
                    json::set(pool, &path, Value::Null);
                    // Cluster API's schema refuses empty metadata.
                    for parent in [&path[..2], &path[..1]] {
                        if at(pool, parent).as_object().is_some_and(|fields| fields.is_empty()) {
                            json::set(pool, parent, Value::Null);
                        }
                    }
                }
                _ => {}
            }
            position += 1;
        }
    }
    deferred
}
