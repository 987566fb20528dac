//! Steering a release by hand, and looking at what it does to the objects in a member.

use crate::common::*;

pub const ROLE: &str = "tidegate.dev/role";

/// The kinds that tidegate creates or edits in a member.
const KINDS: [&str; 12] = [
    "ConfigMap",
    "ControllerRevision",
    "DaemonSet",
    "Deployment",
    "DestinationRule",
    "HorizontalPodAutoscaler",
    "PodDisruptionBudget",
    "ReplicaSet",
    "ScaledObject",
    "Secret",
    "Service",
    "VirtualService",
];

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

pub fn virtual_service(name: &str, spec: Value) -> Value {
    object("networking.istio.io/v1", "VirtualService", name, json!({"spec": spec}))
}

pub fn destination_rule(name: &str, spec: Value) -> Value {
    object("networking.istio.io/v1", "DestinationRule", name, json!({"spec": spec}))
}

pub fn autoscaler(min: u32) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": 60});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "busy-hours", json!({"spec": spec}))
}

/// Like `application`, with `patch` applied to the whole `rollout` block.
pub fn application_with(patch: Value) -> Value {
    let mut application = application(json!({}));
    application["spec"]["syncPolicies"][0]["rollout"] = merged(block(json!({})), patch);
    application
}

/// `objects`, adopted in `eu-1` under steady requests. `patch` is for the `rollout` block.
pub async fn adopted_with(namespace: &str, objects: &[Value], patch: Value) -> Result<(Stage, Controller, Traffic)> {
    let stage = stage(namespace, &["eu-1"]).await?;
    let traffic = serving(&stage, objects).await?;
    let controller = adopt_with(&stage, application_with(patch)).await?;
    Ok((stage, controller, traffic))
}

pub async fn promote(stage: &Stage, release: u64) -> Result<Value> {
    stage.tidegate(&["promote", "shop"]).await?;
    stage.until_phase(release, "Succeeded").await
}

pub async fn abort(stage: &Stage, release: u64) -> Result<Value> {
    stage.tidegate(&["abort", "shop"]).await?;
    stage.until_phase(release, "RolledBack").await
}

pub async fn remove_rollout(stage: &Stage) -> Result<()> {
    stage.hub().delete("Rollout", &stage.namespace, "shop").await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await
}

/// Deletes the Application, and waits for its finalizers.
pub async fn remove(stage: &Stage) -> Result<()> {
    stage.hub().delete("Application", &stage.namespace, "shop").await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    stage.until_gone(stage.hub(), "Application", "shop").await
}

/// Waits for a condition whose message has all of `words`.
pub async fn until_condition(stage: &Stage, kind: &str, words: &[&str]) -> Result<Value> {
    let says = |status: &Value| {
        let message = condition(status, kind)["message"].as_str();
        message.is_some_and(|message| words.iter().all(|word| message.contains(word)))
    };
    stage.until_status(&format!("the condition {kind}, saying {words:?}"), says).await
}

/// An object in the first member.
pub async fn live(stage: &Stage, kind: &str, name: &str) -> Result<Value> {
    stage.members[0].get(kind, &stage.namespace, name).await
}

pub async fn patch(stage: &Stage, kind: &str, name: &str, patch: Value) -> Result<Value> {
    stage.members[0].patch(kind, &stage.namespace, name, patch).await
}

/// Waits until a Deployment in the first member has exactly `size` pods, all ready and of its current template.
pub async fn until_size(stage: &Stage, name: &str, size: u64) -> Result<Value> {
    let has_them = |live: &Value| {
        let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|field| number(&live["status"][field]));
        live["spec"]["replicas"] == size
            && live["status"]["observedGeneration"] == live["metadata"]["generation"]
            && counts == [size; 3]
    };
    stage.until(stage.members[0], "Deployment", name, &format!("{size} ready pods"), has_them).await
}

/// Waits until the template in the first member is parked and its Service selects the primary.
pub async fn until_repaired(stage: &Stage) -> Result<()> {
    let selects = |service: &Value| service["spec"]["selector"][ROLE] == "primary";
    stage.until(stage.members[0], "Service", "shop", "the primary to be selected", selects).await?;
    until_size(stage, "shop", 0).await.map(drop)
}

/// Deletes one of the primary's pods, and returns a request that its replacement has served.
pub async fn replace_a_pod(stage: &Stage, app: &str) -> Result<Sample> {
    let member = stage.members[0];
    let pods = member.list("Pod", &stage.namespace, &format!("app={app},{ROLE}=primary")).await?;
    let running = pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    member.delete("Pod", &stage.namespace, running.map_or("", name)).await?;
    let target = Target::new(&stage.namespace, app, 8080).plain();
    eventually("a new pod to serve", PATIENCE, || async {
        let sample = member.request(&target).await?;
        ensure!(sample.is_served() && pods.iter().all(|pod| name(pod) != sample.pod), "{sample:?}");
        Ok(sample)
    })
    .await
}

/// The controller's writes to `member` so far.
pub async fn writes(stage: &Stage, member: &Cluster) -> Result<Vec<AuditEntry>> {
    Ok(member.audit().await?.service_account(&stage.namespace, "tidegate").writes().entries)
}

/// Lets more requests pass than the quiet period after which a change would open a release.
pub async fn outlast_the_quiet_period(traffic: &Traffic) -> Result<()> {
    for _ in 0..4 {
        traffic.sample().await?;
    }
    Ok(())
}

/// Checks that no object in the namespace is tidegate's, or has its labels, annotations, gate or field manager.
pub async fn expect_no_trace(stage: &Stage, member: &Cluster) -> Result<()> {
    for kind in KINDS {
        for object in member.list(kind, &stage.namespace, "").await? {
            // Kubernetes copies a Deployment's annotations to its ReplicaSet, and never removes them there.
            let checked = if kind == "ReplicaSet" { &object["spec"] } else { &object };
            ensure!(!checked.to_string().contains("tidegate"), "{} still has {object:#}", member.name());
        }
    }
    Ok(())
}

/// Checks that the user's own Deployment serves `image` again, and that nothing else is left.
pub async fn expect_handed_back(stage: &Stage, member: &Cluster, image: &str) -> Result<()> {
    expect_no_trace(stage, member).await?;
    let sample = member.load(Target::new(&stage.namespace, "shop", 8080), 40)?.next(40, PATIENCE).await?;
    let own = sample.filter(|one| one.is_served() && one.image == image && one.role.is_empty());
    ensure!(own.total() == sample.total(), "not all served by the user's own {image}: {sample}");
    Ok(())
}
