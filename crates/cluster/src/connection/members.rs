//! The registry of connections to members, which all rollouts share.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    cluster::Cluster,
    signal::{Signal, Subscribers},
};
use tidegate_api::{Message, object::Kind};

#[derive(Clone, Default)]
pub enum Connection {
    /// Its kubeconfig has not been read yet.
    #[default]
    Pending,
    /// There is no way to reach it, for this reason.
    Broken(Message),
    Open(Arc<Cluster>),
}

/// The kind, namespace and name of the object that stands for a member. A Fleet stands for its Karmada.
type Id = (Kind, (String, String));

/// A connection, and the tasks to wake when it is replaced.
type Watched = (Connection, Subscribers<()>);

fn id(kind: Kind, namespace: &str, name: &str) -> Id {
    (kind, (namespace.into(), name.into()))
}

#[derive(Default)]
pub struct Members {
    connections: Mutex<HashMap<Id, Watched>>,
    wanted: Mutex<Vec<Id>>,
    asked: Notify,
}

impl Members {
    /// The connection to a member. `signal` is raised when the connection is replaced.
    pub fn get(&self, kind: Kind, namespace: &str, name: &str, signal: &Arc<Signal>) -> Connection {
        let mut connections = self.connections.lock();
        let entry = connections.entry(id(kind, namespace, name));
        if kind != Kind::AttachedCluster && matches!(entry, Entry::Vacant(_)) {
            self.wanted.lock().push(entry.key().clone());
            self.asked.notify_one();
        }
        let (connection, subscribers) = entry.or_default();
        subscribers.add((), signal);
        connection.clone()
    }

    /// Whether the member has a connection, or one has been requested.
    pub fn has(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.connections.lock().contains_key(&id(kind, namespace, name))
    }

    /// The connection for some object of this kind in `namespace`, if any has been asked for.
    pub fn any(&self, kind: Kind, namespace: &str, signal: &Arc<Signal>) -> Option<Connection> {
        let is_near = |(own, key): &&Id| *own == kind && key.0 == namespace;
        let (_, (_, name)) = self.connections.lock().keys().find(is_near)?.clone();
        Some(self.get(kind, namespace, &name, signal))
    }

    /// Waits for members that were requested and have no task to connect them yet. Every AttachedCluster already has
    /// one.
    pub async fn newly_requested(&self) -> Vec<Id> {
        self.asked.notified().await;
        std::mem::take(&mut self.wanted.lock())
    }

    pub fn set(&self, kind: Kind, namespace: &str, name: &str, connection: Connection) {
        let mut connections = self.connections.lock();
        let (current, subscribers) = connections.entry(id(kind, namespace, name)).or_default();
        *current = connection;
        subscribers.raise_all();
    }

    pub fn remove(&self, kind: Kind, namespace: &str, name: &str) {
        if let Some((_, mut subscribers)) = self.connections.lock().remove(&id(kind, namespace, name)) {
            subscribers.raise_all();
        }
    }
}
