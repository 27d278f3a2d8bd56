//! Changes that take effect on the running host. The updater does all the staging.
//!
//! A change lasts for one boot, so all but its SSH keys is kept under `/run`. The booted
//! image's own script writes the files, and takes them out again without the agent.

mod fetch;
mod files;
mod keys;
mod proxy;
mod state;
#[cfg(test)]
mod tests;
mod units;

use anyhow::{Context, bail, ensure};
use machinist_api::node::{Cause, HostImage, Plan, Target};
use machinist_api::rollout::LiveRule;
use machinist_layer::live::{self, Inventory, Rule, Steps};

pub(crate) use self::keys::drop_carried_keys;
pub(crate) use self::state::file_path;
use self::state::{Pending, State};
use self::units::Jobs;
use crate::bootc::Deployments;
use crate::failure::{Failure, cause, presentable};
use crate::host::Host;

/// The image whose changes are in effect, unless that is the booted one.
pub(crate) fn applied(host: &Host) -> Option<HostImage> {
    State::load(host).in_effect().cloned()
}

/// What an image holds that has been applied in this boot.
pub(crate) fn inventory(host: &Host, applied: &HostImage) -> anyhow::Result<Inventory> {
    state::inventory(host, Some(applied))
}

/// Says which of the applied image's paths the host's own edits hide.
pub(crate) fn warning(host: &Host) -> Option<Cause> {
    let kept = Vec::from_iter(State::load(host).kept);
    let message = format!("a live change left the host's own version of {}", live::names(&kept));
    (!kept.is_empty()).then(|| cause("LocalEditKept", message))
}

/// Whether the host can reach `target` without a reboot. This may be dropped at any `await`.
pub(crate) async fn plan(
    host: &Host,
    deployments: &Deployments,
    target: &Target,
    rules: &[LiveRule],
) -> Plan {
    match Change::find(host, deployments, target, rules).await {
        Ok(change) => Plan { is_live: true, message: change.plan.to_string() },
        Err(cause) => Plan { is_live: false, message: presentable(&format!("{cause:#}")) },
    }
}

/// Puts `target` in effect, or changes nothing. The target may be the booted image.
///
/// The change is provisional until [`conclude`] finds the target staged. A way back is final at
/// once, since the image that it leaves is no better for being staged. Any other change
/// must first pass `check`.
pub(crate) async fn apply(
    host: &Host,
    deployments: &Deployments,
    target: &Target,
    rules: &[LiveRule],
    is_rollback: bool,
    check: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let change = Change::find(host, deployments, target, rules).await;
    let Change { mut state, image, booted, old, new, plan, running } =
        change.map_err(failure("NotLive"))?;
    let is_final = is_rollback || image.is_none();
    // The image that is being left may have made its units end.
    let revive = if is_rollback { state.running.clone() } else { Default::default() };
    let jobs = Jobs::new(&plan, revive);
    state.running = running;
    let carried_keys = keys::read_carried(host).filter(|_| state.applied.is_none());
    let back = jobs.reversed(&state.running);
    state.pending = Some(Pending { image, back, carried_keys, is_in_effect: false });
    state.save(host).map_err(failure("HostUnwritable"))?;

    let outcome = match switch(host, &mut state, [&booted, &old, &new], &jobs).await {
        Ok(()) if !is_final => check.await,
        outcome => outcome,
    };
    if let Err(mut failure) = outcome {
        if let Err(Failure { cause, .. }) = go_back(host, &mut state).await {
            let both = format!("{}; and on the way back, {}", failure.cause.message, cause.message);
            failure.cause.message = presentable(&both);
        }
        return Err(failure);
    }
    state.pending.iter_mut().for_each(|pending| pending.is_in_effect = true);
    if is_final {
        state.commit();
    }
    state.save(host).map_err(failure("HostUnwritable"))
}

