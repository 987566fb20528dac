//! The two routes of the agents' port. `/agents/NAMESPACE/NAME` opens a cluster's tunnel, and
//! `/clusters/NAMESPACE/NAME/...` leads through it. Callers are checked against the cache, so a stranger causes no
//! request to the hub.

use std::{convert::Infallible, sync::Arc};

use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use jiff::Timestamp;

use super::{
    Agents,
    enrolment::{Admission, UNKNOWN, admit},
    proxy,
};
use crate::controller::{Context, membership, supervisor::Task};
use tidegate_api::{
    access::Connection,
    object::{Kind, Shared},
};
use tidegate_cluster::{
    Client, DEADLINE, WriteLease,
    tunnel::{Answer, Upgrade, forward, refusal},
};
use tidegate_reconcile::context::{CacheResult, ClusterReader};

/// A status and its message.
type Refusal = (StatusCode, &'static str);

const NOT_READY: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "this replica can't read the hub");

/// `key` is the fingerprint of the caller's certificate, if it has one.
pub async fn answer(
    context: Arc<Context>,
    hub: Client,
    key: Option<String>,
    request: Request<Incoming>,
) -> Result<Answer, Infallible> {
    let target = request.uri().clone();
    let query = target.query().map(|query| format!("?{query}")).unwrap_or_default();
    let task =
        |namespace: &str, name: &str| Task::new(&context, Kind::AttachedCluster, (namespace.into(), name.into()));
    let answer = match (&context.agents, &Vec::from_iter(target.path().splitn(5, '/'))[..]) {
        (Some(agents), ["", "agents", namespace, name]) => {
            connect(agents, task(namespace, name), &hub, key, request).await
        }
        (Some(agents), ["", "clusters", namespace, name, path]) => {
            pass_on(agents, task(namespace, name), &format!("/{path}{query}"), request).await
        }
        _ => Err((StatusCode::NOT_FOUND, "this port is for tidegate's agents")),
    };
    Ok(answer.unwrap_or_else(|(code, message)| refusal(code, message)))
}

fn bearer(request: &Request<Incoming>) -> Option<&str> {
    request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

fn cluster(task: &Task) -> CacheResult<Option<Shared>> {
    task.reader().get(Kind::AttachedCluster, &task.namespace, &task.name)
}

async fn connect(
    agents: &Agents,
    task: Task,
    hub: &Client,
    key: Option<String>,
    request: Request<Incoming>,
) -> Result<Answer, Refusal> {
    let (key, live) = (key.ok_or((StatusCode::FORBIDDEN, UNKNOWN))?, cluster(&task).map_err(|_| NOT_READY)?);
    let (namespace, name) = (&task.namespace, &task.name);
    match (admit(live.as_deref(), &key, bearer(&request), Timestamp::now()), &live) {
        (Admission::Refused(why), _) => return Err((StatusCode::FORBIDDEN, why)),
        (Admission::Enrol(enrolled), Some(live)) => {
            // The write fails if the object has changed, so two replicas can't both take the token.
            let written = hub.update(Kind::AttachedCluster, live, &enrolled, "").await;
            task.refresh(Kind::AttachedCluster, live).await.map_err(|_| NOT_READY)?;
            if let Err(error) = written {
                tracing::warn!(namespace, cluster = name, %error, "can't store an agent's key");
                return Err((StatusCode::SERVICE_UNAVAILABLE, "the agent's key could not be stored yet"));
            }
            tracing::info!(namespace, cluster = name, key, "an agent has enrolled");
        }
        (Admission::Known | Admission::Enrol(_), _) => {}
    }
    let (answer, upgrade) = Upgrade::accept(request, &agents.replica, agents.replicas);
    let Some(upgrade) = upgrade else { return Ok(answer) };
    let tunnel = agents.tunnel(namespace, name);
    tokio::spawn(async move {
        let (namespace, cluster) = (&task.namespace, &task.name);
        tokio::select! {
            ended = tunnel.attach(upgrade) => {
                tracing::info!(namespace, cluster, error = ended.err().map(|error| error.to_string()), "a tunnel has closed");
            }
            () = until_revoked(&task, &key) => tracing::warn!(namespace, cluster, "an agent was revoked"),
        }
    });
    Ok(answer)
}

/// A hub that can't be read revokes nothing.
async fn until_revoked(task: &Task, key: &str) {
    let is_known = |live: Option<Shared>| admit(live.as_deref(), key, None, Timestamp::now()) == Admission::Known;
    while cluster(task).map_or(true, is_known) {
        task.signal.woken().await;
    }
}

async fn pass_on(agents: &Agents, task: Task, path: &str, request: Request<Incoming>) -> Result<Answer, Refusal> {
    let refused = (StatusCode::UNAUTHORIZED, "the token is not that in the Secret of a cluster with an agent");
    let live = cluster(&task).map_err(|_| NOT_READY)?.filter(|live| Connection::of(live) == Some(Connection::Agent));
    let (_, reference) = live.and_then(|live| membership::kubeconfig(task.kind, &live).ok()).ok_or(refused)?;
    // A follower may have no watch of Secrets yet, so this waits for one.
    let read = task.context.hub.read(DEADLINE, |reader| reader.get(Kind::Secret, &task.namespace, &reference.name));
    let secret = read.await.map_err(|_| NOT_READY)?;
    if !secret.zip(bearer(&request)).is_some_and(|(secret, token)| proxy::accepts(&secret, token)) {
        return Err(refused);
    }
    let member = agents.tunnel(&task.namespace, &task.name).client(WriteLease::default()).map_err(|_| NOT_READY)?;
    Ok(forward(&member, request, path).await)
}
