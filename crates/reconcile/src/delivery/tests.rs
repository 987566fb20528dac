//! Tests of the plan for an Application, against a hub that is a list of objects.

mod confirmation;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{application::Renderer, progress::DeliveryState, *};
use crate::context::{Action, CacheResult, ClusterReader};
use tidegate_api::{ApplicationSpec, Note, Reason, object::Shared};

#[derive(Default)]
struct Hub {
    objects: Vec<(Kind, Shared)>,
    guards: Guards,
    deleting: bool,
    sourceless: bool,
    /// The syncs that were deleted while not suspended.
    pruned: Vec<String>,
    now: Timestamp,
    watching_since: Timestamp,
    /// The Application's annotation that confirms a removal.
    confirmed: Option<String>,
    /// An object to which every write fails.
    unwritable: Option<&'static str>,
}

impl ClusterReader for Hub {
    fn serves(&self, _: Kind) -> CacheResult<bool> {
        Ok(true)
    }

    fn get(&self, kind: Kind, _: &str, name: &str) -> CacheResult<Option<Shared>> {
        Ok(self.mentioning(kind, "")?.into_iter().find(|one| one.name() == name))
    }

    fn exists(&self, kind: Kind, namespace: &str, name: &str) -> CacheResult<bool> {
        Ok(self.get(kind, namespace, name)?.is_some())
    }

    fn ours(&self, _: Kind, _: &str, _: &str) -> CacheResult<Vec<Shared>> {
        Ok(Vec::new())
    }

    fn mentioning(&self, kind: Kind, text: &str) -> CacheResult<Vec<Shared>> {
        let found = self.objects.iter().filter(|(own, one)| *own == kind && one.to_string().contains(text));
        Ok(found.map(|(_, one)| one.clone()).collect())
    }

    fn selecting(&self, _: Kind, _: &str, _: &Labels) -> CacheResult<Vec<Shared>> {
        Ok(Vec::new())
    }

    fn list(&self, _: Kind, _: &str, _: &Labels) -> CacheResult<Vec<Shared>> {
        Ok(Vec::new())
    }

    fn labelled(&self, _: Kind, _: &'static str) -> CacheResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn admit(&self, _: Kind, _: Option<&Object>, object: &Object) -> CacheResult<Result<Object, String>> {
        Ok(Ok(object.clone()))
    }
}

fn target(name: &str) -> Target {
    Target::member(Kind::AttachedCluster, name, SecretKey { name: name.into(), key: "value".into() })
}

fn policy(name: &str, path: &str) -> Value {
    json!({"name": name, "kustomization": {"path": path, "prune": true}})
}

impl Hub {
    /// Like `apply`, but also advances the clock for as long as the plan is waiting.
    fn settle(&mut self, policies: &[Value], clusters: &[&str]) -> Plan {
        let planned = self.apply(policies, clusters);
        let Some(wake) = planned.wake else { return planned };
        assert!(wake > self.now);
        self.now = wake;
        self.settle(policies, clusters)
    }

    /// Plans and writes until nothing is left to write.
    fn apply(&mut self, policies: &[Value], clusters: &[&str]) -> Plan {
        let source = json!({"gitRepository": {"url": "https://git.example/shop", "gitImplementation": "go-git"}});
        let spec: ApplicationSpec =
            serde_json::from_value(json!({"source": source, "syncPolicies": policies})).unwrap();
        let mut object = Object::new(Kind::Application, "web", "shop");
        object.set(&["metadata", "deletionTimestamp"], self.deleting.then_some("2026-01-01T00:00:00Z"));
        object.annotate(super::confirmation::CONFIRM, self.confirmed.as_ref());
        let renderer = Renderer::new(&object, spec.source.as_ref().unwrap()).unwrap();
        let mut wanted = Vec::from_iter((!self.deleting && !self.sourceless).then(|| renderer.source()));
        for (one, cluster) in spec.sync_policies.iter().flat_map(|one| clusters.iter().map(move |name| (one, name))) {
            wanted.extend(renderer.sync(&one.name_at("shop", 0), one, &target(cluster), true));
        }
        let owner = Owner { object: &object, anchor: Some("uid") };
        let request = Request {
            owner,
            wanted,
            guards: self.guards.clone(),
            in_use: Default::default(),
            known: None,
            cluster_uid: &|name| Some(name.trim_end_matches("-again").into()),
            now: self.now,
            watching_since: self.watching_since,
        };
        for _ in 0..8 {
            let mut planned = plan(self, &request).unwrap();
            planned.writes.retain(|write| Some(write.object().name()) != self.unwritable);
            if planned.writes.is_empty() {
                return planned;
            }
            for write in planned.writes {
                self.objects.retain(|(kind, one)| (*kind, one.name()) != (write.kind, write.object().name()));
                match write.action {
                    Action::Create(after) | Action::Update { after, .. } => {
                        self.objects.push((write.kind, after.into()))
                    }
                    Action::Delete(gone) if SYNC_KINDS.contains(&write.kind) && !progress::is_suspended(&gone) => {
                        self.pruned.push(gone.name().into())
                    }
                    Action::Delete(_) => {}
                }
            }
        }
        panic!("the writes never end");
    }

