//! How each proxy names its request metrics. The built-in metrics, `compare`, `doctor` and the templates in
//! `analysis-templates/` all go by these. A router's own dialects are in its folder, and this folder has what several
//! routers share.

pub(super) mod envoy;
pub mod traefik;

use std::collections::HashSet;

use serde_json::Value;

use super::{descriptor, descriptors};
use crate::context::Role;
use tidegate_api::{
    Proxy, RoutingProvider,
    object::{Kind, Shared},
    query::Variables,
};

/// The workload whose series are selected.
pub struct Target<'a> {
    pub variables: &'a Variables,
    /// Returns the users' objects of a kind that mention the workload's Service, or nothing if they are not known.
    pub related: &'a dyn Fn(Kind) -> Vec<Shared>,
}

pub struct Dialect {
    pub proxy: Proxy,
    /// The counter of requests.
    pub requests: &'static str,
    /// The histogram of their durations, without `_bucket`, `_count` or `_sum`.
    pub durations: &'static str,
    /// The milliseconds in one unit of that histogram.
    pub millis: f64,
    /// Returns the label matchers, without braces, that select one version's series of both metrics. For the primary
    /// they must also select the requests that it served before there was a canary.
    pub select: fn(&Target, Role) -> String,
    /// Like `select`, for the series that the version's own proxies report under Service names that `select` doesn't
    /// match.
    pub select_by_pod: Option<fn(&Target, Role) -> String>,
    /// The label that holds the response status.
    pub status: &'static str,
    /// The statuses, besides those that begin with 5, of requests that failed.
    pub failures: &'static [&'static str],
    /// The statuses of requests that the client cancelled.
    pub cancellations: &'static [&'static str],
    pub grpc: Option<Grpc>,
    /// The values of the label `reporter`, for when several proxies report the same request. The series within one
    /// inner list are summed. Requests are counted from the first list that has most of them. It is `[[""]]` if there
    /// is no such label.
    pub sides: &'static [Side],
    /// The dialect to use instead for a workload that is updated in place.
    pub in_place: Option<&'static Dialect>,
    pub diagnosis: Diagnosis,
}

/// What is known about why a proxy's series may be missing or unusable.
#[derive(Clone, Copy)]
pub struct Diagnosis {
    /// What can drop a label from the series, for messages.
    pub label_dropped_by: &'static str,
    /// Set if a version's series can be found without the labels that `select` needs.
    pub version_labels: Option<VersionLabels>,
    /// Set if the proxy can be set up so that a version never has series.
    pub setup: Option<SetupCheck>,
    /// Why the series can't be used with `sessionAffinity`, if they can't.
    pub affinity_fault: Option<&'static str>,
}

impl Diagnosis {
    /// For a proxy with no known faults of its own.
    pub const GENERAL: Diagnosis =
        Diagnosis { label_dropped_by: "a relabelling rule", version_labels: None, setup: None, affinity_fault: None };
}

#[derive(Clone, Copy)]
pub struct VersionLabels {
    /// The labels that `select` needs.
    pub needed: &'static [&'static str],
    /// The labels with the name and the namespace of the workload that served a request.
    pub workload: [&'static str; 2],
}

#[derive(Clone, Copy)]
pub struct SetupCheck {
    /// The kinds of route that `find` looks at.
    pub routes: &'static [Kind],
    /// Whether the check also applies to a metric that has `alsoSelect`.
    pub with_also_select: bool,
    /// Takes the workload's namespace and the routes that lead to its Service, of which there is at least one.
    pub find: fn(&str, &[Value]) -> Option<SetupFault>,
}

pub struct SetupFault {
    pub message: String,
    /// If set, the fault exists only if the counter of requests has series with these label matchers.
    pub if_series: Option<String>,
}

pub type Side = &'static [&'static str];

/// How a proxy reports gRPC calls.
#[derive(Clone, Copy)]
pub struct Grpc {
    /// The label that holds the protocol. Its value begins with `grpc` for gRPC calls.
    pub protocol: &'static str,
    /// The label with the gRPC code.
    pub code: &'static str,
    /// The codes that indicate a server error.
    pub failures: &'static [&'static str],
}

/// The server pod's own proxy. It counts each attempt, whereas a caller's proxy counts only the last.
pub const SERVER: Side = &["destination"];

/// For a proxy that has no label `reporter`.
pub const ONE_SIDE: &[Side] = &[&[""]];

/// The dialects of `proxy`, or else those that the proxies of `router` may use, in the order in which to try them.
pub fn candidates(router: RoutingProvider, proxy: Option<Proxy>, is_in_place: bool) -> Vec<&'static Dialect> {
    let mut all = match proxy {
        Some(proxy) => descriptors().flat_map(|one| one.dialects).copied().filter(|one| one.proxy == proxy).collect(),
        None => descriptor(router).dialects.to_vec(),
    };
    // Two routers may list the same dialect.
    let mut seen = HashSet::new();
    all.retain(|one| seen.insert(std::ptr::from_ref(*one)));
    if is_in_place {
        all.iter_mut().for_each(|one| *one = one.in_place.unwrap_or(one));
    }
    all
}

/// The versions whose pattern matches `name`.
#[cfg(test)]
fn side(name: &str, pattern: impl Fn(Role) -> String) -> String {
    let takes = |role: &Role| regex::Regex::new(&format!("^(?:{})$", pattern(*role))).unwrap().is_match(name);
    Role::BOTH.into_iter().filter(takes).map(Role::name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_proxy_gives_each_of_its_dialects_once_whatever_the_router() {
        let count = |proxy| candidates(RoutingProvider::None, Some(proxy), false).len();
        assert_eq!(
            [Proxy::Istio, Proxy::Traefik, Proxy::Nginx, Proxy::EnvoyGateway, Proxy::Kuma].map(count),
            [1, 4, 3, 2, 2]
        );
        assert_eq!(candidates(RoutingProvider::Istio, None, true)[0].sides, [SERVER]);
    }
}
