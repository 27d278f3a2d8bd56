//! Takes a snapshot from the caches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::machineconfiguration::ControllerConfig;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig, digest_of};
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::Key;

use crate::controller::Builds;
use crate::desired::Desired;
use crate::registry::{Access, Login};
use crate::signing::{self, Signer, SigningInputs};
use crate::snapshot::{Notes, Snapshot};
use crate::state::BuildRecord;
use crate::status::WAITING_FOR_POOL;

impl Builds {
    pub(crate) async fn snapshot(
        &self,
        key: &Key,
        config: Option<Arc<MachineOSConfig>>,
    ) -> anyhow::Result<Snapshot> {
        let caches = &self.caches;
        let pool_key =
            Key::cluster(config.as_ref().map_or(&key.name, |it| &it.spec.machine_config_pool.name));
        let cluster_key = Key::cluster(ControllerConfig::NAME);
        let (pool, builds) =
            (caches.pools.last_good(&pool_key), caches.builds_by_config.get(&key.name));
        let render_key =
            Key::cluster(pool.as_ref().map_or("", |pool| &pool.spec.configuration.name));
        // Do not build from the last good version of an object that no longer decodes.
        let undecodable = (caches.pools.get(&pool_key).err())
            .or(caches.policies.get(&pool_key).err())
            .or(caches.cluster.get(&cluster_key).err())
            .or(caches.renders.get(&render_key).err());

        let names =
            builds.iter().map(|build| &build.spec.machine_config.name).chain([&render_key.name]);
        let renders = names.filter_map(|name| caches.renders.last_good(&Key::cluster(name)));
        let mut renders: HashMap<_, _> =
            renders.map(|render| (render.name_any(), render)).collect();
        // The pool's event can arrive before that of its new render.
        let is_missing = !render_key.name.is_empty() && !renders.contains_key(&render_key.name);
        if is_missing && config.is_some() && undecodable.is_none() {
            renders.extend(
                self.writer.get(&render_key).await?.map(|it| (render_key.name, Arc::new(it))),
            );
        }

        let absent = || Verdict::reconciling(WAITING_FOR_POOL, "There is no MachineOSConfig");
        let push =
            config.as_ref().map_or_else(|| Err(absent()), |config| caches.push_login(config));
        let pull =
            config.as_ref().map_or_else(|| Err(absent()), |config| caches.pull_login(config));
        let policy = caches.policies.last_good(&pool_key);
        let signing = match &config {
            Some(config) => self.signing(config, policy.as_deref(), &builds).await,
            None => SigningInputs::default(),
        };
        let push_access = push.clone().map(|push| Access {
            signer: signing.signer().cloned(),
            ..self.access(Login::default(), push)
        });
        let access = push.and_then(|push| {
            let (signer, base_keys) =
                (signing.signer.clone()?, signing::base_keys(policy.as_deref())?);
            Ok(Access { signer, base_keys, ..self.access(pull?, push) })
        });
        let mut snapshot = Snapshot {
            options: self.options.clone(),
            namespace: caches.namespace.clone(),
            now: Timestamp::now(),
            config,
            pool,
            policy,
            cluster: caches.cluster.last_good(&cluster_key),
            jobs: builds
                .iter()
                .map(|it| (it.name_any(), caches.job_objects(&it.name_any())))
                .collect(),
            builds,
            renders,
            desired: Err(absent()),
            signing,
            push_access,
            access,
            base_answer: None,
            node_architectures: BTreeSet::new(),
            has_follower: false,
            pinned_arguments: None,
            arguments_in_use: Vec::new(),
            tasks: HashMap::new(),
            notes: Notes::default(),
        };
        if let (Some(pool), Some(policy)) = (&snapshot.pool, &snapshot.policy)
            && let Some(pin) = &policy.spec.pin
        {
            snapshot.node_architectures = caches.node_architectures(pool).into_keys().collect();
            let is_rolled_out =
                policy.spec.rollout.is_some() && self.options.has_rollout_controller;
            snapshot.has_follower = is_rolled_out || caches.has_follower(&key.name);
            let builds = caches.builds.list();
            let arguments_of = |digest: &str| {
                let mut of_image =
                    builds.iter().filter(|it| it.image().map(digest_of) == Some(digest));
                of_image.find_map(|build| snapshot.kernel_arguments(build))
            };
            let in_use = caches.digests_in_use(pool, &key.name);
            (snapshot.pinned_arguments, snapshot.arguments_in_use) = (
                arguments_of(digest_of(pin)),
                in_use.iter().filter_map(|it| arguments_of(it)).collect(),
            );
        }
        if let Some(error) = undecodable {
            snapshot.desired = Err(Verdict::stalled("InvalidObject", error.to_string()));
        } else if let Some(config) = snapshot.live_config() {
            snapshot.desired =
                Desired::new(&snapshot, config, |pool| caches.node_architectures(pool));
        }
        Ok(snapshot)
    }

    pub(crate) async fn signer(
        &self,
        config: &MachineOSConfig,
        policy: Option<&MachineOSPolicy>,
    ) -> Result<Option<Signer>, Verdict> {
        let secret = |name: &str| self.caches.secrets.last_good(&self.caches.key(name));
        self.keyrings.signer(config, policy, secret).await
    }

    async fn signing(
        &self,
        config: &MachineOSConfig,
        policy: Option<&MachineOSPolicy>,
        builds: &[Arc<MachineOSBuild>],
    ) -> SigningInputs {
        let mut inputs =
            SigningInputs { signer: self.signer(config, policy).await, ..SigningInputs::default() };
        let trusting =
            builds.iter().filter(|it| BuildRecord::of(it).is_some_and(|it| !it.trust.is_empty()));
        let digests = Vec::from_iter(trusting.filter_map(|build| build.image().map(digest_of)));
        if !digests.is_empty() {
            inputs.users = self.caches.users_of(&digests);
        }
        inputs
    }

    pub(crate) fn access(&self, pull: Login, push: Login) -> Access {
        let cluster = self.caches.cluster.last_good(&Key::cluster(ControllerConfig::NAME));
        Access::new(pull, push, &self.options, cluster.as_ref().map(|cluster| &cluster.spec))
    }
}
