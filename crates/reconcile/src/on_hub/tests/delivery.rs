//! An Application's plan and its Rollout's together, with Flux's statuses as the real controllers write them.

use super::*;
use crate::delivery::{
    self, Owner, Plan, Request, Target,
    application::Renderer,
    pinning::{InWaves, LATEST},
    progress::DeliveryState,
};
use tidegate_api::{ApplicationSpec, SecretKey, object::json::text};

const EU: &str = "shop-attachedcluster-eu";

struct World {
    hub: Hub,
    source: Value,
    policy: Value,
    clusters: Vec<&'static str>,
    in_waves: Option<InWaves>,
    /// The newest commit, whose files are named by its first letter, or the newest version of the chart.
    head: &'static str,
}

impl World {
    fn git() -> World {
        let source = json!({"gitRepository": {"url": "https://git.example/shop", "ref": {"branch": "main"}}});
        World::new(source, json!({"kustomization": {"path": "./shop", "prune": true}}), "a1")
    }

    fn helm() -> World {
        let helm = json!({"chart": {"spec": {"chart": "shop", "version": "1.x"}}, "values": {"size": 1}});
        World::new(json!({"helmRepository": {"url": "https://charts.example"}}), json!({"helm": helm}), "1.0.0")
    }

    /// Delivered without waves.
    fn new(source: Value, mut policy: Value, head: &'static str) -> World {
        policy["name"] = "shop".into();
        let mut world = World { hub: Hub::default(), source, policy, clusters: vec!["eu"], in_waves: None, head };
        world.settle();
        world
    }

    fn kind(&self) -> Kind {
        if self.policy["helm"].is_null() { Kind::Kustomization } else { Kind::HelmRelease }
    }

    /// Turns `inWaves` on, and returns the revision that is adopted.
    fn adopt(&mut self) -> String {
        self.in_waves = Some(InWaves { rollout: "shop-delivery".into(), ..InWaves::default() });
        self.settle();
        let baseline = self.reconcile(&DesiredState::default()).source.unwrap().revision;
        self.in_waves.as_mut().unwrap().baseline = Some(baseline.clone());
        assert!(self.reconcile(&idle(&baseline)).adopted);
        baseline
    }

    fn plan(&self) -> Plan {
        let spec = json!({"source": self.source, "syncPolicies": [self.policy]});
        let spec: ApplicationSpec = serde_json::from_value(spec).unwrap();
        let object = Object::new(Kind::Application, "shop", "shop");
        let renderer = Renderer::new(&object, spec.source.as_ref().unwrap()).unwrap();
        let mut wanted = vec![renderer.source()];
        for name in &self.clusters {
            let target =
                Target::member(Kind::AttachedCluster, name, SecretKey { name: (*name).into(), key: "value".into() });
            let mut sync = renderer.sync(text(&self.policy["name"]), &spec.sync_policies[0], &target, true).unwrap();
            sync.in_waves.clone_from(&self.in_waves);
            wanted.push(sync);
        }
        let request = Request {
            owner: Owner { object: &object, anchor: None },
            wanted,
            guards: Default::default(),
            in_use: Default::default(),
            known: None,
            cluster_uid: &|name| Some(name.into()),
            now: self.hub.now,
            watching_since: Timestamp::UNIX_EPOCH,
        };
        delivery::plan(&self.hub.reader(), &request).unwrap()
    }

    /// Runs the Application and Flux until neither has anything to do.
    fn settle(&mut self) -> Plan {
        for _ in 0..10 {
            self.run_flux();
            let plan = self.plan();
            if plan.writes.is_empty() {
                return plan;
            }
            let deletes_sync = |write: &Write| {
                write.kind == self.kind()
                    && matches!(&write.action, Action::Delete(live) if live["spec"]["suspend"] != true)
            };
            assert!(!plan.writes.iter().any(deletes_sync), "Flux would prune");
            self.hub.perform(plan.writes);
        }
        panic!("the writes never end");
    }

