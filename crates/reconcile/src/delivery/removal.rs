//! Decides when a Flux object that is no longer wanted may be deleted, and whether Flux prunes what it applied.
//!
//! Flux prunes as soon as a sync is deleted, whatever finalizers it has, and prunes nothing if the sync is suspended.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Item, PART, Plan, Request, SOURCE_KINDS, SYNC_KINDS, Wanted, cluster_of,
    confirmation::{Decision, MARK, Removal},
    progress::{self, DeliveryState, Progress, inventory},
    render::{SUSPENDED, WRITTEN},
};
use crate::context::{Purpose, Write};
use tidegate_api::{
    ListedCluster, Note, Reason, StoredStatus,
    object::{
        Kind, Object, Shared,
        json::{items, text},
    },
};

/// Conditions elsewhere on the hub that delay removals or prevent pruning.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    /// Set if the wanted objects can't be determined reliably. Nothing is removed then.
    pub blocker: Option<Note>,
    /// Clusters that may or may not be selected, and why that is not known.
    pub unknown: BTreeMap<String, Note>,
    /// Clusters from which nothing may be removed yet, and what that waits for.
    pub held: BTreeMap<String, String>,
    /// The pairs of a sync policy and a cluster in which that policy's rollout continues.
    pub rolling: BTreeSet<(String, String)>,
}

impl Guards {
    /// Holds every removal in the clusters that `rollout` still has and is leaving. Call it once `rolling` is complete.
    /// `until` ends the sentence that says what the Rollout has yet to do.
    pub fn wait_for(&mut self, rollout: &Object, until: &str) {
        for ListedCluster { name: cluster, .. } in StoredStatus(rollout).clusters() {
            if !self.rolling.contains(&(rollout.name().into(), cluster.clone())) {
                self.held.entry(cluster).or_insert(format!("Rollout {} {until}", rollout.name()));
            }
        }
    }
}

/// Cluster UIDs, by cluster name.
type Uids<'a> = BTreeMap<&'a str, String>;

enum Disposal {
    /// Keep the object until the described event.
    Keep(String),
    /// Delete the object without pruning what it applied, for the given reason.
    Orphan(String),
    Prune,
    /// Delete and prune the object after the described event.
    PruneAfter(String),
}

