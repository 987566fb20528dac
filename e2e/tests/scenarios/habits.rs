//! What people do to the user's Deployment and to the primary, with the real kubectl and Helm. The whole table of
//! actions is in the product's unit tests.

use crate::{common::*, member::*};

async fn kubectl(stage: &Stage, command: &str) -> Result<String> {
    let arguments: Vec<&str> = ["-n", &stage.namespace].into_iter().chain(command.split(' ')).collect();
    stage.members[0].kubectl(&arguments).await
}

async fn primary_pods(stage: &Stage) -> Result<Vec<String>> {
    let pods = stage.members[0].list("Pod", &stage.namespace, &format!("{ROLE}=primary")).await?;
    let running = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    Ok(running.map(|pod| name(pod).to_owned()).collect())
}

/// Runs `command`, and waits until the primary has `size` pods, none of which it had before.
async fn expect_restart(stage: &Stage, command: &str, size: u64) -> Result<()> {
    let before = primary_pods(stage).await?;
    kubectl(stage, command).await?;
    let restarted_at = jiff::Timestamp::now().as_second();
    eventually("the primary's pods to be replaced", PATIENCE, || async {
        ensure!(jiff::Timestamp::now().as_second() > restarted_at, "kubectl refuses another restart in this second");
        ensure!(primary_pods(stage).await?.iter().all(|pod| !before.contains(pod)), "an old pod is left");
        Ok(())
    })
    .await?;
    until_size(stage, "shop-primary", size).await.map(drop)
}

#[tokio::test]
async fn undo_goes_back_one_version_at_the_same_size_and_a_restart_revives_no_rejected_change() -> Result<()> {
    let stage = stage("habits-kubectl", &["ap-1"]).await?;
    stage.deploy(&workload(V3)).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let _controller = adopt(&stage, endless_bake()).await?;
    kubectl(&stage, "scale deploy/shop --replicas=3").await?;
    until_size(&stage, "shop-primary", 3).await?;

    kubectl(&stage, "rollout undo deploy/shop").await?;
    assert_eq!(until_baking(&stage, 1).await?["release"]["images"], json!([V3]));
    abort(&stage, 1).await?;
    until_size(&stage, "shop-primary", 3).await?;

    expect_restart(&stage, "rollout restart deploy/shop", 3).await?;
    expect_restart(&stage, "rollout restart deploy/shop-primary", 3).await?;
    outlast_the_quiet_period(&traffic).await?;
    assert_eq!(stage.status().await?["release"]["number"], 1);
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn helm_upgrades_and_rolls_back_and_undo_still_works_after_the_hand_back() -> Result<()> {
    let stage = stage("habits-helm", &["ap-1"]).await?;
    let (member, chart) = (stage.members[0], stage.dir.join("chart"));
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    for object in workload("{{ .Values.image }}") {
        std::fs::write(chart.join(format!("templates/{}.yaml", text(&object["kind"]))), object.to_string())?;
    }
    let helm = async |command: String| {
        let arguments: Vec<&str> = command.split(' ').chain(["-n", &stage.namespace]).collect();
        member.helm(&arguments).await
    };
    helm(format!("install shop {} --set image={V1}", chart.display())).await?;
    until_size(&stage, "shop", 2).await?;
    let traffic = serving(&stage, &[]).await?;
    let _controller = adopt(&stage, json!({})).await?;

    helm(format!("upgrade shop {} --set image={V2}", chart.display())).await?;
    stage.until_phase(1, "Succeeded").await?;
    traffic.expect_only(V2).await?;
    helm("rollback shop".into()).await?;
    stage.until_phase(2, "Succeeded").await?;
    traffic.expect_only(V1).await?;

    remove(&stage).await?;
    kubectl(&stage, "rollout undo deploy/shop").await?;
    until_size(&stage, "shop", 2).await?;
    assert_eq!(live(&stage, "Deployment", "shop").await?["spec"]["template"]["spec"]["containers"][0]["image"], V2);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn admission_that_rewrites_images_and_refuses_pods_without_an_owner_stops_no_release_or_rollback() -> Result<()> {
    let (stage, _controller, traffic) = adopted("habits-admission", &["us-1"], json!({})).await?;
    let (member, namespace) = (stage.members[0], &stage.namespace);
    let policy = |version: &str, kind: &str, group: &str, resource: &str, rest: Value| {
        let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        let constraints = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector}});
        let actions = (kind == "Validating").then_some(["Deny"]);
        let version = format!("admissionregistration.k8s.io/{version}");
        let binding = merged(json!({"policyName": namespace}), json!({"validationActions": actions}));
        [("AdmissionPolicy", merged(constraints, rest)), ("AdmissionPolicyBinding", binding)]
            .map(|(part, spec)| object(&version, &format!("{kind}{part}"), namespace, json!({"spec": spec})))
    };
    let owned = json!({"validations": [{"expression": "has(object.metadata.ownerReferences)"}]});
    let mirror = "object.spec.template.spec.containers[0].image.startsWith('shop') ? [JSONPatch{op: 'replace', \
                  path: '/spec/template/spec/containers/0/image', \
                  value: 'mirror.test/hub/' + object.spec.template.spec.containers[0].image}] : []";
    let mirror = json!({
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": mirror}}],
    });
    stage.apply(member, &policy("v1", "Validating", "", "pods", owned)).await?;
    stage.apply(member, &policy("v1beta1", "Mutating", "apps", "deployments", mirror)).await?;
    eventually("both policies to apply", PATIENCE, || async {
        ensure!(kubectl(&stage, "run bare --image=shop --dry-run=server").await.is_err(), "a bare pod is admitted");
        let tried = kubectl(&stage, "create deployment tried --image=shop --dry-run=server -o json").await?;
        ensure!(tried.contains("mirror.test"), "no image is rewritten");
        Ok(())
    })
    .await?;

    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    stage.tidegate(&["undo", "shop"]).await?;
    let status = stage.until_phase(2, "RolledBack").await?;
    assert_eq!(condition(&status, "Contested"), &Value::Null);
    let before = writes(&stage, member).await?.len();
    outlast_the_quiet_period(&traffic).await?;
    assert_eq!(writes(&stage, member).await?.len(), before);
    traffic.expect_only("mirror.test/hub/shop:v1").await?;
    traffic.expect_no_loss(None)
}
