//! Turns a wanted Flux object into the object to write, and tells whether the live one is up to date.

use serde_json::{Value, json};

use super::{CLUSTER, OWNER, Owner, PART, Wanted, confirmation, progress};
use tidegate_api::object::{
    Object, Shared,
    json::{covers, digest},
};

/// A digest of what we last wrote. The API server adds defaults, so the spec alone doesn't show a field that was
/// removed.
pub(super) const WRITTEN: &str = "tidegate.dev/written";

/// Marks that tidegate set `spec.suspend`. Without this annotation, it was set by `flux suspend` and is kept.
pub(super) const SUSPENDED: &str = "tidegate.dev/suspended";

/// The spec is hashed as text, because a null in a chart's values is significant.
pub(super) fn written(owner: &Owner, wanted: &Wanted) -> String {
    digest(&json!([wanted.spec.to_string(), wanted.labels, owner.references(wanted.kind)]))
}

/// Whether `live` has been written for `wanted`, and still has its spec.
pub(super) fn is_written(owner: &Owner, wanted: &Wanted, live: &Object) -> bool {
    live.annotation(WRITTEN) == Some(&written(owner, wanted)) && covers(&live["spec"], &wanted.spec)
}

/// `live`, or a new object, with the metadata of `wanted`.
pub(super) fn draft(owner: &Owner, wanted: &Wanted, name: &str, live: Option<&Shared>) -> Object {
    let mut object =
        live.map_or_else(|| Object::new(wanted.kind, owner.object.namespace(), name), |live| Object::clone(live));
    object.set(&["metadata", "ownerReferences"], owner.references(wanted.kind));
    wanted.labels.iter().for_each(|(key, value)| object.set(&["metadata", "labels", key], value.as_str()));
    wanted.annotations.iter().for_each(|(key, value)| object.annotate(key, Some(value)));
    object.annotate(OWNER, Some(owner.mark()));
    object.annotate(PART, Some(&wanted.part));
    object.annotate(CLUSTER, wanted.cluster.as_ref());
    object.unannotate(confirmation::MARK);
    object
}

/// Replaces the spec, except for a `suspend` that someone has set by hand. `written` identifies the new spec.
pub(super) fn set_spec(object: &mut Object, spec: Value, written: String) {
    let by_hand = progress::is_suspended(object) && object.annotation(SUSPENDED).is_none() && spec["suspend"].is_null();
    object.annotate(SUSPENDED, (spec["suspend"] == true).then_some(true));
    object.annotate(WRITTEN, Some(written));
    object.set(&["spec"], spec);
    if by_hand {
        object.set(&["spec", "suspend"], true);
    }
}
