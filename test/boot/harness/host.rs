//! A host that is installed from an image, updated and rolled back.

use std::process::Command;

use machinist_harness::{output, repository_root, scratch_dir};
use tempfile::TempDir;

use super::machine::Machine;
use super::site::Image;
use super::{Key, Output, Site, base_path, kernel_arguments, quote};

/// The root filesystem, and settings that make an emulated boot cheaper.
const INSTALLER_ARGUMENTS: &str = "root=/dev/vda rw quiet panic=-1 mitigations=off norandmaps \
    init_on_alloc=0 cryptomgr.notests lsm=capability systemd.show_status=error";

/// A running host. Each method that restarts it returns once systemd has finished starting up, well
/// or badly: see [`assert_healthy`](Self::assert_healthy).
pub(crate) struct Host {
    machine: Machine,
    booted: Image,
    rollback: Option<Image>,
    ports: Vec<u16>,
    dir: TempDir,
}

impl Host {
    /// Installs an image from the site's registry on a new disk, and boots it.
    pub(crate) async fn install(site: &Site, image: &Image) -> Self {
        let dir = scratch_dir();
        let disk = dir.path().join("disk.img");
        output(Command::new("cp").arg("--sparse=always").arg(base_path("disk.img")).arg(&disk));
        let installer = kernel_arguments::split(INSTALLER_ARGUMENTS);
        let arguments = kernel_arguments::apply(&installer, &[], &image.kernel_arguments);
        let script = format!(
            "mount --mkdir -o loop /run/host/disk.img /run/disk; {}; umount /run/disk",
            deploy_command("/run/disk", image, &arguments)
        );
        output(
            Command::new(repository_root().join("hack/in-root"))
                .arg(base_path("root"))
                .arg("--bind")
                .arg(dir.path())
                .args(["/run/host", "bash", "-ec", &script]),
        );

        let ports = site.ports();
        let machine = Machine::start(&disk, &ports).await;
        let mut host = Self { machine, booted: image.clone(), rollback: None, ports, dir };
        host.wait_started().await;
        host
    }

    /// Has the host pull an image from the registry, stage it, and reboot into it.
    pub(crate) async fn update(&mut self, image: &Image) {
        let mut current = self.machine.kernel_arguments.clone();
        current.retain(|argument| !argument.starts_with("ostree="));
        let arguments = kernel_arguments::apply(
            &current,
            &self.booted.kernel_arguments,
            &image.kernel_arguments,
        );
        // The importer does not remount /sysroot itself.
        let script =
            format!("mount -o remount,rw /sysroot; {}", deploy_command("/", image, &arguments));
        self.run(&format!("unshare --mount bash -ec {}", quote(&script))).await;
        self.rollback = Some(std::mem::replace(&mut self.booted, image.clone()));
        self.reboot().await;
    }

    /// Reboots into the other deployment. So a second rollback goes forward again.
    pub(crate) async fn roll_back(&mut self) {
        std::mem::swap(&mut self.booted, self.rollback.as_mut().expect("an earlier update"));
        self.run("ostree admin set-default 1").await;
        self.reboot().await;
    }

    pub(crate) async fn reboot(&mut self) {
        self.machine.power_off().await;
        self.machine = Machine::start(&self.dir.path().join("disk.img"), &self.ports).await;
        self.wait_started().await;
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
        self.machine.run(script).await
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

    async fn wait_started(&mut self) {
        self.try_run("systemctl is-system-running --wait").await;
        // A deployment that ostree could not finish leaves the host on its old image.
        let arguments = &self.machine.kernel_arguments;
        let link = arguments.iter().find_map(|argument| argument.strip_prefix("ostree=")).unwrap();
        let origin = self.run(&format!("cat $(realpath /sysroot{link}).origin")).await;
        let expected = &self.booted.reference;
        assert!(origin.contains(expected), "the host should run {expected}, but runs:\n{origin}");
    }
}

fn deploy_command(sysroot: &str, image: &Image, arguments: &[String]) -> String {
    let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
    format!("/usr/libexec/deploy-image {sysroot} {} {}", image.reference, arguments.join(" "))
}
