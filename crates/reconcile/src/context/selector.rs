//! Which pods a Service or a disruption budget selects.

use serde::Deserialize;
use serde_json::Value;

use super::CLONE_LABEL;
use tidegate_api::{
    ClusterSelector, Labels,
    object::{Kind, json::strings},
};

/// The labels that the selector in `spec` requires, in order. Returns `None` if it selects no pods at all. The cache
/// keeps these for every Service, and a list is far smaller than a map.
pub fn selected_labels(kind: Kind, spec: &Value) -> Option<Box<[(String, String)]>> {
    let selector = &spec["selector"];
    let labels = match kind {
        Kind::Service => Some(strings(selector)).filter(|labels| !labels.is_empty()),
        Kind::Budget => selector.is_object().then(|| strings(&selector["matchLabels"])),
        _ => None,
    };
    labels.map(Box::from_iter)
}

/// Whether a selector with the labels `selected` may apply to a pod. A selector that names the pod's workload always
/// counts, whatever other labels it has.
pub fn may_select(selected: &[(String, String)], pod: &Labels) -> bool {
    match selected.iter().find(|(key, _)| key == CLONE_LABEL) {
        Some((_, workload)) => pod.get(CLONE_LABEL) == Some(workload),
        None => selected.iter().all(|(key, value)| pod.get(key) == Some(value)),
    }
}

/// Whether `labels` has every key and value in `wanted`.
pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// Whether a label selector with `matchLabels` and `matchExpressions` matches `labels`. A malformed one matches
/// nothing.
pub fn selector_matches(selector: &Value, labels: &Labels) -> bool {
    ClusterSelector::deserialize(selector).is_ok_and(|selector| selector.matches(labels))
}
