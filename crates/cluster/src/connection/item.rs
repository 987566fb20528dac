//! One object in a cluster's cache.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    cache::{Side, StoreId, is_hub_kind, is_whole, parse_version},
    compressed::Compressed,
    key::Key,
};
use tidegate_api::object::{
    Kind, Object, Shared, SplitObject, WORKLOAD_LABEL,
    json::{self, items},
};
use tidegate_reconcile::context::{is_apply, selected_labels};

/// What an object is looked up by, other than its name. Most have nothing, so this is boxed.
enum Index {
    /// Uncompressed JSON, for the kinds that are searched by text, and a hash of the object without its status.
    Text { json: Box<str>, content_hash: u64 },
    /// The pod selector of a user's Service or PodDisruptionBudget.
    Selector(Box<[(String, String)]>),
}

#[derive(Default)]
pub struct Item {
    pub version: u64,
    /// We deleted the object, and the watch has not reported that yet.
    pub gone: bool,
    pub whole: bool,
    /// `None` if only the version is kept, or if the index has the text.
    body: Option<Compressed>,
    index: Option<Box<Index>>,
    pub workload: Option<Box<str>>,
}

pub fn version_of(object: &SplitObject) -> u64 {
    parse_version(&object.metadata_string("resourceVersion"))
}

impl Item {
    pub fn new((kind, side): StoreId, key: &Key, mut object: SplitObject, whole: bool) -> Item {
        let version = version_of(&object);
        if !whole && side != Side::Ours {
            return Item { version, ..Item::default() };
        }
        if !whole {
            object.keep_only_metadata();
        }
        if is_hub_kind(kind) || (side == Side::Ours && !is_applied(&object)) {
            object.remove_metadata("managedFields");
        }
        let workload = object.metadata("labels")[WORKLOAD_LABEL].as_str().map(Box::from);
        let text = object.join(kind);
        let index = match (side, kind) {
            (Side::Theirs, Kind::Budget | Kind::Service) => {
                selected_labels(kind, &object.field("spec")).map(Index::Selector)
            }
            (Side::Theirs, _) if is_whole((kind, side)) => {
                Some(Index::Text { json: text.as_str().into(), content_hash: content_hash(&object) })
            }
            _ => None,
        };
        let body = (!matches!(index, Some(Index::Text { .. }))).then(|| Compressed::new(kind, key, &text));
        Item { version, gone: false, whole, body, index: index.map(Box::new), workload }
    }

    /// What stands for an object from our deletion of this version until the watch reports that.
    pub fn deleted(version: u64) -> Item {
        Item { version, gone: true, ..Item::default() }
    }

    /// The labels that a user's Service or PodDisruptionBudget selects pods by.
    pub fn selected(&self) -> Option<&[(String, String)]> {
        if let Some(Index::Selector(labels)) = self.index.as_deref() { Some(labels) } else { None }
    }

    /// For the kinds that are searched by text, a number that changes whenever more than the status does.
    pub fn content_hash(&self) -> Option<u64> {
        if let Some(Index::Text { content_hash, .. }) = self.index.as_deref() { Some(*content_hash) } else { None }
    }

    pub fn contains(&self, text: &str) -> bool {
        matches!(self.index.as_deref(), Some(Index::Text { json, .. }) if json.contains(text))
    }

    pub fn object(&self) -> Option<Shared> {
        match self.index.as_deref() {
            Some(Index::Text { json, .. }) => Some(Object(json::parse(json.as_bytes()).ok()?).into()),
            _ => self.body.as_ref()?.object(),
        }
    }
}

/// Whether someone has applied the object server-side. Few of tidegate's own objects are, so the text is searched first.
fn is_applied(object: &SplitObject) -> bool {
    object.metadata_text("managedFields").contains("\"Apply\"")
        && items(&object.metadata("managedFields")).iter().any(is_apply)
}

/// The same content can be printed in two ways, by the API server and by us. That only causes an extra wake-up.
fn content_hash(object: &SplitObject) -> u64 {
    let mut hasher = DefaultHasher::new();
    object.field_text("spec").hash(&mut hasher);
    ["labels", "annotations", "deletionTimestamp"].map(|name| object.metadata_text(name)).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use tidegate_reconcile::traffic::istio::VIRTUAL_SERVICE;

    fn item(id: StoreId, text: &str) -> Item {
        Item::new(id, &Key::new("web", "shop"), SplitObject::new(text).unwrap(), true)
    }

    #[test]
    fn our_objects_keep_their_field_managers_only_if_someone_has_applied_them() {
        let applied = json!({"operation": "Apply"});
        let cases = [
            (Side::Ours, json!({"operation": "Update", "manager": "Apply"}), false),
            (Side::Ours, json!({"operation": "Apply", "subresource": "status"}), false),
            (Side::Ours, applied, true),
            (Side::Theirs, json!({"operation": "Update"}), true),
        ];
        for (side, entry, is_kept) in cases {
            let text = json!({"metadata": {"managedFields": [entry]}}).to_string();
            let cached = item((Kind::Service, side), &text).object().unwrap();
            assert_eq!(cached["metadata"]["managedFields"].is_array(), is_kept, "{side:?} {text}");
        }
    }

    #[test]
    fn a_change_of_the_status_is_no_change_of_content() {
        let hash = |object: Value| item((VIRTUAL_SERVICE, Side::Theirs), &object.to_string()).content_hash();
        let plain = hash(json!({"spec": 1}));
        assert_eq!(hash(json!({"spec": 1, "status": 2, "metadata": {"resourceVersion": "2"}})), plain);
        assert_ne!(hash(json!({"spec": 2})), plain);
        for field in ["labels", "annotations", "deletionTimestamp"] {
            assert_ne!(hash(json!({"spec": 1, "metadata": {field: "x"}})), plain, "{field}");
        }
    }

    #[test]
    fn an_object_that_is_nested_too_deep_can_still_be_read() {
        let text = format!(r#"{{"metadata": {{"name": "deep"}}, "spec": {}{}}}"#, "[".repeat(500), "]".repeat(500));
        for id in [(VIRTUAL_SERVICE, Side::Theirs), (VIRTUAL_SERVICE, Side::Ours), (Kind::Service, Side::Theirs)] {
            assert_eq!(item(id, &text).object().unwrap().name(), "deep");
        }
    }
}
