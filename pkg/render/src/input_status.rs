//! Says in each MachineConfig's status whether its pools have rendered it.
//!
//! Editing a MachineConfig does not change its pool's generation, so the pool's old status looks
//! current to Helm. Helm waits for the MachineConfig's own `observedGeneration` instead.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use machinist_api::conditions::{self, READY, Verdict};
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool, MachineConfigStatus};
use machinist_api::meta::is_terminating;
use machinist_osconfig::is_render;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Informer, Key, Queue, SyncContext, Syncer,
    Writer,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::cache::Revision;
use crate::membership::Membership;
use crate::status::{RenderOutcome, failure_message};
use crate::unchecked::Unchecked;

/// The delay between the pools' status and an edited MachineConfig's status. The second write ends
/// Helm's wait, so the MachineOSConfig needs this time to show the new render.
const DELAY: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RENDERED: &str = "Rendered";

/// A pool's latest attempt to render.
#[derive(Clone)]
struct RenderAttempt {
    /// The inputs, each with the time at which the pool's status first covered it.
    inputs: HashMap<Revision, Instant>,
    /// The pool's message, if the attempt failed.
    failure: Option<String>,
    culprits: Vec<String>,
    /// A MachineConfig has left the pool since this attempt, so the failure may be over.
    is_outdated: bool,
}

/// The latest attempt of each pool, which the render controller shares with this controller.
#[derive(Clone)]
pub(crate) struct RenderAttempts {
    by_pool: Arc<Mutex<HashMap<Key, Arc<RenderAttempt>>>>,
    unchecked: Unchecked,
    queue: Queue,
}

impl RenderAttempts {
    /// Records that the pool's stored status now shows `outcome`, the result of rendering `inputs`.
    pub(crate) fn record(
        &self,
        pool: &MachineConfigPool,
        inputs: &[Revision],
        outcome: RenderOutcome,
    ) {
        let key = Key::of(pool);
        let (mut by_pool, now) = (self.by_pool.lock(), Instant::now());
        let before = by_pool.get(&key);
        let since =
            |input| before.and_then(|before| before.inputs.get(input)).copied().unwrap_or(now);
        let attempt = RenderAttempt {
            inputs: inputs.iter().map(|input| (*input, since(input))).collect(),
            failure: outcome.error.map(|cause| failure_message(&key.name, &cause)),
            culprits: outcome.culprits,
            is_outdated: false,
        };
        let is_urgent = match before {
            // Write at once: an outdated `Stalled` would fail the Helm release that fixes it.
            Some(before) if before.is_outdated || before.failure != attempt.failure => true,
            Some(before)
                if (&before.inputs, &before.culprits) == (&attempt.inputs, &attempt.culprits) =>
            {
                return;
            }
            _ => false,
        };
        by_pool.insert(key, Arc::new(attempt));
        self.unchecked.add_inputs_of(pool);
        if is_urgent {
            self.queue.add(Key::default());
        } else {
            self.queue.add_after(Key::default(), DELAY);
        }
    }

    /// Withdraws the pool's failure until its next attempt.
    pub(crate) fn outdate(&self, pool: &MachineConfigPool) {
        if let Some(attempt) = self.by_pool.lock().get_mut(&Key::of(pool)) {
            Arc::make_mut(attempt).is_outdated = true;
            self.unchecked.add_inputs_of(pool);
            self.queue.add(Key::default());
        }
    }

    pub(crate) fn forget(&self, pool: &Key) {
        self.by_pool.lock().remove(pool);
    }
}

/// Builds the controller. It has one key for all MachineConfigs, because the order of its writes
/// matters.
pub(crate) fn controller(
    context: &ControllerContext,
    membership: Membership,
) -> (Controller, RenderAttempts) {
    let factory = &context.factories().custom;
    let (pools, machine_configs) = (factory.informer(), factory.informer::<MachineConfig>());
    let unchecked = Unchecked::new(&machine_configs, &membership);
    let (of_pools, of_inputs) = (unchecked.clone(), unchecked.clone());
    let on_pool = Filter::all()
        .on_update(|old: &MachineConfigPool, new| {
            old.metadata.generation != new.metadata.generation
        })
        .to_keys(move |pool| {
            of_pools.add_inputs_of(pool);
            vec![Key::default()]
        });
    let on_input = Filter::matching(has_status).to_keys_by_metadata(move |metadata| {
        of_inputs.add(metadata.into());
        vec![Key::default()]
    });
    let builder = Controller::builder(context, "render-status")
        .informer(&pools, on_pool)
        .informer(&machine_configs, on_input)
        .debounce(DELAY, LONGEST_WAIT);
    let attempts = RenderAttempts { by_pool: Arc::default(), unchecked, queue: builder.queue() };
    let writer = context.writer("render");
    (
        builder.build(StatusSyncer {
            machine_configs,
            membership,
            attempts: attempts.clone(),
            writer,
        }),
        attempts,
    )
}

