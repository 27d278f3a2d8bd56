//! The host's programs, which are run without a shell.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::io::{self, AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::failure::presentable;
use crate::host::Host;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// No other variable is passed on. bootc refuses to work if `container` is set, as CRI-O sets it.
const INHERITED: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
const MAX_OUTPUT_BYTES: u64 = 8 << 20;

/// How a program ended, and what it printed.
pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Host {
    /// Where this process finds the host's program of that name or path.
    pub(crate) fn program(&self, name: &str) -> Option<PathBuf> {
        let mut paths = PATH.split(':').map(|folder| self.path(Path::new(folder).join(name)));
        paths.find(|path| path.is_file())
    }

    /// A command with the host's environment. Its process is killed when it is dropped.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("/")).env_clear().kill_on_drop(true);
        command.env("PATH", PATH).env("HOME", self.path("/root")).env("LC_ALL", "C");
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    /// Runs a program that must succeed, and gives its standard output.
    pub(crate) async fn run(
        &self,
        name: &str,
        arguments: &[&str],
        timeout: Duration,
    ) -> anyhow::Result<String> {
        let Output { status, stdout, stderr } = self.output(name, arguments, timeout).await?;
        let verb = arguments.first().unwrap_or(&"");
        match stderr.trim() {
            _ if status.success() => Ok(stdout),
            "" => Err(anyhow!("{name} {verb} failed with {status}")),
            stderr => Err(anyhow!("{name} {verb} failed: {}", presentable(stderr))),
        }
    }

    /// Runs a program. It is killed after `timeout`, or if this future is dropped.
    pub(crate) async fn output(
        &self,
        name: &str,
        arguments: &[&str],
        timeout: Duration,
    ) -> anyhow::Result<Output> {
        let program = self.program(name).with_context(|| format!("the host has no {name}"))?;
        let mut command = self.command(&program);
        command.args(arguments);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let run = async {
            let mut child = command.spawn()?;
            let (stdout, stderr) = (read(child.stdout.take()), read(child.stderr.take()));
            let (status, stdout, stderr) = tokio::try_join!(child.wait(), stdout, stderr)?;
            io::Result::Ok(Output { status, stdout, stderr })
        };
        let verb = arguments.first().unwrap_or(&"");
        let outcome = tokio::time::timeout(timeout, run).await;
        let outcome = outcome.map_err(|_| anyhow!("{name} {verb} did not end in {timeout:?}"))?;
        outcome.with_context(|| format!("cannot run {name}"))
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(io::Error::other("it printed over 8 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_comes_from_the_root_alone_and_is_bounded() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path()).unwrap();
        let run = async |script: &str, timeout| {
            let outcome = host.run("sh", &["-c", script, "sh", "a; $b"], timeout).await;
            outcome.map_err(|error| format!("{error:#}"))
        };
        let long = Duration::from_mins(2);
        assert_eq!(run("true", long).await.unwrap_err(), "the host has no sh");

        std::fs::create_dir(root.path().join("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/sh", root.path().join("bin/sh")).unwrap();
        assert_eq!(run("echo \"$1$CARGO\"", long).await.unwrap(), "a; $b\n");
        assert_eq!(run("echo no >&2; exit 3", long).await.unwrap_err(), "sh -c failed: no");
        assert!(run("exec yes", long).await.unwrap_err().ends_with("over 8 MiB"));
        let short = Duration::from_millis(50);
        assert_eq!(run("exec sleep 600", short).await.unwrap_err(), "sh -c did not end in 50ms");
    }
}
