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
    /// Its images, if it succeeded and has not been undone or failed by an alert since.
    pub fn passed_images(&self) -> impl Iterator<Item = PassedImage> {
        let stands = self.state == State::Succeeded && self.cause.is_none() && self.undone_by.is_none();
        let images = self.images.iter().filter(move |_| stands);
        images.map(|image| PassedImage { image: image.clone(), release: self.number, at: self.ended_at })
    }
}

impl RolloutStatus {
    /// Each time that `image` has succeeded: when that was, and when another version replaced it.
    pub fn times_of(&self, image: &str) -> Vec<(Timestamp, Option<Timestamp>)> {
        let all = self.earlier_images.iter().cloned().chain(self.history.iter().flat_map(Record::passed_images));
        let versions = Vec::from_iter(all.filter(|one| repository(&one.image) == repository(image)));
        let replaced_at = |own: &PassedImage| {
            versions.iter().find(|later| later.release > own.release && later.image != image).map(|later| later.at)
        };
        versions.iter().filter(|one| one.image == image).map(|one| (one.at, replaced_at(one))).collect()
    }
}
