//! An untyped administrator's client for one API server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::json::{self, items, text};
use crate::{Kubeconfig, eventually, net};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A refusal by the API server. Find it with `error.downcast_ref()`.
#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.status)
    }
}

impl std::error::Error for ApiError {}

/// Turns "not found" into `None`.
pub fn optional(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.status == 404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Clone)]
pub struct Resource {
    group: String,
    api_version: String,
    pub kind: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// An empty `namespace` means all of them.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { "".into() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: reqwest::Client,
    pub kubeconfig: Arc<Kubeconfig>,
    /// The core group comes first, and within a group the preferred version.
    resources: Arc<Mutex<Vec<Resource>>>,
}

impl Api {
    pub fn new(kubeconfig: Kubeconfig) -> Result<Self> {
        Ok(Self { client: kubeconfig.client()?, kubeconfig: kubeconfig.into(), resources: Arc::default() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.kubeconfig.server)).bearer_auth(&self.kubeconfig.token)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let (status, body) = net::call(request).await.with_context(|| format!("calling {}", self.kubeconfig.name))?;
        let value = body.parse().unwrap_or(Value::String(body));
        if !(200..300).contains(&status) {
            let message = format!("{}: {}", self.kubeconfig.name, value["message"].as_str().unwrap_or(text(&value)));
            bail!(ApiError { status, message });
        }
        Ok(value)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Value> {
        self.send(self.request(Method::DELETE, path).json(options)).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let request = self.request(Method::PATCH, path).header(CONTENT_TYPE, "application/merge-patch+json");
        self.send(request.query(&[("fieldManager", "lab"), ("fieldValidation", "Strict")]).json(patch)).await
    }

    /// Server-side apply. `namespace` is for an object that names none.
    pub async fn apply(&self, manager: &str, force: bool, namespace: &str, object: &Value) -> Result<Value> {
        let (api_version, kind, name) = (text(&object["apiVersion"]), text(&object["kind"]), json::name(object));
        ensure!(!name.is_empty(), "an object has no metadata.name: {object}");
        let resource = self.resource(kind, |it| it.api_version == api_version && it.kind == kind).await?;
        let path = resource.path(object["metadata"]["namespace"].as_str().unwrap_or(namespace), name);
        let query = [("fieldManager", manager), ("force", &force.to_string()), ("fieldValidation", "Strict")];
        let request = self.request(Method::PATCH, &path).header(CONTENT_TYPE, "application/apply-patch+yaml");
        self.send(request.query(&query).json(object)).await.with_context(|| format!("applying {kind} {name}"))
    }

    /// Returns once each kind is established and can be discovered.
    pub async fn install_crds(&self, crds: &[Value]) -> Result<()> {
        // Compiling a large CRD's rules can outlast one call's deadline on a busy machine.
        let apply = |crd| {
            eventually("a CRD to be accepted", Duration::from_secs(120), move || self.apply("lab", true, "", crd))
        };
        try_join_all(crds.iter().map(apply)).await?;
        for crd in crds {
            let kind = format!("{}.{}", text(&crd["spec"]["names"]["kind"]), text(&crd["spec"]["group"]));
            eventually(&format!("{kind} is served"), Duration::from_secs(60), || async {
                self.get(&format!("{}?limit=1", self.kind(&kind).await?.collection(""))).await
            })
            .await?;
        }
        Ok(())
    }

    /// Looks up `Kind` or `Kind.group`.
    pub async fn kind(&self, wanted: &str) -> Result<Resource> {
        let (kind, group) = wanted.split_once('.').map_or((wanted, None), |(kind, group)| (kind, Some(group)));
        self.resource(wanted, |it| it.kind == kind && group.is_none_or(|group| it.group == group)).await
    }

    async fn resource(&self, kind: &str, wanted: impl Fn(&Resource) -> bool) -> Result<Resource> {
        let find = || self.resources.lock().iter().find(|resource| wanted(resource)).cloned();
        if let Some(resource) = find() {
            return Ok(resource);
        }
        let discovered = self.discover().await?;
        *self.resources.lock() = discovered;
        find().with_context(|| format!("{} does not serve {kind}, or not in that version", self.kubeconfig.name))
    }

    async fn discover(&self) -> Result<Vec<Resource>> {
        let mut resources = Vec::new();
        for root in ["/api", "/apis"] {
            let groups = self.send(self.request(Method::GET, root).header(ACCEPT, DISCOVERY)).await?;
            for group in items(&groups["items"]) {
                for version in items(&group["versions"]) {
                    let api_version = format!("{}/{}", json::name(group), text(&version["version"]));
                    resources.extend(items(&version["resources"]).iter().map(|resource| Resource {
                        group: json::name(group).to_owned(),
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        kind: text(&resource["responseKind"]["kind"]).to_owned(),
                        plural: text(&resource["resource"]).to_owned(),
                        namespaced: resource["scope"] == "Namespaced",
                    }));
                }
            }
        }
        Ok(resources)
    }
}
