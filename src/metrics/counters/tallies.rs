//! From Prometheus's answers to the judge's windows. Nothing here does I/O.

use std::ops::Range;

use jiff::Timestamp;

use crate::{
    analysis::{
        compare::{Counts, History, Pair, Past, Subject, Tally, Window},
        counts::{Series, increases},
        windows::{self, Ledger},
    },
    api::Compare,
    metrics::builtin::dialect::{Dialect, SERVER},
    release::{Count, Cursor},
};

pub struct Both {
    pub canary: Vec<Series>,
    pub primary: Vec<Series>,
}

/// The router's series, each as one reporter has it.
pub struct Requests {
    dialect: &'static Dialect,
    pub reporter: &'static str,
    /// Whose count of requests and errors is used, which is the server's where retries hide failures from callers.
    pub error_reporter: &'static str,
    pub series: Both,
    /// What each of the primary's buckets has counted lately.
    pub histogram: Vec<Series>,
}

#[derive(Default)]
pub struct Answers {
    pub requests: Option<Requests>,
    /// Each counter's bad events, and all its events.
    pub counters: Vec<(Both, Both)>,
    /// How the names of pods begin that are younger than the answers.
    pub new_pods: Option<String>,
    pub queries: Vec<(Subject, String)>,
    pub missing: Option<String>,
}

/// One version's errors, durations and requests above each edge, in each window.
struct Columns {
    errors: Vec<Tally>,
    millis: Vec<Tally>,
    above: [Vec<Tally>; 2],
}

fn zip(bad: Vec<f64>, total: &[f64]) -> Vec<Tally> {
    bad.into_iter().zip(total).map(|(bad, &total)| Tally { bad, total }).collect()
}

/// Whether the canary's own proxies have counted clearly more failures than `reporter`, beyond what the times of their
/// scrapes explain. The primary's must report too, or there would be nothing to compare with.
fn hides_failures(dialect: &Dialect, series: &Both, reporter: &str, since: Timestamp) -> bool {
    let counted = increases(&series.canary, since.as_second() as f64);
    let failures = |reporter: &str| {
        let is_failure = |one: &Series| {
            one.label("reporter") == reporter && one.label("__name__") == dialect.requests && (dialect.is_failure)(one)
        };
        series.canary.iter().zip(&counted).filter(|(one, _)| is_failure(one)).map(|(_, count)| count).sum::<f64>()
    };
    failures(SERVER) > 1.5 * failures(reporter) + 2.0
        && series.primary.iter().any(|one| one.label("reporter") == SERVER)
}

impl Requests {
    /// Both versions must be heard from the same reporter: the first that has seen most of the canary's requests `since`
    /// it had traffic, or else of the primary's.
    pub fn new(dialect: &'static Dialect, mut series: Both, since: Timestamp) -> Option<Requests> {
        let heard = |all: &[Series], since: f64| {
            let counted = increases(all, since);
            let count = |reporter: &str| {
                let is_own =
                    |one: &Series| one.label("reporter") == reporter && one.label("__name__") == dialect.requests;
                all.iter().zip(&counted).filter(|(one, _)| is_own(one)).map(|(_, count)| count).sum::<f64>()
            };
            let most = dialect.reporters.iter().copied().map(count).fold(0.0, f64::max);
            dialect.reporters.iter().copied().find(|reporter| count(reporter) > most / 2.0)
        };
        let has =
            |reporter: &&str| series.canary.iter().chain(&series.primary).any(|one| one.label("reporter") == *reporter);
        let reporter = heard(&series.canary, since.as_second() as f64)
            .or_else(|| heard(&series.primary, 0.0))
            .or_else(|| dialect.reporters.iter().copied().find(has))?;
        let error_reporter = if hides_failures(dialect, &series, reporter, since) { SERVER } else { reporter };
        for all in [&mut series.canary, &mut series.primary] {
            let is_counter = |one: &Series| one.label("__name__") == dialect.requests;
            all.retain(|one| one.label("reporter") == if is_counter(one) { error_reporter } else { reporter });
        }
        Some(Requests { dialect, reporter, error_reporter, series, histogram: Vec::new() })
    }

    fn part<'a>(&self, all: &'a [Series], suffix: &'a str) -> impl Iterator<Item = &'a Series> {
        let durations = self.dialect.durations;
        all.iter().filter(move |series| series.label("__name__").strip_prefix(durations) == Some(suffix))
    }

    fn columns(&self, ledger: &Ledger, all: &[Series], edges: [f64; 2]) -> Columns {
        let requests = || all.iter().filter(|series| series.label("__name__") == self.dialect.requests);
        let timed = ledger.sum(self.part(all, "_count"));
        let millis = ledger.sum(self.part(all, "_sum")).into_iter().map(|sum| sum * self.dialect.millis);
        let above = edges.map(|edge| {
            let buckets: Vec<&Series> =
                self.part(all, "_bucket").filter(|one| self.dialect.bound(one) == Some(edge)).collect();
            // A bucket that is not there says nothing, and least of all that every request was slow.
            let total = if buckets.is_empty() { vec![0.0; timed.len()] } else { timed.clone() };
            zip(ledger.sum(buckets).iter().zip(&total).map(|(below, total)| (total - below).max(0.0)).collect(), &total)
        });
        let failed = ledger.sum(requests().filter(|series| (self.dialect.is_failure)(series)));
        Columns { errors: zip(failed, &ledger.sum(requests())), millis: zip(millis.collect(), &timed), above }
    }

