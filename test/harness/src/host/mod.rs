//! A scratch folder that stands for a node's host, with its own `bootc`, `systemctl` and
//! `systemd-run`.

mod boot;
mod files;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use parking_lot::Mutex;
use tempfile::TempDir;

use self::boot::Boots;
use crate::machinist::Machinist;
use crate::system::{on_exit, scratch_dir};
use crate::wait::eventually;

const PROGRAMS: [(&str, &str); 3] = [
    ("bootc", include_str!("bootc")),
    ("systemctl", include_str!("systemctl")),
    ("systemd-run", include_str!("systemd-run")),
];

/// A host for `machinist agent --host-root`.
///
/// Its bootc can stage any `NAME@DIGEST`, and can lock it. `systemctl reboot` only leaves a mark:
/// the test then ends the agent, calls [`reboot`](Self::reboot), and starts another agent.
pub struct StandInHost {
    root: PathBuf,
    boots: Mutex<Boots>,
    _folder: TempDir,
    /// Secrets may be written only to memory, so `/run` links to this.
    run: TempDir,
    janitor: Child,
}

/// A deployment of a [`StandInHost`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployment {
    /// The name under which it was pulled.
    pub reference: String,
    /// The digest of its manifest.
    pub digest: String,
    /// Whether it was staged with `--enforce-container-sigpolicy`.
    pub is_enforced: bool,
    /// Whether a reboot would discard it.
    pub is_locked: bool,
}

