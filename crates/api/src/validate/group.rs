//! Checks a RolloutGroup: its own spec, and whether its Rollouts fit together.

use std::collections::BTreeSet;

use super::{Finding, Findings, Severity, wave_clusters};
use crate::kinds::{ClusterSelector, Destination, Message, RolloutGroupSpec, RolloutPolicy, Wave, some_of};

/// What a group needs to know of one Rollout's spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub destination: Option<Destination>,
    pub waves: Vec<Wave>,
    /// The Rollouts of its own namespace that it requires.
    pub requires: Vec<String>,
}

impl Placement {
    pub fn new(namespace: &str, destination: Option<Destination>, policy: &RolloutPolicy) -> Placement {
        let beside = policy.requires.iter().filter(|one| one.namespace_or(namespace) == namespace);
        Placement {
            destination,
            waves: policy.waves.clone(),
            requires: beside.map(|one| one.rollout.clone()).collect(),
        }
    }

    fn fleet(&self) -> &str {
        self.destination.as_ref().map_or("", |destination| &destination.fleet)
    }

    fn selector(&self) -> Option<&ClusterSelector> {
        self.destination.as_ref()?.cluster_selector.as_ref()
    }

    fn wave_names(&self) -> String {
        let names = some_of(wave_clusters(&self.waves).into_iter().map(|(name, ..)| name));
        if names.is_empty() { "none".into() } else { names }
    }
}

/// The mistakes that the spec shows by itself.
pub fn group(spec: &RolloutGroupSpec) -> Vec<Finding> {
    let (mut found, mut names) = (Findings::default(), BTreeSet::new());
    for (index, entry) in spec.rollouts.iter().enumerate() {
        let (at, name) = (format!("spec.rollouts[{index}]"), &entry.name);
        if !names.insert(name) {
            let message = Message::new(format!("lists {name} a second time"), "remove one");
            found.add(Severity::Invalid, format!("{at}.name"), message);
        }
        for other in entry.after.iter().filter(|other| spec.entry(other).is_none()) {
            let problem = format!("names {other:?}, which is not in spec.rollouts");
            found.add(Severity::Invalid, format!("{at}.after"), Message::new(problem, "add it, or correct the name"));
        }
        let dependencies = spec.dependencies(name);
        let cycle = Vec::from_iter(dependencies.into_iter().filter(|one| spec.dependencies(one).contains(&**name)));
        if cycle.first() == Some(&&**name) {
            let message = Message::new(format!("makes a cycle of {}", some_of(cycle)), "remove one of the entries");
            found.add(Severity::Invalid, format!("{at}.after"), message);
        }
    }
    for (index, receiver) in spec.notifications.iter().enumerate() {
        if receiver.kind.sets_commit_status() {
            let problem = format!("is {}, but each Rollout has a commit of its own", receiver.kind.name());
            let message = Message::new(problem, "move the receiver to the Rollouts or their Fleet");
            found.add(Severity::Invalid, format!("spec.notifications[{index}].type"), message);
        }
    }
    super::waves(&mut found, "spec", &spec.waves);
    found.0
}

/// Checks that each cluster would be in the same wave for all the Rollouts that `find` knows, and that none of them
/// would wait for the success of another.
pub fn group_placements<'a>(spec: &RolloutGroupSpec, find: impl Fn(&str) -> Option<&'a Placement>) -> Vec<Finding> {
    let mut found = Findings::default();
    let entries = spec.rollouts.iter().enumerate();
    let mut known = entries.filter_map(|(index, entry)| Some((index, &entry.name, find(&entry.name)?)));
    for (index, name, own) in known.clone() {
        for other in own.requires.iter().filter(|other| spec.entry(other).is_some()) {
            let problem =
                format!("is {name}, which requires {other}, but the Rollouts of a group succeed only together");
            let message = Message::new(problem, "remove that from its `requires`, and use `after` in the group");
            found.add(Severity::Invalid, format!("spec.rollouts[{index}].name"), message);
        }
    }
    let Some((_, first_name, first)) = known.next() else { return Vec::new() };
    let waves = if spec.waves.is_empty() { &first.waves } else { &spec.waves };
    for (index, name, own) in known {
        let message = if own.fleet() != first.fleet() {
            Message::new(format!("is {name}, whose Fleet differs from that of {first_name}"), "use one Fleet")
        } else if spec.waves.is_empty() && wave_clusters(&own.waves) != wave_clusters(&first.waves) {
            let (own, first) = (own.wave_names(), first.wave_names());
            Message::new(
                format!("is {name}, whose waves ({own}) differ from those of {first_name} ({first})"),
                "give them the same names, selectors and percentages, or set the group's spec.waves",
            )
        } else if waves.iter().any(|wave| wave.percent.is_some()) && own.selector() != first.selector() {
            Message::new(
                format!(
                    "is {name}, which selects other clusters than {first_name}, so `percent` divides them differently"
                ),
                "choose the waves by labels",
            )
        } else {
            continue;
        };
        found.add(Severity::Invalid, format!("spec.rollouts[{index}].name"), message);
    }
    found.0
}

/// The finding for the Rollout at `index`, which the group `other` has.
pub fn in_other_group(index: usize, rollout: &str, other: &str) -> Finding {
    let message = Message::new(format!("is {rollout}, which is in the group {other}"), "remove it from one of the two");
    Finding { severity: Severity::Invalid, field: format!("spec.rollouts[{index}].name"), message }
}
