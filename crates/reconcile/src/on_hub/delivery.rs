//! Pins one cluster's Kustomization or HelmRelease to the desired revision, and reports what Flux makes of it.
//!
//! The sync and the revisions are made by its Application or Fleet, in `delivery/pinning.rs`.

use jiff::SignedDuration;
use serde_json::json;

use super::HubContext;
use crate::{
    context::{CacheResult, LEFT, Outcome, Purpose, REVISION, Write},
    delivery::{
        SOURCE_KINDS,
        pinning::{self, HAD_OBJECTS, LATEST, LATEST_VERSION, OWN_FIELDS, RECORD, RELEASED_BY},
        progress::{self, DeliveryState, inventory},
        revision::{OwnFields, Revision, source_name},
    },
};
use tidegate_api::{
    Change, Message, Note, Reason,
    object::{
        Kind, Object, Shared,
        json::{digest, items, text},
    },
    state::{ChangedFields, SourceWorkload},
};

/// Flux checks a Kustomization's health again in each interval. If that takes longer than this, something is unready.
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// The reasons of a false `Ready` condition that are about the revision. Others may be about the network.
const FAILURES: [&str; 8] = [
    "BuildFailed",
    "HealthCheckFailed",
    "InstallFailed",
    "UpgradeFailed",
    "TestFailed",
    "RollbackSucceeded",
    "RollbackFailed",
    "UninstallSucceeded",
];

/// The most changed fields that are reported.
const MAX_PATHS: usize = 8;

/// A stored revision, and the pinned source that stores it.
struct Stored {
    revision: Revision,
    source: Shared,
}

pub fn plan(ctx: &HubContext, out: &mut Outcome) -> CacheResult<()> {
    let desired = ctx.desired;
    let Some(sync) = find(ctx)? else {
        out.observed.left = desired.leave;
        let message = Message::new(
            format!("its {} has not been made or pinned yet", ctx.kind()),
            "if this lasts, see the conditions of the Application or Fleet that has this Rollout",
        );
        out.waiting(Reason::WaitingForFlux, message);
        return Ok(());
    };
    if !ctx.read_record(&sync, out) {
        return Ok(());
    }
    if desired.leave {
        return leave(ctx, &sync, out);
    }
    report_source(ctx, &sync, out)?;
    let Some(hash) = ctx.target() else { return Ok(()) };
    let Some(target) = stored(ctx, hash)? else {
        // The sync's owner pins it afresh if its revision is deleted. It is then adopted again.
        out.observed.unmanaged = !ctx.has_claimed(&sync);
        out.observed.lacks_revision = desired.primary.as_deref() == Some(hash);
        out.problem(missing(ctx, hash));
        return Ok(());
    };
    let mut wanted = pinned(ctx, &sync, Some(&target.revision));
    let is_primary = desired.primary.as_deref() == Some(hash);
    wanted.unannotate(LEFT);
    let had_objects = sync.annotation(HAD_OBJECTS).is_some() || !inventory(&sync).is_empty();
    wanted.annotate(HAD_OBJECTS, (had_objects && !is_primary).then_some("true"));
    wake_helm_release(ctx, &mut wanted);
    if !write(ctx, &sync, wanted, out) {
        return Ok(());
    }
    let is_applied = report_flux(ctx, &sync, &target, out);
    if is_primary {
        out.observed.warnings.extend(unavailable(&sync, is_applied, out.observed.failure.as_ref()));
        out.observed.warnings.extend(chart_of(ctx, &sync).and_then(|chart| lost_chart(&chart)));
    }
    out.observed.adopted = true;
    out.observed.share = desired.share;
    out.observed.routed = is_applied;
    out.observed.rolled = is_applied && is_primary;
    out.observed.healthy = is_applied;
    out.observed.images = is_primary.then(|| vec![target.revision.image()]);
    if let Some(hash) = &desired.preflight {
        out.observed.preflight = is_ready_to_release(ctx, hash, out)?.then_some(Ok(()));
    }
    Ok(())
}

