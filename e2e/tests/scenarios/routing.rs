//! The VirtualService and DestinationRules that tidegate generates. With `TIDEGATE_UPSTREAM_CRDS`, Istio's own schemas
//! judge them.

use std::time::Duration;

use crate::{common::*, member::*};

/// The user's own DestinationRule for the Service.
fn rule(connections: u32) -> Value {
    let policy = json!({"tls": {"mode": "ISTIO_MUTUAL"}, "connectionPool": {"tcp": {"maxConnections": connections}}});
    let spec =
        json!({"host": "shop", "trafficPolicy": policy, "subsets": [{"name": "all", "labels": {"app": "shop"}}]});
    destination_rule("ours", spec)
}

async fn expect_the_rule_to_be_copied_and_followed(stage: &Stage) -> Result<()> {
    let member = stage.members[0];
    for connections in [10, 20] {
        stage.apply(member, &[rule(connections)]).await?;
        for copy in ["shop-primary", "shop-canary"] {
            let expected = merged(rule(connections)["spec"].take(), json!({"host": copy}));
            stage.until(member, "DestinationRule", copy, "a copy", |live| live["spec"] == expected).await?;
        }
    }
    let written = writes(stage, member).await?;
    ensure!(written.iter().all(|entry| entry.name != "ours"), "the user's rule was written to");
    Ok(())
}

#[tokio::test]
async fn a_destination_rule_is_copied_and_a_gateways_requests_are_split_and_follow_the_route_settings() -> Result<()> {
    let retries = json!({"attempts": 2, "perTryTimeout": "2s", "retryOn": "connect-failure"});
    let headers = json!({"request": {"add": {"x-from": "edge"}}, "response": {"set": {"x-shop": "yes"}}});
    let routing = |timeout: u32| {
        let cors = json!({
            "allowOrigin": ["https://example.com"],
            "allowOrigins": [{"suffix": ".example.com"}],
            "allowMethods": ["GET"],
            "maxAge": "24h",
        });
        let routing = json!({
            "gateways": ["public", "mesh"],
            "hosts": ["shop.example.com"],
            "timeoutSeconds": timeout,
            "retries": retries,
            "headers": headers,
            "corsPolicy": cors,
        });
        merged(endless_bake(), json!({"trafficRouting": routing}))
    };
    let (objects, block) = ([workload(V1), vec![rule(10)]].concat(), json!({"rolloutPolicy": routing(30)}));
    let (stage, _controller, traffic) = adopted_with("gateway", &objects, block).await?;
    expect_the_rule_to_be_copied_and_followed(&stage).await?;
    traffic.expect_only(V1).await?;

    let member = stage.members[0];
    let outside = Target::new(&stage.namespace, "shop.example.com", 80).gateway("public");
    until_served(member, &outside).await?;
    let visitors = member.load(outside.clone(), 20)?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    let sample = visitors.next(20, PATIENCE).await?;
    ensure!((9..=11).contains(&sample.to_image(V2)), "not split in half: {sample}");
    assert_eq!(member.request(&outside.clone().gateway("private")).await?.image, "");

    // What the lab's proxy ignores can only be read in the object.
    let routes = member.get("VirtualService", &stage.namespace, "shop").await?;
    let route = &routes["spec"]["http"][0];
    assert_eq!((&route["retries"], &route["headers"], text(&route["timeout"])), (&retries, &headers, "30s"));
    let origins = json!([{"regex": r".*\.example\.com"}, {"exact": "https://example.com"}]);
    assert_eq!(route["corsPolicy"], json!({"allowOrigins": origins, "allowMethods": ["GET"], "maxAge": "24h"}));

    let request = reqwest::Client::builder().no_proxy().build()?.get(format!("http://{}", member.mesh_address()));
    let request = request.header("host", "shop.example.com").header("x-lab-gateway", "public");
    let answer = request.header("x-lab-namespace", &stage.namespace).send().await?;
    assert_eq!(answer.headers()["x-shop"], "yes");
    assert_eq!(answer.json::<Value>().await?["headers"]["x-from"], "edge");

    stage.tidegate(&["promote", "shop"]).await?;
    stage.until_phase(1, "Succeeded").await?;
    let visited = visitors.stop().await;
    ensure!(visited.failed() == 0, "{visited}");
    traffic.expect_no_loss(None)?;

    // A changed setting arrives without a release.
    set_policy(&stage, routing(1)).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new().latency(Duration::from_millis(1500)));
    eventually("the new timeout", PATIENCE, || async {
        ensure!(member.request(&outside).await?.status == 504, "it did not time out");
        Ok(())
    })
    .await
}
