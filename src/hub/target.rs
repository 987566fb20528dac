//! Resolves the NAME on the command line to one Rollout or a group, and polls it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::future::{MaybeDone, maybe_done};
use serde::Deserialize;
use serde_json::Value;

use super::{Failure, Hub, group::GroupSnapshot, liveness, snapshot::Snapshot};
use tidegate_api::{
    APPLICATION_LABEL, Application, ApplicationSpec, GROUP_PREFIX, Rollout,
    object::json::{items, text},
    some_of,
};

/// The polling interval. Unlike a watch, polling needs only the `get` permission, and detects a dead connection at
/// once.
pub const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Target {
    /// An Application, a Rollout or a RolloutGroup. `group/NAME` is always a group
    pub name: String,
    /// The sync policy, if the Application has several rollouts
    #[arg(long)]
    pub policy: Option<String>,
}

pub enum Found {
    Current(Snapshot),
    /// The controller has not yet passed the Application's latest spec on to this Rollout.
    Behind(Snapshot),
    /// The Application defines a Rollout that doesn't exist yet. The string is the message for the user.
    NotYet(String),
}

/// What a name stands for.
pub enum Named<T> {
    Rollout(T),
    Group(Box<GroupSnapshot>),
}

impl Target {
    pub async fn resolve(&self, hub: &Hub) -> Result<Named<Snapshot>> {
        match self.find(hub).await? {
            Named::Rollout(Found::Current(rollout) | Found::Behind(rollout)) => Ok(Named::Rollout(rollout)),
            Named::Rollout(Found::NotYet(why)) => Err(anyhow!(why)),
            Named::Group(group) => Ok(Named::Group(group)),
        }
    }

    /// A name without a prefix is a group only if it doesn't lead to one Rollout.
    pub async fn find(&self, hub: &Hub) -> Result<Named<Found>> {
        let group = async |name| GroupSnapshot::fetch(hub, name).await.map(|group| Named::Group(group.into()));
        if let Some(name) = self.name.strip_prefix(GROUP_PREFIX) {
            return group(name).await;
        }
        match self.find_rollout(hub).await {
            Err(error) if self.policy.is_none() && !error.is::<Failure>() => group(&self.name).await.or(Err(error)),
            found => found.map(Named::Rollout),
        }
    }

    /// A Rollout of that name takes precedence over an Application. `--policy` still selects the Application's
    /// rollouts.
    async fn find_rollout(&self, hub: &Hub) -> Result<Found> {
        let application = maybe_done(hub.get::<Application>(&self.name));
        tokio::pin!(application);
        if self.policy.is_none() {
            match while_polling(hub.get::<Rollout>(&self.name), application.as_mut()).await {
                Err(Failure::Absent(_)) => {}
                answer => return Ok(Found::Current(Snapshot::read(answer?)?)),
            }
        }
        application.as_mut().await;
        match application.take_output() {
            Some(Ok(application)) => self.through(hub, &application).await,
            Some(Err(Failure::Closed(_))) => self.by_label(hub).await,
            Some(Err(Failure::Absent(_))) | None => Err(self.absent(hub)),
            Some(Err(failure)) => Err(failure.into()),
        }
    }

    async fn through(&self, hub: &Hub, application: &Value) -> Result<Found> {
        let own = &self.name;
        let spec = ApplicationSpec::deserialize(&application["spec"])
            .map_err(|error| anyhow!("Application {own} can't be read: {error}; name its Rollout instead"))?;
        let name = self.choose(spec.rollouts(own).map(|(_, name, _)| name).collect())?;
        let rollout = match hub.get::<Rollout>(&name).await {
            Err(Failure::Absent(_)) if application["metadata"]["deletionTimestamp"].is_string() => {
                bail!("Application {own} is being deleted, and its Rollout has gone; its conditions say what is left")
            }
            Err(Failure::Absent(_)) => {
                let remedy = "check that the controller runs, and the Application's conditions";
                return Ok(Found::NotYet(format!("Application {own} has no Rollout {name} yet; {remedy}")));
            }
            answer => answer?,
        };
        let owners = items(&rollout["metadata"]["ownerReferences"]);
        if let Some(other) = owners.iter().find(|owner| owner["kind"] == "Application" && owner["name"] != **own) {
            bail!("Rollout {name} belongs to Application {}; rename the sync policy in {own}", text(&other["name"]));
        }
        let observed = &application["status"]["observedGeneration"];
        let is_behind = !observed.is_null() && *observed != application["metadata"]["generation"];
        Ok(if is_behind { Found::Behind } else { Found::Current }(Snapshot::read(rollout)?))
    }

