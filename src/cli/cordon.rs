//! `cordon` and `uncordon`. A cluster is cordoned in every selected Fleet that has it.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use jiff::{Span, Timestamp, tz::TimeZone};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    bulk::{Effect, Entry, Manner, Report},
    freeze::warn_of_no_controller,
};
use crate::{
    hub::{
        CONCURRENCY, Hub, fleet,
        selection::{Filter, key},
        snapshot::Snapshot,
        target::POLL,
        user::User,
    },
    terminal::{output::Format, text::time},
};
use tidegate_api::{
    AttachedCluster, ClusterStatus, Cordon, Fleet, FleetCommand, FleetVerb, Rollout,
    object::json::{items, strings, text},
    some_of,
};

#[derive(clap::Args)]
pub struct Options {
    /// The clusters
    #[arg(value_name = "CLUSTER")]
    names: Vec<String>,
    /// Select every cluster
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    manner: Manner,
}

/// Parses a time, or a duration from now.
pub fn until(text: &str) -> Result<Timestamp, &'static str> {
    let now = Timestamp::now();
    let from_now = || Some(now.to_zoned(TimeZone::UTC).checked_add(text.parse::<Span>().ok()?).ok()?.timestamp());
    match text.parse().ok().or_else(from_now) {
        Some(end) if end > now => Timestamp::from_second(end.as_second()).map_err(|_| "that is too far away"),
        Some(_) => Err("that is in the past"),
        None => Err("write a duration such as 4h or 2d, or a time with its zone, such as 2030-01-02T18:00Z"),
    }
}

/// The clusters of each Fleet. Those that come from Karmada are known only from the Fleet's Rollouts.
pub async fn members(hub: &Hub, filter: &Filter, fleets: &[Value]) -> Result<Vec<BTreeSet<String>>> {
    let has_karmada = fleets.iter().any(|fleet| fleet["spec"]["karmada"].is_object());
    let rollouts = if has_karmada { hub.list::<Rollout>(filter.namespace(hub), None).await? } else { Vec::new() };
    let of = |fleet: &Value| {
        let (namespace, name) = key(fleet);
        let own = rollouts.iter().filter(|one| key(one).0 == namespace && one["spec"]["destination"]["fleet"] == *name);
        let listed =
            items(&fleet["spec"]["clusters"]).iter().chain(own.flat_map(|one| items(&one["status"]["clusters"])));
        listed.map(|cluster| text(&cluster["name"]).to_owned()).collect()
    };
    Ok(fleets.iter().map(of).collect())
}

pub async fn run(
    hub: &Hub,
    verb: FleetVerb,
    options: &Options,
    until: Option<Timestamp>,
    format: Option<Format>,
) -> Result<ExitCode> {
    let Options { names, all, filter, manner } = options;
    if usize::from(!names.is_empty()) + usize::from(*all || filter.selector.is_some()) != 1 {
        bail!("either name the clusters, or select them with -l or --all");
    }
    let user = User::ask(hub);
    let mut fleets = hub.list::<Fleet>(filter.namespace(hub), None).await?;
    fleets.retain(|fleet| filter.admits_fleet(&key(fleet).1));
    let (chosen, mut entries) = select(hub, verb, options, &fleets).await?;

    let command =
        FleetCommand { until, ..fleet::command(verb, &user.name().await?, manner.reason.as_deref().unwrap_or("")) };
    let each = chosen.iter().map(|(id, clusters)| give(hub, id, clusters, &command, manner));
    entries.extend(stream::iter(each).buffered(CONCURRENCY).collect::<Vec<_>>().await);
    let report = Report { entries, is_single: false, shows_namespaces: filter.all_namespaces };
    let code = report.print("they are not cordoned", format)?;
    warn_of_no_controller(hub, fleets.iter()).await;
    Ok(code)
}

type Chosen = Vec<((String, String), Vec<String>)>;

