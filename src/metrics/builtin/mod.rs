//! The built-in metrics, from the series of whichever proxy carries the traffic.

mod aliases;
pub mod dialect;
mod envoy;
mod istio;
mod nginx;
mod traefik;

use futures::future::try_join_all;
use jiff::Timestamp;

use super::{
    Subject,
    prometheus::{Failure, query},
    sharing,
};
use crate::{
    analysis::{
        Measurement,
        counts::{Series, increases},
    },
    api::{DURATION, Metric, SUCCESS_RATE, query::escape},
    outbound::Endpoint,
    release::Measure,
    site::Role,
};
use dialect::Dialect;

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// Asks the cluster's own Prometheus.
pub async fn ask(subject: &Subject, promql: &str) -> Result<Vec<Series>, Failure> {
    query(subject, &Endpoint { address: &subject.source.address, via: subject.source.via, skip_verify: false }, promql)
        .await
}

/// The matchers that together pick one version in one cluster.
pub async fn matchers(dialect: &Dialect, subject: &Subject, role: Role) -> Result<Vec<String>, Failure> {
    let all = aliases::selections(dialect, subject, role).await?;
    Ok(all.into_iter().map(|own| own + &cluster_matcher(subject)).collect())
}

/// PromQL for the series that `query` gives for any of `matchers`.
pub fn union(matchers: &[String], query: impl Fn(&str) -> String) -> String {
    Vec::from_iter(matchers.iter().map(|own| query(own))).join(" or ")
}

/// With a leading comma, or empty on a server that has only this cluster.
pub fn cluster_matcher(subject: &Subject) -> String {
    subject.source.cluster_label.iter().map(|(label, value)| format!(",{label}=\"{}\"", escape(value))).collect()
}

/// PromQL for what each bucket counted in the last `millis`. `rate()` extrapolates each bucket differently, which shows
/// as slow requests that never were. Raw samples of every bucket would be too many, so this takes plain differences, of
/// the histograms that were not reset. `keep` lists more labels to keep, each after a comma.
pub fn histogram(dialect: &Dialect, matchers: &[String], reporter: &str, millis: i128, keep: &str) -> String {
    let counted = union(matchers, |own| {
        let buckets =
            |also: &str| format!("{}_bucket{{{own},reporter=\"{reporter}\"{also}}}[{millis}ms]", dialect.durations);
        let (each, total) = (buckets(""), buckets(",le=\"+Inf\""));
        format!("(max_over_time({each}) - min_over_time({each})) unless ignoring (le) (resets({total}) > 0)")
    });
    format!("sum by (le{keep}) ({counted})")
}

#[derive(Debug, PartialEq)]
struct Tally {
    reporter: &'static str,
    requests: f64,
    /// In percent, by the reporter that saw the worst.
    success_rate: f64,
    at_this_step: f64,
}

fn tally(dialect: &Dialect, all: &[Series], traffic_since: f64, step_since: f64) -> Option<Tally> {
    let (in_window, in_step) = (increases(all, traffic_since), increases(all, step_since));
    let sum = |reporter: &str, counts: &[f64], pick: fn(&Series) -> bool| {
        let own = all.iter().zip(counts).filter(|(series, _)| series.label("reporter") == reporter && pick(series));
        own.map(|(_, count)| count).sum::<f64>()
    };
    let seen_by = |reporter: &str| sum(reporter, &in_window, |_| true);
    let reporters = || dialect.reporters.iter().copied();
    // A caller's report lacks mirrored requests, and those from outside the mesh.
    let most = reporters().map(seen_by).fold(0.0, f64::max);
    let reporter = reporters().find(|reporter| seen_by(reporter) > most / 2.0)?;
    let requests = seen_by(reporter);
    // Only a caller sees requests that reach no pod, and only the server sees attempts that were retried with success.
    // One that saw few requests counts for no more than their share.
    let rates = reporters().map(|one| {
        let total = seen_by(one).max(requests);
        100.0 * (total - sum(one, &in_window, dialect.is_failure)) / total
    });
    Some(Tally {
        reporter,
        requests,
        success_rate: rates.fold(100.0, f64::min),
        at_this_step: sum(reporter, &in_step, |_| true),
    })
}

