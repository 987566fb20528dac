//! The queries of the Grafana dashboard, on a real Prometheus that scrapes the controller. Grafana itself is not run.

use std::collections::BTreeMap;

use crate::common::*;

pub struct Scraper {
    url: String,
    client: reqwest::Client,
    process: Process,
}

impl Scraper {
    /// Returns once the controller has been scraped.
    pub async fn start(stage: &Stage, controller: &Controller) -> Result<Scraper> {
        let (config, address) = (stage.dir.join("scraper.json"), format!("127.0.0.1:{}", free_port()?));
        let targets = json!([{"targets": [controller.url.trim_start_matches("http://")]}]);
        let job = json!({"job_name": "tidegate", "scrape_interval": "500ms", "static_configs": targets});
        std::fs::write(&config, json!({"scrape_configs": [job]}).to_string())?;
        let mut command = server_command(&stage.lab.programs().path("prometheus"), &stage.dir);
        command.arg("--config.file").arg(config);
        command.args(["--web.listen-address", &address]);
        let process = stage.lab.spawn("controller-prometheus", command)?;
        let scraper = Scraper {
            url: format!("http://{address}"),
            client: reqwest::Client::builder().no_proxy().build()?,
            process,
        };
        scraper
            .process
            .wait_until(|| async { scraper.values("tidegate_changes_total", false).await.map(drop) })
            .await?;
        Ok(scraper)
    }

    /// Every number that the query gives now, or else in the last ten minutes. There is at least one.
    async fn values(&self, query: &str, over_time: bool) -> Result<Vec<f64>> {
        let now = jiff::Timestamp::now().as_second();
        let [start, end] = [now - 600, now].map(|second| second.to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", "1")];
        let url = format!("{}/api/v1/{}", self.url, if over_time { "query_range" } else { "query" });
        let answer: Value = self.client.post(url).form(&form).send().await?.json().await?;
        let series = items(&answer["data"]["result"]).iter();
        let samples = series.flat_map(|one| items(&one["values"]).iter().chain(one.get("value")));
        let values: Vec<f64> = samples.map(|sample| text(&sample[1]).parse()).collect::<Result<_, _>>()?;
        ensure!(!values.is_empty() && values.iter().all(|value| value.is_finite()), "`{query}` gives {answer}");
        Ok(values)
    }

    /// Runs every query as Grafana would, and gives the highest value of each panel by its title.
    pub async fn panels(&self, namespace: &str) -> Result<BTreeMap<String, f64>> {
        let file = std::fs::read_to_string(repository().join("deploy/grafana/tidegate.json"))?;
        let file = file.replace("$namespace", namespace).replace("$__range", "10m").replace("$__rate_interval", "1m");
        let (dashboard, mut highest): (Value, _) = (serde_json::from_str(&file)?, BTreeMap::new());
        for panel in items(&dashboard["panels"]) {
            let mut values = Vec::new();
            for target in items(&panel["targets"]) {
                values.extend(self.values(text(&target["expr"]), target["instant"] != true).await?);
            }
            highest.insert(text(&panel["title"]).into(), values.into_iter().fold(f64::NAN, f64::max));
        }
        for variable in items(&dashboard["templating"]["list"]).iter().filter(|one| one["type"] == "query") {
            let arguments = text(&variable["query"]).trim_start_matches("label_values(").trim_end_matches(')');
            let (metric, label) = arguments.split_once(", ").unwrap_or_default();
            self.values(&format!("{metric}{{{label}={namespace:?}}}"), false).await?;
        }
        Ok(highest)
    }
}