    fn with(policies: &[Value], clusters: &[&str]) -> Hub {
        let mut hub = Hub::default();
        hub.settle(policies, clusters);
        hub
    }

    fn syncs(&self) -> Vec<&str> {
        let syncs = self.objects.iter().filter(|(kind, _)| SYNC_KINDS.contains(kind));
        let mut names = Vec::from_iter(syncs.map(|(_, one)| one.name()));
        names.sort();
        names
    }

    fn sync(&self, name: &str) -> &Object {
        &self.objects.iter().find(|(_, one)| one.name() == name).unwrap().1
    }

    fn edit(&mut self, name: &str, path: &[&str], value: Value) {
        let (_, object) = self.objects.iter_mut().find(|(_, one)| one.name() == name).unwrap();
        Shared::make_mut(object).set(path, value);
    }

    /// Gives a sync the status of one that has applied these objects.
    fn applied(&mut self, name: &str, ids: &[&str]) {
        let entries = Vec::from_iter(ids.iter().map(|id| json!({"id": id})));
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "inventory": {"entries": entries}});
        self.edit(name, &["status"], status);
    }
}

const A: &str = "a-attachedcluster-eu";
const B: &str = "b-attachedcluster-eu";

#[test]
fn clusters_whose_truncated_names_collide_each_get_an_object_and_keep_it() {
    let long = [policy(&"p".repeat(45), ".")];
    let mut hub = Hub::with(&long, &["x-1", "x-2"]);
    let name_in = |hub: &Hub, cluster| {
        hub.syncs().into_iter().find(|name| cluster_of(hub.sync(name)) == Some(cluster)).unwrap().to_owned()
    };
    let (first, second) = (name_in(&hub, "x-1"), name_in(&hub, "x-2"));
    assert_eq!(first, format!("{}-attachedcluster-x", "p".repeat(45)));
    assert!(second.len() <= 63 && second != first);

    hub.settle(&long, &["x-0", "x-1", "x-2"]);
    assert_eq!((name_in(&hub, "x-1"), name_in(&hub, "x-2")), (first.clone(), second.clone()));
    hub.settle(&long, &["x-1", "x-2"]);
    hub.settle(&long, &["x-2"]);
    assert_eq!(hub.syncs(), [&second]);
    assert!(hub.pruned.contains(&first) && !hub.pruned.contains(&second));
}

#[test]
fn nothing_is_removed_in_doubt_or_from_a_cluster_that_is_held() {
    let mut hub = Hub::with(&[policy("a", ".")], &["eu"]);
    hub.guards.blocker = Some(Note::new(Reason::FleetMissing, "no Fleet"));
    hub.settle(&[], &[]);
    hub.guards = Guards { held: [("eu".into(), "the hand-back".into())].into(), ..Guards::default() };
    assert!(hub.settle(&[], &[]).items[1].progress.note.message.contains("the hand-back"));
    assert_eq!(hub.syncs(), [A]);
    hub.guards = Guards::default();
    hub.settle(&[], &[]);
    assert_eq!(hub.pruned, [A]);
}

#[test]
fn what_is_still_delivered_or_still_released_is_not_pruned() {
    let helm = |name: &str| json!({"name": name, "helm": {"releaseName": "shop", "chart": {"spec": {"chart": "."}}}});
    for (before, after) in [(policy("a", "./shop"), policy("b", "shop/")), (helm("a"), helm("b"))] {
        let mut hub = Hub::with(&[before], &["eu"]);
        hub.settle(&[after], &["eu"]);
        assert_eq!((hub.syncs(), hub.pruned.len()), (vec![B], 0));
    }
    let mut hub = Hub::with(&[policy("a", ".")], &["eu"]);
    hub.guards.rolling.insert(("a".into(), "eu".into()));
    hub.settle(&[], &[]);
    assert_eq!((hub.syncs().len(), hub.pruned.len()), (0, 0));
}

