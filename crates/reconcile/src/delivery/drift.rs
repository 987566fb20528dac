//! Adds ignore rules that keep Flux from undoing tidegate's edits, without blocking any change made in Git.
//!
//! A HelmRelease's rules only stop drift correction, and an upgrade still applies the whole chart, so every field that
//! tidegate edits is ignored. A Kustomization's rules keep the live value permanently, so they cover only fields that
//! Git has no reason to change. Patches could write tidegate's edits into the manifests, but a cluster that received
//! those without tidegate would serve nothing.

use serde_json::{Value, json};

use crate::{
    context::ORIGINAL_TARGET,
    traffic,
    workload::{self, Strategy},
};
use tidegate_api::{
    RolloutBlock,
    object::{
        Kind, Object,
        json::{at, items},
    },
};

/// Appends tidegate's ignore rules to those in the `spec` of a sync.
pub fn add_ignore_rules(kind: Kind, spec: &mut Object, block: &RolloutBlock, namespace: &str) {
    let (path, rules): (&[&str], _) = match kind {
        Kind::HelmRelease => (&["driftDetection", "ignore"], for_helm(block, namespace)),
        _ => (&["ignore"], for_kustomize(namespace)),
    };
    let theirs = at(spec, path);
    // A value that is not a list is left unchanged, so that the API server rejects it.
    if theirs.is_null() || theirs.is_array() {
        spec.set(path, [items(theirs), &rules].concat());
    }
}

fn rule(target: Value, paths: &[&str]) -> Value {
    json!({"target": target, "paths": paths})
}

fn rule_for_spec(target: Value, fields: &[&str]) -> Value {
    let paths = Vec::from_iter(fields.iter().map(|field| format!("/spec/{field}")));
    json!({"target": target, "paths": paths})
}

/// The rules for a Kustomization. Flux matches them against the live object, so they stop applying after a hand-back.
///
/// The Service has no rule. Flux can't keep one key of a selector that the manifest lacks: the apply fails as soon as
/// anything else in the Service changes. If the whole selector were ignored, a new selector in Git would never be
/// applied.
fn for_kustomize(namespace: &str) -> Vec<Value> {
    let scaler =
        |kind: Kind| json!({"kind": kind.name(), "namespace": namespace, "annotationSelector": ORIGINAL_TARGET});
    [Kind::Autoscaler, Kind::ScaledObject].map(|kind| rule(scaler(kind), &["/spec/scaleTargetRef/name"])).into()
}

fn for_helm(block: &RolloutBlock, namespace: &str) -> Vec<Value> {
    let any = |kind: Kind| json!({"kind": kind.name(), "namespace": namespace});
    // Targets are regular expressions.
    let named =
        |kind: Kind, name: &str| json!({"kind": kind.name(), "namespace": namespace, "name": name.replace('.', "\\.")});
    let anywhere = |kind: Kind| json!({"kind": kind.name()});
    let mut rules = Vec::new();
    if let Some(kind) = block.workload.workload_kind() {
        let descriptor = workload::descriptor(kind);
        if !descriptor.edited_fields.is_empty() {
            rules.push(rule_for_spec(named(kind.kind(), &block.workload.name), descriptor.edited_fields));
        }
        match descriptor.strategy {
            // Nothing but the workload itself is edited.
            Strategy::InPlace(_) => return rules,
            Strategy::Cloned(shape) if shape.has_replicas() => {
                let scaled =
                    ["/spec/scaleTargetRef/name", "/spec/advanced", "/spec/minReplicaCount", "/spec/idleReplicaCount"];
                rules.push(rule(any(Kind::Autoscaler), &["/spec/scaleTargetRef/name", "/spec/behavior"]));
                rules.push(rule(any(Kind::ScaledObject), &scaled));
            }
            Strategy::Cloned(_) | Strategy::Audited | Strategy::OnHub => {}
        }
    }
    rules.extend([
        rule(any(Kind::Service), &["/spec/selector", "/spec/ports"]),
        rule(any(Kind::Budget), &["/spec/selector"]),
        rule(any(Kind::VerticalAutoscaler), &["/spec/targetRef/name"]),
    ]);
    let router = traffic::descriptor(block.traffic_routing_provider);
    rules.extend(router.edited_fields.iter().map(|&(kind, fields)| rule_for_spec(anywhere(kind), fields)));
    if router.edits_annotations {
        rules.extend(router.routes.iter().map(|&kind| rule(any(kind), &["/metadata/annotations"])));
    }
    rules
}
