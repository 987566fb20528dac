//! The hub's part of the fail-safe. It stores the record, and gives a canary traffic only while the agent knows how to
//! withdraw it and has no reason to.

use super::record::{self, LeaseName, Record, WITHDRAWN};
use crate::{
    context::{CacheResult, ClusterContext, Outcome, Purpose, Write},
    workload,
};
use tidegate_api::{
    Reason, Share,
    object::{Kind, Shared},
    state::DesiredState,
};

/// What the hub knows of a member's agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Agent {
    /// The member has not said yet whether it has one.
    #[default]
    Unknown,
    Absent,
    Present {
        /// The agent's namespace.
        namespace: String,
        /// The Lease that the hub renews for it.
        lease: LeaseName,
        /// Why that Lease has not been renewed recently, if it has not.
        lapse: Option<String>,
    },
}

/// Like [`workload::plan`], in a member that may have an agent.
pub fn plan(ctx: &ClusterContext, agent: &Agent) -> CacheResult<Outcome> {
    let mut out = workload::plan(ctx)?;
    if ctx.kind().is_policy() || out.observed.epoch > ctx.desired.epoch {
        return Ok(out);
    }
    let obstacle = match (is_judged(ctx.desired) && !out.observed.unmanaged, agent) {
        (true, Agent::Unknown) => Some("it is not known yet whether the cluster has an agent".into()),
        (true, Agent::Present { namespace, lease, lapse }) => {
            let stored = store(ctx, namespace, lease, lapse.is_none(), &mut out);
            let is_stored = out.known(stored) == Some(true);
            lapse.clone().or((!is_stored).then(|| "the agent has yet to be told how to withdraw the canary".into()))
        }
        (true, Agent::Absent) | (false, _) => {
            // In a rollback the record stays until the traffic is gone, as the hub may be lost before that.
            let is_needed = ctx.desired.canary.is_none() && !out.observed.share.is_none() && !out.observed.left;
            (!is_needed && !remove(ctx, &mut out)).then(|| "the agent may still withdraw the canary".into())
        }
    };
    if let Some(obstacle) = obstacle {
        hold_traffic_back(ctx.desired, obstacle, &mut out);
    }
    Ok(out)
}

/// Whether the canary is to have traffic while its checks run. In a promotion it has passed them, and the primary's
/// pods are being replaced, so the canary should keep its traffic even if the hub is lost.
fn is_judged(desired: &DesiredState) -> bool {
    desired.canary.is_some() && desired.canary != desired.primary && !desired.share.is_none()
}

/// Stores the record, or reports that the agent has acted on it. Returns whether the record is in place.
fn store(
    ctx: &ClusterContext,
    agent_namespace: &str,
    lease: &LeaseName,
    is_renewed: bool,
    out: &mut Outcome,
) -> CacheResult<bool> {
    let (live, wanted) = (record::find(ctx)?, Record::of(ctx, lease));
    let is_news = |live: &Shared| {
        live.annotation(WITHDRAWN).is_some()
            && Record::read(live).is_ok_and(|stored| stored.withdrawn_epoch == wanted.withdrawn_epoch)
    };
    if live.as_ref().is_some_and(is_news) {
        // Until the Lease is renewed, the agent would withdraw the traffic of a repeated step too.
        out.observed.withdrawn = is_renewed;
        out.observed.routed = false;
        return Ok(false);
    }
    let object = wanted.render(ctx, agent_namespace, live.as_ref());
    let write = Write::ensure(Kind::ConfigMap, live.as_ref(), object, Purpose::StoreWithdrawal(wanted.withdrawn_epoch));
    Ok(is_renewed && out.is_done_else_queue(write))
}

/// Deletes the workload's record, and returns whether it has none. One that can't be read is not waited for, because
/// most members have no agent.
fn remove(ctx: &ClusterContext, out: &mut Outcome) -> bool {
    let live = record::find(ctx).ok().flatten().filter(|live| !out.observed.unmanaged || record::is_own(ctx, live));
    let Some(delete) = live.and_then(|live| Write::delete(Kind::ConfigMap, &live)) else { return true };
    if !out.writes.iter().any(|write| write.is_like(&delete)) {
        out.writes.push(delete);
    }
    out.observed.left = false;
    false
}

/// Drops the writes that would give the canary traffic or pods. Those that lower its share stay.
fn hold_traffic_back(desired: &DesiredState, obstacle: String, out: &mut Outcome) {
    let current = out.observed.share;
    let raises = |share: Share| !share.is_none() && (share.exceeds(current) || !current.exceeds(share));
    let exposes_canary = |write: &mut Write| match &write.purpose {
        Purpose::GiveCanary(share) => raises(*share),
        Purpose::SetWeight(weight) | Purpose::RunPodsFor(weight) => raises((*weight).into()),
        Purpose::RunPartition { revision, partition } => {
            desired.canary.as_ref() == Some(revision) && *partition < workload::partition(write.kind, write.object())
        }
        _ => false,
    };
    if out.writes.extract_if(.., exposes_canary).count() > 0 {
        out.observed.routed = false;
        out.observed.waiting = None;
        out.waiting(Reason::WaitingForAgent, obstacle);
    }
}
