//! A good release, and then a bad one of a group, shown as `tidegate status --watch` sees them and as the callers do.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidegate_e2e::{
    Behaviour, Pods, Process, Summary,
    stage::{Stage, Traffic, shop},
};

use crate::{
    fleet::{self, FIRST_IMAGE, MEMBERS},
    screen::{self, Frame, Style, paint, say},
};

const GOOD: &str = "shop:v2";
const BAD: &str = "shop:v3";
const NEW_API: &str = "api:v2";
const ERROR_PERCENT: u8 = 40;
const STEP_SECONDS: u32 = 2;

const REDRAW: Duration = Duration::from_millis(200);
const BAR: usize = 20;

pub async fn run(stage: &Stage) -> Result<()> {
    let (_controller, traffic) = fleet::adopt(stage, STEP_SECONDS).await?;
    let dashboard = stage.dashboard().await?;
    say(&format!("While the demo runs, the dashboard is at {}", paint(Style::Bold, &dashboard.url)))?;
    let api = shop::workload(FIRST_IMAGE).into_iter().map(|manifest| shop::renamed(manifest, "api"));
    stage.apply_to_members(&Vec::from_iter(api)).await?;
    let unchecked = json!({"skipTrafficAnalysis": true, "drainSeconds": 0, "waves": fleet::waves()});
    stage.apply(stage.hub(), &[shop::renamed(shop::rollout(unchecked), "api")]).await?;
    let [pilot, .., last] = MEMBERS;

    let show = Show::start(stage, &traffic, "Rollout", "shop")?;
    let status = show.release(&[GOOD], &format!("1. A good release: {GOOD} goes through two waves")).await?;
    ensure!(status["phase"] == "Succeeded", "{GOOD} should have been promoted, but {}", status["message"]);
    traffic.expect_only(GOOD).await?;

    let bad_pods = Pods::in_namespace(&stage.namespace).image(BAD);
    stage.lab.cluster(last).set_behaviour(bad_pods, Behaviour::new().errors(ERROR_PERCENT));
    let order = json!({"rollouts": [{"name": "api"}, {"name": "shop", "after": ["api"]}]});
    stage.apply(stage.hub(), &[shop::group("store", order)]).await?;
    stage.until_status("it to join the group", |status| status["group"].is_object()).await?;
    let title =
        format!("2. A group: {BAD} comes after {NEW_API}, and fails {ERROR_PERCENT}% of requests in {last} only");
    let status = Show::start(stage, &traffic, "RolloutGroup", "store")?.release(&[NEW_API, BAD], &title).await?;
    let cause = &status["release"]["cause"];
    let blames_last = cause["message"].as_str().is_some_and(|message| message.contains(last));
    ensure!(
        (cause["reason"] == "CheckFailed" && blames_last) || cause["reason"] == "Worse",
        "{BAD} should have failed its check in {last}, but {}",
        status["message"]
    );
    let promoted = traffic.in_cluster(pilot).filter(|one| one.role == "primary").to_image(BAD) > 0;
    ensure!(promoted, "{BAD} should have been promoted in {pilot} before it was rolled back");
    traffic.expect_only(GOOD).await?;

    for member in &stage.members {
        let api = member.get("Deployment", &stage.namespace, "api-primary").await?;
        ensure!(api["spec"]["template"]["spec"]["containers"][0]["image"] == "api:v1", "api should have gone back too");
    }
    say(&format!("\nEvery cluster is back on {GOOD} and then api:v1, even {pilot}, where both had been promoted."))?;
    say(&paint(Style::Bold, &Counts::of(&traffic.all()).sentence()))?;
    traffic.expect_no_loss(Some(BAD))
}

struct Show<'a> {
    stage: &'a Stage,
    traffic: &'a Traffic,
    /// The kind and name of what is shown.
    kind: &'a str,
    name: &'a str,
    watch: Process,
}

