//! Bringing a release to a chosen point, and seeing from the outside what it does next.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

use crate::common::*;

pub fn steps(weights: &[u64]) -> Value {
    json!({"trafficRouting": {"canaryStrategy": {"stepWeights": weights}}})
}

/// Steps that each last until `promote`.
pub fn manual_steps(weights: &[u64]) -> Value {
    merged(steps(weights), json!({"trafficAnalysis": {"checkIntervalSeconds": FOREVER}}))
}

/// eu-1 is promoted by itself, and then us-1 bakes until `promote`.
pub fn second_wave_bakes() -> Value {
    json!({"waves": [wave("eu-1", json!({})), wave("us-1", json!({"bakeSeconds": FOREVER}))]})
}

/// Runs a command on `shop`, and waits until the controller has accepted it.
pub async fn give(stage: &Stage, verb: &str, flags: &[&str]) -> Result<()> {
    let stored = stage.tidegate(&[&[verb, "shop", "-o", "json"], flags].concat()).await?;
    let answer = until_answer(stage, &serde_json::from_str::<Value>(&stored)?["id"]).await?;
    ensure!(answer["accepted"] == true, "{verb} was refused: {answer}");
    Ok(())
}

pub async fn until_answer(stage: &Stage, id: &Value) -> Result<Value> {
    let find = |status: &Value| items(&status["commands"]).iter().find(|answer| answer["id"] == *id).cloned();
    let status = stage.until_status("the command to be answered", |status| find(status).is_some()).await?;
    Ok(find(&status).unwrap_or_default())
}

/// Runs a command that must fail, and checks what it says.
pub async fn expect_refusal(stage: &Stage, arguments: &[&str], words: &[&str]) -> Result<()> {
    let output = stage.run(arguments).await?;
    ensure!(output.status.code() == Some(1), "tidegate {arguments:?}: {output:?}");
    expect_words(&String::from_utf8_lossy(&output.stderr), words)
}

pub async fn until_hold(stage: &Stage, release: u64, reason: &str, wave: &str) -> Result<Value> {
    let is_held = |status: &Value| {
        let open = &status["release"];
        open["number"] == release && open["hold"]["reason"] == reason && open["wave"] == wave
    };
    stage.until_status(&format!("the hold {reason} on wave {wave} of release {release}"), is_held).await
}

pub async fn approve(stage: &Stage, release: u64, wave: &str) -> Result<()> {
    until_hold(stage, release, "Approval", wave).await?;
    give(stage, "promote", &[]).await
}

/// Waits until every cluster of the running wave has `weight`.
pub async fn until_step(stage: &Stage, release: u64, weight: u64) -> Result<Value> {
    let is_there = |status: &Value| {
        let open = &status["release"];
        open["number"] == release && open["weight"] == weight && !open["progress"]["steadySince"].is_null()
    };
    stage.until_status(&format!("{weight}% in release {release}"), is_there).await
}

pub async fn until_message(stage: &Stage, words: &[&str]) -> Result<Value> {
    let says = |status: &Value| expect_words(text(&status["message"]), words).is_ok();
    stage.until_status(&format!("a message with {words:?}"), says).await
}

/// Waits for `count` more rounds of checks to pass, each of which would have ended a step that was free to end.
pub async fn until_checks_pass(stage: &Stage, count: usize) -> Result<Value> {
    let rounds = Mutex::new(BTreeSet::new());
    let enough = |status: &Value| {
        let (progress, mut rounds) = (&status["release"]["progress"], rounds.lock());
        rounds.extend((progress["passed"] == true).then(|| progress["checkedAt"].to_string()));
        rounds.len() > count
    };
    stage.until_status("more checks to pass", enough).await
}

pub async fn until_warning(stage: &Stage, reason: &str, words: &[&str]) -> Result<()> {
    eventually(&format!("a {reason} Event with {words:?}"), PATIENCE, || async {
        let events = stage.hub().list("Event", &stage.namespace, "").await?;
        let warnings = events.iter().filter(|event| event["type"] == "Warning" && event["reason"] == reason);
        let messages: Vec<&str> = warnings.map(|event| text(&event["message"])).collect();
        ensure!(messages.iter().any(|message| expect_words(message, words).is_ok()), "{messages:?}");
        Ok(())
    })
    .await
}

