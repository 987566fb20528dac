//! The context in which workloads and routers reconcile one rollout in one cluster. Nothing here does I/O: they read
//! through a [`ClusterReader`] and return [`Write`]s.
//!
//! Every write must be safe by itself, given what was read. The other writes in the same list may fail or never be
//! tried, so a write that depends on another must wait for a later reconcile, which sees that the first was made.

mod error;
mod lookup;
mod metadata;
mod ownership;
mod permission;
mod purpose;
mod reach;
pub(crate) mod record;
mod selector;
#[doc(hidden)]
pub mod testing;
mod write;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

pub use error::{CacheMiss, ReadCategory, ReadError};
pub use lookup::Lookup;
pub use metadata::{copy_metadata, for_clone, for_monitors, is_apply, is_claimed, unclaimed};
pub use ownership::WORKLOAD_KIND;
pub use permission::Permission;
pub use purpose::Purpose;
pub use reach::{CLONE_LABEL, Reach};
pub use selector::{has_labels, may_select, selected_labels, selector_matches};
use tidegate_api::{
    Labels, Message, Note, Reason, RolloutName, RolloutSpec,
    object::{Kind, Object, Shared, WORKLOAD_LABEL, name},
    state::{DesiredState, ObservedState},
};
pub use write::{Action, Write};

/// The label that distinguishes the primary's pods from the canary's.
pub const ROLE_LABEL: &str = "tidegate.dev/role";

/// The Rollout that an object in a member belongs to, as `namespace/name`.
pub const OWNER: &str = "tidegate.dev/rollout";

/// A revision's hash. It is set on the ControllerRevision, and on the primary or canary that runs the revision.
pub const REVISION: &str = "tidegate.dev/revision";

/// The epoch of the desired state. It is set on the objects that decide which pods get traffic.
pub const EPOCH: &str = "tidegate.dev/epoch";

/// The desired state's baseline and rejected revision. They are stored in the member in case the hub loses its status.
pub const BASELINE: &str = "tidegate.dev/baseline";
pub const REJECTED: &str = "tidegate.dev/rejected";

/// On the primary: when its Rollout began to give it up. Another Rollout may then take it over.
pub const LEFT: &str = "tidegate.dev/left-since";

/// The path of a label that gives a user's object a new `resourceVersion` when a hand-back begins, so that delayed
/// writes fail. An annotation would be copied to a Deployment's ReplicaSet, and stay there.
pub const FENCE: [&str; 3] = ["metadata", "labels", "tidegate.dev/fence"];

/// On an autoscaler, while it scales a primary: the target that the user wrote.
pub const ORIGINAL_TARGET: &str = "tidegate.dev/original-target";

/// On a parked workload, the number of replicas that the user last asked for.
pub const ASKED_SIZE: &str = "tidegate.dev/replicas";

/// On a parked workload, its generation when the user asked for [`ASKED_SIZE`].
pub const ASKED_GENERATION: &str = "tidegate.dev/replicas-generation";

/// On a workload whose pod template tidegate has replaced. Any server-side apply removes it, even an apply of a
/// template that equals the replacement.
pub const TEMPLATE_STASHED: &str = "tidegate.dev/set-aside";

/// The maximum number of objects that [`ClusterReader::list`] returns.
pub const POD_SAMPLE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    Canary,
}

impl Role {
    pub const BOTH: [Role; 2] = [Role::Primary, Role::Canary];

    pub fn name(self) -> &'static str {
        &self.suffix()[1..]
    }

    fn suffix(self) -> &'static str {
        match self {
            Role::Primary => "-primary",
            Role::Canary => "-canary",
        }
    }

    /// The name of this role's copy of `workload`.
    pub fn workload(self, workload: &str) -> String {
        name::bounded(workload, self.suffix(), name::OBJECT)
    }

    /// The name of this role's copy of `service`.
    pub fn service(self, service: &str) -> String {
        name::bounded(service, self.suffix(), name::LABEL)
    }
}

/// The warning for a kind that the member's role doesn't allow reading. `lost` describes the consequence.
pub fn unreadable(unknown: &CacheMiss, lost: &str) -> Note {
    let cause = if let CacheMiss::Failed(error) = unknown { &error.message } else { "" };
    Note::new(
        Reason::PermissionMissing,
        Message::new(lost, format!("run `tidegate join` for this cluster again: {cause}")),
    )
}

pub type CacheResult<T> = Result<T, CacheMiss>;

