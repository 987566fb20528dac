//! Tests against a hub that is a list of objects in the namespace `shop`.

mod delivery;
mod upgrade;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{HubContext, plan};
use crate::context::{Action, ClusterContext, Write, testing::Cluster};
use tidegate_api::{
    Note, Reason, Share, Weight,
    object::{Kind, Object, json::set},
    state::{DesiredState, ObservedState},
};

#[derive(Default)]
struct Hub {
    objects: Vec<Value>,
    /// The objects in every member.
    member: Vec<Value>,
    /// The lines of every member's `/metrics`.
    metrics: Vec<String>,
    now: Timestamp,
}

impl Hub {
    fn reader(&self) -> Cluster {
        Cluster::new(json!({}), self.objects.clone())
    }

    fn perform(&mut self, writes: Vec<Write>) {
        for write in writes {
            let is_it =
                |one: &Value| one["kind"] == write.kind.name() && one["metadata"]["name"] == write.object().name();
            self.objects.retain(|one| !is_it(one));
            if let Action::Create(mut after) | Action::Update { mut after, .. } = write.action.clone() {
                let is_changed = after["spec"] != write.object()["spec"] || write.is_create();
                after.set(&["metadata", "generation"], after.generation() + i64::from(is_changed));
                self.objects.push(after.0);
            }
        }
    }

    /// Reconciles a workload of `kind` in one member, until there is nothing to write and no pause to wait for.
    fn reconcile(&mut self, kind: Kind, cluster: &str, desired: &DesiredState) -> ObservedState {
        for round in 0..8 {
            let (mut hub, mut member) = (self.reader(), Cluster::new(json!({}), self.member.clone()));
            member.metrics.clone_from(&self.metrics);
            hub.spec.block.workload.api_version = None;
            hub.spec.block.workload.kind = Some(kind.name().into());
            let ctx = ClusterContext { owner: "shop/shop-delivery", desired, now: self.now, ..hub.ctx() };
            let out = plan(&HubContext { hub: ctx, cluster, uid: None, member: Some(&member) }).unwrap();
            if out.writes.is_empty() && (out.wake.is_none() || round > 3 || kind != Kind::CapiCluster) {
                return out.observed;
            }
            self.now = out.wake.filter(|_| out.writes.is_empty()).unwrap_or(self.now);
            self.perform(out.writes);
        }
        panic!("the writes never end");
    }

    fn find(&self, kind: Kind, name: &str) -> Option<Object> {
        self.reader().find(kind, name).map(|found| Object::clone(&found))
    }

    fn edit(&mut self, kind: Kind, name: &str, path: &[&str], value: Value) {
        let mut found =
            self.objects.iter_mut().filter(|one| one["kind"] == kind.name() && one["metadata"]["name"] == name);
        set(found.next().unwrap(), path, value);
    }
}

fn idle(revision: &str) -> DesiredState {
    DesiredState { baseline: Some(revision.into()), primary: Some(revision.into()), ..DesiredState::default() }
}

fn testing(baseline: &str, canary: &str, weight: u32) -> DesiredState {
    let share = Share::from(Weight::percent(weight));
    DesiredState { canary: Some(canary.into()), share, hold_size: true, ..idle(baseline) }
}

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": reason, "lastTransitionTime": Timestamp::UNIX_EPOCH})
}

#[track_caller]
fn expect_note(note: Option<&Note>, reason: Reason, words: &str) {
    assert!(note.is_some_and(|note| note.reason == reason && note.message.contains(words)), "{note:?}");
}