fn has_status(machine_config: &MachineConfig) -> bool {
    machine_config.status.is_some() && !is_render(&machine_config.metadata)
}

fn is_observed(input: &MachineConfig) -> bool {
    input.status.as_ref().map(|status| status.observed_generation) == input.metadata.generation
}

#[derive(Debug, PartialEq)]
enum StatusDecision {
    Report(Verdict),
    /// One of its pools has not tried this revision yet.
    AwaitPool,
    AwaitTime(Instant),
}

/// Decides the status of `input`. `attempts` has an entry for each pool that selects it, in name
/// order.
fn decide(
    input: &MachineConfig,
    attempts: &[Option<&RenderAttempt>],
    now: Instant,
) -> StatusDecision {
    let revision = Revision::of(input);
    let tried_at = |attempt: &Option<&RenderAttempt>| (*attempt)?.inputs.get(&revision).copied();
    let Some(times) = attempts.iter().map(tried_at).collect::<Option<Vec<_>>>() else {
        return StatusDecision::AwaitPool;
    };
    let Some(due) = times.into_iter().max().map(|latest| latest + DELAY) else {
        return StatusDecision::Report(Verdict::ready("NotSelected", "No pool selects it"));
    };
    if now < due && !is_observed(input) {
        return StatusDecision::AwaitTime(due);
    }

    // A rendered MachineConfig stays ready when another one fails, since it is still in the pool's
    // last good render.
    let ready =
        input.status.as_ref().and_then(|status| conditions::find(&status.conditions, READY));
    let was_rendered = is_observed(input) && ready.is_some_and(|ready| ready.reason == RENDERED);
    let failures = || attempts.iter().flatten().filter_map(|it| Some((it, it.failure.as_ref()?)));
    let name = input.name_any();
    let own = failures().find(|(attempt, _)| attempt.culprits.contains(&name));
    let relevant = if was_rendered { own } else { own.or_else(|| failures().next()) };
    StatusDecision::Report(match relevant {
        None => Verdict::ready(RENDERED, "Each pool that selects it has rendered it"),
        Some((attempt, _)) if attempt.is_outdated => {
            Verdict::reconciling("Rendering", "Its pool is about to render again")
        }
        Some((_, failure)) if own.is_some() => Verdict::stalled("RenderFailed", failure),
        Some((_, failure)) => Verdict::stalled("PoolStalled", failure),
    })
}

struct StatusSyncer {
    machine_configs: Informer<MachineConfig>,
    membership: Membership,
    attempts: RenderAttempts,
    writer: Writer,
}

impl StatusSyncer {
    /// The statuses that must change. Edited MachineConfigs come last, so that a client that waits
    /// for them finds the other statuses up to date.
    fn changes(&self, context: &SyncContext) -> Vec<(Arc<MachineConfig>, MachineConfigStatus)> {
        let unchecked = &self.attempts.unchecked;
        // Taken first, so that an attempt that is recorded meanwhile adds its inputs again.
        let inputs = unchecked.take();
        let (attempts, now) = (self.attempts.by_pool.lock().clone(), Instant::now());
        let mut changes = Vec::new();
        for input in inputs.into_iter().filter(|input| has_status(input)) {
            let mut pools = self.membership.selecting(&input.metadata);
            pools.retain(|pool| !is_terminating(&**pool));
            pools.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
            let of_pools: Vec<_> =
                pools.iter().map(|pool| attempts.get(&Key::of(&**pool)).map(Arc::as_ref)).collect();
            match decide(&input, &of_pools, now) {
                StatusDecision::AwaitPool => {}
                StatusDecision::AwaitTime(due) => {
                    unchecked.add(Key::of(&*input));
                    context.requeue_after(due - now);
                }
                StatusDecision::Report(verdict) => {
                    let (mut status, generation) =
                        (input.status.clone().unwrap_or_default(), input.metadata.generation);
                    status.observed_generation = generation.unwrap_or_default();
                    conditions::set_verdict(
                        &mut status.conditions,
                        &verdict,
                        generation,
                        Timestamp::now(),
                    );
                    if input.status.as_ref() != Some(&status) {
                        // The write may fail.
                        unchecked.add(Key::of(&*input));
                        changes.push((input, status));
                    }
                }
            }
        }
        changes.sort_by_key(|(input, _)| !is_observed(input));
        changes
    }
}

