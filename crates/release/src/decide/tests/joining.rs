//! When a cluster that joins the fleet is adopted.

use super::*;

#[test]
fn a_cluster_that_joins_in_mid_release_with_the_image_on_trial_is_adopted_only_once_it_has_passed() {
    let mut world = World::releasing(json!({"waves": [{"bakeSeconds": FOREVER}]}));
    world.until("v1+50 v1+50").run(30).members.insert("c", Member { template: "v2".into(), ..Member::default() });
    assert_eq!(world.select("c", Some("c")).after(LONG), "v1+50 v1+50 -+0 Progressing");
    expect_words(world.condition("UnvettedRevision").unwrap(), &["c: ", "runs v2"]);

    assert_eq!(world.give(Verb::Abort).after(LONG), "v1+0 v1+0 -+0 RolledBack Aborted");
    expect_words(world.condition("UnvettedRevision").unwrap(), &["c: ", "runs v2"]);

    assert_eq!(world.give(Verb::Retry).after(LONG), "v1+50 v1+50 -+0 Progressing");
    assert_eq!(world.give(Verb::Promote).after(LONG), "v2+0 v2+0 v2+0 Succeeded");
    assert!(world.condition("Ready").is_some());
    assert_eq!(world.status.clusters.iter().find(|cluster| cluster.name == "c").unwrap().images, ["v2"]);
    assert_eq!((world.status.release_number(), &*world.weights("c")), (2, "0"));
    assert_eq!(world.members["c"].primaries, ["v2"]);
}
