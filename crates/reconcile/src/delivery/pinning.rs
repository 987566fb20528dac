//! The part of an Application or a Fleet in a delivery that moves in waves.
//!
//! It stores each new revision, and notes the latest one on every sync. It sets a sync's spec only once, to pin it to
//! what it already runs. From then on only the Rollout does, in `on_hub/delivery.rs`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Request, SOURCE_KINDS, SYNC_KINDS, Wanted,
    plan::{self, Found},
    progress::{self, DeliveryState, Progress},
    removal::{is_same_delivery, source_of},
    render,
    revision::{CHART_VERSION, OwnFields, Revision, Version, source_name},
};
use crate::context::{self, BASELINE, EPOCH, LEFT, Purpose, REJECTED, REVISION, Write};
use tidegate_api::{
    Reason, RolloutStatus,
    object::{
        Kind, Object, Shared,
        json::{at, covers, digest, items, set, text},
        name,
    },
    state::DesiredState,
};

/// On a sync: the Rollout that releases it, and its cluster, as `rollout/cluster`.
pub const RELEASED_BY: &str = "tidegate.dev/released-by";

/// On a sync: the latest revision, and the latest version of the source that gives that revision.
pub const LATEST: &str = "tidegate.dev/latest-revision";
pub const LATEST_VERSION: &str = "tidegate.dev/latest-version";

/// On a sync: its [`OwnFields`], as JSON.
pub const OWN_FIELDS: &str = "tidegate.dev/own-fields";

/// On a sync: the revision that it returns to if the wave that is testing another one stops.
pub const PRIMARY: &str = "tidegate.dev/primary";

/// On a Kustomization that is testing a revision: its primary had applied some objects.
pub const HAD_OBJECTS: &str = "tidegate.dev/had-objects";

/// What a Rollout records on a sync that it has adopted.
pub const RECORD: [&str; 7] = [context::OWNER, PRIMARY, BASELINE, REJECTED, EPOCH, LEFT, HAD_OBJECTS];

/// The part of its owner that a pinned source or a HelmChart is for.
const PART: &str = "revision";

/// These change nothing that is applied, or must not go back with a rollback, so an edit takes effect at once.
const IMMEDIATE_FIELDS: [&str; 7] =
    ["kubeConfig", "serviceAccountName", "suspend", "interval", "retryInterval", "ignore", "driftDetection"];

/// How a source is reached. Its pinned copies follow these, so that credentials can be replaced.
const CONNECTION_FIELDS: [&str; 8] = [
    "secretRef",
    "certSecretRef",
    "proxySecretRef",
    "serviceAccountName",
    "provider",
    "timeout",
    "insecure",
    "passCredentials",
];

/// How a sync moves in waves.
#[derive(Clone, Debug, Default)]
pub struct InWaves {
    pub rollout: String,
    /// The paths of further fields that each cluster has for itself.
    pub own_fields: &'static [&'static [&'static str]],
    /// The revision that a new cluster starts with.
    pub baseline: Option<String>,
    /// The revisions that the Rollout may still ask for.
    pub keep: BTreeSet<String>,
}

impl InWaves {
    pub fn new(rollout: &str, status: &RolloutStatus) -> InWaves {
        // The last wave has the revision that has passed everywhere.
        let in_step = status.clusters.iter().rev().filter(|one| status.skipped().all(|other| other.name != one.name));
        InWaves {
            rollout: rollout.into(),
            own_fields: &[],
            baseline: in_step.chain(&status.clusters).find_map(|cluster| cluster.baseline.clone()),
            keep: status.clusters.iter().flat_map(|cluster| DesiredState::of(cluster).keep).collect(),
        }
    }

    fn own_paths(&self) -> impl Iterator<Item = Vec<&'static str>> {
        IMMEDIATE_FIELDS.iter().map(|field| vec![*field]).chain(self.own_fields.iter().map(|path| path.to_vec()))
    }

    /// The part of a sync's spec that belongs to its revision.
    fn shared_spec(&self, kind: Kind, spec: &Value) -> Value {
        let mut spec = spec.clone();
        self.own_paths().for_each(|path| set(&mut spec, &path, Value::Null));
        // Without either of these, Flux calls a Kustomization ready as soon as it is applied.
        if kind == Kind::Kustomization && spec["wait"].is_null() && spec["healthChecks"].is_null() {
            set(&mut spec, &["wait"], true.into());
        }
        spec
    }

    fn own_values(&self, spec: &Value) -> OwnFields {
        let given = self.own_paths().filter(|path| !at(spec, path).is_null());
        given.map(|path| (path.iter().map(|key| key.to_string()).collect(), at(spec, &path).clone())).collect()
    }
}

