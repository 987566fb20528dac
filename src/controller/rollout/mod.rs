//! Reconciles one Rollout: observes, decides, saves the status, and only then acts.

mod analysis_runs;
mod group;
mod hooks;
mod host;
mod hub_inputs;
pub mod inspect;
mod namespaces;
mod pace;
mod preflight;
mod required;
mod sources;
mod templates;
mod unsaved;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    heartbeat::Activity,
    membership,
    notifier::Notifier,
    supervisor::{AT_ONCE, Next, Reconciler, Task, parse},
};
use analysis_runs::AnalysisRuns;
use group::GroupReader;
use hooks::Hooks;
pub use namespaces::NamespaceWatches;
use preflight::{Preflight, PreflightResult};
use required::Required;
use sources::Sources;
use templates::Templates;
use tidegate_api::StoredStatus;
use tidegate_api::{
    Note, Phase, Reason, RolloutSpec, RolloutStatus, STATUS_FORMAT,
    object::{Kind, Shared},
    state::{Assignment, ClusterReport, DesiredState},
};
use tidegate_cluster::{
    Error,
    clock::Reading,
    reconciler::{Host, WorkloadReconciler},
    turns::{self, Turns},
};
use tidegate_reconcile::extensions::with_router_defaults;
use tidegate_release::{
    Observation, Plan, decide, due_analysis, due_samples,
    identity::{self, Resolution},
    notify::{self, Origin},
    priority, spec_in_force,
};
pub use unsaved::UnsavedReleases;

/// The minimum time between two status writes, so that the reports of a whole wave are saved together.
pub const SAVE_INTERVAL: Duration = Duration::from_millis(20);

pub struct RolloutReconciler {
    task: Task,
    host: Arc<dyn Host>,
    /// The last spec that could be parsed. Rollbacks continue with it while an invalid spec is being fixed.
    spec: Option<Arc<RolloutSpec>>,
    /// The version of the object that we last read or saved.
    version: Option<String>,
    /// The status that we saved in that version. It is kept only if the stored one differs, as it does with an older CRD.
    saved: Option<Box<RolloutStatus>>,
    /// The clock reading that the times in the saved status are relative to.
    clock: Reading,
    reconcilers: BTreeMap<String, WorkloadReconciler>,
    /// The cluster UID for each member name that may be acted on. The status may not have these yet.
    uids: BTreeMap<String, String>,
    analysis: AnalysisRuns,
    preflight: Preflight,
    hooks: Hooks,
    notifier: Notifier,
    templates: Templates,
    group: GroupReader,
    required: Required,
    /// The sources from the last time that the Fleet could be read, so that checks continue while it can't be.
    sources: Option<Sources>,
    arrivals: tidegate_reconcile::delivery::arrival::Arrivals,
    /// Held while a release, a rollback or a restart is under way.
    activity: Option<Activity>,
}

impl Reconciler for RolloutReconciler {
    const KIND: Kind = Kind::Rollout;

    fn new(task: Task) -> Self {
        RolloutReconciler {
            analysis: AnalysisRuns::new(task.clone()),
            preflight: Preflight::default(),
            hooks: Hooks::new(task.clone()),
            notifier: Notifier::new(task.clone()),
            templates: Templates::new(task.clone()),
            group: GroupReader::default(),
            required: Required::default(),
            host: Arc::new(host::RolloutHost::new(task.clone())),
            task,
            spec: None,
            sources: None,
            arrivals: Default::default(),
            activity: None,
            version: None,
            saved: None,
            clock: Reading::now(),
            reconcilers: BTreeMap::new(),
            uids: BTreeMap::new(),
        }
    }

