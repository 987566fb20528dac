//! Converts a canary's steps. Argo Rollouts has a list of actions, and we have one step for each weight, so the pauses
//! and analyses between two weights all go into one step.

use serde_json::{Value, json};

use super::{
    analysis::{Checks, Weights},
    metric::Schedule,
    routing::{CANARY, ROUTER, Routing},
};
use crate::import::source::{Level, Source, tidy};
use tidegate_api::object::json::{fields, items, text};

struct Step {
    /// A number, or a Flux variable.
    weight: Value,
    /// The fields of the pauses at this weight, with their seconds.
    pauses: Vec<(String, u32)>,
    /// The seconds that its analyses take.
    analysing: u32,
    approval: bool,
}

struct Converter<'a> {
    source: &'a mut Source,
    routing: &'a Routing,
    /// The weight that means all traffic.
    total: u32,
    steps: Vec<Step>,
    /// An endless pause has come since the last step began.
    needs_approval: bool,
    matches: Vec<Value>,
    /// The share of requests that is mirrored.
    mirror: Option<Value>,
}

/// The seconds that a step must last for these metrics to have all their measurements. Our first one comes after one
/// interval.
pub fn duration(schedules: &[Schedule]) -> u32 {
    let one = |one: &Schedule| one.interval.unwrap_or(0).saturating_mul(one.count).saturating_add(one.initial_delay);
    schedules.iter().map(one).max().unwrap_or(0)
}

/// Returns `trafficRouting`, and adds the analyses to `checks`.
pub fn convert(source: &mut Source, routing: &Routing, checks: &mut Checks) -> Value {
    let total = source.count(&format!("{ROUTER}.maxTrafficWeight")).unwrap_or(100);
    let matches = routing.matches.clone();
    let mut converter =
        Converter { source, routing, total, steps: vec![], needs_approval: false, matches, mirror: None };
    // The weight that the canary has after each of Argo Rollouts' steps.
    let mut weights = Vec::new();
    let mut analyses = Vec::new();
    for at in converter.source.items(&format!("{CANARY}.steps")) {
        if converter.source.has(&format!("{at}.analysis")) {
            converter.current();
            analyses.push((format!("{at}.analysis"), converter.steps.len() - 1));
        }
        converter.step(&at);
        weights.push(converter.steps.last().map_or(Value::Null, |step| step.weight.clone()));
    }
    let Converter { mut steps, needs_approval, matches, mirror, .. } = converter;

    // The background analysis comes first, so that a step doesn't repeat what it runs anyway.
    let background = format!("{CANARY}.analysis");
    let start = source.count(&format!("{background}.startingStep")).unwrap_or(0) as usize;
    let mut from = weights.get(start).or(weights.last()).filter(|_| start > 0).cloned().unwrap_or_default();
    // A match from NGINX's annotations adds a step at 0, at which there may be no requests to measure.
    if from.is_null() && !routing.matches.is_empty() {
        from = steps.first().map_or(Value::Null, |first| first.weight.clone());
    }
    checks.add(source, &background, &Weights { from, to: Value::Null });
    for (at, index) in analyses {
        let schedules = checks.add(source, &at, &Weights::only(steps[index].weight.clone()));
        steps[index].analysing = steps[index].analysing.saturating_add(duration(&schedules));
    }
    let steps = Vec::from_iter(steps.iter().map(|step| step.to_json(source)));
    tidy(json!({
        "canaryStrategy": {"steps": steps},
        "promotionApproval": needs_approval.then_some(true),
        "match": matches,
        "mirror": mirror.as_ref().map(|_| true),
        "mirrorWeight": mirror,
    }))
}

impl Step {
    fn to_json(&self, source: &mut Source) -> Value {
        let seconds = self.pauses.iter().fold(self.analysing, |sum, (_, seconds)| sum.saturating_add(*seconds));
        let seconds = Some(seconds).filter(|&seconds| seconds > 0);
        let duration = match &self.pauses[..] {
            [(field, _)] if self.analysing == 0 => source.written(field, seconds),
            _ => seconds.into(),
        };
        tidy(json!({"weight": self.weight, "durationSeconds": duration, "approval": self.approval.then_some(true)}))
    }
}

