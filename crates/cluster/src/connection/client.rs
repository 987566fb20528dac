//! Requests to one API server, each with a deadline and a limit on the size of its answer.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::Portforwarder, client::Body};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::error::Error;
use tidegate_api::{
    Labels,
    object::{Kind, MANAGER, Object, json},
};
use tidegate_reconcile::context::{Action, Write};

pub const DEADLINE: Duration = Duration::from_secs(10);

/// The maximum size of one response or one watch event, in bytes.
pub const MAX_ANSWER: usize = 64 << 20;

/// Permission to write. With leader election it expires with the Lease, so a leader that was frozen writes nothing when
/// it resumes.
#[derive(Clone, Default)]
pub struct WriteLease(Arc<Mutex<Option<Instant>>>);

impl WriteLease {
    pub fn limit_to(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until)
    }
}

#[derive(Clone)]
pub struct Client {
    inner: Arc<Mutex<kube::Client>>,
    config: Arc<kube::Config>,
    dial: Dial,
    write_lease: WriteLease,
}

/// Sets up the connections for a configuration.
type Dial = Arc<dyn Fn(kube::Config) -> Result<kube::Client, Error> + Send + Sync>;

/// Fails with [`Error::Timeout`] if `request` takes longer than `deadline`.
// An `async fn` would store `request` twice, and some of these futures are large.
pub fn with_deadline<T>(
    deadline: Duration,
    request: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    timeout(deadline, request).map(move |answer| answer.unwrap_or(Err(Error::Timeout(deadline))))
}

