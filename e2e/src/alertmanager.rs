//! A real Alertmanager with one webhook receiver.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;

use crate::sandbox::{Process, Sandbox, server_command};
use crate::{net, programs};

/// Stops when dropped.
pub struct Alertmanager {
    address: SocketAddr,
    process: Process,
}

impl Alertmanager {
    pub(crate) async fn start(sandbox: &Sandbox, webhook_url: &str, token: &str) -> Result<Self> {
        let (program, arguments) = programs::alertmanager().await?;
        let dir = sandbox.subdirectory("alertmanager")?;
        let http = json!({"authorization": {"credentials": token}});
        let webhook = json!({"url": webhook_url, "send_resolved": true, "http_config": http});
        let config = json!({
            // "..." groups by every label, so no alert waits for another's group.
            "route": {"receiver": "webhook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "webhook", "webhook_configs": [webhook]}],
        });
        fs::write(dir.join("alertmanager.yaml"), config.to_string())?;

        let address = net::loopback(net::free_port()?);
        let mut command = server_command(&program, &dir);
        command.args(arguments).args([
            "--config.file=alertmanager.yaml",
            "--storage.path=data",
            &format!("--web.listen-address={address}"),
            &format!("--web.external-url=http://{address}"),
            // Unless this is empty, it listens for peers on every interface.
            "--cluster.listen-address=",
        ]);
        let process = sandbox.spawn(command, dir.join("alertmanager.log"))?;

        process.wait_until_ok(&format!("http://{address}/-/ready")).await?;
        Ok(Self { address, process })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Its log, which tells of webhooks that failed.
    pub fn log(&self) -> String {
        self.process.log()
    }
}
