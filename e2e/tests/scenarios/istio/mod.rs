//! Scenarios for Istio's own behaviour. `make test` runs them against the stand-in, and `make test-istio` against real
//! istiod and Envoy. Those that only real Istio can run are marked as ignored.

mod edits;
pub mod lifecycle;
mod protocols;
mod refusals;
mod verdicts;
mod visibility;

use std::time::Duration;

use crate::{common::*, member::*};

/// The name of the gateway, its pod and its Service.
pub const GATEWAY: &str = "public";

/// A stage whose members are to have a caller with a sidecar, one whose sidecar is scoped to `shop`, and a gateway.
/// [`serving_to`] starts them.
pub async fn with_proxies(namespace: &str, members: &[&str]) -> Result<Stage> {
    let stage = Stage::new(namespace, members).await?;
    for member in &stage.members {
        member.install(Crds::IstioProxies).await?;
        member.follow_http_routes(namespace).await?;
    }
    let hosts = [format!("./shop.{namespace}.svc.cluster.local")];
    let scope = json!({"workloadSelector": {"labels": {"app": "scoped"}}, "egress": [{"hosts": hosts}]});
    let ports = json!([{"name": "http", "port": 80}, {"name": "tcp", "port": 31400}, {"name": "tls", "port": 443}]);
    let objects = [
        object("networking.istio.io/v1", "Sidecar", "scoped", json!({"spec": scope})),
        object("v1", "Service", GATEWAY, json!({"spec": {"selector": {"app": GATEWAY}, "ports": ports}})),
    ];
    stage.apply_to_members(&objects).await.map(|()| stage)
}

/// Starts proxies that know all that there is so far, and hear of every later change late.
async fn start_proxies(stage: &Stage, member: &Cluster) -> Result<()> {
    let namespace = &stage.namespace;
    if stage.lab.has_real_istio() {
        until_endpoints_are_listed(member, namespace).await?;
        let gateway =
            json!({"labels": {"gateway": namespace}, "annotations": {"inject.istio.io/templates": "gateway"}});
        let pods = [caller("load"), caller("scoped"), merged(caller(GATEWAY), json!({"metadata": gateway}))];
        run_pods(member, namespace, &pods).await?;
    }
    member.set_lag(namespace, LAG);
    member.set_endpoint_lag(namespace, Duration::from_secs(1));
    Ok(())
}

async fn until_endpoints_are_listed(member: &Cluster, namespace: &str) -> Result<()> {
    for service in member.list("Service", namespace, "").await?.iter().filter(|service| name(service) != GATEWAY) {
        let labels = service["spec"]["selector"].as_object().into_iter().flatten();
        let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        eventually(&format!("the endpoints of {}", name(service)), PATIENCE, || async {
            let pods = member.list("Pod", namespace, &selector).await?;
            let slices = member
                .list("EndpointSlice", namespace, &format!("kubernetes.io/service-name={}", name(service)))
                .await?;
            let ready = slices
                .iter()
                .flat_map(|slice| items(&slice["endpoints"]))
                .filter(|one| one["conditions"]["ready"] == true);
            ensure!(ready.count() == pods.len(), "{slices:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

fn caller(app: &str) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": app}]});
    object("v1", "Pod", app, json!({"metadata": {"labels": {"app": app}}, "spec": spec}))
}

async fn run_pods(member: &Cluster, namespace: &str, pods: &[Value]) -> Result<()> {
    for pod in pods {
        member.apply(namespace, &pod.to_string()).await?;
    }
    for pod in pods {
        eventually(&format!("pod {} to be ready", name(pod)), PATIENCE, || async {
            let status = member.get("Pod", namespace, name(pod)).await?["status"].take();
            ensure!(status["containerStatuses"][0]["ready"] == true, "{status}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Istio's Gateway with these servers, each as its port and protocol.
pub fn istio_gateway(stage: &Stage, servers: &[(u16, &str)]) -> Value {
    let server = |&(number, protocol): &(u16, &str)| {
        let port = json!({"number": number, "name": format!("port-{number}"), "protocol": protocol});
        let tls = (protocol == "TLS").then(|| json!({"mode": "PASSTHROUGH"}));
        merged(json!({"port": port, "hosts": ["*"]}), json!({"tls": tls}))
    };
    let spec = json!({"selector": {"gateway": stage.namespace}, "servers": Vec::from_iter(servers.iter().map(server))});
    object("networking.istio.io/v1", "Gateway", GATEWAY, json!({"spec": spec}))
}

/// Gateway API's Gateway, served by the gateway's pod.
pub fn kubernetes_gateway(stage: &Stage) -> Value {
    let address = format!("{GATEWAY}.{}.svc.cluster.local", stage.namespace);
    let spec = json!({
        "gatewayClassName": "istio",
        "addresses": [{"type": "Hostname", "value": address}],
        "listeners": [{"name": "http", "protocol": "HTTP", "port": 80, "allowedRoutes": {"namespaces": {"from": "All"}}}],
    });
    object("gateway.networking.k8s.io/v1", "Gateway", GATEWAY, json!({"spec": spec}))
}

pub fn public_host(stage: &Stage) -> String {
    format!("{}.test", stage.namespace)
}

pub fn in_mesh(stage: &Stage) -> Target {
    Target::new(&stage.namespace, "shop", 8080)
}

pub fn at_gateway(stage: &Stage) -> Target {
    Target::new(&stage.namespace, &public_host(stage), 80).gateway(GATEWAY).scoped()
}

/// `policy` with a `drainSeconds` that outlasts the proxies' delays. Real ones have the machine's to add.
pub fn patient(stage: &Stage, policy: Value) -> Value {
    merged(json!({"drainSeconds": if stage.lab.has_real_istio() { 6 } else { 3 }}), policy)
}

/// Starts steady requests to each of `targets` in every member, as soon as it answers there.
pub async fn send_to(stage: &Stage, traffic: &mut Traffic, targets: &[Target]) -> Result<()> {
    for member in &stage.members {
        for target in targets {
            until_served(member, target).await?;
            traffic.add(member, target.clone())?;
        }
    }
    Ok(())
}

/// Deploys `objects`, starts the proxies, and starts steady requests to `targets`.
pub async fn serving_to(stage: &Stage, objects: &[Value], targets: &[Target]) -> Result<Traffic> {
    stage.deploy(objects).await?;
    futures::future::try_join_all(stage.members.iter().map(|member| start_proxies(stage, member))).await?;
    let mut traffic = stage.no_traffic();
    send_to(stage, &mut traffic, targets).await.map(|()| traffic)
}

/// Waits until only `image` answers. Late proxies go on using pods that are terminating for a moment.
pub async fn until_only(traffic: &Traffic, image: &str) -> Result<()> {
    eventually(&format!("only {image} to answer"), PATIENCE, || traffic.expect_only(image)).await
}
