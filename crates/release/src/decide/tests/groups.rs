//! Releases of a group, through the group's decision and each Rollout's.

use super::*;
use crate::{
    Group,
    group::{self, GroupObservation},
    notify::{Origin, group_notices, notices},
};
use tidegate_api::{GroupStatus, validate::Placement};

const ARRIVAL: i64 = 60;

/// `web` comes after `api`, and `cart` is beside both.
#[derive(Clone)]
struct Shop {
    spec: Value,
    status: GroupStatus,
    rollouts: BTreeMap<&'static str, World>,
    /// The events that receivers were notified of, by the group or by a Rollout.
    notified: Vec<String>,
    /// Whether every version of `web` needs the version of `api` that has the same number.
    checks_order: bool,
    /// Whether the RolloutGroup is being deleted.
    deleting: bool,
}

impl Shop {
    fn new(policy: Value) -> Shop {
        let rollouts = json!([{"name": "api"}, {"name": "web", "after": ["api"]}, {"name": "cart"}]);
        let mut shop = Shop {
            spec: json!({"rollouts": rollouts, "arrivalSeconds": ARRIVAL}),
            status: GroupStatus::default(),
            rollouts: ["api", "web", "cart"].map(|name| (name, World::adopted(policy.clone()))).into(),
            notified: Vec::new(),
            checks_order: true,
            deleting: false,
        };
        shop.run(2);
        shop
    }

    fn in_two_waves() -> Shop {
        Shop::new(two_waves(json!({}), json!({})))
    }

    /// Both are promoted in `a`, and `web` has its canary in `b`.
    fn nearly_done() -> Shop {
        let mut shop = Shop::in_two_waves();
        shop.apply(&["api", "web"], "v2").until("web", "v2+0 v1+10");
        shop
    }

    fn of(&mut self, name: &str) -> &mut World {
        self.rollouts.get_mut(name).unwrap()
    }

    fn apply(&mut self, names: &[&str], revision: &str) -> &mut Shop {
        names.iter().for_each(|name| _ = self.of(name).apply(revision));
        self
    }

    fn give(&mut self, name: &str, verb: Verb) -> &mut Shop {
        self.give_with(name, verb, Command::default())
    }

    #[track_caller]
    fn give_with(&mut self, name: &str, verb: Verb, command: Command) -> &mut Shop {
        self.of(name).store(verb, command);
        let answer = self.run(1).of(name).status.commands.last().unwrap();
        assert!(answer.accepted, "{answer:?}");
        self
    }

    fn run(&mut self, seconds: i64) -> &mut Shop {
        let origin = Origin { namespace: "web".into(), name: "shop".into(), fleet: None };
        for _ in 0..seconds {
            let mut members = BTreeMap::new();
            for (&name, world) in &mut self.rollouts {
                world.seen.group = Group::of("shop", &self.status, name, name);
                let before = world.status.clone();
                let own = notices(&origin, &before, &world.run(1).status.clone(), &[], world.now);
                self.notified.extend(own.iter().map(|notice| format!("{name}:{:?}", notice.milestone)));
                let waves = serde_json::from_value(world.policy["waves"].clone()).unwrap_or_default();
                let (status, placement) = (world.status.clone(), Placement { waves, ..Placement::default() });
                members.insert(
                    name.to_owned(),
                    group::Member { uid: name.into(), status, placement, is_suspended: false }.into(),
                );
            }
            let observation = GroupObservation {
                namespace: "web".into(),
                name: "shop".into(),
                generation: 1,
                deleting: self.deleting,
                spec: Ok(serde_json::from_value(self.spec.clone()).unwrap()),
                members,
                rivals: BTreeMap::new(),
                leading_since: Timestamp::UNIX_EPOCH,
            };
            let now = self.rollouts["api"].now;
            let status = group::decide(&self.status, &observation, now).status;
            let sent = group_notices(&origin, &self.status, &status, &[], now);
            self.notified.extend(sent.iter().map(|notice| format!("{:?}", notice.milestone)));
            self.status = status;
            self.check_order();
        }
        self
    }

