//! Tests a Deployment that KEDA scales. The tests play KEDA.

use serde_json::{Value, json};

use super::World;
use tidegate_api::{Phase, Verb, object::Kind};

const PRIMARY: &str = "shop-primary";

fn scaling(target: &str) -> Value {
    json!({"scaleTargetRef": {"name": target}, "triggers": [{"type": "cpu", "metadata": {"value": "60"}}]})
}

fn with_keda() -> World {
    let mut world = World::new();
    world.cluster.create(Kind::ScaledObject, "queue", json!({"spec": scaling("shop")}));
    world.adopted()
}

/// Scales the primary to 0, and returns what `PrimaryStopped` says then.
fn idle(world: &mut World) -> Option<String> {
    world.edit(PRIMARY, |live| live.set(&["spec", "replicas"], 0));
    stopped(world)
}

fn stopped(world: &World) -> Option<String> {
    world.status.condition("PrimaryStopped").filter(|one| one.holds()).map(|one| one.message.clone())
}

#[test]
fn a_primary_that_keda_has_idled_gets_a_pod_to_succeed_and_a_paused_one_is_reported() {
    let mut world = with_keda();
    world.spec = tidegate_api::testing::spec(json!({"skipTrafficAnalysis": true, "drainSeconds": 1}));
    assert_eq!(idle(&mut world), None);
    world.set_image("shop", "shop:2");
    world.run();
    assert_eq!((world.status.phase, &*world.serving()), (Phase::Succeeded, "1 × shop:2 a"));
    assert_eq!(world.get(Kind::Deployment, PRIMARY).annotation("tidegate.dev/floor"), None);

    let pause = "autoscaling.keda.sh/paused-replicas";
    world.cluster.edit(Kind::ScaledObject, "queue", |live| live.annotate(pause, Some("0")));
    let message = idle(&mut world).unwrap();
    assert!(message.contains(PRIMARY) && message.contains("unpause"), "{message}");
    world.set_image("shop", "shop:3");
    world.run();
    assert_eq!((world.status.phase, world.status.release_number()), (Phase::Succeeded, 2));
    assert!(stopped(&world).is_some());
    assert_eq!(world.get(Kind::Deployment, PRIMARY)["spec"]["replicas"], 0);
}

#[test]
fn kedas_own_hpa_is_left_to_keda_and_told_by_name_to_scale_down_again_however_the_release_ends() {
    for (verb, phase) in [(Verb::Abort, Phase::RolledBack), (Verb::Promote, Phase::Succeeded)] {
        let mut world = with_keda();
        world.release_image("shop:2");
        // KEDA copies the behavior to its HPA, but never removes a field from it.
        let spec = json!({
            "scaleTargetRef": {"kind": "Deployment", "name": PRIMARY},
            "behavior": {"scaleDown": {"selectPolicy": "Disabled"}},
        });
        let owners = json!([{"kind": "ScaledObject", "name": "queue"}]);
        world.cluster.create(Kind::Autoscaler, "kedas", json!({"ownerReferences": owners, "spec": spec}));
        let written = world.get(Kind::Autoscaler, "kedas");
        world.command(verb);
        assert_eq!(world.status.phase, phase);
        let scaled = world.get(Kind::ScaledObject, "queue");
        let behavior = &scaled["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"];
        assert_eq!(behavior["scaleDown"]["selectPolicy"], "Max");
        assert_eq!(world.get(Kind::Autoscaler, "kedas").0, written.0);

        world.cluster.edit(Kind::Autoscaler, "kedas", |live| live.set(&["spec", "behavior"], behavior.clone()));
        world.run();
        assert_eq!(world.get(Kind::ScaledObject, "queue")["spec"], scaling(PRIMARY));
        assert_eq!(world.fewest["shop"], 3);
    }
}
