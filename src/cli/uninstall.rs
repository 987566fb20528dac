//! `check-uninstall`: fails while a controller still holds workloads. The chart runs it before it is uninstalled.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    controller,
    hub::{
        Closed, Failure, Hub,
        liveness::{self, Liveness},
        selection::key,
    },
    terminal::{output, text::counted},
};
use tidegate_api::{Rollout, object::json::items, some_of};

#[derive(clap::Args)]
pub struct Options {
    /// The flags of the controller that is to be uninstalled
    #[arg(last = true, value_name = "CONTROLLER_FLAG")]
    controller: Vec<String>,
}

pub async fn run(hub: &Hub, options: &Options) -> Result<()> {
    let controller = controller::Options::parse(&options.controller)?;
    let mut rollouts = match hub.list::<Rollout>(controller.watch_namespace.as_deref(), None).await {
        Err(Failure::Closed(Closed::NotServed { .. })) => Vec::new(),
        listed => listed?,
    };
    let lease_of = |rollout: &Value| rollout["status"]["lease"].as_str().unwrap_or("").to_owned();
    let (own, leases) = (controller.lease(&hub.namespace), Vec::from_iter(rollouts.iter().map(lease_of)));
    let others = liveness::read_all(hub, leases.iter().filter(|lease| **lease != own)).await;
    rollouts.retain(|rollout| {
        let holds_workload = items(&rollout["status"]["clusters"]).iter().any(|cluster| cluster["primary"].is_string());
        // A plugin stays installed, at its revision, when the controller has gone.
        let is_plugin = rollout["metadata"]["ownerReferences"][0]["kind"] == "Fleet";
        holds_workload && !is_plugin && others.get(&lease_of(rollout)) != Some(&Liveness::Acting)
    });
    if rollouts.is_empty() {
        return output::print("this controller holds no workload\n").map(drop);
    }
    let names = some_of(rollouts.iter().map(key).map(|(namespace, name)| format!("{namespace}/{name}")));
    bail!(
        "the controller holds the workloads of {} ({names}), and without it their changes would never run. Delete their \
         Applications or Rollouts, wait until `tidegate list -A` shows none, and uninstall again. To uninstall anyway, \
         pass --no-hooks to Helm, and then run `tidegate eject --all -A --context MEMBER` for each member. \
         To keep tidegate, run `helm rollback RELEASE REVISION` with its current revision, or Helm will refuse upgrades",
        counted(rollouts.len(), "Rollout")
    )
}
