//! A fake member cluster, whose Deployment controller and pods act immediately.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::context::{
    Action, CacheMiss, CacheResult, ClusterReader, ReadCategory, ReadError, Write, may_select, selected_labels,
};
use tidegate_api::{
    Labels,
    object::{
        Kind, Object, Shared, WORKLOAD_LABEL,
        json::{count, digest, fields, items, strings, text},
    },
};

pub const NUMBER: &str = "deployment.kubernetes.io/revision";

type Gates = fn(&dyn ClusterReader, &Labels) -> Vec<String>;

#[derive(Clone, Default)]
pub struct Cluster {
    objects: BTreeMap<(Kind, String), Shared>,
    version: u64,
    pub now: Timestamp,
    /// Mutating admission.
    pub mutate: Option<fn(&mut Object)>,
    /// Validating admission.
    pub refuse: Option<fn(&Object) -> bool>,
    /// The kinds that the role doesn't cover.
    pub forbidden: Vec<Kind>,
    /// The digest that a pull of any tag gets.
    pub build: &'static str,
    /// The most pods that the nodes have room for.
    pub room: Option<usize>,
    /// The readiness gates that a new pod with these labels gets. A test must make such a pod ready itself.
    pub gates: Option<Gates>,
    /// Whether the garbage collector is behind, so that a deleted object's ReplicaSets and pods stay.
    pub keeps_garbage: bool,
}

fn is_owned_by(object: &Object, owner: &Object) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == owner.uid()
}

pub fn is_ready(pod: &Object) -> bool {
    pod["status"]["conditions"][0] == json!({"type": "Ready", "status": "True"})
}

impl Cluster {
    pub fn find(&self, kind: Kind, name: &str) -> Option<Shared> {
        self.objects.get(&(kind, name.into())).cloned()
    }

    pub fn all(&self, kind: Kind) -> Vec<Shared> {
        self.objects.iter().filter(|((own, _), _)| *own == kind).map(|(_, object)| object.clone()).collect()
    }

    pub fn owned_by(&self, kind: Kind, owner: &Object) -> Vec<Shared> {
        self.all(kind).into_iter().filter(|one| is_owned_by(one, owner)).collect()
    }

    pub fn create(&mut self, kind: Kind, name: &str, rest: Value) {
        let mut object = Object::new(kind, "shop", name);
        for (field, value) in fields(&rest) {
            match &**field {
                "labels" | "annotations" | "ownerReferences" => object.set(&["metadata", field], value.clone()),
                _ => object.set(&[field], value.clone()),
            }
        }
        self.put(kind, object);
    }

