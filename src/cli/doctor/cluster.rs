//! Checks one cluster for `doctor`. It plans a reconcile as the controller would, and discards the writes.

use http::Method;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    credentials,
    permissions::{self, Permission},
    report::{Column, Finding, Grade, Row},
    series::{self, Found},
};
use crate::{cli::member, controller::inspect::Inspection};
use tidegate_api::{
    HUB, Note, Reason, RolloutSpec, RoutingProvider,
    access::Connection,
    object::{Kind, Object},
    state::ObservedState,
    validate::one_of,
};
use tidegate_cluster::{Cluster, Reader, providers::inventory};
use tidegate_reconcile::{
    context::{CacheResult, ClusterContext, ClusterReader, Outcome},
    delivery::injection::has_sidecars,
    fail_safe,
    traffic::{self, InstalledIf},
    workload,
};

const READ_FAILED_REMEDY: &str = "fix the permissions if their check failed, or else check the cluster's API server";

pub struct ClusterCheck<'a> {
    pub inspection: &'a Inspection,
    /// False when a whole Fleet is checked, in which case there is no workload.
    pub is_rollout: bool,
    pub needed: &'a [Permission],
}

impl ClusterCheck<'_> {
    pub async fn run(&self, name: &str) -> (Row, Option<Found>) {
        let mut row = Row::new(name);
        let secret = self.inspection.kubeconfig_secret(name).await;
        if let Some(secret) = &secret {
            credentials::check_token(secret, Timestamp::now(), &mut row);
        }
        let has_tunnel = secret.is_some_and(|secret| Connection::of(&secret) == Some(Connection::Agent));
        let Some(cluster) = self.reach(has_tunnel, &mut row).await else { return (row, None) };
        // On the hub these are the user's credentials, which say nothing about the controller's.
        if name != HUB {
            self.permissions(&cluster, &mut row).await;
            super::guards::check(cluster.client(), &mut row).await;
            credentials::check_agent(cluster.client(), self.inspection.agent_settings(), &mut row).await;
        }
        self.add_controller_report(&mut row).await;
        if self.is_rollout && self.inspection.spec.block.workload.is_on_hub() {
            self.workload_on_hub(&mut row);
        } else if self.is_rollout {
            self.workload_and_router(&cluster, &mut row).await;
        } else {
            routers(&cluster, &mut row).await;
        }
        let found = self.metrics(&mut row).await;
        (row, found)
    }

    async fn reach(&self, has_tunnel: bool, row: &mut Row) -> Option<std::sync::Arc<Cluster>> {
        let cluster = match self.inspection.connect(&row.name).await {
            Ok(cluster) => cluster,
            Err(why) => {
                let remedy = "ask for the right to read the Secrets of this namespace of the hub";
                row.add(Finding::of(Some(Column::Reachable), Grade::Failed, &why, remedy));
                return None;
            }
        };
        let Err(error) = cluster.client().call(Method::GET, "/version", &Value::Null).await else {
            row.checked(Column::Reachable);
            return Some(cluster);
        };
        let no_answer = format!("it doesn't answer this machine: {error}");
        let (message, remedy) = match (error.code(), self.inspection.is_reached(&row.name).await) {
            (None, _) if has_tunnel => (
                format!("the controller doesn't answer at {}: {error}", cluster.client().address()),
                "check agents.address in the chart, and after changing it run `tidegate join` again",
            ),
            (Some(502), Some(Err(why))) if has_tunnel => {
                (why, "check that the cluster is up, and that its agent can reach the hub")
            }
            (Some(401), _) => (no_answer, "its token is no longer valid, so run `tidegate join` for it again"),
            (Some(502), _) => {
                (no_answer, "check that the cluster is up, and that its agent runs and can reach the hub")
            }
            (_, Some(Ok(true))) => {
                (no_answer, "the controller last found it ready, so try from a machine on the hub's network")
            }
            _ => (
                no_answer,
                "check that the cluster is up, and if its address is wrong run `tidegate join` again with --server",
            ),
        };
        row.fail(Column::Reachable, &message, remedy);
        None
    }

    /// Adds what the controller reports, because this machine may reach a cluster that the hub can't.
    async fn add_controller_report(&self, row: &mut Row) {
        match self.inspection.is_reached(&row.name).await {
            Some(Ok(false)) => {
                row.warn(Column::Reachable, "no controller has reported on it", "check that the controller runs");
            }
            // A forbidden watch also makes a cluster unready, and that is already reported under permissions.
            Some(Err(why)) if !row.has_failed(Column::Permissions) => {
                let remedy = "if the hub needs another address for it, run `tidegate join` again with --server";
                row.fail(Column::Reachable, &format!("it answers this machine, but not the controller: {why}"), remedy);
            }
            _ => {}
        }
    }

    async fn permissions(&self, cluster: &Cluster, row: &mut Row) {
        let own = cluster.namespaces().first().copied();
        let namespace = if self.is_rollout { self.inspection.namespace.as_str() } else { own.unwrap_or("") };
        if own.is_some() && !cluster.namespaces().contains(&namespace) {
            let message = format!("the cluster was not joined for namespace {namespace}");
            return row.fail(
                Column::Permissions,
                &message,
                "run `tidegate join` for it again, with that in --namespaces",
            );
        }
        let roles = [
            (self.needed, "run `tidegate join` for it again, or apply deploy/member.yaml there and bind its role"),
            (&permissions::for_policies(&self.inspection.spec), "apply deploy/member-policies.yaml there"),
        ];
        for (needed, remedy) in roles.into_iter().filter(|(needed, _)| !needed.is_empty()) {
            let message = match permissions::lacking(cluster.client(), needed, namespace, own.is_some()).await {
                Ok(lacking) if lacking.is_empty() => continue,
                Ok(lacking) if lacking.iter().all(|one| one.is_optional()) => {
                    let message = format!("the controller may not {}", permissions::describe(&lacking));
                    row.warn(Column::Permissions, &message, remedy);
                    continue;
                }
                Ok(lacking) => format!("the controller may not {}", permissions::describe(&lacking)),
                Err(error) => format!("they can't be reviewed: {error}"),
            };
            return row.fail(Column::Permissions, &message, remedy);
        }
        row.checked(Column::Permissions);
    }

    /// Only the controller may have the rights to check such a workload, so this repeats what it has found.
    fn workload_on_hub(&self, row: &mut Row) {
        let Some(seen) = self.inspection.status.cluster(&row.name) else {
            return row.warn(Column::Workload, "the controller has not looked at it", "apply it, and run this again");
        };
        row.checked(Column::Workload);
        let problem = seen.problem.iter().map(|note| (Grade::Failed, note));
        for (grade, note) in problem.chain(seen.warnings.iter().map(|note| (Grade::Warning, note))) {
            row.add(Finding::of(Some(Column::Workload), grade, &note.to_message(), "see `tidegate status`"));
        }
    }

    async fn workload_and_router(&self, cluster: &Cluster, row: &mut Row) {
        let Inspection { spec, owner, namespace, .. } = self.inspection;
        let desired = &self.inspection.desired(&row.name);
        let look = |reader: &Reader| -> CacheResult<(ObservedState, ObservedState, Option<Timestamp>)> {
            let ctx = ClusterContext { reader, spec, owner, namespace, desired, now: Timestamp::now() };
            // The router can be checked before the workload exists.
            let live = ctx.get(ctx.kind(), ctx.workload())?.unwrap_or_else(|| Object(Value::Null).into());
            let (router, mut routed) = (traffic::router(spec.block.traffic_routing_provider), Outcome::default());
            router.inspect(&ctx, &live, &mut routed)?;
            let reconciled = workload::plan(&ctx)?.observed;
            // A reconcile validates the routes only before adoption and before a wave, so validate them here.
            if ctx.has_service()
                && reconciled.problem.as_ref().is_none_or(|problem| problem.reason == Reason::RouteRefused)
                && let Some(service) = ctx.get(Kind::Service, ctx.service())?
            {
                traffic::are_accepted(&ctx, router, &service, &mut routed);
            }
            Ok((routed.observed, reconciled, fail_safe::withdrawn_at(&ctx).ok().flatten()))
        };
        match member::read(cluster, look).await {
            Ok((router, reconciled, withdrawn_at)) => {
                add_findings(spec, &router, &reconciled, row);
                if let Some(time) = withdrawn_at {
                    let message = format!("its agent withdrew the canary at {time:.0}, as the hub was lost");
                    let remedy =
                        "the step starts again when the hub is back, so run `tidegate abort` if the canary is bad";
                    row.warn(Column::Workload, &message, remedy);
                }
            }
            Err(why) => row.fail(Column::Workload, &why, READ_FAILED_REMEDY),
        }
    }

    async fn metrics(&self, row: &mut Row) -> Option<Found> {
        let (spec, subject) = (&self.inspection.spec, self.inspection.subject(&row.name));
        if !self.is_rollout || inventory::needs_prometheus(spec.policy(), subject.router) {
            if inventory::needs_identity(None, &subject) {
                series::warn_of_identity(Column::Prometheus, "its Prometheus", row);
                return None;
            }
            if let Some(why) = inventory::silence(&subject).await {
                let remedy = "start it, or give its address with `tidegate join --prometheus URL` or in the Fleet's \
                            spec.prometheus";
                row.fail(Column::Prometheus, &why, remedy);
                return None;
            }
            row.checked(Column::Prometheus);
        }
        series::check_cluster(spec, &subject.source, inventory::take(spec.policy(), &subject).await, row)
    }
}

