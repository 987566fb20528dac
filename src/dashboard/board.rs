//! Follows the hub's Rollouts, groups, Applications and Fleets, and whether their controllers are acting.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{clusters::FleetRow, groups::GroupRow, missing::Expectation, row::Row, viewer::Viewer, watched::Watched};
use crate::hub::{
    Failure, Hub,
    liveness::{self, Liveness},
};
use tidegate_api::{Application, Fleet, Rollout, RolloutGroup};

const READ_LEASES_EVERY: Duration = Duration::from_secs(2);

pub struct Board {
    /// The namespace that is shown, or `None` for all.
    pub namespace: Option<String>,
    rollouts: Watched<Rollout, Row>,
    applications: Watched<Application, Expectation>,
    fleets: Watched<Fleet, FleetRow>,
    groups: Watched<RolloutGroup, GroupRow>,
    leases: Mutex<BTreeMap<String, Liveness>>,
}

impl Board {
    /// Lists the Rollouts in `namespace`. Without one, it lists all namespaces, or the context's namespace if that is
    /// forbidden.
    pub async fn open(hub: &Hub, mut namespace: Option<String>) -> Result<(Board, String), Failure> {
        let rollouts = Watched::new(Row::read);
        let mut listed = rollouts.list(hub, namespace.as_deref()).await;
        if namespace.is_none() && matches!(listed, Err(Failure::Closed(_))) {
            namespace = Some(hub.namespace.clone());
            listed = rollouts.list(hub, namespace.as_deref()).await;
        }
        let (applications, fleets) = (Watched::new(Expectation::read), Watched::new(FleetRow::read));
        let groups = Watched::new(GroupRow::read);
        Ok((Board { namespace, rollouts, applications, fleets, groups, leases: Mutex::default() }, listed?))
    }

    /// Never returns.
    pub async fn follow(&self, hub: &Hub, version: String, with_applications: bool) {
        let namespace = self.namespace.as_deref();
        let leases = async {
            loop {
                let names = Vec::from_iter(self.rollouts.all().iter().filter_map(|row| row.lease.clone()));
                let known = liveness::read_all(hub, &names).await;
                *self.leases.lock() = known;
                tokio::time::sleep(READ_LEASES_EVERY).await;
            }
        };
        tokio::join!(
            self.rollouts.follow(hub, namespace, Some(version)),
            futures::future::OptionFuture::from(
                with_applications.then(|| self.applications.follow(hub, namespace, None))
            ),
            self.fleets.follow(hub, namespace, None),
            self.groups.follow(hub, namespace, None),
            leases
        );
    }

    pub fn liveness(&self, lease: Option<&String>) -> Liveness {
        lease.and_then(|lease| self.leases.lock().get(lease).cloned()).unwrap_or_default()
    }

    /// The rollouts that `viewer` may list, with the most urgent first.
    pub async fn rows(&self, hub: &Hub, viewer: &Viewer, now: Timestamp) -> Result<Vec<Row>, Failure> {
        let all = self.rollouts.all();
        let made = BTreeSet::from_iter(
            all.iter().filter_map(|row| Some((&*row.namespace, &*row.name, row.application.as_deref()?))),
        );
        let missing = Vec::from_iter(self.applications.all().iter().filter_map(|one| one.row(&made, now)));
        let missing = viewer.listable::<Application, _>(hub, missing, |row| &row.namespace).await?;
        let shown = viewer.listable::<Rollout, _>(hub, all, |row| &row.namespace).await?;
        let aged = shown.iter().map(|row| Row::clone(row).aged(&self.liveness(row.lease.as_ref()), now));
        let mut rows = Vec::from_iter(aged.chain(missing));
        rows.sort_by_key(|row| row.concern);
        Ok(rows)
    }

    pub async fn fleets(&self, hub: &Hub, viewer: &Viewer) -> Result<Vec<Arc<FleetRow>>, Failure> {
        viewer.listable::<Fleet, _>(hub, self.fleets.all(), |fleet| &fleet.namespace).await
    }

    pub async fn groups(&self, hub: &Hub, viewer: &Viewer) -> Result<Vec<Arc<GroupRow>>, Failure> {
        viewer.listable::<RolloutGroup, _>(hub, self.groups.all(), |group| &group.namespace).await
    }

    /// Adds to `content` how current it is, and why no controller is acting on some of `rows`.
    pub fn dated(&self, mut content: Value, rows: &[Row]) -> Value {
        content["freshness"] = json!(self.rollouts.freshness());
        content["noController"] = json!(rows.iter().find_map(|row| row.no_controller.as_ref()));
        content
    }
}

/// The overview's content. Most rollouts have the same clusters, so each list of names is sent once.
pub fn overview(rows: &mut [Row], groups: &[Arc<GroupRow>]) -> Value {
    let mut lists: Vec<Vec<String>> = Vec::new();
    for row in rows.iter_mut() {
        let names = || row.places.iter().map(|place| &place.cluster);
        row.cluster_list = lists.iter().position(|known| known.iter().eq(names())).unwrap_or(lists.len());
        if row.cluster_list == lists.len() {
            lists.push(names().cloned().collect());
        }
    }
    json!({"rows": rows, "clusterLists": lists, "groups": groups})
}
