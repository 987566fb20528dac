//! Copies labels and annotations, except those that sync tools use to track an object. A sync tool would prune a copy
//! that had them.

use super::Role;
use tidegate_api::{
    Labels,
    object::{
        Object,
        json::{fields, items},
    },
};

/// Lists the keys that were copied, so that they can be removed when the original loses them.
const COPIED: &str = "tidegate.dev/copied";

const CLAIMING_DOMAINS: [&str; 13] = [
    "applyset.kubernetes.io",
    "argoproj.io",
    "config.k8s.io",
    "configmanagement.gke.io",
    "configsync.gke.io",
    "fluxcd.io",
    "helm.sh",
    "jenkins-x.io",
    "jenkins.io",
    "k14s.io",
    "karmada.io",
    "kubectl.kubernetes.io",
    "objectset.rio.cattle.io",
];

/// Argo CD tracks objects by the first key, and Helm by the others.
const CLAIMING_KEYS: [&str; 5] =
    ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "chart", "heritage", "release"];

fn is_under(key: &str, domains: &[&str]) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    domains.iter().any(|domain| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}

/// Returns `marks` without the keys of sync tools, of Kubernetes' own controllers and of tidegate.
pub fn unclaimed(mut marks: Labels) -> Labels {
    marks.retain(|key, _| {
        !CLAIMING_KEYS.contains(&key.as_str())
            && !is_under(key, &CLAIMING_DOMAINS)
            && !is_under(key, &["deployment.kubernetes.io", "tidegate.dev"])
            && key != "deprecated.daemonset.template.generation"
    });
    marks
}

/// The labels and annotations that the canary's Service copies from the user's Service, so that the same monitors
/// scrape it. Helm charts select by the same labels that Argo CD may track by, so annotations tell Argo CD to ignore
/// the copy.
pub fn for_monitors(service: &Object) -> (Labels, Labels) {
    let (mut labels, mut annotations) = (service.labels(), service.annotations());
    labels.retain(|key, _| !is_under(key, &CLAIMING_DOMAINS));
    // Without `app.kubernetes.io/name`, these labels were added by a sync tool and not by a chart.
    if !labels.contains_key("app.kubernetes.io/name") {
        labels.retain(|key, _| !["app.kubernetes.io/instance", "app.kubernetes.io/managed-by"].contains(&key.as_str()));
    }
    annotations.retain(|key, _| is_under(key, &["prometheus.io"]));
    if CLAIMING_KEYS.iter().any(|key| labels.contains_key(*key)) {
        annotations.insert("argocd.argoproj.io/compare-options".into(), "IgnoreExtraneous".into());
        annotations.insert("argocd.argoproj.io/sync-options".into(), "Prune=false,Delete=false".into());
    }
    (labels, annotations)
}

/// The labels or annotations that the primary or canary copies from the source workload. It leaves out those that would
/// make another controller change its images without a release, or scale the canary on a schedule.
pub fn for_clone(role: Role, marks: Labels) -> Labels {
    let mut marks = unclaimed(marks);
    marks.retain(|key, _| {
        let is_downscalers = key.starts_with("downscaler/");
        !is_under(key, &["keel.sh", "image.openshift.io"])
            && !(is_downscalers && (role == Role::Canary || key == "downscaler/original-replicas"))
    });
    marks
}

/// Whether a sync tool or `kubectl apply` has applied `object`.
pub fn is_claimed(object: &Object) -> bool {
    let mut marks = ["labels", "annotations"].into_iter().flat_map(|part| fields(&object["metadata"][part]));
    is_applied(object) || marks.any(|(key, _)| is_under(key, &CLAIMING_DOMAINS))
}

/// Whether someone has applied `object` server-side, which tidegate never does.
fn is_applied(object: &Object) -> bool {
    items(&object["metadata"]["managedFields"]).iter().any(is_apply)
}

/// Whether an entry of `managedFields` is from a server-side apply of the object itself.
pub fn is_apply(entry: &serde_json::Value) -> bool {
    entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// Sets these labels and annotations on `object`, replacing the ones copied earlier. Keys that others added are kept.
pub fn copy_metadata(object: &mut Object, labels: &Labels, annotations: &Labels) {
    let before = object.annotation(COPIED).unwrap_or("").to_owned();
    let mut now = Vec::new();
    for (part, wanted) in [("labels", labels), ("annotations", annotations)] {
        let copied = before.split(' ').filter_map(|entry| entry.strip_prefix(part)?.strip_prefix(':'));
        for key in copied.filter(|key| !wanted.contains_key(*key)) {
            object.set(&["metadata", part, key], None::<&str>);
        }
        for (key, value) in wanted.iter().filter(|(key, _)| !is_under(key, &["tidegate.dev"])) {
            object.set(&["metadata", part, key], value.as_str());
            now.push(format!("{part}:{key}"));
        }
    }
    object.annotate(COPIED, (!now.is_empty()).then(|| now.join(" ")));
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::object::Kind;

    fn marks(keys: &[&str]) -> Labels {
        keys.iter().map(|key| (key.to_string(), "x".to_owned())).collect()
    }

    #[test]
    fn only_the_marks_of_sync_tools_are_dropped() {
        let claims = ["kustomize.toolkit.fluxcd.io/name", "meta.helm.sh/release-name", "app.kubernetes.io/instance"];
        let own = ["app", "app.kubernetes.io/name", "nothelm.sh/team"];
        assert_eq!(unclaimed(marks(&[claims, own].concat())), marks(&own));
    }

    #[test]
    fn a_copy_follows_its_original_and_keeps_what_others_added() {
        let mut copy = Object::new(Kind::Service, "shop", "shop-primary");
        copy.set(&["metadata", "labels", "theirs"], "x");
        copy_metadata(&mut copy, &marks(&["a", "b"]), &Labels::new());
        copy_metadata(&mut copy, &marks(&["b"]), &Labels::new());
        assert_eq!(copy.labels(), marks(&["b", "theirs"]));
    }
}
