//! Taking over a workload that is serving.

use std::time::Duration;

use crate::{common::*, member::*};

fn concurrent(policy: Value) -> [Value; 1] {
    [application_with(json!({"allowConcurrent": true, "rolloutPolicy": policy}))]
}

#[tokio::test]
async fn adoption_waits_for_consent_room_and_its_service_loses_no_request_and_clones_every_field() -> Result<()> {
    // Pod-level resources are among the newest fields that the lab's API servers keep.
    let spread = json!({
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "shop"}},
    });
    let pod = json!({
        "resources": {"limits": {"cpu": "1"}},
        "hostUsers": false,
        "topologySpreadConstraints": [spread],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "orders"}}],
    });
    let spec = json!({"strategy": {"type": "Recreate"}, "template": {"spec": pod}});
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = object("v1", "PersistentVolumeClaim", "orders", json!({"spec": storage}));
    let objects = [claim, merged(deployment(V1, json!({})), json!({"spec": spec})), service()];
    let mut stage = stage("adoption", &["eu-1"]).await?;
    let traffic = serving(&stage, &objects).await?;
    let link = stage.link(stage.members[0]).await?;
    // The controller has to raise this limit.
    stage.open_files = Some(20);
    let controller = stage.controller(&[]).await?;

    expect_a_workload_that_cannot_run_twice_to_be_refused(&stage).await?;
    expect_a_clone_without_room_to_hold_adoption(&stage).await?;
    expect_a_slow_starter_to_serve_while_its_service_cannot_be_updated(&stage, &link, &traffic).await?;
    let open = std::fs::read_dir(format!("/proc/{}/fd", controller.process.id()))?.count();
    ensure!(open > 20, "it has {open} open, so the limit was no obstacle");

    let template = live(&stage, "Deployment", "shop").await?["spec"]["template"].take();
    assert_eq!(template["spec"]["resources"], pod["resources"]);
    let labels = json!({ROLE: "primary", "tidegate.dev/clone-of": "shop"});
    let cloned = merged(template, json!({"metadata": {"labels": labels}, "spec": {"schedulingGates": null}}));
    assert_eq!(live(&stage, "Deployment", "shop-primary").await?["spec"]["template"], cloned);
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

async fn expect_a_workload_that_cannot_run_twice_to_be_refused(stage: &Stage) -> Result<()> {
    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    until_condition(stage, "Stalled", &["Deployment adoption/shop", "Recreate", "allowConcurrent"]).await?;
    patch(stage, "Deployment", "shop", json!({"spec": {"strategy": {"type": "RollingUpdate"}}})).await?;
    until_condition(stage, "Stalled", &["ReadWriteOnce claim orders", "allowConcurrent"]).await?;
    expect_no_trace(stage, stage.members[0]).await
}

/// The user says that it can run twice, but there is no room. Giving up leaves nothing behind.
async fn expect_a_clone_without_room_to_hold_adoption(stage: &Stage) -> Result<()> {
    misbehave(stage, "eu-1", V1, Behaviour::new().unschedulable(true));
    stage.apply(stage.hub(), &concurrent(json!({"rolloutTimeoutSeconds": 1}))).await?;
    until_condition(stage, "NoRoomToRunTwice", &["shop-primary", "Insufficient cpu"]).await?;
    until_size(stage, "shop-primary", 0).await?;
    let edits = writes(stage, stage.members[0]).await?;
    ensure!(edits.iter().all(|write| write.name != "shop"), "the user's objects were edited: {edits:#?}");

    remove(stage).await?;
    expect_handed_back(stage, stage.members[0], V1).await?;
    stage.members[0].clear_behaviour(&stage.namespace);
    Ok(())
}

/// It is adopted once the Service can be updated again.
async fn expect_a_slow_starter_to_serve_while_its_service_cannot_be_updated(
    stage: &Stage,
    link: &Link,
    traffic: &Traffic,
) -> Result<()> {
    misbehave(stage, "eu-1", V1, Behaviour::new().start_delay(Duration::from_secs(3)));
    link.fail("PATCH", "/services/shop?", 500, None);
    stage.apply(stage.hub(), &concurrent(json!({}))).await?;
    until_condition(stage, "WriteFailed", &["Service adoption/shop"]).await?;
    outlast_the_quiet_period(traffic).await?;
    assert_eq!(live(stage, "Deployment", "shop").await?["status"]["availableReplicas"], 2);
    assert_eq!(stage.status().await?["phase"], "Initializing");

    link.clear_faults();
    stage.until_phase(0, "Ready").await?;
    until_repaired(stage).await?;
    let sample = traffic.sample().await?;
    assert_eq!(sample.filter(|one| one.role == "primary").total(), sample.total());
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_joins_in_mid_release_with_the_image_on_trial_is_adopted_only_once_it_has_passed() -> Result<()>
{
    let (stage, _controller, traffic) = adopted("adopt-joiner", &["eu-1"], endless_bake()).await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;

    let joiner = stage.lab.cluster("us-1");
    stage.attach(joiner).await?;
    stage.apply(joiner, &workload(V2)).await?;
    let target = Target::new(&stage.namespace, "shop", 8080);
    until_served(joiner, &target).await?;
    let joiners_traffic = stage.traffic_to(&[joiner], target)?;
    stage.set_fleet(&["eu-1", "us-1"]).await?;
    until_condition(&stage, "UnvettedRevision", &["us-1", V2]).await?;
    ensure!(joiner.find("Deployment", &stage.namespace, "shop-primary").await?.is_none(), "adopted unvetted");
    abort(&stage, 1).await?;
    outlast_the_quiet_period(&traffic).await?;
    until_condition(&stage, "UnvettedRevision", &["us-1", V2]).await?;
    ensure!(joiner.find("Deployment", &stage.namespace, "shop-primary").await?.is_none(), "adopted though rejected");

    stage.tidegate(&["retry", "shop"]).await?;
    until_baking(&stage, 2).await?;
    promote(&stage, 2).await?;
    let status = until_condition(&stage, "Ready", &[]).await?;
    assert_eq!(cluster_status(&status, "us-1")["images"], json!([V2]));
    assert_eq!(status["release"]["number"], 2);
    joiners_traffic.expect_only(V2).await?;
    joiners_traffic.expect_no_loss(None)?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_service_that_also_selects_another_workload_is_refused() -> Result<()> {
    let stage = stage("adopt-shared", &["eu-1"]).await?;
    // The two are told apart by an expression alone.
    let track = |name: &str, track: &str, image: &str| {
        let expressions = json!([{"key": "track", "operator": "In", "values": [track]}]);
        let spec = json!({"selector": {"matchExpressions": expressions}, "template": {"metadata": {"labels": {"track": track}}}});
        merged(deployment(image, json!({})), json!({"metadata": {"name": name}, "spec": spec}))
    };
    let objects = [track("shop", "main", V1), track("shop-legacy", "legacy", "legacy:v1"), service()];
    let traffic = serving(&stage, &objects).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[application(json!({}))]).await?;

    let status = stage.until_status("a verdict", |it| it["phase"] == "Ready" || !condition(it, "Stalled").is_null());
    let status = status.await?;
    ensure!(text(&condition(&status, "ServiceShared")["message"]).contains("shop-legacy"), "{status:#}");
    ensure!(traffic.sample().await?.to_image("legacy:v1") > 0, "the other workload was cut off");
    traffic.expect_no_loss(None)
}
