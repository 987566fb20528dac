//! Edits in place, as with `kubectl edit`, to a VirtualService that is split.

use super::*;

fn rule(subsets: &[&str]) -> Value {
    let subsets = Vec::from_iter(subsets.iter().map(|name| json!({"name": name, "labels": {"app": "shop"}})));
    destination_rule("shop", json!({"host": "shop", "subsets": subsets}))
}

/// Replaces the user's destination, and leaves the canary's as it is.
async fn edit_destination(stage: &Stage, destination: Value) -> Result<()> {
    let mut http = live(stage, "VirtualService", "shop").await?["spec"]["http"].take();
    http[0]["route"][0]["destination"] = destination;
    patch(stage, "VirtualService", "shop", json!({"spec": {"http": http}})).await.map(drop)
}

async fn until_route(stage: &Stage, route: Value) -> Result<()> {
    let has_it = |routes: &Value| routes["spec"]["http"][0]["route"] == route;
    stage.until(stage.members[0], "VirtualService", "shop", &route.to_string(), has_it).await.map(drop)
}

#[tokio::test]
async fn a_new_subset_and_then_another_service_fail_no_request() -> Result<()> {
    let stage = with_proxies("edited-routes", &["eu-1"]).await?;
    let in_subset = |host: &str, subset: &str| json!({"host": host, "subset": subset});
    let http = json!([{"route": [{"destination": in_subset("shop", "one")}]}]);
    let routes = virtual_service("shop", json!({"hosts": ["shop"], "http": http}));
    let other: Vec<Value> = serde_json::from_str(&json!(workload(V1)).to_string().replace("shop", "old"))?;
    let objects = [&[rule(&["one", "two"]), routes][..], &other, &workload(V1)].concat();
    let traffic = serving_to(&stage, &objects, &[in_mesh(&stage)]).await?;
    let _controller = adopt(&stage, patient(&stage, endless_bake())).await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;

    edit_destination(&stage, in_subset("shop", "two")).await?;
    let halves = ["shop", "shop-canary"].map(|host| json!({"destination": in_subset(host, "two"), "weight": 50}));
    until_route(&stage, json!(halves)).await?;
    stage.apply_to_members(&[rule(&["two"])]).await?;

    edit_destination(&stage, json!({"host": "old"})).await?;
    until_route(&stage, json!([{"destination": {"host": "old"}}])).await?;
    abort(&stage, 1).await?;
    expect_no_canary(&stage, "eu-1").await?;
    traffic.expect_no_loss(None)
}
