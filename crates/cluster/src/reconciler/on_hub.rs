//! Reconciles a workload that is an object on the hub. Its writes don't need the member, so a rollback is made even
//! while that is unreachable.

use super::{MAX_RECONCILES, Next, Worker};
use crate::connection::{Connection, Error, Health, Reader, turns};
use tidegate_api::state::{Assignment, ClusterReport, Priority};
use tidegate_reconcile::{
    context::{CacheMiss, ClusterContext, ClusterReader, Write},
    on_hub::{self, HubContext},
};

impl Worker {
    pub(super) async fn reconcile_on_hub(&mut self, assignment: &Assignment, connection: Connection) -> Next {
        let (host, signal, hub) = (self.host.clone(), self.signal.clone(), self.host.hub());
        let Assignment { spec, desired, uid, priority, .. } = assignment;
        let (member, outage) = match &connection {
            Connection::Open(member) if !self.is_right_cluster(assignment, member) => return None,
            Connection::Open(member) => match member.health(&signal) {
                Health::Down(why) => (None, Some(why)),
                Health::Up | Health::Unknown => (Some(member), None),
            },
            Connection::Broken(why) => (None, Some(why.clone().into())),
            Connection::Pending => return None,
        };
        if *priority != Priority::Rollback {
            turns::BULK.wait().await;
        }
        let (namespace, rollout) = host.rollout();
        let (owner, cluster) = (format!("{namespace}/{rollout}"), self.cluster.clone());
        let mut reader = Reader::new(&hub, &signal);
        let mut member_reader = member.map(|member| Reader::new(member, &signal));
        let mut failed: Vec<(Write, Error)> = Vec::new();
        for _ in 0..MAX_RECONCILES {
            let now = self.clock.steady_now();
            let planned = on_hub::plan(&HubContext {
                hub: ClusterContext { reader: &reader, spec, owner: &owner, namespace, desired, now },
                cluster: &cluster,
                uid: uid.as_deref(),
                member: member_reader.as_ref().map(|one| one as &dyn ClusterReader),
            });
            let is_unsynced = reader.take_unsynced() | member_reader.as_mut().is_some_and(Reader::take_unsynced);
            // A plan that lacked something from the hub is made again before any of it is written.
            if reader.load().await {
                continue;
            }
            let mut outcome = match planned {
                Ok(outcome) => outcome,
                Err(CacheMiss::Loading) => return None,
                Err(CacheMiss::Failed(error)) => {
                    self.publish(ClusterReport::Unreadable(format!("on the hub: {}", error.message)));
                    return None;
                }
            };
            let is_new = |write: &Write| failed.iter().all(|(known, _)| !known.is_like(write));
            if let Some(write) = std::mem::take(&mut outcome.writes).into_iter().find(is_new) {
                if self.deferred || !host.is_leader() {
                    self.defer();
                    return None;
                }
                match hub.write_whole(&write, &signal).await {
                    Ok(()) => self.note_success(&write, desired.epoch),
                    Err(error) => self.note_failure(write, error, &mut failed),
                }
                continue;
            }
            if let Some(member_reader) = &mut member_reader
                && member_reader.load().await
            {
                continue;
            }
            if is_unsynced {
                return None;
            }
            self.deferred &= host.is_leader();
            let retry =
                !failed.is_empty() || reader.has_failed() || member_reader.as_ref().is_some_and(Reader::has_failed);
            // A wave should not start in a member that is down, but leaving one needs only the hub.
            let Some(why) = outage.filter(|_| !desired.leave) else {
                return self.conclude(assignment, outcome, &failed, retry);
            };
            self.publish(ClusterReport::Unreachable(why));
            return retry.then(|| self.backoff.next_delay());
        }
        Some(self.backoff.next_delay())
    }
}
