//! Tests a Service in `spec.serviceName` that is not the workload's alone.

use serde_json::json;

use super::{World, manifest};
use tidegate_api::object::{Kind, Object};

#[test]
fn a_service_that_also_selects_another_workload_is_refused() {
    // The two are told apart by an expression alone.
    let on_track = |live: &mut Object, track: &str| {
        let expressions = json!([{"key": "track", "operator": "In", "values": [track]}]);
        live.set(&["spec", "selector", "matchExpressions"], expressions);
        live.set(&["spec", "template", "metadata", "labels", "track"], track);
    };
    let mut world = World::new();
    world.cluster.create(Kind::Deployment, "shop-legacy", json!({"spec": manifest("legacy:1")}));
    world.cluster.edit(Kind::Deployment, "shop-legacy", |live| on_track(live, "legacy"));
    world.cluster.edit(Kind::Deployment, "shop", |live| on_track(live, "main"));
    world.run();

    for kind in ["Stalled", "ServiceShared"] {
        let condition = world.status.condition(kind).unwrap();
        assert!(condition.holds() && condition.message.contains("shop-legacy"), "{condition:?}");
    }
    assert_eq!(world.serving(), "3 × legacy:1 a, 3 × shop:1 a");
    assert!(world.writes.is_empty());
}