/// The warning for a sync whose primary revision has failed, or which has never been ready with any revision.
fn unavailable(sync: &Object, is_applied: bool, failure: Option<&Note>) -> Option<Note> {
    let status = &sync["status"];
    let was_installed = status["lastAppliedRevision"].is_string()
        || items(&status["history"]).iter().any(|one| matches!(text(&one["status"]), "deployed" | "superseded"));
    let message = match failure {
        Some(failure) => failure.message.clone(),
        None if is_applied || was_installed => return None,
        None => format!("Flux has not finished installing {} {}", text(&sync["kind"]), sync.name()),
    };
    Some(Note::new(Reason::PrimaryUnavailable, message))
}

/// The HelmChart that Flux has made for a HelmRelease.
fn chart_of(ctx: &HubContext, release: &Object) -> Option<Shared> {
    let name = release["status"]["helmChart"].as_str()?.rsplit('/').next()?;
    ctx.get(Kind::HelmChart, name).ok().flatten()
}

/// Flux keeps one version of a chart for each HelmRelease, so a rollback fetches the earlier one again.
fn lost_chart(chart: &Object) -> Option<Note> {
    let ready = chart.condition("Ready");
    let message = format!("a rollback would fail, as Flux can't fetch the chart that has passed: {}", ready.message());
    (ready.is_false() && progress::is_current(chart)).then(|| Note::new(Reason::BaselineUnavailable, message))
}

fn find(ctx: &HubContext) -> CacheResult<Option<Shared>> {
    let mark = pinning::released_by(&ctx.rollout().name, ctx.cluster);
    let is_it = |one: &Shared| one.namespace() == ctx.namespace && one.annotation(RELEASED_BY) == Some(&mark);
    let found = ctx.reader.mentioning(ctx.kind(), &json!(mark).to_string())?;
    let Some(sync) = found.iter().filter(|one| !one.is_deleting()).find(|one| is_it(one)) else { return Ok(None) };
    // Reading it by name subscribes to changes of its status.
    ctx.get(ctx.kind(), sync.name())
}

fn stored(ctx: &HubContext, hash: &str) -> CacheResult<Option<Stored>> {
    let name = source_name(&ctx.rollout().name, hash);
    for (kind, read) in SOURCE_KINDS.map(|kind| (kind, ctx.get(kind, &name))) {
        if let Some(source) = read?.filter(|source| !source.is_deleting()) {
            return Ok(Revision::stored(kind, &source).map(|revision| Stored { revision, source }));
        }
    }
    Ok(None)
}

fn missing(ctx: &HubContext, hash: &str) -> Note {
    let name = source_name(&ctx.rollout().name, hash);
    let message = Message::new(
        format!("the Flux source {name}, which stored a revision, was deleted"),
        "restore it, or release another revision",
    );
    Note::new(Reason::RevisionMissing, message)
}

/// The sync with the desired state recorded on it, and pinned to `revision` if that is given.
fn pinned(ctx: &HubContext, sync: &Object, revision: Option<&Revision>) -> Object {
    let mut wanted = ctx.recorded_on(sync);
    let own_fields = sync.annotation(OWN_FIELDS).and_then(|text| serde_json::from_str::<OwnFields>(text).ok());
    // Without its own fields, such as `kubeConfig`, the sync would apply to the hub. Its owner restores them.
    if let Some((revision, own_fields)) = revision.zip(own_fields) {
        pinning::pin(&mut wanted, revision, revision.sync_spec(ctx.kind(), &ctx.rollout().name, &own_fields));
    }
    wanted
}

/// Asks Flux to look at a HelmRelease that waits for a chart which is ready by now. Flux notices by itself only if the
/// chart has a new version, so a rollback of values would wait for its next retry.
fn wake_helm_release(ctx: &HubContext, release: &mut Object) {
    if release.condition("Ready").reason() == "SourceNotReady"
        && let Some(chart) = chart_of(ctx, release)
        && progress::has_applied(&chart)
    {
        release.annotate("reconcile.fluxcd.io/requestedAt", Some(format!("chart generation {}", chart.generation())));
    }
}

