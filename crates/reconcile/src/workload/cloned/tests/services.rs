//! Tests each type of Service that a Rollout can name.

use serde_json::{Value, json};

use super::World;
use tidegate_api::{
    Phase,
    object::{Kind, json::text},
};

/// A world in which the spec of the user's Service has these fields.
fn with_fields(fields: &Value) -> World {
    let mut world = World::new();
    for (field, value) in tidegate_api::object::json::fields(fields) {
        world.cluster.edit(Kind::Service, "shop", |live| live.set(&["spec", field], value.clone()));
    }
    world
}

#[test]
fn a_node_port_and_a_headless_service_are_released_and_given_back() {
    let ports = json!([{"name": "http", "port": 8080, "targetPort": 8080, "nodePort": 30080}]);
    let cases =
        [json!({"type": "NodePort", "sessionAffinity": "ClientIP", "ports": ports}), json!({"clusterIP": "None"})];
    for fields in cases {
        let world = with_fields(&fields);
        let before = world.get(Kind::Service, "shop")["spec"].clone();
        let mut world = world.adopted();
        world.release_image("shop:2");
        world.finish();
        assert_eq!((world.status.phase, &*world.serving()), (Phase::Succeeded, "3 × shop:2 a"), "{fields}");
        assert_eq!(world.status.condition("HeadlessService").is_some(), fields["clusterIP"] == "None");
        for copy in ["shop-primary", "shop-canary"].map(|name| world.get(Kind::Service, name)) {
            let spec = &copy["spec"];
            // A Service with no type is a ClusterIP.
            assert!(spec["type"].is_null() && spec["ports"][0]["nodePort"].is_null(), "{spec}");
            assert_eq!(
                (&spec["sessionAffinity"], &spec["clusterIP"]),
                (&fields["sessionAffinity"], &fields["clusterIP"])
            );
        }

        world.remove();
        world.expect_no_trace();
        assert_eq!(world.get(Kind::Service, "shop")["spec"], before);
        assert_eq!((&*world.serving(), world.fewest["shop"]), ("3 × shop:2 a", 3), "{fields}");
    }
}

#[test]
fn a_service_without_a_selector_is_refused_and_nothing_is_written() {
    let mut world = with_fields(&json!({"selector": null}));
    world.run();
    let stalled = json!(world.status.condition("Stalled"));
    assert_eq!((text(&stalled["status"]), text(&stalled["reason"])), ("True", "ServiceUnusable"));
    assert!(["shop/shop", "no selector"].iter().all(|word| text(&stalled["message"]).contains(word)), "{stalled}");
    world.remove();
    assert!(world.writes.is_empty(), "{:?}", world.writes);
}
