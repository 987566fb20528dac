//! The HTTP server that a running pod is, and the way to call it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use http::HeaderValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::behaviour::{Answer, Behaviour, Overrides};
use crate::json::{self, Labels, items, strings, text};
use crate::net;

/// The headers in which a pod tells who answered.
pub mod header {
    pub const POD: &str = "x-lab-pod";
    pub const IMAGE: &str = "x-lab-image";
    pub const ROLE: &str = "x-lab-role";
    pub const VALUE: &str = "x-lab-value";
    /// Also on requests: the mesh makes no connection to a pod, so it names the port that it means.
    pub const PORT: &str = "x-lab-port";
}

/// What selectors, overrides and metrics need to know about a pod.
#[derive(Debug, Default)]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    /// The first container's.
    pub image: String,
    pub labels: Labels,
    /// The Deployment or other controller that it belongs to.
    pub workload: String,
    pub named_ports: BTreeMap<String, u16>,
}

impl Identity {
    pub fn of(pod: &Value) -> Self {
        let labels = strings(&pod["metadata"]["labels"]);
        let owner = pod["metadata"]["ownerReferences"][0]["name"].as_str().unwrap_or(json::name(pod));
        let deployment = labels.get("pod-template-hash").and_then(|hash| owner.strip_suffix(&format!("-{hash}")));
        let containers = items(&pod["spec"]["containers"]);
        let ports = containers.iter().flat_map(|container| items(&container["ports"]));
        Self {
            namespace: json::namespace(pod).to_owned(),
            name: json::name(pod).to_owned(),
            image: text(&pod["spec"]["containers"][0]["image"]).to_owned(),
            workload: deployment.unwrap_or(owner).to_owned(),
            named_ports: ports
                .filter_map(|port| Some((port["name"].as_str()?.to_owned(), port["containerPort"].as_u64()? as u16)))
                .collect(),
            labels,
        }
    }

    /// The number that a Service's `targetPort` has for this pod.
    pub fn port(&self, target: &Value) -> Option<u16> {
        match target {
            Value::String(name) => self.named_ports.get(name).copied(),
            number => number.as_u64().map(|port| port as u16),
        }
    }

    pub fn role(&self) -> Option<&str> {
        self.labels.get("tidegate.dev/role").map(String::as_str)
    }
}

/// Answers a pod's requests, by whichever way they come.
#[derive(Clone)]
pub(super) struct Responder {
    pod: Arc<Identity>,
    own: Arc<Behaviour>,
    overrides: watch::Receiver<Overrides>,
    served: Arc<AtomicU64>,
}

impl Responder {
    pub fn new(pod: Arc<Identity>, own: Behaviour, overrides: watch::Receiver<Overrides>) -> Self {
        Self { pod, own: own.into(), overrides, served: Arc::default() }
    }

    fn behaviour(&self) -> Behaviour {
        self.overrides.borrow().apply(&self.pod, &self.own)
    }

    /// `None` means that the connection is to be dropped.
    pub async fn respond(self, request: http::Request<()>) -> Option<net::Response> {
        Some(self.answer(request).await?.map(Body::from))
    }

    async fn answer(self, request: http::Request<()>) -> Option<http::Response<Bytes>> {
        let behaviour = self.behaviour();
        answer(self.pod, behaviour, self.served.fetch_add(1, Ordering::Relaxed), request).await
    }
}

/// A running pod, as the stand-in mesh calls it. Both are in this process, so no connection is made.
pub struct PodServer {
    pub started: Instant,
    responder: Responder,
}

impl PodServer {
    pub(super) fn start(responder: Responder) -> Self {
        Self { started: Instant::now(), responder }
    }

    /// How long the pod is set to take over a request.
    pub fn latency(&self) -> Duration {
        self.responder.behaviour().latency.unwrap_or_default()
    }

    /// `None` means that the pod dropped the connection. The caller sets the deadline.
    pub async fn send(&self, request: http::Request<()>) -> Option<http::Response<Bytes>> {
        self.responder.clone().answer(request).await
    }
}

async fn answer(
    pod: Arc<Identity>,
    behaviour: Behaviour,
    serial: u64,
    request: http::Request<()>,
) -> Option<http::Response<Bytes>> {
    if let Some(latency) = behaviour.latency {
        tokio::time::sleep(latency).await;
    }
    let is_grpc = net::header(request.headers(), "content-type").is_some_and(|it| it.starts_with("application/grpc"));
    let has_dependency_failed = match &behaviour.dependency {
        Some(dependency) => !dependency.0(pod.image.clone()).await,
        None => false,
    };
    let (status, grpc_status) = match behaviour.answer(serial) {
        _ if has_dependency_failed => (500, None),
        Answer::Success => (200, is_grpc.then_some("0")),
        Answer::Error => (500, None),
        Answer::GrpcError => (200, Some("14")),
        Answer::Reset => return None,
    };
    let role = pod.role();
    let port = net::header(request.headers(), header::PORT);
    let headers: BTreeMap<_, _> =
        request.headers().iter().map(|(name, it)| (name.as_str(), it.to_str().ok())).collect();
    let body = json!({
        "pod": pod.name,
        "image": pod.image,
        "role": role,
        "port": port,
        "value": behaviour.value,
        "path": request.uri().to_string(),
        "headers": headers,
    });
    let mut response = net::response(status, Body::empty()).map(|_| Bytes::from(format!("{body}\n")));
    for (name, value) in [
        (header::POD, Some(pod.name.as_str())),
        (header::IMAGE, Some(&pod.image)),
        (header::ROLE, role),
        (header::PORT, port),
        (header::VALUE, behaviour.value.as_deref().map(str::trim)),
        ("grpc-status", grpc_status),
    ] {
        if let Some(value) = value.and_then(|value| HeaderValue::from_str(value).ok()) {
            response.headers_mut().insert(name, value);
        }
    }
    Some(response)
}
