//! The admission guards in members. `eu-1` has only the validating ones, and `us-1` has the mutating ones too.

mod alb;
mod joining;
mod mutating;
mod validating;

use crate::{common::*, member::*};

const GATE: &str = "tidegate.dev/parked";
const WAY_OUT: &str = "tidegate.dev/unguarded=true";

/// Runs kubectl in the stage's namespace of its first member. The words of `line` are separated by spaces.
async fn kubectl(stage: &Stage, line: &str) -> Result<String> {
    let words = ["-n", &stage.namespace].into_iter().chain(line.split(' '));
    stage.members[0].kubectl(&Vec::from_iter(words)).await
}

/// Runs a kubectl command on a file with these objects.
async fn kubectl_with(stage: &Stage, line: &str, objects: &[Value]) -> Result<String> {
    // For a List, kubectl would fetch the whole OpenAPI v2 document, which a busy API server takes too long to build.
    let file = stage.dir.join("manifests.json");
    std::fs::write(&file, Vec::from_iter(objects.iter().map(Value::to_string)).join("\n"))?;
    kubectl(stage, &format!("{line} -f {}", file.display())).await
}

/// Has Helm take these objects over and replace them, as `helm upgrade --force-replace` does.
async fn helm_replace(stage: &Stage, objects: &[Value]) -> Result<String> {
    let chart = stage.dir.join("chart");
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    for object in objects {
        std::fs::write(chart.join(format!("templates/{}.yaml", text(&object["kind"]))), format!("{object:#}"))?;
    }
    let flags = ["--install", "--take-ownership", "--force-replace", "--server-side=false", "-n", &stage.namespace];
    stage.members[0].helm(&[&["upgrade", "shop", &chart.to_string_lossy()], &flags[..]].concat()).await
}

/// Checks that a command failed with these words, and named the way out.
fn expect_refused(outcome: Result<String>, words: &[&str]) -> Result<()> {
    match outcome {
        Ok(printed) => anyhow::bail!("it was not refused with {words:?}: {printed}"),
        Err(error) => expect_words(&format!("{error:#}"), &[words, &[WAY_OUT]].concat()),
    }
}

/// Applies `object`, and makes tidegate's `edits` to it, for a test that runs no controller.
async fn hold(stage: &Stage, object: &Value, edits: Value) -> Result<Value> {
    stage.apply_to_members(std::slice::from_ref(object)).await?;
    let (kind, name) = (text(&object["kind"]), name(object));
    kubectl(stage, &format!("patch {kind} {name} --field-manager=tidegate --type=merge -p {edits}")).await?;
    live(stage, kind, name).await
}

fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn pod_spec(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

fn parked_daemon_set() -> Value {
    pod_spec(json!({"schedulingGates": [{"name": GATE}], "nodeName": "parked.tidegate.dev"}))
}

fn routes(timeout: &str) -> Value {
    let rule = json!({
        "match": [{"headers": {"x-who": {"regex": "^\"é\\d<"}}}],
        "route": [{"destination": {"host": "shop", "port": {"number": 8080}}}],
        "fault": {"delay": {"fixedDelay": "1ms", "percentage": {"value": 0.25}}},
    });
    let rest = json!({"route": [{"destination": {"host": "shop"}}], "timeout": timeout});
    virtual_service("front", json!({"hosts": ["shop"], "http": [rule, rest]}))
}

fn budget() -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": "shop"}}, "maxUnavailable": 1});
    object("policy/v1", "PodDisruptionBudget", "shop", json!({"spec": spec}))
}

/// A DestinationRule whose subsets ask for this version.
fn subsets(version: &str) -> Value {
    let subsets = json!([
        {"name": "current", "labels": {"version": version}},
        {"name": "near", "labels": {"version": version, "zone": "a"}},
    ]);
    destination_rule("shop", json!({"host": "shop", "subsets": subsets}))
}

/// Holds `subsets("2")` as tidegate does while the primary runs another version.
async fn hold_subsets(stage: &Stage) -> Result<Value> {
    let left_out = json!({"current": {"version": "2"}, "near": {"version": "2"}}).to_string();
    let wider = json!({"spec": {"subsets": [{"name": "current"}, {"name": "near", "labels": {"zone": "a"}}]}});
    hold(stage, &subsets("2"), merged(wider, annotations(json!({"tidegate.dev/subset-edits": left_out})))).await
}

/// Creates a serving primary of `workload`, as tidegate would.
async fn create_primary(stage: &Stage, workload: &Value) -> Result<()> {
    let metadata = json!({
        "name": "shop-primary",
        "labels": {"tidegate.dev/workload": "shop"},
        "annotations": {"tidegate.dev/serving-since": "2030-01-01T00:00:00Z"},
    });
    let labels = json!({ROLE: "primary"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let primary = merged(workload.clone(), json!({"metadata": metadata, "spec": spec}));
    kubectl_with(stage, "create --field-manager=tidegate", &[primary]).await?;
    // A policy that has just been installed takes a moment to apply.
    let deletion = format!("delete {} shop-primary --dry-run=server", text(&workload["kind"]));
    eventually("the guards", PATIENCE, || async { expect_refused(kubectl(stage, &deletion).await, &[]) }).await
}

/// The pods in the first member that are of the user's own workload.
async fn own_pods(stage: &Stage) -> Result<Vec<Value>> {
    stage.members[0].list("Pod", &stage.namespace, &format!("!{ROLE}")).await
}