/// Once its attempt has ended, keeps a change whose image the next boot starts, and undoes another.
pub(crate) async fn conclude(host: &Host, deployments: &Deployments) -> Result<(), Failure> {
    let mut state = State::load(host);
    let Some(pending) = state.pending.as_ref().filter(|it| it.is_in_effect) else { return Ok(()) };
    let next_boot = &deployments.next_boot().image;
    if pending.image.as_ref().is_some_and(|image| image.digest != next_boot.digest) {
        return go_back(host, &mut state).await;
    }
    state.commit();
    state.save(host).map_err(failure("HostUnwritable"))
}

/// Undoes a change that was cut short.
pub(crate) async fn recover(host: &Host) -> Result<(), Failure> {
    let mut state = State::load(host);
    match &state.pending {
        Some(Pending { is_in_effect: false, .. }) => go_back(host, &mut state).await,
        _ => Ok(()),
    }
}

/// A change that needs no reboot.
struct Change {
    state: State,
    /// `None` for the booted image.
    image: Option<HostImage>,
    booted: Inventory,
    old: Inventory,
    new: Inventory,
    plan: live::Plan,
    /// Those of the plan's units that run now.
    running: units::Names,
}

impl Change {
    /// The error says why a reboot is needed.
    async fn find(
        host: &Host,
        deployments: &Deployments,
        target: &Target,
        rules: &[LiveRule],
    ) -> anyhow::Result<Self> {
        let booted = state::inventory(host, None).ok().context(live::Reboot::OtherBuilder)?;
        ensure!(state::is_open(host), "machinist-live.service does not run on this host");
        let mut state = State::load(host);
        if state.pending.is_some() {
            bail!("an earlier live change could not be undone");
        }
        let image = match target.is(&deployments.booted.image) {
            true => None,
            false => {
                Some(fetch::image(host, &mut state, &deployments.booted, &booted, target).await?)
            }
        };
        let old = state::inventory(host, state.applied.as_ref())?;
        let new = state::inventory(host, image.as_ref())?;
        let rules = rules.iter();
        let rules =
            rules.map(|it| Rule { path: &it.path, restart: &it.restart, reload: &it.reload });
        let plan = live::plan(&booted, &old, &new, &Vec::from_iter(rules))?;
        let running = units::check(host, &plan).await?;
        Ok(Self { state, image, booted, old, new, plan, running })
    }
}

/// Takes the files and units from `old` to `new`. It can be repeated, in either direction, from any
/// point.
async fn switch(
    host: &Host,
    state: &mut State,
    [booted, old, new]: [&Inventory; 3],
    jobs: &Jobs,
) -> Result<(), Failure> {
    let steps = Steps::between(booted, old, new);
    // A unit must still have its file to stop in good order.
    let stopped = jobs.stop(host).await;
    let kept = files::write(host, new, &steps).await.map_err(failure("WriteFailed"))?;
    state.kept.retain(|path| steps.etc.iter().all(|(written, _)| written != path));
    state.kept.extend(kept);
    stopped.and(jobs.start(host).await)
}

/// Returns to the image that was in effect before the pending change.
async fn go_back(host: &Host, state: &mut State) -> Result<(), Failure> {
    let Some(pending) = &mut state.pending else { return Ok(()) };
    pending.is_in_effect = false;
    let Pending { image, back, carried_keys, .. } = pending.clone();
    tracing::info!("undoing a live change");
    let read = |image| state::inventory(host, image).map_err(failure("WriteFailed"));
    let mut inventories = [read(None)?, read(image.as_ref())?, read(state.applied.as_ref())?];
    if let Some(keys) = carried_keys {
        inventories[2].keys = keys;
    }
    state.save(host).map_err(failure("HostUnwritable"))?;
    let outcome = switch(host, state, inventories.each_ref(), &back).await;
    // If only a unit has failed, the files are back.
    if outcome.as_ref().err().is_none_or(|failure| failure.is_image_at_fault) {
        state.pending = None;
        state.save(host).map_err(failure("HostUnwritable"))?;
    }
    outcome
}

fn failure(reason: &str) -> impl FnOnce(anyhow::Error) -> Failure {
    move |error| Failure::new(reason, format!("{error:#}"))
}
