//! `requires` across namespaces, a forward-only change, and commit statuses.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::{common::*, drill::*};

const COMMIT: &str = "3f9c2a71b0de3f9c2a71b0de3f9c2a71b0de3f9c";

/// The statuses that each service has accepted.
type Statuses = Arc<Mutex<[Vec<Value>; 2]>>;

/// A stand-in for the commit status APIs of GitHub and GitLab, which refuses what their descriptions say that they do.
async fn git_services() -> Result<(String, Statuses)> {
    fn accept(headers: &HeaderMap, commit: &str, status: &Value, states: &[&str], longest: usize) -> bool {
        let is_known = |field: &String| ["state", "context", "description", "target_url"].contains(&&**field);
        headers.get("authorization").is_some_and(|token| token == "Bearer git-token")
            && headers.contains_key("user-agent")
            && commit == COMMIT
            && states.contains(&text(&status["state"]))
            && text(&status["description"]).chars().count() <= longest
            && status.as_object().is_some_and(|fields| fields.keys().all(is_known))
    }
    let github = async |State(all): State<Statuses>, Path(commit): Path<String>, headers: HeaderMap, Json(status)| {
        if !accept(&headers, &commit, &status, &["error", "failure", "pending", "success"], 140) {
            return StatusCode::UNPROCESSABLE_ENTITY;
        }
        all.lock()[0].push(status);
        StatusCode::CREATED
    };
    let gitlab = async |State(all): State<Statuses>, Path(commit): Path<String>, headers: HeaderMap, Json(status)| {
        if !accept(&headers, &commit, &status, &["pending", "running", "success", "failed", "canceled"], 255) {
            return StatusCode::BAD_REQUEST;
        }
        all.lock()[1].push(status);
        StatusCode::CREATED
    };
    let (listener, statuses) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, Statuses::default());
    let routes = Router::new()
        .route("/repos/acme/shop/statuses/{commit}", post(github))
        .route("/api/v4/projects/acme%2Fshop/statuses/{commit}", post(gitlab));
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes.with_state(statuses.clone())).into_future());
    Ok((url, statuses))
}

#[tokio::test]
async fn a_migration_follows_staging_reports_to_git_and_is_undone_only_by_force() -> Result<()> {
    let unchecked = json!({"skipTrafficAnalysis": true, "drainSeconds": 0});
    let (staging, production) = tokio::try_join!(stage("staging", &["eu-1"]), stage("production", &["eu-1"]))?;
    let (url, statuses) = git_services().await?;
    let secret = |name: &str, path: &str| {
        let data = json!({"address": format!("{url}{path}"), "token": "git-token\n"});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
    };
    let receivers = ["github", "gitlab"].map(|name| json!({"type": name, "secretRef": {"name": name}}));
    let policy = json!({"requires": [{"rollout": "shop", "namespace": "staging", "soakSeconds": 1}], "notifications": receivers});
    let secrets = [secret("github", "/repos/acme/shop/"), secret("gitlab", "/api/v4/projects/acme%2Fshop")];
    production.apply(production.hub(), &secrets).await?;
    let workload = workload(V1);
    tokio::try_join!(staging.deploy(&workload), production.deploy(&workload))?;
    let _of_staging = adopt(&staging, unchecked.clone()).await?;
    let _of_production = production.controller(&["--dashboard-url", "https://tidegate.example.com"]).await?;
    production.apply(production.hub(), &[application(merged(unchecked.clone(), policy))]).await?;
    production.until_phase(0, "Ready").await?;

    let marks = json!({
        "metadata": {"annotations": {"tidegate.dev/source-revision": format!("main@sha1:{COMMIT}")}},
        "spec": {"template": {"metadata": {"annotations": {"tidegate.dev/forward-only": "add-orders"}}}},
    });
    production.apply_to_members(&[merged(deployment(V2, json!({})), marks)]).await?;
    until_message(&production, &["lacks production in its rolloutPolicy.sharedWith"]).await?;
    set_policy(&staging, merged(unchecked, json!({"sharedWith": ["production"]}))).await?;
    until_message(&production, &["shop:v2 has not succeeded in Rollout staging/shop"]).await?;
    staging.set_image(V2).await?;
    production.until_phase(1, "Succeeded").await?;
    staging.until_phase(1, "Succeeded").await?;

    expect_refusal(&production, &["undo", "shop"], &["forward-only", "--force"]).await?;
    give(&production, "undo", &["--force"]).await?;
    assert_eq!(production.until_phase(2, "RolledBack").await?["clusters"][0]["images"], json!([V1]));
    eventually("three statuses on each service", PATIENCE, || async {
        let states = statuses.lock().each_ref().map(|all| Value::from_iter(all.iter().map(|one| one["state"].clone())));
        ensure!(
            states == [json!(["pending", "success", "failure"]), json!(["pending", "success", "failed"])],
            "{states:?}"
        );
        Ok(())
    })
    .await?;
    let expected = json!({
        "state": "failure",
        "context": "tidegate/production/shop",
        "description": "Release 1: undone in release 2",
        "target_url": "https://tidegate.example.com/#/production/shop",
    });
    assert_eq!(statuses.lock()[0][2], expected);
    Ok(())
}
