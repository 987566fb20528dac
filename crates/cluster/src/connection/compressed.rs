//! Stores the objects of all clusters in little memory. An object is nearly the same in every member of a fleet, so the
//! first one of a name is the base, and the others keep only how they differ from it.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;

use super::key::Key;
use tidegate_api::object::{Kind, Packed, Shared};

/// The current base for each kind, namespace and name.
#[derive(Default)]
struct Bases {
    /// By a hash. After a collision, two objects would only take more memory.
    by_name: HashMap<u64, Weak<Packed>>,
    hasher: RandomState,
    /// The size at which bases that are no longer used are next removed.
    sweep_at: usize,
}

static BASES: LazyLock<Mutex<Bases>> = LazyLock::new(Mutex::default);

impl Bases {
    fn get(&self, kind: Kind, key: &Key) -> Option<Arc<Packed>> {
        self.by_name.get(&self.hasher.hash_one((kind, key)))?.upgrade()
    }

    fn set(&mut self, kind: Kind, key: &Key, base: &Arc<Packed>) {
        if self.by_name.len() >= self.sweep_at {
            self.by_name.retain(|_, base| base.strong_count() > 0);
            self.sweep_at = self.by_name.len() * 2 + 64;
        }
        self.by_name.insert(self.hasher.hash_one((kind, key)), Arc::downgrade(base));
    }
}

pub struct Compressed {
    base: Arc<Packed>,
    /// `None` if this object is the base.
    difference: Option<Box<[u8]>>,
}

impl Compressed {
    /// `text` is the object's JSON.
    pub fn new(kind: Kind, key: &Key, text: &str) -> Compressed {
        let base = BASES.lock().get(kind, key);
        if let Some(base) = base {
            let difference = base.difference_to(text);
            // Otherwise the object has changed so much that it makes a better base for those that follow.
            if difference.len() < base.size() * 3 / 4 {
                return Compressed { base, difference: Some(difference) };
            }
        }
        let base = Arc::new(Packed::from_text(text));
        BASES.lock().set(kind, key, &base);
        Compressed { base, difference: None }
    }

    pub fn object(&self) -> Option<Shared> {
        match &self.difference {
            Some(difference) => self.base.unpack_with(difference),
            None => self.base.unpack(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(uid: &str, seed: u64) -> Value {
        let numbers = Vec::from_iter((0..200).map(|at| (seed + at).wrapping_mul(0x9E37_79B9_7F4A_7C15)));
        json!({"metadata": {"uid": uid}, "data": numbers})
    }

    #[test]
    fn a_similar_object_keeps_only_its_difference_and_outlives_its_base() {
        let compress = |object: &Value| Compressed::new(Kind::ConfigMap, &Key::new("alike", "a"), &object.to_string());
        let objects = [settings("eu", 0), settings("us", 0), settings("eu", 1000), settings("us", 1000)];
        let [first, similar, changed, like_changed] = objects.each_ref().map(compress);
        assert!(similar.difference.as_ref().unwrap().len() < first.base.size() / 10);
        assert!(changed.difference.is_none() && Arc::ptr_eq(&like_changed.base, &changed.base));
        assert_eq!([first, changed].map(|one| one.object().unwrap().0.clone()), [0, 2].map(|at| objects[at].clone()));
        assert_eq!(similar.object().unwrap().0, objects[1]);
        assert_eq!(like_changed.object().unwrap().0, objects[3]);
    }

    #[test]
    fn bases_that_are_no_longer_used_are_forgotten() {
        let mut bases = Bases::default();
        for number in 0..1000 {
            bases.set(Kind::Secret, &Key::new("web", &number.to_string()), &Arc::new(Packed::from_text("{}")));
        }
        assert!(bases.by_name.len() <= 64);
    }
}
