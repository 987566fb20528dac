//! What the overview shows of a group: its Rollouts by waves.

use serde::Serialize;
use serde_json::Value;

use crate::{
    hub::{group::GroupSnapshot, selection::key},
    view::group::wave_names,
};
use tidegate_api::{GroupStatus, Phase, WaveProgress};

#[derive(Serialize)]
pub struct GroupRow {
    pub namespace: String,
    name: String,
    phase: Phase,
    message: String,
    release: u32,
    waves: Vec<String>,
    services: Vec<Service>,
}

#[derive(Serialize)]
struct Service {
    name: String,
    after: Vec<String>,
    change: String,
    /// One for each of the group's waves. It is `None` where the Rollout has no cluster.
    cells: Vec<Option<Cell>>,
}

#[derive(Serialize)]
struct Cell {
    state: WaveProgress,
    label: String,
}

impl GroupRow {
    pub fn read(object: Value) -> GroupRow {
        let (namespace, name) = key(&object);
        let unreadable = |error: anyhow::Error| GroupStatus { message: error.to_string(), ..GroupStatus::default() };
        let status = GroupSnapshot::read(object).map_or_else(unreadable, |group| group.status);
        let waves = Vec::from_iter(wave_names(&status).into_iter().map(str::to_owned));
        let services = status.accepted.iter().flat_map(|spec| &spec.rollouts).map(|entry| {
            let part = status.release.as_ref().and_then(|release| release.part(&entry.name));
            let cell = |name: &String| {
                let wave = status.rollout(&entry.name)?.waves.iter().find(|wave| wave.name == *name)?;
                Some(Cell { state: wave.state, label: wave.describe() })
            };
            Service {
                name: entry.name.clone(),
                after: entry.after.clone(),
                change: part.map(|part| part.change.clone()).unwrap_or_default(),
                cells: waves.iter().map(cell).collect(),
            }
        });
        let (services, release) = (services.collect(), status.release_number());
        GroupRow { namespace, name, phase: status.phase, message: status.message, release, waves, services }
    }
}
