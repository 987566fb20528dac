//! Compares the Flux objects that should exist with those that do, and plans the writes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Guards, Owner, PART, SOURCE_KINDS, SYNC_KINDS, Wanted, cluster_of, confirmation,
    pinning::{self, Pins},
    progress::{self, DeliveryState, Progress},
    removal,
    render::{draft, is_written, set_spec, written},
};
use crate::context::{Action, CacheMiss, CacheResult, ClusterReader, Purpose, REVISION, Write};
use tidegate_api::{
    Note, Reason,
    object::{Kind, Object, Shared},
    some_of,
};

pub struct Request<'a> {
    pub owner: Owner<'a>,
    /// Each source comes before the syncs that name it.
    pub wanted: Vec<Wanted>,
    pub guards: Guards,
    /// The kinds that may have objects to remove. A failed read is ignored for a kind that is neither listed here nor
    /// wanted.
    pub in_use: BTreeSet<Kind>,
    /// [`Plan::known`] of the last plan, which saves a search of every Flux object on the hub.
    pub known: Option<BTreeSet<(Kind, String)>>,
    /// The UID of the cluster that a name leads to, if that is known. One cluster may be attached under two names.
    pub cluster_uid: &'a (dyn Fn(&str) -> Option<String> + Sync),
    pub now: Timestamp,
    /// When this controller began to reconcile the owner.
    pub watching_since: Timestamp,
}

/// A Flux object that should exist, or that still exists.
#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub name: String,
    pub part: String,
    pub cluster: Option<String>,
    pub live: Option<Shared>,
    pub progress: Progress,
}

impl Item {
    /// Whether it only stores or finds a revision, for a delivery that moves in waves.
    pub fn is_for_pinning(&self) -> bool {
        let is_pinned = self.live.as_ref().is_some_and(|live| live.annotation(REVISION).is_some());
        self.kind == Kind::HelmChart || (SOURCE_KINDS.contains(&self.kind) && is_pinned)
    }
}

/// The objects that tidegate or Kurator has made for an owner.
pub(super) type Found = BTreeMap<(Kind, String), Shared>;

#[derive(Debug, Default)]
pub struct Plan {
    /// Each write is safe by itself. An update holds the whole object.
    pub writes: Vec<Write>,
    pub items: Vec<Item>,
    /// For each sync that is deleted without pruning, the reason.
    pub not_pruned: Vec<Note>,
    /// Syncs that Kurator left behind in clusters that are no longer selected.
    pub leftovers: Option<Note>,
    /// Every object that belongs to the owner, or may belong to it once the writes are made.
    pub known: BTreeSet<(Kind, String)>,
    /// When a delayed removal is due.
    pub wake: Option<Timestamp>,
    /// Updates that make Flux uninstall what it has installed, each with the index of its item. They are treated as
    /// removals.
    pub(super) moves: Vec<(usize, Write)>,
}

impl Plan {
    /// The progress of the object that most needs attention.
    pub fn progress(&self) -> Option<Progress> {
        let worst = self.items.iter().rev().max_by_key(|item| item.progress.state)?;
        let (Progress { state, note }, all) = (&worst.progress, self.items.len());
        let message = match self.items.iter().filter(|item| item.progress.state == *state).count() - 1 {
            _ if *state == DeliveryState::Done => format!("all {all} Flux objects are up to date, or suspended"),
            // This message already covers all the objects, and must end with its command.
            _ if note.reason == Reason::RemovalNotConfirmed => note.message.clone(),
            more if more == 0 || *state == DeliveryState::Unserved => note.message.clone(),
            more => format!("{} (and {more} more)", note.message),
        };
        Some(Progress::new(*state, note.reason.clone(), message))
    }
}

