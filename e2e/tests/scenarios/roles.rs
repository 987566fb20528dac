//! A release as others see it: viewers and operators with the chart's roles, and Argo CD's health checks.

use std::process::Command;

use crate::{
    common::*,
    drill::{manual_steps, until_step},
    install::*,
    member::object,
};

const SHOP: [(&str, &str); 2] = [("Rollout", "shop"), ("Application", "shop")];
const FLEET: [(&str, &str); 2] = [("Fleet", "prod"), ("AttachedCluster", "ap-1")];

/// Binds one of the chart's roles to a new service account, and returns the path of its kubeconfig.
async fn holder_of(stage: &Stage, role: &str) -> Result<String> {
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("{namespace}-chart-{role}")},
        "subjects": [{"kind": "ServiceAccount", "name": role, "namespace": namespace}],
    });
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", role, binding);
    stage.apply(hub, &[object("v1", "ServiceAccount", role, json!({})), binding]).await?;
    let path = stage.dir.join(role);
    hub.service_account_kubeconfig(namespace, role).await?.write(&path)?;
    Ok(format!("--kubeconfig={}", path.display()))
}

#[tokio::test]
async fn a_viewer_only_looks_others_give_only_their_own_commands_and_argo_cds_health_checks_follow() -> Result<()> {
    let stage = stage("roles", &["ap-1"]).await?;
    let credentials = install_roles(&stage, "userRoles=true").await?;
    let (viewer, operator) = (holder_of(&stage, "viewer").await?, holder_of(&stage, "operator").await?);
    let argo = ArgoCd::install(&stage).await?;
    argo.until(&FLEET, &["Progressing: ", "not looked at"]).await?;
    stage.deploy(&workload(V1)).await?;
    let controller = stage.controller_with(&credentials, &[]).await?;
    let policy = merged(manual_steps(&[50]), json!({"waves": [{"name": "all", "approval": true}]}));
    stage.apply(stage.hub(), &[application(policy)]).await?;
    stage.until_phase(0, "Ready").await?;
    argo.until(&[SHOP, FLEET].concat(), &["Healthy: "]).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Paused").await?;

    for command in [&["list"][..], &["status", "shop"], &["history", "shop"]] {
        expect_words(&stage.tidegate(&[command, &[&viewer]].concat()).await?, &["shop"])?;
    }
    for command in [["abort", "shop", &viewer], ["freeze", "prod", &viewer]] {
        expect_words(&format!("{:?}", stage.tidegate(&command).await), &["forbidden"])?;
    }

    let as_operator =
        async |arguments: &[&str]| stage.hub().kubectl(&[&["-n", "roles", &operator], arguments].concat()).await;
    let changes = [
        ("rollout.tidegate.dev/shop", json!({"spec": {"testLoader": true}})),
        ("rollout.tidegate.dev/shop", json!({"metadata": {"finalizers": null}})),
        ("rollout.tidegate.dev/shop", json!({"metadata": {"ownerReferences": null}})),
        ("rollout.tidegate.dev/shop", json!({"metadata": {"labels": {"a": "b"}}})),
        ("fleet/prod", json!({"spec": {"clusters": []}})),
        ("fleet/prod", json!({"metadata": {"annotations": {"tidegate.dev/shared-mesh": "true"}}})),
    ];
    for (object, patch) in changes {
        // A new policy takes a moment to be in force.
        eventually("the refusal", PATIENCE, || async {
            let outcome =
                as_operator(&["patch", object, "--dry-run=server", "--type=merge", "-p", &patch.to_string()]).await;
            expect_words(&format!("{outcome:?}"), &["may only give commands"])
        })
        .await?;
    }
    for arguments in [&["get", "secret/ap-1"], &["delete", "fleet/prod"]] {
        expect_words(&format!("{:?}", as_operator(arguments).await), &["Forbidden"])?;
    }
    let commands =
        [["freeze", "prod"], ["unfreeze", "prod"], ["cordon", "ap-1"], ["uncordon", "ap-1"], ["abort", "shop"]];
    for [verb, name] in commands {
        stage.tidegate(&[verb, name, &operator, "--dry-run"]).await?;
    }
    nobody_gives_a_command_in_anothers_name(&stage, &operator).await?;
    each_command_is_granted_by_itself(&stage).await?;
    argo.follows_a_step_and_a_pause().await?;
    an_abort_does_not_wait_for_its_user(&stage).await?;
    argo.until(&SHOP, &["Degraded: ", "is rolled back"]).await?;
    // The policy holds back nobody else.
    set_policy(&stage, json!({})).await?;

    stage.store_kubeconfig("ap-1", "not a kubeconfig").await?;
    argo.until(&FLEET, &["Degraded: "]).await?;
    drop(controller);
    stage.apply(stage.hub(), &[application(endless_bake())]).await?;
    argo.until(&SHOP[1..], &["Progressing: ", "not looked at"]).await
}

