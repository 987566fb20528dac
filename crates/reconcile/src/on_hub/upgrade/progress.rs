//! Reads which version a Cluster's machines run.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    HubContext,
    holds::{POOL_LISTS, Scope},
};
use crate::context::CacheResult;
use tidegate_api::object::{
    Kind, KindInfo, Object, Shared,
    json::{count, items, text},
};

/// The kind of each of [`POOL_LISTS`], and the label that has a pool's name in the topology.
const POOL_KINDS: [(Kind, &str); 2] = [
    (
        Kind::Extension(&KindInfo::custom("cluster.x-k8s.io/v1beta2", "MachineDeployment", "machinedeployments")),
        "topology.cluster.x-k8s.io/deployment-name",
    ),
    (
        Kind::Extension(&KindInfo::custom("cluster.x-k8s.io/v1beta2", "MachinePool", "machinepools")),
        "topology.cluster.x-k8s.io/pool-name",
    ),
];

pub struct Machines<'a> {
    status: &'a Value,
    /// Each worker pool's name, and its object once that exists, in the order of the topology.
    pools: Vec<(&'a str, Option<Shared>)>,
}

impl<'a> Machines<'a> {
    pub fn read(ctx: &HubContext, cluster: &'a Object) -> CacheResult<Machines<'a>> {
        let mut pools = Vec::new();
        for (list, (kind, label)) in POOL_LISTS.into_iter().zip(POOL_KINDS) {
            for name in items(&cluster["spec"]["topology"]["workers"][list]).iter().map(|pool| text(&pool["name"])) {
                let is_it = |one: &Shared| {
                    (one.namespace(), text(&one["spec"]["clusterName"])) == (ctx.namespace, cluster.name())
                        && one.label(label) == Some(name)
                };
                let found = ctx.reader.mentioning(kind, &json!(cluster.name()).to_string())?.into_iter().find(is_it);
                // Reading it by name subscribes to changes of its status.
                pools.push((name, found.map(|one| ctx.get(kind, one.name())).transpose()?.flatten()));
            }
        }
        Ok(Machines { status: &cluster["status"], pools })
    }

    pub fn control_plane_versions(&self) -> Vec<&'a str> {
        listed(&self.status["controlPlane"]).collect()
    }

    pub fn versions(&self) -> BTreeSet<&'a str> {
        listed(&self.status["controlPlane"]).chain(listed(&self.status["workers"])).collect()
    }

    pub fn has_any(&self, version: &str) -> bool {
        self.versions().iter().any(|own| is_version(own, version))
    }

    /// The first part of `scope` that doesn't wholly run `version` yet, as a sentence.
    pub fn behind(&self, scope: Scope, version: &str) -> Option<String> {
        if scope >= Scope::ControlPlane && !has_only(&self.status["controlPlane"], version) {
            return Some(format!("the control plane does not wholly run {version} yet"));
        }
        let mut pools = self.pools.iter().enumerate().filter(|(position, _)| scope.has_pool(*position));
        let (_, (name, _)) = pools.find(|(_, (_, pool))| !pool.as_ref().is_some_and(|pool| runs(pool, version)))?;
        Some(format!("the worker pool {name} does not wholly run {version} yet"))
    }

    /// The first part of the cluster that lacks ready machines.
    pub fn short_of_machines(&self) -> Option<String> {
        let parts = [("controlPlane", "control plane machines"), ("workers", "workers")];
        parts.into_iter().find_map(|(field, what)| {
            let [ready, desired] = ["readyReplicas", "desiredReplicas"].map(|key| count(&self.status[field][key]));
            (ready < desired).then(|| format!("{ready} of {desired} {what} are ready"))
        })
    }
}

/// Whether any of a Cluster's control plane machines runs `version`.
pub fn control_plane_has(cluster: &Object, version: &str) -> bool {
    listed(&cluster["status"]["controlPlane"]).any(|own| is_version(own, version))
}

fn listed(status: &Value) -> impl Iterator<Item = &str> {
    items(&status["versions"]).iter().map(|entry| text(&entry["version"]))
}

/// A managed cluster's kubelet adds a suffix to its version, as in `v1.34.2-eks-1a2b3c`.
fn is_version(own: &str, version: &str) -> bool {
    own.strip_prefix(version).is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['-', '+']))
}

fn has_only(status: &Value, version: &str) -> bool {
    listed(status).next().is_some() && listed(status).all(|own| is_version(own, version))
}

/// A pool with no machines lists no version, so its spec is read too.
fn runs(pool: &Object, version: &str) -> bool {
    pool["spec"]["template"]["spec"]["version"] == version
        && pool["status"]["observedGeneration"] == pool.generation()
        && (pool["spec"]["replicas"] == 0 || has_only(&pool["status"], version))
}

/// The end of a sentence about an unfinished upgrade, if Cluster API gives a reason.
pub fn what_cluster_api_says(cluster: &Object) -> String {
    let reconciled = cluster.condition("TopologyReconciled");
    if reconciled.is_false() { format!("; Cluster API says: {}", reconciled.message()) } else { String::new() }
}
