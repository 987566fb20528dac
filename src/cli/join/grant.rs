//! Chooses the hub's account in a member, and gives it its rights.

use anyhow::{Result, bail};

use super::{
    Log,
    account::{self, Account, SYSTEM, TENANT},
    plan::Member,
    store::{Store, named},
};
use crate::hub::{Hub, snapshot::Snapshot};
use tidegate_api::{access::MAX_NAMESPACES, object::Object, some_of};

/// On a tenant's service account: the UID of its hub's `kube-system`. Two hubs may have a namespace of the same name.
const HUB: &str = "tidegate.dev/hub-uid";

/// Whether `live`, a tenant's service account, is known to be another hub's than that with `hub_uid`.
fn is_foreign(live: &Object, hub_uid: Option<&str>) -> bool {
    live.annotation(HUB).zip(hub_uid).is_some_and(|(theirs, ours)| theirs != ours)
}

/// The account that an earlier `join --namespaces` made for this namespace of the hub. It is read from the member,
/// because the tenant may be able to edit what is on the hub.
pub async fn earlier_tenant(member: &Store, hub_namespace: &str, hub_uid: Option<&str>) -> Result<Option<Account>> {
    let mut account = Account::for_tenant(hub_namespace, Vec::new());
    if member.get(&account.service_account()).await?.is_some_and(|live| is_foreign(&live, hub_uid)) {
        return Ok(None);
    }
    let like = named("rbac.authorization.k8s.io/v1", "RoleBinding", "", "");
    let bindings = member.list_like(&like, &format!("{TENANT}={}", account.name)).await?;
    account.namespaces = bindings.iter().map(|binding| binding.namespace().into()).collect();
    let exists = !bindings.is_empty() || member.get(&account.service_account()).await?.is_some();
    Ok(exists.then_some(account))
}

/// Fails if a tenant can't have these namespaces, or needs another.
pub async fn check_namespaces(account: &Account, store: &Store, hub: &Hub, member: &Member<'_>) -> Result<()> {
    if store.get(&account.service_account()).await?.is_some_and(|live| is_foreign(&live, member.hub_uid)) {
        bail!(
            "namespace {} of another hub is a tenant of {}; join from another namespace",
            member.namespace,
            member.name
        );
    }
    if account.namespaces.is_empty() {
        bail!("{} was joined for namespaces that have all gone; pass --namespaces, or leave it first", member.name);
    }
    if account.namespaces.len() > MAX_NAMESPACES {
        bail!("--namespaces has {}, and the limit is {MAX_NAMESPACES}", account.namespaces.len());
    }
    for namespace in &account.namespaces {
        if [SYSTEM, "kube-system"].contains(&namespace.as_str()) {
            bail!("rights in {namespace} amount to rights in the whole cluster; leave it out of --namespaces");
        }
        if store.get(&named("v1", "Namespace", "", namespace)).await?.is_none() {
            bail!("{} has no namespace {namespace}; create it, or correct --namespaces", store.place);
        }
    }
    let is_left_out = |rollout: &Snapshot| {
        let namespace = rollout.object["spec"]["workload"]["namespace"].as_str().filter(|own| !own.is_empty());
        rollout.status.cluster(member.name).is_some_and(|cluster| cluster.primary.is_some())
            && !account.namespaces.iter().any(|own| own == namespace.unwrap_or(member.namespace))
    };
    let mut left_out = Snapshot::list_readable(hub).await?;
    left_out.retain(is_left_out);
    if !left_out.is_empty() {
        bail!(
            "the workloads of {} are in other namespaces of {}; add those to --namespaces, or remove the rollouts first",
            some_of(left_out.iter().map(Snapshot::name)),
            member.name
        );
    }
    Ok(())
}

/// `earlier` is the tenant's account as it was. It loses the namespaces that `account` lacks.
pub async fn install(
    member: &Store,
    account: &Account,
    earlier: Option<&Account>,
    hub_uid: Option<&str>,
    log: &mut Log,
) -> Result<()> {
    let namespace = named("v1", "Namespace", "", SYSTEM);
    for mut object in [namespace].into_iter().chain(account.shared_roles()?).chain(account.own_objects()) {
        if account.is_tenant && object["kind"] == "ServiceAccount" {
            object.annotate(HUB, hub_uid);
        }
        log.add(member, &object, member.ensure(&object, |live| account::keeping_subjects(&object, live)).await?)?;
    }
    for dropped in earlier.iter().flat_map(|one| &one.namespaces).filter(|one| !account.namespaces.contains(one)) {
        let binding = account.tenant_binding(dropped);
        log.add(member, &binding, member.delete(&binding).await?)?;
    }
    Ok(())
}
