//! DaemonSets, which have a pod on each eligible node.
//!
//! A DaemonSet is stopped by setting `nodeName` to a node that doesn't exist. `nodeSelector` would work too, but
//! server-side apply replaces it as a whole, whereas hardly any DaemonSet has a `nodeName` to re-apply.

use serde_json::Value;

use super::{Descriptor, Strategy};
use crate::{
    context::Permission,
    workload::{
        change::containers,
        cloned::shape::{Counts, Shape, surging},
        dry_run, is_pod_of,
    },
};
use tidegate_api::{
    object::{
        Kind, Object,
        json::{at, count, items},
    },
    validate::WorkloadAbilities,
};

const NODE_NAME: [&str; 4] = ["spec", "template", "spec", "nodeName"];
const NOWHERE: &str = "parked.tidegate.dev";

/// The annotation that stores the user's own `nodeName` while the DaemonSet is stopped.
const OWN_NODE: &str = "tidegate.dev/original-node-name";

pub static DESCRIPTOR: Descriptor = Descriptor {
    strategy: Strategy::Cloned(&DaemonSet),
    abilities: WorkloadAbilities { runs_on_every_node: true },
    permissions: &[Permission::manage(Kind::DaemonSet)],
    edited_fields: &[],
    short_name: Some("ds"),
    installed_with: None,
};

pub struct DaemonSet;

impl Shape for DaemonSet {
    fn has_replicas(&self) -> bool {
        false
    }

    fn history_kind(&self) -> Kind {
        Kind::ControllerRevision
    }

    fn counts(&self, workload: &Object) -> Counts {
        let number = |field: &str| count(&workload["status"][field]);
        let (size, misplaced) = (number("desiredNumberScheduled"), number("numberMisscheduled"));
        Counts {
            size,
            available: number("numberAvailable"),
            existing: number("currentNumberScheduled").saturating_add(misplaced),
            // A node that has an old pod and a new one counts as the old one.
            updated: number("updatedNumberScheduled") == size,
        }
    }

    fn stop(&self, workload: &mut Object) {
        let own = at(workload, &NODE_NAME).as_str().map(str::to_owned);
        if own.as_deref() != Some(NOWHERE) {
            workload.annotate(OWN_NODE, own);
            workload.set(&NODE_NAME, NOWHERE);
        }
    }

    fn start(&self, workload: &mut Object, _: u32) {
        if at(workload, &NODE_NAME) == NOWHERE {
            workload.set(&NODE_NAME, Value::from(workload.annotation(OWN_NODE)));
        }
        workload.unannotate(OWN_NODE);
    }

    fn roll_by_surge(&self, clone: &mut Object, source: &Object) {
        clone.set(&["spec", "updateStrategy"], surging(&source["spec"]["updateStrategy"]));
    }

    /// The clones run on the same nodes, so they can't both use a host port.
    fn exclusive(&self, workload: &Object) -> Option<String> {
        let pod = workload.as_workload().pod_template();
        let mut ports = containers(pod).flat_map(|one| items(&one["ports"])).map(|port| count(&port["hostPort"]));
        let network = (pod["spec"]["hostNetwork"] == true).then(|| "uses hostNetwork".into());
        network.or_else(|| ports.find(|&port| port > 0).map(|port| format!("uses hostPort {port}")))
    }

    fn own_pod(&self, workload: &Object, pod: &mut Object) {
        dry_run::own(pod, Kind::DaemonSet, workload.name());
    }

    fn runs(&self, workload: &Object, pod: &Object) -> bool {
        is_pod_of(workload, pod)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_pod(pod: Value) -> Object {
        Object(json!({"metadata": {"annotations": {}}, "spec": {"template": {"spec": pod}}}))
    }

    #[test]
    fn stopping_twice_and_starting_gives_back_what_the_user_wrote() {
        for original in [json!({"nodeSelector": {"disk": "ssd"}}), json!({"nodeName": "edge-1"})].map(with_pod) {
            let mut workload = original.clone();
            (0..2).for_each(|_| DaemonSet.stop(&mut workload));
            assert_eq!(at(&workload, &NODE_NAME), NOWHERE);
            DaemonSet.start(&mut workload, 0);
            assert_eq!(workload, original);
        }
    }

    #[test]
    fn only_a_port_of_the_node_keeps_it_from_running_twice() {
        let cases = [
            (json!({"containers": [{"ports": [{"containerPort": 80}]}]}), None),
            (json!({"containers": [{}, {"ports": [{"hostPort": 53}]}]}), Some("uses hostPort 53")),
            (json!({"initContainers": [{"ports": [{"hostPort": 9}]}]}), Some("uses hostPort 9")),
            (json!({"hostNetwork": true}), Some("uses hostNetwork")),
        ];
        for (pod, expected) in cases {
            assert_eq!(DaemonSet.exclusive(&with_pod(pod)).as_deref(), expected);
        }
    }
}
