//! Limits concurrent reconciles in one cluster, so that many rollouts neither overload its API server nor delay a
//! rollback.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use tidegate_api::state::Priority;

/// The maximum number of concurrent reconciles at each priority. Each has a few requests in flight, with a connection
/// for each request.
pub const MAX_CONCURRENT: usize = 6;

/// The longest wait at normal priority. Requests that hang may hold every permit, and a repair must not wait for them.
const MAX_WAIT: Duration = Duration::from_secs(1);

pub struct ConcurrencyLimiter {
    normal: Semaphore,
    step: Semaphore,
    first_sync: Semaphore,
    background: Semaphore,
}

/// Permission to reconcile, which is released on drop.
pub type Permit<'a> = Option<SemaphorePermit<'a>>;

impl Default for ConcurrencyLimiter {
    fn default() -> ConcurrencyLimiter {
        let [normal, step, first_sync, background] = [MAX_CONCURRENT; 4].map(Semaphore::new);
        ConcurrencyLimiter { normal, step, first_sync, background }
    }
}

impl ConcurrencyLimiter {
    pub async fn take(&self, priority: Priority) -> Permit<'_> {
        match priority {
            Priority::Rollback => None,
            Priority::Normal => timeout(MAX_WAIT, self.normal.acquire()).await.ok()?.ok(),
            Priority::Step => self.step.acquire().await.ok(),
            Priority::FirstSync => self.first_sync.acquire().await.ok(),
            Priority::Background => self.background.acquire().await.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_backlog_delays_only_its_own_priority_and_never_a_rollback() {
        let limiter = ConcurrencyLimiter::default();
        let goes = |priority| limiter.take(priority).now_or_never().is_some();
        let background = join_all([Priority::Background; MAX_CONCURRENT].map(|priority| limiter.take(priority))).await;
        assert_eq!([Priority::Background, Priority::FirstSync, Priority::Normal].map(goes), [false, true, true]);
        let _upkeep = join_all([Priority::Normal; MAX_CONCURRENT].map(|priority| limiter.take(priority))).await;
        drop(background);
        assert_eq!([Priority::Background, Priority::Normal, Priority::Rollback].map(goes), [true, false, true]);
    }

    #[tokio::test]
    async fn a_crowd_of_steps_stays_within_its_limit_for_longer_than_a_repair_waits() {
        let limiter = ConcurrencyLimiter::default();
        let _running = join_all([Priority::Step; MAX_CONCURRENT].map(|priority| limiter.take(priority))).await;
        assert!(limiter.take(Priority::Normal).now_or_never().is_some());
        assert!(timeout(MAX_WAIT * 3 / 2, limiter.take(Priority::Step)).await.is_err());
    }
}
