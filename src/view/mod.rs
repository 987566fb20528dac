//! Renders the view of one rollout that `status` prints.

pub mod group;

use crate::{
    hub::snapshot::Snapshot,
    terminal::text::{self, Line, Tone, subject, table},
};
use tidegate_api::{
    ClusterState, ClusterStatus, ComparisonVerdict, Condition, Note, Reason, RolloutStatus, State, Verdict, repository,
};

/// The cells in a weight's bar.
const BAR: u32 = 10;

/// The most characters of one cluster's images.
const IMAGES: usize = 32;

pub fn render(rollout: &Snapshot, columns: usize) -> Vec<Line> {
    let parts = [
        headline(rollout, columns),
        clusters(rollout, columns),
        comparison(rollout, columns),
        footnotes(rollout, columns),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&Line::default())
}

fn headline(rollout: &Snapshot, columns: usize) -> Vec<Line> {
    let status = &rollout.status;
    let title = Line::new(Tone::Strong, rollout.name()).add(Tone::of(status.phase), format!("  {:?}", status.phase));
    let mut lines = match &status.release {
        None => vec![title],
        Some(release) => {
            let title = title.add(Tone::Plain, format!("  release {}  ", release.number));
            title.flow(Tone::Strong, &text::change(release), columns)
        }
    };
    if let Some(why) = &rollout.no_controller {
        lines.extend(Line::new(Tone::Bad, "out of date  ").flow(Tone::Bad, why, columns));
    }
    lines.extend(Line::default().flow(Tone::Plain, &status.message, columns));
    if let Some(pods) = status.pods
        && status.release.is_some()
    {
        lines.push(Line::plain(format!("{} of {} pods updated", pods.updated, pods.total)));
    }
    lines
}

fn clusters(rollout: &Snapshot, columns: usize) -> Vec<Line> {
    let (clusters, limit) = (&rollout.status.clusters, rollout.failure_limit());
    if clusters.is_empty() {
        return Vec::new();
    }
    let mut wave = None;
    let rows = clusters.iter().map(|cluster| {
        let starts_wave = wave.replace(&cluster.wave) != Some(&cluster.wave);
        vec![
            Line::new(Tone::Strong, if starts_wave { &cluster.wave } else { "" }),
            Line::plain(&cluster.name),
            state(cluster, &rollout.status),
            Line::plain(shortened(images(cluster))),
            weight(cluster),
            failures(cluster, limit),
        ]
    });
    let mut rows = table(&["WAVE", "CLUSTER", "STATE", "IMAGES", "WEIGHT", "FAILED"], rows.collect()).into_iter();
    let indent = clusters.iter().map(|cluster| text::width(&cluster.wave)).fold("WAVE".len(), usize::max) + 4;
    let mut lines = Vec::from_iter(rows.next());
    for (row, cluster) in rows.zip(clusters) {
        lines.push(row);
        lines.extend(details(cluster, &rollout.status.message, indent, columns));
    }
    lines
}

/// Whether a rollback has yet to finish in `cluster`, which may then still serve the rejected version.
pub fn is_rolling_back(cluster: &ClusterStatus, status: &RolloutStatus) -> bool {
    let is_behind = !cluster.settled && !cluster.abandoned && cluster.state != ClusterState::Adopting;
    is_behind && status.release.as_ref().is_some_and(|release| release.state == State::RollingBack)
}

fn state(cluster: &ClusterStatus, status: &RolloutStatus) -> Line {
    let tone = match cluster.state {
        _ if cluster.abandoned => return Line::new(Tone::Warning, "Abandoned"),
        _ if is_rolling_back(cluster, status) => return Line::new(Tone::Bad, "RollingBack"),
        _ if cluster.is_cordoned() && !cluster.is_active() => return Line::new(Tone::Warning, "Cordoned"),
        _ if cluster.restart == Some(tidegate_api::RestartState::Restarting) => {
            return Line::new(Tone::Busy, "Restarting");
        }
        ClusterState::Adopting | ClusterState::Canary | ClusterState::Promoting => Tone::Busy,
        ClusterState::Promoted => Tone::Good,
        ClusterState::Skipped | ClusterState::Leaving => Tone::Warning,
        ClusterState::Idle | ClusterState::Waiting => Tone::Plain,
    };
    Line::new(tone, format!("{:?}", cluster.state))
}

