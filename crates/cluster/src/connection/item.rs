//! One object in a cluster's cache.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::cache::{Key, Side, StoreId, is_hub_kind, is_whole, parse_version};
use tidegate_api::object::{
    Kind, Object, Packed, Shared, SplitObject, WORKLOAD_LABEL,
    json::{self, items},
};
use tidegate_reconcile::context::{is_apply, selected_labels};

#[derive(Default)]
enum Body {
    #[default]
    None,
    Packed(Packed),
    /// Uncompressed JSON, for the kinds that are searched by text.
    Text(Box<Searched>),
}

struct Searched {
    json: Box<str>,
    /// A hash of the object without its status.
    content_hash: u64,
}

#[derive(Default)]
pub struct Item {
    pub version: u64,
    /// We deleted the object, and the watch has not reported that yet.
    pub gone: bool,
    pub whole: bool,
    body: Body,
    pub workload: Option<Box<str>>,
    /// The pod selector of a user's Service or PodDisruptionBudget.
    pub selected: Option<Box<[(String, String)]>>,
}

pub fn key_of(object: &SplitObject) -> Key {
    (object.metadata_string("namespace"), object.metadata_string("name"))
}

pub fn version_of(object: &SplitObject) -> u64 {
    parse_version(&object.metadata_string("resourceVersion"))
}

impl Item {
    pub fn new((kind, side): StoreId, mut object: SplitObject, whole: bool) -> Item {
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
        let (text, mut selected) = (object.join(kind), None);
        let body = match (side, kind) {
            (Side::Theirs, Kind::Budget | Kind::Service) => {
                selected = selected_labels(kind, &object.field("spec"));
                Body::Packed(Packed::from_text(&text))
            }
            (Side::Theirs, _) if is_whole((kind, side)) => {
                Body::Text(Searched { json: text.as_str().into(), content_hash: content_hash(&object) }.into())
            }
            _ => Body::Packed(Packed::from_text(&text)),
        };
        Item { version, gone: false, whole, body, workload, selected }
    }

    /// What stands for an object from our deletion of this version until the watch reports that.
    pub fn deleted(version: u64) -> Item {
        Item { version, gone: true, ..Item::default() }
    }

    fn searched(&self) -> Option<&Searched> {
        if let Body::Text(searched) = &self.body { Some(searched) } else { None }
    }

    /// For the kinds that are searched by text, a number that changes whenever more than the status does.
    pub fn content_hash(&self) -> Option<u64> {
        self.searched().map(|own| own.content_hash)
    }

    pub fn contains(&self, text: &str) -> bool {
        self.searched().is_some_and(|own| own.json.contains(text))
    }

    pub fn object(&self) -> Option<Shared> {
        match &self.body {
            Body::None => None,
            Body::Packed(packed) => packed.unpack(),
            Body::Text(own) => Some(Object(json::parse(own.json.as_bytes()).ok()?).into()),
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
        Item::new(id, SplitObject::new(text).unwrap(), true)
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
