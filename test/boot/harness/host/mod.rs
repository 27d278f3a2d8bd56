//! A host that is installed from an image, updated and rolled back.

mod in_cluster;

use std::path::PathBuf;
use std::process::Command;

use machinist_harness::{output, repository_root, scratch_dir, tool};
use serde_json::Value;
use tempfile::TempDir;

use super::machine::Machine;
use super::node::Node;
use super::pool::text;
use super::{Image, Key, Output, Site, base_path, programs, quote};

/// The root filesystem, and settings that make an emulated boot cheaper.
const INSTALLER_ARGUMENTS: &str = "root=/dev/vda rw quiet panic=-1 mitigations=off norandmaps \
    init_on_alloc=0 cryptomgr.notests lsm=capability systemd.show_status=error";

/// A running host. Each method that restarts it returns once systemd has finished starting up, well
/// or badly: see [`assert_healthy`](Self::assert_healthy).
pub(crate) struct Host {
    machine: Machine,
    boots: u32,
    node: Option<Node>,
    ports: Vec<u16>,
    disk: PathBuf,
    _dir: TempDir,
}

impl Host {
    /// Installs an image from the site's registry on a new disk, and boots it.
    pub(crate) async fn install(site: &Site, image: &Image) -> Self {
        let dir = scratch_dir();
        let disk = dir.path().join("disk.img");
        output(Command::new("cp").arg("--sparse=always").arg(base_path("disk.img")).arg(&disk));
        // The base is made faster without a journal, but a host needs one to survive a power cut.
        output(Command::new(tool("tune2fs")).args(["-J", "size=16"]).arg(&disk));
        let script = format!(
            "mount --mkdir -o loop /run/host/disk.img /run/disk
            /run/harness/thin-bootc install /run/disk {} '{INSTALLER_ARGUMENTS}'
            umount /run/disk",
            image.reference
        );
        output(
            Command::new(repository_root().join("hack/in-root"))
                .arg(base_path("root"))
                .args(["--bind".as_ref(), dir.path(), "/run/host".as_ref()])
                .args(["--bind".as_ref(), programs::folder(), "/run/harness".as_ref()])
                .args(["bash", "-ec", &script]),
        );

        let ports = site.ports();
        let machine = Machine::start(&disk, &ports).await;
        let mut host = Self { machine, boots: 1, node: None, ports, disk, _dir: dir };
        host.wait_started().await;
        let registry =
            format!("[[registry]]\nlocation = \"{}\"\ninsecure = true", site.registry.host());
        host.run(&format!("echo '{registry}' >/etc/containers/registries.conf.d/site.conf")).await;
        host
    }

    /// Switches to an image as an administrator would, and reboots into it.
    pub(crate) async fn update(&mut self, image: &Image) {
        self.run(&format!("bootc switch {}", image.reference)).await;
        self.reboot().await;
        // A deployment that ostree could not finish leaves the host on its old image.
        assert_eq!(self.booted().await, image.reference);
    }

    /// Reboots into the other deployment. So a second rollback goes forward again.
    pub(crate) async fn roll_back(&mut self) {
        let status = self.bootc_status().await;
        self.run("bootc rollback").await;
        self.reboot().await;
        assert_eq!(
            self.booted().await,
            text(&status["status"]["rollback"]["image"]["image"]["image"])
        );
    }

    pub(crate) async fn reboot(&mut self) {
        self.machine.power_off().await;
        self.power_on().await;
    }

    /// Stops the host without a shutdown, and starts it again.
    pub(crate) async fn cut_power(&mut self) {
        self.machine.cut_power(&self.disk);
        self.power_on().await;
    }

    /// How often the host has booted.
    pub(crate) fn boots(&self) -> u32 {
        self.boots
    }

    /// The reference of the image that the kernel was started in. Neither bootc nor the agent is
    /// asked.
    pub(crate) async fn booted(&mut self) -> String {
        let script = "for root in /sysroot/ostree/deploy/default/deploy/*/; do
                if [[ $root -ef / && $(<${root%/}.origin) =~ registry:([[:graph:]]*) ]]; then
                    echo ${BASH_REMATCH[1]}
                fi
            done";
        self.run(script).await
    }

    pub(crate) async fn bootc_status(&mut self) -> Value {
        serde_json::from_str(&self.run("bootc status --json --format-version=1").await).unwrap()
    }

    /// Runs a Bash script as root, with `set -e -o pipefail`. It must succeed. Gives its standard
    /// output, without trailing newlines.
    pub(crate) async fn run(&mut self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.try_run(script).await;
        assert_eq!(status, 0, "in the guest: {script}\n{stdout}\n{stderr}");
        stdout
    }

    /// [`run`](Self::run), where the script may fail.
    pub(crate) async fn try_run(&mut self, script: &str) -> Output {
        let output = self.machine.run(script).await;
        output.unwrap_or_else(|| panic!("the guest stopped during: {script}"))
    }

    /// The text of a file, without trailing newlines, or `None` if nothing is at that path.
    pub(crate) async fn read(&mut self, path: &str) -> Option<String> {
        let path = quote(path);
        let absent = self.try_run(&format!("[[ ! -e {path} && ! -L {path} ]]")).await.status == 0;
        if absent { None } else { Some(self.run(&format!("cat {path}")).await) }
    }

    /// The mode and owners of a path, such as `750 root:polkitd`.
    pub(crate) async fn stat(&mut self, path: &str) -> String {
        self.run(&format!("stat --format '%a %U:%G' {}", quote(path))).await
    }

    /// Runs a command over SSH, from outside the guest.
    pub(crate) fn ssh(&self, user: &str, key: &Key, command: &str) -> Output {
        key.run(self.machine.ssh_port, user, command)
    }

    /// Whether sshd accepts this key for this user. Any failure but a refusal fails the test.
    pub(crate) fn can_log_in(&self, user: &str, key: &Key) -> bool {
        let output = self.ssh(user, key, "true");
        let refused = output.status == 255 && output.stderr.contains("Permission denied (");
        assert!(output.status == 0 || refused, "logging in as {user}: {output:?}");
        !refused
    }

    /// Fails unless the boot is complete and no unit has failed.
    pub(crate) async fn assert_healthy(&mut self) {
        // systemd-tmpfiles-setup.service counts some of its errors as success.
        let script = "systemctl is-system-running
            [[ $(systemctl show --value -p ExecMainStatus systemd-tmpfiles-setup) == 0 ]]";
        let state = self.try_run(script).await;
        if state.status != 0 {
            let report = "systemctl --failed; systemctl list-jobs; journalctl --boot --lines 100";
            panic!("the host is unhealthy: {}\n{}", state.stdout, self.run(report).await);
        }
    }

    async fn power_on(&mut self) {
        if let Some(node) = &self.node {
            node.report_down().await;
        }
        self.machine = Machine::start(&self.disk, &self.ports).await;
        self.boots += 1;
        self.wait_started().await;
    }

    /// Also does what a kubelet would: if the host has a network, its Node becomes Ready.
    async fn wait_started(&mut self) {
        let script = "systemctl is-system-running --wait >/dev/null || true
            [[ $(</sys/class/net/eth0/operstate) != down ]]
            echo $(</proc/sys/kernel/random/boot_id)";
        if let Some(Output { status: 0, stdout: boot_id, .. }) = self.machine.run(script).await
            && let Some(node) = &self.node
        {
            node.report_ready(&boot_id).await;
        }
    }
}
