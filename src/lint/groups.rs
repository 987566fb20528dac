//! Checks a RolloutGroup against the Rollouts and the other groups in the files.

use serde::Deserialize;
use serde_json::Value;

use tidegate_api::{
    ApplicationSpec, Message, RolloutGroupSpec, RolloutSpec, expansion,
    object::json::text,
    validate::{self, Finding, Placement, Severity},
};

/// `objects` are the templates, Rollouts, Applications and groups of all the files, in their order. `namespace_of`
/// fills in a namespace that an object leaves out.
pub fn check(
    group: &Value,
    spec: &RolloutGroupSpec,
    objects: &[Value],
    namespace_of: impl Fn(&Value) -> String,
) -> Vec<Finding> {
    let (name, namespace) = (text(&group["metadata"]["name"]), namespace_of(group));
    let beside = || objects.iter().filter(|object| namespace_of(object) == namespace);
    let rollouts = Vec::from_iter(beside().flat_map(rollouts_of));
    let placements =
        Vec::from_iter(rollouts.iter().filter_map(|(name, spec)| Some((name, placement(spec, &namespace, objects)?))));
    let find = |name: &str| placements.iter().find(|(own, _)| *own == name).map(|(_, placement)| placement);
    let mut found = [validate::group(spec), validate::group_placements(spec, find)].concat();

    let earlier =
        beside().filter(|one| one["kind"] == "RolloutGroup").take_while(|one| one["metadata"]["name"] != name);
    let earlier =
        Vec::from_iter(earlier.filter_map(|one| Some((one, RolloutGroupSpec::deserialize(&one["spec"]).ok()?))));
    for (index, entry) in spec.rollouts.iter().enumerate() {
        if let Some((other, _)) = earlier.iter().find(|(_, theirs)| theirs.entry(&entry.name).is_some()) {
            found.push(validate::in_other_group(index, &entry.name, text(&other["metadata"]["name"])));
        } else if rollouts.iter().all(|(name, _)| *name != entry.name) {
            // A group may be linted by itself. Beside some of its Rollouts, one that is missing is a mistake.
            let has_others = rollouts.iter().any(|(name, _)| spec.entry(name).is_some());
            let problem = format!("is {}, but the files have no such Rollout in namespace {namespace}", entry.name);
            found.push(Finding {
                severity: if has_others { Severity::Invalid } else { Severity::Advice },
                field: format!("spec.rollouts[{index}].name"),
                message: Message::new(problem, "correct the name, or lint its file too"),
            });
        }
    }
    found
}

fn rollouts_of(object: &Value) -> Vec<(String, RolloutSpec)> {
    let name = text(&object["metadata"]["name"]);
    match text(&object["kind"]) {
        "Rollout" => Vec::from_iter(RolloutSpec::deserialize(&object["spec"]).map(|spec| (name.into(), spec))),
        "Application" => ApplicationSpec::deserialize(&object["spec"])
            .map(|spec| spec.rollouts(name).map(|(_, name, spec)| (name, spec)).collect())
            .unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// `None` if the Rollout's waves may come from a template that is not among the files.
fn placement(spec: &RolloutSpec, namespace: &str, objects: &[Value]) -> Option<Placement> {
    let expanded = spec.policy().template.as_ref().and_then(|_| {
        let inherited = expansion::inherit(spec.policy(), namespace, &mut expansion::among(objects)).ok()?;
        expansion::apply(spec, &inherited).ok()
    });
    let is_known = expanded.is_some() || spec.policy().template.is_none() || !spec.policy().waves.is_empty();
    is_known.then(|| Placement::new(namespace, spec.destination.clone(), expanded.as_ref().unwrap_or(spec).policy()))
}

#[cfg(test)]
mod tests {
    use super::super::tests::{ROLLOUT, lint};

    fn group(name: &str, spec: &str) -> String {
        format!(
            "apiVersion: tidegate.dev/v1alpha1\nkind: RolloutGroup\nmetadata: {{name: {name}}}\nspec: {spec}\n---\n"
        )
    }

    #[test]
    fn each_mistake_in_a_group_is_reported_by_name() {
        let both = "{rollouts: [{name: api}, {name: web, after: [api]}]}";
        let with = |groups: String, of_web: &str| {
            let web = ROLLOUT.replace("shop", "web").replace("  rolloutPolicy:\n", &format!("{of_web}\n"));
            lint(&format!("{groups}{}---\n{web}", ROLLOUT.replace("shop", "api")))
        };
        let (plain, in_waves) = ("  rolloutPolicy:", "  rolloutPolicy:\n    waves: [{name: pilot, percent: 10}]");
        assert_eq!(with(group("a", both), plain), [""; 0]);
        assert_eq!(with(group("a", &both.replace("{rollouts", "{waves: [{name: one}], rollouts")), in_waves), [""; 0]);
        let cases = [
            (group("a", &both.replace("{name: api}", "{name: api, after: [web]}")), plain, "makes a cycle of api, web"),
            (group("a", &both.replace("[api]", "[apo]")), plain, "names \"apo\", which is not in spec.rollouts"),
            (group("a", &both.replace("web", "wbe")), plain, "is wbe, but the files have no such Rollout"),
            (group("a", both) + &group("b", "{rollouts: [{name: web}]}"), plain, "is web, which is in the group a"),
            (group("a", both), in_waves, "is web, whose waves (pilot) differ from those of api (none)"),
            (group("a", both), "  destination: {fleet: eu}\n  rolloutPolicy:", "is web, whose Fleet differs"),
            (group("a", both), "  rolloutPolicy:\n    requires: [{rollout: api}]", "is web, which requires api"),
        ];
        for (groups, of_web, expected) in cases {
            let found = with(groups, of_web);
            assert!(found.len() == 1 && found[0].contains("error") && found[0].contains(expected), "{found:?}");
        }
        assert!(lint(&group("a", both))[0].contains("warning"));
    }
}
