//! What the agent asks of systemd.

use std::time::Duration;

use crate::host::Host;

const TIMEOUT: Duration = Duration::from_mins(2);
const PROPERTIES: &str =
    "--property=Id,ActiveState,SubState,Result,NRestarts,Transient,ExecMainStartTimestampMonotonic";

/// The state of the host's units.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Units {
    /// Whether the jobs of the boot have all ended.
    pub(crate) is_started: bool,
    pub(crate) failed: Vec<String>,
    pub(crate) services: Vec<Service>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) is_starting: bool,
    /// Whether it has ended, and `Restart=` is about to start it again.
    pub(crate) awaits_restart: bool,
    pub(crate) has_ended_well: bool,
    /// How often `Restart=` has started it.
    pub(crate) restarts: u32,
    pub(crate) seconds_since_start: u64,
}

impl Units {
    /// Leaves out scopes and transient services. They belong to pods, logins and commands, and not
    /// to the image.
    pub(crate) fn parse(state: &str, failed: &str, services: &str, uptime: u64) -> Self {
        let failed = failed.lines().filter_map(|line| line.split_whitespace().next());
        let mut units = Self {
            is_started: matches!(state.trim(), "running" | "degraded"),
            failed: failed.filter(|name| !name.ends_with(".scope")).map(Into::into).collect(),
            services: Vec::new(),
        };
        for block in services.split("\n\n") {
            let get = |key: &str| {
                let mut lines = block.lines();
                lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
            };
            let started = get("ExecMainStartTimestampMonotonic").parse::<u64>().unwrap_or_default();
            if get("Transient") == "yes" {
                units.failed.retain(|name| name != get("Id"));
            } else if !get("Id").is_empty() {
                units.services.push(Service {
                    name: get("Id").into(),
                    is_starting: get("ActiveState") == "activating",
                    awaits_restart: get("SubState").starts_with("auto-restart"),
                    has_ended_well: get("Result") == "success",
                    restarts: get("NRestarts").parse().unwrap_or_default(),
                    seconds_since_start: uptime.saturating_sub(started / 1_000_000),
                });
            }
        }
        units
    }
}

pub(crate) async fn units(host: &Host) -> anyhow::Result<Units> {
    // The state comes first: a unit that fails as the boot ends must not slip between the queries.
    let state = system_state(host).await?;
    let services = host.run("systemctl", &["show", PROPERTIES, "--", "*.service"], TIMEOUT).await?;
    let failed = ["list-units", "--state=failed", "--plain", "--no-legend", "--full"];
    let failed = host.run("systemctl", &failed, TIMEOUT).await?;
    Ok(Units::parse(&state, &failed, &services, host.uptime()?))
}

/// Whether a unit is active, or on its way into or out of that state.
pub(crate) async fn is_running(host: &Host, unit: &str) -> anyhow::Result<bool> {
    let state = state_of(host, unit).await?;
    Ok(matches!(&*state, "active" | "activating" | "deactivating" | "reloading"))
}

/// Stops a unit until the next boot. It need not exist.
pub(crate) async fn stop(host: &Host, unit: &str) -> anyhow::Result<()> {
    if is_running(host, unit).await? {
        tracing::info!(unit, "stopping a unit");
        host.run("systemctl", &["stop", unit], TIMEOUT).await?;
    }
    Ok(())
}

/// Returns once a reboot is on its way. The kubelet may delay it, to end its pods.
pub(crate) async fn reboot(host: &Host) -> anyhow::Result<()> {
    let Err(error) = host.run("systemctl", &["reboot"], TIMEOUT).await else { return Ok(()) };
    // The shutdown may end systemctl itself, or an earlier agent may have asked already.
    let is_under_way = error.to_string().contains("already in progress")
        || system_state(host).await.is_ok_and(|state| state.trim() == "stopping");
    if is_under_way { Ok(()) } else { Err(error) }
}

async fn system_state(host: &Host) -> anyhow::Result<String> {
    Ok(host.output("systemctl", &["is-system-running"], TIMEOUT).await?.stdout)
}

pub(crate) async fn has_failed(host: &Host, unit: &str) -> bool {
    state_of(host, unit).await.is_ok_and(|state| state == "failed")
}

async fn state_of(host: &Host, unit: &str) -> anyhow::Result<String> {
    Ok(host.output("systemctl", &["is-active", unit], TIMEOUT).await?.stdout.trim().into())
}
