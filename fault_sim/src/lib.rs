//! A deterministic fault simulation. It runs the real `decide` and the real workload and router reconcilers against a
//! model of a fleet. Each seed gives one schedule of events: crashes between any two writes, stale reads, partitions,
//! delayed writes, writes by a former leader, changes that arrive late or out of order, commands, kubectl, policy
//! edits, restores from backup, a mutating webhook, clock jumps, and outages of the hub that members' agents act on.
//!
//! Invariants are checked after every event. Once the faults stop, the fleet must converge and become idle.
//!
//! `group.rs` has schedules of two Rollouts in a group. A quarter as many of those are run.
//!
//! `TIDEGATE_SCHEDULES` says how many schedules to run, from the seed `TIDEGATE_FIRST_SEED` or 0, on `TIDEGATE_THREADS`
//! threads or all cores. `TIDEGATE_SEED` replays one and prints its events.

#![cfg(test)]

mod agent;
mod cache;
mod controller;
mod disturbances;
mod group;
mod invariants;
mod kubectl;
mod member;
mod restores;
mod schedule;
mod setup;
mod user;
mod world;

use std::{
    collections::BTreeMap,
    io::Write,
    sync::atomic::{AtomicU64, Ordering},
};

use group::Pair;
use world::World;

/// The allocator of the binary. A schedule spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A deliberate bug, to show that the invariants detect it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    /// Pods go as soon as their weight is 0.
    NoDrain,
    /// `decide` is not shown aborts.
    IgnoreAborts,
    /// A check with no data counts as passed.
    NoDataPasses,
    /// Writes carry no `resourceVersion`.
    UnconditionalWrites,
    /// The controller gives canaries traffic whether or not it has renewed its Lease in the member.
    IgnoreLapses,
    /// The controller doesn't know that members have agents.
    NoRecords,
    /// The group doesn't know that `web` comes after `api`.
    NoOrder,
    /// The group lets `api` go back without waiting for `web`.
    RestoreAtOnce,
}

/// A broken invariant.
#[derive(Debug)]
struct Violation {
    invariant: &'static str,
    detail: String,
}

type Checked = Result<(), Violation>;

fn require(holds: bool, invariant: &'static str, detail: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Violation { invariant, detail: detail() }) }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

type EventCounts = BTreeMap<String, u64>;

#[test]
fn every_schedule_keeps_the_invariants_and_converges() {
    run_schedules(1, |seed, verbose| {
        let mut world = World::new(seed, None, verbose);
        (world.run(), world.event_counts)
    });
}

#[test]
fn every_schedule_of_a_group_keeps_its_order_and_converges() {
    run_schedules(4, |seed, verbose| {
        let mut pair = Pair::new(seed, None, verbose);
        (pair.run(), pair.event_counts)
    });
}

/// Runs `TIDEGATE_SCHEDULES` divided by `divisor` seeds.
fn run_schedules(divisor: u64, run: fn(u64, bool) -> (Checked, EventCounts)) {
    let replay = setting("TIDEGATE_SEED");
    let first = replay.or(setting("TIDEGATE_FIRST_SEED")).unwrap_or(0);
    let count = if replay.is_some() { 1 } else { setting("TIDEGATE_SCHEDULES").unwrap_or(20) / divisor };
    let next = AtomicU64::new(first);
    let results = parking_lot::Mutex::new((EventCounts::new(), Vec::new()));
    let work = || {
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&seed| seed < first + count)
        {
            let (outcome, counts) = run(seed, replay.is_some());
            let (event_counts, failures) = &mut *results.lock();
            counts.into_iter().for_each(|(what, times)| *event_counts.entry(what).or_default() += times);
            if (seed + 1) % 1000 == 0 {
                writeln!(std::io::stderr(), "seed {seed} is done").unwrap();
            }
            if let Err(Violation { invariant, detail }) = outcome {
                writeln!(std::io::stderr(), "TIDEGATE_SEED={seed}: {invariant}: {detail}").unwrap();
                failures.push(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    std::thread::scope(|scope| (0..setting("TIDEGATE_THREADS").unwrap_or(cores)).for_each(|_| drop(scope.spawn(work))));
    let (event_counts, failures) = results.into_inner();
    writeln!(std::io::stderr(), "{count} schedules: {event_counts:?}").unwrap();
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}

#[test]
fn each_sabotage_is_caught_by_its_invariant() {
    // Each search starts at a seed that has caught the bug before, which saves time and assumes nothing.
    let cases = [
        (Sabotage::NoDrain, invariants::READY_CAPACITY, 0),
        (Sabotage::IgnoreAborts, invariants::ABORT_FIRST, 1),
        (Sabotage::NoDataPasses, invariants::REAL_EVIDENCE, 197),
        (Sabotage::UnconditionalWrites, invariants::SAVED_STATE, 61),
        (Sabotage::IgnoreLapses, invariants::NO_FIGHT, 154),
        (Sabotage::NoRecords, invariants::FAIL_SAFE, 202),
    ];
    for (sabotage, invariant, first) in cases {
        let is_caught =
            |seed| World::new(seed, Some(sabotage), false).run().is_err_and(|one| one.invariant == invariant);
        let seed = (first..first + 500).find(|&seed| is_caught(seed));
        println!("{sabotage:?} is caught at seed {}", seed.unwrap_or_else(|| panic!("{sabotage:?} was not noticed")));
    }
}

#[test]
fn a_group_that_starts_or_goes_back_out_of_order_is_caught() {
    for sabotage in [Sabotage::NoOrder, Sabotage::RestoreAtOnce] {
        let is_caught = |seed| {
            Pair::new(seed, Some(sabotage), false).run().is_err_and(|one| one.invariant == invariants::GROUP_ORDER)
        };
        assert!((0..100).any(is_caught), "{sabotage:?} was not noticed");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let [first, second] = [(); 2].map(|()| {
        let mut world = World::new(3, None, false);
        world.run().unwrap();
        (world.event_counts, world.hub.status)
    });
    assert_eq!(first, second);
}
