//! `doctor`: finds problems in the live fleet that would stop a release or leave its checks without data. It changes
//! nothing.

mod cluster;
mod credentials;
mod guards;
mod permissions;
mod report;
mod secrets;
mod series;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    controller::inspect::{Inspection, Inspector},
    hub::{Failure, Hub, connection::Connection, liveness},
    lint,
    terminal::{
        output::{self, Format},
        text::{Line, counted},
    },
};
use cluster::ClusterCheck;
use report::{Column, Finding, Grade, Report, Row};
use tidegate_api::{Application, ApplicationSpec, Fleet, Rollout, RolloutSpec, expansion, object::json::text, some_of};
use tidegate_reconcile::EXTENSIONS;

/// How many clusters are examined at a time.
const CONCURRENCY: usize = 32;

#[derive(clap::Args)]
pub struct Options {
    /// An Application or a Rollout [default: the clusters of every Fleet in the namespace]
    name: Option<String>,
    /// Check the rollouts in these manifests, before they are applied; `-` is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", conflicts_with = "name")]
    paths: Vec<PathBuf>,
    /// Check only this sync policy, if the Application has several rollouts
    #[arg(long, requires = "name")]
    policy: Option<String>,
    /// Any flags of the running controller that affect the checks, such as --prometheus
    #[arg(last = true, value_name = "CONTROLLER_FLAG")]
    controller: Vec<String>,
}

/// The object to check: a Rollout, or a Fleet if `spec` is `None`.
struct CheckTarget {
    namespace: String,
    name: String,
    spec: Option<RolloutSpec>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NothingToCheck(String);

pub async fn run(options: &Options, connection: &Connection, format: Option<Format>) -> Result<ExitCode> {
    let (config, needed) = (connection.config().await?, permissions::needed()?);
    let hub = Hub::connect(connection).await?;
    let (mut inspectors, mut reports) = (BTreeMap::new(), Vec::new());
    let documents = match &options.name {
        Some(name) => vec![named(&hub, name, options.policy.is_some()).await?],
        None if options.paths.is_empty() => Vec::new(),
        None => lint::load(&options.paths, Some(&hub.namespace))?,
    };
    let open = |namespace: &str| Inspector::open(config.clone(), namespace, &options.controller);
    let mut about_secrets = Vec::new();
    if options.name.is_none() && options.paths.is_empty() {
        about_secrets = secrets::in_namespace(inspector_for(&mut inspectors, &hub.namespace, open)?, &hub).await?;
    }
    for object in documents.iter().filter(|object| object["spec"]["source"].is_object()) {
        let namespace = namespace_of(object, &hub.namespace);
        about_secrets
            .extend(secrets::of_application(inspector_for(&mut inspectors, namespace, open)?, namespace, object).await);
    }
    let targets = match targets(options, &hub, &documents).await {
        // Problems with Secrets are reported even if there is no Fleet or rollout.
        Err(error) if !about_secrets.is_empty() && error.is::<NothingToCheck>() => Vec::new(),
        found => found?,
    };
    for CheckTarget { namespace, name, spec } in targets {
        let inspector = inspector_for(&mut inspectors, &namespace, open)?;
        let (kind, is_rollout, inspection) = match spec {
            Some(spec) => ("Rollout", true, inspector.rollout(&name, spec).await?),
            None => ("Fleet", false, inspector.fleet(Some(&name)).await?),
        };
        let clusters = check_clusters(&ClusterCheck { inspection: &inspection, is_rollout, needed: &needed }).await;
        let mut findings =
            Vec::from_iter(no_controller(&hub.in_namespace(&namespace), &name, &inspection, is_rollout).await);
        findings.extend(general(&inspection).into_iter().chain(secrets::of_rollout(inspector, &inspection).await));
        reports.push(Report { kind, namespace, name, findings, clusters });
    }
    reports.extend(about_secrets);

    let [failures, warnings] =
        [Grade::Failed, Grade::Warning].map(|grade| reports.iter().map(|report| report.count(grade)).sum::<usize>());
    let mut blocks: Vec<Vec<Line>> = reports.iter().map(|report| report.render(output::columns())).collect();
    if options.name.is_none() && options.paths.is_empty() {
        blocks.push(vec![Line::plain("To check a rollout's workload and queries, run `tidegate doctor NAME`.")]);
    }
    let summary = Line::plain(format!("{}, {}", counted(failures, "failure"), counted(warnings, "warning")));
    let lines = [blocks, vec![vec![summary]]].concat().join(&Line::default());
    output::show(format, &json!({"failures": failures, "warnings": warnings, "reports": reports}), &lines)?;
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn inspector_for<'a>(
    inspectors: &'a mut BTreeMap<String, Inspector>,
    namespace: &str,
    open: impl Fn(&str) -> Result<Inspector>,
) -> Result<&'a Inspector> {
    Ok(match inspectors.entry(namespace.into()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(open(namespace)?),
    })
}

fn namespace_of<'a>(object: &'a Value, otherwise: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty()).unwrap_or(otherwise)
}