impl Converter<'_> {
    fn begin(&mut self, weight: Value) {
        let approval = std::mem::take(&mut self.needs_approval);
        self.steps.push(Step { weight, pauses: Vec::new(), analysing: 0, approval });
    }

    /// The step that is running. Before the first weight, that is a step at 0.
    fn current(&mut self) -> &mut Step {
        if self.steps.is_empty() {
            self.begin(0.into());
        }
        let last = self.steps.len() - 1;
        &mut self.steps[last]
    }

    fn has_weight(&self) -> bool {
        self.steps.last().is_some_and(|step| step.weight != 0)
    }

    fn step(&mut self, step: &str) {
        let at = |field: &str| format!("{step}.{field}");
        let actions = Vec::from_iter(fields(self.source.peek(step)).map(|(action, _)| action.clone()));
        if !self.source.peek(step).is_object() {
            self.source.take(step);
            self.source.remark(Level::Error, step, "must be a map, such as {setWeight: 10}; correct it");
        }
        for action in actions.iter().map(String::as_str) {
            match action {
                "setWeight" => self.set_weight(&at(action)),
                "pause" => self.pause(&at(action)),
                "analysis" => {}
                "setHeaderRoute" => self.header_route(&at(action)),
                "setMirrorRoute" => self.mirror_route(&at(action)),
                "setCanaryScale" => {
                    // Pods without traffic are there to be tested.
                    self.current();
                    let message = "is not carried over: tidegate sizes the canary for its weight";
                    self.source.omit(Level::Warning, &at(action), message);
                }
                "experiment" if !self.source.has(&at("experiment.analyses")) => {
                    let message = "is not carried over, as tidegate runs only a primary and a canary";
                    self.source.omit(Level::Warning, &at(action), message);
                }
                _ => {
                    let (why, remedy) = match action {
                        "experiment" => {
                            ("has analyses, and tidegate runs no experiments", "add trafficAnalysis.compare")
                        }
                        _ => ("is a step that tidegate lacks, and may be a check", "add a hook or a metric for it"),
                    };
                    self.source.take(&at(action));
                    self.source.lose(&at(action), why, remedy);
                }
            }
        }
    }

    fn set_weight(&mut self, field: &str) {
        let written = self.source.count(field).unwrap_or(0);
        if self.source.has_variable(field) && self.total == 100 {
            let variable = self.source.written(field, written);
            return self.begin(variable);
        }
        let hundredths = (u64::from(written) * 10_000).div_ceil(self.total.into()).min(10_000);
        let percent = hundredths as f64 / 100.0;
        if hundredths * u64::from(self.total) != u64::from(written) * 10_000 {
            self.source.remark(Level::Note, field, format!("is rounded to {percent}%"));
        }
        match self.steps.last().map_or(Some(0.0), |step| step.weight.as_f64()) {
            Some(reached) if percent == reached => {}
            Some(reached) if percent < reached => {
                let message = format!(
                    "lowers the weight, which can only rise, so the steps that follow it stay at {reached}%; check that"
                );
                self.source.remark(Level::Warning, field, message);
            }
            _ => self.begin(if hundredths.is_multiple_of(100) { json!(hundredths / 100) } else { json!(percent) }),
        }
    }

    fn pause(&mut self, at: &str) {
        let field = format!("{at}.duration");
        let written = self.source.peek(&field).clone();
        // A duration without a unit is in seconds.
        let seconds = match text(&written).parse::<u32>() {
            _ if written.is_null() => {
                self.source.take(&field);
                if std::mem::replace(&mut self.needs_approval, true) {
                    let message = "follows another endless pause at this weight, and one approval now ends both";
                    self.source.remark(Level::Warning, at, message);
                }
                return;
            }
            Ok(seconds) => Some(seconds).inspect(|_| _ = self.source.take(&field)),
            Err(_) if written.is_string() => self.source.seconds(&field),
            Err(_) => self.source.count(&field),
        };
        self.current().pauses.push((field, seconds.unwrap_or(0)));
    }

    /// Takes a step that adds a route, and returns it if `match` or `mirror` can stand for it.
    fn route(&mut self, at: &str) -> Option<Value> {
        let route = self.source.take(at);
        let problem = if items(&route["match"]).is_empty() {
            "removes a route, which is not carried over: matching requests go to the canary until promotion, and \
             mirroring ends at the first weight"
        } else if !matches!(self.routing.provider, "istio" | "gatewayapi") {
            "is not carried over with this router"
        } else if self.has_weight() {
            "is not carried over, as it comes after the first weight; to have it from the start, set match or mirror"
        } else {
            self.current();
            return Some(route);
        };
        self.source.remark(Level::Warning, at, problem);
        None
    }

    fn header_route(&mut self, at: &str) {
        let Some(route) = self.route(at) else { return };
        let headers = items(&route["match"]).iter().map(|one| {
            let pattern = Some(&one["headerValue"]).filter(|pattern| pattern.is_object());
            (text(&one["headerName"]).to_lowercase(), pattern.cloned().unwrap_or(json!({})))
        });
        // With Istio any one header is enough, and with Gateway API all are needed.
        match self.routing.provider {
            "istio" => self.matches.extend(headers.map(|(name, pattern)| json!({"headers": {name: pattern}}))),
            _ => self.matches.push(json!({"headers": headers.collect::<Value>()})),
        }
    }

    fn mirror_route(&mut self, at: &str) {
        let Some(route) = self.route(at) else { return };
        let takes_all = |one: &Value| *one == json!({}) || *one == json!({"path": {"prefix": "/"}});
        if items(&route["match"]).iter().any(takes_all) {
            self.mirror = Some(route["percentage"].clone());
        } else {
            let message = "is not carried over, as mirror can't choose requests; if every request is safe to handle \
                           twice, set mirror: true";
            self.source.remark(Level::Warning, at, message);
        }
    }
}
