//! Builds everything that the page shows of one rollout, other than its timeline.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    request::{Action, Seen},
    row::{self, Row},
};
use crate::{
    hub::{liveness::Liveness, snapshot::Snapshot},
    terminal::text::subject,
    view,
};
use tidegate_api::{CheckChart, ClusterStatus, Release, RolloutPolicy, RolloutStatus, State, repository};

/// `denials` has the actions that the viewer's roles don't allow, and why.
pub fn of(rollout: &Snapshot, liveness: &Liveness, denials: &[(Action, String)], now: Timestamp) -> Value {
    let (status, policy) = (&rollout.status, rollout.policy().unwrap_or_default());
    let waves = status.clusters.chunk_by(|one, next| one.wave == next.wave);
    let steps =
        policy.steps().into_iter().map(|step| json!({"weight": step.share.weight, "share": step.share.to_string()}));
    let refusals = Action::ALL.map(|action| {
        let denial = denials.iter().find(|(denied, _)| *denied == action).map(|(_, why)| why);
        let (refusal, version) = (action.refusal(rollout), leads_to(action, status));
        json!({"action": action, "refusal": refusal, "denial": denial, "version": version})
    });
    let notes = view::notes(rollout).into_iter().map(|(_, kind, message)| json!({"kind": kind, "message": message}));
    json!({
        "row": Row::of(rollout).aged(liveness, now),
        "seen": Seen::of(rollout),
        "version": rollout.object["metadata"]["resourceVersion"],
        "workload": rollout.object["spec"]["workload"],
        "release": status.release,
        "waves": Vec::from_iter(waves.map(|clusters| wave(clusters, status, &policy))),
        "steps": Vec::from_iter(steps.filter(|_| !policy.skips_analysis())),
        "failureLimit": policy.failure_limit(),
        "isRestarting": status.running_restart().is_some(),
        "compares": policy.compare().is_some(),
        "images": Vec::from_iter(status.release.iter().flat_map(|release| images(release, status))),
        "charts": Vec::from_iter(status.release.iter().flat_map(|release| &release.charts).map(chart)),
        "actions": refusals,
        "notes": Vec::from_iter(notes),
    })
}

fn wave(clusters: &[ClusterStatus], status: &RolloutStatus, policy: &RolloutPolicy) -> Value {
    let name = clusters.first().map_or("", |cluster| &cluster.wave);
    let settings = policy.wave(name);
    let cluster = |cluster: &ClusterStatus| {
        json!({
            "status": cluster,
            "mark": row::mark(cluster, status.release.as_ref()),
            "version": row::version(cluster),
            "share": cluster.share().to_string(),
            "target": cluster.target().to_string(),
        })
    };
    json!({
        "name": name,
        "approval": settings.is_some_and(|wave| wave.approval == Some(true)),
        "bakeSeconds": settings.and_then(|wave| wave.bake_seconds).unwrap_or(0),
        "clusters": Vec::from_iter(clusters.iter().map(cluster)),
    })
}

/// What `undo` would return to, or `retry` would release. It is `None` if there is no such version.
fn leads_to(action: Action, status: &RolloutStatus) -> Option<String> {
    match action {
        Action::Undo if status.open_release().is_none() => {
            let first = status.undo_target(None).ok()?;
            Some(subject(&status.undo_from(first).to, &[format!("before release {first}")]))
        }
        Action::Retry => {
            let failed = status.open_release().filter(|release| release.cause.is_some());
            let rejected = status.release.as_ref().filter(|_| status.has_rejected_change());
            let release = failed.or(rejected)?;
            Some(match &release.undo {
                Some(undo) => subject(&undo.from, &[undo.subject()]),
                None => subject(&release.images, &[format!("release {}", release.number)]),
            })
        }
        _ => None,
    }
}

