//! Pods that crash or never start: in the canary, in a promotion, and in the primary.

use crate::{common::*, drill::*};

const V4: &str = "shop:v4";

#[tokio::test]
async fn new_pods_that_crash_or_cannot_start_time_out_with_their_reason() -> Result<()> {
    let (stage, _controller, traffic) = adopted("crash-loop", &["eu-1"], json!({})).await?;
    a_canary_always_crashes(&stage, &traffic).await?;
    the_primarys_new_pods_cannot_start(&stage, &traffic).await?;
    a_canary_crashes_now_and_then(&stage, &traffic).await
}

async fn a_canary_always_crashes(stage: &Stage, traffic: &Traffic) -> Result<()> {
    misbehave(stage, "eu-1", V2, Behaviour::new().crash(Crash::Always));
    stage.set_image(V2).await?;
    until_message(stage, &["shop-canary", "CrashLoopBackOff"]).await?;
    set_policy(stage, json!({"rolloutTimeoutSeconds": 3})).await?;
    let status = stage.until_phase(1, "RolledBack").await?;
    expect_words(text(&status["message"]), &["rolloutTimeoutSeconds", "eu-1", "CrashLoopBackOff"])?;
    until_warning(stage, "RollingBack", &[V2, "eu-1", "CrashLoopBackOff"]).await?;
    expect_no_canary(stage, "eu-1").await?;
    traffic.expect_no_loss(None)
}

async fn the_primarys_new_pods_cannot_start(stage: &Stage, traffic: &Traffic) -> Result<()> {
    set_policy(stage, json!({})).await?;
    let new_primary = Pods::in_namespace(&stage.namespace).image(V3).label("tidegate.dev/role", "primary");
    stage.members[0].set_behaviour(new_primary, Behaviour::new().unschedulable(true));
    stage.set_image(V3).await?;
    until_message(stage, &["being promoted in eu-1", "Insufficient cpu"]).await?;
    until_served_by(traffic, "eu-1", "canary", V3).await?;
    until_served_by(traffic, "eu-1", "primary", V1).await?;

    set_policy(stage, json!({"rolloutTimeoutSeconds": 2})).await?;
    stage.until_phase(2, "RolledBack").await?;
    until_warning(stage, "RollingBack", &[V3, "eu-1", "shop-primary", "Insufficient cpu"]).await?;
    let primary = stage.members[0].get("Deployment", &stage.namespace, "shop-primary").await?;
    assert_eq!(primary["spec"]["template"]["spec"]["containers"][0]["image"], V1);
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

async fn a_canary_crashes_now_and_then(stage: &Stage, traffic: &Traffic) -> Result<()> {
    // Failed checks are tolerated, so that only the deadline can end this release.
    let policy =
        merged(endless_bake(), json!({"trafficAnalysis": {"checkIntervalSeconds": 4, "checkFailedTimes": 1000}}));
    set_policy(stage, policy.clone()).await?;
    stage.set_image(V4).await?;
    // A pod that is never ready for drainSeconds would get no traffic at all.
    until_served_by(traffic, "eu-1", "canary", V4).await?;
    misbehave(stage, "eu-1", V4, Behaviour::new().crash(Crash::Flap));
    until_message(stage, &["CrashLoopBackOff"]).await?;
    // This is several times as long as the pod is ever down.
    set_policy(stage, merged(policy, json!({"rolloutTimeoutSeconds": 10}))).await?;
    let status = stage.until_phase(3, "RolledBack").await?;
    // Between crashes the container runs, and then its reason is that of its last exit.
    let message = text(&status["message"]);
    let reason = if message.contains("reported Error") { "reported Error" } else { "CrashLoopBackOff" };
    expect_words(message, &["rolloutTimeoutSeconds", "eu-1", reason])?;
    until_warning(stage, "RollingBack", &[V4, "eu-1", reason]).await?;
    traffic.expect_only(V1).await?;
    // A crash loses the requests that were on their way to the canary, and none of the primary's.
    let all = traffic.all();
    assert_eq!(all.filter(|one| one.role == "primary").to_image(V4), 0);
    assert_eq!(all.filter(|one| one.flags != "UH" && one.image != V4).failed(), 0, "{all}");
    Ok(())
}

#[tokio::test]
async fn a_rollback_keeps_the_canary_until_a_crashing_primary_has_pods_and_such_a_primary_does_not_block_its_fix()
-> Result<()> {
    let (stage, _controller, traffic) = adopted("no-way-back", &["eu-1"], endless_bake()).await?;
    stage.set_image(V2).await?;
    until_stage(&stage, 1, "Bake").await?;
    traffic.expect_no_loss(None)?;
    misbehave(&stage, "eu-1", V1, Behaviour::new().crash(Crash::Always));
    let has_none = |primary: &Value| primary["status"]["availableReplicas"].is_null();
    stage.until(stage.members[0], "Deployment", "shop-primary", "no ready pod", has_none).await?;
    give(&stage, "abort", &[]).await?;
    until_message(&stage, &["rolling back in eu-1", "shop-primary", "CrashLoopBackOff"]).await?;
    requests_in(&traffic, "eu-1", 3).await?;
    until_served_by(&traffic, "eu-1", "canary", V2).await?;

    misbehave(&stage, "eu-1", V1, Behaviour::new());
    until_served_by(&traffic, "eu-1", "primary", V1).await?;
    let mended = Mark::now();
    stage.until_phase(1, "RolledBack").await?;
    traffic.expect_only(V1).await?;
    assert_eq!(traffic.since(mended).failed(), 0);

    set_policy(&stage, steps(&[20, 50])).await?;
    misbehave(&stage, "eu-1", V1, Behaviour::new().crash(Crash::Always));
    stage.until(stage.members[0], "Deployment", "shop-primary", "no ready pod", has_none).await?;
    assert_eq!(traffic.sample().await?.served(), 0);
    stage.set_image(V3).await?;
    until_served_by(&traffic, "eu-1", "primary", V3).await?;
    let fixed = Mark::now();
    stage.until_phase(2, "Succeeded").await?;
    traffic.expect_only(V3).await?;
    assert_eq!(traffic.since(fixed).failed(), 0);
    Ok(())
}
