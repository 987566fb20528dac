//! Verdicts from Istio's metrics, where the caller's report or the server's is misleading by itself.

use super::*;
use crate::{
    batches::{stateful_set, until_running},
    drill::{steps, until_served_by},
    metrics::{expect_held, until_check},
    probes::until_rolled_back,
};

/// A second Service for the same pods, which is older than `shop`, or as old and first by name.
fn older_service(patch: Value) -> Value {
    merged(merged(service(), json!({"metadata": {"name": "inner"}})), patch)
}

#[tokio::test]
async fn a_stateful_set_behind_a_headless_service_too_is_released() -> Result<()> {
    let stage = with_proxies("two-services", &["eu-1"]).await?;
    let objects = [older_service(json!({"spec": {"clusterIP": "None"}})), service(), stateful_set(V1, 2, json!({}))];
    stage.apply_to_members(&objects).await?;
    until_running(&stage, stage.members[0], &[V1; 2]).await?;
    let traffic = serving_to(&stage, &[], &[in_mesh(&stage)]).await?;
    let block = json!({"workload": {"kind": "StatefulSet"}, "rolloutPolicy": patient(&stage, json!({}))});
    let _controller = adopt_with(&stage, application_with(block)).await?;
    stage.apply_to_members(&[stateful_set(V2, 2, json!({}))]).await?;
    stage.until_phase(1, "Succeeded").await?;
    until_only(&traffic, V2).await
}

#[tokio::test]
async fn mirrored_requests_are_judged_when_an_older_service_selects_the_canary_too() -> Result<()> {
    let stage = with_proxies("older-service", &["eu-1"]).await?;
    let objects = [vec![older_service(json!({}))], workload(V1)].concat();
    let traffic = serving_to(&stage, &objects, &[in_mesh(&stage).scoped()]).await?;
    let _controller = adopt(&stage, patient(&stage, json!({"trafficRouting": {"mirror": true}}))).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new().errors(50));
    stage.set_image(V2).await?;
    until_rolled_back(&stage, 1, "CheckFailed").await?;
    assert_eq!(traffic.all().to_image(V2), 0);
    stage.set_image(V3).await?;
    stage.until_phase(2, "Succeeded").await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn requests_to_another_port_of_the_canary_pass_no_step() -> Result<()> {
    let stage = with_proxies("other-port", &["eu-1"]).await?;
    let ports = json!({"ports": [{"containerPort": 8080}, {"containerPort": 9090}]});
    let metrics = older_service(json!({"spec": {"ports": [{"name": "http-metrics", "port": 9090}]}}));
    let objects = [metrics, deployment(V1, ports), service()];
    let scrapes = serving_to(&stage, &objects, &[Target::new(&stage.namespace, "inner", 9090)]).await?;
    let _controller = adopt(&stage, patient(&stage, json!({}))).await?;
    stage.set_image(V2).await?;
    until_served_by(&scrapes, "eu-1", "canary", V2).await?;
    until_check(&stage, 1, "NoData", &[]).await?;
    expect_held(&stage).await?;
    // Only now, so that slow pods can't be what uses the time up.
    set_policy(&stage, patient(&stage, json!({"rolloutTimeoutSeconds": 8}))).await?;
    until_rolled_back(&stage, 1, "NoData").await?;
    ensure!(scrapes.all().to_image(V2) > 0, "{}", scrapes.all());
    Ok(())
}

/// Releases a version under each policy. It fails one request in five, all of which the caller's proxy retries with
/// success, and must be rolled back for the cause beside the policy.
async fn hidden_by_retries(stage: &Stage, target: Target, fault: Behaviour, cases: &[(Value, &str)]) -> Result<()> {
    let port = json!({"name": "http", "port": 8080, "appProtocol": target.is_grpc().then_some("grpc")});
    let objects = [deployment(V1, json!({})), merged(service(), json!({"spec": {"ports": [port]}}))];
    let traffic = serving_to(stage, &objects, &[target]).await?;
    let whole = |policy: &Value| patient(stage, merged(merged(steps(&[50]), endless_bake()), policy.clone()));
    let _controller = adopt(stage, whole(&cases[0].0)).await?;
    for (release, (policy, cause)) in (1..).zip(cases) {
        let image = format!("shop:r{release}");
        set_policy(stage, whole(policy)).await?;
        misbehave(stage, "eu-1", &image, fault.clone());
        stage.set_image(&image).await?;
        until_rolled_back(stage, release, cause).await?;
        ensure!(traffic.all().to_image(&image) > 0, "{}", traffic.all());
    }
    traffic.expect_no_loss(None)
}

fn retrying(analysis: Value) -> Value {
    json!({"trafficRouting": {"retries": {"attempts": 3, "retryOn": "5xx"}}, "trafficAnalysis": analysis})
}

#[tokio::test]
async fn the_comparison_and_a_threshold_see_failures_that_retries_hide() -> Result<()> {
    let stage = with_proxies("retries", &["eu-1"]).await?;
    let compare = json!({"latency": {"enabled": false}, "confirmSeconds": 2, "warmupSeconds": 0});
    let cases = [(retrying(json!({"metrics": [], "compare": compare})), "Worse"), (retrying(json!({})), "CheckFailed")];
    hidden_by_retries(&stage, in_mesh(&stage), Behaviour::new().errors(20), &cases).await
}

#[tokio::test]
async fn a_threshold_sees_failures_that_the_default_retries_of_grpc_hide() -> Result<()> {
    let stage = with_proxies("retries-grpc", &["eu-1"]).await?;
    let cases = [(json!({}), "CheckFailed")];
    hidden_by_retries(&stage, in_mesh(&stage).grpc(), Behaviour::new().grpc_errors(20), &cases).await
}
