//! The purposes of writes, which are used in logs, in messages and to detect write conflicts.

use std::fmt;

use tidegate_api::{Share, Weight};

/// What a write is for. It is printed in logs, and after "can't" in the message about a write that failed.
///
/// Write-conflict backoff counts the writes that have an equal purpose, object and epoch. A variant therefore holds the
/// values that make a write a new one and not a repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Delete,
    /// Gives up tidegate's claim to the fields that it edited in a user's object.
    Disown,

    // Routes.
    GiveCanary(Share),
    SetWeight(Weight),
    RouteAllToPrimary,
    AddRouteToPrimary,
    AddRouteToService,
    AddCanaryRoute,
    MoveTrafficToService,
    PointAtService,
    CopyServiceRule,
    RestoreRoutes,
    LeaveToUser,
    RemoveEarlierRoutes,

    // Workloads.
    RunReplicas {
        revision: String,
        replicas: u32,
    },
    RunPartition {
        revision: String,
        partition: u32,
    },
    RunPodsFor(Weight),
    BackUpSecret {
        version: String,
    },
    Park,
    Wake,
    Drain,
    StopPods,
    RemoveSchedulingGate,
    HoldChanges,
    BeginHandBack,
    HandBack,
    /// Puts the revision that serves back into the user's workload.
    Eject,
    NoteVerdict {
        digest: String,
    },
    Fence,
    StoreRevision,
    RunLoadTester,

    // Services, autoscalers and budgets.
    CopyService,
    SelectPrimary,
    KeepOriginalSelected,
    PointAtPrimary,
    HoldPrimarySize,
    LeaveCanaryOut,
    ProtectCanary,
    Restore,

    // Admission policies.
    Try {
        revision: String,
    },
    Enforce {
        revision: String,
    },
    NoteEpoch(u32),
    Audit,

    // The fail-safe.
    StoreWithdrawal(u32),
    NoteWithdrawal,

    // Takeovers.
    TakeOver {
        from: &'static str,
    },
    RemoveOwner {
        owner: &'static str,
    },
    KeepTrafficPolicy,

    // Delivery and Karmada.
    OverrideInKarmada {
        object: String,
        digest: String,
    },
    WriteFluxObject,
    Pin {
        revision: String,
    },
    Suspend,
    RecordRemoval,
    CancelRemoval,
    EnableInjection,

    // Objects on the hub.
    HoldUpgrade,
    LiftHold,
    FollowOwner,
    KeepInShard,
    RecordShard,
    Finalizer,
    RenewToken,
}

impl fmt::Display for Purpose {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Purpose::Delete => out.write_str("delete"),
            Purpose::Disown => out.write_str("give up field ownership"),
            Purpose::GiveCanary(share) => write!(out, "give the canary {share}"),
            Purpose::SetWeight(weight) => write!(out, "set the canary's weight to {weight}"),
            Purpose::RouteAllToPrimary => out.write_str("route all traffic to the primary"),
            Purpose::AddRouteToPrimary => out.write_str("route to the primary"),
            Purpose::AddRouteToService => out.write_str("route to the Service"),
            Purpose::AddCanaryRoute => out.write_str("add the canary"),
            Purpose::MoveTrafficToService => out.write_str("move its traffic to the Service"),
            Purpose::PointAtService => out.write_str("point it at the Service"),
            Purpose::CopyServiceRule => out.write_str("copy the Service's rule"),
            Purpose::RestoreRoutes => out.write_str("give the routes back"),
            Purpose::LeaveToUser => out.write_str("leave it to its user"),
            Purpose::RemoveEarlierRoutes => out.write_str("take down the earlier routes"),
            Purpose::RunReplicas { revision, replicas } => {
                write!(out, "run revision {revision} with {replicas} replicas")
            }
            Purpose::RunPartition { revision, partition } => {
                write!(out, "run revision {revision} with partition {partition}")
            }
            Purpose::RunPodsFor(weight) => write!(out, "run the pods for weight {weight}"),
            Purpose::BackUpSecret { version } => write!(out, "back up version {version}"),
            Purpose::Park => out.write_str("park it"),
            Purpose::Wake => out.write_str("wake it"),
            Purpose::Drain => out.write_str("drain it"),
            Purpose::StopPods => out.write_str("stop its pods"),
            Purpose::RemoveSchedulingGate => out.write_str("remove its scheduling gate"),
            Purpose::HoldChanges => out.write_str("hold changes back"),
            Purpose::BeginHandBack => out.write_str("hand the workload back"),
            Purpose::HandBack => out.write_str("hand it back"),
            Purpose::Eject => out.write_str("restore the revision that serves"),
            Purpose::NoteVerdict { .. } => out.write_str("note the result of its release"),
            Purpose::Fence => out.write_str("stop any earlier write"),
            Purpose::StoreRevision => out.write_str("store a revision"),
            Purpose::RunLoadTester => out.write_str("run the load tester"),
            Purpose::CopyService => out.write_str("copy the Service"),
            Purpose::SelectPrimary => out.write_str("select the primary's pods"),
            Purpose::KeepOriginalSelected => out.write_str("keep the original pods selected"),
            Purpose::PointAtPrimary => out.write_str("point it at the primary"),
            Purpose::HoldPrimarySize => out.write_str("hold the primary's size"),
            Purpose::LeaveCanaryOut => out.write_str("leave the canary out"),
            Purpose::ProtectCanary => out.write_str("protect the canary's pods"),
            Purpose::Restore => out.write_str("give it back"),
            Purpose::Try { revision } => write!(out, "try revision {revision}"),
            Purpose::Enforce { revision } => write!(out, "enforce revision {revision}"),
            Purpose::NoteEpoch(epoch) => write!(out, "note epoch {epoch}"),
            Purpose::Audit => out.write_str("put it in audit mode"),
            Purpose::StoreWithdrawal(_) => out.write_str("tell the agent how to withdraw the canary"),
            Purpose::NoteWithdrawal => out.write_str("note that the canary is withdrawn"),
            Purpose::TakeOver { from } => write!(out, "take it over from {from}"),
            Purpose::RemoveOwner { owner } => write!(out, "keep it from being deleted with {owner}"),
            Purpose::KeepTrafficPolicy => out.write_str("keep the Canary's traffic policy"),
            Purpose::OverrideInKarmada { object, digest } => write!(out, "override {object} in Karmada ({digest})"),
            Purpose::WriteFluxObject => out.write_str("write it"),
            Purpose::Suspend => out.write_str("suspend it"),
            Purpose::RecordRemoval => out.write_str("record its removal"),
            Purpose::CancelRemoval => out.write_str("cancel its removal"),
            Purpose::EnableInjection => out.write_str("turn on sidecar injection"),
            Purpose::Pin { revision } => write!(out, "pin it to revision {revision}"),
            Purpose::HoldUpgrade => out.write_str("hold its upgrade"),
            Purpose::LiftHold => out.write_str("set the holds of its upgrade"),
            Purpose::FollowOwner => out.write_str("follow its Application or Fleet"),
            Purpose::KeepInShard => out.write_str("keep it in its shard"),
            Purpose::RecordShard => out.write_str("record its shard"),
            Purpose::RenewToken => out.write_str("store a new token"),
            Purpose::Finalizer => out.write_str("finalizer"),
        }
    }
}