/// Reads a cluster from its cache. Each read also subscribes to changes, which trigger another reconcile.
pub trait ClusterReader {
    /// Whether the cluster has this kind at all. If not, the other reads find nothing.
    fn serves(&self, kind: Kind) -> CacheResult<bool>;
    fn get(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<Option<Shared>>;
    /// Whether the object exists. This is cheaper than `get`.
    fn exists(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<bool>;
    /// Our objects for one workload. ConfigMaps and Secrets come without their data.
    fn ours(&self, kind: Kind, namespace: &str, workload: &str) -> CacheResult<Vec<Shared>>;
    /// The users' objects, in any namespace, that may contain `text`. Services and budgets are not searched.
    fn mentioning(&self, kind: Kind, text: &str) -> CacheResult<Vec<Shared>>;
    /// Every object of a kind that is watched whole. This subscribes only to objects that come or go.
    fn every(&self, kind: Kind) -> CacheResult<Vec<Shared>> {
        self.mentioning(kind, "")
    }
    /// The users' Services or PodDisruptionBudgets in `namespace` that [`may_select`] pods with these labels.
    fn selecting(&self, kind: Kind, namespace: &str, labels: &Labels) -> CacheResult<Vec<Shared>>;
    /// Up to [`POD_SAMPLE`] objects with these labels. A key that ends in `!` matches any other value. This is for
    /// kinds that are not watched, and makes an API request.
    fn list(&self, kind: Kind, namespace: &str, labels: &Labels) -> CacheResult<Vec<Shared>>;
    fn pods(&self, namespace: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        self.list(Kind::Pod, namespace, labels)
    }
    /// The version of `object` that proxies use. That is `object` itself, unless this reader simulates a change.
    fn in_force(&self, _kind: Kind, object: &Shared) -> Shared {
        object.clone()
    }
    /// The objects that match a label selector, each as `namespace/name`. Only those are watched.
    fn labelled(&self, kind: Kind, selector: &'static str) -> CacheResult<Vec<String>>;
    /// The series of one of the API server's own metrics, as lines of text. This makes an API request.
    fn server_metric(&self, name: &'static str) -> CacheResult<Vec<String>> {
        Err(CacheMiss::Failed(ReadError::other(format!("this reader can't read the metric {name}"))))
    }
    /// Does a dry run, and returns the object that the cluster would store, or why it would refuse. The dry run updates
    /// `live` to `object` if `live` is given, and otherwise creates `object`.
    fn admit(&self, kind: Kind, live: Option<&Object>, object: &Object) -> CacheResult<Result<Object, String>>;
    /// Does the same dry run as `admit`, and returns only the reason for a refusal.
    fn dry_run(&self, kind: Kind, live: Option<&Object>, object: &Object) -> CacheResult<Option<String>> {
        Ok(self.admit(kind, live, object)?.err())
    }
}

pub struct ClusterContext<'a> {
    pub reader: &'a dyn ClusterReader,
    pub spec: &'a RolloutSpec,
    /// The Rollout, as `namespace/name`.
    pub owner: &'a str,
    /// The workload's namespace.
    pub namespace: &'a str,
    pub desired: &'a DesiredState,
    pub now: Timestamp,
}

impl ClusterContext<'_> {
    pub fn workload(&self) -> &str {
        &self.spec.block.workload.name
    }

    /// For the commands that messages suggest.
    pub fn rollout(&self) -> RolloutName {
        let (namespace, name) = self.owner.split_once('/').unwrap_or_default();
        RolloutName { namespace: namespace.into(), name: name.into() }
    }

    /// How to get a workload back that its Rollout has left held.
    pub fn eject_advice(&self) -> String {
        // Two kinds are called StatefulSet.
        let kind = if self.kind().is_custom() { self.kind().crd_name() } else { self.kind().name().to_lowercase() };
        format!(
            "to put the revision that serves back into it, run `tidegate eject {kind}/{} -n {}` with --context set \
             to this cluster",
            self.workload(),
            self.namespace
        )
    }

    /// The workload's kind. A rollout with an unsupported kind is never reconciled.
    pub fn kind(&self) -> Kind {
        self.spec.block.workload.resolved_kind().unwrap_or(Kind::Deployment)
    }

    /// The Service's name. It is empty if the rollout has no Service, which only provider `none` allows.
    pub fn service(&self) -> &str {
        &self.spec.block.service_name
    }

    pub fn has_service(&self) -> bool {
        !self.service().is_empty()
    }

    pub fn get(&self, kind: Kind, name: &str) -> CacheResult<Option<Shared>> {
        self.reader.get(kind, self.namespace, name)
    }

    /// The users' Services or PodDisruptionBudgets that may select pods with any of these label sets, without
    /// duplicates.
    pub fn selecting(&self, kind: Kind, pods: impl IntoIterator<Item = Labels>) -> CacheResult<Vec<Shared>> {
        let mut all = Vec::new();
        for labels in pods.into_iter().collect::<BTreeSet<_>>() {
            all.extend(self.reader.selecting(kind, self.namespace, &labels)?);
        }
        all.sort_by(|one, other| one.name().cmp(other.name()));
        all.dedup_by(|one, other| one.name() == other.name());
        Ok(all)
    }

    /// The workload's name as the value of a label.
    pub fn mark(&self) -> String {
        name::bounded(self.workload(), "", name::LABEL)
    }

    /// Whether tidegate made `object` for this workload.
    pub fn owns(&self, object: &Object) -> bool {
        object.label(WORKLOAD_LABEL) == Some(&self.mark())
    }

    /// Returns a copy of `live` to edit, or a new object if there is none, labelled as tidegate's.
    pub fn draft(&self, kind: Kind, name: &str, live: Option<&Shared>) -> Object {
        let mut object = live.map_or_else(|| Object::new(kind, self.namespace, name), |live| Object::clone(live));
        object.set(&["metadata", "labels", WORKLOAD_LABEL], self.mark());
        object.set(&["metadata", "labels", "app.kubernetes.io/managed-by"], "tidegate");
        object.annotate(OWNER, Some(self.owner));
        object
    }

    /// Whether `object` has been written since traffic was last withdrawn from the canary. If so, any delayed write
    /// from before then fails on its `resourceVersion`.
    pub fn is_fenced(&self, object: &Object) -> bool {
        object.number(EPOCH).is_some_and(|epoch| epoch >= self.desired.withdrawn_epoch)
    }

    /// Sets the epoch annotation on `wanted`, unless that would be the only reason to write it.
    pub fn stamp(&self, live: Option<&Shared>, wanted: &mut Object) {
        if live.is_none_or(|live| !self.is_fenced(live) || **live != *wanted) {
            wanted.annotate(EPOCH, Some(self.desired.epoch));
        }
    }

    /// Whether `span` has passed since `since`. If not, schedules a reconcile for when it has.
    pub fn has_passed(&self, span: SignedDuration, since: Option<Timestamp>, out: &mut Outcome) -> bool {
        let end = since.and_then(|since| since.checked_add(span).ok());
        if let Some(end) = end
            && self.now < end
        {
            out.wake_at(end);
        }
        end.is_some_and(|end| self.now >= end)
    }

    /// Whether the proxies have had `drainSeconds` to receive a change made at `since`. If not, schedules a reconcile
    /// for when they have.
    pub fn has_reached_proxies(&self, since: Timestamp, out: &mut Outcome) -> bool {
        self.has_passed(self.spec.policy().drain(), Some(since), out)
    }

    /// The problem to report when someone else's object has a name that tidegate needs.
    pub fn name_taken(&self, kind: Kind, object: &Object) -> Note {
        let name = format!("{kind} {}", [self.namespace, object.name()].join("/").trim_start_matches('/'));
        match object.annotation(OWNER) {
            Some(owner) => Note::new(
                Reason::Conflict,
                Message::new(
                    format!("{name} belongs to Rollout {owner}"),
                    "spec.workload and spec.serviceName can each have only one Rollout, so remove one of the two",
                ),
            ),
            None => Note::new(
                Reason::NameTaken,
                Message::new(format!("{name} exists and is not tidegate's"), "rename or delete it"),
            ),
        }
    }
}

/// The result of one reconcile of a cluster: what it observed, and the writes to make.
#[derive(Debug, Default)]
pub struct Outcome {
    pub observed: ObservedState,
    pub writes: Vec<Write>,
    /// When to reconcile again even if nothing changes.
    pub wake: Option<Timestamp>,
}

impl Outcome {
    /// Queues `write`, if there is one.
    pub fn queue(&mut self, write: Option<Write>) {
        self.writes.extend(write);
    }

