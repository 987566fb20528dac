//! `promote`, `abort` and the other commands that control rollouts.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::bulk::{self, Effect, Entry, Manner, Report};
use crate::{
    hub::{
        CONCURRENCY, Hub,
        command::{self, Inapplicable},
        liveness,
        selection::{Filter, key},
        snapshot::Snapshot,
        target::{Named, POLL, Target},
        user::User,
    },
    terminal::output::{self, Format},
};
use tidegate_api::{Command, Rollout, Verb};

#[derive(clap::Args)]
pub struct Rollouts {
    /// Applications, Rollouts or RolloutGroups. `group/NAME` is always a group
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The sync policy, if the Application has several rollouts
    #[arg(long, requires = "names")]
    policy: Option<String>,
    /// Select every rollout that the command applies to
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
pub struct CommandOptions {
    #[command(flatten)]
    pub rollouts: Rollouts,
    /// Select the rollouts that have this cluster. The command still acts on all their clusters
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    pub clusters: Vec<String>,
}

/// A command that was stored, and the index of its entry in the report.
struct Given {
    entry: usize,
    command: Command,
    rollout: Snapshot,
}

/// Stores a command on each selected Rollout. `details` has the fields that are specific to `verb`.
pub async fn give(
    hub: &Hub,
    verb: Verb,
    CommandOptions { rollouts: options, clusters }: CommandOptions,
    details: Command,
    format: Option<Format>,
) -> Result<ExitCode> {
    let Rollouts { names, filter, manner, .. } = &options;
    filter.check(!names.is_empty(), options.all || (verb != Verb::Abandon && !clusters.is_empty()), "rollout")?;
    if matches!(verb, Verb::Undo | Verb::Restart | Verb::Promote) && !clusters.is_empty() && !options.all {
        bail!(
            "--cluster only selects rollouts, and {} acts on all their clusters; add --all if you mean that",
            verb.name()
        );
    }
    if details.to.is_some() && names.len() != 1 {
        bail!("--to is the number of one rollout's release, so name one rollout");
    }
    let user = User::ask(hub);
    let Selection { rollouts, failures: mut entries, has_group } =
        select(hub, verb, &details, &options, &clusters).await?;
    let author = if rollouts.is_empty() { String::new() } else { user.name_for(verb).await? };
    let reason = manner.reason.clone().unwrap_or_default();

    let store_each = |rollouts: Vec<(Snapshot, Command)>| {
        let each = rollouts.into_iter().map(|(rollout, details)| {
            store(hub, verb, Command { user: author.clone(), reason: reason.clone(), ..details }, rollout, &options)
        });
        stream::iter(each).buffer_unordered(CONCURRENCY).collect::<Vec<_>>()
    };
    // An abort waits for a release that is about to open. That must not delay the aborts of those that have traffic.
    let (opening, others) = rollouts.into_iter().partition(|(rollout, _)| command::is_about_to_open(rollout));
    let (mut stored, later) = tokio::join!(store_each(others), store_each(opening));
    stored.extend(later);
    stored.sort_by_key(|(entry, _)| (entry.namespace.clone(), entry.name.clone()));
    let (mut given, mut seen) = (Vec::new(), Vec::new());
    for (entry, (command, rollout)) in stored {
        given.extend(command.map(|command| Given { entry: entries.len(), command, rollout: rollout.clone() }));
        seen.push(rollout);
        entries.push(entry);
    }
    if !manner.dry_run {
        name_user(hub, &user, &mut given).await;
    }
    given.iter().for_each(|one| entries[one.entry].data = json!(one.command));

    let check = liveness::check(hub, &mut seen);
    let mut report =
        Report { entries, is_single: names.len() == 1 && !has_group, shows_namespaces: filter.all_namespaces };
    let skipped = format!("{} doesn't apply to them now", verb.name());
    let code = if manner.wait {
        tokio::join!(until_answered(hub, verb, given, &mut report.entries, manner), check);
        report.print(&skipped, format)?
    } else {
        let code = report.print(&skipped, format)?;
        check.await;
        code
    };
    bulk::warn_of_no_controller(seen.iter().filter_map(|rollout| rollout.no_controller.as_ref()));
    Ok(code)
}

#[derive(Default)]
struct Selection {
    /// Each with the details of its command.
    rollouts: Vec<(Snapshot, Command)>,
    /// An entry for each name that can't be found or read, and for each group that refuses the command.
    failures: Vec<Entry>,
    has_group: bool,
}

async fn select(
    hub: &Hub,
    verb: Verb,
    details: &Command,
    options: &Rollouts,
    clusters: &[String],
) -> Result<Selection> {
    let found: Vec<_> = if options.names.is_empty() {
        let all = options.filter.rollouts(hub, clusters).await?;
        if all.is_empty() {
            bail!("no rollout matches in {}", options.filter.place(hub));
        }
        all.into_iter().map(|object| (key(&object), Snapshot::read(object).map(Named::Rollout))).collect()
    } else {
        let find = async |name: &String| {
            let target = Target { name: name.clone(), policy: options.policy.clone() };
            ((hub.namespace.clone(), name.clone()), target.resolve(hub).await)
        };
        stream::iter(&options.names).map(find).buffered(CONCURRENCY).collect().await
    };
    let (mut selection, mut known) = (Selection::default(), BTreeSet::new());
    for (id, named) in found {
        selection.has_group |= matches!(named, Ok(Named::Group(_)));
        let targets = named.and_then(|named| match named {
            Named::Rollout(rollout) => Ok(vec![(rollout, details.clone())]),
            Named::Group(group) => group.targets(verb, details),
        });
        match targets {
            Ok(all) => selection.rollouts.extend(all.into_iter().filter(|(one, _)| known.insert(key(&one.object)))),
            Err(error) => selection.failures.push(Entry::new(id, Effect::Failed, format!("{error:#}"))),
        }
    }
    Ok(selection)
}

async fn store(
    hub: &Hub,
    verb: Verb,
    mut command: Command,
    mut rollout: Snapshot,
    options: &Rollouts,
) -> (Entry, (Option<Command>, Snapshot)) {
    let (is_named, dry_run) = (!options.names.is_empty(), options.manner.dry_run);
    if !is_named {
        command.clusters.retain(|name| rollout.status.cluster(name).is_some());
    }
    let stored = async {
        if verb == Verb::Abort {
            rollout = command::once_opened(hub, rollout.clone()).await?;
        }
        command::store(hub, verb, command, &rollout, dry_run).await
    };
    let stored = stored.await;
    let (word, name) = (verb.name(), rollout.name());
    let (result, message) = match &stored {
        Ok(command) if dry_run => {
            (Effect::DryRun, format!("{word} would be stored for {}", subject(verb, command, &rollout)))
        }
        Ok(command) => (Effect::Stored, format!("{word} is stored for {}", subject(verb, command, &rollout))),
        Err(error) if error.is::<Inapplicable>() => {
            (if is_named { Effect::Failed } else { Effect::Skipped }, error.to_string())
        }
        Err(error) => (Effect::Failed, format!("{word} failed for {name}: {error:#}")),
    };
    (Entry::new(key(&rollout.object), result, message), (stored.ok(), rollout))
}

/// As in `shop, at release 3`. An undo also says what it takes back, as a second one goes further.
fn subject(verb: Verb, command: &Command, rollout: &Snapshot) -> String {
    let first = if verb == Verb::Undo { rollout.status.undo_target(command.to).ok() } else { None };
    let undone = first.map(|first| format!("; it takes back {}", rollout.status.undo_from(first).describe()));
    let group = rollout.status.group.as_ref().filter(|_| matches!(verb, Verb::Undo | Verb::Abort));
    let with_group = group.map(|group| format!("; what the group {} released with it goes back too", group.name));
    let (undone, with_group) = (undone.unwrap_or_default(), with_group.unwrap_or_default());
    format!("{}, at release {}{undone}{with_group}", rollout.name(), command.release)
}

/// Adds the user's name to the aborts that didn't wait for it.
async fn name_user(hub: &Hub, user: &User, given: &mut [Given]) {
    let unnamed = given.iter_mut().filter(|one| one.command.user.is_empty());
    let name = async |one: &mut Given| match command::name_user(hub, user, &one.command, &one.rollout).await {
        Ok(named) => one.command = named,
        Err(error) => output::remark(format!("warning: the abort of {} has no user: {error:#}", one.rollout.name())),
    };
    stream::iter(unnamed).for_each_concurrent(CONCURRENCY, name).await;
}

async fn until_answered(hub: &Hub, verb: Verb, mut open: Vec<Given>, entries: &mut [Entry], manner: &Manner) {
    let word = verb.name();
    let poll = async {
        while !open.is_empty() {
            let read = async |one: &Given| {
                let object = hub.in_namespace(one.rollout.namespace()).get::<Rollout>(one.rollout.name()).await.ok()?;
                Snapshot::read(object).ok()?.answer(verb, &one.command).cloned()
            };
            let answers: Vec<_> = stream::iter(&open).map(read).buffered(CONCURRENCY).collect().await;
            let mut answers = answers.into_iter();
            open.retain(|Given { entry, command, rollout }| {
                let Some(answer) = answers.next().flatten() else { return true };
                let name = rollout.name();
                match answer.accepted {
                    true => entries[*entry]
                        .set(Effect::Accepted, format!("{word} is accepted for {}", subject(verb, command, rollout))),
                    false => {
                        entries[*entry].set(Effect::Failed, format!("{word} is refused for {name}: {}", answer.message))
                    }
                }
                false
            });
            if !open.is_empty() {
                sleep(POLL).await;
            }
        }
    };
    timeout(manner.timeout, poll).await.ok();
    for Given { entry, rollout, .. } in open {
        let message = format!("{word} is stored for {}, but the controller has not answered yet", rollout.name());
        entries[entry].set(Effect::Failed, message);
    }
}