    fn run_flux(&mut self) {
        let before = self.hub.objects.clone();
        for object in &mut self.hub.objects {
            let (spec, generation) = (&object["spec"], &object["metadata"]["generation"]);
            let mut status = match text(&object["kind"]) {
                "GitRepository" => {
                    let commit = spec["ref"]["commit"].as_str().unwrap_or(self.head);
                    json!({"artifact": {"revision": format!("main@sha1:{commit}"), "digest": &commit[..1]}})
                }
                "OCIRepository" => {
                    let digest = spec["ref"]["digest"].as_str().map_or(format!("sha256:{}", self.head), Into::into);
                    let tag = spec["ref"]["tag"].as_str().map(|tag| format!("{tag}@")).unwrap_or_default();
                    json!({"artifact": {"revision": format!("{tag}{digest}"), "digest": digest}})
                }
                "HelmChart" => json!({"artifact": {"revision": self.head, "digest": "any"}}),
                "HelmRelease" => {
                    let version = text(&spec["chart"]["spec"]["version"]).replace("1.x", self.head);
                    let history = [json!({"chartVersion": version, "status": "deployed"})];
                    json!({"lastAttemptedGeneration": generation, "lastAttemptedRevision": version, "history": history})
                }
                "Kustomization" => {
                    let source = before.iter().find(|one| one["metadata"]["name"] == spec["sourceRef"]["name"]);
                    let commit = source.unwrap()["spec"]["ref"]["commit"].as_str().unwrap_or(self.head);
                    let revision = format!("main@sha1:{commit}");
                    let inventory = json!({"entries": [{"id": "shop"}]});
                    json!({"lastAppliedRevision": revision, "lastAttemptedRevision": revision, "inventory": inventory})
                }
                _ => json!({}),
            };
            status["observedGeneration"] = generation.clone();
            status["conditions"] = json!([condition("Ready", "True", "Succeeded")]);
            object["status"] = status;
        }
    }

    fn reconcile(&mut self, desired: &DesiredState) -> ObservedState {
        self.hub.reconcile(self.kind(), "eu", desired)
    }

    fn sync(&self, name: &str) -> Object {
        self.hub.find(self.kind(), name).unwrap()
    }

    /// What Flux has applied to a cluster.
    fn applied(&mut self, name: &str) -> String {
        self.settle();
        text(&self.sync(name)["status"]["lastAttemptedRevision"]).replace("main@sha1:", "")
    }

    /// Makes `head` the newest version, and returns the latest revision.
    fn push(&mut self, head: &'static str) -> String {
        self.head = head;
        self.settle();
        self.sync(EU).annotation(LATEST).unwrap().into()
    }
}

#[test]
fn a_new_version_reaches_a_cluster_only_as_its_canary_and_a_rollback_pins_it_back() {
    for (mut world, old, new, image) in
        [(World::git(), "a1", "b1", "shop@b1"), (World::helm(), "1.0.0", "1.1.0", "shop:1.1.0")]
    {
        let baseline = world.adopt();
        assert_eq!(world.reconcile(&idle(&baseline)).source.unwrap().change, None, "opting in starts no release");
        let latest = world.push(new);
        assert_eq!(world.applied(EU), old);
        let seen = world.reconcile(&DesiredState { preflight: Some(latest.clone()), ..idle(&baseline) });
        assert_eq!((seen.source.unwrap().change.unwrap().images, seen.preflight), (vec![image.into()], Some(Ok(()))));

        let canary = testing(&baseline, &latest, 100);
        assert!(!world.reconcile(&canary).routed, "Flux's status is still about the old spec");
        assert_eq!(world.applied(EU), new);
        assert!(world.reconcile(&canary).routed);
        assert!(!world.reconcile(&idle(&baseline)).rolled);
        assert_eq!(world.applied(EU), old);
        assert!(world.reconcile(&idle(&baseline)).rolled);
        assert_eq!(world.sync(EU)["spec"]["kubeConfig"]["secretRef"]["name"], "eu");
    }
}

#[test]
fn an_edit_that_comes_with_in_waves_is_released_and_not_applied() {
    let mut world = World::helm();
    world.policy["helm"]["values"]["size"] = 2.into();
    let baseline = world.adopt();
    assert_eq!(world.sync(EU)["spec"]["values"]["size"], 1);
    let source = world.reconcile(&idle(&baseline)).source.unwrap();
    assert_eq!((source.paths, source.change.unwrap().images), (vec!["spec.values.size".to_owned()], Vec::new()));
}