/// `pairs` as the query of a URL.
pub fn encode(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// The label selector for objects that have all of `labels`.
pub fn selector(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

impl Client {
    pub fn new(config: kube::Config, write_lease: WriteLease) -> Result<Client, Error> {
        Client::over(
            Arc::new(|config| config.try_into().map_err(|error| Error::transport(&error))),
            config,
            write_lease,
        )
    }

    pub fn over(dial: Dial, mut config: kube::Config, write_lease: WriteLease) -> Result<Client, Error> {
        // kube would retry a 429 for minutes, by which time the write could be out of date.
        config.default_retry = false;
        config.connect_timeout = Some(DEADLINE);
        Ok(Client { inner: Mutex::new(dial(config.clone())?).into(), config: config.into(), dial, write_lease })
    }

    /// A client with the same credentials and its own connections, for an API server that this one proxies under
    /// `path`.
    pub fn under(&self, path: &str) -> Result<Client, Error> {
        let url = format!("{}{path}", self.config.cluster_url.to_string().trim_end_matches('/'));
        let mut config = kube::Config::clone(&self.config);
        config.cluster_url = url.parse().map_err(|error: http::uri::InvalidUri| Error::transport(&error))?;
        Client::over(self.dial.clone(), config, self.write_lease.clone())
    }

    /// Makes this client and its clones use `token` from their next request on.
    pub fn replace_token(&self, token: &str) -> Result<(), Error> {
        let mut config = kube::Config::clone(&self.config);
        config.auth_info.token = Some(token.to_owned().into());
        *self.inner.lock() = (self.dial)(config)?;
        Ok(())
    }

    /// The API server's host and path, for logs.
    pub fn address(&self) -> String {
        let url = &self.config.cluster_url;
        let port = url.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{port}{}", url.host().unwrap_or_default(), url.path())
    }

    /// A client that shares this one's connections but uses another write lease.
    pub fn with(&self, write_lease: WriteLease) -> Client {
        Client { write_lease, ..self.clone() }
    }

    /// Starts a request, and returns when its headers have come. The caller sets the deadline.
    pub async fn open(&self, method: Method, path: &str, accept: &str, body: &Value) -> Result<Response<Body>, Error> {
        let content = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content)
            .body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() })
            .map_err(|error| Error::transport(&error))?;
        self.send(request).await
    }

    /// Like [`Client::open`], for a request of any shape.
    pub async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, Error> {
        self.permit(request.method())?;
        let agent = HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(header::USER_AGENT).or_insert(agent);
        let inner = self.inner.lock().clone();
        inner.send(request.map(Body::from)).await.map_err(|error| Error::transport(&error))
    }

    /// Only the leader may do more than read.
    pub fn permit(&self, method: &Method) -> Result<(), Error> {
        let permitted = method == Method::GET || self.write_lease.holds();
        permitted.then_some(()).ok_or_else(|| Error::NotSent("this replica is not the leader".into()))
    }

    /// Opens a connection to a pod's port. The caller sets the deadline.
    pub async fn port_forward(&self, namespace: &str, pod: &str, port: u16) -> Result<Portforwarder, Error> {
        let pods: Api<Pod> = Api::namespaced(self.inner.lock().clone(), namespace);
        pods.portforward(pod, &[port]).await.map_err(|error| match error {
            kube::Error::Api(status) => Error::api(status.code, &status.message),
            error => Error::transport(&error),
        })
    }

    /// The status and at most `limit` bytes of the body.
    pub async fn read<B>(response: Response<B>, limit: usize) -> Result<(u16, Vec<u8>), Error>
    where
        B: hyper::body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), limit).collect().await;
        let failed = |error: Box<dyn std::error::Error + Send + Sync>| match error.is::<LengthLimitError>() {
            true => Error::TooLarge(limit),
            false => Error::transport(&*error),
        };
        Ok((status, body.map_err(failed)?.to_bytes().into()))
    }

    pub async fn parse(response: Response<Body>) -> Result<Value, Error> {
        json::parse(&Client::accepted_body(response).await?).map_err(Error::not_json)
    }

    /// The body of a successful answer.
    pub(super) async fn accepted_body(response: Response<Body>) -> Result<Vec<u8>, Error> {
        let warnings = response.headers().get_all(header::WARNING).iter().filter_map(|value| value.to_str().ok());
        for warning in warnings.filter(|warning| warning.contains("unknown field")) {
            tracing::warn!(warning, "the API server dropped a field; apply the CRDs of this version of tidegate");
        }
        let (code, body) = Client::read(response, MAX_ANSWER).await?;
        if !(200..300).contains(&code) {
            return Err(Error::from_body(code, &body));
        }
        Ok(body)
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        let call = async { Client::parse(self.open(method, path, "application/json", body).await?).await };
        with_deadline(DEADLINE, call).await
    }

    /// The lines of the API server's `/metrics` that are series of the metric `name`.
    pub async fn server_metric(&self, name: &str) -> Result<Vec<String>, Error> {
        let call = async {
            Client::accepted_body(self.open(Method::GET, "/metrics", "text/plain", &Value::Null).await?).await
        };
        let body = with_deadline(DEADLINE, call).await?;
        let prefix = format!("{name}{{");
        Ok(String::from_utf8_lossy(&body).lines().filter(|line| line.starts_with(&prefix)).map(Into::into).collect())
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        self.get_since(kind, namespace, name, 0).await
    }

    /// The object at `version` or later, which the server can take from its cache. With 0, the latest.
    pub async fn get_since(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        version: u64,
    ) -> Result<Option<Object>, Error> {
        let query = if version == 0 { String::new() } else { format!("?resourceVersion={version}") };
        match self.call(Method::GET, &format!("{}/{name}{query}", kind.path(namespace)), &Value::Null).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(|object| Some(Object(object))),
        }
    }

    pub async fn create(&self, kind: Kind, object: &Object, dry_run: bool) -> Result<Object, Error> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={MANAGER}&fieldValidation=Strict{dry_run}", kind.path(object.namespace()));
        self.call(Method::POST, &path, object).await.map(Object)
    }

    /// Applies a merge patch to `object`, or to `part` of it, such as `/status`.
    pub async fn patch(&self, kind: Kind, object: &Object, part: &str, patch: &Value) -> Result<Object, Error> {
        // Objects are validated strictly, because a route that silently lost a field would not do what we report. A
        // status only gets a warning, because a rollback must be recorded before it starts, even if the CRD is older
        // than this program.
        let validation = if part.is_empty() { "Strict" } else { "Warn" };
        let query = format!("fieldManager={MANAGER}&fieldValidation={validation}");
        let path = format!("{}/{}{part}?{query}", kind.path(object.namespace()), object.name());
        self.call(Method::PATCH, &path, patch).await.map(Object)
    }

    /// Asks whether a merge patch to `object` would be accepted.
    pub async fn dry_run_patch(&self, kind: Kind, object: &Object, patch: &Value) -> Result<Object, Error> {
        let query = format!("fieldManager={MANAGER}&fieldValidation=Strict&dryRun=All");
        let path = format!("{}/{}?{query}", kind.path(object.namespace()), object.name());
        self.call(Method::PATCH, &path, patch).await.map(Object)
    }

    /// Sets a Lease's `renewTime` to now, along with the fields in `spec`, whoever holds it. Creates it if it is missing.
    pub async fn renew_lease(&self, namespace: &str, name: &str, mut spec: Value) -> Result<(), Error> {
        json::set(&mut spec, &["renewTime"], serde_json::json!(MicroTime(Timestamp::now())));
        let mut lease = Object::new(Kind::Lease, namespace, name);
        match self.patch(Kind::Lease, &lease, "", &serde_json::json!({"spec": spec})).await {
            Err(error) if error.code() == Some(404) => {
                lease.set(&["spec"], spec);
                self.create(Kind::Lease, &lease, false).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    /// Changes `before` into `after`, unless someone else has changed it first.
    pub async fn update(&self, kind: Kind, before: &Object, after: &Object, part: &str) -> Result<Object, Error> {
        let mut patch = json::merge_patch(before, after);
        json::set(&mut patch, &["metadata", "resourceVersion"], before.version().into());
        self.patch(kind, before, part, &patch).await
    }

    /// Replaces an object whole, unless it has changed since its version. A merge patch can't carry a null.
    pub async fn replace(&self, kind: Kind, object: &Object) -> Result<Object, Error> {
        let path = format!("{}/{}", kind.path(object.namespace()), object.name());
        self.call(Method::PUT, &format!("{path}?fieldManager={MANAGER}&fieldValidation=Strict"), object)
            .await
            .map(Object)
    }

    /// Returns the object as the write left it, unless the write was a delete.
    pub async fn write(&self, write: &Write) -> Result<Option<Object>, Error> {
        match &write.action {
            Action::Create(object) => self.create(write.kind, object, false).await.map(Some),
            Action::Update { before, after } => self.update(write.kind, before, after, "").await.map(Some),
            Action::Delete(object) => {
                let preconditions = serde_json::json!({"uid": object.uid(), "resourceVersion": object.version()});
                let options = serde_json::json!({"preconditions": preconditions, "propagationPolicy": "Background"});
                let path = format!("{}/{}", write.kind.path(object.namespace()), object.name());
                self.call(Method::DELETE, &path, &options).await.map(|_| None)
            }
        }
    }
}
