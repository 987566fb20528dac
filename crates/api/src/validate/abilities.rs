//! What validation must know about routers and workload kinds. Their descriptors are in the reconcile crate, which
//! depends on this one, so callers pass in that crate's `EXTENSIONS`.

use super::Findings;
use crate::backends::ProviderKind;
use crate::kinds::{HUB, RequestMatch, RolloutBlock, RoutingProvider, StringMatch, TrafficRouting, WorkloadKind};

/// Looks up the abilities of each router and workload kind.
pub struct Extensions {
    pub router: fn(RoutingProvider) -> &'static RouterAbilities,
    pub workload: fn(WorkloadKind) -> &'static WorkloadAbilities,
}

/// What a router can do besides weights.
pub struct RouterAbilities {
    /// Its value of `trafficRoutingProvider`.
    pub name: &'static str,
    /// The kinds of condition that it takes in `match`, such as `headers` or `uri.prefix`, or [`ANY_CONDITION`].
    pub conditions: &'static [&'static str],
    /// Whether it can copy requests to the canary.
    pub mirrors: bool,
    /// Whether it can keep a client on one version.
    pub session_affinity: bool,
    /// The fields of `trafficRouting` that shape the route that it generates.
    pub settings: &'static [&'static str],
    /// Whether its requests are always counted at a gateway, which sees nothing of a canary that gets no traffic.
    pub counts_at_gateway: bool,
    /// The provider that has the built-in metrics of its requests.
    pub request_metrics: ProviderKind,
    /// Its own default of `drainSeconds`, if its changes take longer to arrive than those of other routers.
    pub drain_seconds: Option<u32>,
    /// Whether it may be named for a workload that is updated in place.
    pub allows_in_place: bool,
    /// The namespace in which Kurator's Fleet plugin installs a shared load tester for it, if it does.
    pub shared_loader_namespace: Option<&'static str>,
    /// The router's own validation of the `match` entries that it supports. The string is the path of `trafficRouting`.
    pub check_matches: fn(&mut Findings, &str, &[RequestMatch]),
    /// The router's own validation of `settings`. The string is the path of `trafficRouting`.
    pub check_settings: fn(&mut Findings, &str, &TrafficRouting),
}

/// In [`RouterAbilities::conditions`], stands for every kind of condition.
pub const ANY_CONDITION: &str = "*";

pub struct WorkloadAbilities {
    /// Whether it runs one pod on each node, so that a canary is as large as the primary.
    pub runs_on_every_node: bool,
}

impl RolloutBlock {
    /// The load tester in `cluster`: the private one, or else the one that Kurator's Fleet plugin installs.
    pub fn loader_address(&self, namespace: &str, cluster: &str, extensions: &Extensions) -> Option<String> {
        if self.test_loader == Some(true) {
            return Some(format!("http://{}.{namespace}/", self.loader_name()));
        }
        let shared = (extensions.router)(self.traffic_routing_provider).shared_loader_namespace?;
        (cluster != HUB).then(|| format!("http://{shared}-testloader-{cluster}-loadtester.{shared}/"))
    }
}

impl RouterAbilities {
    /// The first kind of condition in `one` that the router lacks.
    pub fn lacks(&self, one: &RequestMatch) -> Option<String> {
        let has = |kind: &str| self.conditions.iter().any(|&own| own == ANY_CONDITION || own == kind);
        conditions(one).into_iter().find(|kind| !has(kind))
    }
}

/// The kinds of condition that `one` has, each as the path of its field.
pub(super) fn conditions(one: &RequestMatch) -> Vec<String> {
    let form = |pattern: &StringMatch| match pattern {
        StringMatch { exact: Some(_), .. } => "exact",
        StringMatch { prefix: Some(_), .. } => "prefix",
        StringMatch { suffix: Some(_), .. } => "suffix",
        _ => "regex",
    };
    let patterns = [("uri", &one.uri), ("scheme", &one.scheme), ("method", &one.method), ("authority", &one.authority)];
    let patterns = patterns.into_iter().filter_map(|(field, set)| Some(format!("{field}.{}", form(set.as_ref()?))));
    let others = [
        ("headers", one.headers.iter().flatten().next().is_some()),
        ("withoutHeaders", one.without_headers.iter().flatten().next().is_some()),
        ("queryParams", one.query_params.iter().flatten().next().is_some()),
        ("ignoreUriCase", one.ignore_uri_case == Some(true)),
        ("port", one.port.is_some_and(|port| port > 0)),
        ("gateways", one.gateways.iter().flatten().next().is_some()),
        ("sourceLabels", one.source_labels.iter().flatten().next().is_some()),
        ("sourceNamespace", one.source_namespace.as_ref().is_some_and(|name| !name.is_empty())),
    ];
    patterns.chain(others.into_iter().filter(|(_, set)| *set).map(|(field, _)| field.into())).collect()
}