#[test]
fn a_revert_is_the_baseline_again_and_revisions_that_nothing_needs_are_deleted() {
    let mut world = World::git();
    let baseline = world.adopt();
    assert_ne!(world.push("b1"), baseline);
    assert_eq!(world.push("a2"), baseline);
    assert_eq!(world.hub.objects.iter().filter(|one| one["kind"] == "GitRepository").count(), 2);
}

#[test]
fn a_new_cluster_starts_with_the_baseline_and_not_with_the_latest() {
    let mut world = World::git();
    world.adopt();
    world.push("b1");
    world.clusters.push("us");
    assert_eq!(world.applied("shop-attachedcluster-us"), "a1");
}

#[test]
fn only_a_failure_of_the_revision_itself_fails_the_release() {
    let cases = [("HealthCheckFailed", 0, true), ("HealthCheckFailed", 1, false), ("ReconciliationFailed", 0, false)];
    for (reason, generations_behind, fails) in cases {
        let mut world = World::git();
        let baseline = world.adopt();
        let canary = testing(&baseline, &world.push("b1"), 100);
        world.reconcile(&canary);
        world.settle();
        let mut ready = condition("Ready", "False", reason);
        ready["observedGeneration"] = (world.sync(EU).generation() - generations_behind).into();
        world.hub.edit(Kind::Kustomization, EU, &["status", "conditions"], json!([ready]));
        let seen = world.reconcile(&canary);
        assert_eq!((seen.routed, seen.failure.is_some()), (false, fails), "{reason} {generations_behind}");
    }
}

#[test]
fn a_health_check_that_flux_repeats_counts_only_while_it_is_quick_and_the_last_one_passed() {
    let mut world = World::git();
    let baseline = world.adopt();
    world.hub.edit(
        Kind::Kustomization,
        EU,
        &["status", "conditions"],
        json!([condition("Ready", "Unknown", "Progressing")]),
    );
    assert!(world.reconcile(&idle(&baseline)).healthy);
    for (last_result, seconds) in [("HealthCheckFailed", 0), ("ReconciliationSucceeded", 20)] {
        world.hub.edit(Kind::Kustomization, EU, &["status", "history"], json!([{"lastReconciledStatus": last_result}]));
        world.hub.now += jiff::SignedDuration::from_secs(seconds);
        assert!(!world.reconcile(&idle(&baseline)).healthy, "{last_result}");
    }
}

#[test]
fn a_helm_release_that_is_ready_with_its_earlier_chart_has_not_applied_the_new_one() {
    let mut world = World::helm();
    let baseline = world.adopt();
    let canary = testing(&baseline, &world.push("1.1.0"), 100);
    world.reconcile(&canary);
    world.settle();
    world.hub.edit(Kind::HelmRelease, EU, &["status", "lastAttemptedRevision"], "1.0.0".into());
    assert!(!world.reconcile(&canary).routed);
}

#[test]
fn a_helm_release_is_woken_once_the_chart_that_it_waits_for_is_ready() {
    let mut world = World::helm();
    let baseline = world.adopt();
    let waiting = json!({"helmChart": "shop/shop-delivery-latest", "conditions": [condition("Ready", "False", "SourceNotReady")]});
    world.hub.edit(Kind::HelmRelease, EU, &["status"], waiting);
    for (ready, is_woken) in [("Unknown", false), ("True", true)] {
        world.hub.edit(
            Kind::HelmChart,
            "shop-delivery-latest",
            &["status", "conditions"],
            json!([condition("Ready", ready, "")]),
        );
        world.reconcile(&idle(&baseline));
        assert_eq!(world.sync(EU).annotation("reconcile.fluxcd.io/requestedAt").is_some(), is_woken);
    }
}

