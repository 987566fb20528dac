//! `leave`: takes a cluster out of its Fleets, and removes what `join` made. A failed run can be repeated.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Log,
    account::{Account, SYSTEM, TENANT},
    agent, grant,
    plan::{IDENTITY, Member},
    store::{Effect, Store, kube_system, named, title},
};
use crate::{
    cli::{
        bulk,
        eject::{self, WorkloadId},
        guards, workloads,
    },
    hub::{
        Hub,
        connection::{Connection, object_name},
        liveness,
        snapshot::Snapshot,
        target::POLL,
    },
    terminal::{
        output::{self, Format},
        text::Line,
    },
};
use tidegate_api::{
    ApplicationSpec, AttachedCluster, Fleet, Rollout,
    object::{Kind, Object, json::items},
    some_of,
};
use tidegate_cluster::Cluster;
use tidegate_reconcile::{context::is_claimed, delivery, fail_safe::heartbeat, workload};

#[derive(clap::Args)]
pub struct Options {
    /// The member's name
    #[arg(value_name = "CLUSTER", value_parser = object_name)]
    name: String,
    /// Leave only this Fleet [default: all in the namespace]
    #[arg(long, value_parser = object_name)]
    fleet: Option<String>,
    /// The member's kubeconfig context [default: the one with its name]
    #[arg(long, value_name = "CONTEXT")]
    member_context: Option<String>,
    /// Eject the workloads whose manifests have a rejected or unreleased change
    #[arg(long)]
    eject: bool,
    /// Let Flux uninstall what Applications have delivered to the cluster
    #[arg(long)]
    prune: bool,
    /// Leave the service account, its role and the guards in the member
    #[arg(long)]
    keep_role: bool,
    #[command(flatten)]
    settings: eject::Settings,
}

/// What the hub has of the member.
struct Membership {
    attached: Option<Object>,
    secret: Option<Object>,
    /// The Fleets to leave.
    fleets: Vec<Object>,
    /// Whether another Fleet keeps the cluster.
    stays: bool,
}

pub async fn run(options: &Options, connection: &Connection, format: Option<Format>) -> Result<()> {
    let (name, end) = (&options.name, Instant::now() + options.settings.timeout);
    let (hub, store) = (Hub::connect(connection).await?, Store::new(connection.config().await?, "hub")?);
    let membership = read(&hub, &store, options).await?;
    let mut rollouts = using(&hub, options).await?;
    liveness::check(&hub, &mut rollouts).await;
    if let Some(why) = rollouts.iter().find_map(|rollout| rollout.no_controller.as_ref()) {
        bail!("{why}. With no controller, run `tidegate eject --all -A --context {name}`");
    }
    let member = connect(options, connection, &membership, &rollouts).await;
    let held = Vec::from_iter(rollouts.iter().filter(|rollout| has_held_change(rollout, name)));
    match (&held[..], &member) {
        (_, Err(error)) if options.eject => bail!("--eject needs the member: {error:#}"),
        ([_, ..], _) if !options.eject => bail!(
            "in {name}, the manifests of {} have a change that is rejected or not released, which can't be handed back; \
             revert or release it, or pass --eject to put back the revision that serves",
            some_of(held.iter().map(|rollout| rollout.name()))
        ),
        _ => {}
    }
    check_deliveries(&store, &hub.namespace, &membership, options).await?;
    if options.settings.dry_run {
        let fleets = some_of(membership.fleets.iter().map(Object::name));
        let rollouts = Vec::from_iter(rollouts.iter().map(Snapshot::name));
        let line =
            format!("{name} would leave the Fleets [{fleets}], and get back the workloads of [{}]", some_of(&rollouts));
        return output::show(format, &json!({"name": name, "rollouts": rollouts}), &[Line::plain(line)]);
    }

    let mut log = Log { format, steps: Vec::new() };
    for fleet in &membership.fleets {
        log.add(&store, fleet, store.ensure(fleet, |live| without(live.unwrap_or(fleet), name)).await?)?;
        if is_claimed(fleet) {
            output::remark(format!("warning: {} comes from a manifest; remove {name} there too", title(fleet)));
        }
    }
    until_handed_back(&hub, options, end).await?;
    if let Ok(member) = &member {
        finish_hand_back(&hub, member, options, &log).await?;
    }
    if !membership.stays {
        detach(&store, &membership, end, &mut log).await?;
        if let Ok(member) = &member {
            let hub_uid = store.identity().await;
            let like = Member { namespace: &hub.namespace, name, identity: "", hub_uid: hub_uid.as_deref() };
            if let Err(error) = agent::unlink(member, &like, &mut log).await {
                output::remark(format!("warning: an agent in {name} may keep trying to connect: {error:#}"));
            }
        }
        match member {
            _ if options.keep_role => {}
            Ok(member) => remove_role(&hub, &store, &member, &mut log).await?,
            Err(error) => output::remark(format!("warning: the role stays in {name}: {error:#}")),
        }
        // This goes last, because it tells a second run which cluster the name stood for.
        if let Some(secret) = &membership.secret {
            log.add(&store, secret, store.delete(secret).await?)?;
        }
    }
    let data = json!({"name": name, "namespace": hub.namespace, "steps": log.steps});
    output::show(format, &data, &[Line::plain(format!("{name} has left"))])
}

