//! A cluster, a registry with the bootable base, and a manager that builds images on it.

use std::io::Read;
use std::process::Command;

use flate2::read::GzDecoder;
use machinist_harness::{Cluster, Machinist, Registry, eventually, output, sha256_digest, tool};
use serde_json::{Value, json};

use super::base_path;
use super::pool::{BUILD, POLICY, POOL, Pool, text};

/// An image in the site's registry.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    /// By digest. It is valid inside the guest too.
    pub(crate) reference: String,
}

pub(crate) struct Site {
    /// The pool `worker`, whose images go to the repository `os`.
    pub(crate) pool: Pool,
    /// The base, which a host can run too.
    pub(crate) base: Image,
    _manager: Machinist,
    pub(crate) registry: Registry,
    pub(crate) cluster: Cluster,
}

impl Site {
    pub(crate) async fn start() -> Self {
        Self::start_with(json!({})).await
    }

    /// Gives the pool an Ignition config before its first render, since disks cannot be added
    /// later.
    pub(crate) async fn start_with(config: Value) -> Self {
        Self::start_controllers("render,build", config).await
    }

    /// Also runs the rollout controller, with a policy that has it update the pool's nodes.
    pub(crate) async fn with_rollout() -> Self {
        let site = Self::start_controllers("render,build,rollout", json!({})).await;
        site.set_rollout(json!({})).await;
        site
    }

    async fn start_controllers(controllers: &str, config: Value) -> Self {
        let cluster = Cluster::lease().await;
        let registry = Registry::start().await;
        let repository = format!("{}/os", registry.host());
        let tagged = format!("{}/base:latest", registry.host());
        output(
            Command::new(tool("skopeo"))
                .args(["--insecure-policy", "copy", "--dest-tls-verify=false", "--dest-no-creds"])
                .arg(format!("oci:{}:latest", base_path("image").display()))
                .arg(format!("docker://{tagged}")),
        );
        let (digest, _) = registry.manifest(&tagged).await.unwrap();
        let reference = format!("{}/base@{digest}", registry.host());

        let pool = Pool::create(&cluster, "worker", &reference, repository).await;
        pool.ignition("initial", config).await;
        let manager = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), &cluster)
            .args(&["--controllers", controllers, "--leader-elect=false"])
            .args(&["--insecure-registry", registry.host()])
            .start()
            .await;
        cluster
            .wait_for(POOL, "worker", |pool| pool["spec"]["configuration"]["name"].is_string())
            .await;
        Self { pool, base: Image { reference }, _manager: manager, registry, cluster }
    }

    /// Sets the policy's `rollout`, in place of the last. By default there is no soak.
    pub(crate) async fn set_rollout(&self, rollout: Value) {
        let mut spec = json!({"rollout": {"canary": {"soak": "0s"}}});
        json_patch::merge(&mut spec["rollout"], &rollout);
        self.pool.set_policy(spec).await;
    }

    /// Has the manager sign the pool's images, and makes each image require that signature.
    pub(crate) async fn require_signatures(&self) {
        let key =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        let metadata = json!({"name": "signing"});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"os.key": key},
        });
        self.cluster.apply(secret).await;
        let signing = json!({"secretName": "signing", "trust": true});
        self.cluster.patch(POLICY, "worker", json!({"spec": {"signing": signing}})).await;
    }

    /// Sets the spec of the test's MachineConfig, in place of the last. `config` needs no version.
    pub(crate) async fn declare(&self, mut spec: Value) {
        spec["config"]["ignition"]["version"] = "3.5.0".into();
        self.pool.machine_config("test", spec).await;
    }

    /// Declares a spec that differs from the last, and waits for the manager to build its image.
    pub(crate) async fn build(&self, spec: Value) -> Image {
        let render_of = |pool: &Value| pool["spec"]["configuration"]["name"].clone();
        let earlier = render_of(&self.cluster.get(POOL, "worker").await);
        self.declare(spec).await;
        let render = render_of(
            &self.cluster.wait_for(POOL, "worker", |pool| render_of(pool) != earlier).await,
        );
        self.pool.configure(json!({})).await;
        let reference = eventually(&format!("{render} is built"), async || {
            let built = self.pool.wait_ready().await;
            let build = self.cluster.get(BUILD, &built.name).await;
            let found = &build["spec"]["machineConfig"]["name"];
            if *found == render { Ok(built.image) } else { Err(format!("a build of {found}")) }
        })
        .await;
        Image { reference }
    }

    /// Pushes the base with one more gzipped layer, without the manager.
    pub(crate) async fn base_with_layer(&self, layer: &[u8]) -> Image {
        let (_, mut manifest) = self.registry.manifest(&self.base.reference).await.unwrap();
        let config = self.registry.blob("base", &text(&manifest["config"]["digest"])).await;
        let mut config: Value = serde_json::from_slice(&config).unwrap();
        let mut archive = Vec::new();
        GzDecoder::new(layer).read_to_end(&mut archive).unwrap();
        config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(sha256_digest(&archive).into());
        config["history"].as_array_mut().unwrap().push(json!({"created_by": "a test"}));

        let layer_type = "application/vnd.oci.image.layer.v1.tar+gzip";
        let layer = self.registry.push_blob("base", layer_type, layer.into()).await;
        manifest["layers"].as_array_mut().unwrap().push(layer);
        manifest["mediaType"] = "application/vnd.oci.image.manifest.v1+json".into();
        let config_type = text(&manifest["config"]["mediaType"]);
        manifest["config"] =
            self.registry.push_blob("base", &config_type, config.to_string().into()).await;
        let digest = text(&self.registry.push_manifest("base", &manifest).await["digest"]);
        Image { reference: format!("{}/base@{digest}", self.registry.host()) }
    }

    /// The loopback ports that a guest may reach.
    pub(super) fn ports(&self) -> Vec<u16> {
        let port = |address: &str| address.rsplit(':').next().unwrap().parse().expect("a port");
        vec![port(self.cluster.url()), port(self.registry.host())]
    }
}
