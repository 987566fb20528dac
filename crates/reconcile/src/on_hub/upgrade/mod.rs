//! Releases a Kubernetes version through a Cluster API Cluster. A revision is a version, such as `v1.34.2`.
//!
//! The user sets `spec.topology.version`, and tidegate only sets and lifts the annotations that hold the upgrade. No
//! version can be taken back, so to stop an upgrade is only to hold what has not begun.

mod health;
mod holds;
mod progress;
mod risks;

use jiff::SignedDuration;

use super::HubContext;
use crate::context::{CacheMiss, CacheResult, LEFT, OWNER, Outcome, Purpose, ReadCategory, Write};
use crate::delivery::pinning::RECORD;
use holds::Scope;
use progress::Machines;
use tidegate_api::{
    Change, FIRST_POOL_WEIGHT, Labels, Message, Note, Reason, Weight,
    object::{
        Kind, Object, Shared,
        json::{items, text},
    },
    state::SourceWorkload,
};

/// On a Cluster, from when its wave starts until it ends: since when other releases have to wait there.
const UPGRADING: &str = "tidegate.dev/upgrading-since";

/// On a Cluster, once no other release has been found running there, until its wave ends.
const CLEAR: &str = "tidegate.dev/clear-to-upgrade";

/// How long other Rollouts get to see [`UPGRADING`], and to save a wave that they had just started.
const NOTICE: SignedDuration = SignedDuration::from_secs(2);

/// The warning that keeps other releases out of a member whose Cluster is `cluster`.
pub fn upgrade_warning(cluster: &Object) -> Option<Note> {
    cluster.annotation(UPGRADING)?;
    Some(Note::new(Reason::ClusterUpgrading, format!("it is being upgraded to Kubernetes {}", asked_version(cluster))))
}

fn asked_version(cluster: &Object) -> &str {
    text(&cluster["spec"]["topology"]["version"])
}

fn image(version: &str) -> String {
    format!("kubernetes:{version}")
}

pub fn plan(ctx: &HubContext, out: &mut Outcome) -> CacheResult<()> {
    let desired = ctx.desired;
    let cluster = match find(ctx)? {
        Ok(cluster) => cluster,
        Err(problem) => {
            out.problem(problem);
            out.observed.left = true;
            out.observed.unmanaged = true;
            return Ok(());
        }
    };
    if !ctx.read_record(&cluster, out) {
        return Ok(());
    }
    let machines = Machines::read(ctx, &cluster)?;
    if desired.leave {
        leave(ctx, &cluster, &machines, out);
        return Ok(());
    }
    let can_hold = can_hold(ctx, &cluster, &machines, out);
    report_source(ctx, &cluster, &machines, can_hold, out);
    if desired.primary.is_some() && (cluster.annotation(OWNER).is_some() || can_hold) {
        manage(ctx, &cluster, &machines, can_hold, out);
    }
    Ok(())
}

fn not_held(problem: String, remedy: &str) -> Note {
    Note::new(Reason::UpgradeNotHeld, Message::new(problem, remedy))
}

fn find(ctx: &HubContext) -> CacheResult<Result<Shared, Note>> {
    let name = ctx.cluster;
    let cluster = ctx.get(Kind::CapiCluster, name)?;
    let is_ours = cluster.as_ref().is_some_and(|cluster| ctx.has_claimed(cluster));
    Ok(match cluster {
        Some(cluster) if is_ours => Ok(cluster),
        _ if ctx.reader.exists(Kind::KuratorCluster, ctx.namespace, name)? => Err(not_held(
            format!(
                "Kurator's Cluster {name} upgrades its control plane and workers together, and nothing can hold it"
            ),
            "leave it out with spec.destination.clusterSelector",
        )),
        None => Err(not_held(
            format!("there is no Cluster API Cluster {}/{name}", ctx.namespace),
            "leave the member out with spec.destination.clusterSelector",
        )),
        // Other Rollouts would not look at the Cluster, and so not wait for its upgrade.
        Some(_) if ctx.reader.exists(Kind::AttachedCluster, ctx.namespace, name)? => Err(not_held(
            format!("the member {name} is an AttachedCluster"),
            "delete that, and list the Cluster API Cluster in the Fleet",
        )),
        Some(cluster) if cluster.annotation(OWNER).is_some() && cluster.annotation(LEFT).is_none() => {
            Err(ctx.name_taken(Kind::CapiCluster, &cluster))
        }
        Some(cluster) => Ok(cluster),
    })
}