async fn read(hub: &Hub, store: &Store, Options { name, fleet, .. }: &Options) -> Result<Membership> {
    let like = Member { namespace: &hub.namespace, name, identity: "", hub_uid: None };
    let attached = store.get(&like.attached(&Default::default())).await?;
    let secret = store.get(&Object::new(Kind::Secret, &hub.namespace, &like.secret_name())).await?;
    let secret = secret.filter(|secret| secret.annotation(IDENTITY).is_some());
    let all = hub.list::<Fleet>(Some(&hub.namespace), None).await?.into_iter().map(Object);
    let listing = all.filter(|one| items(&one["spec"]["clusters"]).iter().any(|cluster| cluster["name"] == **name));
    let (fleets, others): (Vec<_>, Vec<_>) =
        listing.partition(|one| fleet.as_ref().is_none_or(|fleet| fleet == one.name()));
    if fleets.is_empty() && !others.is_empty() {
        bail!("{name} is not in that Fleet; it is in {}", some_of(others.iter().map(Object::name)));
    }
    if fleets.is_empty() && attached.is_none() && secret.is_none() {
        bail!("there is no member {name} in namespace {}; check the name and -n", hub.namespace);
    }
    Ok(Membership { attached, secret, fleets, stays: !others.is_empty() })
}

/// Connects to the member with the user's own credentials, and makes sure that it is the right cluster.
async fn connect(
    options: &Options,
    connection: &Connection,
    membership: &Membership,
    rollouts: &[Snapshot],
) -> Result<Store> {
    let context = options.member_context.as_ref().unwrap_or(&options.name);
    let config =
        connection.config_of(context).await.map_err(|error| anyhow!("{error}; pass it as --member-context"))?;
    let member = Store::new(config, &options.name)?;
    let system = member.get(&kube_system()).await?.context("it has no kube-system")?;
    let joined =
        [&membership.attached, &membership.secret].into_iter().flatten().find_map(|one| one.annotation(IDENTITY));
    let seen = rollouts.iter().find_map(|rollout| rollout.status.cluster(&options.name)?.uid.as_deref());
    match joined.or(seen) {
        Some(joined) if joined != system.uid() => {
            bail!("context {context} leads to another cluster than {}; pass --member-context", options.name)
        }
        None if options.member_context.is_none() => bail!("it was not added by `join`; pass --member-context"),
        _ => Ok(member),
    }
}

/// The Rollouts of the Fleets to leave that still have the cluster.
async fn using(hub: &Hub, Options { name, fleet, .. }: &Options) -> Result<Vec<Snapshot>> {
    let all: Result<Vec<_>> =
        hub.list::<Rollout>(Some(&hub.namespace), None).await?.into_iter().map(Snapshot::read).collect();
    let is_using =
        |one: &Snapshot| one.status.cluster(name).is_some() && fleet.as_ref().is_none_or(|fleet| fleet == one.fleet());
    Ok(all?.into_iter().filter(is_using).collect())
}

fn has_held_change(rollout: &Snapshot, cluster: &str) -> bool {
    let cluster = rollout.status.cluster(cluster).filter(|cluster| cluster.baseline.is_some());
    cluster.is_some_and(|cluster| cluster.rejected.is_some() || cluster.has_unreleased_change())
}

