//! Autoscalers and sizes. The lab has no metrics API and no KEDA, so the tests play the autoscaler where they need one.

use std::time::Duration;

use crate::{common::*, member::*};

const HPA: &str = "HorizontalPodAutoscaler";

async fn scale_primary(stage: &Stage, size: u64) -> Result<Value> {
    patch(stage, "Deployment", "shop-primary/scale", json!({"spec": {"replicas": size}})).await
}

fn at_primary(spec: &Value) -> Value {
    merged(spec.clone(), json!({"scaleTargetRef": {"name": "shop-primary"}}))
}

async fn until_spec(stage: &Stage, kind: &str, name: &str, spec: &Value) -> Result<Value> {
    stage.until(stage.members[0], kind, name, &format!("the spec {spec}"), |live| live["spec"] == *spec).await
}

#[tokio::test]
async fn an_hpa_drives_the_primary_which_keeps_its_size_while_the_canary_is_sized_for_each_step() -> Result<()> {
    let stage = stage("scale-hpa", &["eu-1"]).await?;
    let traffic = serving(&stage, &[deployment(V1, json!({})), service(), autoscaler(2)]).await?;
    let written = live(&stage, HPA, "busy-hours").await?["spec"].take();
    let steps = json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [25, 75]}}});
    let _controller = adopt(&stage, merged(endless_bake(), steps)).await?;
    until_spec(&stage, HPA, "busy-hours", &at_primary(&written)).await?;

    // The real HPA controller does this, which it would not if it found its selector ambiguous.
    stage.apply_to_members(&[autoscaler(4)]).await?;
    let written = merged(written, json!({"minReplicas": 4}));
    until_size(&stage, "shop-primary", 4).await?;
    scale_primary(&stage, 8).await?;
    until_size(&stage, "shop-primary", 8).await?;

    misbehave(&stage, "eu-1", V2, Behaviour::new().start_delay(Duration::from_secs(2)));
    stage.set_image(V2).await?;
    for (weight, pods) in [(25, 2), (75, 6)] {
        let reached = |routes: &Value| number(&routes["spec"]["http"][0]["route"][1]["weight"]) >= weight;
        stage.until(stage.members[0], "VirtualService", "shop", "the next weight", reached).await?;
        let ready = number(&live(&stage, "Deployment", "shop-canary").await?["status"]["availableReplicas"]);
        ensure!(ready >= pods, "{weight}% went to {ready} pods");
    }
    until_baking(&stage, 1).await?;
    assert_eq!(live(&stage, HPA, "busy-hours").await?["spec"]["behavior"]["scaleDown"]["selectPolicy"], "Disabled");
    scale_primary(&stage, 4).await?;
    until_size(&stage, "shop-primary", 8).await?;

    abort(&stage, 1).await?;
    until_spec(&stage, HPA, "busy-hours", &at_primary(&written)).await?;
    scale_primary(&stage, 5).await?;
    stage.set_image(V1).await?;
    until_condition(&stage, "Ready", &[]).await?;
    traffic.expect_only(V1).await?;
    until_size(&stage, "shop-primary", 5).await?;

    remove(&stage).await?;
    expect_handed_back(&stage, stage.members[0], V1).await?;
    assert_eq!(live(&stage, HPA, "busy-hours").await?["spec"], written);
    until_size(&stage, "shop", 5).await?;
    traffic.expect_no_loss(None)
}

/// Applies the HPA that KEDA would keep for the ScaledObject `queue`, with this policy for scaling down.
async fn apply_kedas_hpa(stage: &Stage, policy: &str) -> Result<()> {
    let uid = live(stage, "ScaledObject", "queue").await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "queue", "uid": uid});
    let spec = at_primary(&json!({"behavior": {"scaleDown": {"selectPolicy": policy}}}));
    let hpa = merged(autoscaler(1), json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}));
    stage.apply_to_members(&[hpa]).await
}

