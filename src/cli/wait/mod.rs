//! `wait`: polls a rollout until it succeeds or fails, and reports the result in the exit code.

mod condition;
mod group;
mod revision;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;
use serde_with::skip_serializing_none;
use tokio::time::Instant;

use super::bulk::duration;
use crate::{
    hub::{
        Failure, Hub, liveness,
        snapshot::Snapshot,
        target::{self, Found, Named, POLL, Target, Update},
    },
    terminal::{
        output::{self, Format},
        text::Line,
    },
};
use condition::{WaitCondition, WaitState};
use revision::Revision;
use tidegate_api::{Application, Note, Phase, Verb};
use tidegate_reconcile::workload::without_registry;

const ROLLED_BACK: u8 = 2;
const TIMED_OUT: u8 = 3;

/// A change that was applied just before `wait` began needs a moment to show in the status, so nothing is decided
/// sooner.
const SETTLE: Duration = Duration::from_secs(3);

/// The same after Flux has reported a revision. That report doesn't pass through the controller's watch on the member.
const SETTLE_AFTER_FLUX: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Wait until the fleet runs this image, from any registry [default: until the rollout is idle]
    #[arg(long, value_parser = image)]
    image: Option<String>,
    /// Wait until the fleet runs this commit or chart version
    #[arg(long, value_name = "REV", value_parser = revision)]
    revision: Option<String>,
    /// Fail if a cluster didn't get the change because it was skipped, cordoned or abandoned
    #[arg(long)]
    require_all: bool,
    /// When to give up, as in 90s or 1h30m
    #[arg(long, default_value = "30m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
}

fn image(text: &str) -> Result<String, &'static str> {
    // An unset variable in a pipeline should fail now, not at the timeout.
    if text.is_empty() || text.ends_with([':', '@', '/']) || text.contains(char::is_whitespace) {
        return Err("write it as the manifest does, as in shop:v2");
    }
    Ok(without_registry(text).into())
}

fn revision(text: &str) -> Result<String, &'static str> {
    let is_legal = !text.is_empty() && !text.contains(char::is_whitespace);
    is_legal.then(|| text.into()).ok_or("write a commit, a digest or a chart's version")
}

/// What `-o` prints.
#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    /// `Succeeded`, `Failed`, `Stalled` or `TimedOut`.
    result: &'static str,
    message: String,
    namespace: String,
    name: String,
    phase: Option<Phase>,
    release: Option<u32>,
    images: Vec<String>,
    cause: Option<Note>,
    skipped: Vec<String>,
}

/// The latest state, which is kept so that it can be reported after a timeout.
struct Progress {
    /// No result counts before this time.
    settled_at: Instant,
    last_message: String,
    state: Option<WaitState>,
    verdict: Verdict,
}

impl Progress {
    /// Records the latest state, and returns whether the wait is over.
    fn take(&mut self, state: WaitState) -> bool {
        let is_final = !matches!(state, WaitState::Waiting(_) | WaitState::RollingBack(_));
        if let WaitState::Waiting(message) | WaitState::RollingBack(message) = &state {
            self.say(message.clone());
        }
        let is_over = is_final && Instant::now() >= self.settled_at;
        self.state = (is_over || !is_final).then_some(state);
        is_over
    }

    fn say(&mut self, message: String) {
        if message != self.last_message {
            output::remark(&message);
            self.last_message = message;
        }
    }
}

pub async fn run(hub: &Hub, options: &Options, format: Option<Format>) -> Result<ExitCode> {
    let verdict = Verdict { namespace: hub.namespace.clone(), name: options.target.name.clone(), ..Verdict::default() };
    let mut progress =
        Progress { verdict, settled_at: settled_after(SETTLE, options), last_message: String::new(), state: None };
    tokio::time::timeout(options.timeout, follow(hub, options, &mut progress)).await.unwrap_or(Ok(()))?;
    let Progress { last_message, state, verdict, .. } = progress;
    let (code, result, word, message) = match state {
        Some(WaitState::Succeeded(message)) => (0, "Succeeded", "succeeded", message),
        Some(WaitState::Failed(message) | WaitState::RollingBack(message)) => {
            (ROLLED_BACK, "Failed", "failed", message)
        }
        Some(WaitState::Stalled(message)) => {
            output::show(format, &Verdict { result: "Stalled", message: message.clone(), ..verdict }, &[])?;
            bail!("{} is stalled: {message}", options.target.name)
        }
        _ if last_message.is_empty() => (TIMED_OUT, "TimedOut", "timed out", "no answer yet".into()),
        Some(WaitState::Waiting(_)) | None => (TIMED_OUT, "TimedOut", "timed out", last_message),
    };
    let line = Line::plain(format!("{word}: {message}"));
    output::show(format, &Verdict { result, message, ..verdict }, &[line])?;
    Ok(code.into())
}

