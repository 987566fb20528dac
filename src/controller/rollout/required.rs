//! Reads the Rollouts that `requires` names.

use std::{collections::BTreeMap, sync::Arc};

use super::{namespaces, read_status};
use crate::controller::supervisor::Task;
use tidegate_api::{
    RolloutPolicy, RolloutStatus,
    expansion::policy_in_force,
    object::{Kind, json::items},
};
use tidegate_cluster::{Cluster, Reader};
use tidegate_reconcile::context::{CacheMiss, ClusterReader};

#[derive(Default)]
pub struct Required {
    /// Keeps the watches on their namespaces open.
    hubs: Vec<Arc<Cluster>>,
}

impl Required {
    /// Each one's status by `namespace/name`, or the end of a sentence about why it can't be used. They are read only
    /// while a release is open.
    pub fn read(
        &mut self,
        task: &Task,
        policy: &RolloutPolicy,
        status: &RolloutStatus,
    ) -> BTreeMap<String, Result<Arc<RolloutStatus>, String>> {
        let (mut found, mut hubs) = (BTreeMap::new(), Vec::new());
        for requirement in policy.requires.iter().filter(|_| status.open_release().is_some()) {
            let (namespace, name) = (requirement.namespace_or(&task.namespace), &requirement.rollout);
            let hub = namespaces::hub_for(&task.context, namespace);
            let is_shared = |policy: serde_json::Value| {
                items(&policy["sharedWith"]).iter().any(|one| *one == "*" || *one == *task.namespace)
            };
            let read = match Reader::new(&hub, &task.signal).get(Kind::Rollout, namespace, name) {
                Ok(Some(live)) if namespace == task.namespace || is_shared(policy_in_force(&live)) => {
                    read_status(&live).map(Arc::new).map_err(|fault| format!("can't be read: {}", fault.message))
                }
                Ok(None) if namespace == task.namespace => Err("does not exist".into()),
                // Another namespace doesn't learn which Rollouts exist there.
                Ok(_) => Err(format!("does not exist, or lacks {} in its rolloutPolicy.sharedWith", task.namespace)),
                Err(CacheMiss::Failed(error)) => Err(format!("can't be read: {}", error.message)),
                Err(CacheMiss::Loading) => Err("has not been read yet".into()),
            };
            found.insert(format!("{namespace}/{name}"), read);
            hubs.push(hub);
        }
        self.hubs = hubs;
        found
    }
}
