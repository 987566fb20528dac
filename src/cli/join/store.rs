//! Creates and deletes objects in one cluster, or patches the existing ones with the fields that they lack.

use anyhow::{Result, anyhow};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::member::collection;
use tidegate_api::object::{
    Kind, Object,
    json::{covers, set, text},
};
use tidegate_cluster::{Category, Client, Collection, DEADLINE, Error, WriteLease};

/// Controllers write to these objects too, so a write may conflict a few times.
const ATTEMPTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Created,
    Updated,
    Unchanged,
    Deleted,
    Absent,
}

/// A request that failed. It leaves out the server's own message where that may quote a Secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    category: Category,
    message: String,
}

/// Whether the cluster refused a write because its CRD lacks a field.
pub fn is_unknown_field(error: &anyhow::Error) -> bool {
    error.downcast_ref::<StoreError>().is_some_and(|error| error.category == Category::UnknownField)
}

pub struct Store {
    pub client: Client,
    /// The cluster's name in messages.
    pub place: String,
}

/// An object that has only its kind and name. `namespace` is empty for a kind that has none.
pub fn named(api_version: &str, kind: &str, namespace: &str, name: &str) -> Object {
    let mut object = Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
    object.set(&["metadata", "namespace"], Some(namespace).filter(|namespace| !namespace.is_empty()));
    object
}

/// The namespace whose UID identifies a cluster.
pub fn kube_system() -> Object {
    named("v1", "Namespace", "", "kube-system")
}

pub fn title(object: &Object) -> String {
    format!("{} {}", text(&object["kind"]), [object.namespace(), object.name()].join("/").trim_start_matches('/'))
}

impl Store {
    pub fn new(config: kube::Config, place: &str) -> Result<Store> {
        let client = Client::new(config, WriteLease::default());
        let client = client.map_err(|error| anyhow!("cannot use the credentials for {place}: {error}; fix them"))?;
        Ok(Store { client, place: place.into() })
    }

    async fn read(&self, like: &Object) -> Result<Option<Object>, Error> {
        match self.client.call(Method::GET, &format!("{}/{}", collection(like), like.name()), &Value::Null).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(|live| Some(Object(live))),
        }
    }

    /// Fetches the object with the same kind and name as `like`.
    pub async fn get(&self, like: &Object) -> Result<Option<Object>> {
        self.read(like).await.map_err(|error| self.explain("read", like, &error))
    }

    /// The UID of `kube-system`, if it may be read.
    pub async fn identity(&self) -> Option<String> {
        Some(self.read(&kube_system()).await.ok()??.uid().into())
    }

    /// Creates or patches the object named by `like`, so that it has the fields that `wanted` returns for its live
    /// version.
    pub async fn ensure(&self, like: &Object, wanted: impl Fn(Option<&Object>) -> Object) -> Result<Effect> {
        let mut attempts = 0;
        loop {
            let live = self.get(like).await?;
            attempts += 1;
            match self.write(live.as_ref(), wanted(live.as_ref())).await {
                Err(error) if error.code() == Some(409) && attempts < ATTEMPTS => {}
                done => return done.map_err(|error| self.explain("write", like, &error)),
            }
        }
    }

    pub async fn put(&self, wanted: &Object) -> Result<Effect> {
        self.ensure(wanted, |_| wanted.clone()).await
    }

    pub async fn delete(&self, like: &Object) -> Result<Effect> {
        match self.client.call(Method::DELETE, &format!("{}/{}", collection(like), like.name()), &Value::Null).await {
            Err(error) if error.code() == Some(404) => Ok(Effect::Absent),
            answer => answer.map(|_| Effect::Deleted).map_err(|error| self.explain("delete", like, &error)),
        }
    }

    /// The objects of a kind. There are none if the kind is not installed.
    pub async fn list(&self, kind: Kind, namespace: &str) -> Result<Vec<Object>> {
        self.list_at(&kind.path(namespace), &Object::new(kind, namespace, ""), "").await
    }

    /// The objects with the kind and namespace of `like` that match a label selector.
    pub async fn list_like(&self, like: &Object, label_selector: &str) -> Result<Vec<Object>> {
        self.list_at(&collection(like), like, label_selector).await
    }

    async fn list_at(&self, path: &str, like: &Object, label_selector: &str) -> Result<Vec<Object>> {
        let (collection, mut all) = (Collection { path, label_selector, ..Collection::default() }, Vec::new());
        match self.client.list(collection, DEADLINE, |one| all.push(one)).await {
            Err(error) if error.code() != Some(404) => Err(self.explain("list", like, &error)),
            _ => Ok(all),
        }
    }

    async fn write(&self, live: Option<&Object>, mut wanted: Object) -> Result<Effect, Error> {
        let (path, query) = (collection(&wanted), "fieldManager=tidegate-cli&fieldValidation=Strict");
        match live {
            None => self.client.call(Method::POST, &format!("{path}?{query}"), &wanted).await.map(|_| Effect::Created),
            Some(live) if covers(live, &wanted) => Ok(Effect::Unchanged),
            Some(live) => {
                set(&mut wanted.0, &["metadata", "resourceVersion"], live.version().into());
                let path = format!("{path}/{}?{query}", live.name());
                self.client.call(Method::PATCH, &path, &wanted).await.map(|_| Effect::Updated)
            }
        }
    }

    fn explain(&self, verb: &str, object: &Object, error: &Error) -> anyhow::Error {
        let why = match error {
            // An API server or an admission webhook may quote what it was sent.
            Error::Api { code, .. } if verb == "write" && object["kind"] == "Secret" => format!("HTTP {code}"),
            other => other.to_string(),
        };
        let remedy = match error.code() {
            None => "check the network and the context, and run this again",
            Some(401) => "log in again",
            Some(403) => "run this as an administrator of that cluster, and check its admission policies",
            _ => "fix that, and run this again",
        };
        let message = format!("cannot {verb} {} in {}: {why}; {remedy}", title(object), self.place);
        StoreError { category: error.category(), message }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_that_quotes_a_secret_is_not_repeated() {
        let store = Store::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap()), "the hub").unwrap();
        let quoting = Error::api(422, "invalid value: hunter2");
        let [secret, other] = ["Secret", "Service"]
            .map(|kind| store.explain("write", &named("v1", kind, "web", "a"), &quoting).to_string());
        assert!(secret.starts_with("cannot write Secret web/a in the hub: HTTP 422;"), "{secret}");
        assert!(!secret.contains("hunter2") && other.contains("hunter2"));
    }

    #[test]
    fn every_kind_of_the_members_role_has_the_plural_that_is_assumed() {
        for object in crate::cli::member::manifests().unwrap() {
            assert!(!text(&object["kind"]).ends_with('s'), "{}", title(&object));
        }
    }
}
