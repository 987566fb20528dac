//! Claims an object for this shard, and reports an object that no shard selects, or that two shards select.

use std::time::Duration;

use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::claim::{Assignment, CLAIM, Claim};
use crate::controller::supervisor::{Next, Task};
use tidegate_api::{
    Note, Reason, StoredStatus,
    object::{Object, Shared},
};
use tidegate_cluster::Error;
use tidegate_reconcile::context::{Purpose, Write};
use tidegate_release::Event;

/// How long other shards get to claim an object before it is reported.
const GRACE: Duration = Duration::from_secs(10);

pub enum Verdict {
    Act,
    /// The claim has been written, so the object must be read again.
    Reread,
    Skip(Next),
}

#[derive(Default)]
pub struct Ownership {
    /// Another shard's claim, and whether that shard is running, if it has a Lease.
    rival: Option<(Claim, Option<watch::Receiver<bool>>)>,
    has_reported_overlap: bool,
    unclaimed_since: Option<Instant>,
    has_reported_unclaimed: bool,
}

impl Ownership {
    pub async fn check(&mut self, task: &Task, object: &Shared) -> Result<Verdict, Error> {
        let (context, shard) = (&task.context, &task.context.options.shard);
        let rival = shard.rival(object);
        // A follower writes nothing, and fills its caches for the objects that its leader has claimed or will claim.
        if !context.leadership.is_held() {
            return Ok(if rival.is_none() && shard.selects(object) { Verdict::Act } else { Verdict::Skip(None) });
        }
        if self.rival.as_ref().map(|(claim, _)| claim) != rival.as_ref() {
            self.rival = rival.map(|claim| (claim.clone(), context.peers.is_running(context.hub.client(), &claim)));
            self.has_reported_overlap = false;
        }
        let is_running = self.lease().is_none_or(|lease| *lease.borrow_and_update());
        let assignment = shard.assign(object, is_running);
        if assignment != Assignment::Nobody {
            self.unclaimed_since = None;
            self.has_reported_unclaimed = false;
        }
        match assignment {
            Assignment::Ours => Ok(Verdict::Act),
            Assignment::Write(claim) => {
                let mut claimed = Object::clone(object);
                claimed.annotate(CLAIM, claim.map(|claim| json!(claim)));
                task.write(Write::ensure(task.kind, Some(object), claimed, Purpose::RecordShard)).await?;
                Ok(Verdict::Reread)
            }
            Assignment::Theirs => Ok(Verdict::Skip(None)),
            Assignment::Overlap(claim) => {
                self.report_overlap(task, object, &claim);
                Ok(Verdict::Skip(None))
            }
            Assignment::Nobody => self.report_unclaimed(task, object).await.map(Verdict::Skip),
        }
    }

    fn lease(&mut self) -> Option<&mut watch::Receiver<bool>> {
        self.rival.as_mut()?.1.as_mut()
    }

    /// Returns when the shard that has the object stops or starts again.
    pub async fn changed(&mut self) {
        if let Some(lease) = self.lease()
            && lease.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    fn report_overlap(&mut self, task: &Task, object: &Object, claim: &Claim) {
        if std::mem::replace(&mut self.has_reported_overlap, true) {
            return;
        }
        let own = task.context.options.shard.claim();
        let own = own.map_or("the controller without a selector".into(), |own| format!("shard {}", own.name));
        let message = format!(
            "{own} leaves it to shard {}, which claimed it first; make the selectors exclude each other, or if that \
             shard is gone, run: kubectl -n {} annotate {} {} {CLAIM}-",
            claim.name,
            task.namespace,
            task.kind.crd_name(),
            task.name
        );
        task.context.events.publish(object, &Event { warning: true, note: Note::new(Reason::ShardsOverlap, message) });
    }

    /// Reports only once. A controller without a selector erases the report, and rewriting it would cause a write loop.
    async fn report_unclaimed(&mut self, task: &Task, object: &Object) -> Result<Next, Error> {
        let waited = self.unclaimed_since.get_or_insert_with(Instant::now).elapsed();
        if waited < GRACE {
            return Ok(Some(GRACE - waited));
        }
        let before = StoredStatus(object).conditions();
        if !self.has_reported_unclaimed && before.iter().all(|condition| condition.reason != Reason::NoShard) {
            let note = Note::new(
                Reason::NoShard,
                "no running controller's --selector matches its labels, so nothing acts on it; correct the labels, or \
                 start a shard that takes it",
            );
            task.report_stalled(object, note.clone()).await?;
            task.context.events.publish(object, &Event { warning: true, note });
        }
        self.has_reported_unclaimed = true;
        Ok(None)
    }
}
