//! What both commands begin with: `shop` in three clusters, adopted under steady requests.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidegate_e2e::{
    Target, eventually,
    stage::{Controller, PATIENCE, Stage, Traffic, shop},
};

use crate::screen::say;

/// The first is the wave `pilot`, and the others are `rest`.
pub const MEMBERS: [&str; 3] = ["eu-1", "ap-1", "us-1"];
pub const FIRST_IMAGE: &str = "shop:v1";

/// How far behind the routes every proxy is.
const LAG: Duration = Duration::from_millis(500);

pub fn waves() -> Value {
    json!([shop::wave(MEMBERS[0], json!({"name": "pilot"})), {"name": "rest"}])
}

pub async fn adopt(stage: &Stage, step_seconds: u32) -> Result<(Controller, Traffic)> {
    stage.deploy(&shop::workload(FIRST_IMAGE)).await?;
    let target = Target::new(&stage.namespace, "shop", 8080);
    for member in &stage.members {
        eventually("the Service to answer", PATIENCE, || async {
            ensure!(member.request(&target).await?.is_served(), "not served");
            Ok(())
        })
        .await?;
        member.set_lag(&stage.namespace, LAG);
    }
    let traffic = stage.traffic()?;

    say(&format!("{FIRST_IMAGE} serves steady requests in each. tidegate is adopting it ..."))?;
    let controller = stage.controller(&[]).await?;
    // The lab has few requests, and its latency says little.
    let compare = json!({"confirmSeconds": 2 * step_seconds, "minRequests": 20, "latency": {"plusMilliseconds": 250}});
    let policy = json!({
        "trafficRouting": {"canaryStrategy": {"stepWeights": [20, 50]}},
        "trafficAnalysis": {"checkIntervalSeconds": step_seconds, "checkFailedTimes": 3, "compare": compare},
        "waves": waves(),
    });
    stage.apply(stage.hub(), &[shop::application(policy)]).await?;
    stage.until_phase(0, "Ready").await?;
    Ok((controller, traffic))
}
