//! Hands a workload back with no hub. What the hub would know is read from the cluster's own objects.
//!
//! The revision that serves is first written into the user's workload, which is still held. The rest is the usual
//! hand-back, so it keeps the same order and waits: start the pods, switch the traffic, drain, delete.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    batches, change,
    cloned::{self, parking, rerouting},
    digests, loader, references,
    revision::{Config, REVISION, Revision, Store},
    secrets,
};
use crate::{
    context::{
        BASELINE, CacheResult, ClusterContext, ClusterReader, EPOCH, OWNER, Outcome, Purpose, REJECTED, Role,
        TEMPLATE_STASHED, Write,
    },
    karmada::is_propagated,
    traffic,
};
use tidegate_api::{
    Message, Note, Reason, RolloutSpec, RoutingProvider,
    object::{
        Kind, Object, Shared,
        json::{digest, text},
        name,
    },
    state::DesiredState,
};

/// A workload that tidegate holds, or of which it has left objects behind.
pub struct Held {
    /// Enough of the Rollout's spec for a hand-back.
    spec: RolloutSpec,
    desired: DesiredState,
    namespace: String,
    /// The Rollout, as `namespace/name`.
    pub owner: String,
    /// What serves. It is `None` if the user's workload does.
    pub serving: Option<Serving>,
}

type Configs = Vec<(Kind, Object)>;

pub struct Serving {
    pub images: Vec<String>,
    /// Whether the user's workload asks for something else, such as a rejected change.
    pub is_replacement: bool,
    /// The ConfigMaps and Secrets to create for `template`.
    pub configs: Configs,
    template: Value,
}

/// Whether `live`, a workload of the user's, is parked or held back by its partition.
pub fn is_held(live: &Object) -> bool {
    parking::is_gated(live) || batches::held_revision(live).is_some()
}

/// The Rollout that holds `live`, as `namespace/name`. `all` has the cluster's workloads.
pub fn owner<'a>(kind: Kind, live: &'a Object, all: &'a [(Kind, Object)]) -> Option<&'a str> {
    if live.is_ours() || !is_held(live) {
        return None;
    }
    let primary = Role::Primary.workload(live.name());
    let found =
        all.iter().find(|(other, one)| (*other, one.namespace(), one.name()) == (kind, live.namespace(), &primary));
    live.annotation(OWNER).or_else(|| found?.1.annotation(OWNER))
}

/// Reads how a workload is held. The inner error says why it can't be ejected.
pub fn inspect(
    reader: &dyn ClusterReader,
    (kind, namespace, name): (Kind, &str, &str),
    drain_seconds: u32,
) -> CacheResult<Result<Option<Held>, String>> {
    let spec = json!({
        "trafficRoutingProvider": RoutingProvider::None,
        "workload": {"apiVersion": kind.api_version(), "kind": kind.name(), "name": name},
        "rolloutPolicy": {"drainSeconds": drain_seconds},
    });
    let mut held = match serde_json::from_value(spec) {
        Ok(spec) => {
            let desired = DesiredState { leave: true, ..DesiredState::default() };
            Held { spec, desired, namespace: namespace.into(), owner: String::new(), serving: None }
        }
        Err(error) => return Ok(Err(error.to_string())),
    };
    let live = reader.get(kind, namespace, name)?;
    let holder = held.holder(reader)?;
    let revisions = reader.ours(Kind::ControllerRevision, namespace, &held.context(reader).mark())?;
    let live = match (live, &holder) {
        (None, Some(_)) => return Ok(Err("it was deleted, and its primary still serves; apply it again first".into())),
        (None, None) => {
            return Ok(Err(
                "it does not exist; check the name and -n, and that --context is the member and not the hub".into(),
            ));
        }
        (Some(live), _) if live.is_ours() => {
            return Ok(Err("it is one of tidegate's copies; name the workload that it was made from".into()));
        }
        (Some(live), None) if is_held(&live) => {
            return Ok(Err("it is parked and has no primary, so no revision is known to be good; replace it".into()));
        }
        (Some(_), None) if revisions.is_empty() => return Ok(Ok(None)),
        (Some(live), _) if is_propagated(&live) => {
            return Ok(Err("Karmada propagates it, and would undo the edits; remove its Rollout instead".into()));
        }
        (Some(live), _) => live,
    };
    held.owner = holder.iter().chain(&revisions).find_map(|one| one.annotation(OWNER)).unwrap_or_default().into();
    let mut epoch = live.number(EPOCH).unwrap_or(0);
    if !kind.is_partitioned() {
        let routing = rerouting::in_use(&held.context(reader), holder.as_deref())?;
        held.spec.block.traffic_routing_provider = routing.provider;
        held.spec.block.service_name = routing.service;
        let of_router = traffic::descriptor(routing.provider).abilities.drain_seconds;
        held.spec.block.rollout_policy.drain_seconds = of_router.max(Some(drain_seconds));
        epoch = cloned::eject::latest_epoch(&held.context(reader), traffic::router(routing.provider))?;
    }
    // A new epoch makes any write fail that a controller had under way when it stopped.
    held.desired.epoch = epoch.saturating_add(1);
    held.desired.withdrawn_epoch = held.desired.epoch;

    let Some(holder) = holder else { return Ok(Ok(Some(held))) };
    let Some(hash) = serving_revision(&holder) else {
        return Ok(Err(format!("{} doesn't say which revision it runs", holder.name())));
    };
    let ctx = held.context(reader);
    let store = Store::read(&ctx)?;
    let Some(revision) = store.get(&hash) else {
        return Ok(Err(format!("the ControllerRevision of revision {hash}, which serves, was deleted; restore it")));
    };
    let (mut template, mut configs) = match restored_template(&ctx, revision)? {
        Ok(restored) => restored,
        Err(why) => return Ok(Err(why)),
    };
    configs.extend(
        secrets::originals(&ctx, revision, holder.as_workload().pod_template())?
            .into_iter()
            .map(|one| (Kind::Secret, one)),
    );
    pin_build(&ctx, &live, &holder, revision, &mut template)?;
    let is_replacement = parking::own_pod_template(&live) != template || live.annotation(TEMPLATE_STASHED).is_some();
    held.serving = Some(Serving { images: change::images(&template), is_replacement, configs, template });
    held.desired.keep = vec![hash.clone()];
    held.desired.baseline = Some(hash.clone());
    held.desired.primary = Some(hash);
    Ok(Ok(Some(held)))
}

