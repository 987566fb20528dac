//! The receivers of notifications about releases.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Note, is_default};

/// Stands in for a Fleet's `spec.notifications`: that field as YAML or JSON.
pub const NOTIFICATIONS_ANNOTATION: &str = "tidegate.dev/notifications";

/// The most receivers of a policy, and of a Fleet.
pub const MAX_RECEIVERS: usize = 8;

/// A chat channel, a webhook or a Git repository that is notified of releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receiver {
    /// The service, which decides the format of the messages. The address is an incoming webhook for `slack`, `discord`
    /// and `googleChat`, and for `teams` a workflow that starts when a Teams webhook request is received. Users' text
    /// is escaped so that it can't mention anyone or add markup. A chat message names 20 clusters and counts the rest,
    /// and cuts its title at 150 bytes and each fact at 1,000. `webhook` posts signed JSON to any URL. `github` and
    /// `gitlab` set the status `tidegate/NAMESPACE/ROLLOUT` on the release's commit, with the first 140 characters of its
    /// cause.
    #[serde(rename = "type")]
    pub kind: ReceiverType,
    /// A Secret in the Rollout's namespace with the URL under `address`. A `webhook` also needs a `signingKey` of at
    /// least 24 bytes in base64, with or without the prefix `whsec_`. For `github` and `gitlab` the address is the
    /// repository's in the API, and `token` is needed too. The Secret may have the keys that a metric's
    /// `provider.secretRef` takes, which are sent only to that address.
    pub secret_ref: ReceiverSecret,
    /// The events to send. Defaults to all four. `started` is sent when a release opens. `waitingForApproval` is sent
    /// when it waits for a person: for an approval, a closed gate, `VersionSkew`, `AlertFiring`, or a failure under
    /// `onFailure: pause`. `promoted` is sent when the last wave has passed. `rolledBack` is sent when a rollback
    /// begins, without waiting for the clusters to confirm it. A superseded release has no last message, except
    /// for its commit status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub events: Vec<Milestone>,
}

/// A service that takes messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReceiverType {
    Slack,
    Teams,
    Discord,
    GoogleChat,
    Webhook,
    Github,
    Gitlab,
}

/// The Secret that holds a receiver's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiverSecret {
    /// Its name.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

/// An event in a release that receivers can be notified of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Milestone {
    Started,
    WaitingForApproval,
    Promoted,
    RolledBack,
}

/// A notification that is saved with the decision that caused it, so that a restart of the controller doesn't lose it.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingNotification {
    /// The receivers that have yet to get it, each as `type/secret`.
    pub receivers: Vec<String>,
    /// The event.
    pub event: Milestone,
    /// When it happened.
    pub at: Timestamp,
    /// The release's number.
    pub release: u32,
    /// The wave.
    pub wave: Option<String>,
    /// The clusters that it is about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<String>,
    /// The release's images.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// The first few paths that the release changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// The commit whose status is set.
    pub commit: Option<String>,
    /// Why it happened.
    pub cause: Note,
}

impl Receiver {
    /// How a [`PendingNotification`] names this receiver.
    pub fn key(&self) -> String {
        format!("{}/{}", self.kind.name(), self.secret_ref.name)
    }

    pub fn wants(&self, milestone: Milestone) -> bool {
        self.events.is_empty() || self.events.contains(&milestone)
    }
}

impl ReceiverType {
    pub const ALL: [ReceiverType; 7] =
        [Self::Slack, Self::Teams, Self::Discord, Self::GoogleChat, Self::Webhook, Self::Github, Self::Gitlab];

    pub fn sets_commit_status(self) -> bool {
        matches!(self, Self::Github | Self::Gitlab)
    }

    /// The name as it is written in a spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Teams => "teams",
            Self::Discord => "discord",
            Self::GoogleChat => "googleChat",
            Self::Webhook => "webhook",
            Self::Github => "github",
            Self::Gitlab => "gitlab",
        }
    }
}
