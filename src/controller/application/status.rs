//! Computes an Application's status from those of its Rollouts and its Flux objects.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::delivery::{Delivery, SOURCE_KEYS};
use tidegate_api::{
    ApplicationStatus, CanaryStatus, ClusterRollout, ClusterState, ClusterStatus, HUB, Note, Opaque, Phase, Reason,
    RolloutStatus, SyncStatus, conditions,
    object::{Kind, Object},
};
use tidegate_reconcile::delivery::{
    progress::{self, DeliveryState},
    sync_names,
};

/// The approximate byte budget for all copies of Flux's statuses. A copy that exceeds its share keeps only the main
/// fields.
const STATUS_BUDGET: usize = 512 << 10;

/// One of the Application's Rollouts.
pub struct Part {
    pub name: String,
    /// Why the Rollout can't be updated to match its `rollout` block.
    pub fault: Option<Note>,
    /// The workload's name, unless the Rollout is for a delivery.
    pub workload: Option<String>,
    /// The kind of each member's object.
    pub kinds: BTreeMap<String, Kind>,
    pub generation: i64,
    pub status: RolloutStatus,
}

impl Part {
    fn named(&self, note: Note) -> Note {
        Note::new(note.reason.clone(), format!("Rollout {}: {}", self.name, note.message))
    }

    /// The note of the condition `kind`, if it is current and has this status.
    fn condition(&self, kind: &str, holds: bool) -> Option<Note> {
        let condition = self.status.condition(kind).filter(|one| one.observed_generation == self.generation)?;
        (condition.holds() == holds).then(|| self.named(condition.note()))
    }
}

pub fn of(
    application: &Object,
    before: &ApplicationStatus,
    parts: &[Part],
    delivery: &Delivery,
    blocker: Option<Note>,
    not_acted_on: Option<Note>,
    now: Timestamp,
) -> ApplicationStatus {
    // Without Flux, someone else delivers what the rollouts release.
    let flux = delivery.progress.as_ref().filter(|flux| flux.state != DeliveryState::Unserved || parts.is_empty());
    let flux_at = |least: DeliveryState| flux.filter(|flux| flux.state >= least).map(|flux| flux.note.clone());
    let stalled = blocker
        .or_else(|| flux_at(DeliveryState::Stalled))
        .or_else(|| parts.iter().find_map(|part| Some(part.named(part.fault.clone()?))))
        .or_else(|| parts.iter().find_map(|part| part.condition("Stalled", true)));
    let unready =
        parts.iter().filter(|part| part.condition("Ready", true).is_none()).max_by_key(|part| part.status.phase);
    let unready = unready.map(|part| {
        part.condition("Ready", false)
            .unwrap_or_else(|| part.named(Note::new(Reason::Progressing, "not looked at yet")))
    });
    let unready = flux_at(DeliveryState::Failing).or(unready).or_else(|| flux_at(DeliveryState::Waiting));
    let ready = stalled.is_none() && unready.is_none();
    let headline = stalled.clone().or(unready).or_else(|| parts.first()?.condition("Ready", true));
    let headline =
        headline.or_else(|| flux_at(DeliveryState::Done)).unwrap_or(Note::new(Reason::Ready, "it has no rollout"));

    let mut wanted = vec![
        ("Ready", ready, headline.clone()),
        ("Reconciling", !ready && stalled.is_none(), headline.clone()),
        ("Stalled", stalled.is_some(), stalled.unwrap_or(Note::new(headline.reason.clone(), ""))),
    ];
    if let Some(flux) = &delivery.progress {
        wanted.push(("Delivered", flux.state == DeliveryState::Done, flux.note.clone()));
    }
    wanted.extend(not_acted_on.map(|note| ("NotActedOn", true, note)));
    wanted.extend(delivery.warnings.iter().map(|note| (note.reason.as_str(), true, note.clone())));
    for part in parts {
        for condition in &part.status.conditions {
            if wanted.iter().all(|(kind, ..)| *kind != condition.kind) {
                wanted.push((&condition.kind, true, part.named(condition.note())));
            }
        }
    }
    let (source_status, sync_status) = details(before, parts, delivery);
    let delivering = flux.map(|_| if ready { Phase::Ready } else { Phase::Progressing });
    ApplicationStatus {
        observed_generation: Some(application.generation()),
        phase: parts.iter().map(|part| part.status.phase).max().or(delivering),
        conditions: conditions(&before.conditions, wanted, application.generation(), now),
        source_status,
        sync_status,
    }
}

