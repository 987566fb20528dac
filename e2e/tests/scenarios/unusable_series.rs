//! Series and servers that can give no verdict are named before any traffic, and servers that are hard to reach work.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use http::StatusCode;
use parking_lot::Mutex;

use crate::{
    common::*,
    drill::until_message,
    member::{abort, object},
    metric_stacks::{Setup, policy},
    metrics::{point_at, until_check},
    probes::skip,
    receiver::Receiver,
};

async fn expect_held_before_traffic(stage: &Stage, reason: &str, words: &[&str]) -> Result<()> {
    let status = until_message(stage, words).await?;
    assert_eq!(condition(&status, "Stalled")["reason"], reason);
    ensure!(status["release"]["firstTrafficAt"].is_null(), "{status:#}");
    let doctor = stage.run(&["doctor", "shop"]).await?;
    let report = String::from_utf8_lossy(&doctor.stdout).split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(!doctor.status.success(), "{report}");
    expect_words(&report, words)
}

/// Starts a Prometheus for the stage's member that scrapes `callers`.
async fn scraping(stage: &Stage, callers: &Callers) -> Result<Stack> {
    let stack = Stack::start(stage.lab, &stage.namespace, Layout::Single, callers.address, 1).await?;
    point_at(stage, stage.members[0].name(), json!(stack.url)).await.map(|()| stack)
}

async fn until_scraped(stack: &Stack, selector: &str) -> Result<()> {
    eventually(&format!("two scrapes of {selector}"), PATIENCE, || async {
        let scrapes = stack.value(&format!("count_over_time({selector}[1m])")).await?;
        ensure!(scrapes >= Some(2.0), "{scrapes:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_label_that_telemetry_drops_is_named() -> Result<()> {
    let stage = Stage::new("dropped-label", &["eu-1"]).await?;
    let callers = Callers::start(&stage.namespace)?;
    callers.drop_label("destination_service_name");
    callers.send(0..1, "primary", 200, 100);
    let stack = scraping(&stage, &callers).await?;
    stage.deploy(&workload(V1)).await?;
    let _controller = adopt(&stage, policy(&[])).await?;
    let is_held_for = async |label: &str, image: &str| {
        until_scraped(&stack, &format!("istio_requests_total{{{label}=''}}")).await?;
        stage.set_image(image).await?;
        expect_held_before_traffic(&stage, "SeriesUnusable", &[&format!("has no label {label}")]).await
    };
    is_held_for("destination_service_name", V2).await?;
    abort(&stage, 1).await?;
    callers.drop_label("response_code");
    is_held_for("response_code", V3).await
}

/// A stand-in for Google's managed Prometheus in front of a real one. It refuses parameters that it doesn't know, and
/// queries that have any of the `refused` texts.
async fn strict_front(upstream: String, refused: Arc<Mutex<Vec<&'static str>>>) -> Result<String> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let answer = move |request: Request| async move {
        let url: reqwest::Url = format!("{upstream}{}", request.uri()).parse().map_err(|_| StatusCode::BAD_REQUEST)?;
        let is_refused = url.query_pairs().any(|(name, value)| {
            !["query", "start", "end", "step"].contains(&&*name)
                || refused.lock().iter().any(|text| value.contains(text))
        });
        if is_refused {
            let error = json!({"status": "error", "errorType": "bad_data", "error": "unsupported matchtype"});
            return Ok((StatusCode::BAD_REQUEST, error.to_string()));
        }
        if url.query().is_some_and(|query| query.contains("unsummed")) {
            return Ok((StatusCode::OK, " ".repeat(12 << 20)));
        }
        let reply = client.get(url).send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        Ok::<_, StatusCode>((reply.status(), reply.text().await.unwrap_or_default()))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok(url)
}

#[tokio::test]
async fn the_queries_of_a_release_are_tried_first_and_need_no_pattern_for_a_name() -> Result<()> {
    let setup = Setup::start("strict-server", Layout::Single, 4).await?;
    let refused = Arc::new(Mutex::new(vec!["__name__", "_sum{"]));
    setup.ask(&strict_front(setup.stack.url.clone(), refused.clone()).await?).await?;
    let unsummed = json!({"name": "unsummed", "dryRun": true, "customMetric": {"query": "unsummed"}});
    let _controller = adopt(&setup.stage, policy(&[unsummed])).await?;
    let _sending = [setup.steady("primary", 200), setup.steady("canary", 200)];
    setup.until_scraped(4).await?;
    setup.stage.set_image(V2).await?;
    expect_held_before_traffic(&setup.stage, "InvalidQuery", &["compare", "unsupported matchtype"]).await?;

    refused.lock().pop();
    let is_compared = |status: &Value| status["release"]["comparison"]["requests"].as_f64() > Some(0.0);
    setup.stage.until_status("the comparison to count", is_compared).await?;
    until_check(&setup.stage, 1, "Error", &["over 1 MiB", "aggregate with sum()"]).await
}

#[tokio::test]
async fn a_router_that_cannot_count_the_canary_is_named_with_the_remedy() -> Result<()> {
    let stage = Stage::new("uncounted", &["eu-1"]).await?;
    stage.members[0].install(Crds::GatewayApi).await?;
    stage.members[0].follow_http_routes(&stage.namespace).await?;
    let envoy = |cluster: &str| {
        format!("envoy_cluster_upstream_rq{{envoy_cluster_name=\"{cluster}\",envoy_response_code=\"200\"}} 1\n")
    };
    let callers = Callers::start(&stage.namespace)?;
    callers.also_export(envoy("httproute/uncounted/site/rule/0"));
    let stack = scraping(&stage, &callers).await?;
    stage.deploy(&workload(V1)).await?;
    let spec =
        json!({"parentRefs": [{"name": "public"}], "rules": [{"backendRefs": [{"name": "shop", "port": 8080}]}]});
    let route = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "site"}, "spec": spec});
    stage.apply_to_members(&[route]).await?;
    let routed = |policy| merged(rollout(policy), json!({"spec": {"trafficRoutingProvider": "gatewayapi"}}));
    let _controller = adopt_with(&stage, routed(json!({}))).await?;
    until_scraped(&stack, "envoy_cluster_upstream_rq").await?;
    stage.set_image(V2).await?;
    expect_held_before_traffic(&stage, "SeriesUnusable", &["mergeBackends"]).await?;
    abort(&stage, 1).await?;

    callers.also_export(envoy("service/uncounted/shop/8080"));
    let sticky = json!({"trafficAnalysis": {"sessionAffinity": {"cookieName": "canary"}}});
    stage.apply(stage.hub(), &[routed(sticky)]).await?;
    stage.until_status("the new policy to be seen", |_| true).await?;
    until_scraped(&stack, "envoy_cluster_upstream_rq{envoy_cluster_name=~'service/.*'}").await?;
    stage.set_image(V3).await?;
    expect_held_before_traffic(&stage, "SeriesUnusable", &["remove sessionAffinity"]).await
}

