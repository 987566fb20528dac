//! Kubernetes objects as raw JSON, so that fields newer than this program survive a copy or an edit.

pub mod json;
mod kind;
mod kind_info;
pub mod name;
mod packed;
mod quantity;
mod secret;
mod split;
mod view;

use std::{ops::Deref, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};

pub use kind::Kind;
pub use kind_info::{KindInfo, Watch};
pub use packed::Packed;
pub use quantity::quantity;
pub use split::SplitObject;
pub use view::{ConditionView, PodView, ServiceView, WorkloadView};

/// Labels, annotations and selectors.
pub type Labels = std::collections::BTreeMap<String, String>;

/// The field manager of every write.
pub const MANAGER: &str = "tidegate";

/// Marks the objects that tidegate creates in a member. The value is their workload's name.
pub const WORKLOAD_LABEL: &str = "tidegate.dev/workload";

#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub Value);

pub type Shared = Arc<Object>;

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Object {
        let metadata = json!({"namespace": namespace, "name": name});
        Object(json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata}))
    }

    pub fn name(&self) -> &str {
        json::text(&self["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        json::text(&self["metadata"]["namespace"])
    }

    pub fn version(&self) -> &str {
        json::text(&self["metadata"]["resourceVersion"])
    }

    pub fn uid(&self) -> &str {
        json::text(&self["metadata"]["uid"])
    }

    pub fn generation(&self) -> i64 {
        self["metadata"]["generation"].as_i64().unwrap_or(0)
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn is_ours(&self) -> bool {
        self.label(WORKLOAD_LABEL).is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn labels(&self) -> Labels {
        json::strings(&self["metadata"]["labels"])
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn annotations(&self) -> Labels {
        json::strings(&self["metadata"]["annotations"])
    }

    /// The number in an annotation.
    pub fn number(&self, key: &str) -> Option<u32> {
        self.annotation(key)?.parse().ok()
    }

    /// The time in an annotation.
    pub fn time(&self, key: &str) -> Option<Timestamp> {
        self.annotation(key)?.parse().ok()
    }

    /// Sets the field at `path`, or removes it if `value` is null.
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        json::set(&mut self.0, path, value.into());
    }

    /// Sets an annotation, or removes it.
    pub fn annotate(&mut self, key: &str, value: Option<impl ToString>) {
        self.set(&["metadata", "annotations", key], value.map(|value| value.to_string()));
    }

    pub fn unannotate(&mut self, key: &str) {
        self.annotate(key, None::<&str>);
    }

    /// The field manager other than tidegate that last wrote to the object's spec.
    pub fn last_manager(&self) -> Option<&str> {
        json::items(&self["metadata"]["managedFields"])
            .iter()
            .filter(|entry| entry["manager"] != MANAGER && entry["subresource"] != "status")
            .filter(|entry| !entry["fieldsV1"]["f:spec"].is_null())
            .max_by_key(|entry| json::text(&entry["time"]))
            .map(|entry| json::text(&entry["manager"]))
    }
}