    pub fn edit(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Object)) {
        let mut object = Object::clone(&self.find(kind, name).unwrap());
        change(&mut object);
        self.put(kind, object);
    }

    /// Deletes an object, and what it owns.
    pub fn delete(&mut self, kind: Kind, name: &str) {
        let owner = self.objects.remove(&(kind, name.into())).unwrap();
        if self.keeps_garbage {
            return;
        }
        for kind in [Kind::ReplicaSet, Kind::Pod] {
            self.owned_by(kind, &owner).iter().for_each(|child| self.delete(kind, child.name()));
        }
    }

    pub fn apply(&mut self, write: &Write) {
        let live = self.find(write.kind, write.object().name());
        let is_current = live.as_ref().is_some_and(|live| live.version() == write.object().version());
        match &write.action {
            Action::Create(object) if live.is_none() => self.put(write.kind, object.clone()),
            Action::Update { after, .. } if is_current => self.put(write.kind, after.clone()),
            Action::Delete(object) if is_current => self.delete(write.kind, object.name()),
            _ => {}
        }
    }

    fn put(&mut self, kind: Kind, mut object: Object) {
        if let Some(mutate) = self.mutate.filter(|_| kind == Kind::Deployment) {
            mutate(&mut object);
        }
        self.store(kind, object);
    }

    fn store(&mut self, kind: Kind, mut object: Object) {
        let old = self.find(kind, object.name());
        if old.as_deref() == Some(&object) {
            return;
        }
        self.version += 1;
        let is_changed = |old: &Object| old["spec"] != object["spec"] || old.annotations() != object.annotations();
        let generation = old.as_ref().map_or(1, |old| old.generation() + i64::from(is_changed(old)));
        let created = old.as_ref().map_or(json!(self.now), |old| old["metadata"]["creationTimestamp"].clone());
        object.set(&["metadata", "uid"], old.map_or(self.version.to_string(), |old| old.uid().into()));
        object.set(&["metadata", "generation"], generation);
        object.set(&["metadata", "creationTimestamp"], created);
        object.set(&["metadata", "resourceVersion"], self.version.to_string());
        self.objects.insert((kind, object.name().into()), object.into());
    }

    /// Lets the Deployment controller catch up.
    pub fn run(&mut self) {
        for deployment in self.all(Kind::Deployment) {
            if deployment["status"]["observedGeneration"] != deployment.generation() {
                self.roll(&deployment);
            }
        }
    }

    fn roll(&mut self, deployment: &Object) {
        let (template, size) = (&deployment["spec"]["template"], count(&deployment["spec"]["replicas"]));
        let mut all = self.owned_by(Kind::ReplicaSet, deployment);
        all.sort_by_key(|one| one.number(NUMBER));
        let same = all.iter().find(|one| one["spec"]["template"] == *template);
        let kept = all.last().filter(|_| deployment["spec"]["paused"] == true).or(same);
        let mut current = kept.map(|one| Object::clone(one)).unwrap_or_else(|| {
            let mut new = Object::new(Kind::ReplicaSet, "shop", &format!("{}-{}", deployment.name(), digest(template)));
            new.set(&["metadata", "ownerReferences"], json!([{"uid": deployment.uid()}]));
            new.set(&["metadata", "labels"], template["metadata"]["labels"].clone());
            new.set(&["spec", "template"], template.clone());
            new
        });
        let latest = all.last().map_or(0, |one| one.number(NUMBER).unwrap());
        let number = latest + u32::from(current.number(NUMBER) != Some(latest));
        deployment.annotations().iter().for_each(|(key, value)| current.annotate(key, Some(value)));
        current.annotate(NUMBER, Some(number));
        // Pods with a scheduling gate never become ready, so the old ones stay.
        let is_stuck = !items(&template["spec"]["schedulingGates"]).is_empty();
        let mut ready = 0;
        for old in all.iter().filter(|old| old.name() != current.name()) {
            let kept = if is_stuck { count(&old["spec"]["replicas"]).min(size) } else { 0 };
            ready += self.scale(Object::clone(old), kept);
        }
        let updated = if current["spec"]["template"] == *template { size } else { 0 };
        ready += self.scale(current, size);

        let mut deployment = deployment.clone();
        deployment.annotate(NUMBER, Some(number));
        self.store(Kind::Deployment, deployment.clone());
        let mut deployment = Object::clone(&self.find(Kind::Deployment, deployment.name()).unwrap());
        let status = json!({
            "observedGeneration": deployment.generation(),
            "replicas": size,
            "updatedReplicas": updated,
            "availableReplicas": ready,
        });
        deployment.set(&["status"], status);
        self.store(Kind::Deployment, deployment);
    }

    /// Gives a ReplicaSet `size` pods, and returns how many are ready.
    fn scale(&mut self, mut replica_set: Object, size: u32) -> usize {
        let name = replica_set.name().to_owned();
        replica_set.set(&["spec", "replicas"], size);
        self.store(Kind::ReplicaSet, replica_set);
        let owner = self.find(Kind::ReplicaSet, &name).unwrap();
        let pods = self.owned_by(Kind::Pod, &owner);
        pods.iter().skip(size as usize).for_each(|pod| self.delete(Kind::Pod, pod.name()));
        for _ in pods.len()..size as usize {
            let template = &owner["spec"]["template"];
            let running = self.all(Kind::Pod).iter().filter(|pod| is_ready(pod)).count();
            let gates = self.gates.map_or(Vec::new(), |gates| gates(self, &strings(&template["metadata"]["labels"])));
            let condition = match self.room {
                _ if !items(&template["spec"]["schedulingGates"]).is_empty() || !gates.is_empty() => json!({}),
                Some(room) if running >= room => {
                    json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "anti-affinity"})
                }
                _ => json!({"type": "Ready", "status": "True"}),
            };
            let image = text(&template["spec"]["containers"][0]["image"]);
            let id = if image.contains('@') { image.into() } else { format!("{image}@{}", self.build) };
            let mut pod = json!({
                "labels": template["metadata"]["labels"],
                "ownerReferences": [{"uid": owner.uid(), "name": name}],
                "spec": template["spec"],
                "status": {"conditions": [condition], "containerStatuses": [{"name": "app", "imageID": id}]},
            });
            if !gates.is_empty() {
                pod["spec"]["readinessGates"] = gates.iter().map(|gate| json!({"conditionType": gate})).collect();
            }
            self.create(Kind::Pod, &format!("{name}-{:05}", self.version), pod);
        }
        self.owned_by(Kind::Pod, &owner).iter().filter(|pod| is_ready(pod)).count()
    }

    /// The ready pods that a Service leads to at its first port.
    pub fn endpoints(&self, service: &str) -> Vec<Shared> {
        let service = self.find(Kind::Service, service).unwrap();
        let target = &service["spec"]["ports"][0]["targetPort"];
        let listens = |pod: &Object| {
            let mut ports = items(&pod["spec"]["containers"][0]["ports"]).iter();
            ports.any(|port| port["name"] == *target || port["containerPort"] == *target)
        };
        let pods = self.list(Kind::Pod, "shop", &strings(&service["spec"]["selector"])).unwrap();
        pods.into_iter().filter(|pod| is_ready(pod) && listens(pod)).collect()
    }

    fn read(&self, kind: Kind, pick: impl Fn(&Object) -> bool) -> CacheResult<Vec<Shared>> {
        if self.forbidden.contains(&kind) {
            let message = format!("{kind}s are forbidden (HTTP 403)");
            return Err(CacheMiss::Failed(ReadError::new(ReadCategory::WatchForbidden, message)));
        }
        Ok(self.all(kind).into_iter().filter(|one| pick(one)).collect())
    }
}