/// Whether two statuses differ only in how far a running release has come: its message, and each cluster's rounds.
pub fn differ_only_in_progress(one: &ApplicationStatus, other: &ApplicationStatus) -> bool {
    let without_progress = |status: &ApplicationStatus| {
        let mut status = status.clone();
        let headlines = status.conditions.iter_mut().filter(|one| matches!(&*one.kind, "Ready" | "Reconciling"));
        headlines.for_each(|condition| condition.message.clear());
        let clusters = status.sync_status.iter_mut().filter_map(|one| one.rollout_status.as_mut());
        for canary in clusters.filter_map(|one| one.rollout_status_in_cluster.as_mut()) {
            canary.iterations = 0;
        }
        status
    };
    matches!(one.phase, Some(Phase::Progressing | Phase::Initializing))
        && without_progress(one) == without_progress(other)
}

/// The status of the source, and of each policy in each cluster.
fn details(before: &ApplicationStatus, parts: &[Part], delivery: &Delivery) -> (Option<Opaque>, Vec<SyncStatus>) {
    let mut rollouts = BTreeMap::new();
    // A delivery's own Rollout has no Canary to stand for.
    let with_pods = parts.iter().filter(|part| part.workload.is_some());
    for (part, cluster) in with_pods.flat_map(|part| part.status.clusters.iter().map(move |one| (part, one))) {
        rollouts.insert((&*part.name, &*cluster.name), sync_status(part, cluster));
    }
    let earlier = BTreeMap::from_iter(before.sync_status.iter().map(|one| (one.name.as_deref(), one)));
    let (mut source, mut entries, room) = (None, Vec::new(), STATUS_BUDGET / delivery.items.len().max(1));
    let items = delivery.items.iter().filter(|item| !item.is_for_pinning());
    for (item, live) in items.filter_map(|item| Some((item, item.live.as_ref()?))) {
        if let Some((_, key)) = SOURCE_KEYS.iter().find(|(kind, _)| *kind == item.kind) {
            let old = before.source_status.as_ref().and_then(|all| all.0.get(*key)?.as_object().cloned()).map(Opaque);
            let copy = progress::copy(item.kind, live, old.as_ref(), room);
            source.get_or_insert_with(Opaque::default).0.insert(key.to_string(), copy.0.into());
            continue;
        }
        let rollout = rollouts.remove(&(&*item.part, item.cluster.as_deref().unwrap_or("")));
        let mut entry = SyncStatus { name: Some(item.name.clone()), ..rollout.unwrap_or_default() };
        let old = earlier.get(&Some(&*item.name));
        let (slot, old) = match item.kind {
            Kind::Kustomization => {
                (&mut entry.kustomization_status, old.and_then(|old| old.kustomization_status.as_ref()))
            }
            _ => (&mut entry.helm_release_status, old.and_then(|old| old.helm_release_status.as_ref())),
        };
        *slot = Some(progress::copy(item.kind, live, old, room));
        entries.push(entry);
    }
    // The remaining entries stay in wave order.
    let order = parts.iter().flat_map(|part| part.status.clusters.iter().map(|one| (&*part.name, &*one.name)));
    entries.extend(order.filter_map(|key| rollouts.remove(&key)));
    if !delivery.unknown {
        return (source, entries);
    }
    for old in
        before.sync_status.iter().filter(|old| old.kustomization_status.is_some() || old.helm_release_status.is_some())
    {
        match entries.iter_mut().find(|entry| entry.name == old.name) {
            Some(entry) => *entry = SyncStatus { rollout_status: entry.rollout_status.take(), ..old.clone() },
            None => entries.push(SyncStatus { rollout_status: None, ..old.clone() }),
        }
    }
    (before.source_status.clone(), entries)
}