async fn nobody_gives_a_command_in_anothers_name(stage: &Stage, operator: &str) -> Result<()> {
    let own = "system:serviceaccount:roles:operator";
    let forged = [
        r#"{"id":"1","release":1,"user":"boss"}"#.to_owned(),
        r#"{"id":"1","release":1,"user":""}"#.to_owned(),
        format!(r#"{{"id":"1","release":1,"user":"boss","x":{{"a":1,"user":"{own}"}}}}"#),
        format!(r#"{{"id":"1","release":1,"user":"boss","x,\"user":"{own}"}}"#),
        format!(r#"{{"id":"1","release":1,"us\u0065r":"boss","reason":",\"user\":\"{own}\""}}"#),
    ];
    for command in forged {
        let annotation = format!("command.tidegate.dev/promote={command}");
        let arguments =
            ["-n", "roles", operator, "annotate", "--dry-run=server", "rollout.tidegate.dev/shop", &annotation];
        let refused = || async {
            expect_words(&format!("{:?}", stage.hub().kubectl(&arguments).await), &["must name its own user"])
        };
        eventually("the refusal", PATIENCE, refused).await?;
    }
    stage
        .tidegate(&["pause", "shop", operator, "--dry-run", "--reason", r#"a "quoted" {reason}, with \ and é"#])
        .await
        .map(drop)
}

async fn each_command_is_granted_by_itself(stage: &Stage) -> Result<()> {
    let mut holders = Vec::new();
    for role in ["approve", "abort", "skip-analysis"] {
        holders.push((role, holder_of(stage, role).await?));
    }
    let only = async |needed: &str, command: &[&str]| {
        for (role, holder) in &holders {
            let outcome = format!("{:?}", stage.tidegate(&[command, &["shop", "--dry-run", holder]].concat()).await);
            let refusal = format!("needs the verb {needed}");
            expect_words(&outcome, &[if *role == needed { "would be stored" } else { &refusal }])?;
        }
        anyhow::Ok(())
    };
    eventually("the roles to apply", PATIENCE, || only("approve", &["promote"])).await?;
    only("skip-analysis", &["promote", "--full"]).await?;
    only("abort", &["abort"]).await?;
    only("override-freeze", &["promote", "--override-freeze", "--reason=fix"]).await?;
    stage.tidegate(&["promote", "shop", "--wait", &holders[0].1]).await?;

    // With no approval to give, the same command would pass a step unchecked.
    until_step(stage, 1, 50).await?;
    stage.until_status("no hold", |status| status["release"]["hold"].is_null()).await?;
    only("skip-analysis", &["promote"]).await
}

async fn an_abort_does_not_wait_for_its_user(stage: &Stage) -> Result<()> {
    let (link, path) = (stage.hub().link()?, stage.dir.join("slow"));
    link.kubeconfig(&stage.hub().service_account_kubeconfig("roles", "abort").await?).write(&path)?;
    let (review, slow) = (link.delay("POST", "selfsubjectreviews"), format!("--kubeconfig={}", path.display()));
    let rolled_back = async {
        let review = review.await?;
        let is_stored = |live: &Value| live["metadata"]["annotations"]["command.tidegate.dev/abort"].is_string();
        stage.until(stage.hub(), "Rollout", "shop", "the abort", is_stored).await?;
        review.release();
        anyhow::Ok(())
    };
    let arguments = ["abort", "shop", &slow];
    tokio::try_join!(stage.tidegate(&arguments), rolled_back)?;
    crate::drill::until_message(stage, &["aborted by system:serviceaccount:roles:abort"]).await?;
    let history = stage.tidegate(&["history", "shop"]).await?;
    expect_words(
        &history,
        &["promote by system:serviceaccount:roles:approve", "abort by system:serviceaccount:roles:abort"],
    )
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[=[{text}]=]"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, value)| format!("[{key:?}]={}", lua(value))).collect()),
        plain => plain.to_string(),
    }
}

/// Runs the check for `object` as Argo CD does: in Lua 5.1, without the libraries.
pub fn health(stage: &Stage, patch: &Value, object: &Value) -> Result<String> {
    let group = text(&object["apiVersion"]).split('/').next().unwrap_or("");
    let check = text(&patch["data"][format!("resource.customizations.health.{group}_{}", text(&object["kind"]))]);
    let metadata = merged(object["metadata"].clone(), json!({"managedFields": null}));
    let object = lua(&json!({"metadata": metadata, "spec": object["spec"], "status": object["status"]}));
    let program = format!(
        "local health = setfenv(function() {check} end, {{ipairs = ipairs, obj = {object}}})()
         io.write(health.status, ': ', health.message)"
    );
    let output = Command::new(stage.lab.programs().path("lua")).args(["-e", &program]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Argo CD's ConfigMap, with the health checks in `deploy/argocd/`.
struct ArgoCd<'a> {
    stage: &'a Stage,
    settings: Value,
}

impl<'a> ArgoCd<'a> {
    async fn install(stage: &'a Stage) -> Result<Self> {
        let (hub, namespace) = (stage.hub(), &stage.namespace);
        hub.apply(namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}}").await?;
        let patch = format!("--patch-file={}", in_repository("deploy/argocd/health.yaml"));
        hub.kubectl(&["-n", namespace, "patch", "configmap", "argocd-cm", &patch]).await?;
        Ok(ArgoCd { stage, settings: hub.get("ConfigMap", namespace, "argocd-cm").await? })
    }

    /// Waits until the health of each object has these words.
    async fn until(&self, objects: &[(&str, &str)], words: &[&str]) -> Result<()> {
        for (kind, name) in objects {
            eventually(&format!("the health of {kind} {name}"), PATIENCE, || async {
                let live = self.stage.hub().get(kind, &self.stage.namespace, name).await?;
                expect_words(&health(self.stage, &self.settings, &live)?, words)
            })
            .await?;
        }
        Ok(())
    }

    async fn follows_a_step_and_a_pause(&self) -> Result<()> {
        self.until(&SHOP, &["Progressing: ", "50%"]).await?;
        self.stage.tidegate(&["pause", "shop"]).await?;
        self.until(&SHOP, &["Suspended: ", "resume"]).await?;
        // A rollback is over too soon to be sure of seeing it.
        let paused = self.stage.hub().get("Rollout", &self.stage.namespace, "shop").await?;
        let rolling_back = merged(paused, json!({"status": {"phase": "RollingBack"}}));
        expect_words(&health(self.stage, &self.settings, &rolling_back)?, &["Degraded: "])
    }
}
