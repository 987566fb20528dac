//! The user's own VirtualServices, and meshes that span clusters.

use crate::{common::*, member::*};

fn to(host: &str) -> Value {
    json!([{"destination": {"host": host}}])
}

/// The host and weight of each destination of a route.
fn shares(route: &Value) -> Vec<(&str, u64)> {
    items(&route["route"]).iter().map(|one| (text(&one["destination"]["host"]), number(&one["weight"]))).collect()
}

/// Waits until exactly `canary` of 40 requests in a row reach the canary, and returns them.
async fn until_share(stage: &Stage, target: &Target, canary: usize) -> Result<Summary> {
    let load = stage.members[0].load(target.clone(), 80)?;
    eventually(&format!("the canary's share of {target:?}"), PATIENCE, || async {
        let sample = load.next(40, PATIENCE).await?;
        ensure!(sample.failed() == 0 && sample.filter(|one| one.role == "canary").total() == canary, "{sample}");
        Ok(sample)
    })
    .await
}

#[tokio::test]
async fn only_destinations_that_point_at_the_service_are_split_and_only_while_there_is_a_canary() -> Result<()> {
    const EDGE: &str = "routes-many-edge";
    const FULL: &str = "shop.routes-many.svc.cluster.local";
    let stage = stage("routes-many", &["eu-1"]).await?;
    let member = stage.members[0];
    member.create_namespace(EDGE, &[]).await?;
    member.set_lag(EDGE, LAG);
    let mixed =
        json!([{"destination": {"host": "shop"}, "weight": 80}, {"destination": {"host": "old"}, "weight": 20}]);
    let main = json!({"hosts": ["shop", "shop.example.com"], "gateways": ["mesh", "public"], "http": [
        {"name": "staff", "match": [{"headers": {"x-staff": {"exact": "yes"}}}], "route": to("old")},
        {"match": [{"uri": {"prefix": "/mixed"}}], "route": mixed, "timeout": "30s"},
        {"match": [{"uri": {"prefix": "/moved"}}], "redirect": {"uri": "/"}},
        {"match": [{"uri": {"prefix": "/subset"}}], "route": [{"destination": {"host": "shop", "subset": "all"}}]},
        {"route": to("shop"), "retries": {"attempts": 2}},
    ]});
    let root =
        json!({"hosts": ["api.example.com"], "gateways": ["public"], "http": [{"delegate": {"name": "delegated"}}]});
    let tcp = json!({"hosts": ["db.example.com"], "gateways": ["public"], "tcp": [{"route": to("shop")}]});
    let tcp = merged(tcp, json!({"tls": [{"match": [{"sniHosts": ["db.example.com"]}], "route": to("shop")}]}));
    let edge = json!({"hosts": ["edge.example.com"], "gateways": ["outer"], "http": [{"route": to(FULL)}]});
    let routes = [
        virtual_service("shop", main),
        virtual_service("root", root),
        virtual_service("delegated", json!({"http": [{"route": to("shop")}]})),
        virtual_service("stream", tcp),
        merged(virtual_service("edge", edge), json!({"metadata": {"namespace": EDGE}})),
    ];
    let rule = json!({"spec": {"host": "shop", "subsets": [{"name": "all", "labels": {"app": "shop"}}]}});
    let rule = object("networking.istio.io/v1", "DestinationRule", "shop", rule);
    let old: Vec<Value> = serde_json::from_str(&json!(workload(V1)).to_string().replace("shop", "old"))?;
    let traffic = serving(&stage, &[&[rule][..], &old, &routes, &workload(V1)].concat()).await?;
    let public = |host: &str| Target::new(&stage.namespace, host, 80).gateway("public");
    let targets = [
        (public("shop.example.com"), 20),
        (public("shop.example.com").header("x-staff", "yes"), 0),
        (public("shop.example.com").path("/subset"), 20),
        (public("api.example.com"), 20),
        (Target::new(EDGE, "edge.example.com", 80).gateway("outer"), 20),
    ];
    let loads = targets.iter().map(|(target, _)| member.load(target.clone(), 5)).collect::<Result<Vec<_>>>()?;
    let expect_as_written = async || {
        for written in &routes {
            let namespace = written["metadata"]["namespace"].as_str().unwrap_or(&stage.namespace);
            let found = member.get("VirtualService", namespace, name(written)).await?;
            ensure!(found["spec"] == written["spec"] && !found.to_string().contains("tidegate"), "{found:#}");
        }
        Ok(())
    };

    let _controller = adopt(&stage, endless_bake()).await?;
    expect_as_written().await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    futures::future::try_join_all(targets.iter().map(|(target, canary)| until_share(&stage, target, *canary))).await?;
    let split = live(&stage, "VirtualService", "shop").await?["spec"].take();
    assert_eq!(shares(&split["http"][1]), [("shop", 40), ("shop-canary", 40), ("old", 20)]);
    assert_eq!(split["http"][1]["timeout"], "30s");
    for untouched in ["/hosts", "/gateways", "/http/0", "/http/2"] {
        assert_eq!(split.pointer(untouched), routes[0]["spec"].pointer(untouched));
    }
    let stream = live(&stage, "VirtualService", "stream").await?;
    for protocol in ["tcp", "tls"] {
        assert_eq!(shares(&stream["spec"][protocol][0]), [("shop", 50), ("shop-canary", 50)]);
    }

    promote(&stage, 1).await?;
    expect_as_written().await?;
    remove(&stage).await?;
    expect_as_written().await?;
    expect_handed_back(&stage, member, V2).await?;
    for load in loads {
        assert_eq!(load.summary().failed(), 0, "{}", load.summary());
    }
    traffic.expect_no_loss(None)
}