/// The value of [`RELEASED_BY`].
pub fn released_by(rollout: &str, cluster: &str) -> String {
    format!("{rollout}/{cluster}")
}

/// Why a sync that no longer moves in waves must stay as it is, if it must.
pub(super) fn still_pinned(kind: Kind, live: &Object) -> Option<Progress> {
    live.annotation(context::OWNER)?;
    let name = format!("{kind} {}", live.name());
    let command =
        format!("kubectl -n {} annotate {} {} {}-", live.namespace(), kind.crd_name(), live.name(), context::OWNER);
    let (state, reason, why) = match live.annotation(LEFT) {
        None => (DeliveryState::Waiting, Reason::Delivering, "until its Rollout has ended; if that is gone"),
        Some(_) => {
            (DeliveryState::Stalled, Reason::StillPinned, "as its latest revision has not passed; to apply that")
        }
    };
    Some(Progress::new(state, reason, format!("{name} stays pinned {why}, run: {command}")))
}

/// Removes all that pinning has noted on a sync.
pub(super) fn forget(sync: &mut Object) {
    let notes = [RELEASED_BY, REVISION, LATEST, LATEST_VERSION, OWN_FIELDS];
    notes.into_iter().chain(RECORD).for_each(|key| sync.unannotate(key));
}

/// The revisions of one owner's deliveries.
pub(super) struct Pins<'a> {
    request: &'a Request<'a>,
    found: &'a Found,
    /// The pinned sources that should exist, and the HelmCharts that resolve ranges of versions.
    needed: BTreeMap<(Kind, String), Wanted>,
}

impl<'a> Pins<'a> {
    pub fn new(request: &'a Request<'a>, found: &'a Found) -> Pins<'a> {
        Pins { request, found, needed: BTreeMap::new() }
    }

    /// Whether an edit of this source must wait, because it would reach a sync that is about to be pinned.
    pub fn holds(&self, source: &Wanted) -> bool {
        self.request.wanted.iter().any(|wanted| {
            let Some((waves, live)) = wanted.in_waves.as_ref().zip(plan::existing(self.request, self.found, wanted))
            else {
                return false;
            };
            live.annotation(REVISION).is_none()
                && source_of(&live["spec"]) == (source.kind.name(), &*source.names[0])
                && self.running(wanted, waves, live).is_some()
        })
    }

    /// The write that a sync needs, or what it waits for.
    pub fn write(
        &mut self,
        wanted: &Wanted,
        waves: &InWaves,
        name: &str,
        live: Option<&Shared>,
    ) -> Result<Option<Write>, &'static str> {
        let latest = self.latest(wanted, waves);
        let own_fields = waves.own_values(&wanted.spec);
        let mut object = render::draft(&self.request.owner, wanted, name, live);
        let pinned = live.and_then(|live| live.annotation(REVISION));
        let is_latest = latest.as_ref().is_some_and(|latest| Some(&*latest.hash) == pinned);
        if !is_latest && pinned.is_none_or(|hash| self.stored(&waves.rollout, hash).is_none()) {
            let running = live.and_then(|live| self.running(wanted, waves, live));
            let baseline = waves.baseline.as_ref().and_then(|hash| self.stored(&waves.rollout, hash));
            let first = match running.or_else(|| self.of_predecessor(wanted, waves).filter(|_| baseline.is_none())) {
                Some((revision, source)) => Some(self.store(wanted, waves, revision, source)),
                None => baseline.map(|(revision, _)| revision).or(latest.clone()),
            };
            let first = first.ok_or("waits for its source")?;
            self.stored(&waves.rollout, &first.hash).ok_or("waits for its revision to be stored")?;
            forget(&mut object);
            pin(&mut object, &first, first.sync_spec(wanted.kind, &waves.rollout, &own_fields));
            object.annotate(LATEST, Some(&first.hash));
        }
        if let Some(latest) = latest.filter(|latest| self.stored(&waves.rollout, &latest.hash).is_some()) {
            object.annotate(LATEST, Some(&latest.hash));
            object.annotate(LATEST_VERSION, Some(&latest.version().name));
        }
        object.annotate(RELEASED_BY, Some(released_by(&waves.rollout, wanted.cluster.as_deref().unwrap_or(""))));
        object.annotate(OWN_FIELDS, Some(json!(own_fields)));
        Ok(Write::ensure(wanted.kind, live, object, Purpose::WriteFluxObject))
    }

