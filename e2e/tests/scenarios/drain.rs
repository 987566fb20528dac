//! Pods stay until the slowest proxy has stopped sending to them. A revert and an alert end an open release as an abort
//! does, and are tested against the model cluster.

use std::time::Duration;

use crate::{common::*, drill::*, istio::until_only};

#[tokio::test]
async fn a_lagging_proxy_loses_no_request_to_an_abort_a_newer_image_a_promotion_or_an_alert_after_it() -> Result<()> {
    let policy = merged(merged(endless_bake(), alerting()), json!({"drainSeconds": 4}));
    let (stage, controller, traffic) = adopted("drain", &["ap-1"], policy).await?;
    stage.members[0].set_lag("drain", Duration::from_secs(2));
    let endings = ["abort", "supersede", "promote"];
    for (release, ending) in (1..).zip(endings) {
        let image = |release| format!("shop:r{release}");
        stage.set_image(&image(release)).await?;
        until_served_by(&traffic, "ap-1", "canary", &image(release)).await?;
        until_stage(&stage, release, "Bake").await?;
        let end = async {
            match ending {
                "supersede" => stage.set_image(&image(release + 1)).await,
                verb => give(&stage, verb, &[]).await,
            }
        };
        let withdrawn = async { until_weight(&stage, "ap-1", 0).await.map(|()| Mark::now()) };
        let ((), withdrawn) = tokio::try_join!(end, withdrawn)?;
        match ending {
            "supersede" => until_stage(&stage, release + 1, "Step").await?,
            "promote" => stage.until_phase(release, "Succeeded").await?,
            _ => stage.until_phase(release, "RolledBack").await?,
        };
        let late = traffic.since(withdrawn).filter(|one| one.role == "canary").to_image(&image(release));
        ensure!(late > 0, "{ending}: the proxy did not lag");
        traffic.expect_no_loss(None).map_err(|error| error.context(ending))?;
    }
    traffic.expect_only("shop:r3").await?;

    assert_eq!(send_alert(&controller).await?, 200);
    assert_eq!(stage.until_phase(3, "RolledBack").await?["release"]["cause"]["reason"], "Alert");
    until_only(&traffic, V1).await?;
    traffic.expect_no_loss(None)
}
