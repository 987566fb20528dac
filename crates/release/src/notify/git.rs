//! Sets the status of a release's commit on GitHub or GitLab.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Notice, Origin, chat::fit};
use tidegate_api::{Milestone, Note, Reason, ReceiverType, Record, RolloutStatus, State};

/// GitHub refuses a longer description. GitLab takes 255 characters.
const MAX_DESCRIPTION: usize = 140;

/// GitLab's limit for the name of a status and for its link.
const MAX_NAME: usize = 255;

/// The commit in a source revision such as `main@sha1:3f9c…`. Both services want it in full.
fn commit(source_revision: Option<&String>) -> Option<String> {
    let digest = source_revision?.rsplit([':', '/']).next()?;
    let is_commit = matches!(digest.len(), 40 | 64) && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Flux names an OCI artifact by a SHA-256 too.
    (is_commit && !source_revision?.contains("sha256:")).then(|| digest.to_ascii_lowercase())
}

/// What each release says about its commit, oldest first.
fn statuses(status: &RolloutStatus) -> Vec<(u32, Option<String>, Milestone, Note)> {
    let of_record = |record: &Record| {
        let undo = record.undone_by.map(|number| Note::new(Reason::Undone, format!("undone in release {number}")));
        let (milestone, cause) = match undo.or(record.cause.clone()) {
            Some(cause) => (Milestone::RolledBack, cause),
            None => (Milestone::Promoted, Note::new(Reason::Succeeded, "every wave has passed")),
        };
        let commit = commit(record.source_revision.as_ref());
        // Without a commit, a release's success or failure gives a warning, and nothing else does.
        let is_verdict = record.undo.is_none() && record.undone_by.is_none() && record.state != State::Superseded;
        (commit.is_some() || is_verdict).then_some((record.number, commit, milestone, cause))
    };
    let open = status.open_release().and_then(|release| {
        let (milestone, cause) = match release.cause.clone() {
            Some(cause) => (Milestone::RolledBack, cause),
            None => (Milestone::Started, Note::new(Reason::Progressing, "it is being released")),
        };
        Some((release.number, Some(commit(release.source_revision.as_ref())?), milestone, cause))
    });
    status.history.iter().filter_map(of_record).chain(open).collect()
}

/// The commit statuses that have changed in one decision, which turned `before` into `after`.
pub fn commit_notices(origin: &Origin, before: &RolloutStatus, after: &RolloutStatus, now: Timestamp) -> Vec<Notice> {
    let known = statuses(before);
    let changed = statuses(after).into_iter().filter(|new| !known.iter().any(|old| (old.0, old.2) == (new.0, new.2)));
    let notice =
        |(release, commit, milestone, cause)| Notice { commit, ..Notice::new(origin, milestone, now, release, cause) };
    changed.map(notice).collect()
}

pub fn body(kind: ReceiverType, notice: &Notice, dashboard: Option<&str>) -> Value {
    let is_github = kind == ReceiverType::Github;
    let is_superseded = matches!(notice.cause.reason, Reason::Superseded | Reason::Retried);
    let state = match (notice.milestone, is_superseded, is_github) {
        (Milestone::Started | Milestone::WaitingForApproval, ..) => "pending",
        (Milestone::Promoted, ..) => "success",
        (Milestone::RolledBack, true, true) => "error",
        (Milestone::RolledBack, true, false) => "canceled",
        (Milestone::RolledBack, false, true) => "failure",
        (Milestone::RolledBack, false, false) => "failed",
    };
    // GitHub refuses a character of four bytes.
    let storable = |letter: char| if letter.len_utf8() < 4 { letter } else { '?' }.to_string();
    let Origin { namespace, name, .. } = &notice.origin;
    let mut body = json!({
        "state": state,
        // GitLab takes `context` as another spelling of `name`.
        "context": fit(&format!("tidegate/{namespace}/{name}"), MAX_NAME, storable),
        "description": fit(&format!("Release {}: {}", notice.release, notice.cause.message), MAX_DESCRIPTION, storable),
    });
    let link = dashboard.map(|url| format!("{}/#/{namespace}/{name}", url.trim_end_matches('/')));
    if let Some(link) = link.filter(|link| link.len() <= MAX_NAME) {
        body["target_url"] = link.into();
    }
    body
}

/// Whether GitLab has refused a status only because the commit has it already, as after a retry or a restart.
pub fn is_set_already(kind: ReceiverType, notice: &Notice, code: u16, answer: &[u8]) -> bool {
    let is_pending = kind == ReceiverType::Gitlab && notice.milestone == Milestone::Started;
    is_pending && code == 400 && String::from_utf8_lossy(answer).contains("Cannot transition status via :enqueue")
}

#[cfg(test)]
mod tests {
    use super::{super::notice::example, *};

    const SHA: &str = "3f9c2a71b0de3f9c2a71b0de3f9c2a71b0de3f9c";

    #[test]
    fn only_a_whole_commit_is_one() {
        let (artifact, flux, old_flux) =
            (format!("v1@sha256:{}", "a".repeat(64)), format!("main@sha1:{SHA}"), format!("main/{SHA}"));
        let found =
            [SHA, &flux, &old_flux, "3f9c2a7", "1.2.3", &artifact].map(|one| commit(Some(&one.into())).is_some());
        assert_eq!(found, [true, true, true, false, false, false]);
    }

    #[test]
    fn a_status_stays_within_both_services_limits() {
        let notice = example(&"🐛 é\n".repeat(100));
        let [github, gitlab] =
            [ReceiverType::Github, ReceiverType::Gitlab].map(|kind| body(kind, &notice, Some("https://t.example/")));
        assert_eq!([&github["state"], &gitlab["state"]], ["failure", "failed"]);
        assert_eq!(
            [&github["context"], &github["target_url"]],
            ["tidegate/team/shop", "https://t.example/#/team/shop"]
        );
        let description = github["description"].as_str().unwrap();
        assert!(description.starts_with("Release 7: ? é ?") && description.chars().count() <= 140, "{description}");
    }

    #[test]
    fn each_change_of_a_commits_status_is_sent_once() {
        let at = Timestamp::UNIX_EPOCH;
        let status = |open: Option<u32>, history: Value| -> RolloutStatus {
            let release = open.map(|number| json!({"number": number, "state": "Open", "openedAt": at, "stage": "Step", "sourceRevision": SHA}));
            serde_json::from_value(json!({"release": release, "history": history})).unwrap()
        };
        let record = |number: u32, state: &str, reason: Option<&str>, undone_by: Option<u32>| {
            let cause = reason.map(|reason| json!({"reason": reason, "message": "why"}));
            json!({"number": number, "state": state, "openedAt": at, "endedAt": at, "cause": cause, "undoneBy": undone_by, "sourceRevision": SHA})
        };
        let superseded = record(1, "Superseded", Some("Superseded"), None);
        let steps = [
            (status(Some(1), json!([])), "pending"),
            (status(Some(1), json!([])), ""),
            (status(Some(2), json!([superseded])), "error pending"),
            (status(None, json!([superseded, record(2, "Succeeded", None, None)])), "success"),
            (status(None, json!([superseded, record(2, "Succeeded", None, Some(3))])), "failure"),
        ];
        let mut before = RolloutStatus::default();
        for (after, expected) in steps {
            let notices = commit_notices(&example("").origin, &before, &after, at);
            let states =
                notices.iter().map(|one| body(ReceiverType::Github, one, None)["state"].as_str().unwrap().to_owned());
            assert_eq!(Vec::from_iter(states).join(" "), expected);
            before = after;
        }
    }
}
