//! `import`: writes Rollouts and AnalysisTemplates for the objects of Flagger and Argo Rollouts. Only this file and each
//! tool's `cluster` do I/O.

mod address;
mod argo;
mod flagger;
mod flux;
mod outcome;
mod query;
mod settings;
mod source;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    hub::{
        Hub,
        connection::{Connection, is_namespace},
    },
    lint::Document,
    terminal::output::{self, Format},
};
use settings::{FleetName, Settings};
use tidegate_api::validate::is_object_name;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Print Rollouts and AnalysisTemplates for Canaries and MetricTemplates, and list what can't be carried over
    #[command(after_long_help = include_str!("flagger/help.txt"))]
    Flagger {
        #[command(flatten)]
        options: Options,
        /// Flagger's -mesh-provider, for Canaries that name none [default: a guess from each Canary's fields]
        #[arg(long, value_name = "NAME")]
        provider: Option<String>,
    },
    /// Print Rollouts, AnalysisTemplates and Deployments for Argo Rollouts' objects, and list what can't be carried over
    #[command(after_long_help = include_str!("argo/help.txt"))]
    Argo {
        #[command(flatten)]
        options: Options,
        /// The AWS_REGION of Argo Rollouts' controller, for CloudWatch metrics [default: us-east-1, with a warning]
        #[arg(long, value_name = "REGION")]
        aws_region: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Manifests, directories of them, or `-` for standard input
    #[arg(value_name = "FILE", required_unless_present = "from_cluster")]
    paths: Vec<PathBuf>,
    /// Read the cluster that the kubeconfig leads to, instead of files
    #[arg(long, conflicts_with = "paths")]
    from_cluster: bool,
    /// With --from-cluster, read every namespace
    #[arg(short = 'A', long, conflicts_with = "paths")]
    all_namespaces: bool,
    /// Release in this Fleet, instead of on the hub. With a namespace, all that is printed goes there
    #[arg(long, value_name = "[NAMESPACE/]NAME", value_parser = fleet)]
    fleet: Option<FleetName>,
}

fn fleet(text: &str) -> Result<FleetName, &'static str> {
    let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
    let is_legal = is_object_name(name) && namespace.is_none_or(is_namespace);
    let fleet = FleetName { namespace: namespace.map(Into::into), name: name.into() };
    is_legal.then_some(fleet).ok_or("write NAME or NAMESPACE/NAME, in lower-case letters, digits and `-`")
}

pub async fn run(tool: Tool, connection: &Connection, format: Option<Format>) -> Result<ExitCode> {
    let is_argo = matches!(tool, Tool::Argo { .. });
    let (options, provider, aws_region) = match tool {
        Tool::Flagger { options, provider } => (options, provider, None),
        Tool::Argo { options, aws_region } => (options, None, aws_region),
    };
    let read = match (options.from_cluster, is_argo) {
        (true, true) => argo::cluster::read(&Hub::connect(connection).await?, options.all_namespaces).await?,
        (true, false) => flagger::cluster::read(&Hub::connect(connection).await?, options.all_namespaces).await?,
        (false, _) => Document::read(&options.paths),
    };
    let mut complete = read.iter().all(Result::is_ok);
    let documents: Vec<Document> = read.into_iter().filter_map(|one| one.map_err(output::remark).ok()).collect();
    let settings = Settings { namespace: connection.namespace.clone(), fleet: options.fleet, provider, aws_region };
    let convert = if is_argo { argo::convert } else { flagger::convert };
    let outcome = convert(&documents, &settings)?;
    complete &= outcome.left_out == 0;

    if !outcome.objects.is_empty() {
        output::print(&match format {
            Some(Format::Json) => {
                Format::Json.encode(&json!({"apiVersion": "v1", "kind": "List", "items": outcome.objects}))?
            }
            _ => outcome.manifests.join("---\n"),
        })?;
    }
    outcome.remarks.iter().for_each(output::remark);
    output::remark(outcome.summary());
    if outcome.objects.is_empty() && complete {
        let remedy = if options.from_cluster { "check --context and -n, or pass -A" } else { "check the files" };
        let kinds = if is_argo { "Rollout or AnalysisTemplate of Argo Rollouts" } else { "Canary or MetricTemplate" };
        bail!("found no {kinds} to import; {remedy}");
    }
    Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
