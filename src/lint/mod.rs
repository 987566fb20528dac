//! `lint`: finds, offline, what the API server or the controller would say about manifests.

mod conflicts;
mod documents;
#[cfg(test)]
mod examples;
mod files;
mod groups;
mod hints;
mod kinds;
mod object;
mod promql;
mod templates;
mod yaml;

use std::{path::PathBuf, process::ExitCode, sync::LazyLock};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::terminal::{
    output::{self, Format},
    text::{Line, Tone, counted},
};
pub use documents::{Document, Reviewer};
pub use files::read_file;
use kinds::Recognition;
use object::Manifest;
use tidegate_api::{crds, object::json::text, schema};
use yaml::Node;

pub static CRDS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

#[derive(clap::Args)]
pub struct Options {
    /// Manifests, directories of them, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
struct Diagnostic {
    file: String,
    /// `None` if the diagnostic is about the whole file.
    line: Option<usize>,
    severity: Level,
    /// `Kind/name`.
    object: Option<String>,
    field: Option<String>,
    message: String,
}

impl Diagnostic {
    fn in_file(file: &str, line: Option<usize>, message: String) -> Diagnostic {
        Diagnostic { file: file.into(), line, severity: Level::Error, object: None, field: None, message }
    }

    fn render(&self) -> Line {
        let (tone, level) = match self.severity {
            Level::Error => (Tone::Bad, "error"),
            Level::Warning => (Tone::Warning, "warning"),
        };
        Line::new(Tone::Strong, self.location()).add(tone, format!("{level}: ")).add(Tone::Plain, self.description())
    }

    /// The file and line, with a colon and a space after them.
    fn location(&self) -> String {
        format!("{}:{} ", self.file, self.line.map(|line| format!("{line}:")).unwrap_or_default())
    }

    fn description(&self) -> String {
        let object = self.object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!("{field} ")).unwrap_or_default();
        format!("{object}{field}{}", self.message)
    }
}

