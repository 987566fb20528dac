//! Manages tidegate's copies of a policy: the primary, and the probe of a binding that is being audited.
//!
//! A binding's copy points at a copy of its policy, which is named after its content. One write therefore switches
//! both, and a policy is never enforced through another revision's binding.

use jiff::SignedDuration;
use serde_json::Value;

use super::{BASELINE, LEFT, NOTHING, Snapshot};
use crate::{
    admission::{Mode, copy_name, probe},
    context::{CacheResult, Outcome, Purpose, ROLE_LABEL, Role, Write, copy_metadata},
    workload::revision::REVISION,
};
use tidegate_api::{
    Labels, Reason,
    object::{Kind, Object, Shared, json, name},
};

/// The annotation on a copy that records when its spec was last written.
pub const WRITTEN: &str = "tidegate.dev/written-at";

/// How long to wait for a policy to be loaded. An API server reloads its policies every second without reporting it,
/// and Kyverno does not report that it has loaded an edit either.
pub const LOADING: SignedDuration = SignedDuration::from_secs(2);

/// Moves the primary toward the desired state and reports its status. Returns the primary once it is up to date.
pub fn enforce(snapshot: &Snapshot, leaving: bool, out: &mut Outcome) -> CacheResult<Option<Shared>> {
    let (desired, now) = (snapshot.ctx.desired, snapshot.ctx.now);
    let Some(hash) = desired.primary.as_deref().filter(|hash| *hash != NOTHING) else {
        out.observed.rolled = remove(snapshot, Role::Primary, out)?;
        out.observed.healthy = true;
        return Ok(None);
    };
    out.observed.healthy = snapshot.primary.as_ref().is_some_and(|live| snapshot.engine.unready(live).is_none());
    let Some(revision) = snapshot.stored(hash, out) else { return Ok(None) };
    let notes = |wanted: &mut Object| {
        wanted.annotate(BASELINE, desired.baseline.as_ref());
        wanted.annotate(LEFT, leaving.then(|| wanted.time(LEFT).unwrap_or(now)));
    };
    let live = keep(snapshot, Role::Primary, revision.template(), hash, notes, out)?;
    out.observed.rolled = live.is_some();
    Ok(live)
}

/// Creates the probe if a binding is being audited, and otherwise deletes it. Returns whether that is done.
pub fn audit(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    if snapshot.kind != Kind::AdmissionBinding {
        return Ok(true);
    }
    let Some(revision) =
        snapshot.revision.as_ref().filter(|own| Some(&own.hash) == snapshot.ctx.desired.canary.as_ref())
    else {
        return remove(snapshot, Role::Canary, out);
    };
    let content = probe::of(revision.template(), &revision.hash);
    Ok(keep(snapshot, Role::Canary, &content, &revision.hash, |_| (), out)?.is_some())
}

/// Returns `object` with this content and mode.
pub fn render(snapshot: &Snapshot, mut object: Object, content: &Value, policy: Option<&str>, enforce: bool) -> Object {
    object.set(&["spec"], content["spec"].clone());
    object.set(&["spec", "policyName"], policy);
    if enforce || snapshot.engine.mode(&object["spec"]) != Mode::Audit {
        snapshot.engine.set_mode(&mut object.0["spec"], enforce);
    }
    copy_metadata(&mut object, &Labels::new(), &json::strings(&content["annotations"]));
    object
}

