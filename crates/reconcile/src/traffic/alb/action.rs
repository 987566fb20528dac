//! Reads and edits a forward action, which is the JSON in an annotation `alb.ingress.kubernetes.io/actions.NAME`.

use std::fmt;

use serde_json::{Value, json};

use tidegate_api::{
    Weight,
    object::json::{items, set, text},
};

const MAX_WEIGHT: u64 = 999;

const GROUPS: [&str; 2] = ["forwardConfig", "targetGroups"];
const STICKINESS: [&str; 2] = ["forwardConfig", "targetGroupStickinessConfig"];

/// The controller reads keys in any case, and Argo Rollouts capitalises them.
const KEYS: [&str; 8] =
    ["type", GROUPS[0], GROUPS[1], STICKINESS[1], "enabled", "serviceName", "servicePort", "weight"];

#[derive(Clone, Debug, PartialEq)]
pub struct Action(Value);

/// The names of the user's Service and of the canary's copy.
pub struct Services<'a> {
    pub stable: &'a str,
    pub canary: String,
}

fn with_known_keys(value: Value) -> Value {
    let known = |key: String| KEYS.iter().find(|one| one.eq_ignore_ascii_case(&key)).map_or(key, |one| (*one).into());
    match value {
        Value::Object(all) => all.into_iter().map(|(key, inner)| (known(key), with_known_keys(inner))).collect(),
        Value::Array(all) => all.into_iter().map(with_known_keys).collect(),
        other => other,
    }
}

fn is_for(group: &Value, service: &str) -> bool {
    group["serviceName"] == service
}

/// An action with one target group may leave its weight out.
fn weight_of(group: &Value) -> u64 {
    group["weight"].as_u64().unwrap_or(1).min(MAX_WEIGHT)
}

/// Whichever of the two is set in the `port` of a backend.
pub fn name_or_number(port: &Value) -> &Value {
    if text(&port["name"]).is_empty() { &port["number"] } else { &port["name"] }
}

/// A port's name or number. The controller reads `"80"` as a number.
pub fn port_text(port: &Value) -> String {
    port.as_u64().map_or_else(|| text(port).into(), |number| number.to_string())
}

fn common_divisor(weights: impl Iterator<Item = u64>) -> u64 {
    fn of_two(one: u64, other: u64) -> u64 {
        if other == 0 { one } else { of_two(other, one % other) }
    }
    weights.fold(0, of_two).max(1)
}

/// Brings weights within ALB's limit. Their ratios stay exact if they can, and no weight is rounded to 0.
fn fit(weights: &mut [u64]) {
    let largest = weights.iter().copied().max().unwrap_or(0);
    if largest <= MAX_WEIGHT {
        return;
    }
    let divisor = common_divisor(weights.iter().copied());
    for weight in weights.iter_mut().filter(|weight| **weight > 0) {
        let is_exact = largest / divisor <= MAX_WEIGHT;
        *weight = if is_exact { *weight / divisor } else { (*weight * MAX_WEIGHT / largest).max(1) };
    }
}

impl Action {
    /// Returns `None` for any other type of action, and for one that the controller can't read.
    pub fn parse(written: &str) -> Option<Action> {
        let action = Action(with_known_keys(serde_json::from_str(written).ok()?));
        (action.0["type"] == "forward" && action.groups().iter().all(Value::is_object)).then_some(action)
    }

    /// The action that a plain backend stands for. `port` is that backend's. Its target group is named after the port
    /// as it is written, so a name must stay a name, or the controller would replace the group that serves.
    pub fn of_backend(service: &str, port: &Value) -> Action {
        let groups = json!([{"serviceName": service, "servicePort": name_or_number(port), "weight": 1}]);
        Action(json!({"type": "forward", "forwardConfig": {"targetGroups": groups}}))
    }

    fn groups(&self) -> &[Value] {
        items(&self.0[GROUPS[0]][GROUPS[1]])
    }

    pub fn group_count(&self) -> usize {
        self.groups().len()
    }

    pub fn names(&self, service: &str) -> bool {
        self.groups().iter().any(|group| is_for(group, service))
    }

    pub fn ports(&self, service: &str) -> Vec<String> {
        let own = self.groups().iter().filter(|group| is_for(group, service));
        own.map(|group| port_text(&group["servicePort"])).collect()
    }

    pub fn weight_of(&self, service: &str) -> u64 {
        self.groups().iter().filter(|group| is_for(group, service)).map(weight_of).sum()
    }

    /// The canary's part of the traffic that goes to either Service.
    pub fn canary_weight(&self, services: &Services) -> Weight {
        let canary = self.weight_of(&services.canary);
        Weight::ratio(canary, canary + self.weight_of(services.stable))
    }

    /// Whether a cookie keeps each client on its target group, which it does even at weight 0.
    pub fn is_sticky(&self) -> bool {
        self.0[STICKINESS[0]][STICKINESS[1]]["enabled"] == true
    }

