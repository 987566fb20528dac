//! One pod's Envoy: a sidecar, or a gateway if the pod has Istio's annotation for one.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::netns::{ADMIN_PORT, PodNetwork};
use super::{Istio, access_log};
use crate::json::items;
use crate::net;
use crate::node::Identity;
use crate::runtime::Task;
use crate::sandbox::Process;

/// Istio's default `terminationDrainDuration`.
const TERMINATION_DRAIN: Duration = Duration::from_secs(5);

pub struct Envoy {
    pub network: PodNetwork,
    pub is_gateway: bool,
    admin: reqwest::Client,
    _metrics: Task,
    process: Process,
}

impl Envoy {
    pub(super) async fn start(
        istio: &Arc<Istio>,
        pod: &Value,
        identity: Arc<Identity>,
        address: Ipv4Addr,
    ) -> Result<Self> {
        let sandbox = &istio.site.sandbox;
        let dir = sandbox.subdirectory(&format!("envoy-{}-{}", identity.namespace, identity.name))?;
        let is_gateway = pod["metadata"]["annotations"]["inject.istio.io/templates"] == "gateway";
        let network = PodNetwork::create(sandbox, &dir, address, (!is_gateway).then_some(istio.kube_proxy)).await?;
        let node = node(pod, &identity, address, is_gateway);
        fs::write(dir.join("envoy.json"), bootstrap(node, address, istio.istiod.xds).to_string())?;
        let mut command = network.command(&istio.programs.envoy, &dir);
        command.args(["--config-path", "envoy.json", "--disable-hot-restart", "--concurrency", "1"]);
        command.args(["--drain-strategy", "immediate", "--drain-time-s", "45"]);
        command.args(["--file-flush-interval-msec", "100", "--log-level", "warning"]);
        let process = sandbox.spawn(command, dir.join("envoy.log"))?;
        let metrics = access_log::follow(Arc::downgrade(istio), identity, &dir)?;
        Ok(Self { network, is_gateway, admin: net::client(None)?, _metrics: metrics, process })
    }

    fn admin_url(&self, path: &str) -> String {
        format!("http://{}:{ADMIN_PORT}/{path}", self.network.address)
    }

    /// Whether it has its first configuration.
    pub async fn is_ready(&self) -> bool {
        net::call(self.admin.get(self.admin_url("ready"))).await.is_ok_and(|(status, _)| status == 200)
    }

    /// Does what Istio's agent does when its pod is told to stop.
    pub async fn terminate(&self) {
        let drain = self.admin.post(self.admin_url("drain_listeners?inboundonly&graceful&skip_exit"));
        let _ = net::call(drain).await;
        tokio::time::sleep(TERMINATION_DRAIN).await;
        self.process.kill();
    }
}

fn node(pod: &Value, identity: &Identity, address: Ipv4Addr, is_gateway: bool) -> Value {
    let Identity { namespace, name, labels, workload, .. } = identity;
    let kind = if is_gateway { "router" } else { "sidecar" };
    let ports = Vec::from_iter(items(&pod["spec"]["containers"]).iter().flat_map(|one| items(&one["ports"])));
    json!({
        "id": format!("{kind}~{address}~{name}.{namespace}~{namespace}.svc.cluster.local"),
        "cluster": format!("{workload}.{namespace}"),
        "metadata": {
            "ISTIO_VERSION": "1.32.0",
            "CLUSTER_ID": "Kubernetes",
            "NAMESPACE": namespace,
            "WORKLOAD_NAME": workload,
            "LABELS": labels,
            "INSTANCE_IPS": address,
            "INTERCEPTION_MODE": "REDIRECT",
            "POD_PORTS": json!(ports).to_string(),
        },
    })
}

fn bootstrap(node: Value, address: Ipv4Addr, xds: SocketAddr) -> Value {
    const HTTP_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let socket = |at: SocketAddr| json!({"socket_address": {"address": at.ip(), "port_value": at.port()}});
    let from_istiod = json!({"ads": {}, "initial_fetch_timeout": "0s", "resource_api_version": "V3"});
    let istiod = json!({
        "name": "xds-grpc",
        "type": "STATIC",
        "connect_timeout": "5s",
        "load_assignment": {
            "cluster_name": "xds-grpc",
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": socket(xds)}}]}],
        },
        "typed_extension_protocol_options": {HTTP_OPTIONS: {
            "@type": format!("type.googleapis.com/{HTTP_OPTIONS}"),
            "explicit_http_config": {"http2_protocol_options": {}},
        }},
    });
    let runtime = json!({"name": "istio", "static_layer": {"re2.max_program_size.error_level": 32768}});
    json!({
        "node": node,
        "admin": {"address": socket((address, ADMIN_PORT).into())},
        "layered_runtime": {"layers": [runtime]},
        "dynamic_resources": {
            "lds_config": from_istiod,
            "cds_config": from_istiod,
            "ads_config": {
                "api_type": "DELTA_GRPC",
                "transport_api_version": "V3",
                "set_node_on_first_message_only": true,
                "grpc_services": [{"envoy_grpc": {"cluster_name": "xds-grpc"}}],
            },
        },
        "static_resources": {"clusters": [istiod]},
    })
}
