//! Changes to a cluster, as data. Each write holds the whole desired object, and the version that it is based on.

use serde_json::{Value, json};

use super::Purpose;
use tidegate_api::object::{Kind, MANAGER, Object, Shared, json::items};

#[derive(Clone, Debug)]
pub struct Write {
    pub kind: Kind,
    pub action: Action,
    /// Repeated writes with the same purpose, object and epoch mean that another writer keeps undoing the change.
    pub purpose: Purpose,
    /// Whether the write changes which pods get traffic. Such a write is made first, and measurements that span it are
    /// not valid.
    pub moves_traffic: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create(Object),
    Update { before: Shared, after: Object },
    Delete(Shared),
}

impl Write {
    fn new(kind: Kind, action: Action, purpose: Purpose) -> Write {
        Write { kind, action, purpose, moves_traffic: false }
    }

    /// The write that creates `wanted` or updates `live` to it. Returns `None` if they are equal.
    pub fn ensure(kind: Kind, live: Option<&Shared>, wanted: Object, purpose: Purpose) -> Option<Write> {
        let action = match live {
            None => Action::Create(wanted),
            Some(live) if **live == wanted => return None,
            Some(live) => Action::Update { before: live.clone(), after: wanted },
        };
        Some(Write::new(kind, action, purpose))
    }

    pub fn delete(kind: Kind, live: &Shared) -> Option<Write> {
        (!live.is_deleting()).then(|| Write::new(kind, Action::Delete(live.clone()), Purpose::Delete))
    }

    /// Removes tidegate's entries from `managedFields`. While tidegate owns a field of a user's object, a server-side
    /// apply that sets the field fails with a conflict.
    pub fn disown(kind: Kind, live: &Shared) -> Option<Write> {
        let entries = items(&live["metadata"]["managedFields"]);
        if entries.iter().all(|entry| entry["manager"] != MANAGER) {
            return None;
        }
        let others: Vec<&Value> = entries.iter().filter(|entry| entry["manager"] != MANAGER).collect();
        let mut after = Object::clone(live);
        // An empty list would mean "no change".
        after.set(&["metadata", "managedFields"], if others.is_empty() { json!([{}]) } else { json!(others) });
        Write::ensure(kind, Some(live), after, Purpose::Disown)
    }

    pub fn moving_traffic(self, moves_traffic: bool) -> Write {
        Write { moves_traffic, ..self }
    }

    pub fn is_create(&self) -> bool {
        matches!(self.action, Action::Create(_))
    }

    /// Whether it deletes an object or stops a workload's pods, so that a route that still led there would fail.
    pub fn is_removal(&self) -> bool {
        matches!(self.purpose, Purpose::Delete | Purpose::StopPods)
    }

    /// Whether it only changes annotations that no proxy or pod acts on.
    pub fn only_keeps_records(&self) -> bool {
        let Action::Update { before, after } = &self.action else { return false };
        let mut unannotated = after.clone();
        unannotated.set(&["metadata", "annotations"], before["metadata"]["annotations"].clone());
        !self.moves_traffic && unannotated == **before
    }

    /// Whether `other` is for the same object and purpose.
    pub fn is_like(&self, other: &Write) -> bool {
        let (own, theirs) = (self.object(), other.object());
        (self.kind, own.namespace(), own.name(), &self.purpose)
            == (other.kind, theirs.namespace(), theirs.name(), &other.purpose)
    }

    pub fn object(&self) -> &Object {
        match &self.action {
            Action::Create(object) => object,
            Action::Update { before: object, .. } | Action::Delete(object) => object,
        }
    }
}

impl super::Outcome {
    /// Queues the deletion of each of `objects` that is not being deleted already.
    pub fn delete_all<'a>(&mut self, kind: Kind, objects: impl IntoIterator<Item = &'a Shared>) {
        self.writes.extend(objects.into_iter().filter_map(|live| Write::delete(kind, live)));
    }

    /// Queues an edit of a user's object. Returns true if the object already equals `wanted`.
    pub fn edit(&mut self, kind: Kind, live: &Shared, wanted: Object, purpose: Purpose) -> bool {
        let done = self.is_done_else_queue(Write::ensure(kind, Some(live), wanted, purpose));
        if done {
            self.writes.extend(Write::disown(kind, live));
        }
        done
    }
}
