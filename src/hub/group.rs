//! A RolloutGroup with its Rollouts, as the command line reads them. A command for a group is stored on its Rollouts.

use anyhow::{Result, anyhow, bail};
use futures::future::try_join_all;
use serde_json::Value;

use super::{
    Failure, Hub, command, liveness,
    snapshot::{Snapshot, UNSEEN, read_status},
};
use tidegate_api::{
    Command, GROUP_PREFIX, GroupRelease, GroupStatus, Override, Rollout, RolloutGroup, RolloutName, State, Verb,
    object::json::text,
};

pub struct GroupSnapshot {
    pub object: Value,
    pub status: GroupStatus,
    /// Those of the accepted Rollouts that exist, in the group's order.
    pub rollouts: Vec<Snapshot>,
}

impl GroupSnapshot {
    /// The group alone.
    pub fn read(mut object: Value) -> Result<GroupSnapshot> {
        let status = read_status("RolloutGroup", &mut object)?;
        let status = status.unwrap_or_else(|| GroupStatus { message: UNSEEN.into(), ..GroupStatus::default() });
        Ok(GroupSnapshot { object, status, rollouts: Vec::new() })
    }

    pub async fn fetch(hub: &Hub, name: &str) -> Result<GroupSnapshot> {
        let mut group = GroupSnapshot::read(hub.get::<RolloutGroup>(name).await?)?;
        let read = async |name: &str| match hub.get::<Rollout>(name).await {
            Err(Failure::Absent(_)) => Ok(None),
            answer => Snapshot::read(answer?).map(Some),
        };
        let rollouts = try_join_all(group.status.rollouts.iter().map(|rollout| read(&rollout.name))).await?;
        group.rollouts = rollouts.into_iter().flatten().collect();
        Ok(group)
    }