pub async fn until_weight(stage: &Stage, cluster: &str, weight: u64) -> Result<()> {
    let (member, what) = (stage.lab.cluster(cluster), format!("weight {weight}"));
    stage.until(member, "VirtualService", "shop", &what, |routes| weight_in(routes) == weight).await.map(drop)
}

/// Waits until a request sent from now on is answered in `cluster` by a pod with this role and image.
pub async fn until_served_by(traffic: &Traffic, cluster: &str, role: &str, image: &str) -> Result<()> {
    let mark = Mark::now();
    eventually(&format!("a {role} of {image} to answer in {cluster}"), PATIENCE, || async {
        let recent = traffic.in_cluster(cluster).filter(|one| one.at >= mark.0);
        ensure!(recent.filter(|one| one.role == role).to_image(image) > 0, "{recent}");
        Ok(())
    })
    .await
}

/// The next `seconds` worth of requests in one cluster.
pub async fn requests_in(traffic: &Traffic, cluster: &str, seconds: usize) -> Result<Summary> {
    let mark = Mark::now();
    for _ in 0..seconds {
        traffic.sample().await?;
    }
    Ok(traffic.in_cluster(cluster).filter(|one| one.at >= mark.0))
}

/// Keeps new pods of `image` with this role from turning ready, or lets them again.
pub fn stall_pods(stage: &Stage, cluster: &str, role: &str, image: &str, stalled: bool) {
    let pods = Pods::in_namespace(&stage.namespace).image(image).label("tidegate.dev/role", role);
    let delay = std::time::Duration::from_secs(if stalled { FOREVER } else { 0 });
    stage.lab.cluster(cluster).set_behaviour(pods, Behaviour::new().start_delay(delay));
}

/// A policy that the alert of [`send_alert`] rolls back.
pub fn alerting() -> Value {
    json!({"alerts": [{"matchLabels": {"service": "shop"}}]})
}

/// Posts an alert that begins now, and returns the HTTP status.
pub async fn send_alert(controller: &Controller) -> Result<u16> {
    let labels = json!({"alertname": "ShopDown", "service": "shop"});
    let body = json!({"alerts": [{"status": "firing", "labels": labels, "startsAt": jiff::Timestamp::now()}]});
    let request = reqwest::Client::builder().no_proxy().build()?.post(format!("{}/alerts", controller.url));
    Ok(request.bearer_auth(ALERT_TOKEN).json(&body).timeout(PATIENCE).send().await?.status().as_u16())
}

/// Every weight that a member's VirtualService takes, from a watch, so that none is missed however short its life.
pub struct Weights {
    seen: Arc<Mutex<Vec<u64>>>,
    watch: tokio::task::JoinHandle<Result<()>>,
}

impl Weights {
    pub async fn watch(stage: &Stage, cluster: &str) -> Result<Weights> {
        let kubeconfig = stage.lab.cluster(cluster).kubeconfig();
        let (client, Kubeconfig { server, token, .. }) = (kubeconfig.client()?, kubeconfig);
        let url = format!("{server}/apis/networking.istio.io/v1/namespaces/{}/virtualservices", stage.namespace);
        let request = client.get(url).query(&[("watch", "1"), ("resourceVersion", "0")]).bearer_auth(token);
        let mut response = request.send().await?.error_for_status()?;
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let watch = tokio::spawn(async move {
            let mut buffer = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                buffer.extend_from_slice(&chunk);
                while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                    let event: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
                    let mut seen = record.lock();
                    seen.push(weight_in(&event["object"]));
                    seen.dedup();
                }
            }
            Ok(())
        });
        Ok(Weights { seen, watch })
    }

    /// Checks that the weights so far were exactly these, in this order.
    pub async fn expect(&self, expected: &[u64]) -> Result<()> {
        let is_behind = |seen: &[u64]| seen.len() < expected.len() && expected.starts_with(seen);
        eventually(&format!("the weights {expected:?}"), PATIENCE, || async {
            let seen = self.seen.lock();
            ensure!(!is_behind(&seen), "{seen:?}");
            Ok(())
        })
        .await?;
        ensure!(!self.watch.is_finished(), "the watch on the weights has ended");
        assert_eq!(*self.seen.lock(), expected, "the canary's weights");
        Ok(())
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
