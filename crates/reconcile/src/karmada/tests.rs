//! Tests of overrides, with small reconciles and a model of Karmada that propagates only when a test says so.

use serde_json::{Value, json};

use super::{Id, Lag, OverrideState, overriders, placement, policy, source::Source};
use crate::{
    context::{Action, CacheResult, ClusterContext, Outcome, Purpose, Write, testing::Cluster},
    traffic::istio::VIRTUAL_SERVICE,
};
use tidegate_api::{
    Reason,
    object::{Kind, Object, json::items},
    state::DesiredState,
};

const SIZE: &str = "tidegate.dev/replicas";

fn object(kind: Kind, name: &str, spec: Value) -> Object {
    let mut object = Object::new(kind, "shop", name);
    object.set(&["spec"], spec);
    object.set(&["metadata", "generation"], 1);
    object
}

fn reader(objects: &[Object]) -> Cluster {
    Cluster::new(json!({}), objects.iter().map(|object| object.0.clone()))
}

struct World {
    kind: Kind,
    /// The user's object comes first, and then its binding.
    karmada_api: Vec<Object>,
    live: Object,
    desired: DesiredState,
    lag: Lag,
    second: i64,
    refuses_policies: bool,
    version: u32,
}

impl World {
    fn new(kind: Kind, spec: Value) -> World {
        let resource = json!({"apiVersion": kind.api_version()});
        let binding = json!({"resource": resource, "replicas": 5, "clusters": [{"name": "eu", "replicas": 2}]});
        let karmada_api = vec![
            object(kind, "shop", spec),
            object(Kind::ResourceBinding, &format!("shop-{kind}").to_lowercase(), binding),
            object(Kind::KarmadaCluster, "eu", json!({"region": "north", "zones": ["a", "b"]})),
        ];
        let desired = DesiredState { primary: Some("v1".into()), canary: Some("v2".into()), ..DesiredState::default() };
        let live = karmada_api[0].clone();
        let mut world = World {
            kind,
            karmada_api,
            live,
            desired,
            lag: Lag::default(),
            second: 0,
            refuses_policies: false,
            version: 0,
        };
        world.deliver();
        world
    }

    fn source(&self) -> CacheResult<Option<Source>> {
        Source::read(&reader(&self.karmada_api), "eu", &Id::of(self.kind, &self.live))
    }

    fn policy(&self) -> Option<&Object> {
        self.karmada_api.iter().find(|one| policy::is_ours(one))
    }

    /// The object that Karmada would propagate, or `None` if tidegate's override doesn't apply.
    fn rendered(&self) -> Option<Object> {
        let mut object = self.source().unwrap().unwrap().object;
        for rule in self.policy().map_or(&[][..], |policy| items(&policy["spec"]["overrideRules"])) {
            overriders::apply(&mut object, &rule["overriders"])?;
        }
        object.set(&["metadata", "labels", "karmada.io/managed"], "true");
        object.annotate("resourcetemplate.karmada.io/generation", Some(self.karmada_api[0].generation()));
        Some(object)
    }

    fn deliver(&mut self) {
        self.live = self.rendered().expect("the override applies");
    }

    fn user_sets(&mut self, path: &[&str], value: Value) {
        let generation = self.karmada_api[0].generation() + 1;
        self.karmada_api[0].set(path, value);
        self.karmada_api[0].set(&["metadata", "generation"], generation);
    }

    fn user_overrides(&mut self, name: &str, selector: Value, target: Value, overriders: Value) {
        let mut selector = Object(selector);
        selector.set(&["apiVersion"], self.kind.api_version());
        selector.set(&["kind"], self.kind.name());
        let rules = json!([{"targetCluster": target, "overriders": overriders}]);
        let spec = json!({"resourceSelectors": [selector.0], "overrideRules": rules});
        self.karmada_api.push(object(Kind::OverridePolicy, name, spec));
    }

