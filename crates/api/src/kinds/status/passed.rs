//! The images that have succeeded in a Rollout, for others that require it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Record, RolloutStatus, State, repository};

/// An image that a successful release brought.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PassedImage {
    /// The image, without its registry.
    pub image: String,
    /// The release that brought it.
    pub release: u32,
    /// When that succeeded.
    pub at: Timestamp,
}

impl Record {
    /// Its images, if it succeeded with its checks, and has not been undone or failed by an alert since.
    pub fn passed_images(&self) -> impl Iterator<Item = PassedImage> {
        let stands = self.state == State::Succeeded && !self.full && self.cause.is_none() && self.undone_by.is_none();
        let images = self.images.iter().filter(move |_| stands);
        images.map(|image| PassedImage { image: image.clone(), release: self.number, at: self.ended_at })
    }
}

impl RolloutStatus {
    /// Each time that `image` has run since it succeeded: when that began, and when another version replaced it.
    pub fn times_of(&self, image: &str) -> Vec<(Timestamp, Option<Timestamp>)> {
        let all = self.earlier_images.iter().cloned().chain(self.history.iter().flat_map(Record::passed_images));
        let passed = Vec::from_iter(all);
        let replaces = |other: &String| other != image && repository(other) == repository(image);
        let mut times = Vec::new();
        for own in passed.iter().filter(|one| one.image == image) {
            let next = passed.iter().find(|later| later.release > own.release && replaces(&later.image));
            let between = own.release + 1..next.map_or(u32::MAX, |next| next.release);
            let succeeded = self.history.iter().filter(|one| one.state == State::Succeeded);
            let mut since = Some(own.at);
            // These don't count as passed, but they have run in its place, unless or until they were undone.
            for record in succeeded.filter(|one| between.contains(&one.number) && one.images.iter().any(replaces)) {
                times.extend(
                    since.filter(|&since| since <= record.ended_at).map(|since| (since, Some(record.ended_at))),
                );
                since = record.undone_by.and_then(|undo| self.record(undo)).map(|undo| undo.ended_at);
            }
            times.extend(since.map(|since| (since, next.map(|next| next.at))));
        }
        times
    }
}
