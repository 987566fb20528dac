//! A stand-in for Flux's controllers, which a test moves by hand. It does what the real ones were seen to do.

use crate::common::*;

/// Flux's own, which keeps a Kustomization until what it applied is pruned.
const FINALIZER: &str = "finalizers.fluxcd.io";

/// `application(policy)`, delivered from Git.
pub fn delivered(policy: Value) -> Value {
    let mut application = application(policy);
    application["spec"]["source"] = json!({"gitRepository": {"url": "https://git.example/shop", "interval": "1m"}});
    application["spec"]["syncPolicies"][0]["kustomization"] =
        json!({"path": "./shop", "prune": true, "interval": "1m"});
    application
}

pub fn sync_name(cluster: &str) -> String {
    format!("shop-attachedcluster-{cluster}")
}

pub async fn until_made(stage: &Stage, kind: &str, name: &str) -> Result<Value> {
    stage.until(stage.hub(), kind, name, "it to be made", |_| true).await
}

pub fn ready_condition(generation: &Value, status: &str, message: &str) -> Value {
    json!({
        "type": "Ready", "status": status, "reason": "StandIn", "message": message,
        "observedGeneration": generation, "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
    })
}

/// Gives an object on the hub a `Ready` condition, and the other fields of `status`.
pub async fn report(stage: &Stage, kind: &str, name: &str, ready: &str, message: &str, status: Value) -> Result<()> {
    let generation = until_made(stage, kind, name).await?["metadata"]["generation"].take();
    let condition = ready_condition(&generation, ready, message);
    let status = merged(json!({"observedGeneration": generation, "conditions": [condition]}), status);
    stage.hub().patch(kind, &stage.namespace, &format!("{name}/status"), json!({"status": status})).await.map(drop)
}

/// Applies one revision in one member, saying so before and after.
pub async fn sync(stage: &Stage, member: &Cluster, revision: &str, objects: &[Value]) -> Result<()> {
    let name = sync_name(member.name());
    report(stage, "Kustomization", &name, "Unknown", "at work", json!({"lastAttemptedRevision": revision})).await?;
    let finalized = json!({"metadata": {"finalizers": [FINALIZER]}});
    stage.hub().patch("Kustomization", &stage.namespace, &name, finalized).await?;
    stage.apply(member, objects).await?;
    report(stage, "Kustomization", &name, "True", "applied", json!({"lastAppliedRevision": revision})).await
}

/// Waits for the member's Kustomization to be deleted, and checks that Flux would prune a workload that is the user's again.
pub async fn until_pruning(stage: &Stage, member: &Cluster) -> Result<()> {
    let (name, is_deleted) =
        (sync_name(member.name()), |live: &Value| live["metadata"]["deletionTimestamp"].is_string());
    let sync = stage.until(stage.hub(), "Kustomization", &name, "its deletion", is_deleted).await?;
    let primary = member.find("Deployment", &stage.namespace, "shop-primary").await?;
    ensure!(primary.is_none() && sync["spec"]["suspend"] != true, "{name} was deleted too early, or without pruning");
    Ok(())
}

pub async fn finish_pruning(stage: &Stage, member: &Cluster) -> Result<()> {
    let released = json!({"metadata": {"finalizers": null}});
    stage.hub().patch("Kustomization", &stage.namespace, &sync_name(member.name()), released).await.map(drop)
}

/// Waits until an Application or a Fleet has the condition `kind` for `reason`, and returns its message.
pub async fn until_reason(stage: &Stage, (owner, name): (&str, &str), kind: &str, reason: &str) -> Result<String> {
    let find = |live: &Value| {
        let is_it = |one: &&Value| one["type"] == kind && one["reason"] == reason;
        let is_current = |one: &&Value| one["observedGeneration"] == live["metadata"]["generation"];
        items(&live["status"]["conditions"])
            .iter()
            .filter(is_current)
            .find(is_it)
            .map(|one| text(&one["message"]).to_owned())
    };
    let live = stage.until(stage.hub(), owner, name, &format!("{kind}: {reason}"), |live| find(live).is_some()).await?;
    Ok(find(&live).unwrap_or_default())
}

/// Runs, on the hub, the kubectl command with which `message` ends.
pub async fn paste(stage: &Stage, message: &str) -> Result<()> {
    let (_, command) = message.split_once("kubectl ").ok_or_else(|| anyhow::anyhow!("no command in: {message}"))?;
    stage.hub().kubectl(&Vec::from_iter(command.replace('\'', "").split(' '))).await.map(drop)
}
