//! A user's terminal, in which the commands of a guide are run as they are written.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use anyhow::Context;

use crate::common::*;

/// The commands in the `sh` blocks of some Markdown.
pub fn commands(text: &str) -> Vec<String> {
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    blocks.flat_map(|block| block.replace("|\n", "|").lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// The commands under each heading of a guide that has any.
fn sections(guide: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let page = std::fs::read_to_string(repository().join(format!("docs/guides/{guide}.md")))?;
    let all = page.trim_start_matches("# ").split("\n## ").filter_map(|section| section.split_once('\n'));
    Ok(all.map(|(heading, text)| (heading.to_owned(), commands(text))).filter(|(_, lines)| !lines.is_empty()).collect())
}

/// It starts in what stands for a checkout.
pub struct Terminal {
    dir: PathBuf,
    /// The guides' namespace `web` is replaced by this, as tests share the members.
    namespace: String,
    pub variables: BTreeMap<&'static str, OsString>,
}

impl Terminal {
    /// The first of `contexts` is the current one.
    pub fn open(lab: &Lab, namespace: &str, contexts: &[Kubeconfig]) -> Result<Terminal> {
        let dir = lab.scratch_dir(&format!("{namespace}-terminal"))?;
        std::os::unix::fs::symlink(repository().join("charts"), dir.join("charts"))?;
        std::os::unix::fs::symlink(binary()?, dir.join("tidegate"))?;
        contexts.iter().try_for_each(|one| one.write(dir.join(&one.name)))?;
        let variables = BTreeMap::from([
            ("KUBECONFIG", std::env::join_paths(contexts.iter().map(|one| dir.join(&one.name)))?),
            ("PATH", std::env::join_paths([&dir, lab.programs().bin(), "/usr/bin".as_ref(), "/bin".as_ref()])?),
            ("HOME", dir.clone().into()),
            (FEWER_COLLECTIONS.0, FEWER_COLLECTIONS.1.into()),
        ]);
        Ok(Terminal { dir, namespace: namespace.into(), variables })
    }

    /// With the hub as the current context, and one for each member.
    pub fn of(stage: &Stage) -> Result<Terminal> {
        let clusters = [stage.hub()].into_iter().chain(stage.members.iter().copied());
        Terminal::open(stage.lab, &stage.namespace, &Vec::from_iter(clusters.map(|one| one.kubeconfig().clone())))
    }

    /// Its exit code, and all that it printed.
    pub async fn attempt(&self, line: &str) -> Result<(i32, String)> {
        let line = line.replace("-n web", &format!("-n {}", self.namespace));
        let mut bash = tokio::process::Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c", &line]).current_dir(&self.dir).env_clear().envs(&self.variables);
        let output = tokio::time::timeout(PATIENCE * 2, bash.kill_on_drop(true).output()).await;
        let output = output.map_err(|_| anyhow::anyhow!("`{line}` did not end"))??;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        println!("$ {line}\n{printed}");
        // Every service account's token begins so, as it is or in base64.
        ensure!(
            !["eyJ", "ZXlK", "\x1b"].iter().any(|mark| printed.contains(mark)),
            "`{line}` printed a token or an escape code"
        );
        Ok((output.status.code().unwrap_or(-1), printed))
    }

    pub async fn run(&self, line: &str) -> Result<String> {
        let (code, printed) = self.attempt(line).await?;
        ensure!(code == 0, "`{line}` failed: {printed}");
        Ok(printed)
    }

    pub async fn expect(&self, line: &str, code: i32, words: &[&str]) -> Result<()> {
        let (found, printed) = self.attempt(line).await?;
        ensure!(found == code, "`{line}` exited with {found}, not {code}: {printed}");
        expect_words(&printed, words)
    }

    pub async fn refused(&self, line: &str, words: &[&str]) -> Result<()> {
        self.expect(line, 1, words).await
    }

    /// Runs the commands under one heading of a guide, as a script that stops at a failure.
    pub async fn follow(&self, guide: &str, heading: &str, code: i32, words: &[&str]) -> Result<()> {
        let lines =
            sections(guide)?.remove(heading).with_context(|| format!("{guide} has no commands under {heading}"))?;
        self.expect(&lines.join("\n"), code, words).await
    }
}

#[test]
fn every_command_of_these_guides_is_run_by_a_scenario() -> Result<()> {
    let scenarios = [
        ("on-call", include_str!("on_call.rs")),
        ("pipelines", include_str!("pipeline.rs")),
        ("upgrading", include_str!("getting_started.rs")),
    ];
    for (guide, source) in scenarios {
        for heading in sections(guide)?.keys() {
            ensure!(source.contains(&format!("{heading:?}")), "no scenario follows {heading:?} in {guide}.md");
        }
    }
    Ok(())
}
