//! `make bench-scale`: the release binary against a large fleet of stand-in API servers. It prints figures, and judges
//! none.

mod agents;
mod groups;
#[path = "../fleet/manifests.rs"]
mod manifests;
mod rig;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use tidegate_e2e::percentiles;
use tokio::time::sleep;

use manifests::App;
use rig::{Rig, change, until_withdrawn};

/// For connections to close and freed memory to be given back.
const SETTLING: Duration = Duration::from_secs(20);

/// How long a change must stand before it is released.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 40)]
    members: usize,
    /// A quarter of them start a release at once
    #[arg(long, default_value_t = 800, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(16..))]
    rollouts: usize,
    /// Measure a group of 20 Rollouts, and nothing else
    #[arg(long)]
    group: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Prints one line of the table.
fn row(what: &str, figure: impl std::fmt::Display) {
    println!("| {what} | {figure} |");
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { members, rollouts, group, .. } = Arguments::parse();
    let (mut rig, apps) = (Rig::start(members)?, Vec::from_iter((0..rollouts).map(App)));
    if group {
        println!("| {members} members | Measured |\n|---|---|");
        return groups::measure(&rig).await;
    }
    println!("| {members} members, {rollouts} rollouts | Measured |\n|---|---|");
    for some in apps.chunks(50) {
        eprintln!("adopting from {}", some[0].name());
        some.iter().try_for_each(|&app| rig.add(app, "prod", &rig.members))?;
        rig.until_phase(some, "Ready").await?;
    }
    idle(&rig, "adoption").await?;
    restart(&mut rig, &apps).await?;
    idle(&rig, "a restart").await?;
    crowd(&rig, &apps[..rollouts / 4], &apps[rollouts / 4..][..rollouts / 16]).await?;
    idle(&rig, "those rollbacks").await?;
    agents::measure(&rig, rollouts).await
}

async fn idle(rig: &Rig, after: &str) -> Result<()> {
    let controller = &rig.controller;
    sleep(SETTLING / 2).await;
    let cpu = controller.cpu_seconds()?;
    sleep(SETTLING / 2).await;
    let percent = 100.0 * (controller.cpu_seconds()? - cpu) / (SETTLING / 2).as_secs_f64();
    let (memory, peak) = (controller.resident_mib()?, controller.peak_mib()?);
    row(&format!("Idle after {after}"), format!("{memory:.0} MiB (peak {peak:.0}), {percent:.1}% of a core"));
    Ok(())
}

/// An abort is stored while no controller runs, for the Rollout that is listed last.
async fn restart(rig: &mut Rig, apps: &[App]) -> Result<()> {
    let last = apps[apps.len() - 1];
    change(last, 2, &rig.members)?;
    rig.until_first_step(&[last]).await?;
    let began = rig.restart(|rig| rig.abort(last).map(drop)).await?;
    eprintln!("the new controller is process {}", rig.controller.id());
    let waited = until_withdrawn(last, &rig.members, began).await?.as_secs_f64();
    let figure = format!("{waited:.1} s, with {} pairs still to be read", rig.progress().await?.0);
    row("A restart to weight 0 everywhere, for an abort that was stored meanwhile", figure);
    while rig.progress().await? != (0, apps.len()) {
        sleep(Duration::from_secs(1)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    sleep(QUIET).await;
    row("That restart to all reconciled", format!("{seconds:.0} s, {:.1} s of CPU", rig.controller.cpu_seconds()?));
    Ok(())
}

/// The `probes` are aborted one after another while the `crowd` starts, and then the whole crowd at once.
async fn crowd(rig: &Rig, crowd: &[App], probes: &[App]) -> Result<()> {
    probes.iter().try_for_each(|&app| change(app, 2, &rig.members))?;
    rig.until_first_step(probes).await?;
    eprintln!("starting {} releases", crowd.len());
    let (began, mut times) = (Instant::now(), Vec::new());
    crowd.iter().try_for_each(|&app| change(app, 2, &rig.members))?;
    let abort_each = async {
        for &app in probes {
            times.push(until_withdrawn(app, &rig.members, rig.abort(app)?).await?);
            sleep(Duration::from_millis(250)).await;
        }
        anyhow::Ok(())
    };
    let start = async { rig.until_first_step(crowd).await.map(|()| began.elapsed().as_secs_f64()) };
    let (seconds, ()) = tokio::try_join!(start, abort_each)?;
    let [median, p99] = percentiles(times);
    let what =
        format!("Abort to weight 0 everywhere, {} times, while {} releases start at once", probes.len(), crowd.len());
    row(&what, format!("median {median:.2} s, p99 {p99:.2} s; all had their first step after {seconds:.0} s"));

    let began = Instant::now();
    crowd.iter().try_for_each(|&app| rig.abort(app).map(drop))?;
    let mut withdrawn = Duration::ZERO;
    for &app in crowd {
        withdrawn = withdrawn.max(until_withdrawn(app, &rig.members, began).await?);
    }
    rig.until_phase(crowd, "RolledBack").await?;
    let [withdrawn, ended] = [withdrawn, began.elapsed()].map(|time| time.as_secs_f64());
    row("Aborting those all at once", format!("{withdrawn:.1} s to weight 0, and {ended:.0} s to the end of all"));
    Ok(())
}
