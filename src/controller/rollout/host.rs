//! Lets the reconcilers of a Rollout's clusters run inside the hub's controller.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::json;

use super::pace::Pace;
use crate::controller::{membership, supervisor::Task};
use tidegate_api::object::json::digest;
use tidegate_cluster::{
    Cluster, Connection, Judge, Signal,
    reconciler::{Host, WriteResult},
};

pub struct RolloutHost {
    task: Task,
    pace: Pace,
}

impl RolloutHost {
    pub fn new(task: Task) -> RolloutHost {
        RolloutHost { task, pace: Pace::default() }
    }
}

impl Judge for RolloutHost {
    fn agent_namespace(&self) -> &str {
        &self.task.context.options.agent_namespace
    }

    fn fail_safe_lease(&self) -> String {
        let hub = self.task.context.hub.identity(&self.task.signal);
        format!("tidegate-hub-{}", digest(&json!([hub, self.task.context.lease, self.task.namespace])))
    }

    fn until_leader(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.task.context.leadership.taken())
    }

    fn check_hub(&self) -> BoxFuture<'_, Result<(), String>> {
        let Task { context, kind, namespace, name, .. } = &self.task;
        Box::pin(async {
            let read = context.hub.client().get(*kind, namespace, name).await;
            read.map_err(|error| format!("the controller can't reach the hub: {error}"))?;
            context.unsaved.check(namespace)
        })
    }
}

impl Host for RolloutHost {
    fn rollout(&self) -> (&str, &str) {
        (&self.task.namespace, &self.task.name)
    }

    fn connect(&self, cluster: &str, signal: &Arc<Signal>) -> (Connection, Option<Arc<Cluster>>) {
        membership::reach(&self.task, cluster, signal)
    }

    fn hub(&self) -> Arc<Cluster> {
        self.task.context.hub.clone()
    }

    fn is_leader(&self) -> bool {
        self.task.context.leadership.is_held()
    }

    fn refresh_rollout<'a>(&'a self, signal: &'a Arc<Signal>) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.task.context.hub.refresh(self.task.kind, &self.task.namespace, &self.task.name, signal).await.ok();
        })
    }

    fn report_changed(&self) {
        self.pace.raise(&self.task.signal);
    }

    fn count_pending(&self, change: i64) {
        self.task.context.telemetry.unchecked_pairs.inc_by(change);
    }

    fn count_write(&self, result: WriteResult) {
        self.task.context.telemetry.member_writes.count(match result {
            WriteResult::Ok => "ok",
            WriteResult::Conflict => "conflict",
            WriteResult::Error => "error",
        });
    }
}
