//! The user's Service, and its primary and canary copies.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{Labels, Note, some_of},
    object::{
        Kind, Object, Shared,
        json::{count, items, set, strings},
        name,
    },
    site::{Outcome, Reach, Read, Role, Site, Write, copy_metadata},
    traffic::none,
};

/// What we did to the user's selector.
const EDITS: &str = "tidegate.dev/selector-edits";

/// The annotations that another controller left on the user's Service, and that go when it is given back.
pub const INHERITED: &str = "tidegate.dev/inherited-annotations";

/// Fields of the spec that a copy shares with the original. The rest would make it a second load balancer.
const SHARED: [&str; 6] = [
    "internalTrafficPolicy",
    "ipFamilyPolicy",
    "publishNotReadyAddresses",
    "sessionAffinity",
    "sessionAffinityConfig",
    "trafficDistribution",
];

#[derive(Default, Serialize, Deserialize)]
struct Edits {
    dropped: Labels,
    added: Vec<String>,
}

/// The pods that a selector must match.
pub struct Pods {
    /// The labels that they all have, whichever revision they are of.
    pub labels: Labels,
    /// Their workload's own selector.
    pub selector: Labels,
    /// The ports that their containers declare.
    pub ports: Vec<u32>,
    /// Some may be of a revision whose labels are not known.
    pub mixed: bool,
}

impl Pods {
    /// For a selector that is to match `other` too.
    pub fn beside(self, other: Pods) -> Pods {
        Pods { labels: common(self.labels, other.labels), selector: common(self.selector, other.selector), ..self }
    }
}

pub fn declared_ports(pod: &Value) -> Vec<u32> {
    let ports = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]));
    ports.map(|port| count(&port["containerPort"])).collect()
}

/// The labels that both sets have.
pub fn common(mut one: Labels, other: Labels) -> Labels {
    one.retain(|key, value| other.get(key) == Some(value));
    one
}

/// Whether it selects only pods of the clones.
pub fn is_narrowed(service: &Object) -> bool {
    Reach::take(&mut strings(&service["spec"]["selector"]))
}