/// Writes this content to the copy for `role`, and returns the copy once its engine has loaded it.
fn keep(
    snapshot: &Snapshot,
    role: Role,
    content: &Value,
    hash: &str,
    notes: impl FnOnce(&mut Object),
    out: &mut Outcome,
) -> CacheResult<Option<Shared>> {
    let (ctx, name) = (snapshot.ctx, copy_name(snapshot.name, role));
    let purpose = match role {
        Role::Primary => Purpose::Enforce { revision: hash.into() },
        Role::Canary => Purpose::Try { revision: hash.into() },
    };
    let policy = content
        .get("policy")
        .map(|spec| (name::bounded(&name, &format!("-{}", json::digest(spec)), name::OBJECT), spec));
    if let Some((name, spec)) = &policy {
        let Some((live, mut wanted)) = draft(snapshot, role, Kind::AdmissionPolicy, name, out)? else {
            return Ok(None);
        };
        wanted.set(&["spec"], Value::clone(spec));
        if !out.is_done_else_queue(Write::ensure(Kind::AdmissionPolicy, live.as_ref(), wanted, purpose.clone())) {
            return Ok(None);
        }
    }
    let policy = policy.as_ref().map(|(name, _)| name.as_str());
    let Some((live, wanted)) = draft(snapshot, role, snapshot.kind, &name, out)? else { return Ok(None) };
    // A create has no resourceVersion to check and may arrive after a rollback, so it is always in audit mode.
    let mut wanted = render(snapshot, wanted, content, policy, role == Role::Primary && live.is_some());
    let is_new = live.as_ref().is_none_or(|live| live["spec"] != wanted["spec"]);
    wanted.annotate(WRITTEN, Some(wanted.time(WRITTEN).filter(|_| !is_new).unwrap_or(ctx.now)));
    wanted.annotate(REVISION, Some(hash));
    notes(&mut wanted);
    ctx.stamp(live.as_ref(), &mut wanted);
    let purpose = if is_new { purpose } else { Purpose::NoteEpoch(ctx.desired.epoch) };
    let is_written = out.is_done_else_queue(Write::ensure(snapshot.kind, live.as_ref(), wanted, purpose));
    let Some(live) = live.filter(|_| is_written) else { return Ok(None) };
    let loading =
        || (!snapshot.ctx.has_passed(LOADING, live.time(WRITTEN), out)).then(|| "it was only just written".into());
    if let Some(why) = snapshot.engine.unready(&live).or_else(loading) {
        out.waiting(Reason::PolicyNotReady, format!("{} {name} is not in effect: {why}", snapshot.kind));
        return Ok(None);
    }
    prune(snapshot, role, policy, out)?;
    Ok(Some(live))
}

/// Returns the live copy with this name and a draft to edit, or `None` if someone else's object has the name.
fn draft(
    snapshot: &Snapshot,
    role: Role,
    kind: Kind,
    name: &str,
    out: &mut Outcome,
) -> CacheResult<Option<(Option<Shared>, Object)>> {
    let live = snapshot.ctx.get(kind, name)?;
    if let Some(foreign) = live.as_ref().filter(|live| !snapshot.ctx.owns(live)) {
        out.problem(snapshot.ctx.name_taken(kind, foreign));
        return Ok(None);
    }
    let mut wanted = snapshot.ctx.draft(kind, name, live.as_ref());
    wanted.set(&["metadata", "labels", ROLE_LABEL], role.name());
    Ok(Some((live, wanted)))
}

/// Deletes the copy for `role`, and returns whether it is gone.
pub fn remove(snapshot: &Snapshot, role: Role, out: &mut Outcome) -> CacheResult<bool> {
    let live = snapshot.ctx.get(snapshot.kind, &copy_name(snapshot.name, role))?.filter(|live| snapshot.ctx.owns(live));
    out.delete_all(snapshot.kind, &live);
    prune(snapshot, role, None, out)?;
    Ok(live.is_none())
}

/// Deletes the copies of a binding's policy for `role`, except the one in use.
fn prune(snapshot: &Snapshot, role: Role, in_use: Option<&str>, out: &mut Outcome) -> CacheResult<()> {
    if snapshot.kind == Kind::AdmissionBinding {
        let mut unused = snapshot.ctx.ours(Kind::AdmissionPolicy)?;
        unused.retain(|one| one.label(ROLE_LABEL) == Some(role.name()) && Some(one.name()) != in_use);
        out.delete_all(Kind::AdmissionPolicy, &unused);
    }
    Ok(())
}
