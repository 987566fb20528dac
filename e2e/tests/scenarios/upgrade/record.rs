//! Writing the fixtures. Run this once for each release, with that release's binary and checkout:
//!
//! ```sh
//! TIDEGATE_RECORD=e2e/fixtures/VERSION cargo test --test scenarios upgrade::record -- --ignored
//! ```

use std::path::Path;

use anyhow::Context;

use super::{Case, Routes, State, manifests, until_parked};
use crate::{common::*, member::*};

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
    for pod in objects.iter_mut().filter(|one| one["kind"] == "Pod") {
        *pod = merged(pod.take(), json!({"metadata": {"managedFields": null}, "status": null}));
    }
    Ok(objects)
}

async fn record(case: Case, dir: &Path) -> Result<()> {
    let stage = stage(&case.namespace(), &["eu-1"]).await?;
    let member = stage.members[0];
    member.install(Crds::GatewayApi).await?;
    let mut objects = manifests(case, V1);
    if case.routes == Routes::Own {
        let http = json!([{"route": [{"destination": {"host": "shop"}}]}]);
        objects.push(virtual_service("shop", json!({"hosts": ["shop"], "http": http})));
    }
    let _traffic = serving(&stage, &objects).await?;
    let provider = if case.routes == Routes::HttpRoute { "gatewayapi" } else { "istio" };
    let block =
        json!({"trafficRoutingProvider": provider, "workload": {"kind": case.kind}, "rolloutPolicy": endless_bake()});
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