#[test]
fn a_sync_waits_for_its_successor_and_is_pruned_only_if_they_share_nothing() {
    for (theirs, pruned) in [("web_shop_apps_Deployment", 0), ("web_cart_apps_Deployment", 1)] {
        let mut hub = Hub::with(&[policy("a", "dev")], &["eu"]);
        hub.applied(A, &["web_shop_apps_Deployment"]);
        hub.settle(&[policy("b", "prod")], &["eu"]);
        assert_eq!(hub.syncs(), [A, B]);
        hub.applied(B, &[theirs]);
        hub.settle(&[policy("b", "prod")], &["eu"]);
        assert_eq!((hub.syncs(), hub.pruned.len()), (vec![B], pruned));
    }
}

#[test]
fn an_orphan_stays_and_a_foreground_deletion_prunes() {
    for (source_stays, pruned) in [(true, 0), (false, 1)] {
        let mut hub = Hub::with(&[policy("a", ".")], &["eu"]);
        [A, "shop"].iter().for_each(|name| hub.edit(name, &["metadata", "ownerReferences"], json!([])));
        hub.objects.retain(|(kind, _)| source_stays || SYNC_KINDS.contains(kind));
        hub.settle(&[policy("a", ".")], &["eu"]);
        hub.objects.retain(|(kind, _)| source_stays || SYNC_KINDS.contains(kind));
        hub.deleting = true;
        assert!(hub.settle(&[], &[]).items.is_empty());
        assert_eq!(hub.pruned.len(), pruned);
    }
}

#[test]
fn kurators_objects_are_taken_over_or_left_alone_and_a_strangers_source_is_never_used() {
    let mut hub = Hub::with(&[policy("a", ".")], &["eu", "us"]);
    for name in [A, "a-attachedcluster-us", "shop"] {
        hub.edit(name, &["metadata", "annotations"], Value::Null);
    }
    let planned = hub.settle(&[policy("a", ".")], &["eu"]);
    assert!(planned.leftovers.unwrap().message.contains("a-attachedcluster-us"));
    assert_eq!((cluster_of(hub.sync(A)), hub.syncs().len()), (Some("eu"), 2));

    let stranger = Object::new(Kind::GitRepository, "web", "shop");
    let mut hub = Hub { objects: vec![(Kind::GitRepository, stranger.into())], ..Hub::default() };
    let progress = hub.settle(&[policy("a", ".")], &["eu"]).progress().unwrap();
    assert_eq!(
        (progress.state, progress.note.reason.as_str(), hub.syncs().len()),
        (DeliveryState::Stalled, "NameTaken", 0)
    );
}

#[test]
fn an_edit_is_undone_but_a_suspension_by_hand_outlasts_a_new_spec() {
    let mut hub = Hub::with(&[policy("a", ".")], &["eu"]);
    hub.edit(A, &["spec", "path"], json!("elsewhere"));
    hub.edit(A, &["spec", "suspend"], json!(true));
    hub.settle(&[json!({"name": "a", "kustomization": {}})], &["eu"]);
    let spec = &hub.sync(A)["spec"];
    assert_eq!((&spec["path"], &spec["suspend"], &spec["prune"]), (&Value::Null, &json!(true), &json!(false)));
}

#[test]
fn a_kustomization_ignores_nothing_that_git_may_change() {
    let mut both =
        [policy("a", "."), json!({"name": "b", "helm": {"driftDetection": {"ignore": [{"paths": ["/own"]}]}}})];
    both.iter_mut().for_each(|one| one["rollout"] = json!(tidegate_api::testing::spec(json!({})).block));
    let hub = Hub::with(&both, &["eu"]);
    let paths = |rules: &Value| Vec::from_iter(items(rules).iter().flat_map(|rule| items(&rule["paths"]).to_vec()));
    assert_eq!(paths(&hub.sync(A)["spec"]["ignore"]), ["/spec/scaleTargetRef/name"; 2]);
    let detection = &hub.sync(B)["spec"]["driftDetection"];
    let not_pruned = [
        "/own",
        "/spec/replicas",
        "/spec/selector",
        "/spec/http",
        "/spec/ports",
        "/spec/subsets",
        "/spec/targetRef/name",
    ]
    .map(|path| json!(path));
    assert!(detection["mode"].is_null() && not_pruned.iter().all(|path| paths(&detection["ignore"]).contains(path)));
}

