//! The router for NGINX canary annotations. Each Ingress that leads to the Service gets a canary Ingress, and is itself
//! never modified.
//!
//! A canary Ingress exists only while the canary has a share. A rollback deletes it, which needs no admission webhook,
//! makes any delayed write fail, and releases the clients that a cookie would keep on the canary at weight 0.

mod canary;
mod descriptor;
mod generated;
mod inspection;
pub mod metrics;
mod selection;

use jiff::SignedDuration;
use serde_json::Value;

use super::{Proposal, Router, Routes, Want, own};
use crate::context::{CacheResult, ClusterContext, EPOCH, Outcome, Purpose, Role, Write, is_claimed};
pub use descriptor::{DESCRIPTOR, INGRESS, INGRESS_CLASS};
use tidegate_api::{
    Share,
    object::{
        Kind, Object, Shared,
        json::{items, text},
    },
};

const KIND: Kind = INGRESS;
const PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// When a canary Ingress was made.
const ADDED: &str = "tidegate.dev/added-at";

/// How long the controller is given to load a new canary Ingress before the Ingress gets a share.
const LOADING: SignedDuration = SignedDuration::from_secs(2);

/// The deprecated annotation that sets an Ingress's class.
const CLASS: &str = "kubernetes.io/ingress.class";

pub struct Nginx;

/// Each backend of an Ingress, with its host and path.
pub fn backends(ingress: &Value) -> impl Iterator<Item = (&Value, &Value, &Value)> {
    let in_rules = items(&ingress["spec"]["rules"]).iter().flat_map(|rule| {
        items(&rule["http"]["paths"]).iter().map(move |path| (&rule["host"], &path["path"], &path["backend"]))
    });
    let fallback = Some(&ingress["spec"]["defaultBackend"]).filter(|backend| !backend.is_null());
    in_rules.chain(fallback.map(|backend| (&Value::Null, &Value::Null, backend)))
}

fn leads_to(backend: &Value, service: &str) -> bool {
    backend["service"]["name"] == service
}

/// Whether a rule for the host `own` matches requests for `host`. A generated Ingress would take them away from that
/// rule and its settings.
fn takes(own: &Value, host: &str) -> bool {
    let domain = host.split_once('.').map(|(_, domain)| domain);
    own.as_str().is_none_or(|own| own == host || own.strip_prefix("*.").is_some_and(|own| Some(own) == domain))
}

fn has_backend(ingress: &Object, service: &str) -> bool {
    backends(ingress).any(|(.., backend)| leads_to(backend, service))
}

/// tidegate's canary Ingresses. A rollback needs to read nothing else.
fn canaries(ctx: &ClusterContext) -> CacheResult<Vec<Shared>> {
    let mut ours = ctx.ours(KIND)?;
    ours.retain(|ingress| has_backend(ingress, &Role::Canary.service(ctx.service())));
    Ok(ours)
}

/// The Ingresses that lead to the Service.
struct MainIngresses {
    ours: Option<Shared>,
    theirs: Vec<Shared>,
    /// The user's Ingresses that another controller serves. That controller would treat a canary Ingress as an ordinary
    /// one that competes with the main Ingress.
    foreign: Vec<Shared>,
    classes: Vec<Shared>,
}

impl MainIngresses {
    fn read(ctx: &ClusterContext) -> CacheResult<MainIngresses> {
        let (ours, mut users) = own::find(ctx, KIND)?;
        users.retain(|one| {
            one.namespace() == ctx.namespace && !canary::is_canary(one) && has_backend(one, ctx.service())
        });
        let classes = ctx.reader.mentioning(INGRESS_CLASS, "")?;
        let (theirs, foreign) = users.into_iter().partition(|ingress| is_nginx(ingress, &classes));
        let ours = ours.into_iter().find(|ingress| ingress.name() == ctx.service());
        Ok(MainIngresses { ours, theirs, foreign, classes })
    }

    /// The Ingress that tidegate should generate, unless the user's Ingresses already serve its host.
    fn draft(&self, ctx: &ClusterContext) -> Option<Object> {
        let host = generated::host(ctx)?;
        let serves =
            |one: &Shared| backends(one).any(|(own, _, backend)| takes(own, &host) && leads_to(backend, ctx.service()));
        (self.ours.is_some() || !self.theirs.iter().any(serves))
            .then(|| generated::render(ctx, &host, self.ours.as_ref()))
    }

    /// The Ingresses that can have a canary Ingress.
    fn served(&self) -> Vec<&Shared> {
        self.ours.iter().filter(|ours| is_nginx(ours, &self.classes)).chain(&self.theirs).collect()
    }
}

/// The IngressClass that is `named`, or the default one if an Ingress names none.
pub(super) fn find_class<'a>(classes: &'a [Shared], named: Option<&str>) -> Option<&'a Shared> {
    let is_default = |class: &Shared| class.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true");
    classes.iter().find(|class| named.map_or_else(|| is_default(class), |name| class.name() == name))
}

/// Whether the controller of the Ingress's class supports the canary annotations.
fn is_nginx(ingress: &Object, classes: &[Shared]) -> bool {
    let named = ingress["spec"]["ingressClassName"].as_str().or(ingress.annotation(CLASS));
    let controller =
        find_class(classes, named).map(|class| text(&class["spec"]["controller"])).or(named).unwrap_or("nginx");
    // F5's controller is also called NGINX, but doesn't support the annotations.
    controller.contains("nginx") && !controller.starts_with("nginx.org/")
}

impl Router for Nginx {
    fn observe(&self, ctx: &ClusterContext) -> CacheResult<Routes> {
        let all = canaries(ctx)?;
        Ok(Routes {
            share: all.iter().map(|ingress| canary::share(ingress)).fold(Share::NONE, Share::union),
            epoch: all.iter().filter_map(|ingress| ingress.number(EPOCH)).max().unwrap_or(0),
        })
    }

