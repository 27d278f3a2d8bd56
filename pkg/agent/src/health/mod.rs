//! The host's part of the gate: what is wrong now, and was not before the update.

mod baseline;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use machinist_api::node::Health;
use machinist_layer::kargs;

pub(crate) use self::baseline::Baseline;
use crate::failure::presentable;
use crate::host::Host;
use crate::systemd::{self, Service, Units};

/// A service that has restarted counts as started once it has stayed up this long.
const STEADY_SECONDS: u64 = 30;
/// A service that restarts this often while the agent watches has failed. Earlier restarts do not
/// count: many services, the kubelet among them, restart until the network is up.
const CRASH_LOOP_RESTARTS: u32 = 3;
const MAX_UNREAD: u32 = 5;
const MAX_NAMES: usize = 32;

/// The host at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    units: Units,
    missing_kernel_arguments: Vec<String>,
}

impl Reading {
    pub(crate) async fn of(host: &Host) -> anyhow::Result<Self> {
        let missing_kernel_arguments = missing_kernel_arguments(host)?;
        Ok(Self { units: systemd::units(host).await?, missing_kernel_arguments })
    }
}

fn missing_kernel_arguments(host: &Host) -> anyhow::Result<Vec<String>> {
    let command_line = host.text("/proc/cmdline")?;
    let entries = std::fs::read_dir(host.path(kargs::DIRECTORY)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut missing = Vec::new();
    for name in names.filter(|name| name.ends_with(".toml")).collect::<BTreeSet<_>>() {
        let path = format!("{}/{name}", kargs::DIRECTORY);
        let found = kargs::missing(&host.text(&path)?, std::env::consts::ARCH, &command_line);
        missing.extend(found.unwrap_or_else(|cause| vec![format!("those of {path}: {cause}")]));
    }
    Ok(missing)
}

/// Follows the host from the end of one update.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// Each service's count of restarts, when it was first seen.
    first_restarts: BTreeMap<String, u32>,
    /// Services that end well and are restarted after a long pause, in place of a timer.
    periodic: BTreeSet<String>,
    /// This stays true, so that one restart during a soak is no failure.
    is_started: bool,
    last: Health,
    unread: u32,
}

impl Gate {
    pub(crate) fn judge(&mut self, baseline: &Baseline, reading: &Reading) -> Health {
        let Units { is_started, failed, services } = &reading.units;
        let mut newly_failed: BTreeSet<_> = failed.iter().collect();
        let (mut starting, mut is_steady) = (BTreeSet::new(), true);
        for service in services {
            let Service { name, restarts, awaits_restart, .. } = service;
            let is_recent = service.seconds_since_start < STEADY_SECONDS;
            if *awaits_restart && service.has_ended_well && !is_recent {
                self.periodic.insert(name.clone());
            }
            if baseline.excuses_restarts(name) || self.periodic.contains(name) {
                continue;
            }
            let first = self.first_restarts.entry(name.clone()).or_insert(*restarts);
            // A start by hand resets the count.
            *first = (*first).min(*restarts);
            if restarts - *first >= CRASH_LOOP_RESTARTS {
                newly_failed.insert(name);
            }
            let is_restarting = *awaits_restart || (*restarts > 0 && is_recent);
            is_steady &= !is_restarting;
            starting.extend((is_restarting || service.is_starting).then_some(name));
        }
        self.is_started |= *is_started && is_steady;
        let is_new = |name: &&String| !baseline.failed_units.contains(*name);
        let missing = reading.missing_kernel_arguments.iter();
        self.unread = 0;
        self.last = Health {
            is_started: self.is_started,
            starting_units: names(starting.into_iter().filter(|_| !self.is_started)),
            newly_failed_units: names(newly_failed.into_iter().filter(is_new)),
            missing_kernel_arguments: names(
                missing.filter(|it| !baseline.missing_kernel_arguments.contains(*it)),
            ),
        };
        self.last.clone()
    }

    /// The health when systemd gives no answer, as it may for a moment while it reloads.
    pub(crate) fn unread(&mut self) -> Health {
        self.unread = self.unread.saturating_add(1);
        self.last.is_started &= self.unread < MAX_UNREAD;
        self.last.clone()
    }
}

fn names<'a>(all: impl Iterator<Item = &'a String>) -> Vec<String> {
    all.take(MAX_NAMES).map(|name| presentable(name)).collect()
}