    fn check_order(&self) {
        let Some((api, web)) = self.rollouts.get("api").zip(self.rollouts.get("web")) else { return };
        for (name, own) in web.members.iter().filter(|_| self.checks_order) {
            let canary = own.record.canary.iter().filter(|_| !own.record.share.is_none());
            let is_new = |revision: &String| !revision.starts_with("v1");
            // A primary that is still replacing its pods runs its last revision too.
            let leaving = own.primaries.iter().rev().nth(1).filter(|_| own.is_rolling);
            let needs_api = own.record.primary.iter().chain(canary).chain(leaving).any(is_new);
            let has_api = api.members[name].record.primary.as_ref().is_some_and(is_new);
            assert!(has_api || !needs_api, "the new web serves beside the old api in {name}: {}", self.summary());
        }
    }

    #[track_caller]
    fn until(&mut self, name: &str, expected: &str) -> &mut Shop {
        let has_come = (0..LONG).any(|_| self.run(1).of(name).summary().starts_with(expected));
        assert!(has_come, "{expected} never came for {name}: {}, {}", self.summary(), self.status.message);
        self
    }

    /// The primaries of `api` and of `web`, and the group's phase.
    fn summary(&self) -> String {
        let primaries = |name: &str| {
            let members = self.rollouts.get(name).into_iter().flat_map(|world| world.members.values());
            Vec::from_iter(members.map(|member| member.record.primary.clone().unwrap_or_default())).join(" ")
        };
        format!("api {}, web {}: {:?}", primaries("api"), primaries("web"), self.status.phase)
    }

    #[track_caller]
    fn expect(&mut self, expected: &str) -> &mut Shop {
        assert_eq!(self.run(LONG).summary(), expected, "{}", self.status.message);
        self
    }

    #[track_caller]
    fn expect_message(&mut self, words: &[&str]) -> &mut Shop {
        expect_words(&self.status.message, words);
        self
    }
}

const SUCCEEDED: &str = "api v2 v2, web v2 v2: Succeeded";
const ROLLED_BACK: &str = "api v1 v1, web v1 v1: RolledBack";

#[test]
fn each_wave_ends_for_all_before_the_next_begins_and_none_succeeds_before_the_group() {
    let mut shop = Shop::in_two_waves();
    shop.apply(&["api", "web", "cart"], "v2").until("api", "v1+10 v1+0");
    assert_eq!(shop.of("cart").summary(), "v1+10 v1+0 Progressing");
    assert_eq!(shop.of("web").expect_message(&["api to be promoted in wave pilot"]).weights("a"), "0");
    shop.until("web", "v1+50 v1+0").of("api").expect_message(&["web to finish wave pilot"]);
    assert_eq!(shop.until("web", "v2+0 v1+50").of("api").summary(), "v2+0 v2+0 Progressing WaitingForGroup");
    assert_eq!(shop.expect(SUCCEEDED).notified, ["Started", "Promoted"]);
    assert!(shop.rollouts.values().all(|world| world.status.phase == Phase::Succeeded));
}

#[test]
fn a_rollout_that_may_still_change_is_waited_for_and_then_left_alone() {
    let mut shop = Shop::in_two_waves();
    shop.apply(&["web"], "v2").run(ARRIVAL - 10).expect_message(&["for a new change of api"]);
    shop.apply(&["api"], "v2").expect(SUCCEEDED);
    assert_eq!((shop.status.release_number(), shop.of("cart").status.release_number()), (1, 0));

    shop.apply(&["web"], "v3").run(10).give("web", Verb::Promote).run(5);
    assert_eq!(shop.of("web").summary(), "v2+10 v2+0 Progressing");
    shop.expect("api v2 v2, web v3 v3: Succeeded");
}

