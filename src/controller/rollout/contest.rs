//! Noticing a fight over an object, and keeping it from becoming a tight loop. The first few repairs are made at once.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use jiff::{SignedDuration, Timestamp};

use crate::{api::Note, object::Kind, site::Write};

/// How long a repair is remembered.
const MEMORY: SignedDuration = SignedDuration::from_secs(60);

/// The same write this often within `MEMORY` is a fight.
const FIGHT: usize = 6;

const FIRST_DELAY: SignedDuration = SignedDuration::from_millis(250);

#[derive(Default)]
pub struct Contests {
    /// Oldest first, by the write's hash. A pair at rest keeps its last ones, so they have to be small.
    repairs: Vec<(u64, Timestamp)>,
    fights: BTreeMap<u64, Fight>,
}

struct Fight {
    kind: Kind,
    name: String,
    manager: Option<String>,
}

/// The same write for another epoch is no repair: every release deletes its canary, for one.
fn key(write: &Write, epoch: u32) -> u64 {
    let identity = (write.kind, write.object().namespace(), write.object().name(), &write.purpose, epoch);
    BuildHasherDefault::<DefaultHasher>::new().hash_one(identity)
}

fn times(repairs: &[(u64, Timestamp)], key: u64) -> impl DoubleEndedIterator<Item = Timestamp> {
    repairs.iter().filter(move |(own, _)| *own == key).map(|&(_, time)| time)
}

impl Contests {
    pub fn record(&mut self, write: &Write, epoch: u32, now: Timestamp) {
        if write.purpose == Write::DISOWN {
            return;
        }
        let (key, object) = (key(write, epoch), write.object());
        self.repairs.push((key, now));
        if times(&self.repairs, key).count() >= FIGHT {
            let manager = object.last_manager().map(str::to_owned).or_else(|| self.fights.remove(&key)?.manager);
            let name = format!("{}/{}", object.namespace(), object.name());
            self.fights.insert(key, Fight { kind: write.kind, name, manager });
        }
    }

    /// The time until which `write` must wait: at most 4 s after the last like it.
    pub fn delay(&self, write: &Write, epoch: u32, now: Timestamp) -> Option<Timestamp> {
        let key = key(write, epoch);
        let doublings = times(&self.repairs, key).count().checked_sub(FIGHT)?.min(4);
        Some(times(&self.repairs, key).next_back()? + FIRST_DELAY * (1 << doublings)).filter(|&until| until > now)
    }

    /// Forgets old repairs. If a fight is still on, describes it, and says when to ask again.
    pub fn lasting(&mut self, now: Timestamp) -> Option<(Note, Timestamp)> {
        self.repairs.retain(|&(_, time)| time + MEMORY > now);
        self.repairs.shrink_to_fit();
        let calm_at = |key| Some(times(&self.repairs, key).nth_back(FIGHT - 1)? + MEMORY);
        self.fights.retain(|&key, _| calm_at(key).is_some());
        let (&key, Fight { kind, name, manager }) = self.fights.iter().min_by_key(|(_, one)| (one.kind, &one.name))?;
        let who = manager.as_ref().map_or("something".into(), |manager| format!("field manager {manager:?}"));
        let fields = match kind {
            Kind::Deployment => "spec.replicas",
            Kind::DaemonSet => "spec.template.spec.nodeName",
            kind if kind.is_partitioned() => "the partition, and spec.template during a rollback",
            Kind::Service => "spec.selector",
            Kind::Autoscaler | Kind::ScaledObject => "spec.scaleTargetRef and the scale-down behavior",
            Kind::VirtualService | Kind::HttpRoute | Kind::GrpcRoute | Kind::MeshHttpRoute => {
                "the routes during a release"
            }
            kind if kind.is_policy() => "the policy's action",
            _ => "this object",
        };
        let message = format!(
            "{who} keeps undoing tidegate's change to {kind} {name}; make it ignore {fields}, as docs/sync-tools.md shows"
        );
        Some((Note::new("Contested", message), calm_at(key)?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::Object;

    #[test]
    fn a_fight_is_slowed_named_and_then_forgotten() {
        let managers = json!([{"manager": "argocd", "fieldsV1": {"f:spec": {}}}]);
        let live = Object(json!({"metadata": {"name": "shop", "managedFields": managers}})).into();
        let write = Write::ensure(Kind::Service, Some(&live), Object(json!({})), "select").unwrap();
        let (mut contests, now) = (Contests::default(), Timestamp::UNIX_EPOCH);
        for _ in 0..FIGHT {
            assert_eq!((contests.delay(&write, 1, now), contests.lasting(now)), (None, None));
            contests.record(&write, 1, now);
        }
        assert_eq!(contests.delay(&write, 1, now), Some(now + FIRST_DELAY));
        let another = Write::ensure(Kind::Service, Some(&live), Object(json!({})), "label").unwrap();
        assert_eq!(contests.delay(&another, 1, now), None);
        let (warning, calm_at) = contests.lasting(now).unwrap();
        assert!(warning.message.contains("\"argocd\"") && warning.message.contains("spec.selector"));
        assert_eq!(contests.lasting(calm_at), None);
    }

    #[test]
    fn releases_in_quick_succession_are_no_fight() {
        let canary = Object(json!({"metadata": {"name": "shop-canary"}})).into();
        let write = Write::delete(Kind::Deployment, &canary).unwrap();
        let (mut contests, now) = (Contests::default(), Timestamp::UNIX_EPOCH);
        for epoch in 0..20 {
            contests.record(&write, epoch, now);
            assert_eq!((contests.delay(&write, epoch + 1, now), contests.lasting(now)), (None, None));
        }
    }
}
