//! Narrows a user's Service to the clones' pods, and restores it.

mod copies;
pub mod ports;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    context::{CLONE_LABEL, ClusterContext, FENCE, Outcome, Purpose, Reach, has_labels},
    traffic::none,
};
pub use copies::{copy, hold_original, own_names, release_original};
use ports::{Reached, Targets};
use tidegate_api::{
    Labels, Message, Note, Reason,
    object::{Kind, Object, Shared, json::count},
    some_of,
};

/// The annotation that stores the user's selector, as `key=value,key=value`. The mutating guard keeps tidegate's
/// selector in place, and writes the user's here.
const OWN_SELECTOR: &str = "tidegate.dev/own-selector";

/// The annotation that stores tidegate's [`Edits`] to the user's selector.
const EDITS: &str = "tidegate.dev/selector-edits";

/// Lists the annotations that another controller left on the user's Service. They are removed when it is restored.
pub const INHERITED: &str = "tidegate.dev/inherited-annotations";

#[derive(Default, Serialize, Deserialize)]
struct Edits {
    dropped: Labels,
    added: Vec<String>,
    /// `OWN_SELECTOR` as we wrote it.
    own: Option<String>,
}

/// The pods that a selector must match.
pub struct Pods {
    /// The labels that all the pods have, whichever revision they run.
    pub labels: Labels,
    /// Their workload's own selector.
    pub selector: Labels,
    pub ports: Targets,
    /// Some may be of a revision whose labels are not known.
    pub mixed: bool,
}

impl Pods {
    /// Combines two sets of pods, for a selector that must match both.
    pub fn beside(self, other: Pods) -> Pods {
        Pods { labels: common(self.labels, other.labels), selector: common(self.selector, other.selector), ..self }
    }

    /// Whether the selector that the user wrote for `service` matches them all.
    pub fn are_selected_by(&self, service: &Object) -> bool {
        has_labels(&self.labels, &own_selector(service))
    }
}

/// The labels that both sets have.
pub fn common(mut one: Labels, other: Labels) -> Labels {
    one.retain(|key, value| other.get(key) == Some(value));
    one
}

/// Whether it selects only pods of the clones.
pub fn is_narrowed(service: &Object) -> bool {
    Reach::take(&mut service.as_service().selector())
}

/// Whether tidegate has narrowed it to the clones of this workload.
pub fn is_narrowed_for(ctx: &ClusterContext, service: &Object) -> bool {
    service["spec"]["selector"][CLONE_LABEL] == ctx.mark() && service.annotation(EDITS).is_some()
}

pub fn is_managed_by_argo(service: &Object) -> bool {
    service.annotation("argo-rollouts.argoproj.io/managed-by-rollouts").is_some()
}

/// Whether Argo Rollouts has pointed the Service at its own pods. Adding tidegate's labels would then select no pods.
pub fn is_switched_by_argo(service: &Object) -> bool {
    is_managed_by_argo(service) && own_selector(service).contains_key("rollouts-pod-template-hash")
}