#[test]
fn any_failure_takes_every_rollout_back_with_one_notification() {
    let cases: [fn(&mut Shop); 6] = [
        |shop| shop.of("web").value = 9.0,
        |shop| _ = shop.of("api").fire_alert(),
        |shop| _ = shop.give("api", Verb::Abort),
        |shop| _ = shop.give("web", Verb::Abort),
        |shop| _ = shop.apply(&["api"], "v1"),
        |shop| shop.of("api").member("a").is_unhealthy = true,
    ];
    for (index, fail) in cases.into_iter().enumerate() {
        let mut shop = Shop::nearly_done();
        shop.of("web").edit(json!({"suspend": true}));
        fail(&mut shop);
        assert_eq!(shop.run(LONG).expect(ROLLED_BACK).notified, ["Started", "RolledBack"], "case {index}");
    }
}

#[test]
fn a_primary_goes_back_only_in_clusters_where_its_dependents_have() {
    let mut shop = Shop::nearly_done();
    shop.of("web").member("a").unreachable = true;
    shop.give("api", Verb::Abort).expect("api v2 v1, web v2 v1: RollingBack").expect_message(&["a does not answer"]);
    shop.of("api").expect_message(&["come after this one go back first"]);
    shop.of("web").member("a").unreachable = false;
    shop.expect(ROLLED_BACK);
}

#[test]
fn a_fix_brings_back_the_rollouts_that_were_not_to_blame_unless_a_person_stopped_them() {
    let mut shop = Shop::nearly_done();
    let mut aborted = shop.clone();
    shop.of("web").value = 9.0;
    shop.expect(ROLLED_BACK).expect_message(&["until web changes"]).of("web").value = 0.0;
    shop.apply(&["web"], "v3").expect("api v2 v2, web v3 v3: Succeeded");

    aborted.give("web", Verb::Abort).expect(ROLLED_BACK).apply(&["web"], "v3");
    aborted
        .expect("api v1 v1, web v1 v1: Paused")
        .expect_message(&["after api, whose change is rejected in a", "retry group/shop"]);
    aborted.give("api", Verb::Retry).expect("api v2 v2, web v3 v3: Succeeded");
}

#[test]
fn a_superseded_dependency_keeps_what_it_has_promoted_until_the_group_ends() {
    let mut shop = Shop::nearly_done();
    shop.apply(&["api"], "v3").until("api", "v3+50");
    assert_eq!(shop.status.history[0].state, State::Superseded);
    shop.clone().expect("api v3 v3, web v2 v2: Succeeded");
    shop.clone().apply(&["api"], "v4").expect("api v4 v4, web v2 v2: Succeeded");
    shop.give("api", Verb::Abort).expect(ROLLED_BACK);
}

#[test]
fn a_change_that_arrives_as_the_group_succeeds_is_rolled_back_only_to_that_success() {
    for delay in 0..6 {
        let mut shop = Shop::nearly_done();
        shop.until("web", "v2+0 v1+50").run(7 + delay).apply(&["api"], "v3").of("api").value = 9.0;
        let summary = shop.run(LONG).summary();
        assert!([ROLLED_BACK, "api v2 v2, web v2 v2: RolledBack"].contains(&&*summary), "{summary}");
    }
}

#[test]
fn a_rollout_that_is_deleted_takes_the_group_back_first() {
    let mut shop = Shop::nearly_done();
    shop.of("api").seen.deleting = true;
    assert!(shop.expect(ROLLED_BACK).of("api").status.clusters.is_empty());

    let mut shop = Shop::nearly_done();
    shop.rollouts.remove("web");
    shop.expect("api v1 v1, web : RolledBack").expect_message(&["web was deleted", "no such Rollout"]);
}