    /// Finds out whether a controller acts on the Rollouts.
    pub async fn checked(mut self, hub: &Hub) -> GroupSnapshot {
        liveness::check(hub, &mut self.rollouts).await;
        self
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    /// The name that commands take.
    pub fn id(&self) -> RolloutName {
        let namespace = text(&self.object["metadata"]["namespace"]).into();
        RolloutName { namespace, name: format!("{GROUP_PREFIX}{}", self.name()) }
    }

    pub fn no_controller(&self) -> Option<&String> {
        self.rollouts.iter().find_map(|rollout| rollout.no_controller.as_ref())
    }

    /// The Rollouts to store a command on, each with its own form of `details`.
    pub fn targets(&self, verb: Verb, details: &Command) -> Result<Vec<(Snapshot, Command)>> {
        let found = if verb == Verb::Undo { self.undo_targets(details) } else { self.other_targets(verb, details) };
        found.map_err(|why| anyhow!("{} is refused for {}: {why}", verb.name(), self.id().name))
    }

    fn other_targets(&self, verb: Verb, details: &Command) -> Result<Vec<(Snapshot, Command)>> {
        let own = |rollout: &Snapshot| {
            let mut command = command::pin_to_release(verb, details.clone(), &rollout.status);
            command.clusters.retain(|name| rollout.status.cluster(name).is_some());
            (rollout.clone(), command)
        };
        let mut all = Vec::from_iter(self.rollouts.iter().map(own));
        all.retain(|(rollout, command)| {
            command.refusal(verb, &rollout.status, &rollout.id()).is_none()
                || (verb == Verb::Abort && command::is_about_to_open(rollout))
        });
        // `promote` clears one kind of hold at a time, and passes a step only if nothing is held.
        if verb == Verb::Promote && !details.full && !details.override_freeze {
            let holds = all.iter().filter_map(|(_, command)| command.hold.clone());
            let holds = holds.filter(|hold| hold.hold_kind().overridden_by() == Override::Promote);
            let shown = self.status.release.as_ref().and_then(|release| release.hold.as_ref()).map(|hold| &hold.reason);
            let first = shown.cloned().or(holds.min_by_key(|hold| !hold.hold_kind().pauses()));
            all.retain(|(_, command)| command.hold == first);
        }
        if all.is_empty() {
            bail!("it applies to none of its Rollouts now; {}", self.status.message);
        }
        Ok(all)
    }

    /// The releases that `undo` can take back, oldest first.
    pub fn undoable(&self) -> Vec<&GroupRelease> {
        let runs = |release: &&GroupRelease| self.rollouts.iter().any(|one| first_running(one, &[release]).is_some());
        let ended = self.status.releases().filter(|one| matches!(one.state, State::Succeeded | State::RolledBack));
        ended.filter(runs).collect()
    }

    fn undo_targets(&self, details: &Command) -> Result<Vec<(Snapshot, Command)>> {
        let latest = self.status.release_number();
        if self.status.release.as_ref().is_some_and(|release| release.state == State::Open) {
            bail!("release {latest} is open; run {} first", self.id().command("abort"));
        }
        let undoable = self.undoable();
        let oldest_known = self.status.releases().next().map_or(0, |release| release.number - 1);
        let undone = match details.to {
            None => undoable.last().map(std::slice::from_ref).unwrap_or_default(),
            Some(to) if to < oldest_known => bail!("release {to} is no longer kept; the earliest is {oldest_known}"),
            Some(to) => &undoable[undoable.partition_point(|release| release.number <= to)..],
        };
        let mut targets = Vec::new();
        for rollout in &self.rollouts {
            let Some(first) = first_running(rollout, undone) else { continue };
            let first = if details.to.is_none() { rollout.status.first_with_change_of(first) } else { first };
            let earlier = rollout.status.clusters.iter().flat_map(|one| &one.past).map(|past| past.until);
            let to = earlier.filter(|&number| number < first).max().unwrap_or(rollout.status.earliest_kept);
            let command =
                command::pin_to_release(Verb::Undo, Command { to: Some(to), ..details.clone() }, &rollout.status);
            if let Some(why) = command.refusal(Verb::Undo, &rollout.status, &rollout.id()) {
                bail!("in {}, {why}", rollout.name());
            }
            targets.push((rollout.clone(), command));
        }
        if targets.is_empty() {
            bail!("there is no earlier release of the group to return to");
        }
        Ok(targets)
    }
}

/// The first of the Rollout's own releases that belongs to one of `releases`, and is still in some cluster's baseline.
fn first_running(rollout: &Snapshot, releases: &[&GroupRelease]) -> Option<u32> {
    let is_covered =
        |number: &u32| releases.iter().filter_map(|one| one.part(rollout.name())).any(|part| part.covers(*number));
    rollout.status.clusters.iter().flat_map(|cluster| &cluster.past).map(|past| past.until).filter(is_covered).min()
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub const AT: &str = "2030-01-02T03:00:00Z";

    /// The group `shop`, whose Rollouts have these names and statuses.
    pub fn example(status: Value, rollouts: &[(&str, Value)]) -> GroupSnapshot {
        let object = json!({"metadata": {"name": "shop", "namespace": "prod"}, "status": status});
        let named = |(name, status): &(&str, Value)| {
            let mut rollout = Snapshot::example(status.clone());
            rollout.object["metadata"]["name"] = json!(name);
            rollout
        };
        GroupSnapshot { rollouts: rollouts.iter().map(named).collect(), ..GroupSnapshot::read(object).unwrap() }
    }

    fn targets(group: &GroupSnapshot, verb: Verb, details: Command) -> String {
        let name = |(rollout, command): &(Snapshot, Command)| {
            [vec![rollout.name().into()], command.flags()].concat().join(" ")
        };
        group
            .targets(verb, &details)
            .map_or_else(|why| why.to_string(), |all| Vec::from_iter(all.iter().map(name)).join(", "))
    }

    #[test]
    fn promote_clears_one_kind_of_hold_and_passes_a_step_only_if_there_is_none() {
        let open = |hold: &str| {
            let (stage, hold) = if hold.is_empty() {
                ("Step", None)
            } else {
                ("Between", Some(json!({"reason": hold, "message": ""})))
            };
            json!({"release": {"number": 1, "state": "Open", "openedAt": AT, "stage": stage, "hold": hold}})
        };
        let cases = [
            (["Approval", "WaitingForRollouts", "Approval"], "api, cart"),
            (["", "WaitingForRollouts", ""], "web"),
            (["", "WaitingForGroup", ""], "api, cart"),
        ];
        for (holds, expected) in cases {
            let group = example(json!({}), &Vec::from_iter(["api", "web", "cart"].into_iter().zip(holds.map(open))));
            assert_eq!(targets(&group, Verb::Promote, Command::default()), expected);
            assert_eq!(targets(&group, Verb::Abort, Command::default()), "api, web, cart");
        }
    }

    #[test]
    fn undo_names_each_rollouts_own_release_and_is_refused_for_all_if_one_is_forward_only() {
        let release = |number: u32, parts: &[(&str, u32)]| {
            let parts = parts.iter().map(|(name, own)| json!({"rollout": name, "first": own, "last": own}));
            json!({"number": number, "state": "Succeeded", "openedAt": AT, "parts": Value::from_iter(parts)})
        };
        let rollout = |past: Value| json!({"clusters": [{"name": "eu", "state": "Idle", "past": past}]});
        let api = rollout(json!([{"until": 4, "revision": "a", "forwardOnly": true}]));
        let web = rollout(json!([{"until": 1, "revision": "a"}, {"until": 2, "revision": "b"}]));
        let status = json!({"history": [release(1, &[("api", 4), ("web", 1)])], "release": release(2, &[("web", 2)])});
        let group = example(status, &[("api", api), ("web", web)]);
        let undo = |to, force| targets(&group, Verb::Undo, Command { to, force, ..Command::default() });
        assert_eq!(undo(None, false), "web --to 1");
        assert!(undo(Some(0), false).contains("in api, it would take back a forward-only change"));
        assert_eq!(undo(Some(0), true), "api --force --to 0, web --force --to 0");
        assert!(undo(Some(2), false).contains("no earlier release"));
    }

    #[test]
    fn undo_also_takes_the_change_from_a_cluster_that_got_it_in_an_earlier_release() {
        let release = |number: u32, state: &str| {
            let parts = [json!({"rollout": "api", "first": number, "last": number})];
            json!({"number": number, "state": state, "openedAt": AT, "endedAt": AT, "parts": parts, "identities": ["v2"]})
        };
        let [kept, retried] = [release(1, "RolledBack"), release(2, "Succeeded")];
        let cluster =
            |name, until| json!({"name": name, "state": "Idle", "past": [{"until": until, "revision": "v1"}]});
        let api = json!({"history": [kept, retried], "clusters": [cluster("eu", 1), cluster("us", 2)]});
        let group = example(json!({"history": [kept], "release": retried}), &[("api", api)]);
        assert_eq!(targets(&group, Verb::Undo, Command::default()), "api --to 0");
        assert_eq!(targets(&group, Verb::Undo, Command { to: Some(1), ..Command::default() }), "api --to 1");
    }
}
