//! istiod, its validation webhook, and the relay that makes it late.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{XDS_DELAY, access_log};
use crate::api::Api;
use crate::control_plane::Site;
use crate::runtime::Task;
use crate::sandbox::{Process, server_command};
use crate::{net, network};

const NAMESPACE: &str = "istio-system";

const ENVIRONMENT: [(&str, &str); 9] = [
    // Upstream Envoy lacks these two filters.
    ("PILOT_ENABLE_METADATA_EXCHANGE", "false"),
    ("PILOT_ENABLE_ALPN_FILTER", "false"),
    // The lab starts the proxies and registers the webhook.
    ("INJECT_ENABLED", "false"),
    ("PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER", "false"),
    ("INJECTION_WEBHOOK_CONFIG_NAME", ""),
    ("VALIDATION_WEBHOOK_CONFIG_NAME", ""),
    ("ENABLE_LEADER_ELECTION", "false"),
    // Otherwise it asks the metadata services of clouds.
    ("CLOUD_PLATFORM", "none"),
    // A gateway is sent only the Services that its routes name, which is the harder case.
    ("PILOT_FILTER_GATEWAY_CLUSTER_CONFIG", "true"),
];

pub struct Istiod {
    /// Where proxies connect.
    pub xds: SocketAddr,
    _relay: Task,
    _process: Process,
}

impl Istiod {
    pub async fn start(site: &Site, program: &Path, api: &Api) -> Result<Self> {
        let dir = site.sandbox.subdirectory(&format!("{}-istiod", api.kubeconfig.name))?;
        api.kubeconfig.write(dir.join("kubeconfig"))?;
        let mesh = json!({
            "enableAutoMtls": false,
            "defaultProviders": {"metrics": []},
            "accessLogFile": access_log::FILE,
            "accessLogEncoding": "JSON",
            "accessLogFormat": access_log::format(),
        });
        let pki = &site.pki;
        for (file, text) in
            [("mesh", &mesh.to_string()), ("ca.crt", &pki.ca), ("tls.crt", &pki.certificate), ("tls.key", &pki.key)]
        {
            fs::write(dir.join(file), text)?;
        }
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        api.apply("lab", true, "", &namespace).await?;
        // Without it, sidecars wait for certificates.
        let plain = json!({
            "apiVersion": "security.istio.io/v1",
            "kind": "PeerAuthentication",
            "metadata": {"name": "default"},
            "spec": {"mtls": {"mode": "DISABLE"}},
        });
        api.apply("lab", true, NAMESPACE, &plain).await?;

        let address = || net::free_port().map(net::loopback);
        let (http, https, grpc) = (address()?, address()?, address()?);
        let mut command = server_command(program, &dir);
        command.envs(ENVIRONMENT).args([
            "discovery",
            "--kubeconfig=kubeconfig",
            "--meshConfig=mesh",
            &format!("--namespace={NAMESPACE}"),
            &format!("--httpAddr={http}"),
            &format!("--httpsAddr={https}"),
            &format!("--grpcAddr={grpc}"),
            &format!("--monitoringAddr={}", address()?),
            "--secureGRPCAddr=",
            "--ctrlz_port=0",
            "--caCertFile=ca.crt",
            "--tlsCertFile=tls.crt",
            "--tlsKeyFile=tls.key",
        ]);
        let process = site.sandbox.spawn(command, dir.join("istiod.log"))?;
        process.wait_until_ok(&format!("http://{http}/ready")).await?;
        api.apply("lab", true, "", &webhook(https, &pki.ca)).await?;

        let (xds, relay) = net::listen_on((network::next_address(), 15010).into(), move |proxy| async move {
            let _ = relay(proxy, grpc).await;
        })?;
        Ok(Self { xds, _relay: relay, _process: process })
    }
}

fn webhook(address: SocketAddr, ca: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "istiod"},
        "webhooks": [{
            "name": "validation.istio.io",
            "clientConfig": {"url": format!("https://{address}/validate"), "caBundle": STANDARD.encode(ca)},
            "rules": [{
                "operations": ["CREATE", "UPDATE"],
                "apiGroups": ["networking.istio.io", "security.istio.io"],
                "apiVersions": ["*"],
                "resources": ["*"],
            }],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    })
}

/// Passes a proxy's requests on at once, and each of istiod's answers [`XDS_DELAY`] after it was sent.
async fn relay(mut proxy: TcpStream, istiod: SocketAddr) -> Result<()> {
    let mut istiod = TcpStream::connect(istiod).await?;
    istiod.set_nodelay(true)?;
    let ((mut from_proxy, mut to_proxy), (mut from_istiod, mut to_istiod)) = (proxy.split(), istiod.split());
    let (queue, mut queued) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let length @ 1.. = from_istiod.read(&mut buffer).await? {
            queue.send((Instant::now() + XDS_DELAY, buffer[..length].to_vec()))?;
        }
        anyhow::Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = queued.recv().await {
            sleep_until(due).await;
            to_proxy.write_all(&bytes).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        sent = tokio::io::copy(&mut from_proxy, &mut to_istiod) => Ok(sent.map(drop)?),
        answered = futures::future::try_join(read, write) => answered.map(drop),
    }
}
