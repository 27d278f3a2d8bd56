//! A pool with its MachineConfig and MachineOSConfig. The other suites use this file too.

#![allow(dead_code, reason = "each suite uses a part")]

use machinist_harness::{Api, condition, eventually};
use serde_json::{Value, json};

pub(crate) const CONFIG: &str = "MachineOSConfig";
pub(crate) const BUILD: &str = "MachineOSBuild";
pub(crate) const POOL: &str = "MachineConfigPool";
pub(crate) const POLICY: &str = "MachineOSPolicy";
pub(crate) const MOTD: &str = "/etc/motd";

/// A label or annotation of OpenShift's.
pub(crate) fn key(name: &str) -> String {
    format!("machineconfiguration.openshift.io/{name}")
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

pub(crate) fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub(crate) fn steps(content: &str) -> Value {
    json!({"containerFile": [{"content": content}]})
}

pub(crate) fn secret(name: &str, docker_config: &Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": docker_config.to_string()},
    })
}

fn object(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": key("v1"), "kind": kind, "metadata": metadata, "spec": spec})
}

pub(crate) struct Pool {
    api: Api,
    pub(crate) name: String,
    /// `host/path`, where its images go.
    pub(crate) repository: String,
}

impl Pool {
    /// A pool that the cluster already has.
    pub(crate) fn existing(api: &Api, name: &str, repository: String) -> Self {
        Self { api: api.clone(), name: name.into(), repository }
    }

    /// Creates a pool on `base` whose [`MOTD`] is `one`, and an empty Secret `push`.
    pub(crate) async fn create(api: &Api, name: &str, base: &str, repository: String) -> Self {
        let pool = Self::existing(api, name, repository);
        api.apply(secret("push", &json!({"auths": {}}))).await;
        pool.machine_config("base", json!({"osImageURL": base})).await;
        pool.set_motd("one").await;
        let selector = json!({"matchLabels": {key("role"): name}});
        let spec = json!({"machineConfigSelector": selector, "nodeSelector": selector});
        api.create(object(POOL, json!({"name": name}), spec)).await;
        pool
    }

    pub(crate) async fn machine_config(&self, purpose: &str, spec: Value) {
        let name = format!("{}-{purpose}", self.name);
        let metadata = json!({"name": name, "labels": {key("role"): self.name}});
        self.api.apply(object("MachineConfig", metadata, spec)).await;
    }

    /// Sets a MachineConfig to this Ignition config, less its version.
    pub(crate) async fn ignition(&self, purpose: &str, mut config: Value) {
        config["ignition"] = json!({"version": "3.5.0"});
        self.machine_config(purpose, json!({"config": config})).await;
    }

    pub(crate) async fn set_file(&self, path: &str, contents: &str) {
        let file = json!({"path": path, "contents": {"source": format!("data:,{contents}")}});
        let purpose = path.rsplit('/').next().unwrap();
        self.ignition(purpose, json!({"storage": {"files": [file]}})).await;
    }

    pub(crate) async fn set_motd(&self, contents: &str) {
        self.set_file(MOTD, contents).await;
    }

    /// The MachineOSConfig, with `more` merged into its spec.
    pub(crate) fn config_with(&self, more: Value) -> Value {
        let mut spec = json!({
            "machineConfigPool": {"name": self.name},
            "imageBuilder": {"imageBuilderType": "Job"},
            "renderedImagePushSecret": {"name": "push"},
            "renderedImagePushSpec": format!("{}:latest", self.repository),
        });
        json_patch::merge(&mut spec, &more);
        object(CONFIG, json!({"name": self.name}), spec)
    }

    pub(crate) async fn configure(&self, more: Value) {
        self.api.apply(self.config_with(more)).await;
    }

    pub(crate) async fn set_job_inputs(&self, globs: &[&str]) {
        self.set_policy(json!({"jobInputs": globs})).await;
    }

    pub(crate) async fn set_policy(&self, spec: Value) {
        let metadata = json!({"name": self.name});
        let version = "machinist.dev/v1alpha1";
        self.api
            .apply(
                json!({"apiVersion": version, "kind": POLICY, "metadata": metadata, "spec": spec}),
            )
            .await;
    }

    pub(crate) async fn annotate(&self, annotation: &str, value: &str) {
        let patch = json!({"metadata": {"annotations": {key(annotation): value}}});
        self.api.patch(CONFIG, &self.name, patch).await;
    }

    pub(crate) async fn config(&self) -> Value {
        self.api.get(CONFIG, &self.name).await
    }

    /// Waits until `Ready` has this reason for the latest spec, and gives its message.
    pub(crate) async fn wait_reason(&self, reason: &str) -> String {
        let has_reason = |config: &Value| {
            let ready = condition(config, "Ready");
            ready["reason"] == reason
                && ready["observedGeneration"] == config["metadata"]["generation"]
        };
        text(
            &condition(&self.api.wait_for(CONFIG, &self.name, has_reason).await, "Ready")["message"],
        )
    }

    /// Waits for the config to settle on a build other than `earlier`.
    pub(crate) async fn wait_ready_after(&self, earlier: &Built) -> Built {
        eventually("the config has a new build", async || {
            let config = self.config().await;
            let (status, annotations) = (&config["status"], &config["metadata"]["annotations"]);
            let name = &status["machineOSBuild"]["name"];
            if condition(&config, "Ready")["status"] == "True"
                && annotations[key("current-machine-os-build")] == *name
                && let Some(build) = self.api.get_opt(BUILD, &text(name)).await
                && build["metadata"]["uid"] != earlier.uid
                && build["status"]["digestedImagePushSpec"] == status["currentImagePullSpec"]
            {
                let (uid, image) = (&build["metadata"]["uid"], &status["currentImagePullSpec"]);
                return Ok(Built { name: text(name), uid: text(uid), image: text(image) });
            }
            Err(format!("{annotations:#} {status:#}"))
        })
        .await
    }

    pub(crate) async fn wait_ready(&self) -> Built {
        self.wait_ready_after(&Built::default()).await
    }

    /// Creates a MachineOSConfig that needs no Job, and waits for its image.
    pub(crate) async fn first_build(&self) -> Built {
        self.configure(json!({})).await;
        self.wait_ready().await
    }

    /// Edits [`MOTD`], and waits for the build after `earlier`.
    pub(crate) async fn edit(&self, earlier: &Built, motd: &str) -> Built {
        self.set_motd(motd).await;
        self.wait_ready_after(earlier).await
    }

    /// Waits until the pool's `ImageBuildDegraded` has this reason, and gives that condition.
    pub(crate) async fn wait_pool_reason(&self, reason: &str) -> Value {
        let degraded = |pool: &Value| condition(pool, "ImageBuildDegraded").clone();
        degraded(
            &self.api.wait_for(POOL, &self.name, |pool| degraded(pool)["reason"] == reason).await,
        )
    }
}

/// A build that has succeeded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Built {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) image: String,
}
