//! Defines what a workload's reconciler needs from the process that runs it.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::connection::{Cluster, Connection, Judge, Signal};

/// One Rollout's link to that process. All of the Rollout's reconcilers share it.
pub trait Host: Judge {
    /// The Rollout's namespace and name.
    fn rollout(&self) -> (&str, &str);

    /// The connection to `cluster`, and to the Karmada API server that manages it, if there is one. `signal` is raised
    /// when either changes.
    fn connect(&self, cluster: &str, signal: &Arc<Signal>) -> (Connection, Option<Arc<Cluster>>);

    /// The connection to the hub.
    fn hub(&self) -> Arc<Cluster>;

    /// Whether this replica is the leader. Only the leader writes.
    fn is_leader(&self) -> bool;

    /// Reads the Rollout from the API server, bypassing the cache, so that assignments are brought up to date.
    fn refresh_rollout<'a>(&'a self, signal: &'a Arc<Signal>) -> BoxFuture<'a, ()>;

    /// Called after a reconciler has published a different report.
    fn report_changed(&self);

    /// Adds to the number of reconcilers that have no report yet.
    fn count_pending(&self, change: i64);

    fn count_write(&self, result: WriteResult);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteResult {
    Ok,
    Conflict,
    Error,
}
