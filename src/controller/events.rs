//! Publishes Kubernetes Events in the background, so that a slow hub never delays a release.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde_json::json;
use tokio::sync::mpsc;

use tidegate_api::object::{Kind, MANAGER, Object, name};
use tidegate_cluster::Client;
use tidegate_release::Event;

/// The size of the queue. When it is full, further events are only logged.
const BACKLOG: usize = 1024;

pub struct Publisher(mpsc::Sender<Object>);

impl Publisher {
    /// Returns the publisher, and a future that must be polled to send its events.
    pub fn new(client: Client) -> (Publisher, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<Object>(BACKLOG);
        let publish = async move {
            while let Some(event) = receiver.recv().await {
                if let Err(error) = client.create(Kind::Event, &event, false).await {
                    tracing::debug!(%error, "an event was not published");
                }
            }
        };
        (Publisher(sender), publish)
    }

    pub fn publish(&self, about: &Object, Event { warning, note }: &Event) {
        let (namespace, name) = (about.namespace(), about.name());
        let named = |kind: Kind| (about["kind"] == kind.name()).then_some(name);
        let (fleet, group) = (named(Kind::Fleet), named(Kind::RolloutGroup));
        let (rollout, application) = (named(Kind::Rollout), named(Kind::Application));
        let cluster = fleet.or(group).or(rollout).or(application).is_none().then_some(name);
        let reason = note.reason.as_str();
        if *warning {
            tracing::warn!(namespace, fleet, group, rollout, application, cluster, reason, "{}", note.message);
        } else {
            tracing::info!(namespace, fleet, group, rollout, application, cluster, reason, "{}", note.message);
        }
        let now = Timestamp::now();
        let unique = name::bounded(name, &format!(".{:x}", now.as_nanosecond()), name::OBJECT);
        let event = v1::Event {
            metadata: ObjectMeta { namespace: Some(namespace.into()), name: Some(unique), ..ObjectMeta::default() },
            involved_object: v1::ObjectReference {
                api_version: about["apiVersion"].as_str().map(Into::into),
                kind: about["kind"].as_str().map(Into::into),
                namespace: Some(namespace.into()),
                name: Some(name.into()),
                uid: Some(about.uid().into()),
                ..Default::default()
            },
            type_: Some(if *warning { "Warning" } else { "Normal" }.into()),
            reason: Some(note.reason.to_string()),
            message: Some(note.message.clone()),
            source: Some(v1::EventSource { component: Some(MANAGER.into()), host: None }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Default::default()
        };
        self.0.try_send(Object(json!(event))).ok();
    }
}