    /// Runs one reconcile, which applies `edit`, stops one canary and deletes another, and makes its writes.
    fn reconcile(&mut self, edit: impl Fn(&mut Object)) -> (OverrideState, Outcome) {
        let (kind, karmada_api, mut member) =
            (self.kind, reader(&self.karmada_api), reader(std::slice::from_ref(&self.live)));
        member.desired = self.desired.clone();
        let plan = |ctx: &ClusterContext| {
            let (live, mut out) = (ctx.get(kind, "shop")?.unwrap(), Outcome::default());
            let mut wanted = Object::clone(&live);
            edit(&mut wanted);
            let done = out.edit(kind, &live, wanted, Purpose::Park);
            out.observed.routed = done;
            out.observed.left = done;
            let canary = |name, replicas: u32| object(Kind::Deployment, name, json!({"replicas": replicas}));
            let running = canary("cart-canary", 1).into();
            out.queue(Write::ensure(Kind::Deployment, Some(&running), canary("cart-canary", 0), Purpose::StopPods));
            out.queue(Write::delete(Kind::Deployment, &canary("shop-canary", 0).into()));
            Ok(out)
        };
        let ctx = ClusterContext { now: jiff::Timestamp::from_second(self.second).unwrap(), ..member.ctx() };
        let mut out = plan(&ctx).unwrap();
        let state = self.lag.translate(&ctx, &karmada_api, "eu", &plan, &mut out);
        for write in out.writes.iter().filter(|write| write.kind != Kind::OverridePolicy || !self.refuses_policies) {
            self.karmada_api.retain(|one| write.kind != Kind::OverridePolicy || !policy::is_ours(one));
            let (Action::Create(after) | Action::Update { after, .. }) = &write.action else { continue };
            if write.purpose == Purpose::StopPods {
                continue;
            }
            let mut after = after.clone();
            self.version += 1;
            after.set(&["metadata", "resourceVersion"], self.version.to_string());
            if write.kind == Kind::OverridePolicy { self.karmada_api.push(after) } else { self.live = after }
        }
        (state, out)
    }

    /// Reconciles and propagates until nothing is left to do. Returns each spec that the member had.
    fn settle(&mut self, edit: impl Fn(&mut Object)) -> Vec<Value> {
        let mut seen = Vec::new();
        for _ in 0..8 {
            let (state, out) = self.reconcile(&edit);
            if state == OverrideState::Confirmed && out.observed.routed {
                return seen;
            }
            assert!(out.writes.iter().all(|write| write.kind == Kind::OverridePolicy), "{:?}", out.writes);
            self.deliver();
            seen.push(self.live["spec"].clone());
        }
        panic!("it never settles: {:?}", self.live);
    }
}

fn workload(image: &str) -> World {
    let pod = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
    World::new(Kind::Deployment, json!({"replicas": 5, "template": pod}))
}

fn image(object: &Object) -> &Value {
    &object["spec"]["template"]["spec"]["containers"][0]["image"]
}

fn containers(image: &str) -> Value {
    json!([{"name": "app", "image": image}])
}

const CONTAINERS: [&str; 4] = ["spec", "template", "spec", "containers"];

fn park(object: &mut Object) {
    if let Some(size) = object["spec"]["replicas"].as_u64().filter(|&size| size > 0) {
        object.annotate(SIZE, Some(size));
    }
    object.set(&["spec", "replicas"], 0);
    object.set(&["spec", "template", "spec", "schedulingGates"], json!([{"name": "tidegate.dev/parked"}]));
}

fn reject_v2(object: &mut Object) {
    if image(object) == "shop:v2" {
        object.set(&CONTAINERS, containers("shop:v1"));
        object.annotate("tidegate.dev/set-aside", Some("v2"));
    }
}

fn routes() -> World {
    World::new(VIRTUAL_SERVICE, json!({"http": [{"timeout": "1s"}]}))
}

fn weigh(weight: u32) -> impl Fn(&mut Object) {
    move |routes| {
        routes.0["spec"]["http"][0]["weight"] = weight.into();
        routes.annotate("split.tidegate.dev/shop", Some("yes"));
    }
}

/// Whether a canary is stopped or deleted.
fn deletes(out: &Outcome) -> bool {
    out.writes.iter().any(|write| write.object().name().ends_with("-canary"))
}

#[test]
fn a_parked_workload_follows_its_share_and_the_users_changes_without_ever_waking() {
    let mut world = workload("shop:v1");
    world.settle(park);
    assert_eq!(world.live.annotation(SIZE), Some("2"));
    world.user_sets(&CONTAINERS, containers("shop:v2"));
    for share in [4, 0] {
        world.karmada_api[1].set(&["spec", "clusters"], json!([{"name": "eu", "replicas": share}]));
        assert!(world.settle(park).iter().all(|spec| spec["replicas"] == 0));
        assert_eq!((world.live.number(SIZE), image(&world.live)), (Some(share), &json!("shop:v2")));
    }
}

#[test]
fn a_share_that_changes_just_before_the_parking_is_not_lost() {
    let mut world = workload("shop:v1");
    world.karmada_api[1].set(&["spec", "clusters"], json!([{"name": "eu", "replicas": 3}]));
    world.settle(park);
    assert_eq!(world.live.number(SIZE), Some(3));
}

