//! Runs one round of metric checks. This applies what all providers share: the initial delay and `minRequests`.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::{Interval, Provider, Subject, provider, registry, request_metrics, route_names, sides};
use tidegate_api::{Check, Metric, ProviderKind, Verdict};
use tidegate_release::{
    AnalysisRequest,
    analysis::{Measurement, Sample, after_delay, judge, span::Span},
};

/// How long to wait for the remaining metrics once they can no longer change the round's result.
const GRACE: Duration = Duration::from_secs(3);

/// Runs one cluster's checks. A server that hangs doesn't delay another metric's failure, and doesn't delay the round
/// if its metric is a dry run.
pub async fn check_all(metrics: &[Metric], subject: &Subject, round: &AnalysisRequest) -> Vec<Check> {
    let (subject, round) = &match sides::resolve(subject).await {
        Ok((resolved, _)) => (resolved, sides::window(subject, round)),
        Err(error) => return metrics.iter().map(|metric| judge(metric, Measurement::Error(error.clone()))).collect(),
    };
    let unanswered = |metric| judge(metric, Measurement::Waiting("it had not answered when the round ended".into()));
    let mut checks: Vec<Check> = metrics.iter().map(unanswered).collect();
    let mut running: FuturesUnordered<_> = metrics
        .iter()
        .enumerate()
        .map(|(at, metric)| async move { (at, check(metric, subject, round).await) })
        .collect();
    let (mut awaited, mut end) = (metrics.iter().filter(|metric| !metric.is_dry_run()).count(), None);
    while let Ok(Some((at, check))) =
        timeout(end.map_or(Duration::MAX, |end: Instant| end - Instant::now()), running.next()).await
    {
        awaited -= usize::from(!check.dry_run);
        if !check.dry_run && (awaited == 0 || check.result == Verdict::Fail) {
            end.get_or_insert(Instant::now() + GRACE);
        }
        checks[at] = check;
    }
    checks
}

async fn check(metric: &Metric, subject: &Subject, round: &AnalysisRequest) -> Check {
    let cut = match after_delay(metric, round.interval, round.wave_since, Timestamp::now()) {
        Ok(cut) => cut,
        Err(waiting) => return judge(metric, waiting),
    };
    let Some(provider) = provider(metric, subject.router) else {
        return judge(&cut, Measurement::Error("its provider is not supported".into()));
    };
    match provider.interval() {
        Interval::Window => judge(&cut, in_window(provider, metric, &cut, subject, round).await),
        Interval::OwnWindow => judge(&cut, measure(provider, metric, subject, round).await),
        Interval::Unused => judge(metric, measure(provider, metric, subject, round).await),
    }
}

/// Measures `cut`, which is `metric` without its initial delay, with the window in the subject's variables.
async fn in_window(
    provider: &dyn Provider,
    metric: &Metric,
    cut: &Metric,
    subject: &Subject,
    round: &AnalysisRequest,
) -> Measurement {
    let (now, mut subject) = (Timestamp::now(), subject.clone());
    let span = Span::of(metric, 1, round, now);
    if metric.delay().is_zero() {
        let span = span.unwrap_or_else(|_| Span::latest(cut, 1, now));
        subject.variables.window = [span.start, span.end];
        return measure(provider, cut, &subject, round).await;
    }
    let span = match span {
        Ok(span) => span,
        Err(waiting) => return waiting,
    };
    subject.variables.window = [span.start, span.end];
    let cut = cut.with_interval(span.end.duration_since(span.start).as_secs_f64());
    span.settle(metric, measure(provider, &cut, &subject, round).await, span.end)
}

async fn measure(provider: &dyn Provider, metric: &Metric, subject: &Subject, round: &AnalysisRequest) -> Measurement {
    let subject = &match route_names::resolve(metric, subject).await {
        Ok(resolved) => resolved,
        Err(error) => return Measurement::Error(error),
    };
    if metric.custom_metric.is_none() || metric.requests_needed() == 0 {
        return provider.measure(metric, subject, round).await;
    }
    // If the query can't look further back, earlier requests must not count toward `minRequests`.
    let can_widen = provider.can_widen(metric, subject);
    let reached_at = if can_widen { round.reached_at } else { Timestamp::now() };
    let counting = AnalysisRequest { reached_at, ..round.clone() };
    let counter = match metric.custom_metric.as_ref().and_then(|custom| custom.requests_query.as_ref()) {
        _ if provider.counts_own_requests(metric) => provider,
        Some(_) => registry(ProviderKind::Prometheus),
        None => registry(request_metrics(subject.router)),
    };
    let (counted, seconds) = match counter.count_requests(metric, subject, &counting).await {
        Ok(counted) => counted,
        Err(Measurement::Error(error)) => {
            return Measurement::Error(format!("counting requests for minRequests: {error}"));
        }
        Err(unknown) => return unknown,
    };
    let is_widened = can_widen && seconds > metric.interval().as_secs_f64() + 1.0;
    let widened = is_widened.then(|| metric.with_interval(seconds));
    let value = match provider.measure(widened.as_ref().unwrap_or(metric), subject, round).await {
        Measurement::Value(value) => value,
        measured => return measured,
    };
    let mut sample = Sample { value, ..counted };
    if is_widened && metric.range().excludes(value) {
        let recent = provider.measure(metric, subject, round).await;
        sample.has_recent_fault = matches!(recent, Measurement::Value(value) if metric.range().excludes(value));
    }
    Measurement::Sampled(sample)
}
