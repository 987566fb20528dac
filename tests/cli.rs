//! The binary, as far as it works without a cluster.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;

const FLEET: &str = "apiVersion: fleet.kurator.dev/v1alpha1\nkind: Fleet\nmetadata: {name: prod}\nspec:\n";

fn tidegate(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    // Whoever runs the tests may have a kubeconfig, or be in a pod.
    command.args(arguments).env_clear().env("KUBECONFIG", Path::new(env!("CARGO_TARGET_TMPDIR")).join("absent"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, standard output and standard error.
fn run(command: &mut Command, input: &str) -> (i32, String, String) {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[test]
fn lint_fails_on_errors_and_not_on_warnings() {
    let (code, out, _) = run(&mut tidegate(&["lint", "-"]), &format!("\u{feff}---\r\n---\r\n{FLEET}  freez: true\r\n"));
    let expected = "<stdin>:7: error: Fleet/prod: spec.freez is not a known field; did you mean freeze?\n";
    assert_eq!((code, &*out), (1, expected));

    let (code, out, _) =
        run(&mut tidegate(&["lint", "-", "-o", "json"]), &format!("{FLEET}  plugin: {{backup: {{}}}}\n"));
    let finding = &out.parse::<Value>().unwrap()["findings"][0];
    assert_eq!((code, finding["severity"].as_str(), finding["line"].as_u64()), (0, Some("warning"), Some(5)));
}

#[test]
fn lint_fails_on_an_empty_pipe() {
    let (code, out, _) = run(&mut tidegate(&["lint", "-"]), "# Source: nothing\n---\n");
    assert!(code == 1 && out.starts_with("<stdin>: error: holds no objects"), "{out}");
}

#[test]
fn lint_reads_directories_and_lists_and_goes_on_after_a_missing_file() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manifests");
    fs::create_dir_all(directory.join("nested")).unwrap();
    let list = format!("kind: List\nitems:\n- {}  freeze: true\n- kind: Service\n", FLEET.replace('\n', "\n  "));
    fs::write(directory.join("nested/list.yml"), list).unwrap();
    fs::write(directory.join("notes.txt"), "{").unwrap();
    let (code, out, err) = run(tidegate(&["lint", "absent.yaml", "."]).current_dir(directory), "");
    assert!(out.starts_with("absent.yaml: error: can't be read"), "{out}");
    assert_eq!((code, &*err), (1, "1 object checked, 1 of other kinds skipped: 1 error, 0 warnings\n"));
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let (code, _, err) = run(tidegate(&["lint", "-"]).stdout(writer), &format!("{FLEET}  plugin: {{backup: {{}}}}\n"));
    assert_eq!((code, &*err), (0, "1 object checked: 0 errors, 1 warning\n"));
}

#[test]
fn mistakes_exit_with_1_and_name_the_cure() {
    let long = "x".repeat(1001);
    let cases: [(&[&str], &str); 15] = [
        (&["wait"], "<NAME>"),
        (&["wait", "shop", "--timeout", "soon"], "as in 90s"),
        (&["wait", "shop", "--image", "shop:"], "as in shop:v2"),
        (&["abort", "shop", "--reason", &long], "shorten it to 1000"),
        (&["abandon", "shop"], "--cluster"),
        (&["join", "eu-1"], "--fleet"),
        (&["join", "eu-1", "--fleet", "prod", "--label", "pilot"], "write KEY=VALUE"),
        (&["join", "gke_shop_eu", "--fleet", "prod"], "pass --name"),
        (&["join", "eu-1", "--fleet", "prod"], "has no context eu-1"),
        (&["init", "pod/shop"], "write deployment/NAME"),
        (&["doctor", "shop", "-f", "shop.yaml"], "cannot be used with"),
        (&["completions", "dos"], "bash"),
        (&["list", "-n", "a/b"], "lower-case letters"),
        (&["list"], "set KUBECONFIG or pass --kubeconfig"),
        (&["list", "--kubeconfig", "absent"], "cannot read the kubeconfig absent"),
    ];
    for (arguments, cure) in cases {
        let (code, out, err) = run(&mut tidegate(arguments), "");
        assert!(code == 1 && out.is_empty() && err.contains(cure), "{arguments:?} gave {code}: {err}");
    }
    assert_eq!(run(&mut tidegate(&["--help"]), "").0, 0);
}

#[test]
fn every_command_that_needs_the_hub_fails_in_one_line_without_it() {
    let kubeconfig = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unanswered");
    let contexts = "contexts: [{name: x, context: {cluster: c, user: u}}]\ncurrent-context: x";
    let rest =
        "clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]\nusers: [{name: u, user: {token: hunter2}}]";
    fs::write(&kubeconfig, format!("{contexts}\n{rest}")).unwrap();
    let named =
        ["status", "history", "wait", "promote", "abort", "pause", "resume", "retry", "undo", "freeze", "unfreeze"];
    let others =
        ["list", "doctor", "init shop", "join x --fleet a", "abandon a --cluster b", "import flagger --from-cluster"];
    let leaky = "join x --fleet a --prometheus http://me:hunter2@127.0.0.1:1";
    for line in named.map(|command| format!("{command} shop")).iter().map(String::as_str).chain(others).chain([leaky]) {
        let mut command = tidegate(&Vec::from_iter(line.split(' ')));
        let (code, out, err) = run(command.env("KUBECONFIG", &kubeconfig).env("RUST_BACKTRACE", "1"), "");
        let is_plain = err.starts_with("error: ") && err.lines().count() == 1 && !err.contains('\x1b');
        assert!(code == 1 && out.is_empty() && is_plain && !err.contains("hunter2"), "{line} gave {code}: {err}");
        assert!(err.contains(if line == leaky { "no user or password" } else { "no answer from" }), "{line}: {err}");
    }
}

#[test]
fn nothing_panics_when_both_outputs_are_closed_and_a_full_disk_is_an_error() {
    let cases =
        [("--help", 0), ("completions zsh", 0), ("lint -o json examples/compare.yaml", 0), ("wait", 1), ("list", 1)];
    for (line, expected) in cases {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = tidegate(&Vec::from_iter(line.split(' ')));
        assert_eq!(run(command.stderr(writer.try_clone().unwrap()).stdout(writer), "").0, expected, "{line}");
    }
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let (code, _, err) = run(tidegate(&["completions", "bash"]).stdout(full), "");
    assert!(code == 1 && err.starts_with("error: cannot write to standard output"), "{err}");
}

/// util-linux's `script` gives the command a terminal.
#[test]
fn a_terminal_gets_colour_unless_it_asks_for_none() {
    let is_coloured = |line: &str, variable: (&str, &str)| {
        let mut script = Command::new("script");
        script.args(["-qc", &format!("\"$TIDEGATE\" {line}"), "/dev/null"]).stdin(Stdio::null()).env_clear();
        script.envs([("TIDEGATE", env!("CARGO_BIN_EXE_tidegate")), ("TERM", "xterm"), variable]);
        let shown = script.output().expect("`script`, of util-linux, must be installed").stdout;
        assert!(shown.len() > 20, "{line} printed nothing");
        shown.contains(&0x1b)
    };
    for line in ["lint absent.yaml", "--help", "wait"] {
        let variables = [("NO_COLOR", ""), ("NO_COLOR", "1"), ("TERM", "dumb")];
        assert_eq!(variables.map(|variable| is_coloured(line, variable)), [true, false, false], "{line}");
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let complete = |words: &str| {
        let ask = r#"source <("$0" completions bash); COMP_WORDS=(tidegate "$@"); COMP_CWORD=$#
            _tidegate tidegate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", ask, env!("CARGO_BIN_EXE_tidegate")]).args(words.split(' ')).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(["doc", "join --fl", "init --router k"].map(complete), ["doctor\n", "--fleet\n", "kuma\n"]);
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        let (code, out, _) = run(&mut tidegate(&["completions", shell]), "");
        assert!(code == 0 && out.contains("tls-server-name"), "{shell}");
    }
}

#[test]
fn simulate_repeats_itself_for_a_seed_and_names_a_mistake_in_the_policy() {
    let scenarios = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scenarios.json");
    let cluster = serde_json::json!({"name": "c", "rps": 100, "errorPercent": 0.1, "medianMs": 40, "p99Ms": 160});
    let outage = serde_json::json!({"name": "outage", "expect": "rollback", "clusters": [cluster], "release": {"extraErrorPercent": 50}});
    fs::write(&scenarios, format!("\u{feff}{{\"scenarios\": [{outage}]}}")).unwrap();
    let policy = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/compare.yaml")).unwrap();
    let simulate = |more: &[&str], policy: &str| {
        run(tidegate(&["simulate", "-f", "-", "--runs", "5", "--scenarios"]).arg(&scenarios).args(more), policy)
    };
    let (code, out, _) = simulate(&["-o", "json"], &policy);
    let expected = serde_json::json!({"scenarios": [{
        "name": "outage", "expect": "rollback", "wrongPercent": 0.0, "medianHurt": 225.0, "medianSeconds": 45.0,
        "baseline": {"wrongPercent": 0.0, "medianHurt": 1800.0, "medianSeconds": 360.0},
    }]});
    assert_eq!((code, out.parse::<Value>().unwrap()), (0, expected));
    let table = simulate(&["--seed", "7"], &policy);
    assert!(table.1.contains("8.0 times") && table.2.contains("[1/1] outage"), "{table:?}");
    assert_eq!(table, simulate(&["--seed", "7"], &policy));

    let (code, _, err) = simulate(&[], &policy.replace("compare: {}", "comparre: {}"));
    assert!(code == 1 && err.contains("did you mean compare?"), "{err}");
}

#[test]
fn import_prints_what_lint_accepts_and_says_the_rest_on_standard_error() {
    let canary = "\u{feff}kind: List\r\nitems:\r\n- {apiVersion: v1, kind: Service}\r\n\
        - apiVersion: flagger.app/v1beta1\r\n  kind: Canary\r\n  metadata: {name: shop}\r\n  spec:\r\n    \
        targetRef: {kind: Deployment, name: shop}\r\n    service: {port: 80}\r\n    analysis: {stepWeight: 5, novel: 1}\r\n";
    let import = |more: &[&str], input| run(tidegate(&["import", "flagger", "-"]).args(more), input);
    let (code, out, err) = import(&["--fleet", "prod", "--provider", "kuma", "-n", "web"], canary);
    assert!(code == 0 && err.starts_with("<stdin>:10: warning: Canary/web/shop: spec.analysis.novel is not"), "{err}");
    assert!(err.ends_with("1 Rollout and 0 AnalysisTemplates printed, 1 of other kinds skipped: 1 warning\n"), "{err}");
    assert!(out.contains("fleet: prod") && out.contains("trafficRoutingProvider: kuma"), "{out}");
    assert_eq!(run(&mut tidegate(&["lint", "-"]), &out).0, 0);

    let (code, out, _) = import(&["absent.yaml", "-o", "json"], canary);
    assert_eq!((code, out.parse::<Value>().unwrap()["items"][0]["kind"].as_str()), (1, Some("Rollout")));
    for (more, input, cure) in [(&["--provider", "gloo"][..], canary, "no router"), (&[], FLEET, "found no Canary")] {
        let (code, out, err) = import(more, input);
        assert!(code == 1 && out.is_empty() && err.contains(cure), "{err}");
    }
}
