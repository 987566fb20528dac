//! Writes Flux objects to the hub.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    membership,
    supervisor::{AT_ONCE, Next, Task},
};
use tidegate_api::{Reason, object::Object, state::Identity};
use tidegate_cluster::Error;
use tidegate_reconcile::{
    context::{Action, Write},
    delivery::{
        Plan,
        progress::{self, DeliveryState, Progress},
    },
};
use tidegate_release::Event;

/// The limit on concurrent writes for one Application or Fleet.
const CONCURRENCY: usize = 8;

/// The delay after writes, which limits the write rate if another controller keeps reverting them.
const PAUSE: Duration = Duration::from_millis(100);

const AFTER_REFUSAL: Duration = Duration::from_secs(60);

pub fn cluster_uid(task: &Task, name: &str) -> Option<String> {
    match membership::identity(task, name) {
        Identity::Uid(uid) => Some(uid),
        Identity::Pending | Identity::Unknown => None,
    }
}

/// Performs the plan's writes, and records failures in its items. The result says when to plan again.
pub async fn apply_plan(task: &Task, owner: &Object, plan: &mut Plan) -> Result<Next, Error> {
    let writes = std::mem::take(&mut plan.writes);
    let sends = Vec::from_iter(writes.iter().map(|write| send(task, write)));
    let results: Vec<_> = stream::iter(sends).buffered(CONCURRENCY).collect().await;
    let left = |due: Timestamp| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
    let mut outcome = Ok(plan.wake.map(|due| left(due) + PAUSE));
    for (write, result) in writes.iter().zip(results) {
        let (kind, name) = (write.kind, write.object().name());
        let item = plan.items.iter_mut().find(|item| (item.kind, &*item.name) == (kind, name));
        let error = match result {
            Ok(true) => {
                outcome = outcome.and(Ok(AT_ONCE));
                continue;
            }
            // An admission webhook restored its own values, and would do so on every retry.
            Ok(false) => {
                if let Some(item) = item {
                    item.progress = progress::of(kind, write.object());
                }
                continue;
            }
            // Report this in the status. Only a change of the spec or of Flux's version will make the write succeed.
            Err(error) if matches!(error.code(), Some(400 | 422)) => {
                let message = format!("{kind} {name} is refused: {error}; correct the spec that it comes from");
                if let Some(item) = item {
                    item.progress = Progress::new(DeliveryState::Stalled, Reason::InvalidSpec, &message);
                }
                outcome = outcome.map(|next: Next| next.or(Some(AFTER_REFUSAL)));
                continue;
            }
            Err(error) => error,
        };
        if let Some(item) = item
            && !error.is_stale()
        {
            let message = format!("{kind} {name}: can't {}: {error}", write.purpose);
            item.progress = Progress::new(DeliveryState::Failing, Reason::WriteFailed, message);
        }
        outcome = outcome.and(Err(error));
    }
    for note in plan.not_pruned.drain(..).filter(|_| outcome.is_ok()) {
        task.context.events.publish(owner, &Event { warning: false, note });
    }
    if matches!(outcome, Ok(AT_ONCE)) {
        sleep(PAUSE).await;
    }
    outcome
}

/// Performs one write, and returns whether anything changed. The specs come from the user, and our schemas have not
/// checked them, so unknown fields are rejected rather than dropped. An update sends the whole object, because a merge
/// patch can't carry a null in a chart's values.
async fn send(task: &Task, write: &Write) -> Result<bool, Error> {
    let client = task.context.hub.client();
    let (body, result) = match &write.action {
        Action::Create(object) => (object, client.create(write.kind, object, false).await),
        Action::Update { after, .. } => (after, client.replace(write.kind, after).await),
        Action::Delete(_) => return task.write(Some(write.clone())).await.map(|()| true),
    };
    if result.as_ref().err().is_none_or(Error::is_stale) {
        task.refresh(write.kind, body).await?;
    }
    result.map(|saved| saved.version() != body.version())
}
