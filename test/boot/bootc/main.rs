//! A thin `bootc` for the guest of the boot tests, since no Debian package has the real program.
//!
//! It has the commands that machinist uses, and leaves the work to ostree and its importer. It
//! answers as bootc 1.16.9 does, and adds `switch --download-only` of the later versions.

mod kernel_arguments;
mod status;
mod sysroot;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::status::Deployments;
use self::sysroot::{Sysroot, run};

#[derive(Parser)]
#[command(name = "bootc", version = "1.16.9")]
enum Verb {
    /// Prints the deployments.
    Status {
        #[arg(long, required = true)]
        json: bool,
        #[arg(long, value_parser = ["1"])]
        format_version: Option<String>,
    },
    /// Pulls an image and stages it.
    Switch {
        #[arg(long)]
        quiet: bool,
        /// Locks the staged image, so that a reboot discards it.
        #[arg(long)]
        download_only: bool,
        /// Unlocks the staged image.
        #[arg(long, conflicts_with_all = ["download_only", "target"])]
        from_downloaded: bool,
        #[arg(required_unless_present = "from_downloaded")]
        target: Option<String>,
    },
    /// Swaps the boot order, and discards the staged image.
    Rollback,
    /// Deploys a first image on a mounted disk. Only the harness calls this.
    Install { disk: PathBuf, image: String, kernel_arguments: String },
}

fn main() -> Result<()> {
    let verb = Verb::parse();
    ensure!(Path::new("/run/harness").exists(), "this program is only for the boot tests' guest");
    match verb {
        Verb::Status { .. } => Deployments::read().map(|all| print!("{}", all.to_json())),
        Verb::Switch { target: Some(target), download_only, .. } => switch(&target, download_only),
        Verb::Switch { target: None, .. } => unlock(),
        Verb::Rollback => roll_back(),
        Verb::Install { disk, image, kernel_arguments } => install(disk, &image, &kernel_arguments),
    }
}

fn install(disk: PathBuf, reference: &str, installer_arguments: &str) -> Result<()> {
    let sysroot = Sysroot::Mounted(disk);
    let image = sysroot.pull(reference)?;
    let new = image.kernel_arguments.as_deref().unwrap_or_default();
    let arguments =
        kernel_arguments::apply(&kernel_arguments::split(installer_arguments), &[], new);
    sysroot.deploy(&image, &arguments, &["--no-prune"])
}

fn switch(reference: &str, is_locked: bool) -> Result<()> {
    let Deployments { staged, booted, .. } = Deployments::read()?;
    if staged.as_ref().unwrap_or(&booted).image["image"]["image"] == reference {
        println!("Image specification is unchanged.");
        return Ok(());
    }

    let image = Sysroot::Booted.pull(reference)?;
    let current = sysroot::arguments_of_boot_entry(&booted.root())?;
    let old = kernel_arguments::read(&booted.root().join(sysroot::KARGS_D))?.unwrap_or_default();
    // An image without the folder keeps the arguments of the old image.
    let new = image.kernel_arguments.as_ref().unwrap_or(&old);
    let arguments = kernel_arguments::apply(&current, &old, new);
    let flag = if is_locked { "--lock-finalization" } else { "--stage" };
    Sysroot::Booted.deploy(&image, &arguments, &[flag])?;
    if is_locked {
        // ostree's command also leaves a lock of an older kind, which would outlive this deployment.
        fs::remove_file("/run/ostree/staged-deployment-locked")?;
    }
    Ok(())
}

fn unlock() -> Result<()> {
    if Deployments::read()?.staged.context("No staged deployment found")?.is_locked {
        run(Command::new("ostree").args(["admin", "lock-finalization", "--unlock"]))?;
    }
    Ok(())
}

fn roll_back() -> Result<()> {
    let Deployments { staged, rollback, .. } = Deployments::read()?;
    rollback.context("No rollback available")?;
    if staged.is_some() {
        run(Command::new("ostree").args(["admin", "undeploy", "0"]))?;
    }
    run(Command::new("ostree").args(["admin", "set-default", "1"]))?;
    Ok(())
}
