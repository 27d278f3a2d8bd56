//! Base images of real size: Debian, alone or with copies of itself in further layers.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use machinist_harness::{RegistryClient, output, sha256_digest};
use serde_json::{Value, json};

/// Enough for 1 GB of compressed layers and 100,000 paths.
pub(crate) const LARGE_LAYERS: usize = 11;

pub(crate) struct Bases {
    archive: Option<PathBuf>,
    /// Compressing takes a minute, so layers are kept here between runs.
    pub(crate) folder: PathBuf,
}

pub(crate) struct Base {
    pub(crate) reference: String,
    pub(crate) layer_digests: Vec<String>,
    pub(crate) bytes: u64,
    pub(crate) paths: u64,
    files: Vec<PathBuf>,
}

impl Bases {
    pub(crate) fn new(archive: Option<PathBuf>, folder: PathBuf) -> Self {
        Self { archive, folder }
    }

    pub(crate) async fn push(&self, registry: &RegistryClient, layers: usize) -> Base {
        const REPOSITORY: &str = "base/debian";
        let (files, facts): (Vec<_>, Vec<_>) = (0..layers).map(|index| self.layer(index)).unzip();
        let mut descriptors = Vec::new();
        for file in &files {
            let media_type = "application/vnd.oci.image.layer.v1.tar+gzip";
            descriptors
                .push(registry.push_blob(REPOSITORY, media_type, fs::read(file).unwrap()).await);
        }
        let config = json!({
            "os": "linux", "architecture": std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
            "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]},
            "history": vec![json!({"created_by": "bench"}); layers],
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(facts.iter().map(|facts| &facts["diffID"]))},
        });
        let media_type = "application/vnd.oci.image.config.v1+json";
        let config = registry.push_blob(REPOSITORY, media_type, config.to_string().into()).await;
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config, "layers": descriptors,
        });
        let pushed = registry.push_manifest(&format!("{REPOSITORY}:{layers}"), &manifest).await;
        let digest = |descriptor: &Value| descriptor["digest"].as_str().unwrap().to_owned();
        Base {
            reference: format!("{}/{REPOSITORY}@{}", registry.host(), digest(&pushed)),
            layer_digests: descriptors.iter().map(digest).collect(),
            bytes: descriptors.iter().map(|layer| layer["size"].as_u64().unwrap()).sum(),
            paths: facts.iter().map(|facts| facts["paths"].as_u64().unwrap()).sum(),
            files,
        }
    }

    /// A compressed layer, and what an image's config must say of it.
    fn layer(&self, index: usize) -> (PathBuf, Value) {
        let file = self.folder.join(format!("{index}.tar.gz"));
        let facts = file.with_extension("json");
        if !facts.exists() {
            let prefix = if index == 0 { String::new() } else { format!("usr/share/copy-{index}") };
            let (archive, paths) = self.moved_under(prefix.into());
            fs::create_dir_all(&self.folder).unwrap();
            let mut encoder = GzEncoder::new(File::create(&file).unwrap(), Compression::default());
            encoder.write_all(&archive).and_then(|()| encoder.finish()).expect("write a layer");
            let text = json!({"diffID": sha256_digest(&archive), "paths": paths}).to_string();
            fs::write(&facts, text).unwrap();
        }
        (file, serde_json::from_slice(&fs::read(facts).unwrap()).unwrap())
    }

    fn moved_under(&self, prefix: PathBuf) -> (Vec<u8>, u64) {
        let source = File::open(self.archive.as_ref().expect("--os-archive")).expect("an archive");
        let (mut copy, mut paths) = (tar::Builder::new(Vec::new()), 0);
        for entry in tar::Archive::new(source).entries().unwrap() {
            let entry = entry.unwrap();
            let (mut header, path) = (entry.header().clone(), prefix.join(entry.path().unwrap()));
            let kind = header.entry_type();
            let appended = match entry.link_name().unwrap().map(PathBuf::from) {
                _ if kind.is_character_special() => continue,
                Some(target) if kind.is_hard_link() => {
                    copy.append_link(&mut header, path, prefix.join(target))
                }
                Some(target) => copy.append_link(&mut header, path, target),
                None => copy.append_data(&mut header, path, entry),
            };
            appended.expect("copy an entry");
            paths += 1;
        }
        (copy.into_inner().unwrap(), paths)
    }
}

impl Base {
    pub(crate) fn time_gzip(&self) -> Duration {
        let began = Instant::now();
        output(Command::new("gzip").arg("-dc").args(&self.files).stdout(Stdio::null()));
        began.elapsed()
    }
}
