//! Explains why a proxy's series can't give a count, and what to do about it.

use super::{
    cluster_matcher,
    dialect::{Dialect, ReadSeries},
    version::Filter,
};
use crate::providers::{
    Subject,
    prometheus::{self, Failure},
    route_names,
};
use tidegate_api::query::escape;
use tidegate_reconcile::{
    context::Role,
    traffic::dialect::{SetupCheck, VersionLabels},
};
use tidegate_release::analysis::counts::Series;

pub const SUM_OVER_PODS: &str = "is a sum over pods, and a scrape in which that falls can't be counted; use the \
                                 Prometheus that scrapes the proxies";

/// The request counters of `dialects`, for a message.
pub fn names(dialects: &[&Dialect]) -> String {
    let mut names = Vec::new();
    for dialect in dialects.iter().filter(|dialect| !dialect.requests.ends_with("_xx")) {
        if !names.contains(&dialect.requests) {
            names.push(dialect.requests);
        }
    }
    names.join(" or ")
}

fn lacks(dialect: &Dialect, label: &str, consequence: &str) -> String {
    let by = dialect.diagnosis.label_dropped_by;
    format!("{} has no label {label}, so {consequence}; {by} may be dropping it", dialect.requests)
}

/// Fails if the series lack a label that is needed to count failures. Only series that rose in the last minute of
/// traffic are checked, because a proxy keeps exporting its old series after a label is restored.
pub fn require_labels(dialect: &Dialect, all: &[Series]) -> Result<(), Failure> {
    let counters = || all.iter().filter(|series| series.label("__name__") == dialect.requests);
    let times = counters().flat_map(|series| &series.samples).filter(|(_, count)| *count > 0.0).map(|(time, _)| *time);
    let latest = times.reduce(f64::max);
    let in_use = counters().filter(|series| latest.is_none_or(|latest| series.sum_after(latest - 60.0) > 0.0));
    dialect
        .missing_label(&Vec::from_iter(in_use))
        .map_or(Ok(()), |label| Err(Failure::Unusable(lacks(dialect, label, "failures can't be counted"))))
}

/// What to add to "no requests were counted", if there are series.
pub fn hint(dialect: &Dialect, all: &[Series], has_gaps: bool) -> Option<String> {
    Some(match all.iter().map(|series| series.samples.len()).max()? {
        _ if has_gaps => format!("; {} {SUM_OVER_PODS}", dialect.requests),
        1 => "; the window must span two scrapes".into(),
        _ => String::new(),
    })
}

/// Returns a message if the version's requests are counted without a label that identifies the version. Its earlier
/// series may still exist.
pub async fn dropped_label(subject: &Subject, dialects: &[&Dialect], role: Role) -> Result<Option<String>, Failure> {
    let known = dialects.iter().find_map(|dialect| Some((dialect, dialect.diagnosis.version_labels?)));
    let Some((dialect, labels)) = known else { return Ok(None) };
    let label = first_dropped(subject, dialect, labels, role).await?;
    Ok(label.map(|label| lacks(dialect, label, "the versions can't be told apart")))
}

/// Why Prometheus will never have the version's series, if a cause can be found. Usually the version has just had no
/// request yet.
pub async fn cause(
    subject: &Subject,
    dialects: &[&Dialect],
    filter: &Filter,
    role: Role,
) -> Result<Option<String>, Failure> {
    if let Some(cause) = dropped_label(subject, dialects, role).await? {
        return Ok(Some(cause));
    }
    // The remaining checks are about the router's setup, and run on the primary before there is a canary.
    if role == Role::Canary {
        return Ok(None);
    }
    let mut checked = Vec::new();
    for dialect in dialects {
        let Some(check) = dialect.diagnosis.setup else { continue };
        if checked.contains(&dialect.proxy) || (filter.selects_more() && !check.with_also_select) {
            continue;
        }
        checked.push(dialect.proxy);
        if let Some(cause) = setup_fault(subject, dialect, check).await? {
            return Ok(Some(cause));
        }
    }
    Ok(None)
}

/// A label that picks the version, and that the series of its requests lack.
async fn first_dropped(
    subject: &Subject,
    dialect: &Dialect,
    labels: VersionLabels,
    role: Role,
) -> Result<Option<&'static str>, Failure> {
    let (variables, name, cluster) = (&subject.variables, dialect.requests, cluster_matcher(subject));
    let workload = subject.workload_name(role);
    let [workload, namespace] = [&workload, &variables.namespace].map(|value| escape(value));
    let [workload_label, namespace_label] = labels.workload;
    let own = format!("{workload_label}=\"{workload}\",{namespace_label}=\"{namespace}\"");
    for &label in labels.needed {
        let lacking = |matchers: &str| {
            format!(
                "(count({name}{{{matchers}{label}=\"\"{cluster}}}) unless count({name}{{{matchers}{label}!=\"\"{cluster}}}))"
            )
        };
        if !prometheus::ask(subject, &lacking(&format!("{own},"))).await?.is_empty() {
            return Ok(Some(label));
        }
    }
    Ok(None)
}

async fn setup_fault(subject: &Subject, dialect: &Dialect, check: SetupCheck) -> Result<Option<String>, Failure> {
    let routes = route_names::leading(subject, check.routes).await.unwrap_or_default();
    if routes.is_empty() {
        return Ok(None);
    }
    let Some(fault) = (check.find)(&subject.variables.namespace, &routes) else { return Ok(None) };
    if let Some(matchers) = &fault.if_series {
        let query = format!("count({}{{{matchers}{}}})", dialect.requests, cluster_matcher(subject));
        if prometheus::ask(subject, &query).await?.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(fault.message))
}