#[test]
fn without_in_waves_a_sync_is_unpinned_only_if_its_latest_revision_has_passed() {
    for (head, state) in [("a1", DeliveryState::Done), ("b1", DeliveryState::Stalled)] {
        let mut world = World::git();
        let baseline = world.adopt();
        let latest = world.push(head);
        world.reconcile(&testing(&baseline, &latest, 100));
        world.in_waves = None;
        world.settle();
        assert!(world.reconcile(&DesiredState { leave: true, ..idle(&baseline) }).left);
        assert_eq!(world.applied(EU), "a1");
        assert_eq!(world.settle().progress().unwrap().state, state);

        world.hub.edit(Kind::Kustomization, EU, &["metadata", "annotations", crate::context::OWNER], Value::Null);
        assert_eq!((&*world.applied(EU), world.hub.objects.len()), (head, 2));
    }
}

#[test]
fn an_edit_that_would_uninstall_becomes_a_revision_only_after_its_delay() {
    let mut world = World::git();
    let baseline = world.adopt();
    world.policy["kustomization"]["targetNamespace"] = "other".into();
    world.hub.now = world.settle().wake.unwrap();
    assert_eq!(world.sync(EU).annotation(LATEST), Some(&*baseline));
    assert_ne!(world.push("a1"), baseline);
    assert!(world.sync(EU)["spec"]["targetNamespace"].is_null());
}

#[test]
fn credentials_and_suspend_take_effect_at_once_and_start_no_release() {
    let mut world = World::git();
    let baseline = world.adopt();
    world.source["gitRepository"]["secretRef"] = json!({"name": "new"});
    world.policy["kustomization"]["suspend"] = true.into();
    assert_eq!(world.push("a1"), baseline);
    world.reconcile(&idle(&baseline));
    let spec = &world.sync(EU)["spec"];
    let source = world.hub.find(Kind::GitRepository, text(&spec["sourceRef"]["name"])).unwrap();
    assert_eq!((&spec["suspend"], &source["spec"]["secretRef"]["name"]), (&json!(true), &json!("new")));
}

#[test]
fn a_sync_whose_revision_was_deleted_is_adopted_again_at_what_it_runs() {
    let mut world = World::git();
    let baseline = world.adopt();
    world.push("b1");
    world.hub.objects.retain(|one| !text(&one["metadata"]["name"]).ends_with(&baseline));
    for _ in 0..3 {
        world.hub.perform(world.plan().writes);
    }
    assert_eq!(world.applied(EU), "a1");
    assert!(world.reconcile(&idle(&baseline)).unmanaged);
}

#[test]
fn a_hub_that_was_restored_writes_nothing_over_a_later_epoch() {
    let mut world = World::git();
    let baseline = world.adopt();
    let latest = world.push("b1");
    world.reconcile(&DesiredState { epoch: 5, rejected: Some(latest.clone()), ..idle(&baseline) });
    assert_eq!(world.reconcile(&DesiredState { epoch: 4, ..testing(&baseline, &latest, 100) }).epoch, 5);
    assert_eq!(world.applied(EU), "a1");
    let record = world.reconcile(&DesiredState { epoch: 6, ..DesiredState::default() });
    assert_eq!((record.serving, record.rejected), (Some(baseline), Some(latest)));
}

#[test]
fn a_renamed_policy_starts_from_the_old_ones_baseline_and_its_old_sync_is_left_alone() {
    let mut world = World::git();
    let baseline = world.adopt();
    world.push("b1");
    world.policy["name"] = "web".into();
    world.in_waves = Some(InWaves { rollout: "web-delivery".into(), ..InWaves::default() });
    for _ in 0..4 {
        world.hub.perform(world.plan().writes.into_iter().filter(|write| write.object().name() != EU).collect());
    }
    world.hub.perform(world.plan().writes);
    world.reconcile(&idle(&baseline));
    assert_eq!(world.sync(EU)["spec"]["suspend"], true);
    assert_eq!(world.applied("web-attachedcluster-eu"), "a1");
}

#[test]
fn a_chart_from_git_is_installed_again_for_each_commit_but_only_in_a_release() {
    let helm = json!({"helm": {"chart": {"spec": {"chart": "./shop"}}}});
    let mut world = World::new(World::git().source, helm, "a1");
    let baseline = world.adopt();
    assert!(world.sync(EU)["spec"]["chart"]["spec"]["reconcileStrategy"].is_null());
    let canary = testing(&baseline, &world.push("b1"), 100);
    world.reconcile(&canary);
    for (attempted, is_applied) in [("1.0.0", false), ("1.0.0+b1", true)] {
        world.settle();
        world.hub.edit(Kind::HelmRelease, EU, &["status", "lastAttemptedRevision"], attempted.into());
        assert_eq!(world.reconcile(&canary).routed, is_applied);
    }
}

