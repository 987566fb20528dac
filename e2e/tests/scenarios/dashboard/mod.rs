//! `tidegate dashboard`, in a real Chromium.

mod incidents;
mod login;
mod reading;

use anyhow::Context;

use crate::{common::*, drill::*, probes::skip};

/// Text that would change the page if it were taken for HTML.
const MARKUP: &str = r#"<img id="planted" src="x"><b>bold</b> & "quoted""#;

/// `None` once it has said that there is none.
async fn browser(stage: &Stage) -> Result<Option<Browser>> {
    match Browser::start(stage.lab).await {
        Err(error) if error.is::<BrowserUnavailable>() => skip(&error.to_string()).map(|()| None),
        started => started.map(Some),
    }
}

async fn choose(browser: &Browser, action: &str) -> Result<()> {
    browser.click(&format!("[data-action={action}][aria-disabled=false]")).await?;
    browser.until_text("#command h2", &["?"]).await
}

async fn confirm(browser: &Browser, action: &str, reason: &str) -> Result<()> {
    choose(browser, action).await?;
    browser.press(reason).await?;
    browser.click("#confirm").await
}

/// A second Rollout, with no Service, that comes first by name and is stalled as its Fleet doesn't exist.
fn stalled_worker() -> Value {
    let block = json!({"trafficRoutingProvider": "none", "serviceName": null, "port": null});
    let spec = json!({"destination": {"fleet": "nowhere"}, "workload": {"name": "mailer"}});
    let rollout = merged(rollout(json!({"trafficAnalysis": null})), json!({"spec": block}));
    merged(rollout, json!({"metadata": {"name": "mailer"}, "spec": spec}))
}

#[tokio::test]
async fn releases_are_followed_steered_and_explained_and_the_page_says_what_it_cannot_do_or_know() -> Result<()> {
    // The comparison is there to be drawn, with margins that a busy machine can't reach.
    let compare = json!({"latency": {"plusMilliseconds": 60_000}, "confirmSeconds": FOREVER});
    let analysis = json!({"trafficAnalysis": {"compare": compare}});
    let waves = json!({"waves": [wave("eu-1", json!({"approval": true}))]});
    let policy = merged(merged(analysis, waves), alerting());
    let (stage, controller, traffic) = adopted("dashboard", &["eu-1"], policy).await?;
    let Some(browser) = browser(&stage).await? else { return Ok(()) };
    stage.apply(stage.hub(), &[stalled_worker()]).await?;
    let dashboard = stage.dashboard().await?;
    browser.open(&dashboard.url).await?;
    browser.until_text("#attention", &["mailer", "nowhere"]).await?;
    browser.until_text("#rest", &["shop", "v1"]).await?;

    // What waits for a person moves to the front, and the keyboard alone leads to it.
    stage.set_image(V2).await?;
    browser.until_text("#attention a:first-child", &["shop", "Needs approval", V2]).await?;
    browser.press("/shop:v2").await?;
    assert_eq!(browser.texts("main a").await?.len(), 1);
    browser.press(&[Browser::DOWN, Browser::ENTER].concat()).await?;
    browser.until_text("#change", &[V1, V2, "containers[app].image"]).await?;

    confirm(&browser, "promote", "").await?;
    browser.until_text(".cluster", &["eu-1", "shop:v1 → v2", "50%"]).await?;
    browser.until_text(".chart", &["Errors", "Canary", "Primary", "Limit"]).await?;
    browser.until_text(".chart", &["Success rate", "100%", "99%"]).await?;
    confirm(&browser, "pause", "").await?;
    until_hold(&stage, 1, "Paused", "eu-1").await?;
    confirm(&browser, "resume", "").await?;
    browser.until_text("#timeline", &["resume by"]).await?;
    confirm(&browser, "abort", MARKUP).await?;
    let status = stage.until_phase(1, "RolledBack").await?;
    expect_words(text(&status["release"]["cause"]["message"]), &["aborted by", MARKUP])?;
    traffic.expect_only(V1).await?;
    browser.until_text("#headline", &["is rolled back", MARKUP]).await?;
    browser.until_text("#timeline", &["abort by", MARKUP]).await?;
    assert_eq!(browser.texts("#planted, main b").await?, [""; 0]);
    traffic.expect_no_loss(None)?;

    misbehave(&stage, "eu-1", V2, Behaviour::new().errors(50));
    confirm(&browser, "retry", "").await?;
    approve(&stage, 2, "eu-1").await?;
    stage.until_phase(2, "RolledBack").await?;
    drop(traffic);
    assert_eq!(browser.errors().await?, [""; 0]);
    a_viewer_is_told_of_the_rollback_and_of_what_the_page_cannot_do_or_know(&stage, &browser).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new());
    let traffic = stage.traffic()?;
    a_dialog_for_one_release_cannot_end_the_next(&stage, &browser, &dashboard).await?;

    // The refusals so far are in the browser's log.
    browser.open("about:blank").await?;
    browser.errors().await?;
    browser.open(&dashboard.url).await?;
    browser.until_text("#attention", &["shop", "Needs approval"]).await?;
    browser.press(&["/shop:v3", Browser::DOWN, Browser::ENTER].concat()).await?;

    // An alert's words are text too.
    approve(&stage, 4, "eu-1").await?;
    until_step(&stage, 4, 50).await?;
    let labels = json!({"alertname": "<b>Down</b>", "service": "shop"});
    let alert = json!({"status": "firing", "labels": labels, "annotations": {"summary": MARKUP},
                       "startsAt": jiff::Timestamp::now()});
    let request = client()?.post(format!("{}/alerts", controller.url)).json(&json!({"alerts": [alert]}));
    request.bearer_auth(ALERT_TOKEN).send().await?.error_for_status()?;
    browser.until_text("#timeline", &["rolling back release 4", &format!("<b>Down</b> fired: {MARKUP}")]).await?;
    assert_eq!(browser.texts("#planted, main b").await?, [""; 0]);
    browser.press(Browser::ESCAPE).await?;
    browser.until_text("#attention", &["Rolled back", MARKUP]).await?;
    assert_eq!(browser.texts("#planted, main b").await?, [""; 0]);

    // The search is cleared, and a Rollout that is deleted leaves the page.
    browser.press(Browser::ESCAPE).await?;
    browser.until_text(".figure", &["2", "Need attention"]).await?;
    stage.hub().delete("Rollout", &stage.namespace, "mailer").await?;
    browser.until_text(".figure", &["1", "Need attention"]).await?;
    assert_eq!(browser.errors().await?, [""; 0]);
    traffic.expect_no_loss(None)
}