    /// The objects that the syncs need besides their own sources. Call it after [`Pins::write`].
    pub fn wanted(&mut self) -> Vec<Wanted> {
        let mut names = BTreeSet::new();
        for waves in self.request.wanted.iter().filter_map(|wanted| wanted.in_waves.as_ref()) {
            names.extend(waves.keep.iter().map(|hash| source_name(&waves.rollout, hash)));
        }
        // A sync's own record counts too, as its Rollout may be ending, or may have lost its status.
        let (owner, mut in_doubt) = (&self.request.owner, BTreeSet::new());
        for (_, rollout, sync) in self.pinned_syncs() {
            // A sync that was orphaned stays, and so do its sources, without keeping their owner.
            if owner.object.is_deleting() && !owner.is_parent_of(sync) {
                continue;
            }
            let hashes = [REVISION, LATEST, PRIMARY, BASELINE].into_iter().filter_map(|key| sync.annotation(key));
            names.extend(hashes.map(|hash| source_name(rollout, hash)));
            // While none of its clusters can be read, it is not known which revisions a Rollout still needs.
            let is_wanted = |one: &Wanted| one.in_waves.as_ref().is_some_and(|waves| waves.rollout == rollout);
            if !self.request.wanted.iter().any(is_wanted) {
                in_doubt.insert(rollout);
            }
        }
        for ((kind, name), live) in self.found.iter().filter(|((kind, _), _)| SOURCE_KINDS.contains(kind)) {
            let Some(revision) = Revision::stored(*kind, live).filter(|_| !live.is_deleting()) else { continue };
            let is_needed = names.contains(name)
                || self.needed.contains_key(&(*kind, name.clone()))
                || in_doubt.iter().any(|rollout| source_name(rollout, &revision.hash) == *name);
            if !is_needed {
                continue;
            }
            let mut spec = live["spec"].clone();
            let is_original = |one: &&Wanted| one.kind == *kind && one.spec["url"] == live["spec"]["url"];
            if let Some(original) = self.request.wanted.iter().find(is_original) {
                CONNECTION_FIELDS.iter().for_each(|field| set(&mut spec, &[field], original.spec[field].clone()));
            }
            let wanted =
                Wanted { annotations: revision.annotations(), ..Wanted::new(*kind, name, PART, live.labels(), spec) };
            self.needed.insert((*kind, name.clone()), wanted);
        }
        std::mem::take(&mut self.needed).into_values().collect()
    }

    /// A revision of a Rollout, and the spec of the source that stores it.
    fn stored(&self, rollout: &str, hash: &str) -> Option<(Revision, &'a Value)> {
        SOURCE_KINDS.into_iter().find_map(|kind| {
            let source = self.found.get(&(kind, source_name(rollout, hash))).filter(|one| !one.is_deleting())?;
            Some((Revision::stored(kind, source)?, &source["spec"]))
        })
    }

