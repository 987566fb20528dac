//! `join`: makes a cluster a member of a Fleet. Every step is idempotent, so a failed run can be repeated.

pub mod account;
mod agent;
mod direct;
mod grant;
mod guards;
pub mod leave;
mod plan;
mod store;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use url::Url;

use crate::{
    hub::{
        Hub,
        connection::{Connection, namespace, object_name},
    },
    terminal::{
        output::{self, Format},
        text::{Line, Tone},
    },
};
use account::{Account, SYSTEM};
use plan::Member;
use store::{Effect, Store, kube_system, named, title};
use tidegate_api::{
    AttachedCluster,
    access::{self, CONNECTION},
    object::{Kind, Object, json::text},
    validate::{is_label, is_object_name},
};
use tidegate_cluster::kubeconfig::Access;
use tidegate_reconcile::context::is_claimed;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The kubeconfig context of the cluster that joins; --context is the hub's
    #[arg(id = "member", value_name = "CONTEXT")]
    context: String,
    /// The Fleet, which is created if it is missing
    #[arg(long, value_parser = object_name)]
    fleet: String,
    /// A label for waves and destinations to select by, such as ring=pilot
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// The member's name [default: the context's]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The address at which the hub reaches the member's API server [default: that of the previous join, or the
    /// context's]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The name in that server's certificate, if it differs from the address
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The member's Prometheus, as in http://prometheus.monitoring:9090 [default: the Fleet's, or Istio's]
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// Have the member's agent connect to the hub, for a member that the hub can't dial
    #[arg(long, conflicts_with_all = ["server", "tls_server_name", "namespaces", "token"])]
    agent: bool,
    /// Give this namespace of the hub an account of its own, with rights only in these namespaces of the member
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace, value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Whether the controller renews the token, or it never expires [default: as in the previous join, or renewed]
    #[arg(long, value_name = "SORT", value_parser = ["renewed", "permanent"])]
    token: Option<String>,
    /// Replace an existing member of this name that points to another cluster, or was set up by hand
    #[arg(long)]
    replace: bool,
}

impl Options {
    /// `earlier` is the connection that the previous join made.
    fn connection(&self, earlier: Option<access::Connection>) -> access::Connection {
        use access::Connection::*;
        match (self.token.as_deref(), earlier) {
            _ if self.agent => Agent,
            (Some("permanent"), _) | (None, Some(PermanentToken)) => PermanentToken,
            (None, Some(Agent)) if self.server.is_none() && self.namespaces.is_empty() => Agent,
            _ => RenewedToken,
        }
    }
}

fn label(pair: &str) -> Result<(String, String), &'static str> {
    let legal = pair.split_once('=').filter(|(key, value)| is_label(key, value));
    let illegal = "write KEY=VALUE, each of at most 63 letters, digits, `-`, `_` and `.`";
    legal.map(|(key, value)| (key.into(), value.into())).ok_or(illegal)
}

/// Validates a URL here, because clap would print any password in its error.
fn check_url(flag: &str, address: Option<&str>, schemes: &[&str]) -> Result<()> {
    let is_fit = |url: Url| schemes.contains(&url.scheme()) && url.username().is_empty() && url.password().is_none();
    if address.is_some_and(|address| !Url::parse(address).is_ok_and(is_fit)) {
        bail!("{flag} is not a plain URL; write {}://HOST:PORT, with no user or password", schemes[0]);
    }
    Ok(())
}

/// Prints each step as it completes, so that a failed run shows how far it got.
struct Log {
    format: Option<Format>,
    steps: Vec<Value>,
}

impl Log {
    fn add(&mut self, store: &Store, object: &Object, effect: Effect) -> Result<()> {
        let (kind, name, namespace) = (&object["kind"], object.name(), &object["metadata"]["namespace"]);
        self.steps.push(
            json!({"cluster": store.place, "kind": kind, "namespace": namespace, "name": name, "result": effect}),
        );
        let tone = if effect == Effect::Unchanged { Tone::Faint } else { Tone::Good };
        self.say(Line::plain(format!("{}: {} ", store.place, title(object))).add(tone, text(&json!(effect))))
    }

    fn say(&self, line: Line) -> Result<()> {
        if self.format.is_none() { output::show(None, &(), &[line]) } else { Ok(()) }
    }
}

