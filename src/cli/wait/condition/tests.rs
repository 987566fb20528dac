use serde_json::{Value, json};

use super::*;

const AT: &str = "2030-01-01T00:00:00Z";

/// JSON that is valid both as a release and as a history record.
fn release(number: u32, state: &str, images: &[&str]) -> Value {
    json!({"number": number, "state": state, "images": images, "openedAt": AT, "endedAt": AT, "stage": "Between"})
}

/// The last of `releases` is the latest. Each cluster is given as its state and its image.
fn status(releases: &[Value], clusters: &[(&str, &str)]) -> Value {
    let history: Vec<_> = releases.iter().filter(|release| release["state"] != "Open").collect();
    let cluster = |(state, image): &(&str, &str)| json!({"name": "eu", "state": state, "images": [image]});
    let clusters: Vec<_> = clusters.iter().map(cluster).collect();
    json!({"release": releases.last(), "history": history, "clusters": clusters})
}

fn rejecting(mut status: Value) -> Value {
    status["rejected"] = json!([{"release": 2, "identity": "i", "images": ["shop:v2"]}]);
    status["clusters"][0]["rejected"] = json!("r");
    status
}

fn with(condition: &str, mut status: Value) -> Value {
    status["conditions"] = json!([{
        "type": condition, "status": "True", "reason": "", "message": "", "observedGeneration": 1,
        "lastTransitionTime": AT,
    }]);
    status
}

#[track_caller]
fn check(image: Option<&str>, first_release: u32, rollout: &Snapshot, expected: &str) {
    expect(
        &WaitCondition { image: image.map(Into::into), first_release, ..WaitCondition::default() },
        rollout,
        expected,
    );
}

#[track_caller]
fn expect(condition: &WaitCondition, rollout: &Snapshot, expected: &str) {
    let wait_state = format!("{:?}", condition.evaluate(rollout));
    assert!(wait_state.starts_with(expected), "{wait_state} is not {expected} for {}", rollout.object);
}

#[test]
fn an_image_is_evaluated_by_its_own_release() {
    let (old, new) = ([("Idle", "shop:v1")], [("Idle", "shop:v2")]);
    let own = |state| release(2, state, &["shop:v2"]);
    let mut paused = own("Open");
    paused["cause"] = json!({"reason": "CheckFailed", "message": ""});
    let cases = [
        (status(&[release(1, "Succeeded", &["shop:v1"])], &old), "Waiting"),
        (status(&[release(1, "Succeeded", &["shop:v2"])], &old), "Waiting"),
        (status(&[release(1, "RolledBack", &["shop:v2"])], &old), "Waiting"),
        (status(&[], &[]), "Waiting"),
        (status(&[], &new), "Succeeded"),
        (status(&[own("Open")], &[("Promoted", "shop:v2")]), "Waiting"),
        (
            status(&[own("Succeeded")], &[("Idle", "shop:v2"), ("Skipped", "shop:v1"), ("Leaving", "shop:v1")]),
            "Succeeded",
        ),
        (status(&[own("Succeeded")], &[("Idle", "shop:v2"), ("Idle", "shop:v1")]), "Waiting"),
        (status(&[own("Succeeded")], &[("Skipped", "shop:v2")]), "Waiting"),
        (status(&[own("Succeeded"), release(3, "Open", &["shop:v3"])], &new), "Succeeded"),
        (status(&[paused], &old), "Failed"),
        (rejecting(status(&[own("RollingBack")], &new)), "RollingBack"),
        (status(&[own("RolledBack")], &old), "Failed"),
        (status(&[own("RolledBack"), release(3, "Succeeded", &["shop:v2"])], &new), "Succeeded"),
        (rejecting(status(&[release(1, "RolledBack", &["shop:v2"])], &old)), "Failed"),
        (status(&[own("Superseded"), release(3, "Open", &["shop:v3"])], &old), "Failed"),
        (status(&[own("Superseded"), release(3, "Open", &["shop:v2"])], &old), "Waiting"),
        (status(&[own("Superseded"), release(3, "Open", &[])], &old), "Waiting"),
        (status(&[own("Superseded"), release(3, "Succeeded", &["shop:v2"])], &new), "Succeeded"),
        (status(&[own("Succeeded"), release(3, "RollingBack", &[])], &new), "Waiting"),
    ];
    for (status, expected) in cases {
        check(Some("shop:v2"), 2, &Snapshot::example(status), expected);
    }
}

#[test]
fn without_an_image_the_conditions_decide() {
    let at = |number, state| status(&[release(number, state, &["shop:v2"])], &[("Idle", "shop:v1")]);
    let cases = [
        (with("Ready", at(1, "Succeeded")), "Succeeded"),
        (with("Reconciling", at(2, "Open")), "Waiting"),
        (with("Stalled", at(2, "Open")), "Stalled"),
        (with("Stalled", at(2, "RollingBack")), "RollingBack"),
        (with("Stalled", rejecting(at(1, "RolledBack"))), "Failed"),
        (with("Ready", at(2, "RolledBack")), "Failed"),
        (with("Ready", at(1, "RolledBack")), "Succeeded"),
    ];
    for (status, expected) in cases {
        check(None, 2, &Snapshot::example(status), expected);
    }
}

