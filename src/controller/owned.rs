//! Keeps the Rollouts and RolloutGroups that an Application or a Fleet asks for.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::supervisor::{Task, parse};
use tidegate_api::{
    APPLICATION_LABEL, Note, Reason, RolloutGroupSpec, RolloutSpec,
    object::{Kind, Object, Shared, json::items, name},
};
use tidegate_cluster::Error;
use tidegate_reconcile::{
    context::{CacheResult, ClusterReader, Purpose, Write},
    delivery::plugins::FLEET_LABEL,
};
use tidegate_release::Event;

/// Compares owners by name, because restoring the hub from a backup changes every UID.
pub fn owns(task: &Task, object: &Object) -> bool {
    let is_us = |owner: &serde_json::Value| owner["kind"] == task.kind.name() && owner["name"] == *task.name;
    object.namespace() == task.namespace && items(&object["metadata"]["ownerReferences"]).iter().any(is_us)
}

/// The objects of `kind` that the task's object owns.
pub fn list(task: &Task, kind: Kind) -> CacheResult<Vec<Shared>> {
    // Every Rollout of a Fleet has the Fleet's name in it, and only its plugins' have the label.
    let text = if task.kind == Kind::Fleet { FLEET_LABEL } else { &task.name };
    let mut found = task.reader().mentioning(kind, text)?;
    found.retain(|object| owns(task, object));
    Ok(found)
}

/// Makes the Rollout match `spec`, or says why it can't.
pub async fn ensure_rollout(
    task: &Task,
    owner: &Object,
    name: &str,
    spec: &RolloutSpec,
) -> Result<Option<Note>, Error> {
    let target = |RolloutSpec { block, .. }: &RolloutSpec| {
        (block.workload.clone(), block.service_name.clone(), block.traffic_routing_provider)
    };
    // The old workload is handed back before the new one is adopted.
    ensure(task, owner, Kind::Rollout, name, spec, |current| target(current) != target(spec)).await
}

/// Makes the owner's groups match `wanted`, and returns what is wrong with one of them.
pub async fn ensure_groups(
    task: &Task,
    owner: &Object,
    wanted: &[(String, RolloutGroupSpec)],
) -> Result<Option<Note>, Error> {
    let owned = list(task, Kind::RolloutGroup).unwrap_or_default();
    for live in owned.iter().filter(|live| wanted.iter().all(|(name, _)| name != live.name())) {
        task.write(Write::delete(Kind::RolloutGroup, live)).await?;
    }
    let mut first_fault = None;
    for (name, spec) in wanted {
        let taken = ensure(task, owner, Kind::RolloutGroup, name, spec, |_| false).await?;
        let live = task.reader().get(Kind::RolloutGroup, &task.namespace, name).ok().flatten();
        let refused = live.and_then(|live| {
            let stalled = live.condition("Stalled");
            let is_current = live["status"]["observedGeneration"] == live.generation();
            let is_refused = is_current && stalled.is_true() && stalled.reason() == Reason::InvalidGroup.as_str();
            is_refused.then(|| Note::new(Reason::InvalidGroup, stalled.message()))
        });
        let named = |note: Note| Note::new(note.reason, format!("RolloutGroup {name}: {}", note.message));
        first_fault = first_fault.or(taken.or(refused).map(named));
    }
    Ok(first_fault)
}

/// `must_replace` says whether an object with this spec has to be deleted and made again.
async fn ensure<Spec: Serialize + DeserializeOwned + PartialEq>(
    task: &Task,
    owner: &Object,
    kind: Kind,
    name: &str,
    spec: &Spec,
    must_replace: impl Fn(&Spec) -> bool,
) -> Result<Option<Note>, Error> {
    let Ok(live) = task.reader().get(kind, &task.namespace, name) else { return Ok(None) };
    let current = live.as_ref().and_then(|live| parse::<Spec>(live, "spec").ok());
    if let Some(live) = &live {
        if !owns(task, live) {
            let remedy = match task.kind {
                Kind::Fleet => "rename or delete it",
                _ => "give the entry in spec.syncPolicies another name",
            };
            return Ok(Some(Note::new(
                Reason::NameTaken,
                format!("it exists and is not this {}'s; {remedy}", task.kind),
            )));
        }
        if live.is_deleting() || current.as_ref().is_some_and(must_replace) {
            return task.write(Write::delete(kind, live)).await.map(|()| None);
        }
    }
    let mut wanted = live.as_deref().cloned().unwrap_or_else(|| Object::new(kind, &task.namespace, name));
    let label = if task.kind == Kind::Fleet { FLEET_LABEL } else { APPLICATION_LABEL };
    wanted.set(&["metadata", "labels", label], name::bounded(&task.name, "", name::LABEL));
    task.context.options.shard.copy_labels(owner, &mut wanted);
    let reference = json!({
        "apiVersion": task.kind.api_version(),
        "kind": task.kind.name(),
        "name": task.name,
        "uid": owner.uid(),
        "controller": true,
    });
    wanted.set(&["metadata", "ownerReferences"], json!([reference]));
    let is_edited = current.as_ref() != Some(spec);
    if is_edited {
        wanted.set(&["spec"], json!(spec));
    }
    task.write(Write::ensure(kind, live.as_ref(), wanted, Purpose::FollowOwner)).await?;
    let observed = match task.kind {
        Kind::Fleet => &owner["status"]["conditions"][0]["observedGeneration"],
        _ => &owner["status"]["observedGeneration"],
    };
    if let Some(live) = live.filter(|_| is_edited && *observed == owner.generation()) {
        let message = format!("an edit of this {kind}'s spec was undone; make it in {} {}", task.kind, task.name);
        task.context.events.publish(&live, &Event { warning: true, note: Note::new(Reason::EditReverted, message) });
    }
    Ok(None)
}
