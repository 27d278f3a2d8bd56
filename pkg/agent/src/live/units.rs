//! Restarts and reloads the units of a live change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{bail, ensure};
use machinist_layer::live::{Plan, Reboot, UnitAction, is_disruptive};
use serde::{Deserialize, Serialize};

use super::failure;
use crate::failure::Failure;
use crate::host::Host;

const TIMEOUT: Duration = Duration::from_mins(5);
const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,Type,CanReload,KillMode,\
    RequiredBy,BoundBy,ConsistsOf";
/// The units that restart when this one does.
const DEPENDENTS: [&str; 3] = ["RequiredBy", "BoundBy", "ConsistsOf"];
/// The starts of the names of units in whose control groups the containers' shims run.
const RUNTIMES: [&str; 4] = ["containerd.", "k0s", "k3s", "rke2-"];
const SYSTEMD_FAILED: &str = "SystemdFailed";
const RESTART_FAILED: &str = "RestartFailed";
const SSHD: [&str; 2] = ["sshd.service", "ssh.service"];

pub(super) type Names = BTreeSet<String>;

/// What one direction of a change does to the units.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Jobs {
    units: BTreeMap<String, UnitAction>,
    /// The units that are started even if they have ended.
    revive: Names,
    reloads_systemd: bool,
    reloads_sshd: bool,
}

impl Jobs {
    pub(super) fn new(plan: &Plan, revive: Names) -> Self {
        let Plan { units, reloads_systemd, reloads_sshd, .. } = plan.clone();
        Self { units, revive, reloads_systemd, reloads_sshd }
    }

    /// The jobs after which the units that were `running` run again, on the old files.
    pub(super) fn reversed(&self, running: &Names) -> Self {
        let reverse = |(unit, action): (&String, &UnitAction)| match action {
            UnitAction::Start if !running.contains(unit) => (unit.clone(), UnitAction::Stop),
            UnitAction::Reload => (unit.clone(), UnitAction::Reload),
            _ => (unit.clone(), UnitAction::Restart),
        };
        Self { units: self.units.iter().map(reverse).collect(), revive: running.clone(), ..*self }
    }

    /// Before the files change.
    pub(super) async fn stop(&self, host: &Host) -> Result<(), Failure> {
        let names = self.units.iter().filter(|(_, action)| **action == UnitAction::Stop);
        let units = show(host, &Vec::from_iter(names.map(|(name, _)| &**name))).await;
        let units = units.map_err(failure(SYSTEMD_FAILED))?;
        let running = Vec::from_iter(units.iter().filter(|it| it.is_running()).map(Unit::id));
        let stopped = systemctl(host, "stop", &running).await;
        // A unit that should not run would otherwise stay among the host's failed units.
        let _ = systemctl(host, "reset-failed", &Vec::from_iter(units.iter().map(Unit::id))).await;
        stopped
    }

    /// After the files have changed. A failure does not keep the other units from their turn.
    pub(super) async fn start(&self, host: &Host) -> Result<(), Failure> {
        if self.reloads_systemd {
            let reloaded = host.run("systemctl", &["daemon-reload"], TIMEOUT).await;
            reloaded.map_err(failure(SYSTEMD_FAILED))?;
        }
        let sshd = SSHD.into_iter().filter(|_| self.reloads_sshd);
        let actions = self.units.iter().map(|(name, action)| (&**name, *action));
        let actions = Vec::from_iter(actions.chain(sshd.map(|name| (name, UnitAction::Reload))));
        let units = show(host, &Vec::from_iter(actions.iter().map(|(name, _)| *name))).await;
        let units = units.map_err(failure(SYSTEMD_FAILED))?;
        let (mut jobs, mut outcome) = (BTreeMap::new(), Ok(()));
        for ((name, action), unit) in actions.into_iter().zip(&units) {
            // A generator passes over a file that it cannot read.
            if action == UnitAction::Start && unit.get("LoadState") == "not-found" {
                let message = format!("{name} does not exist after the change");
                outcome = Err(Failure::of_image(RESTART_FAILED, message));
            }
            // An sshd that no rule names is left alone unless it runs.
            let is_asked = self.units.contains_key(name) || unit.is_running();
            if let Some(job) = unit.job(action, self.revive.contains(name)).filter(|_| is_asked) {
                // Two names may stand for one unit.
                let known = jobs.entry(unit.id()).or_insert(job);
                *known = job.max(*known);
            }
        }
        let with = |job| Vec::from_iter(jobs.iter().filter(|it| *it.1 == job).map(|it| *it.0));
        outcome = outcome.and(systemctl(host, "stop", &with(UnitAction::Stop)).await);
        // A unit that has hit its start limit refuses to restart.
        let _ = systemctl(host, "reset-failed", &with(UnitAction::Restart)).await;
        for job in [UnitAction::Restart, UnitAction::Reload] {
            outcome = outcome.and(systemctl(host, job.verb(), &with(job)).await);
        }
        outcome
    }
}

