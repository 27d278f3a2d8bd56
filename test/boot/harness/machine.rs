//! One run of QEMU, from power on to power off.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use machinist_harness::{
    Process, eventually_within, free_port, output, scratch_dir, timeout, tool,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Output, base_path, programs};

pub(super) struct Machine {
    /// The loopback port that leads to the guest's port 22.
    pub(super) ssh_port: u16,
    /// The connection to `/usr/libexec/test-shell` in the guest.
    shell: BufReader<UnixStream>,
    /// Its log is the guest's console, which a failing test prints.
    qemu: Process,
}

/// The limit for one step of an emulated machine.
pub(super) fn step_timeout() -> Duration {
    timeout() * 4
}

impl Machine {
    /// Starts the disk's default boot entry, and returns once the guest takes scripts. The guest can
    /// reach nothing but these loopback `ports`.
    pub(super) async fn start(disk: &Path, ports: &[u16]) -> Self {
        let dir = scratch_dir();
        let entry = default_boot_entry(disk);
        for part in ["linux", "initrd"] {
            let path = entry[part].trim_start_matches("/boot");
            debugfs(disk, &format!("dump /boot{path} {}", dir.path().join(part).display()));
        }
        // Add the console only here. Among the installer's arguments, it would change the meaning
        // of an image's own `console=`.
        let has_console =
            entry["options"].split(' ').any(|argument| argument.starts_with("console="));
        let console = if has_console { "" } else { "console=ttyS0 " };

        let ssh_port = free_port();
        let serial_number: Vec<_> = ports.iter().map(u16::to_string).collect();
        let listener = UnixListener::bind(dir.path().join("shell")).unwrap();
        let qemu = Process::spawn(
            qemu()
                .current_dir(&dir)
                .args(["-kernel", "linux", "-initrd", "initrd"])
                .args(["-append", &format!("{console}{}", entry["options"])])
                .arg("-drive")
                .arg(format!("file={},format=raw,if=virtio,cache=unsafe", disk.display()))
                .arg("-drive")
                .arg(format!(
                    "file={},format=raw,if=virtio,readonly=on",
                    programs::disk().display()
                ))
                .args(["-netdev", &network(ssh_port, ports)])
                .args(["-device", "virtio-net-pci,netdev=net,romfile="])
                .args(["-smbios", &format!("type=1,serial={}", serial_number.join(" "))])
                .args(["-chardev", "socket,id=shell,path=shell"])
                .args(["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell"]),
        );
        let (shell, _) = tokio::select! {
            accepted = listener.accept() => accepted.unwrap(),
            status = qemu.wait_exit() => panic!("QEMU ended with {status}"),
        };
        let mut machine = Self { ssh_port, shell: BufReader::new(shell), qemu };
        assert_eq!(machine.receive("the boot").await.expect("a guest that boots"), "ready");
        machine
    }

    /// Gives `None` if the guest shuts down before it has answered.
    pub(super) async fn run(&mut self, script: &str) -> Option<Output> {
        assert!(!script.contains('\0'), "a script cannot hold NUL");
        self.shell.write_all(format!("{script}\0").as_bytes()).await.ok()?;
        Some(Output {
            status: self.receive(script).await?.parse().expect("an exit status"),
            stdout: self.receive(script).await?,
            stderr: self.receive(script).await?,
        })
    }

    /// Whether the guest has shut down. QEMU ends at a reboot too.
    pub(super) fn is_off(&self) -> bool {
        let status = self.qemu.exit_status();
        assert!(status.is_none_or(|status| status.success()), "QEMU ended with {status:?}");
        status.is_some()
    }

    /// Shuts down cleanly, which is when ostree finishes a staged deployment.
    pub(super) async fn power_off(&mut self) {
        self.run("systemctl poweroff").await;
        let ended = async || self.is_off().then_some(()).ok_or("QEMU still runs");
        eventually_within(step_timeout(), "the guest is off", ended).await;
    }

    /// Stops at once. What the guest has not yet sent to its disk is lost.
    pub(super) fn cut_power(&self, disk: &Path) {
        self.qemu.kill();
        // A boot loader would find the entries through the journal, which debugfs does not read.
        output(Command::new(tool("e2fsck")).args(["-p", "-E", "journal_only"]).arg(disk));
    }

    async fn receive(&mut self, awaited: &str) -> Option<String> {
        let mut field = Vec::new();
        let read = tokio::time::timeout(step_timeout(), self.shell.read_until(0, &mut field)).await;
        assert!(read.is_ok(), "waited {:?} in vain for: {awaited}", step_timeout());
        (field.pop() == Some(0)).then(|| String::from_utf8_lossy(&field).into_owned())
    }
}

/// QEMU from the tools' root folder, with that folder's libraries.
fn qemu() -> Command {
    let usr = base_path("tools/root/usr");
    let libraries = usr.join("lib/x86_64-linux-gnu");
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(libraries).arg(usr.join("bin/qemu-system-x86_64"));
    for firmware in ["share/qemu", "share/seabios"] {
        command.arg("-L").arg(usr.join(firmware));
    }
    // The processor and the memory allow a huge page of 1 GiB.
    command.args(["-accel", "tcg", "-cpu", "qemu64,+pdpe1gb", "-m", "3072"]);
    command.args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"]);
    command.args(["-device", "virtio-rng-pci"]);
    command
}

fn network(ssh_port: u16, ports: &[u16]) -> String {
    // QEMU's own TCP target would carry one connection only. A command is started for each.
    let socat = tool("socat").display().to_string();
    let forward = |port| {
        format!(",guestfwd=tcp:10.0.2.100:{port}-cmd:{socat} -lf/dev/null - TCP:127.0.0.1:{port}")
    };
    let forwards: String = ports.iter().map(forward).collect();
    format!("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{ssh_port}-:22{forwards}")
}

/// There is no boot loader. This reads the entry that one would start.
fn default_boot_entry(disk: &Path) -> BTreeMap<String, String> {
    let listing = debugfs(disk, "ls -p /boot/loader/entries");
    let entries = listing.split('/').filter(|field| field.ends_with(".conf")).map(|name| {
        let text = debugfs(disk, &format!("cat /boot/loader/entries/{name}"));
        let fields = text.lines().filter_map(|line| line.split_once(' '));
        fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect::<BTreeMap<_, _>>()
    });
    entries.max_by_key(|entry| entry["version"].parse::<u32>().unwrap()).expect("a boot entry")
}

fn debugfs(disk: &Path, request: &str) -> String {
    output(Command::new(tool("debugfs")).args(["-R", request]).arg(disk))
}
