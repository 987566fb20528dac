//! Holds a release until its images have succeeded in the Rollouts that `requires` names.

use jiff::Timestamp;

use super::{inputs::Inputs, plan::Hold, time::after};
use tidegate_api::{Reason, Release, Requirement, RolloutStatus, State};

/// What `promote` records. It counts for every wave of the release.
pub const CLEARED: &str = "RequirementUnmet";

pub fn hold(inputs: &Inputs, release: &Release) -> Option<Hold> {
    if release.cleared.iter().any(|key| key == CLEARED) {
        return None;
    }
    let own_namespace = &inputs.observation.rollout.namespace;
    let own_name = format!("{own_namespace}/{}", inputs.observation.rollout.name);
    inputs.policy.requires.iter().find_map(|requirement| {
        let name = format!("{}/{}", requirement.namespace_or(own_namespace), requirement.rollout);
        let (problem, until) =
            release.images.iter().find_map(|image| match inputs.observation.required.get(&name) {
                _ if name == own_name => {
                    Some(("`requires` names this Rollout itself, so it can't be met".into(), None))
                }
                Some(Ok(status)) => shortfall(requirement, &name, status, image, inputs.now),
                Some(Err(why)) => Some((format!("{image} must succeed in Rollout {name} first, but that {why}"), None)),
                None => Some((format!("Rollout {name} has not been read yet"), None)),
            })?;
        let message = format!("{problem}; run {} to release it anyway", inputs.command("promote"));
        Some(Hold::new(Reason::RequirementUnmet, message).until(until))
    })
}

/// Why `image` doesn't meet the requirement, and when it will if nothing changes.
fn shortfall(
    requirement: &Requirement,
    name: &str,
    status: &RolloutStatus,
    image: &str,
    now: Timestamp,
) -> Option<(String, Option<Timestamp>)> {
    let (times, soak) = (status.times_of(image), requirement.soak());
    if times.iter().any(|&(from, until)| soak.is_zero() || after(from, soak) <= until.unwrap_or(now)) {
        return None;
    }
    Some(match times.last() {
        Some(&(from, None)) => {
            let end = after(from, soak);
            (format!("{image} soaks in Rollout {name} until {end:.0}"), Some(end))
        }
        Some((_, Some(_))) => (format!("{image} was replaced in Rollout {name} before it had run for {soak:#}"), None),
        None => match status.history.iter().rfind(|one| one.images.iter().any(|own| own == image)) {
            Some(record) if record.undone_by.is_some() => (format!("{image} was undone in Rollout {name}"), None),
            Some(record) if record.full && record.state == State::Succeeded => {
                (format!("{image} skipped its checks in Rollout {name}, by `promote --full`"), None)
            }
            _ => (format!("{image} has not succeeded in Rollout {name}"), None),
        },
    })
}
