//! Keeps each pool's rendered MachineConfig, `spec.configuration` and conditions up to date.

#![warn(missing_docs)]

mod cache;
mod collector;
mod generators;
mod input_status;
mod membership;
mod removals;
mod status;
mod stored;
mod unchecked;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ObjectMeta, Patch};
use machinist_api::conditions::Verdict;
use machinist_api::machineconfiguration::{
    Configuration, ControllerConfig, MachineConfig, MachineConfigPool, MachineConfigSpec,
    OS_IMAGE_OVERRIDDEN_ANNOTATION, RENDER_DEGRADED,
};
use machinist_api::policy::MachineOSPolicy;
use machinist_osconfig::{Defaults, Diagnostic, RenderError, Rendered, is_render, render};
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Informer, Key, Manager, Recorder,
    SyncContext, Syncer, Terminal, Undecodable, Writer, json_patch,
};
use prometheus::{Histogram, HistogramOpts, IntGaugeVec, Opts, exponential_buckets};
use serde_json::json;

use self::cache::{RenderCache, RenderInputs, Revision};
use self::generators::Generators;
use self::input_status::RenderAttempts;
use self::membership::Membership;
use self::removals::Removals;
use self::status::RenderOutcome;

/// One `kubectl apply` of many MachineConfigs should give one render.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const DEFAULT_WORKERS: usize = 4;

/// The render controller's settings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The base image of pools for which neither a MachineConfig nor the ControllerConfig names one.
    pub base_image: Option<String>,
    /// How many pools may render at once. Default: 4.
    pub workers: Option<usize>,
    /// Whether the rollout controller runs. It says when a pool that has a rollout is ready.
    pub has_rollout_controller: bool,
}

/// Registers the controllers that render pools, write MachineConfigs' statuses and delete old
/// renders.
pub fn register(manager: &mut Manager, options: Options) -> anyhow::Result<()> {
    let context = manager.context().clone();
    let factory = &context.factories().custom;
    let membership = Membership::new(&factory.informer(), &factory.informer());
    let (statuses, attempts) = input_status::controller(&context, membership.clone());
    manager.add(controller(&context, options, membership, attempts)?);
    manager.add(statuses);
    manager.add(collector::controller(&context));
    Ok(())
}

fn controller(
    context: &ControllerContext,
    options: Options,
    membership: Membership,
    attempts: RenderAttempts,
) -> anyhow::Result<Controller> {
    let factory = &context.factories().custom;
    let pools = factory.informer::<MachineConfigPool>();
    let machine_configs = factory.informer::<MachineConfig>();
    let controller_configs = factory.informer::<ControllerConfig>();
    let generators = Generators::new(factory);

    let concerned = membership.clone();
    let mut builder = Controller::builder(context, "render")
        .informer(&pools, Filter::all().on_update(status::needs_sync))
        .informer(
            &machine_configs,
            Filter::all()
                .on_update(is_edit)
                .to_keys_by_metadata(move |metadata| concerned.pools_of(metadata)),
        )
        .optional_informer(
            &controller_configs,
            Filter::by_names(&[ControllerConfig::NAME]).to_keys_by_metadata(all_keys(&pools)),
        );
    for informer in generators.informers() {
        builder = builder
            .optional_informer(informer, Filter::all().to_keys_by_metadata(all_keys(&pools)));
    }

    let policies = options.has_rollout_controller.then(|| factory.informer::<MachineOSPolicy>());
    if let Some(policies) = &policies {
        let filter = Filter::all().on_update(|old, new| has_rollout(old) != has_rollout(new));
        builder = builder.optional_informer(policies, filter);
    }

    let removals = Removals::watch(&machine_configs, membership.clone(), builder.queue());

    let help = "1 if a MachineConfig overrides the pool's default base image, else 0";
    let overridden = IntGaugeVec::new(Opts::new("os_image_url_override", help), &["pool"])?;
    let help = "1 if the pool has the condition RenderDegraded, else 0";
    let degraded = IntGaugeVec::new(Opts::new("machinist_render_degraded", help), &["pool"])?;
    let help = "How long it takes to validate, merge and name a pool's MachineConfigs";
    let duration = HistogramOpts::new("machinist_render_duration_seconds", help);
    let duration = Histogram::with_opts(duration.buckets(exponential_buckets(0.001, 4.0, 7)?))?;
    Ok(builder
        .debounce(QUIET, LONGEST_WAIT)
        .workers(options.workers.unwrap_or(DEFAULT_WORKERS))
        .recorder(context.recorder("machineconfigcontroller-rendercontroller"))
        .build(Renderer {
            pools,
            machine_configs,
            controller_configs,
            policies,
            membership,
            generators,
            removals,
            attempts,
            render_cache: RenderCache::default(),
            base_image: options.base_image,
            overridden: context.metrics().register(overridden)?,
            degraded: context.metrics().register(degraded)?,
            duration: context.metrics().register(duration)?,
            writer: context.writer("render"),
        }))
}

/// Whether an update is more than a resync or a new status.
fn is_edit(old: &MachineConfig, new: &MachineConfig) -> bool {
    if is_render(&old.metadata) || is_render(&new.metadata) {
        return old.resource_version() != new.resource_version();
    }
    Revision::of(old) != Revision::of(new)
}

