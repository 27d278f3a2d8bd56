//! A real registry whose content is read from its folder, which shows untagged images too.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use machinist_harness::{Entry, Image, Registry, RegistryOptions, scratch_dir};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// What the manager calls the registry, which it reaches through `HTTP_PROXY`. With no port in
/// them, references and digests are the same in every run.
pub(crate) const HOST: &str = "registry.invalid";
pub(crate) const REPOSITORY: &str = "os";
pub(crate) const BASE: &str = "registry.invalid/base:latest";
/// A file of the base that says `old`, or `new` once its tag has moved.
pub(crate) const BASE_VERSION: &str = "/usr/lib/base-version";

static IDLE: Mutex<Vec<Store>> = Mutex::new(Vec::new());

pub(crate) struct Store {
    pub(crate) registry: Registry,
    has_moved: AtomicBool,
    dir: TempDir,
}

impl Store {
    /// A registry that holds the old base and nothing else.
    pub(crate) async fn lease() -> Self {
        let idle = IDLE.lock().pop();
        if let Some(store) = idle {
            let repository = store.contents().repository;
            if repository.exists() {
                fs::remove_dir_all(repository).unwrap();
            }
            if store.has_moved.swap(false, Ordering::Relaxed) {
                store.replace_base("old").await;
            }
            return store;
        }
        let (dir, mut options) = (scratch_dir(), RegistryOptions::default());
        let storage =
            json!({"filesystem": {"rootdirectory": dir.path()}, "delete": {"enabled": true}});
        options.config.insert("storage".into(), storage);
        let registry = Registry::start_with(options).await;
        let store = Self { registry, has_moved: false.into(), dir };
        store.replace_base("old").await;
        store
    }

    pub(crate) fn give_back(self) {
        IDLE.lock().push(self);
    }

    /// Moves the base's tag and drops the old image with its layers, as Quay does.
    pub(crate) async fn move_base(&self) {
        self.has_moved.store(true, Ordering::Relaxed);
        self.replace_base("new").await;
    }

    async fn replace_base(&self, version: &str) {
        let repository = self.contents().repository.with_file_name("base");
        if repository.exists() {
            fs::remove_dir_all(repository).unwrap();
        }
        let image = Image::minimal_os().layer(&[Entry::file(BASE_VERSION, version)]);
        self.registry.push(local(BASE), &image).await;
    }

    pub(crate) fn contents(&self) -> Contents {
        let root = self.dir.path().join("docker/registry/v2");
        Contents {
            repository: root.join("repositories").join(REPOSITORY),
            blobs: root.join("blobs/sha256"),
        }
    }
}

/// A reference as the test's own client takes it.
pub(crate) fn local(reference: &str) -> &str {
    reference.trim_start_matches(HOST).trim_start_matches('/')
}

/// Whether a tag names what a Job starts from or pushes, rather than a finished image.
pub(crate) fn is_scratch(tag: &str) -> bool {
    tag.ends_with("-configs") || tag.ends_with("-job")
}

/// The repository that builds are pushed to.
pub(crate) struct Contents {
    repository: PathBuf,
    blobs: PathBuf,
}

impl Contents {
    pub(crate) fn digests(&self) -> Vec<String> {
        // By the folder's name: a link is empty for a moment while the same image is pushed again.
        let revisions = links(&self.repository.join("_manifests/revisions/sha256"), "link");
        revisions.map(|(hex, _)| format!("sha256:{hex}")).collect()
    }

    /// Each tag with its digest, which is empty for a moment while the tag is pushed.
    pub(crate) fn tags(&self) -> Vec<(String, String)> {
        links(&self.repository.join("_manifests/tags"), "current/link").collect()
    }

    /// Whether `image` can be pulled: its manifest is here, and so is each of its blobs.
    pub(crate) fn has(&self, image: &str) -> bool {
        let is_linked = |folder: &str, digest: &str| {
            self.repository.join(folder).join(digest.replace(':', "/")).join("link").exists()
        };
        image.strip_prefix(&format!("{HOST}/{REPOSITORY}@")).is_some_and(|digest| {
            is_linked("_manifests/revisions", digest) && {
                let config = self.manifest(digest)["config"]["digest"].take();
                let mut blobs = self.layers(digest);
                blobs.extend(config.as_str().map(str::to_owned));
                blobs.iter().all(|blob| is_linked("_layers", blob))
            }
        })
    }

    pub(crate) fn layers(&self, digest: &str) -> Vec<String> {
        let manifest = self.manifest(digest);
        let layers = manifest["layers"].as_array().into_iter().flatten();
        layers.map(|layer| layer["digest"].as_str().unwrap().to_owned()).collect()
    }

    /// A manifest, or another blob that is JSON.
    pub(crate) fn manifest(&self, digest: &str) -> Value {
        let hex = digest.trim_start_matches("sha256:");
        let path = self.blobs.join(&hex[..2]).join(hex).join("data");
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }
}

fn links(folder: &Path, link: &'static str) -> impl Iterator<Item = (String, String)> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(move |entry| {
        let digest = fs::read_to_string(entry.path().join(link)).ok()?;
        Some((entry.file_name().into_string().unwrap(), digest))
    })
}
