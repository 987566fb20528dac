//! Decides which spec is in force, and keeps the list of Rollouts in step with it.

use std::collections::BTreeMap;

use super::{GroupObservation, Inputs};
use tidegate_api::{
    GroupStatus, GroupedRollout, Message, Note, Reason, ReleasePart, RolloutGroupSpec, RolloutStatus, State,
    object::{Object, json},
    validate::{self, Finding, Severity},
};

/// The Rollouts that `own` can't have, each with the group among `others` that has it. A group that has accepted a
/// Rollout keeps it, and otherwise the older group gets it, unless that one's spec is refused.
pub fn rivals<'a>(own: &Object, others: impl IntoIterator<Item = &'a Object>) -> BTreeMap<String, String> {
    let names = |spec: &serde_json::Value| {
        Vec::from_iter(json::items(&spec["rollouts"]).iter().map(|entry| json::text(&entry["name"]).to_owned()))
    };
    // The lowest wins.
    let rank = |group: &Object, rollout: &String| {
        let has_accepted = names(&group["status"]["accepted"]).contains(rollout);
        let created = json::text(&group["metadata"]["creationTimestamp"]).to_owned();
        let asks_for_it = names(&group["spec"]).contains(rollout) && (group.name() == own.name() || !is_refused(group));
        (has_accepted || asks_for_it).then(|| (!has_accepted, created, group.name().to_owned()))
    };
    let others = Vec::from_iter(others);
    let winner = |rollout: String| {
        let (.., name) = others.iter().copied().chain([own]).filter_map(|group| rank(group, &rollout)).min()?;
        (name != own.name()).then_some((rollout, name))
    };
    names(&own["spec"]).into_iter().filter_map(winner).collect()
}

fn is_refused(group: &Object) -> bool {
    let status = &group["status"];
    let is_refusal = |condition: &serde_json::Value| {
        condition["type"] == "Stalled" && condition["reason"] == Reason::InvalidGroup.as_str()
    };
    status["observedGeneration"] == group.generation() && json::items(&status["conditions"]).iter().any(is_refusal)
}

/// Accepts the written spec if it can. Otherwise it returns why not: `InvalidGroup`, or `EditDeferred`.
pub fn follow(observation: &GroupObservation, status: &mut GroupStatus) -> Option<Note> {
    let spec = match &observation.spec {
        Ok(spec) => spec,
        Err(unreadable) => return Some(unreadable.clone()),
    };
    let mut found = validate::group(spec);
    for (index, entry) in spec.rollouts.iter().enumerate() {
        let name = &entry.name;
        if let Some(other) = observation.rivals.get(name) {
            found.push(validate::in_other_group(index, name, other));
        } else if !observation.members.contains_key(name) {
            let problem = format!("is {name}, but there is no such Rollout in namespace {}", observation.namespace);
            let message = Message::new(problem, "create it, or correct the name");
            found.push(Finding { severity: Severity::Invalid, field: format!("spec.rollouts[{index}].name"), message });
        }
    }
    if let Some(fault) = refusal(&found).or_else(|| disagreement(observation, spec)) {
        return Some(fault);
    }
    if status.accepted.as_ref() == Some(spec) {
        return None;
    }
    let is_new = |name: &&String| status.rollout(name).is_none();
    let mut new = spec.rollouts.iter().map(|entry| &entry.name).filter(is_new);
    let busy = new.find(|name| observation.members.get(*name).is_some_and(|one| is_releasing_alone(&one.status)));
    let running = match busy {
        _ if status.is_under_way() => format!("release {}", status.release_number()),
        Some(name) => format!("the release that {name} began outside the group"),
        None => {
            status.accepted = Some(spec.clone());
            return None;
        }
    };
    Some(Note::new(Reason::EditDeferred, format!("the spec takes effect when {running} has ended")))
}

fn is_releasing_alone(status: &RolloutStatus) -> bool {
    let has_begun = status.clusters.iter().any(|one| one.canary.is_some() || one.primary != one.baseline);
    status.group.is_none() && status.open_release().is_some() && has_begun
}

/// Why the Rollouts of `spec` can't be released together.
pub fn disagreement(observation: &GroupObservation, spec: &RolloutGroupSpec) -> Option<Note> {
    refusal(&validate::group_placements(spec, |name| Some(&observation.members.get(name)?.placement)))
}

fn refusal(found: &[Finding]) -> Option<Note> {
    let finding = found.iter().find(|finding| finding.severity == Severity::Invalid)?;
    Some(Note::new(Reason::InvalidGroup, finding.to_message()))
}

/// Lists the accepted Rollouts in the status. Returns those that have gone, with their part in the open release.
pub fn list_rollouts(inputs: &Inputs, status: &mut GroupStatus) -> Vec<ReleasePart> {
    let (before, mut removed) = (std::mem::take(&mut status.rollouts), Vec::new());
    for name in inputs.spec.rollouts.iter().map(|entry| &entry.name) {
        let member = inputs.observation.members.get(name);
        let uid = member.map(|member| member.uid.clone());
        if let Some(known) = before.iter().find(|known| known.name == *name && known.uid == uid) {
            status.rollouts.push(known.clone());
            continue;
        }
        // The numbers of its releases mean nothing any more.
        for release in status.history.iter_mut().chain(&mut status.release) {
            let parts = Vec::from_iter(release.parts.extract_if(.., |part| part.rollout == *name));
            removed.extend(parts.into_iter().filter(|_| release.state == State::Open));
        }
        // A rollback that still keeps a primary needs a group to finish it.
        let ended = member.filter(|one| one.status.open_release().is_some() || !has_kept(&one.status));
        let followed_rollback = ended.and_then(|one| one.status.history.last()).map_or(0, |record| record.number);
        status.rollouts.push(GroupedRollout { name: name.clone(), uid, followed_rollback, ..Default::default() });
    }
    removed
}

fn has_kept(status: &RolloutStatus) -> bool {
    status.clusters.iter().any(|cluster| cluster.kept.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_older_group_gets_a_rollout_unless_it_is_refused_or_the_other_has_accepted_it() {
        let spec = json!({"rollouts": [{"name": "pay"}]});
        let group = |name: &str, created: &str, status: Value| {
            let metadata = json!({"name": name, "generation": 2, "creationTimestamp": created});
            Object(json!({"metadata": metadata, "spec": spec, "status": status}))
        };
        let refused = |generation: i64, accepted: Option<&Value>| {
            let stalled = json!({"type": "Stalled", "status": "True", "reason": "InvalidGroup"});
            json!({"observedGeneration": generation, "conditions": [stalled], "accepted": accepted})
        };
        let cases = [
            (json!({}), json!({}), Some("old")),
            (refused(2, None), json!({}), None),
            (refused(2, None), refused(2, None), None),
            (refused(1, None), json!({}), Some("old")),
            (refused(2, Some(&spec)), json!({}), Some("old")),
            (json!({}), json!({"accepted": spec}), None),
        ];
        for (old, new, expected) in cases {
            let (old, new) = (group("old", "2030", old), group("new", "2031", new));
            assert_eq!(rivals(&new, [&old, &new]).get("pay").map(String::as_str), expected, "{old:?} {new:?}");
        }
    }
}