pub async fn run(options: &Options, connection: &Connection, format: Option<Format>) -> Result<()> {
    let (name, fleet) = (options.name.as_deref().unwrap_or(&options.context), &options.fleet);
    if !is_object_name(name) || name.len() > 63 {
        bail!("{name} can't be a member's name; pass --name with at most 63 lower-case letters, digits, `-` and `.`");
    }
    check_url("--server", options.server.as_deref(), &["https"])?;
    check_url("--prometheus", options.prometheus.as_deref(), &["http", "https"])?;
    let (config, lister) = (connection.config_of(&options.context).await?, Hub::connect(connection).await?);
    let (member_store, hub) = (Store::new(config.clone(), name)?, Store::new(connection.config().await?, "hub")?);

    // Nothing is written until both clusters have answered and the member is known not to conflict with another.
    let known = lister.list::<AttachedCluster>(Some(&lister.namespace), None).await?;
    let system = member_store.get(&kube_system()).await?;
    let system =
        system.with_context(|| format!("context {} leads to no cluster; check its server", options.context))?;
    let hub_uid = hub.identity().await;
    let member = Member { namespace: &lister.namespace, name, identity: system.uid(), hub_uid: hub_uid.as_deref() };
    let secret = hub.get(&Object::new(Kind::Secret, member.namespace, &member.secret_name())).await?;
    let live_fleet = hub.get(&member.fleet(fleet, None)).await?;
    member.check(
        &Vec::from_iter(known.into_iter().map(Object)),
        secret.as_ref(),
        live_fleet.as_ref(),
        options.replace,
    )?;

    if live_fleet.as_ref().is_some_and(|live| live["spec"]["karmada"].is_object()) {
        bail!("Fleet {fleet} takes its clusters from Karmada; join the cluster to Karmada, or name another Fleet");
    }

    let is_new_namespace = secret.is_none() && live_fleet.is_none();
    let earlier = secret.filter(|secret| secret.annotation(plan::IDENTITY) == Some(member.identity));
    let how = options.connection(earlier.as_ref().and_then(access::Connection::of));
    let options = &with_saved_server(options, earlier.as_ref());
    let is_hub = member.hub_uid == Some(member.identity);
    let earlier_tenant = grant::earlier_tenant(&member_store, member.namespace, member.hub_uid).await?;
    let account = choose_account(options, &member, earlier_tenant.as_ref(), is_hub);
    if how == access::Connection::Agent && (is_hub || account.is_tenant) {
        bail!("--agent is not for the hub itself, or for a member that was joined with --namespaces");
    }
    if account.is_tenant {
        grant::check_namespaces(&account, &member_store, &lister, &member).await?;
    }

    let mut log = Log { format, steps: Vec::new() };
    grant::install(&member_store, &account, earlier_tenant.as_ref(), member.hub_uid, &mut log).await?;
    guards::install(&member_store, &mut log).await?;
    let is_dialled =
        |secret: &Object| secret.secret_text("value").is_some() && access::Connection::of(secret) != Some(how);
    if how == access::Connection::Agent && earlier.as_ref().is_some_and(is_dialled) {
        agent::check_switch(&lister, &member_store, &member, &install_command(&options.context)).await?;
    }
    let (secret, access) = if how == access::Connection::Agent {
        (member.secret(how), None)
    } else {
        let (store, earlier) = (&member_store, earlier.as_ref());
        let request = direct::Request { options, member: &member, store, config: &config, account: &account, earlier };
        request.secret(how, &mut log).await.map(|(secret, access)| (secret, Some(access)))?
    };
    if is_new_namespace {
        make_namespace(&hub, member.namespace, &mut log).await?;
    }
    log.add(&hub, &secret, hub.put(&secret).await?)?;
    attach(&hub, &member, how, options, &mut log).await?;
    if how != access::Connection::Agent {
        agent::unlink(&member_store, &member, &mut log).await?;
    }
    let check = format!("`tidegate doctor -n {}` checks it", member.namespace);
    let (server, done) = match &access {
        Some(Access { server, .. }) => (server.clone(), format!("at {server}; {check}")),
        None => match agent::invite(&hub, &member_store, &member, earlier.as_ref(), &mut log).await? {
            (address, true) => (address, format!("through its agent; {check}")),
            (address, false) => (
                address,
                format!(
                    "once its agent connects; unless that runs already, install it within 24 hours with {}",
                    install_command(&options.context)
                ),
            ),
        },
    };
    // The Fleet is written last, so that a run that fails leaves no member that Rollouts would wait for.
    let wanted = member.fleet(fleet, None);
    log.add(&hub, &wanted, hub.ensure(&wanted, |live| member.fleet(fleet, live)).await?)?;

    let mut warnings = warnings(options, access.as_ref(), live_fleet.as_ref());
    if how != access::Connection::PermanentToken {
        warnings.extend(old_token(&member_store, &options.context, Account::for_cluster(is_hub)).await?);
    }
    if how == access::Connection::Agent || account.is_tenant {
        warnings.extend(earlier.as_ref().and_then(|earlier| replaced_token(name, earlier)));
    }
    warnings.iter().for_each(|why| output::remark(format!("warning: {why}")));
    let data =
        json!({"name": name, "namespace": member.namespace, "fleet": fleet, "server": server, "steps": log.steps});
    output::show(format, &data, &[Line::plain(format!("{name} is in Fleet {fleet}, {done}"))])
}