impl ClusterReader for Cluster {
    fn serves(&self, _: Kind) -> CacheResult<bool> {
        Ok(true)
    }

    fn get(&self, kind: Kind, _: &str, name: &str) -> CacheResult<Option<Shared>> {
        Ok(self.find(kind, name))
    }

    fn exists(&self, kind: Kind, _: &str, name: &str) -> CacheResult<bool> {
        Ok(self.find(kind, name).is_some())
    }

    fn ours(&self, kind: Kind, _: &str, workload: &str) -> CacheResult<Vec<Shared>> {
        self.read(kind, |one| one.label(WORKLOAD_LABEL) == Some(workload))
    }

    fn mentioning(&self, kind: Kind, _: &str) -> CacheResult<Vec<Shared>> {
        self.read(kind, |one| !one.is_ours())
    }

    fn selecting(&self, kind: Kind, _: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        self.read(kind, |one| {
            !one.is_ours() && selected_labels(kind, &one["spec"]).is_some_and(|own| may_select(&own, labels))
        })
    }

    fn list(&self, kind: Kind, _: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        self.read(kind, |one| {
            labels.iter().all(|(key, value)| match key.strip_suffix('!') {
                Some(key) => one.label(key) != Some(value),
                None => one.label(key) == Some(value),
            })
        })
    }

    fn labelled(&self, _: Kind, _: &'static str) -> CacheResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn admit(&self, kind: Kind, _: Option<&Object>, object: &Object) -> CacheResult<Result<Object, String>> {
        let mut stored = object.clone();
        self.mutate.filter(|_| kind == Kind::Deployment).into_iter().for_each(|mutate| mutate(&mut stored));
        Ok(if self.refuse.is_some_and(|refuse| refuse(&stored)) {
            Err("a policy refuses it".into())
        } else {
            Ok(stored)
        })
    }
}
