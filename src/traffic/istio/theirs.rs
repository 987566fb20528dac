//! The user's own VirtualServices. Their destination stays as it is and carries the primary's share, so whatever
//! proxies, rules and policies know the Service go on applying to that.

use super::{purpose, shift, split::Splitter, steer};
use crate::{
    api::Share,
    object::{Kind, Object, Shared},
    site::{Outcome, Read, Site},
    traffic::{
        Want,
        staging::{self, Layout, Stable},
    },
};

pub fn plan(
    site: &Site,
    splitter: &Splitter,
    live: &Shared,
    want: Want,
    may_split: bool,
    out: &mut Outcome,
) -> Read<bool> {
    let mut wanted = Object::clone(live);
    let Want::Split(share) = want else {
        // A release that version 0.1.0 began has sent the primary's share to the primary's copy of the Service.
        let is_back = matches!(want, Want::Prepared | Want::Removed) || move_to_service(site, &mut wanted, out);
        if is_back {
            splitter.join(&mut wanted);
            staging::forget(site, &mut wanted);
        }
        return Ok(shift(Kind::VirtualService, live, wanted, "give the routes back", out) && is_back);
    };
    // The first split gives nothing, so that any write that does is made on a version that an abort will replace.
    let is_fenced = splitter.epoch(live).is_some();
    if may_split || is_fenced {
        splitter.split(&mut wanted, site.intent.epoch);
    }
    let in_force = site.view.in_force(Kind::VirtualService, live);
    let (before, now) = (splitter.canaries(&in_force), splitter.canaries(&wanted));
    let staging = splitter.staging(site, live).naming(site, &before, &now);
    staging.record(site, &mut wanted);
    let has_nothing_yet = before != now || splitter.share(&in_force).is_none();
    let is_held = !share.is_none() && (!is_fenced || (has_nothing_yet && !staging.is_known(site, out)));
    let next = if is_held { Share::NONE } else { share };
    steer(site, splitter, &mut wanted, next)?;
    if is_held && may_split {
        out.waiting_for_proxies(&format!("the canary in VirtualService {}/{}", live.namespace(), live.name()));
    }
    Ok(shift(Kind::VirtualService, live, wanted, &purpose(next), out) && !is_held)
}

/// Takes the next step toward sending the stable traffic to the user's Service, and says whether none was left.
pub fn move_to_service(site: &Site, routes: &mut Object, out: &mut Outcome) -> bool {
    let splitter = Splitter::new(site.namespace, site.service());
    let staging = splitter.staging(site, routes).toward(Stable::Service, site, out);
    let is_complete = staging.layout == Layout::default();
    if !is_complete {
        out.waiting_for_proxies(&format!(
            "the destinations of VirtualService {}/{}",
            routes.namespace(),
            routes.name()
        ));
    }
    splitter.stage(site, routes, staging);
    if is_complete {
        staging::forget(site, routes);
    }
    is_complete
}
