//! Tests ConfigMaps as parts of a revision.

use std::collections::BTreeSet;

use serde_json::json;

use super::{World, container};
use crate::context::Action;
use tidegate_api::{
    Phase, Verb,
    object::{Kind, Object, json::text},
};

const NAMES: [&str; 6] = ["one-key", "all-keys", "files", "mixed-files", "init-key", "init-all"];

fn refer_in_every_way(live: &mut Object) {
    let key = |name| json!({"name": "VALUE", "valueFrom": {"configMapKeyRef": {"name": name, "key": "V"}}});
    let all = |name| json!([{"configMapRef": {"name": name}}]);
    container(live)["env"].as_array_mut().unwrap().push(key("one-key"));
    container(live)["envFrom"] = all("all-keys");
    let pod = &mut live.0["spec"]["template"]["spec"];
    pod["initContainers"] =
        json!([{"name": "init", "image": "init:1", "env": [key("init-key")], "envFrom": all("init-all")}]);
    pod["volumes"] = json!([
        {"name": "plain", "configMap": {"name": "files"}},
        {"name": "mixed", "projected": {"sources": [{"configMap": {"name": "mixed-files"}}]}},
        {"name": "extra", "configMap": {"name": "absent", "optional": true}},
    ]);
}

/// A clone's image, and the value of each of these ConfigMaps that it names. None may be the user's own.
fn version(clone: &Object, maps: &[&Object]) -> String {
    let template = &clone["spec"]["template"];
    let written = template.to_string();
    let named = Vec::from_iter(maps.iter().filter(|map| written.contains(&format!("\"{}\"", map.name()))));
    assert!(named.iter().all(|map| map["immutable"] == true), "it reads an original: {written}");
    let values = Vec::from_iter(named.iter().map(|map| text(&map["data"]["V"])));
    format!("{}: {}", text(&template["spec"]["containers"][0]["image"]), values.join(" "))
}

fn primary(world: &World) -> String {
    let maps = world.cluster.all(Kind::ConfigMap);
    version(&world.get(Kind::Deployment, "shop-primary"), &Vec::from_iter(maps.iter().map(|map| &**map)))
}

#[test]
fn an_abort_during_the_promotion_restores_config_maps_however_they_are_referred_to() {
    let (old, new) = ("shop:1: old old old old old old", "shop:2: new new new new new new");
    let mut world = World::new();
    NAMES.iter().for_each(|name| world.cluster.create(Kind::ConfigMap, name, json!({"data": {"V": "old"}})));
    world.cluster.edit(Kind::Deployment, "shop", refer_in_every_way);
    let mut world = world.adopted();
    // The release stays open for as long as the canary drains.
    world.spec = tidegate_api::testing::spec(json!({
        "trafficRouting": {"canaryStrategy": {"steps": [{"weight": 50}, {"weight": 60, "approval": true}]}},
        "trafficAnalysis": {"checkIntervalSeconds": 2},
        "drainSeconds": 30,
    }));

    NAMES.iter().for_each(|name| world.cluster.edit(Kind::ConfigMap, name, |live| live.set(&["data", "V"], "new")));
    world.set_image("shop", "shop:2");
    world.run_for(90);
    assert_eq!((world.hold(), &*primary(&world)), ("Approval", old));
    world.command(Verb::Promote);
    for _ in 0..90 {
        if primary(&world) == old {
            world.run_for(1);
        }
    }
    assert_eq!((world.status.phase, &*primary(&world)), (Phase::Progressing, new));
    world.command(Verb::Abort);
    world.run_for(90);
    assert_eq!((world.status.phase, &*primary(&world)), (Phase::RolledBack, old));
    assert_eq!((&*world.serving(), world.fewest["shop"]), ("3 × shop:1 a", 3));

    // No image ever ran with the other's configuration.
    let written = |kind: Kind| {
        world.writes.iter().filter(move |write| write.kind == kind).filter_map(|write| match &write.action {
            Action::Create(object) | Action::Update { after: object, .. } => Some(object),
            _ => None,
        })
    };
    let mut maps = Vec::from_iter(written(Kind::ConfigMap));
    maps.sort_by_key(|map| map.name());
    maps.dedup_by_key(|map| map.name().to_owned());
    let clones = written(Kind::Deployment).filter(|one| one.name() != "shop");
    assert_eq!(BTreeSet::from_iter(clones.map(|clone| version(clone, &maps))), [old, new].map(String::from).into());
}
