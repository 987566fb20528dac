//! The record that tells an agent how to withdraw one canary. It is an annotation on an empty ConfigMap, because the
//! hub caches only the metadata of ConfigMaps.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::context::{CacheResult, ClusterContext, OWNER};
use tidegate_api::{
    RolloutSpec, RoutingProvider, WorkloadReference,
    object::{Kind, Object, Shared, name},
};

/// The label by which an agent finds its records. The value is the agent's namespace.
pub const LABEL: &str = "tidegate.dev/fail-safe";

const CONTENT: &str = "tidegate.dev/withdrawal";

/// The annotation in which the agent notes when it withdrew the traffic.
pub const WITHDRAWN: &str = "tidegate.dev/withdrawn-at";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The Lease that the hub renews while it judges the canary.
    pub lease: LeaseName,
    /// The hub raises this when it has taken note of a withdrawal.
    pub withdrawn_epoch: u32,
    pub workload: WorkloadReference,
    pub provider: RoutingProvider,
    pub service: String,
}

impl Record {
    pub(crate) fn of(ctx: &ClusterContext, lease: &LeaseName) -> Record {
        let block = &ctx.spec.block;
        Record {
            lease: lease.clone(),
            withdrawn_epoch: ctx.desired.withdrawn_epoch,
            workload: block.workload.clone(),
            provider: block.traffic_routing_provider,
            service: block.service_name.clone(),
        }
    }

    /// Reads the record in a ConfigMap. Fails if someone has edited it, or if it is for a kind or router that only a
    /// later version knows.
    pub fn read(object: &Object) -> Result<Record, String> {
        let record: Record = serde_json::from_str(object.annotation(CONTENT).unwrap_or_default())
            .map_err(|error| format!("its annotation {CONTENT} is not valid: {error}"))?;
        let LeaseName { namespace, name } = &record.lease;
        if ![namespace, name, &record.workload.name].iter().all(|name| tidegate_api::validate::is_object_name(name)) {
            return Err(format!("its annotation {CONTENT} has a name that is not valid"));
        }
        record.workload.resolved_kind().ok_or("this version doesn't know its kind of workload")?;
        Ok(record)
    }

    /// The ConfigMap with this record, for the agent in `agent_namespace`.
    pub(super) fn render(&self, ctx: &ClusterContext, agent_namespace: &str, live: Option<&Shared>) -> Object {
        let mut object = ctx.draft(Kind::ConfigMap, &object_name(ctx), live);
        object.set(&["metadata", "labels", LABEL], agent_namespace);
        object.annotate(CONTENT, Some(json!(self)));
        object.unannotate(WITHDRAWN);
        object
    }

    /// Enough of the Rollout's spec for a withdrawal.
    pub(crate) fn spec(&self) -> Result<RolloutSpec, serde_json::Error> {
        let Record { workload, provider, service, .. } = self;
        serde_json::from_value(json!({
            "workload": workload, "trafficRoutingProvider": provider, "serviceName": service, "rolloutPolicy": {},
        }))
    }
}

fn object_name(ctx: &ClusterContext) -> String {
    name::bounded(ctx.workload(), "-tidegate-fail-safe", name::OBJECT)
}

/// The ConfigMap with the workload's record.
pub fn find(ctx: &ClusterContext) -> CacheResult<Option<Shared>> {
    let all = ctx.reader.ours(Kind::ConfigMap, ctx.namespace, &ctx.mark())?;
    Ok(all.into_iter().find(|one| one.label(LABEL).is_some()))
}

/// When the agent withdrew the workload's canary, if it has and the hub has yet to give the traffic back.
pub fn withdrawn_at(ctx: &ClusterContext) -> CacheResult<Option<Timestamp>> {
    Ok(find(ctx)?.and_then(|live| live.time(WITHDRAWN)))
}

pub fn is_own(ctx: &ClusterContext, object: &Object) -> bool {
    object.annotation(OWNER) == Some(ctx.owner)
}
