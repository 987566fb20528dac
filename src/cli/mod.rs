//! The command line. Each command reads its input, passes it to a pure function that renders or evaluates it, and
//! prints the result.

mod bulk;
mod command;
mod cordon;
mod doctor;
mod eject;
mod freeze;
mod guards;
mod history;
mod init;
mod join;
mod list;
mod member;
#[cfg(test)]
mod reference;
mod simulate;
mod status;
mod uninstall;
mod wait;
mod workloads;

use std::{panic, process::ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    dashboard,
    hub::{Hub, connection::Connection},
    import, lint,
    terminal::output::{self, Format},
};
use command::CommandOptions;
use tidegate_api::{Command, FleetVerb, Verb};

/// Progressive delivery for a fleet of Kubernetes clusters
#[derive(Parser)]
#[command(name = "tidegate", version, after_long_help = include_str!("help/tidegate.txt"))]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten, next_help_heading = "Global options")]
    connection: Connection,
    /// Print data instead of text
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Subcommand)]
enum Action {
    /// Run the controller on the hub
    Controller(Box<crate::controller::Options>),
    /// Run the optional agent in a member
    #[command(after_long_help = include_str!("help/agent.txt"))]
    Agent(crate::agent::Options),
    /// Make a cluster a member of a Fleet
    #[command(after_long_help = include_str!("help/join.txt"))]
    Join(join::Options),
    /// Take a cluster out of its Fleets, once its workloads are handed back
    #[command(after_long_help = include_str!("help/leave.txt"))]
    Leave(join::leave::Options),
    /// Take a workload back in a member, with no hub
    #[command(after_long_help = include_str!("help/eject.txt"))]
    Eject(eject::Options),
    /// Fail if uninstalling the controller would leave workloads held. The chart runs this
    CheckUninstall(uninstall::Options),
    /// Print Applications for existing workloads
    #[command(after_long_help = include_str!("help/init.txt"))]
    Init(init::Options),
    /// Check each cluster for what a release needs: exits 1 if something is missing, and says how to fix it
    #[command(after_long_help = include_str!("help/doctor.txt"))]
    Doctor(doctor::Options),
    /// List rollouts
    #[command(after_long_help = include_str!("help/list.txt"))]
    List(list::Options),
    /// Show a rollout's waves, clusters, weights and checks
    #[command(after_long_help = include_str!("help/status.txt"))]
    Status(status::Options),
    /// Show a rollout's releases and commands, or a Fleet's freezes and cordons
    #[command(after_long_help = include_str!("help/history.txt"))]
    History(history::Options),
    /// Serve a web page that shows and controls all rollouts
    Dashboard(dashboard::Options),
    /// Wait for a release: exits 0 if it succeeded, 2 if it was rolled back, 3 on timeout
    #[command(after_long_help = include_str!("help/wait.txt"))]
    Wait(wait::Options),
    /// Clear the current hold, such as an approval, or else pass the current step or bake
    #[command(after_long_help = include_str!("help/promote.txt"))]
    Promote {
        #[command(flatten)]
        options: CommandOptions,
        /// Skip all remaining analysis and waves of this release
        #[arg(long)]
        full: bool,
        /// Let this release through a freeze, with all its checks and approvals
        #[arg(long, requires = "reason")]
        override_freeze: bool,
    },
    /// Roll the open release back in every cluster, and stop a restart
    Abort(CommandOptions),
    /// Hold the open release at its current weights; checks continue
    Pause(CommandOptions),
    /// End a pause. A release that failed with `onFailure: pause` starts again from its first wave
    Resume(CommandOptions),
    /// Release a rejected change again, starting at the first wave
    Retry(CommandOptions),
    /// Return every cluster to an earlier revision, without analysis
    Undo {
        #[command(flatten)]
        options: CommandOptions,
        /// Return to the revision that this release left running; 0 is the adopted revision [default: the previous
        /// revision]
        #[arg(long, value_name = "N")]
        to: Option<u32>,
        /// Go back even past a forward-only change
        #[arg(long)]
        force: bool,
    },
    /// Restart the serving pods at their revision, wave by wave, without analysis
    #[command(after_long_help = include_str!("help/restart.txt"))]
    Restart(CommandOptions),
    /// Stop waiting for clusters that are permanently gone
    Abandon {
        #[command(flatten)]
        rollouts: command::Rollouts,
        /// A cluster to stop waiting for
        #[arg(long = "cluster", value_name = "CLUSTER", required = true, num_args = 1.., value_delimiter = ',')]
        clusters: Vec<String>,
    },
    /// Stop every release in a fleet from moving forward; rollbacks still run
    #[command(after_long_help = include_str!("help/freeze.txt"))]
    Freeze(freeze::Options),
    /// End a freeze
    Unfreeze(freeze::Options),
    /// Keep clusters out of releases; they keep what they run, and rollbacks still reach them
    #[command(after_long_help = include_str!("help/cordon.txt"))]
    Cordon {
        #[command(flatten)]
        options: cordon::Options,
        /// When the cordon ends by itself, as in 4h or 2030-01-02T18:00Z
        #[arg(long, value_name = "WHEN", value_parser = cordon::until)]
        until: Option<jiff::Timestamp>,
    },
    /// End a cordon; the cluster then gets the changes that it missed
    Uncordon(cordon::Options),
    /// Check manifests, without a cluster
    #[command(after_long_help = include_str!("help/lint.txt"))]
    Lint(lint::Options),
    /// Try a policy on synthetic traffic, and compare it with fixed thresholds
    #[command(after_long_help = include_str!("help/simulate.txt"))]
    Simulate(simulate::Options),
    /// Convert another tool's manifests
    #[command(subcommand)]
    Import(import::Tool),
    /// Print a script that completes commands and flags in a shell
    #[command(after_long_help = include_str!("help/completions.txt"))]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            // clap would exit with 2, which `wait` reserves for a rollback.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    // The controller and the agent keep the default panic output for their logs. Other commands print one line, unless
    // RUST_BACKTRACE is set.
    if !matches!(arguments.action, Action::Controller(_) | Action::Agent(_))
        && std::env::var_os("RUST_BACKTRACE").is_none()
    {
        panic::set_hook(Box::new(|panic| output::remark(format!("error: tidegate {panic}; report this as a bug"))));
    }
    panic::catch_unwind(panic::AssertUnwindSafe(|| execute(arguments))).unwrap_or(ExitCode::FAILURE)
}

