//! A group of many services: the size of its status, and how soon an abort reaches every canary.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tidegate_e2e::{Api, percentiles};

use crate::{
    manifests::App,
    rig::{NAMESPACE, Rig, change, object, until, until_withdrawn},
    row,
};

const SERVICES: usize = 20;

/// The three measurements of the group together fill its history of 10 releases.
const ROUNDS: usize = 5;

pub async fn measure(rig: &Rig) -> Result<()> {
    let apps = Vec::from_iter((0..=SERVICES).map(App));
    apps.iter().try_for_each(|&app| rig.add(app, "prod", &rig.members))?;
    rig.until_phase(&apps, "Ready").await?;
    let (single, services) = apps.split_at(1);
    let mut versions = 2..;
    let mut abort = async |changed: &[App], with_canaries: &[App], aborted: &[App]| {
        let mut times = Vec::new();
        for version in versions.by_ref().take(ROUNDS) {
            times.push(time_abort(rig, changed, version, with_canaries, aborted).await?);
        }
        anyhow::Ok(summary(times))
    };
    row("Abort of one Rollout to weight 0 everywhere", abort(single, single, single).await?);
    row(&format!("The same for {SERVICES} Rollouts in no group"), abort(services, services, services).await?);

    // `tidegate abort` stores the command on every Rollout of a group. One is enough, and takes longer.
    set_group(rig, services, |at| at.checked_sub(1)).await?;
    let (head, tail) = (&services[..1], &services[SERVICES - 1..]);
    row(&format!("A group of {SERVICES} in a chain, so that one has canaries"), abort(services, head, services).await?);
    row("That group, with the abort stored only on its last Rollout", abort(services, head, tail).await?);
    set_group(rig, services, |_| None).await?;
    let largest = std::cell::Cell::new(0);
    let weigh = until("never", || {
        largest.set(largest.get().max(group(rig)["status"].to_string().len()));
        None::<()>
    });
    let figure = tokio::select! {
        figure = abort(services, services, services) => figure?,
        ended = weigh => return ended,
    };
    row(&format!("A group of {SERVICES} side by side, so that all have canaries"), figure);
    row("The largest status of that group", format!("{} KiB", largest.get().div_ceil(1024)));
    row("A bare client that writes only that group's routes", write_routes(rig, services).await?);
    Ok(())
}

/// Sets a weight in a copy of each route, all at once, in clusters that the controller doesn't watch.
async fn write_routes(rig: &Rig, apps: &[App]) -> Result<String> {
    let (mut clusters, mut routes) = (Vec::new(), Vec::new());
    for member in &rig.members {
        let cluster = rig.new_member(&format!("bare-{}", member.kubeconfig.name))?;
        let api = Api::new(cluster.kubeconfig.clone())?;
        for app in apps {
            let (namespace, name) = (app.namespace(), app.name());
            cluster.create("virtualservices", member.get("virtualservices", &namespace, &name))?;
            let path = format!("/apis/networking.istio.io/v1/namespaces/{namespace}/virtualservices/{name}");
            routes.push((api.clone(), path));
        }
        clusters.push(cluster);
    }
    let mut times = Vec::new();
    for weight in 0..=ROUNDS {
        let to = |host: &str, weight: usize| json!({"destination": {"host": host}, "weight": weight});
        let patch = json!({"spec": {"http": [{"route": [to("primary", 100 - weight), to("canary", weight)]}]}});
        let began = Instant::now();
        try_join_all(routes.iter().map(|(api, path)| api.merge_patch(path, &patch))).await?;
        times.push(began.elapsed());
    }
    // The first round has opened the connections.
    Ok(summary(times.split_off(1)))
}

fn summary(times: Vec<Duration>) -> String {
    let [median, longest] = percentiles(times);
    format!("median {median:.3} s, longest {longest:.3} s")
}

fn group(rig: &Rig) -> Value {
    rig.hub.get("rolloutgroups", NAMESPACE, "all")
}

/// `after` gives the position of the service that the one at a position comes after.
async fn set_group(rig: &Rig, apps: &[App], after: fn(usize) -> Option<usize>) -> Result<()> {
    let entry = |(at, app): (usize, &App)| match after(at) {
        Some(earlier) => json!({"name": app.name(), "after": [apps[earlier].name()]}),
        None => json!({"name": app.name()}),
    };
    let spec = json!({"spec": {"rollouts": Value::from_iter(apps.iter().enumerate().map(entry))}});
    if group(rig).is_null() {
        rig.hub.create("rolloutgroups", object("tidegate.dev/v1alpha1", "RolloutGroup", "all", spec.clone()))?;
    }
    rig.hub.patch("rolloutgroups", NAMESPACE, "all", spec.clone())?;
    until("the group to be accepted", || (group(rig)["status"]["accepted"] == spec["spec"]).then_some(())).await
}

async fn time_abort(
    rig: &Rig,
    changed: &[App],
    version: usize,
    with_canaries: &[App],
    aborted: &[App],
) -> Result<Duration> {
    changed.iter().try_for_each(|&app| change(app, version, &rig.members))?;
    rig.until_phase(changed, "Progressing").await?;
    rig.until_first_step(with_canaries).await?;
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    aborted.iter().try_for_each(|&app| rig.abort(app).map(drop))?;
    for &app in with_canaries {
        longest = longest.max(until_withdrawn(app, &rig.members, began).await?);
    }
    rig.until_phase(changed, "RolledBack").await?;
    Ok(longest)
}
