//! Following the edits that a user makes to a split route in place, as with `kubectl edit` or `kubectl patch`. Unlike an
//! apply, they leave the canary's destinations where they are.

use serde_json::Value;

use super::staging::Destinations;
use crate::{
    object::json::{items, set},
    site::Role,
};

/// The position of a canary destination that no longer follows the Service's. A list with nothing but the canary is not
/// one that tidegate writes, so it is the user's choice.
pub fn unpaired_canary(syntax: &impl Destinations, list: &[Value]) -> Option<usize> {
    let (canary, starts) = (Role::Canary.service(syntax.service()), syntax.starts(list));
    let is_canary = |at: usize| syntax.names(&list[at], &canary);
    let is_unpaired = |&at: &usize| is_canary(at) && starts.iter().all(|start| start + 1 != at);
    (0..list.len()).find(is_unpaired).filter(|_| !(0..list.len()).all(is_canary))
}

/// Removes each such destination. Its weight goes back to the Service if the list still has that, and else to the
/// destination that took the Service's place. `restore` is called with the one that gets it.
pub fn remove_unpaired(syntax: &impl Destinations, list: &mut Vec<Value>, restore: impl Fn(&mut Value)) {
    while let Some(at) = unpaired_canary(syntax, list) {
        let canary = list.remove(at);
        let heir = list.iter().position(|one| syntax.names(one, syntax.service())).unwrap_or(at.saturating_sub(1));
        let total = syntax.weight_of(&list[heir]) + syntax.weight_of(&canary);
        set(&mut list[heir], &["weight"], total.into());
        restore(&mut list[heir]);
    }
}

/// Gives the canary of each pair the port, subset, headers and filters that the Service's destination has now.
pub fn copy_to_canaries(syntax: &impl Destinations, list: &mut [Value]) {
    let canary = Role::Canary.service(syntax.service());
    for at in syntax.starts(list) {
        list[at + 1] = syntax.moved(&list[at], &canary, syntax.weight_of(&list[at + 1]));
    }
}

/// The weight of a destination that is alone means nothing, so it is written as in the user's `originals` again.
pub fn restore_lone_weight(list: &mut [Value], originals: &[Value]) {
    if let ([lone], Some([original])) = (list, originals.iter().map(items).find(|original| original.len() == 1)) {
        set(lone, &["weight"], original["weight"].clone());
    }
}