/// Returns true if the sync needs no write.
fn write(ctx: &HubContext, sync: &Shared, wanted: Object, out: &mut Outcome) -> bool {
    let purpose = Purpose::Pin { revision: wanted.annotation(REVISION).unwrap_or("").into() };
    let changes_spec = wanted["spec"] != sync["spec"];
    out.is_done_else_queue(
        Write::ensure(ctx.kind(), Some(sync), wanted, purpose).map(|one| one.moving_traffic(changes_spec)),
    )
}

/// Gives the sync back to its owner, which unpins it. That would apply the latest revision, so if that is not the one
/// that has passed, the sync keeps its record and stays pinned.
fn leave(ctx: &HubContext, sync: &Shared, out: &mut Outcome) -> CacheResult<()> {
    let is_claimed = ctx.has_claimed(sync);
    // With no primary, the hub was restored from a backup, and has yet to read the sync's record.
    let Some(primary) = ctx.desired.primary.as_deref().filter(|_| is_claimed) else {
        out.observed.left = !is_claimed;
        return Ok(());
    };
    let mut wanted = pinned(ctx, sync, stored(ctx, primary)?.as_ref().map(|one| &one.revision));
    if sync.annotation(LATEST) == Some(primary) {
        RECORD.into_iter().for_each(|key| wanted.unannotate(key));
    } else {
        wanted.annotate(LEFT, Some(sync.time(LEFT).unwrap_or(ctx.now)));
    }
    out.observed.left = write(ctx, sync, wanted, out);
    Ok(())
}

/// Until the sync is adopted its source is what it runs, and from then on the latest revision.
fn report_source(ctx: &HubContext, sync: &Object, out: &mut Outcome) -> CacheResult<()> {
    let is_adopted = ctx.has_claimed(sync);
    let Some(source) = stored(ctx, sync.annotation(if is_adopted { LATEST } else { REVISION }).unwrap_or(""))? else {
        return Ok(());
    };
    let (revision, hash) = (&source.revision, &source.revision.hash);
    let mut report = SourceWorkload {
        revision: hash.clone(),
        images: vec![revision.image()],
        adoptable: true,
        ..SourceWorkload::default()
    };
    if let Some(baseline) = ctx.desired.baseline.as_deref().filter(|baseline| is_adopted && baseline != hash) {
        let baseline = stored(ctx, baseline)?.map(|one| one.revision);
        let changes = baseline.as_ref().map(|baseline| revision.changes_from(baseline)).unwrap_or_default();
        let is_new_version = baseline.is_none_or(|baseline| baseline.version().digest != revision.version().digest);
        report.paths = changes.iter().take(MAX_PATHS).map(|(path, _)| path.clone()).collect();
        report.parts =
            ChangedFields { spec: changes.iter().map(|one| digest(&json!(one))).collect(), metadata: Vec::new() };
        let images = if is_new_version { report.images.clone() } else { Vec::new() };
        report.change = Some(Change { revision: hash.clone(), identity: hash.clone(), images, forward_only: false });
    } else if !is_adopted && ctx.desired.baseline.is_some() {
        // The sync was made again, and what it has is no change to release.
        return Ok(());
    }
    out.observed.source = Some(report);
    out.observed.source_revision = sync.annotation(LATEST_VERSION).filter(|_| is_adopted).map(Into::into);
    Ok(())
}

/// Whether Flux has fetched the revision `hash`, and there is one to go back to.
fn is_ready_to_release(ctx: &HubContext, hash: &str, out: &mut Outcome) -> CacheResult<bool> {
    if let Some(baseline) = &ctx.desired.baseline
        && stored(ctx, baseline)?.is_none()
    {
        out.problem(missing(ctx, baseline));
        return Ok(false);
    }
    let Some(Stored { revision, source }) = stored(ctx, hash)? else { return Ok(false) };
    let fetched = progress::of(revision.source_kind, &source);
    if fetched.state >= DeliveryState::Failing {
        out.problem(fetched.note);
    }
    Ok(fetched.state == DeliveryState::Done)
}

