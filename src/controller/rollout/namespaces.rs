//! Watches on other namespaces of the hub, for a controller that otherwise watches only one. Templates and required
//! Rollouts may be there.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::controller::Context;
use tidegate_cluster::Cluster;

#[derive(Default)]
pub struct NamespaceWatches(Mutex<HashMap<String, Weak<Cluster>>>);

/// The connection that has `namespace`. Its watches run for as long as someone holds it.
pub fn hub_for(context: &Context, namespace: &str) -> Arc<Cluster> {
    if context.options.watch_namespace.as_ref().is_none_or(|watched| watched == namespace) {
        return context.hub.clone();
    }
    let mut shared = context.namespace_watches.0.lock();
    shared.retain(|_, hub| hub.strong_count() > 0);
    let hub = shared.get(namespace).and_then(Weak::upgrade);
    let hub = hub.unwrap_or_else(|| Cluster::connect(context.hub.client().clone(), namespace));
    shared.insert(namespace.into(), Arc::downgrade(&hub));
    hub
}
