//! Stores `promote`, `abort` and the other commands on a Rollout, where the controller reads them.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Hub, snapshot::Snapshot, user::User};
use tidegate_api::{Command, Rollout, RolloutStatus, Verb};

const MAX_REASON: usize = 1000;

/// How long an abort waits for the release of a change that has just arrived. That takes the controller 2 seconds.
const OPENING: Duration = Duration::from_secs(5);

/// The command makes no sense for the rollout in its current state.
#[derive(Debug, thiserror::Error)]
#[error("{} is refused for {rollout}: {why}", verb.name())]
pub struct Inapplicable {
    verb: Verb,
    rollout: String,
    why: String,
}

pub fn reason(text: &str) -> Result<String, String> {
    if text.len() > MAX_REASON {
        return Err(format!("it has {} bytes; shorten it to {MAX_REASON}", text.len()));
    }
    Ok(text.into())
}

pub fn new_id() -> String {
    format!("{:x}-{:x}", Timestamp::now().as_nanosecond(), std::process::id())
}

/// Stores a command for the current state of `rollout`, and returns the stored command.
pub async fn store(hub: &Hub, verb: Verb, command: Command, rollout: &Snapshot, dry_run: bool) -> Result<Command> {
    let (command, name) = (pin_to_release(verb, Command { id: new_id(), ..command }, &rollout.status), rollout.name());
    let unsuited = rollout.workload_kind().and_then(|kind| command.refusal_for(verb, kind));
    if let Some(why) = unsuited.or_else(|| command.refusal(verb, &rollout.status, &rollout.id())) {
        return Err(Inapplicable { verb, rollout: name.into(), why }.into());
    }
    let annotations = json!({verb.annotation(): serde_json::to_string(&command)?});
    hub.in_namespace(rollout.namespace()).annotate::<Rollout>(name, annotations, dry_run).await?;
    Ok(command)
}

/// Adds the user's name to an abort that was stored without it.
pub async fn name_user(hub: &Hub, user: &User, abort: &Command, rollout: &Snapshot) -> Result<Command> {
    let named = Command { user: user.name().await?, ..abort.clone() };
    let [old, new] = [serde_json::to_string(abort)?, serde_json::to_string(&named)?];
    let hub = hub.in_namespace(rollout.namespace());
    hub.replace_annotation::<Rollout>(rollout.name(), &Verb::Abort.annotation(), [&old, &new]).await?;
    Ok(named)
}

pub fn is_about_to_open(rollout: &Snapshot) -> bool {
    rollout.status.is_release_about_to_open() && rollout.policy().is_none_or(|policy| policy.suspend != Some(true))
}

/// Waits briefly if a release is about to open, so that an abort doesn't miss it.
pub async fn once_opened(hub: &Hub, mut rollout: Snapshot) -> Result<Snapshot> {
    let (hub, end) = (hub.in_namespace(rollout.namespace()), Instant::now() + OPENING);
    while is_about_to_open(&rollout) && Instant::now() < end {
        sleep(Duration::from_millis(200)).await;
        rollout = Snapshot::read(hub.get::<Rollout>(rollout.name()).await?)?;
    }
    Ok(rollout)
}

/// Ties the command to what the user could see, so that it can't act on a later release or hold.
pub fn pin_to_release(verb: Verb, command: Command, status: &RolloutStatus) -> Command {
    let hold = status.release.as_ref().and_then(|release| release.hold.as_ref()).filter(|_| verb == Verb::Promote);
    Command { release: status.release_number(), hold: hold.map(|hold| hold.reason.clone()), ..command }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::{Note, Reason, Release};

    #[test]
    fn only_promote_names_the_hold() {
        let release = Release { number: 7, hold: Some(Note::new(Reason::Approval, "")), ..Release::default() };
        let status = RolloutStatus { release: Some(release), ..RolloutStatus::default() };
        let [promote, abort] =
            [Verb::Promote, Verb::Abort].map(|verb| pin_to_release(verb, Command::default(), &status));
        assert_eq!((promote.release, promote.hold), (7, Some(Reason::Approval)));
        assert_eq!((abort.release, abort.hold), (7, None));
    }
}
