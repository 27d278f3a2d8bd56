//! The steps of workloads: what each does, and how its success shows when nothing goes wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use machinist_harness::{condition, eventually_eq};
use serde_json::{Value, json};

use crate::backup::{self, Backup};
use crate::invariants::SETTLING_TIME;
use crate::nodes::{NodeStep, WORKER};
use crate::pool::{self, BUILD, CONFIG, MOTD, POOL, Pool};
use crate::resource_override::{self as overrides, CRO, NEXT_SECRET, OPERAND, SECRET};
use crate::state::BOOTC_POOLS;
use crate::store::{BASE, BASE_VERSION, HOST, REPOSITORY, is_scratch, local};
use crate::world::{World, schemaless_crd};
use crate::{declared, kubelet, observer, signatures};

const BOOTC: &str = "node.bootc.dev/v1alpha1";
const MADE: (&str, &str) = ("/usr/made", "by the Job");

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Start,
    CreatePool,
    Configure,
    SetMotd(&'static str),
    /// The base's tag moves, and its old image is dropped.
    MoveBase,
    Rebuild,
    /// Creates a policy that follows the base, with a short minimum age.
    FollowBase,
    Recreate,
    /// Creates a policy whose `jobInputs` leave out [`MOTD`].
    NarrowJobInputs,
    ConfigureJob,
    RunJob,
    FinishJob,
    /// Adds [`MOTD`] to the policy's `jobInputs`, so that a Job must run.
    WidenJobInputs,
    /// Gives the signing Secret this many keys.
    SetKeys(usize),
    /// Creates a policy with `signing.trust`.
    Sign,
    Restore(Backup),
    InstallBootc,
    Follow,
    SetPaused(bool),
    /// Adds a MachineConfig that the pool refuses.
    AddInvalid,
    /// Waits longer than an image does before it is handed over.
    Outwait,
    RemoveInvalid,
    InstallOverride,
    RunOperand,
    EditOverride,
    ChangeCertificateLifetime,
    CreateConfigMapSink,
    SetHostname(&'static str),
    CreateResourceSink,
    SetEverySource,
    PrepareObserver,
    DeclareObserver,
    ChangeSetting,
    ChangePassword,
    MoveObservedPath,
    Nodes(NodeStep),
}

impl Step {
    pub(crate) async fn take(self, world: &World) {
        let api = &world.cluster;
        world.proxy.note(&format!("step {self:?}"));
        match self {
            Self::Start => world.replace_manager().await,
            Self::CreatePool => {
                let repository = format!("{HOST}/{REPOSITORY}");
                let pool = Pool::create(api, WORKER, BASE, repository).await;
                world.pool.get_or_init(|| pool);
            }
            Self::Configure => world.pool().configure(json!({})).await,
            Self::SetMotd(text) => world.pool().set_motd(text).await,
            Self::MoveBase => world.store().move_base().await,
            Self::Rebuild => {
                world.proxy.invariants.images.expect_rebuild(WORKER);
                world.pool().annotate("rebuild", "").await;
            }
            Self::FollowBase => {
                world.proxy.invariants.images.expect_rebuild(WORKER);
                world.pool().set_policy(json!({"base": {"follow": {"minimumAge": "1s"}}})).await;
            }
            Self::Recreate => {
                api.delete(CONFIG, WORKER).await;
                world.pace().await;
                world.pool().configure(json!({})).await;
            }
            Self::NarrowJobInputs => world.pool().set_job_inputs(&["/etc/pki/**"]).await,
            Self::WidenJobInputs => world.pool().set_job_inputs(&["/etc/pki/**", MOTD]).await,
            Self::SetKeys(count) => signatures::set_keys(api, count).await,
            Self::Sign => signatures::switch_on(api, WORKER).await,
            Self::Restore(backup) => backup::restore(world, backup).await,
            Self::ConfigureJob => world.pool().configure(pool::steps("RUN make")).await,
            Self::RunJob => kubelet::run_job(world).await,
            Self::FinishJob => kubelet::finish_job(world, MADE).await,
            Self::InstallBootc => api.install_crds(&[schemaless_crd(BOOTC, "BootcNodePool")]).await,
            Self::Follow => {
                let metadata =
                    json!({"name": WORKER, "annotations": {"machinist/follows": WORKER}});
                let pool =
                    json!({"apiVersion": BOOTC, "kind": "BootcNodePool", "metadata": metadata});
                api.request("POST", BOOTC_POOLS, Some(("application/json", &pool))).await.unwrap();
            }
            Self::SetPaused(paused) => {
                api.patch(POOL, WORKER, json!({"spec": {"paused": paused}})).await;
            }
            Self::AddInvalid => {
                world.pool().machine_config("invalid", json!({"extensions": ["unknown"]})).await;
            }
            Self::Outwait => tokio::time::sleep(SETTLING_TIME + Duration::from_millis(500)).await,
            Self::RemoveInvalid => api.delete("MachineConfig", "worker-invalid").await,
            Self::InstallOverride => overrides::set_memory_percent(api, 50).await,
            Self::RunOperand => {
                let webhook = overrides::Webhook::serve(api).await;
                world.webhook.get_or_init(|| webhook);
                kubelet::run_deployment(api, OPERAND).await;
            }
            Self::EditOverride => {
                let spec = json!({
                    "podResourceOverride": {"spec": {"memoryRequestToLimitPercent": 25}},
                    "deploymentOverrides": {"nodeSelector": {"role": "infra"}},
                });
                api.patch(CRO, "cluster", json!({"spec": spec})).await;
                world.pace().await;
                let own = json!({"podResourceOverride": {"memoryRequestToLimitPercent": 10}});
                api.create(overrides::resource_override("own", own)).await;
                world.pace().await;
                overrides::opted_in(api, api.namespace()).await;
            }
            Self::ChangeCertificateLifetime => {
                world.flags.borrow_mut().push("--webhook-certificate-lifetime=30days".into());
                world.replace_manager().await;
            }
            Self::CreateConfigMapSink => observer::create_sink(api, "kind: Config\n").await,
            Self::SetHostname(hostname) => set_hostname(world, hostname).await,
            Self::CreateResourceSink => _ = api.create(observer::operator(&json!({}))).await,
            Self::PrepareObserver => declared::prepare(api).await,
            Self::DeclareObserver => declared::declare(api, "old").await,
            Self::ChangeSetting => declared::set_setting(api, "two").await,
            Self::ChangePassword => declared::set_password(api, "two").await,
            Self::MoveObservedPath => declared::declare(api, "new").await,
            Self::Nodes(step) => step.take(world).await,
            Self::SetEverySource => {
                api.create_namespace(observer::IMAGES_NAMESPACE).await;
                for source in every_source()["objects"].as_array().unwrap() {
                    observer::put(api, source.clone()).await;
                    world.pace().await;
                }
            }
        }
    }

    /// Waits for what the step is meant to bring about. A state is recorded only after that.
    pub(crate) async fn confirm(self, world: &World) {
        let api = &world.cluster;
        let has = async |kind, name, pointer, value: Value| {
            api.wait_for(kind, name, |object| object.pointer(pointer) == Some(&value)).await;
        };
        match self {
            Self::Start => world.manager().process.wait_ready().await,
            Self::CreatePool => {
                _ = api.wait_condition(POOL, WORKER, "RenderDegraded", "False").await
            }
            Self::Configure | Self::Recreate => wait_file(world, MOTD, "one").await,
            Self::SetMotd(text) => {
                wait_file(world, MOTD, text).await;
                wait_file(world, BASE_VERSION, "old").await;
                assert!(api.list("Job").await.is_empty(), "an edit has started a Job");
            }
            Self::MoveBase | Self::NarrowJobInputs | Self::SetPaused(_) => {}
            Self::Rebuild | Self::FollowBase => wait_file(world, BASE_VERSION, "new").await,
            Self::ConfigureJob | Self::WidenJobInputs => {
                api.wait_list("Job", |jobs| jobs.len() == 1).await;
            }
            Self::Sign => wait_trusting(world, 1).await,
            Self::SetKeys(1) => {}
            Self::SetKeys(count) => wait_trusting(world, count).await,
            Self::Restore(_) => {
                wait_file(world, MADE.0, MADE.1).await;
                wait_file(world, BASE_VERSION, "old").await;
                wait_tidy(world).await;
                assert_eq!(world.store().contents().digests().len(), 1, "another image is built");
            }
            Self::RunJob => {
                let is_building = |build: &Value| condition(build, "Building")["status"] == "True";
                let builds = async || api.list(BUILD).await.iter().any(is_building);
                eventually_eq("a build runs", true, builds).await;
            }
            Self::FinishJob => {
                wait_file(world, MADE.0, MADE.1).await;
                wait_tidy(world).await;
                for kind in ["Job", "Pod", "ConfigMap"] {
                    api.wait_list(kind, <[Value]>::is_empty).await;
                }
            }
            Self::InstallBootc => {
                let watched =
                    async || world.proxy.ledger.lock().watched.contains_key("bootcnodepools");
                eventually_eq("the new kind is watched", true, watched).await;
            }
            Self::AddInvalid => _ = api.wait_condition(CONFIG, WORKER, "Ready", "False").await,
            Self::Outwait => {
                let follower = api.get("BootcNodePool", WORKER).await;
                assert!(follower["spec"].is_null(), "half of a change has been handed over");
            }
            Self::Follow if api.get(POOL, WORKER).await["spec"]["paused"] == true => {}
            Self::Follow | Self::RemoveInvalid => {
                let image = world.pool().wait_ready().await.image;
                has("BootcNodePool", WORKER, "/spec/image/ref", image.into()).await;
            }
            Self::InstallOverride => _ = api.wait_exists("Deployment", OPERAND).await,
            Self::RunOperand => _ = api.wait_condition(CRO, "cluster", "Available", "True").await,
            Self::EditOverride => {
                has("Deployment", OPERAND, "/metadata/generation", 2.into()).await;
                // It is in the manager's namespace, which is exempt.
                api.wait_condition("ResourceOverride", "own", "Ignored", "True").await;
            }
            Self::ChangeCertificateLifetime => {
                let authorities = |secret: &Value| {
                    overrides::decoded(&secret["data"]["ca.crt"]).matches("BEGIN").count()
                };
                api.wait_for("Secret", SECRET, |secret| authorities(secret) == 2).await;
                api.wait_gone("Secret", NEXT_SECRET).await;
            }
            Self::CreateConfigMapSink | Self::PrepareObserver => {}
            Self::DeclareObserver => declared::wait_rolled(api, "old: one", 1).await,
            Self::ChangeSetting => declared::wait_rolled(api, "old: two", 2).await,
            Self::ChangePassword => declared::wait_rolled(api, "old: two", 3).await,
            Self::MoveObservedPath => declared::wait_rolled(api, "new: two", 4).await,
            Self::Nodes(step) => step.confirm(world).await,
            Self::SetHostname(hostname) => wait_hostname(world, hostname).await,
            Self::CreateResourceSink => {
                api.wait_for(observer::OPERATOR, "cluster", |sink| sink["status"].is_object())
                    .await;
            }
            Self::SetEverySource => {
                let expected = every_source()["expected"].take();
                has(observer::OPERATOR, "cluster", "/spec/observedConfig", expected).await;
            }
        }
    }
}

fn every_source() -> Value {
    let mut cases = observer::cases().into_iter();
    cases.find(|case| case["description"] == "every source at once").unwrap()
}

/// Waits until the config is ready with an image that has this file.
pub(crate) async fn wait_file(world: &World, path: &str, contents: &str) {
    let probe = async || {
        let config = world.pool().config().await;
        let image = config["status"]["currentImagePullSpec"].as_str();
        let image = image.filter(|_| condition(&config, "Ready")["status"] == "True");
        let image = image.ok_or_else(|| config["status"].to_string())?;
        let image = world.store().registry.pull(local(image)).await;
        (image.text(path) == contents).then_some(()).ok_or(image.text(path).to_owned())
    };
    world.wait_for(&format!("the image's {path} says {contents}"), probe).await;
}

/// Waits until the config is ready with an image that trusts this many keys.
async fn wait_trusting(world: &World, count: usize) {
    let trusted = async || {
        let build = world.cluster.get(BUILD, &world.pool().wait_ready().await.name).await;
        signatures::key_ids(&build, "machinist/foundation", "trust").len()
    };
    eventually_eq("the image trusts the keys", count, trusted).await;
}

/// Waits until one build is left, and every image in the registry is a finished one.
pub(crate) async fn wait_tidy(world: &World) {
    let probe = async || {
        let builds: Vec<_> = world.cluster.list(BUILD).await.iter().map(pool::name).collect();
        let registry = world.store().contents();
        let (tags, images): (Vec<_>, BTreeSet<_>) = registry.tags().into_iter().unzip();
        let is_tidy = matches!(&builds[..], [build] if tags.contains(build))
            && !tags.iter().any(|tag| is_scratch(tag))
            && images == registry.digests().into_iter().collect();
        is_tidy.then_some(()).ok_or(format!("builds {builds:?}, tags {tags:?}"))
    };
    world.wait_for("only the current build and finished images are left", probe).await;
}

pub(crate) async fn set_hostname(world: &World, hostname: &str) {
    let image = json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Image", "metadata": {"name": "cluster"},
        "spec": {}, "status": {"internalRegistryHostname": hostname},
    });
    observer::put(&world.cluster, image).await;
}

pub(crate) async fn wait_hostname(world: &World, hostname: &str) {
    let expected =
        json!({"kind": "Config", "dockerPullSecret": {"internalRegistryHostname": hostname}});
    observer::wait_rolled(&world.cluster, &expected).await;
}