async fn check_clusters(check: &ClusterCheck<'_>) -> Vec<Row> {
    let each = check.inspection.clusters.keys().map(|name| check.run(name));
    let mut checked: Vec<_> = stream::iter(each).buffer_unordered(CONCURRENCY).collect().await;
    for (name, why) in &check.inspection.missing {
        let mut row = Row::new(name);
        row.add(Finding::of(Some(Column::Reachable), Grade::Failed, &why.to_message(), "take it out of the Fleet"));
        checked.push((row, None));
    }
    checked.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
    series::compare(&check.inspection.spec, &mut checked);
    checked.into_iter().map(|(row, _)| row).collect()
}

/// Fails if the controller that last acted on the Rollout, or else on the Fleet, has stopped.
async fn no_controller(hub: &Hub, name: &str, inspection: &Inspection, is_rollout: bool) -> Option<Finding> {
    let mut lease = inspection.status.lease.clone();
    if lease.is_none() {
        let fleet = hub.get::<Fleet>(inspection.spec.fleet()?).await.ok()?;
        lease = fleet["status"]["lease"].as_str().map(str::to_owned);
    }
    // Beside Kurator, the controller doesn't write the Fleet's status.
    if lease.is_none() && !is_rollout {
        let rollouts = hub.list::<Rollout>(Some(&hub.namespace), None).await.ok()?;
        let mut own = rollouts.iter().filter(|rollout| rollout["spec"]["destination"]["fleet"] == name);
        lease = own.find_map(|rollout| rollout["status"]["lease"].as_str().map(str::to_owned));
    }
    let known = liveness::read(hub, lease.as_deref().unwrap_or("")).await;
    let why = known.absence(liveness::due(&inspection.status), jiff::Timestamp::now())?;
    Some(Finding::of(None, Grade::Failed, &why, "start it"))
}

fn general(inspection: &Inspection) -> Option<Finding> {
    let empty = "add one with `tidegate join`, or correct destination.clusterSelector";
    match &inspection.fault {
        Some(fault) => Some(Finding::of(None, Grade::Failed, &fault.to_message(), "correct it")),
        None => inspection.clusters.is_empty().then(|| Finding::new(None, Grade::Failed, "it has no cluster", empty)),
    }
}

/// Lists what to check. `documents` holds the named object, or the objects in the files.
async fn targets(options: &Options, hub: &Hub, documents: &[Value]) -> Result<Vec<CheckTarget>> {
    let namespace = &hub.namespace;
    if let (Some(name), [object]) = (&options.name, documents) {
        let mut all = rollouts(object, namespace, &[])?;
        let names = some_of(all.iter().map(|one| &one.name));
        all.retain(|one| options.policy.as_ref().is_none_or(|policy| one.name == *policy));
        return match all.is_empty() {
            true if names.is_empty() => {
                bail!(NothingToCheck(format!(
                    "Application {name} has no rollout; add `rollout` or `inWaves` to a sync policy"
                )))
            }
            true => bail!("Application {name} has no such rollout; pass --policy with one of {names}"),
            false => Ok(all),
        };
    }
    let (all, remedy): (Vec<CheckTarget>, _) = if options.paths.is_empty() {
        let fleets = hub.list::<Fleet>(Some(namespace), None).await?;
        let target = |fleet: &Value| CheckTarget {
            namespace: namespace.clone(),
            name: text(&fleet["metadata"]["name"]).into(),
            spec: None,
        };
        (
            fleets.iter().map(target).collect(),
            format!("no Fleet in namespace {namespace}; check -n, or run `tidegate join`"),
        )
    } else {
        let each: Result<Vec<_>> = documents.iter().map(|one| rollouts(one, namespace, documents)).collect();
        (each?.into_iter().flatten().collect(), "no Rollout, and no Application with one; check the files".into())
    };
    if all.is_empty() { bail!(NothingToCheck(format!("found {remedy}"))) } else { Ok(all) }
}

/// Fetches the named object. As in the other commands, a Rollout takes precedence over an Application of the same name.
async fn named(hub: &Hub, name: &str, is_application: bool) -> Result<Value> {
    if !is_application {
        match hub.get::<Rollout>(name).await {
            Err(Failure::Absent(_)) => {}
            answer => return Ok(answer?),
        }
    }
    hub.get::<Application>(name).await.map_err(|failure| match failure {
        Failure::Absent(_) if !is_application => {
            anyhow!("found no Rollout or Application {name} in namespace {}; for a manifest, use -f", hub.namespace)
        }
        other => other.into(),
    })
}

/// The rollouts that `object` defines. Templates come from `documents` if all are there, and otherwise from the hub.
fn rollouts(object: &Value, namespace: &str, documents: &[Value]) -> Result<Vec<CheckTarget>> {
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    let namespace = namespace_of(object, namespace);
    let unreadable = |finding| anyhow!("{kind} {name}: {finding}");
    let specs: Vec<(String, RolloutSpec)> = match kind {
        "Rollout" => vec![(name.into(), expansion::read("spec", &object["spec"]).map_err(unreadable)?)],
        "Application" => {
            let spec: ApplicationSpec = expansion::read("spec", &object["spec"]).map_err(unreadable)?;
            spec.rollouts(name).map(|(_, name, spec)| (name, spec)).collect()
        }
        _ => Vec::new(),
    };
    let target = |(name, spec): (String, RolloutSpec)| {
        let spec = expansion::expand(&spec, namespace, documents, &EXTENSIONS).unwrap_or(spec);
        CheckTarget { namespace: namespace.into(), name, spec: Some(spec) }
    };
    Ok(specs.into_iter().map(target).collect())
}