/// The primary's images. While a new tag is being released, this shows only the images that it replaces, and the new
/// tag.
pub fn images(cluster: &ClusterStatus) -> String {
    let is_coming = cluster.is_active() || cluster.state == ClusterState::Waiting;
    let changed = cluster.change.iter().filter(|_| is_coming).flat_map(|change| &change.images);
    let coming: Vec<String> = changed.filter(|image| !cluster.images.contains(image)).cloned().collect();
    let is_replaced = |image: &&String| coming.iter().any(|new| repository(new) == repository(image));
    let replaced: Vec<String> = cluster.images.iter().filter(is_replaced).cloned().collect();
    let now = subject(if replaced.is_empty() { &cluster.images } else { &replaced }, &["-".into()]);
    let next = subject(&coming, &[]);
    match (replaced.len(), coming.len()) {
        (_, 0) => now,
        (1, 1) => format!("{now} → {}", next.split_once([':', '@']).map_or(&*next, |(_, tag)| tag)),
        _ => format!("{now} → {next}"),
    }
}

/// Truncates the start, because the version is at the end.
fn shortened(text: String) -> String {
    match text.chars().count().checked_sub(IMAGES + 1) {
        Some(extra) => format!("…{}", text.chars().skip(extra + 2).collect::<String>()),
        None => text,
    }
}

fn weight(cluster: &ClusterStatus) -> Line {
    let target = format!(" → {}", cluster.target());
    if cluster.unreachable.is_some() {
        return Line::new(Tone::Warning, "unknown").add(Tone::Plain, target);
    }
    let filled = cluster.weight.of(BAR);
    Line::new(Tone::Busy, "█".repeat(filled as usize))
        .add(Tone::Faint, "░".repeat((BAR - filled) as usize))
        .add(Tone::Plain, format!(" {:>4}", cluster.share().to_string()))
        .add(Tone::Busy, if cluster.share() == cluster.target() { "" } else { &target })
        .add(
            Tone::Plain,
            cluster.pods.map(|pods| format!("  {}/{} pods", pods.updated, pods.total)).unwrap_or_default(),
        )
}

fn failures(cluster: &ClusterStatus, limit: Option<u32>) -> Line {
    let failed = cluster.failed_checks;
    if failed == 0 && cluster.checks.is_empty() {
        return Line::new(Tone::Faint, "-");
    }
    let text = limit.map_or(failed.to_string(), |limit| format!("{failed}/{limit}"));
    Line::new(if failed == 0 { Tone::Plain } else { Tone::Bad }, text)
}

/// The lines under a cluster's row, other than those that `headline` has already.
fn details(cluster: &ClusterStatus, headline: &str, indent: usize, columns: usize) -> Vec<Line> {
    let label = |tone, word: &str| Line::plain(" ".repeat(indent)).add(tone, format!("{word:<7}  "));
    let longest = cluster.checks.iter().map(|check| text::width(&check.name)).max().unwrap_or(0).min(32);
    let mut lines = Vec::new();
    if let Some(cordon) = &cluster.cordon {
        lines.extend(Line::plain(" ".repeat(indent)).flow(Tone::Warning, &cordon.describe(), columns));
    }
    if let Some(outage) = &cluster.unreachable {
        let message = format!("since {}: {}", text::time(outage.since), outage.message);
        lines.extend(label(Tone::Bad, "unreachable").flow(Tone::Plain, &message, columns));
    }
    for check in &cluster.checks {
        let label = match check.result {
            Verdict::Pass => label(Tone::Good, "pass"),
            Verdict::Fail => label(Tone::Bad, "fail"),
            Verdict::NoData => label(Tone::Warning, "no data"),
            Verdict::Error => label(Tone::Warning, "error"),
        };
        let named = label.add(Tone::Plain, format!("{:<longest$}  ", check.name));
        let dry_run = if check.dry_run { "dry run: " } else { "" };
        lines.extend(named.flow(Tone::Plain, &format!("{dry_run}{}", check.message), columns));
    }
    for (tone, word, note) in [(Tone::Bad, "problem", &cluster.problem), (Tone::Faint, "waiting", &cluster.waiting)] {
        let new = note.iter().filter(|note| !headline.contains(&note.message));
        lines.extend(new.flat_map(|note| label(tone, word).flow(Tone::Plain, &note.message, columns)));
    }
    lines
}