pub async fn measure(metric: &Metric, subject: &Subject, round: &Measure) -> Result<Measurement, Failure> {
    let dialects = dialect::of(subject);
    if ![SUCCESS_RATE, DURATION].contains(&metric.name.as_str()) || dialects.is_empty() {
        return Ok(Measurement::Error("it has no query".into()));
    }
    let service = match subject.in_place() {
        Some(_) => format!("the updated pods of {}", subject.variables.service),
        None => Role::Canary.service(&subject.variables.service),
    };
    // Before this release's first traffic, the same series counted an earlier canary's requests.
    let window = metric.interval().min(Timestamp::now().duration_since(round.traffic_since)).as_millis().max(1);
    let mut samples = None;
    for dialect in dialects {
        let selections = aliases::selections(dialect, subject, Role::Canary).await?;
        let key = |version: &str, reporter: &str| format!("{} {} {version} {reporter}", metric.name, dialect.requests);
        let raw = selections.iter().map(|version| {
            let query =
                move |clusters: &str, _: &str| format!("{}{{{version}{clusters}}}[{window}ms]", dialect.requests);
            sharing::ask(subject, key(version, "all"), query)
        });
        let counters = try_join_all(raw).await?.concat();
        samples = samples.max(counters.iter().map(|series| series.samples.len()).max());
        let Some(tally) = tally(dialect, &counters, seconds(round.traffic_since), seconds(round.step_since)) else {
            continue;
        };
        let Tally { reporter, requests, success_rate, at_this_step } = tally;
        if metric.name == SUCCESS_RATE {
            return Ok(Measurement::Sampled { value: success_rate, requests, at_this_step });
        }
        let slowest = |clusters: &str, keep: &str| {
            let matchers = Vec::from_iter(selections.iter().map(|version| format!("{version}{clusters}")));
            let counts = histogram(dialect, &matchers, reporter, window, keep);
            format!("histogram_quantile(0.99, {counts})")
        };
        let quantile = sharing::ask(subject, key(&selections.concat(), reporter), slowest).await?;
        return Ok(match quantile.first().and_then(|series| series.samples.first()) {
            Some(&(_, value)) => Measurement::Sampled { value: value * dialect.millis, requests, at_this_step },
            None => Measurement::NoData(format!("Prometheus has no request durations for {service}")),
        });
    }
    let hint = match samples {
        None => format!("; Prometheus has no {} for it", names(dialects)),
        Some(1) => "; the window must span two scrapes".into(),
        Some(_) => String::new(),
    };
    Ok(Measurement::NoData(format!("no requests to {service} were counted{hint}")))
}

/// The request counters of `dialects`, for a message.
pub fn names(dialects: &[&Dialect]) -> String {
    let mut names: Vec<&str> = dialects.iter().map(|dialect| dialect.requests).collect();
    names.dedup();
    names.join(" or ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(reporter: &str, code: &str, grpc: &str, count: f64) -> Series {
        let labels = [("reporter", reporter), ("response_code", code), ("grpc_response_status", grpc)];
        Series { labels: labels.map(|(k, v)| (k.into(), v.into())).into(), samples: vec![(1.0, 0.0), (2.0, count)] }
    }

    #[test]
    fn each_failed_request_counts_once_and_one_reporter_counts_the_requests() {
        let all = [
            series("source", "200", "", 80.0),
            series("source", "404", "", 4.0),
            series("source", "200", "5", 1.0),
            series("source", "200", "14", 1.0),
            series("source", "503", "14", 2.0),
            series("source", "0", "", 12.0),
            series("destination", "200", "", 80.0),
        ];
        assert_eq!(
            tally(&istio::ISTIO, &all, 0.0, 1.5),
            Some(Tally { reporter: "source", requests: 100.0, success_rate: 85.0, at_this_step: 0.0 })
        );
        assert_eq!(tally(&istio::ISTIO, &all[6..], 0.0, 0.0).unwrap().reporter, "destination");
    }

    #[test]
    fn the_worse_of_the_callers_and_the_servers_reports_counts() {
        let rate = |counts: [f64; 4]| {
            let kinds = [("source", "200"), ("source", "503"), ("destination", "200"), ("destination", "500")];
            let all = Vec::from_iter(
                kinds.iter().zip(counts).map(|((reporter, code), count)| series(reporter, code, "", count)),
            );
            tally(&istio::ISTIO, &all, 0.0, 0.0).unwrap().success_rate
        };
        assert_eq!(rate([100.0, 0.0, 100.0, 25.0]), 80.0, "retried with success");
        assert_eq!(rate([90.0, 10.0, 90.0, 0.0]), 90.0, "reached no pod");
        assert_eq!(rate([1.0, 1.0, 1000.0, 0.0]), 99.9, "few callers have a sidecar");
    }
}
