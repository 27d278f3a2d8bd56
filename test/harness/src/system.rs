//! Programs, ports and folders of this machine.

use std::collections::VecDeque;
use std::env;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use tempfile::TempDir;

/// The top of the checkout.
pub fn repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Finds a program in `$MACHINIST_TOOLS`, else in `.tools/bin`, else on `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let ready = env::var_os("MACHINIST_TOOLS").map(PathBuf::from);
    let dirs = ready
        .into_iter()
        .chain([repository_root().join(".tools/bin")])
        .chain(env::split_paths(&path));
    dirs.map(|dir| dir.join(name)).find(|candidate| candidate.is_file()).unwrap_or_else(|| {
        panic!("{name} is not in $MACHINIST_TOOLS, .tools/bin or PATH: run `make tools`")
    })
}

/// Runs a command that must succeed, and gives what it printed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} failed with {}:\n{stdout}{stderr}",
        output.status
    );
    stdout
}

/// A loopback port that nothing listens on, and that no other test is about to use.
pub fn free_port() -> u16 {
    // Bind the UDP port of the same number, so that other test processes see the claim.
    static CLAIMS: Mutex<VecDeque<UdpSocket>> = Mutex::new(VecDeque::new());
    const CLAIMS_KEPT: usize = 128;

    for _ in 0..1000 {
        // Below the range from which the kernel gives ports to outgoing connections.
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(12_000..30_000));
        if let (Ok(claim), Ok(_)) = (UdpSocket::bind(address), TcpListener::bind(address)) {
            let mut claims = CLAIMS.lock();
            claims.push_front(claim);
            claims.truncate(CLAIMS_KEPT);
            return address.1;
        }
    }
    panic!("no free port on loopback");
}

/// A private folder that is removed when dropped, or else when this process ends.
pub fn scratch_dir() -> TempDir {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = tempfile::Builder::new()
            .prefix("machinist-")
            .tempdir()
            .expect("temporary folder")
            .keep();
        // The pause lets the servers that write there die first.
        let janitor =
            on_exit(r#"sleep 1; chmod -R u+rwX "$1"; rm -rf "$1""#, &root.to_string_lossy());
        (root, janitor)
    });
    tempfile::Builder::new().prefix("").tempdir_in(&ROOT.0).expect("temporary folder")
}

/// Starts a shell that runs `script` once this process is gone, even by SIGKILL: the shell waits
/// for the end of a pipe that only this process holds. Kill the shell to call that off.
pub(crate) fn on_exit(script: &str, argument: &str) -> Child {
    Command::new("sh")
        .args(["-c", &format!("read -r _; {script}"), "machinist-test-janitor", argument])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Use a process group of its own, so that Ctrl-C does not kill the shell.
        .process_group(0)
        .spawn()
        .expect("cannot run sh")
}

/// A number from the environment.
pub(crate) fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(
        text.parse()
            .ok()
            .filter(|&number| number > 0)
            .unwrap_or_else(|| panic!("{name}={text} is not above 0")),
    )
}
