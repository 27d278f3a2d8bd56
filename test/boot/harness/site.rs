//! A cluster, a registry with the bootable base, and a manager that builds images on it.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;

use flate2::read::GzDecoder;
use machinist_harness::{Cluster, Machinist, Registry, eventually, output, sha256_digest, tool};
use serde_json::{Value, json};

use super::pool::{BUILD, POOL, Pool, text};
use super::{base_path, kernel_arguments};

/// An image in the site's registry.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    /// By digest. It is valid inside the guest too.
    pub(crate) reference: String,
    /// What its `kargs.d` lists, in order.
    pub(crate) kernel_arguments: Vec<String>,
}

pub(crate) struct Site {
    /// The pool `worker`, whose images go to the repository `os`.
    pub(crate) pool: Pool,
    /// The base, which a host can run too.
    pub(crate) base: Image,
    _machinist: Machinist,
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
        let machinist = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), &cluster)
            .args(&["--controllers=render,build", "--leader-elect=false"])
            .args(&["--insecure-registry", registry.host()])
            .start()
            .await;
        cluster
            .wait_for(POOL, "worker", |pool| pool["spec"]["configuration"]["name"].is_string())
            .await;
        let base = Image { reference, kernel_arguments: Vec::new() };
        Self { pool, base, _machinist: machinist, registry, cluster }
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
        self.image(reference).await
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
        self.image(format!("{}/base@{digest}", self.registry.host())).await
    }

    /// The loopback ports that a guest may reach.
    pub(super) fn ports(&self) -> Vec<u16> {
        let port = |address: &str| address.rsplit(':').next().unwrap().parse().expect("a port");
        vec![port(self.cluster.url()), port(self.registry.host())]
    }

    /// Reads `kargs.d` from the layers above the base, which has no such file itself.
    async fn image(&self, reference: String) -> Image {
        let base_layers = self.layers(&self.base.reference).await;
        let repository = reference.split(['/', '@']).nth(1).unwrap();
        let mut files = BTreeMap::new();
        for layer in &self.layers(&reference).await[base_layers.len()..] {
            let blob = self.registry.blob(repository, &text(&layer["digest"])).await;
            for entry in tar::Archive::new(GzDecoder::new(&blob[..])).entries().unwrap() {
                let mut entry = entry.unwrap();
                let path = entry.path().unwrap().to_string_lossy().into_owned();
                if path.contains("usr/lib/bootc/kargs.d/") && path.ends_with(".toml") {
                    let mut contents = String::new();
                    entry.read_to_string(&mut contents).unwrap();
                    files.insert(path, kernel_arguments::parse(&contents));
                }
            }
        }
        Image { reference, kernel_arguments: files.into_values().flatten().collect() }
    }

    async fn layers(&self, reference: &str) -> Vec<Value> {
        let (_, manifest) = self.registry.manifest(reference).await.expect("an image");
        manifest["layers"].as_array().expect("a manifest, not an index").clone()
    }
}