    async fn reconcile(&mut self, object: &Shared) -> Result<Next, Error> {
        if let Some(turns) = self.turns(object) {
            tokio::select! {
                biased;
                () = turns.wait() => {}
                () = self.until_edited(object) => return Ok(AT_ONCE),
            }
        }
        let (stored, is_same_version) =
            (read_status::<RolloutStatus>(object), self.version.as_deref() == Some(object.version()));
        self.saved.take_if(|saved| !is_same_version || stored.as_ref() == Ok(saved));
        let status = self.saved.as_deref().cloned().map_or(stored, Ok);
        let parsed = parse::<RolloutSpec>(object, "spec");
        if let Some(spec) = parsed.as_ref().ok().filter(|spec| self.spec.as_deref() != Some(spec)) {
            self.spec = Some(Arc::new(spec.clone()));
        }
        let (spec, status) = match (self.spec.clone(), status) {
            (Some(spec), Ok(status)) => (spec, status),
            (_, status) => return self.report_unreadable(object, status.err().or(parsed.err())).await,
        };
        self.version = Some(object.version().into());
        let leads = self.task.context.leadership.is_held();
        if leads && self.task.set_finalizer(object, true).await? {
            return Ok(AT_ONCE);
        }
        let Some(expanded) = self.templates.expand(&spec, &status) else { return Ok(None) };
        let group = self.group.read(&self.task, object, &status);
        let written = self.group.with_waves(with_router_defaults(expanded.spec.clone().with_implicit_settings()));
        let spec = spec_in_force(&written, &status);
        let (Ok(mut inputs), Some(group)) = (hub_inputs::read(&self.task, object, &written, &status), group) else {
            // This is the saved status, so it can be acted on even if the hub can't be read.
            self.assign_clusters(&spec, &status);
            return Ok(None);
        };

        let known = self.sources.take().filter(|_| inputs.observation.selection.is_none());
        let sources = self.sources.insert(inputs.sources.or(known)).clone();
        let (resolved, mut resolution) = self.resolve_names(&status, &mut inputs.observation);
        self.assign_clusters(&spec, &status);
        if !leads {
            self.clock = Reading::now();
            return Ok(None);
        }
        self.hooks.allowances = sources.allowances();
        let observation = &mut inputs.observation;
        observation.reports = self.reports(&resolution, &inputs.warnings);
        observation.round = self.analysis.current();
        observation.samples = self.analysis.samples();
        observation.answers = self.hooks.answers();
        observation.unaffected_from = hub_inputs::unaffected_from(&self.task, object, &status, &mut self.arrivals);
        observation.delivered_by =
            status.clusters.iter().find_map(|one| self.arrivals.source_of_change(one)).map(Into::into);
        observation.group = group;
        observation.required = self.required.read(&self.task, spec.policy(), &status);
        let preflight = self.preflight.follow(&self.task, &spec, &resolved, &sources, &observation.reports);
        observation.queries_untried = preflight == PreflightResult::Pending;
        observation.blocker =
            parsed.err().or(expanded.fault.clone()).or(observation.blocker.take()).or(preflight.fault());
        let clock = Reading::now();
        let now = clock.time;
        observation.clock_step = clock.step_since(self.clock);
        let mut plan = decide(written.policy(), &resolved, observation, now);
        resolution.stamp(&mut plan.status);
        plan.events.append(&mut resolution.events);
        expanded.record(&status, &mut plan.status);
        let origin = self.record_notifications(object, &spec, &sources, &status, &mut plan);
        plan.status.lease = Some(self.task.context.lease.clone());
        let is_busy = plan.status.has_release_under_way();
        self.activity =
            (is_busy || plan.status.running_restart().is_some()).then(|| self.task.context.activity.clone());

        if plan.status != status {
            // Start the checks that are already due in the saved status now. Otherwise slow status writes could delay
            // them forever.
            if plan.analysis.is_some() && plan.analysis == due_analysis(spec.policy(), &status, now) {
                self.analysis.follow(plan.analysis.clone(), &spec, &sources);
            }
            if plan.samples.is_some() && plan.samples == due_samples(spec.policy(), &status, now) {
                self.analysis.follow_samples(plan.samples.clone(), &spec, &sources);
            }
            tidegate_release::charts::draw(spec.policy(), &status, observation, &mut plan.status, now);
            let saved = self.save(object, &plan.status).await;
            let failure = saved.as_ref().err().filter(|error| !error.is_stale() && status.open_release().is_some());
            self.task.context.unsaved.set(&self.task, failure);
            let Some(version) = saved? else { return Ok(AT_ONCE) };
            self.assign_clusters(&spec, &plan.status);
            self.announce(object, &status, &plan);
            self.notifier.send(object, &origin, &plan.status.notifications);
            self.hooks.follow(&spec, &plan);
            self.hooks.publish(&spec, &plan);
            (self.version, self.saved) = (Some(version), Some(plan.status.into()));
            self.clock = clock;
            tokio::time::sleep(SAVE_INTERVAL).await;
            return Ok(AT_ONCE);
        }
        self.clock = clock;
        self.task.context.unsaved.set(&self.task, None);
        self.notifier.send(object, &origin, &status.notifications);
        self.hooks.follow(&spec, &plan);
        self.analysis.follow(plan.analysis, &spec, &sources);
        self.analysis.follow_samples(plan.samples, &spec, &sources);
        self.task.context.telemetry.rollout(&self.task.namespace, &self.task.name, Some(&status));
        if object.is_deleting() && status.clusters.is_empty() {
            self.task.set_finalizer(object, false).await?;
        }
        Ok(plan.wake.map(until))
    }
}