    pub fn make_sticky(&mut self, seconds: u32) {
        set(&mut self.0, &STICKINESS, json!({"enabled": true, "durationSeconds": seconds}));
    }

    pub fn remove(&mut self, service: &str) {
        let others: Value = self.groups().iter().filter(|group| !is_for(group, service)).cloned().collect();
        set(&mut self.0, &GROUPS, others);
    }

    /// Gives the canary `weight` of the Service's traffic. Other target groups keep their shares.
    pub fn split(&mut self, services: &Services, weight: Weight) {
        self.remove(&services.canary);
        let (part, whole) = weight.fraction();
        let divisor = common_divisor(self.groups().iter().map(weight_of));
        let (mut groups, mut weights) = (Vec::new(), Vec::new());
        for group in self.groups() {
            let own = weight_of(group) / divisor;
            groups.push(group.clone());
            if is_for(group, services.stable) && own > 0 {
                let mut canary = group.clone();
                set(&mut canary, &["serviceName"], json!(services.canary));
                groups.push(canary);
                weights.extend([own * u64::from(whole - part), own * u64::from(part)]);
            } else {
                weights.push(own * u64::from(whole));
            }
        }
        fit(&mut weights);
        for (group, weight) in groups.iter_mut().zip(weights) {
            set(group, &["weight"], weight.into());
        }
        set(&mut self.0, &GROUPS, groups.into());
    }

    /// Moves the canary's weight to the Service, or to the target group that a user has put in its place. If only the
    /// canary is left, the Service is put back.
    pub fn withdraw(&mut self, services: &Services) {
        let mut groups = self.groups().to_vec();
        let Some(canary) = groups.iter().position(|group| is_for(group, &services.canary)) else { return };
        let stable = groups.iter().position(|group| is_for(group, services.stable));
        let before_canary = groups[..canary].iter().rposition(|group| !is_for(group, &services.canary));
        match stable.or(before_canary).or(groups.iter().position(|group| !is_for(group, &services.canary))) {
            Some(recipient) => {
                let mut weights = Vec::from_iter(groups.iter().map(weight_of));
                weights[recipient] += self.weight_of(&services.canary);
                fit(&mut weights);
                for (group, weight) in groups.iter_mut().zip(weights) {
                    let weight = if is_for(group, &services.canary) { 0 } else { weight };
                    set(group, &["weight"], weight.into());
                }
            }
            None => {
                for group in &mut groups {
                    set(group, &["serviceName"], services.stable.into());
                    set(group, &["weight"], 1.into());
                }
            }
        }
        set(&mut self.0, &GROUPS, groups.into());
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each Service with its weight.
    type Groups = &'static [(&'static str, u64)];

    fn services() -> Services<'static> {
        Services { stable: "shop", canary: "shop-canary".into() }
    }

    fn action(groups: Groups) -> Action {
        let group = |(name, weight): &(&str, u64)| json!({"ServiceName": name, "ServicePort": "80", "Weight": weight});
        let groups = Vec::from_iter(groups.iter().map(group));
        Action::parse(&json!({"Type": "forward", "ForwardConfig": {"TargetGroups": groups}}).to_string()).unwrap()
    }

    #[test]
    fn weights_stay_under_1000_and_other_target_groups_keep_their_shares() {
        let cases: [(Groups, f64, &[u64]); 6] = [
            (&[("shop", 100)], 25.0, &[75, 25]),
            (&[("shop", 1)], 0.1, &[999, 1]),
            (&[("preview", 0), ("shop", 100)], 100.0, &[0, 0, 100]),
            (&[("shop", 80), ("legacy", 20)], 10.0, &[360, 40, 100]),
            (&[("shop", 80), ("legacy", 20)], 0.5, &[199, 1, 50]),
            (&[("shop", 998), ("legacy", 1)], 0.1, &[999, 1, 1]),
        ];
        for (groups, percent, expected) in cases {
            let mut action = action(groups);
            action.split(&services(), serde_json::from_value(percent.into()).unwrap());
            assert_eq!(Vec::from_iter(action.groups().iter().map(weight_of)), expected, "{groups:?} at {percent}");
        }
    }

    #[test]
    fn the_canarys_weight_goes_to_whatever_has_the_services_place() {
        let cases: [[Groups; 2]; 3] = [
            [&[("shop-canary", 1), ("shop", 999)], &[("shop-canary", 0), ("shop", 999)]],
            [&[("a", 5), ("cart", 80), ("shop-canary", 20)], &[("a", 5), ("cart", 100), ("shop-canary", 0)]],
            [&[("shop-canary", 0)], &[("shop", 1)]],
        ];
        for [before, after] in cases {
            let mut withdrawn = action(before);
            withdrawn.withdraw(&services());
            assert_eq!(withdrawn, action(after));
        }
    }

    #[test]
    fn only_a_forward_action_is_read() {
        let others = ["", "7", r#"{"type":"redirect"}"#, r#"{"type":"forward","forwardConfig":{"targetGroups":[1]}}"#];
        assert_eq!(others.map(Action::parse), [None, None, None, None]);
    }
}