#[test]
fn the_order_holds_when_a_superseding_promotion_is_cut_short_by_a_deletion_while_its_cluster_is_lost() {
    let mut shop = Shop::new(two_waves(json!({}), json!({"approval": true})));
    shop.apply(&["api", "web"], "v2").expect("api v2 v1, web v2 v1: Paused");
    shop.expect_message(&["wave rest needs approval"]).deleting = true;
    shop.run(2).expect_message(&["the group is deleted when this release has ended"]);

    shop.apply(&["api"], "v3").until("api", "v2+50").of("api").member("a").is_rolling = true;
    shop.until("api", "v3+50").run(2).expect_message(&["api is being promoted in wave pilot"]);
    shop.rollouts.values_mut().for_each(|world| world.member("a").unreachable = true);
    shop.of("api").seen.deleting = true;
    shop.expect("api v3 v1, web v2 v1: RollingBack");
    shop.expect_message(&["rolling back web in a (a does not answer", "api: the Rollout is being deleted"]);
    assert_eq!(shop.status.history[0].state, State::Superseded);

    shop.rollouts.values_mut().for_each(|world| world.member("a").unreachable = false);
    shop.of("api").member("a").is_rolling = false;
    assert!(shop.expect(ROLLED_BACK).of("api").status.clusters.is_empty());
}

#[test]
fn a_dependent_stays_out_of_a_cluster_that_its_dependency_has_skipped() {
    let mut shop = Shop::new(json!({"arrivalSeconds": 10}));
    shop.apply(&["web"], "v2").of("api").member("a").template = "v2".into();
    shop.expect("api v2 v1, web v2 v1: Paused").expect_message(&["after api, whose change has not reached b"]);
    assert_eq!(shop.notified, ["Started", "WaitingForApproval"]);
    shop.apply(&["api"], "v2").expect(SUCCEEDED);
}

#[test]
fn an_undo_or_a_late_alert_takes_back_the_whole_release_and_what_was_built_on_it() {
    let cases: [fn(&mut Shop); 2] = [|shop| _ = shop.give("api", Verb::Undo), |shop| _ = shop.of("api").fire_alert()];
    for take_back in cases {
        let mut shop = Shop::new(json!({"watchSeconds": FOREVER}));
        shop.apply(&["api", "web"], "v2").expect(SUCCEEDED);
        shop.apply(&["cart"], "v2").run(LONG).apply(&["web"], "v3").run(LONG);
        take_back(&mut shop);
        assert_eq!(shop.expect(ROLLED_BACK).status.release.as_ref().unwrap().undoes, [1, 3]);
        assert_eq!(shop.of("cart").summary(), "v2+0 v2+0 Succeeded");
    }
}

#[test]
fn one_approval_lets_every_rollout_into_a_wave_but_not_a_later_change() {
    let mut shop = Shop::new(two_waves(json!({"approval": true}), json!({"approval": true})));
    shop.apply(&["api", "web", "cart"], "v2").expect("api v1 v1, web v1 v1: Paused");
    shop.give("cart", Verb::Promote).expect("api v2 v1, web v2 v1: Paused");
    assert_eq!(shop.notified, ["Started", "WaitingForApproval", "WaitingForApproval"]);
    shop.apply(&["web"], "v3")
        .expect("api v2 v1, web v2 v1: Paused")
        .expect_message(&["web: wave pilot needs approval"]);
}

#[test]
fn promote_full_skips_the_analysis_and_keeps_the_order() {
    let mut shop = Shop::in_two_waves();
    shop.apply(&["api", "web", "cart"], "v2").run(5);
    ["web", "api", "cart"].into_iter().for_each(|name| _ = shop.give_with(name, Verb::Promote, full()));
    assert_eq!(shop.run(30).summary(), SUCCEEDED);
}

#[test]
fn a_forward_only_dependency_stays_while_its_dependent_goes_back() {
    let mut shop = Shop::in_two_waves();
    shop.of("web").member("b").value = Some(9.0);
    shop.apply(&["api"], "v2!1").apply(&["web"], "v2");
    shop.expect("api v2!1 v2!1, web v1 v1: RolledBack").expect_message(&["except for the promoted primaries of api"]);
    shop.of("api").expect_message(&["has ended, and every primary keeps it"]);
}