/// The primary's revision, unless that is rejected and the primary has yet to be rolled back.
fn serving_revision(holder: &Object) -> Option<String> {
    let primary = holder.annotation(REVISION).filter(|own| holder.annotation(REJECTED) != Some(own));
    batches::held_revision(holder).or(primary.or(holder.annotation(BASELINE)).map(str::to_owned))
}

/// The pod template of `revision`. A ConfigMap or Secret that has changed since is not overwritten, because other
/// workloads may read it. The template then refers to a new one, with the content that the pods have now. If
/// the pods have an optional one as absent, nothing is created under the new name.
fn restored_template(ctx: &ClusterContext, revision: &Revision) -> CacheResult<Result<(Value, Configs), String>> {
    let mut configs = Vec::new();
    let mut renamed = Vec::new();
    for (kind, original, config) in revision.all_configs() {
        let (live, copy) = (ctx.get(kind, original), ctx.get(kind, &config.copy_name(ctx.workload(), original)));
        if Config::of(kind, live?.as_ref()) == *config {
            continue;
        }
        let name = name::bounded(original, &format!("-{}", &digest(&json!(config.keys))[..8]), name::OBJECT);
        if config.keys.is_some() {
            let Some(copy) = copy? else {
                return Ok(Err(format!(
                    "{kind} {original} has changed since the revision that serves, and tidegate's copy of it was \
                     deleted; put the earlier content back"
                )));
            };
            let mut kept = Object::new(kind, ctx.namespace, &name);
            ["type", "data", "binaryData"].into_iter().for_each(|field| kept.set(&[field], copy[field].clone()));
            configs.push((kind, kept));
        }
        renamed.push((kind, original, name));
    }
    let mut template = revision.template().clone();
    references::rewrite(&mut template, |reference| {
        let found = renamed.iter().find(|(kind, original, _)| (*kind, *original) == (reference.kind, &*reference.name));
        found.filter(|_| reference.read_by_pod).map(|(.., name)| name.clone())
    });
    Ok(Ok((template, configs)))
}

