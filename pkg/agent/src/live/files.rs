//! Lays a change out under `/run`, and has the booted image's script put it in place.
//!
//! The script gets paths only as lines of data. It is the one that undoes the change without the
//! agent, so the journal has one writer.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use machinist_layer::live::{Entry, Inventory, Kind, Source, Steps};
use sha2::{Digest, Sha256};

use super::keys;
use super::state::{self, FOLDER};
use crate::host::Host;

const SCRIPT: &str = "/usr/libexec/machinist/live";
const NEXT: &str = "/run/machinist/live/next";
const TIMEOUT: Duration = Duration::from_mins(15);

/// Takes `steps`, which lead to `new`. Gives the paths at which the host's own version has stayed.
pub(super) async fn write(
    host: &Host,
    new: &Inventory,
    steps: &Steps<'_>,
) -> anyhow::Result<Vec<String>> {
    wait_for_script(host).await?;
    lay_out(host, new, steps)?;
    let root = host.path("/");
    let output = host.output(SCRIPT, &["apply", &root.to_string_lossy()], TIMEOUT).await?;
    ensure!(output.status.success(), "cannot write the files: {}", output.stderr);
    output.stderr.lines().for_each(|note| tracing::info!(note, "writing the files"));
    let kept = host.read(format!("{NEXT}/kept"))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&kept).lines().map(str::to_owned).collect())
}

/// A script that an earlier agent started may still be at work.
async fn wait_for_script(host: &Host) -> anyhow::Result<()> {
    let folder = File::open(host.path(FOLDER)).context("the host is shutting down")?;
    while let Err(TryLockError::WouldBlock) = folder.try_lock() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    // A process that is being started may hold a copy of the descriptor.
    Ok(folder.unlock()?)
}

fn lay_out(host: &Host, new: &Inventory, steps: &Steps) -> anyhow::Result<()> {
    match fs::remove_dir_all(host.path(NEXT)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(host.path(NEXT).join("entries"))?,
    }
    let mut lines = String::new();
    for (path, source) in &steps.etc {
        let hash = hex::encode(Sha256::digest(path));
        if let Source::Entry(entry) = source {
            let place = host.path(NEXT).join("entries").join(&hash);
            make_entry(host, path, entry, &place)
                .with_context(|| format!("cannot prepare {path}"))?;
        }
        let source = if *source == Source::Booted { "booted" } else { "given" };
        lines += &format!("{hash}\t{source}\t{path}\n");
    }
    let put = |name: &str, text: &str| host.write(format!("{NEXT}/{name}"), text.as_bytes(), 0o600);
    put("etc", &lines)?;
    if !steps.accounts.is_empty() {
        put("accounts", &steps.accounts)?;
    }
    if let Some(changed) = &steps.manifest {
        host.write(format!("{FOLDER}/manifest"), new.manifest().as_bytes(), 0o600)?;
        put("manifest", changed)?;
    }
    if steps.changes_sshd {
        put("sshd", "")?;
    }
    if steps.changes_keys || keys::are_carried(host) {
        keys::write(host, new)?;
        put("keys", "")?;
    }
    Ok(())
}

fn make_entry(host: &Host, path: &str, entry: &Entry, place: &Path) -> anyhow::Result<()> {
    match entry.kind {
        Kind::File => fs::write(place, contents(host, path, entry)?)?,
        Kind::Link => symlink(OsStr::from_bytes(&contents(host, path, entry)?), place)?,
        Kind::Directory => fs::create_dir(place)?,
        Kind::Nothing => return Ok(()),
    }
    // What the agent makes is root's already. A change of owner clears the setuid bit.
    let unless_root = |id| Some(id).filter(|id| *id != 0);
    lchown(place, unless_root(entry.uid), unless_root(entry.gid))?;
    if entry.kind != Kind::Link {
        fs::set_permissions(place, Permissions::from_mode(entry.mode & 0o7777))?;
    }
    Ok(())
}

/// From the fetched layer or, if only the mode or the owner is new, from the booted image.
fn contents(host: &Host, path: &str, entry: &Entry) -> anyhow::Result<Vec<u8>> {
    let booted = host.path(format!("/usr{path}"));
    let bytes = match host.read(state::file_path(&entry.sha256))? {
        Some(bytes) => bytes,
        None if booted.is_symlink() => fs::read_link(booted)?.into_os_string().into_vec(),
        None => fs::read(booted)?,
    };
    ensure!(hex::encode(Sha256::digest(&bytes)) == entry.sha256, "its contents have another hash");
    Ok(bytes)
}
