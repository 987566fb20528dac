//! Finds the other Services under whose names a version's requests are reported.
//!
//! A sidecar reports each request under the oldest Service that leads to that port of its pod, whichever Service was
//! called. Services for the pod's other ports, such as one for scraping metrics, are not aliases, because their
//! requests are not the ones being released.

use futures::future::join_all;
use serde_json::Value;

use super::dialect::{Dialect, matchers};
use crate::{
    connection::Client,
    providers::{
        Subject,
        prometheus::{Failure, sharing},
    },
};
use tidegate_api::object::{
    Kind, Object,
    json::{items, text},
};
use tidegate_reconcile::context::Role;

/// The most names that are looked up for one version.
const MAX_NAMES: usize = 16;

const LABEL: &str = "destination_service_name";

/// The matchers that together pick one version's series, in any cluster. No series is picked twice.
pub async fn selections(dialect: &Dialect, subject: &Subject, role: Role) -> Result<Vec<String>, Failure> {
    let mut all = vec![matchers(dialect.select, subject, role)];
    let Some((select, member)) = dialect.select_by_pod.zip(subject.cluster.as_deref()) else { return Ok(all) };
    let by_pod = matchers(select, subject, role);
    let query =
        |clusters: &str, keep: &str| format!("count by ({LABEL}{keep}) ({}{{{by_pod}{clusters}}})", dialect.requests);
    let reported = sharing::ask(subject, format!("aliases {by_pod}"), query).await?;
    // Calls to a port that is in no Service are reported under a name that no Service can have.
    let is_service_name =
        |name: &&str| !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let names = Vec::from_iter(reported.iter().map(|one| one.label(LABEL)).filter(is_service_name).take(MAX_NAMES));
    let aliases = if names.is_empty() { names } else { on_the_same_port(member.client(), subject, role, names).await };
    if !aliases.is_empty() {
        all.push(format!("{by_pod},{LABEL}=~\"{}\"", aliases.join("|")));
    }
    Ok(all)
}

/// Keeps the Services that lead to the released port. If the member doesn't answer, this returns none and no error, so
/// that the callers' metrics can still fail the release.
async fn on_the_same_port<'a>(member: &Client, subject: &Subject, role: Role, names: Vec<&'a str>) -> Vec<&'a str> {
    let variables = &subject.variables;
    let get = async |kind, name: &str| member.get(kind, &variables.namespace, name).await.ok().flatten();
    let name = subject.workload_name(role);
    let (workload, own, others) = tokio::join!(
        get(subject.kind.unwrap_or(Kind::Deployment), &name),
        get(Kind::Service, &variables.service),
        join_all(names.iter().map(|name| get(Kind::Service, name)))
    );
    let Some((workload, own)) = workload.zip(own) else { return Vec::new() };
    let is_alias =
        |other: &Option<Object>| other.as_ref().is_some_and(|other| shares_port(&workload, &own, subject.port, other));
    names.into_iter().zip(others).filter(|(_, other)| is_alias(other)).map(|(name, _)| name).collect()
}

/// Whether `other` leads to the same port of the workload's pods as `port` of the user's Service does.
fn shares_port(workload: &Object, own: &Object, port: u32, other: &Object) -> bool {
    let declared = || {
        items(&workload.as_workload().pod_template()["spec"]["containers"]).iter().flat_map(|one| items(&one["ports"]))
    };
    let target = |port: &Value| match &port["targetPort"] {
        Value::String(name) => declared().find(|one| text(&one["name"]) == name)?["containerPort"].as_u64(),
        number => number.as_u64().or(port["port"].as_u64()),
    };
    let wanted = own.as_service().ports().iter().find(|one| one["port"] == port).and_then(target);
    wanted.is_some() && other.as_service().ports().iter().any(|one| target(one) == wanted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_service_for_the_same_port_of_the_pods_is_an_alias() {
        let ports = json!([{"name": "web", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}]);
        let workload = Object(json!({"spec": {"template": {"spec": {"containers": [{"ports": ports}]}}}}));
        let service =
            |port: u32, target: Value| Object(json!({"spec": {"ports": [{"port": port, "targetPort": target}]}}));
        let own = service(80, json!("web"));
        let others =
            [(1, json!(8080)), (1, json!("web")), (80, json!("metrics")), (80, json!(9090)), (80, json!("none"))];
        let shared = others.map(|(port, target)| shares_port(&workload, &own, 80, &service(port, target)));
        assert_eq!(shared, [true, true, false, false, false]);
    }
}