/// Runs `lint`. `namespace` is used for objects that name none.
pub fn run(options: &Options, namespace: Option<&str>, format: Option<Format>) -> Result<ExitCode> {
    let Linter { mut found, checked, skipped, .. } = Linter::over(&options.paths, namespace);
    // Empty input is an error, because it often means that the command before the pipe failed.
    if let (0, [], [first, ..]) = (checked + skipped, &found[..], &options.paths[..]) {
        let message = "holds no objects; check the path, or the command that wrote it";
        found.push(Diagnostic::in_file(&files::name(first), None, message.into()));
    }
    let errors = found.iter().filter(|one| one.severity == Level::Error).count();
    let warnings = found.len() - errors;
    let data =
        json!({"checked": checked, "skipped": skipped, "errors": errors, "warnings": warnings, "findings": found});
    output::show(format, &data, &found.iter().map(Diagnostic::render).collect::<Vec<_>>())?;
    if format.is_none() {
        let [checked, errors, warnings] =
            [(checked, "object"), (errors, "error"), (warnings, "warning")].map(|(count, noun)| counted(count, noun));
        let skipped = if skipped == 0 { String::new() } else { format!(", {skipped} of other kinds skipped") };
        output::remark(format!("{checked} checked{skipped}: {errors}, {warnings}"));
    }
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The objects of our kinds in these files, for a command that can use them only if they have no errors.
pub fn load(paths: &[PathBuf], namespace: Option<&str>) -> Result<Vec<Value>> {
    let linter = Linter::over(paths, namespace);
    match linter.found.iter().find(|one| one.severity == Level::Error) {
        Some(first) => anyhow::bail!("{}", Line::plain(first.location() + &first.description()).paint(false)),
        None => Ok(linter.objects),
    }
}

struct Linter {
    namespace: String,
    patterns: schema::Patterns,
    claims: conflicts::Claims,
    /// The objects from all the files that others can name, because a Rollout may come before its template, and a group
    /// before its Rollouts.
    named: Vec<Value>,
    found: Vec<Diagnostic>,
    objects: Vec<Value>,
    checked: usize,
    skipped: usize,
}

impl Linter {
    fn new(namespace: &str) -> Linter {
        let (patterns, claims, named, found, objects) = Default::default();
        Linter { namespace: namespace.into(), patterns, claims, named, found, objects, checked: 0, skipped: 0 }
    }

    fn over(paths: &[PathBuf], namespace: Option<&str>) -> Linter {
        let mut linter = Linter::new(namespace.unwrap_or("default"));
        let files: Vec<_> = files::read(paths).collect();
        files.iter().filter_map(|(_, content)| content.as_ref().ok()).for_each(|content| linter.learn(content));
        for (file, content) in files {
            match content {
                Ok(content) => linter.file(&file, &content),
                Err(why) => linter.found.push(Diagnostic::in_file(&file, None, why)),
            }
        }
        linter
    }

    fn learn(&mut self, content: &str) {
        if content.contains("Template") || content.contains("Rollout") || content.contains("Application") {
            yaml::parse(content).iter().flatten().for_each(|node| self.gather(node));
        }
    }

    fn gather(&mut self, node: &Node) {
        if let Some(members) = node.members() {
            return members.iter().for_each(|member| self.gather(member));
        }
        let kinds = ["AnalysisTemplate", "RolloutTemplate", "Rollout", "Application", "RolloutGroup"];
        self.named.extend(Some(node.value()).filter(|object| kinds.contains(&text(&object["kind"]))));
    }

    fn file(&mut self, file: &str, content: &str) {
        let start = self.found.len();
        for document in yaml::parse(content) {
            match document {
                Ok(node) => self.document(file, &node, None),
                Err(error) => self.found.push(Diagnostic::in_file(file, Some(error.line), error.message)),
            }
        }
        self.found[start..].sort_by_key(|one| one.line);
    }

    /// Lints one document. `list` is the List that contains it, if any.
    fn document(&mut self, file: &str, node: &Node, list: Option<&Value>) {
        if node.is_run_together() {
            let line = node.line_of("apiVersion").min(node.line_of("kind"));
            let message = "begins another object; put a line `---` above it";
            return self.found.push(Diagnostic::in_file(file, Some(line), message.into()));
        }
        let mut value = node.value();
        if let Some(members) = node.members() {
            return members.iter().for_each(|member| self.document(file, member, Some(&value)));
        }
        // The items of a FleetList need not say that they are Fleets.
        if let Some((list, kind)) = list.and_then(|list| Some((list, text(&list["kind"]).strip_suffix("List")?)))
            && let Some(own) = value.as_object_mut().filter(|own| !kind.is_empty() && !own.contains_key("kind"))
        {
            own.insert("kind".into(), kind.into());
            own.entry("apiVersion").or_insert(list["apiVersion"].clone());
        }
        let manifest = Manifest { file, node, value: &value, default_namespace: &self.namespace, named: &self.named };
        match kinds::recognise(&CRDS, &value) {
            Recognition::Foreign => self.skipped += usize::from(!value.is_null()),
            Recognition::Mistaken(finding) => {
                self.checked += 1;
                self.found.push(manifest.place(finding));
            }
            Recognition::Ours(schema) => {
                self.checked += 1;
                let findings = manifest.check(schema, &mut self.patterns, &mut self.claims);
                self.found.extend(findings.into_iter().map(|finding| manifest.place(finding)));
                self.objects.push(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub const ROLLOUT: &str = "\
apiVersion: tidegate.dev/v1alpha1
kind: Rollout
metadata: {name: shop}
spec:
  trafficRoutingProvider: istio
  workload: {name: shop}
  serviceName: shop
  port: 8080
  rolloutPolicy:
    trafficAnalysis:
      metrics:
        - name: errors
          thresholdRange: {max: 1}
          customMetric: {query: 'sum(rate(errors{app=\"{{ target }}\"}[{{ interval }}]))'}
";

    pub fn lint(content: &str) -> Vec<String> {
        let mut linter = Linter::new("default");
        linter.learn(content);
        linter.file("f", content);
        linter.found.iter().map(|one| one.render().paint(false)).collect()
    }

    #[test]
    fn a_plugin_or_waves_that_would_quietly_stay_off_get_a_warning() {
        let fleet = "apiVersion: fleet.kurator.dev/v1alpha1\nkind: Fleet\nmetadata: {name: prod}\nspec:";
        let application = "apiVersion: apps.kurator.dev/v1alpha1\nkind: Application\nmetadata: {name: shop}\nspec:";
        let cases = [
            (fleet, "{plugin: {grafana: }}", "spec.plugin.grafana has no value"),
            (fleet, "{plugin: {metric: {thanos: }}}", "spec.plugin.metric.thanos has no value"),
            (fleet, "{plugin: {metrics: {}}}", "did you mean metric?"),
            (fleet, "{plugin: {metric: {}, inWaves: {rolloutTimeoutSeconds: 60}}}", "before Helm's timeout"),
            (application, "{syncPolicies: [{inWaves: }]}", "spec.syncPolicies[0].inWaves has no value"),
        ];
        for (head, spec, expected) in cases {
            let found = lint(&format!("{head} {spec}\n")).concat();
            assert!(found.contains(expected), "{spec}: {found}");
        }
        assert_eq!(lint(&format!("{fleet} {{plugin: {{metric: {{}}}}}}\n")), [""; 0]);
    }

    #[test]
    fn each_mistake_is_reported_once_at_its_line() {
        assert_eq!(lint(ROLLOUT), [""; 0]);
        let policy = |line: &str| format!("  rolloutPolicy:\n    {line}\n");
        let cases = [
            (
                "serviceName",
                "servicename".into(),
                7,
                "spec.servicename is not a known field; did you mean serviceName?",
            ),
            ("  port: 8080\n", "".into(), 4, "spec.port is missing; add it"),
            ("port: 8080", "port:".into(), 8, "spec.port is missing; add it"),
            ("8080", "'8080'".into(), 8, "must be a whole number, not the text \"8080\"; remove the quotes"),
            ("8080", "80800".into(), 8, "spec.port is 80800; use at most 65535"),
            ("8080", "1\n  port: 2".into(), 9, "spec.port is set twice"),
            ("istio", "Istio".into(), 5, "did you mean istio?"),
            ("{name: shop}\n  serviceName", "{name: shop, kind: Job}\n  serviceName".into(), 6, "is not supported"),
            ("serviceName: shop", "serviceName: Shop".into(), 7, "must match"),
            ("metadata: {name: shop}", "metadata: {name: Shop}".into(), 3, "metadata.name is not a legal name"),
            ("metadata: {name: shop}", "metadata: {name: a, labels: {a.b/c: yes}}".into(), 3, "put it in quotes"),
            ("/v1alpha1", "/v1".into(), 1, "use tidegate.dev/v1alpha1"),
            ("kind: Rollout", "kind: Rolout".into(), 2, "did you mean Rollout?"),
            ("kind: Rollout", "kind: Ｒｏｌｌｏｕｔ".into(), 2, "does not have; use Rollout or"),
            ("kind: Rollout", "kind: fleet".into(), 2, "did you mean Fleet?"),
            (".dev/v1alpha1\nkind: Rollout", ".io/v1\nkind: Rolout".into(), 2, "did you mean Rollout?"),
            (
                "apiVersion: tidegate.dev/v1alpha1\nkind",
                "ApiVersion: tidegate.dev/v1alpha1\nKind".into(),
                1,
                "apiVersion?",
            ),
            ("{name: shop}\nspec", "{name: a, labels: {ring: early birds}}\nspec".into(), 3, "is not a legal label"),
            (
                "  rolloutPolicy:\n",
                policy("checkFailedTimes: 2"),
                10,
                "rolloutPolicy.trafficAnalysis.checkFailedTimes?",
            ),
            ("  rolloutPolicy:\n", policy("trackSecrets: true"), 10, "did you mean spec.trackSecrets? Check its"),
            ("serviceName:", "serviceName\u{200b}:".into(), 7, "serviceName<U+200B> is not a known field; did you"),
            ("kind: ", "kind:\u{a0}".into(), 2, "invisible U+00A0"),
            (ROLLOUT, "apiVersion:tidegate.dev/v1alpha1\nkind:Rollout".into(), 1, "put a plain space after each colon"),
            ("  port", "\tport".into(), 8, "indent with spaces"),
            ("8080", "*port".into(), 8, "define the anchor"),
            ("apiVersion", "```yaml\napiVersion".into(), 1, "remove the Markdown fence"),
            ("))'}\n", "))'}\nkind: Service\napiVersion: v1\n".into(), 15, "put a line `---` above it"),
            ("sum(", "sum((".into(), 14, "query is not valid PromQL"),
            ("  rolloutPolicy:\n", policy("alerts: [{matchLabels: {}}]"), 10, "at least 1"),
            ("  rolloutPolicy:\n", policy("waves: [~]"), 10, "waves[0] must be a map of fields, not empty"),
            ("  rolloutPolicy:\n", policy("trafficRouting: {canaryStrategy: {stepWeights: [9, 5]}}"), 10, "must rise"),
        ];
        for (old, new, line, expected) in cases {
            let found = lint(&ROLLOUT.replace(old, &new));
            let is_right = |one: &String| one.starts_with(&format!("f:{line}: error: ")) && one.contains(expected);
            assert!(found.len() == 1 && is_right(&found[0]), "{found:?} is not {expected:?} at line {line}");
        }
    }

    #[test]
    fn no_form_of_list_hides_its_items() {
        let list = |head: &str, item: &str| {
            lint(&format!("{head}:\n- {{{item}metadata: {{name: a}}, spec: {{freez: true}}}}"))
        };
        let typed = list("apiVersion: fleet.kurator.dev/v1alpha1\nkind: FleetList\nitems", "");
        assert_eq!(typed, ["f:4: error: Fleet/a: spec.freez is not a known field; did you mean freeze?"]);
        assert!(
            list("kind: List\nItems", "kind: Fleet, ")[0].ends_with("Items is not a known field; did you mean items?")
        );
    }

    #[test]
    fn other_projects_kinds_of_the_same_name_are_skipped() {
        assert_eq!(lint("apiVersion: argoproj.io/v1alpha1\nkind: Rollout\nspec: {replicas: 1}\n"), [""; 0]);
        assert_eq!(lint("apiVersion: cluster.kurator.dev/v1alpha1\nkind: Cluster\n"), [""; 0]);
    }

    #[test]
    fn rollouts_on_one_workload_clash_unless_their_clusters_differ() {
        let rollout = |name: &str, labels: &str| {
            let destination = format!("spec:\n  destination: {{fleet: f, clusterSelector: {{matchLabels: {labels}}}}}");
            ROLLOUT.replacen("shop", name, 1).replace("spec:", &destination)
        };
        let pair = |name, labels| lint(&format!("{}---\n{}", rollout("a", "{ring: x}"), rollout(name, labels)));
        assert!(pair("b", "{}")[0].starts_with("f:23: error: Rollout/b: spec.workload is also released by Rollout/a"));
        assert!(pair("b", "{zone: eu}")[0].starts_with("f:23: warning:"));
        assert_eq!(pair("b", "{ring: z}"), [""; 0]);
        assert_eq!(pair("a", "{ring: x}"), [""; 0]);
    }
}