    /// Finds the Rollout by its label, for users who may read Rollouts but not Applications.
    async fn by_label(&self, hub: &Hub) -> Result<Found> {
        let selector = format!("{APPLICATION_LABEL}={}", self.name);
        let rollouts = match hub.list::<Rollout>(Some(&hub.namespace), Some(selector)).await {
            Ok(rollouts) if !rollouts.is_empty() => rollouts,
            Err(failure @ Failure::Unknown(_)) => return Err(failure.into()),
            Err(failure @ Failure::Closed(_)) if self.policy.is_some() => return Err(failure.into()),
            _ => return Err(self.absent(hub)),
        };
        let name = self.choose(rollouts.iter().map(|one| text(&one["metadata"]["name"]).into()).collect())?;
        let chosen = rollouts.into_iter().find(|one| one["metadata"]["name"] == *name);
        Ok(Found::Current(Snapshot::read(chosen.ok_or_else(|| self.absent(hub))?)?))
    }

    fn choose(&self, names: Vec<String>) -> Result<String> {
        let (own, all) = (&self.name, some_of(&names));
        match (&self.policy, names.as_slice()) {
            (_, []) => bail!("Application {own} has no rollout; add `rollout` or `inWaves` to a sync policy"),
            (None, [only]) => Ok(only.clone()),
            (None, _) => bail!("Application {own} has several rollouts; pass --policy with one of {all}"),
            (Some(policy), _) if names.contains(policy) => Ok(policy.clone()),
            (Some(policy), _) => bail!("Application {own} has no rollout {policy}; pass --policy with one of {all}"),
        }
    }

    fn absent(&self, hub: &Hub) -> anyhow::Error {
        let kinds = if self.policy.is_some() { "Application" } else { "Rollout or Application" };
        anyhow!("found no {kinds} {} in namespace {}; see `tidegate list -A`", self.name, hub.namespace)
    }
}

/// Awaits `wanted`, and polls `spare` concurrently until then.
async fn while_polling<T>(wanted: impl Future<Output = T>, spare: std::pin::Pin<&mut MaybeDone<impl Future>>) -> T {
    tokio::pin!(wanted);
    tokio::select! {
        done = &mut wanted => done,
        () = spare => wanted.await,
    }
}

pub enum Update<T> {
    Seen(Box<T>),
    /// The object could not be read this time.
    TransientError(String),
    Deleted,
}

/// Polls a Rollout once more. Even a refusal counts as transient, because an API server that is starting refuses
/// requests too.
pub async fn next(hub: &Hub, last: &Snapshot) -> Update<Snapshot> {
    tokio::time::sleep(POLL).await;
    match hub.in_namespace(last.namespace()).get::<Rollout>(last.name()).await {
        Ok(object) if object["metadata"]["uid"] != last.object["metadata"]["uid"] => Update::Deleted,
        Ok(object) => match Snapshot::read(object) {
            Ok(rollout) => Update::Seen(Box::new(liveness::checked(hub, rollout).await)),
            Err(error) => Update::TransientError(error.to_string()),
        },
        Err(Failure::Absent(_)) => Update::Deleted,
        Err(failure) => Update::TransientError(failure.to_string()),
    }
}

/// Like [`next`], for a group and its Rollouts.
pub async fn next_group(hub: &Hub, last: &GroupSnapshot) -> Update<GroupSnapshot> {
    tokio::time::sleep(POLL).await;
    match GroupSnapshot::fetch(hub, last.name()).await {
        Ok(group) if group.object["metadata"]["uid"] != last.object["metadata"]["uid"] => Update::Deleted,
        Ok(group) => Update::Seen(Box::new(group.checked(hub).await)),
        Err(error) if matches!(error.downcast_ref(), Some(Failure::Absent(_))) => Update::Deleted,
        Err(error) => Update::TransientError(error.to_string()),
    }
}
