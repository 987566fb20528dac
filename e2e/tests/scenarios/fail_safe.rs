//! Members whose agent withdraws a canary when the hub is lost.

use jiff::Timestamp;

use crate::{common::*, drill::*, karmada::propagation};

const LIMIT: u32 = 24;

async fn last_renewal(stage: &Stage) -> Result<Timestamp> {
    let leases = stage.members[0].list("Lease", &stage.namespace, "").await?;
    let own = leases.iter().find(|lease| name(lease).starts_with("tidegate-hub-"));
    Ok(own.map_or("", |lease| text(&lease["spec"]["renewTime"])).parse()?)
}

#[tokio::test]
async fn a_new_leader_keeps_the_canary_and_with_none_it_is_withdrawn_until_the_step_is_repeated() -> Result<()> {
    let stage = stage("fail-safe", &["us-1"]).await?;
    let (member, traffic) = (stage.members[0], serving(&stage, &workload(V1)).await?);
    let (agent, flags) = (stage.agent(member, LIMIT).await?, ["--leader-elect", "--lease-seconds=10"]);
    let leader = stage.controller(&flags).await?;
    stage.apply(stage.hub(), &[application(manual_steps(&[50]))]).await?;
    stage.until_phase(0, "Ready").await?;
    ensure!(last_renewal(&stage).await.is_err(), "a Lease is renewed with no release open");
    let (follower, weights) = (stage.controller(&flags).await?, Weights::watch(&stage, "us-1").await?);
    misbehave(&stage, "us-1", V2, Behaviour::new().errors(50));
    stage.set_image(V2).await?;
    until_step(&stage, 1, 50).await?;

    drop(leader);
    let killed = Timestamp::now();
    eventually("the new leader to renew until after the limit", PATIENCE, || async {
        ensure!(last_renewal(&stage).await?.duration_since(killed).as_secs() > LIMIT.into(), "not yet");
        Ok(())
    })
    .await?;
    weights.expect(&[0, 50]).await?;

    drop(follower);
    let killed = Timestamp::now();
    until_weight(&stage, "us-1", 0).await?;
    println!("with a limit of {LIMIT} s, the weight was 0 after {:#}", Timestamp::now().duration_since(killed));
    let waited = Timestamp::now().duration_since(last_renewal(&stage).await?);
    ensure!(waited.as_secs() >= LIMIT.into(), "the agent acted after {waited:#}");
    eventually("the proxies to follow", PATIENCE, || traffic.expect_only(V1)).await?;
    expect_words(&agent.log(), &["withdrew a canary", "fail-safe/shop"])?;
    let doctor = stage.run(&["doctor", "shop", "-o", "json"]).await?;
    expect_words(&String::from_utf8(doctor.stdout)?, &["its agent withdrew the canary"])?;

    let _controller = stage.controller(&[]).await?;
    until_warning(&stage, "FailSafe", &["the agent in us-1", "step at 50% starts again"]).await?;
    until_step(&stage, 1, 50).await?;
    give(&stage, "abort", &[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    weights.expect(&[0, 50, 0, 50, 0]).await?;
    assert_eq!(member.list("ConfigMap", &stage.namespace, "tidegate.dev/fail-safe").await?, [Value::Null; 0]);
    traffic.expect_no_loss(Some(V2))
}

#[tokio::test]
async fn a_propagated_route_is_withdrawn_while_karmada_is_down_and_the_hub_takes_no_writes() -> Result<()> {
    let stage = stage("fail-safe-karmada", &["us-1"]).await?;
    let karmada = stage.karmada(&["Deployment", "Service", "VirtualService"]).await?;
    let http = json!([{"route": [{"destination": {"host": "shop"}}]}]);
    let routes = crate::member::virtual_service("shop", json!({"hosts": ["shop"], "http": http}));
    let objects = [deployment(V1, json!({})), service(), routes];
    stage.apply(stage.hub(), &[&objects[..], &[propagation(&objects, &[("us-1", 1)])]].concat()).await?;
    let (traffic, _agent) = (serving(&stage, &[]).await?, stage.agent(stage.members[0], 12).await?);
    let link = stage.hub().link()?;
    let _controller = stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    stage.apply(stage.hub(), &[application(manual_steps(&[50]))]).await?;
    stage.until_phase(0, "Ready").await?;
    stage.apply(stage.hub(), &[deployment(V2, json!({}))]).await?;
    until_step(&stage, 1, 50).await?;

    // The controller can read the hub but couldn't save a rollback. It would repair any other change of the weight.
    karmada.set_stuck(true).await;
    link.fail("PATCH", "/rollouts/shop/status", 500, None);
    until_weight(&stage, "us-1", 0).await?;
    let weights = Weights::watch(&stage, "us-1").await?;
    eventually("the proxies to follow", PATIENCE, || traffic.expect_only(V1)).await?;
    weights.expect(&[0]).await?;

    link.clear_faults();
    until_warning(&stage, "FailSafe", &["us-1"]).await?;
    karmada.set_stuck(false).await;
    until_step(&stage, 1, 50).await?;
    give(&stage, "promote", &[]).await?;
    stage.until_phase(1, "Succeeded").await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn an_agent_that_has_stopped_shows_in_a_condition_and_a_metric() -> Result<()> {
    let stage = stage("stopped-agent", &["us-1"]).await?;
    let spec = json!({"leaseDurationSeconds": 120, "renewTime": "2020-01-01T00:00:00.000000Z"});
    let metadata = json!({"name": "tidegate-agent"});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
    stage.apply_to_members(&[lease]).await?;
    let controller = stage.controller(&[]).await?;
    let has_stopped =
        |live: &Value| text(&condition(&live["status"], "AgentStopped")["message"]).contains("2020-01-01");
    stage.until(stage.hub(), "AttachedCluster", "us-1", "the agent to be missed", has_stopped).await?;
    let metrics = scrape(&controller).await?;
    let series = |name, value| format!("tidegate_cluster_{name}{{namespace=\"stopped-agent\",name=\"us-1\"}} {value}");
    expect_words(&metrics, &[&series("agent_stopped", 1), &series("token_expiring", 0), &series("ready", 1)])
}
