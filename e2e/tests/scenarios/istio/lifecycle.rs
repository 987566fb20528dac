//! A Rollout from adoption to removal, with each kind of route. No request may fail that the bad version did not answer.

use super::*;
use crate::{
    drill::*,
    probes::{announce, until_rolled_back},
};

const ABORTED: &str = "shop:v4";

#[derive(Clone, Copy, PartialEq)]
pub enum Routes {
    GeneratedVirtualService,
    OwnVirtualService,
    GeneratedHttpRoute,
    OwnHttpRoute,
}

impl Routes {
    pub fn is_generated(self) -> bool {
        matches!(self, Routes::GeneratedVirtualService | Routes::GeneratedHttpRoute)
    }

    /// The user's objects, and a patch for the `rollout` block. Both the mesh and the gateway lead to the Service.
    pub fn set_up(self, stage: &Stage) -> (Vec<Value>, Value) {
        let (host, gateway) = (public_host(stage), istio_gateway(stage, &[(80, "HTTP")]));
        let parents = json!([{"name": GATEWAY}, {"group": "", "kind": "Service", "name": "shop", "port": 8080}]);
        let block = |provider: &str, routing: Value| json!({"trafficRoutingProvider": provider, "rolloutPolicy": {"trafficRouting": routing}});
        match self {
            Routes::GeneratedVirtualService => {
                (vec![gateway], block("istio", json!({"gateways": ["mesh", GATEWAY], "hosts": [host]})))
            }
            Routes::OwnVirtualService => {
                let http = json!([{"route": [{"destination": {"host": "shop"}}]}]);
                let spec = json!({"hosts": ["shop", host], "gateways": ["mesh", GATEWAY], "http": http});
                (vec![gateway, virtual_service("shop", spec)], block("istio", json!({})))
            }
            Routes::GeneratedHttpRoute => {
                (vec![kubernetes_gateway(stage)], block("gatewayapi", json!({"gatewayRefs": parents})))
            }
            Routes::OwnHttpRoute => {
                let spec = json!({"parentRefs": parents, "rules": [{"backendRefs": [{"name": "shop", "port": 8080}]}]});
                let route = object("gateway.networking.k8s.io/v1", "HTTPRoute", "site", json!({"spec": spec}));
                (vec![kubernetes_gateway(stage), route], block("gatewayapi", json!({})))
            }
        }
    }
}

async fn run(namespace: &str, routes: Routes) -> Result<()> {
    // With the stand-in, waves have scenarios of their own.
    let members: &[&str] =
        if Lab::shared(lab_options()).await?.has_real_istio() { &["eu-1", "us-1"] } else { &["us-1"] };
    let stage = with_proxies(namespace, members).await?;
    let (objects, block) = routes.set_up(&stage);
    let callers = [in_mesh(&stage), in_mesh(&stage).scoped()];
    let mut traffic = serving_to(&stage, &[objects, workload(V1)].concat(), &callers).await?;
    if !routes.is_generated() {
        send_to(&stage, &mut traffic, &[at_gateway(&stage)]).await?;
    }

    let _controller = stage.controller(&[]).await?;
    let waves = Vec::from_iter(members.iter().map(|member| wave(member, json!({}))));
    // At 100% the primary has no weight, and istiod drops such a backend from an HTTPRoute.
    let policy = patient(&stage, merged(steps(&[30, 100]), json!({"waves": waves})));
    stage.apply(stage.hub(), &[application_with(merged(block, json!({"rolloutPolicy": policy})))]).await?;
    if routes.is_generated() {
        send_to(&stage, &mut traffic, &[at_gateway(&stage)]).await?;
    }
    stage.until_phase(0, "Ready").await?;

    // The routes have named this canary for longer than `drainSeconds` by the time that its pods are ready.
    let canaries = Pods::in_namespace(namespace).image(V2).label(ROLE, "canary");
    let slow_start = Behaviour::new().start_delay(Duration::from_secs(4));
    stage.members.iter().for_each(|member| member.set_behaviour(canaries.clone(), slow_start.clone()));
    stage.set_image(V2).await?;
    until_stage(&stage, 1, "Promotion").await?;
    let promoting = Mark::now();
    stage.until_phase(1, "Succeeded").await?;
    until_only(&traffic, V2).await?;
    traffic.expect_no_loss(None)?;
    let to_old_pods = traffic.in_cluster(members[0]).filter(|one| one.at >= promoting.0).to_image(V1);
    assert_eq!(to_old_pods, 0, "traffic returned to the primary before the proxies knew its new pods");

    // With two members, the first is promoted before the second shows the fault.
    misbehave(&stage, "us-1", V3, Behaviour::new().errors(50));
    stage.set_image(V3).await?;
    until_rolled_back(&stage, 2, "CheckFailed").await?;
    until_only(&traffic, V2).await?;

    stage.set_image(ABORTED).await?;
    until_served_by(&traffic, members[0], "canary", ABORTED).await?;
    abort(&stage, 3).await?;
    until_only(&traffic, V2).await?;

    stage.set_image(V2).await?;
    remove(&stage).await?;
    eventually("the user's own pods to answer", PATIENCE, || async {
        let sample = traffic.sample().await?;
        ensure!(sample.filter(|one| one.role.is_empty()).to_image(V2) == sample.total(), "{sample}");
        Ok(())
    })
    .await?;
    outlast_the_quiet_period(&traffic).await?;
    if stage.lab.has_real_istio() {
        announce(&format!("{namespace}: {}", traffic.all()));
    }
    traffic.expect_no_loss(Some(V3))
}

#[tokio::test]
async fn with_a_generated_virtual_service() -> Result<()> {
    run("life-generated", Routes::GeneratedVirtualService).await
}

#[tokio::test]
async fn with_the_users_own_virtual_service() -> Result<()> {
    run("life-own", Routes::OwnVirtualService).await
}

#[tokio::test]
async fn with_a_generated_http_route() -> Result<()> {
    run("life-generated-http", Routes::GeneratedHttpRoute).await
}

#[tokio::test]
async fn with_the_users_own_http_route() -> Result<()> {
    run("life-own-http", Routes::OwnHttpRoute).await
}