/// Fails if leaving would make Flux uninstall something, unless the user has asked for that.
async fn check_deliveries(store: &Store, namespace: &str, membership: &Membership, options: &Options) -> Result<()> {
    let may_stay = membership.stays && !options.prune;
    let applications = if may_stay { store.list(Kind::Application, namespace).await? } else { Vec::new() };
    let is_left = |sync: &&Object| !may_stay || may_come_through(sync, &membership.fleets, &applications);
    let mut pruned = Vec::new();
    for kind in delivery::SYNC_KINDS.into_iter().filter(|_| !options.prune) {
        let prunes = |one: &&Object| one["spec"]["suspend"] != true && one["spec"]["prune"] != false;
        let all = store.list(kind, namespace).await?;
        let own =
            all.iter().filter(|one| delivery::cluster_of(one) == Some(&options.name)).filter(prunes).filter(is_left);
        pruned.extend(own.map(|one| format!("{kind} {}", one.name())));
    }
    if pruned.is_empty() {
        return Ok(());
    }
    bail!(
        "Flux would uninstall what {} delivered to {}, including any data; pass --prune to let it, or run `flux suspend` on \
         those to keep what they installed",
        some_of(pruned),
        options.name
    )
}

/// Whether the Application or Fleet that made `sync` delivers through one of `fleets`. If in doubt, it does.
fn may_come_through(sync: &Object, fleets: &[Object], applications: &[Object]) -> bool {
    let is_one = |name: &str| fleets.iter().any(|fleet| fleet.name() == name);
    let owner = match delivery::owner_of(sync) {
        Some((Kind::Fleet, name)) => return is_one(name),
        Some((_, name)) => applications.iter().find(|one| one.name() == name),
        None => None,
    };
    owner.and_then(|owner| ApplicationSpec::deserialize(&owner["spec"]).ok()).is_none_or(|spec| {
        spec.sync_policies.iter().filter_map(|policy| spec.destination_of(policy)).any(|to| is_one(&to.fleet))
    })
}

fn without(fleet: &Object, cluster: &str) -> Object {
    let others = items(&fleet["spec"]["clusters"]).iter().filter(|one| one["name"] != cluster).cloned();
    let mut wanted = named(fleet["apiVersion"].as_str().unwrap_or(""), "Fleet", fleet.namespace(), fleet.name());
    wanted.set(&["spec", "clusters"], Value::from_iter(others));
    wanted
}

async fn until_handed_back(hub: &Hub, options: &Options, end: Instant) -> Result<()> {
    let mut said = String::new();
    loop {
        let rollouts = using(hub, options).await?;
        let Some(first) = rollouts.first() else { return Ok(()) };
        let state = format!("waiting for {}: {}", some_of(rollouts.iter().map(Snapshot::name)), first.status.message);
        if Instant::now() >= end {
            bail!("--timeout has passed while {state}; run this again to go on");
        }
        if state != said {
            output::remark(&state);
            said = state;
        }
        sleep(POLL * 2).await;
    }
}