async fn routers(cluster: &Cluster, row: &mut Row) {
    let known = Vec::from_iter(
        traffic::descriptors().filter_map(|router| Some((router.abilities.name, router.installation.as_ref()?))),
    );
    let look = |reader: &Reader| {
        let (mut by_crd, mut by_object) = (Vec::new(), Vec::new());
        for &(name, installation) in &known {
            match installation.sign {
                InstalledIf::Serves(kind) => by_crd.extend(reader.serves(kind)?.then_some(name)),
                InstalledIf::Mentions(kind, text) => {
                    by_object.extend((!reader.mentioning(kind, text)?.is_empty()).then_some(name))
                }
            }
        }
        Ok([by_crd, by_object].concat())
    };
    match member::read(cluster, look).await {
        Ok(found) if found.is_empty() => {
            let products = Vec::from_iter(known.iter().map(|(_, installation)| installation.product));
            let remedy = &format!("install {}, or use trafficRoutingProvider none", one_of(&products));
            row.warn(Column::Router, "it has no router, so traffic can be split only by the number of pods", remedy);
        }
        Ok(found) => {
            row.routers = found;
            row.checked(Column::Router);
        }
        Err(why) => row.fail(Column::Router, &why, READ_FAILED_REMEDY),
    }
}

/// Adds the results of the router's inspection and of a full reconcile to their columns.
fn add_findings(spec: &RolloutSpec, router: &ObservedState, reconciled: &ObservedState, row: &mut Row) {
    let provider = spec.block.traffic_routing_provider;
    let finding = |column, grade, note: &Note| match note.reason {
        Reason::ReadFailed => Finding::new(Some(column), grade, &note.message, READ_FAILED_REMEDY),
        _ => Finding::of(Some(column), grade, &note.to_message(), "fix that, or wait for it to clear"),
    };
    let is_missing = router.problem.as_ref().is_some_and(|note| note.reason == Reason::RouterMissing);
    if provider != RoutingProvider::None {
        row.checked(Column::Router);
    }
    if has_sidecars(provider) && !is_missing {
        row.checked(Column::Sidecars);
    }
    if let Some(note) = &router.problem {
        row.add(finding(Column::Router, Grade::Failed, note));
    }
    // A gateway follows the weights whether or not the pods have sidecars.
    let gateways = spec.policy().traffic_routing.iter().flat_map(|routing| routing.gateways.iter().flatten());
    let by_gateways = gateways.map(|name| name != "mesh").reduce(|one, other| one && other) == Some(true);
    for note in &router.warnings {
        match note.reason {
            Reason::NoSidecarInjection if is_missing => {}
            Reason::NoSidecarInjection if by_gateways => row.add(finding(Column::Sidecars, Grade::Warning, note)),
            Reason::NoSidecarInjection | Reason::NoWaypoint => row.add(finding(Column::Sidecars, Grade::Failed, note)),
            _ => row.add(finding(Column::Router, Grade::Warning, note)),
        }
    }
    match &reconciled.problem {
        // A reconcile stops at its first problem, so the workload was not checked.
        Some(_) if reconciled.problem == router.problem => {}
        Some(note) => row.add(finding(Column::Workload, Grade::Failed, note)),
        None => row.checked(Column::Workload),
    }
    let waiting = reconciled.waiting.iter().filter(|note| note.reason == Reason::RollingUpdate);
    waiting.for_each(|note| row.add(finding(Column::Workload, Grade::Warning, note)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn missing_sidecars_fail_unless_all_traffic_comes_by_a_gateway() {
        let router = ObservedState {
            warnings: vec![Note::new(Reason::NoSidecarInjection, "none; label it")],
            ..ObservedState::default()
        };
        let cases =
            [(json!(null), Grade::Failed), (json!(["web", "mesh"]), Grade::Failed), (json!(["web"]), Grade::Warning)];
        for (gateways, expected) in cases {
            let (spec, mut row) =
                (tidegate_api::testing::spec(json!({"trafficRouting": {"gateways": gateways}})), Row::new("eu"));
            add_findings(&spec, &router, &ObservedState::default(), &mut row);
            assert_eq!((row.checks[&Column::Sidecars], row.checks[&Column::Router]), (expected, Grade::Ok));
        }
    }
}
