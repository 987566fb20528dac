//! The next write to one route, given what its controller says of it.

use jiff::Timestamp;

use super::split::{Record, Split};
use crate::{
    api::{Extra, Note, Share},
    object::{Kind, Object, Shared},
    site::{Outcome, Site, Write},
    traffic,
};

/// What a route's controllers say of its current generation.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Accepted,
    /// No controller has ever reported on it, so nothing follows it.
    Unheard(String),
    /// They have yet to report on this generation.
    Pending(String),
    /// A backend that may be the canary's can't be used.
    Doubted(String),
    /// The canary's backend can't be used, so its share of requests fails.
    Unresolved(String),
    Rejected(String),
}

pub struct Route<'a> {
    pub kind: Kind,
    pub live: &'a Shared,
    /// `live`, or what it is to become apart from the canary's share.
    pub base: Object,
    pub standing: Standing,
    /// Why the proxies can't give the share that is wanted, whatever the route's status would say.
    pub obstacle: Option<String>,
    /// The canary's Service is there to point at.
    pub may_split: bool,
}

impl Route<'_> {
    /// Queues the write that leads toward `share`, and says whether the route has it already. Only a share that is more
    /// than nothing waits for the route's controller.
    pub fn steer(self, site: &Site, share: Share, out: &mut Outcome) -> bool {
        let now = Split::new(site, self.kind, self.live);
        let name = format!("{} {}/{}", self.kind, self.live.namespace(), self.live.name());
        let record = now.record.as_ref().filter(|record| record.epoch == site.intent.epoch);
        let asked = record.and_then(|record| record.asked).unwrap_or(site.now);
        let base = || Split::new(site, self.kind, &self.base).asked((!share.is_none()).then_some(asked));
        if now.record.is_none() && !self.may_split && now.share().is_none() {
            return share.is_none();
        }
        if let Some(why) = self.refusal(&now, record).filter(|_| !share.is_none()) {
            out.waiting("RouteNotAccepted", format!("the canary was taken out of {name} again: {why}"));
            self.write(site, base().recalled(Some(why)), Share::NONE, out);
            return false;
        }
        // The first write gives nothing, so that any that does is made on a version that an abort will replace.
        let is_held = share.exceeds(now.share()) && !self.may_raise(site, &now, asked, share, out);
        let next = if is_held { now.share() } else { share };
        let wanted = match self.obstacle.clone() {
            Some(why) => Err(why),
            None if share.is_none() && !self.may_split => Ok(base().recalled(None)),
            None => base().giving(next),
        };
        let fits = wanted.is_ok();
        let wanted = wanted.unwrap_or_else(|why| {
            if !share.is_none() {
                out.problem(unsupported(self.kind, self.live, share, &why));
            }
            base().recalled(None)
        });
        let written = self.write(site, wanted, next, out);
        match &self.standing {
            _ if share.is_none() => written,
            Standing::Accepted => written && fits && !is_held,
            Standing::Unheard(why)
            | Standing::Pending(why)
            | Standing::Doubted(why)
            | Standing::Unresolved(why)
            | Standing::Rejected(why) => {
                out.waiting("RouteNotAccepted", format!("{name} {why}"));
                false
            }
        }
    }

    /// Why what we put into the route does harm. It is not tried again in this epoch, or it would do so again and again.
    fn refusal(&self, now: &Split, record: Option<&Record>) -> Option<String> {
        match &self.standing {
            Standing::Rejected(why) if now.is_extended() => Some(format!("it {why}")),
            Standing::Unresolved(why) if !now.share().is_none() => Some(format!("it {why}")),
            _ => record?.refused.clone(),
        }
    }

    fn may_raise(&self, site: &Site, now: &Split, asked: Timestamp, share: Share, out: &mut Outcome) -> bool {
        let due = asked.checked_add(traffic::ENDPOINT_LAG).unwrap_or(site.now);
        if now.share().is_none() && site.now < due {
            out.wake_at(due);
            return false;
        }
        match self.standing {
            Standing::Accepted => true,
            // Which controller it is decides whether a mirror is safe.
            Standing::Unheard(_) => share.extra != Some(Extra::Mirrored),
            _ => false,
        }
    }

    fn write(&self, site: &Site, wanted: Object, share: Share, out: &mut Outcome) -> bool {
        let purpose = traffic::purpose(share);
        if !site.owns(&wanted) {
            return traffic::shift(self.kind, self.live, wanted, &purpose, out);
        }
        let moves = self.live["spec"] != wanted["spec"];
        out.done(Write::ensure(self.kind, Some(self.live), wanted, purpose).map(|write| write.moving_traffic(moves)))
    }
}

pub fn unsupported(kind: Kind, route: &Object, share: Share, why: &str) -> Note {
    let (namespace, name) = (route.namespace(), route.name());
    Note::new("RouteUnsupported", format!("{kind} {namespace}/{name} can't give the canary {share}, as {why}"))
}
