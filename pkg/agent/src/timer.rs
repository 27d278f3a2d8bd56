//! The agent's side of the rollback timer, which is `host/rollback` of the config layer.
//!
//! The timer claims `armed` by renaming it, and the agent disarms by removing it, so exactly one of
//! the two wins.

use std::time::Duration;

use machinist_api::node::Target;

use crate::host::Host;

pub(crate) const FOLDER: &str = "/var/lib/machinist/rollback";
/// An image has the timer if it has this file.
pub(crate) const UNIT: &str = "/usr/lib/systemd/system/machinist-rollback.service";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Timer {
    #[default]
    Off,
    Armed(Arming),
    /// It has rolled the host back, or is doing so.
    Fired(Arming),
}

/// The request that armed the timer, and the digest of its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arming {
    pub(crate) id: String,
    pub(crate) digest: String,
}

pub(crate) fn read(host: &Host) -> anyhow::Result<Timer> {
    // In the order of the timer's renames, so that the file is not missed.
    for name in ["armed", "firing", "fired"] {
        let Some(bytes) = host.read(format!("{FOLDER}/{name}"))? else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let get = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        let id = serde_json::from_str(get("request=")).unwrap_or_default();
        let arming = Arming { id, digest: get("digest=").into() };
        return Ok(if name == "armed" { Timer::Armed(arming) } else { Timer::Fired(arming) });
    }
    Ok(Timer::Off)
}

/// Has a later boot of `target` rolled back `after` its start.
pub(crate) fn arm(host: &Host, id: &str, target: &Target, after: Duration) -> anyhow::Result<()> {
    clear(host)?;
    let (id, boot, seconds) = (serde_json::json!(id), host.boot_id()?, after.as_secs());
    let mut text = format!("request={id}\nboot={boot}\nseconds={seconds}\n");
    for digest in [target.digest()].into_iter().chain(target.manifests.iter().map(String::as_str)) {
        text += &format!("digest={}\n", digest.escape_debug());
    }
    host.write(format!("{FOLDER}/armed"), text.as_bytes(), 0o600)
}

/// The timer may have fired just before.
pub(crate) fn disarm(host: &Host) -> anyhow::Result<()> {
    ["armed", "boots"].iter().try_for_each(|name| host.remove(format!("{FOLDER}/{name}")))
}

/// Also forgets that the timer has fired.
pub(crate) fn clear(host: &Host) -> anyhow::Result<()> {
    disarm(host)?;
    ["firing", "fired"].iter().try_for_each(|name| host.remove(format!("{FOLDER}/{name}")))
}
