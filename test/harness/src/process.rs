//! A child process that never outlives the test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::system::{on_exit, scratch_dir};
use crate::wait::{eventually, eventually_within, timeout};

const LOG_LINES_SHOWN: usize = 60;

/// A running program. Dropping it kills it and, in a failing test, prints the end of its log.
pub struct Process {
    name: String,
    pid: u32,
    children: Mutex<Children>,
    dir: TempDir,
    quiet: bool,
}

struct Children {
    program: Child,
    janitor: Child,
}

impl Children {
    fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.program.try_wait().expect("wait for a child")?;
        // The process ID is free for reuse now, so the janitor must not act on it.
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
        Some(status)
    }
}

impl Process {
    /// Starts `command`, with its standard output and error in one log.
    pub fn spawn(command: &mut Command) -> Self {
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let dir = scratch_dir();
        let log = File::create(dir.path().join("log")).expect("create a log");
        let program = command
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("share a log"))
            .stderr(log)
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let pid = program.id();
        let janitor = on_exit(r#"kill -KILL "$1""#, &pid.to_string());
        Self { name, pid, children: Mutex::new(Children { program, janitor }), dir, quiet: false }
    }

    /// Keeps the log out of the output of failing tests.
    pub(crate) fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The process ID.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The file that receives what the process prints.
    pub fn log_path(&self) -> std::path::PathBuf {
        self.dir.path().join("log")
    }

    /// All that the process has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that holds `text`, and gives it.
    pub async fn wait_log(&self, text: &str) -> String {
        eventually(&format!("{} logs {text:?}", self.name), async || {
            self.log()
                .lines()
                .find(|line| line.contains(text))
                .map(String::from)
                .ok_or("no such line")
        })
        .await
    }

    /// How the process ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.children.lock().exit_status()
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut children = self.children.lock();
        if children.exit_status().is_none() {
            kill_process(Pid::from_child(&children.program), signal).expect("signal a child");
        }
    }

    /// Waits for the process to end.
    pub async fn wait_exit(&self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), async || {
            self.exit_status().ok_or("still running")
        })
        .await
    }

    /// Sends SIGTERM and waits for the process to end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit().await
    }

    /// Sends SIGKILL and returns once the process has ended.
    pub fn kill(&self) {
        let mut children = self.children.lock();
        let _ = children.program.kill();
        let _ = children.program.wait();
        children.exit_status();
    }

    /// Waits until `probe` passes, and fails at once if the process ends first.
    pub(crate) async fn wait_started(&self, mut probe: impl AsyncFnMut() -> Result<(), String>) {
        // Starting takes far more CPU than anything else that a test waits for.
        eventually_within(timeout() * 3, &format!("{} is ready", self.name), async || {
            if let Some(status) = self.exit_status() {
                panic!(
                    "{} ended with {status} before it was ready:\n{}",
                    self.name,
                    self.log_tail()
                );
            }
            probe().await
        })
        .await;
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.quiet {
            let state = self.exit_status().map_or("running".into(), |status| status.to_string());
            eprintln!(
                "---- end of the log of {} (pid {}, {state}) ----\n{}",
                self.name,
                self.pid,
                self.log_tail()
            );
        }
        self.kill();
    }
}
