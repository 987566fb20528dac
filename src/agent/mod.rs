//! The optional agent in a member. It makes no release decisions, and has two jobs that don't depend on each other: the
//! fail-safe, and tunnels to hubs that can't dial the member.

mod fail_safe;
mod labelled;
mod tunnel;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::logging;
use tidegate_cluster::{Backoff, Client, WriteLease};
use tidegate_reconcile::fail_safe::heartbeat;

#[derive(clap::Args)]
pub struct Options {
    /// Withdraw a canary when the hub has not shown for this long that it is judging it. 0 turns that off
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = seconds)]
    fail_safe_seconds: u32,
    #[command(flatten)]
    logging: logging::Options,
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|seconds| matches!(seconds, 0 | 5..=3600)).ok_or("use a number from 5 to 3600, or 0")
}

pub async fn run(config: kube::Config, options: Options) -> Result<()> {
    logging::start(&options.logging);
    let (namespace, seconds) = (config.default_namespace.clone(), options.fail_safe_seconds);
    let client = Client::new(config, WriteLease::default()).context("can't use the member's kubeconfig")?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace, fail_safe_seconds = seconds, "started");
    let guard = async {
        if seconds > 0 {
            fail_safe::run(&client, &namespace, Duration::from_secs(seconds.into())).await;
        }
    };
    let work = async { tokio::join!(announce(&client, &namespace, seconds), guard, tunnel::run(&client, &namespace)) };
    tokio::select! {
        _ = work => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// Renews the Lease by which hubs and `doctor` find the agent. It stays when the agent stops, so that a release which
/// starts while the agent is replaced is covered too.
async fn announce(client: &Client, namespace: &str, seconds: u32) {
    let spec = json!({"holderIdentity": "tidegate-agent", "leaseDurationSeconds": (seconds > 0).then_some(seconds)});
    let mut backoff = Backoff::new(Duration::from_secs(1), heartbeat::INTERVAL);
    loop {
        match client.renew_lease(namespace, heartbeat::LEASE, spec.clone()).await {
            Ok(()) => {
                backoff.reset();
                sleep(heartbeat::INTERVAL).await;
            }
            Err(error) => {
                tracing::warn!(%error, "can't write the Lease by which a hub finds this agent; run `tidegate join` again");
                sleep(backoff.next_delay()).await;
            }
        }
    }
}
