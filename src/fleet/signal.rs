//! Telling a task that something it read has changed.

use std::{
    collections::BTreeMap,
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

    /// Returns once it has been raised since the last call.
    pub async fn woken(&self) {
        self.0.notified().await;
    }
}

/// Signals to raise once. A reader subscribes again each time it reads.
#[derive(Default)]
pub struct Subscribers(Vec<Weak<Signal>>);

impl Subscribers {
    pub fn add(&mut self, signal: &Arc<Signal>) {
        if !self.0.iter().any(|known| std::ptr::eq(known.as_ptr(), Arc::as_ptr(signal))) {
            self.0.retain(|known| known.strong_count() > 0);
            // Most have one.
            if self.0.is_empty() {
                self.0.reserve_exact(1);
            }
            self.0.push(Arc::downgrade(signal));
        }
    }

    pub fn raise(&mut self) {
        self.raise_except(None);
    }

    /// `spared` made the change, and stays subscribed.
    pub fn raise_except(&mut self, spared: Option<&Arc<Signal>>) {
        let is_spared =
            |signal: &Weak<Signal>| spared.is_some_and(|one| std::ptr::eq(signal.as_ptr(), Arc::as_ptr(one)));
        let raised = self.0.extract_if(.., |signal| !is_spared(signal));
        raised.filter_map(|signal| signal.upgrade()).for_each(|signal| signal.raise());
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.iter().all(|signal| signal.strong_count() == 0)
    }
}

/// Like [`Subscribers`] for each of very many topics, in half the memory.
#[derive(Default)]
pub struct Topics(BTreeMap<(u64, usize), Weak<Signal>>);

/// No other signal can have it while a `Weak` to this one is held.
fn address(signal: &Arc<Signal>) -> usize {
    Arc::as_ptr(signal).addr()
}

impl Topics {
    pub fn add(&mut self, topic: u64, signal: &Arc<Signal>) {
        self.0.entry((topic, address(signal))).or_insert_with(|| Arc::downgrade(signal));
    }

    pub fn raise_all(&mut self) {
        std::mem::take(&mut self.0).values().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
    }

    pub fn raise_except(&mut self, topic: u64, spared: Option<&Arc<Signal>>) {
        let raised = self.0.extract_if((topic, 0)..=(topic, usize::MAX), |key, _| Some(key.1) != spared.map(address));
        raised.filter_map(|(_, signal)| signal.upgrade()).for_each(|signal| signal.raise());
    }

    pub fn forget_abandoned(&mut self) {
        self.0.retain(|_, signal| signal.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_topic_wakes_its_own_readers_once_and_keeps_the_one_that_made_the_change() {
        let (mut topics, signals) = (Topics::default(), [(); 3].map(|()| Signal::new()));
        let woken = || signals.each_ref().map(|signal| signal.woken().now_or_never().is_some());
        [7, 7, 8].into_iter().zip(&signals).for_each(|(topic, signal)| topics.add(topic, signal));
        topics.raise_except(7, Some(&signals[0]));
        assert_eq!(woken(), [false, true, false]);
        topics.raise_except(7, None);
        assert_eq!(woken(), [true, false, false]);
        topics.raise_all();
        assert_eq!(woken(), [false, false, true]);
    }
}
