//! Taking over a workload from another progressive delivery controller, without interrupting its traffic.

pub(super) mod argo;
mod flagger;

use serde_json::Value;

use super::cloned::Snapshot;
use crate::context::{CacheResult, ClusterContext, Outcome, Permission, has_labels};
use tidegate_api::{
    Labels,
    object::{Kind, Object},
};

/// The registry of takeovers. They are asked in this order.
pub const ALL: &[&dyn Takeover] = &[&flagger::Flagger, &argo::Argo];

/// What tidegate knows about another controller.
pub trait Takeover: Sync {
    /// The access that it needs, besides that of the routers and workload kinds.
    fn permissions(&self) -> &'static [Permission];

    /// Runs at the start of each reconcile of a cloned workload. It queues the next writes of the takeover, or reports
    /// why it must wait. A finished takeover leaves a primary that is tidegate's and is marked as serving.
    fn plan(&self, snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<Progress>;

    /// Removes from the user's workload whatever the other controller added to keep it from running pods.
    fn unpark(&self, _workload: &mut Object) {}

    /// Adjusts the pod template of a clone whose pods get `labels`. A primary that was taken over keeps its selector,
    /// and so the other controller's labels.
    fn adjust_pod_template(&self, _ctx: &ClusterContext, _pod: &mut Value, _labels: &Labels) {}

    /// What `tidegate init` answers if `service` shows that the other controller manages `workload`.
    fn import_advice(&self, service: &Object, workload: &Object) -> Option<String>;

    /// The other controller's kind that runs pods without a Deployment, if it has one, and what `tidegate init` answers
    /// if `name` is of that kind.
    fn own_workload(&self, _name: &str) -> Option<(Kind, String)> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// There is nothing to take over, or the takeover has finished. The reconcile goes on.
    NotNeeded,
    /// The other controller's objects still serve, so this reconcile must do nothing else.
    Unfinished,
}

/// Runs each takeover, and stops at the first that is unfinished.
pub(super) fn plan(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<Progress> {
    for takeover in ALL {
        if takeover.plan(snapshot, out)? == Progress::Unfinished {
            return Ok(Progress::Unfinished);
        }
    }
    Ok(Progress::NotNeeded)
}

/// Whether a Service with `selector` selects the pods of `workload`.
pub fn selects(selector: &Labels, workload: &Object) -> bool {
    !selector.is_empty() && has_labels(&workload.as_workload().pod_labels(), selector)
}

pub(super) fn unpark(workload: &mut Object) {
    ALL.iter().for_each(|takeover| takeover.unpark(workload));
}

pub(super) fn adjust_pod_template(ctx: &ClusterContext, pod: &mut Value, labels: &Labels) {
    ALL.iter().for_each(|takeover| takeover.adjust_pod_template(ctx, pod, labels));
}
