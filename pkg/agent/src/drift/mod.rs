//! Reports the configured paths and units that differ on the host from the image in effect.
//!
//! It only reads, and nothing waits for it.

mod compare;
mod disk;
mod image;
#[cfg(test)]
mod tests;
mod units;

use std::convert::Infallible;
use std::time::Duration;

use machinist_api::node::{Action, AttemptState, Drift, DriftItem, HostImage, MachineOSNodeStatus};
use machinist_layer::live::Inventory;

use self::disk::Disk;
use self::image::Image;
use crate::failure::presentable;
use crate::host::Host;
use crate::link::{Link, Seen};
use crate::live;

const INTERVAL: Duration = Duration::from_secs(10);
const MAX_NAME_CHARACTERS: usize = 255;

pub(crate) async fn keep(host: &Host, link: &Link) -> Infallible {
    // The last result stands until there is a new one, so that a restart writes no status.
    let last = link
        .node()
        .wait_for(|seen| *seen != Seen::Unknown)
        .await
        .map(|seen| seen.node().and_then(|node| node.status.as_ref()?.drift.clone()));
    let last = last.unwrap_or_default();
    link.report(|status| status.drift = last);

    let (mut status, mut disk) = (link.reported(), Disk::new(host));
    loop {
        let before = settled(&status.borrow_and_update());
        if let Some((_, applied)) = &before {
            let (host, applied) = (host.clone(), applied.clone());
            let mut lent = disk.clone();
            // Hashing a large file, or a hung mount under /var, must not hold up the agent's thread.
            let checked = tokio::task::spawn_blocking(move || {
                let applied = applied.map(|image| live::inventory(&host, &image));
                (check(&host, &mut lent, applied), lent)
            });
            if let Ok((drift, used)) = checked.await
                && settled(&status.borrow()) == before
            {
                disk = used;
                link.report(|status| status.drift = drift);
            }
        }
        let _ = tokio::time::timeout(INTERVAL, status.wait_for(|it| settled(it) != before)).await;
    }
}

/// The booted and the applied image, unless the agent itself may be changing the host's files.
fn settled(status: &MachineOSNodeStatus) -> Option<(HostImage, Option<HostImage>)> {
    let is_changing = status.attempt.as_ref().is_some_and(|attempt| {
        attempt.state == AttemptState::Running
            && matches!(attempt.action, Action::ApplyLive | Action::Reboot)
    });
    Some((status.booted.clone().filter(|_| !is_changing)?, status.applied.clone()))
}

/// `None` if nothing differs, as on a host whose image machinist did not build.
fn check(
    host: &Host,
    disk: &mut Disk,
    applied: Option<anyhow::Result<Inventory>>,
) -> Option<Drift> {
    let mut items = Vec::new();
    let compared =
        applied.transpose().and_then(|applied| Image::read(host, applied)).map(|image| {
            items.extend(units::compare(disk, &image));
            items.extend(compare::etc(disk, &image));
            items.extend(compare::var(disk, &image));
        });
    let unread = disk.finish();
    let error = compared.err().map(|error| format!("{error:#}")).or(unread);
    let count = u32::try_from(items.len()).unwrap_or(u32::MAX);
    items.truncate(Drift::MAX_ITEMS);
    for DriftItem { name, .. } in &mut items {
        *name = name.chars().take(MAX_NAME_CHARACTERS).collect();
    }
    let drift = Drift { count, items, error: error.as_deref().map(presentable) };
    (drift != Drift::default()).then_some(drift)
}
