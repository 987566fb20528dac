//! Copies the Service's DestinationRules to the primary's and canary's Services, so that they have the same policy and
//! subsets.

use serde_json::{Value, json};

use super::{DESTINATION_RULE, resolve};
use crate::context::{CacheResult, ClusterContext, Outcome, Purpose, Role, Write};
use tidegate_api::object::{
    Shared,
    json::{items, text},
};

/// Creates or deletes the rules according to `wanted`, and returns whether that is already done.
pub fn plan(ctx: &ClusterContext, wanted: bool, out: &mut Outcome) -> CacheResult<bool> {
    let ours = ctx.ours(DESTINATION_RULE)?;
    if !wanted {
        out.delete_all(DESTINATION_RULE, &ours);
        return Ok(ours.is_empty());
    }
    let theirs = ctx.reader.mentioning(DESTINATION_RULE, ctx.service())?;
    // A rule for one host overrides every wildcard rule, such as a mesh-wide TLS policy. If a wildcard rule applies to
    // the Service, it must apply to the copies too.
    let host = format!("{}.{}.svc.cluster.local", ctx.service(), ctx.namespace);
    let covers = |rule: &Shared| text(&rule["spec"]["host"]).strip_prefix('*').is_some_and(|end| host.ends_with(end));
    let under_wildcard = ctx.reader.mentioning(DESTINATION_RULE, "\"*")?.iter().any(covers);
    let inherited = merged(ctx, &theirs, ctx.service()).or_else(|| (!under_wildcard).then(|| json!({})));
    let mut done = true;
    for role in Role::BOTH {
        let name = role.service(ctx.service());
        let live = ctx.get(DESTINATION_RULE, &name)?;
        if let Some(live) = live.as_ref().filter(|live| !ctx.owns(live)) {
            out.problem(ctx.name_taken(DESTINATION_RULE, live));
            return Ok(false);
        }
        let Some(spec) = &inherited else {
            out.writes.extend(live.and_then(|live| Write::delete(DESTINATION_RULE, &live)));
            continue;
        };
        let mut rule = ctx.draft(DESTINATION_RULE, &name, live.as_ref());
        rule.set(&["spec"], spec.clone());
        rule.set(&["spec", "host"], name);
        done &= live.is_some();
        out.queue(Write::ensure(DESTINATION_RULE, live.as_ref(), rule, Purpose::CopyServiceRule));
    }
    Ok(done)
}

pub fn is_for(ctx: &ClusterContext, rule: &Shared, service: &str) -> bool {
    resolve(text(&rule["spec"]["host"]), rule.namespace()) == Some((service, ctx.namespace))
}

/// Istio looks for a rule in the caller's namespace, then in the Service's, then in its root namespace.
pub fn is_for_all_callers(ctx: &ClusterContext, rule: &Shared) -> bool {
    let exported = items(&rule["spec"]["exportTo"]).iter().all(|to| to == "*");
    rule["spec"]["workloadSelector"].is_null()
        && (rule.namespace() == ctx.namespace || (rule.namespace() == "istio-system" && exported))
}

/// The user's rules for `service`, merged as Istio does: every subset, and the oldest traffic policy. Rules in the
/// Service's own namespace hide those elsewhere.
fn merged(ctx: &ClusterContext, theirs: &[Shared], service: &str) -> Option<Value> {
    let mut rules: Vec<&Shared> =
        theirs.iter().filter(|rule| is_for(ctx, rule, service) && is_for_all_callers(ctx, rule)).collect();
    if rules.iter().any(|rule| rule.namespace() == ctx.namespace) {
        rules.retain(|rule| rule.namespace() == ctx.namespace);
    }
    rules.sort_by_key(|rule| (text(&rule["metadata"]["creationTimestamp"]), rule.name()));
    let first = |field: &str| rules.iter().map(|rule| &rule["spec"][field]).find(|value| !value.is_null());
    let mut subsets: Vec<&Value> = Vec::new();
    for subset in rules.iter().flat_map(|rule| items(&rule["spec"]["subsets"])) {
        if subsets.iter().all(|known| known["name"] != subset["name"]) {
            subsets.push(subset);
        }
    }
    let local = rules.first()?.namespace() == ctx.namespace;
    let fields = [
        ("trafficPolicy", first("trafficPolicy").cloned()),
        ("exportTo", first("exportTo").filter(|_| local).cloned()),
        ("subsets", (!subsets.is_empty()).then(|| json!(subsets))),
    ];
    Some(fields.into_iter().filter_map(|(field, value)| Some((field, value?))).collect())
}
