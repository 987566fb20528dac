//! How a release behaves under each kind of hold.

/// Why a release doesn't move forward. Each has the [`Reason`](super::Reason) of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldKind {
    WaitingForChange,
    Unreachable,
    Preflight,
    PodsNotReady,
    Approval,
    VersionSkew,
    WaveLost,
    CheckRemoved,
    AlertFiring,
    OutsideWindow,
    Frozen,
    Paused,
    WorkloadPaused,
    Suspended,
    Failed,
    WaitingForHook,
    GateClosed,
    HookFailed,
    HookError,
    WaveTooLarge,
    StatusTooLarge,
    SecretNotAllowed,
    ThresholdMissing,
    RateLimited,
    WaitingForGroup,
    WaitingForRollouts,
    WaitingForRollback,
    DependencyBehind,
    RequirementUnmet,
    /// A warning about a cluster, which keeps its wave from starting. Several reasons have this kind.
    ClusterWarning,
    /// Any other problem in the spec, the Fleet or a cluster.
    Problem,
}

/// What ends a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitsFor {
    /// A command, or the start of a deployment window.
    PersonOrDate,
    /// A gate hook's yes.
    Gate,
    /// The answer of a hook that is slow, failing or unreachable.
    Hook,
    /// An edit that makes the Rollout small enough.
    SmallerRollout,
    /// An edit without which a check can't run.
    CheckEdit,
    /// The reset of a metric provider's rate limit.
    RateLimit,
    /// A cluster, another Rollout, or the fix of a problem.
    Cluster,
}

/// Which form of `promote` is accepted during a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Override {
    Promote,
    OnlyFull,
    Never,
}

impl HoldKind {
    pub fn waits_for(self) -> WaitsFor {
        use HoldKind::*;
        match self {
            Approval | VersionSkew | WaveLost | CheckRemoved | AlertFiring | OutsideWindow | Frozen | Paused
            | WorkloadPaused | Suspended | Failed | DependencyBehind | RequirementUnmet | ClusterWarning => {
                WaitsFor::PersonOrDate
            }
            GateClosed => WaitsFor::Gate,
            WaitingForHook | HookFailed | HookError => WaitsFor::Hook,
            WaveTooLarge | StatusTooLarge => WaitsFor::SmallerRollout,
            SecretNotAllowed | ThresholdMissing => WaitsFor::CheckEdit,
            RateLimited => WaitsFor::RateLimit,
            WaitingForChange | Unreachable | Preflight | PodsNotReady | Problem | WaitingForGroup
            | WaitingForRollouts | WaitingForRollback => WaitsFor::Cluster,
        }
    }

    pub fn overridden_by(self) -> Override {
        use HoldKind::*;
        match self {
            Approval | WaveLost | CheckRemoved | VersionSkew | AlertFiring | WaitingForChange | Unreachable
            | GateClosed | HookFailed | HookError | WaitingForHook | WaitingForRollouts | WaitingForRollback
            | DependencyBehind | RequirementUnmet | ClusterWarning => Override::Promote,
            Paused | OutsideWindow | Preflight | PodsNotReady | WaveTooLarge | StatusTooLarge | SecretNotAllowed
            | ThresholdMissing | RateLimited | WaitingForGroup | Problem => Override::OnlyFull,
            Suspended | Frozen | Failed | WorkloadPaused => Override::Never,
        }
    }

    /// Whether the rollout's phase is `Paused` during this hold.
    pub fn pauses(self) -> bool {
        match self.waits_for() {
            WaitsFor::PersonOrDate | WaitsFor::Gate | WaitsFor::SmallerRollout => true,
            WaitsFor::Hook | WaitsFor::CheckEdit | WaitsFor::RateLimit | WaitsFor::Cluster => false,
        }
    }

    /// Whether `rolloutTimeoutSeconds` stops running during this hold.
    pub fn stops_timeout(self) -> bool {
        match self.waits_for() {
            WaitsFor::PersonOrDate | WaitsFor::Gate | WaitsFor::SmallerRollout => true,
            // A hook has a timer of its own, which also runs between waves and during a bake.
            WaitsFor::Hook => true,
            // A check that can't run says nothing about the new version.
            WaitsFor::CheckEdit | WaitsFor::RateLimit => true,
            WaitsFor::Cluster => false,
        }
    }

    pub fn is_from_hook(self) -> bool {
        match self.waits_for() {
            WaitsFor::Gate | WaitsFor::Hook => true,
            WaitsFor::PersonOrDate
            | WaitsFor::SmallerRollout
            | WaitsFor::CheckEdit
            | WaitsFor::RateLimit
            | WaitsFor::Cluster => false,
        }
    }
}
