//! Manages every Service that selects the workload's pods. Each is narrowed to the primary, and must keep reaching the
//! primary's pods when the user edits it for the next revision. The canary gets requests only through its weight.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Snapshot, canary, primary, propagation, shape,
    status::{self, has_ready_pods},
};
use crate::{
    context::{CLONE_LABEL, CacheMiss, CacheResult, Outcome, Reach, Role, has_labels},
    workload::service::{
        self, Pods,
        ports::{self, Declared, Reached},
    },
};
use tidegate_api::{
    Labels, Message, Note, Reason,
    object::{Kind, Object, Shared, json::text},
};

/// The annotation that stores [`KnownServices`]. It is on the primary, because a replaced Service loses its
/// annotations.
const KNOWN_SERVICES: &str = "tidegate.dev/services";

/// An annotation that users set on a Service to let it reach the canary's pods too.
const REACHES_CANARY: &str = "tidegate.dev/reaches-canary";

/// How often to check for another workload behind a Service, because pods are not watched.
const RECHECK: SignedDuration = SignedDuration::from_secs(60);

/// The Services that have selected the primary's pods, by name.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownServices {
    services: BTreeMap<String, Reached>,
    /// Since when the source workload has had no pods. It is recorded only while there are other Services.
    parked_since: Option<Timestamp>,
}

impl KnownServices {
    pub fn read(snapshot: &Snapshot) -> KnownServices {
        let noted = snapshot.primary.as_ref().and_then(|primary| primary.annotation(KNOWN_SERVICES));
        let mut known: KnownServices = noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        // Until there is a record, the primary's copy of the Service shows at which ports it is reached.
        if let Ok(Some(copy)) = snapshot.ctx.get(Kind::Service, &Role::Primary.service(snapshot.ctx.service())) {
            known.services.entry(snapshot.ctx.service().into()).or_insert_with(|| ports::numbered(&copy));
        }
        known
    }

    pub fn note_on(&self, primary: &mut Object) {
        primary.annotate(KNOWN_SERVICES, (!self.services.is_empty()).then(|| json!(self)));
    }

    pub fn reached(&self, service: &str) -> Reached {
        self.services.get(service).cloned().unwrap_or_default()
    }

    /// Whether `service` would have a `targetPort` held back for `pods`.
    fn holds_back(&self, snapshot: &Snapshot, service: &Object, pods: &Pods) -> bool {
        ports::fit(service, service, &pods.ports, &self.reached(service.name()), snapshot.ctx.now).ports
            != ports::own(service)
    }

    /// The primary's pods, as `service` must reach them. A port that it seems to miss may be that of an injected
    /// sidecar, which only the running pods show.
    pub fn primary_pods(&self, snapshot: &Snapshot, service: &Object) -> Option<Pods> {
        let mut pods = primary::pods(snapshot)?;
        let Some(primary) = snapshot.primary.as_ref().filter(|_| self.holds_back(snapshot, service, &pods)) else {
            return Some(pods);
        };
        let pod_template = primary.as_workload().pod_template();
        let running = match snapshot.ctx.reader.pods(snapshot.ctx.namespace, &primary.as_workload().pod_labels()) {
            Err(CacheMiss::Loading) => return None,
            listed => listed.unwrap_or_default(),
        };
        if let Some(pod) = running.first() {
            pods.ports.inject(&Declared::injected(pod, pod_template));
        }
        Some(pods)
    }

    /// Narrows `live` to `pods`, and returns whether it is narrowed already.
    fn narrow(&mut self, snapshot: &Snapshot, live: &Shared, pods: &Pods, out: &mut Outcome) -> bool {
        let mut reached = self.reached(live.name());
        let done = service::narrow(snapshot.ctx, live, pods, &mut reached, out);
        self.services.insert(live.name().into(), reached);
        done
    }
}