fn has_rollout(policy: &MachineOSPolicy) -> bool {
    policy.spec.rollout.is_some() && policy.metadata.deletion_timestamp.is_none()
}

fn all_keys(pools: &Informer<MachineConfigPool>) -> impl Fn(&ObjectMeta) -> Vec<Key> + use<> {
    let pools = pools.clone();
    move |_| pools.list().iter().map(|pool| Key::of(&**pool)).collect()
}

struct Renderer {
    pools: Informer<MachineConfigPool>,
    machine_configs: Informer<MachineConfig>,
    controller_configs: Informer<ControllerConfig>,
    policies: Option<Informer<MachineOSPolicy>>,
    membership: Membership,
    generators: Generators,
    removals: Removals,
    attempts: RenderAttempts,
    render_cache: RenderCache,
    base_image: Option<String>,
    overridden: IntGaugeVec,
    degraded: IntGaugeVec,
    duration: Histogram,
    writer: Writer,
}

impl Syncer for Renderer {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (key, recorder) = (&context.key, &context.recorder);
        let has_lost_input = self.removals.take(key);
        let pool = self.pools.get(key).map_err(|error| Terminal(error.into()))?;
        // A render made for a pool that is being deleted would hold up its deletion.
        let Some(pool) = pool.filter(|pool| pool.metadata.deletion_timestamp.is_none()) else {
            self.render_cache.forget(key);
            self.attempts.forget(key);
            drop(self.overridden.remove_label_values(&[&key.name]));
            drop(self.degraded.remove_label_values(&[&key.name]));
            return Ok(());
        };
        // The gauge follows the stored condition. Writing the condition triggers another sync.
        let is_degraded = pool.condition(RENDER_DEGRADED).is_some_and(|it| it.is_true());
        self.degraded.with_label_values(&[&key.name]).set(is_degraded.into());
        let mut pool = Arc::unwrap_or_clone(pool);
        if has_lost_input {
            self.attempts.outdate(&pool);
            context.queue.add_when_quiet(key.clone(), QUIET, LONGEST_WAIT);
            return self
                .report_waiting(pool, "Rendering", "A MachineConfig was removed".into())
                .await;
        }
        let controller_config = self.controller_configs.get(&Key::cluster(ControllerConfig::NAME));
        let readable = controller_config.as_ref().ok().and_then(Option::as_deref);
        if let Some(awaited) = self.generators.awaited(&pool, readable) {
            tracing::info!(awaited, "not rendering until MachineConfigs have been generated");
            let message = format!("{awaited} has not written its MachineConfigs yet");
            return self.report_waiting(pool, "WaitingForMachineConfigs", message).await;
        }

        let defaults = Defaults::new(readable, self.base_image.as_deref());
        let (inputs, undecodable) = self.membership.inputs_of(&pool);
        let revisions: Vec<_> = inputs.iter().map(|input| Revision::of(input)).collect();
        let errors = match &controller_config {
            Ok(_) => undecodable.iter().map(Diagnostic::general).collect(),
            Err(error) => vec![Diagnostic::general(error)],
        };
        let (outcome, stored) = if errors.is_empty() {
            let current = self.current_render(&pool).await?;
            self.render(&mut pool, RenderInputs { inputs, current, defaults }, recorder).await?
        } else {
            (RenderError { errors, warnings: Vec::new() }.into(), Ok(()))
        };

        let has_rollout = self.has_rollout(&pool);
        if let Some(events) = status::update(&mut pool, &outcome, has_rollout, Timestamp::now()) {
            let written = self.write_status(&pool, has_rollout).await?;
            events.into_iter().for_each(|(reason, note)| recorder.warning(&pool, reason, note));
            self.pools.wait_for_version(&written).await;
        }
        self.attempts.record(&pool, &revisions, outcome);
        Ok(stored?)
    }
}

impl Renderer {
    async fn report_waiting(
        &self,
        mut pool: MachineConfigPool,
        reason: &'static str,
        message: String,
    ) -> anyhow::Result<()> {
        let (verdict, has_rollout) =
            (Verdict::reconciling(reason, message), self.has_rollout(&pool));
        if status::set_verdict(&mut pool, &verdict, has_rollout, Timestamp::now()) {
            self.pools.wait_for_version(&self.write_status(&pool, has_rollout).await?).await;
        }
        Ok(())
    }

    fn has_rollout(&self, pool: &MachineConfigPool) -> bool {
        let policy = self.policies.as_ref().and_then(|all| all.last_good(&Key::of(pool)));
        policy.is_some_and(|policy| has_rollout(&policy))
    }

    async fn write_status(
        &self,
        pool: &MachineConfigPool,
        has_rollout: bool,
    ) -> kube::Result<ObjectMeta> {
        let (key, patch) = (Key::of(pool), status::patch(pool, has_rollout));
        Ok(self
            .writer
            .patch_status::<MachineConfigPool>(&key, Patch::Merge(&patch))
            .await?
            .metadata)
    }