/// Returns the clusters to act on in each Fleet, and an entry for each name that there is nothing to do for.
async fn select(hub: &Hub, verb: FleetVerb, options: &Options, fleets: &[Value]) -> Result<(Chosen, Vec<Entry>)> {
    let Options { names, filter, .. } = options;
    let mut labelled = BTreeSet::new();
    if filter.selector.is_some() {
        let all = hub.list::<AttachedCluster>(filter.namespace(hub), None).await?;
        labelled.extend(all.iter().filter(|one| filter.admits_labels(&strings(&one["metadata"]["labels"]))).map(key));
    }
    let (mut chosen, mut known) = (Chosen::new(), BTreeSet::new());
    for (fleet, mut clusters) in fleets.iter().zip(members(hub, filter, fleets).await?) {
        let (id, cordons) = (key(fleet), Cordon::stored(&strings(&fleet["metadata"]["annotations"])));
        // A cordon outlasts its cluster's membership, and can still be removed then.
        clusters.extend(cordons.keys().filter(|_| verb == FleetVerb::Uncordon).cloned());
        clusters.retain(|name| match filter.selector {
            Some(_) => labelled.contains(&(id.0.clone(), name.clone())),
            None => names.is_empty() || names.contains(name),
        });
        known.extend(clusters.clone());
        clusters.retain(|name| verb == FleetVerb::Cordon || cordons.contains_key(name));
        chosen.extend((!clusters.is_empty()).then(|| (id, Vec::from_iter(clusters))));
    }
    if known.is_empty() && names.is_empty() {
        bail!("no cluster of a Fleet matches in {}", filter.place(hub));
    }
    let entry = |name: &String, result, message| Entry::new((hub.namespace.clone(), name.clone()), result, message);
    let unknown = names.iter().filter(|name| !known.contains(*name));
    let unknown = unknown
        .map(|name| entry(name, Effect::Failed, format!("no Fleet has a cluster {name} in {}", filter.place(hub))));
    let idle = known.iter().filter(|name| chosen.iter().all(|(_, clusters)| !clusters.contains(name)));
    let entries =
        unknown.chain(idle.map(|name| entry(name, Effect::Skipped, format!("{name} is not cordoned")))).collect();
    Ok((chosen, entries))
}

async fn give(hub: &Hub, id: &(String, String), clusters: &[String], command: &FleetCommand, manner: &Manner) -> Entry {
    let (hub, fleet, word, names) = (hub.in_namespace(&id.0), &id.1, command.verb.name(), some_of(clusters));
    let commands =
        Vec::from_iter(clusters.iter().map(|name| FleetCommand { cluster: Some(name.clone()), ..command.clone() }));
    if let Err(error) = fleet::store(&hub, fleet, &commands, manner.dry_run).await {
        return Entry::new(
            id.clone(),
            Effect::Failed,
            format!("{word} failed for {names} in Fleet {fleet}: {error:#}"),
        );
    }
    let (result, is) = match (manner.dry_run, clusters.len()) {
        (true, _) => (Effect::DryRun, "would be"),
        (false, 1) => (Effect::Stored, "is"),
        (false, _) => (Effect::Stored, "are"),
    };
    let until = command.until.map(|until| format!(" until {}", time(until))).unwrap_or_default();
    let mut entry = Entry::new(id.clone(), result, format!("{names} {is} {word}ed in Fleet {fleet}{until}"));
    if manner.wait {
        let mut late = "the hub".to_owned();
        let settled = async {
            loop {
                match behind(&hub, fleet, clusters, command.verb).await {
                    Ok(rollouts) if rollouts.is_empty() => return,
                    Ok(rollouts) => late = some_of(rollouts),
                    Err(_) => {}
                }
                sleep(POLL).await;
            }
        };
        match timeout(manner.timeout, settled).await {
            Ok(()) => entry.result = Effect::Accepted,
            Err(_) => entry.set(Effect::Failed, format!("{}, but is still waiting for {late}", entry.message)),
        }
    }
    entry
}

/// The Fleet's rollouts that have yet to follow the command.
async fn behind(hub: &Hub, fleet: &str, clusters: &[String], verb: FleetVerb) -> Result<Vec<String>> {
    let has_followed = |cluster: &ClusterStatus| match verb {
        _ if cluster.is_leaving() || !clusters.contains(&cluster.name) => true,
        FleetVerb::Cordon => {
            cluster.is_cordoned() && !cluster.is_active() && (cluster.share().is_none() || cluster.cannot_report())
        }
        _ => !cluster.is_cordoned(),
    };
    let all = Snapshot::list_readable(hub).await?.into_iter();
    let late = all.filter(|rollout| rollout.fleet() == fleet && !rollout.status.clusters.iter().all(has_followed));
    Ok(late.map(|rollout| rollout.name().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_cordon_is_a_duration_or_a_time_with_a_zone() {
        let hours = |text| until(text).map(|end| (end.as_second() - Timestamp::now().as_second() + 60) / 3600);
        assert_eq!(["4h", "2d", "1h 90m"].map(hours), [Ok(4), Ok(48), Ok(2)]);
        assert_eq!(until("2130-01-02T18:00+01:00"), Ok("2130-01-02T17:00:00Z".parse().unwrap()));
        assert!(
            ["2130-01-02 18:00", "2001-01-02T18:00Z", "-4h", "soon", ""].into_iter().all(|text| until(text).is_err())
        );
    }
}
