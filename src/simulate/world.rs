//! The environment of one run: disturbances, restarts and pod speeds. The policy and the baseline see the same one.

use rand::{RngExt, SeedableRng};

use super::{
    Random, SCRAPE,
    requests::{Load, jitter},
    scenario::{Cluster, Hits, Scenario},
};
use tidegate_reconcile::context::Role;

/// The scrapes before the release.
pub const PAST: usize = 240;

/// What is wrong with one version during one scrape interval.
#[derive(Clone, Copy)]
struct Impairment {
    errors: f64,
    factor: f64,
    /// The part of `errors` and `factor` that comes from `canaryOnly` disturbances.
    own_errors: f64,
    own_factor: f64,
    restarted_at: Option<usize>,
}

pub struct World<'a> {
    pub scenario: &'a Scenario,
    /// Each cluster, and whether the release changes it.
    pub fleet: &'a [(&'a Cluster, bool)],
    random: Random,
    /// `speeds` and each tick of `impairments` have two entries for each cluster: its primary's, then its canary's.
    speeds: Vec<f64>,
    impairments: Vec<Vec<Impairment>>,
    /// For each disturbance, whether it is active in each place that it can hit.
    bursts: Vec<Vec<bool>>,
}

/// How much traffic a canary has, and since when.
#[derive(Clone, Copy)]
pub struct Exposure {
    /// The tick of its first traffic.
    pub since: usize,
    /// Its share of requests, from 0 to 1.
    pub share: f64,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, fleet: &'a [(&'a Cluster, bool)], seed: u64) -> World<'a> {
        let mut random = Random::seed_from_u64(seed);
        let speeds = (0..fleet.len() * 2).map(|_| jitter(&mut random, scenario.noise.pod_skew_percent)).collect();
        let bursts = scenario.disturbances.iter().map(|one| {
            let places = match one.hits {
                Hits::WholeFleet => 1,
                Hits::BothVersions | Hits::CanaryOnly => fleet.len(),
                Hits::OneVersion => fleet.len() * 2,
            };
            (0..places)
                .map(|_| random.random::<f64>() < one.lasts_seconds / (one.lasts_seconds + one.every_seconds))
                .collect()
        });
        World { bursts: bursts.collect(), scenario, fleet, random, speeds, impairments: Vec::new() }
    }

    fn impairment(&mut self, tick: usize, slot: usize) -> Impairment {
        let unimpaired = Impairment { errors: 0.0, factor: 1.0, own_errors: 0.0, own_factor: 1.0, restarted_at: None };
        let restarts = self.scenario.noise.restart_every_seconds.filter(|&every| every > 0.0);
        if self.bursts.is_empty() && restarts.is_none() {
            return unimpaired;
        }
        while self.impairments.len() <= tick {
            let mut now = vec![unimpaired; self.speeds.len()];
            for (one, places) in self.scenario.disturbances.iter().zip(&mut self.bursts) {
                for on in places.iter_mut() {
                    *on ^=
                        self.random.random::<f64>() < SCRAPE / if *on { one.lasts_seconds } else { one.every_seconds };
                }
                let is_hit = |slot: usize| match one.hits {
                    Hits::WholeFleet => places[0],
                    Hits::BothVersions => places[slot / 2],
                    Hits::CanaryOnly => places[slot / 2] && slot % 2 == 1,
                    Hits::OneVersion => places[slot],
                };
                for (_, impairment) in now.iter_mut().enumerate().filter(|(slot, _)| is_hit(*slot)) {
                    impairment.errors += one.extra_error_percent / 100.0;
                    impairment.factor *= one.latency_factor.unwrap_or(1.0);
                    if one.hits == Hits::CanaryOnly {
                        impairment.own_errors += one.extra_error_percent / 100.0;
                        impairment.own_factor *= one.latency_factor.unwrap_or(1.0);
                    }
                }
            }
            for (slot, impairment) in now.iter_mut().enumerate() {
                let restarted = restarts.is_some_and(|every| self.random.random::<f64>() < SCRAPE / every);
                let earlier = self.impairments.last().and_then(|before| before[slot].restarted_at);
                impairment.restarted_at = restarted.then_some(self.impairments.len()).or(earlier);
            }
            self.impairments.push(now);
        }
        self.impairments[tick][slot]
    }

    /// Whether the release's own faults show.
    fn is_faulty(&self, tick: usize, cluster: usize, exposure: Exposure) -> bool {
        let release = &self.scenario.release;
        let age = (tick - exposure.since) as f64 * SCRAPE;
        self.fleet[cluster].1 && age >= release.after_seconds && exposure.share * 100.0 + 1e-9 >= release.from_weight
    }

    fn with_faults(&self, mut load: Load) -> Load {
        let release = &self.scenario.release;
        load.errors += release.extra_error_percent / 100.0;
        load.median *= release.latency_factor.unwrap_or(1.0);
        load.stalling(release.stall_percent, release.stall_ms)
    }

    /// What one version serves in one scrape interval.
    pub fn load(&mut self, random: &mut Random, tick: usize, cluster: usize, role: Role, exposure: Exposure) -> Load {
        let slot = cluster * 2 + usize::from(role == Role::Canary);
        let noise = &self.scenario.noise;
        let impairment = self.impairment(tick, slot);
        let mut load = Load::usual(
            self.fleet[cluster].0,
            if role == Role::Canary { exposure.share } else { 1.0 - exposure.share },
        );
        load.errors = (load.errors + impairment.errors) * jitter(random, noise.error_jitter_percent);
        let born_at = impairment.restarted_at.max((role == Role::Canary).then_some(exposure.since));
        if let Some((warmup, born_at)) = self.scenario.warmup.as_ref().zip(born_at) {
            let cold = (1.0 - ((tick - born_at) as f64 + 0.5) * SCRAPE / warmup.seconds).max(0.0);
            load.errors += cold * warmup.extra_error_percent / 100.0;
            load.median *= 1.0 + cold * (warmup.latency_factor.unwrap_or(1.0) - 1.0);
        }
        if role == Role::Canary && self.is_faulty(tick, cluster, exposure) {
            load = self.with_faults(load);
        }
        load.errors = load.errors.clamp(0.0, 1.0);
        load.median *= impairment.factor * self.speeds[slot] * jitter(random, noise.latency_jitter_percent);
        load.clump = noise.error_clump_size.unwrap_or(1.0);
        load
    }

    /// The requests that the release is expected to fail, or to make slower than the old 99th percentile.
    pub fn hurt(&mut self, tick: usize, cluster: usize, exposure: Exposure) -> f64 {
        let before = Load::usual(self.fleet[cluster].0, exposure.share);
        let limit = self.fleet[cluster].0.p99_ms;
        let mut after = if self.is_faulty(tick, cluster, exposure) { self.with_faults(before) } else { before };
        let impairment = self.impairment(tick, cluster * 2 + 1);
        after.errors += impairment.own_errors;
        after.median *= impairment.own_factor;
        let slowed = if after.median > before.median || after.stalls > 0.0 {
            after.above(limit) - before.above(limit)
        } else {
            0.0
        };
        before.requests * ((after.errors.min(1.0) - before.errors).max(0.0) + slowed.max(0.0)).min(1.0)
    }

    pub fn misses_scrape(&self, random: &mut Random) -> bool {
        let chance = self.scenario.noise.missed_scrape_percent / 100.0;
        chance > 0.0 && random.random::<f64>() < chance
    }
}