/// Narrows the Service in `spec.serviceName`, and returns whether it is narrowed already. `can_serve` means that routes
/// may point at the primary.
pub fn narrow_main(snapshot: &Snapshot, known: &mut KnownServices, can_serve: bool, out: &mut Outcome) -> bool {
    let Some(live) = snapshot.service().filter(|_| primary::pods(snapshot).is_some()) else {
        return snapshot.service.is_known();
    };
    let Some(pods) = known.primary_pods(snapshot, live) else { return false };
    if service::is_switched_by_argo(live) {
        return service::restore(live, out);
    }
    let safe = has_ready_pods(snapshot.primary.as_ref()) || (can_serve && !has_ready_pods(snapshot.canary.as_ref()));
    let safe = safe || (snapshot.splits_by_pod_count() && !snapshot.routes.share.is_none());
    let safe = safe && propagation::may_leave_original(snapshot, live, out);
    let pods = match canary::pods(snapshot).filter(|_| snapshot.splits_by_pod_count()) {
        Some(canary) => pods.beside(canary),
        None => pods,
    };
    if snapshot.source().is_some_and(|source| is_for_other_pods(&service::own_selector(live), source)) {
        let message = Message::new(
            format!(
                "the selector of Service {}/{} no longer fits {} {}, and it goes on selecting the primary's pods",
                snapshot.ctx.namespace,
                live.name(),
                snapshot.ctx.kind(),
                snapshot.ctx.workload()
            ),
            "to point it at other pods, remove the rollout first",
        );
        out.observed.warnings.push(Note::new(Reason::SelectorOverridden, message));
    }
    (safe || service::is_narrowed(live)) && known.narrow(snapshot, live, &pods, out)
}

/// The state of the Services other than `spec.serviceName`.
#[derive(Clone, Copy)]
pub struct Others {
    /// None of them needs an edit.
    pub done: bool,
    /// One of them also selects another workload, so it can't be narrowed and would reach a canary.
    pub shared: bool,
}

/// Narrows the Services other than `spec.serviceName`.
pub fn narrow_others(
    snapshot: &Snapshot,
    known: &mut KnownServices,
    releasing: bool,
    out: &mut Outcome,
) -> CacheResult<Others> {
    let ctx = snapshot.ctx;
    let Some(source) = snapshot.source().filter(|_| ctx.has_service() && snapshot.primary.is_some()) else {
        return Ok(Others { done: snapshot.source.is_known(), shared: false });
    };
    let others = others(snapshot, known)?;
    known.services.retain(|name, _| name == ctx.service() || others.iter().any(|one| one.name() == name));
    // Until the source workload is parked, its pods serve beside the primary's. They must stay selected while they
    // drain, or their sidecars would reject requests from proxies that are out of date.
    let is_parked = status::available(source) == 0 && !others.is_empty();
    known.parked_since = known.parked_since.or(Some(ctx.now)).filter(|_| is_parked);
    let has_drained = ctx.has_passed(ctx.spec.policy().drain(), known.parked_since, out);
    let may_begin =
        is_parked && (has_ready_pods(snapshot.primary.as_ref()) || !has_ready_pods(snapshot.canary.as_ref()));
    let fixed = source.as_workload().match_labels();
    let (mut done, mut is_shared) = (true, false);
    for live in &others {
        let own = service::own_selector(live);
        let is_unmanaged = is_exempt(live) || is_for_other_pods(&own, source);
        let foreign_pod = if is_unmanaged { None } else { foreign_pod(snapshot, &own, source)? };
        // A selector that matches none of our pods is meant for the next revision, unless it matches another workload.
        let fits = |labels: Labels| has_labels(&labels, &own);
        let is_repointed =
            foreign_pod.is_some() && !primary::label_sets(snapshot).into_iter().chain(snapshot.own_labels()).any(fits);
        if is_unmanaged || is_repointed {
            known.services.remove(live.name());
            done &= service::restore(live, out);
            continue;
        }
        if let Some(pod) = &foreign_pod {
            let note = shared(snapshot, live, pod);
            if releasing {
                out.problem(note)
            } else {
                out.observed.warnings.push(note)
            }
            is_shared = true;
        }
        let pods = known.primary_pods(snapshot, live).ok_or(CacheMiss::Loading)?;
        // A selector that is wider than the workload's own is likely to match another workload in the future.
        let is_exact = has_labels(&own, &fixed);
        let misses_primary = !pods.are_selected_by(live) || known.holds_back(snapshot, live, &pods);
        let is_needed = releasing || is_exact || misses_primary;
        let may_begin = may_begin && (has_drained || misses_primary);
        let is_wanted = match (foreign_pod, service::is_narrowed(live)) {
            (Some(_), is_narrowed) => is_narrowed && snapshot.canary.is_some(),
            (None, is_narrowed) => is_needed && (may_begin || is_narrowed),
        };
        if is_wanted {
            done &= known.narrow(snapshot, live, &pods, out);
        } else {
            let reached = ports::fit(live, live, &pods.ports, &known.reached(live.name()), ctx.now).reached;
            known.services.insert(live.name().into(), reached);
            done &= service::restore(live, out) && (has_drained || !is_parked);
        }
        out.wake_at(ctx.now + RECHECK);
    }
    Ok(Others { done, shared: is_shared })
}

