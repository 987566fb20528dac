//! The main job: waves, promotion and fleet-wide rollback.

use crate::{common::*, drill::Weights, probes::*};

const BAD: &str = "shop:bad";

#[tokio::test]
async fn an_abort_and_a_bad_metric_roll_back_every_cluster_and_the_fix_goes_wave_by_wave() -> Result<()> {
    let (stage, controller, traffic) = adopted("waves", &["eu-1", "us-1", "ap-1"], slow_checks()).await?;
    abort_takes_a_release_back_everywhere_without_waiting_for_a_check(&stage, &traffic).await?;
    a_bad_metric_in_the_last_cluster_rolls_back_the_promoted_ones_too(&stage, &traffic).await?;
    a_good_release_goes_wave_by_wave_and_loses_no_request(&stage, &traffic).await?;
    ensure!(!controller.process.log().contains("VersionSkew"), "one image everywhere was taken for a skew");
    Ok(())
}

async fn abort_takes_a_release_back_everywhere_without_waiting_for_a_check(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    promote_first_wave(stage, traffic).await?;
    let typed = jiff::Timestamp::now();
    let abort = stage.tidegate(&["abort", "shop", "--reason", "the cart is empty"]);
    let (rollback, _) = tokio::try_join!(Rollback::observe(stage), abort)?;
    rollback.announce("starting `tidegate abort`", typed);

    let status = until_rolled_back(stage, 1, "Aborted").await?;
    expect_words(text(&status["message"]), &["the cart is empty", "tidegate retry"])?;
    traffic.expect_only(V1).await?;
    let again = stage.run(&["abort", "shop"]).await?;
    ensure!(!again.status.success(), "there was nothing to abort");
    expect_words(&String::from_utf8_lossy(&again.stderr), &["retry"])?;
    traffic.expect_no_loss(None)
}

async fn a_bad_metric_in_the_last_cluster_rolls_back_the_promoted_ones_too(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    set_policy(stage, json!({"waves": [wave("eu-1", json!({})), {"name": "rest"}]})).await?;
    misbehave(stage, "ap-1", BAD, Behaviour::new().errors(50));
    stage.set_image(BAD).await?;
    let status = stage.until_phase(2, "RolledBack").await?;
    assert!(text(&status["message"]).contains("request-success-rate in ap-1"), "{status:#}");
    ensure!(
        traffic.in_cluster("eu-1").filter(|one| one.role == "primary").to_image(BAD) > 0,
        "eu-1 was never promoted"
    );
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(Some(BAD))
}

async fn a_good_release_goes_wave_by_wave_and_loses_no_request(stage: &Stage, traffic: &Traffic) -> Result<()> {
    let policy = json!({
        "trafficRouting": {"canaryStrategy": {"stepWeights": null, "stepWeight": 30, "maxWeight": 50, "stepWeightPromotion": 25}},
        "waves": [wave("eu-1", json!({"bakeSeconds": 2})), {"name": "rest"}],
    });
    set_policy(stage, policy).await?;
    let (weights, began) = (Weights::watch(stage, "us-1").await?, Mark::now());
    stage.set_image(V3).await?;
    stage.until_phase(3, "Succeeded").await?;
    weights.expect(&[0, 30, 50, 25, 0]).await?;
    traffic.expect_only(V3).await?;
    traffic.expect_no_loss(Some(BAD))?;
    assert_eq!(traffic.since(began).failed(), 0);

    // The first wave had passed, and its old pods had gone, before any request of the second reached a canary.
    let last_old = traffic.in_cluster("eu-1").filter(|one| one.image == V1).samples.iter().map(|one| one.at).max();
    for later in ["us-1", "ap-1"] {
        let first_new =
            traffic.in_cluster(later).filter(|one| one.image == V3).samples.into_iter().min_by_key(|one| one.at);
        ensure!(
            first_new.is_some_and(|first| first.role == "canary" && Some(first.at) > last_old),
            "{later} went early"
        );
    }
    for member in &stage.members {
        ensure!(member.find("Deployment", &stage.namespace, "shop-canary").await?.is_none(), "a canary is left");
    }
    let application =
        stage.until(stage.hub(), "Application", "shop", "Ready", |app| !condition(&app["status"], "Ready").is_null());
    let in_cluster = &application.await?["status"]["syncStatus"][0]["rolloutStatus"];
    assert_eq!(
        (text(&in_cluster["clusterName"]), text(&in_cluster["rolloutStatusInCluster"]["phase"])),
        ("eu-1", "Succeeded")
    );
    Ok(())
}
