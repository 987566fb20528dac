//! Rollouts of ValidatingAdmissionPolicies, which the lab's API servers really enforce. Each policy is named after its
//! test's namespace, and applies only there.

use crate::{common::*, drill::*, member::*};

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const VERSION: &str = "admissionregistration.k8s.io/v1";

/// It errs, and so refuses, where there is no such label. The API server sends no warning for that, as the message
/// would have a line break.
const HAS_TEAM: &str = "// Whose is it?\nobject.metadata.labels.team\n  != ''";
const IS_PINNED: &str = "object.spec.containers.all(one, !one.image.endsWith(':latest'))";

/// A stage whose members have the roles for policies too.
pub async fn governed(namespace: &str, members: &[&str]) -> Result<Stage> {
    let stage = Stage::new(namespace, members).await?;
    let roles = std::fs::read_to_string(repository().join("deploy/member-policies.yaml"))?;
    let roles =
        roles.replace("tidegate-system", namespace).replace("tidegate-member", &format!("tidegate-{namespace}"));
    for member in &stage.members {
        member.apply(namespace, &roles).await?;
    }
    Ok(stage)
}

/// The Rollout `shop`, of the policy that is named after the stage's namespace.
pub fn policy_rollout(stage: &Stage, api_version: &str, kind: &str, policy: Value) -> Value {
    let workload =
        json!({"apiVersion": api_version, "kind": kind, "name": stage.namespace, "namespace": stage.namespace});
    let policy = merged(json!({"trafficAnalysis": {"checkIntervalSeconds": 1}, "drainSeconds": 2}), policy);
    let spec = json!({"destination": {"fleet": "prod"}, "trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": policy});
    object("tidegate.dev/v1alpha1", "Rollout", "shop", json!({"spec": spec}))
}

pub fn pod(name: &str, image: &str, labels: Value) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": image}]});
    object("v1", "Pod", name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

/// The `matchConstraints` for these resources in the stage's namespace.
pub fn constraints(stage: &Stage, operations: &[&str], resource: &str) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": operations, "resources": [resource], "scope": "Namespaced"});
    json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.namespace}}})
}

/// The names of tidegate's objects of this kind for the stage's Rollout.
pub async fn copies(stage: &Stage, member: &Cluster, kind: &str) -> Result<Vec<String>> {
    let all = member.list(kind, &stage.namespace, "tidegate.dev/workload").await?;
    Ok(all.iter().map(|one| name(one).to_owned()).filter(|name| name.contains(&stage.namespace)).collect())
}

fn policy(stage: &Stage, constraints: Value, expression: &str, action: &str) -> [Value; 2] {
    let validations = [json!({"expression": expression, "message": "against the rules"})];
    let binding = json!({"policyName": stage.namespace, "validationActions": [action]});
    [(POLICY, json!({"matchConstraints": constraints, "validations": validations})), (BINDING, binding)]
        .map(|(kind, spec)| object(VERSION, kind, &stage.namespace, json!({"spec": spec})))
}

/// What the cluster says to a new pod with no labels, if it refuses it.
async fn refusal(stage: &Stage, member: &Cluster, image: &str) -> Result<Option<String>> {
    refusal_through(&member.kubeconfig().client()?, stage, member, image).await
}

/// Likewise, for a caller that asks often and so keeps its connection.
async fn refusal_through(
    client: &reqwest::Client,
    stage: &Stage,
    member: &Cluster,
    image: &str,
) -> Result<Option<String>> {
    let path = format!("{}/api/v1/namespaces/{}/pods?dryRun=All", member.kubeconfig().server, stage.namespace);
    let request = client.post(path).bearer_auth(&member.kubeconfig().token).timeout(PATIENCE);
    let answer = request.json(&pod("new", image, json!({}))).send().await?;
    let (is_admitted, body) = (answer.status().is_success(), answer.text().await?);
    ensure!(is_admitted || body.contains("denied request"), "{body}");
    Ok((!is_admitted).then_some(body))
}

/// An API server does not say when it has loaded a policy, and a busy one takes longer.
async fn until_enforced_by(stage: &Stage, member: &Cluster, image: &str, suffix: &str) -> Result<()> {
    eventually(&format!("{} to refuse {image}", member.name()), PATIENCE, || async {
        let said = refusal(stage, member, image).await?.unwrap_or_default();
        expect_words(&said, &[&format!("binding '{}{suffix}' denied", stage.namespace)])
    })
    .await
}

async fn until_admitted(stage: &Stage, member: &Cluster, image: &str) -> Result<()> {
    eventually(&format!("{} to admit {image}", member.name()), PATIENCE, || async {
        refusal(stage, member, image).await?.map_or(Ok(()), |said| Err(anyhow::anyhow!(said)))
    })
    .await
}

