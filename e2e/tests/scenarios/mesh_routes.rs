//! Routes that nothing in the lab follows: Kuma's, and those of Istio's ambient mode. The API server checks them
//! against the CRDs, strictly.

use crate::common::*;

const MEMBER: &str = "us-1";

fn with_grpc_port() -> Value {
    merged(service(), json!({"spec": {"ports": [{"name": "http", "port": 8080}, {"name": "grpc", "port": 9090}]}}))
}

fn rollout_by(provider: &str, policy: Value) -> Value {
    merged(rollout(policy), json!({"spec": {"trafficRoutingProvider": provider}}))
}

fn weights(backends: &Value) -> Vec<(&str, u64)> {
    items(backends).iter().map(|one| (text(&one["name"]), number(&one["weight"]))).collect()
}

/// Stands in for istiod, and accepts each generation of each route.
async fn accept_routes(stage: &Stage) -> Result<()> {
    let member = stage.members[0];
    for route in member.list("HTTPRoute", &stage.namespace, "").await? {
        let generation = &route["metadata"]["generation"];
        if route["status"]["parents"][0]["conditions"][0]["observedGeneration"] == *generation {
            continue;
        }
        let accepted = json!({"type": "Accepted", "status": "True", "reason": "Accepted", "message": "",
            "observedGeneration": generation, "lastTransitionTime": route["metadata"]["creationTimestamp"]});
        let parent = json!({"parentRef": route["spec"]["parentRefs"][0], "controllerName": "istio.io/gateway-controller",
            "conditions": [accepted]});
        let status = format!("{}/status", name(&route));
        member.patch("HTTPRoute", &stage.namespace, &status, json!({"status": {"parents": [parent]}})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn in_ambient_mode_each_port_has_a_route_and_the_waypoints_metrics_pass_a_step() -> Result<()> {
    let stage = Stage::new("ambient", &[MEMBER]).await?;
    let (member, namespace) = (stage.members[0], &*stage.namespace);
    member.install(Crds::GatewayApi).await?;
    member
        .patch("Namespace", "", namespace, json!({"metadata": {"labels": {"istio.io/dataplane-mode": "ambient"}}}))
        .await?;
    member.set_reporters(namespace, &[Reporter::Waypoint]);
    stage.deploy(&[deployment(V1, json!({})), with_grpc_port()]).await?;
    let _controller = stage.controller(&[]).await?;
    let routing = json!({"mirror": true, "mirrorWeight": 30, "canaryStrategy": {"stepWeights": [0.5]}});
    let policy = merged(endless_bake(), json!({"trafficRouting": routing}));
    stage.apply(stage.hub(), &[rollout_by("gatewayapi", policy)]).await?;
    stage
        .until_status("a warning", |status| status["phase"] == "Ready" && status.to_string().contains("NoWaypoint"))
        .await?;

    stage.set_image(V2).await?;
    let until = async |what: &str, check: &dyn Fn(&Value) -> bool| {
        eventually(what, PATIENCE, || async {
            accept_routes(&stage).await?;
            let status = stage.status().await?;
            ensure!(check(&status), "{status:#}");
            Ok(())
        })
        .await
    };
    until("the first step", &|status| !status["release"]["progress"]["reachedAt"].is_null()).await?;
    let route = member.get("HTTPRoute", namespace, "shop").await?;
    let mirror = &route["spec"]["rules"][0]["filters"][0]["requestMirror"];
    assert_eq!((text(&mirror["backendRef"]["name"]), number(&mirror["percent"])), ("shop-canary", 30));

    let _copies = member.load(Target::new(namespace, "shop-canary", 8080), 20)?;
    until("the bake", &|status| status["release"]["stage"] == "Bake").await?;
    for (name, port) in [("shop", 8080), ("shop-9090", 9090)] {
        let spec = member.get("HTTPRoute", namespace, name).await?["spec"].take();
        assert_eq!(spec["parentRefs"], json!([{"group": "", "kind": "Service", "name": "shop", "port": port}]));
        assert_eq!(weights(&spec["rules"][0]["backendRefs"]), [("shop-primary", 9950), ("shop-canary", 50)]);
    }
    // Nothing accepts the routes from here on.
    stage.tidegate(&["abort", "shop"]).await?;
    stage.until_phase(1, "RolledBack").await.map(drop)
}

#[tokio::test]
async fn kuma_takes_testers_and_mirrors_and_its_route_goes_with_the_rollout() -> Result<()> {
    let stage = Stage::new("kuma", &[MEMBER]).await?;
    let (member, namespace) = (stage.members[0], &*stage.namespace);
    member.install(Crds::Kuma).await?;
    stage.deploy(&[deployment(V1, json!({})), with_grpc_port()]).await?;
    let _controller = stage.controller(&[]).await?;
    let apply = async |routing: Value| {
        let routing = merged(json!({"headers": {"request": {"add": {"X-Mesh": "1"}, "remove": ["X-Debug"]}}}), routing);
        let policy = json!({"trafficRouting": routing, "trafficAnalysis": {"checkIntervalSeconds": FOREVER}});
        stage.apply(stage.hub(), &[rollout_by("kuma", policy)]).await
    };
    let rules = async |release: u64| {
        let has_begun = |status: &Value| {
            status["release"]["number"] == release && !status["release"]["progress"]["reachedAt"].is_null()
        };
        stage.until_status("the first step", has_begun).await?;
        anyhow::Ok(member.get("MeshHTTPRoute", namespace, "shop").await?["spec"]["to"][0]["rules"].take())
    };
    let testers = json!({"uri": {"prefix": "/api/"}, "headers": {"X-Tester": {"prefix": "y"}}, "queryParams": {"v": {"exact": "2"}}});
    apply(json!({"match": [testers]})).await?;
    stage.until_phase(0, "Ready").await?;
    let ports = member.get("Service", namespace, "shop-canary").await?["spec"]["ports"].take();
    assert_eq!([&ports[0]["appProtocol"], &ports[1]["appProtocol"]], [&json!("http"), &Value::Null]);

    stage.set_image(V2).await?;
    let [primary, canary] = ["shop-primary_kuma_svc_8080", "shop-canary_kuma_svc_8080"];
    let matched = rules(1).await?;
    assert_eq!(weights(&matched[0]["default"]["backendRefs"]), [(primary, 100), (canary, 0)]);
    assert_eq!(weights(&matched[1]["default"]["backendRefs"]), [(primary, 0), (canary, 100)]);
    stage.tidegate(&["abort", "shop"]).await?;
    stage.until_phase(1, "RolledBack").await?;

    apply(json!({"mirror": true, "mirrorWeight": 30})).await?;
    stage.set_image(V3).await?;
    assert_eq!(rules(2).await?[0]["default"]["filters"][1]["requestMirror"]["backendRef"]["name"], canary);
    stage.hub().delete("Rollout", namespace, "shop").await?;
    stage.set_image(V1).await?;
    stage.until_gone(member, "MeshHTTPRoute", "shop").await
}