/// Whether Cluster API would obey the holds and tell how far it is. Reports why not.
fn can_hold(ctx: &HubContext, cluster: &Object, machines: &Machines, out: &mut Outcome) -> bool {
    let name = cluster.name();
    let problem = if asked_version(cluster).is_empty() {
        not_held(
            format!("Cluster {name} has no spec.topology, so nothing can hold its upgrade"),
            "give it a ClusterClass",
        )
    } else if machines.control_plane_versions().is_empty() {
        let problem = format!("Cluster {name} has no status.controlPlane.versions");
        not_held(problem, "wait until it has been created, or upgrade Cluster API to 1.14 or later")
    } else if cluster["spec"]["paused"] == true {
        not_held(format!("Cluster {name} is paused"), "unset its spec.paused")
    } else {
        return has_runtime_sdk(ctx, out);
    };
    out.problem(problem);
    false
}

/// Cluster API reads the annotation that holds an upgrade only with this feature gate, which is off by default.
fn has_runtime_sdk(ctx: &HubContext, out: &mut Outcome) -> bool {
    let labels = Labels::from([("cluster.x-k8s.io/provider".into(), "cluster-api".into())]);
    let controllers = match ctx.reader.list(Kind::Deployment, "", &labels) {
        Err(CacheMiss::Failed(error)) if error.category == ReadCategory::RequestForbidden => Ok(Vec::new()),
        listed => listed,
    };
    let Some(controllers) = out.known(controllers) else { return false };
    if controllers.is_empty() {
        let message = Message::new(
            "Cluster API's Deployment is not found, or can't be listed",
            "check that its controller has the feature gate RuntimeSDK, without which it ignores the hold",
        );
        out.observed.warnings.push(Note::new(Reason::HoldUnconfirmed, message));
        return true;
    }
    let containers = controllers.iter().flat_map(|one| items(&one.as_workload().pod_template()["spec"]["containers"]));
    let has_gate = containers.flat_map(|one| items(&one["args"])).any(|flag| text(flag).contains("RuntimeSDK=true"));
    if !has_gate {
        let problem = "Cluster API lacks the feature gate RuntimeSDK, so it would upgrade every cluster at once".into();
        out.problem(not_held(problem, "add RuntimeSDK=true to the --feature-gates of its controller"));
    }
    has_gate
}

fn report_source(ctx: &HubContext, cluster: &Object, machines: &Machines, can_hold: bool, out: &mut Outcome) {
    let (version, is_claimed) = (asked_version(cluster), cluster.annotation(OWNER).is_some());
    let is_steady = machines.behind(Scope::All, version).is_none();
    if !is_claimed && can_hold && !is_steady {
        out.waiting(Reason::Upgrading, format!("it is adopted once all its machines run {version}"));
    }
    let change = ctx.desired.baseline.as_ref().filter(|baseline| is_claimed && *baseline != version).map(|_| Change {
        revision: version.into(),
        identity: version.into(),
        images: vec![image(version)],
        forward_only: true,
    });
    out.observed.source = (!version.is_empty()).then(|| SourceWorkload {
        revision: version.into(),
        images: vec![image(version)],
        adoptable: can_hold && is_steady,
        paths: change.iter().map(|_| "spec.topology.version".into()).collect(),
        change,
        parts: Default::default(),
    });
}

/// How much of the cluster may have the version that its spec asks for.
fn allowed_scope(ctx: &HubContext, version: &str) -> Scope {
    let weight = ctx.desired.share.weight;
    match ctx.target() {
        _ if ctx.desired.primary.as_deref() == Some(version) => Scope::All,
        Some(target) if target == version && weight >= Weight::FULL => Scope::All,
        Some(target) if target == version && weight >= Weight::percent(FIRST_POOL_WEIGHT) => Scope::FirstPool,
        Some(target) if target == version => Scope::ControlPlane,
        _ => Scope::Nothing,
    }
}

fn has_begun(cluster: &Object, machines: &Machines) -> bool {
    holds::is_passed(cluster) || machines.has_any(asked_version(cluster))
}