    fn history(&self, until: i64, length: i64) -> History {
        let primary = &self.series.primary[..];
        let first = primary.iter().filter_map(|series| series.samples.first()).map(|(time, _)| (time * 1000.0) as i64);
        let start = first.min().unwrap_or(until);
        let ends = windows::cut(&[primary], start, until, length);
        let columns = self.columns(&Ledger::new(&[primary], &|_| false, start, &ends), primary, [0.0; 2]);
        let past = lengths(start, &ends).zip(columns.errors).zip(columns.millis);
        let mut buckets = self.dialect.by_bound(&self.histogram);
        buckets.retain(|(bound, _)| *bound > 0.0);
        let timed = buckets.pop_if(|(bound, _)| bound.is_infinite()).map_or(0.0, |(_, all)| all);
        History {
            windows: past.map(|((seconds, errors), millis)| Past { seconds, errors, millis }).collect(),
            above: buckets.into_iter().map(|(bound, below)| (bound, (timed - below).max(0.0))).collect(),
            timed,
        }
    }

    fn lack(&self, compare: &Compare, alone: bool) -> Option<String> {
        let versions = [("canary", &self.series.canary), ("primary", &self.series.primary)];
        versions.into_iter().take(if alone { 1 } else { 2 }).find_map(|(version, all)| {
            let untimed = ["_count", "_sum"].into_iter().find(|suffix| self.part(all, suffix).next().is_none());
            match untimed.filter(|_| compare.judges_latency()) {
                _ if all.is_empty() => {
                    Some(format!("Prometheus has no {} for the {version} yet", self.dialect.requests))
                }
                Some(suffix) => Some(format!(
                    "Prometheus has no {}{suffix} for the {version}; keep it, or set compare.latency.enabled to false",
                    self.dialect.durations
                )),
                None => None,
            }
        })
    }
}

/// The seconds that each window lasts.
fn lengths(start: i64, ends: &[i64]) -> impl Iterator<Item = f64> {
    std::iter::once(start).chain(ends.iter().copied()).zip(ends).map(|(start, end)| (end - start) as f64 / 1000.0)
}

impl Answers {
    /// The windows in `span`, which ends now.
    pub fn count(self, compare: &Compare, request: &Count, cursor: &Cursor, span: Range<i64>) -> Counts {
        let from = span.start;
        let requests = self.requests.as_ref();
        let sources = requests.map(|requests| &requests.series).into_iter();
        let sources: Vec<&Both> = sources.chain(self.counters.iter().flat_map(|(bad, total)| [total, bad])).collect();
        let all: Vec<&[Series]> = sources.iter().flat_map(|both| [&both.canary[..], &both.primary[..]]).collect();
        let missing = self.missing.or_else(|| requests?.lack(compare, request.alone));
        let mut counts = Counts { queries: self.queries, missing, ..Counts::default() };
        let scrape = all.iter().filter_map(|answer| windows::scrape_interval(answer)).max();
        let Some((scrape, until)) = scrape.and_then(|scrape| Some((scrape, windows::watermark(&all, scrape)?))) else {
            return counts;
        };
        // A series that has just been born may still be on its way.
        let until = until.min(span.end - (scrape / 3).min(5000));
        let scrapes = (request.shortest.as_secs_f64() * 1000.0 / scrape as f64 - 0.1).ceil().max(1.0);
        let length = scrape * scrapes as i64;
        counts.window_seconds = length as f64 / 1000.0;
        counts.history = requests.filter(|_| cursor.usual.is_none()).map(|requests| requests.history(until, length));
        if compare.judges_requests() && requests.is_none() {
            return counts;
        }

        // Users' own series may be born at any time, or never, so only the router's are waited for.
        let needed = match requests {
            Some(_) => all[..if request.alone { 1 } else { 2 }].to_vec(),
            None => all.iter().copied().max_by_key(|answer| answer.len()).into_iter().collect(),
        };
        let ends = windows::cut(&needed, from, until, length);
        let is_new = |series: &Series| self.new_pods.as_ref().is_some_and(|new| series.label("pod").starts_with(new));
        let ledger = Ledger::new(&all, &is_new, from, &ends);
        let edges = cursor.usual.map_or([0.0; 2], |usual| usual.edges.map(|edge| edge.millis));
        let routed =
            requests.map(|own| [&own.series.canary, &own.series.primary].map(|all| own.columns(&ledger, all, edges)));
        let events = |bad: &[Series], total: &[Series]| zip(ledger.sum(bad), &ledger.sum(total));
        let counters = self
            .counters
            .iter()
            .map(|(bad, all)| [events(&bad.canary, &all.canary), events(&bad.primary, &all.primary)]);
        let counters: Vec<[Vec<Tally>; 2]> = counters.collect();
        for (at, (seconds, &end)) in lengths(from, &ends).zip(&ends).enumerate() {
            let pair = |pick: &dyn Fn(&Columns) -> &Vec<Tally>| {
                routed
                    .as_ref()
                    .map(|[own, other]| Pair { canary: pick(own)[at], primary: pick(other)[at] })
                    .unwrap_or_default()
            };
            counts.windows.push(Window {
                end: Timestamp::from_millisecond(end).unwrap_or_default(),
                seconds,
                errors: pair(&|columns| &columns.errors),
                millis: pair(&|columns| &columns.millis),
                above: [0, 1].map(|edge| pair(&|columns| &columns.above[edge])),
                counters: counters.iter().map(|[own, other]| Pair { canary: own[at], primary: other[at] }).collect(),
            });
        }
        counts
    }
}
