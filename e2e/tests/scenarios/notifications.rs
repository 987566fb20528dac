//! What a good release and a bad one tell people, and what they add to the dashboard. The receivers are a stand-in.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;

use crate::{
    common::*,
    credentials::store,
    drill::{until_message, until_warning},
    grafana::Scraper,
    inbox::*,
    probes::*,
};

/// Its base64 is also a sentinel.
const KEY: &str = "s3ntinels3ntinels3ntinels3ntinel";

pub fn receiver(kind: &str, secret: &str, events: &[&str]) -> Value {
    json!({"type": kind, "secretRef": {"name": secret}, "events": events})
}

pub async fn until_failure(stage: &Stage, words: &[&str]) -> Result<()> {
    until_warning(stage, "NotificationFailed", words).await
}

/// The payload, if the signature is right.
fn verified(letter: &Letter) -> Result<Value> {
    let header = |name: &str| letter.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let signed = format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), letter.body);
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(KEY)?), signed.as_bytes());
    ensure!(header("webhook-signature") == format!("v1,{}", STANDARD.encode(tag)), "{letter:?}");
    Ok(serde_json::from_str(&letter.body)?)
}

fn seconds(release: &Value, from: &str, to: &str) -> Result<f64> {
    let [from, to] = [from, to].map(|field| text(&release[field]).parse::<Timestamp>());
    Ok(to?.duration_since(from?).as_secs_f64())
}

