//! Wakes a task when something that it read has changed.

use std::{
    cmp::Ordering,
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use tokio::sync::Notify;

pub struct Signal(Notify);

impl Signal {
    pub fn new() -> Arc<Signal> {
        Arc::new(Signal(Notify::new()))
    }

    pub fn raise(&self) {
        self.0.notify_one();
    }

    /// Returns once the signal has been raised since the last call.
    pub async fn woken(&self) {
        self.0.notified().await;
    }
}

/// A signal that may have been dropped. `None` sorts before all others, and is only used to search.
#[derive(Clone)]
struct Subscriber(Option<Weak<Signal>>);

impl Subscriber {
    /// No other signal can have the same address while a `Weak` to this one exists.
    fn address(&self) -> Option<*const Signal> {
        self.0.as_ref().map(Weak::as_ptr)
    }

    fn is(&self, signal: Option<&Arc<Signal>>) -> bool {
        self.address() == signal.map(Arc::as_ptr)
    }

    fn exists(&self) -> bool {
        self.0.as_ref().is_some_and(|signal| signal.strong_count() > 0)
    }

    fn raise(&self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
    }
}

impl Ord for Subscriber {
    fn cmp(&self, other: &Self) -> Ordering {
        self.address().cmp(&other.address())
    }
}

impl PartialOrd for Subscriber {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Subscriber {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Subscriber {}

/// The signals that are subscribed to each topic. Raising a signal unsubscribes it, and a reader subscribes again on
/// each read. A workload has about 50 subscriptions in each cluster, so an entry must be small.
pub struct Subscribers<T> {
    entries: BTreeSet<(T, Subscriber)>,
    /// The size at which dropped signals are next removed.
    sweep_at: usize,
}

impl<T> Default for Subscribers<T> {
    fn default() -> Self {
        Subscribers { entries: BTreeSet::new(), sweep_at: 0 }
    }
}

impl<T: Ord + Clone> Subscribers<T> {
    pub fn add(&mut self, topic: T, signal: &Arc<Signal>) {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|(_, subscriber)| subscriber.exists());
            self.sweep_at = self.entries.len() * 2 + 8;
        }
        self.entries.insert((topic, Subscriber(Some(Arc::downgrade(signal)))));
    }

    /// Whether there have been subscribers, and none of them exists any more.
    pub fn have_all_gone(&self) -> bool {
        !self.entries.is_empty() && !self.entries.iter().any(|(_, subscriber)| subscriber.exists())
    }

    /// Raises the subscribers of `topic`, except for `except`, which made the change and stays subscribed.
    pub fn raise(&mut self, topic: T, except: Option<&Arc<Signal>>) {
        let first = (topic, Subscriber(None));
        let last = self.entries.range(&first..).take_while(|(own, _)| *own == first.0).last().cloned();
        if let Some(last) = last {
            let raised = self.entries.extract_if(first..=last, |(_, subscriber)| !subscriber.is(except));
            raised.for_each(|(_, subscriber)| subscriber.raise());
        }
    }

    /// Like [`Subscribers::raise`], for every topic that `is_touched` accepts.
    pub fn raise_where(&mut self, is_touched: impl Fn(&T) -> bool, except: Option<&Arc<Signal>>) {
        let raised = self.entries.extract_if(.., |(topic, subscriber)| !subscriber.is(except) && is_touched(topic));
        raised.for_each(|(_, subscriber)| subscriber.raise());
    }

    pub fn raise_all(&mut self) {
        self.raise_where(|_| true, None);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_topic_wakes_its_own_readers_once_and_keeps_the_one_that_made_the_change() {
        let (mut subscribers, signals) = (Subscribers::default(), [(); 4].map(|()| Signal::new()));
        let woken = || signals.each_ref().map(|signal| signal.woken().now_or_never().is_some());
        [7, 7, 8, 9].into_iter().zip(&signals).for_each(|(topic, signal)| subscribers.add(topic, signal));
        subscribers.raise(7, Some(&signals[0]));
        assert_eq!(woken(), [false, true, false, false]);
        subscribers.raise_where(|topic| topic % 2 == 1, None);
        assert_eq!(woken(), [true, false, false, true]);
        subscribers.raise_all();
        assert_eq!(woken(), [false, false, true, false]);
    }

    #[test]
    fn readers_that_have_gone_are_forgotten_and_no_other() {
        let (mut subscribers, staying) = (Subscribers::default(), Signal::new());
        subscribers.add(0, &staying);
        (0..1000).for_each(|topic| subscribers.add(topic, &Signal::new()));
        assert!(subscribers.entries.len() < 10);
        subscribers.raise(0, None);
        assert!(staying.woken().now_or_never().is_some());
    }
}