async fn expect_no_copies(stage: &Stage, member: &Cluster) -> Result<()> {
    assert_eq!([copies(stage, member, BINDING).await?, copies(stage, member, POLICY).await?].concat(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_policy_is_enforced_everywhere_or_nowhere_and_never_on_tidegate_itself() -> Result<()> {
    let stage = governed("admission", &["eu-1", "us-1"]).await?;
    let (eu, us, latest) = (stage.members[0], stage.members[1], "shop:latest");
    stage.apply_to_members(&[pod("owned", V1, json!({"team": "shop"}))]).await?;
    stage.apply(us, &[pod("legacy", V1, json!({"app": "old"}))]).await?;
    let on_pods = |operations: &[&str]| constraints(&stage, operations, "pods");
    stage.apply_to_members(&policy(&stage, on_pods(&["CREATE"]), HAS_TEAM, "Audit")).await?;
    let _controller = stage.controller(&[]).await?;
    let waves = json!({"waves": [wave("eu-1", json!({})), wave("us-1", json!({"approval": true}))]});
    stage.apply(stage.hub(), &[policy_rollout(&stage, VERSION, BINDING, waves)]).await?;

    until_hold(&stage, 1, "Approval", "us-1").await?;
    until_enforced_by(&stage, eu, V1, "-primary").await?;
    assert_eq!(refusal(&stage, us, V1).await?, None);
    give(&stage, "promote", &[]).await?;
    let status = stage.until_phase(1, "RolledBack").await?;
    expect_words(text(&status["message"]), &["policy-violations in us-1: 1 (max 0): Pod admission/legacy (", "team"])?;
    for member in [eu, us] {
        expect_no_copies(&stage, member).await?;
        until_admitted(&stage, member, V1).await?;
    }

    stage.apply(stage.hub(), &[policy_rollout(&stage, VERSION, BINDING, json!({}))]).await?;
    stage.apply_to_members(&policy(&stage, on_pods(&["CREATE", "UPDATE"]), IS_PINNED, "Warn")).await?;
    let status = stage.until_phase(2, "Succeeded").await?;
    assert_eq!(cluster_status(&status, "us-1")["checks"][0]["message"], "0 (max 0): objects replayed: 2");
    for member in [eu, us] {
        until_enforced_by(&stage, member, latest, "-primary").await?;
        assert_eq!(refusal(&stage, member, V1).await?, None);
    }

    // No audit could find fault with this one.
    stage.apply_to_members(&policy(&stage, constraints(&stage, &["*"], "*"), "true", "Warn")).await?;
    // One cluster's refusal may come before the other's change is known to be the same.
    let words = ["release 3 is rolled back", "could lock tidegate out", "controllerrevisions in namespace admission"];
    until_message(&stage, &words).await?;
    until_enforced_by(&stage, eu, latest, "-primary").await?;

    give(&stage, "undo", &[]).await?;
    until_admitted(&stage, eu, latest).await?;
    until_admitted(&stage, us, latest).await?;
    remove_rollout(&stage).await?;
    for member in [eu, us] {
        expect_no_copies(&stage, member).await?;
        assert_eq!(copies(&stage, member, "ControllerRevision").await?, [""; 0]);
        let binding = member.get(BINDING, "", &stage.namespace).await?;
        assert_eq!(binding["spec"]["validationActions"], json!(["Warn"]));
        ensure!(!binding.to_string().contains("tidegate"), "{binding}");
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_that_enforces_already_never_lapses() -> Result<()> {
    let stage = governed("enforcing", &["eu-1"]).await?;
    let (eu, latest) = (stage.members[0], "shop:latest");
    let written = |expression: &str| policy(&stage, constraints(&stage, &["CREATE"], "pods"), expression, "Deny");
    stage.apply(eu, &[pod("legacy", V1, json!({"app": "old"}))]).await?;
    stage.apply(eu, &written(IS_PINNED)).await?;
    until_enforced_by(&stage, eu, latest, "").await?;
    let _controller = stage.controller(&[]).await?;
    let rollout = policy_rollout(&stage, VERSION, BINDING, json!({}));
    stage.apply(stage.hub(), &[merged(rollout.clone(), json!({"spec": {"destination": null}}))]).await?;
    until_condition(&stage, "Stalled", &["no namespace confines", "--allow-cross-namespace"]).await?;

    let client = eu.kubeconfig().client()?;
    let watch = async {
        while refusal_through(&client, &stage, eu, latest).await?.is_some() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        anyhow::bail!("a pod that breaks the policy was admitted")
    };
    let life = async {
        stage.apply(stage.hub(), std::slice::from_ref(&rollout)).await?;
        stage.until_phase(0, "Ready").await?;
        until_condition(&stage, "EnforcedAtSource", &["audit mode"]).await?;

        // A sync tool applies a stricter version, and the action with it.
        stage.apply(eu, &written(&format!("{IS_PINNED} &&\n{HAS_TEAM}"))).await?;
        let status = stage.until_phase(1, "RolledBack").await?;
        expect_words(text(&status["message"]), &["Pod enforcing/legacy"])?;
        until_admitted(&stage, eu, V1).await?;
        until_enforced_by(&stage, eu, latest, "-primary").await?;

        // The copy outlasts a removal now, and the next Rollout takes it over.
        remove_rollout(&stage).await?;
        until_warning(&stage, "PrimaryKept", &["enforcing-primary goes on enforcing"]).await?;
        assert_eq!(refusal(&stage, eu, V1).await?, None);
        stage.apply(stage.hub(), std::slice::from_ref(&rollout)).await?;
        stage.until_phase(1, "RolledBack").await?;

        stage.apply(eu, &written(IS_PINNED)).await?;
        let is_muted = |live: &Value| live["spec"]["validationActions"] == json!(["Audit"]);
        stage.until(eu, BINDING, &stage.namespace, "the action to be repaired", is_muted).await?;
        stage.until_status("the revert to be seen", |status| status["clusters"][0]["rejected"].is_null()).await?;
        remove_rollout(&stage).await?;
        expect_no_copies(&stage, eu).await?;
        until_enforced_by(&stage, eu, latest, "").await
    };
    tokio::select! { outcome = watch => outcome, outcome = life => outcome }
}
