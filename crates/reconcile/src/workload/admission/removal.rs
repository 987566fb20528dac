//! Hands a policy back. The user's object returns to its original mode, unless that would enforce a revision that has
//! not passed.

use super::{
    LEFT, NOTHING, Snapshot, copies,
    original::{self, SET_TO_AUDIT_AT},
};
use crate::{
    admission::{Mode, copy_name},
    context::{CacheResult, Outcome, Purpose, Role},
};
use tidegate_api::{
    Message, Note, Reason,
    object::{Kind, Object},
};

pub fn leave(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<()> {
    let is_probe_removed = copies::audit(snapshot, out)?;
    let passed = snapshot.ctx.desired.primary.as_deref().filter(|hash| *hash != NOTHING);
    let is_enforced = passed.is_some() && snapshot.enforced().is_some();
    let was_set_to_audit = snapshot.original.as_ref().is_some_and(|live| live.annotation(SET_TO_AUDIT_AT).is_some());
    let has_passed = snapshot.revision.as_ref().is_some_and(|own| Some(own.hash.as_str()) == passed);
    let is_asked_for = snapshot.ctx.spec.policy().revert_on_deletion == Some(false);
    let keeps_primary = is_enforced && (is_asked_for || (was_set_to_audit && !has_passed));

    let is_released = snapshot.original.as_ref().is_none_or(|live| {
        let mut wanted = if keeps_primary && snapshot.is_claimed() {
            original::in_audit_mode(snapshot, live)
        } else {
            Object::clone(live)
        };
        original::unclaim(&mut wanted);
        if !keeps_primary {
            wanted.unannotate(SET_TO_AUDIT_AT);
            if was_set_to_audit && has_passed {
                snapshot.engine.set_mode(&mut wanted.0["spec"], true);
            }
        }
        out.edit(snapshot.kind, live, wanted, Purpose::HandBack)
    });
    let takes_over = is_enforced && (was_set_to_audit || snapshot.mode() == Some(Mode::Enforce));
    if keeps_primary || takes_over {
        // Wait for the engine to load the user's object, or for the rest of a `kubectl delete -f` to arrive.
        let primary = copies::enforce(snapshot, is_released, out)?;
        if !primary.is_some_and(|live| snapshot.has_drained(live.time(LEFT), out)) {
            return Ok(());
        }
    }
    if keeps_primary && !is_asked_for {
        let message = Message::new(
            format!(
                "{} is not the revision that passed, so it stays in audit mode and {} goes on enforcing",
                snapshot.title(),
                copy_name(snapshot.name, Role::Primary)
            ),
            "delete that once it is no longer wanted",
        );
        out.observed.warnings.push(Note::new(Reason::PrimaryKept, message));
    }
    let unready = snapshot.original.as_ref().filter(|_| takes_over).and_then(|live| snapshot.engine.unready(live));
    if !keeps_primary && let Some(why) = unready {
        out.waiting(Reason::PolicyNotReady, format!("{} is not in effect: {why}", snapshot.title()));
        return Ok(());
    }
    if !keeps_primary {
        if !copies::remove(snapshot, Role::Primary, out)? {
            return Ok(());
        }
        out.delete_all(Kind::ControllerRevision, &snapshot.revisions_ctx.ours(Kind::ControllerRevision)?);
    }
    out.observed.left = is_probe_removed && out.writes.is_empty();
    Ok(())
}
