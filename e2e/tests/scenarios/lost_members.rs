//! Members that the controller can't reach, or not well. Their own traffic goes on throughout.

use crate::{
    common::*,
    drill::*,
    member::{patch, until_condition, until_size},
};

/// `members`, adopted. The controller reaches the last one through the link.
async fn linked(namespace: &str, members: &[&str], policy: Value) -> Result<(Stage, Controller, Traffic, Link)> {
    let stage = stage(namespace, members).await?;
    let link = stage.link(stage.members[members.len() - 1]).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let controller = adopt(&stage, policy).await?;
    Ok((stage, controller, traffic, link))
}

async fn until_unreachable(stage: &Stage) -> Result<Value> {
    let is_missed = |status: &Value| cluster_status(status, "us-1")["unreachable"]["since"].is_string();
    stage.until_status("us-1 to be missed", is_missed).await
}

async fn until_injected(link: &Link, code: u16) -> Result<()> {
    eventually(&format!("the link to answer {code}"), PATIENCE, || async {
        ensure!(link.requests().iter().any(|request| request.injected == Some(code)), "it has not");
        Ok(())
    })
    .await
}

/// Checks that eu-1 is rolled back while us-1 is cut off, that no more is claimed, and that us-1 follows on its return.
async fn expect_rollback_in_two_parts(stage: &Stage, traffic: &Traffic, link: &Link, release: u64) -> Result<()> {
    stage.until_gone(stage.lab.cluster("eu-1"), "Deployment", "shop-canary").await?;
    traffic.expect_only_in("eu-1", V1).await?;
    let status = until_message(stage, &["rolling back in us-1", "does not answer", "tidegate abandon"]).await?;
    assert_eq!(status["phase"], "RollingBack");
    assert_eq!(cluster_status(&status, "us-1")["weight"], 50);
    until_served_by(traffic, "us-1", "canary", V2).await?;

    link.set(LinkMode::Pass).await?;
    let status = stage.until_phase(release, "RolledBack").await?;
    assert!(condition(&status, "Unreachable").is_null(), "{status:#}");
    expect_no_canary(stage, "us-1").await?;
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

/// Has admission undo the write that parks the template, which must be reported and not repeated.
async fn expect_an_undone_write_to_be_reported(stage: &Stage, link: &Link) -> Result<()> {
    link.undo_patches("/deployments/shop?");
    let patches = || {
        link.requests().iter().filter(|one| one.method == "PATCH" && one.path.contains("/deployments/shop?")).count()
    };
    let before = patches();
    patch(stage, "Deployment", "shop", json!({"spec": {"replicas": 2}})).await?;
    let words = ["spec.replicas", "Deployment lost-writes/shop"];
    let status = until_condition(stage, "UndoneByAdmission", &words).await?;
    assert!(condition(&status, "Contested").is_null(), "{status:#}");
    stage.until(stage.members[0], "Deployment", "shop", "its pods", |live| live["status"]["replicas"] == 2).await?;
    assert_eq!(patches() - before, 1);

    link.clear_faults();
    patch(stage, "Deployment", "shop", json!({"spec": {"replicas": 3}})).await?;
    until_size(stage, "shop", 0).await?;
    stage.until_status("the warning to end", |status| condition(status, "UndoneByAdmission").is_null()).await.map(drop)
}

#[tokio::test]
async fn a_write_that_admission_undoes_is_not_repeated_and_one_that_arrives_after_an_abort_cannot_undo_it() -> Result<()>
{
    let (stage, _controller, traffic, link) = linked("lost-writes", &["eu-1"], manual_steps(&[20, 50])).await?;
    expect_an_undone_write_to_be_reported(&stage, &link).await?;

    let weights = Weights::watch(&stage, "eu-1").await?;
    stage.set_image(V2).await?;
    until_step(&stage, 1, 20).await?;
    let next_write = link.delay("PATCH", "/virtualservices/shop");
    give(&stage, "promote", &[]).await?;
    let next_write = next_write.await?;

    give(&stage, "abort", &[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    assert_eq!(next_write.deliver().await?, 409);
    traffic.expect_only(V1).await?;
    weights.expect(&[0, 20, 0]).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_member_that_hangs_refuses_or_throttles_holds_up_no_other_and_is_rolled_back_when_it_returns() -> Result<()> {
    let (stage, controller, traffic, link) = linked("refusing", &["eu-1", "us-1"], manual_steps(&[50])).await?;
    let weights = Weights::watch(&stage, "us-1").await?;
    stage.set_image(V2).await?;
    until_step(&stage, 1, 50).await?;

    // The member is dead already when this controller starts.
    drop(controller);
    link.set(LinkMode::Hang).await?;
    let _controller = stage.controller(&[]).await?;
    give(&stage, "abort", &[]).await?;
    until_unreachable(&stage).await?;
    expect_words(&stage.tidegate(&["status", "shop"]).await?, &["us-1", "no answer"])?;
    let is_short = |fleet: &Value| fleet["status"]["unReadyClusters"] == 1;
    stage.until(stage.hub(), "Fleet", "prod", "one unready cluster", is_short).await?;
    expect_rollback_in_two_parts(&stage, &traffic, &link, 1).await?;

    for (release, fault) in (2..).zip([LinkMode::Hang, LinkMode::Refuse, LinkMode::TooManyRequests]) {
        give(&stage, "retry", &[]).await?;
        until_step(&stage, release, 50).await?;
        link.set(fault).await?;
        give(&stage, "abort", &[]).await?;
        expect_rollback_in_two_parts(&stage, &traffic, &link, release).await?;
    }
    weights.expect(&[0, 50, 0, 50, 0, 50, 0, 50, 0]).await?;
    until_injected(&link, 429).await
}

#[tokio::test]
async fn expired_or_silent_watches_and_a_rotated_token_hide_no_change() -> Result<()> {
    let stage = stage("rotation", &["eu-1"]).await?;
    let (member, traffic) = (stage.members[0], serving(&stage, &workload(V1)).await?);
    let link = member.link()?;
    let issue = async || member.service_account_kubeconfig("rotation", "tidegate").await;
    let old = link.kubeconfig(&issue().await?);
    stage.store_kubeconfig("eu-1", &old.text()).await?;
    let _controller = adopt(&stage, endless_bake()).await?;
    let weights = Weights::watch(&stage, "eu-1").await?;

    link.set(LinkMode::Gone).await?;
    until_injected(&link, 410).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Progressing").await?;
    link.set(LinkMode::Pass).await?;
    until_stage(&stage, 1, "Bake").await?;

    let until_ready = async |ready: bool| {
        let is_so = |attached: &Value| attached["status"]["ready"] == ready;
        stage.until(stage.hub(), "AttachedCluster", "eu-1", &format!("ready to be {ready}"), is_so).await
    };
    link.reject_token(&old.token);
    // A request on one of the connections that are being dropped may fail first, for that reason.
    let says_why = |attached: &Value| attached["status"].to_string().contains("HTTP 401");
    stage.until(stage.hub(), "AttachedCluster", "eu-1", "the token to be refused", says_why).await?;
    until_ready(false).await?;
    stage.store_kubeconfig("eu-1", &link.kubeconfig(&issue().await?).text()).await?;
    until_ready(true).await?;

    // Only a working watch can bring this.
    stage.set_image(V1).await?;
    stage.until_phase(1, "RolledBack").await?;
    weights.expect(&[0, 50, 0]).await?;
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)?;
    drop(traffic);

    // The watches stay open, and say nothing.
    link.silence_watches();
    stage.set_image(V3).await?;
    stage.until_phase(2, "Progressing").await.map(drop)
}
