//! Reads Argo's Rollout, and the ReplicaSet of its stable revision.

use std::fmt::Display;

use serde_json::{Value, json};

use super::{HASH, ROLLOUT};
use crate::context::{CacheResult, ClusterContext};
use tidegate_api::{
    Labels, Message, Note, Reason,
    object::{
        Kind, Object, Shared,
        json::{at, count, fields, items, set, text},
    },
};

/// The annotation on a ReplicaSet that lists what `stableMetadata` or `activeMetadata` has added to its pods.
const ADDED_METADATA: &str = "rollout.argoproj.io/ephemeral-metadata";

/// The Rollout that has the workload's name, or that refers to it. Argo no longer acts on one that is being deleted.
pub fn claiming(ctx: &ClusterContext) -> CacheResult<Option<Shared>> {
    // A cluster without Argo is not asked for Rollouts at all.
    if !ctx.reader.exists(Kind::Crd, "", &ROLLOUT.crd_name())? {
        return Ok(None);
    }
    let claims = |argo: &Shared| {
        let reference = &argo["spec"]["workloadRef"];
        let is_for_workload = match reference.is_object() {
            true => reference["kind"] == ctx.kind().name() && reference["name"] == ctx.workload(),
            false => argo.name() == ctx.workload(),
        };
        is_for_workload && argo.namespace() == ctx.namespace && !argo.is_deleting()
    };
    let Some(found) = ctx.reader.mentioning(ROLLOUT, ctx.workload())?.into_iter().find(claims) else { return Ok(None) };
    // Only a read by name subscribes to changes of the status.
    Ok(ctx.get(ROLLOUT, found.name())?.filter(claims))
}

pub fn size(argo: &Object) -> u32 {
    argo.as_workload().replicas()
}

pub fn has_pods(argo: &Object) -> bool {
    argo.as_workload().existing_replicas() > 0
}

pub fn has_all_pods(argo: &Object) -> bool {
    has_pods(argo) && argo.as_workload().available_replicas() >= size(argo)
}

/// Whether all of Argo's pods are of its stable revision. That is also so some time after an abort.
pub fn is_idle(argo: &Object) -> bool {
    let status = &argo["status"];
    let (stable, updated) = (text(&status["stableRS"]), count(&status["updatedReplicas"]));
    match status["currentPodHash"] == stable {
        true => !stable.is_empty() && updated == count(&status["replicas"]),
        false => !stable.is_empty() && status["abort"] == true && updated == 0,
    }
}

pub fn stable_replica_set(ctx: &ClusterContext, argo: &Object) -> CacheResult<Option<Shared>> {
    let labels = Labels::from([(HASH.into(), text(&argo["status"]["stableRS"]).into())]);
    let is_owned = |one: &Shared| items(&one["metadata"]["ownerReferences"]).iter().any(|by| by["uid"] == argo.uid());
    Ok(ctx.reader.list(Kind::ReplicaSet, ctx.namespace, &labels)?.into_iter().find(is_owned))
}

/// The `labels` and `annotations` that Argo has given the pods of `replica_set` for being stable.
pub fn added_metadata(replica_set: &Object) -> Value {
    replica_set.annotation(ADDED_METADATA).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The pod template of `replica_set` as the user wrote it. `own` is the user's current pod template.
pub fn baseline(replica_set: &Object, own: &Value) -> Value {
    let (mut pod, added) = (replica_set.as_workload().pod_template().clone(), added_metadata(replica_set));
    remove(&mut pod, &["metadata", "labels", HASH]);
    for part in ["labels", "annotations"] {
        for (key, _) in fields(&added[part]).filter(|(key, value)| own["metadata"][part][*key] != **value) {
            remove(&mut pod, &["metadata", part, key]);
        }
    }
    // Argo's `antiAffinity` adds a rule against the hash of the revision before.
    for rules in ["requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"] {
        let path = ["spec", "affinity", "podAntiAffinity", rules];
        let all = items(at(&pod, &path)).to_vec();
        let kept = Vec::from_iter(all.iter().filter(|rule| !is_against_a_revision(rule)));
        if kept.is_empty() && !all.is_empty() {
            remove(&mut pod, &path);
        } else if kept.len() < all.len() {
            set(&mut pod, &path, json!(kept));
        }
    }
    pod
}

fn is_against_a_revision(rule: &Value) -> bool {
    let term = rule.get("podAffinityTerm").unwrap_or(rule);
    items(&term["labelSelector"]["matchExpressions"]).iter().any(|one| one["key"] == HASH)
}

/// Removes the entry at `path`, and each map that this leaves empty.
fn remove(value: &mut Value, path: &[&str]) {
    set(value, path, Value::Null);
    for depth in (2..path.len()).rev() {
        if *at(value, &path[..depth]) == json!({}) {
            set(value, &path[..depth], Value::Null);
        }
    }
}

/// The names of the Services that Argo points at its revisions.
pub fn services(argo: &Object) -> Vec<String> {
    let (canary, blue_green) = (&argo["spec"]["strategy"]["canary"], &argo["spec"]["strategy"]["blueGreen"]);
    let named = [
        &canary["stableService"],
        &canary["canaryService"],
        &canary["pingPong"]["pingService"],
        &canary["pingPong"]["pongService"],
        &blue_green["activeService"],
        &blue_green["previewService"],
    ];
    named.into_iter().map(text).filter(|name| !name.is_empty()).map(String::from).collect()
}

/// The names of the canary Ingresses that Argo makes for NGINX.
pub fn canary_ingresses(argo: &Object) -> Vec<String> {
    let nginx = &argo["spec"]["strategy"]["canary"]["trafficRouting"]["nginx"];
    let stable = items(&nginx["stableIngresses"]).iter().chain([&nginx["stableIngress"]]).filter_map(Value::as_str);
    stable.map(|ingress| format!("{}-{ingress}-canary", argo.name())).collect()
}

/// The problem for as long as `argo` exists. `state` continues a sentence about it.
pub fn hold(argo: &Object, state: &str, remedy: impl Display) -> Note {
    let problem = format!("Argo's Rollout {}/{} {state}", argo.namespace(), argo.name());
    Note::new(Reason::ClaimedByArgoRollouts, Message::new(problem, remedy))
}

/// How kubectl names `argo`. On a hub, plain `rollout` could mean tidegate's kind.
pub fn reference(argo: &Object) -> String {
    format!("{} {} -n {}", ROLLOUT.crd_name(), argo.name(), argo.namespace())
}