#[test]
fn a_forward_only_dependent_pauses_the_group_and_keeps_what_it_needs_until_a_forced_undo() {
    let mut shop = Shop::in_two_waves();
    shop.of("web").member("b").value = Some(9.0);
    shop.of("cart").edit(two_waves(json!({}), json!({"bakeSeconds": FOREVER})));
    shop.apply(&["api", "cart"], "v2").apply(&["web"], "v2!1").expect("api v2 v2, web v2!1 v1: Paused");
    assert_eq!(shop.of("cart").summary(), "v2+0 v1+0 Progressing WaitingForGroup");

    shop.give("web", Verb::Abort).expect("api v2 v2, web v2!1 v1: RolledBack");
    assert_eq!(shop.of("cart").summary(), "v1+0 v1+0 RolledBack GroupRolledBack");
    shop.give_with("api", Verb::Undo, Command { force: true, ..Command::default() }).expect(ROLLED_BACK);
}

#[test]
fn a_fix_can_be_let_past_a_rollback_that_is_stuck() {
    let mut shop = Shop::nearly_done();
    shop.of("web").member("a").is_rolling = true;
    shop.of("web").value = 9.0;
    shop.expect("api v2 v1, web v1 v1: RollingBack").of("web").value = 0.0;
    shop.apply(&["web"], "v3").until("web", "v1+0 v1+0 Progressing WaitingForRollback").give("web", Verb::Promote);
    shop.run(10).of("web").member("a").is_rolling = false;
    shop.expect("api v2 v2, web v3 v3: Succeeded");
}

#[test]
fn a_refused_or_early_edit_leaves_the_release_as_it_is() {
    let cases = [
        (json!([{"name": "api", "after": ["web"]}, {"name": "web", "after": ["api"]}]), "cycle of api, web"),
        (json!([{"name": "api"}, {"name": "wbe"}]), "is wbe, but there is no such Rollout"),
        (json!([{"name": "web", "after": ["apo"]}]), "\"apo\", which is not in spec.rollouts"),
        (json!([{"name": "api"}]), "takes effect when release 1 has ended"),
    ];
    for (rollouts, words) in cases {
        let mut shop = Shop::nearly_done();
        shop.spec["rollouts"] = rollouts;
        shop.run(2).expect_message(&[words]).of("web").value = 9.0;
        shop.expect(ROLLED_BACK);
    }
}

#[test]
fn waves_that_disagree_hold_the_next_release() {
    let mut shop = Shop::in_two_waves();
    shop.of("web").edit(json!({"waves": []}));
    shop.apply(&["api", "web"], "v2").expect("api v1 v1, web v1 v1: Progressing");
    shop.expect_message(&["is web, whose waves (none) differ from those of api (pilot, rest)"]);
    shop.of("web").edit(two_waves(json!({}), json!({})));
    shop.expect(SUCCEEDED);
}

#[test]
fn a_group_waits_for_a_release_that_began_without_it() {
    let mut shop = Shop::in_two_waves();
    let spec = std::mem::replace(&mut shop.spec, json!({"rollouts": [{"name": "cart"}]}));
    shop.checks_order = false;
    shop.run(2).apply(&["web"], "v2").until("web", "v1+10").spec = spec;
    shop.run(2).expect_message(&["the release that web began outside the group"]);
    assert!(shop.expect("api v1 v1, web v2 v2: Ready").of("web").status.group.is_some());
}

#[test]
fn a_paused_group_says_how_to_resume_all_its_rollouts() {
    let mut shop = Shop::nearly_done();
    shop.give("api", Verb::Pause).give("web", Verb::Pause).run(2).expect_message(&["resume group/shop"]);
}
