//! Adjusts the subsets of the user's DestinationRules when one is edited for the next revision. A label that the
//! primary's pods lack is removed from the subset until they all have it, or a route to that subset would reach no pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Snapshot, primary};
use crate::{
    context::{CacheResult, Outcome, Purpose, has_labels},
    traffic,
};
use tidegate_api::{
    Labels,
    object::{
        Kind, Object, Shared,
        json::{items, list_mut, set, strings, text},
    },
};

/// The annotation on a DestinationRule that stores the labels removed from each subset.
const LEFT_OUT: &str = "tidegate.dev/subset-edits";

type LeftOut = BTreeMap<String, Labels>;

/// The objects that define subsets of the Service, each with its kind.
fn rules(snapshot: &Snapshot) -> CacheResult<Vec<(Kind, Shared)>> {
    let ctx = snapshot.ctx;
    let Some(subsets) = &traffic::descriptor(ctx.spec.block.traffic_routing_provider).subsets else {
        return Ok(Vec::new());
    };
    let rules = ctx.reader.mentioning(subsets.kind, ctx.service())?.into_iter();
    Ok(rules.filter(|rule| (subsets.is_for)(ctx, rule, ctx.service())).map(|rule| (subsets.kind, rule)).collect())
}

fn left_out(rule: &Object) -> LeftOut {
    rule.annotation(LEFT_OUT).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Returns `rule` with each subset's labels replaced by the result of `keep`, which is given the user's own labels and
/// the labels that were removed earlier.
fn edited(rule: &Object, keep: impl Fn(&Labels, &Labels) -> Labels) -> Object {
    let (mut wanted, before, mut now) = (rule.clone(), left_out(rule), LeftOut::new());
    for subset in wanted.0.get_mut("spec").into_iter().flat_map(|spec| list_mut(spec, "subsets")) {
        let (name, live) = (text(&subset["name"]).to_owned(), strings(&subset["labels"]));
        let mut missing = before.get(&name).cloned().unwrap_or_default();
        missing.retain(|key, _| !live.contains_key(key));
        let mut own: Labels = missing.clone().into_iter().chain(live.clone()).collect();
        let kept = keep(&own, &missing);
        if kept != live {
            set(subset, &["labels"], if kept.is_empty() { Value::Null } else { json!(kept) });
        }
        own.retain(|key, _| !kept.contains_key(key));
        now.extend((!own.is_empty()).then_some((name, own)));
    }
    wanted.annotate(LEFT_OUT, (!now.is_empty()).then(|| json!(now)));
    wanted
}

/// Makes the subsets that are meant for the user's pods select the primary's, and returns whether they do already.
pub fn widen(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    let Some(pods) = primary::pods(snapshot) else { return Ok(true) };
    // In a rollback the source workload may be reverted already, while the routes still select the serving pods.
    let is_rollback = snapshot.ctx.desired.primary == snapshot.ctx.desired.baseline;
    let serving = primary::label_sets(snapshot).into_iter().take(is_rollback.into());
    let meant: Vec<Labels> = snapshot.own_labels().into_iter().chain(serving).collect();
    let keep = |own: &Labels, missing: &Labels| {
        let mut kept = own.clone();
        if !missing.is_empty() || meant.iter().any(|labels| has_labels(labels, own)) {
            kept.retain(|key, value| pods.labels.get(key) == Some(value) && !(pods.mixed && missing.contains_key(key)));
        }
        kept
    };
    edit_all(snapshot, Purpose::SelectPrimary, keep, out)
}

/// Restores the subsets' own labels, and returns whether they are restored already.
pub fn restore(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    edit_all(snapshot, Purpose::Restore, |own, _| own.clone(), out)
}

/// Makes the removal of labels permanent where pods with `labels` lack them. Returns whether that is done already.
pub fn keep_edits(snapshot: &Snapshot, labels: &Labels, out: &mut Outcome) -> CacheResult<bool> {
    let mut done = true;
    for (kind, live) in rules(snapshot)? {
        let mut wanted = Object::clone(&live);
        if left_out(&live).values().any(|removed| !has_labels(labels, removed)) {
            wanted.unannotate(LEFT_OUT);
        }
        done &= out.edit(kind, &live, wanted, Purpose::Restore);
    }
    Ok(done)
}

fn edit_all(
    snapshot: &Snapshot,
    purpose: Purpose,
    keep: impl Fn(&Labels, &Labels) -> Labels,
    out: &mut Outcome,
) -> CacheResult<bool> {
    let mut done = true;
    for (kind, live) in rules(snapshot)? {
        done &= out.edit(kind, &live, edited(&live, &keep), purpose.clone());
    }
    Ok(done)
}

/// The keys of the labels that the subsets select by.
pub fn selected_keys(snapshot: &Snapshot) -> CacheResult<Vec<String>> {
    let rules = rules(snapshot)?;
    let live =
        rules.iter().flat_map(|(_, rule)| items(&rule["spec"]["subsets"])).map(|subset| strings(&subset["labels"]));
    Ok(live
        .chain(rules.iter().flat_map(|(_, rule)| left_out(rule).into_values()))
        .flat_map(Labels::into_keys)
        .collect())
}
