//! The benchmarks' stand-in for an API server, beside a real one.

use crate::common::*;

const NAMESPACE: &str = "light";

struct Server {
    client: reqwest::Client,
    kubeconfig: Kubeconfig,
    /// Each request, with the part of its answer that both servers must agree on.
    transcript: Vec<String>,
}

impl Server {
    async fn text(&self, method: &str, path: &str, accept: &str, body: &Value) -> Result<(u16, String)> {
        let request =
            self.client.request(method.parse()?, format!("{}{path}", self.kubeconfig.server)).timeout(PATIENCE);
        let content = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request =
            request.bearer_auth(&self.kubeconfig.token).header("content-type", content).header("accept", accept);
        let answer = if body.is_null() { request } else { request.body(body.to_string()) }.send().await?;
        Ok((answer.status().as_u16(), answer.text().await?))
    }

    /// Notes the status code and `part` of the answer.
    async fn call(&mut self, what: &str, (method, path): (&str, &str), body: Value, part: &str) -> Result<Value> {
        let (code, answer) = self.text(method, path, "application/json", &body).await?;
        let answer: Value = answer.parse().unwrap_or_default();
        let refusal = (code >= 400).then(|| (&answer["reason"], answer["details"]["name"].is_string() && code == 404));
        self.transcript.push(format!("{what}: {code} {refusal:?} {:?}", answer.pointer(part).filter(|_| code < 400)));
        Ok(answer)
    }

    /// Notes the names on each page, and returns the list's version.
    async fn list(&mut self, path: &str, query: &str, accept: &str) -> Result<String> {
        let mut next = String::new();
        loop {
            let page: Value =
                self.text("GET", &format!("{path}?{query}&continue={next}"), accept, &Value::Null).await?.1.parse()?;
            let found = Vec::from_iter(items(&page["items"]).iter().map(|one| (name(one), &one["data"])));
            self.transcript.extend(
                (!found.is_empty()).then(|| format!("list {}: {found:?}", query.split('&').next().unwrap_or(""))),
            );
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                return Ok(text(&page["metadata"]["resourceVersion"]).into());
            }
        }
    }
}

async fn transcript(kubeconfig: &Kubeconfig) -> Result<Vec<String>> {
    let mut server = Server { client: kubeconfig.client()?, kubeconfig: kubeconfig.clone(), transcript: Vec::new() };
    let placed = |object| merged(object, json!({"metadata": {"namespace": NAMESPACE}}));
    let maps = &format!("/api/v1/namespaces/{NAMESPACE}/configmaps");
    let map = |name: &str, labels: Value| {
        placed(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": {"a": "1"}}),
        )
    };
    let (a, b) = (&format!("{maps}/a"), &format!("{maps}/b"));
    let start = server.list(maps, "labelSelector=own", "application/json").await?;
    let first = server.call("create", ("POST", maps), map("a", json!({"own": "x"})), "/data").await?["metadata"].take();
    server.call("create again", ("POST", maps), map("a", Value::Null), "/data").await?;
    server.call("dry run", ("POST", &format!("{maps}?dryRun=All")), map("b", Value::Null), "/data").await?;
    server.call("get what is missing", ("GET", b), Value::Null, "/data").await?;
    server.call("an unknown kind", ("GET", "/apis/example.com/v1/things"), Value::Null, "/data").await?;
    for (name, labels) in [("b", json!({"own": "y"})), ("c", json!({"other": "x"})), ("d", json!({"own": "x"}))] {
        server.call("create", ("POST", maps), map(name, labels), "/metadata/labels").await?;
    }
    let based_on = json!({"resourceVersion": first["resourceVersion"]});
    for what in ["patch", "patch an old version"] {
        server.call(what, ("PATCH", a), json!({"metadata": based_on, "data": {"a": null, "b": "2"}}), "/data").await?;
    }
    let metadata_only = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let then = format!(
        "fieldSelector=metadata.name=a&resourceVersionMatch=Exact&resourceVersion={}",
        text(&first["resourceVersion"])
    );
    for query in ["labelSelector=own&limit=2", "labelSelector=!own,other", "labelSelector=own,own!=x", &then] {
        server.list(maps, query, "application/json").await?;
        server.list(maps, query, metadata_only).await?;
    }
    server.call("delete an old version", ("DELETE", a), json!({"preconditions": based_on}), "/none").await?;
    server.call("delete", ("DELETE", a), json!({"preconditions": {"uid": first["uid"]}}), "/none").await?;
    server.list(maps, &then, "application/json").await?;
    server.call("remove a label", ("PATCH", b), json!({"metadata": {"labels": {"own": null}}}), "/data").await?;
    let watch = format!("{maps}?watch=1&labelSelector=own&timeoutSeconds=2&resourceVersion={start}");
    for line in server.text("GET", &watch, "application/json", &Value::Null).await?.1.lines() {
        let event: Value = line.parse()?;
        server
            .transcript
            .extend((event["type"] != "BOOKMARK").then(|| format!("{} {}", event["type"], name(&event["object"]))));
    }

    let probe = json!({"readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}}});
    let deployments = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments?dryRun=All");
    server.call("a Deployment's defaults", ("POST", &deployments), placed(deployment(V1, probe)), "/spec").await?;
    let services = format!("/api/v1/namespaces/{NAMESPACE}/services?dryRun=All");
    server.call("a Service's defaults", ("POST", &services), placed(service()), "/spec/ports").await?;
    let rollouts = &format!("/apis/tidegate.dev/v1alpha1/namespaces/{NAMESPACE}/rollouts");
    let (shop, status) = (&format!("{rollouts}/shop"), &format!("{rollouts}/shop/status"));
    let kept = merged(rollout(json!({})), json!({"metadata": {"finalizers": ["tidegate.dev/test"]}}));
    server.call("a generation", ("POST", rollouts), placed(kept), "/metadata/generation").await?;
    let both = |port: u16| json!({"spec": {"port": port}, "status": {"message": port.to_string()}});
    server.call("the status keeps the spec", ("PATCH", status), both(1), "/spec/port").await?;
    server.call("the spec keeps the status", ("PATCH", shop), both(2), "/status/message").await?;
    server.call("a new generation", ("GET", shop), Value::Null, "/metadata/generation").await?;
    server.call("a finalizer keeps it", ("DELETE", shop), json!({}), "/metadata/finalizers").await?;
    server.call("until it is removed", ("PATCH", shop), json!({"metadata": {"finalizers": null}}), "/none").await?;
    server.call("and then it is gone", ("GET", shop), Value::Null, "/none").await?;
    Ok(server.transcript)
}

#[tokio::test]
async fn the_light_server_answers_as_a_real_one() -> Result<()> {
    let (lab, light) = (Lab::shared(lab_options()).await?, LightLab::new()?);
    lab.hub().create_namespace(NAMESPACE, &[]).await?;
    let light = light.cluster("light", &["rollouts.tidegate.dev"])?;
    let (real, light) = tokio::try_join!(transcript(lab.hub().kubeconfig()), transcript(&light.kubeconfig))?;
    ensure!(real.iter().any(|line| line.contains("MODIFIED")), "{real:#?}");
    real.iter().zip(&light).for_each(|(real, light)| assert_eq!(light, real));
    assert_eq!(light.len(), real.len());
    Ok(())
}