fn sync_status(part: &Part, cluster: &ClusterStatus) -> SyncStatus {
    let phase = match (cluster.state, part.status.phase) {
        (ClusterState::Adopting, _) => "Initializing",
        (ClusterState::Leaving, _) => "Terminating",
        (ClusterState::Waiting, _) => "Waiting",
        (ClusterState::Canary, _) => "Progressing",
        (ClusterState::Promoting, _) if cluster.canary.is_some() => "Promoting",
        (ClusterState::Promoting, _) => "Finalising",
        (ClusterState::Promoted, _) => "Succeeded",
        (_, Phase::RollingBack | Phase::RolledBack) => "Failed",
        _ if cluster.past.is_empty() => "Initialized",
        _ => "Succeeded",
    };
    let kind = part.kinds.get(&cluster.name).copied().unwrap_or(Kind::AttachedCluster);
    let [name, _] = sync_names(&part.name, (cluster.name != HUB).then_some((kind, &*cluster.name)));
    let status = CanaryStatus {
        phase: phase.into(),
        canary_weight: cluster.weight.of(100),
        failed_checks: cluster.failed_checks,
        iterations: cluster.iterations,
        last_applied_spec: cluster.template.as_ref().map(|seen| seen.revision.clone()),
        last_promoted_spec: cluster.primary.clone(),
        ..CanaryStatus::default()
    };
    SyncStatus {
        name: Some(name),
        rollout_status: Some(ClusterRollout {
            cluster_name: Some(cluster.name.clone()),
            rollout_name_in_cluster: part.workload.clone(),
            rollout_status_in_cluster: Some(status),
        }),
        ..SyncStatus::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_running_releases_message_and_rounds_can_wait() {
        let status = |phase: &str, edit: &dyn Fn(&mut Value)| {
            let ready = json!({
                "type": "Ready", "status": "False", "reason": "Progressing", "message": "next step in 9 s",
                "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            let canary = json!({"phase": "Progressing", "canaryWeight": 10, "failedChecks": 0, "iterations": 1});
            let entry = json!({"rolloutStatus": {"rolloutStatusInCluster": canary}});
            let mut status =
                json!({"observedGeneration": 1, "phase": phase, "conditions": [ready], "syncStatus": [entry]});
            edit(&mut status);
            serde_json::from_value::<ApplicationStatus>(status).unwrap()
        };
        let canary = "/syncStatus/0/rolloutStatus/rolloutStatusInCluster";
        let cases = [
            ("Progressing", "/conditions/0/message".to_owned(), json!("next step in 8 s"), true),
            ("Progressing", format!("{canary}/iterations"), json!(2), true),
            ("Progressing", format!("{canary}/canaryWeight"), json!(0), false),
            ("Progressing", format!("{canary}/failedChecks"), json!(1), false),
            ("Progressing", "/conditions/0/reason".to_owned(), json!("NoData"), false),
            ("Progressing", "/phase".to_owned(), json!("RollingBack"), false),
            ("Progressing", "/observedGeneration".to_owned(), json!(2), false),
            ("RollingBack", "/conditions/0/message".to_owned(), json!("eu-1 is left"), false),
        ];
        for (phase, pointer, value, can_wait) in cases {
            let after = status(phase, &|status| *status.pointer_mut(&pointer).unwrap() = value.clone());
            assert_eq!(differ_only_in_progress(&status(phase, &|_| ()), &after), can_wait, "{phase} {pointer}");
        }
    }
}
