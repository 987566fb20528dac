//! Where MutatingAdmissionPolicy is served, tidegate's edits stay in place, and the user's changes still arrive.

use super::*;
use crate::{batches::stateful_set, daemon_sets::daemon_set, kruise::clone_set};

const SERVER_SIDE: &str = "--server-side --force-conflicts --field-manager=kustomize-controller";

/// `kubectl diff` fails if there is a difference. It reads each object twice, and a dry run never changes the version. So
/// a difference in that means that someone wrote in between, and the comparison is made again.
async fn expect_no_drift(stage: &Stage, objects: &[Value]) -> Result<()> {
    let compare = || async {
        match kubectl_with(stage, &format!("diff {SERVER_SIDE}"), objects).await {
            Err(error) if error.to_string().contains("+  resourceVersion:") => Err(error),
            outcome => Ok(outcome),
        }
    };
    eventually("a diff with no write in between", PATIENCE, compare).await?.map(drop)
}

/// What the API server would store after this kubectl command.
async fn outcome(stage: &Stage, line: &str, object: Value) -> Result<Value> {
    let line = format!("{} --dry-run=server -o json", line.replace("sync", &format!("apply {SERVER_SIDE}")));
    let mut printed: Value = serde_json::from_str(&kubectl_with(stage, &line, &[object]).await?)?;
    Ok(if printed["kind"] == "List" { printed["items"][0].take() } else { printed })
}

fn noted<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][format!("tidegate.dev/{key}")]
}

