//! The lab's temporary directory and child processes, which end with this process however it ends.
//!
//! Destructors don't run after `kill -9`, Ctrl-C, or for a lab in a `static`. So all children join one process group,
//! and a janitor shell outside that group waits on a pipe from us. When the pipe closes, it kills the group and removes
//! the directory.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;

use crate::{eventually, net, pki};

/// Generous, since a busy machine slows start-up fiftyfold, and a program that dies is noticed at once anyway.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const QUOTED_LINES: usize = 25;

/// An environment variable for programs that are written in Go. The lab is short of processor time, not memory.
pub const FEWER_COLLECTIONS: (&str, &str) = ("GOGC", "400");

/// `rm` gets a second try because a process may still create a file in the moment it is being killed.
const JANITOR: &str = r#"
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
[ -n "$TIDEGATE_LAB_KEEP" ] || rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
"#;

pub struct Sandbox {
    dir: PathBuf,
    /// Leads the process group, so that its id stays ours while other children come and go.
    leader: Mutex<Child>,
    janitor: Mutex<Child>,
    serial: AtomicUsize,
}

impl Sandbox {
    pub fn create() -> Result<Self> {
        let dir = std::path::absolute(std::env::temp_dir())?.join(format!("tidegate-{}", &pki::random_token()[..8]));
        DirBuilder::new().mode(0o700).create(&dir).with_context(|| format!("creating {}", dir.display()))?;
        let shell = |script: &str| {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "tidegate-lab"]).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        let leader = shell("read -r _").spawn()?;
        let janitor = shell(JANITOR).arg(leader.id().to_string()).arg(&dir).spawn()?;
        Ok(Self { dir, leader: leader.into(), janitor: janitor.into(), serial: AtomicUsize::new(1) })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Makes a directory called `name`, with a number added if that is taken.
    pub fn subdirectory(&self, name: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        if fs::create_dir(&path).is_ok() {
            return Ok(path);
        }
        let path = self.dir.join(format!("{name}-{}", self.serial.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).with_context(|| format!("creating {}", path.display()))?;
        Ok(path)
    }

    /// Makes `command`'s process end with the lab.
    pub fn adopt(&self, command: &mut Command) {
        command.process_group(self.leader.lock().id().cast_signed()).stdin(Stdio::null());
    }

    pub fn spawn(&self, mut command: Command, log: PathBuf) -> Result<Process> {
        let file = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        self.adopt(&mut command);
        command.stdout(file.try_clone()?).stderr(file);
        let program = Path::new(command.get_program()).to_owned();
        let child = command.spawn().with_context(|| format!("starting {}", program.display()))?;
        Ok(Process { program, child: child.into(), log })
    }

    /// Returns once the children are killed and the directory is gone.
    pub fn close(&self) {
        // `wait` closes the child's standard input first, which is the signal for both.
        let _ = self.janitor.lock().wait();
        let _ = self.leader.lock().wait();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
    }
}

/// A command for one of the lab's servers, which must not pick up proxies or settings from our environment.
pub fn server_command(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs([FEWER_COLLECTIONS]).current_dir(dir);
    command
}

/// Runs `command` to its end and returns what it printed. A failure quotes all of its output.
pub async fn output(command: Command, timeout: Duration) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = tokio::time::timeout(timeout, tokio::process::Command::from(command).kill_on_drop(true).output())
        .await
        .map_err(|_| anyhow!("`{line}` took more than {timeout:?}"))?
        .with_context(|| format!("starting `{line}`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "`{line}`: {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout.into_owned())
}

/// A child process, killed when dropped and when the lab ends.
#[must_use]
pub struct Process {
    program: PathBuf,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// `kill -9`. Returns once the process is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends a signal by name, such as `TERM`, `STOP` or `CONT`.
    pub async fn signal(&self, name: &str) -> Result<()> {
        ensure!(self.exit_status().is_none(), "{} has already exited", self.program.display());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]);
        output(command, Duration::from_secs(10)).await.map(drop)
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// Everything it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Polls `ready` until it succeeds. If the process exits first or takes too long, the error quotes its log.
    pub async fn wait_until<F: Future<Output = Result<()>>>(&self, ready: impl Fn() -> F) -> Result<()> {
        let outcome = eventually("start-up", START_TIMEOUT, || async {
            match self.exit_status() {
                Some(status) => Ok(Err(anyhow!("it ended with {status}"))),
                None => ready().await.map(Ok),
            }
        });
        outcome.await.flatten().map_err(|error| {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
            anyhow!("{} did not start: {error}\nThe end of {}:\n{tail}", self.program.display(), self.log.display())
        })
    }

    /// Likewise, until `url` answers 200.
    pub async fn wait_until_ok(&self, url: &str) -> Result<()> {
        let client = net::client(None)?;
        self.wait_until(|| async {
            let (status, body) = net::call(client.get(url)).await?;
            ensure!(status == 200, "{url} answers {status}: {body}");
            Ok(())
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
