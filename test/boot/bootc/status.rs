//! `bootc status --json`, from the list of ostree's deployments.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::sysroot::run;

/// Begins the line of an origin file that has [`Deployment::image`].
pub(super) const ORIGIN_KEY: &str = "image-status=";

pub(super) struct Deployments {
    pub(super) staged: Option<Deployment>,
    pub(super) booted: Deployment,
    pub(super) rollback: Option<Deployment>,
    is_rollback_queued: bool,
}

pub(super) struct Deployment {
    commit: String,
    serial: u32,
    pub(super) is_locked: bool,
    pub(super) image: Value,
}

impl Deployments {
    pub(super) fn read() -> Result<Self> {
        let (mut staged, mut booted, mut rollback) = (None, None, None);
        let mut is_rollback_queued = false;
        // In boot order, such as `* default COMMIT.0` and `  default COMMIT.1 (rollback)`.
        for line in run(Command::new("ostree").args(["admin", "status"]))?.lines() {
            let Some(rest) = line.get(2..).and_then(|rest| rest.strip_prefix("default ")) else {
                continue;
            };
            let (name, remark) = rest.split_once(' ').unwrap_or((rest, ""));
            let deployment = Deployment::read(name, remark == "(finalization locked)")?;
            if line.starts_with('*') {
                booted = Some(deployment);
            } else if deployment.is_locked || remark == "(staged)" {
                staged = Some(deployment);
            } else {
                is_rollback_queued = booted.is_none();
                rollback = Some(deployment);
            }
        }
        let booted = booted.context("System not booted via bootc")?;
        Ok(Self { staged, booted, rollback, is_rollback_queued })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "apiVersion": "org.containers.bootc/v1",
            "kind": "BootcHost",
            "metadata": {"name": "host"},
            "spec": {
                "bootOrder": if self.is_rollback_queued { "rollback" } else { "default" },
                "image": self.staged.as_ref().unwrap_or(&self.booted).image["image"],
            },
            "status": {
                "booted": self.booted.to_json(),
                "readOnly": false,
                "rollback": self.rollback.as_ref().map(Deployment::to_json),
                "rollbackQueued": self.is_rollback_queued,
                "staged": self.staged.as_ref().map(Deployment::to_json),
                "type": "bootcHost",
                "usrOverlay": null,
            },
        })
    }
}

impl Deployment {
    fn read(name: &str, is_locked: bool) -> Result<Self> {
        let (commit, serial) = name.split_once('.').context("a deployment without a serial")?;
        let origin = fs::read_to_string(root_of(&format!("{name}.origin")))?;
        let image = origin.lines().find_map(|line| line.strip_prefix(ORIGIN_KEY));
        let image = serde_json::from_str(image.context("another program's deployment")?)?;
        Ok(Self { commit: commit.into(), serial: serial.parse()?, is_locked, image })
    }

    pub(super) fn root(&self) -> PathBuf {
        root_of(&format!("{}.{}", self.commit, self.serial))
    }

    fn to_json(&self) -> Value {
        json!({
            "cachedUpdate": null,
            "composefs": null,
            "downloadOnly": self.is_locked,
            "image": self.image,
            "incompatible": false,
            "ostree": {"checksum": self.commit, "deploySerial": self.serial, "stateroot": "default"},
            "pinned": false,
            "softRebootCapable": false,
            "store": "ostreeContainer",
        })
    }
}

fn root_of(name: &str) -> PathBuf {
    format!("/sysroot/ostree/deploy/default/deploy/{name}").into()
}