pub fn plan(request: &Request, mut unwanted: Vec<(Kind, Shared)>, inherited: &[(Kind, Shared)], plan: &mut Plan) {
    let owner = &request.owner;
    if owner.object.is_deleting() {
        // The garbage collector removes a sync's owner reference both for `--cascade=orphan`, where the sync should
        // stay, and for `--cascade=foreground`. Only in the second case does it delete the source.
        let has_source = unwanted.iter().any(|(kind, live)| SOURCE_KINDS.contains(kind) && !live.is_deleting());
        unwanted.retain(|(_, live)| owner.is_parent_of(live) || (owner.anchor.is_some() && !has_source));
    }
    // A source only waits for its syncs, so the status shows what they are waiting for first.
    unwanted.sort_by_key(|(kind, _)| !SYNC_KINDS.contains(kind));
    let placed = plan.items.iter().filter_map(|item| item.live.clone());
    let all: Vec<Shared> = placed.chain(unwanted.iter().chain(inherited).map(|(_, live)| live.clone())).collect();
    let clusters = all.iter().filter_map(|live| cluster_of(live));
    let clusters = clusters.chain(request.wanted.iter().filter_map(|one| one.cluster.as_deref()));
    let uids = match unwanted.is_empty() {
        true => Uids::new(),
        false => clusters.filter_map(|name| Some((name, (request.cluster_uid)(name)?))).collect(),
    };
    let disposal_of = |(kind, live): &(Kind, Shared)| match &request.guards.blocker {
        _ if live.is_deleting() => Disposal::Keep(format!(
            "Flux has removed what it applied; if this lasts, read Flux's log, and if the cluster or its kubeconfig \
             has gone, set spec.suspend on the {kind}"
        )),
        Some(blocker) => Disposal::Keep(format!("this is fixed: {}", blocker.message)),
        None if !SYNC_KINDS.contains(kind) => {
            // A sync that Kurator left behind is deleted only together with its owner.
            let counts = |sync: &&Shared| owner.has(sync) || !owner.object.is_deleting();
            match all.iter().filter(counts).find(|sync| source_of(&sync["spec"]) == (kind.name(), live.name())) {
                Some(sync) => Disposal::Keep(format!("{} no longer needs it", sync.name())),
                None => Disposal::Prune,
            }
        }
        None => guarded(&request.guards, live, disposal(request, *kind, live, &unwanted, &plan.items, &uids)),
    };
    let disposals = Vec::from_iter(unwanted.iter().map(disposal_of));

    // Syncs that are waiting for something else count too. Otherwise clusters whose hand-backs end at different times
    // would be uninstalled one by one, without confirmation.
    let due = unwanted.iter().zip(&disposals).filter(|((kind, live), disposal)| {
        matches!(disposal, Disposal::Prune | Disposal::PruneAfter(_))
            && uninstalls(*kind, live)
            && !owner.object.is_deleting()
    });
    let moves = std::mem::take(&mut plan.moves).into_iter();
    let moves = Vec::from_iter(moves.filter_map(|(at, write)| Some((at, write, plan.items[at].live.clone()?))));
    let due = Vec::from_iter(due.map(|((_, live), _)| &**live).chain(moves.iter().map(|(_, _, live)| &**live)));
    let deleted = Vec::from_iter(unwanted.iter().map(|(_, live)| &**live).filter(|live| live.is_deleting()));
    let removal = Removal::new(request, &due, &deleted);

    for (at, write, live) in &moves {
        match wait_for_removal(&removal, write.kind, live, plan) {
            Some(progress) => plan.items[*at].progress = progress,
            None => plan.writes.push(write.clone()),
        }
    }
    for ((kind, live), disposal) in unwanted.iter().zip(disposals) {
        let (kind, name) = (*kind, format!("{kind} {}", live.name()));
        let removing = |message: String| Progress::new(DeliveryState::Waiting, Reason::Removing, message);
        let progress = match (disposal, wait_for_removal(&removal, kind, live, plan)) {
            (Disposal::Keep(until) | Disposal::PruneAfter(until), _) => {
                removing(format!("{name} is no longer wanted, and stays until {until}"))
            }
            (Disposal::Prune, Some(progress)) => progress,
            (Disposal::Orphan(why), _) if !progress::is_suspended(live) => {
                let mut suspended = Object::clone(live);
                suspended.set(&["spec", "suspend"], true);
                suspended.annotate(SUSPENDED, Some(true));
                suspended.unannotate(WRITTEN);
                // Its Rollout would otherwise resume it.
                super::pinning::forget(&mut suspended);
                plan.writes.extend(Write::ensure(kind, Some(live), suspended, Purpose::Suspend));
                plan.not_pruned
                    .push(Note::new(Reason::NotPruned, format!("{name} goes and what it applied stays, as {why}")));
                removing(format!("{name} is being deleted"))
            }
            (Disposal::Orphan(_) | Disposal::Prune, _) => {
                plan.writes.extend(Write::delete(kind, live));
                removing(format!("{name} is being deleted"))
            }
        };
        plan.items.push(Item {
            kind,
            name: live.name().into(),
            part: live.annotation(PART).unwrap_or("").into(),
            cluster: cluster_of(live).map(str::to_owned),
            live: Some(live.clone()),
            progress,
        });
    }
}

/// Saves the sync's mark, and returns what its removal is waiting for, if anything.
fn wait_for_removal(removal: &Removal, kind: Kind, live: &Shared, plan: &mut Plan) -> Option<Progress> {
    let mark = removal.mark(live)?;
    let mut marked = Object::clone(live);
    marked.annotate(MARK, Some(mark));
    plan.writes.extend(Write::ensure(kind, Some(live), marked, Purpose::RecordRemoval));
    let when = match removal.decide(mark) {
        Decision::Ask(note) => return Some(Progress { state: DeliveryState::Stalled, note }),
        Decision::WaitUntil(due) => {
            plan.wake = Some(plan.wake.map_or(due, |other| other.min(due)));
            format!("at {due:.0}, unless more clusters follow")
        }
        Decision::Proceed if removal.is_saved() => return None,
        Decision::Proceed => "once that is recorded".into(),
    };
    Some(Progress::new(
        DeliveryState::Waiting,
        Reason::Removing,
        format!("what {kind} {} applied is removed {when}", live.name()),
    ))
}

