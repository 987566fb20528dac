//! When many releases are rolled back in one cluster, this makes them clean up only after all their traffic has moved,
//! and then a few at a time.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use super::limiter::MAX_CONCURRENT;

/// Withdrawals that follow each other within this time are one burst.
const PAUSE: Duration = Duration::from_millis(400);

const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub struct Withdrawals {
    /// The times of the last two withdrawals, oldest first.
    times: Mutex<[Option<Instant>; 2]>,
    cleanups: Semaphore,
}

impl Default for Withdrawals {
    fn default() -> Withdrawals {
        Withdrawals { times: Mutex::default(), cleanups: Semaphore::new(MAX_CONCURRENT) }
    }
}

impl Withdrawals {
    pub fn record(&self, now: Instant) {
        let mut times = self.times.lock();
        *times = [times[1], Some(now)];
    }

    /// Permission to clean up, if that needs no wait. `began` is when the rollback's reconcile began.
    pub fn try_clean_up(&self, began: Instant) -> Option<SemaphorePermit<'_>> {
        self.cleanups.try_acquire().ok().filter(|_| self.wait_ends(began, Instant::now()).is_none())
    }

    /// Waits for a burst to end, and then for permission to clean up.
    pub async fn clean_up(&self, began: Instant) -> Option<SemaphorePermit<'_>> {
        while let Some(until) = self.wait_ends(began, Instant::now()) {
            sleep_until(until).await;
        }
        self.cleanups.acquire().await.ok()
    }

    /// This goes by the withdrawal before the last, so that a single rollback doesn't wait for itself.
    fn wait_ends(&self, began: Instant, now: Instant) -> Option<Instant> {
        self.times.lock()[0].map(|earlier| (earlier + PAUSE).min(began + LONGEST_WAIT)).filter(|&end| end > now)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_few_rollbacks_clean_up_at_once() {
        let (withdrawals, began) = (Withdrawals::default(), Instant::now());
        let mut running = Vec::from_iter((0..100).filter_map(|_| withdrawals.try_clean_up(began)));
        assert_eq!(running.len(), MAX_CONCURRENT);
        assert!(withdrawals.clean_up(began).now_or_never().is_none());
        running.pop();
        assert!(withdrawals.clean_up(began).now_or_never().is_some());
    }

    #[test]
    fn only_a_burst_is_waited_for_and_not_for_ever() {
        let (withdrawals, began) = (Withdrawals::default(), Instant::now());
        let at = |millis| began + Duration::from_millis(millis);
        let ends = [0, 100, 200, 1000, 2900, 2950, 3000].map(|millis| {
            withdrawals.record(at(millis));
            withdrawals.wait_ends(began, at(millis))
        });
        assert_eq!(ends, [None, Some(400), Some(500), None, None, Some(3000), None].map(|end| end.map(at)));
    }
}
