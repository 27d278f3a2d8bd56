//! Reading an image back.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde_json::Value;
use tar::EntryType;

use super::client::{RegistryClient, sha256_digest};
use super::image::{Entry, EntryKind, absolute, native_architecture};

/// An image in memory. Its digests and diff IDs have been checked.
pub struct PulledImage {
    /// The manifest's digest, even if the reference names an index.
    pub digest: String,
    /// The manifest.
    pub manifest: Value,
    /// The image's config.
    pub config: Value,
    /// The entries of each layer, whiteouts included, from the bottom up.
    pub layers: Vec<Vec<Entry>>,
    /// The layers flattened, by absolute path. Links are not followed.
    pub files: BTreeMap<String, Entry>,
}

impl PulledImage {
    /// The text of a file that must exist.
    pub fn text(&self, path: &str) -> &str {
        match self.files.get(path).map(|entry| &entry.kind) {
            Some(EntryKind::File(contents)) => str::from_utf8(contents).expect(path),
            Some(EntryKind::HardLink(target)) => self.text(target),
            Some(other) => panic!("{path} is not a file but {other:?}"),
            None => {
                let top: Vec<_> =
                    self.layers.last().into_iter().flatten().map(|entry| &entry.path).collect();
                panic!("the image has no {path}; its top layer has {top:#?}")
            }
        }
    }
}

impl RegistryClient {
    /// Downloads an image. From an index, takes this machine's architecture.
    pub async fn pull(&self, reference: &str) -> PulledImage {
        self.pull_architecture(reference, native_architecture()).await
    }

    /// As [`pull`](Self::pull), but gives `None` if the registry lacks the image.
    pub async fn try_pull(&self, reference: &str) -> Option<PulledImage> {
        let top = self.manifest(reference).await?;
        Some(self.download(reference, top, native_architecture()).await)
    }

    /// Downloads an image. From an index, takes `architecture`.
    pub async fn pull_architecture(&self, reference: &str, architecture: &str) -> PulledImage {
        let top = self.manifest(reference).await.unwrap_or_else(|| panic!("no image {reference}"));
        self.download(reference, top, architecture).await
    }

    async fn download(
        &self,
        reference: &str,
        (mut digest, mut manifest): (String, Value),
        architecture: &str,
    ) -> PulledImage {
        let repository = self.split(reference).0;
        let digest_of =
            |descriptor: &Value| descriptor["digest"].as_str().expect("a digest").to_string();
        if let Some(members) = manifest["manifests"].as_array() {
            let member =
                members.iter().find(|member| member["platform"]["architecture"] == architecture);
            let member =
                digest_of(member.unwrap_or_else(|| panic!("no {architecture} in {manifest:#}")));
            (digest, manifest) =
                self.manifest(&format!("{repository}@{member}")).await.expect("an index's member");
        }

        let config = self.blob(repository, &digest_of(&manifest["config"])).await;
        let config: Value =
            serde_json::from_slice(&config).expect("an image configuration in JSON");
        let (mut layers, mut diff_ids, mut files) = (Vec::new(), Vec::new(), BTreeMap::new());
        for descriptor in manifest["layers"].as_array().expect("layers") {
            let blob = self.blob(repository, &digest_of(descriptor)).await;
            assert_eq!(descriptor["size"], blob.len(), "the size of a layer");
            let archive = decompress(descriptor["mediaType"].as_str().expect("a mediaType"), blob);
            diff_ids.push(sha256_digest(&archive));
            let layer = entries(&archive).expect("a tar archive");
            overlay(&mut files, &layer);
            layers.push(layer);
        }
        assert_eq!(
            config["rootfs"]["diff_ids"],
            Value::from(diff_ids),
            "the diff IDs of {reference}"
        );
        PulledImage { digest, manifest, config, layers, files }
    }
}

fn decompress(media_type: &str, blob: Vec<u8>) -> Vec<u8> {
    if media_type.ends_with("gzip") {
        let mut archive = Vec::new();
        MultiGzDecoder::new(&blob[..]).read_to_end(&mut archive).expect("a gzip layer");
        archive
    } else if media_type.ends_with("zstd") {
        zstd::decode_all(&blob[..]).expect("a zstd layer")
    } else {
        blob
    }
}

fn entries(archive: &[u8]) -> std::io::Result<Vec<Entry>> {
    let read = |mut member: tar::Entry<&[u8]>| {
        let target =
            String::from_utf8_lossy(&member.link_name_bytes().unwrap_or_default()).into_owned();
        let kind = match member.header().entry_type() {
            EntryType::Regular => {
                let mut contents = Vec::new();
                member.read_to_end(&mut contents)?;
                EntryKind::File(contents)
            }
            EntryType::Directory => EntryKind::Directory,
            EntryType::Symlink => EntryKind::Symlink(target),
            EntryType::Link => EntryKind::HardLink(absolute(&target)),
            _ => EntryKind::Special,
        };
        let (path, header) =
            (absolute(&String::from_utf8_lossy(&member.path_bytes())), member.header());
        Ok(Entry {
            path,
            kind,
            mode: header.mode()? & 0o7777,
            uid: header.uid()?,
            gid: header.gid()?,
        })
    };
    tar::Archive::new(archive).entries()?.map(|member| read(member?)).collect()
}

fn overlay(files: &mut BTreeMap<String, Entry>, layer: &[Entry]) {
    let empty = |files: &mut BTreeMap<String, Entry>, directory: &str| {
        // '0' follows '/', so this range is exactly what lies below.
        files
            .extract_if(format!("{directory}/")..format!("{directory}0"), |_, _| true)
            .for_each(drop);
    };
    let mut added = Vec::new();
    // Whiteouts hide only what lower layers hold, so they go first.
    for entry in layer {
        let (parent, name) = entry.path.rsplit_once('/').unwrap();
        match name.strip_prefix(".wh.") {
            Some(".wh..opq") => empty(files, parent),
            Some(hidden) => {
                let path = format!("{parent}/{hidden}");
                files.remove(&path);
                empty(files, &path);
            }
            None => added.push(entry),
        }
    }
    for entry in added {
        if entry.kind != EntryKind::Directory {
            empty(files, &entry.path);
        }
        files.insert(entry.path.clone(), entry.clone());
    }
}