/// Whether giving `live` this spec makes Flux delete all that it has installed, and install it again under other names.
pub(super) fn is_moved(kind: Kind, live: &Object, spec: &Value) -> bool {
    let place = |spec: &Value| -> Vec<String> {
        let or = |field: &str, default: &str| match text(&spec[field]) {
            "" => default.to_owned(),
            given => given.to_owned(),
        };
        if kind == Kind::Kustomization {
            return ["targetNamespace", "namePrefix", "nameSuffix"].map(|field| or(field, "")).into();
        }
        let release = format!("{}-{}", or("targetNamespace", ""), live.name());
        let namespaces = ["targetNamespace", "storageNamespace"].map(|field| or(field, live.namespace()));
        [or("releaseName", release.trim_start_matches('-'))].into_iter().chain(namespaces).collect()
    };
    // In a Git source the chart is a path. Only the last segment is compared, as it usually stays the same when the
    // directory is moved.
    let chart = |spec: &Value| {
        text(&spec["chart"]["spec"]["chart"]).trim_end_matches('/').rsplit('/').next().map(str::to_owned)
    };
    let is_other_chart = chart(spec) != chart(&live["spec"]);
    let prunes = if kind == Kind::Kustomization { spec["prune"] == true } else { kind == Kind::HelmRelease };
    let has_installed = !inventory(live).is_empty() || !items(&live["status"]["history"]).is_empty();
    prunes && has_installed && (place(spec) != place(&live["spec"]) || is_other_chart)
}

/// Whether Flux deletes what `live` applied when `live` is deleted.
fn uninstalls(kind: Kind, live: &Object) -> bool {
    let prunes = match (kind, text(&live["spec"]["deletionPolicy"])) {
        (Kind::Kustomization, "" | "MirrorPrune") => live["spec"]["prune"] == true,
        (Kind::Kustomization, policy) => policy != "Orphan",
        _ => kind == Kind::HelmRelease,
    };
    prunes && !progress::is_suspended(live)
}

/// Returns `disposal`, or delays it if the sync's cluster has to wait.
fn guarded(guards: &Guards, live: &Object, disposal: Disposal) -> Disposal {
    let cluster = cluster_of(live).unwrap_or("");
    if let Some(why) = guards.unknown.get(cluster) {
        return Disposal::Keep(format!("this is fixed: {}", why.message));
    }
    match (guards.held.get(cluster), disposal) {
        (None, disposal) => disposal,
        (Some(until), Disposal::Prune | Disposal::PruneAfter(_)) => Disposal::PruneAfter(until.clone()),
        (Some(until), Disposal::Keep(_) | Disposal::Orphan(_)) => Disposal::Keep(until.clone()),
    }
}

