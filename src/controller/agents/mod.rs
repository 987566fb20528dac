//! The port to which members' agents connect. Every replica serves it, because followers watch the members too.

pub mod enrolment;
pub mod proxy;
mod routes;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow};
use hyper::service::service_fn;
use parking_lot::Mutex;
use tokio::{net::TcpListener, time::sleep};

use super::Context;
use crate::server::connections;
use tidegate_api::object::{Kind, Object};
use tidegate_cluster::{
    Client,
    tunnel::{self, HUB_NAME, KeyPair, Tunnel},
};

/// The Secret with the hub's key, in the controller's namespace.
const KEY_SECRET: &str = "tidegate-agents";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "agents")]
pub struct Options {
    /// Where to accept tunnels from members' agents, which is off without this flag
    #[arg(long, value_name = "ADDR", requires = "agent_address")]
    agent_listen: Option<SocketAddr>,
    /// The address at which agents, Flux and `doctor` reach that port
    #[arg(long, value_name = "HOST:PORT", requires = "agent_listen", value_parser = address)]
    agent_address: Option<String>,
    /// How many replicas are behind that address. Each agent connects to them all
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=16))]
    agent_replicas: u32,
}

fn address(text: &str) -> Result<String, &'static str> {
    let parsed = text.parse::<http::uri::Authority>().ok().filter(|one| one.port().is_some() && !text.contains('@'));
    parsed.map(|_| text.into()).ok_or("write HOST:PORT, with no scheme")
}

pub struct Agents {
    /// As `host:port`.
    address: String,
    /// A name for this process, by which an agent tells the replicas apart.
    replica: String,
    replicas: u32,
    /// The hub's certificate, once it has been read.
    certificate: OnceLock<String>,
    /// By the namespace and name of an AttachedCluster.
    tunnels: Mutex<HashMap<(String, String), Weak<Tunnel>>>,
}

impl Agents {
    /// Opens the port, if the options ask for one.
    pub async fn bind(options: &Options) -> Result<Option<(Agents, TcpListener)>> {
        let Some((listen, address)) = options.agent_listen.zip(options.agent_address.clone()) else { return Ok(None) };
        let listener = TcpListener::bind(listen).await;
        let listener = listener.with_context(|| format!("can't listen on {listen}; change --agent-listen"))?;
        let (replica, replicas) = (tunnel::new_token()?.chars().take(12).collect(), options.agent_replicas);
        Ok(Some((
            Agents { address, replica, replicas, certificate: OnceLock::new(), tunnels: Mutex::default() },
            listener,
        )))
    }

    pub fn tunnel(&self, namespace: &str, name: &str) -> Arc<Tunnel> {
        let (mut all, key) = (self.tunnels.lock(), (namespace.to_owned(), name.to_owned()));
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tunnel = Arc::default();
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(key, Arc::downgrade(&tunnel));
            tunnel
        })
    }
}

/// Serves the port. `hub` may write even on a follower. A key that can't be read stops no other work of the controller.
pub async fn serve(context: Arc<Context>, hub: Client, namespace: String, listener: TcpListener) {
    let Some(agents) = &context.agents else { return };
    let tls = loop {
        match read_or_create_key(&hub, &namespace).await.and_then(|key| Ok((key.hub()?, key.certificate))) {
            Ok((tls, certificate)) => {
                agents.certificate.set(certificate).ok();
                break Arc::new(tls);
            }
            Err(error) => tracing::warn!(%error, "no agent can connect without Secret {namespace}/{KEY_SECRET}"),
        }
        sleep(Duration::from_secs(2)).await;
    };
    let context = context.clone();
    let answer = move |key: Option<String>| {
        let (context, hub) = (context.clone(), hub.clone());
        service_fn(move |request| routes::answer(context.clone(), hub.clone(), key.clone(), request))
    };
    connections::serve_tls(listener, move || tls.clone(), answer).await;
}

async fn read_or_create_key(hub: &Client, namespace: &str) -> Result<KeyPair> {
    if let Some(stored) = hub.get(Kind::Secret, namespace, KEY_SECRET).await? {
        return KeyPair::in_secret(&stored).ok_or(anyhow!("it lacks tls.crt or tls.key"));
    }
    let (made, mut secret) = (KeyPair::generate(HUB_NAME)?, Object::new(Kind::Secret, namespace, KEY_SECRET));
    secret.set(&["type"], "kubernetes.io/tls");
    made.store_in(&mut secret);
    hub.create(Kind::Secret, &secret, false).await.map_err(|error| error.without_quotes())?;
    Ok(made)
}
