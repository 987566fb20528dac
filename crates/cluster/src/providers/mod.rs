//! Metric providers. Each has a folder with one implementation of [`Provider`], and a line in `registry`.
//!
//! The files beside those folders hold what all providers share.

mod alb;
mod audit;
mod backend;
mod budget;
mod check;
#[cfg(test)]
mod conformance;
mod job;
mod prometheus;
mod provider;
mod queue;
mod route_names;
mod secret_uses;
mod secrets;
mod sides;
#[cfg(test)]
mod testing;
pub mod trial;
mod web;

use std::sync::Arc;

use crate::{
    connection::{Client, Cluster},
    outbound::{Endpoint, Http},
};
pub use backend::Round;
pub use check::check_all;
pub use prometheus::{inventory, sharing};
pub use provider::{Interval, Provider};
pub use secret_uses::SecretUse;
pub use secrets::Secrets;
pub use tidegate_api::backends::Failure;
use tidegate_api::{
    Address, Compare, Metric, MetricProvider, ProviderKind, RoutingProvider, SecretName, Via, object::Kind,
    query::Variables,
};
use tidegate_reconcile::{context::Role, traffic::descriptor};
use tidegate_release::{
    Cursor, SampleRequest,
    analysis::compare::{Counts, Reading},
};

pub const DEFAULT_ADDRESS: &str = "http://prometheus.istio-system:9090";

/// Where one cluster's metrics are.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub address: String,
    pub via: Option<Via>,
    /// The server's credentials, which are sent to no other address.
    pub secret: Option<SecretName>,
    /// The label and value that pick this cluster, on a server that holds several.
    pub cluster_label: Option<(String, String)>,
}

impl Source {
    /// Where a custom query goes. `own` is the provider's address, if it has one.
    fn endpoint<'a>(&'a self, provider: &MetricProvider, own: Option<&'a str>) -> Endpoint<'a> {
        Endpoint {
            address: own.unwrap_or(&self.address),
            via: provider.via.or(self.via.filter(|_| own.is_none())),
            skip_verify: provider.insecure_skip_verify == Some(true),
        }
    }

    fn is_at(&self, endpoint: &Endpoint) -> bool {
        endpoint.address == self.address && endpoint.via == self.via
    }
}

/// The canary to measure, in one cluster.
#[derive(Clone)]
pub struct Subject {
    /// The Rollout's namespace and name.
    pub rollout: String,
    pub http: Http,
    /// The member's connection, for addresses inside it.
    pub cluster: Option<Arc<Cluster>>,
    pub source: Source,
    pub router: RoutingProvider,
    /// The workload's kind.
    pub kind: Option<Kind>,
    /// The Service port that is being released.
    pub port: u32,
    /// The clusters whose built-in queries are batched with this one's.
    pub group: Option<Arc<sharing::Group>>,
    /// The round of checks whose clusters share their calls to a back end.
    pub round: Option<Arc<Round>>,
    pub secrets: Secrets,
    pub variables: Variables,
}

impl Subject {
    /// The client for the member's API server, or the message for a member that has no connection.
    fn member(&self) -> Result<&Client, &'static str> {
        self.cluster.as_deref().map(Cluster::client).ok_or("the cluster does not answer")
    }

    /// The name of the workload that runs one version's pods.
    fn workload_name(&self, role: Role) -> String {
        if self.in_place().is_some() { self.variables.name.clone() } else { role.workload(&self.variables.name) }
    }

    /// The workload's kind, if it is updated in place.
    fn in_place(&self) -> Option<Kind> {
        self.kind.filter(|kind| kind.is_partitioned())
    }
}

fn registry(kind: ProviderKind) -> &'static dyn Provider {
    match kind {
        ProviderKind::Prometheus => &prometheus::Prometheus,
        ProviderKind::Web => &web::Web,
        ProviderKind::Job => &job::Jobs,
        ProviderKind::Audit => &audit::Audits,
        ProviderKind::Alb => &alb::Alb,
        ProviderKind::Backend(backend) => backend,
    }
}

/// The provider that has the router's request metrics.
fn request_metrics(router: RoutingProvider) -> ProviderKind {
    descriptor(router).abilities.request_metrics
}

/// `None` if the metric names a type of provider that tidegate lacks.
fn provider_kind(metric: &Metric, router: RoutingProvider) -> Option<ProviderKind> {
    if metric.follows_router() { Some(request_metrics(router)) } else { metric.provider_kind() }
}

fn provider(metric: &Metric, router: RoutingProvider) -> Option<&'static dyn Provider> {
    provider_kind(metric, router).map(registry)
}

/// The address of the metric's own to which it would send its Secret, if the Secret must allow that.
pub fn chosen_address(metric: &Metric) -> Option<Address> {
    metric.provider()?.own_address()?;
    let source = Source { address: String::new(), via: None, secret: None, cluster_label: None };
    Some(registry(metric.provider_kind()?).secret_use(metric, &source)?.1)
}

/// The provider from which `compare` reads its counts.
fn counting(compare: &Compare, router: RoutingProvider) -> &'static dyn Provider {
    let kind = if compare.reads_router() { request_metrics(router) } else { ProviderKind::Prometheus };
    registry(compare.backend().map_or(kind, ProviderKind::Backend))
}

/// Reads both versions' counters in one cluster, for `compare`.
pub async fn read_counters(compare: &Compare, subject: &Subject, request: &SampleRequest, cursor: &Cursor) -> Reading {
    match counting(compare, subject.router).read_counters(compare, subject, request, cursor).await {
        Err(Failure::RateLimited(why)) => Ok(Counts { missing: Some(why), rate_limited: true, ..Counts::default() }),
        counts => counts.map_err(|failure| failure.to_string()),
    }
}
