//! The HTTP server that a running pod is, and the way to call it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::{Body, Bytes};
use http::HeaderValue;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::behaviour::{Answer, Behaviour, Overrides};
use crate::json::{self, Labels, items, strings, text};
use crate::net;
use crate::runtime::Task;

/// The headers in which a pod tells who answered.
pub mod header {
    pub const POD: &str = "x-lab-pod";
    pub const IMAGE: &str = "x-lab-image";
    pub const ROLE: &str = "x-lab-role";
    pub const VALUE: &str = "x-lab-value";
    /// Also on requests: the mesh calls a pod at one loopback port, and names the port it means.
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
        let behaviour = self.behaviour();
        answer(self.pod, behaviour, self.served.fetch_add(1, Ordering::Relaxed), request).await
    }
}

/// Stops when dropped. Callers hold it for the length of a request, so deleting a pod lets requests in flight finish.
pub struct PodServer {
    pub started: Instant,
    address: SocketAddr,
    responder: Responder,
    idle: Mutex<Vec<SendRequest<Body>>>,
    _task: Task,
}

impl PodServer {
    pub(super) fn start(responder: Responder) -> Result<Self> {
        let served = responder.clone();
        let (address, task) = net::serve(move |request| served.clone().respond(request.map(drop)))?;
        Ok(Self { started: Instant::now(), address, responder, idle: Mutex::default(), _task: task })
    }

    /// How long the pod is set to take over a request.
    pub fn latency(&self) -> Duration {
        self.responder.behaviour().latency.unwrap_or_default()
    }

    /// Sends `request` exactly once. The caller sets the deadline.
    pub async fn send(&self, request: http::Request<Body>) -> Result<http::Response<Bytes>> {
        let mut connection = self.connection().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await?;
        self.idle.lock().push(connection);
        Ok(http::Response::from_parts(head, body))
    }

    async fn connection(&self) -> Result<SendRequest<Body>> {
        let idle = self.idle.lock().pop();
        if let Some(mut connection) = idle
            && connection.ready().await.is_ok()
        {
            return Ok(connection);
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (connection, driver) = handshake(TokioIo::new(stream)).await?;
        // It ends when `connection` is dropped.
        tokio::spawn(driver);
        Ok(connection)
    }
}

async fn answer(
    pod: Arc<Identity>,
    behaviour: Behaviour,
    serial: u64,
    request: http::Request<()>,
) -> Option<net::Response> {
    if let Some(latency) = behaviour.latency {
        tokio::time::sleep(latency).await;
    }
    let is_grpc = net::header(request.headers(), "content-type").is_some_and(|it| it.starts_with("application/grpc"));
    let (status, grpc_status) = match behaviour.answer(serial) {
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
    let mut response = net::response(status, format!("{body}\n"));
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
