//! Handing a workload back.

use std::time::Duration;

use crate::{common::*, member::*};

async fn until_left(stage: &Stage, cluster: &str) -> Result<Value> {
    stage.until_status(&format!("{cluster} to leave"), |status| cluster_status(status, cluster).is_null()).await
}

/// Checks that the primary alone runs, and that the template is still parked.
pub async fn expect_primary_kept(stage: &Stage, member: &Cluster) -> Result<()> {
    let deployments = member.list("Deployment", &stage.namespace, "").await?;
    let sizes: Vec<_> = deployments.iter().map(|one| (name(one), number(&one["spec"]["replicas"]))).collect();
    assert_eq!(sizes, [("shop", 0), ("shop-primary", 2)]);
    ensure!(deployments[0]["spec"].to_string().contains("tidegate.dev/parked"), "the template has lost its gate");
    Ok(())
}

#[tokio::test]
async fn each_way_of_removal_hands_an_idle_slow_starter_back_as_it_was() -> Result<()> {
    let stage = stage("remove-idle", &["eu-1", "us-1", "ap-1"]).await?;
    let settings = object("v1", "ConfigMap", "settings", json!({"data": {"LAB_START_SECONDS": "2"}}));
    let sources = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "db"}}]);
    let secret = object("v1", "Secret", "db", json!({"stringData": {"A": "1"}}));
    let traffic = serving(&stage, &[settings, secret, deployment(V1, json!({"envFrom": sources})), service()]).await?;
    let specs = async || {
        let mut specs = Vec::new();
        for member in &stage.members {
            for kind in ["Deployment", "Service"] {
                specs.push(member.get(kind, &stage.namespace, "shop").await?["spec"].take());
            }
        }
        anyhow::Ok(specs)
    };
    let before = specs().await?;
    let _controller = adopt(&stage, json!({})).await?;

    // As `kubectl delete -f` does it, the credentials go at the same time.
    stage.hub().delete("AttachedCluster", &stage.namespace, "ap-1").await?;
    stage.hub().delete("Secret", &stage.namespace, "ap-1").await?;
    let mut narrowed = application(json!({}));
    narrowed["spec"]["syncPolicies"][0]["destination"]["clusterSelector"] = json!({"matchLabels": {"site": "eu-1"}});
    stage.until_gone(stage.hub(), "AttachedCluster", "ap-1").await?;
    expect_handed_back(&stage, stage.members[2], V1).await?;

    stage.apply(stage.hub(), &[narrowed.clone()]).await?;
    until_left(&stage, "us-1").await?;
    expect_handed_back(&stage, stage.members[1], V1).await?;
    expect_primary_kept(&stage, stage.members[0]).await?;

    let policy = &mut narrowed["spec"]["syncPolicies"][0];
    *policy = merged(policy.take(), json!({"rollout": null}));
    stage.apply(stage.hub(), &[narrowed]).await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    expect_handed_back(&stage, stage.members[0], V1).await?;
    assert_eq!(specs().await?, before);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn removal_in_mid_release_never_wakes_the_unjudged_template_and_a_lost_member_can_be_abandoned() -> Result<()> {
    let (stage, _controller, traffic) = adopted("remove-open", &["eu-1", "us-1", "ap-1"], endless_bake()).await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;

    stage.set_fleet(&["eu-1", "ap-1"]).await?;
    stage.hub().delete("AttachedCluster", &stage.namespace, "ap-1").await?;
    until_left(&stage, "us-1").await?;
    stage.until_gone(stage.hub(), "AttachedCluster", "ap-1").await?;
    assert_eq!(until_baking(&stage, 1).await?["weight"], 50);
    remove(&stage).await?;
    traffic.expect_only(V1).await?;
    for member in &stage.members {
        expect_primary_kept(&stage, member).await?;
        eventually("a warning", PATIENCE, || async {
            let events = stage.hub().list("Event", &stage.namespace, "").await?;
            let warns = |it: &Value| it["reason"] == "PrimaryKept" && text(&it["message"]).contains(member.name());
            ensure!(events.iter().any(warns), "{events:#?}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(traffic.all().filter(|one| one.role != "canary").to_image(V2), 0);

    // With the serving revision back in the template, a removal completes.
    stage.set_image(V1).await?;
    stage.attach(stage.members[2]).await?;
    let link = stage.link(stage.members[2]).await?;
    stage.set_fleet(&["eu-1", "us-1", "ap-1"]).await?;
    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    stage.until_phase(0, "Ready").await?;
    link.set(LinkMode::Refuse).await?;
    a_member_that_is_gone_for_good_is_named_and_can_be_abandoned(&stage).await?;
    traffic.expect_no_loss(None)
}

/// Removes the Application while ap-1 can't be reached.
async fn a_member_that_is_gone_for_good_is_named_and_can_be_abandoned(stage: &Stage) -> Result<()> {
    until_condition(stage, "Unreachable", &["ap-1"]).await?;
    stage.hub().delete("Application", &stage.namespace, "shop").await?;
    until_left(stage, "eu-1").await?;
    let status = until_left(stage, "us-1").await?;
    expect_words(text(&status["message"]), &["tidegate abandon", "ap-1"])?;
    for member in &stage.members[..2] {
        expect_handed_back(stage, member, V1).await?;
    }
    stage.tidegate(&["abandon", "shop", "--cluster", "ap-1"]).await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    stage.until_gone(stage.hub(), "Application", "shop").await?;
    expect_primary_kept(stage, stage.members[2]).await
}

#[tokio::test]
async fn the_primary_goes_on_serving_without_revert_on_deletion_and_when_its_deployment_is_deleted() -> Result<()> {
    let (stage, _controller, traffic) = adopted("remove-keep", &["eu-1"], json!({"revertOnDeletion": false})).await?;
    remove(&stage).await?;
    expect_primary_kept(&stage, stage.members[0]).await?;
    assert_eq!(replace_a_pod(&stage, "shop").await?.image, V1);
    traffic.expect_only(V1).await?;

    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    stage.until_phase(0, "Ready").await?;
    a_deleted_deployment_leaves_the_primary_serving_and_does_not_block_removal(&stage, &traffic).await
}

async fn a_deleted_deployment_leaves_the_primary_serving_and_does_not_block_removal(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    let delete = async || {
        stage.members[0].delete("Deployment", &stage.namespace, "shop").await?;
        until_condition(stage, "WorkloadMissing", &["Deployment remove-keep/shop", "goes on serving"]).await?;
        traffic.expect_only(V1).await
    };
    delete().await?;

    // Made anew it has no gate, but the Service leaves its pods out.
    misbehave(stage, "eu-1", V1, Behaviour::new().start_delay(Duration::from_secs(1)));
    stage.apply_to_members(&[deployment(V1, json!({}))]).await?;
    until_repaired(stage).await?;
    until_condition(stage, "Ready", &[]).await?;
    assert_eq!(stage.status().await?["release"], Value::Null);

    delete().await?;
    traffic.expect_no_loss(None)?;
    remove(stage).await?;
    expect_no_trace(stage, stage.members[0]).await
}