fn disposal(
    request: &Request,
    kind: Kind,
    live: &Object,
    unwanted: &[(Kind, Shared)],
    placed: &[Item],
    uids: &Uids,
) -> Disposal {
    let (part, cluster) = (live.annotation(PART).unwrap_or(""), cluster_of(live).unwrap_or(""));
    if request.guards.rolling.contains(&(part.into(), cluster.into())) {
        return Disposal::Orphan("the policy's rollout goes on".into());
    }
    let is_application = request.owner.object["kind"] == Kind::Application.name();
    if is_application && request.wanted.is_empty() && !request.owner.object.is_deleting() {
        return Disposal::Orphan("the Application stays and no longer has a source".into());
    }
    // Dependents are removed first, since for example Kyverno's policies can't be uninstalled after Kyverno. A
    // dependency cycle would wait forever, so only a sync with no dependencies of its own waits.
    let needs =
        |one: &Object, other: &Object| items(&one["spec"]["dependsOn"]).iter().any(|on| on["name"] == other.name());
    let dependent =
        unwanted.iter().find(|(own, other)| *own == kind && needs(other, live) && live["spec"]["dependsOn"].is_null());
    if let Some((_, other)) = dependent {
        return Disposal::PruneAfter(format!("{}, which depends on it, has gone", other.name()));
    }

    // A policy that was renamed, moved or split has successors in the same cluster, which take its objects over.
    let wanted = request.wanted.iter().zip(placed);
    // Every policy has successors when a cluster's object is renamed, or when the cluster has a second name.
    let is_here = |name: &str| name == cluster || uids.get(name).is_some_and(|uid| uids.get(cluster) == Some(uid));
    let is_there = |one: &Wanted| {
        one.cluster.as_deref().is_some_and(is_here) || one.spec["kubeConfig"] == live["spec"]["kubeConfig"]
    };
    let successors = wanted.filter(|(one, _)| is_there(one) && !SOURCE_KINDS.contains(&one.kind));
    // Before Flux 2.8, a HelmRelease doesn't list what it has installed.
    let is_unlisted = inventory(live).is_empty() && !items(&live["status"]["history"]).is_empty();
    let mut pending = None;
    for (wanted, item) in successors {
        let shares = item.live.as_ref().is_some_and(|theirs| !inventory(theirs).is_disjoint(&inventory(live)));
        if shares || (wanted.kind == kind && is_same_delivery(kind, &wanted.spec, &live["spec"])) {
            return Disposal::Orphan(format!("{} {} delivers it too", item.kind, item.name));
        }
        if is_application && is_unlisted && kind == Kind::HelmRelease {
            return Disposal::Orphan(format!("Flux doesn't say whether {} {} delivers it too", item.kind, item.name));
        }
        pending = pending.or(Some(item).filter(|item| item.progress.state != DeliveryState::Done));
    }
    match pending.filter(|_| is_application && (is_unlisted || !inventory(live).is_empty())) {
        Some(item) => {
            Disposal::PruneAfter(format!("{} {}, which may take its objects over, is ready", item.kind, item.name))
        }
        None => Disposal::Prune,
    }
}

/// Whether two specs put the same objects in the same place.
pub(super) fn is_same_delivery(kind: Kind, one: &Value, other: &Value) -> bool {
    let same = |fields: &[&str]| fields.iter().all(|field| text(&one[field]) == text(&other[field]));
    let path = |spec: &'_ Value| text(&spec["path"]).trim_start_matches("./").trim_matches('/').to_owned();
    match kind {
        Kind::Kustomization => path(one) == path(other) && same(&["targetNamespace", "namePrefix", "nameSuffix"]),
        _ => !text(&one["releaseName"]).is_empty() && same(&["releaseName", "targetNamespace"]),
    }
}

/// The other policy that now delivers what `live` does, if `wanted` would change `live` to deliver something else. This
/// happens when a policy is inserted before unnamed ones, and Flux would then prune objects that are still wanted.
pub(super) fn successor_policy<'a>(all: &'a [Wanted], wanted: &Wanted, live: &Object) -> Option<&'a str> {
    let is_alike = |one: &Wanted| {
        let chart = |spec: &Value| [&spec["chart"]["spec"]["chart"], &spec["targetNamespace"]].map(Value::clone);
        let is_same_chart = one.kind == Kind::HelmRelease && chart(&one.spec) == chart(&live["spec"]);
        is_same_chart || is_same_delivery(one.kind, &one.spec, &live["spec"])
    };
    if !SYNC_KINDS.contains(&wanted.kind) || is_alike(wanted) {
        return None;
    }
    let mut beside = all.iter().filter(|one| one.kind == wanted.kind && one.cluster == wanted.cluster);
    beside.find(|one| is_alike(one)).map(|one| &*one.part)
}

/// The kind and name of the source in a sync's spec.
pub(super) fn source_of(spec: &Value) -> (&str, &str) {
    let places = [&spec["sourceRef"], &spec["chartRef"], &spec["chart"]["spec"]["sourceRef"]];
    let reference = places.into_iter().find(|one| one.is_object()).unwrap_or(&Value::Null);
    (text(&reference["kind"]), text(&reference["name"]))
}