fn settled_after(wait: Duration, options: &Options) -> Instant {
    Instant::now() + wait.min(options.timeout / 2)
}

fn condition_for(options: &Options, at_start: &Snapshot) -> WaitCondition {
    WaitCondition {
        image: options.image.clone(),
        revision: options.revision.as_deref().map(Revision::new),
        require_all: options.require_all,
        first_release: condition::first_release(&at_start.status),
        follows_restart: false,
    }
}

/// Shows `condition` the latest state of its Rollout. With `--revision`, returns whether that has a source to get it from.
async fn observe(
    hub: &Hub,
    condition: &mut WaitCondition,
    rollout: &Snapshot,
    options: &Options,
    progress: &mut Progress,
) -> bool {
    condition.follows_restart |=
        rollout.status.running_restart().is_some() || rollout.unacknowledged().contains(&Verb::Restart);
    let Some(revision) = &mut condition.revision else { return false };
    let application = match application(hub, rollout).await {
        Ok(application) => application,
        Err(failure) => {
            progress.say(failure.to_string());
            return true;
        }
    };
    let before = revision.progress();
    revision.observe(rollout, &application);
    if revision.progress() != before {
        progress.settled_at = settled_after(if revision.is_from_flux { SETTLE_AFTER_FLUX } else { SETTLE }, options);
    }
    application["spec"]["source"].is_object() || rollout.status.clusters.iter().any(|one| one.source_revision.is_some())
}

async fn follow(hub: &Hub, options: &Options, progress: &mut Progress) -> Result<()> {
    let mut rollout = match find(hub, &options.target, progress).await? {
        Named::Rollout(rollout) => liveness::checked(hub, rollout).await,
        Named::Group(group) => return group::follow(hub, group.checked(hub).await, options, progress).await,
    };
    let mut condition = condition_for(options, &rollout);
    loop {
        observe(hub, &mut condition, &rollout, options, progress).await;
        progress.verdict = facts(&condition, &rollout);
        if progress.take(condition.evaluate(&rollout)) {
            return Ok(());
        }
        rollout = loop {
            match target::next(hub, &rollout).await {
                Update::Seen(newer) => break *newer,
                Update::TransientError(why) => progress.say(why),
                Update::Deleted => bail!("Rollout {} was deleted", rollout.name()),
            }
        };
    }
}

/// The Rollout's Application, or null if it has none that this user may read.
async fn application(hub: &Hub, rollout: &Snapshot) -> Result<Value, Failure> {
    let Some(name) = rollout.application() else { return Ok(Value::Null) };
    match hub.get::<Application>(name).await {
        Err(Failure::Absent(_) | Failure::Closed(_)) => Ok(Value::Null),
        answer => answer,
    }
}

fn facts(condition: &WaitCondition, rollout: &Snapshot) -> Verdict {
    let release = rollout.status.release.as_ref();
    Verdict {
        namespace: rollout.namespace().into(),
        name: rollout.name().into(),
        phase: Some(rollout.status.phase),
        release: release.map(|release| release.number),
        images: release.map(|release| release.images.clone()).unwrap_or_default(),
        cause: release.and_then(|release| release.cause.clone()),
        skipped: condition.left_out(&rollout.status).into_iter().cloned().collect(),
        ..Verdict::default()
    }
}

/// Waits for the Rollout, because a pipeline may run `wait` before the controller has seen its `kubectl apply`.
async fn find(hub: &Hub, target: &Target, progress: &mut Progress) -> Result<Named<Snapshot>> {
    loop {
        progress.say(match target.find(hub).await {
            Ok(Named::Group(group)) => return Ok(Named::Group(group)),
            Ok(Named::Rollout(Found::Current(rollout))) => return Ok(Named::Rollout(rollout)),
            Ok(Named::Rollout(Found::Behind(_))) => {
                format!("the controller has not seen the latest Application {}", target.name)
            }
            Ok(Named::Rollout(Found::NotYet(why))) => why,
            // If the hub has never answered, a wrong address is more likely than a transient error.
            Err(error) if progress.last_message.is_empty() => return Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(Failure::Unknown(_))) => error.to_string(),
            Err(error) => return Err(error),
        });
        tokio::time::sleep(POLL).await;
    }
}
