//! What one `undo` leaves for the next.

use super::*;

#[test]
fn an_undone_release_is_no_target_and_a_second_undo_goes_back_past_several() {
    let to = |release| Command { to: Some(release), ..Command::default() };
    let mut world = World::adopted(json!({}));
    for revision in ["v2", "v3", "v4"] {
        world.apply(revision).until(&format!("{revision}+0 {revision}+0 Succeeded"));
    }
    assert_eq!(world.give(Verb::Undo).after(LONG), "v3+0 v3+0 RolledBack Undone");
    assert_eq!(Vec::from_iter((0..=4).filter(|&release| world.status.undo_target(Some(release)).is_ok())), [0, 1]);
    expect_words(&world.refusal(Verb::Undo, to(3)), &["release 3", "history"]);
    assert_eq!(world.give_with(Verb::Undo, to(0)).after(LONG), "v1+0 v1+0 RolledBack Undone");
    assert_eq!(world.status.release_number(), 5);
}
