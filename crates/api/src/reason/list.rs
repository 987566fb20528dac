//! Every reason, with its category. The doc comments become `docs/reference/reasons.md`, so they are written for users.

use super::{
    Category::{self, *},
    HoldKind,
};

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $name:ident => $category:expr,)*) => {
        /// The names are stored and printed, so they must not change.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($(#[doc = $doc])+ $name,)*
            /// One that a later version, or another controller, has written.
            Other(Box<str>),
        }

        impl Reason {
            /// Each reason, with its description.
            #[cfg(test)]
            pub(super) const ALL: &[(Reason, &str)] = &[$((Reason::$name, concat!($($doc),+)),)*];

            pub fn parse(name: &str) -> Reason {
                match name {
                    $(stringify!($name) => Reason::$name,)*
                    other => Reason::Other(other.into()),
                }
            }

            pub fn as_str(&self) -> &str {
                match self {
                    $(Reason::$name => stringify!($name),)*
                    Reason::Other(name) => name,
                }
            }

            pub fn category(&self) -> Category {
                match self {
                    $(Reason::$name => $category,)*
                    Reason::Other(_) => Problem,
                }
            }
        }
    };
}

reasons! {
    /// The workload is adopted and nothing has been released yet, or an Application, Fleet or cluster is in order.
    Ready => Progress,
    /// The workload is being adopted, or there is no cluster yet. The message says what it waits for.
    Adopting => Progress,
    /// The workload is adopted. Its running revision is the baseline, and was not checked.
    Adopted => Progress,
    /// The workload has changed, and no release has opened for it yet. Wait, or unset `suspend`.
    Changed => Progress,
    /// A change has opened a release.
    ReleaseOpened => Progress,
    /// A release is running, and nothing holds it.
    Progressing => Progress,
    /// The clusters of a wave are getting their canaries.
    WaveStarted => Progress,
    /// The wave moves to its next weight.
    Step => Progress,
    /// The wave has passed its last step, and stays there for `bakeSeconds`.
    Baking => Progress,
    /// A step passed `compare`: every check is within its margin.
    NotWorse => Progress,
    /// A step passed `compare` with no regression found, but had too few requests to rule one out.
    Unproven => Progress,
    /// A gate hook said yes.
    GateOpen => Progress,
    /// A `pre-rollout` hook passed.
    HookPassed => Progress,
    /// The wave's primaries are being updated to the new revision.
    Promoting => Progress,
    /// The primaries in these clusters run the change, and their canaries are gone.
    Promoted => Progress,
    /// The release has passed in every cluster that got the change.
    Succeeded => Progress,
    /// A rollback has begun. The message gives its cause.
    RollingBack => Progress,
    /// Every cluster has confirmed that only old pods serve.
    RolledBack => Progress,
    /// A command was accepted. The message says who gave it.
    Command => Progress,
    /// `restart` is replacing the serving pods, wave by wave.
    Restarting => Progress,
    /// A restart has replaced the pods in every cluster that is not cordoned.
    Restarted => Progress,
    /// The Fleet is no longer frozen.
    Unfrozen => Progress,
    /// A cluster's cordon has ended. It gets any change that it missed, in a release of its own if none is open.
    Uncordoned => Progress,
    /// `retry` or `resume` started a failed release again.
    Retried => Progress,
    /// A cluster is no longer selected, or the Rollout is being deleted. Wait, or `abandon` a cluster that is gone
    /// for good.
    HandingBack => Progress,
    /// tidegate no longer manages the workload in this cluster.
    Left => Progress,
    /// A cluster is now selected under another name, and keeps its state.
    ClusterRenamed => Progress,
    /// Every Flux object is ready, or suspended.
    Delivered => Progress,
    /// Flux has yet to finish applying a change. If this lasts, check that Flux's controllers run.
    Delivering => Progress,
    /// A Flux object is being removed, or its removal waits.
    Removing => Progress,
    /// A Flux object was removed, and what it applied was left in place. The message says why.
    NotPruned => Progress,
    /// The Fleet's `flagger` plugin is not installed, because tidegate does that job itself.
    BuiltIn => Progress,

    /// Traffic is leaving pods or routes, or a canary is stopping.
    Draining => Wait,
    /// The proxies are given `drainSeconds` to learn of new pods or destinations. This wait doesn't count toward the
    /// timeout.
    WaitingForProxies => Wait,
    /// With `alb`, the AWS Load Balancer Controller has yet to create or delete a target group, or to register pods in
    /// it. Pods get no traffic, and are not stopped, until it has. If this lasts, look at the events of the Ingress
    /// and of the TargetGroupBindings.
    WaitingForTargetGroup => Wait,
    /// The workload must finish an update of its own before it is adopted. Resume it if it is paused, or lower its
    /// partition if that holds the update back.
    RollingUpdate => Wait,
    /// A parent of a route has not reported `Accepted` for its current generation, or reports `ResolvedRefs: False` for
    /// this Service. The step waits, and its timeout runs. A controller that names no generation, such as Linkerd's, is
    /// believed. If a route stops being accepted, becomes `PartiallyInvalid` or can't resolve a backend while the
    /// canary has traffic, the canary is taken out at once and the release times out. Fix the cause in the message.
    RouteNotAccepted => Wait,
    /// Karmada has not yet applied tidegate's override, or delivered the latest version of an object.
    Propagating => Wait,
    /// The cluster has an agent, and its canary gets traffic only while the hub renews a Lease there. If this lasts,
    /// fix the cause in the message.
    WaitingForAgent => Wait,
    /// An admission policy or its copy is not in effect yet. If this lasts, check Kyverno or Gatekeeper.
    PolicyNotReady => Wait,
    /// Flux has yet to apply the revision that a cluster is pinned to, or to find it healthy.
    WaitingForFlux => Wait,
    /// Cluster API is replacing machines, or is about to. The message says what it waits for.
    Upgrading => Wait,
    /// After a step of an upgrade, Cluster API reports a fault, or a Node or a workload that was ready no longer is.
    ClusterUnhealthy => Wait,

    /// Some of the wave's clusters don't have the change yet. They are skipped after `arrivalSeconds`, or on
    /// `promote`.
    WaitingForChange => Hold(HoldKind::WaitingForChange),
    /// A cluster doesn't answer. Its wave waits until it answers again, or until you run `promote` or `abandon`. During
    /// a step, the release can time out.
    Unreachable => Hold(HoldKind::Unreachable),
    /// A dry run of the change, or the trial of the queries, has no result yet.
    Preflight => Hold(HoldKind::Preflight),
    /// A canary or a promoted primary has too few ready pods. The message has the pods' own reason. The release fails
    /// after `rolloutTimeoutSeconds`.
    PodsNotReady => Hold(HoldKind::PodsNotReady),
    /// The wave, the step, the blue/green switch or the promotion asks for approval. Run `promote`.
    Approval => Hold(HoldKind::Approval),
    /// The wave would run an image that no earlier wave using that image name has passed. Give them the same image,
    /// or run `promote`.
    VersionSkew => Hold(HoldKind::VersionSkew),
    /// An earlier wave has not passed: its clusters are cordoned, or were deselected, abandoned, lost their workload or
    /// ran no pod. A delivery or an upgrade also holds if an empty wave would send it to all clusters at once. Give the
    /// wave a cluster, or run `promote`.
    WaveLost => Hold(HoldKind::WaveLost),
    /// A check that this release has to pass was removed from the policy. Put it back, or run `promote`.
    CheckRemoved => Hold(HoldKind::CheckRemoved),
    /// A matching alert began before the release had traffic, or Alertmanager left alerts out of a notification because
    /// its receiver has `max_alerts`. Wait for the alert to end or for its group to arrive whole, or run `promote`.
    AlertFiring => Hold(HoldKind::AlertFiring),
    /// No deployment window is open. Wait for the next, or run `promote --full`.
    OutsideWindow => Hold(HoldKind::OutsideWindow),
    /// The Fleet is frozen. Run `unfreeze`, or let one release through with `promote --override-freeze`.
    Frozen => Hold(HoldKind::Frozen),
    /// Someone ran `pause`. Run `resume`.
    Paused => Hold(HoldKind::Paused),
    /// Someone ran `kubectl rollout pause` in one of the clusters. Run `kubectl rollout resume` there.
    WorkloadPaused => Hold(HoldKind::WorkloadPaused),
    /// `suspend` is true. Set it to false.
    Suspended => Hold(HoldKind::Suspended),
    /// The release failed with `onFailure: pause`, or is forward-only. Apply a fix, run `abort` to end it, or run
    /// `retry` or `resume` to start again.
    Failed => Hold(HoldKind::Failed),
    /// A hook has not answered yet. After its `timeoutSeconds` that is a `HookError`.
    WaitingForHook => Hold(HoldKind::WaitingForHook),
    /// A gate hook said no. This never times out. Open the gate, or run `promote`.
    GateClosed => Hold(HoldKind::GateClosed),
    /// A `pre-rollout` or `rollout` hook said no, and the message quotes the first 300 bytes of its answer. The release
    /// fails at `checkFailedTimes`, or after `rolloutTimeoutSeconds`. `promote` continues without the hook. For a
    /// `post-rollout` hook this is only an event.
    HookFailed => Hold(HoldKind::HookFailed),
    /// A hook can't be reached: there was no connection, no answer in time, or a redirect. It is tried again within 5
    /// seconds, and the release fails after `rolloutTimeoutSeconds`. `promote` continues without the hook.
    HookError => Hold(HoldKind::HookError),
    /// The wave has over 100 clusters, which is the most that `compare` takes. Use smaller waves.
    WaveTooLarge => Hold(HoldKind::WaveTooLarge),
    /// The names of all clusters' images come to over 512 KiB. Divide the clusters among several Rollouts.
    StatusTooLarge => Hold(HoldKind::StatusTooLarge),
    /// A Secret doesn't allow the address of a metric, a hook or the source, or doesn't allow Flux to copy it. No
    /// request is made. An open release keeps its weight, with its other checks running and its timeout stopped. Check
    /// that the use is intended, and run the command in the message.
    SecretNotAllowed => Hold(HoldKind::SecretNotAllowed),
    /// A metric provider's rate limit is reached. The step keeps its weight until calls are allowed again, with its
    /// other checks running and its timeout stopped for up to 6 hours. If this is common, raise `checkIntervalSeconds`
    /// or the limit.
    RateLimited => Hold(HoldKind::RateLimited),
    /// A metric has no range, so any value would pass. No release starts, and an open one keeps its weight. Set `min`
    /// or `max` in its `thresholdRange`, or set `dryRun`.
    ThresholdMissing => Hold(HoldKind::ThresholdMissing),
    /// The Rollout waits for others in its group to finish a wave or the release. The message names them.
    WaitingForGroup => Hold(HoldKind::WaitingForGroup),
    /// Other Rollouts of the group may still get a change. The wait ends after the group's `arrivalSeconds`, or on
    /// `promote`.
    WaitingForRollouts => Hold(HoldKind::WaitingForRollouts),
    /// The group is still rolling back its last release. If that is stuck, `promote` ends it: the primaries that have
    /// not gone back yet keep their revision, as their baseline.
    WaitingForRollback => Hold(HoldKind::WaitingForRollback),
    /// A Rollout that this one comes after doesn't run its latest change in some cluster, because it was rejected or
    /// skipped there. Release or revert that change, cordon the cluster, or run `promote`.
    DependencyBehind => Hold(HoldKind::DependencyBehind),
    /// An image has not succeeded in a Rollout that `requires` names, or has not run there for `soakSeconds`. Wait, or
    /// run `promote`.
    RequirementUnmet => Hold(HoldKind::RequirementUnmet),
    /// A cluster of the next wave is getting a new Kubernetes version. Wait, or run `promote`.
    ClusterUpgrading => Hold(HoldKind::ClusterWarning),
    /// Something in a cluster calls an API that its new Kubernetes version removes. Update the caller. The API server
    /// remembers the call until it restarts, so then run `promote`.
    RemovedApiInUse => Hold(HoldKind::ClusterWarning),
    /// A PodDisruptionBudget allows no eviction, so an upgrade could not drain its pods' nodes. Change the budget, add
    /// pods, or run `promote`.
    DrainBlocked => Hold(HoldKind::ClusterWarning),
    /// Flux can no longer fetch the chart that a cluster runs, so a rollback would fail. Put that version back in the
    /// repository, or run `promote`.
    BaselineUnavailable => Hold(HoldKind::ClusterWarning),

    /// A metric was out of its range. The release fails when that has happened `checkFailedTimes` times in one cluster,
    /// or if the metric is failing at the timeout. Fix the change, or fix the metric and run `retry`.
    CheckFailed => Failure,
    /// `compare` found the canary worse than the primary. The message has the figures and the query. Fix the change, or
    /// widen the margin and run `retry`.
    Worse => Failure,
    /// At the timeout, `compare` still suspected a regression or had fewer than `minRequests`. Send the canary more
    /// requests or raise `rolloutTimeoutSeconds`, and run `retry`.
    Inconclusive => Failure,
    /// At the timeout, a check still had no data. Check that the canary gets requests, and that they are scraped.
    NoData => Failure,
    /// At the timeout, a metric provider still did not answer. Fix it, and `retry`.
    ProviderError => Failure,
    /// A matching alert fired. Fix the change, or `retry` if it was not to blame.
    Alert => Failure,
    /// A cluster would refuse the change, for example by an admission policy or a quota. The message says why. Fix the
    /// change, or remove the cause and run `retry`.
    PreflightFailed => Failure,
    /// Flux could not build or install the new revision, its health checks or Helm tests failed, or it has no objects.
    /// Push a fix, or run `retry`.
    RevisionFailed => Failure,
    /// At the timeout, the weights had never held for a whole check interval. Look for something else that rewrites
    /// the routes, then `retry`.
    Unsteady => Failure,
    /// A `rollback` hook asked for a rollback.
    RollbackHook => Failure,
    /// Someone ran `abort`. The message says who, so ask them before you run `retry`.
    Aborted => Failure,
    /// Someone ran `undo`. The message says who, so ask them before you run `retry`.
    Undone => Failure,

    /// A newer change replaced this release, or the hub was restored from an older backup. The next release starts at
    /// the first wave.
    Superseded => Withdrawal,
    /// A cluster went back to its baseline or to a rejected change, or no reachable cluster has the change any more.
    /// If that was not meant, check your sync tool.
    Cancelled => Withdrawal,
    /// The Rollout was deleted during a release.
    Removed => Withdrawal,
    /// Another Rollout of the group failed or was aborted. After a failure, this change is released again with that
    /// Rollout's next one. Otherwise run `retry` on the group.
    GroupRolledBack => Withdrawal,

    /// A read from the hub or a member failed. It is tried again.
    ReadFailed => Transient,
    /// A write to the hub or a member failed. It is tried again.
    WriteFailed => Transient,
    /// A new cluster runs an image that is rejected or in an open release. It is adopted once that image has passed or
    /// been replaced.
    UnvettedRevision => Transient,

    /// The cluster refused a dry run of a route that a release would write, for example through istiod's webhook.
    /// Correct what the message names. It is tried again when the spec changes, and every 30 seconds.
    RouteRefused => RouteProblem,
    /// A route can't carry what the policy asks for. With Gateway API or Kuma, `match` and `sessionAffinity` need
    /// copies of your rules, which is not possible if the route would have more than 16 rules, if all its rules for the
    /// Service have names, if a copy would outrank another rule on the same listener and host, if a rule has its own
    /// condition on the same header or all its requests match, or if a rule rewrites its prefix and `match` has a
    /// longer path. `mirror` is not possible if a rule has other backends, or on Traefik. With NGINX, `sessionAffinity`
    /// needs the annotation `nginx.ingress.kubernetes.io/affinity: cookie` on your Ingress. With `alb`, the Service
    /// must have no `auth-` annotation of its own, a `defaultBackend` must name its port, and an action needs room for
    /// the canary among its five target groups. Change the route or the policy.
    RouteUnsupported => RouteProblem,
    /// No route to the Service takes the requests that `match` or `mirror` selects, so the canary would get none.
    /// Change the policy or the routes.
    NoRouteMatches => RouteProblem,

    /// Prometheus refuses one of the release's queries. Correct it. It is tried again at least every minute.
    InvalidQuery => QueryProblem,
    /// The proxy's series can't give a count of the canary's failures. They lack the label for the status or the
    /// Service, as when an Istio Telemetry drops it, or the proxy doesn't count the canary separately. Do what the
    /// message says. It is tried again every 10 seconds.
    SeriesUnusable => QueryProblem,

    /// The spec has a mistake, perhaps only once its templates are filled in, or Flux refuses an object that is made
    /// from it. Correct the field that the message names.
    InvalidSpec => Problem,
    /// The spec asks for something that tidegate or the router can't do, or a ClusterPolicy has rules other than
    /// `validate` or has `failureActionOverrides`. Change what the message names.
    Unsupported => Problem,
    /// A later tidegate wrote the status, so this one does nothing for the Rollout, not even a rollback. Run the
    /// later version.
    NewerFormat => Problem,
    /// No running shard has selected this object for 10 seconds. Correct its labels, or start a shard for it.
    NoShard => Problem,
    /// The group has a cycle, or names a Rollout that doesn't exist, is in another group, has other waves or `requires`
    /// another of its Rollouts. The spec that was last accepted stays in force. Correct what the message names.
    InvalidGroup => Problem,
    /// The Fleet doesn't exist. Create it, or correct `destination.fleet`.
    FleetMissing => Problem,
    /// A destination selects no cluster. Add one to the Fleet, or correct the selector.
    NoClusters => Problem,
    /// The Fleet's `spec.clusters` names an object that doesn't exist. Create it, install its CRD, or take it off the
    /// list.
    ClusterMissing => Problem,
    /// Two kinds of cluster object, or one and a Karmada cluster, have the same name. Policies with a rollout leave
    /// that cluster out. Remove or rename one of the two.
    NameClash => Problem,
    /// A member's or Karmada's kubeconfig is not named, can't be read or is refused. Name a Secret that holds one with
    /// inline credentials, or run `tidegate join` again.
    InvalidKubeconfig => Problem,
    /// A member refuses to list a kind that this Rollout needs. Other Rollouts there continue. Grant the permission or
    /// upgrade the CRD, as the message says.
    KindUnreadable => Problem,
    /// The spec uses a namespace, or a cluster-scoped workload, that the Fleet or the controller doesn't allow. Nothing
    /// is read or written there. Use another namespace, or ask the Fleet's owner to add it to `allowedNamespaces`.
    NamespaceNotAllowed => Problem,
    /// The URL in `spec.source` is link-local, a cloud's metadata service, or refused by `--deny-url`. Delivery stops
    /// until you use another address.
    AddressNotAllowed => Problem,
    /// A template, or its CRD, doesn't exist. Create it, or correct the name. With this and the other template
    /// problems, routes stay as the last working policy had them, and alerts, `abort`, `undo` and removal still work.
    TemplateMissing => Problem,
    /// The template is in another namespace, and its `sharedWith` doesn't list this one. Ask its owner to add it.
    TemplateNotShared => Problem,
    /// A template has a mistake or a URL with a user or password, two templates give the same name to a metric, or the
    /// Rollout's templates come to over 128 KiB. Correct what the message names.
    TemplateInvalid => Problem,
    /// A template's parameter is missing, unknown, or doesn't fit its field. Correct `parameters` in the reference to
    /// the template.
    InvalidParameter => Problem,
    /// The workload doesn't exist. A primary that exists keeps serving, or keeps enforcing its policy. Create the
    /// workload, or correct `workload`.
    WorkloadMissing => Problem,
    /// Something that the workload refers to doesn't exist, such as a ConfigMap, a Secret or a binding's policy. Create
    /// it. If the baseline of a workload that is updated in place needs it, no wave starts and no pod is rolled back
    /// until it is restored.
    ConfigMissing => Problem,
    /// A stored ControllerRevision, or a revision's copy of a ConfigMap or Secret, was deleted and could not be rebuilt
    /// from the primary or its ReplicaSets. No primary is promoted without a revision to go back to. Restore it, or
    /// release a new revision. For a workload that is updated in place, restore it or apply that revision's template
    /// again.
    RevisionMissing => Problem,
    /// Another Rollout has this workload, its Service, or a workload of another kind with the same name. Remove one of
    /// the two Rollouts.
    Conflict => Problem,
    /// An object that is not tidegate's has a name that tidegate needs, such as `<name>-primary` or that of a Flux
    /// object. Rename or delete it.
    NameTaken => Problem,
    /// A Flagger Canary targets the workload. The message says how to take it over.
    ClaimedByFlagger => Problem,
    /// Argo Rollouts runs the workload or manages its Service. The message gives the next step of the takeover. Keep
    /// Argo's Rollout until it says to delete it. The takeover waits for a release of Argo's to end, for a Deployment
    /// that differs from Argo's stable revision to have no replicas, and for one that would shrink the workload to have
    /// enough. It also waits while `stableMetadata` or `activeMetadata` has a label that the Deployment's pods lack. If
    /// Argo takes the Service after adoption, releases hold, and tidegate takes its labels out of the selector once
    /// Argo has put its own there.
    ClaimedByArgoRollouts => Problem,
    /// Flagger's autoscaler for the primary has higher limits or other queries than yours. The takeover waits until you
    /// have copied them into yours.
    AutoscalerDiffers => Problem,
    /// The workload seems unable to run beside a copy of itself. It has the strategy `Recreate`, one replica with
    /// `maxSurge: 0`, or a ReadWriteOnce claim, or it is a DaemonSet with `hostPort` or `hostNetwork`. Set
    /// `allowConcurrent` if it can.
    CannotRunTwice => Problem,
    /// The primary's pods found no node within `rolloutTimeoutSeconds` and were removed, as happens with required
    /// anti-affinity on too few nodes. Adoption is tried again each hour, when you edit the workload, and when you
    /// delete the primary.
    NoRoomToRunTwice => Problem,
    /// The workload's update strategy is `OnDelete`, which ignores the partition. Use `RollingUpdate`.
    OnDelete => Problem,
    /// The primary is scaled to 0, by hand or by a paused ScaledObject, so nothing serves. A release gives it the
    /// change without starting it, and a step with no requests needs `promote`. While this is so in every cluster, the
    /// Rollout is `Stalled`. Scale the primary up to start it.
    PrimaryStopped => Problem,
    /// The Service doesn't exist. Create it, or correct `serviceName`.
    ServiceMissing => Problem,
    /// The Service has no selector, doesn't select the workload's pods, is an ExternalName, or is exported to no
    /// namespace. Correct the Service or `serviceName`.
    ServiceUnusable => Problem,
    /// A Service selects both this workload's pods and another's, so it can't be limited to the primary. Give it a
    /// narrower selector. If it is not the one in `serviceName`, you can instead annotate it
    /// `tidegate.dev/reaches-canary=true`, and it then reaches the canary whatever the weight.
    ServiceShared => Problem,
    /// The Service lacks `port`. Set it to one of those in the message.
    PortMissing => Problem,
    /// A generated route can't carry the protocol of `port`. With Istio that is TLS, or TCP through a gateway that has
    /// no server for it: write a VirtualService of your own. With Kuma, set the port's `appProtocol` to `http`, `http2`
    /// or `grpc`.
    PortUnsupported => Problem,
    /// The new pods have another port in place of the old one, so no `targetPort` reaches both versions. First release
    /// a version that names the port, and then change its number.
    TargetPortMoved => Problem,
    /// The cluster lacks the router's CRDs. Install Istio 1.23, Gateway API 1.1 or Kuma 2.9, or a later version.
    /// Istio's configuration must be in the workload's own cluster.
    RouterMissing => Problem,
    /// A route in another namespace may refer to the Service but not to the canary's. Add the `-canary` Service to the
    /// ReferenceGrant.
    ReferenceGrantMissing => Problem,
    /// With `nginx` or `alb`, no Ingress leads to the Service. Create one, or with `nginx` set `trafficRouting.host`.
    IngressMissing => Problem,
    /// The Ingress has a class whose controller doesn't follow ingress-nginx's canary annotations, such as F5's
    /// `nginx.org`, or with `alb` is not the AWS Load Balancer Controller, so it gets no canary. Correct its class, or
    /// use another router.
    IngressIgnored => Problem,
    /// A DestinationRule for the Service applies only to some callers, so tidegate can't copy it. Adoption and new
    /// waves wait until you add the same rule for the `-primary` and `-canary` Services.
    RuleNotCopied => Problem,
    /// A route names a subset that the new pods are not in. Change the subset along with the pods, or choose it by
    /// labels that every revision has.
    SubsetMismatch => Problem,
    /// The mesh spans clusters, so one cluster's weights could reach another's canary. Keep the Service and its
    /// `-primary` and `-canary` copies cluster-local in the mesh, and then set `clusterLocal`.
    SharedMesh => Problem,
    /// An admission policy that already enforces could refuse what tidegate writes in a rollback, so it is not adopted.
    /// Exclude what the message names from the policy.
    LocksOut => Problem,
    /// An admission policy enforces only in part, and its copy would enforce all of it, so it is not adopted. Split it,
    /// or give it one action.
    PartlyEnforced => Problem,
    /// A Kyverno PolicyException names the policy but not its copy. Add `<name>-primary` to it.
    ExceptionMissing => Problem,
    /// Karmada is evicting the workload from this cluster, and applies no override there meanwhile. No weight in your
    /// own routes and no partition can change, even in a rollback. End the eviction, or let it finish.
    Evicting => Problem,
    /// One of your Karmada OverridePolicies is applied after tidegate's, and changes the same field. Give it a name
    /// that sorts before `zz-tidegate`.
    Overruled => Problem,
    /// The hub lacks Flux's CRDs. Rollouts work, and delivery starts when Flux is installed.
    FluxMissing => Problem,
    /// Flux reports a failure, which the message quotes.
    DeliveryFailed => Problem,
    /// A sync policy selects a Karmada cluster, to which Flux delivers nothing. Apply the manifests to Karmada.
    NotDeliverable => Problem,
    /// A path or chart has moved to another sync policy, as happens when policies without names change places. Its Flux
    /// object is left as it is, because Flux would prune what is still wanted. Name the policies as the message says.
    PoliciesMoved => Problem,
    /// Flux would uninstall something from several clusters. Undo the change, or confirm it as the message says.
    RemovalNotConfirmed => Problem,
    /// `inWaves` was removed while the latest revision had not passed, so the Flux object stays at the one that did.
    /// Put `inWaves` back, or run the command in the message.
    StillPinned => Problem,
    /// tidegate can't hold this cluster's upgrades. It needs Cluster API 1.14 or later with the feature gate
    /// `RuntimeSDK`, and a Cluster that has `spec.topology`, is not paused, and is listed in the Fleet as a Cluster.
    UpgradeNotHeld => Problem,

    /// The spec has fields, plugins or cluster references that are accepted and have no effect. The message names them.
    NotActedOn => Warning,
    /// An edit of the policy waits for the next release, because it would let the open one skip something or give its
    /// canaries more traffic. To go faster, run `promote`. To start again with the edited policy, run `abort` and then
    /// `retry`.
    EditDeferred => Warning,
    /// An edit of a primary, a canary or an Application's Rollout was undone. Make it in your own workload or in the
    /// Application instead.
    EditReverted => Warning,
    /// The workload has all of a rejected change, so no release starts. Correct or revert that change, or run
    /// `retry`.
    StillRejected => Warning,
    /// A command was refused. The message says why.
    CommandRefused => Warning,
    /// Someone ran `abandon`. What runs in that cluster is unknown.
    Abandoned => Warning,
    /// `compare` has found that the canary is probably worse, and the step waits for more evidence.
    Suspect => Warning,
    /// A newly adopted cluster serves an image that no other cluster runs and no release has checked. If that was not
    /// intended, apply the earlier manifest there.
    AdoptedUnchecked => Warning,
    /// The hub's status was older than a member's record, so it was read back from the members. No primary changes. An
    /// open release starts again at the first wave, and `undo` can't reach back past this point.
    HubRestored => Warning,
    /// A member went back to an older revision, and no longer has the one that it should run. It keeps what it runs,
    /// and gets the change again in a release.
    MemberRestored => Warning,
    /// A name now leads to a different cluster, which is adopted as a new one. The earlier cluster is left as it was.
    ClusterReplaced => Warning,
    /// Two shards select this object. The first to claim it keeps it. Correct their selectors.
    ShardsOverlap => Warning,
    /// Two selected names lead to one cluster, and only the first is used. Remove either name.
    DuplicateCluster => Warning,
    /// The member's role is from an earlier version, so a check is left out. Run `tidegate join` for that cluster
    /// again.
    PermissionMissing => Warning,
    /// Another writer keeps undoing one of tidegate's edits. This is set at the sixth repair within a minute, and
    /// further repairs slow down to one every 4 seconds. The count starts again at each step, promotion and rollback.
    /// Make the field manager in the message ignore that field.
    Contested => Warning,
    /// A mutating webhook or policy puts back a field that tidegate writes. Make it leave that field alone. Until then
    /// the write is repeated every 5 minutes, or every 30 seconds if it moves traffic.
    UndoneByAdmission => Warning,
    /// A primary has no ready pod, or Flux reports that a delivery has failed or is not installed yet. Find out why.
    /// Release a fix, or run `undo`.
    PrimaryUnavailable => Warning,
    /// A wave's `clusterSelector` gives it no cluster, so releases skip it, with its bake and its approval. Correct the
    /// selector or the clusters' labels.
    WaveEmpty => Warning,
    /// A cluster's agent withdrew the canary, because the hub stopped renewing its Lease there. The step starts again
    /// in the whole wave. Find out why the controller, the hub or the network between them was down.
    FailSafe => Warning,
    /// A member's agent has not renewed its Lease for 3 minutes. Releases go on, but nothing withdraws a canary there if
    /// the hub is lost. Start the agent, or delete its Lease if you have removed it.
    AgentStopped => Warning,
    /// The token for a member is due to be replaced, and that has failed. It is tried again each minute. Fix the cause
    /// in the message before the token expires, or run `join` again.
    TokenNotRenewed => Warning,
    /// A cluster is cordoned. It keeps what it runs, and only rollbacks reach it. Run `uncordon` when it is ready.
    Cordoned => Warning,
    /// A restart was stopped by `abort`, or because a cluster's new pods were not ready within `rolloutTimeoutSeconds`.
    /// Later waves were not restarted. Fix the cause in the message, and run `restart` again.
    RestartStopped => Warning,
    /// The rollout was removed while your workload had another revision than the one that serves. So the primary keeps
    /// serving, or the partition stays raised. Run `eject` to put the serving revision back into your workload.
    PrimaryKept => Warning,
    /// A smaller `replicas` is not applied to the primary yet. It waits for the end of the release or, if it came with
    /// a change, until the primary runs that change.
    ScaleDownWaits => Warning,
    /// The Service in `serviceName` was pointed at another workload, and still selects the primary. To point it
    /// elsewhere, remove the rollout first.
    SelectorOverridden => Warning,
    /// Without a router, the canary's share of the work follows from its number of pods, and differs from the step's
    /// weight. The message has the share.
    ReplicaShare => Warning,
    /// More pods have the change than the step asks for, as after a change of `replicas`. They stay, and are judged
    /// with the others.
    AheadOfStep => Warning,
    /// Your manifest sets the partition, so a change can reach pods before tidegate holds it back. Remove the field.
    /// The warning ends when a change arrives without it.
    PartitionDeclared => Warning,
    /// The workload has one pod, so `compare` has no old pod to compare it with, and the step times out. Use `metrics`
    /// instead, or run more replicas.
    NothingToCompare => Warning,
    /// Another binding enforces the same ValidatingAdmissionPolicy, and so gets each change without an audit. Give that
    /// binding a Rollout too.
    PolicyShared => Warning,
    /// Your manifest sets the admission policy to enforce, so each change is enforced for a moment before its audit.
    /// Write it in audit mode.
    EnforcedAtSource => Warning,
    /// An object that is not tidegate's has the load tester's name, and hooks go to it. Delete it to have `testLoader`
    /// run one.
    ForeignLoadTester => Warning,
    /// The namespace has no Istio or Kuma injection, so callers in it ignore the weights. Label it as the message
    /// says.
    NoSidecarInjection => Warning,
    /// With `alb` and the target type `ip`, the namespace lacks the label
    /// `elbv2.k8s.aws/pod-readiness-gate-inject=enabled`. Pods are then ready before the load balancer uses them, and
    /// requests may fail while a promotion replaces the primary's pods. Add the label.
    NoReadinessGates => Warning,
    /// The Service is in Istio's ambient mode and has no waypoint, so its routes have no effect. Give it a waypoint.
    NoWaypoint => Warning,
    /// The Service is headless, so sidecars ignore the weights, and only gateways send the canary traffic.
    HeadlessService => Warning,
    /// `match`, `mirror` or `sessionAffinity` can't be applied to one route, so its requests follow the weight alone.
    /// With Gateway API, that is a rule with a `name`. With Istio, it is a combination that can't be expressed: two
    /// patterns for one query parameter, `sourceLabels` beside `gateways`, or JWT claims in the mesh.
    RouteLeftOut => Warning,
    /// Your own route carries the weights, so settings for a generated one, such as `hosts`, have no effect. Set them
    /// on your route, and remove them from `trafficRouting`.
    RoutesNotGenerated => Warning,
    /// The namespace can't be labelled for sidecar injection. Label it yourself, or grant the role in
    /// `deploy/member.yaml`.
    InjectionFailed => Warning,
    /// Kurator made Flux objects that tidegate has no use for, and leaves alone. Deleting one removes what it
    /// installed.
    Leftovers => Warning,
    /// A cluster runs a Kubernetes version that has not passed, and it can't go back. Fix the cause, and run `retry`.
    UpgradeHalted => Warning,
    /// Something calls a deprecated API that the new Kubernetes version still has. Update the caller when you can.
    DeprecatedApiInUse => Warning,
    /// tidegate can't see Cluster API's controller on the hub, so check yourself that it has the feature gate
    /// `RuntimeSDK`. Without that, it ignores the hold.
    HoldUnconfirmed => Warning,
    /// A rollback has left promoted primaries as they are, because their change is forward-only, or one that depends
    /// on it is. Apply a fix, or run `undo --force`.
    ForwardOnly => Warning,
    /// A notification was not delivered. The event names the receiver's Secret. After no answer in 10 seconds, no
    /// connection, an unusable Secret, or HTTP 408 or 5xx, it was tried three more times, after about 1, 3 and 9
    /// seconds. After HTTP 429 it was tried ten more times over about 11 minutes. A redirect or another 4xx is not
    /// retried, and a message is dropped if 16 are waiting already.
    NotificationFailed => Warning,
}
