//! What tidegate can't make safe in the mesh, it reports before any request depends on it.

use crate::{common::*, member::*};

/// A DestinationRule that applies only to some callers.
fn for_batch(host: &str) -> Value {
    let spec = json!({"host": host, "workloadSelector": {"matchLabels": {"app": "batch"}}});
    destination_rule(&format!("batch-{host}"), spec)
}

async fn expect_the_primarys_service_to_keep_its_port(stage: &Stage) -> Result<()> {
    let cases =
        [(json!({"port": 8080, "targetPort": 9090}), "TargetPortMoved"), (json!({"port": 8081}), "PortMissing")];
    for (port, condition) in cases {
        patch(stage, "Service", "shop", json!({"spec": {"ports": [port]}})).await?;
        until_condition(stage, condition, &["refusals/shop"]).await?;
        let kept = &live(stage, "Service", "shop-primary").await?["spec"]["ports"][0];
        assert_eq!((number(&kept["port"]), number(&kept["targetPort"])), (8080, 8080));
    }
    Ok(())
}

#[tokio::test]
async fn each_obstacle_leaves_the_workload_alone_until_mended_and_the_primary_keeps_a_port_that_moves() -> Result<()> {
    let stage = stage("refusals", &["eu-1"]).await?;
    let elsewhere = json!({"hosts": ["legacy"], "http": [{"route": [{"destination": {"host": "legacy"}}]}]});
    let tls = merged(service(), json!({"spec": {"ports": [{"name": "http", "port": 8080, "appProtocol": "https"}]}}));
    let objects = [deployment(V1, json!({})), tls, virtual_service("shop", elsewhere), for_batch("shop")];
    let traffic = serving(&stage, &objects).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[application_with(json!({"trafficRoutingProvider": "nginx"}))]).await?;
    until_condition(&stage, "IngressMissing", &["Service refusals/shop", "trafficRouting.host"]).await?;

    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    until_condition(&stage, "NameTaken", &["VirtualService refusals/shop", "add one"]).await?;
    stage.members[0].delete("VirtualService", &stage.namespace, "shop").await?;
    until_condition(&stage, "RuleNotCopied", &["refusals/batch-shop", "shop-primary", "shop-canary"]).await?;
    stage.apply_to_members(&["shop-primary", "shop-canary"].map(for_batch)).await?;
    until_condition(&stage, "PortUnsupported", &["spec.port", "tls route"]).await?;
    expect_no_trace(&stage, stage.members[0]).await?;

    let squatter = merged(service(), json!({"metadata": {"name": "shop-primary"}}));
    stage.apply_to_members(&[squatter]).await?;
    let theirs = live(&stage, "Service", "shop-primary").await?;
    until_condition(&stage, "NameTaken", &["Service refusals/shop-primary", "not tidegate's"]).await?;
    stage.apply_to_members(&[service()]).await?;
    traffic.sample().await?;
    assert_eq!(live(&stage, "Service", "shop-primary").await?, theirs);
    stage.members[0].delete("Service", &stage.namespace, "shop-primary").await?;
    stage.until_phase(0, "Ready").await?;
    traffic.expect_no_loss(None)?;
    drop(traffic);

    expect_the_primarys_service_to_keep_its_port(&stage).await
}

#[tokio::test]
async fn a_revision_that_leaves_a_routed_subset_is_held_even_by_promote_full() -> Result<()> {
    let labelled = |image, track| {
        merged(deployment(image, json!({})), json!({"spec": {"template": {"metadata": {"labels": {"track": track}}}}}))
    };
    let route = json!({"route": [{"destination": {"host": "shop", "subset": "main"}}]});
    let objects = [
        labelled(V1, "main"),
        destination_rule("shop", json!({"host": "shop", "subsets": [{"name": "main", "labels": {"track": "main"}}]})),
        virtual_service("shop", json!({"hosts": ["shop"], "http": [route]})),
        service(),
    ];
    let (stage, _controller, traffic) = adopted_with("subset", &objects, json!({})).await?;
    stage.apply_to_members(&[labelled(V2, "other")]).await?;
    stage.until_status("the hold", |status| status["release"]["hold"]["reason"] == "SubsetMismatch").await?;
    stage.tidegate(&["promote", "shop", "--full"]).await?;
    stage.until_status("the command", |status| status["release"]["full"] == true).await?;
    outlast_the_quiet_period(&traffic).await?;
    traffic.expect_only(V1).await?;

    stage.apply_to_members(&[labelled(V2, "main")]).await?;
    stage.until_phase(2, "Succeeded").await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}
