//! Tests that a canary's pods stay for `drainSeconds` after its weight has gone to 0.

use serde_json::json;

use super::{VIRTUAL_SERVICE, World};
use tidegate_api::{
    Alert, Command, State, Verb,
    object::{
        Kind,
        json::{count, items, text},
    },
};

const DRAIN: u32 = 4;

impl World {
    fn routed_to_canary(&self) -> u32 {
        let routes = self.get(VIRTUAL_SERVICE, "shop");
        let destinations = items(&routes["spec"]["http"]).iter().flat_map(|rule| items(&rule["route"]));
        let canary = destinations.filter(|one| text(&one["destination"]["host"]).starts_with("shop-canary"));
        canary.map(|one| count(&one["weight"])).max().unwrap_or(0)
    }

    fn canary_answers_with(&self, image: &str) -> bool {
        self.cluster.find(Kind::Service, "shop-canary").is_some() && self.behind("shop-canary").contains(image)
    }
}

fn fire_alert(world: &mut World) {
    let now = world.cluster.now;
    world.observation.alerts.push(Alert { name: "ShopDown".into(), summary: "".into(), starts_at: now, seen_at: now });
}

#[test]
fn a_canary_answers_until_traffic_has_drained_however_its_release_ends() {
    type Case = (&'static str, fn(&mut World), State, &'static str);
    let cases: [Case; 5] = [
        ("abort", |world| world.store_command(Verb::Abort, Command::default()), State::RolledBack, "3 × shop:2 a"),
        ("revert", |world| world.store_image("shop:2"), State::RolledBack, "3 × shop:2 a"),
        ("alert", fire_alert, State::RolledBack, "3 × shop:2 a"),
        ("supersede", |world| world.store_image("shop:4"), State::Superseded, "3 × shop:2 a"),
        ("promote", |world| world.store_command(Verb::Promote, Command::default()), State::Succeeded, "3 × shop:3 a"),
    ];
    let mut releasing = World::new();
    releasing.spec = tidegate_api::testing::spec(json!({
        "trafficRouting": {"canaryStrategy": {"stepWeights": [50]}},
        "trafficAnalysis": {"checkIntervalSeconds": 2},
        "waves": [{"name": "all", "bakeSeconds": 3600}],
        "drainSeconds": DRAIN,
    }));
    releasing.run_for(30);
    releasing.store_image("shop:2");
    releasing.run_for(30);
    releasing.store_command(Verb::Promote, Command::default());
    releasing.run_for(30);
    releasing.store_image("shop:3");
    releasing.run_for(30);
    assert_eq!((releasing.status.release_number(), releasing.routed_to_canary()), (2, 50));

    for (ending, end, state, serving) in cases {
        let mut world = releasing.clone();
        end(&mut world);
        let is_withdrawn = (0..30).any(|_| {
            assert!(world.canary_answers_with("shop:3"), "{ending}: it stopped while it had traffic");
            world.run_for(1);
            world.routed_to_canary() == 0
        });
        assert!(is_withdrawn, "{ending}: {}", world.status.message);
        for second in 0..DRAIN {
            assert!(world.canary_answers_with("shop:3"), "{ending}: it stopped after {second} s");
            world.run_for(1);
        }
        world.run_for(30);
        assert!(!world.canary_answers_with("shop:3"), "{ending}: it is still there");
        let record = world.status.history.iter().find(|record| record.number == 2).unwrap();
        assert_eq!((record.state, &*world.serving(), world.fewest["shop"]), (state, serving, 3), "{ending}");
    }
}
