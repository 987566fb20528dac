//! The options of an import, and where they put each object.

use serde_json::{Value, json};

use super::source::{Level, Source, tidy};
use tidegate_api::object::{json::text, name};

#[derive(Clone)]
pub struct FleetName {
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Default)]
pub struct Settings {
    /// The namespace for objects that name none.
    pub namespace: Option<String>,
    pub fleet: Option<FleetName>,
    /// The provider for Canaries that name none, as Flagger spells it.
    pub provider: Option<String>,
    /// The region of Argo Rollouts' CloudWatch metrics.
    pub aws_region: Option<String>,
}

/// Names an object. An empty namespace is the one that it will be applied to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub namespace: String,
    pub name: String,
}

impl Settings {
    pub fn id(&self, object: &Value) -> Id {
        let own = object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        let namespace = own.or(self.namespace.as_deref()).unwrap_or("");
        Id { namespace: namespace.into(), name: text(&object["metadata"]["name"]).into() }
    }

    /// A Rollout's `destination`.
    pub fn destination(&self) -> Option<Value> {
        self.fleet.as_ref().map(|fleet| json!({"fleet": fleet.name}))
    }

    /// The `workload` of the Rollout that replaces the object `id`.
    pub fn workload(&self, id: &Id, kind: &str, name: &str) -> Value {
        let namespace = Some(&id.namespace).filter(|namespace| self.fleet.is_some() && !namespace.is_empty());
        json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "namespace": namespace})
    }

    /// Warns if the object `id` names no namespace, and its Rollout goes to the Fleet's.
    pub fn check_namespace(&self, source: &mut Source, id: &Id) {
        if id.namespace.is_empty() && self.home(id).namespace != id.namespace {
            let message = "is missing, so the workload is taken to be in the Fleet's namespace; if it is not, pass -n";
            source.remark(Level::Warning, "metadata.namespace", message);
        }
    }

    /// The entry for `template` in the `templates` of the Rollout that replaces `user`.
    pub fn reference(&self, template: &Id, user: &Id, parameters: Value) -> Value {
        let [home, own] = [template, user].map(|id| self.home(id));
        let namespace = Some(home.namespace).filter(|namespace| !namespace.is_empty() && *namespace != own.namespace);
        tidy(json!({"name": home.name, "namespace": namespace, "parameters": parameters}))
    }

    /// The namespace and name of the object that replaces the one called `id`.
    pub fn home(&self, id: &Id) -> Id {
        match self.fleet.as_ref().and_then(|fleet| fleet.namespace.clone()) {
            Some(namespace) if id.namespace.is_empty() || id.namespace == namespace => Id { namespace, ..id.clone() },
            Some(namespace) => {
                Id { namespace, name: name::bounded(&format!("{}-{}", id.namespace, id.name), "", name::OBJECT) }
            }
            None => id.clone(),
        }
    }
}
