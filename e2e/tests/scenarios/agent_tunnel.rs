//! A member that the hub can't dial. The controller's replicas run in a network namespace
//! from which only the hub's API server can be reached.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidegate_e2e::guarded::GuardedPrometheus;

use crate::{common::*, credentials::store, drill::*, inbox::Inbox, member::*, terminal::Terminal};

const SYSTEM: &str = "tidegate-system";

/// The agent's `--fail-safe-seconds`.
const LIMIT: u32 = 20;

fn value(secret: &Value, key: &str) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key]))?)?)
}

async fn until_log(agent: &Process, words: &str, times: usize) -> Result<()> {
    eventually(&format!("the agent to log {words:?}"), PATIENCE, || async {
        ensure!(agent.log().matches(words).count() >= times, "{}", agent.log());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_member_behind_nat_is_adopted_released_rolled_back_withdrawn_and_removed() -> Result<()> {
    let mut stage = stage("tunnel", &[]).await?;
    let (hub, member, namespace) = (stage.hub(), stage.lab.cluster("ap-1"), stage.namespace.clone());
    member.create_namespace(&namespace, &[("istio-injection", "enabled")]).await?;
    member.expose(&namespace, "prometheus", 9090, member.prometheus().address().port()).await?;
    let (network, entrance) = (SeparateNetwork::create(stage.lab, "tunnel-network").await?, free_port()?);
    network.let_out(hub.kubeconfig().server.rsplit(':').next().unwrap_or("").parse()?)?;
    let ports = vec![free_port()?, free_port()?];
    network.let_in(entrance, ports.clone())?;
    (stage.members, stage.agent_namespace, stage.network) = (vec![member], SYSTEM.into(), Some(network));
    let start = async |port: u16| {
        let [listen, address] =
            [("listen", port), ("address", entrance)].map(|(flag, port)| format!("--agent-{flag}=127.0.0.1:{port}"));
        stage.controller(&["--leader-elect", "--agent-replicas=2", &listen, &address]).await
    };
    let (leader, follower) = (start(ports[0]).await?, start(ports[1]).await?);
    let (terminal, traffic) = (Terminal::of(&stage)?, serving(&stage, &workload(V1)).await?);

    let join = "tidegate join ap-1 -n web --fleet prod --prometheus http://prometheus.tunnel:9090";
    terminal.run(join).await?;
    let is_unreachable = |live: &Value| live["status"]["conditions"][0]["reason"] == "Unreachable";
    stage.until(hub, "AttachedCluster", "ap-1", "the controller to fail to dial it", is_unreachable).await?;
    terminal.refused(&format!("{join} --agent"), &["has no agent yet", "charts/tidegate-agent"]).await?;
    let agent = stage.agent(member, LIMIT).await?;
    let switched = ["once its agent connects", "earlier token for all of ap-1 stays valid"];
    terminal.expect(&format!("{join} --agent"), 0, &switched).await?;
    until_log(&agent, "a tunnel is open", 2).await?;
    let again = terminal.run(join).await?;
    ensure!(again.contains("through its agent") && !again.contains("created") && !again.contains("updated"), "{again}");

    // Flux uses the Secret as kubectl does here.
    let (secret, kubeconfig) = (hub.get("Secret", &namespace, "ap-1-tidegate").await?, stage.dir.join("through"));
    ensure!(!value(&secret, "value")?.contains("eyJ"), "the hub still has a token of the member");
    std::fs::write(&kubeconfig, value(&secret, "value")?)?;
    let kubectl = format!("kubectl --kubeconfig {} -n web", kubeconfig.display());
    let apply =
        format!("{kubectl} create configmap delivered --dry-run=client -o yaml | {kubectl} apply --server-side -f -");
    terminal.expect(&apply, 0, &["configmap/delivered serverside-applied"]).await?;
    terminal.refused(&format!("{kubectl} --token wrong get configmaps"), &["the token is not"]).await?;

    let inbox = Inbox::start().await?;
    member.expose(&namespace, "gate", 80, inbox.port).await?;
    let gate = json!({"name": "gate", "type": "confirm-rollout", "url": "http://gate.tunnel/open"});
    stage.apply(hub, &[application(json!({"trafficAnalysis": {"hooks": [gate]}}))]).await?;
    stage.until_phase(0, "Ready").await?;
    eventually("doctor to pass", PATIENCE, || terminal.run("tidegate doctor shop -n web")).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    expect_words(&inbox.until_letters("open", 1).await?[0].body, &["shop"])?;

    // A Prometheus that needs credentials is reached by a port-forward.
    let guarded = GuardedPrometheus::start(stage.lab, member.prometheus(), "metrics.tunnel.svc").await?;
    let forwarded = Forwarded::start(member, &namespace, "metrics", 9090, guarded.port).await?;
    store(&stage, "reader", guarded.credentials.clone()).await?;
    let prometheus = json!({"address": "https://metrics.tunnel.svc:9090", "secretRef": {"name": "reader"}});
    hub.patch("AttachedCluster", &namespace, "ap-1", json!({"spec": {"prometheus": prometheus}})).await?;
    set_policy(&stage, manual_steps(&[50])).await?;
    misbehave(&stage, "ap-1", V3, Behaviour::new().errors(50));
    stage.set_image(V3).await?;
    until_step(&stage, 2, 50).await?;
    drop((follower, leader));
    let killed = std::time::Instant::now();
    until_weight(&stage, "ap-1", 0).await?;
    println!("with a limit of {LIMIT} s, the weight was 0 after {:.1?}", killed.elapsed());
    eventually("the proxies to follow", PATIENCE, || traffic.expect_only(V2)).await?;
    let _replicas = (start(ports[0]).await?, start(ports[1]).await?);
    until_warning(&stage, "FailSafe", &["ap-1"]).await?;
    until_step(&stage, 2, 50).await?;
    set_policy(&stage, json!({})).await?;
    assert_eq!(stage.until_phase(2, "RolledBack").await?["release"]["cause"]["reason"], "CheckFailed");
    drop(forwarded);

    // The token was used up, so an agent that has lost its key is a stranger.
    let link = member.list("Secret", SYSTEM, "tidegate.dev/hub-link=tunnel").await?.remove(0);
    member.patch("Secret", SYSTEM, name(&link), json!({"data": {"tls.crt": null, "tls.key": null}})).await?;
    until_log(&agent, "its token was used or replaced", 1).await?;
    // This client discovers the API first, as Flux does.
    let discover = format!("{kubectl} --cache-dir '' --request-timeout 10s api-versions");
    terminal.refused(&discover, &["its agent is not connected"]).await?;
    terminal.run(join).await?;
    stage.set_image(V2).await?;
    remove(&stage).await?;
    expect_handed_back(&stage, member, V2).await?;

    // Deleting the AttachedCluster closes the tunnels that are open.
    hub.delete("AttachedCluster", &namespace, "ap-1").await?;
    until_log(&agent, "its token was used or replaced", 2).await?;
    // A tenant could otherwise mark its AttachedCluster for the agent again, and have the agent's rights.
    terminal.expect(&format!("{join} --namespaces tunnel"), 0, &[&format!("{} deleted", name(&link))]).await?;
    ensure!(!agent.log().contains(&value(&link, "token")?), "the token is in the log");
    traffic.expect_no_loss(Some(V3))
}
