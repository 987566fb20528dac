//! Routes that would be refused, or would not work, are named before anything depends on them.

use super::*;
use crate::drill::*;

/// `trafficRouting` that istiod's webhook refuses.
fn refused_by_istiod() -> [Value; 5] {
    [
        json!({"hosts": ["*.a.test", "x.a.test"]}),
        json!({"retries": {"attempts": 0, "perTryTimeout": "1s"}}),
        json!({"headers": {"request": {"set": {"x-share": "50%"}}}}),
        json!({"corsPolicy": {"allowMethods": ["get"]}}),
        json!({"match": [{"headers": {"x-tester": {"regex": "a{1001}"}}}]}),
    ]
}

/// Stands in for the webhook, and refuses the same five.
async fn refuse_them(stage: &Stage) -> Result<()> {
    let (member, namespace) = (stage.members[0], &stage.namespace);
    let is_refused = "'*.a.test' in object.spec.hosts || object.spec.http.exists(route, has(route.retries) || \
        has(route.headers) || has(route.corsPolicy) || (has(route.match) && route.match.exists(one, has(one.headers))))";
    let rule = json!({"apiGroups": ["networking.istio.io"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["virtualservices"]});
    let policy = json!({
        "matchConstraints": {
            "resourceRules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        },
        "validations": [{"expression": format!("!({is_refused})"), "message": "configuration is invalid"}],
    });
    let binding = json!({"policyName": namespace, "validationActions": ["Deny"]});
    let objects = [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| object("admissionregistration.k8s.io/v1", kind, namespace, json!({"spec": spec})));
    stage.apply(member, &objects).await?;
    let file = stage.dir.join("refused.json");
    let http = json!([{"route": [{"destination": {"host": "shop"}}]}]);
    std::fs::write(&file, virtual_service("probe", json!({"hosts": ["*.a.test"], "http": http})).to_string())?;
    eventually("the policy to take effect", PATIENCE, || async {
        let tried =
            member.kubectl(&["-n", namespace, "create", "--dry-run=server", "-f", &file.to_string_lossy()]).await;
        ensure!(tried.as_ref().is_err_and(|error| error.to_string().contains("configuration is invalid")), "{tried:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_route_that_the_cluster_refuses_touches_nothing_and_never_holds_up_a_removal() -> Result<()> {
    let stage = with_proxies("refused-routes", &["eu-1"]).await?;
    let member = stage.members[0];
    if !stage.lab.has_real_istio() {
        refuse_them(&stage).await?;
    }
    let traffic = serving_to(&stage, &workload(V1), &[in_mesh(&stage).scoped()]).await?;
    let untouched = live(&stage, "Service", "shop").await?;
    let _controller = stage.controller(&[]).await?;
    let with = |routing: &Value| patient(&stage, merged(json!({"trafficRouting": routing}), endless_bake()));
    for routing in refused_by_istiod() {
        stage.apply(stage.hub(), &[application(with(&routing))]).await?;
        until_condition(&stage, "RouteRefused", &["VirtualService refused-routes/shop"]).await?;
        assert_eq!(live(&stage, "Service", "shop").await?, untouched, "{routing}");
        ensure!(member.find("Deployment", &stage.namespace, "shop-primary").await?.is_none(), "{routing}");
        remove(&stage).await?;
    }
    expect_no_trace(&stage, member).await?;

    // After adoption, a refused route holds the wave.
    let [_, _, on_every_route, _, on_a_step] = refused_by_istiod();
    stage.apply(stage.hub(), &[application(with(&json!({})))]).await?;
    stage.until_phase(0, "Ready").await?;
    set_policy(&stage, with(&on_a_step)).await?;
    eventually("doctor to name the route before any release", PATIENCE, || async {
        let report = stage.run(&["doctor", "shop"]).await?.stdout;
        expect_words(&String::from_utf8(report)?, &["would refuse VirtualService"])
    })
    .await?;
    stage.set_image(V2).await?;
    until_hold(&stage, 1, "RouteRefused", "all").await?;
    expect_no_canary(&stage, "eu-1").await?;

    // In mid-release it stops neither the rollback nor the removal, which leaves the primary serving.
    set_policy(&stage, with(&json!({}))).await?;
    until_baking(&stage, 1).await?;
    set_policy(&stage, with(&on_every_route)).await?;
    remove(&stage).await?;
    expect_no_canary(&stage, "eu-1").await?;
    until_only(&traffic, V1).await?;
    traffic.expect_no_loss(None)
}

/// A seeded mix of settings, of which istiod takes some and refuses others.
fn some_routing(random: &mut fastrand::Rng) -> Value {
    let choices = json!({
        "gateways": [["mesh"], ["mesh", GATEWAY], [GATEWAY], ["a/b/c"]],
        "hosts": [["a.test"], ["*.a.test"], ["*"], ["a.test", "A.test"], ["a_b.test"], ["shop.svc", "10.0.0.1"]],
        "timeoutSeconds": [0, 1, 86400],
        "retries": [{"attempts": 0}, {"attempts": 2, "perTryTimeout": "1ms"}, {"retryOn": "5xx"}, {"attempts": 1, "retryOn": "soon"}],
        "headers": [{"request": {"add": {"a": "%START_TIME%"}}}, {"response": {"remove": ["a"]}}, {"request": {"add": {"host": "a"}}}],
        "corsPolicy": [{"allowOrigin": ["*"], "maxAge": "1h"}, {"allowOrigins": [{"suffix": ".test"}]}, {"maxAge": "1.5s"}],
        "match": [[{"uri": {"regex": "/a{2}"}}], [{"headers": {"a": {"prefix": "b"}}}], [{"queryParams": {"a": {"regex": "(b{40}){40}"}}}], [{"port": 8080, "method": {"exact": "GET"}}]],
        "mirror": [true],
    });
    let mut routing = json!({});
    for (field, values) in choices.as_object().into_iter().flatten() {
        if random.u8(..3) == 0 {
            routing[field] = items(values)[random.usize(..items(values).len())].clone();
        }
    }
    routing
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn any_generated_route_is_accepted_through_a_release_or_refused_before_anything_is_touched() -> Result<()> {
    let stage = Stage::new("any-route", &["us-1"]).await?;
    let empty = |image| merged(deployment(image, json!({})), json!({"spec": {"replicas": 0}}));
    stage.apply_to_members(&[empty(V1), service()]).await?;
    let controller = stage.controller(&[]).await?;
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), std::collections::BTreeMap::new());
    for _ in 0..30 {
        let (routing, untouched) = (some_routing(&mut random), live(&stage, "Service", "shop").await?);
        let analysis = json!({"sessionAffinity": random.bool().then(|| json!({}))});
        let policy = json!({"trafficRouting": routing, "trafficAnalysis": analysis, "drainSeconds": 0});
        stage.apply(stage.hub(), &[rollout(merged(manual_steps(&[50]), policy))]).await?;
        // The workload has no replicas, which says nothing about the route.
        let stalled = |status: &Value| {
            condition(status, "Stalled")["reason"]
                .as_str()
                .filter(|reason| *reason != "PrimaryStopped")
                .map(str::to_owned)
        };
        let is_adopted = |status: &Value| cluster_status(status, "us-1")["state"] == "Idle";
        let status = stage.until_status("a verdict", |status| is_adopted(status) || stalled(status).is_some()).await?;
        *outcomes.entry(stalled(&status).unwrap_or("accepted".into())).or_insert(0) += 1;
        if stalled(&status).is_some() {
            assert_eq!(live(&stage, "Service", "shop").await?, untouched, "{routing}: {}", status["message"]);
        } else {
            stage.set_image(V2).await?;
            let has_begun =
                |status: &Value| !status["release"]["progress"]["reachedAt"].is_null() || stalled(status).is_some();
            stage.until_status("the first step", has_begun).await?;
            stage.set_image(V1).await?;
        }
        remove_rollout(&stage).await?;
        stage.members[0].delete("VirtualService", &stage.namespace, "shop").await?;
        ensure!(!controller.process.log().contains("a write failed"), "{routing}: {}", controller.process.log());
    }
    crate::probes::announce(&format!("any-route: {outcomes:?}"));
    ensure!(outcomes.contains_key("accepted") && outcomes.contains_key("RouteRefused"), "{outcomes:?}");
    Ok(())
}

#[tokio::test]
async fn a_reference_grant_that_leaves_out_the_canary_holds_the_release() -> Result<()> {
    const EDGE: &str = "grants-edge";
    let stage = with_proxies("grants", &["eu-1"]).await?;
    let member = stage.members[0];
    member.create_namespace(EDGE, &[]).await?;
    member.follow_http_routes(EDGE).await?;
    let grant = |names: &[&str]| {
        let to = Vec::from_iter(names.iter().map(|name| json!({"group": "", "kind": "Service", "name": name})));
        let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": EDGE}]);
        object("gateway.networking.k8s.io/v1beta1", "ReferenceGrant", "edge", json!({"spec": {"from": from, "to": to}}))
    };
    let spec = json!({
        "parentRefs": [{"name": GATEWAY, "namespace": "grants"}],
        "rules": [{"backendRefs": [{"name": "shop", "namespace": "grants", "port": 8080}]}],
    });
    let route = json!({"metadata": {"namespace": EDGE}, "spec": spec});
    let route = object("gateway.networking.k8s.io/v1", "HTTPRoute", "site", route);
    let objects = [vec![kubernetes_gateway(&stage), grant(&["shop", "shop-canary"]), route], workload(V1)].concat();
    let outside = Target::new(EDGE, &public_host(&stage), 80).gateway(&format!("grants/{GATEWAY}")).scoped();
    let traffic = serving_to(&stage, &objects, &[outside]).await?;
    let block = json!({"trafficRoutingProvider": "gatewayapi", "rolloutPolicy": patient(&stage, endless_bake())});
    let _controller = adopt_with(&stage, application_with(block)).await?;

    stage.apply_to_members(&[grant(&["shop"])]).await?;
    until_condition(&stage, "ReferenceGrantMissing", &["HTTPRoute grants-edge/site", "shop-canary"]).await?;
    stage.set_image(V2).await?;
    until_hold(&stage, 1, "ReferenceGrantMissing", "all").await?;
    stage.apply_to_members(&[grant(&["shop", "shop-canary"])]).await?;
    until_served_by(&traffic, "eu-1", "canary", V2).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_mesh_that_spans_clusters_is_found_and_one_that_is_configured_from_another_cluster_is_left_alone()
-> Result<()> {
    // The signs count for the whole cluster, so no other test may see them.
    let mut stage = Stage::with_own_hub("found-mesh", &[], &[]).await?;
    let hub = stage.hub();
    stage.prepare(hub).await?;
    stage.members.push(hub);
    let labelled = |labels: Value| json!({"metadata": {"labels": labels}});
    let remote = object("v1", "Secret", "istio-remote-secret-us", labelled(json!({"istio/multiCluster": "true"})));
    let east_west =
        merged(labelled(json!({"topology.istio.io/network": "eu"})), json!({"spec": {"ports": [{"port": 15443}]}}));
    let east_west = object("v1", "Service", "istio-eastwestgateway", east_west);
    let waypoint = json!({"name": "a-waypoint", "labels": {"gateway.istio.io/managed": "istio.io-mesh-controller"}});
    let waypoint = merged(east_west.clone(), json!({"metadata": waypoint}));
    stage.deploy(&[vec![remote, east_west, waypoint], workload(V1)].concat()).await?;
    let controller = stage.controller(&[]).await?;
    let local = merged(rollout(json!({})), json!({"spec": {"destination": null}}));
    stage.apply(hub, std::slice::from_ref(&local)).await?;
    until_condition(&stage, "SharedMesh", &["Secret found-mesh/istio-remote-secret-us", "clusterLocal"]).await?;
    hub.delete("Secret", &stage.namespace, "istio-remote-secret-us").await?;
    until_condition(&stage, "SharedMesh", &["Service found-mesh/istio-eastwestgateway"]).await?;
    ensure!(hub.find("Deployment", &stage.namespace, "shop-primary").await?.is_none(), "it was adopted");
    stage.apply(hub, &[merged(local.clone(), json!({"spec": {"clusterLocal": true}}))]).await?;
    stage.until_phase(0, "Ready").await?;
    remove_rollout(&stage).await?;
    drop(controller);

    // A cluster whose mesh is configured from another has none of Istio's CRDs.
    hub.delete("Service", &stage.namespace, "istio-eastwestgateway").await?;
    hub.kubectl(&["delete", "crd", "virtualservices.networking.istio.io", "destinationrules.networking.istio.io"])
        .await?;
    let before = writes(&stage, hub).await?.len();
    let _controller = stage.controller(&[]).await?;
    stage.apply(hub, &[local]).await?;
    let status = until_condition(&stage, "Stalled", &["VirtualService", "configuration in this cluster"]).await?;
    assert_eq!(condition(&status, "Stalled")["reason"], "RouterMissing");
    remove_rollout(&stage).await?;
    let mut written = writes(&stage, hub).await?.split_off(before);
    let on_the_hub = ["rollouts", "events", "fleets"];
    written.retain(|write| !on_the_hub.iter().any(|kind| write.resource.starts_with(kind)));
    ensure!(written.is_empty(), "{written:?}");
    until_served(hub, &Target::new(&stage.namespace, "shop", 8080).plain()).await
}
