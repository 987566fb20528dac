//! `list`: prints one line for each Rollout.

use anyhow::Result;
use serde_json::{Value, json};

use super::bulk::warn_of_no_controller;
use crate::{
    hub::{
        Hub, liveness,
        selection::Filter,
        snapshot::{Snapshot, application_of},
    },
    terminal::{
        output::{self, Format},
        text::{Line, Tone, table},
    },
};
use tidegate_api::{GROUP_PREFIX, RolloutStatus, object::json::text};

#[derive(clap::Args)]
pub struct Options {
    /// Applications, Rollouts or groups [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Select the rollouts that have this cluster
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    clusters: Vec<String>,
    /// The default, accepted so that a command's flags can be tried here first
    #[arg(long, hide = true)]
    all: bool,
}

pub async fn run(hub: &Hub, options: &Options, format: Option<Format>) -> Result<()> {
    let Options { names, filter, clusters, .. } = options;
    let mut rollouts = filter.rollouts(hub, clusters).await?;
    rollouts.retain(|rollout| names.is_empty() || names.iter().any(|name| is_named(rollout, name)));
    if rollouts.is_empty() && format.is_none() {
        let is_filtered =
            !names.is_empty() || !clusters.is_empty() || filter.selector.is_some() || filter.fleet.is_some();
        output::remark(format!("no rollouts{} in {}", if is_filtered { " match" } else { "" }, filter.place(hub)));
        return Ok(());
    }
    let lines = render(&rollouts, filter.all_namespaces);
    output::show(format, &json!({"apiVersion": "v1", "kind": "List", "items": rollouts}), &lines)?;
    let mut readable = Vec::from_iter(rollouts.into_iter().filter_map(|object| Snapshot::read(object).ok()));
    liveness::check(hub, &mut readable).await;
    warn_of_no_controller(readable.iter().filter_map(|rollout| rollout.no_controller.as_ref()));
    Ok(())
}

fn is_named(rollout: &Value, name: &str) -> bool {
    rollout["metadata"]["name"] == name
        || application_of(rollout) == Some(name)
        || rollout["status"]["group"]["name"] == name.strip_prefix(GROUP_PREFIX).unwrap_or(name)
}

fn render(rollouts: &[Value], with_namespace: bool) -> Vec<Line> {
    let titles = ["NAMESPACE", "NAME", "PHASE", "RELEASE", "WAVE", "WEIGHT", "CLUSTERS", "MESSAGE"];
    let first = usize::from(!with_namespace);
    let row = |object: &Value| {
        let names = ["namespace", "name"].map(|field| Line::plain(text(&object["metadata"][field])));
        let cells = Snapshot::read(object.clone()).map_or_else(unreadable, |rollout| cells(&rollout.status));
        names.into_iter().chain(cells).skip(first).collect()
    };
    table(&titles[first..], rollouts.iter().map(row).collect())
}

fn cells(status: &RolloutStatus) -> [Line; 6] {
    let open = status.open_release();
    let answering = status.clusters.iter().filter(|cluster| cluster.unreachable.is_none()).count();
    let all = status.clusters.len();
    let cordoned = match status.clusters.iter().filter(|cluster| cluster.is_cordoned()).count() {
        0 => String::new(),
        count => format!(" ({count} cordoned)"),
    };
    [
        Line::new(Tone::of(status.phase), format!("{:?}", status.phase)),
        Line::plain(status.release.as_ref().map_or("-".into(), |release| release.number.to_string())),
        Line::plain(open.and_then(|release| release.wave.as_deref()).unwrap_or("-")),
        Line::plain(format!("{}%", status.weight)),
        Line::new(if answering == all { Tone::Plain } else { Tone::Warning }, format!("{answering}/{all}"))
            .add(Tone::Warning, cordoned),
        Line::plain(&status.message),
    ]
}

fn unreadable(error: anyhow::Error) -> [Line; 6] {
    let none = || Line::plain("-");
    [Line::new(Tone::Bad, "Unknown"), none(), none(), none(), none(), Line::plain(error.to_string())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_rollout_hides_no_other() {
        let broken = json!({"metadata": {"name": "cart"}, "status": {"phase": "Dancing"}});
        let status = json!({"phase": "Ready", "message": "fine", "clusters": [{"name": "eu", "state": "Idle"}]});
        let lines = render(&[broken, Snapshot::example(status).object], false);
        assert!(lines[1].paint(false).contains("the status of Rollout cart can't be read (phase: unknown variant"));
        assert_eq!(lines[2].paint(false), "shop  Ready    -        -     0%      1/1       fine");
    }
}
