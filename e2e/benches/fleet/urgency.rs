//! How soon the controller acts: on a change, a step, an abort or an alert under load, and after losing its leader.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tidegate_e2e::{Following, LinkMode, eventually, items, percentiles, stage::shop::merged};
use tokio::time::sleep;

use crate::{
    manifests::{App, FOREVER, SPARE},
    rig::Rig,
    row,
};

/// How long a change must stand before it is released.
const QUIET: Duration = Duration::from_secs(2);

/// The pause after a rollback, before the bare client has its turn.
const SPACING: Duration = Duration::from_millis(700);

/// Both are fewer if there are too few rollouts.
const SAMPLES: usize = 100;
const BUSY: usize = 50;

/// The releases that start at once, unless there are too few rollouts, and the aborts that are timed meanwhile.
const CROWD: usize = 82;
const CROWD_SAMPLES: usize = 9;

/// Releases that start side by side. With no limit they would come faster than the lab's API servers can serve them.
const STARTING: usize = 2;

const ROUTES: &str = "/apis/networking.istio.io/v1/virtualservices";

const BUSY_STEP_SECONDS: u64 = 15;

const LONGEST_SAMPLE: Duration = Duration::from_secs(120);

/// For each object's name and each member, the canary's weight and when a watch first showed it.
type Sightings = HashMap<String, HashMap<String, (u64, Instant)>>;

struct Watcher {
    seen: Arc<Mutex<Sightings>>,
    members: usize,
    _watches: Vec<Following>,
}

impl Watcher {
    fn start(rig: &Rig, collection: &'static str) -> Watcher {
        let seen = Arc::<Mutex<Sightings>>::default();
        let watches = rig.members().iter().map(|member| {
            let (seen, name) = (seen.clone(), member.name().to_owned());
            member.follow(collection, move |object| {
                let weight = object["spec"]["http"][0]["route"][1]["weight"].as_u64().unwrap_or(0);
                let mut seen = seen.lock();
                let own = seen.entry(object["metadata"]["name"].as_str().unwrap_or("").into()).or_default();
                if own.get(&name).is_none_or(|(known, _)| *known != weight) {
                    own.insert(name.clone(), (weight, Instant::now()));
                }
            })
        });
        Watcher { _watches: watches.collect(), seen, members: rig.members().len() }
    }

    /// When the last member came to have this object with this weight.
    async fn everywhere(&self, name: &str, weight: u64) -> Result<Instant> {
        eventually(&format!("{name} at {weight}"), LONGEST_SAMPLE, || async {
            let seen = self.seen.lock();
            let all = seen.get(name).into_iter().flat_map(HashMap::values);
            let times = Vec::from_iter(all.filter(|(own, _)| *own == weight).map(|(_, at)| *at));
            times.iter().max().filter(|_| times.len() == self.members).copied().context("not everywhere")
        })
        .await
    }
}