#[test]
fn the_users_overrides_are_applied_in_karmadas_order_to_the_clusters_that_they_target() {
    let mut world = workload("old.example/shop:v1");
    let size = |size: u32| json!({"plaintext": [{"operator": "replace", "path": "/spec/replicas", "value": size}]});
    let within = |key, value| {
        json!({
            "fieldSelector": {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]},
        })
    };
    world.user_overrides("a", json!({"name": "shop"}), within("zone", "b"), size(7));
    world.user_overrides("b", json!({}), Value::Null, size(8));
    world.user_overrides("c", json!({"name": "shop"}), json!({"exclude": ["eu"]}), size(9));
    world.user_overrides("d", json!({"name": "shop"}), within("region", "south"), size(9));
    world.user_overrides("e", json!({"name": "cart"}), Value::Null, size(9));
    let registry_override = json!({
        "imageOverrider": [{"component": "Registry", "operator": "replace", "value": "eu.example:5000"}],
        "argsOverrider": [{"containerName": "app", "operator": "add", "value": ["--eu"]}],
        "plaintext": [{"operator": "add", "path": "/spec/template/spec/containers/0/args/0", "value": "serve"}],
    });
    world.user_overrides("f", json!({}), json!({"clusterNames": ["eu"]}), registry_override);
    world.settle(park);
    let container = json!({"name": "app", "image": "eu.example:5000/shop:v1", "args": ["serve", "--eu"]});
    assert_eq!(world.live["spec"]["template"]["spec"]["containers"], json!([container]));
    assert_eq!(world.live.number(SIZE), Some(7));

    world.user_overrides("zzz", json!({"name": "shop"}), Value::Null, size(1));
    let problem = world.reconcile(park).1.observed.problem.unwrap();
    assert!(problem.reason == Reason::Overruled && problem.message.contains("zzz"), "{problem:?}");
    world.user_overrides(
        "broken",
        json!({}),
        Value::Null,
        json!({"plaintext": [{"operator": "remove", "path": "/x"}]}),
    );
    assert!(world.reconcile(park).1.observed.problem.unwrap().message.contains("OverridePolicy broken does not apply"));
}

#[test]
fn a_restored_template_hides_the_rejected_one_whole_and_gives_way_to_the_next() {
    let mut world = workload("shop:v2");
    world.settle(reject_v2);
    assert_eq!(image(&world.live), "shop:v1");
    world.user_sets(&["spec", "template", "spec", "hostname"], json!("x"));
    assert!(world.settle(reject_v2).iter().all(|spec| spec["template"]["spec"]["containers"] == containers("shop:v1")));
    world.user_sets(&CONTAINERS, containers("shop:v3"));
    world.settle(reject_v2);
    assert_eq!((image(&world.live), world.policy()), (&json!("shop:v3"), None));
}

#[test]
fn a_fix_that_is_still_on_its_way_during_a_rollback_is_not_hidden() {
    let mut world = workload("shop:v2");
    world.user_sets(&CONTAINERS, containers("shop:v3"));
    world.settle(reject_v2);
    assert_eq!(image(&world.live), "shop:v3");
}

#[test]
fn split_routes_take_in_the_users_edit_and_nothing_is_left_once_they_are_joined() {
    let mut world = routes();
    world.settle(weigh(20));
    world.user_sets(&["spec", "http"], json!([{"timeout": "9s"}]));
    assert_eq!(world.settle(weigh(20)), [json!({"http": [{"timeout": "9s", "weight": 20}]})]);
    // A restored route may be equivalent to the user's without being equal.
    world.settle(|routes| routes.unannotate("split.tidegate.dev/shop"));
    assert_eq!((&world.live["spec"], world.policy()), (&world.karmada_api[0]["spec"], None));
}

#[test]
fn an_override_survives_the_removal_of_a_field_and_is_rendered_again_when_a_parent_is_removed() {
    let mut world = World::new(Kind::Service, json!({"selector": {"app": "shop", "version": "2"}, "a": {"b": 1}}));
    let edit = |object: &mut Object| {
        object.set(&["spec", "selector", "version"], Value::Null);
        object.set(&["spec", "selector", "tidegate.dev/role"], "primary");
        object.set(&["spec", "a", "c", "d"], 2);
    };
    world.settle(edit);
    world.user_sets(&["spec", "selector"], json!({"app": "cart"}));
    assert_eq!(world.rendered().unwrap()["spec"]["selector"], json!({"app": "cart", "tidegate.dev/role": "primary"}));
    world.user_sets(&["spec", "a"], Value::Null);
    assert_eq!(world.rendered(), None);
    world.settle(edit);
    assert_eq!(world.live["spec"]["a"], json!({"c": {"d": 2}}));
}