/// `options`, with the `--server` of the previous join if it has none.
fn with_saved_server(options: &Options, secret: Option<&Object>) -> Options {
    let mut options = options.clone();
    if options.server.is_none() {
        let saved = |key| secret?.annotation(key).filter(|value| !value.is_empty()).map(str::to_owned);
        let [server, tls_server_name] = plan::SERVER_ANNOTATIONS.map(saved);
        options.server = server;
        options.tls_server_name = options.tls_server_name.or(tls_server_name);
    }
    options
}

fn choose_account(options: &Options, member: &Member, earlier_tenant: Option<&Account>, is_hub: bool) -> Account {
    let mut namespaces = match earlier_tenant {
        Some(earlier) if options.namespaces.is_empty() => earlier.namespaces.clone(),
        _ => options.namespaces.clone(),
    };
    namespaces.sort();
    namespaces.dedup();
    if namespaces.is_empty() && earlier_tenant.is_none() {
        Account::for_cluster(is_hub)
    } else {
        Account::for_tenant(member.namespace, namespaces)
    }
}

fn install_command(context: &str) -> String {
    format!(
        "`helm install tidegate-agent charts/tidegate-agent -n {SYSTEM} --kube-context {context} --set image.repository=IMAGE`"
    )
}

/// A warning if the member has a token that never expires. It is not deleted, because another hub may use it.
async fn old_token(member: &Store, context: &str, account: Account) -> Result<Option<String>> {
    Ok(member.get(&account.permanent_token()).await?.map(|secret| {
        format!(
            "{} still has a token that never expires; once every namespace and hub that uses it has joined again, run \
             `kubectl --context {context} -n {SYSTEM} delete secret {}`",
            member.place,
            secret.name()
        )
    }))
}

/// A warning if `earlier`, the hub's Secret, had a renewed token for the whole cluster. The account is not deleted,
/// because an agent or another namespace may use it.
fn replaced_token(name: &str, earlier: &Object) -> Option<String> {
    let was_renewed = access::Connection::of(earlier) == Some(access::Connection::RenewedToken);
    let end = earlier.time(access::EXPIRES_AT).filter(|_| was_renewed && access::namespaces(earlier).is_empty())?;
    Some(format!(
        "the hub's earlier token for all of {name} stays valid until {end:.0}, in any backup of the hub; to revoke it, \
         delete the service account {} there, run `join` again from each namespace, and restart the agent if there is one",
        earlier.annotation(access::SERVICE_ACCOUNT)?
    ))
}

/// Creates the namespace only if it is known to be missing. A user who is confined to a namespace can't read the
/// Namespace object. If it is missing in that case, the next write reports it.
async fn make_namespace(hub: &Store, name: &str, log: &mut Log) -> Result<()> {
    let namespace = named("v1", Kind::Namespace.name(), "", name);
    if matches!(hub.get(&namespace).await, Ok(None)) {
        log.add(hub, &namespace, hub.put(&namespace).await?)?;
    }
    Ok(())
}

async fn attach(
    hub: &Store,
    member: &Member<'_>,
    how: access::Connection,
    options: &Options,
    log: &mut Log,
) -> Result<()> {
    let mut attached = member.attached(&options.labels.iter().cloned().collect());
    attached.annotate(CONNECTION, Some(how.name()));
    let effect = match &options.prometheus {
        None => hub.put(&attached).await,
        Some(address) => match hub.put(&plan::with_prometheus(&attached, address, true)).await {
            Err(error) if store::is_unknown_field(&error) => {
                hub.put(&plan::with_prometheus(&attached, address, false)).await
            }
            done => done,
        },
    };
    log.add(hub, &attached, effect?)
}

fn warnings(options: &Options, access: Option<&Access>, fleet: Option<&Object>) -> Vec<String> {
    let host =
        access.and_then(|access| Url::parse(&access.server).ok()?.host_str().map(str::to_owned)).unwrap_or_default();
    let is_local = ["localhost", "[::1]", "0.0.0.0"].contains(&&*host) || host.starts_with("127.");
    let all = [
        (
            is_local && options.server.is_none(),
            "a pod on the hub can't reach a loopback address; pass another with --server",
        ),
        (
            access.is_some_and(|access| access.insecure),
            "the context doesn't verify the member's certificate, so the hub won't either",
        ),
        (
            fleet.is_some_and(is_claimed),
            "the Fleet comes from a manifest; list this member there too, or it will be dropped",
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| why.into()).collect()
}
