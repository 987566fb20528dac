//! Calls the hub's API server for the command line. Each call has a deadline, and objects stay raw JSON, so that a
//! malformed object doesn't affect the others.

pub mod command;
pub mod connection;
pub mod fleet;
pub mod group;
pub mod liveness;
pub mod selection;
pub mod snapshot;
pub mod target;
pub mod user;

use std::time::Duration;

use anyhow::{Result, anyhow};
use http::{Method, Request, header};
use jiff::{Timestamp, fmt::rfc2822};
use kube::Resource;
use serde_json::{Value, json};

use crate::hub::connection::Connection;
use tidegate_api::{object::Object, one_line, validate::is_object_name};
use tidegate_cluster::{Category, Client, Collection, DEADLINE, Error, StreamState, WriteLease, with_deadline};

/// How long each watch lasts. This is well within the request deadline.
const WATCH_LENGTH: Duration = Duration::from_secs(5);

/// How many objects a command reads or writes at a time.
pub const CONCURRENCY: usize = 32;

const FIELD_MANAGER: &str = "fieldManager=tidegate-cli";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The object doesn't exist.
    #[error("{0}")]
    Absent(String),
    /// The kind isn't installed, or is forbidden to this user.
    #[error("{0}")]
    Closed(Closed),
    /// Asking again would get the same answer.
    #[error("{0}")]
    Refused(String),
    /// Asking again may work. A write may have happened.
    #[error("{0}")]
    Unknown(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("{address} does not serve the kind {kind}; choose the hub with --context, or install tidegate's CRDs")]
    NotServed { address: String, kind: String },
    #[error("{0}; ask for a role that allows it, or check --context")]
    Forbidden(String),
    /// The hub's authorizer has denied someone who is logged in to the dashboard.
    #[error("{0}; ask for a role that allows it")]
    Denied(String),
}

#[derive(Clone)]
pub struct Hub {
    client: Client,
    pub address: String,
    pub namespace: String,
}

impl Hub {
    pub async fn connect(connection: &Connection) -> Result<Hub> {
        let config = connection.config().await?;
        let (address, namespace) = (config.cluster_url.to_string(), config.default_namespace.clone());
        let client = Client::new(config, WriteLease::default())
            .map_err(|error| anyhow!("cannot use the credentials for {address}: {error}; fix the kubeconfig"))?;
        Ok(Hub { client, address, namespace })
    }

    pub fn in_namespace(&self, namespace: &str) -> Hub {
        Hub { namespace: namespace.into(), ..self.clone() }
    }

