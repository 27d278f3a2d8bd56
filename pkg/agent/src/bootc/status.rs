//! What `bootc status --json --format-version=1` says.

use machinist_api::node::{Cause, HostImage};
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{cause, presentable};

/// The deployments of a host that has booted through bootc.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployments {
    pub(crate) booted: Deployment,
    pub(crate) staged: Option<Deployment>,
    pub(crate) rollback: Option<Deployment>,
    /// Whether the rollback deployment comes before the booted one in the boot order.
    pub(crate) is_rollback_queued: bool,
    pub(crate) usr_overlay: Option<Overlay>,
    pub(crate) is_read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Deployment {
    /// Empty if the deployment is not simply a container image.
    pub(crate) image: HostImage,
    pub(crate) is_from_registry: bool,
    pub(crate) signature: Signature,
    /// Whether it has local changes, such as packages that rpm-ostree added.
    pub(crate) is_incompatible: bool,
    /// For a staged deployment: whether a reboot would discard it.
    pub(crate) is_locked: bool,
    /// Where its files are, with the ostree backend.
    pub(crate) folder: Option<String>,
}

/// How a deployment's image was verified. The host's containers-policy.json applies in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Signature {
    #[default]
    PolicyOnly,
    /// As with `--enforce-container-sigpolicy`: the policy must not accept everything by default.
    Enforced,
    /// In a way that `bootc switch` cannot keep, such as through an ostree remote.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "persistence", rename_all = "camelCase")]
pub(crate) enum Overlay {
    Transient,
    Persistent,
}

impl Deployments {
    /// Reads bootc's reply. The error says why the host has no deployments that the agent can use.
    pub fn parse(reply: &str) -> Result<Self, Cause> {
        let Reply { status } = serde_json::from_str(reply).map_err(|error| {
            cause("BootcFailed", format!("cannot read the reply of bootc status: {error}"))
        })?;
        let booted = status.booted.filter(|entry| entry.image.is_some() || entry.incompatible);
        let booted = booted.ok_or_else(|| {
            cause("NotBootedFromImage", "the host has bootc, but has not booted a container image")
        })?;
        Ok(Self {
            booted: booted.into(),
            staged: status.staged.map(Into::into),
            rollback: status.rollback.map(Into::into),
            is_rollback_queued: status.rollback_queued,
            usr_overlay: status.usr_overlay,
            is_read_only: status.read_only,
        })
    }

    /// What a clean reboot would start.
    pub(crate) fn next_boot(&self) -> &Deployment {
        let queued = self.rollback.as_ref().filter(|_| self.is_rollback_queued);
        self.unlocked().or(queued).unwrap_or(&self.booted)
    }

    /// The staged deployment, if a clean reboot would start it.
    pub(crate) fn unlocked(&self) -> Option<&Deployment> {
        self.staged.as_ref().filter(|staged| !staged.is_locked)
    }
}

#[derive(Deserialize)]
struct Reply {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    booted: Option<Entry>,
    staged: Option<Entry>,
    rollback: Option<Entry>,
    rollback_queued: bool,
    usr_overlay: Option<Overlay>,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    image: Option<Image>,
    incompatible: bool,
    download_only: bool,
    ostree: Option<Ostree>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    image: Origin,
    image_digest: String,
    version: Option<String>,
}

#[derive(Default, Deserialize)]
struct Origin {
    image: String,
    transport: String,
    signature: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ostree {
    /// Older versions of bootc leave this out.
    stateroot: Option<String>,
    checksum: String,
    deploy_serial: u32,
}

impl From<Entry> for Deployment {
    fn from(entry: Entry) -> Self {
        let Image { image: origin, image_digest: digest, version } =
            entry.image.unwrap_or_default();
        let version = version.as_deref().map(presentable);
        Self {
            image: HostImage { reference: origin.image, digest, version },
            is_from_registry: origin.transport == "registry",
            signature: match origin.signature.as_ref().map(Value::as_str) {
                None | Some(Some("insecure")) => Signature::PolicyOnly,
                Some(Some("containerPolicy")) => Signature::Enforced,
                Some(_) => Signature::Other,
            },
            is_incompatible: entry.incompatible,
            is_locked: entry.download_only,
            folder: entry.ostree.and_then(|Ostree { stateroot, checksum, deploy_serial }| {
                Some(format!("/ostree/deploy/{}/deploy/{checksum}.{deploy_serial}", stateroot?))
            }),
        }
    }
}
