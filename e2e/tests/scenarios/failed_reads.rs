//! An error is unknown: it neither looks like an absence nor stands in the way of a rollback.

use crate::{
    common::*,
    drill::*,
    member::{object, until_condition},
};

/// The controller is forbidden to read these.
const BINDINGS: &str = "/validatingadmissionpolicybindings";

#[tokio::test]
async fn a_failed_read_blocks_no_abort_is_not_taken_for_a_deletion_and_stalls_only_its_rollout() -> Result<()> {
    let stage = stage("proxy-404", &["ap-1"]).await?;
    let link = stage.link(stage.members[0]).await?;
    link.fail("GET", BINDINGS, 403, None);
    let traffic = serving(&stage, &workload(V1)).await?;
    let to_hub = stage.hub().link()?;
    let _controller = stage.controller_with(&to_hub.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    stage.apply(stage.hub(), &[application(endless_bake())]).await?;
    stage.until_phase(0, "Ready").await?;
    expect_abort_to_work_while_the_fleet_cannot_be_read(&stage, &to_hub, &traffic).await?;
    expect_a_404_from_a_proxy_to_delete_nothing(&stage, &link).await?;
    traffic.expect_no_loss(None)?;
    drop(traffic);
    stage.until(stage.hub(), "AttachedCluster", "ap-1", "it to be ready", |one| one["status"]["ready"] == true).await?;
    expect_a_forbidden_kind_to_stall_alone(&stage, &link).await
}

async fn expect_abort_to_work_while_the_fleet_cannot_be_read(
    stage: &Stage,
    link: &Link,
    traffic: &Traffic,
) -> Result<()> {
    stage.set_image(V2).await?;
    until_baking(stage, 1).await?;

    link.fail("GET", "/fleets", 403, None);
    link.drop_connections();
    until_condition(stage, "Stalled", &["Fleet prod", "403"]).await?;
    give(stage, "abort", &[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    traffic.expect_only(V1).await?;
    link.clear_faults();
    let is_read = |status: &Value| !text(&condition(status, "Stalled")["message"]).contains("Fleet prod");
    stage.until_status("the Fleet to be read again", is_read).await.map(drop)
}

async fn expect_a_404_from_a_proxy_to_delete_nothing(stage: &Stage, link: &Link) -> Result<()> {
    let primary = stage.members[0].get("Deployment", &stage.namespace, "shop-primary").await?;

    // Only the watches on the user's objects fail, so ours are still seen.
    link.fail("GET", "labelSelector=%21", 404, None);
    link.drop_connections();
    until_condition(stage, "Unreachable", &["404"]).await?;
    stage
        .until(stage.hub(), "AttachedCluster", "ap-1", "it to be unready", |one| one["status"]["ready"] == false)
        .await?;
    link.clear_faults();
    link.fail("GET", BINDINGS, 403, None);
    stage.set_image(V3).await?;
    until_baking(stage, 2).await?;
    give(stage, "promote", &[]).await?;
    stage.until_phase(2, "Succeeded").await?;
    let after = stage.members[0].get("Deployment", &stage.namespace, "shop-primary").await?;
    assert_eq!(after["metadata"]["uid"], primary["metadata"]["uid"]);
    Ok(())
}

/// The Rollout of a kind that the role lacks stalls alone, and the kind's watch is dropped with it.
async fn expect_a_forbidden_kind_to_stall_alone(stage: &Stage, link: &Link) -> Result<()> {
    let hub = stage.hub();
    let spec = json!({
        "destination": {"fleet": "prod"},
        "trafficRoutingProvider": "none",
        "workload": {"kind": "ValidatingAdmissionPolicyBinding", "apiVersion": "admissionregistration.k8s.io/v1", "name": "team"},
        "rolloutPolicy": {},
    });
    stage.apply(hub, &[object("tidegate.dev/v1alpha1", "Rollout", "team", json!({"spec": spec}))]).await?;
    let has_stopped =
        |live: &Value| ["Stalled", "Unreachable"].iter().any(|kind| !condition(&live["status"], kind).is_null());
    let status = stage.until(hub, "Rollout", "team", "it to stall", has_stopped).await?["status"].take();
    expect_words(text(&condition(&status, "Stalled")["message"]), &["ap-1", "403", "member-policies.yaml"])?;
    assert!(condition(&status, "Unreachable").is_null(), "{status:#}");
    assert_eq!(hub.get("AttachedCluster", &stage.namespace, "ap-1").await?["status"]["ready"], true);
    assert!(!condition(&stage.status().await?, "Ready").is_null());

    hub.delete("Rollout", &stage.namespace, "team").await?;
    stage.until_gone(hub, "Rollout", "team").await?;
    // A failing watch is tried at least as often as the cluster is probed.
    eventually("three probes with no try of the watch between them", PATIENCE, || async {
        let requests = link.requests();
        let since = requests.iter().rev().take_while(|request| !request.path.contains(BINDINGS));
        ensure!(since.filter(|request| request.path.contains("/namespaces/kube-system?")).count() >= 3, "fewer");
        Ok(())
    })
    .await
}