/// The time left, rounded up so that a timer never fires just before it.
pub fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default() + Duration::from_millis(1)
}

/// The status of a Rollout or a group, unless a later version wrote it.
pub fn read_status<T: DeserializeOwned>(object: &Shared) -> Result<T, Note> {
    match StoredStatus(object).format() {
        format if format > STATUS_FORMAT.into() => Err(Note::new(
            Reason::NewerFormat,
            format!("status.format is {format}, from a later tidegate; run that version"),
        )),
        _ => parse(object, "status"),
    }
}

impl RolloutReconciler {
    /// The queue for the next decision. There is none after an edit, which may be a command or an alert, after a
    /// change of its group, or for the first decision about a release that is under way.
    fn turns(&self, object: &Shared) -> Option<&'static Turns> {
        let phase = Phase::deserialize(&object["status"]["phase"]);
        let is_idle = matches!(phase, Ok(Phase::Ready | Phase::Succeeded | Phase::RolledBack));
        let can_wait = match &self.version {
            Some(version) => version == object.version() && !self.group.has_changed(&self.task),
            None => is_idle && self.spec.is_none(),
        };
        can_wait.then_some(if is_idle { &turns::IDLE_DECISIONS } else { &turns::DECISIONS })
    }

    async fn until_edited(&self, object: &Shared) {
        let Task { signal, namespace, name, .. } = &self.task;
        let live = || self.task.reader().version(Kind::Rollout, namespace, name);
        while !matches!(live(), Ok(live) if live != object.version().parse().ok())
            && !self.group.has_changed(&self.task)
        {
            signal.woken().await;
        }
    }

    /// Writes the status and returns the new version. Returns `None` if the object or its group was edited while the
    /// write was queued, because the edit may ask for a rollback.
    async fn save(&self, object: &Shared, status: &RolloutStatus) -> Result<Option<String>, Error> {
        let Task { context, signal, .. } = &self.task;
        let _permit = tokio::select! {
            biased;
            permit = context.hub.permit(priority::to_save(status)) => permit,
            () = self.until_edited(object) => return Ok(None),
        };
        context.hub.write_status(Kind::Rollout, object, json!(status), signal).await.map(Some)
    }

    /// Removes duplicate names for the same cluster from the selection, and from the copy of `status` that it returns.
    fn resolve_names(&mut self, status: &RolloutStatus, observation: &mut Observation) -> (RolloutStatus, Resolution) {
        let selected = observation.selection.iter().flat_map(|selection| selection.keys());
        let mut identities = BTreeMap::new();
        for name in status.clusters.iter().map(|cluster| &cluster.name).chain(selected) {
            identities.entry(name.clone()).or_insert_with(|| membership::identity(&self.task, name));
        }
        let mut resolved = status.clone();
        let resolution = identity::resolve(&mut resolved, observation.selection.as_mut(), &identities);
        self.uids.clone_from(&resolution.uids);
        (resolved, resolution)
    }

    /// What each cluster last reported. A report is ignored if its name now resolves to a different cluster.
    fn reports(&self, resolution: &Resolution, warnings: &BTreeMap<String, Note>) -> BTreeMap<String, ClusterReport> {
        let current = self
            .reconcilers
            .iter()
            .filter(|(name, reconciler)| reconciler.uid().as_ref() == resolution.uids.get(*name));
        let reports = current.map(|(name, reconciler)| {
            let mut report = reconciler.report();
            if let ClusterReport::Reconciled(observation) = &mut report {
                observation
                    .observed
                    .warnings
                    .extend(resolution.duplicates.get(name).into_iter().chain(warnings.get(name)).cloned());
            }
            (name.clone(), report)
        });
        reports.collect()
    }

    /// Gives each cluster's task its desired state from `status`.
    fn assign_clusters(&mut self, spec: &Arc<RolloutSpec>, status: &RolloutStatus) {
        let mut before = std::mem::take(&mut self.reconcilers);
        for cluster in status.clusters.iter().filter(|_| self.templates.may_act(status)) {
            let allowance = self.sources.as_ref().map(|sources| sources.allowances().of(&cluster.name));
            let is_allowed = allowance.is_some_and(|one| one.admit(&spec.block.workload, &self.task.namespace).is_ok());
            // A UID that is saved under another name is used for this name only after the rename has been saved.
            let is_free = |uid: &&String| status.clusters.iter().all(|other| other.uid.as_ref() != Some(uid));
            let uid = cluster.uid.as_ref().or_else(|| self.uids.get(&cluster.name).filter(is_free)).cloned();
            let (desired, priority) = (DesiredState::within(status, cluster), priority::of(cluster));
            let assignment = Assignment { spec: spec.clone(), uid, desired, is_allowed, priority };
            let reconciler = before
                .remove(&cluster.name)
                .filter(|reconciler| reconciler.uid().is_none_or(|uid| assignment.uid == Some(uid)))
                .unwrap_or_else(|| WorkloadReconciler::start(self.host.clone(), &cluster.name, assignment.clone()));
            reconciler.assign(assignment);
            self.reconcilers.insert(cluster.name.clone(), reconciler);
        }
    }

    /// Adds the notifications and commit statuses that `plan` causes to its status. Returns what they are about.
    fn record_notifications(
        &self,
        object: &Shared,
        spec: &RolloutSpec,
        sources: &Sources,
        before: &RolloutStatus,
        plan: &mut Plan,
    ) -> Origin {
        let Task { namespace, name, .. } = &self.task;
        let origin = Origin { namespace: namespace.clone(), name: name.clone(), fleet: spec.fleet().map(Into::into) };
        let receivers = spec.policy().notifications.iter().chain(&sources.receivers).cloned();
        let (git, others): (Vec<_>, Vec<_>) = receivers.partition(|receiver| receiver.kind.sets_commit_status());
        let now = Timestamp::now();
        let notices = notify::notices(&origin, before, &plan.status, &plan.events, now);
        if let Some(fault) = sources.receivers_fault.as_ref().filter(|_| !notices.is_empty()) {
            self.notifier.warn(object, &fault.message);
        }
        self.notifier.record(&mut plan.status.notifications, notices, &others);
        if !git.is_empty() {
            let statuses = notify::commit_notices(&origin, before, &plan.status, now);
            self.notifier.record(&mut plan.status.notifications, statuses, &git);
        }
        origin
    }

    fn announce(&self, object: &Shared, before: &RolloutStatus, plan: &Plan) {
        let context = &self.task.context;
        plan.events.iter().for_each(|event| context.events.publish(object, event));
        context.telemetry.decided(&self.task.namespace, before, &plan.status);
    }

    /// Reports in its status that the object can't be parsed, and changes nothing else in it or in any member.
    async fn report_unreadable(&mut self, object: &Shared, fault: Option<Note>) -> Result<Next, Error> {
        self.reconcilers.clear();
        let Some(fault) = fault.filter(|_| self.task.context.leadership.is_held()) else { return Ok(None) };
        self.task.report_stalled(object, fault).await.map(|()| None)
    }
}

impl Drop for RolloutReconciler {
    fn drop(&mut self) {
        self.task.context.unsaved.set(&self.task, None);
        self.task.context.telemetry.rollout(&self.task.namespace, &self.task.name, None);
    }
}