impl StandInHost {
    /// A host that has booted `reference`, which ends in a digest.
    pub fn new(reference: &str) -> Self {
        let folder = scratch_dir();
        let run = tempfile::Builder::new().prefix("machinist-").tempdir_in("/dev/shm");
        let run = run.expect("a folder in /dev/shm");
        let janitor = on_exit(r#"sleep 1; rm -rf "$1""#, &run.path().to_string_lossy());
        let root = folder.path().canonicalize().unwrap();
        let host = Self { root, boots: Mutex::default(), _folder: folder, run, janitor };
        symlink(host.run.path(), host.path("/run")).unwrap();
        for folder in ["/etc", "/var", "/ostree/bootc", "/ostree/deploy"] {
            fs::create_dir_all(host.path(folder)).unwrap();
        }
        for (name, text) in PROGRAMS {
            host.install(&format!("/usr/bin/{name}"), text);
        }
        host.write("/stand-in/common.sh", include_str!("common.sh"));
        for name in ["calls", "hangs", "refusals", "lock"] {
            host.set(name, "");
        }
        host.write("/proc/uptime", "1000.00 1000.00\n");
        let digest = reference.split_once('@').expect("a reference with a digest").1.into();
        let booted = Deployment {
            reference: reference.into(),
            digest,
            is_enforced: false,
            is_locked: false,
        };
        host.set_deployment("booted", Some(&booted));
        host.reinstall();
        host
    }

    /// The folder that stands for `/`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where the host's `path` is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// The text of one of the host's files, if it exists.
    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Replaces one of the host's files in one step, and makes its folders.
    pub fn write(&self, path: &str, text: &str) {
        let (new, path) = (self.path(&format!("{path}.test-new")), self.path(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&new, text).unwrap();
        fs::rename(new, path).unwrap();
    }

    /// Gives the host a program. Those in `/usr/bin` stay over reboots.
    pub fn install(&self, path: &str, script: &str) {
        // A file that this process has had open cannot be run while another thread's child has it.
        self.write("/stand-in/script", script);
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        crate::output(Command::new("cp").arg(self.path("/stand-in/script")).arg(self.path(path)));
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Lets the host take live changes from images that [`add_image`](Self::add_image) has made
    /// known. skopeo reaches any registry without TLS, and every unit that a rule names runs.
    pub fn install_skopeo(&self) {
        symlink(crate::tool("skopeo"), self.path("/stand-in/skopeo")).unwrap();
        self.set("policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
        self.set("registries.conf", "");
        self.install("/usr/bin/skopeo", include_str!("skopeo"));
    }

    /// The command that runs an agent on this host. Give it to [`Process::spawn`](crate::Process).
    pub fn agent(&self, binary: impl AsRef<Path>, node: &str, kubeconfig: &Path) -> Command {
        let mut command = Machinist::command(binary);
        command.args(["agent", "--node-name", node, "--kubeconfig"]).arg(kubeconfig);
        command.arg("--host-root").arg(&self.root);
        command
    }

    /// Runs the host's bootc, as its administrator would.
    pub fn bootc(&self, arguments: &[&str]) -> String {
        crate::output(
            Command::new(self.path("/usr/bin/bootc")).env_remove("container").args(arguments),
        )
    }

    /// Every call of `bootc` and `systemctl` so far, such as `bootc rollback`.
    pub fn calls(&self) -> Vec<String> {
        self.get("calls").unwrap().lines().map(Into::into).collect()
    }

    /// The [`calls`](Self::calls) that ask for a change.
    pub fn changes(&self) -> Vec<String> {
        let queries = ["bootc status", "bootc switch --help", "systemctl is-", "systemctl show"];
        let is_query = |call: &String| {
            queries.iter().chain(&["systemctl list-"]).any(|query| call.starts_with(query))
        };
        self.calls().into_iter().filter(|call| !is_query(call)).collect()
    }

    /// Waits for a call that starts with `start`.
    pub async fn wait_call(&self, start: &str) {
        eventually(&format!("the host is asked for `{start}`"), async || {
            let is_called = self.calls().iter().any(|call| call.starts_with(start));
            is_called.then_some(()).ok_or_else(|| format!("{:#?}", self.changes()))
        })
        .await;
    }

    /// From now on, the calls that start with `start` fail with `message`.
    pub fn refuse(&self, start: &str, message: &str) {
        self.set("refusals", &format!("{}{start}\t{message}\n", self.get("refusals").unwrap()));
    }

    /// From now on, the calls that start with `start` hang before they do anything.
    pub fn hang(&self, start: &str) {
        self.set("hangs", &format!("{}{start}\n", self.get("hangs").unwrap()));
    }

    /// Ends every refusal, and lets the calls that hang go on.
    pub fn mend(&self) {
        self.set("refusals", "");
        self.set("hangs", "");
    }

    /// Makes bootc one whose `switch` has no `--download-only`, like 1.16.9.
    pub fn use_old_bootc(&self) {
        self.set("old", "");
    }

    /// Makes `bootc status` print `reply`, or with `None` the truth again.
    pub fn reply(&self, reply: Option<&str>) {
        self.set_or_remove("reply", reply);
        self.write("/ostree/bootc/touched", "");
    }

    /// Makes bootc report `manifest` as the digest of the image `index`.
    pub fn add_index(&self, index: &str, manifest: &str) {
        self.set(&format!("manifest-{index}"), &format!("{manifest}\n"));
    }

    /// Sets the units that have failed, until the next boot.
    pub fn set_failed_units(&self, units: &[&str]) {
        self.set("failed", &units.iter().flat_map(|unit| [unit, "\n"]).collect::<String>());
    }

    /// Sets what `systemctl is-system-running` and `systemctl show` print, until the next boot.
    pub fn set_systemd(&self, state: &str, services: &str) {
        self.set("services", services);
        self.set("system", state);
    }

    /// Makes a unit active, until something stops it.
    pub fn start_unit(&self, unit: &str) {
        self.set(&format!("active-{unit}"), "");
    }

    /// The deployment that the host runs.
    pub fn booted(&self) -> Deployment {
        self.deployment("booted").unwrap()
    }

    /// The staged deployment.
    pub fn staged(&self) -> Option<Deployment> {
        self.deployment("staged")
    }

    /// The deployment that `bootc rollback` returns to.
    pub fn rollback(&self) -> Option<Deployment> {
        self.deployment("rollback")
    }

    /// The deployment that a clean reboot would start.
    pub fn next_boot(&self) -> Deployment {
        let staged = self.staged().filter(|staged| !staged.is_locked);
        staged.or_else(|| self.get("queued").and(self.rollback())).unwrap_or_else(|| self.booted())
    }

    /// Replaces or removes the deployment `booted`, `staged` or `rollback`, but none of its files.
    pub fn set_deployment(&self, name: &str, deployment: Option<&Deployment>) {
        let line = deployment.map(|Deployment { reference, digest, is_enforced, is_locked }| {
            let signature = if *is_enforced { "\"containerPolicy\"" } else { "null" };
            format!("{reference} {digest} {signature} {is_locked}\n")
        });
        self.set_or_remove(name, line.as_deref());
        self.write("/ostree/bootc/touched", "");
    }

    /// Whether the agent has armed the rollback timer.
    pub fn is_timer_armed(&self) -> bool {
        self.path("/var/lib/machinist/rollback/armed").exists()
    }

    fn deployment(&self, name: &str) -> Option<Deployment> {
        let line = self.get(name)?;
        let words: Vec<_> = line.split_whitespace().collect();
        Some(Deployment {
            reference: words[0].into(),
            digest: words[1].into(),
            is_enforced: words[2] != "null",
            is_locked: words[3] == "true",
        })
    }

    fn get(&self, name: &str) -> Option<String> {
        self.read(&format!("/stand-in/{name}"))
    }

    fn set(&self, name: &str, text: &str) {
        self.write(&format!("/stand-in/{name}"), text);
    }

    fn set_or_remove(&self, name: &str, text: Option<&str>) {
        match text {
            Some(text) => self.set(name, text),
            None => drop(fs::remove_file(self.path(&format!("/stand-in/{name}")))),
        }
    }
}

impl Drop for StandInHost {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}