/// The user's VirtualService for `shop`, which has another name than the one that tidegate would generate.
fn front(http: Value) -> [Value; 1] {
    [virtual_service("front", json!({"hosts": ["shop"], "http": http}))]
}

#[tokio::test]
async fn a_shared_mesh_is_refused_at_first_and_what_the_user_does_to_routes_is_kept() -> Result<()> {
    let stage = stage("routes-edit", &["eu-1"]).await?;
    let first = front(json!([{"route": to("shop")}]));
    let traffic = serving(&stage, &[&first[..], &workload(V1)].concat()).await?;
    stage.hub().patch("Fleet", &stage.namespace, "prod", json!({"spec": {"sharedMesh": true}})).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[application(endless_bake())]).await?;
    until_condition(&stage, "Stalled", &["Fleet prod", "sharedMesh", "clusterLocal"]).await?;
    traffic.sample().await?;
    ensure!(stage.members[0].find("Deployment", &stage.namespace, "shop-primary").await?.is_none(), "it was adopted");

    let local = application_with(json!({"clusterLocal": true, "rolloutPolicy": endless_bake()}));
    stage.apply(stage.hub(), &[local]).await?;
    stage.until_phase(0, "Ready").await?;
    traffic.expect_only(V1).await?;
    assert_eq!(stage.members[0].list("VirtualService", &stage.namespace, "").await?.len(), 1);

    routes_that_are_reapplied_or_edited_in_mid_release_get_the_weight_and_keep_the_edit(&stage, &traffic, &first)
        .await?;
    stage.set_image(V1).await?;
    stage.members[0].delete("VirtualService", &stage.namespace, "front").await?;
    a_virtual_service_applied_over_the_generated_one_becomes_the_users(&stage, &traffic).await?;
    traffic.expect_no_loss(None)
}

async fn routes_that_are_reapplied_or_edited_in_mid_release_get_the_weight_and_keep_the_edit(
    stage: &Stage,
    traffic: &Traffic,
    first: &[Value],
) -> Result<()> {
    stage.set_image(V2).await?;
    until_baking(stage, 1).await?;
    let until_split = async |count: usize| {
        let is_split = |routes: &Value| {
            let http = items(&routes["spec"]["http"]);
            http.len() == count && http.iter().all(|it| shares(it) == [("shop", 50), ("shop-canary", 50)])
        };
        stage.until(stage.members[0], "VirtualService", "front", "every route to be split", is_split).await
    };

    let reapplied = jiff::Timestamp::now();
    stage.apply_to_members(first).await?;
    until_split(1).await?;
    let counts_anew = |status: &Value| {
        text(&status["release"]["progress"]["steadySince"])
            .parse()
            .is_ok_and(|since: jiff::Timestamp| since > reapplied)
    };
    stage.until_status("earlier measurements to be discounted", counts_anew).await?;
    let added = json!({"match": [{"uri": {"prefix": "/new"}}], "route": to("shop")});
    let mut second = front(json!([added, {"route": to("shop")}]));
    stage.apply_to_members(&second).await?;
    until_split(2).await?;
    until_share(stage, &Target::new(&stage.namespace, "shop", 8080).path("/new"), 20).await?;

    // An edit of the live object, split as it is.
    let edit = r#"[{"op": "add", "path": "/spec/http/1/timeout", "value": "20s"}]"#;
    stage.members[0]
        .kubectl(&["-n", &stage.namespace, "patch", "virtualservice/front", "--type=json", "-p", edit])
        .await?;
    second[0]["spec"]["http"][1]["timeout"] = "20s".into();
    abort(stage, 1).await?;
    traffic.expect_only(V1).await?;
    assert_eq!(live(stage, "VirtualService", "front").await?["spec"], second[0]["spec"]);
    Ok(())
}

async fn a_virtual_service_applied_over_the_generated_one_becomes_the_users(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    stage.until(stage.members[0], "VirtualService", "shop", "it to be generated", |_| true).await?;
    let spec =
        json!({"hosts": ["shop", "shop.example.com"], "gateways": ["mesh", "public"], "http": [{"route": to("shop")}]});
    stage.apply_to_members(&[virtual_service("shop", spec.clone())]).await?;
    traffic.sample().await?;
    traffic.sample().await?;
    assert_eq!(live(stage, "VirtualService", "shop").await?["spec"], spec);
    remove(stage).await?;
    assert_eq!(live(stage, "VirtualService", "shop").await?["spec"], spec);
    expect_handed_back(stage, stage.members[0], V1).await
}