/// Refuses a plan that this host's units could not follow, or only at the cost of its pods. Gives
/// those of its units that run.
pub(super) async fn check(host: &Host, plan: &Plan) -> anyhow::Result<Names> {
    let units = show(host, &Vec::from_iter(plan.units.keys().map(String::as_str))).await?;
    let (mut running, mut restarted) = (Names::new(), Vec::new());
    for ((name, action), unit) in plan.units.iter().zip(units) {
        // Skipping a misspelt unit would leave the real one on its old files.
        let may_exist = unit.get("LoadState") != "not-found" || plan.defined.contains(name);
        ensure!(may_exist, "rollout.live names {name}, which this host does not have");
        if !unit.is_running() {
            continue;
        }
        running.insert(name.clone());
        match action {
            UnitAction::Reload => ensure!(unit.can_reload(), "{name} cannot be reloaded"),
            _ => restarted.push(unit),
        }
    }
    let mut seen = Names::new();
    while !restarted.is_empty() {
        if let Some(unit) = restarted.iter().find(|unit| unit.holds_pods()) {
            bail!(Reboot::Disruptive(unit.id().into()));
        }
        let lists = restarted.iter().flat_map(|unit| DEPENDENTS.map(|key| unit.get(key)));
        let next = lists.flat_map(str::split_whitespace).filter(|it| seen.insert((*it).into()));
        restarted = show(host, &Vec::from_iter(next)).await?;
        restarted.retain(Unit::is_running);
    }
    Ok(running)
}

/// What `systemctl show` prints for one unit.
struct Unit(String);

impl Unit {
    fn get(&self, key: &str) -> &str {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
            .unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.get("Id")
    }

    fn is_running(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "activating" | "reloading" | "refreshing")
    }

    fn can_reload(&self) -> bool {
        self.get("CanReload") == "yes"
    }

    fn holds_pods(&self) -> bool {
        let is_runtime = RUNTIMES.iter().any(|start| self.id().starts_with(start));
        is_disruptive(self.id())
            || (is_runtime && matches!(self.get("KillMode"), "control-group" | "mixed"))
    }

    /// A unit that somebody has stopped stays stopped. It reads the new files when it starts.
    fn job(&self, action: UnitAction, should_run: bool) -> Option<UnitAction> {
        let is_gone = matches!(self.get("LoadState"), "not-found" | "masked");
        let has_failed = self.get("ActiveState") == "failed";
        match action {
            _ if is_gone => self.is_running().then_some(UnitAction::Stop),
            UnitAction::Stop => None,
            UnitAction::Reload if self.get("ActiveState") == "active" && self.can_reload() => {
                Some(UnitAction::Reload)
            }
            UnitAction::Start => Some(UnitAction::Restart),
            UnitAction::Restart if self.get("Type") == "oneshot" => Some(UnitAction::Restart),
            _ => (self.is_running() || has_failed || should_run).then_some(UnitAction::Restart),
        }
    }
}

/// In the order of `names`.
async fn show(host: &Host, names: &[&str]) -> anyhow::Result<Vec<Unit>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let text =
        host.run("systemctl", &[&["show", PROPERTIES, "--"], names].concat(), TIMEOUT).await?;
    let units = Vec::from_iter(text.trim().split("\n\n").map(|block| Unit(block.into())));
    ensure!(units.len() == names.len(), "systemctl show did not describe each unit");
    Ok(units)
}

async fn systemctl(host: &Host, verb: &str, names: &[&str]) -> Result<(), Failure> {
    if !names.is_empty() {
        tracing::info!(verb, units = names.join(" "), "running systemctl");
        let outcome = host.run("systemctl", &[&[verb, "--"], names].concat(), TIMEOUT).await;
        outcome.map_err(|error| Failure::of_image(RESTART_FAILED, format!("{error:#}")))?;
    }
    Ok(())
}