/// The selector as the user wrote it.
pub fn own_selector(service: &Object) -> Labels {
    let mut selector = service.as_service().selector();
    if Reach::take(&mut selector) {
        let edits: Edits =
            service.annotation(EDITS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        if let Some(own) = service.annotation(OWN_SELECTOR).filter(|own| Some(*own) != edits.own.as_deref()) {
            let pairs = own.split(',').filter_map(|pair| pair.split_once('='));
            return pairs.map(|(key, value)| (key.into(), value.into())).collect();
        }
        selector.retain(|key, _| !edits.added.contains(key));
        for (key, value) in edits.dropped {
            selector.entry(key).or_insert(value);
        }
    }
    selector
}

/// The user's selector, narrowed to `reach`. A label that changes with the revision, such as `version`, is left out
/// while the pods don't all have it, or the Service would select nothing.
fn selector(ctx: &ClusterContext, own: &Labels, live: Option<&Shared>, reach: Reach, pods: &Pods) -> Labels {
    let left_out = |key: &str| {
        let current = live.filter(|live| is_narrowed(live)).map(|live| &live["spec"]["selector"]);
        pods.mixed && current.is_some_and(|current| current[key] != own[key])
    };
    let mut selector = own.clone();
    selector.retain(|key, value| pods.labels.get(key) == Some(value) && !left_out(key));
    if selector.len() < own.len() {
        selector.extend(pods.selector.clone());
    }
    reach.add(ctx, &mut selector);
    selector
}

/// The user's Service with the selector `own`, narrowed to the clones that are to serve it.
pub fn narrowed(ctx: &ClusterContext, live: &Shared, own: &Labels, pods: &Pods) -> Object {
    let narrowed = selector(ctx, own, Some(live), none::reach(live), pods);
    let written = Vec::from_iter(own.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    let mut edits = Edits { dropped: own.clone(), added: narrowed.keys().cloned().collect(), own: Some(written) };
    edits.dropped.retain(|key, value| narrowed.get(key) != Some(value));
    edits.added.retain(|key| own.get(key) != narrowed.get(key));
    let mut wanted = Object::clone(live);
    wanted.set(&["spec", "selector"], json!(narrowed));
    wanted.annotate(EDITS, Some(json!(edits)));
    wanted.annotate(OWN_SELECTOR, edits.own);
    wanted.set(&FENCE, None::<&str>);
    wanted
}

/// Narrows the user's Service and fits its ports to `pods`, and returns whether that is done already. It keeps
/// `reached` up to date.
pub fn narrow(ctx: &ClusterContext, live: &Shared, pods: &Pods, reached: &mut Reached, out: &mut Outcome) -> bool {
    let mut wanted = narrowed(ctx, live, &own_selector(live), pods);
    let fitted = ports::fit(live, live, &pods.ports, reached, ctx.now);
    ports::write(&mut wanted, fitted.ports);
    if let Some(conflict) = fitted.conflict {
        out.problem(conflict);
    }
    *reached = fitted.reached;
    out.edit(Kind::Service, live, wanted, Purpose::SelectPrimary)
}

/// Restores the selector and ports of the user's Service, and returns whether they are restored already.
pub fn restore(live: &Shared, out: &mut Outcome) -> bool {
    let mut wanted = Object::clone(live);
    if live.annotation(EDITS).is_some() {
        wanted.set(&["spec", "selector"], json!(own_selector(live)));
        wanted.unannotate(EDITS);
        wanted.unannotate(OWN_SELECTOR);
        ports::write(&mut wanted, ports::own(live));
    }
    for key in live.annotation(INHERITED).into_iter().flat_map(str::split_whitespace).chain([INHERITED]) {
        wanted.unannotate(key);
    }
    wanted.set(&FENCE, None::<&str>);
    out.edit(Kind::Service, live, wanted, Purpose::Restore)
}

/// `live`, changed so that restoring it keeps its current ports, and also its current selector if the user's own
/// doesn't match pods with `labels`.
pub fn with_edits_kept(live: &Shared, labels: &Labels) -> Object {
    let mut wanted = Object::clone(live);
    ports::keep(&mut wanted);
    if is_narrowed(live) && !has_labels(labels, &own_selector(live)) {
        wanted.annotate(EDITS, Some(json!(Edits::default())));
        wanted.unannotate(OWN_SELECTOR);
    }
    wanted
}

/// Whether `service` has the port in the spec, if there is one.
fn has_port(ctx: &ClusterContext, service: &Object) -> bool {
    let wanted = ctx.spec.block.port;
    wanted == 0 || service.as_service().ports().iter().any(|port| port["port"] == wanted)
}

/// The problem that prevents `service` from being used, if any.
pub fn problem(ctx: &ClusterContext, service: Option<&Shared>) -> Option<Note> {
    let name = format!("Service {}/{}", ctx.namespace, ctx.service());
    let Some(service) = service else {
        let message = Message::new(format!("{name} does not exist"), "create it, or correct spec.serviceName");
        return ctx.has_service().then(|| Note::new(Reason::ServiceMissing, message));
    };
    // Its selector is ignored, so routes to the clones would take its callers away from the outside host.
    if service.as_service().is_external_name() {
        let message = Message::new(
            format!("{name} is an ExternalName, which reaches no pod"),
            "name the workload's in spec.serviceName",
        );
        return Some(Note::new(Reason::ServiceUnusable, message));
    }
    if is_managed_by_argo(service) {
        let message = Message::new(
            format!("{name} is managed by Argo Rollouts, and one selector can't serve both controllers"),
            "to take over from Argo, name its Rollout or that one's workloadRef in spec.workload, and run `tidegate \
             join` for this cluster again; otherwise correct spec.serviceName",
        );
        return Some(Note::new(Reason::ClaimedByArgoRollouts, message));
    }
    if own_selector(service).is_empty() {
        let message = Message::new(
            format!("{name}, in spec.serviceName, has no selector"),
            "give it one that matches the workload",
        );
        return Some(Note::new(Reason::ServiceUnusable, message));
    }
    let ports: Vec<u32> = service.as_service().ports().iter().map(|port| count(&port["port"])).collect();
    let (wanted, listed) = (ctx.spec.block.port, some_of(ports.iter().map(u32::to_string)));
    let message =
        Message::new(format!("{name} has no port {wanted}"), format!("set spec.port to one that it has: {listed}"));
    (!has_port(ctx, service)).then(|| Note::new(Reason::PortMissing, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::{Action, ROLE_LABEL, testing::Cluster};

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn edited(plan: impl FnOnce(&mut Outcome) -> bool) -> Shared {
        let mut out = Outcome::default();
        assert!(!plan(&mut out));
        let Action::Update { after, .. } = out.writes.remove(0).action else { panic!("not an update") };
        after.into()
    }

    #[test]
    fn a_selector_that_is_ahead_of_the_primary_still_selects_it_and_is_given_back() {
        let original: Shared =
            Object(json!({"metadata": {"annotations": {}}, "spec": {"selector": {"version": "2"}}})).into();
        let pods = Pods {
            labels: labels(&[("app", "shop"), ("version", "1")]),
            selector: labels(&[("app", "shop")]),
            ports: Targets::default(),
            mixed: false,
        };
        let cluster = Cluster::new(json!({}), []);
        let narrowed = edited(|out| narrow(&cluster.ctx(), &original, &pods, &mut Reached::default(), out));
        let expected = json!({"app": "shop", ROLE_LABEL: "primary", "tidegate.dev/clone-of": "shop"});
        assert_eq!(narrowed["spec"]["selector"], expected);

        let rolling = Pods { labels: labels(&[("app", "shop"), ("version", "2")]), mixed: true, ..pods };
        assert!(narrow(&cluster.ctx(), &narrowed, &rolling, &mut Reached::default(), &mut Outcome::default()));
        assert_eq!(edited(|out| restore(&narrowed, out)), original);
    }
}