impl<'a> Show<'a> {
    fn start(stage: &'a Stage, traffic: &'a Traffic, kind: &'a str, name: &'a str) -> Result<Show<'a>> {
        let mut status = stage.command(&["status", name, "--watch"])?;
        status.env("COLUMNS", "80");
        Ok(Show { stage, traffic, kind, name, watch: stage.lab.spawn(&format!("status-{name}"), status)? })
    }

    /// Changes the images everywhere, and shows the first release until it ends. Returns the status then.
    async fn release(self, images: &[&str], title: &str) -> Result<Value> {
        say(&format!("\n{}\n", paint(Style::Bold, title)))?;
        for image in images {
            self.stage.set_image_of(image.split(':').next().unwrap_or(image), image).await?;
        }
        let ended = async {
            let has_ended = |live: &Value| matches!(live["status"]["phase"].as_str(), Some("Succeeded" | "RolledBack"));
            let live = self.stage.until(self.stage.hub(), self.kind, self.name, "the release to end", has_ended);
            let status = live.await?["status"].take();
            // Lets the last frame catch up with the end.
            self.traffic.sample().await.map(|_| status)
        };
        tokio::pin!(ended);
        let (mut frame, mut logged, began) = (Frame::default(), String::new(), Instant::now());
        let status = loop {
            tokio::select! {
                status = &mut ended => break status?,
                () = tokio::time::sleep(REDRAW) => {}
            }
            let view = self.view()?;
            if screen::is_live() {
                frame.draw(self.picture(&view))?;
            } else if message(&view) != logged {
                logged = message(&view);
                let Counts { served, bad, lost } = Counts::of(&self.traffic.all());
                let seconds = began.elapsed().as_secs();
                say(&format!("{seconds:>3}s {served:>5} served {:>3} failed  {logged}", bad + lost))?;
            }
        };
        let picture = self.picture(&self.view()?);
        if screen::is_live() {
            frame.draw(picture)?
        } else {
            say(&format!("\n{picture}"))?
        }
        Ok(status)
    }

    /// The last view that `status --watch` has printed. Into a file, it prints them one after another.
    fn view(&self) -> Result<String> {
        let log = self.watch.log();
        ensure!(self.watch.exit_status().is_none(), "`tidegate status --watch` ended: {log}");
        Ok(log.rsplit("---\n").next().unwrap_or_default().into())
    }

    fn picture(&self, view: &str) -> String {
        let header = format!("{:<9}{:<38}{:>7}{:>12}{:>6}", "CALLERS", "LAST SECOND", "SERVED", "APP ERRORS", "LOST");
        let mut lines = vec![paint(Style::Faint, &header)];
        for name in MEMBERS {
            let all = self.traffic.in_cluster(name);
            let Counts { served, bad, lost } = Counts::of(&all);
            let failures = |count: usize, width: usize| {
                paint(if count == 0 { Style::Faint } else { Style::Red }, &format!("{count:>width$}"))
            };
            let recent = mix(&all.filter(|one| one.at.elapsed() < Duration::from_secs(1)));
            lines.push(format!("{name:<9}{recent}{served:>7}{}{}", failures(bad, 12), failures(lost, 6)));
        }
        lines.extend([String::new(), paint(Style::Faint, &format!("$ tidegate status {} --watch", self.name))]);
        lines.extend(view.lines().map(highlighted));
        lines.join("\n")
    }
}

/// The sentence under a view's title, unwrapped.
fn message(view: &str) -> String {
    view.lines().skip(1).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

/// `status` has colours only on a terminal, so the main ones are put back.
fn highlighted(line: &str) -> String {
    let word = |word: &str| match word {
        "Succeeded" | "Promoted" | "pass" => paint(Style::Green, word),
        "Progressing" | "Canary" | "Promoting" => paint(Style::Cyan, word),
        "RollingBack" | "RolledBack" | "fail" => paint(Style::Red, word),
        "no data" | "error" => paint(Style::Yellow, word),
        _ => word.into(),
    };
    // Cells are at least two spaces apart.
    let cell = |cell: &str| cell.replace(cell.trim(), &word(cell.trim()));
    line.split("  ").map(cell).collect::<Vec<_>>().join("  ")
}

/// Each version's share of `requests`, as a bar and in figures. It is 38 columns wide.
fn mix(requests: &Summary) -> String {
    let versions = [(FIRST_IMAGE, "░", Style::Blue), (GOOD, "▒", Style::Green), (BAD, "█", Style::Magenta)];
    let total = requests.total().max(1);
    let (mut bar, mut shares, mut counted, mut drawn) = (String::new(), Vec::new(), 0, 0);
    for (image, cell, style) in versions.into_iter().filter(|(image, ..)| requests.to_image(image) > 0) {
        let count = requests.to_image(image);
        counted += count;
        let cells = counted * BAR / total - drawn;
        drawn += cells;
        bar += &paint(style, &cell.repeat(cells));
        shares.push(format!("{} {}%", image.trim_start_matches("shop:"), 100 * count / total));
    }
    format!("{bar}{} {:<17}", " ".repeat(BAR - drawn), shares.join("  "))
}

struct Counts {
    served: usize,
    /// Errors that a pod of the bad version answered.
    bad: usize,
    /// Any other failure, which would be tidegate's doing.
    lost: usize,
}

impl Counts {
    fn of(requests: &Summary) -> Counts {
        let bad = requests.filter(|one| !one.is_served()).to_image(BAD);
        Counts { served: requests.served(), bad, lost: requests.failed() - bad }
    }

    fn sentence(&self) -> String {
        let Counts { served, bad, lost } = self;
        format!("{served} requests served, {} failed: {bad} answered by {BAD} itself, {lost} lost.", bad + lost)
    }
}
