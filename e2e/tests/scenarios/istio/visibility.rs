//! Services that are not exported to every namespace.

use super::*;

#[tokio::test]
async fn callers_that_the_service_is_not_exported_to_go_on_reaching_it() -> Result<()> {
    const OUTSIDE: &str = "export-to-outside";
    let stage = with_proxies("export-to", &["eu-1"]).await?;
    let member = stage.members[0];
    let port = json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}});
    let private = json!({"metadata": {"annotations": {"networking.istio.io/exportTo": "."}}});
    member.create_namespace(OUTSIDE, &[]).await?;
    // Any HTTP Service on port 80 gives the caller's sidecar routes for that port.
    member.apply(OUTSIDE, &object("v1", "Service", "other", port.clone()).to_string()).await?;
    run_pods(member, OUTSIDE, &[caller("load")]).await?;
    let host = "shop.export-to.svc.cluster.local";
    let targets = [Target::new(OUTSIDE, host, 80), Target::new(&stage.namespace, host, 80)];
    let objects = [deployment(V1, json!({})), merged(service(), merged(port, private))];
    let traffic = serving_to(&stage, &objects, &targets).await?;

    let block = json!({"port": 80, "rolloutPolicy": patient(&stage, json!({}))});
    let _controller = adopt_with(&stage, application_with(block)).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    until_only(&traffic, V2).await?;
    traffic.expect_no_loss(None)
}