/// The selector as the user wrote it.
pub fn own_selector(service: &Object) -> Labels {
    let mut selector = strings(&service["spec"]["selector"]);
    if Reach::take(&mut selector) {
        let edits: Edits =
            service.annotation(EDITS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        selector.retain(|key, _| !edits.added.contains(key));
        for (key, value) in edits.dropped {
            selector.entry(key).or_insert(value);
        }
    }
    selector
}

/// The user's selector, narrowed to `reach`. A label that changes with the revision, such as `version`, is left out
/// while the pods don't all have it, or the Service would select nothing.
fn selector(site: &Site, own: &Labels, live: Option<&Shared>, reach: Reach, pods: &Pods) -> Labels {
    let left_out = |key: &str| {
        let current = live.filter(|live| is_narrowed(live)).map(|live| &live["spec"]["selector"]);
        pods.mixed && current.is_some_and(|current| current[key] != own[key])
    };
    let mut selector = own.clone();
    selector.retain(|key, value| pods.labels.get(key) == Some(value) && !left_out(key));
    if selector.len() < own.len() {
        selector.extend(pods.selector.clone());
    }
    reach.add(site, &mut selector);
    selector
}

/// The user's Service with the selector `own`, narrowed to the clones that are to serve it.
pub fn narrowed(site: &Site, live: &Shared, own: &Labels, pods: &Pods) -> Object {
    let narrowed = selector(site, own, Some(live), none::reach(live), pods);
    let mut edits = Edits { dropped: own.clone(), added: narrowed.keys().cloned().collect() };
    edits.dropped.retain(|key, value| narrowed.get(key) != Some(value));
    edits.added.retain(|key| own.get(key) != narrowed.get(key));
    let mut wanted = Object::clone(live);
    wanted.set(&["spec", "selector"], json!(narrowed));
    wanted.annotate(EDITS, Some(json!(edits)));
    wanted
}

/// Narrows the user's Service, and says whether it is already.
pub fn narrow(site: &Site, live: &Shared, pods: &Pods, out: &mut Outcome) -> bool {
    out.edit(Kind::Service, live, narrowed(site, live, &own_selector(live), pods), "select the primary's pods")
}

/// Gives the user's Service its own selector back, and says whether it has it already.
pub fn restore(live: &Shared, out: &mut Outcome) -> bool {
    let mut wanted = Object::clone(live);
    if live.annotation(EDITS).is_some() {
        wanted.set(&["spec", "selector"], json!(own_selector(live)));
        wanted.unannotate(EDITS);
    }
    for key in live.annotation(INHERITED).into_iter().flat_map(str::split_whitespace).chain([INHERITED]) {
        wanted.unannotate(key);
    }
    out.edit(Kind::Service, live, wanted, "give it back")
}

/// Makes `role`'s copy of the Service, and says whether it is there and selects the right pods.
pub fn copy(site: &Site, original: &Object, role: Role, pods: &Pods, out: &mut Outcome) -> Read<bool> {
    let name = role.service(site.service());
    let live = site.get(Kind::Service, &name)?;
    let mut copy = site.draft(Kind::Service, &name, live.as_ref());
    // Routes still name the port in the spec, so a copy keeps it until the spec is corrected.
    if live.is_none() || has_port(site, original) {
        let ports = ports(site, original, &copy, pods, out);
        copy.set(&["spec", "ports"], ports);
    }
    copy.set(
        &["spec", "selector"],
        json!(selector(site, &own_selector(original), live.as_ref(), Reach::Only(role), pods)),
    );
    SHARED.into_iter().for_each(|field| copy.set(&["spec", field], original["spec"][field].clone()));
    if live.is_none() {
        copy.set(&["spec", "ipFamilies"], original["spec"]["ipFamilies"].clone());
        copy.set(&["spec", "clusterIP"], (original["spec"]["clusterIP"] == "None").then_some("None"));
    }

    let (mut labels, mut annotations) = (for_routing(original.labels()), for_routing(original.annotations()));
    if let Some(extra) = if role == Role::Primary { &site.spec.block.primary } else { &site.spec.block.preview } {
        labels.extend(extra.labels.clone());
        annotations.extend(extra.annotations.clone());
    }
    copy_metadata(&mut copy, &labels, &annotations);

    let selects = live.as_ref().is_some_and(|live| live["spec"]["selector"] == copy["spec"]["selector"]);
    out.done(Write::ensure(Kind::Service, live.as_ref(), copy, "copy the Service"));
    Ok(selects)
}

/// The name of the Service that goes on selecting the user's own pods while traffic leaves them.
pub fn holder_name(site: &Site) -> String {
    name::bounded(site.service(), "-original", name::LABEL)
}

/// Makes that Service, and says whether it is there. Nothing is routed to it. A mesh takes away a sidecar's way to its own
/// application as soon as no Service selects the pod, and callers that are behind would then get errors.
pub fn hold_original(site: &Site, original: &Object, out: &mut Outcome) -> Read<bool> {
    if site.view.exists(Kind::Service, site.namespace, &holder_name(site))? {
        return Ok(true);
    }
    let mut holder = site.draft(Kind::Service, &holder_name(site), None);
    let mut ports = items(&original["spec"]["ports"]).to_vec();
    for port in &mut ports {
        set(port, &["nodePort"], Value::Null);
    }
    holder.set(&["spec"], json!({"selector": own_selector(original), "ports": ports}));
    copy_metadata(&mut holder, &for_routing(original.labels()), &for_routing(original.annotations()));
    Ok(out.done(Write::ensure(Kind::Service, None, holder, "keep the original pods selected")))
}

/// Deletes that Service, and says whether it is gone.
pub fn release_original(site: &Site, out: &mut Outcome) -> Read<bool> {
    let holder = site.ours(Kind::Service)?.into_iter().find(|service| service.name() == holder_name(site));
    Ok(out.done(holder.and_then(|holder| Write::delete(Kind::Service, &holder))))
}

/// The labels or annotations that decide how a mesh routes to a Service. Others would get a copy scraped twice, or
/// published in DNS.
fn for_routing(mut marks: Labels) -> Labels {
    let kept = ["istio.io/", "kuma.io/mesh", "service.kuma.io/protocol", "service.kubernetes.io/topology"];
    marks.retain(|key, _| kept.iter().any(|own| key.contains(own)));
    marks
}

/// The original's ports, but for a numbered `targetPort` that has moved ahead of these pods.
fn ports(site: &Site, original: &Object, copy: &Object, pods: &Pods, out: &mut Outcome) -> Vec<Value> {
    let declared = |port: &Value| port["targetPort"].is_number() && pods.ports.contains(&count(&port["targetPort"]));
    let mut ports = items(&original["spec"]["ports"]).to_vec();
    for port in &mut ports {
        set(port, &["nodePort"], Value::Null);
        set(port, &["appProtocol"], crate::traffic::app_protocol(site, original, port));
        let old = items(&copy["spec"]["ports"])
            .iter()
            .find(|old| old["port"] == port["port"] && old["protocol"] == port["protocol"]);
        if let Some(old) = old.filter(|old| declared(old) && port["targetPort"].is_number() && !declared(port)) {
            let message = format!(
                "Service {}/{} now has targetPort {}, but the pods behind {} declare {}, so callers of the Service itself \
                 fail; name the container's port, and use that name as targetPort",
                site.namespace,
                site.service(),
                port["targetPort"],
                copy.name(),
                old["targetPort"]
            );
            out.problem(Note::new("TargetPortMoved", message));
            set(port, &["targetPort"], old["targetPort"].clone());
        }
    }
    ports
}

/// Whether `service` has the port in the spec, if there is one.
fn has_port(site: &Site, service: &Object) -> bool {
    let wanted = site.spec.block.port;
    wanted == 0 || items(&service["spec"]["ports"]).iter().any(|port| port["port"] == wanted)
}

/// What keeps `service` from being used.
pub fn problem(site: &Site, service: Option<&Shared>) -> Option<Note> {
    let name = format!("Service {}/{}", site.namespace, site.service());
    let Some(service) = service else {
        let message = format!("{name} does not exist; create it, or correct spec.serviceName");
        return site.has_service().then(|| Note::new("ServiceMissing", message));
    };
    // Its selector is ignored, so routes to the clones would take its callers away from the outside host.
    if service["spec"]["type"] == "ExternalName" {
        let message =
            format!("{name} is an ExternalName, which reaches no pod; name the workload's in spec.serviceName");
        return Some(Note::new("ServiceUnusable", message));
    }
    if own_selector(service).is_empty() {
        let message = format!("{name}, in spec.serviceName, has no selector; give it one that matches the workload");
        return Some(Note::new("ServiceUnusable", message));
    }
    let ports: Vec<u32> = items(&service["spec"]["ports"]).iter().map(|port| count(&port["port"])).collect();
    let (wanted, listed) = (site.spec.block.port, some_of(ports.iter().map(u32::to_string)));
    let message = format!("{name} has no port {wanted}; set spec.port to one that it has: {listed}");
    (!has_port(site, service)).then(|| Note::new("PortMissing", message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        site::{Action, ROLE_LABEL},
        workload::testing::Cluster,
    };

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
            ports: Vec::new(),
            mixed: false,
        };
        let cluster = Cluster::new(json!({}), []);
        let narrowed = edited(|out| narrow(&cluster.site(), &original, &pods, out));
        let expected = json!({"app": "shop", ROLE_LABEL: "primary", "tidegate.dev/clone-of": "shop"});
        assert_eq!(narrowed["spec"]["selector"], expected);

        let rolling = Pods { labels: labels(&[("app", "shop"), ("version", "2")]), mixed: true, ..pods };
        assert!(narrow(&cluster.site(), &narrowed, &rolling, &mut Outcome::default()));
        assert_eq!(edited(|out| restore(&narrowed, out)), original);
    }
}
