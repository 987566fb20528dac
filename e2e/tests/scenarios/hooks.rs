//! Hooks and the load tester, against a stand-in that is reached directly and through the members' API servers.

use crate::{
    common::*,
    drill::*,
    probes::until_rolled_back,
    receiver::{HANG, Receiver},
};

fn with_hooks(hooks: Value) -> Value {
    json!({"trafficAnalysis": {"hooks": hooks}})
}

#[tokio::test]
async fn a_release_passes_each_gate_in_turn_and_tells_the_rest() -> Result<()> {
    let (eu, us, hub) = (Receiver::start().await?, Receiver::start().await?, Receiver::start().await?);
    let inside = |path: &str| format!("http://gates.{{{{ namespace }}}}{path}");
    let policy = with_hooks(json!([
        {"name": "start", "type": "confirm-rollout", "url": inside("/start/?key=a%20b")},
        {"name": "smoke test", "type": "pre-rollout", "url": hub.url("/smoke"), "timeoutSeconds": FOREVER},
        {"name": "raise", "type": "confirm-traffic-increase", "url": hub.url("/raise/{{ cluster }}")},
        {"name": "load", "url": inside("/load"), "metadata": {"cmd": "at {{ weight }} in {{ cluster }}"}},
        {"name": "boss", "type": "confirm-promotion", "url": hub.url("/boss")},
        {"name": "done", "type": "post-rollout", "url": hub.url("/done"), "timeoutSeconds": FOREVER},
        {"name": "log", "type": "event", "url": hub.url("/log"), "metadata": {"team": "web"}},
        {"name": "deaf", "type": "event", "url": hub.url("/deaf"), "timeoutSeconds": FOREVER},
    ]));
    us.set("/start/?key=a%20b", 403);
    for (path, status) in [("/raise/eu-1", 403), ("/boss", 403), ("/done", HANG), ("/deaf", HANG)] {
        hub.set(path, status);
    }
    let (stage, controller, traffic) = adopted("hook-gates", &["eu-1", "us-1"], policy).await?;
    stage.members[0].expose(&stage.namespace, "gates", 80, eu.port).await?;
    stage.set_image(V2).await?;

    // The API server's own refusal is no closed gate.
    let status = until_message(&stage, &["hook start in us-1 can't be reached", "gates.hook-gates:80"]).await?;
    assert_eq!(status["release"]["hold"]["reason"], "HookError");
    stage.members[1].expose(&stage.namespace, "gates", 80, us.port).await?;
    let status = until_hold(&stage, 1, "GateClosed", "all").await?;
    expect_words(text(&status["message"]), &["start in us-1 is closed", "403: so says", "tidegate promote shop"])?;
    assert_eq!(status["phase"], "Paused");
    expect_no_canary(&stage, "eu-1").await?;
    let checksum = &cluster_status(&status, "eu-1")["change"]["identity"];
    let payload = |phase| json!({"name": "shop", "namespace": "hook-gates", "phase": phase, "checksum": checksum});
    assert_eq!(eu.until_call("/start/?key=a%20b", |_| true).await?, payload("Waiting"));

    us.set("/start/?key=a%20b", 202);
    until_message(&stage, &["raise in eu-1 is closed"]).await?;
    for member in &stage.members {
        let canary = member.get("Deployment", &stage.namespace, "shop-canary").await?;
        assert_eq!((number(&canary["status"]["availableReplicas"]), weight(&stage, member.name()).await?), (1, 0));
    }
    drop(controller);
    hub.set("/raise/eu-1", 200);
    let controller = stage.controller(&[]).await?;
    until_message(&stage, &["hook boss is closed"]).await?;
    assert_eq!(hub.calls("/smoke"), [payload("Progressing")]);
    us.until_call("/load", |call| call["metadata"] == json!({"cmd": "at 50 in us-1"})).await?;
    let event = hub.until_call("/log", |call| text(&call["metadata"]["eventMessage"]).contains("boss")).await?;
    assert_eq!([&event["phase"], &event["metadata"]["eventType"]], ["WaitingPromotion", "Warning"]);
    ensure!(event["metadata"]["team"] == "web" && text(&event["metadata"]["timestamp"]).len() == 13, "{event}");

    give(&stage, "promote", &[]).await?;
    stage.until_phase(1, "Succeeded").await?;
    hub.until_call("/done", |_| true).await?;
    drop(controller);
    hub.set("/done", 200);
    let _controller = stage.controller(&[]).await?;
    stage.until_status("the end to be told", |status| status["hooks"]["endings"].is_null()).await?;
    assert_eq!(hub.calls("/done"), [payload("Succeeded"), payload("Succeeded")]);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn hooks_end_releases_and_kurators_commands_go_to_a_load_tester_that_comes_and_goes_with_its_field() -> Result<()>
{
    let hooks = Receiver::start().await?;
    let policy = with_hooks(json!([
        {"name": "smoke", "type": "pre-rollout", "url": hooks.url("/smoke"), "retries": 1, "timeoutSeconds": FOREVER},
        {"name": "stop", "type": "rollback", "url": hooks.url("/stop")},
        {"name": "done", "type": "post-rollout", "url": hooks.url("/done")},
    ]));
    hooks.set("/smoke", 500);
    hooks.set("/stop", 403);
    let policy = merged(policy, json!({"trafficAnalysis": {"checkFailedTimes": 2}}));
    let stage = stage("hook-failures", &["ap-1"]).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[merged(rollout(policy), json!({"spec": {"testLoader": true}}))]).await?;
    stage.until_phase(0, "Ready").await?;
    a_failing_test_and_a_rollback_hook_each_end_a_release(&stage, &hooks).await?;
    traffic.expect_no_loss(None)?;
    drop(traffic);
    the_load_tester_gets_commands_and_follows_its_field(&stage).await
}