    fn plan(&self, ctx: &ClusterContext, service: Option<&Object>, want: Want, out: &mut Outcome) -> CacheResult<bool> {
        let live = canaries(ctx)?;
        let share = if let Want::Split(share) = want { share } else { Share::NONE };
        if !share.is_none() {
            return split(ctx, &live, service.is_some(), share, out);
        }
        let mut done = true;
        for ingress in &live {
            done &= remove(ctx, ingress, out);
        }
        match want {
            Want::Prepared | Want::Leaving | Want::Removed => match MainIngresses::read(ctx)?.ours {
                Some(ours) if is_claimed(&ours) => done &= own::leave_to_user(ctx, KIND, &ours, out),
                Some(ours) => done &= own::leave(ctx, KIND, &ours, |_| (), out)?,
                None => {}
            },
            // A problem with the main Ingress must not keep a canary from being removed.
            _ if service.is_some() => {
                let planned = MainIngresses::read(ctx).and_then(|mains| plan_ours(ctx, &mains, out));
                out.known(planned);
            }
            _ => {}
        }
        Ok(done)
    }

    fn inspect(&self, ctx: &ClusterContext, _workload: &Object, out: &mut Outcome) -> CacheResult<()> {
        inspection::inspect(ctx, out)
    }

    fn proposals(&self, ctx: &ClusterContext, _service: &Object) -> CacheResult<Vec<Proposal>> {
        let mains = MainIngresses::read(ctx)?;
        let is_free = mains.ours.is_some() || !ctx.reader.exists(KIND, ctx.namespace, ctx.service())?;
        let generated = mains.draft(ctx).filter(|_| is_free);
        let mut all = Vec::from_iter(generated.map(|wanted| Proposal { kind: KIND, live: mains.ours.clone(), wanted }));
        for main in mains.served() {
            if !ctx.reader.exists(KIND, ctx.namespace, &canary::name(ctx, main))? {
                for share in super::distinct_shares(ctx) {
                    let mut wanted = canary::render(ctx, main, None);
                    canary::set_share(ctx, &mut wanted, share);
                    all.push(Proposal { kind: KIND, live: None, wanted });
                }
            }
        }
        Ok(all)
    }
}

/// Creates or updates the generated Ingress. It is never deleted here, even if the spec no longer asks for it, because
/// it may be the only way to reach the Service.
fn plan_ours(ctx: &ClusterContext, mains: &MainIngresses, out: &mut Outcome) -> CacheResult<bool> {
    Ok(match (&mains.ours, mains.draft(ctx)) {
        (Some(live), _) if is_claimed(live) => own::leave_to_user(ctx, KIND, live, out),
        (None, Some(_)) if ctx.reader.exists(KIND, ctx.namespace, ctx.service())? => true,
        (live, Some(wanted)) => {
            out.is_done_else_queue(Write::ensure(KIND, live.as_ref(), wanted, Purpose::AddRouteToService))
        }
        (_, None) => true,
    })
}

fn remove(ctx: &ClusterContext, live: &Shared, out: &mut Outcome) -> bool {
    // A finalizer can keep a deleted Ingress in effect for a long time.
    if live.is_deleting() {
        give(ctx, live, Object::clone(live), Share::NONE, out)
    } else {
        own::delete(KIND, live, out)
    }
}

fn give(ctx: &ClusterContext, live: &Shared, mut wanted: Object, share: Share, out: &mut Outcome) -> bool {
    canary::set_share(ctx, &mut wanted, share);
    let moves = canary::share(live) != share || live["spec"] != wanted["spec"];
    out.is_done_else_queue(
        Write::ensure(KIND, Some(live), wanted, super::purpose(share)).map(|write| write.moving_traffic(moves)),
    )
}

fn split(ctx: &ClusterContext, live: &[Shared], may_add: bool, share: Share, out: &mut Outcome) -> CacheResult<bool> {
    let mut done = !live.is_empty();
    // Lowering must not depend on the other Ingresses being known, or on a changed path being accepted.
    if !may_add || live.iter().any(|ingress| canary::share(ingress).exceeds(share)) {
        for ingress in live {
            done &= give(ctx, ingress, Object::clone(ingress), share, out);
        }
        return Ok(done);
    }
    let mains = MainIngresses::read(ctx)?;
    done &= plan_ours(ctx, &mains, out)?;
    let served = mains.served();
    for ingress in live.iter().filter(|ingress| served.iter().all(|main| canary::name(ctx, main) != ingress.name())) {
        done &= remove(ctx, ingress, out);
    }
    for main in served {
        let name = canary::name(ctx, main);
        let own = live.iter().find(|ingress| ingress.name() == name);
        let mut wanted = canary::render(ctx, main, own);
        if let Some(own) = own {
            let due = own.time(ADDED).and_then(|added| added.checked_add(LOADING).ok());
            match due.filter(|&due| ctx.now < due) {
                Some(due) => {
                    out.wake_at(due);
                    done = false;
                }
                None => done &= give(ctx, own, wanted, share, out),
            }
            continue;
        }
        done = false;
        if !ctx.reader.exists(KIND, ctx.namespace, &name)? {
            // A create has no `resourceVersion` to make it fail if it is delayed, so it never gives the canary a share.
            canary::set_share(ctx, &mut wanted, Share::NONE);
            wanted.annotate(ADDED, Some(ctx.now));
            out.queue(Write::ensure(KIND, None, wanted, Purpose::AddCanaryRoute));
        }
    }
    Ok(done)
}