fn manage(ctx: &HubContext, cluster: &Shared, machines: &Machines, can_hold: bool, out: &mut Outcome) {
    let (desired, version) = (ctx.desired, asked_version(cluster));
    let scope = allowed_scope(ctx, version);
    let behind = machines.behind(scope, version);
    // The canary is gone once the version is promoted, though a pool may have fallen behind since.
    let is_upgrading = scope != Scope::Nothing && (desired.canary.is_some() || (behind.is_some() && desired.hold_size));
    let has_begun = has_begun(cluster, machines);

    let mut wanted = ctx.recorded_on(cluster);
    wanted.unannotate(LEFT);
    wanted.annotate(UPGRADING, is_upgrading.then(|| cluster.time(UPGRADING).unwrap_or(ctx.now)));
    let is_clear = is_upgrading
        && (cluster.annotation(CLEAR).is_some()
            || (can_hold
                && ctx.has_passed(NOTICE, cluster.time(UPGRADING), out)
                && health::has_no_running_release(ctx, out)
                && (has_begun || health::note_unready(ctx, &mut wanted, out))));
    wanted.annotate(CLEAR, is_clear.then_some(true));
    if scope == Scope::All && behind.is_none() && !desired.hold_size {
        wanted.unannotate(health::UNREADY_BEFORE);
    }
    let lifted = if is_upgrading && !is_clear { Scope::Nothing } else { scope };
    holds::set(&mut wanted, lifted, has_begun);
    if !out.is_done_else_queue(write(cluster, wanted, lifted)) {
        return;
    }

    let is_healthy = match &behind {
        Some(behind) => {
            out.waiting(Reason::Upgrading, format!("{behind}{}", progress::what_cluster_api_says(cluster)));
            false
        }
        None if scope != Scope::Nothing && desired.hold_size => health::check(ctx, cluster, machines, out),
        None => true,
    };
    // A canary that is no longer the version in the spec is about to be superseded.
    let is_wanted = desired.canary.as_deref().is_none_or(|canary| canary == version);
    out.observed.adopted = true;
    out.observed.share = if lifted != Scope::Nothing { desired.share } else { Default::default() };
    out.observed.routed = is_healthy && is_wanted && lifted == scope;
    out.observed.rolled = behind.is_none();
    out.observed.healthy = is_healthy;
    out.observed.images = Some(machines.versions().into_iter().map(image).collect());
    if scope == Scope::Nothing && has_begun && desired.canary.is_none() {
        let message = Message::new(
            format!("some or all of its machines run {version}, which has not passed, and they can't go back"),
            format!("once the cause is fixed, run {}", ctx.rollout().command("retry")),
        );
        out.observed.warnings.push(Note::new(Reason::UpgradeHalted, message));
    }
    let is_pending = scope == Scope::Nothing && desired.rejected.as_deref() != Some(version);
    let has_looked = is_pending && risks::report(ctx, version, out);
    out.observed.preflight = (desired.preflight.is_some() && has_looked && can_hold).then_some(Ok(()));
}

fn write(cluster: &Shared, wanted: Object, scope: Scope) -> Option<Write> {
    let purpose = if scope == Scope::Nothing { Purpose::HoldUpgrade } else { Purpose::LiftHold };
    Write::ensure(Kind::CapiCluster, Some(cluster), wanted, purpose)
}

/// Removes the holds, unless that would start or continue an upgrade that has not passed.
fn leave(ctx: &HubContext, cluster: &Shared, machines: &Machines, out: &mut Outcome) {
    let is_claimed = ctx.has_claimed(cluster) && !cluster.is_deleting();
    // With no primary, the hub was restored from a backup, and has yet to read the Cluster's record.
    let Some(primary) = ctx.desired.primary.as_deref().filter(|_| is_claimed) else {
        out.observed.left = !is_claimed;
        return;
    };
    let version = asked_version(cluster);
    let has_passed = primary == version || machines.behind(Scope::All, version).is_none();
    let mut wanted = ctx.recorded_on(cluster);
    wanted.unannotate(UPGRADING);
    wanted.unannotate(CLEAR);
    if has_passed {
        holds::set(&mut wanted, Scope::All, false);
        RECORD.into_iter().chain([health::UNREADY_BEFORE]).for_each(|key| wanted.unannotate(key));
    } else {
        holds::set(&mut wanted, Scope::Nothing, has_begun(cluster, machines));
        wanted.annotate(LEFT, Some(cluster.time(LEFT).unwrap_or(ctx.now)));
        let message = Message::new(
            format!("the upgrade to {version} has not passed, so it stays held"),
            format!("create the Rollout again, or edit the Cluster and remove {}", holds::NAMES),
        );
        out.observed.warnings.push(Note::new(Reason::PrimaryKept, message));
    }
    out.observed.left = out.is_done_else_queue(write(cluster, wanted, Scope::Nothing));
}
