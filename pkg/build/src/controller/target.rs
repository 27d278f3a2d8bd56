//! Makes the wanted build exist, replacing one of its name that will not do.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_api::os_build::{BuildState, MachineOSBuild, MachineOSConfig};
use machinist_image::Reference;
use machinist_runtime::Key;
use serde_json::json;

use super::pass::{Pass, annotate};
use crate::foundation::{Recipe, Record};
use crate::names::ARCHITECTURE_LABEL;
use crate::names::{self, is_terminating};
use crate::plan::{self, History, Rebuild};
use crate::report::{Problem, Progress};

/// What the wanted build is made from.
pub(super) struct Inputs {
    pub(super) config: Arc<MachineOSConfig>,
    pub(super) pool: Arc<MachineConfigPool>,
    pub(super) render: Arc<MachineConfig>,
    pub(super) recipe: Recipe,
}

fn waiting(message: String) -> Option<Progress> {
    Some(Progress::Waiting(Problem::new("WaitingForPool", message)))
}

pub(super) fn replacing(name: &str) -> Progress {
    Progress::Building(format!("Waiting for the earlier MachineOSBuild {name} to be removed"))
}

impl Pass<'_> {
    /// Takes the wanted build as far as it can go now. `None` if there is no config.
    pub(super) async fn pursue_target(&mut self) -> anyhow::Result<Option<Progress>> {
        let Some(mut config) = self.live_config() else { return Ok(None) };
        let (caches, pool_name) = (&self.shared.caches, &config.spec.machine_config_pool.name);
        // The last good version of an object that no longer decodes is nothing to build from.
        caches.pools.get(&Key::cluster(pool_name))?;
        caches.cluster.get(&Key::cluster(ControllerConfig::NAME))?;

        let Some(pool) = self.pool.clone() else {
            self.stop_unfinished("its pool is gone").await?;
            return Ok(waiting(format!("MachineConfigPool {pool_name} does not exist")));
        };
        let hold = plan::pool_hold(&pool).map(Progress::Waiting);
        let Some(render) = self.render(&pool.spec.configuration.name).await? else {
            return Ok(hold.or(waiting(format!("Pool {pool_name} has no rendered MachineConfig"))));
        };

        if Rebuild::of(&config) == Rebuild::Requested && plan::seed(&config).is_none() {
            let token = config.resource_version().unwrap_or_default();
            let accepted =
                json!({names::REBUILDING: format!("{}{token}", Rebuild::ACCEPTED_PREFIX)});
            config = self.patch_config(&config, annotate(accepted)).await?;
            self.shared.events.normal(&*config, "RebuildRequested", "The image will be built anew");
        }
        let recipe = self.recipe(&config, &pool, &render);
        let wanted = names::target(&config, &pool.spec.configuration, &render);
        let inputs = Inputs { config, pool, render, recipe };
        self.pursue(&inputs, wanted, hold).await.map(Some)
    }

    async fn pursue(
        &mut self,
        inputs: &Inputs,
        wanted: MachineOSBuild,
        hold: Option<Progress>,
    ) -> anyhow::Result<Progress> {
        let name = wanted.name_any();
        self.shared.caches.builds.get(&Key::cluster(&name))?;
        let build = match (self.build(&name), hold) {
            (Some(old), _)
                if is_terminating(&*old) || plan::is_abandoned(&old, Some(&inputs.config)) =>
            {
                return Ok(replacing(&name));
            }
            (Some(build), _) if !plan::is_outdated(&build, &inputs.config, &inputs.recipe) => build,
            (_, Some(hold)) => {
                self.stop_unfinished("it is superseded").await?;
                return Ok(hold);
            }
            (Some(old), None) => {
                self.delete_build(&old, "it is to be built anew").await?;
                return Ok(replacing(&name));
            }
            (None, None) => match self.complete(inputs, wanted) {
                Ok(wanted) => self.create(wanted, &inputs.recipe).await?,
                Err(problem) => return Ok(Progress::Blocked(problem)),
            },
        };
        self.target = Some(name);

        let (build, progress) = match build.state() {
            Some(state) if state.has_ended() => (build, None),
            _ => self.run(inputs, build).await?,
        };
        let build = self.note_unnamed_inputs(build, &inputs.recipe).await?;
        Ok(match build.state() {
            Some(BuildState::Succeeded) => self.verify_image(&inputs.config, &build).await?,
            Some(BuildState::Failed) => Progress::Failed,
            Some(BuildState::Interrupted) => Progress::Interrupted,
            _ => progress.unwrap_or_else(|| {
                Progress::Building(format!("MachineOSBuild {} is in progress", build.name_any()))
            }),
        })
    }

    /// For a build that another program made.
    async fn note_unnamed_inputs(
        &mut self,
        build: Arc<MachineOSBuild>,
        recipe: &Recipe,
    ) -> anyhow::Result<Arc<MachineOSBuild>> {
        let has = |key| names::annotation(&*build, key).is_some();
        let has_ended = build.state().is_some_and(BuildState::has_ended);
        if !has_ended || has(names::FOUNDATION) || has(names::UNNAMED_INPUTS) {
            return Ok(build);
        }
        let hash = plan::unnamed_inputs(&build, recipe);
        self.patch_build(&build, annotate(json!({names::UNNAMED_INPUTS: hash}))).await
    }

    /// Nothing follows a build that is not the wanted one, so it would seem to run for ever.
    async fn stop_unfinished(&mut self, why: &str) -> anyhow::Result<()> {
        for build in self.builds.clone() {
            if !is_terminating(&*build) && !build.state().is_some_and(BuildState::has_ended) {
                self.delete_build(&build, why).await?;
            }
        }
        Ok(())
    }

    async fn render(&self, name: &str) -> anyhow::Result<Option<Arc<MachineConfig>>> {
        let key = Key::cluster(name);
        Ok(match self.shared.caches.renders.get(&key)? {
            // The pool's event can overtake that of its new render.
            None if !name.is_empty() => self.shared.writer.get(&key).await?.map(Arc::new),
            cached => cached,
        })
    }

    fn recipe(
        &self,
        config: &MachineOSConfig,
        pool: &MachineConfigPool,
        render: &MachineConfig,
    ) -> Recipe {
        let bundle = self.cluster.as_ref().and_then(|c| c.spec.additional_trust_bundle.as_ref());
        let recipe = |architecture: &str| {
            Recipe::new(&render.spec, Some(&config.spec), architecture)
                .with_trust_bundle(bundle.map_or(&[], |pem| &pem.0))
        };
        if let Some(architecture) = machinist_osconfig::selected_architecture(pool) {
            return recipe(architecture);
        }
        let for_all = recipe("");
        if !for_all.needs_job() && config.spec.container_file.iter().all(Vec::is_empty) {
            return for_all;
        }

        let mut nodes = BTreeMap::new();
        if let Some(Ok(selector)) = pool.spec.node_selector.clone().map(Selector::try_from) {
            for node in self.shared.caches.nodes.list() {
                let architecture = node.labels().get(ARCHITECTURE_LABEL);
                if let Some(architecture) = architecture.filter(|_| selector.matches(node.labels()))
                {
                    *nodes.entry(architecture.clone()).or_default() += 1;
                }
            }
        }
        let last = History::new(config, &self.builds).last_architecture();
        recipe(&machinist_osconfig::node_architecture(&nodes, last))
    }

    /// Adds what the Go original's builds do not have.
    fn complete(
        &self,
        inputs: &Inputs,
        mut build: MachineOSBuild,
    ) -> Result<MachineOSBuild, Problem> {
        let Inputs { config, recipe, .. } = inputs;
        if let Some(image) = plan::seed(config) {
            self.push_login(&config.spec.rendered_image_push_secret.name)?;
            if !image.parse::<Reference>().is_ok_and(|image| image.digest().is_some()) {
                let message =
                    format!("{}: {image:?} is not a reference by digest", names::PRE_BUILT);
                return Err(Problem::new("InvalidPreBuiltImage", message));
            }
            build.spec.rendered_image_push_spec = config.spec.rendered_image_push_spec.clone();
            build.labels_mut().insert(names::PRE_BUILT.into(), "true".into());
            build.annotations_mut().insert(names::PRE_BUILT.into(), image.into());
            return Ok(build);
        }

        build.finalizers_mut().push(names::FINALIZER.into());
        let token = Rebuild::of(config).token();
        let given = recipe.base.parse::<Reference>().ok().and_then(|base| base.digest().cloned());
        let recorded = || History::new(config, &self.builds).base_digest(&recipe.base);
        let digest =
            given.map(|d| d.to_string()).or_else(|| recorded().filter(|_| token.is_none()));
        let record = digest.map(|digest| Record::new(recipe, &digest, &config.spec));
        let annotations = build.annotations_mut();
        annotations.extend(token.map(|token| (names::REBUILDING.into(), token.into())));
        annotations.extend(record.map(|record| (names::FOUNDATION.into(), record.to_annotation())));
        Ok(build)
    }

    async fn create(
        &mut self,
        mut wanted: MachineOSBuild,
        recipe: &Recipe,
    ) -> anyhow::Result<Arc<MachineOSBuild>> {
        if Record::of(&wanted).is_none() {
            let hash = plan::unnamed_inputs(&wanted, recipe);
            wanted.annotations_mut().insert(names::UNNAMED_INPUTS.into(), hash);
        }
        let written = self.shared.writer.create::<MachineOSBuild>(&json!(wanted)).await?;
        let build = self.note_build(&written)?;
        let note = format!("Building {}", build.spec.machine_config.name);
        self.shared.events.normal(&*build, "BuildStarted", note);
        Ok(build)
    }
}