#[test]
fn a_chart_from_an_oci_repository_is_applied_only_once_flux_has_tried_its_digest() {
    let source = json!({"ociRepository": {"url": "oci://registry.example/shop", "ref": {"tag": "latest"}}});
    let mut world = World::new(source, json!({"helm": {"values": {"size": 1}}}), "a1");
    let baseline = world.adopt();
    let canary = testing(&baseline, &world.push("b1"), 100);
    world.reconcile(&canary);
    for (attempted, is_applied) in [("sha256:a1", false), ("sha256:b1", true)] {
        world.settle();
        world.hub.edit(Kind::HelmRelease, EU, &["status", "lastAttemptedRevisionDigest"], attempted.into());
        assert_eq!(world.reconcile(&canary).routed, is_applied, "{attempted}");
    }
}

#[test]
fn a_revision_that_prunes_everything_fails_unless_the_baseline_had_nothing_either() {
    let empty = |world: &mut World| {
        world.hub.edit(Kind::Kustomization, EU, &["status", "inventory"], json!({"entries": []}));
    };
    for baseline_is_empty in [false, true] {
        let mut world = World::git();
        let baseline = world.adopt();
        let canary = testing(&baseline, &world.push("b1"), 100);
        if baseline_is_empty {
            empty(&mut world);
        }
        world.reconcile(&canary);
        world.settle();
        empty(&mut world);
        let seen = world.reconcile(&canary);
        assert_eq!((seen.routed, seen.failure.is_none()), (baseline_is_empty, baseline_is_empty));

        world.reconcile(&idle(&baseline));
        world.settle();
        assert!(world.reconcile(&idle(&baseline)).rolled);
    }
}

#[test]
fn a_delivery_is_unavailable_until_it_is_first_installed_and_whenever_its_own_revision_fails() {
    let cases = [
        ("Unknown", "Progressing", false, Some("has not finished installing")),
        ("False", "HealthCheckFailed", false, Some("HealthCheckFailed")),
        ("False", "HealthCheckFailed", true, Some("HealthCheckFailed")),
        ("False", "ReconciliationFailed", true, None),
        ("True", "Succeeded", true, None),
    ];
    for (ready, reason, was_installed, expected) in cases {
        let mut world = World::git();
        let baseline = world.adopt();
        world.hub.edit(Kind::Kustomization, EU, &["status", "conditions"], json!([condition("Ready", ready, reason)]));
        if !was_installed {
            world.hub.edit(Kind::Kustomization, EU, &["status", "lastAppliedRevision"], Value::Null);
        }
        let warnings = world.reconcile(&idle(&baseline)).warnings;
        match expected {
            Some(words) => expect_note(warnings.first(), Reason::PrimaryUnavailable, words),
            None => assert_eq!(warnings, [], "{reason}"),
        }
    }
}

#[test]
fn a_wave_is_warned_if_the_chart_that_runs_has_left_its_repository() {
    let mut world = World::helm();
    let baseline = world.adopt();
    // The wave starts after the dry run, which is then no longer asked for.
    let waiting = idle(&baseline);
    world.hub.edit(Kind::HelmRelease, EU, &["status", "helmChart"], "shop/own".into());
    let mut chart = Object::new(Kind::HelmChart, "shop", "own");
    chart.set(&["status", "conditions"], json!([condition("Ready", "True", "ChartPullSucceeded")]));
    world.hub.objects.push(chart.0);
    assert_eq!(world.reconcile(&waiting).warnings, []);

    let lost = json!([condition("Ready", "False", "InvalidChartReference")]);
    world.hub.edit(Kind::HelmChart, "own", &["status", "conditions"], lost);
    expect_note(world.reconcile(&waiting).warnings.first(), Reason::BaselineUnavailable, "InvalidChartReference");
}