#[test]
fn a_status_that_is_behind_the_spec_or_a_command_decides_nothing() {
    let mut edited = Snapshot::example(with("Ready", status(&[], &[])));
    edited.object["metadata"]["generation"] = json!(2);
    check(None, 1, &edited, "Waiting");

    let mut retried =
        Snapshot::example(rejecting(status(&[release(2, "RolledBack", &["shop:v2"])], &[("Idle", "shop:v1")])));
    retried.object["metadata"]["annotations"] = json!({"command.tidegate.dev/retry": r#"{"id":"a","release":2}"#});
    check(Some("shop:v2"), 3, &retried, "Waiting");
}

fn configuration(number: u32, state: &str) -> Value {
    let mut release = release(number, state, &[]);
    release["paths"] = json!(["containers[app].env"]);
    release
}

fn cause(mut release: Value, reason: &str) -> Value {
    release["cause"] = json!({"reason": reason, "message": ""});
    release
}

/// Sets the revisions of the first cluster: its source's, its baseline and the rejected one.
fn revisions(mut status: Value, source: &str, baseline: &str, is_rejected: bool) -> Value {
    let cluster = &mut status["clusters"][0];
    cluster["template"] = json!({"revision": source, "since": AT});
    cluster["baseline"] = baseline.into();
    cluster["rejected"] = is_rejected.then_some(source).into();
    status
}

#[test]
fn an_image_that_runs_is_no_success_while_a_change_of_its_configuration_is_open_or_has_failed() {
    let at = |releases: &[Value]| status(releases, &[("Idle", "shop:v1")]);
    let cases = [
        (revisions(at(&[]), "b", "a", false), "Waiting"),
        (at(&[configuration(2, "Open")]), "Waiting"),
        (at(&[release(2, "Open", &["proxy:2"])]), "Waiting"),
        (at(&[cause(configuration(2, "Open"), "CheckFailed")]), "Failed"),
        (at(&[configuration(2, "RollingBack")]), "RollingBack"),
        (at(&[configuration(2, "RolledBack")]), "Failed"),
        (revisions(at(&[configuration(1, "RolledBack")]), "b", "a", true), "Failed"),
        (at(&[cause(configuration(2, "Succeeded"), "Alert")]), "Failed"),
        (at(&[configuration(2, "Succeeded")]), "Succeeded"),
        (at(&[configuration(1, "RolledBack")]), "Succeeded"),
        // These releases were of another version of the image.
        (at(&[release(2, "RollingBack", &["shop:v2"])]), "Waiting"),
        (revisions(at(&[release(2, "RolledBack", &["shop:v2"])]), "b", "a", true), "Succeeded"),
    ];
    for (status, expected) in cases {
        check(Some("shop:v1"), 2, &Snapshot::example(status), expected);
    }
}

#[test]
fn an_undo_succeeds_for_all_but_the_image_that_it_took_back() {
    let mut undone = release(1, "Succeeded", &["shop:v2"]);
    undone["undoneBy"] = json!(2);
    let at = |state| {
        let releases = [undone.clone(), cause(release(2, state, &[]), "Undone")];
        let mut status = with("Stalled", rejecting(status(&releases, &[("Idle", "shop:v1")])));
        status["conditions"][0]["reason"] = "Undone".into();
        Snapshot::example(status)
    };
    check(None, 2, &at("RollingBack"), "Waiting");
    check(None, 2, &at("RolledBack"), "Succeeded");
    check(Some("shop:v1"), 2, &at("RolledBack"), "Succeeded");
    check(Some("shop:v2"), 3, &at("RolledBack"), "Failed(\"shop:v2 was undone");
}

#[test]
fn nothing_succeeds_while_every_cluster_is_cordoned() {
    let mut status = with("Ready", status(&[], &[("Idle", "shop:v1")]));
    status["clusters"][0]["cordon"] = json!({"user": "ana"});
    check(None, 1, &Snapshot::example(status), "Waiting(\"every cluster is cordoned");
}

#[test]
fn nothing_succeeds_while_no_controller_acts() {
    let mut rollout = Snapshot::example(with("Ready", status(&[], &[("Idle", "shop:v1")])));
    rollout.no_controller = Some("stopped".into());
    [None, Some("shop:v1")].into_iter().for_each(|image| check(image, 1, &rollout, "Waiting(\"stopped"));
}

#[test]
fn a_cluster_that_was_left_out_fails_only_with_require_all() {
    for (key, value) in [("state", json!("Skipped")), ("cordon", json!({"user": "ana"})), ("abandoned", json!(true))] {
        let mut status = status(&[release(2, "Succeeded", &["shop:v2"])], &[("Idle", "shop:v2"), ("Idle", "shop:v1")]);
        status["clusters"][1][key] = value;
        for (require_all, expected) in [(false, "Succeeded"), (true, "Failed")] {
            let condition = WaitCondition { image: Some("shop:v2".into()), require_all, ..WaitCondition::default() };
            expect(&condition, &Snapshot::example(status.clone()), expected);
        }
    }
}

#[test]
fn a_revision_is_followed_from_its_arrival_to_its_result() {
    let at = |commit: &str, releases: &[Value], source, baseline, is_rejected| {
        let mut status = revisions(status(releases, &[("Idle", "shop:v1")]), source, baseline, is_rejected);
        status["clusters"][0]["sourceRevision"] = commit.into();
        Snapshot::example(status)
    };
    let (open, failed) = ([configuration(2, "Open")], [configuration(2, "RolledBack")]);
    let stories = [
        vec![(at("old", &failed, "x", "a", true), "Waiting"), (at("new", &[], "a", "a", false), "Succeeded")],
        vec![(at("new", &[], "b", "a", false), "Waiting"), (at("new", &failed, "b", "a", true), "Failed")],
        vec![(at("new", &open, "b", "a", false), "Waiting"), (at("newer", &open, "c", "a", false), "Failed")],
        // The next commit leaves this workload as it is.
        vec![
            (at("new", &open, "b", "a", false), "Waiting"),
            (at("newer", &open, "b", "a", false), "Waiting"),
            (at("newer", &[configuration(2, "Succeeded")], "b", "b", false), "Succeeded"),
        ],
    ];
    for story in stories {
        let mut condition = WaitCondition { revision: Some(Revision::new("new")), ..WaitCondition::default() };
        for (rollout, expected) in story {
            condition.revision.iter_mut().for_each(|revision| revision.observe(&rollout, &Value::Null));
            expect(&condition, &rollout, expected);
        }
    }
}

#[test]
fn a_change_that_cannot_be_read_or_still_has_an_undone_part_is_no_success() {
    let running = [("Idle", "shop:v1")];
    check(Some("shop:v1"), 1, &Snapshot::example(with("Stalled", status(&[], &running))), "Stalled");

    let mut edited = revisions(status(&[cause(release(2, "RolledBack", &[]), "Undone")], &running), "c", "a", true);
    edited["clusters"][0]["template"]["since"] = "2030-01-02T00:00:00Z".into();
    [None, Some("shop:v1")].into_iter().for_each(|image| check(image, 3, &Snapshot::example(edited.clone()), "Failed"));
}

#[track_caller]
fn expect_of_revision(name: &str, rollout: &Snapshot, expected: &str) {
    let mut revision = Revision::new(name);
    revision.observe(rollout, &Value::Null);
    expect(&WaitCondition { revision: Some(revision), ..WaitCondition::default() }, rollout, expected);
}

#[test]
fn nothing_succeeds_while_a_primary_is_unavailable() {
    let mut status = revisions(status(&[], &[("Idle", "shop:v2")]), "a", "a", false);
    status["clusters"][0]["sourceRevision"] = "new".into();
    for (reason, expected) in [("Contested", "Succeeded"), ("PrimaryUnavailable", "Waiting")] {
        status["clusters"][0]["warnings"] = json!([{"reason": reason, "message": ""}]);
        let rollout = Snapshot::example(status.clone());
        check(Some("shop:v2"), 1, &rollout, expected);
        expect_of_revision("new", &rollout, expected);
    }
}

#[test]
fn the_revision_that_a_delivery_was_pinned_back_to_runs() {
    let cases = [
        ("Kustomization", "shop@3f9c2a71b0de", "3f9c2a7", "RolledBack", "Succeeded"),
        ("Kustomization", "shop@3f9c2a71b0de", "3f9c2a7", "RollingBack", "Waiting"),
        ("HelmRelease", "shop:1.0.0", "1.0.0", "RolledBack", "Succeeded"),
        ("HelmRelease", "shop:1.0.0", "1.2.0", "RolledBack", "Waiting"),
        ("HelmRelease", "shop:1.0.0", "1.1.0", "RolledBack", "Failed"),
        // An image's tag says nothing about the configuration of that commit.
        ("Deployment", "shop:3f9c2a7", "3f9c2a7", "RolledBack", "Waiting"),
    ];
    for (kind, image, name, state, expected) in cases {
        let mut status = revisions(status(&[configuration(2, state)], &[("Idle", image)]), "b", "a", true);
        status["clusters"][0]["sourceRevision"] = "1.1.0".into();
        let mut rollout = Snapshot::example(status);
        let workload = json!({"kind": kind, "name": "shop"});
        rollout.object["spec"] = json!({"trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": {}});
        expect_of_revision(name, &rollout, expected);
    }
}