pub async fn measure(rig: &mut Rig) -> Result<()> {
    let apps = Vec::from_iter((0..rig.size).map(App));
    let (probes, rest) = apps.split_at(SAMPLES.min(rig.size / 5));
    let (busy, rest) = rest.split_at(BUSY.min(rig.size / 5));
    let routes = Watcher::start(rig, ROUTES);
    steps(rig, rest[0], rest[1]).await?;
    failover(rig, &routes, [(rest[2], "KILL"), (rest[3], "TERM")]).await?;

    let (hub, spare) = (rig.stage.hub(), rig.stage.lab.cluster(SPARE));
    let link = rig.stage.link(spare).await?;
    rig.deploy(probes, &[spare]).await?;
    rig.apply(hub, probes.iter().map(|app| app.rollout("NotIn", &["none"], &[10], FOREVER))).await?;
    for &app in probes {
        rig.until(app, |status| status["phase"] == "Ready").await?;
    }
    changes(rig, probes).await?;

    let weights = Vec::from_iter(1..=100);
    rig.apply(hub, busy.iter().map(|app| app.rollout("NotIn", &[SPARE], &weights, BUSY_STEP_SECONDS))).await?;
    let start = async |&app: &App| {
        rig.change(app, 2, rig.members()).await?;
        rig.until(app, |status| status["weight"].as_u64() > Some(0)).await.map(drop)
    };
    stream::iter(busy).map(Ok).try_for_each_concurrent(STARTING, start).await?;
    link.set(LinkMode::Hang).await?;
    rollbacks(rig, &routes, probes, busy.len()).await?;
    link.set(LinkMode::Pass).await?;
    // These end in the spare first, so that their writes are not timed with those of `abort --all`.
    for &app in probes {
        rig.until(app, |status| status["phase"] == "RolledBack").await?;
        // An alert that still fires would hold the next release.
        rig.alert(app, "resolved").await?;
    }
    abort_all(rig, &routes, busy).await?;
    // The link ends here, and the spare still has workloads to hand back.
    rig.stage.attach(spare).await
}

async fn until_steady(rig: &Rig, app: App, weight: u64) -> Result<()> {
    let is_steady =
        |status: &Value| status["weight"] == weight && !status["release"]["progress"]["reachedAt"].is_null();
    rig.until(app, is_steady).await.map(drop)
}

/// From 10% to 20% of four replicas, which needs no resize.
async fn steps(rig: &Rig, wide: App, narrow: App) -> Result<()> {
    let one = &rig.members()[..1];
    rig.apply(rig.stage.hub(), [narrow.rollout("In", &[one[0].name()], &[10, 20, 50], FOREVER)]).await?;
    rig.until(narrow, |status| status["clusters"].as_array().is_some_and(|all| all.len() == 1)).await?;
    for (app, members) in [(narrow, one), (wide, rig.members())] {
        rig.change(app, 2, members).await?;
        until_steady(rig, app, 10).await?;
        let since = Timestamp::now();
        rig.stage.tidegate(&["promote", &app.name()]).await?;
        until_steady(rig, app, 20).await?;
        let end = Timestamp::now();
        let saves = rig.requests(&[rig.stage.hub()], since).await?.writes().resource("rollouts/status");
        let saves = saves.filter(|one| one.name == app.name() && one.at <= end).entries.len();
        let writes = rig.requests(members, since).await?.writes();
        let (all, routes) = (writes.entries.len(), writes.resource("virtualservices").entries.len());
        let figure = format!("{routes} to routes, {} to other objects, {saves} to the status", all - routes);
        row(&format!("Writes for a weight step in {} of the members", members.len()), figure);
        abort(rig, app).await?;
        rig.until(app, |status| status["phase"] == "RolledBack").await?;
    }
    Ok(())
}

