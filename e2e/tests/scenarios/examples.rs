//! The files in `examples/`, and Kurator's own. No controller acts on them here.

use std::path::{Path, PathBuf};

use crate::{common::*, probes::*};

/// The `.yaml` files under `dir`.
fn manifests(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(manifests(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "yaml") {
            found.push(path);
        }
    }
    ensure!(!found.is_empty(), "{} holds no manifests", dir.display());
    Ok(found)
}

/// Nothing is stored, so each object is judged by itself, even if another file has one of the same name.
async fn dry_run(stage: &Stage, files: &[PathBuf]) -> Result<String> {
    let strictly = ["apply", "--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors"];
    let files = Vec::from_iter(files.iter().map(|file| format!("--filename={}", file.display())));
    stage.hub().kubectl(&Vec::from_iter(strictly.into_iter().chain(files.iter().map(String::as_str)))).await
}

#[tokio::test]
async fn every_example_passes_lint_and_the_api_server() -> Result<()> {
    let stage = Stage::new("examples", &[]).await?;
    stage.hub().create_namespace("shop", &[]).await?;
    let dir = repository().join("examples");
    let index = std::fs::read_to_string(dir.join("README.md"))?;
    let files = manifests(&dir)?;
    for file in &files {
        let report = stage.tidegate(&["lint", &file.to_string_lossy()]).await?;
        ensure!(!report.contains("warning:"), "{report}");
        expect_words(&index, &[&file.strip_prefix(&dir)?.to_string_lossy()])?;
    }
    dry_run(&stage, &files).await?;

    let rollout: Value = serde_saphyr::from_str(&std::fs::read_to_string(dir.join("custom-metric.yaml"))?)?;
    let query = text(&rollout["spec"]["rolloutPolicy"]["trafficAnalysis"]["metrics"][0]["customMetric"]["query"]);
    stage.hub().prometheus().query(&query.replace("{{ interval }}", "1m")).await.map(drop)
}

#[test]
fn the_alertmanager_example_sends_critical_alerts_to_tidegate_and_to_people() -> Result<()> {
    let mut amtool = std::process::Command::new("amtool");
    amtool.args(["config", "routes", "test", "--verify.receivers=tidegate,people", "severity=critical"]);
    let output = match amtool.arg("--config.file").arg(repository().join("examples/alertmanager.yml")).output() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return skip("amtool is not on PATH"),
        output => output?,
    };
    ensure!(output.status.success(), "{}", String::from_utf8([output.stdout, output.stderr].concat())?);
    Ok(())
}

#[tokio::test]
async fn kurators_examples_apply_unchanged() -> Result<()> {
    let Some(crds) = std::env::var_os("TIDEGATE_UPSTREAM_CRDS").filter(|dir| !dir.is_empty()) else {
        return skip("Kurator's examples are looked for beside TIDEGATE_UPSTREAM_CRDS, which is not set");
    };
    let stage = Stage::new("kurator-examples", &[]).await?;
    let mut files = manifests(&Path::new(&crds).join("../kurator-examples"))?;
    // No API server takes its name, `CustomMetric-demo`.
    for file in files.iter_mut().filter(|file| file.ends_with("canaryWithCustomMetric.yaml")) {
        let outcome = dry_run(&stage, std::slice::from_ref(file)).await;
        expect_words(&format!("{outcome:?}"), &["metadata.name", "lowercase"])?;
        let renamed = stage.dir.join("renamed.yaml");
        std::fs::write(&renamed, std::fs::read_to_string(&*file)?.replace("CustomMetric-demo", "custom-metric"))?;
        *file = renamed;
    }
    dry_run(&stage, &files).await.map(drop)
}