#[test]
fn applying_the_same_revision_again_changes_nothing_in_the_copy_of_a_status() {
    let at = |ready: &str, time: &str, attempted: &str| {
        let conditions = json!([
            {"type": "Ready", "status": ready, "observedGeneration": 1, "lastTransitionTime": time},
            {"type": "Healthy", "status": "True", "message": format!("Health check passed in {time}s")},
        ]);
        let status = json!({"conditions": conditions, "observedGeneration": 1, "lastAppliedRevision": "r1",
            "lastAttemptedRevision": attempted, "history": [{"lastReconciled": time}]});
        Object(json!({"metadata": {"generation": 1}, "status": status}))
    };
    let first = progress::copy(Kind::Kustomization, &at("True", "1", "r1"), None, 1000);
    for (live, same) in
        [(at("Unknown", "2", "r1"), true), (at("True", "3", "r1"), true), (at("Unknown", "4", "r2"), false)]
    {
        assert_eq!(progress::copy(Kind::Kustomization, &live, Some(&first), 1000) == first, same);
        assert_eq!(progress::of(Kind::Kustomization, &live).state == DeliveryState::Done, same);
    }
}

#[test]
fn nothing_is_pruned_when_the_source_is_dropped_or_a_helm_release_may_have_been_taken_over() {
    let mut hub = Hub::with(&[policy("a", ".")], &["eu"]);
    hub.sourceless = true;
    hub.settle(&[], &[]);
    assert_eq!((hub.objects.len(), hub.pruned.len()), (0, 0));

    let mut hub = Hub::with(&[json!({"name": "a", "helm": {}})], &["eu"]);
    hub.edit(A, &["status", "history"], json!([{"version": 1}]));
    hub.settle(&[policy("b", ".")], &["eu"]);
    assert_eq!((hub.syncs(), hub.pruned.len()), (vec![B], 0));
}

#[test]
fn a_sync_is_not_turned_to_another_path_while_its_own_is_still_wanted() {
    let mut hub = Hub::with(&[policy("a", "shop")], &["eu"]);
    let progress = hub.settle(&[policy("a", "cart"), policy("b", "shop")], &["eu"]).progress().unwrap();
    assert_eq!((progress.note.reason.as_str(), &hub.sync(A)["spec"]["path"]), ("PoliciesMoved", &json!("shop")));
    hub.settle(&[policy("a", "cart")], &["eu"]);
    assert_eq!(hub.sync(A)["spec"]["path"], "cart");
}

#[test]
fn removing_one_of_a_clusters_two_names_prunes_nothing() {
    let mut hub = Hub::with(&[policy("a", ".")], &["eu", "eu-again"]);
    hub.settle(&[policy("a", ".")], &["eu"]);
    assert_eq!((hub.syncs(), hub.pruned.len()), (vec![A], 0));
}

/// If this fails, an upgrade from 0.1.0 would take the HelmRelease for edited, and start a release of Kyverno.
#[test]
fn kyvernos_helm_release_has_the_spec_that_the_first_version_wrote() {
    let settings = serde_json::from_value(json!({"policy": {"kyverno": {}}})).unwrap();
    let components = plugins::components("prod", &settings, &Default::default());
    let wanted = components[0].wanted(&Object::new(Kind::Fleet, "web", "prod"), &[target("eu")], Default::default());
    let source = json!({"kind": "HelmRepository", "name": "kyverno-eu"});
    let expected = json!({
        "chart": {"spec": {"chart": "kyverno", "version": "3.0.0", "sourceRef": source}},
        "values": {"fullnameOverride": "kyverno"},
        "interval": "1m0s",
        "timeout": "15m0s",
        "install": {"createNamespace": true},
        "targetNamespace": "kyverno",
        "storageNamespace": "kyverno",
        "kubeConfig": {"secretRef": {"name": "eu", "key": "value"}},
    });
    assert_eq!((&*wanted[1].names[0], &wanted[1].spec), ("kyverno-eu", &expected));
}