/// Whether Flux has applied the sync's spec and finds the result healthy. Reports why not.
fn report_flux(ctx: &HubContext, sync: &Object, target: &Stored, out: &mut Outcome) -> bool {
    let (ready, name) = (sync.condition("Ready"), format!("{} {}", ctx.kind(), sync.name()));
    if sync.annotation(REVISION) != Some(&target.revision.hash) {
        out.waiting(Reason::WaitingForFlux, format!("{name} lacks the annotation {OWN_FIELDS}"));
        return false;
    }
    let is_about_target = progress::is_current(sync) && has_attempted(sync, target);
    // While Flux checks again, its last result counts, and a good one only for as long as a check should take.
    let last_result = sync["status"]["history"][0]["lastReconciledStatus"].as_str();
    let is_in_doubt = ready.is_unknown()
        && (last_result.is_some_and(|result| result != "ReconciliationSucceeded")
            || ctx.has_passed(RECHECK, ready.last_transition_time(), out));
    let is_applied = is_about_target && progress::has_applied(sync) && !is_in_doubt;
    if progress::is_suspended(sync) && (!is_applied || ctx.desired.preflight.is_some()) {
        let message = Message::new(format!("{name} is suspended"), "resume it, or cordon the cluster");
        out.problem(Note::new(Reason::DeliveryFailed, message));
    }
    // Flux prunes everything for a path that has no manifests, and calls that ready.
    if is_applied && sync.annotation(HAD_OBJECTS).is_some() && inventory(sync).is_empty() {
        let message = Message::new(
            format!("{name} has no objects in this revision"),
            "check its path, or remove the sync policy if you mean to uninstall it",
        );
        out.observed.failure = Some(Note::new(Reason::RevisionFailed, message));
        return false;
    }
    if is_applied {
        return true;
    }
    let said = match (progress::is_current(sync), ready.exists()) {
        (true, true) => format!("{name}: {}", ready.message()),
        _ => progress::of(ctx.kind(), sync).note.message,
    };
    let said = if said.is_empty() { format!("Flux has not applied {name} yet") } else { said };
    let has_failed = ready.is_false() && (FAILURES.contains(&ready.reason()) || sync.condition("Stalled").is_true());
    if is_about_target && has_failed {
        out.observed.failure = Some(Note::new(Reason::RevisionFailed, &said));
    }
    out.waiting(Reason::WaitingForFlux, said);
    false
}

/// Whether Flux's last attempt was with the target's source. Just after its spec has changed, a HelmRelease can be
/// ready with the chart that it had before.
fn has_attempted(sync: &Object, target: &Stored) -> bool {
    let (status, version) = (&sync["status"], &target.revision.version().name);
    let attempted = text(&status["lastAttemptedRevision"]);
    match (text(&sync["kind"]) == Kind::HelmRelease.name(), target.revision.source_kind) {
        (true, _) if status["lastAttemptedGeneration"] != sync.generation() => false,
        // Flux adds build metadata to the version of a chart that has `valuesFiles`.
        (true, Kind::HelmRepository) => {
            let plain = |version: &'_ str| version.trim_start_matches('v').split('+').next().map(str::to_owned);
            plain(attempted) == plain(version)
        }
        (true, Kind::OciRepository) => {
            status["lastAttemptedRevisionDigest"].as_str().is_none_or(|digest| version.ends_with(digest))
        }
        (true, _) if sync["spec"]["chart"]["spec"]["reconcileStrategy"] == "Revision" => {
            attempted.contains(&format!("+{:.12}", target.revision.version().hex()))
        }
        (true, _) => true,
        (false, _) => attempted == text(&target.source["status"]["artifact"]["revision"]),
    }
}
