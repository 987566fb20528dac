//! Notices when a member's agent stops. Releases go on without it, so nothing else would show that.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::sleep};

use crate::controller::supervisor::Task;
use tidegate_api::{Note, object::Kind};
use tidegate_cluster::Client;
use tidegate_reconcile::fail_safe::heartbeat;

/// How often a member that has no agent is asked again.
const WITHOUT_AGENT: Duration = Duration::from_secs(600);

/// The handle of the task that reads the agent's Lease. Dropping it stops the task.
pub struct AgentCheck {
    fault: Arc<Mutex<Option<Note>>>,
    task: AbortHandle,
}

impl AgentCheck {
    /// `task` is woken when [`AgentCheck::fault`] changes.
    pub fn start(task: Task, member: Client) -> AgentCheck {
        let fault = Arc::<Mutex<_>>::default();
        AgentCheck { task: tokio::spawn(run(task, member, fault.clone())).abort_handle(), fault }
    }

    pub fn fault(&self) -> Option<Note> {
        self.fault.lock().clone()
    }
}

impl Drop for AgentCheck {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(task: Task, member: Client, fault: Arc<Mutex<Option<Note>>>) {
    loop {
        let lease = match member.get(Kind::Lease, &task.context.options.agent_namespace, heartbeat::LEASE).await {
            Ok(lease) => lease,
            // A role from before there were agents can't read the Lease.
            Err(error) if error.code() == Some(403) => None,
            Err(_) => {
                sleep(heartbeat::INTERVAL).await;
                continue;
            }
        };
        let found = lease.as_ref().and_then(|lease| heartbeat::fault(lease, Timestamp::now()));
        if std::mem::replace(&mut *fault.lock(), found.clone()) != found {
            task.signal.raise();
        }
        sleep(if lease.is_some() { heartbeat::INTERVAL } else { WITHOUT_AGENT }).await;
    }
}