pub fn plan(reader: &dyn ClusterReader, request: &Request) -> CacheResult<Plan> {
    let (owner, mut plan) = (&request.owner, Plan::default());
    let mut found = find(reader, request)?;
    let mut claimed = BTreeSet::new();
    let mut pins = Pins::new(request, &found);
    for wanted in &request.wanted {
        let item = place(reader, request, wanted, &found, &claimed, &mut pins, &mut plan)?;
        claimed.insert((item.kind, item.name.clone()));
        plan.items.push(item);
    }
    for wanted in pins.wanted() {
        let mut item = place(reader, request, &wanted, &found, &claimed, &mut pins, &mut plan)?;
        // A revision that can't be fetched any more matters only to a sync or a release, and those report it.
        if item.live.is_some() && item.kind != Kind::HelmChart {
            item.progress = Progress::new(DeliveryState::Done, Reason::Delivered, "");
        }
        claimed.insert((item.kind, item.name.clone()));
        plan.items.push(item);
    }
    plan.known = found.keys().cloned().chain(claimed).collect();
    plan.items
        .iter()
        .filter(|item| item.live.is_some())
        .for_each(|item| drop(found.remove(&(item.kind, item.name.clone()))));
    let (unwanted, inherited): (Vec<_>, Vec<_>) =
        found.into_iter().map(|((kind, _), live)| (kind, live)).partition(|(_, live)| owner.has(live));
    let left = Vec::from_iter(inherited.iter().filter(|(kind, _)| SYNC_KINDS.contains(kind)));
    plan.leftovers = (!left.is_empty()).then(|| {
        let names = some_of(left.iter().map(|(kind, live)| format!("{kind} {}", live.name())));
        Note::new(
            Reason::Leftovers,
            format!("Kurator made {names}, which tidegate leaves alone; deleting one removes what it installed"),
        )
    });
    removal::plan(request, unwanted, &inherited, &mut plan);
    Ok(plan)
}

fn find(reader: &dyn ClusterReader, request: &Request) -> CacheResult<Found> {
    let (owner, namespace) = (&request.owner, request.owner.object.namespace());
    let candidates = |kind: Kind| -> CacheResult<Vec<Shared>> {
        let Some(known) = &request.known else { return reader.mentioning(kind, owner.object.name()) };
        let wanted = request.wanted.iter().filter(|one| one.kind == kind).flat_map(|one| &one.names);
        let known = known.iter().filter(|(own, _)| *own == kind).map(|(_, name)| name);
        let names = BTreeSet::from_iter(known.chain(wanted));
        names.into_iter().filter_map(|name| reader.get(kind, namespace, name).transpose()).collect()
    };
    // Start the reads of all kinds before returning on a cache miss, so that their watches start together.
    let kinds = SOURCE_KINDS.into_iter().chain(SYNC_KINDS).chain([Kind::HelmChart]);
    let reads = Vec::from_iter(kinds.map(|kind| (kind, candidates(kind))));
    let mut found = BTreeMap::new();
    for (kind, read) in reads {
        let needed = request.known.is_some()
            || request.in_use.contains(&kind)
            || request.wanted.iter().any(|one| one.kind == kind);
        let objects = if matches!(read, Err(CacheMiss::Failed(_))) && !needed { Vec::new() } else { read? };
        for live in objects {
            if live.namespace() == namespace && (owner.has(&live) || owner.inherits(&live)) {
                // Reading the object by name subscribes to changes of its status.
                reader.exists(kind, namespace, live.name())?;
                found.insert((kind, live.name().to_owned()), live);
            }
        }
    }
    Ok(found)
}

