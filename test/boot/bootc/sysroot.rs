//! Pulling and deploying an image, with ostree and its importer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::kernel_arguments;
use crate::status::ORIGIN_KEY;

pub(super) const KARGS_D: &str = "usr/lib/bootc/kargs.d";

pub(super) enum Sysroot {
    Booted,
    /// A disk that is being installed.
    Mounted(PathBuf),
}

/// An image in the ostree repository.
pub(super) struct Pulled {
    reference: String,
    commit: String,
    /// What `bootc status` says of it.
    status: Value,
    /// `None` if it has no `kargs.d`.
    pub(super) kernel_arguments: Option<Vec<String>>,
}

impl Sysroot {
    pub(super) fn pull(&self, reference: &str) -> Result<Pulled> {
        let repository = self.path().join("ostree/repo");
        let repo_flag = format!("--repo={}", repository.display());

        // The importer does not remount /sysroot itself, and the installer has no registries.conf.
        let pull = "importer container image pull --quiet \"$@\"";
        let script = match self {
            Self::Booted => format!("mount -o remount,rw /sysroot && {pull}"),
            Self::Mounted(_) => format!("{pull} --insecure-skip-tls-verification"),
        };
        let report = run(Command::new("unshare")
            .args(["--mount", "sh", "-c", &script, "pull"])
            .arg(&repository)
            .arg(format!("ostree-unverified-registry:{reference}")))?;
        let commit = report.split_whitespace().last().context("the importer named no commit")?;

        let key = "--print-metadata-key=ostree.manifest-digest";
        let digest = run(Command::new("ostree").args(["show", &repo_flag, key, commit]))?;
        let config: Value = serde_json::from_str(&run(Command::new("importer")
            .args(["container", "image", "metadata", "--config", &repo_flag])
            .arg(format!("registry:{reference}")))?)?;
        let labels = &config["config"]["Labels"];
        let status = json!({
            "architecture": config["architecture"],
            "image": {"image": reference, "transport": "registry"},
            "imageDigest": digest.trim().trim_matches('\''),
            "timestamp": labels.get("org.opencontainers.image.created").unwrap_or(&config["created"]),
            "version": labels.get("org.opencontainers.image.version").unwrap_or(&labels["version"]),
        });

        let scratch = tempfile::tempdir()?;
        let folder = scratch.path().join("kargs.d");
        run(Command::new("ostree")
            .args(["checkout", &repo_flag, "--allow-noent", "--force-copy", "--subpath", KARGS_D])
            .arg(commit)
            .arg(&folder))?;
        let kernel_arguments = kernel_arguments::read(&folder)?;
        Ok(Pulled { reference: reference.into(), commit: commit.into(), status, kernel_arguments })
    }

    /// Deploys an image with exactly these kernel arguments.
    pub(super) fn deploy(
        &self,
        image: &Pulled,
        arguments: &[String],
        flags: &[&str],
    ) -> Result<()> {
        let Pulled { reference, commit, status, .. } = image;
        let origin = tempfile::NamedTempFile::new()?;
        // Each program is slow under emulation, so the origin keeps what `status` would look up.
        let text = format!(
            "[origin]\ncontainer-image-reference=ostree-unverified-registry:{reference}\n\
             [thin-bootc]\n{ORIGIN_KEY}{status}\n"
        );
        fs::write(&origin, text)?;
        let mut deploy = Command::new("ostree");
        deploy.args(["admin", "deploy", "--stateroot=default", "--karg-none"]).args(flags);
        if let Self::Mounted(disk) = self {
            deploy.arg("--sysroot").arg(disk);
        }
        deploy.args(arguments.iter().map(|argument| format!("--karg-append={argument}")));
        run(deploy.arg("--origin-file").arg(origin.path()).arg(commit))?;
        Ok(())
    }

    fn path(&self) -> &Path {
        match self {
            Self::Booted => Path::new("/sysroot"),
            Self::Mounted(disk) => disk,
        }
    }
}

/// The kernel arguments with which the deployment at `root` boots, less ostree's own.
pub(super) fn arguments_of_boot_entry(root: &Path) -> Result<Vec<String>> {
    for entry in fs::read_dir("/sysroot/boot/loader/entries")? {
        let text = fs::read_to_string(entry?.path())?;
        let options = text.lines().find_map(|line| line.strip_prefix("options "));
        let (links, arguments): (Vec<_>, _) = kernel_arguments::split(options.unwrap_or_default())
            .into_iter()
            .partition(|argument| argument.starts_with("ostree="));
        if fs::canonicalize(links.concat().replacen("ostree=", "/sysroot", 1))? == root {
            return Ok(arguments);
        }
    }
    bail!("no boot entry leads to {}", root.display())
}

/// Runs a command that must succeed, and gives its standard output.
pub(super) fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{} failed", command.get_program().display());
    Ok(String::from_utf8(output.stdout)?)
}
