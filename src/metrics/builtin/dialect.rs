//! How each proxy names its request metrics.

use super::{envoy, istio, nginx, traefik};
use crate::{analysis::counts::Series, api::RoutingProvider, metrics::Subject, site::Role};

pub struct Dialect {
    /// The counter of requests.
    pub requests: &'static str,
    /// The histogram of their durations, without `_bucket`, `_count` or `_sum`.
    pub durations: &'static str,
    /// The milliseconds in one unit of that histogram.
    pub millis: f64,
    /// The label matchers, without braces, that pick one version's series of both. For the primary they must also pick
    /// the requests that it served before there was a canary.
    pub select: fn(&Subject, Role) -> String,
    /// Likewise, for the series that the version's own proxies report under other Services' names than `select` has.
    pub select_by_pod: Option<fn(&Subject, Role) -> String>,
    /// Whether a series of `requests` counts failed ones.
    pub is_failure: fn(&Series) -> bool,
    /// The values of the label `reporter`, best first, where several proxies report the same request. Requests are
    /// counted by the first that has most of them. `[""]` if there is no such label.
    pub reporters: &'static [&'static str],
}

/// The reporter that is the pod's own proxy. It counts each attempt, where a caller's proxy counts only the last.
pub const SERVER: &str = "destination";

impl Dialect {
    /// The bound of a bucket, in milliseconds.
    pub fn bound(&self, bucket: &Series) -> Option<f64> {
        bucket.label("le").parse::<f64>().ok().map(|bound| (bound * self.millis * 1e6).round() / 1e6)
    }

    /// Each bound, rising, and its value. Across an upgrade of Prometheus one bound has two spellings, which are added.
    pub fn by_bound(&self, buckets: &[Series]) -> Vec<(f64, f64)> {
        let each = buckets.iter().filter_map(|bucket| Some((self.bound(bucket)?, bucket.samples.first()?.1)));
        let mut all = Vec::from_iter(each.filter(|(_, value)| value.is_finite()));
        all.sort_by(|one, other| one.0.total_cmp(&other.0));
        let merged = all.chunk_by(|one, other| one.0 == other.0);
        merged.map(|same| (same[0].0, same.iter().map(|one| one.1).sum())).collect()
    }
}

/// The dialects that the subject's proxies may speak. The first for which Prometheus has series is used.
pub fn of(subject: &Subject) -> &'static [&'static Dialect] {
    match subject.router {
        RoutingProvider::Istio if subject.in_place().is_some() => &[&istio::BY_POD],
        RoutingProvider::Istio => &[&istio::ISTIO],
        RoutingProvider::GatewayApi => &[&istio::ISTIO, &traefik::GATEWAY, &traefik::GATEWAY_RENAMED, &envoy::GATEWAY],
        RoutingProvider::Nginx => {
            &[&nginx::NGINX, &nginx::RENAMED, &nginx::NAMESPACE_RENAMED, &traefik::INGRESS, &traefik::INGRESS_RENAMED]
        }
        RoutingProvider::Kuma => &[&envoy::KUMA],
        RoutingProvider::None => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_in_milliseconds_whatever_their_spelling() {
        let series = |le: &str| Series { labels: [("le".into(), le.into())].into(), samples: vec![(0.0, 2.0)] };
        let in_seconds = nginx::NGINX.by_bound(&["1.0", "+Inf", "0.025", "1"].map(series));
        assert_eq!(in_seconds, [(25.0, 2.0), (1000.0, 4.0), (f64::INFINITY, 2.0)]);
    }
}