/// Chooses a name for `wanted`, and adds the write that it needs to `plan`.
fn place(
    reader: &dyn ClusterReader,
    request: &Request,
    wanted: &Wanted,
    found: &Found,
    claimed: &BTreeSet<(Kind, String)>,
    pins: &mut Pins,
    plan: &mut Plan,
) -> CacheResult<Item> {
    let owner = &request.owner;
    let (kind, namespace) = (wanted.kind, owner.object.namespace());
    let item = |name: &str, live, progress| Item {
        kind,
        name: name.into(),
        part: wanted.part.clone(),
        cluster: wanted.cluster.clone(),
        live,
        progress,
    };
    let [first, second] = &wanted.names;
    if !reader.serves(kind)? {
        let message = format!(
            "the hub has no {} {kind}, so nothing is delivered; install Flux 2.6 or later. Rollouts go on without it",
            kind.api_version()
        );
        return Ok(item(first, None, Progress::new(DeliveryState::Unserved, Reason::FluxMissing, message)));
    }
    // An object keeps its name even if the preferred name becomes free, because renaming means deleting it.
    let names = || [second, first].into_iter().filter(|name| !claimed.contains(&(kind, name.to_string())));
    let mut chosen = names().find_map(|name| {
        Some((name, Some(found.get(&(kind, name.clone())).filter(|live| is_for(owner, wanted, live))?)))
    });
    for name in names().rev() {
        if chosen.is_none() && !reader.exists(kind, namespace, name)? {
            chosen = Some((name, None));
        }
    }
    let Some((name, live)) = chosen else {
        let message = format!(
            "{kind} {namespace}/{second} exists and is for something else; delete it, or rename the sync policy \
             or the Application"
        );
        return Ok(item(second, None, Progress::new(DeliveryState::Stalled, Reason::NameTaken, message)));
    };
    let waiting = |why: &str| Progress::new(DeliveryState::Waiting, Reason::Delivering, format!("{kind} {name} {why}"));
    // A sync must never apply from a source that is someone else's.
    let is_foreign = |source: &Item| source.live.is_none() && source.progress.state >= DeliveryState::Stalled;
    let source = removal::source_of(&wanted.spec);
    let progress = match live {
        Some(live) if live.is_deleting() => waiting("is being deleted, and will be made again"),
        Some(live) if let Some(successor_policy) = removal::successor_policy(&request.wanted, wanted, live) => {
            let message = format!(
                "{kind} {name} would prune what policy {successor_policy} now delivers; name that policy {}, and give \
                 the others names of their own",
                wanted.part
            );
            Progress::new(DeliveryState::Stalled, Reason::PoliciesMoved, message)
        }
        _ if plan.items.iter().any(|one| source == (one.kind.name(), &*one.name) && is_foreign(one)) => {
            waiting("waits for its source")
        }
        Some(live) if let Some(held) = pinning::still_pinned(kind, live).filter(|_| wanted.in_waves.is_none()) => held,
        Some(live) if !is_written(owner, wanted, live) && SOURCE_KINDS.contains(&kind) && pins.holds(wanted) => {
            waiting("is edited once its syncs are pinned")
        }
        _ => {
            let planned = match &wanted.in_waves {
                Some(waves) => pins.write(wanted, waves, name, live),
                None => Ok(write(owner, wanted, name, live)),
            };
            match (planned, live) {
                (Err(why), _) => waiting(why),
                (Ok(None), Some(live)) => progress::of(kind, live),
                (Ok(Some(write)), Some(live)) if is_move(wanted, live, &write) => {
                    plan.moves.push((plan.items.len(), write));
                    return Ok(item(name, Some(live.clone()), waiting("is being written")));
                }
                (Ok(write), _) => {
                    plan.writes.extend(write);
                    waiting("is being written")
                }
            }
        }
    };
    // When a sync is wanted again, remove its mark, so that an old delay or confirmation can't apply to a later
    // removal.
    if let Some(live) = live.filter(|live| live.annotation(confirmation::MARK).is_some() && !live.is_deleting()) {
        let mut unmarked = Object::clone(live);
        unmarked.unannotate(confirmation::MARK);
        plan.writes.retain(|write| (write.kind, write.object().name()) != (kind, name));
        plan.writes.extend(Write::ensure(kind, Some(live), unmarked, Purpose::CancelRemoval));
    }
    Ok(item(name, live.cloned(), progress))
}

/// Whether `live`, which has one of its names, is the object of `wanted`.
fn is_for(owner: &Owner, wanted: &Wanted, live: &Object) -> bool {
    match owner.has(live) {
        true => {
            live.annotation(PART).is_some_and(|part| part.eq_ignore_ascii_case(&wanted.part))
                && cluster_of(live) == wanted.cluster.as_deref()
        }
        // If truncation gave several clusters one name, Kurator's object belongs to the cluster that it last pointed
        // at.
        false => wanted.names[0] == wanted.names[1] || live["spec"]["kubeConfig"] == wanted.spec["kubeConfig"],
    }
}

pub(super) fn existing<'a>(request: &Request, found: &'a Found, wanted: &Wanted) -> Option<&'a Shared> {
    let mut named = wanted.names.iter().filter_map(|name| found.get(&(wanted.kind, name.clone())));
    named.find(|live| is_for(&request.owner, wanted, live) && !live.is_deleting())
}

/// Whether `write` leads Flux to uninstall what `live` has installed. For a pinned sync, that is the write that makes
/// such a revision the latest.
fn is_move(wanted: &Wanted, live: &Object, write: &Write) -> bool {
    let Action::Update { after, .. } = &write.action else { return false };
    let takes_effect =
        wanted.in_waves.is_none() || after.annotation(pinning::LATEST) != live.annotation(pinning::LATEST);
    takes_effect && removal::is_moved(wanted.kind, live, &wanted.spec)
}

fn write(owner: &Owner, wanted: &Wanted, name: &str, live: Option<&Shared>) -> Option<Write> {
    // Owner references are not restored if nothing else has changed, because removing them is how the garbage collector
    // orphans an object.
    if live.is_some_and(|live| is_written(owner, wanted, live)) {
        return None;
    }
    let mut object = draft(owner, wanted, name, live);
    if SYNC_KINDS.contains(&wanted.kind) {
        pinning::forget(&mut object);
    }
    set_spec(&mut object, wanted.spec.clone(), written(owner, wanted));
    Write::ensure(wanted.kind, live, object, Purpose::WriteFluxObject)
}
