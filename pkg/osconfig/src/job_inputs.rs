//! The configured files and units that a build Job can read.

use std::collections::BTreeMap;

use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_ignition::{InvalidGlob, Selection};
use serde_json::json;

use crate::build_names::sha256;

/// What dnf, rpm-ostree, their scriptlets and `update-ca-trust` read.
const READ_BY_PACKAGE_INSTALLS: [&str; 22] = [
    "/etc/crypto-policies",
    "/etc/depmod.d",
    "/etc/dnf",
    "/etc/dracut.conf",
    "/etc/dracut.conf.d",
    "/etc/kernel",
    "/etc/login.defs",
    "/etc/modprobe.d",
    "/etc/modules-load.d",
    "/etc/pki",
    "/etc/rhsm",
    "/etc/rpm",
    "/etc/rpm-ostreed.conf",
    "/etc/selinux",
    "/etc/ssl",
    "/etc/yum",
    "/etc/yum.conf",
    "/etc/yum.repos.d",
    "/usr/lib/dracut",
    "/usr/lib/modprobe.d",
    "/usr/lib/rpm",
    "/usr/share/pki",
];

/// Stands for the entries of configs that are fetched only at build time.
const INCLUDED_CONFIGS: &str = "ignition.config";

/// The part of a render that a Job's steps see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFiles {
    /// The paths that the steps see.
    pub selection: Selection,
    /// A hash of how each of them is configured.
    entries: BTreeMap<String, String>,
}

impl JobFiles {
    pub(crate) fn new(
        render: &MachineConfigSpec,
        has_containerfile: bool,
        job_inputs: Option<&[String]>,
    ) -> Result<Self, InvalidGlob> {
        let globs = job_inputs.into_iter().flatten().map(String::as_str);
        let selection = match (has_containerfile, job_inputs) {
            (true, None) => Selection::ALL,
            (true, Some(_)) => Selection::new(globs)?,
            (false, _) => Selection::new(globs.chain(READ_BY_PACKAGE_INSTALLS))?,
        };
        // A config that does not parse fails its build, before any Job.
        let parsed = render.config.as_ref().and_then(|it| machinist_ignition::parse(it.get()).ok());
        let config = parsed.map(|parsed| parsed.config).unwrap_or_default();
        let mut entries = selection.apply(&config).entries();
        if config.ignition.config != Default::default() {
            // The globs decide which of the included entries the steps see.
            entries.insert(INCLUDED_CONFIGS.into(), json!([config.ignition.config, job_inputs]));
        }
        let entries = entries.into_iter().map(|(path, entry)| (path, sha256(entry.to_string())));
        Ok(Self { selection, entries: entries.collect() })
    }

    /// Equal for two renders whose Jobs are given the same entries.
    pub fn hash(&self) -> String {
        sha256(json!(self.entries).to_string())
    }

    /// The paths that are added, removed or configured differently since `earlier`, in order.
    pub(crate) fn changed_since(&self, earlier: &Self) -> Vec<String> {
        let all = self.entries.keys().chain(earlier.entries.keys());
        let changed = all.filter(|path| self.entries.get(*path) != earlier.entries.get(*path));
        Vec::from_iter(std::collections::BTreeSet::from_iter(changed.cloned()))
    }
}
