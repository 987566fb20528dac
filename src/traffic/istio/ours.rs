//! The life of the VirtualService that tidegate makes.

use super::{Found, generated, is_lowering, purpose, split::Splitter, steer};
use crate::{
    api::{Share, Weight},
    object::{Kind, Object},
    site::{EPOCH, Outcome, Read, Site, Write, is_claimed},
    traffic::{Want, own},
};

/// Without `service`, an existing VirtualService only has the canary's share changed.
pub fn plan(
    site: &Site,
    splitter: &Splitter,
    found: &Found,
    service: Option<&Object>,
    want: Want,
    out: &mut Outcome,
) -> Read<bool> {
    let live = found.ours.as_ref();
    if let Some(live) = live.filter(|live| is_claimed(live)) {
        return Ok(own::cede(Kind::VirtualService, live, out));
    }
    // Deleting the route from a gateway would be an outage, whatever other VirtualServices there are.
    let entrance = live.filter(|live| generated::is_an_entrance(site, live));
    let needed = found.theirs.is_empty() || entrance.is_some();
    let share = match (want, entrance) {
        (Want::Idle, _) if needed => Share::NONE,
        (Want::Split(share), _) if needed => share,
        (_, Some(live)) => return own::leave(site, Kind::VirtualService, live, |left| splitter.join(left), out),
        _ => return Ok(live.is_none_or(|live| own::delete(Kind::VirtualService, live, out))),
    };
    let mut wanted = own::draft(site, Kind::VirtualService, site.service(), live);
    wanted.annotate(EPOCH, Some(site.intent.epoch));
    let lowering = live.is_some_and(|live| is_lowering(splitter, live, share));
    match (live, service) {
        // A create has no version to make it fail when it lands late, so it never carries a weight.
        (None, Some(service)) if found.squatter.is_none() => {
            wanted.set(&["spec"], generated::spec(site, service, Weight::ZERO))
        }
        (None, _) => return Ok(share.is_none()),
        (Some(_), Some(service)) if !lowering => {
            wanted.set(&["spec"], generated::spec(site, service, share.weight));
            steer(site, splitter, &mut wanted, share)?;
        }
        // Calling traffic back must not depend on Istio accepting the rest of a changed spec.
        (Some(_), _) => steer(site, splitter, &mut wanted, share)?,
    }
    let moves = live.is_none_or(|live| live["spec"] != wanted["spec"]);
    let write = Write::ensure(Kind::VirtualService, live, wanted, purpose(share));
    Ok(out.done(write.map(|write| write.moving_traffic(moves))))
}