    /// Returns true if there is no write to make. Otherwise queues it and returns false.
    #[must_use = "use `queue` if it doesn't matter whether a write was needed"]
    pub fn is_done_else_queue(&mut self, write: Option<Write>) -> bool {
        let is_done = write.is_none();
        self.queue(write);
        is_done
    }

    /// Records a problem. Only the first one is reported.
    pub fn problem(&mut self, note: Note) {
        self.observed.problem.get_or_insert(note);
    }

    /// Reports that the workload, or a name that it needs, belongs to someone else. There is then nothing to hand back.
    pub fn conflict(&mut self, problem: Note) {
        self.problem(problem);
        self.observed.left = true;
        self.observed.unmanaged = true;
    }

    pub fn waiting(&mut self, reason: Reason, message: impl Into<Message>) {
        self.observed.waiting.get_or_insert_with(|| Note::new(reason, message));
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Reports that the reconcile is waiting `drainSeconds` for the proxies to receive `what`.
    pub fn waiting_for_proxies(&mut self, what: &str) {
        self.waiting(Reason::WaitingForProxies, format!("the proxies get drainSeconds to learn of {what}"));
    }

    /// Unwraps a read that the reconcile can continue without. If the read failed, reports that as a problem.
    pub fn known<T>(&mut self, read: CacheResult<T>) -> Option<T> {
        if let Err(CacheMiss::Failed(error)) = &read {
            self.problem(Note::new(Reason::ReadFailed, error.to_message()));
        }
        read.ok()
    }

    /// Like [`Outcome::known`], for the read of one object.
    pub fn lookup(&mut self, read: CacheResult<Option<Shared>>) -> Lookup {
        self.known(read).map_or(Lookup::Unknown, |found| found.map_or(Lookup::Absent, Lookup::Found))
    }
}