    /// Renders the pool and stores the result. Returns the outcome for the status, and the error if
    /// the API server refuses the render permanently.
    async fn render(
        &self,
        pool: &mut MachineConfigPool,
        render_inputs: RenderInputs,
        recorder: &Recorder,
    ) -> anyhow::Result<(RenderOutcome, kube::Result<()>)> {
        if let Some(warnings) = self.render_cache.warnings(pool, &render_inputs) {
            return Ok((RenderOutcome::rendered(warnings), Ok(())));
        }
        let (copy, duration) = (pool.clone(), self.duration.clone());
        // Render on another thread, since a large pool could delay the Lease's renewal.
        let work = tokio::task::spawn_blocking(move || {
            let _timer = duration.start_timer();
            let RenderInputs { inputs, current, defaults } = &render_inputs;
            let result = render(&copy, inputs.iter().chain(current).map(Arc::as_ref), defaults);
            (result.map(|rendered| stored::with_source_hashes(rendered, inputs)), render_inputs)
        });
        let (result, render_inputs) = work.await?;
        let Rendered { machine_config, configuration, warnings } = match result {
            Ok(rendered) => rendered,
            Err(failure) => return Ok((failure.into(), Ok(()))),
        };
        match self.store(pool, machine_config, configuration, recorder).await {
            Ok(render) => {
                self.render_cache.record(pool, &render, &render_inputs, &warnings);
                Ok((RenderOutcome::rendered(warnings), Ok(())))
            }
            Err(error) if error.is_permanent() => Ok((
                RenderOutcome {
                    error: Some(status::refusal(&error)),
                    culprits: Vec::new(),
                    warnings,
                },
                Err(error),
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// The render that the pool names. On a cache miss this asks the API server, since a lagging
    /// cache would let an irreconcilable change through.
    async fn current_render(
        &self,
        pool: &MachineConfigPool,
    ) -> kube::Result<Option<Arc<MachineConfig>>> {
        let key = Key::cluster(&pool.spec.configuration.name);
        match self.machine_configs.get(&key) {
            Ok(None) if stored::is_object_name(&key.name) => {
                Ok(self.writer.get(&key).await?.map(Arc::new))
            }
            Ok(cached) => Ok(cached),
            Err(_) => {
                // The stored render does not decode. Force a new render, which repairs it.
                self.render_cache.forget(&Key::of(pool));
                Ok(self.machine_configs.last_good(&key))
            }
        }
    }

    /// Stores the render, and only then points the pool at it. Returns the render's metadata.
    async fn store(
        &self,
        pool: &mut MachineConfigPool,
        render: MachineConfig,
        configuration: Configuration,
        recorder: &Recorder,
    ) -> kube::Result<ObjectMeta> {
        let (key, name) = (Key::of(&render), &configuration.name);
        let is_overridden = render.annotations().contains_key(OS_IMAGE_OVERRIDDEN_ANNOTATION);
        let metadata = match self.machine_configs.get(&key) {
            Ok(Some(found)) => {
                self.repair(pool, &found.metadata, Some(&found.spec), render).await?
            }
            Err(Undecodable { metadata, .. }) => self.repair(pool, &metadata, None, render).await?,
            Ok(None) => {
                let render =
                    MachineConfig { metadata: stored::metadata(pool, &render, None), ..render };
                let metadata = self.writer.create_typed(&render).await?.metadata;
                let note =
                    format!("{name} generated from {} MachineConfigs", configuration.source.len());
                recorder.normal(pool, "RenderedConfigGenerated", note);
                if is_overridden {
                    let note = format!("The base image is {}", render.spec.os_image_url);
                    let created = MachineConfig { metadata: metadata.clone(), ..render };
                    recorder.normal(&created, "OSImageURLOverridden", note);
                }
                metadata
            }
        };

        if pool.spec.configuration != configuration {
            let patch = json!({
                "metadata": {"resourceVersion": pool.metadata.resource_version},
                "spec": {"configuration": configuration},
            });
            let key = Key::of(pool);
            let patched =
                self.writer.patch::<MachineConfigPool>(&key, Patch::Merge(&patch)).await?;
            tracing::info!(render = name, "the pool has a new configuration");
            *pool = patched.decode()?;
            self.pools.wait_for_version(&patched.metadata).await;
        }
        self.overridden.with_label_values(&[&pool.name_any()]).set(is_overridden.into());
        self.machine_configs.wait_for_version(&metadata).await;
        Ok(metadata)
    }

    /// Makes a stored render, whose spec may not decode, equal to `wanted`.
    async fn repair(
        &self,
        pool: &MachineConfigPool,
        found: &ObjectMeta,
        found_spec: Option<&MachineConfigSpec>,
        wanted: MachineConfig,
    ) -> kube::Result<ObjectMeta> {
        let spec = Some(&wanted.spec).filter(|&spec| found_spec != Some(spec));
        let Some(repair) =
            stored::repair(found, &stored::metadata(pool, &wanted, Some(found)), spec)
        else {
            return Ok(found.clone());
        };
        let patch = json_patch(repair)?;
        Ok(self.writer.patch::<MachineConfig>(&Key::of(&wanted), patch).await?.metadata)
    }
}
