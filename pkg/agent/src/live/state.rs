//! What the agent knows of this boot's live changes. `docs/reference/stored-formats.md` fixes the
//! format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Context;
use machinist_api::node::HostImage;
use machinist_layer::live::Inventory;
use serde::{Deserialize, Serialize};

use super::units::{Jobs, Names};
use crate::host::Host;

/// The booted image's `machinist-live.service` makes it, and removes it at shutdown.
pub(super) const FOLDER: &str = "/run/machinist/live";
const STATE: &str = "/run/machinist/live/state.json";
const INVENTORIES: &str = "/run/machinist/live/inventories";
/// Contents that the booted image lacks, by their hash.
const FILES: &str = "/run/machinist/live/files";
/// With these, a host can go back without the registry.
const KNOWN_IMAGES: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct State {
    /// The diff IDs below the booted image's config layer, once they have been fetched.
    pub(super) foundation: Option<Vec<String>>,
    /// The verified images on that foundation whose inventories and files are here, latest last.
    pub(super) known: Vec<HostImage>,
    /// The image of the last change that is final. `None` for the booted image.
    pub(super) applied: Option<HostImage>,
    pub(super) pending: Option<Pending>,
    /// The units of the last change that ran before it.
    pub(super) running: Names,
    /// The paths at which the host's own version has stayed.
    pub(super) kept: BTreeSet<String>,
}

/// A change that may have begun, and may yet be undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pending {
    /// `None` for the booted image.
    pub(super) image: Option<HostImage>,
    /// What the way back does to the units.
    pub(super) back: Jobs,
    /// The SSH keys from before the change, if they were carried over from an earlier boot.
    pub(super) carried_keys: Option<BTreeMap<String, String>>,
    /// Whether all of it has been done.
    pub(super) is_in_effect: bool,
}

impl State {
    pub(super) fn load(host: &Host) -> Self {
        let json = host.read(STATE).ok().flatten();
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub(super) fn save(&self, host: &Host) -> anyhow::Result<()> {
        host.write(STATE, &serde_json::to_vec(self)?, 0o600)
    }

    pub(super) fn in_effect(&self) -> Option<&HostImage> {
        match &self.pending {
            Some(pending) if pending.is_in_effect => pending.image.as_ref(),
            _ => self.applied.as_ref(),
        }
    }

    pub(super) fn commit(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.applied = pending.image;
        }
        if self.applied.is_none() {
            self.kept.clear();
        }
    }

    /// Stores the inventory of an image whose files are here.
    pub(super) fn add(
        &mut self,
        host: &Host,
        image: &HostImage,
        inventory: &Inventory,
    ) -> anyhow::Result<()> {
        host.write(inventory_path(image), &serde_json::to_vec(inventory)?, 0o600)?;
        self.known.push(image.clone());
        self.save(host)
    }

    /// Frees the memory of all but the latest images, to make room for another.
    pub(super) fn prune(&mut self, host: &Host) -> anyhow::Result<()> {
        let mut excess = (self.known.len() + 1).saturating_sub(KNOWN_IMAGES);
        self.known.retain(|image| {
            let goes = excess > 0 && Some(image) != self.applied.as_ref();
            excess -= usize::from(goes);
            !goes
        });
        self.save(host)?;
        let mut needed = BTreeSet::new();
        for image in &self.known {
            needed.extend(inventory(host, Some(image))?.hashes().map(file_path));
            needed.insert(inventory_path(image));
        }
        for folder in [INVENTORIES, FILES] {
            for entry in fs::read_dir(host.path(folder)).into_iter().flatten() {
                let path = format!("{folder}/{}", entry?.file_name().display());
                if !needed.contains(&path) {
                    host.remove(path)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether the host will take a live change out of `/etc` before ostree merges that.
pub(super) fn is_open(host: &Host) -> bool {
    host.path(FOLDER).join("open").exists()
}

/// The inventory of a known image, or with `None` of the booted one.
pub(super) fn inventory(host: &Host, image: Option<&HostImage>) -> anyhow::Result<Inventory> {
    let path = image.map_or(Inventory::PATH.into(), inventory_path);
    let inventory = host.read(&path)?.and_then(|json| Inventory::parse(&json));
    inventory.with_context(|| format!("{path} is missing or damaged"))
}

/// Where contents are kept that an applied image has, and the booted one lacks.
pub(crate) fn file_path(sha256: &str) -> String {
    format!("{FILES}/{sha256}")
}

fn inventory_path(image: &HostImage) -> String {
    format!("{INVENTORIES}/{}", image.digest.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}