#[tokio::test]
async fn a_wildcard_host_that_ingress_nginx_does_not_count_is_named_with_the_remedy() -> Result<()> {
    let stage = Stage::new("wildcard", &["eu-1"]).await?;
    let callers = Callers::start(&stage.namespace)?;
    let stack = scraping(&stage, &callers).await?;
    let backend = json!({"service": {"name": "shop", "port": {"number": 8080}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let spec = json!({"ingressClassName": "nginx", "rules": [{"host": "*.shop.test", "http": {"paths": paths}}]});
    stage.deploy(&workload(V1)).await?;
    stage.apply_to_members(&[object("networking.k8s.io/v1", "Ingress", "site", json!({"spec": spec}))]).await?;
    let routed = merged(rollout(json!({})), json!({"spec": {"trafficRoutingProvider": "nginx"}}));
    let _controller = adopt_with(&stage, routed).await?;
    until_scraped(&stack, "up").await?;
    stage.set_image(V2).await?;
    expect_held_before_traffic(&stage, "SeriesUnusable", &["--metrics-per-host=false"]).await
}

#[tokio::test]
async fn a_prometheus_and_a_hook_that_the_service_proxy_cannot_reach_are_called_by_port_forward() -> Result<()> {
    let stage = Stage::new("blocked-proxy", &[ENDPOINTS_MEMBER]).await?;
    if let Err(why) = stage.lab.pod_network() {
        return skip(&why.to_string());
    }
    let (member, namespace, receiver) = (stage.members[0], &stage.namespace, Receiver::start().await?);
    // The pod's own address never answers, as behind a security group.
    misbehave(&stage, "ap-1", "blocked", Behaviour::new().latency(Duration::from_secs(FOREVER)));
    let forwarded = Forwarded::start(member, namespace, "blocked", 9090, member.prometheus().address().port()).await?;
    let address = format!("http://blocked.{namespace}:9090");
    stage
        .hub()
        .patch("AttachedCluster", namespace, "ap-1", json!({"spec": {"prometheus": {"address": address}}}))
        .await?;
    let _traffic = serving(&stage, &workload(V1)).await?;
    let _controller = adopt(&stage, endless_bake()).await?;
    stage.set_image(V2).await?;
    until_check(&stage, 1, "Pass", &["100%"]).await?;

    misbehave(&stage, "ap-1", "gate", Behaviour::new().latency(Duration::from_secs(FOREVER)));
    let _forwarded = forwarded.replace(member, namespace, "gate", 80, receiver.port).await?;
    let hook = json!({"name": "gate", "type": "rollout", "url": format!("http://gate.{namespace}/check"), "timeoutSeconds": 2});
    set_policy(&stage, merged(endless_bake(), json!({"trafficAnalysis": {"metrics": null, "hooks": [hook]}}))).await?;
    receiver.until_call("/check", |_| true).await.map(drop)
}