    /// Each pinned sync, with the name of its Rollout.
    fn pinned_syncs(&self) -> impl Iterator<Item = (Kind, &'a str, &'a Shared)> + use<'a> {
        let syncs = self.found.iter().filter(|((kind, _), _)| SYNC_KINDS.contains(kind));
        syncs.filter_map(|((kind, _), sync)| Some((*kind, sync.annotation(RELEASED_BY)?.split_once('/')?.0, sync)))
    }

    /// The baseline of the sync whose objects a new one takes over, as it does when its policy is renamed.
    fn of_predecessor(&self, wanted: &Wanted, waves: &InWaves) -> Option<(Revision, &'a Value)> {
        self.pinned_syncs().find_map(|(kind, rollout, sync)| {
            let is_same = kind == wanted.kind && is_same_delivery(kind, &sync["spec"], &wanted.spec);
            let hash = sync.annotation(BASELINE).or(sync.annotation(REVISION))?;
            self.stored(rollout, hash).filter(|_| is_same && rollout != waves.rollout)
        })
    }

    /// Asks for the pinned source of `revision`, as a copy of the source that has the spec `source`.
    fn store(&mut self, sync: &Wanted, waves: &InWaves, revision: Revision, source: &Value) -> Revision {
        let (kind, name) = (revision.source_kind, source_name(&waves.rollout, &revision.hash));
        self.needed.entry((kind, name.clone())).or_insert_with(|| Wanted {
            annotations: revision.annotations(),
            ..Wanted::new(kind, &name, PART, sync.labels.clone(), revision.pinned_source(source.clone()))
        });
        revision
    }

    /// The revision that the owner's spec and its source give now, if the source has been fetched with that spec.
    fn latest(&mut self, sync: &Wanted, waves: &InWaves) -> Option<Revision> {
        let source = self.source_of(sync)?;
        let version = match (source.kind, text(at(&sync.spec, &CHART_VERSION))) {
            (Kind::HelmRepository, version) if is_exact(version) => Version::named(version),
            (Kind::HelmRepository, _) => {
                let chart = resolving_chart(sync, waves);
                let fetched = self.fetched(&chart);
                self.needed.entry((chart.kind, chart.names[0].clone())).or_insert(chart);
                Version::named(&fetched?.name)
            }
            _ => self.fetched(source)?,
        };
        let mut spec = waves.shared_spec(sync.kind, &sync.spec);
        // Flux would otherwise apply nothing of a commit that leaves the chart's version as it is, and call that ready.
        if (sync.kind, source.kind) == (Kind::HelmRelease, Kind::GitRepository) {
            set(&mut spec, &["chart", "spec", "reconcileStrategy"], "Revision".into());
        }
        let revision = Revision::new(source.kind, &source.spec, version, spec);
        Some(self.store(sync, waves, revision, &source.spec))
    }

    fn source_of(&self, sync: &Wanted) -> Option<&'a Wanted> {
        self.request.wanted.iter().find(|one| source_of(&sync.spec) == (one.kind.name(), &*one.names[0]))
    }

    fn fetched(&self, source: &Wanted) -> Option<Version> {
        let live = self.found.get(&(source.kind, source.names[0].clone()))?;
        // A chart's reference is left out, as each of a plugin's clusters may have a source of its own.
        let is_current = match source.kind {
            Kind::HelmChart => ["chart", "version"].iter().all(|field| live["spec"][field] == source.spec[field]),
            _ => render::is_written(&self.request.owner, source, live),
        };
        Version::fetched_by(live).filter(|_| is_current && progress::has_applied(live))
    }

    /// The revision that a sync runs before it is pinned, and the spec of the source that it came from.
    fn running(&self, wanted: &Wanted, waves: &InWaves, live: &Object) -> Option<(Revision, &'a Value)> {
        let kind = SOURCE_KINDS.into_iter().find(|kind| kind.name() == source_of(&live["spec"]).0)?;
        let named = self.found.get(&(kind, source_of(&live["spec"]).1.into()));
        // Someone may have deleted its pinned source.
        let source = named.or_else(|| self.found.get(&(kind, self.source_of(wanted)?.names[0].clone())))?;
        let (status, fetched) = (&live["status"], Version::fetched_by(source));
        let deployed = items(&status["history"]).iter().find(|one| one["status"] == "deployed").unwrap_or(&Value::Null);
        let version = match (kind, status["lastAppliedRevision"].as_str().or(deployed["ociDigest"].as_str())) {
            (Kind::HelmRepository, _) => {
                let written = at(&live["spec"], &CHART_VERSION).as_str().filter(|version| is_exact(version));
                Version::named(written.or(deployed["chartVersion"].as_str())?)
            }
            (_, Some(applied)) => fetched.filter(|one| one.name.ends_with(applied)).unwrap_or(Version::named(applied)),
            (_, None) => fetched?,
        };
        // The live spec has the API server's defaults, which would look like a change.
        let is_unedited = render::is_written(&self.request.owner, wanted, live);
        let spec = waves.shared_spec(wanted.kind, if is_unedited { &wanted.spec } else { &live["spec"] });
        Some((Revision::new(kind, &source["spec"], version, spec), &source["spec"]))
    }
}

/// Gives a sync the `spec` that applies `revision`.
pub fn pin(sync: &mut Object, revision: &Revision, spec: Value) {
    let written = digest(&spec.to_string().into());
    if sync.annotation(render::WRITTEN) != Some(&written) || !covers(&sync["spec"], &spec) {
        render::set_spec(sync, spec, written);
    }
    sync.annotate(REVISION, Some(&revision.hash));
}

/// A HelmChart that only tells which version is the newest in the sync's range.
fn resolving_chart(sync: &Wanted, waves: &InWaves) -> Wanted {
    let template = &sync.spec["chart"]["spec"];
    let or = |field: &str, default: &Value| if template[field].is_null() { default } else { &template[field] }.clone();
    let spec = json!({
        "chart": template["chart"],
        "version": or("version", &"*".into()),
        "sourceRef": template["sourceRef"],
        "interval": or("interval", &sync.spec["interval"]),
    });
    Wanted::new(
        Kind::HelmChart,
        &name::bounded(&waves.rollout, "-latest", name::LABEL),
        PART,
        sync.labels.clone(),
        spec,
    )
}

/// Whether a chart's version is one version, and not a range.
fn is_exact(version: &str) -> bool {
    let numbers = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or("");
    let is_number = |part: &str| part.parse::<u64>().is_ok();
    numbers.split('.').count() == 3 && numbers.split('.').all(is_number) && !version.contains([' ', ',', '|'])
}