/// Each new image, with the image that it replaces if that is known from a cluster or an earlier release.
fn images(release: &Release, status: &RolloutStatus) -> Vec<Value> {
    let unchanged =
        status.clusters.iter().filter(|one| release.state != State::Succeeded && one.primary == one.baseline);
    let earlier =
        status.history.iter().rev().filter(|one| one.state == State::Succeeded && one.number < release.number);
    // After an undo, the last successful release is not the one that was running.
    let is_undone = |number| !status.clusters.iter().flat_map(|one| &one.past).any(|past| past.until == number);
    let earlier = earlier.filter(|record| !is_undone(record.number)).flat_map(|record| &record.images);
    let candidates: Vec<&String> = unchanged.flat_map(|cluster| &cluster.images).chain(earlier).collect();
    let short = |image: &String| subject(std::slice::from_ref(image), &[]);
    let pair = |new: &String| {
        let old = candidates.iter().find(|old| **old != new && repository(old) == repository(new));
        json!({"from": old.map(|old| short(old)), "to": short(new)})
    };
    match &release.undo {
        Some(undo) => {
            let from = |new: &String| undo.from.iter().find(|old| repository(old) == repository(new)).map(short);
            undo.to.iter().map(|new| json!({"from": from(new), "to": short(new)})).collect()
        }
        None => release.images.iter().map(pair).collect(),
    }
}

fn chart(chart: &CheckChart) -> Value {
    let mut shown = json!(chart);
    shown["points"] = json!(chart.readings());
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: &str = "2030-01-02T03:00:00Z";

    #[test]
    fn a_rollout_without_images_or_a_service_is_shown_by_its_revisions() {
        let rollout = Snapshot::example(json!({
            "release": {"number": 1, "state": "Open", "openedAt": AT, "stage": "Step", "paths": ["spec.validations"]},
            "clusters": [
                {"name": "eu", "wave": "a", "state": "Promoted", "primary": "h1-bbbbbbbbbbbb"},
                {"name": "us", "wave": "b", "state": "Canary",
                 "primary": "h1-aaaaaaaaaaaa", "canary": "h1-bbbbbbbbbbbb"},
            ],
        }));
        let shown = of(&rollout, &Liveness::Acting, &[], Timestamp::MIN);
        let versions = [0, 1].map(|wave| shown["waves"][wave]["clusters"][0]["version"].clone());
        assert_eq!(versions, ["bbbbbbb", "aaaaaaa → bbbbbbb"]);
        assert_eq!(shown["row"]["subject"], "spec.validations");
        let offered = shown["actions"].as_array().unwrap().iter().filter(|one| one["refusal"].is_null());
        assert_eq!(Vec::from_iter(offered.map(|one| &one["action"])), ["promote", "full", "pause", "abort"]);
    }

    #[test]
    fn an_admission_policy_is_shown_with_the_one_step_that_it_takes() {
        let weights = |kind: &str| {
            let mut rollout = Snapshot::example(json!({}));
            let workload = json!({"kind": kind, "name": "shop"});
            rollout.object["spec"] =
                json!({"trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": {}});
            let shown = of(&rollout, &Liveness::Acting, &[], Timestamp::MIN);
            Value::from_iter(shown["steps"].as_array().unwrap().iter().map(|step| step["share"].clone()))
        };
        assert_eq!(weights("ClusterPolicy"), json!(["100%"]));
        assert_eq!(weights("Deployment"), json!(["5%", "25%", "50%"]));
    }

    #[test]
    fn the_old_image_is_that_of_the_last_success_that_was_not_undone() {
        let record = |number: u32| {
            let images = [format!("shop:v{number}")];
            json!({"number": number, "state": "Succeeded", "openedAt": AT, "endedAt": AT, "images": images})
        };
        let rollout = Snapshot::example(json!({
            "release": {"number": 3, "state": "Succeeded", "openedAt": AT, "stage": "Between",
                        "images": ["proxy:2", "shop:v3"]},
            "history": [record(1), record(2), record(3)],
            "clusters": [{"name": "eu", "state": "Idle", "images": ["proxy:2", "shop:v3"],
                          "past": [{"until": 1, "revision": "a"}, {"until": 3, "revision": "b"}]}],
        }));
        let expected = json!([{"from": null, "to": "proxy:2"}, {"from": "shop:v1", "to": "shop:v3"}]);
        assert_eq!(of(&rollout, &Liveness::Acting, &[], Timestamp::MIN)["images"], expected);
    }
}