fn verdict_label(verdict: ComparisonVerdict) -> (Tone, &'static str) {
    match verdict {
        ComparisonVerdict::Gathering => (Tone::Plain, "undecided"),
        ComparisonVerdict::NoData => (Tone::Warning, "no data"),
        ComparisonVerdict::Error => (Tone::Warning, "error"),
        ComparisonVerdict::Starved => (Tone::Warning, "starved"),
        ComparisonVerdict::Suspect => (Tone::Warning, "suspect"),
        ComparisonVerdict::Worse => (Tone::Bad, "worse"),
        ComparisonVerdict::NotWorse => (Tone::Good, "not worse"),
        ComparisonVerdict::Unproven => (Tone::Plain, "unproven"),
    }
}

/// Shows the wave's verdict, each check's worst result, and the queries of the checks that are suspect or worse.
fn comparison(rollout: &Snapshot, columns: usize) -> Vec<Line> {
    let Some(comparison) = rollout.status.release.as_ref().and_then(|release| release.comparison.as_ref()) else {
        return Vec::new();
    };
    let (tone, word) = verdict_label(comparison.verdict);
    let waiting = comparison.waiting_for.as_ref().filter(|what| !rollout.status.message.contains(*what));
    let waiting = waiting.map(|what| format!("waiting for {what}")).unwrap_or_default();
    let title = Line::new(Tone::Strong, "Canary against primary: ").add(tone, word);
    let mut lines = if waiting.is_empty() {
        vec![title]
    } else {
        title.add(Tone::Plain, "  ").flow(Tone::Plain, &waiting, columns)
    };
    // Two checks of latency can come to have the same limit.
    let mut checks = Vec::from_iter(&comparison.checks);
    checks.dedup_by_key(|check| (check.verdict, &check.message));
    for check in checks {
        let (tone, word) = verdict_label(check.verdict);
        lines.extend(Line::new(tone, format!("  {word:<9}  ")).flow(Tone::Plain, &check.message, columns));
        if matches!(check.verdict, ComparisonVerdict::Suspect | ComparisonVerdict::Worse) {
            // The query is not wrapped, so that it can be pasted.
            lines.push(Line::new(Tone::Faint, format!("  {:<9}  {}", "query", check.query)));
        }
    }
    lines
}

/// The notes that the headline and the table don't show, each with a label for its kind.
pub fn notes(rollout: &Snapshot) -> Vec<(Tone, &'static str, String)> {
    let status = &rollout.status;
    let mut notes = Vec::new();
    if !rollout.is_current() && status.observed_generation > 0 {
        notes.push((Tone::Warning, "warning", "the controller has not seen the latest spec yet".into()));
    }
    let mut reasons = Vec::new();
    for condition in status.conditions.iter().filter(|condition| is_not_shown_elsewhere(condition, status)) {
        // `Stalled` has the same reason and message as the condition of its cause.
        if reasons.contains(&&condition.reason) {
            continue;
        }
        reasons.push(&condition.reason);
        notes.push((Tone::Warning, "warning", format!("{}: {}", condition.reason, condition.message)));
    }
    for answer in status.commands.iter().filter(|answer| !answer.accepted) {
        let (verb, at) = (answer.verb.name(), text::time(answer.at));
        notes.push((Tone::Bad, "refused", format!("{verb} by {} at {at}: {}", answer.user, answer.message)));
    }
    for verb in rollout.unacknowledged() {
        notes.push((Tone::Busy, "pending", format!("{} is stored; the controller has not taken it yet", verb.name())));
    }
    if let Some(group) = &status.group {
        notes.push((
            Tone::Plain,
            "group",
            format!("{}, whose Rollouts are released and rolled back together", group.name),
        ));
    }
    for copy in status.inherited.iter().flat_map(|inherited| &inherited.copies) {
        notes.push((Tone::Plain, "uses", format!("{}, generation {}", copy.id, copy.generation)));
    }
    notes
}

fn footnotes(rollout: &Snapshot, columns: usize) -> Vec<Line> {
    let flow =
        |(tone, word, note): (_, _, String)| Line::new(tone, format!("{word}  ")).flow(Tone::Plain, &note, columns);
    notes(rollout).into_iter().flat_map(flow).collect()
}