    /// Like [`Hub::get`], with the time by the API server's own clock.
    pub async fn get_with_time<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
    ) -> Result<(Value, Timestamp), Failure> {
        let path = self.path::<K>(name)?;
        let call = async {
            let response = self.client.open(Method::GET, &path, "application/json", &Value::Null).await?;
            let date = response.headers().get(header::DATE).map(|date| date.as_bytes());
            let time = date.and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
            Ok((Client::parse(response).await?, time.unwrap_or_else(Timestamp::now)))
        };
        with_deadline(DEADLINE, call).await.map_err(|error| self.explain::<K>(error, name))
    }

    /// Asks the API server a question about users or permissions, and returns the answer's `status`.
    pub async fn review<K: Resource<DynamicType = ()>>(&self, mut review: Value) -> Result<Value, Failure> {
        review["apiVersion"] = K::api_version(&()).into();
        review["kind"] = K::kind(&()).into();
        let answer = self.client.call(Method::POST, &K::url_path(&(), None), &review).await;
        answer.map(|answer| answer["status"].clone()).map_err(|error| self.explain::<K>(error, ""))
    }

    pub async fn get<K: Resource<DynamicType = ()>>(&self, name: &str) -> Result<Value, Failure> {
        let answer = self.client.call(Method::GET, &self.path::<K>(name)?, &Value::Null).await;
        answer.map_err(|error| self.explain::<K>(error, name))
    }

    /// The objects with `labels` in `namespace`, or in all namespaces.
    pub async fn list<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        labels: Option<String>,
    ) -> Result<Vec<Value>, Failure> {
        let (path, mut objects) = (K::url_path(&(), namespace), Vec::new());
        let collection =
            Collection { path: &path, label_selector: labels.as_deref().unwrap_or(""), ..Collection::default() };
        let listed = self.client.list(collection, DEADLINE, |object| objects.push(object.0)).await;
        listed.map_err(|error| self.explain::<K>(error, ""))?;
        Ok(objects)
    }

    /// Passes each object that matches `field_selector` to `take`, and returns the version from which to watch.
    pub async fn scan<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        field_selector: &str,
        mut take: impl FnMut(Value),
    ) -> Result<String, Failure> {
        let path = K::url_path(&(), namespace);
        let collection = Collection { path: &path, field_selector, ..Collection::default() };
        let listed = self.client.list(collection, DEADLINE, |object| take(object.0)).await;
        listed.map_err(|error| self.explain::<K>(error, ""))
    }

    /// Watches for a few seconds, and passes each object that changes after `version` to `take`, with whether it was
    /// deleted. Returns the version from which to resume. Watches are short, because only a watch that ends shows that
    /// the hub is still reachable.
    pub async fn watch<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        version: &str,
        mut take: impl FnMut(Value, bool),
    ) -> Result<String, Failure> {
        let path = K::url_path(&(), namespace);
        let collection = Collection { path: &path, ..Collection::default() };
        let explain = |error| self.explain::<K>(error, "");
        let follow = async {
            let mut stream = self.client.watch(collection, version, WATCH_LENGTH).await.map_err(explain)?;
            loop {
                match stream.read(|Object(object), is_gone| take(object, is_gone)).await {
                    Ok(StreamState::Open) => {}
                    Ok(StreamState::Closed) => return Ok(stream.version().to_owned()),
                    Err(Error::Api { message, .. }) => return Err(Failure::Refused(message)),
                    Ok(StreamState::Broken(error)) | Err(error) => return Err(explain(error)),
                }
            }
        };
        tokio::time::timeout(DEADLINE, follow).await.unwrap_or_else(|_| Err(explain(Error::Timeout(DEADLINE))))
    }

    /// Sets annotations, and removes those whose value is null. The patch has no `resourceVersion`, because it would
    /// keep conflicting with a status that changes every second.
    pub async fn annotate<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        annotations: Value,
        dry_run: bool,
    ) -> Result<Value, Failure> {
        let patch = json!({"metadata": {"annotations": annotations}});
        let url = format!("{}?{FIELD_MANAGER}{}", self.path::<K>(name)?, if dry_run { "&dryRun=All" } else { "" });
        let sent = self.client.call(Method::PATCH, &url, &patch).await;
        sent.map_err(|error| match self.explain::<K>(error, name) {
            Failure::Unknown(why) if !dry_run => {
                Failure::Unknown(format!("the change may or may not be stored: {why}"))
            }
            other => other,
        })
    }

    /// Changes an annotation from `old` to `new`. It fails if the annotation has another value by now.
    pub async fn replace_annotation<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        key: &str,
        [old, new]: [&str; 2],
    ) -> Result<(), Failure> {
        let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
        let patch = json!([{"op": "test", "path": path, "value": old}, {"op": "replace", "path": path, "value": new}]);
        let request = Request::patch(format!("{}?{FIELD_MANAGER}", self.path::<K>(name)?))
            .header(header::CONTENT_TYPE, "application/json-patch+json")
            .body(patch.to_string().into_bytes());
        let call = async {
            let request = request.map_err(|error| Error::transport(&error))?;
            Client::parse(self.client.send(request).await?).await
        };
        with_deadline(DEADLINE, call).await.map(drop).map_err(|error| self.explain::<K>(error, name))
    }

    /// The path of one object in the namespace. The name goes into it unescaped, so it is checked first.
    fn path<K: Resource<DynamicType = ()>>(&self, name: &str) -> Result<String, Failure> {
        if !is_object_name(name) {
            return Err(Failure::Refused(format!(
                "{name:?} is not a name; use lower-case letters, digits, `-` and `.`"
            )));
        }
        Ok(format!("{}/{name}", K::url_path(&(), Some(&self.namespace))))
    }

    /// Converts an error into a message for the user. `name` is the requested object, or empty for a list or a watch.
    fn explain<K: Resource<DynamicType = ()>>(&self, error: Error, name: &str) -> Failure {
        let (address, namespace, kind) = (&self.address, &self.namespace, K::kind(&()));
        let no_answer = |why: String| {
            Failure::Unknown(format!("no answer from the hub at {address}: {why}; check the network and --context"))
        };
        let (code, category, message) = match error {
            Error::Api { code, category, message } => (code, category, one_line(message.trim(), 400)),
            Error::Timeout(after) => return no_answer(format!("nothing came in {} seconds", after.as_secs())),
            other => return no_answer(other.to_string()),
        };
        match category {
            Category::ObjectNotFound => {
                Failure::Absent(format!("there is no {kind} {name} in namespace {namespace}; check the name and -n"))
            }
            Category::PathNotFound => {
                Failure::Closed(Closed::NotServed { address: address.clone(), kind: kind.into() })
            }
            Category::Forbidden | Category::WriteNotPermitted => Failure::Closed(Closed::Forbidden(message)),
            Category::Unauthorized => {
                Failure::Refused(format!("{address} did not accept the credentials; log in again"))
            }
            Category::Unavailable => Failure::Unknown(format!("{address} answered {code} ({message}); try again")),
            _ => Failure::Refused(format!("{address} answered {code}: {message}")),
        }
    }
}
