//! Kubernetes's External Metrics API. As in Flagger, the query is `NAMESPACE/METRIC?labelSelector=SELECTOR`.

use jiff::Timestamp;
use serde_json::Value;

use super::{Backend, Failure, Point, Query, Request, Series, json};
use crate::{
    Message,
    object::{json::text, quantity},
    query::Quoting,
};

pub static BACKEND: Backend = Backend {
    name: "externalmetrics",
    title: "the External Metrics API",
    address: |provider| Ok(provider.own_address().map(Into::into)),
    has_regions: false,
    is_vendors_host: |_| false,
    account_keys: &["token"],
    is_secret_optional: true,
    // It has only the latest value, and says when that was measured.
    delay_seconds: 0,
    resolution_seconds: 1,
    has_periods: false,
    query_has_window: false,
    has_patterns: false,
    quoting: Quoting { plain: ":@", ..Quoting::NONE },
    check: |query| parts(query).map(drop),
    request,
    read,
    group: None,
    counts: None,
};

/// The namespace, the metric's name and the label selector.
fn parts(query: &str) -> Result<(&str, &str, Option<String>), Message> {
    let (path, parameters) = query.trim().split_once('?').unwrap_or((query.trim(), ""));
    let (namespace, metric) = path.split_once('/').unwrap_or(("", path));
    let namespace = if namespace.is_empty() { "default" } else { namespace };
    let is_metric = metric.starts_with(|first: char| first.is_ascii_alphanumeric())
        && metric.chars().all(|one| one.is_ascii_alphanumeric() || "_.:@|-".contains(one));
    let is_namespace = namespace.chars().all(|one| one.is_ascii_lowercase() || one.is_ascii_digit() || one == '-');
    let mut pairs = form_urlencoded::parse(parameters.as_bytes());
    match (pairs.next(), pairs.next()) {
        (selector, None)
            if is_metric && is_namespace && selector.as_ref().is_none_or(|(name, _)| name == "labelSelector") =>
        {
            Ok((namespace, metric, selector.map(|(_, selector)| selector.into())))
        }
        _ => Err("is not of the form NAMESPACE/METRIC?labelSelector=SELECTOR".into()),
    }
}

fn request(query: &Query) -> Result<Request, String> {
    let (namespace, metric, selector) = parts(query.text).map_err(|why| format!("the query {why}"))?;
    let path = format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/{namespace}/{}", metric.replace('|', "%7C"));
    let request = Request::get(&path, &Vec::from_iter(selector.as_deref().map(|selector| ("labelSelector", selector))));
    Ok(Request { namespace: Some(namespace.into()), ..request })
}

fn read(query: &Query, status: u16, body: &[u8]) -> Result<Vec<Series>, Failure> {
    let answer = json(body);
    if status != 200 {
        return Err(Failure::of_status(status, text(&answer["message"])));
    }
    let series = |item: &Value| {
        let time = text(&item["timestamp"]).parse::<Timestamp>().ok()?.min(query.to);
        Some(Series::of([Point { start: time, end: time, value: quantity(text(&item["value"]))? }]))
    };
    let all = match &answer["items"] {
        Value::Null if answer["kind"] == "ExternalMetricValueList" => Some(Vec::new()),
        list => list.as_array().and_then(|list| list.iter().map(series).collect()),
    };
    all.ok_or_else(Failure::unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_can_reach_no_other_path() {
        assert_eq!(parts("a/b?labelSelector=x%3Dy"), Ok(("a", "b", Some("x=y".into()))));
        for query in ["../secrets", "a/..", "a/b/c", "a/b%2F", "a/b?watch=true", ""] {
            assert!(parts(query).is_err(), "{query}");
        }
    }
}
