//! A cluster for unit tests: a list of objects in the namespace `shop`, to which writes can be applied.

use jiff::Timestamp;
use serde_json::Value;

use crate::context::{Action, CacheResult, ClusterContext, ClusterReader, Outcome, may_select, selected_labels};
use tidegate_api::{
    Labels, RolloutSpec,
    object::{Kind, Object, Shared, WORKLOAD_LABEL},
    state::DesiredState,
};

pub struct Cluster {
    pub spec: RolloutSpec,
    pub desired: DesiredState,
    /// The lines of the API server's `/metrics`.
    pub metrics: Vec<String>,
    objects: Vec<Shared>,
    now: Timestamp,
}

impl Cluster {
    pub fn new(policy: Value, objects: impl IntoIterator<Item = Value>) -> Cluster {
        let placed = objects.into_iter().map(Object).map(|mut object| {
            object.set(&["metadata", "namespace"], "shop");
            object.into()
        });
        Cluster {
            spec: tidegate_api::testing::spec(policy),
            desired: DesiredState::default(),
            metrics: Vec::new(),
            objects: placed.collect(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn ctx(&self) -> ClusterContext<'_> {
        let (spec, desired, now) = (&self.spec, &self.desired, self.now);
        ClusterContext { reader: self, spec, owner: "shop/shop", namespace: "shop", desired, now }
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<Shared> {
        self.all(kind, |one| one.name() == name).pop()
    }

    /// Repeats `reconcile` until it returns true. In between, it makes the writes and advances the clock as requested.
    pub fn settle(&mut self, reconcile: impl Fn(&ClusterContext, &mut Outcome) -> CacheResult<bool>) {
        for _ in 0..10 {
            let mut out = Outcome::default();
            if reconcile(&self.ctx(), &mut out).unwrap() {
                return;
            }
            self.now = out.wake.unwrap_or(self.now);
            for write in out.writes {
                self.objects.retain(|one| **one != *write.object());
                if let Action::Create(after) | Action::Update { after, .. } = write.action {
                    self.objects.push(after.into());
                }
            }
        }
        panic!("it never settles");
    }

    fn all(&self, kind: Kind, pick: impl Fn(&Object) -> bool) -> Vec<Shared> {
        // Several groups have a kind called Cluster.
        let is_in_group = |one: &Object| one["kind"] != "Cluster" || one["apiVersion"] == kind.api_version();
        self.objects.iter().filter(|one| one["kind"] == kind.name() && is_in_group(one) && pick(one)).cloned().collect()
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
        Ok(self.all(kind, |one| one.label(WORKLOAD_LABEL) == Some(workload)))
    }

    fn mentioning(&self, kind: Kind, text: &str) -> CacheResult<Vec<Shared>> {
        Ok(self.all(kind, |one| !one.is_ours() && one.to_string().contains(text)))
    }

    fn selecting(&self, kind: Kind, _: &str, labels: &Labels) -> CacheResult<Vec<Shared>> {
        Ok(self.all(kind, |one| {
            !one.is_ours() && selected_labels(kind, &one["spec"]).is_some_and(|own| may_select(&own, labels))
        }))
    }

    fn list(&self, kind: Kind, _: &str, _: &Labels) -> CacheResult<Vec<Shared>> {
        Ok(self.all(kind, |_| true))
    }

    fn labelled(&self, _: Kind, _: &'static str) -> CacheResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn server_metric(&self, _: &'static str) -> CacheResult<Vec<String>> {
        Ok(self.metrics.clone())
    }

    fn admit(&self, _: Kind, _: Option<&Object>, object: &Object) -> CacheResult<Result<Object, String>> {
        Ok(Ok(object.clone()))
    }
}