/// More releases at once than the API servers can serve. The leader must keep its Lease, and hear each abort.
pub async fn crowd(rig: &Rig) -> Result<()> {
    let apps = Vec::from_iter((0..rig.size).map(App));
    let crowd = &apps[..CROWD.min(rig.size - rig.size / 10)];
    // These have had no release yet.
    let probes = &apps[rig.size - CROWD_SAMPLES.min(rig.size / 10)..];
    rig.apply(rig.stage.hub(), crowd.iter().map(|app| app.plain_rollout())).await?;
    for &app in crowd {
        rig.until(app, |status| items(&status["clusters"]).len() == rig.members().len()).await?;
    }
    for &app in probes {
        rig.change(app, 3, rig.members()).await?;
    }
    for &app in probes {
        until_steady(rig, app, 10).await?;
    }
    let (routes, client) = (Watcher::start(rig, ROUTES), BareClient::new(rig, probes[0], "bare-in-a-crowd").await?);
    routes.everywhere(&probes[0].name(), 10).await?;

    let began = Instant::now();
    stream::iter(crowd).map(Ok).try_for_each_concurrent(STARTING, |&app| rig.change(app, 3, rig.members())).await?;
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for (turn, &app) in (1..).zip(probes) {
        let aborted = Instant::now();
        abort(rig, app).await?;
        ours.push(routes.everywhere(&app.name(), 0).await? - aborted);
        let written = Instant::now();
        client.set_weight(turn).await?;
        bare.push(routes.everywhere(&client.name, turn).await? - written);
    }
    let timed_until = began.elapsed().as_secs_f64();
    for &app in crowd {
        until_steady(rig, app, 10).await?;
    }
    let (seconds, peak) = (began.elapsed().as_secs_f64(), rig.controller.process.peak_mib()?);
    let figure = format!("{seconds:.0} s to the first step of all, peak {peak:.0} MiB");
    row(&format!("{} releases started at once", crowd.len()), figure);
    let ([median, longest], [bare_median, bare_longest]) = (percentiles(ours), percentiles(bare));
    let figure = format!(
        "median {median:.2} s, longest {longest:.2} s; a bare client {bare_median:.2} s and {bare_longest:.2} s; \
         ratio of medians {:.1}",
        median / bare_median
    );
    row(&format!("Abort to weight 0, {} times in the first {timed_until:.0} s of those", probes.len()), figure);
    Ok(())
}

/// An abort is given as the leader goes, and its successor carries it out.
async fn failover(rig: &mut Rig, routes: &Watcher, cases: [(App, &str); 2]) -> Result<()> {
    for (app, signal) in cases {
        rig.change(app, 2, rig.members()).await?;
        until_steady(rig, app, 10).await?;
        let successor = rig.stage.controller(&["--leader-elect"]).await?;
        rig.until_abreast(&successor).await?;
        let began = Instant::now();
        rig.controller.process.signal(signal).await?;
        rig.stage.tidegate(&["abort", &app.name()]).await?;
        let seconds = (routes.everywhere(&app.name(), 0).await? - began).as_secs_f64();
        row(&format!("SIG{signal} to the leader, to weight 0 by its successor"), format!("{seconds:.1} s"));
        rig.controller = successor;
        rig.until_reconciled().await?;
    }
    Ok(())
}

async fn changes(rig: &Rig, probes: &[App]) -> Result<()> {
    let canaries = Watcher::start(rig, "/apis/apps/v1/deployments");
    canaries.everywhere(&probes[0].name(), 0).await?;
    let sample = async |&app: &App| {
        rig.change(app, 2, &rig.stage.members).await?;
        let due = Instant::now() + QUIET;
        let created = canaries.everywhere(&format!("{}-canary", app.name()), 0).await?;
        until_steady(rig, app, 10).await.map(|()| created - due)
    };
    let [median, p99] = percentiles(stream::iter(probes).map(sample).buffer_unordered(STARTING).try_collect().await?);
    let what = format!("Changed template to canary created, past the quiet time, {} times", probes.len());
    row(&what, format!("median {median:.2} s, p99 {p99:.2} s"));
    Ok(())
}

async fn rollbacks(rig: &Rig, routes: &Watcher, probes: &[App], busy: usize) -> Result<()> {
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    let client = BareClient::new(rig, probes[0], BARE).await?;
    for (turn, &app) in (1..).zip(probes) {
        let began = Instant::now();
        match turn % 2 {
            0 => rig.alert(app, "firing").await?,
            _ => abort(rig, app).await?,
        }
        ours.push(routes.everywhere(&app.name(), 0).await? - began);
        sleep(SPACING).await;
        let began = Instant::now();
        client.set_weight(turn).await?;
        bare.push(routes.everywhere(BARE, turn).await? - began);
    }
    let ([median, p99], [bare_median, bare_p99]) = (percentiles(ours), percentiles(bare));
    let what = format!("Abort or alert to weight 0, {} times, beside {busy} releases and a hung member", probes.len());
    row(&what, format!("median {median:.2} s, p99 {p99:.2} s"));
    let ratios = format!("ratios {:.1} and {:.1}", median / bare_median, p99 / bare_p99);
    row("A bare client making the same writes", format!("median {bare_median:.2} s, p99 {bare_p99:.2} s; {ratios}"));
    Ok(())
}