impl Syncer for StatusSyncer {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (mut last_written, mut refusal) = (None, Ok(()));
        for (input, status) in self.changes(&context) {
            let patch = json!({"metadata": {"resourceVersion": input.metadata.resource_version}, "status": status});
            match self
                .writer
                .patch_status::<MachineConfig>(&Key::of(&*input), Patch::Merge(&patch))
                .await
            {
                Ok(written) => last_written = Some(written.metadata),
                Err(error) if error.is_not_found() => {}
                // One object that is too large to take a status must not hold back the others.
                Err(error) if error.is_permanent() => refusal = Err(error.into()),
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(metadata) = last_written {
            self.machine_configs.wait_for_version(&metadata).await;
        }
        refusal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At generation 2, with the status that `verdict` gave it at generation `observed`.
    fn input(observed: i64, verdict: Verdict) -> MachineConfig {
        let mut input = MachineConfig::new("a", Default::default());
        input.metadata.generation = Some(2);
        let status = input
            .status
            .insert(MachineConfigStatus { observed_generation: observed, ..Default::default() });
        conditions::set_verdict(
            &mut status.conditions,
            &verdict,
            Some(observed),
            Timestamp::UNIX_EPOCH,
        );
        input
    }

    #[test]
    fn a_machine_config_is_judged_by_every_pool_that_selects_it() {
        let edited = input(1, Verdict::ready(RENDERED, ""));
        let rendered = input(2, Verdict::ready(RENDERED, ""));
        let stalled = input(2, Verdict::stalled("PoolStalled", ""));
        let start = Instant::now();
        let attempt = |culprit: Option<&str>| RenderAttempt {
            inputs: [(Revision::of(&edited), start)].into(),
            failure: culprit.map(|culprit| format!("{culprit} is invalid")),
            culprits: culprit.into_iter().map(str::to_owned).collect(),
            is_outdated: false,
        };
        let [good, its_fault, others_fault] = [None, Some("a"), Some("b")].map(attempt);
        let outdated = RenderAttempt { is_outdated: true, ..others_fault.clone() };
        let earlier = RenderAttempt { inputs: HashMap::new(), ..attempt(None) };
        for (index, (input, attempts, elapsed, expected)) in [
            (&edited, vec![], Duration::ZERO, "NotSelected"),
            (&edited, vec![Some(&good), None], DELAY, "awaits a pool"),
            (&edited, vec![Some(&good), Some(&earlier)], DELAY, "awaits a pool"),
            (&edited, vec![Some(&good)], DELAY / 2, "awaits the delay"),
            (&edited, vec![Some(&good)], DELAY, RENDERED),
            (&edited, vec![Some(&good), Some(&others_fault)], DELAY, "PoolStalled"),
            (&edited, vec![Some(&others_fault), Some(&its_fault)], DELAY, "RenderFailed"),
            (&rendered, vec![Some(&others_fault)], DELAY, RENDERED),
            (&rendered, vec![Some(&its_fault)], DELAY, "RenderFailed"),
            (&stalled, vec![Some(&others_fault)], DELAY, "PoolStalled"),
            (&stalled, vec![Some(&outdated)], DELAY, "Rendering"),
            (&rendered, vec![Some(&outdated)], DELAY, RENDERED),
            (&stalled, vec![Some(&good)], Duration::ZERO, RENDERED),
        ]
        .into_iter()
        .enumerate()
        {
            let actual = match decide(input, &attempts, start + elapsed) {
                StatusDecision::Report(verdict) => verdict.reason,
                StatusDecision::AwaitPool => "awaits a pool",
                StatusDecision::AwaitTime(_) => "awaits the delay",
            };
            assert_eq!(actual, expected, "case {index}");
        }
    }
}
