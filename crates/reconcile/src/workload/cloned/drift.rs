//! Detects edits of a clone's pod template, while allowing for changes by admission webhooks and other controllers.

use jiff::SignedDuration;
use serde_json::Value;

use super::{Snapshot, status};
use crate::{
    context::{BASELINE, ClusterContext, Outcome},
    workload::change::without_registry,
};
use tidegate_api::{
    Message, Note, Reason,
    object::{
        Object,
        json::{digest, items, text},
    },
};

/// The annotation on a clone that stores a digest of the pod template that tidegate last wrote.
const RENDERED: &str = "tidegate.dev/rendered";

/// The annotation on a clone that records when tidegate last reverted an edit of its pod template.
const REVERTED: &str = "tidegate.dev/edit-reverted";

/// How long a reverted edit is reported.
const REPORTED_FOR: SignedDuration = SignedDuration::from_mins(15);

/// Whether `live`, which runs the right revision, must be given the pod template `pod` again.
pub fn needs_repair(ctx: &ClusterContext, live: &Object, pod: &Value) -> bool {
    let current = live.as_workload().pod_template();
    if keeps("", current, pod) {
        return false;
    }
    // A mutating webhook would change our write as it did before, so only what the server would store counts.
    let mut repaired = live.clone();
    repaired.set(&["spec", "template"], pod.clone());
    match ctx.reader.admit(ctx.kind(), Some(live), &repaired) {
        Ok(Ok(stored)) => !keeps("", current, stored.as_workload().pod_template()),
        Ok(Err(_)) => true,
        Err(_) => false,
    }
}

/// Gives `clone` the pod template `pod`.
pub fn write(snapshot: &Snapshot, clone: &mut Object, pod: Value) {
    let rendered = digest(&pod);
    if clone.annotation(RENDERED) == Some(&rendered) || was_undone(snapshot, clone) {
        clone.annotate(REVERTED, Some(snapshot.ctx.now));
    }
    clone.annotate(RENDERED, Some(rendered));
    clone.set(&["spec", "template"], pod);
}

/// Whether `kubectl rollout undo` has given the primary the pods and the annotations of an earlier baseline.
fn was_undone(snapshot: &Snapshot, clone: &Object) -> bool {
    let (desired, asked) = (snapshot.ctx.desired, snapshot.source_hash());
    let is_idle = desired.primary == desired.baseline && asked == desired.primary.as_ref();
    is_idle && clone.annotation(BASELINE).is_some_and(|noted| Some(noted) != desired.baseline.as_deref())
}

/// Warns that an edit of `clone` was reverted.
pub fn report_revert(ctx: &ClusterContext, clone: &Object, out: &mut Outcome) {
    let Some(time) = clone.time(REVERTED) else { return };
    if !ctx.has_passed(REPORTED_FOR, Some(time), out) {
        let message = Message::new(
            format!("an edit of the pod template of {} was reverted at {time:.0}", status::title(clone)),
            format!(
                "make it in {} {} to release it, or go back with {}",
                ctx.kind(),
                ctx.workload(),
                ctx.rollout().command("undo")
            ),
        );
        out.observed.warnings.push(Note::new(Reason::EditReverted, message));
    }
}

/// Whether `live` still has all that `wanted` asks of the field `key`. Others may add fields and items, and change the
/// values by which they restart pods.
fn keeps(key: &str, live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(wanted) if key == "annotations" => wanted.keys().all(|key| !live[key].is_null()),
        // Reloader restarts pods by changing these.
        Value::Object(_) if key == "env" && text(&wanted["name"]).starts_with("STAKATER_") => {
            live["name"] == wanted["name"]
        }
        Value::Object(wanted) => wanted.iter().all(|(key, value)| keeps(key, &live[key], value)),
        Value::Array(wanted) if wanted.iter().all(Value::is_object) => {
            wanted.iter().all(|item| items(live).iter().any(|own| keeps(key, own, item)))
        }
        Value::String(wanted) if key == "image" => is_same_image(text(live), wanted),
        _ => live == wanted,
    }
}

/// Whether `live` is the image `wanted`, allowing for a registry mirror and for a digest that admission added.
fn is_same_image(live: &str, wanted: &str) -> bool {
    let live = if wanted.contains('@') { live } else { live.split('@').next().unwrap_or(live) };
    without_registry(live) == without_registry(wanted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_others_add_is_no_drift_and_what_they_change_is() {
        let pod = |annotation: &str, app: Value, more: &[Value]| {
            let mut container = json!({"name": "app", "image": "shop:1", "args": ["-v"], "env": [
                {"name": "MODE", "value": "a"}, {"name": "STAKATER_DB_SECRET", "value": "1"},
            ]});
            app.as_object().unwrap().iter().for_each(|(key, value)| container[key] = value.clone());
            let containers = [more, &[container]].concat();
            json!({"metadata": {"annotations": {"restartedAt": annotation}}, "spec": {"containers": containers}})
        };
        let env = |mode, hash| {
            json!({"env": [
                {"name": "NEW"}, {"name": "MODE", "value": mode}, {"name": "STAKATER_DB_SECRET", "value": hash},
            ]})
        };
        let cases = [
            ("a restart", pod("later", json!({}), &[]), true),
            ("a sidecar", pod("then", json!({}), &[json!({"name": "proxy"})]), true),
            ("Reloader", pod("then", env("a", "2"), &[]), true),
            ("a mirror", pod("then", json!({"image": "mirror.example.com/shop:1"}), &[]), true),
            ("a digest", pod("then", json!({"image": "shop:1@sha256:ab"}), &[]), true),
            ("another tag", pod("then", json!({"image": "shop:2"}), &[]), false),
            ("another value", pod("then", env("b", "1"), &[]), false),
            ("a variable less", pod("then", json!({"env": []}), &[]), false),
            ("another argument", pod("then", json!({"args": ["-v", "-x"]}), &[]), false),
        ];
        for (name, live, expected) in cases {
            assert_eq!(keeps("", &live, &pod("then", json!({}), &[])), expected, "{name}");
        }
    }
}
