//! Wakes a task when something that it read has changed.

use std::{
    collections::BTreeMap,
    ops::RangeBounds,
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

/// The signals that are subscribed to each topic. Raising a signal unsubscribes it, and a reader subscribes again on
/// each read.
pub struct Subscribers<T> {
    signals: BTreeMap<(T, usize), Weak<Signal>>,
    /// The size at which dropped signals are next removed.
    sweep_at: usize,
}

impl<T> Default for Subscribers<T> {
    fn default() -> Self {
        Subscribers { signals: BTreeMap::new(), sweep_at: 0 }
    }
}

/// Identifies a signal. No other signal can have the same address while a `Weak` to this one exists.
fn address(signal: &Arc<Signal>) -> usize {
    Arc::as_ptr(signal).addr()
}

impl<T: Ord + Clone> Subscribers<T> {
    pub fn add(&mut self, topic: T, signal: &Arc<Signal>) {
        if self.signals.len() >= self.sweep_at {
            self.signals.retain(|_, signal| signal.strong_count() > 0);
            self.sweep_at = self.signals.len() * 2 + 8;
        }
        self.signals.entry((topic, address(signal))).or_insert_with(|| Arc::downgrade(signal));
    }

    /// Whether there have been subscribers, and none of them exists any more.
    pub fn have_all_gone(&self) -> bool {
        !self.signals.is_empty() && self.signals.values().all(|signal| signal.strong_count() == 0)
    }

    /// Raises the subscribers of `topic`, except for `except`, which made the change and stays subscribed.
    pub fn raise(&mut self, topic: T, except: Option<&Arc<Signal>>) {
        self.raise_among((topic.clone(), 0)..=(topic, usize::MAX), |_| true, except);
    }

    /// Like [`Subscribers::raise`], for every topic that `is_touched` accepts.
    pub fn raise_where(&mut self, is_touched: impl Fn(&T) -> bool, except: Option<&Arc<Signal>>) {
        self.raise_among(.., is_touched, except);
    }

    pub fn raise_all(&mut self) {
        self.raise_where(|_| true, None);
    }

    fn raise_among(
        &mut self,
        range: impl RangeBounds<(T, usize)>,
        is_touched: impl Fn(&T) -> bool,
        except: Option<&Arc<Signal>>,
    ) {
        let raised = self.signals.extract_if(range, |key, _| Some(key.1) != except.map(address) && is_touched(&key.0));
        raised.filter_map(|(_, signal)| signal.upgrade()).for_each(|signal| signal.raise());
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
        assert!(subscribers.signals.len() < 10);
        subscribers.raise(0, None);
        assert!(staying.woken().now_or_never().is_some());
    }
}
