//! Reading both versions' counters for the comparison, as raw samples.

mod tallies;

use futures::future::{try_join, try_join_all};
use jiff::Timestamp;

use super::{
    Subject,
    builtin::{self, ask, dialect},
    prometheus::Failure,
    sides::{self, Sides},
};
use crate::{
    analysis::compare::{Reading, Subject as Check},
    api::{Compare, Counter, query::Variables},
    release::{Count, Cursor},
    site::Role,
};
use tallies::{Answers, Both, Requests};

/// How far back the primary's past is read.
const PAST: i64 = 600_000;

/// After a longer downtime, what is older than this is not counted.
const REPLAY: i64 = 900_000;

/// A series is followed across a gap of this many windows.
const GAP: f64 = 20.0;

pub async fn read(compare: &Compare, subject: &Subject, request: &Count, cursor: &Cursor) -> Reading {
    let (subject, sides) = &sides::resolve(subject).await?;
    let now = Timestamp::now().as_millisecond();
    let from = cursor.at.as_millisecond().max(now - REPLAY);
    let gap =
        if cursor.window_seconds > 0.0 { ((GAP * cursor.window_seconds * 1000.0) as i64).min(3 * PAST) } else { PAST };
    let wants_past = cursor.usual.is_none() && compare.judges_requests();
    let range = ((now - from).max(0) + gap).max(if wants_past { PAST } else { 0 });
    let mut answers = fetch(compare, subject, sides, cursor, range).await.map_err(|failure| match failure {
        Failure::Partial(warning) => format!("the answer may be partial: {warning}"),
        Failure::BadQuery(error) | Failure::Unavailable(error) => error,
    })?;
    // The canary's pods are made just before its first traffic. While the answers reach back past that, all that one
    // has counted at its first scrape is new.
    let is_young = subject.in_place().is_none() && now - range < cursor.since.as_millisecond();
    answers.new_pods = is_young.then(|| format!("{}-", subject.variables.canary_workload));
    Ok(answers.count(compare, request, cursor, from..now))
}

/// Why Prometheus can never answer for `counter`, if it says so.
pub async fn fault(counter: &Counter, subject: &Subject) -> Option<String> {
    for selector in [&counter.bad, &counter.total] {
        let selector = Counter::fill(selector, Role::Canary.name(), &subject.variables).ok()?;
        if let Err(Failure::BadQuery(error)) = ask(subject, &format!("{selector}[1s]")).await {
            return Some(error);
        }
    }
    None
}

async fn both(subject: &Subject, sides: &Sides, range: i64, selectors: [Vec<String>; 2]) -> Result<Both, Failure> {
    let [canary, primary] = selectors.map(|all| async move {
        let answers = all.iter().map(|selector| async move { ask(subject, &format!("{selector}[{range}ms]")).await });
        try_join_all(answers).await.map(|answers| answers.concat())
    });
    let (mut canary, primary) = try_join(canary, primary).await?;
    sides.trim(&mut canary);
    Ok(Both { canary, primary })
}

async fn fetch(
    compare: &Compare,
    subject: &Subject,
    sides: &Sides,
    cursor: &Cursor,
    range: i64,
) -> Result<Answers, Failure> {
    let mut answers = Answers::default();
    let dialects = dialect::of(subject);
    for dialect in dialects.iter().filter(|_| compare.judges_requests()) {
        let [canary, primary] = [Role::Canary, Role::Primary].map(|role| builtin::matchers(dialect, subject, role));
        let matchers = <[_; 2]>::from(try_join(canary, primary).await?);
        let durations =
            if compare.judges_latency() { format!("|{}_(count|sum|bucket)", dialect.durations) } else { String::new() };
        // Prometheus 3 writes a whole bound as 500.0.
        let edges = cursor.usual.iter().flat_map(|usual| usual.edges).filter(|edge| edge.millis > 0.0);
        let bounds = edges.map(|edge| format!("|{}([.]0)?", (edge.millis / dialect.millis * 1e9).round() / 1e9));
        let bounds: String = bounds.collect();
        let selector =
            |own: &String| format!("{{__name__=~\"{}{durations}\",{own},le=~\"{bounds}\"}}", dialect.requests);
        let selectors = matchers.each_ref().map(|all| Vec::from_iter(all.iter().map(selector)));
        let Some(mut requests) = Requests::new(dialect, both(subject, sides, range, selectors).await?, cursor.since)
        else {
            continue;
        };
        if cursor.usual.is_none() && compare.judges_latency() {
            let promql = builtin::histogram(dialect, &matchers[1], requests.reporter, PAST.into(), "");
            requests.histogram = ask(subject, &promql).await?;
        }
        let shown = |name: &str, suffix: &str, reporter: &str| {
            let matchers = &matchers[0][..if reporter == dialect::SERVER { matchers[0].len() } else { 1 }];
            let reporter = if reporter.is_empty() { String::new() } else { format!(",reporter=\"{reporter}\"") };
            builtin::union(matchers, |own| format!("{name}{suffix}{{{own}{reporter}}}"))
        };
        answers.queries = vec![
            (Check::Errors, shown(dialect.requests, "", requests.error_reporter)),
            (Check::Latency, shown(dialect.durations, "_sum", requests.reporter)),
            (Check::Above(0), shown(dialect.durations, "_bucket", requests.reporter)),
            (Check::Above(1), shown(dialect.durations, "_bucket", requests.reporter)),
        ];
        let has_canary = !requests.series.canary.is_empty();
        answers.requests = Some(requests);
        if has_canary {
            break;
        }
    }
    if compare.judges_requests() && answers.requests.is_none() {
        answers.missing = Some(format!("Prometheus has no {} for this Service", builtin::names(dialects)));
    }

    let theirs = Variables {
        canary_workload: subject.variables.primary_workload.clone(),
        pods: subject.variables.pods.clone().map(|[_, primary]| [primary.clone(), primary]),
        ..subject.variables.clone()
    };
    let fill = |selector: &str| -> Result<[String; 2], Failure> {
        let canary = Counter::fill(selector, Role::Canary.name(), &subject.variables).map_err(Failure::BadQuery)?;
        Ok([canary, Counter::fill(selector, Role::Primary.name(), &theirs).map_err(Failure::BadQuery)?])
    };
    let mut asked = Vec::new();
    for (at, counter) in compare.counters.iter().enumerate() {
        let (bad, total) = (fill(&counter.bad)?, fill(&counter.total)?);
        answers.queries.push((Check::Counter(at), format!("{} out of {}", bad[0], total[0])));
        let [bad, total] = [bad, total].map(|selectors| both(subject, sides, range, selectors.map(|one| vec![one])));
        asked.push(try_join(bad, total));
    }
    answers.counters = try_join_all(asked).await?;
    Ok(answers)
}
