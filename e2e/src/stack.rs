//! Real metric servers in the arrangements that people run, all fed from one exporter.

use std::{fs, net::SocketAddr, path::PathBuf, process::Command};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Lab, Process, net, programs, sandbox::server_command};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// One Prometheus.
    Single,
    /// Two replicas of Prometheus that write to a third, which doesn't deduplicate. They differ in this label.
    Pair(&'static str),
    /// The same two, writing to VictoriaMetrics.
    PairWithVictoriaMetrics,
    /// One Prometheus that sums over pods, and another that federates those sums, as Istio recommends.
    Federation,
}

/// Stops when dropped.
pub struct Stack {
    /// Where to query.
    pub url: String,
    _processes: Vec<Process>,
}

struct Builder<'a> {
    lab: &'a Lab,
    name: &'a str,
    scrape_seconds: u32,
    processes: Vec<Process>,
}

impl Stack {
    /// `TIDEGATE_PROMETHEUS` names another Prometheus than the lab's.
    pub async fn start(
        lab: &Lab,
        name: &str,
        layout: Layout,
        exporter: SocketAddr,
        scrape_seconds: u32,
    ) -> Result<Stack> {
        let mut builder = Builder { lab, name, scrape_seconds, processes: Vec::new() };
        let scrape = json!({"scrape_configs": [job("pods", exporter)]});
        let address = match layout {
            Layout::Single => builder.prometheus("server", scrape, "").await?,
            Layout::Federation => builder.federation(scrape).await?,
            Layout::Pair(label) => {
                let store = builder.prometheus("store", json!({}), "").await?;
                builder.pair(&scrape, label, store).await?
            }
            Layout::PairWithVictoriaMetrics => {
                let store = builder.victoria_metrics().await?;
                builder.pair(&scrape, "prometheus_replica", store).await?
            }
        };
        Ok(Stack { url: format!("http://{address}"), _processes: builder.processes })
    }

    /// The value of a query that gives one number, if it gives any.
    pub async fn value(&self, query: &str) -> Result<Option<f64>> {
        let request = net::client(None)?.get(format!("{}/api/v1/query", self.url));
        let (_, body) = net::call(request.query(&[("query", query), ("nocache", "1")])).await?;
        let answer: Value = serde_json::from_str(&body)?;
        Ok(answer["data"]["result"][0]["value"][1].as_str().map(str::parse).transpose()?)
    }
}

fn job(name: &str, target: SocketAddr) -> Value {
    json!({
        "job_name": name,
        "honor_labels": true,
        "static_configs": [{"targets": [target]}],
    })
}

impl Builder<'_> {
    async fn run(&mut self, part: &str, command: Command, ready: String) -> Result<()> {
        let process = self.lab.spawn(&format!("{}-{part}", self.name), command)?;
        process.wait_until_ok(&ready).await?;
        self.processes.push(process);
        Ok(())
    }

    async fn prometheus(&mut self, part: &str, mut config: Value, rules: &str) -> Result<SocketAddr> {
        let dir = self.lab.scratch_dir(&format!("{}-{part}-data", self.name))?;
        config["global"]["scrape_interval"] = format!("{}s", self.scrape_seconds).into();
        config["global"]["evaluation_interval"] = config["global"]["scrape_interval"].clone();
        config["rule_files"] = json!(["rules.yaml"]);
        let other = std::env::var_os("TIDEGATE_PROMETHEUS").map(PathBuf::from);
        // Prometheus 3 refuses an exporter that doesn't name its format, and Prometheus 2 refuses this setting.
        for job in config
            .get_mut("scrape_configs")
            .and_then(Value::as_array_mut)
            .filter(|_| other.is_some())
            .into_iter()
            .flatten()
        {
            job["fallback_scrape_protocol"] = "PrometheusText0.0.4".into();
        }
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        fs::write(dir.join("rules.yaml"), rules)?;
        let address = net::loopback(net::free_port()?);
        let mut command = server_command(&other.unwrap_or_else(|| self.lab.programs().path("prometheus")), &dir);
        command.arg(format!("--web.listen-address={address}")).arg("--web.enable-remote-write-receiver");
        self.run(part, command, format!("http://{address}/-/ready")).await.map(|()| address)
    }

    async fn victoria_metrics(&mut self) -> Result<SocketAddr> {
        let dir = self.lab.scratch_dir(&format!("{}-victoria-data", self.name))?;
        let address = net::loopback(net::free_port()?);
        let mut command = server_command(&programs::victoria_metrics().await?, &dir);
        command.arg(format!("-storageDataPath={}", dir.display())).arg(format!("-httpListenAddr={address}"));
        command.arg("-memory.allowedBytes=256MB");
        self.run("victoria", command, format!("http://{address}/health")).await.map(|()| address)
    }

    async fn pair(&mut self, scrape: &Value, label: &str, store: SocketAddr) -> Result<SocketAddr> {
        for replica in ["a", "b"] {
            let mut config = scrape.clone();
            config["global"]["external_labels"][label] = replica.into();
            let queue = json!({"batch_send_deadline": "100ms", "max_samples_per_send": 10_000, "capacity": 20_000});
            config["remote_write"] = json!([{"url": format!("http://{store}/api/v1/write"), "queue_config": queue}]);
            self.prometheus(replica, config, "").await?;
        }
        Ok(store)
    }

    async fn federation(&mut self, scrape: Value) -> Result<SocketAddr> {
        let durations = ["count", "sum", "bucket"].map(|part| format!("istio_request_duration_milliseconds_{part}"));
        let names = durations.iter().map(String::as_str).chain(["istio_requests_total"]);
        let rule = |name| json!({"record": format!("workload:{name}"), "expr": format!("sum without (instance, pod) ({name})")});
        let rules = json!({"groups": [{"name": "istio", "rules": Vec::from_iter(names.map(rule))}]});
        let mut job = job("federate", self.prometheus("local", scrape, &rules.to_string()).await?);
        job["metrics_path"] = "/federate".into();
        job["params"] = json!({"match[]": ["{__name__=~\"workload:.*\"}"]});
        job["metric_relabel_configs"] =
            json!([{"source_labels": ["__name__"], "regex": "workload:(.*)", "target_label": "__name__"}]);
        self.prometheus("global", json!({"scrape_configs": [job]}), "").await
    }
}
