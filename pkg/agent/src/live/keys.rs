//! The SSH keys of a live change. Unlike the rest of it, they outlast a loss of power.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use machinist_layer::live::Inventory;
use sha2::{Digest, Sha256};

use super::state::{self, State};
use crate::host::Host;

/// The image's script mounts this over the image's keys.
const MOUNTED: &str = "/run/machinist/live/keys";
/// If the same image boots again, its script takes the keys from here. It has all of them, since
/// the revocations alone would lock everybody out after a rotation.
const CARRIED: &str = "/var/lib/machinist/live-keys";

pub(super) fn are_carried(host: &Host) -> bool {
    host.path(CARRIED).exists()
}

/// Each user's keys, unless they were carried for another image than the booted one.
pub(super) fn read_carried(host: &Host) -> Option<BTreeMap<String, String>> {
    let mut keys = BTreeMap::<String, String>::new();
    let text = host.text(CARRIED).ok()?;
    let lines = text.strip_prefix(&first_line(host).ok()?)?.lines();
    for (user, key) in lines.filter_map(|line| line.split_once('\t')) {
        keys.entry(user.into()).or_default().extend([key, "\n"]);
    }
    Some(keys)
}

pub(super) fn write(host: &Host, image: &Inventory) -> anyhow::Result<()> {
    write_mounted(host, image)?;
    // A full disk must not hold up a revocation.
    if let Err(error) = write_carried(host, image) {
        tracing::warn!(error = format!("{error:#}"), "cannot store the SSH keys");
    }
    Ok(())
}

/// Returns to the booted image's keys, unless a live change is in effect or under way.
pub(crate) fn drop_carried_keys(host: &Host) -> anyhow::Result<()> {
    if !are_carried(host) {
        return Ok(());
    }
    let State { applied: None, pending: None, .. } = State::load(host) else { return Ok(()) };
    write_mounted(host, &state::inventory(host, None)?)?;
    host.remove(CARRIED)
}

/// Each file is replaced in one step, so a key that stays never stops working.
fn write_mounted(host: &Host, image: &Inventory) -> anyhow::Result<()> {
    fs::create_dir_all(host.path(MOUNTED))?;
    // sshd reads the keys as the user, and refuses a folder that others can write.
    fs::set_permissions(host.path(MOUNTED), Permissions::from_mode(0o755))?;
    for entry in fs::read_dir(host.path(MOUNTED))? {
        let entry = entry?;
        if !image.keys.contains_key(&*entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    let write = |(user, keys): (_, &String)| {
        host.write(format!("{MOUNTED}/{user}"), keys.as_bytes(), 0o644)
    };
    image.keys.iter().try_for_each(write)
}

fn write_carried(host: &Host, image: &Inventory) -> anyhow::Result<()> {
    let mut text = first_line(host)?;
    for (user, keys) in &image.keys {
        text.extend(keys.lines().map(|key| format!("{user}\t{key}\n")));
    }
    host.write(CARRIED, text.as_bytes(), 0o600)
}

/// It says which booted image the keys are for.
fn first_line(host: &Host) -> anyhow::Result<String> {
    let booted = host.read(Inventory::PATH)?.unwrap_or_default();
    Ok(hex::encode(Sha256::digest(booted)) + "\n")
}