#[tokio::test]
async fn a_scaled_object_drives_the_primary_even_when_made_anew_and_is_given_back_as_written() -> Result<()> {
    let triggers = json!([{"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}}]);
    let spec = json!({"scaleTargetRef": {"name": "shop"}, "idleReplicaCount": 0, "triggers": triggers});
    let scaler = [object("keda.sh/v1alpha1", "ScaledObject", "queue", json!({"spec": spec}))];
    let objects = [&workload(V1)[..], &scaler].concat();
    let (stage, _controller, traffic) =
        adopted_with("scale-keda", &objects, json!({"rolloutPolicy": endless_bake()})).await?;
    until_spec(&stage, "ScaledObject", "queue", &at_primary(&spec)).await?;

    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    let no_shrinking = json!({
        "minReplicaCount": 1,
        "idleReplicaCount": null,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}},
    });
    let holding = merged(at_primary(&spec), no_shrinking);
    assert_eq!(live(&stage, "ScaledObject", "queue").await?["spec"], holding);
    stage.members[0].delete("ScaledObject", &stage.namespace, "queue").await?;
    stage.apply_to_members(&scaler).await?;
    until_spec(&stage, "ScaledObject", "queue", &holding).await?;
    scale_primary(&stage, 4).await?;
    until_size(&stage, "shop-primary", 4).await?;
    let is_noted = |primary: &Value| primary["metadata"]["annotations"]["tidegate.dev/floor"] == "4";
    stage.until(stage.members[0], "Deployment", "shop-primary", "its size to be held", is_noted).await?;
    scale_primary(&stage, 2).await?;

    // KEDA copies the behavior to its own HPA but never removes a field from it, so it must be told the default by name.
    apply_kedas_hpa(&stage, "Disabled").await?;
    promote(&stage, 1).await?;
    until_size(&stage, "shop-primary", 4).await?;
    traffic.expect_only(V2).await?;
    let policy = "/spec/advanced/horizontalPodAutoscalerConfig/behavior/scaleDown/selectPolicy";
    let is_named = |live: &Value| live.pointer(policy) == Some(&json!("Max"));
    stage.until(stage.members[0], "ScaledObject", "queue", "Max", is_named).await?;
    let hpa = live(&stage, HPA, "busy-hours").await?;
    ensure!(!hpa.to_string().contains("tidegate.dev"), "KEDA's HPA was edited: {hpa:#}");
    apply_kedas_hpa(&stage, "Max").await?;
    until_spec(&stage, "ScaledObject", "queue", &at_primary(&spec)).await?;
    assert_eq!(stage.members[0].list("ScaledObject", &stage.namespace, "").await?.len(), 1);
    remove(&stage).await?;
    expect_handed_back(&stage, stage.members[0], V2).await?;
    assert_eq!(live(&stage, "ScaledObject", "queue").await?["spec"], spec);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_workload_that_always_has_a_pod_starting_still_passes_its_steps() -> Result<()> {
    let objects = [deployment(V1, json!({})), service(), autoscaler(2)];
    let steps = json!({"rolloutPolicy": {"trafficRouting": {"canaryStrategy": {"stepWeights": [25, 50]}}}});
    let (stage, _controller, traffic) = adopted_with("scale-growth", &objects, steps).await?;
    let all = Pods::in_namespace(&stage.namespace);
    stage.members[0].set_behaviour(all, Behaviour::new().start_delay(Duration::from_secs(2)));
    stage.set_image(V2).await?;

    // Two pods are starting at any time, and another is asked for as soon as one is ready.
    let size = eventually("promotion to begin", PATIENCE, || async {
        let primary = live(&stage, "Deployment", "shop-primary").await?;
        let (size, status) = (number(&primary["spec"]["replicas"]), stage.status().await?);
        if status["release"]["stage"] == "Promotion" {
            return Ok(size);
        }
        scale_primary(&stage, size.max(number(&primary["status"]["availableReplicas"]) + 2)).await?;
        anyhow::bail!("{status:#}")
    })
    .await?;
    ensure!(size > 4, "it only grew to {size}");
    stage.members[0].clear_behaviour(&stage.namespace);
    stage.until_phase(1, "Succeeded").await?;
    until_size(&stage, "shop-primary", size).await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_primary_that_keda_has_idled_gets_a_pod_to_succeed_and_a_paused_one_is_reported() -> Result<()> {
    let spec = json!({"scaleTargetRef": {"name": "shop"}, "triggers": [{"type": "cpu", "metadata": {"value": "60"}}]});
    let scaled = object("keda.sh/v1alpha1", "ScaledObject", "queue", json!({"spec": spec}));
    let policy = json!({"rolloutPolicy": {"skipTrafficAnalysis": true}});
    let (stage, _controller, _) = adopted_with("keda-idle", &[workload(V1), vec![scaled]].concat(), policy).await?;
    scale_primary(&stage, 0).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    assert_eq!(live(&stage, "Deployment", "shop-primary").await?["status"]["availableReplicas"], 1);

    let is_free = |primary: &Value| primary["metadata"]["annotations"]["tidegate.dev/floor"].is_null();
    stage.until(stage.members[0], "Deployment", "shop-primary", "its size to be let go", is_free).await?;
    let pause = json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused-replicas": "0"}}});
    patch(&stage, "ScaledObject", "queue", pause).await?;
    scale_primary(&stage, 0).await?;
    until_condition(&stage, "PrimaryStopped", &["shop-primary", "unpause"]).await?;
    stage.set_image(V3).await?;
    let status = stage.until_phase(2, "Succeeded").await?;
    assert_eq!(condition(&status, "PrimaryStopped")["status"], "True");
    assert_eq!(live(&stage, "Deployment", "shop-primary").await?["spec"]["replicas"], 0);
    Ok(())
}
