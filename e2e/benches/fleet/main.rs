//! `make bench`: the release binary against the lab's real API servers. It prints figures, and judges none.

mod churn;
mod manifests;
mod rest;
mod rig;
mod urgency;

use anyhow::Result;
use clap::Parser;

use rig::Rig;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 10)]
    members: usize,
    #[arg(long, default_value_t = 91, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(30..))]
    rollouts: usize,
    /// Also measure the idle controller, restarts, and this many releases in a row
    #[arg(long, value_name = "RELEASES")]
    with_resources: Option<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Prints one line of the table.
fn row(what: &str, figure: impl std::fmt::Display) {
    println!("| {what} | {figure} |");
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { members, rollouts, with_resources, .. } = Arguments::parse();
    let mut rig = Rig::start(members).await?;
    println!("| {members} members | Measured |\n|---|---|");
    let Some(releases) = with_resources else {
        rig.grow_to(rollouts).await?;
        urgency::measure(&mut rig).await?;
        return urgency::crowd(&rig).await;
    };
    rest::idle(&rig, "the start").await?;
    for size in [rollouts / 10, rollouts] {
        rig.grow_to(size).await?;
        rest::idle(&rig, "adoption").await?;
        rest::restart(&mut rig).await?;
        rest::idle(&rig, "a restart").await?;
    }
    rest::unrelated_objects(&rig, rollouts * 20).await?;
    urgency::measure(&mut rig).await?;
    churn::measure(&rig, releases).await?;
    rest::idle(&rig, "those releases").await?;
    urgency::crowd(&rig).await
}
