//! What the image in effect says about the host.
//!
//! ostree keeps the booted image's `/etc` in `/usr/etc`. After a live change, the applied image's
//! inventory says what has changed since.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use machinist_layer::live::{Entry, Inventory, Kind};
use serde_json::Value;

use super::disk::{Disk, Found};
use crate::host::Host;
use crate::live;

const CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
const MANIFEST: &str = "/usr/lib/machinist/manifest";

pub(super) struct Image {
    /// The configured paths under `/etc`, and what else the layer has written there.
    pub(super) paths: BTreeSet<String>,
    pub(super) units: BTreeSet<String>,
    /// What the host delivers under `/var`.
    pub(super) manifest: String,
    /// Empty for an image that was built before layers had one.
    booted: Inventory,
    applied: Option<Inventory>,
}

impl Image {
    pub(super) fn read(host: &Host, applied: Option<Inventory>) -> anyhow::Result<Self> {
        let booted = host.read(Inventory::PATH)?.and_then(|it| Inventory::parse(&it));
        let booted = booted.unwrap_or_default();
        // As with bootc's composefs backend. Every file would seem to be the host's own.
        let has_originals = booted.entries.is_empty() || host.path("/usr/etc").is_dir();
        ensure!(has_originals, "the host keeps no copy of its image's /etc in /usr/etc");
        // The copy in /etc may be the host's own.
        let hash = |image: &Inventory| image.entries.get(CONFIG).map(|entry| entry.sha256.clone());
        let fetched =
            applied.as_ref().and_then(hash).filter(|it| Some(it) != hash(&booted).as_ref());
        let path = fetched.map_or(format!("/usr{CONFIG}"), |hash| live::file_path(&hash));
        let stored = host.read(&path)?.map(|json| serde_json::from_slice(&json)).transpose();
        let stored: Option<Value> =
            stored.ok().with_context(|| format!("{path} is not a MachineConfig"))?;
        let config = &stored.unwrap_or_default()["spec"]["config"];
        let names = |section: &str, list: &str, field: &'static str| {
            let items = config[section][list].as_array().into_iter().flatten();
            items.filter_map(move |item| item[field].as_str()).map(str::to_owned)
        };
        let written = applied.as_ref().unwrap_or(&booted).entries.iter();
        let written = written.filter(|(_, it)| !it.is_implied).map(|(path, _)| path.clone());
        let listed = ["files", "directories", "links"].map(|list| names("storage", list, "path"));
        let paths = listed.into_iter().flatten().chain(written);
        Ok(Self {
            paths: paths
                .filter(|path| path.starts_with("/etc/") && !path.contains("/../"))
                .collect(),
            units: names("systemd", "units", "name").filter(|it| !it.contains('/')).collect(),
            manifest: match &applied {
                Some(applied) => applied.manifest(),
                None => String::from_utf8_lossy(&host.read(MANIFEST)?.unwrap_or_default()).into(),
            },
            booted,
            applied,
        })
    }

    /// What the image has at a path under `/etc`, if that is known.
    pub(super) fn find(&self, disk: &mut Disk, path: &str) -> Option<Found> {
        let booted = self.booted.entries.get(path);
        match self.applied.as_ref().map(|applied| applied.entries.get(path)) {
            Some(Some(entry)) if Some(entry) != booted => {
                let Entry { kind, mode, uid, gid, .. } = *entry;
                Some(Found { kind, mode, uid, gid, sha256: entry.sha256.clone() })
            }
            // The foundation's own version is back, if there is one.
            Some(None) if booted.is_some() => {
                booted.filter(|it| it.below == Kind::Nothing).map(|_| Found::default())
            }
            _ => disk.find(&format!("/usr{path}")),
        }
    }

    /// Whether the layer itself has written or removed `path`.
    pub(super) fn has_changed(&self, path: &str) -> bool {
        self.applied.as_ref().unwrap_or(&self.booted).entries.contains_key(path)
    }

    /// The names that the image may have in a folder under `/etc`.
    pub(super) fn list(&self, disk: &Disk, folder: &str) -> Vec<String> {
        let applied = self.applied.iter().flat_map(|applied| applied.entries.keys());
        let inside = applied.filter_map(|path| path.strip_prefix(folder)?.strip_prefix('/'));
        let names = inside.filter_map(|rest| rest.split('/').next()).map(str::to_owned);
        names.chain(disk.list(&format!("/usr{folder}"))).collect()
    }
}
