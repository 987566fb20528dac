//! Interprets the status of a Flux object, and copies it into the status of an Application.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use tidegate_api::{
    Note, Opaque, Reason,
    object::{
        Kind, Object,
        json::{condition, items, set, text},
    },
    one_line,
};

/// The state of a Flux object. The variants are ordered from least to most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeliveryState {
    Done,
    Waiting,
    /// Flux or tidegate will try again.
    Failing,
    /// Someone must act.
    Stalled,
    /// The hub doesn't have the CRD.
    Unserved,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub state: DeliveryState,
    pub note: Note,
}

impl Progress {
    pub fn new(state: DeliveryState, reason: Reason, message: impl AsRef<str>) -> Progress {
        Progress { state, note: Note::new(reason, message.as_ref()) }
    }
}

/// Whether the `Ready` condition is about the spec as it is now.
pub fn is_current(live: &Object) -> bool {
    let seen = [&condition(&live["status"], "Ready")["observedGeneration"], &live["status"]["observedGeneration"]];
    seen.into_iter().find_map(|one| one.as_i64().filter(|&one| one > 0)).is_none_or(|seen| seen == live.generation())
}

/// Whether a Kustomization is re-applying the same revision. It is briefly `Unknown` in each interval while it does.
fn is_repeating(live: &Object) -> bool {
    let status = &live["status"];
    live.condition("Ready").is_unknown()
        && status["observedGeneration"] == live.generation()
        && status["lastAppliedRevision"].is_string()
        && status["lastAppliedRevision"] == status["lastAttemptedRevision"]
}

/// Whether a sync has successfully applied its current spec.
pub fn has_applied(live: &Object) -> bool {
    (live.condition("Ready").is_true() && is_current(live)) || is_repeating(live)
}

/// The objects that a sync has applied.
pub fn inventory(sync: &Object) -> BTreeSet<&str> {
    items(&sync["status"]["inventory"]["entries"]).iter().map(|entry| text(&entry["id"])).collect()
}

pub fn is_suspended(live: &Object) -> bool {
    live["spec"]["suspend"] == true
}

pub fn of(kind: Kind, live: &Object) -> Progress {
    let (ready, name) = (live.condition("Ready"), format!("{kind} {}", live.name()));
    let said = |state, reason| Progress::new(state, reason, format!("{name}: {}", ready.message()));
    // Flux never looks at a HelmRepository of this type, and gives it no status.
    if has_applied(live) || is_suspended(live) || (kind == Kind::HelmRepository && live["spec"]["type"] == "oci") {
        Progress::new(DeliveryState::Done, Reason::Delivered, "")
    } else if ready.is_unknown() && !is_current(live) {
        let message = format!("{name}: Flux is still busy with its earlier spec: {}", ready.message());
        Progress::new(DeliveryState::Waiting, Reason::Delivering, message)
    } else if !ready.exists() || !is_current(live) {
        let message = format!("Flux has not looked at {name} yet; if this lasts, check that its controllers run");
        Progress::new(DeliveryState::Waiting, Reason::Delivering, message)
    } else if live.condition("Stalled").is_true() {
        said(DeliveryState::Stalled, Reason::DeliveryFailed)
    } else if ready.is_false() && ready.reason() != "DependencyNotReady" {
        said(DeliveryState::Failing, Reason::DeliveryFailed)
    } else {
        said(DeliveryState::Waiting, Reason::Delivering)
    }
}

/// The status to show for `live`, in about `room` bytes. Returns `before` if only timestamps have changed, so that an
/// idle Application is not updated in every interval.
pub fn copy(kind: Kind, live: &Object, before: Option<&Opaque>, room: usize) -> Opaque {
    let mut status = live["status"].as_object().cloned().unwrap_or_default();
    if kind == Kind::Kustomization {
        status.remove("history");
    }
    for one in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        let message = one["message"].as_str().map(|message| tidegate_api::scrubbed(message).into_owned());
        set(one, &["message"], message.into());
    }
    if json!(status).to_string().len() > room {
        ["inventory", "history"].iter().for_each(|field| drop(status.remove(*field)));
    }
    if json!(status).to_string().len() > room {
        let mut ready = Object(condition(&live["status"], "Ready").clone());
        ready.set(&["message"], one_line(text(&ready["message"]), 200));
        status.retain(|field, _| {
            matches!(&**field, "observedGeneration" | "lastAppliedRevision" | "lastAttemptedRevision")
        });
        status.insert("conditions".into(), json!([ready.0]));
    }
    let timeless = |status: &serde_json::Map<String, Value>| {
        let mut status = status.clone();
        let conditions = status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
        for one in conditions {
            set(one, &["lastTransitionTime"], Value::Null);
            // The message contains the duration of the health checks, which differs each time.
            if one["type"] == "Healthy" && one["status"] == "True" {
                set(one, &["message"], Value::Null);
            }
        }
        status
    };
    let same_revision = |before: &Opaque| before.0.get("lastAppliedRevision") == status.get("lastAppliedRevision");
    match before {
        Some(before) if (is_repeating(live) && same_revision(before)) || timeless(&before.0) == timeless(&status) => {
            before.clone()
        }
        _ => Opaque(status),
    }
}
