//! A stand-in host's images and reboots.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;

use super::StandInHost;
use super::files::{self, Files, Node};
use crate::registry::PulledImage;
use crate::wait::eventually;

const TIMER: &str = "libexec/machinist/rollback";

#[derive(Default)]
pub(super) struct Boots {
    count: usize,
    /// Each image's `/usr`, by its digest.
    images: BTreeMap<String, Files>,
    failing_units: Vec<(String, String)>,
    rollback_etc: Files,
}

impl Boots {
    /// An image that the test has not added has only the rollback timer.
    fn usr(&self, digest: &str) -> Files {
        let file = |text: &str| Node::File(text.into(), 0o644);
        self.images.get(digest).cloned().unwrap_or_else(|| {
            Files::from([
                (TIMER.into(), file(include_str!("../../../../pkg/layer/host/rollback"))),
                ("lib/systemd/system/machinist-rollback.service".into(), file("")),
            ])
        })
    }
}

impl StandInHost {
    /// Makes known what an image has in `/usr` and `/etc`. If the host has booted that image, it is
    /// installed afresh.
    pub fn add_image(&self, reference: &str, image: &PulledImage) {
        let digest = reference.split_once('@').expect("a reference with a digest").1;
        self.add_index(digest, &image.digest);
        self.boots.lock().images.insert(image.digest.clone(), files::usr_of(image));
        let mut booted = self.booted();
        if booted.reference == reference {
            booted.digest.clone_from(&image.digest);
            self.set_deployment("booted", Some(&booted));
            self.reinstall();
        }
    }

    /// Makes `unit` fail in each later boot of an image whose reference ends with `image`. An empty
    /// text stands for every image.
    pub fn fail_unit_on(&self, image: &str, unit: &str) {
        self.boots.lock().failing_units.push((image.into(), unit.into()));
    }

    /// Whether something has run `systemctl reboot` in this boot.
    pub fn is_reboot_requested(&self) -> bool {
        self.get("reboot-requested").is_some()
    }

    /// Waits until [`is_reboot_requested`](Self::is_reboot_requested).
    pub async fn wait_reboot_request(&self) {
        eventually("the host is asked to reboot", async || {
            self.is_reboot_requested().then_some(()).ok_or_else(|| format!("{:#?}", self.changes()))
        })
        .await;
    }

    /// How often the host has rebooted or lost power.
    pub fn reboots(&self) -> usize {
        self.boots.lock().count
    }

    /// The kernel's ID of this boot.
    pub fn boot_id(&self) -> String {
        self.read("/proc/sys/kernel/random/boot_id").unwrap().trim().into()
    }

    /// Shuts the host down cleanly, and starts [`next_boot`](Self::next_boot). End the agent first.
    pub fn reboot(&self) {
        self.restart(true);
    }

    /// Like [`reboot`](Self::reboot), but what is staged is lost.
    pub fn cut_power(&self) {
        self.restart(false);
    }

    /// Runs the booted image's rollback timer as if its time were up. `meanwhile` is a script that
    /// runs in place of each of its sleeps. Gives what the timer printed.
    pub fn run_timer(&self, meanwhile: &str) -> String {
        self.install("/stand-in/path/sleep", &format!("#!/bin/sh\n{meanwhile}\n"));
        let path = format!("{}:/usr/bin:/bin", self.path("/stand-in/path").display());
        let mut timer = Command::new("sh");
        timer.arg(self.path("/usr").join(TIMER)).arg(&self.root).current_dir(&self.root);
        let output = timer.env_clear().env("PATH", path).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }

    fn restart(&self, is_clean: bool) {
        self.set("stop", "");
        let lock = File::open(self.path("/stand-in/lock")).unwrap();
        lock.lock().unwrap();
        self.set_or_remove("stop", None);

        if is_clean {
            self.run_live_step("close");
        }
        let staged = self.staged().filter(|staged| is_clean && !staged.is_locked);
        let queued = self.get("queued").and(self.rollback());
        let mut boots = self.boots.lock();
        boots.count += 1;
        if let Some(next) = staged.as_ref().or(queued.as_ref()) {
            let (etc, usr) = (files::read(&self.path("/etc")), boots.usr(&next.digest));
            let old = files::read(&self.path("/usr/etc"));
            let merged = files::merge(&old, &etc, &files::below(&usr, "etc"));
            let kept = std::mem::replace(&mut boots.rollback_etc, etc);
            self.unpack(&usr, if staged.is_some() { &merged } else { &kept });
            self.set_deployment("rollback", Some(&self.booted()));
            self.set_deployment("booted", Some(next));
        }
        drop(boots);
        for name in ["staged", "queued", "reboot-requested"] {
            self.set_or_remove(name, None);
        }
        // A child that another thread has forked may hold the file open for a moment.
        lock.unlock().unwrap();
        self.start();
    }

    pub(super) fn reinstall(&self) {
        let usr = self.boots.lock().usr(&self.booted().digest);
        self.unpack(&usr, &files::below(&usr, "etc"));
        self.start();
    }

    fn unpack(&self, usr: &Files, etc: &Files) {
        for (folder, files, kept) in [("/usr", usr, "bin"), ("/etc", etc, "")] {
            files::clear(&self.path(folder), kept);
            files::write(&self.path(folder), files);
        }
    }

    fn start(&self) {
        files::clear(self.run.path(), "");
        self.write("/proc/sys/kernel/random/boot_id", &format!("{}\n", uuid::Uuid::new_v4()));
        self.write("/proc/cmdline", &format!("root=/dev/vda rw {}\n", self.kernel_arguments()));
        let (booted, boots) = (self.booted(), self.boots.lock());
        let failing =
            boots.failing_units.iter().filter(|(image, _)| booted.reference.ends_with(image));
        self.set_failed_units(&Vec::from_iter(failing.map(|(_, unit)| unit.as_str())));
        self.set_systemd("running", "");
        self.run_live_step("undo");
        self.run_live_step("open");
    }

    /// What the image's units for live changes run, if it has them.
    fn run_live_step(&self, action: &str) {
        let script = self.path("/usr/libexec/machinist/live");
        if script.exists() {
            crate::output(Command::new("sh").arg(script).arg(action).arg(&self.root));
        }
    }

    /// The lists that the config layer writes are JSON too.
    fn kernel_arguments(&self) -> String {
        let file = self.read("/usr/lib/bootc/kargs.d/50-machinist.toml").unwrap_or_default();
        let list = file.strip_prefix("kargs = ").unwrap_or("[]");
        serde_json::from_str::<Vec<String>>(list).unwrap().join(" ")
    }
}
