//! bootc's stable command line.
//!
//! A command that changes the host runs as a transient unit. It is then not charged to the pod or
//! killed with it, it has the host's proxy settings and SELinux domain, and only one runs at a time.

#[cfg(test)]
mod recorded;
mod status;

use std::time::Duration;

use machinist_api::node::Cause;

pub use self::status::Deployments;
pub(crate) use self::status::{Deployment, Overlay, Signature};
use crate::failure::{Failure, cause};
use crate::host::Host;
use crate::systemd;

/// The reason of a failure that may pass, unlike the others for which a host has no deployments.
pub(crate) const FAILED: &str = "BootcFailed";

const UNIT: &str = "machinist-bootc.service";
/// Where the unit's errors go. SELinux does not let systemd take a pipe from a container.
const LOG: &str = "/run/machinist/bootc.log";
/// These run `bootc upgrade --apply`, which unlocks whatever is staged and reboots.
const AUTOMATIC_UPDATES: [&str; 2] =
    ["bootc-fetch-apply-updates.timer", "bootc-fetch-apply-updates.service"];
/// bootc writes this even for a locked staging, and kured would reboot the node for it.
const REBOOT_REQUIRED: &str = "/run/reboot-required";
const QUERY_TIMEOUT: Duration = Duration::from_mins(2);
const LOCAL_TIMEOUT: Duration = Duration::from_mins(10);
/// The agent gives up first, so that it can say why. The unit's own limit outlives the agent.
const UNIT_GRACE_SECONDS: u64 = 30;

/// This waits while another bootc holds the lock, as `switch` does throughout its pull.
pub(crate) async fn status(host: &Host) -> Result<Deployments, Cause> {
    if host.program("bootc").is_none() {
        return Err(cause("BootcMissing", "the host has no bootc, so the agent does nothing"));
    }
    let reply = host.run("bootc", &["status", "--json", "--format-version=1"], QUERY_TIMEOUT).await;
    Deployments::parse(&reply.map_err(|error| cause(FAILED, format!("{error:#}")))?)
}

/// Whether `switch` can stage an image that a reboot would not start.
pub(crate) async fn can_lock(host: &Host) -> Result<bool, Cause> {
    let help = host.run("bootc", &["switch", "--help"], QUERY_TIMEOUT).await;
    Ok(help.map_err(|error| cause(FAILED, format!("{error:#}")))?.contains("--download-only"))
}

/// Pulls and stages an image. If this is dropped, bootc goes on until [`stop`].
pub(crate) async fn switch(
    host: &Host,
    booted: &Deployment,
    reference: &str,
    is_locked: bool,
    timeout: Duration,
) -> Result<(), Failure> {
    let mut arguments = vec!["switch", "--quiet"];
    arguments.extend(is_locked.then_some("--download-only"));
    // Without the flag, the new deployment and all later ones would stop enforcing.
    let is_enforced = booted.signature == Signature::Enforced;
    arguments.extend(is_enforced.then_some("--enforce-container-sigpolicy"));
    arguments.push(reference);
    change(host, "StagingFailed", &arguments, timeout).await
}

pub(crate) async fn unlock(host: &Host) -> Result<(), Failure> {
    change(host, "StagingFailed", &["switch", "--from-downloaded"], LOCAL_TIMEOUT).await
}

/// Swaps the booted and the rollback deployment in the boot order, and discards the staged one.
pub(crate) async fn swap_boot_order(host: &Host) -> Result<(), Failure> {
    change(host, "RollbackFailed", &["rollback"], LOCAL_TIMEOUT).await
}

/// Whether a command is still running, which an earlier agent may have started.
pub(crate) async fn is_busy(host: &Host) -> bool {
    host.program("bootc").is_some() && systemd::is_running(host, UNIT).await.unwrap_or(false)
}

/// Ends the command that is running. The layers that it has pulled stay.
pub(crate) async fn stop(host: &Host) {
    if let Err(error) = systemd::stop(host, UNIT).await {
        tracing::warn!(error = format!("{error:#}"), "cannot stop bootc");
    }
}

async fn change(
    host: &Host,
    reason: &str,
    arguments: &[&str],
    timeout: Duration,
) -> Result<(), Failure> {
    tracing::info!(arguments = arguments.join(" "), "running bootc");
    let outcome = run_unit(host, arguments, timeout).await;
    if host.read(REBOOT_REQUIRED).is_ok_and(|it| it.is_some_and(|it| it.starts_with(b"bootc:"))) {
        let _ = host.remove(REBOOT_REQUIRED);
    }
    let Err(error) = outcome else { return Ok(()) };
    stop(host).await;
    let log = host.read(LOG).ok().flatten().unwrap_or_default();
    Err(explain(reason, arguments, &String::from_utf8_lossy(&log), &format!("{error:#}")))
}

async fn run_unit(host: &Host, arguments: &[&str], timeout: Duration) -> anyhow::Result<()> {
    host.write(LOG, b"", 0o600)?;
    for unit in AUTOMATIC_UPDATES {
        systemd::stop(host, unit).await?;
    }
    let bootc = host.program("bootc").unwrap_or_default().display().to_string();
    let unit = format!("--unit={UNIT}");
    let limit = format!("--property=TimeoutStartSec={}", timeout.as_secs() + UNIT_GRACE_SECONDS);
    let log = format!("--property=StandardError=file:{}", host.path(LOG).display());
    // systemd-run waits for a oneshot service by itself. `--wait` would need D-Bus.
    let options = ["--quiet", "--collect", &unit, "--service-type=oneshot", &limit, &log];
    let arguments = [&options[..], &["--", &bootc], arguments].concat();
    let run = host.run("systemd-run", &arguments, Duration::MAX);
    let late = || anyhow::anyhow!("it did not end in {timeout:?}");
    tokio::time::timeout(timeout, run).await.map_err(|_| late())?.map(drop)
}

/// Prefers bootc's last words to systemd's, which say only that the unit failed.
fn explain(reason: &str, arguments: &[&str], log: &str, otherwise: &str) -> Failure {
    let words = log.find("error: ").map_or(otherwise, |start| &log[start + "error: ".len()..]);
    let signs = ["No space left on device", "min-free-space", "Insufficient free space"];
    let is_full = signs.iter().any(|sign| words.contains(sign));
    let verb = arguments.first().unwrap_or(&"");
    let signs = ["unauthorized", "authentication required", "access to the resource is denied"];
    let hint = match signs.iter().any(|sign| words.contains(sign)) {
        true => " (the policy's rollout.pullSecretName gives nodes a login)",
        false => "",
    };
    Failure::new(
        if is_full { "DiskFull" } else { reason },
        format!("bootc {verb}: {}{hint}", words.trim_end()),
    )
}

/// A reference without its digest and tag.
pub(crate) fn repository(reference: &str) -> &str {
    let name = reference.split_once('@').map_or(reference, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}