/// Finds the workloads that this namespace's Rollouts have left parked, and ejects them or says how to.
async fn finish_hand_back(hub: &Hub, member: &Store, options: &Options, log: &Log) -> Result<()> {
    let mut staying = Snapshot::list_readable(hub).await?;
    staying.retain(|one| one.status.cluster(&options.name).is_some());
    let has_left = |owner: &str| {
        owner
            .split_once('/')
            .is_some_and(|(namespace, name)| namespace == hub.namespace && staying.iter().all(|one| one.name() != name))
    };
    let all = workloads::list(&member.client, "").await?;
    let left = all.iter().filter(|(kind, live)| workload::eject::owner(*kind, live, &all).is_some_and(has_left));
    let left = Vec::from_iter(left.map(|(kind, live)| WorkloadId {
        kind: *kind,
        namespace: live.namespace().into(),
        name: live.name().into(),
    }));
    let context = options.member_context.as_ref().unwrap_or(&options.name);
    if !options.eject {
        for WorkloadId { kind, namespace, name } in &left {
            output::remark(format!(
                "warning: {kind} {namespace}/{name} is still held; run `tidegate eject {}/{name} -n {namespace} --context {context}`",
                kind.crd_name()
            ));
        }
        return Ok(());
    }
    let cluster = Cluster::connect(member.client.clone(), "");
    let mut failures = Vec::new();
    for entry in eject::all(&cluster, &left, &options.settings).await {
        match entry.result {
            bulk::Effect::Failed => failures.push(format!("in context {context}, {}", entry.message)),
            _ => log.say(Line::plain(format!("{}: {}", member.place, entry.message)))?,
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    bail!("{}", failures.join(". "))
}

/// Deletes the AttachedCluster, and waits until the controller has let it go.
async fn detach(store: &Store, membership: &Membership, end: Instant, log: &mut Log) -> Result<()> {
    let Some(attached) = &membership.attached else { return Ok(()) };
    store.delete(attached).await?;
    while store.get(attached).await?.is_some() {
        if Instant::now() >= end {
            bail!("--timeout has passed, and {} is still there; its conditions say why", title(attached));
        }
        sleep(POLL).await;
    }
    log.add(store, attached, Effect::Deleted)
}

async fn remove_role(hub: &Hub, hub_store: &Store, member: &Store, log: &mut Log) -> Result<()> {
    let system = member.get(&kube_system()).await?.unwrap_or_else(kube_system);
    let hub_uid = hub_store.identity().await;
    let tenant = grant::earlier_tenant(member, &hub.namespace, hub_uid.as_deref()).await?;
    for object in tenant.iter().flat_map(|own| [own.permanent_token()].into_iter().chain(own.own_objects())) {
        log.add(member, &object, member.delete(&object).await?)?;
    }
    // The namespace stays, as it may hold a controller.
    let account = Account::for_cluster(hub_uid.as_deref() == Some(system.uid()));
    let mut objects = [vec![account.permanent_token()], account.own_objects(), account.shared_roles()?].concat();
    objects.extend(Account::for_tenant(&hub.namespace, Vec::new()).shared_roles()?);
    if let Some(why) = other_user(hub, member, system.uid(), &objects).await? {
        output::remark(format!("the role stays in {}, as {why}", member.place));
        return Ok(());
    }
    let mutating = guards::mutating(&member.client).await?.into_iter().flat_map(|guards| guards.objects);
    for object in objects.into_iter().chain(guards::validating()?.objects).chain(mutating) {
        log.add(member, &object, member.delete(&object).await?)?;
    }
    if member.get(&Object::new(Kind::Lease, SYSTEM, heartbeat::LEASE)).await?.is_some() {
        output::remark(format!("the agent in {} has lost its account; uninstall it", member.place));
        member.delete(&Object::new(Kind::Lease, SYSTEM, heartbeat::LEASE)).await?;
    }
    Ok(())
}

/// Who else may need the role in the member.
async fn other_user(hub: &Hub, member: &Store, uid: &str, objects: &[Object]) -> Result<Option<String>> {
    let Ok(attached) = hub.list::<AttachedCluster>(None, None).await else {
        return Ok(Some("you may not see whether another namespace of the hub uses the cluster".into()));
    };
    if let Some(other) = attached.into_iter().map(Object).find(|one| one.annotation(IDENTITY) == Some(uid)) {
        return Ok(Some(format!("namespace {} of the hub uses the cluster too", other.namespace())));
    }
    for binding in objects.iter().filter(|object| object["subjects"].is_array()) {
        if member
            .get(binding)
            .await?
            .is_some_and(|live| items(&live["subjects"]).len() > items(&binding["subjects"]).len())
        {
            return Ok(Some(format!("{} has other subjects", title(binding))));
        }
    }
    if let Some(binding) =
        member.list_like(&named("rbac.authorization.k8s.io/v1", "RoleBinding", "", ""), TENANT).await?.first()
    {
        return Ok(Some(format!("another tenant has rights in namespace {}", binding.namespace())));
    }
    let all = workloads::list(&member.client, "").await?;
    let held = all.iter().find(|(_, live)| workload::eject::is_held(live));
    Ok(held.map(|(kind, live)| format!("{kind} {}/{} is still held", live.namespace(), live.name())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_one_fleet_uninstalls_only_what_may_come_through_it() {
        let application = |name: &str, fleet: &str| {
            let mut application = Object::new(Kind::Application, "web", name);
            application.set(&["spec"], json!({"syncPolicies": [{"destination": {"fleet": fleet}}]}));
            application
        };
        let (left, all) =
            ([Object::new(Kind::Fleet, "web", "a")], [application("shop", "a"), application("cart", "b")]);
        let cases = [
            ("Application/shop", true),
            ("Application/cart", false),
            ("Application/gone", true),
            ("Fleet/a", true),
            ("Fleet/b", false),
        ];
        for (owner, expected) in cases {
            let mut sync = Object::new(Kind::Kustomization, "web", "sync");
            sync.annotate("tidegate.dev/delivered-for", Some(owner));
            assert_eq!(may_come_through(&sync, &left, &all), expected, "{owner}");
        }
    }
}