async fn a_failing_test_and_a_rollback_hook_each_end_a_release(stage: &Stage, hooks: &Receiver) -> Result<()> {
    let weights = Weights::watch(stage, "ap-1").await?;
    stage.set_image(V2).await?;
    let status = until_rolled_back(stage, 1, "HookFailed").await?;
    expect_words(text(&status["message"]), &["hook smoke failed", "HTTP 500", "failed 2 times"])?;
    let tries = hooks.calls("/smoke");
    ensure!(tries.len() >= 4, "{tries:?}");
    hooks.until_call("/done", |call| call["phase"] == "Failed").await?;

    hooks.set("/smoke", HANG);
    stage.set_image(V3).await?;
    hooks.until_call("/smoke", |call| call["checksum"] != tries[0]["checksum"]).await?;
    hooks.set("/stop", 200);
    until_rolled_back(stage, 2, "RollbackHook").await?;
    weights.expect(&[0]).await
}

async fn the_load_tester_gets_commands_and_follows_its_field(stage: &Stage) -> Result<()> {
    let (private, shared) = (Receiver::start().await?, Receiver::start().await?);
    let (member, namespace) = (stage.members[0], &stage.namespace);
    let policy = json!({
        "trafficRouting": {"analysisTimes": 1},
        "trafficAnalysis": {"checkIntervalSeconds": FOREVER, "webhooks": {"command": ["hey shop-canary"]}},
    });
    let apply =
        async |fields| stage.apply(stage.hub(), &[merged(rollout(policy.clone()), json!({"spec": fields}))]).await;
    apply(json!({"testLoader": true})).await?;
    stage.until_status("the new policy to be seen", |_| true).await?;
    let is_ready = |live: &Value| live["status"]["availableReplicas"] == 1;
    let loader = stage.until(member, "Deployment", "shop-testloader", "its pod", is_ready).await?;

    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "loader"}, "spec": loader["spec"]["template"]["spec"]});
    member.create_namespace("hook-restricted", &[("pod-security.kubernetes.io/enforce", "restricted")]).await?;
    eventually("a restricted namespace to take its pod", PATIENCE, || async {
        member.apply("hook-restricted", &pod.to_string()).await
    })
    .await?;

    // No pod runs here, so the stand-in takes its place behind the Service. No interval ever passes.
    let service = stage.until(member, "Service", "shop-testloader", "its Service", |_| true).await?;
    assert_eq!(service["spec"]["selector"], loader["spec"]["selector"]["matchLabels"]);
    member.patch("Service", namespace, "shop-testloader", json!({"spec": {"selector": null}})).await?;
    member.expose(namespace, "shop-testloader", 80, private.port).await?;
    stage.set_image("shop:v4").await?;
    let call = private.until_call("/", |_| true).await?;
    assert_eq!(call["metadata"], json!({"type": "cmd", "cmd": "hey shop-canary"}));
    assert_eq!(weight(stage, "ap-1").await?, 0);

    member.create_namespace("istio-system", &[]).await?;
    member.expose("istio-system", "istio-system-testloader-ap-1-loadtester", 80, shared.port).await?;
    apply(json!({})).await?;
    stage.until_gone(member, "Deployment", "shop-testloader").await?;
    stage.until_gone(member, "Service", "shop-testloader").await?;
    give(stage, "promote", &[]).await?;
    assert_eq!(shared.until_call("/", |_| true).await?, call);

    apply(json!({"testLoader": true, "testLoaderImage": "loader:own"})).await?;
    let is_own = |live: &Value| live["spec"]["template"]["spec"]["containers"][0]["image"] == "loader:own";
    stage.until(member, "Deployment", "shop-testloader", "the chosen image", is_own).await?;
    stage.hub().delete("Rollout", namespace, "shop").await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    for kind in ["Deployment", "Service"] {
        ensure!(member.find(kind, namespace, "shop-testloader").await?.is_none(), "its {kind} is left behind");
    }
    Ok(())
}
