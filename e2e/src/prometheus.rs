//! A real Prometheus that scrapes meshes and Traefiks.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::control_plane::Site;
use crate::json::{items, strings, text};
use crate::sandbox::{Process, server_command};
use crate::{Alertmanager, net};

/// One result of an instant query.
#[derive(Clone, Debug)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

const QUERY_LOG: &str = "queries.log";

pub(crate) struct ScrapeTarget<'a> {
    pub mesh: SocketAddr,
    /// Down until a test starts Traefik there.
    pub traefik: SocketAddr,
    /// The value of a `cluster` label to add.
    pub cluster: Option<&'a str>,
}

/// Stops when dropped.
pub struct Prometheus {
    address: SocketAddr,
    targets: usize,
    client: reqwest::Client,
    process: Process,
}

impl Prometheus {
    /// Returns at once: the first scrape comes 5 seconds later, which is time to start something else.
    pub(crate) fn spawn(
        site: &Site,
        name: &str,
        targets: &[ScrapeTarget],
        rules: &str,
        alertmanager: Option<&Alertmanager>,
    ) -> Result<Self> {
        let dir = site.sandbox.subdirectory(name)?;
        let job = |name: &str, address: fn(&ScrapeTarget) -> SocketAddr| {
            let groups = targets.iter().map(|target| match target.cluster {
                Some(cluster) => json!({"targets": [address(target)], "labels": {"cluster": cluster}}),
                None => json!({"targets": [address(target)]}),
            });
            json!({"job_name": name, "static_configs": groups.collect::<Vec<_>>()})
        };
        let receivers = alertmanager.iter().map(|it| json!({"static_configs": [{"targets": [it.address()]}]}));
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms", "query_log_file": QUERY_LOG},
            "rule_files": ["rules.yaml"],
            "alerting": {"alertmanagers": receivers.collect::<Vec<_>>()},
            "scrape_configs": [job("mesh", |it| it.mesh), job("traefik", |it| it.traefik)],
        });
        fs::write(dir.join("prometheus.yaml"), config.to_string())?;
        fs::write(dir.join("rules.yaml"), rules)?;

        let address = net::loopback(net::free_port()?);
        let mut command = server_command(&site.programs.path("prometheus"), &dir);
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
            &format!("--web.external-url=http://{address}"),
            // An alert that fires before Alertmanager is discovered would otherwise wait a minute.
            "--rules.alert.resend-delay=1s",
        ]);
        let process = site.sandbox.spawn(command, dir.join("prometheus.log"))?;
        Ok(Self { address, targets: targets.len(), client: net::client(None)?, process })
    }

    pub(crate) async fn wait_for_first_scrape(&self) -> Result<()> {
        let scraped = || async {
            let up = self.query("up{job='mesh'} == 1").await?.len();
            ensure!(up == self.targets, "{up} of {} targets are up", self.targets);
            Ok(())
        };
        self.process.wait_until(scraped).await
    }

    pub(crate) fn stop(&self) {
        self.process.kill();
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The queries that it has run without an error, from its own log.
    pub fn answered(&self) -> Result<Vec<String>> {
        let log = fs::read_to_string(self.process.log_path().with_file_name(QUERY_LOG))?;
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(entries.filter(|one| one["error"].is_null()).map(|one| text(&one["params"]["query"]).to_owned()).collect())
    }

    /// Runs an instant query that yields a vector.
    pub async fn query(&self, query: &str) -> Result<Vec<Series>> {
        let request = self.client.post(format!("{}/api/v1/query", self.url())).form(&[("query", query)]);
        let (status, body) = net::call(request).await?;
        ensure!(status == 200, "Prometheus answers {status} to `{query}`: {body}");
        let answer: Value = serde_json::from_str(&body)?;
        ensure!(answer["data"]["resultType"] == "vector", "`{query}` yields no vector: {body}");
        items(&answer["data"]["result"])
            .iter()
            .map(|series| Ok(Series { labels: strings(&series["metric"]), value: text(&series["value"][1]).parse()? }))
            .collect()
    }
}