#[tokio::test]
async fn a_sync_tool_sees_no_drift_and_its_changes_arrive_also_while_the_hub_is_stopped() -> Result<()> {
    let stage = stage("guards-keep", &[MUTATING_MEMBER]).await?;
    let member = stage.members[0];
    let shop = |image, size: u32| merged(deployment(image, json!({})), json!({"spec": {"replicas": size}}));
    let manifests = |image, size| vec![shop(image, size), service(), routes("5s"), budget()];
    let traffic = serving(&stage, &manifests(V1, 2)).await?;
    let controller = adopt(&stage, endless_bake()).await?;
    eventually("no drift while idle", PATIENCE, || async { expect_no_drift(&stage, &manifests(V1, 2)).await }).await?;

    stage.apply(member, &manifests(V2, 2)).await?;
    until_baking(&stage, 1).await?;
    drop(controller);
    expect_no_drift(&stage, &manifests(V2, 2)).await?;
    let moved = json!({"spec": {"ports": [{"name": "http", "port": 8080, "targetPort": "new"}]}});
    let moved = outcome(&stage, "sync", merged(service(), moved)).await?;
    assert_eq!(moved["spec"]["ports"][0]["targetPort"], 8080);

    for line in ["helm", "replace", "apply"] {
        match line {
            "helm" => helm_replace(&stage, &manifests(V2, 3)).await?,
            _ => kubectl_with(&stage, line, &manifests(V2, 3)).await?,
        };
        let parked = live(&stage, "Deployment", "shop").await?;
        assert_eq!((&parked["spec"]["replicas"], noted(&parked, "replicas")), (&json!(0), &json!("3")), "{line}");
        assert_eq!(parked["spec"]["template"]["spec"]["schedulingGates"], json!([{"name": GATE}]), "{line}");
        assert_eq!(live(&stage, "Service", "shop").await?["spec"]["selector"][ROLE], "primary", "{line}");
        assert_eq!(weight_in(&live(&stage, "VirtualService", "front").await?), 50, "{line}");
    }
    let recreated = merged(shop(V2, 3), json!({"metadata": {"name": "other"}}));
    assert_eq!(outcome(&stage, "create", recreated).await?["spec"]["template"]["spec"]["schedulingGates"], Value::Null);

    // A changed route is never taken for a re-apply, and neither is a return to the earlier one.
    let edit = r#"[{"op":"add","path":"/spec/http/1/timeout","value":"9s"}]"#;
    kubectl(&stage, &format!("patch virtualservice front --type=json -p {edit}")).await?;
    stage.apply(member, &[routes("5s")]).await?;
    assert_eq!(live(&stage, "VirtualService", "front").await?["spec"], routes("5s")["spec"]);

    let controller = stage.controller(&[]).await?;
    until_size(&stage, "shop-primary", 3).await?;
    stage.until(member, "VirtualService", "front", "the split", |live| weight_in(live) == 50).await?;
    expect_no_drift(&stage, &[routes("5s")]).await?;
    drop(controller);

    kubectl_with(&stage, "replace --force", &[shop(V3, 3)]).await?;
    eventually("its pods to wait at the gate", PATIENCE, || async {
        let mut pods = own_pods(&stage).await?;
        pods.retain(|pod| crate::batches::image(pod) == V3);
        let is_gated = |pod: &Value| pod["spec"]["schedulingGates"][0]["name"] == GATE;
        ensure!(pods.len() == 3 && pods.iter().all(is_gated), "{pods:#?}");
        Ok(())
    })
    .await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_split_http_route_shows_no_drift() -> Result<()> {
    let stage = stage("guards-route", &[MUTATING_MEMBER]).await?;
    stage.members[0].follow_http_routes(&stage.namespace).await?;
    let spec = json!({
        "parentRefs": [{"group": "", "kind": "Service", "name": "shop", "port": 8080}],
        "rules": [{"backendRefs": [{"name": "shop", "port": 8080}]}],
    });
    let route = [object("gateway.networking.k8s.io/v1", "HTTPRoute", "front", json!({"spec": spec}))];
    stage.deploy(&[&workload(V1)[..], &route].concat()).await?;
    let block = merged(crate::no_router::unrouted(&[50]), json!({"trafficRoutingProvider": "gatewayapi"}));
    let _controller = adopt_with(&stage, application_with(block)).await?;
    stage.set_image(V2).await?;
    let is_split = |live: &Value| live["spec"]["rules"][0]["backendRefs"][1]["weight"] == 50;
    stage.until(stage.members[0], "HTTPRoute", "front", "the split", is_split).await?;
    expect_no_drift(&stage, &route).await
}

#[tokio::test]
async fn workloads_stay_held_and_what_their_users_ask_for_is_recorded() -> Result<()> {
    let stage = Stage::new("guards-workloads", &[MUTATING_MEMBER]).await?;
    stage.members[0].install(Crds::Kruise).await?;
    let daemons = daemon_set(V1, json!({}));
    create_primary(&stage, &daemons).await?;
    eventually("a new DaemonSet to get the gate", PATIENCE, || async {
        let created = outcome(&stage, "create", daemons.clone()).await?;
        ensure!(created["spec"]["template"]["spec"]["schedulingGates"][0]["name"] == GATE, "{created}");
        Ok(())
    })
    .await?;

    let on_a_node = merged(daemons.clone(), pod_spec(json!({"nodeName": "a"})));
    let node = annotations(json!({"tidegate.dev/original-node-name": "a"}));
    let held = hold(&stage, &on_a_node, merged(parked_daemon_set(), node)).await?;
    let replaced = outcome(&stage, "replace", daemons).await?;
    assert_eq!((&replaced["spec"], noted(&replaced, "original-node-name")), (&held["spec"], &Value::Null));

    let own_gate = pod_spec(json!({"schedulingGates": [{"name": "own"}]}));
    let shop =
        |size: u32| merged(merged(deployment(V1, json!({})), own_gate.clone()), json!({"spec": {"replicas": size}}));
    let parked = merged(shop(0), pod_spec(json!({"schedulingGates": [{"name": "own"}, {"name": GATE}]})));
    let sizes = annotations(json!({"tidegate.dev/replicas": "2", "tidegate.dev/replicas-generation": "1"}));
    let held = hold(&stage, &shop(2), merged(json!({"spec": parked["spec"]}), sizes)).await?;
    let next = (number(&held["metadata"]["generation"]) + 1).to_string();
    for (size, expected) in [(2, ["2", "1"]), (0, ["2", "1"]), (5, ["5", &next])] {
        let replaced = outcome(&stage, "replace", shop(size)).await?;
        assert_eq!([noted(&replaced, "replicas"), noted(&replaced, "replicas-generation")], expected, "{size}");
        assert_eq!(replaced["spec"], held["spec"]);
    }

    let marks = annotations(json!({"tidegate.dev/batches": "{}", "tidegate.dev/rollout": "a/b"}));
    let rolling = |number: u32| json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": number}}}});
    let set = |image| merged(stateful_set(image, 0, json!({})), rolling(0));
    hold(&stage, &set(V1), merged(rolling(2), marks.clone())).await?;
    let replaced = outcome(&stage, "replace", stateful_set(V2, 3, json!({}))).await?;
    assert_eq!(replaced["spec"]["updateStrategy"]["rollingUpdate"]["partition"], 1_000_000);
    assert_eq!(noted(&replaced, "batches"), "{}");
    hold(&stage, &clone_set(V1, 3), merged(json!({"spec": {"updateStrategy": {"partition": 2}}}), marks)).await?;
    for (image, partition) in [(V1, json!(2)), (V2, json!("100%"))] {
        let replaced = outcome(&stage, "replace", clone_set(image, 3)).await?;
        assert_eq!(replaced["spec"]["updateStrategy"]["partition"], partition);
    }
    expect_no_drift(&stage, &[on_a_node, shop(2), set(V1)]).await?;

    kubectl(&stage, &format!("annotate deploy/shop {WAY_OUT}")).await?;
    assert_eq!(outcome(&stage, "replace", shop(2)).await?["spec"]["replicas"], 2);
    Ok(())
}

#[tokio::test]
async fn services_autoscalers_and_budgets_keep_tidegates_edits_and_take_their_users() -> Result<()> {
    let stage = Stage::new("guards-related", &[MUTATING_MEMBER]).await?;
    let shop = |selector: Value, target: Value| {
        let ports = json!([{"name": "admin", "port": 9090}, {"name": "http", "port": 8080, "targetPort": target}]);
        merged(service(), json!({"spec": {"selector": selector, "ports": ports}}))
    };
    let own = shop(json!({"version": "2"}), json!("http"));
    let narrowed = shop(json!({"app": "shop-primary", ROLE: "primary"}), json!(8080));
    let records = json!({
        "tidegate.dev/selector-edits": json!({"dropped": {"app": "shop", "version": "2"}}).to_string(),
        "tidegate.dev/own-selector": "app=shop,version=2",
        "tidegate.dev/own-target-ports": "8080/TCP=http",
        "tidegate.dev/held-target-ports": "8080/TCP=8080",
    });
    let mut edits = merged(json!({"spec": narrowed["spec"]}), annotations(records));
    edits["spec"]["selector"]["version"] = Value::Null;
    let held = hold(&stage, &own, edits).await?;
    eventually("the guards", PATIENCE, || expect_no_drift(&stage, std::slice::from_ref(&own))).await?;
    for line in ["sync", "apply", "replace"] {
        let changed = outcome(&stage, line, shop(json!({"version": "3"}), json!("web"))).await?;
        assert_eq!(changed["spec"], held["spec"], "{line}");
        let ports = [noted(&changed, "own-target-ports"), noted(&changed, "held-target-ports")];
        assert_eq!(ports, ["8080/TCP=web", "8080/TCP=8080"], "{line}");
        let mut asked = Vec::from_iter(text(noted(&changed, "own-selector")).split(','));
        asked.sort_unstable();
        assert_eq!(asked, ["app=shop", "version=3"], "{line}");
    }
    let reverted = outcome(&stage, "sync", shop(json!({"version": "2"}), json!(8080))).await?;
    assert_eq!(noted(&reverted, "own-target-ports"), "");
    let repointed = kubectl(&stage, "set selector service/shop app=cart --dry-run=server --warnings-as-errors").await;
    expect_refused(repointed, &["is recorded"])?;

    let policy = |name: &str| json!({"behavior": {"scaleDown": {"selectPolicy": name}}});
    let driving = |spec: Value, record: Value| {
        let marks =
            json!({"tidegate.dev/original-target": "shop", "tidegate.dev/original-scale-down": record.to_string()});
        let spec = merged(spec, json!({"scaleTargetRef": {"name": "shop-primary"}}));
        merged(json!({"spec": spec}), annotations(marks))
    };
    let hpa = merged(autoscaler(2), json!({"spec": policy("Min")}));
    hold(&stage, &hpa, driving(policy("Disabled"), json!({"selectPolicy": {"value": "Min"}}))).await?;
    let spec = json!({"scaleTargetRef": {"name": "shop"}, "idleReplicaCount": 0, "minReplicaCount": 0, "triggers": [{"type": "cron", "metadata": {}}]});
    let scaled = object("keda.sh/v1alpha1", "ScaledObject", "shop", json!({"spec": spec}));
    let record = json!({"idleReplicaCount": {"value": 0}, "minReplicaCount": {"value": 0}});
    let mut edits = driving(json!({"minReplicaCount": 1}), record);
    edits["spec"]["idleReplicaCount"] = Value::Null;
    hold(&stage, &scaled, edits).await?;
    let expression = json!({"key": ROLE, "operator": "NotIn", "values": ["canary"]});
    let edits = json!({"spec": {"selector": {"matchExpressions": [expression]}}});
    hold(&stage, &budget(), merged(edits, annotations(json!({"tidegate.dev/leaves-out-canary": "true"})))).await?;
    hold_subsets(&stage).await?;
    expect_no_drift(&stage, &[hpa.clone(), scaled, budget(), subsets("2")]).await?;

    let changed = outcome(&stage, "sync", merged(hpa.clone(), json!({"spec": policy("Max")}))).await?;
    assert_eq!(changed["spec"]["behavior"]["scaleDown"]["selectPolicy"], "Max");
    let moved = outcome(&stage, "sync", merged(hpa, json!({"spec": {"scaleTargetRef": {"name": "cart"}}}))).await?;
    assert_eq!(moved["spec"]["scaleTargetRef"]["name"], "cart");
    Ok(())
}
