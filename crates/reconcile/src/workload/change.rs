//! Describes how one revision differs from another, in terms that are the same in every cluster.

use serde_json::{Map, Value, json};

use super::revision::{Revision, Store};
use crate::context::ClusterContext;
use tidegate_api::{
    Change,
    object::json::{digest, items, text},
    one_line,
    state::{ChangedFields, SourceWorkload},
};

/// The maximum number of changed paths that are reported.
const SHOWN_PATHS: usize = 5;

/// A change that sets or alters this pod annotation can't be taken back.
const FORWARD_ONLY: &str = "tidegate.dev/forward-only";

/// `image` without its registry, which differs between clusters that use registry mirrors.
pub fn without_registry(image: &str) -> &str {
    let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let path = image.split_once('/').filter(|(first, _)| is_registry(first)).map_or(image, |(_, path)| path);
    path.strip_prefix("library/").unwrap_or(path)
}

/// The containers of a pod or a pod template, and then its init containers.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["containers", "initContainers"].into_iter().flat_map(|list| items(&pod["spec"][list]))
}

/// The images of a pod template, sorted, without their registry.
pub fn images(template: &Value) -> Vec<String> {
    let mut images: Vec<String> =
        containers(template).map(|one| without_registry(text(&one["image"])).to_owned()).collect();
    images.sort();
    images.dedup();
    images
}

/// Describes the user's `revision` for the release logic.
pub fn describe(ctx: &ClusterContext, store: &Store, revision: &Revision, adoptable: bool) -> SourceWorkload {
    let baseline = ctx.desired.baseline.as_deref().filter(|baseline| *baseline != revision.hash);
    let lost = Revision::new(Value::Null, Default::default());
    let baseline = baseline.map(|hash| store.get(hash).unwrap_or(&lost));
    let (change, paths) = baseline.map(|baseline| between(baseline, revision)).unzip();
    SourceWorkload {
        revision: revision.hash.clone(),
        images: images(revision.template()),
        adoptable,
        change,
        paths: paths.unwrap_or_default(),
        parts: baseline.map(|baseline| parts(baseline, revision)).unwrap_or_default(),
    }
}

/// Each path at which `new` differs from `baseline`, with its new value.
fn changed_paths(baseline: &Revision, new: &Revision) -> Map<String, Value> {
    let mut changed = Map::new();
    compare("", baseline.template(), new.template(), &mut changed);
    let keys = |revision: &Revision| -> Value {
        revision.configs.iter().map(|(name, config)| (name.clone(), json!(config.keys))).collect()
    };
    compare("", &keys(baseline), &keys(new), &mut changed);
    changed
}

