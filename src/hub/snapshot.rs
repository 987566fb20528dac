//! A Rollout as the command line sees it. Only its status has to be readable, so that `abort` works on a broken spec.

use anyhow::{Result, anyhow};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::Hub;
use tidegate_api::{
    Acknowledgement, Command, Rollout, RolloutBlock, RolloutName, RolloutPolicy, RolloutStatus, Verb, WorkloadKind,
    expansion::policy_in_force,
    object::json::{items, strings, text},
    one_line,
};

#[derive(Clone)]
pub struct Snapshot {
    pub object: Value,
    pub status: RolloutStatus,
    /// Why no controller is acting on it, if that has been found out.
    pub no_controller: Option<String>,
}

pub fn application_of(rollout: &Value) -> Option<&str> {
    let mut owners = items(&rollout["metadata"]["ownerReferences"]).iter();
    owners.find(|owner| owner["kind"] == "Application").map(|owner| text(&owner["name"]))
}

/// The message for a Rollout or a group that has no status.
pub const UNSEEN: &str = "the controller has not seen it yet; check that the controller runs";

/// Parses the status of a Rollout or a group, and removes `managedFields` so that `-o` doesn't print them.
pub fn read_status<T: DeserializeOwned>(kind: &str, object: &mut Value) -> Result<Option<T>> {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    serde_path_to_error::deserialize(&object["status"]).map_err(|error| {
        let name = text(&object["metadata"]["name"]);
        anyhow!("the status of {kind} {name} can't be read ({error}); use the controller's version of tidegate")
    })
}

impl Snapshot {
    pub fn read(mut object: Value) -> Result<Snapshot> {
        let status = read_status("Rollout", &mut object)?;
        let status = status.unwrap_or_else(|| RolloutStatus { message: UNSEEN.into(), ..RolloutStatus::default() });
        Ok(Snapshot { object, status, no_controller: None })
    }

    /// The Rollouts in the hub's namespace, without those whose status can't be read.
    pub async fn list_readable(hub: &Hub) -> Result<Vec<Snapshot>> {
        let all = hub.list::<Rollout>(Some(&hub.namespace), None).await?;
        Ok(all.into_iter().filter_map(|object| Snapshot::read(object).ok()).collect())
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn id(&self) -> RolloutName {
        RolloutName { namespace: self.namespace().into(), name: self.name().into() }
    }

    /// The Fleet's name, which is empty for a workload on the hub itself.
    pub fn fleet(&self) -> &str {
        text(&self.object["spec"]["destination"]["fleet"])
    }

    pub fn workload_kind(&self) -> Option<WorkloadKind> {
        RolloutBlock::deserialize(&self.object["spec"]).ok()?.workload.workload_kind()
    }

    /// The Application that made this Rollout.
    pub fn application(&self) -> Option<&str> {
        application_of(&self.object)
    }

    /// The status describes the spec as it is now.
    pub fn is_current(&self) -> bool {
        self.object["metadata"]["generation"] == self.status.observed_generation
    }

    /// The policy in force, if it can be read.
    pub fn policy(&self) -> Option<RolloutPolicy> {
        let policy = RolloutPolicy::deserialize(policy_in_force(&self.object)).ok()?;
        let block = RolloutBlock::deserialize(&self.object["spec"]).ok();
        let implied =
            block.and_then(|block| RolloutBlock { rollout_policy: policy.clone(), ..block }.with_implicit_settings());
        let written = implied.map_or(policy, |block| block.rollout_policy);
        Some(tidegate_release::in_force(&written, &self.status).policy.into_owned())
    }

    pub fn failure_limit(&self) -> Option<u32> {
        self.policy().map(|policy| policy.failure_limit())
    }

    pub fn answer(&self, verb: Verb, command: &Command) -> Option<&Acknowledgement> {
        let id = one_line(&command.id, 64);
        self.status.commands.iter().chain(&self.status.log).find(|done| done.verb == verb && done.id == id)
    }

    /// The stored commands that the controller has not acknowledged.
    pub fn unacknowledged(&self) -> Vec<Verb> {
        let stored = Command::stored(&strings(&self.object["metadata"]["annotations"])).into_iter();
        stored.filter_map(|(verb, command)| self.answer(verb, &command.ok()?).is_none().then_some(verb)).collect()
    }

    /// The Rollout `shop` with this status, which is current.
    #[cfg(test)]
    pub fn example(mut status: Value) -> Snapshot {
        status["observedGeneration"] = 1.into();
        let spec = serde_json::json!({"rolloutPolicy": {"trafficAnalysis": {"checkFailedTimes": 2}}});
        let metadata = serde_json::json!({"name": "shop", "namespace": "prod", "generation": 1});
        Snapshot::read(serde_json::json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }
}