/// Release 2 has failed its checks before the page is opened.
async fn a_viewer_is_told_of_the_rollback_and_of_what_the_page_cannot_do_or_know(
    stage: &Stage,
    browser: &Browser,
) -> Result<()> {
    // This user may read Rollouts in one namespace, and nothing else.
    stage.hub().apply(&stage.namespace, VIEWER).await?;
    let link = stage.hub().link()?;
    let viewer = link.kubeconfig(&stage.hub().service_account_kubeconfig(&stage.namespace, "viewer").await?);
    let dashboard = stage.dashboard_with(&viewer, &[]).await?;
    browser.open(&dashboard.url).await?;
    browser.click(&format!("#attention a[href='#/{}/shop']", stage.namespace)).await?;
    browser.until_text(".chart.beyond", &["Success rate", "eu-1", "99%"]).await?;
    browser.until_text("#timeline", &["rolling back release 2", "request-success-rate in eu-1", "events"]).await?;
    browser.screenshot(&stage.dir.join("rolled-back.png")).await?;
    confirm(browser, "retry", "").await?;
    browser.until_text("#command", &["viewer", "cannot patch", "ask for a role"]).await?;
    browser.click("#cancel").await?;

    for (selector, fault) in [("#headline", LinkMode::Refuse), ("#attention", LinkMode::Hang)] {
        link.set(fault).await?;
        browser.until_text("#stale", &["Not live", "no answer from"]).await?;
        browser.until_text(selector, &["request-success-rate"]).await?;
        link.set(LinkMode::Pass).await?;
        browser.until_text("#pulse", &["Live"]).await?;
        browser.press(Browser::ESCAPE).await?;
        browser.until_text("#attention", &["shop"]).await?;
    }
    drop(dashboard);
    browser.until_text("#stale", &["Not live", "tidegate dashboard"]).await
}

async fn a_dialog_for_one_release_cannot_end_the_next(
    stage: &Stage,
    browser: &Browser,
    dashboard: &Dashboard,
) -> Result<()> {
    give(stage, "retry", &[]).await?;
    approve(stage, 3, "eu-1").await?;
    let earlier = stored_abort(stage).await?;
    browser.open(&dashboard.url).await?;
    browser.click("#releasing a").await?;
    choose(browser, "abort").await?;
    stage.set_image(V3).await?;
    browser.until_text("#change", &[V3]).await?;
    browser.click("#confirm").await?;
    browser.until_text("#command", &["nothing was done", "release 3", "latest is 4"]).await?;
    assert_eq!(stored_abort(stage).await?, earlier);
    expect_guards(stage, dashboard).await?;
    assert_eq!(stored_abort(stage).await?, earlier);
    Ok(())
}

/// What a request needs besides the right words, over plain HTTP.
async fn expect_guards(stage: &Stage, dashboard: &Dashboard) -> Result<()> {
    let watcher = stage.dashboard_with(stage.hub().kubeconfig(), &["--read-only", "-n", &stage.namespace]).await?;
    let client = client()?;
    for (url, last) in [(&dashboard.url, 400), (&watcher.url, 403)] {
        let (origin, token) = url.split_once("/#token=").context("no token")?;
        let page = client.get(origin).send().await?.error_for_status()?;
        expect_words(page.headers()["content-security-policy"].to_str()?, &["default-src 'none'"])?;
        let path = format!("{origin}/api/rollouts/{}/shop", stage.namespace);
        let shown: Value = client.get(&path).bearer_auth(token).send().await?.json().await?;
        let order = json!({"action": "abort", "seen": shown["detail"]["seen"]});
        let post = |order: &Value| client.post(format!("{path}/commands")).json(order);
        let wordy = merged(order.clone(), json!({"reason": "x".repeat(1001)}));
        let requests = [
            (client.get(&path), 401),
            (client.get(&path).bearer_auth(token).header("host", "dashboard.test"), 403),
            (client.get(format!("{origin}/api/rollouts/default/shop")).bearer_auth(token), 404),
            (post(&order).header("origin", origin), 401),
            (post(&order).header("origin", "http://dashboard.test").bearer_auth(token), 403),
            (post(&wordy).header("origin", origin).bearer_auth(token), last),
        ];
        for (request, expected) in requests {
            let answer = request.send().await?;
            ensure!(answer.status() == expected, "not {expected}: {answer:?}");
        }
    }
    Ok(())
}

async fn stored_abort(stage: &Stage) -> Result<Value> {
    let rollout = stage.hub().get("Rollout", &stage.namespace, "shop").await?;
    Ok(rollout["metadata"]["annotations"]["command.tidegate.dev/abort"].clone())
}

fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?)
}

const VIEWER: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: viewer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules: [{apiGroups: [tidegate.dev], resources: [rollouts], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{kind: ServiceAccount, name: viewer}]
";