/// Pins `template` to the build that serves, if its tags may have been pushed again since.
fn pin_build(
    ctx: &ClusterContext,
    live: &Object,
    holder: &Object,
    revision: &Revision,
    template: &mut Value,
) -> CacheResult<()> {
    if ctx.kind().is_partitioned() {
        batches::pinned(live, revision).into_iter().for_each(|pinned| *template = pinned);
        return Ok(());
    }
    let own = parking::own_pod_template(live);
    let tags = |template| Vec::from_iter(change::containers(template).map(|one| text(&one["image"]).split('@').next()));
    // A change that keeps every tag, such as a restart, is how a new build of the same tag is deployed.
    let may_be_new_build = own != *template && own != *revision.template() && tags(&own) == tags(revision.template());
    cloned::eject::pin_recorded(holder, &revision.hash, template);
    if may_be_new_build {
        let pods = ctx.reader.pods(ctx.namespace, &holder.as_workload().pod_labels())?;
        digests::pin(template, &digests::running(&pods, &digests::same_tags(revision.template(), revision.template())));
    }
    Ok(())
}

impl Held {
    fn context<'a>(&'a self, reader: &'a dyn ClusterReader) -> ClusterContext<'a> {
        let Held { spec, owner, namespace, desired, .. } = self;
        ClusterContext { reader, spec, owner, namespace, desired, now: Timestamp::UNIX_EPOCH }
    }

    /// The object that says what serves: the primary, or the workload itself if it is updated in place.
    fn holder(&self, reader: &dyn ClusterReader) -> CacheResult<Option<Shared>> {
        let ctx = self.context(reader);
        if ctx.kind().is_partitioned() {
            return Ok(ctx.get(ctx.kind(), ctx.workload())?.filter(|live| is_held(live)));
        }
        Ok(ctx.get(ctx.kind(), &Role::Primary.workload(ctx.workload()))?.filter(|primary| ctx.owns(primary)))
    }

    /// A harmless write that a running controller undoes at once. If it is needed a second time, one is running.
    pub fn probe(&self, reader: &dyn ClusterReader) -> CacheResult<Option<Write>> {
        let (kind, Some(holder)) = (self.context(reader).kind(), self.holder(reader)?) else { return Ok(None) };
        let mut wanted = Object::clone(&holder);
        if kind.is_partitioned() {
            wanted.unannotate(OWNER);
        } else {
            wanted.annotate(cloned::eject::HANDING_BACK, Some(true));
        }
        Ok(Write::ensure(kind, Some(&holder), wanted, Purpose::BeginHandBack))
    }

    /// Plans the next writes. The workload is handed back once the outcome has `observed.left`.
    pub fn plan(&self, reader: &dyn ClusterReader, now: Timestamp) -> CacheResult<Outcome> {
        let ctx = ClusterContext { now, ..self.context(reader) };
        let mut out = Outcome::default();
        let Some(live) = ctx.get(ctx.kind(), ctx.workload())? else {
            out.problem(Note::new(
                Reason::WorkloadMissing,
                Message::new("the workload has been deleted", "apply it again"),
            ));
            return Ok(out);
        };
        for (kind, config) in self.serving.iter().flat_map(|serving| &serving.configs) {
            if !reader.exists(*kind, ctx.namespace, config.name())? {
                out.queue(Write::ensure(*kind, None, config.clone(), Purpose::Restore));
            }
        }
        let template = self.serving.as_ref().map(|serving| &serving.template);
        if !out.writes.is_empty() {
            return Ok(out);
        }
        if ctx.kind().is_partitioned() {
            return in_place(&ctx, &live, template);
        }
        cloned::eject::plan(&ctx, traffic::router(self.spec.block.traffic_routing_provider), template, &mut out)?;
        loader::plan(&ctx, &mut out);
        out.observed.left &= out.writes.is_empty();
        out.writes.sort_by_key(|write| !write.moves_traffic);
        Ok(out)
    }
}

fn in_place(ctx: &ClusterContext, live: &Shared, template: Option<&Value>) -> CacheResult<Outcome> {
    if let Some(template) = template.filter(|_| is_held(live)) {
        let staying = DesiredState { leave: false, ..ctx.desired.clone() };
        let asked = super::plan(&ClusterContext { desired: &staying, ..*ctx })?.observed.source;
        let mut wanted = Object::clone(live);
        if asked.map(|asked| asked.revision) != ctx.desired.primary {
            wanted.set(&["spec", "template"], template.clone());
            wanted.unannotate(TEMPLATE_STASHED);
        }
        if let Some(write) = Write::ensure(ctx.kind(), Some(live), wanted, Purpose::Eject) {
            return Ok(Outcome { writes: vec![write], ..Outcome::default() });
        }
    }
    let mut out = super::plan(ctx)?;
    out.observed.left &= !is_held(live);
    for record in ctx.ours(Kind::ConfigMap)? {
        out.observed.left &= out.is_done_else_queue(Write::delete(Kind::ConfigMap, &record));
    }
    Ok(out)
}
