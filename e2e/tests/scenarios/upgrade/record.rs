//! Writing the fixtures. Run this once for each release, with that release's binary and checkout:
//!
//! ```sh
//! TIDEGATE_RECORD=e2e/fixtures/VERSION cargo test --test scenarios upgrade::record -- --ignored
//! ```

use std::path::Path;

use anyhow::Context;

use super::{Case, State, manifests, until_parked};
use crate::{
    common::*,
    istio::{GATEWAY, with_proxies},
    member::*,
};

const HUB_KINDS: [&str; 2] = ["Application", "Rollout"];

/// In the order in which they are restored.
const MEMBER_KINDS: [&str; 9] = [
    "ConfigMap",
    "ControllerRevision",
    "Service",
    "DestinationRule",
    "VirtualService",
    "HTTPRoute",
    "Pod",
    "StatefulSet",
    "Deployment",
];

async fn dump(stage: &Stage, cluster: &Cluster, kinds: &[&str]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for kind in kinds {
        objects.extend(cluster.list(kind, &stage.namespace, "").await?);
    }
    // A Deployment makes its pods again, but only the pods themselves say how far a StatefulSet has got.
    objects.retain(|one| one["kind"] != "Pod" || one["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet");
    objects.retain(|one| name(one) != GATEWAY);
    for pod in objects.iter_mut().filter(|one| one["kind"] == "Pod") {
        *pod = merged(pod.take(), json!({"metadata": {"managedFields": null}, "status": null}));
    }
    Ok(objects)
}

async fn record(case: Case, dir: &Path) -> Result<()> {
    let stage = with_proxies(&case.namespace(), &["eu-1"]).await?;
    let member = stage.members[0];
    let (mut objects, mut block) = case.routes.set_up(&stage);
    if case.kind != "Deployment" {
        (objects, block) = (Vec::new(), json!({}));
    }
    let _traffic = serving(&stage, &[objects, manifests(case, V1)].concat()).await?;
    let policy = merged(endless_bake(), json!({"drainSeconds": 4}));
    let block = merged(block, json!({"workload": {"kind": case.kind}, "rolloutPolicy": policy}));
    let controller = adopt_with(&stage, application_with(block)).await?;
    until_parked(&stage, case).await?;
    if case.state != State::Idle {
        stage.apply(member, &manifests(case, V2)[..2]).await?;
        until_baking(&stage, 1).await?;
    }
    match case.state {
        State::Rejected => drop(abort(&stage, 1).await?),
        State::Succeeded => drop(promote(&stage, 1).await?),
        State::Idle | State::Releasing => {}
    }
    drop(controller);

    let fixture = json!({
        "hub": dump(&stage, stage.hub(), &HUB_KINDS).await?,
        "member": dump(&stage, member, &MEMBER_KINDS).await?,
    });
    // One object on each line.
    let text = fixture.to_string().replace(r#",{"apiVersion""#, ",\n{\"apiVersion\"");
    std::fs::write(dir.join(format!("{}.json", case.name)), text + "\n")?;
    Ok(())
}

#[tokio::test]
#[ignore = "it writes fixtures"]
async fn record_what_this_release_stores() -> Result<()> {
    let dir = repository().join(std::env::var("TIDEGATE_RECORD").context("TIDEGATE_RECORD must name a directory")?);
    std::fs::create_dir_all(&dir)?;
    std::fs::copy(repository().join("deploy/member.yaml"), dir.join("member.yaml"))?;
    futures::future::try_join_all(super::CASES.map(|case| record(case, &dir))).await.map(drop)
}
