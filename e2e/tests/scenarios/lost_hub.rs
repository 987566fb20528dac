//! The hub is out of reach, or comes back from a backup that has no status or an older one.

use jiff::Timestamp;

use crate::{common::*, drill::*};

#[tokio::test]
async fn without_the_hub_weights_stay_and_members_are_repaired_and_an_older_status_later_moves_nothing() -> Result<()> {
    let stage = stage("hub-down", &["ap-1"]).await?;
    let (member, traffic) = (stage.members[0], serving(&stage, &workload(V1)).await?);
    let link = stage.hub().link()?;
    let controller = stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    stage.apply(stage.hub(), &[application(merged(manual_steps(&[20, 50]), alerting()))]).await?;
    stage.until_phase(0, "Ready").await?;
    let weights = Weights::watch(&stage, "ap-1").await?;
    stage.set_image(V2).await?;
    until_step(&stage, 1, 20).await?;

    link.set(LinkMode::Refuse).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let probe = async |path| anyhow::Ok(client.get(format!("{}/{path}", controller.url)).send().await?.status());
    eventually("/readyz to fail", PATIENCE, || async {
        ensure!(probe("readyz").await? == 503, "it is ready");
        Ok(())
    })
    .await?;
    assert_eq!(probe("healthz").await?, 200);
    // Alertmanager tries again after a 5xx.
    assert_eq!(send_alert(&controller).await?, 503);
    stage.apply(member, &workload(V2)).await?;
    stage.until(member, "Deployment", "shop", "it to be parked again", |live| live["spec"]["replicas"] == 0).await?;
    until_served_by(&traffic, "ap-1", "canary", V2).await?;
    weights.expect(&[0, 20]).await?;

    link.set(LinkMode::Pass).await?;
    // It is refused until the controller can read the Fleet again.
    eventually("promote to be taken", PATIENCE, || give(&stage, "promote", &[])).await?;
    let backup = until_step(&stage, 1, 50).await?;
    give(&stage, "promote", &[]).await?;
    stage.until_phase(1, "Succeeded").await?;
    weights.expect(&[0, 20, 50, 0]).await?;
    traffic.expect_only(V2).await?;

    let restored = Mark::now();
    let _controller = restore_status(&stage, controller, backup).await?;
    let has_learned = |status: &Value| status["phase"] == "Ready" && cluster_status(status, "ap-1")["images"][0] == V2;
    stage.until_status("the member's record", has_learned).await?;
    traffic.expect_only(V2).await?;
    assert_eq!(traffic.since(restored).to_image(V1), 0);
    weights.expect(&[0, 20, 50, 0]).await?;
    traffic.expect_no_loss(None)
}

/// Gives the Rollout the status of a backup, once the member has recorded the release that has since succeeded.
async fn restore_status(stage: &Stage, controller: Controller, backup: Value) -> Result<Controller> {
    let is_recorded = |primary: &Value| {
        let record = &primary["metadata"]["annotations"];
        record["tidegate.dev/baseline"] == record["tidegate.dev/revision"]
    };
    stage.until(stage.members[0], "Deployment", "shop-primary", "the new baseline", is_recorded).await?;
    drop(controller);
    let patch = json!([{"op": "replace", "path": "/status", "value": backup}]).to_string();
    let target = ["-n", &stage.namespace, "patch", "rollout/shop", "--subresource=status", "--type=json"];
    stage.hub().kubectl(&[&target[..], &["-p", &patch]].concat()).await?;
    stage.controller(&[]).await
}

/// Leaves the hub as a backup of its manifests would: the Rollout is made anew, with another uid and no status.
async fn restore(stage: &Stage, controller: Controller) -> Result<Controller> {
    drop(controller);
    stage.hub().patch("Rollout", &stage.namespace, "shop", json!({"metadata": {"finalizers": null}})).await?;
    stage.hub().delete("Rollout", &stage.namespace, "shop").await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    stage.controller(&[]).await
}

#[tokio::test]
async fn a_restored_hub_takes_the_clones_back_remembers_a_rejection_and_judges_an_open_release_again() -> Result<()> {
    let (stage, controller, traffic) = adopted("restore", &["ap-1"], merged(steps(&[20, 50]), endless_bake())).await?;
    let (member, weights) = (stage.members[0], Weights::watch(&stage, "ap-1").await?);

    // No check would catch this one: a person aborts it.
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    give(&stage, "abort", &[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    let (restored, restored_at) = (Mark::now(), Timestamp::now());
    let controller = restore(&stage, controller).await?;
    stage.until_status("the clones to be adopted", |status| cluster_status(status, "ap-1")["settled"] == true).await?;
    requests_in(&traffic, "ap-1", 6).await?;
    let status = stage.status().await?;
    ensure!(cluster_status(&status, "ap-1")["rejected"].is_string(), "the rejection is forgotten: {status:#}");
    expect_no_canary(&stage, "ap-1").await?;

    stage.set_image(V3).await?;
    until_served_by(&traffic, "ap-1", "canary", V3).await?;
    stage.until_status("the next change to bake", |status| status["release"]["stage"] == "Bake").await?;
    let _controller = restore(&stage, controller).await?;
    until_baking(&stage, 1).await?;
    weights.expect(&[0, 20, 50, 0, 20, 50, 0, 20, 50]).await?;
    assert_eq!(traffic.all().filter(|one| one.role == "primary").to_image(V3), 0);
    give(&stage, "promote", &[]).await?;
    stage.until_phase(1, "Succeeded").await?;
    let deletes = member.audit().await?.namespace("restore").verb("delete").since(restored_at);
    assert!(deletes.entries.iter().all(|delete| delete.name != "shop-primary"), "{deletes:?}");
    traffic.expect_only(V3).await?;
    assert_eq!(traffic.since(restored).to_image(V2), 0);
    traffic.expect_no_loss(None)
}
