//! Invites a member's agent to connect to the hub.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Log,
    account::SYSTEM,
    plan::{self, Member},
    store::{Store, named},
};
use crate::hub::{Hub, snapshot::Snapshot};
use tidegate_api::{
    access::{AGENT_KEY, AGENT_TOKEN, AGENT_TOKEN_EXPIRES, CONNECTION, Connection, HUB_LINK},
    object::{Kind, Object, json::digest},
};
use tidegate_cluster::{
    kubeconfig,
    tunnel::{self, HUB_NAME, KeyPair},
};
use tidegate_reconcile::fail_safe::heartbeat;

/// How long the controller may take to say where it accepts agents.
const CONTROLLER_DEADLINE: Duration = Duration::from_secs(20);

/// How long the agent has to connect for the first time.
const INVITATION: SignedDuration = SignedDuration::from_hours(24);

/// The member's Secret that tells its agent about this hub, with no content.
pub fn link(Member { hub_uid, namespace, name, .. }: &Member) -> Object {
    named("v1", "Secret", SYSTEM, &format!("tidegate-hub-{}", digest(&json!([hub_uid, namespace, name]))))
}

/// Keeps the member's agent from connecting as `member`. Whoever can edit the AttachedCluster could otherwise use the
/// agent's rights.
pub async fn unlink(store: &Store, member: &Member<'_>, log: &mut Log) -> Result<()> {
    let all = store.list_like(&named("v1", "Secret", SYSTEM, ""), &format!("{HUB_LINK}={}", member.namespace)).await?;
    let (own, cluster) = (link(member), format!("{}/{}", member.namespace, member.name));
    // Without the hub's identity, now or at the time, a link of this hub has another name.
    let unnamed = link(&Member { hub_uid: None, ..*member });
    let is_own = |live: &&Object| {
        let is_named = member.hub_uid.is_none() || [own.name(), unnamed.name()].contains(&live.name());
        is_named && live.secret_text("cluster").as_ref() == Some(&cluster)
    };
    for live in all.iter().filter(is_own) {
        let link = named("v1", "Secret", SYSTEM, live.name());
        log.add(store, &link, store.delete(&link).await?)?;
    }
    Ok(())
}

/// Fails if a member that the hub dials now would be out of reach when it matters. The hub stops dialling at once.
pub async fn check_switch(hub: &Hub, store: &Store, member: &Member<'_>, install_advice: &str) -> Result<()> {
    let Some(lease) = store.get(&Object::new(Kind::Lease, SYSTEM, heartbeat::LEASE)).await? else {
        bail!("{} has no agent yet, and the hub would lose it; run this again after {install_advice}", member.name);
    };
    if heartbeat::fault(&lease, Timestamp::now()).is_some() {
        bail!(
            "the agent in {} has stopped, and the hub would lose it; start the agent, and run this again",
            member.name
        );
    }
    let has_canary = |rollout: &Snapshot| rollout.status.cluster(member.name).is_some_and(|own| own.canary.is_some());
    if let Some(busy) = Snapshot::list_readable(hub).await?.into_iter().find(has_canary) {
        bail!("{} has a canary in {}; run this again when its release has ended", busy.name(), member.name);
    }
    Ok(())
}

/// Returns the address of the hub, and whether the agent has connected before. The hub's Secret and AttachedCluster must
/// exist. `earlier` is that Secret as it was, and its connection is restored if no controller accepts agents.
pub async fn invite(
    hub: &Store,
    store: &Store,
    member: &Member<'_>,
    earlier: Option<&Object>,
    log: &mut Log,
) -> Result<(String, bool)> {
    let port = until_port_is_known(hub, member).await;
    if let (Err(_), Some(earlier)) = (&port, earlier) {
        for mut object in [member.secret(Connection::Agent), member.attached(&Default::default())] {
            object.annotate(CONNECTION, Some(earlier.annotation(CONNECTION).unwrap_or_default()));
            hub.put(&object).await?;
        }
    }
    let (address, certificate) = port?;
    let (mut link, mut attached) = (link(member), member.attached(&Default::default()));
    let own_key = store.get(&link).await?.and_then(|live| KeyPair::in_secret(&live)?.fingerprint().ok());
    let known_key = hub.get(&attached).await?.and_then(|live| live.annotation(AGENT_KEY).map(str::to_owned));
    let is_enrolled = own_key.is_some() && own_key == known_key;
    link.set(&["metadata", "labels", HUB_LINK], member.namespace);
    link.set_secret_text("hub", Some(&address));
    link.set_secret_text("ca.crt", Some(&certificate));
    link.set_secret_text("cluster", Some(&format!("{}/{}", member.namespace, member.name)));
    if !is_enrolled {
        let token = tunnel::new_token()?;
        link.set_secret_text("token", Some(&token));
        attached.annotate(AGENT_KEY, Some(""));
        attached.annotate(AGENT_TOKEN, Some(tunnel::fingerprint(token.as_bytes())));
        attached.annotate(AGENT_TOKEN_EXPIRES, Some(format!("{:.0}", Timestamp::now() + INVITATION)));
        hub.put(&attached).await?;
    }
    log.add(store, &link, store.put(&link).await?)?;
    Ok((address, is_enrolled))
}

/// The address and the certificate of the agents' port, from the kubeconfig that the controller writes for Flux.
async fn until_port_is_known(hub: &Store, member: &Member<'_>) -> Result<(String, String)> {
    let end = Instant::now() + CONTROLLER_DEADLINE;
    while Instant::now() < end {
        let written = hub.get(&member.secret(Connection::Agent)).await?.and_then(|live| live.secret_bytes("value"));
        if let Ok(config) = kubeconfig::load(&written.unwrap_or_default(), false).await
            && config.tls_server_name.as_deref() == Some(HUB_NAME)
            && let (Some(address), Some([certificate])) = (config.cluster_url.authority(), config.root_cert.as_deref())
        {
            return Ok((address.to_string(), plan::pem(certificate)));
        }
        sleep(Duration::from_millis(200)).await;
    }
    bail!(
        "no controller has said in {} s where it accepts agents; check that one runs with --agent-listen and \
         --agent-address (agents.address in the chart), and run this again",
        CONTROLLER_DEADLINE.as_secs()
    )
}
