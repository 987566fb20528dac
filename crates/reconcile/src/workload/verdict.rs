//! Notes the result of a release on the user's workload, where developers and their sync tools look for it.
//!
//! The health checks in `deploy/argocd/` and `deploy/flux/` read these annotations.

use jiff::Timestamp;
use serde_json::json;

use crate::{
    context::{ClusterContext, Outcome, Purpose, Write},
    karmada::is_propagated,
};
use tidegate_api::{
    object::{Kind, MANAGER, Object, json::digest, name},
    state::ReleaseResult,
};

const RESULT: &str = "tidegate.dev/verdict";
const MESSAGE: &str = "tidegate.dev/verdict-message";

/// Says which pod template the verdict is about, so that a health check doesn't take it for a newer one's.
const TEMPLATE: &str = "tidegate.dev/verdict-for";

/// The annotation in which a pipeline names the commit that a workload comes from.
const SOURCE_REVISION: &str = "tidegate.dev/source-revision";

/// The name or number that the workload's own controller has given its current pod template. Unlike the generation, it
/// doesn't change when the workload is scaled or annotated.
fn template_id(live: &Object) -> Option<&str> {
    let numbers = ["deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"];
    let id = live["status"]["updateRevision"].as_str().or(numbers.into_iter().find_map(|key| live.annotation(key)));
    id.filter(|_| live.as_workload().observed_generation() == Some(live.generation()))
}

/// Reports the workload's source revision, and updates its verdict once there is nothing else to write.
pub fn plan(ctx: &ClusterContext, out: &mut Outcome) {
    let Some(source) = out.observed.source.as_ref().filter(|_| !ctx.kind().is_policy()) else { return };
    let Ok(Some(live)) = ctx.get(ctx.kind(), ctx.workload()) else { return };
    let on_pods = live.as_workload().pod_template()["metadata"]["annotations"][SOURCE_REVISION].as_str();
    let named = live.annotation(SOURCE_REVISION).or(on_pods);
    let verdict = ctx.desired.verdict.as_ref().filter(|verdict| verdict.revision == source.revision);
    out.observed.source_revision = named.map(|named| tidegate_api::one_line(named, 200));

    // In Karmada each edit is an override that the release would have to wait for.
    let may_write = out.writes.is_empty() && out.observed.adopted && !is_propagated(&live);
    let (Some(verdict), Some(template), true) = (verdict, template_id(&live), may_write) else { return };
    let message = match verdict.result {
        ReleaseResult::Succeeded => verdict.message.clone(),
        _ => format!("{}; on the hub, see {}", verdict.message, ctx.rollout().command("status")),
    };
    let purpose = Purpose::NoteVerdict { digest: digest(&json!([message, template])) };
    let mut wanted = Object::clone(&live);
    wanted.annotate(RESULT, Some(verdict.result.name()));
    wanted.annotate(MESSAGE, Some(message));
    wanted.annotate(TEMPLATE, Some(template));
    out.queue(Write::ensure(ctx.kind(), Some(&live), wanted, purpose));
}

pub fn remove(workload: &mut Object) {
    [RESULT, MESSAGE, TEMPLATE].into_iter().for_each(|key| workload.unannotate(key));
}

/// The Event that announces the verdict of `stored`, if `before` had another. Adoption is not announced.
pub fn event(kind: Kind, before: &Object, stored: &Object, now: Timestamp) -> Option<Object> {
    let (result, message) = (stored.annotation(RESULT)?, stored.annotation(MESSAGE)?);
    let is_same = |key| before.annotation(key) == stored.annotation(key);
    let has_succeeded = result == ReleaseResult::Succeeded.name();
    if (is_same(RESULT) && is_same(MESSAGE)) || (has_succeeded && before.annotation(RESULT).is_none()) {
        return None;
    }
    let is_normal = has_succeeded || result == ReleaseResult::Progressing.name();
    let unique = name::bounded(stored.name(), &format!(".{:x}", now.as_nanosecond()), name::OBJECT);
    let time = format!("{now:.0}");
    Some(Object(json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": stored.namespace(), "name": unique},
        "involvedObject": {
            "apiVersion": kind.api_version(),
            "kind": kind.name(),
            "namespace": stored.namespace(),
            "name": stored.name(),
            "uid": stored.uid(),
        },
        "type": if is_normal { "Normal" } else { "Warning" },
        "reason": result,
        "message": message,
        "source": {"component": MANAGER},
        "count": 1,
        "firstTimestamp": time,
        "lastTimestamp": time,
    })))
}