#[tokio::test]
async fn each_receiver_hears_once_for_the_fleet_dead_ones_delay_nothing_and_the_dashboard_adds_it_up() -> Result<()> {
    let (mut stage, inbox) = (stage("notices", &["eu-1", "us-1"]).await?, Inbox::start().await?);
    stage.log_filter = "trace";
    for slot in ["slack", "teams", "discord", "google", "signed", "hang", "broken", "moved"] {
        store(&stage, slot, json!({"address": format!("{}\n", inbox.url(slot)), "signingKey": KEY})).await?;
    }
    let shared = json!({"spec": {"notifications": [receiver("slack", "slack", &[])]}});
    stage.hub().patch("Fleet", &stage.namespace, "prod", shared).await?;
    let receivers = [
        receiver("slack", "slack", &["promoted"]),
        receiver("teams", "teams", &[]),
        receiver("discord", "discord", &[]),
        receiver("googleChat", "google", &["rolledBack"]),
        receiver("webhook", "signed", &[]),
        receiver("discord", "hang", &[]),
        receiver("webhook", "broken", &["waitingForApproval"]),
        receiver("slack", "moved", &["promoted"]),
    ];
    let waves = json!([wave("eu-1", json!({})), {"name": "rest", "approval": true}]);
    let traffic = serving(&stage, &workload(V1)).await?;
    let controller = adopt(&stage, json!({"notifications": receivers, "waves": waves})).await?;
    let scraper = Scraper::start(&stage, &controller).await?;

    stage.set_image(V2).await?;
    until_hold(&stage, 1, "Approval").await?;
    stage.tidegate(&["promote", "shop"]).await?;
    let good = stage.until_phase(1, "Succeeded").await?["release"].take();
    // Giving up on the first message to `hang` takes 50 seconds.
    ensure!(seconds(&good, "openedAt", "firstTrafficAt")? < 45.0 && !inbox.letters("hang").is_empty(), "{good:#}");

    set_policy(&stage, merged(endless_bake(), json!({"notifications": receivers}))).await?;
    stage.set_image(V3).await?;
    until_baking(&stage, 2).await?;
    stage.tidegate(&["abort", "shop", "--reason", "<!channel> @everyone <users/all> <at>ana</at> too slow"]).await?;
    let bad = until_rolled_back(&stage, 2, "Aborted").await?["release"].take();

    let signed: Vec<Value> = inbox.until_letters("signed", 5).await?.iter().map(verified).collect::<Result<_>>()?;
    let gist = |one: &Value| {
        let data = &one["data"];
        json!([one["type"], data["release"], data["clusters"], data["images"][0], data["cause"]["reason"]])
    };
    let both = ["eu-1", "us-1"];
    let expected = json!([
        ["release.started", 1, both, V2, "Changed"],
        ["release.waitingForApproval", 1, ["us-1"], V2, "Approval"],
        ["release.promoted", 1, both, V2, "Succeeded"],
        ["release.started", 2, both, V3, "Changed"],
        ["release.rolledBack", 2, both, V3, "Aborted"],
    ]);
    assert_eq!(Value::from_iter(signed.iter().map(gist)), expected);
    for (slot, count) in [("slack", 5), ("teams", 5), ("discord", 5), ("google", 1)] {
        let letters = inbox.until_letters(slot, count).await?;
        let last = letters[count - 1].body.replace("\\\\", "");
        expect_words(&last, &["Release 2 is being rolled back: notices/shop", "eu-1, us-1", V3, "too slow"])?;
        let is_inert = if slot == "discord" { last.contains(r#"{"parse":[]}"#) } else { !last.contains('<') };
        ensure!(letters.len() == count && is_inert, "{letters:#?}");
    }

    until_failure(&stage, &["Secret moved", "Release 1 is promoted", "HTTP 307"]).await?;
    until_failure(&stage, &["Secret broken", "waiting for approval", "HTTP 502"]).await?;
    let tries = inbox.letters("broken");
    assert_eq!([tries.len(), inbox.letters("moved").len(), inbox.letters("elsewhere").len()], [4, 1, 0]);
    assert_eq!(tries[0].headers["webhook-id"], tries[3].headers["webhook-id"]);

    let (lead, exposed) = (seconds(&good, "openedAt", "endedAt")?, seconds(&bad, "firstTrafficAt", "endedAt")?);
    eventually("the dashboard", PATIENCE, || async {
        let panels = scraper.panels(&stage.namespace).await?;
        let exact = [
            ("Promoted", 1.0),
            ("Change failure rate", 0.5),
            ("Lead time by namespace", lead),
            ("Canary weight", 50.0),
            ("Needs attention", 1.0),
            ("Leaders", 1.0),
            ("Notifications", 5.0),
        ];
        ensure!(exact.iter().all(|(title, value)| (panels[*title] - value).abs() < 0.01), "{panels:#?}, lead {lead}");
        ensure!(panels["Time to restore by namespace"] > exposed, "{panels:#?}, exposed {exposed}");
        Ok(())
    })
    .await?;
    let metrics = scrape(&controller).await?;
    expect_words(&metrics, &[r#"tidegate_notifications_total{type="webhook",result="failed"} 1"#])?;
    expect_discretion(&stage, &controller, &metrics).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_rollback_is_announced_with_its_cluster_and_cause_and_even_if_the_controller_stops_before_it_can()
-> Result<()> {
    let (stage, chat) = (stage("notices-saved", &["eu-1"]).await?, crate::receiver::Receiver::start().await?);
    store(&stage, "chat", json!({"address": chat.url("/chat")})).await?;
    let policy = |more: Value| merged(json!({"notifications": [receiver("slack", "chat", &["rolledBack"])]}), more);
    let traffic = serving(&stage, &workload(V1)).await?;
    let controller = adopt(&stage, policy(json!({}))).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new().unschedulable(true));
    stage.set_image(V2).await?;
    until_message(&stage, &["shop-canary", "Insufficient cpu"]).await?;
    set_policy(&stage, policy(json!({"rolloutTimeoutSeconds": 2}))).await?;
    stage.until_phase(1, "RolledBack").await?;
    let first = chat.until_call("/chat", |_| true).await?.to_string();
    expect_words(&first, &["rolled back", "eu-1", V2, "rolloutTimeoutSeconds", "Insufficient cpu"])?;
    traffic.expect_no_loss(None)?;
    drop(traffic);

    set_policy(&stage, policy(json!({"waves": [{"name": "all", "approval": true}]}))).await?;
    stage.set_image(V3).await?;
    until_hold(&stage, 2, "Approval").await?;
    chat.set("/chat", crate::receiver::HANG);
    stage.tidegate(&["abort", "shop", "--wait"]).await?;
    drop(controller);

    chat.set("/chat", 200);
    let (unanswered, _controller) = (chat.calls("/chat").len(), stage.controller(&[]).await?);
    stage.until_status("the notification to be delivered", |status| status["notifications"].is_null()).await?;
    expect_words(&json!(chat.calls("/chat")[unanswered..]).to_string(), &["Release 2 is being rolled back"])
}