/// The other Services that may have been narrowed.
pub fn narrowed_others(snapshot: &Snapshot) -> CacheResult<Vec<Shared>> {
    others(snapshot, &KnownServices::read(snapshot))
}

/// Restores the other Services, and returns whether they are restored already.
pub fn restore_others(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    let mut done = true;
    for live in narrowed_others(snapshot)? {
        done &= service::restore(&live, out);
    }
    Ok(done)
}

/// The keys of the labels that the Services select by.
pub fn selected_keys(snapshot: &Snapshot) -> CacheResult<Vec<String>> {
    let others = narrowed_others(snapshot)?;
    let narrowed = others.iter().filter(|one| !is_exempt(one));
    Ok(snapshot.service().into_iter().chain(narrowed).flat_map(|one| service::own_selector(one).into_keys()).collect())
}

fn others(snapshot: &Snapshot, known: &KnownServices) -> CacheResult<Vec<Shared>> {
    let ctx = snapshot.ctx;
    let mut marked = Labels::new();
    Reach::Both.add(ctx, &mut marked);
    let labels = primary::label_sets(snapshot).into_iter().chain(snapshot.own_labels()).chain([marked]);
    let mut all = ctx.selecting(Kind::Service, labels)?;
    for name in known.services.keys().filter(|name| *name != ctx.service()) {
        if all.iter().all(|one| one.name() != name) {
            all.extend(ctx.get(Kind::Service, name)?);
        }
    }
    // A user may select by our labels on purpose, and another Rollout may have narrowed a Service since.
    all.retain(|one| one.name() != ctx.service() && (!service::is_narrowed(one) || service::is_narrowed_for(ctx, one)));
    Ok(all)
}

/// Whether the Service must keep reaching the canary, for example because it is used for peer discovery or metrics.
fn is_exempt(service: &Object) -> bool {
    let view = service.as_service();
    let is_for_peers = view.is_headless() && view.publishes_not_ready_addresses();
    let is_for_metrics = |port: &Value| {
        let mut words = ["name", "targetPort"].into_iter().flat_map(|field| text(&port[field]).split('-'));
        words.any(|word| ["metrics", "monitoring", "prom", "prometheus", "telemetry"].contains(&word))
    };
    let ports = view.ports();
    service.annotation(REACHES_CANARY) == Some("true")
        || is_for_peers
        || (!ports.is_empty() && ports.iter().all(is_for_metrics))
        || view.is_external_name()
        || service::is_managed_by_argo(service)
}

/// Whether no revision of `source` can ever match `selector`.
fn is_for_other_pods(selector: &Labels, source: &Object) -> bool {
    let fixed = source.as_workload().match_labels();
    let labels = source.as_workload().pod_labels();
    selector.iter().any(|(key, value)| fixed.get(key).is_some_and(|own| own != value))
        || !selector.keys().any(|key| labels.contains_key(key))
}

/// The name of a ready pod that `selector` matches and that is of another workload. Narrowing would cut it off.
pub fn foreign_pod(snapshot: &Snapshot, selector: &Labels, source: &Object) -> CacheResult<Option<String>> {
    let mut labels = selector.clone();
    labels.insert(format!("{CLONE_LABEL}!"), snapshot.ctx.mark());
    let pods = snapshot.ctx.reader.pods(snapshot.ctx.namespace, &labels)?;
    let is_foreign = |pod: &&Shared| pod.as_pod().is_serving() && !shape::of(source).runs(source, pod);
    Ok(pods.iter().find(is_foreign).map(|pod| pod.name().to_owned()))
}

fn shared(snapshot: &Snapshot, service: &Object, pod: &str) -> Note {
    let (namespace, name) = (snapshot.ctx.namespace, service.name());
    let message = Message::new(
        format!(
            "Service {namespace}/{name} selects the workload's pods and also pod {pod}, so it would send a canary \
             requests whatever the weight, and releases wait"
        ),
        format!(
            "give it a narrower selector, or accept that with `kubectl annotate service {name} -n {namespace} \
             {REACHES_CANARY}=true`"
        ),
    );
    Note::new(Reason::ServiceShared, message)
}
