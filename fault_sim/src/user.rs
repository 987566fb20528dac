//! The user's manifests, and a sync tool that applies them.

use serde_json::{Value, json};

use super::{member::Member, world::World};
use tidegate_api::object::{
    Kind, Object,
    json::{at, set},
};
use tidegate_reconcile::{
    context::TEMPLATE_STASHED,
    traffic::{gateway::HTTP_ROUTE, istio::VIRTUAL_SERVICE},
};

/// What Git says for one cluster.
#[derive(Clone, Debug)]
pub struct Manifests {
    pub image: String,
    pub setting: String,
    pub replicas: u32,
    pub autoscaled: bool,
    pub own_routes: bool,
    /// The value of the pod annotation `tidegate.dev/forward-only`.
    pub migration: Option<u32>,
}

/// Fields that others set and Git doesn't declare.
const UNDECLARED: [&[&str]; 5] = [
    &["template", "spec", "schedulingGates"],
    &["template", "metadata", "annotations"],
    &["paused"],
    &["updateStrategy"],
    &["behavior"],
];

impl Manifests {
    fn annotations(&self) -> Value {
        json!(self.migration.map(|migration| json!({"tidegate.dev/forward-only": migration.to_string()})))
    }

    /// The name and body of the user's object of this kind.
    pub fn body(&self, kind: Kind) -> Option<(&'static str, &'static str, Value)> {
        let labels = json!({"app": "shop"});
        let to = |host: &str, weight: u32| json!({"destination": {"host": host}, "weight": weight});
        Some(match kind {
            Kind::ConfigMap => ("settings", "data", json!({"A": self.setting})),
            Kind::Deployment | Kind::StatefulSet => {
                let container =
                    json!({"name": "app", "image": self.image, "envFrom": [{"configMapRef": {"name": "settings"}}]});
                let mut template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
                set(&mut template, &["metadata", "annotations"], self.annotations());
                let spec =
                    json!({"replicas": self.replicas, "selector": {"matchLabels": labels}, "template": template});
                ("shop", "spec", spec)
            }
            Kind::Service => ("shop", "spec", json!({"selector": labels, "ports": [{"port": 8080}]})),
            Kind::Autoscaler if self.autoscaled => {
                ("shop", "spec", json!({"scaleTargetRef": {"kind": "Deployment", "name": "shop"}}))
            }
            VIRTUAL_SERVICE if self.own_routes => {
                let http = json!([{"route": [to("shop", 3), to("legacy", 1)]}, {"route": [{"destination": {"host": "shop"}}]}]);
                ("public", "spec", json!({"hosts": ["shop"], "http": http}))
            }
            HTTP_ROUTE if self.own_routes => {
                let rule = |path: &str, service: &str| {
                    let backend = json!({"group": "", "kind": "Service", "name": service, "port": 8080, "weight": 1});
                    json!({"matches": [{"path": {"type": "PathPrefix", "value": path}}], "backendRefs": [backend]})
                };
                let rules = [rule("/", "shop"), rule("/old", "legacy")];
                ("public", "spec", json!({"parentRefs": [{"kind": "Gateway", "name": "public"}], "rules": rules}))
            }
            _ => return None,
        })
    }

    /// Like a server-side apply, it restores every field that Git declares and leaves the others.
    pub fn apply(&self, kind: Kind, member: &mut Member, now: i64) {
        let Some((name, part, mut body)) = self.body(kind) else { return };
        let live = member.get(kind, name);
        let mut object = live.map_or_else(|| Object::new(kind, "shop", name), |live| Object::clone(live));
        UNDECLARED.into_iter().for_each(|path| set(&mut body, path, at(&object["spec"], path).clone()));
        if self.migration.is_some() && kind == Kind::Deployment {
            set(&mut body, &["template", "metadata", "annotations"], self.annotations());
        }
        object.set(&[part], body);
        object.unannotate(TEMPLATE_STASHED);
        member.put(kind, object, now);
    }
}

impl World {
    /// Has the sync tool apply all of a cluster's manifests after `delay` milliseconds.
    pub fn sync(&mut self, at: usize, delay: i64) {
        self.syncs.extend(self.platform.applied().iter().map(|&kind| (self.now + delay, at, kind)));
    }

    /// Makes the applies that are due.
    pub fn run_sync_tool(&mut self) {
        let now = self.now;
        for (_, at, kind) in self.syncs.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>() {
            let name = self.members[at].name.clone();
            let manifests = self.manifests[at].clone();
            self.log("apply", || {
                format!("{name} {kind} {} {} x{}", manifests.image, manifests.setting, manifests.replicas)
            });
            if kind == self.platform.workload() {
                self.histories[at].ask_for(&manifests.image);
                self.histories[at].sizes.ask(manifests.replicas, now);
            }
            manifests.apply(kind, &mut self.members[at], now);
        }
    }
}
