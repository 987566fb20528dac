//! gRPC, TCP, TLS, and the routes for testers and cookies, none of which the stand-in carries as Envoy does.

use super::*;
use crate::drill::*;

/// Adopts, releases and removes under requests to `targets`, each of which must reach the canary.
async fn release(stage: &Stage, objects: &[Value], block: Value, targets: &[Target]) -> Result<()> {
    let (gateway, mesh): (Vec<_>, Vec<_>) = targets.iter().cloned().partition(Target::is_for_a_gateway);
    let mut traffic = serving_to(stage, objects, &mesh).await?;
    let _controller = stage.controller(&[]).await?;
    let policy = json!({"rolloutPolicy": patient(stage, manual_steps(&[50]))});
    stage.apply(stage.hub(), &[application_with(merged(policy, block))]).await?;
    send_to(stage, &mut traffic, &gateway).await?;
    stage.until_phase(0, "Ready").await?;
    stage.set_image(V2).await?;
    until_step(stage, 1, 50).await?;
    for target in targets {
        until_answered_by(stage, target, V2).await?;
    }
    promote(stage, 1).await?;
    remove(stage).await?;
    outlast_the_quiet_period(&traffic).await?;
    traffic.expect_no_loss(None)
}

async fn until_answered_by(stage: &Stage, target: &Target, image: &str) -> Result<Sample> {
    eventually(&format!("{image} to answer {target:?}"), PATIENCE, || async {
        let sample = stage.members[0].request(target).await?;
        ensure!(sample.image == image, "{sample:?}");
        Ok(sample)
    })
    .await
}

fn with_port(name: &str, port: u16) -> Vec<Value> {
    let ports = json!([{"name": name, "port": port, "targetPort": 8080}]);
    vec![deployment(V1, json!({})), merged(service(), json!({"spec": {"ports": ports}}))]
}

/// Weights apply to connections, so each request has its own.
fn on_new_connections(target: Target) -> Target {
    target.header("connection", "close")
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn grpc_through_a_generated_virtual_service() -> Result<()> {
    let stage = with_proxies("grpc", &["eu-1"]).await?;
    let (objects, block) = lifecycle::Routes::GeneratedVirtualService.set_up(&stage);
    let targets = [in_mesh(&stage).scoped().grpc(), at_gateway(&stage).grpc()];
    release(&stage, &[objects, with_port("grpc", 8080)].concat(), block, &targets).await
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn grpc_through_a_generated_grpc_route() -> Result<()> {
    let stage = with_proxies("grpc-route", &["eu-1"]).await?;
    let (objects, block) = lifecycle::Routes::GeneratedHttpRoute.set_up(&stage);
    let block = merged(block, json!({"rolloutPolicy": {"trafficRouting": {"protocol": "grpc"}}}));
    let targets = [in_mesh(&stage).scoped().grpc(), at_gateway(&stage).grpc()];
    release(&stage, &[objects, with_port("grpc", 8080)].concat(), block, &targets).await
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn tcp_through_a_gateway_server_on_another_port() -> Result<()> {
    let stage = with_proxies("tcp", &["us-1"]).await?;
    let objects = [vec![istio_gateway(&stage, &[(31400, "TCP")])], with_port("tcp", 9200)].concat();
    let block = json!({"port": 9200, "rolloutPolicy": {"trafficRouting": {"gateways": ["mesh", GATEWAY]}}});
    let to = |port| on_new_connections(Target::new(&stage.namespace, "shop", port).scoped());
    release(&stage, &objects, block, &[to(9200), to(31400).gateway(GATEWAY)]).await
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn tls_through_the_users_own_route() -> Result<()> {
    let stage = with_proxies("tls", &["us-1"]).await?;
    let tls = json!([{"match": [{"sniHosts": ["pod.lab.test"]}], "route": [{"destination": {"host": "shop"}}]}]);
    let spec = json!({"hosts": ["shop", "pod.lab.test"], "gateways": ["mesh", GATEWAY], "tls": tls});
    let routes = vec![istio_gateway(&stage, &[(443, "TLS")]), virtual_service("shop", spec)];
    let to = on_new_connections(Target::new(&stage.namespace, "shop", 443).scoped().tls());
    let objects = [routes, with_port("tls", 443)].concat();
    release(&stage, &objects, json!({"port": 443}), &[to.clone(), to.gateway(GATEWAY)]).await
}

async fn testers_and_cookies(namespace: &str, routes: lifecycle::Routes) -> Result<()> {
    let stage = with_proxies(namespace, &["us-1"]).await?;
    let (objects, block) = routes.set_up(&stage);
    let target = at_gateway(&stage);
    let tester = target.clone().header("x-tester", "yes");
    let traffic = serving_to(&stage, &[objects, workload(V1)].concat(), &[target.clone(), tester.clone()]).await?;
    let extras = json!({
        "trafficRouting": {"match": [{"headers": {"x-tester": {"exact": "yes"}}}]},
        "trafficAnalysis": {"sessionAffinity": {}},
    });
    let policy = patient(&stage, merged(endless_bake(), extras));
    let _controller = adopt_with(&stage, application_with(merged(block, json!({"rolloutPolicy": policy})))).await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    let mut expected = vec![(tester, V2)];
    for image in [V1, V2] {
        let answer = until_answered_by(&stage, &target, image).await?;
        let cookie = answer.response_headers["set-cookie"].to_str()?.split(';').next().unwrap_or_default();
        expected.push((target.clone().header("cookie", cookie), image));
    }
    for (target, image) in expected {
        assert_eq!(stage.members[0].load(target, 40)?.next(40, PATIENCE).await?.to_image(image), 40);
    }
    abort(&stage, 1).await?;
    until_only(&traffic, V1).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn testers_and_cookies_in_a_virtual_service() -> Result<()> {
    testers_and_cookies("extras", lifecycle::Routes::OwnVirtualService).await
}

#[tokio::test]
#[ignore = "it needs real Istio"]
async fn testers_and_cookies_in_an_http_route() -> Result<()> {
    testers_and_cookies("extras-http", lifecycle::Routes::OwnHttpRoute).await
}
