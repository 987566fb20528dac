//! Pods that crash or never start: in the canary, in a promotion, and in the primary.

use crate::{common::*, drill::*};

#[tokio::test]
async fn a_canary_that_crashes_always_or_now_and_then_times_out_with_the_containers_reason() -> Result<()> {
    let (stage, _controller, traffic) = adopted("crash-loop", &["eu-1"], json!({})).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new().crash(Crash::Always));
    stage.set_image(V2).await?;
    until_message(&stage, &["shop-canary", "CrashLoopBackOff"]).await?;
    set_policy(&stage, json!({"rolloutTimeoutSeconds": 3})).await?;
    let status = stage.until_phase(1, "RolledBack").await?;
    expect_words(text(&status["message"]), &["rolloutTimeoutSeconds", "eu-1", "CrashLoopBackOff"])?;
    until_warning(&stage, "RollingBack", &[V2, "eu-1", "CrashLoopBackOff"]).await?;
    expect_no_canary(&stage, "eu-1").await?;
    traffic.expect_no_loss(None)?;

    // Failed checks are tolerated, so that only the deadline can end this release.
    let policy =
        merged(endless_bake(), json!({"trafficAnalysis": {"checkIntervalSeconds": 4, "checkFailedTimes": 1000}}));
    set_policy(&stage, policy.clone()).await?;
    stage.set_image(V3).await?;
    // A pod that is never ready for drainSeconds would get no traffic at all.
    until_served_by(&traffic, "eu-1", "canary", V3).await?;
    misbehave(&stage, "eu-1", V3, Behaviour::new().crash(Crash::Flap));
    until_message(&stage, &["CrashLoopBackOff"]).await?;
    // This is several times as long as the pod is ever down.
    set_policy(&stage, merged(policy, json!({"rolloutTimeoutSeconds": 10}))).await?;
    let status = stage.until_phase(2, "RolledBack").await?;
    // Between crashes the container runs, and then its reason is that of its last exit.
    let message = text(&status["message"]);
    let reason = if message.contains("reported Error") { "reported Error" } else { "CrashLoopBackOff" };
    expect_words(message, &["rolloutTimeoutSeconds", "eu-1", reason])?;
    until_warning(&stage, "RollingBack", &[V3, "eu-1", reason]).await?;
    traffic.expect_only(V1).await?;
    // A crash loses the requests that were on their way to the canary, and none of the primary's.
    let all = traffic.all();
    assert_eq!(all.filter(|one| one.role == "primary").to_image(V3), 0);
    assert_eq!(all.filter(|one| one.flags != "UH" && one.image != V3).failed(), 0, "{all}");
    Ok(())
}

#[tokio::test]
async fn a_primary_whose_new_pods_cannot_start_or_start_crashing_stops_later_waves_and_is_rolled_back() -> Result<()> {
    let policy = json!({"waves": [wave("eu-1", json!({})), wave("us-1", json!({"approval": true}))]});
    let (stage, _controller, traffic) = adopted("stuck-promotion", &["eu-1", "us-1"], policy.clone()).await?;
    let new_primary = Pods::in_namespace("stuck-promotion").image(V2).label("tidegate.dev/role", "primary");
    stage.lab.cluster("eu-1").set_behaviour(new_primary, Behaviour::new().unschedulable(true));
    stage.set_image(V2).await?;
    until_message(&stage, &["being promoted in eu-1", "Insufficient cpu"]).await?;
    until_served_by(&traffic, "eu-1", "canary", V2).await?;
    until_served_by(&traffic, "eu-1", "primary", V1).await?;

    set_policy(&stage, merged(policy.clone(), json!({"rolloutTimeoutSeconds": 2}))).await?;
    stage.until_phase(1, "RolledBack").await?;
    until_warning(&stage, "RollingBack", &[V2, "eu-1", "shop-primary", "Insufficient cpu"]).await?;
    let primary = stage.lab.cluster("eu-1").get("Deployment", "stuck-promotion", "shop-primary").await?;
    assert_eq!(primary["spec"]["template"]["spec"]["containers"][0]["image"], V1);
    assert_eq!(traffic.in_cluster("us-1").to_image(V2), 0);
    traffic.expect_only(V1).await?;

    set_policy(&stage, policy.clone()).await?;
    stage.set_image(V3).await?;
    until_hold(&stage, 2, "Approval", "us-1").await?;
    traffic.expect_no_loss(None)?;
    misbehave(&stage, "eu-1", V3, Behaviour::new().crash(Crash::Always));
    let says_why = |status: &Value| text(&cluster_status(status, "eu-1")["waiting"]["message"]).contains("CrashLoop");
    stage.until_status("the crash to be noticed", says_why).await?;
    set_policy(&stage, merged(policy, json!({"rolloutTimeoutSeconds": 2}))).await?;
    let status = stage.until_phase(2, "RolledBack").await?;
    expect_words(text(&status["message"]), &["eu-1", "CrashLoopBackOff"])?;
    traffic.expect_only(V1).await?;
    assert_eq!(traffic.in_cluster("us-1").filter(|one| one.image != V1).total(), 0);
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