/// From the start of the command, or of the bare client's first write, to the last route in the last member.
async fn abort_all(rig: &Rig, routes: &Watcher, open: &[App]) -> Result<()> {
    let mut clients = Vec::new();
    for app in open {
        clients.push(BareClient::new(rig, open[0], &format!("{BARE}-{}", app.name())).await?);
    }
    let last = async |names: Vec<String>, weight| {
        let times = try_join_all(names.iter().map(|name| routes.everywhere(name, weight))).await?;
        times.into_iter().max().context("there are no releases")
    };
    let began = Instant::now();
    rig.stage.tidegate(&["abort", "--all"]).await?;
    let ours = (last(open.iter().map(|app| app.name()).collect(), 0).await? - began).as_secs_f64();
    for &app in open {
        rig.until(app, |status| status["phase"] == "RolledBack").await?;
    }
    let began = Instant::now();
    try_join_all(clients.iter().map(|client| client.set_weight(1))).await?;
    let bare = (last(clients.iter().map(|client| client.name.clone()).collect(), 1).await? - began).as_secs_f64();
    let figure = format!("{ours:.2} s; a bare client {bare:.2} s; ratio {:.1}", ours / bare);
    row(&format!("`abort --all` on {} releases, to weight 0 everywhere", open.len()), figure);
    Ok(())
}

/// Stores the command as `tidegate abort` does, without the time that it takes to start a program and connect.
async fn abort(rig: &Rig, app: App) -> Result<()> {
    let command = json!({"id": "bench", "release": 1, "user": "bench"}).to_string();
    let patch = json!({"metadata": {"annotations": {"command.tidegate.dev/abort": command}}});
    rig.stage.hub().patch("Rollout", &rig.stage.namespace, &app.name(), patch).await.map(drop)
}

/// The namespace of objects that no controller acts on.
const BARE: &str = "bare";

/// Writes what an abort needs written: the command, the status, and a route in each member.
struct BareClient<'a> {
    rig: &'a Rig,
    name: String,
    status: Value,
}

impl<'a> BareClient<'a> {
    async fn new(rig: &'a Rig, model: App, name: &str) -> Result<BareClient<'a>> {
        let metadata = json!({"metadata": {"name": name, "namespace": BARE}});
        let routes =
            json!({"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "spec": {"hosts": [BARE]}});
        for (clusters, object) in [(&[rig.stage.hub()][..], model.plain_rollout()), (rig.members(), routes)] {
            for cluster in clusters {
                cluster.create_namespace(BARE, &[]).await?;
                rig.apply(cluster, [merged(object.clone(), metadata.clone())]).await?;
            }
        }
        Ok(BareClient { rig, name: name.into(), status: rig.until(model, |_| true).await? })
    }

    async fn set_weight(&self, weight: u64) -> Result<()> {
        let (hub, name) = (self.rig.stage.hub(), &self.name);
        hub.patch("Rollout", BARE, name, json!({"metadata": {"annotations": {"command": weight.to_string()}}})).await?;
        let status = merged(self.status.clone(), json!({"observedGeneration": weight}));
        hub.patch("Rollout", BARE, &format!("{name}/status"), json!({"status": status})).await?;
        let to = |host: &str, weight: u64| json!({"destination": {"host": host}, "weight": weight});
        let patch = json!({"spec": {"http": [{"route": [to("primary", 100), to("canary", weight)]}]}});
        let writes = self.rig.members().iter().map(|member| member.patch("VirtualService", BARE, name, patch.clone()));
        try_join_all(writes).await.map(drop)
    }
}