fn execute(arguments: Arguments) -> ExitCode {
    // Each thread has its own heap, so limit the threads to save memory on a node with many cores.
    let most = if matches!(arguments.action, Action::Agent(_)) { 1 } else { 4 };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(most);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.context("cannot start threads").and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(arguments));
        // A DNS lookup that is past its deadline must not keep the process from exiting.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        output::remark(format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn dispatch(Arguments { action, connection, output }: Arguments) -> Result<ExitCode> {
    let hub = || Hub::connect(&connection);
    let give = async |verb, options, details| command::give(&hub().await?, verb, options, details, output).await;
    let plain = Command::default();
    match action {
        Action::Controller(options) => crate::controller::run(connection.config().await?, *options).await?,
        Action::Agent(options) => crate::agent::run(connection.config().await?, options).await?,
        Action::Join(options) => join::run(&options, &connection, output).await?,
        Action::Leave(options) => join::leave::run(&options, &connection, output).await?,
        Action::Eject(options) => return eject::run(&options, &connection, output).await,
        Action::CheckUninstall(options) => uninstall::run(&hub().await?, &options).await?,
        Action::Init(options) => init::run(&options, &connection, output).await?,
        Action::Doctor(options) => return doctor::run(&options, &connection, output).await,
        Action::Completions { shell } => completions(shell)?,
        Action::Lint(options) => return lint::run(&options, connection.namespace.as_deref(), output),
        Action::Simulate(options) => simulate::run(&options, connection.namespace.as_deref(), output)?,
        Action::Import(tool) => return import::run(tool, &connection, output).await,
        Action::Wait(options) => return wait::run(&hub().await?, &options, output).await,
        Action::List(options) => list::run(&hub().await?, &options, output).await?,
        Action::Status(options) => status::run(&hub().await?, &options, output).await?,
        Action::History(options) => history::run(&hub().await?, &options, output).await?,
        Action::Dashboard(options) => {
            dashboard::run(hub().await?, connection.namespace.clone(), &options, output).await?
        }
        Action::Promote { options, full, override_freeze } => {
            return give(Verb::Promote, options, Command { full, override_freeze, ..plain }).await;
        }
        Action::Abort(options) => return give(Verb::Abort, options, plain).await,
        Action::Pause(options) => return give(Verb::Pause, options, plain).await,
        Action::Resume(options) => return give(Verb::Resume, options, plain).await,
        Action::Retry(options) => return give(Verb::Retry, options, plain).await,
        Action::Restart(options) => return give(Verb::Restart, options, plain).await,
        Action::Undo { options, to, force } => return give(Verb::Undo, options, Command { to, force, ..plain }).await,
        Action::Abandon { rollouts, clusters } => {
            let options = CommandOptions { rollouts, clusters: clusters.clone() };
            return give(Verb::Abandon, options, Command { clusters, ..plain }).await;
        }
        Action::Freeze(options) => return freeze::run(&hub().await?, FleetVerb::Freeze, &options, output).await,
        Action::Unfreeze(options) => return freeze::run(&hub().await?, FleetVerb::Unfreeze, &options, output).await,
        Action::Cordon { options, until } => {
            return cordon::run(&hub().await?, FleetVerb::Cordon, &options, until, output).await;
        }
        Action::Uncordon(options) => {
            return cordon::run(&hub().await?, FleetVerb::Uncordon, &options, None, output).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Generates the script into a buffer, because the generator panics if a write fails.
fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tidegate", &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Arguments::command().debug_assert();
    }
}