#[test]
fn a_rollback_replaces_a_pending_weight_and_nothing_is_deleted_until_karmada_confirms() {
    let mut world = routes();
    world.settle(weigh(0));
    world.reconcile(weigh(50));
    assert!(world.reconcile(weigh(80)).1.writes.is_empty());
    world.desired.canary = None;
    let fence = |routes: &mut Object| routes.annotate("split.tidegate.dev/shop", Some("fenced"));
    let (state, out) = world.reconcile(fence);
    assert_eq!((state, deletes(&out)), (OverrideState::Behind, false));
    assert_eq!(world.settle(fence).last().unwrap_or(&world.live["spec"])["http"][0]["weight"], 0);
    assert_eq!(world.rendered().unwrap()["spec"]["http"][0]["weight"], 0);
    assert!(deletes(&world.reconcile(fence).1));
}

#[test]
fn only_an_overdue_rollback_bypasses_karmada_and_the_override_catches_up() {
    let mut world = routes();
    world.settle(weigh(50));
    world.refuses_policies = true;
    world.reconcile(weigh(80));
    world.second += 1;
    world.reconcile(weigh(80));
    assert_eq!(world.live["spec"]["http"][0]["weight"], 50);
    world.desired.canary = None;
    world.reconcile(weigh(0));
    assert_eq!(world.live["spec"]["http"][0]["weight"], 0);
    let (_, out) = world.reconcile(weigh(0));
    assert!(!deletes(&out) && !out.observed.routed && out.observed.waiting.unwrap().reason == Reason::Propagating);
    world.refuses_policies = false;
    assert!(world.settle(weigh(0)).iter().all(|spec| spec["http"][0]["weight"] == 0));
    assert!(!deletes(&world.reconcile(weigh(0)).1));
    world.second += 30;
    assert!(deletes(&world.reconcile(weigh(0)).1));
}

#[test]
fn replicas_that_karmada_retains_are_written_to_the_member_after_the_rest() {
    let mut world = workload("shop:v1");
    world.user_sets(&["metadata", "labels", "resourcetemplate.karmada.io/retain-replicas"], json!("true"));
    world.reconcile(park);
    assert_eq!(world.live["spec"]["replicas"], 2);
    world.deliver();
    world.live.set(&["spec", "replicas"], 2);
    world.reconcile(park);
    assert_eq!((&world.live["spec"]["replicas"], world.live.number(SIZE)), (&json!(0), Some(2)));
}

#[test]
fn leaving_removes_every_override_but_one_that_keeps_a_bad_revision_from_running() {
    let leave = |mut world: World, edit: fn(&mut Object)| {
        world.settle(edit);
        world.desired.leave = true;
        world.settle(|_| {});
        world.policy().is_some()
    };
    assert!(!leave(workload("shop:v1"), |woken| woken.set(&["spec", "replicas"], 8)));
    assert!(leave(workload("shop:v2"), park));
}

#[test]
fn no_override_is_left_for_a_template_that_the_user_has_replaced_already() {
    let mut world = workload("shop:v2");
    world.settle(park);
    world.user_sets(&CONTAINERS, containers("shop:v1"));
    world.desired.leave = true;
    assert!(!world.reconcile(park).1.observed.left);
    world.deliver();
    world.settle(|woken| {
        woken.unannotate(SIZE);
        woken.set(&["spec", "template", "spec", "schedulingGates"], Value::Null);
    });
    assert_eq!((image(&world.live), world.policy()), (&json!("shop:v1"), None));
}

#[test]
fn a_cluster_is_placed_until_its_eviction_ends_and_an_undecided_binding_places_nothing() {
    let mut world = workload("shop:v1");
    let placed = |world: &World| placement(&reader(&world.karmada_api), Kind::Deployment, "shop", "shop").unwrap();
    world.karmada_api[1].set(&["spec", "gracefulEvictionTasks"], json!([{"fromCluster": "us"}]));
    assert_eq!(placed(&world), Some(vec!["eu".into(), "us".into()]));
    world.karmada_api[1].set(&["spec"], json!({}));
    assert_eq!(placed(&world), None);
    world.karmada_api[1].set(&["status", "conditions"], json!([{"type": "Scheduled", "status": "True"}]));
    assert_eq!(placed(&world), Some(Vec::new()));
}
