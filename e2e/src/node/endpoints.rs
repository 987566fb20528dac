//! The ready pods, as the stand-in mesh knows them. It reads these in place of EndpointSlices.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Identity, PodServer};

/// A ready pod.
pub struct Endpoint {
    pub identity: Arc<Identity>,
    pub server: Arc<PodServer>,
}

#[derive(Default)]
pub struct Endpoints(HashMap<String, Namespace>);

#[derive(Default)]
struct Namespace {
    /// By uid.
    known: BTreeMap<String, Arc<Endpoint>>,
    lag: Duration,
    pending: VecDeque<(Instant, String, Option<Arc<Endpoint>>)>,
}

impl Endpoints {
    fn current(&mut self, namespace: &str) -> &mut Namespace {
        let own = self.0.entry(namespace.to_owned()).or_default();
        while let Some((_, uid, endpoint)) = own.pending.pop_front_if(|(at, ..)| at.elapsed() >= own.lag) {
            match endpoint {
                Some(endpoint) => own.known.insert(uid, endpoint),
                None => own.known.remove(&uid),
            };
        }
        own
    }

    /// Later changes are known only after `lag`. Until then a pod that has gone still answers.
    pub fn set_lag(&mut self, namespace: &str, lag: Duration) {
        self.current(namespace).lag = lag;
    }

    /// `None` says that the pod is not ready.
    pub fn set(&mut self, namespace: &str, uid: &str, endpoint: Option<Endpoint>) {
        self.current(namespace).pending.push_back((Instant::now(), uid.to_owned(), endpoint.map(Arc::new)));
        self.current(namespace);
    }

    /// In a stable order.
    pub fn ready(&mut self, namespace: &str) -> Vec<Arc<Endpoint>> {
        self.current(namespace).known.values().cloned().collect()
    }
}