/// Whether a condition warns of something that the headline and the table don't show.
fn is_not_shown_elsewhere(condition: &Condition, status: &RolloutStatus) -> bool {
    let is_same = |problem: &Note| problem.reason == condition.reason;
    condition.holds()
        && !matches!(&*condition.kind, "Ready" | "Reconciling" | "Unreachable")
        && condition.reason != Reason::Cordoned
        && !status.message.contains(&condition.message)
        && !status.clusters.iter().filter_map(|cluster| cluster.problem.as_ref()).any(is_same)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_shows_its_waves_weights_checks_and_problems() {
        let at = "2030-01-02T03:04:05Z";
        let change = json!({"revision": "b", "identity": "i", "images": ["shop:v2"]});
        let rollout = Snapshot::example(json!({
            "phase": "Progressing",
            "message": "wave rest is going to 50%",
            "release": {"number": 3, "state": "Open", "openedAt": at, "stage": "Step", "images": ["shop:v2"]},
            "clusters": [
                {"name": "eu-1", "wave": "pilot", "state": "Promoted", "images": ["shop:v2"], "change": change},
                {"name": "us-1", "wave": "rest", "state": "Canary", "images": ["proxy:1", "shop:v1"], "change": change,
                 "weight": 25, "targetWeight": 50, "failedChecks": 1,
                 "waiting": {"reason": "Pods", "message": "1 of 2 pods are ready"},
                 "checks": [
                    {"name": "request-success-rate", "result": "Fail", "message": "97% (min 99), 412 requests"},
                    {"name": "request-duration", "result": "NoData", "message": "no requests"}]},
                {"name": "ap-1", "wave": "rest", "state": "Canary", "images": ["shop:v1"], "weight": 25,
                 "targetWeight": 50, "unreachable": {"since": at, "message": "timed out"}},
            ],
            "conditions": [{"type": "NoSidecar", "status": "True", "reason": "NoSidecar", "message": "eu-1: label it",
                            "observedGeneration": 1, "lastTransitionTime": at}],
            "commands": [{"verb": "resume", "id": "1", "user": "ana", "accepted": false, "message": "no", "at": at}],
        }));
        let expected = "\
shop  Progressing  release 3  shop:v2
wave rest is going to 50%

WAVE   CLUSTER  STATE     IMAGES        WEIGHT                 FAILED
pilot  eu-1     Promoted  shop:v2       ░░░░░░░░░░   0%        -
rest   us-1     Canary    shop:v1 → v2  ███░░░░░░░  25% → 50%  1/2
         fail     request-success-rate  97% (min 99), 412 requests
         no data  request-duration      no requests
         waiting  1 of 2 pods are ready
       ap-1     Canary    shop:v1       unknown → 50%          -
         unreachable  since 2030-01-02 03:04:05Z: timed out

warning  NoSidecar: eu-1: label it
refused  resume by ana at 2030-01-02 03:04:05Z: no
";
        assert_eq!(text::paint(&render(&rollout, 100), false), expected);
    }

    #[test]
    fn a_cluster_that_still_serves_the_bad_version_is_not_idle_and_nothing_is_said_twice() {
        let at = "2030-01-02T03:04:05Z";
        let condition = |kind| {
            json!({"type": kind, "status": "True", "reason": "NoSidecar", "message": "label it",
                   "observedGeneration": 1, "lastTransitionTime": at})
        };
        let mut rollout = Snapshot::example(json!({
            "phase": "RollingBack",
            "message": "rolling back in eu-1: 1 of 2 pods are ready",
            "release": {"number": 3, "state": "RollingBack", "openedAt": at, "stage": "Between", "images": ["shop:v2"]},
            "clusters": [
                {"name": "eu-1", "wave": "all", "state": "Idle", "images": ["shop:v2"],
                 "waiting": {"reason": "Pods", "message": "1 of 2 pods are ready"}},
                {"name": "us-1", "wave": "all", "state": "Idle", "images": ["shop:v1"], "settled": true,
                 "cordon": {"user": "ana", "reason": "new nodes"}},
            ],
            "conditions": [condition("Stalled"), condition("NoSidecar")],
        }));
        rollout.no_controller = Some("no controller is acting".into());
        let expected = "\
shop  RollingBack  release 3  shop:v2
out of date  no controller is acting
rolling back in eu-1: 1 of 2 pods are ready

WAVE  CLUSTER  STATE        IMAGES   WEIGHT           FAILED
all   eu-1     RollingBack  shop:v2  ░░░░░░░░░░   0%  -
      us-1     Cordoned     shop:v1  ░░░░░░░░░░   0%  -
        cordoned by ana: new nodes

warning  NoSidecar: label it
";
        assert_eq!(text::paint(&render(&rollout, 100), false), expected);
    }

    #[test]
    fn long_images_keep_their_version() {
        let image = format!("a-team/a-group/a-long-name/shop@sha256:{}", "f".repeat(64));
        let shown = shortened(images(&ClusterStatus { images: vec![image], ..ClusterStatus::default() }));
        assert_eq!((shown.chars().count(), shown.ends_with("/shop@ffffffffffff")), (IMAGES, true));
    }
}
