//! A real registry whose content is read from its folder, which shows untagged images too.

use std::fs;
use std::path::{Path, PathBuf};

use machinist_harness::{Image, Registry, RegistryOptions, scratch_dir};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

/// What the manager calls the registry, which it reaches through `HTTP_PROXY`. With no port in
/// them, references and digests are the same in every run.
pub(crate) const HOST: &str = "registry.invalid";
pub(crate) const REPOSITORY: &str = "os";

static IDLE: Mutex<Vec<Store>> = Mutex::new(Vec::new());

pub(crate) struct Store {
    pub(crate) registry: Registry,
    /// By digest, under [`HOST`].
    pub(crate) base: String,
    dir: TempDir,
}

impl Store {
    /// A registry that holds the base image and nothing else.
    pub(crate) async fn lease() -> Self {
        let idle = IDLE.lock().pop();
        if let Some(store) = idle {
            let repository = store.contents().0;
            if repository.exists() {
                fs::remove_dir_all(repository).unwrap();
            }
            return store;
        }
        let (dir, mut options) = (scratch_dir(), RegistryOptions::default());
        let storage =
            json!({"filesystem": {"rootdirectory": dir.path()}, "delete": {"enabled": true}});
        options.config.insert("storage".into(), storage);
        let registry = Registry::start_with(options).await;
        let base = registry.push("base:latest", &Image::minimal_os()).await;
        Self { base: base.replace(registry.host(), HOST), registry, dir }
    }

    pub(crate) fn give_back(self) {
        IDLE.lock().push(self);
    }

    pub(crate) fn contents(&self) -> Contents {
        Contents(self.dir.path().join("docker/registry/v2/repositories").join(REPOSITORY))
    }
}

/// A reference as the test's own client takes it.
pub(crate) fn local(reference: &str) -> &str {
    reference.trim_start_matches(HOST).trim_start_matches('/')
}

/// The repository that builds are pushed to.
pub(crate) struct Contents(PathBuf);

impl Contents {
    pub(crate) fn digests(&self) -> Vec<String> {
        // By the folder's name: a link is empty for a moment while the same image is pushed again.
        let revisions = links(&self.0.join("_manifests/revisions/sha256"), "link");
        revisions.map(|(hex, _)| format!("sha256:{hex}")).collect()
    }

    /// Each tag with its digest.
    pub(crate) fn tags(&self) -> Vec<(String, String)> {
        links(&self.0.join("_manifests/tags"), "current/link").collect()
    }

    pub(crate) fn has(&self, image: &str) -> bool {
        self.digests().iter().any(|digest| image == format!("{HOST}/{REPOSITORY}@{digest}"))
    }
}

fn links(folder: &Path, link: &'static str) -> impl Iterator<Item = (String, String)> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(move |entry| {
        let digest = fs::read_to_string(entry.path().join(link)).ok()?;
        Some((entry.file_name().into_string().unwrap(), digest))
    })
}