/// What `kubectl rollout restart` sets in a pod template.
pub const RESTARTED_AT: [&str; 3] = ["metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

pub fn parts(baseline: &Revision, new: &Revision) -> ChangedFields {
    let mut changed = changed_paths(baseline, new);
    // The restart annotation stays in the template, so it must not make later changes look like a rejected one.
    if changed.len() > 1 {
        changed.remove(&RESTARTED_AT.join("."));
    }
    let hashes = |of_metadata: bool| -> Vec<String> {
        let picked = changed.iter().filter(|(path, _)| path.starts_with("metadata.") == of_metadata);
        picked.map(|(path, value)| digest(&json!([path, value]))).collect()
    };
    ChangedFields { spec: hashes(false), metadata: hashes(true) }
}

/// The change from `baseline` to `new`, and the first few of its paths.
pub fn between(baseline: &Revision, new: &Revision) -> (Change, Vec<String>) {
    let changed = changed_paths(baseline, new);
    // A removed path is a null, which the digest would leave out of an object.
    let pairs: Vec<Value> = changed.iter().map(|(path, value)| json!([path, value])).collect();
    let before = images(baseline.template());
    let mut images = images(new.template());
    images.retain(|image| !before.contains(image));
    let [old_mark, mark] = [baseline, new].map(|one| &one.template()["metadata"]["annotations"][FORWARD_ONLY]);
    let forward_only = !mark.is_null() && mark != old_mark;
    let change = Change { revision: new.hash.clone(), identity: digest(&pairs.into()), images, forward_only };
    // Omit the `name` path of a new list item, because the paths of its other fields already show the name.
    let is_informative = |path: &&String| {
        let item = path.strip_suffix("].name");
        item.is_none_or(|item| {
            !changed
                .keys()
                .any(|other| other != *path && other.strip_prefix(item).is_some_and(|rest| rest.starts_with(']')))
        })
    };
    (change, changed.keys().filter(is_informative).take(SHOWN_PATHS).map(|path| one_line(path, 120)).collect())
}

fn compare(path: &str, before: &Value, after: &Value, changed: &mut Map<String, Value>) {
    if before == after {
        return;
    }
    let (Some(before), Some(after_parts)) = (children(path, before), children(path, after)) else {
        let image = after.as_str().filter(|_| path.ends_with(".image")).map(without_registry);
        changed.insert(path.into(), image.map_or_else(|| after.clone(), Value::from));
        return;
    };
    let find = |parts: &[(String, &Value)], path: &str| parts.iter().position(|(own, _)| own == path);
    let known = changed.len();
    for (path, old) in &before {
        compare(path, old, find(&after_parts, path).map_or(&Value::Null, |at| after_parts[at].1), changed);
    }
    for (path, new) in after_parts.iter().filter(|(path, _)| find(&before, path).is_none()) {
        compare(path, &Value::Null, new, changed);
    }
    if changed.len() == known {
        // Only the order of named items differs.
        changed.insert(path.into(), after_parts.iter().map(|(path, _)| path.as_str()).collect());
    }
}

/// The fields or items of `value` with their paths. Items are told apart by name, so that a list's other items, which
/// may differ between clusters, stay out of a change.
fn children<'a>(path: &str, value: &'a Value) -> Option<Vec<(String, &'a Value)>> {
    let dot = if path.is_empty() { "" } else { "." };
    match value {
        Value::Null => Some(Vec::new()),
        Value::Object(fields) => Some(fields.iter().map(|(key, value)| (format!("{path}{dot}{key}"), value)).collect()),
        Value::Array(list) => {
            let named = |item: &'a Value| Some((format!("{path}[{}]", item["name"].as_str()?), item));
            let parts: Vec<_> = list.iter().map(named).collect::<Option<_>>()?;
            let unique = parts.iter().enumerate().all(|(at, part)| parts[..at].iter().all(|seen| seen.0 != part.0));
            unique.then_some(parts)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(image: &str, env: &[(&str, &str)]) -> Revision {
        let env: Vec<Value> = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        Revision::new(
            json!({"spec": {"containers": [{"name": "app", "image": image, "env": env}]}}),
            Default::default(),
        )
    }

    #[test]
    fn a_change_has_one_identity_in_clusters_that_differ_in_registry_and_settings() {
        let change = |registry: &str, region| {
            let old = revision(&format!("{registry}/shop:1"), &[("REGION", region)]);
            between(&old, &revision(&format!("{registry}/shop:2"), &[("NEW", "x"), ("REGION", region)]))
        };
        let ((eu, paths), (us, _)) = (change("eu.example.com", "eu"), change("localhost:5000", "us"));
        assert_eq!((&eu.identity, &eu.images), (&us.identity, &vec!["shop:2".to_owned()]));
        assert_ne!(eu.revision, us.revision);
        assert_eq!(paths, ["spec.containers[app].env[NEW].value", "spec.containers[app].image"]);
    }

    #[test]
    fn only_setting_or_altering_the_annotation_makes_a_change_forward_only() {
        let marked = |image: &str, mark: Option<&str>| {
            let mut template = revision(image, &[]).template().clone();
            tidegate_api::object::json::set(&mut template, &["metadata", "annotations", FORWARD_ONLY], json!(mark));
            Revision::new(template, Default::default())
        };
        let cases = [
            (None, Some("1"), true),
            (Some("1"), Some("2"), true),
            (Some("1"), Some("1"), false),
            (Some("1"), None, false),
        ];
        for (old, new, expected) in cases {
            assert_eq!(between(&marked("a:1", old), &marked("a:2", new)).0.forward_only, expected, "{old:?} {new:?}");
        }
    }

    #[test]
    fn removals_and_reorderings_are_changes_of_their_own() {
        let old = revision("shop:1", &[("A", "1"), ("B", "2")]);
        let variants = [vec![("A", "1")], vec![("B", "2")], vec![("B", "2"), ("A", "1")]];
        let identities = variants.map(|env| between(&old, &revision("shop:1", &env)).0.identity);
        assert_eq!(std::collections::BTreeSet::from(identities).len(), 3);
    }
}
