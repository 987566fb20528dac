//! Performs a reconcile's writes, and logs, counts and remembers their results.

use futures::future::join_all;
use jiff::Timestamp;

use super::{Worker, WriteResult};
use crate::connection::{Cluster, Error};
use tidegate_api::object::{Kind, Object};
use tidegate_reconcile::{
    context::{Action, Purpose, Write},
    workload,
};

impl Worker {
    pub(super) async fn perform(
        &mut self,
        member: &Cluster,
        karmada_api: &Cluster,
        epoch: u32,
        writes: Vec<Write>,
        failed: &mut Vec<(Write, Error)>,
    ) {
        let to = |write: &Write| if write.kind == Kind::OverridePolicy { karmada_api } else { member };
        let results = join_all(writes.iter().map(|write| to(write).send_write(write, &self.signal))).await;
        for (write, result) in writes.into_iter().zip(results) {
            let now = self.clock.steady_now();
            match result {
                Ok(stored) if self.undone.record(&write, stored.as_ref(), now) => self.note_undone(&write),
                Ok(stored) => {
                    self.note_success(&write, epoch);
                    self.conflicts.record(&write, stored.as_ref(), epoch, now);
                    announce_verdict(member, &write, stored.as_ref());
                }
                Err(error) => self.note_failure(write, error, failed),
            }
        }
    }

    fn note_undone(&self, write: &Write) {
        let (namespace, rollout) = self.host.rollout();
        let (cluster, kind, object, purpose) = self.log_fields(write);
        tracing::warn!(namespace, rollout, cluster, kind, object, %purpose, "admission undid a write");
        self.host.count_write(WriteResult::Ok);
    }

    pub(super) fn note_success(&mut self, write: &Write, epoch: u32) {
        let (namespace, rollout) = self.host.rollout();
        let (cluster, kind, object, purpose) = self.log_fields(write);
        tracing::debug!(namespace, rollout, cluster, kind, object, %purpose, epoch, "wrote");
        self.host.count_write(WriteResult::Ok);
        self.shifted_at = write.moves_traffic.then(Timestamp::now).or(self.shifted_at);
    }

    /// Adds the write to `failed`, unless it only met a newer version of its object.
    pub(super) fn note_failure(&self, write: Write, error: Error, failed: &mut Vec<(Write, Error)>) {
        // A create that gets 404 lacks its namespace or its CRD, so it is a failure and not a conflict.
        if error.is_stale() && !(write.is_create() && error.code() == Some(404)) {
            return self.host.count_write(WriteResult::Conflict);
        }
        let (namespace, rollout) = self.host.rollout();
        let (cluster, kind, object, purpose) = self.log_fields(&write);
        tracing::warn!(namespace, rollout, cluster, kind, object, %purpose, %error, "a write failed");
        self.host.count_write(WriteResult::Error);
        failed.push((write, error));
    }

    fn log_fields<'a>(&'a self, write: &'a Write) -> (&'a str, &'a str, &'a str, &'a Purpose) {
        (&self.cluster, write.kind.name(), write.object().name(), &write.purpose)
    }
}

/// Publishes an Event in the member if `write` has changed a workload's verdict. Nothing waits for that.
fn announce_verdict(member: &Cluster, write: &Write, stored: Option<&Object>) {
    let (Purpose::NoteVerdict { .. }, Action::Update { before, .. }, Some(stored)) =
        (&write.purpose, &write.action, stored)
    else {
        return;
    };
    let Some(event) = workload::verdict::event(write.kind, before, stored, Timestamp::now()) else { return };
    let client = member.client().clone();
    tokio::spawn(async move {
        if let Err(error) = client.create(Kind::Event, &event, false).await {
            tracing::debug!(%error, "an event was not published in a member");
        }
    });
}
