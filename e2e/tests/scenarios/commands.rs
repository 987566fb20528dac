//! The commands that steer an open release.

use crate::{common::*, drill::*};

/// These steps, in one wave that waits for approval and bakes until `promote`.
fn approved(steps: Value) -> Value {
    merged(steps, json!({"waves": [wave("ap-1", json!({"approval": true, "bakeSeconds": FOREVER}))]}))
}

#[tokio::test]
async fn promote_pause_resume_retry_and_abort_steer_a_release_and_are_refused_where_they_do_not_apply() -> Result<()> {
    let (stage, controller, traffic) = adopted("commands", &["ap-1"], approved(manual_steps(&[20, 50]))).await?;
    let weights = Weights::watch(&stage, "ap-1").await?;
    stage.set_image(V2).await?;
    let status = until_hold(&stage, 1, "Approval", "ap-1").await?;
    assert_eq!(status["phase"], "Paused");
    expect_words(text(&status["message"]), &["ap-1", "tidegate promote"])?;
    traffic.expect_only(V1).await?;

    promote_to(&stage, &traffic, 20).await?;
    expect_a_stale_or_unreadable_command_to_be_refused(&stage).await?;
    expect_a_pause_to_keep_the_weight_while_checks_go_on(&stage).await?;
    promote_to(&stage, &traffic, 50).await?;
    give(&stage, "promote", &[]).await?;
    until_served_by(&traffic, "ap-1", "canary", V2).await?;
    assert_eq!(stage.status().await?["release"]["stage"], "Bake");
    let mended = expect_retry_to_reopen_what_checks_reject_in_a_pause(&stage, &traffic).await?;

    for verb in ["promote", "abort", "pause"] {
        expect_refusal(&stage, &[verb, "shop"], &["no release is open", "undo", "retry"]).await?;
    }
    expect_refusal(&stage, &["retry", "shop"], &["rejected"]).await?;
    traffic.expect_only(V2).await?;

    let _controller = expect_abort_to_win_a_tie_and_wait_for_no_pod(&stage, controller, &traffic).await?;
    give(&stage, "retry", &[]).await?;
    until_hold(&stage, 4, "Approval", "ap-1").await?;
    give(&stage, "promote", &["--full"]).await?;
    stage.until_phase(4, "Succeeded").await?;
    traffic.expect_only(V3).await?;
    expect_words(&stage.tidegate(&["history", "shop"]).await?, &["promote --full"])?;
    weights.expect(&[0, 20, 50, 0, 20, 50, 0]).await?;
    let since = traffic.since(mended);
    ensure!(since.failed() == 0, "requests were lost after the errors had ended: {since}");
    traffic.expect_no_loss(Some(V2))
}

/// One `promote` takes release 1 to this weight, and no further.
async fn promote_to(stage: &Stage, traffic: &Traffic, weight: u64) -> Result<()> {
    give(stage, "promote", &[]).await?;
    until_step(stage, 1, weight).await?;
    until_served_by(traffic, "ap-1", "canary", V2).await?;
    assert_eq!(stage.status().await?["release"]["weight"], weight);
    Ok(())
}

async fn expect_a_stale_or_unreadable_command_to_be_refused(stage: &Stage) -> Result<()> {
    // Typed while no release was open, and stored only now.
    let stale = json!({"id": "stale", "release": 0, "user": "ann", "full": true}).to_string();
    let annotations = json!({"command.tidegate.dev/promote": stale, "command.tidegate.dev/pause": "yes please"});
    stage.hub().patch("Rollout", &stage.namespace, "shop", json!({"metadata": {"annotations": annotations}})).await?;
    assert_eq!(until_answer(stage, &json!("stale")).await?["accepted"], false);
    until_warning(stage, "CommandRefused", &["promote by ann", "release 0", "latest is 1"]).await?;
    until_warning(stage, "CommandRefused", &["pause", "can't be read"]).await?;
    assert_eq!(stage.status().await?["release"]["stage"], "Step");
    Ok(())
}

/// Release 1 is at 20% before and after.
async fn expect_a_pause_to_keep_the_weight_while_checks_go_on(stage: &Stage) -> Result<()> {
    give(stage, "pause", &["--reason", "lunch"]).await?;
    set_policy(stage, approved(steps(&[20, 50]))).await?;
    let status = until_checks_pass(stage, 2).await?;
    assert_eq!((text(&status["phase"]), weight(stage, "ap-1").await?), ("Paused", 20));
    expect_words(text(&status["message"]), &["lunch", "tidegate resume"])?;
    expect_refusal(stage, &["promote", "shop"], &["tidegate resume"]).await?;

    // The shorter interval made the checks run sooner, but each step still lasts as long as it did.
    expect_words(text(&condition(&status, "EditDeferred")["message"]), &["next release", "time at each step"])?;
    give(stage, "resume", &[]).await
}

/// Release 1 is rolled back, and release 2 succeeds. Returns the moment from which no pod gave errors.
async fn expect_retry_to_reopen_what_checks_reject_in_a_pause(stage: &Stage, traffic: &Traffic) -> Result<Mark> {
    give(stage, "pause", &[]).await?;
    traffic.expect_no_loss(None)?;
    misbehave(stage, "ap-1", V2, Behaviour::new().errors(50));
    let status = stage.until_phase(1, "RolledBack").await?;
    expect_words(text(&status["message"]), &["request-success-rate in ap-1", "tidegate retry"])?;
    traffic.expect_only(V1).await?;

    // Neither the pause nor the first attempt's errors count against the second.
    misbehave(stage, "ap-1", V2, Behaviour::new());
    let mended = Mark::now();
    give(stage, "retry", &[]).await?;
    approve(stage, 2, "ap-1").await?;
    until_baking(stage, 2).await?;
    give(stage, "promote", &[]).await?;
    stage.until_phase(2, "Succeeded").await?;
    Ok(mended)
}

/// Release 3, of `V3`, is rolled back. Returns the controller that has replaced this one.
async fn expect_abort_to_win_a_tie_and_wait_for_no_pod(
    stage: &Stage,
    controller: Controller,
    traffic: &Traffic,
) -> Result<Controller> {
    stall_pods(stage, "ap-1", "canary", V3, true);
    stage.set_image(V3).await?;
    approve(stage, 3, "ap-1").await?;
    let before = until_message(stage, &["shop-canary has 0 of the 1 ready pods"]).await?;

    // With no controller running, the next one finds both at once.
    drop(controller);
    stage.tidegate(&["abort", "shop", "--reason", "wrong build"]).await?;
    stage.tidegate(&["promote", "shop", "--full"]).await?;
    let controller = stage.controller(&[]).await?;
    let status = stage.until_phase(3, "RolledBack").await?;
    let is_new = |answer: &&Value| !items(&before["commands"]).contains(answer);
    let accepted = items(&status["commands"]).iter().filter(is_new).filter(|answer| answer["accepted"] == true);
    assert_eq!(accepted.map(|answer| text(&answer["verb"])).collect::<Vec<_>>(), ["abort"]);
    expect_words(text(&status["message"]), &["aborted by", "wrong build"])?;
    expect_no_canary(stage, "ap-1").await?;
    traffic.expect_only(V2).await?;
    assert_eq!(traffic.all().to_image(V3), 0);
    Ok(controller)
}
