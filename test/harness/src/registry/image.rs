//! Small images, made from lists of entries.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::EntryType;

use super::client::{OCI_INDEX, OCI_MANIFEST, RegistryClient, sha256_digest};

/// One member of a layer, or of a pulled image's filesystem.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The absolute path.
    pub path: String,
    /// The entry's type and contents.
    pub kind: EntryKind,
    /// The permission bits.
    pub mode: u32,
    /// The owner's ID.
    pub uid: u64,
    /// The group's ID.
    pub gid: u64,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryKind {
    /// A regular file with these contents.
    File(Vec<u8>),
    /// A directory.
    Directory,
    /// A symbolic link with this target.
    Symlink(String),
    /// A hard link to this absolute path.
    HardLink(String),
    /// A device or a pipe.
    Special,
}

impl Entry {
    /// A file of root's, with mode 0644. A name that starts with `.wh.` makes it a whiteout.
    pub fn file(path: &str, contents: impl AsRef<[u8]>) -> Self {
        Self::new(path, EntryKind::File(contents.as_ref().into()), 0o644)
    }

    /// A directory of root's, with mode 0755.
    pub fn dir(path: &str) -> Self {
        Self::new(path, EntryKind::Directory, 0o755)
    }

    /// A symbolic link.
    pub fn symlink(path: &str, target: &str) -> Self {
        Self::new(path, EntryKind::Symlink(target.into()), 0o777)
    }

    /// A hard link to an earlier entry.
    pub fn hard_link(path: &str, target: &str) -> Self {
        Self::new(path, EntryKind::HardLink(absolute(target)), 0o644)
    }

    /// Sets the permission bits.
    pub fn with_mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    /// Sets the owner.
    pub fn with_owner(self, uid: u64, gid: u64) -> Self {
        Self { uid, gid, ..self }
    }

    fn new(path: &str, kind: EntryKind, mode: u32) -> Self {
        Self { path: absolute(path), kind, mode, uid: 0, gid: 0 }
    }

    fn append_to(&self, archive: &mut tar::Builder<Vec<u8>>) -> std::io::Result<()> {
        let (entry_type, contents, target): (_, &[u8], _) = match &self.kind {
            EntryKind::File(contents) => (EntryType::Regular, contents, None),
            EntryKind::Directory => (EntryType::Directory, &[], None),
            EntryKind::Symlink(target) => (EntryType::Symlink, &[], Some(target.as_str())),
            EntryKind::HardLink(target) => {
                (EntryType::Link, &[], Some(target.trim_start_matches('/')))
            }
            EntryKind::Special => (EntryType::Fifo, &[], None),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_size(contents.len() as u64);
        header.set_mode(self.mode);
        header.set_uid(self.uid);
        header.set_gid(self.gid);
        header.set_mtime(0);
        let path = self.path.trim_start_matches('/');
        match target {
            Some(target) => archive.append_link(&mut header, path, target),
            None => archive.append_data(&mut header, path, contents),
        }
    }
}

pub(super) fn absolute(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("/{}", parts.join("/"))
}

/// This machine's architecture, as images name it.
pub(super) fn native_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// An OCI image with gzip layers. The same entries give the same digest.
#[derive(Clone)]
pub struct Image {
    /// Plain tar archives.
    layers: Vec<Vec<u8>>,
    architecture: String,
    config: Value,
}

impl Image {
    /// An image with no layers, for this machine's architecture.
    pub fn empty() -> Self {
        Self { layers: Vec::new(), architecture: native_architecture().into(), config: json!({}) }
    }

    /// The skeleton of a bootable OS: the users `root` and `core` (1000), `/home` linked to
    /// `/var/home`, systemd's folders, `multi-user.target` and a disabled `sshd.service`.
    pub fn minimal_os() -> Self {
        let directories = [
            "/etc",
            "/etc/systemd",
            "/etc/systemd/system",
            "/usr",
            "/usr/bin",
            "/usr/lib",
            "/usr/lib/systemd",
            "/usr/lib/systemd/system",
            "/var",
            "/var/home",
        ];
        let mut entries = Vec::from(directories.map(Entry::dir));
        entries.extend([
            Entry::symlink("/home", "var/home"),
            Entry::symlink("/lib", "usr/lib"),
            Entry::file(
                "/etc/passwd",
                "root:x:0:0::/root:/bin/sh\ncore:x:1000:1000::/var/home/core:/bin/sh\n",
            ),
            Entry::file("/etc/group", "root:x:0:\ncore:x:1000:\n"),
            Entry::file("/usr/lib/os-release", "ID=example\nNAME=\"Example OS\"\n"),
            Entry::file(
                "/usr/lib/systemd/system/multi-user.target",
                "[Unit]\nDescription=Multi-user system\n",
            ),
            Entry::file(
                "/usr/lib/systemd/system/sshd.service",
                "[Service]\nExecStart=/usr/sbin/sshd -D\n\n[Install]\nWantedBy=multi-user.target\n",
            ),
        ]);
        Self::empty().layer(&entries)
    }

    /// Adds a layer on top.
    pub fn layer(self, entries: &[Entry]) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        for entry in entries {
            entry.append_to(&mut archive).unwrap_or_else(|error| panic!("{}: {error}", entry.path));
        }
        self.tar_layer(archive.into_inner().unwrap())
    }

    /// Adds a ready, uncompressed archive on top.
    pub fn tar_layer(mut self, archive: Vec<u8>) -> Self {
        self.layers.push(archive);
        self
    }

    /// Sets the architecture, such as `arm64`.
    pub fn architecture(self, architecture: &str) -> Self {
        Self { architecture: architecture.into(), ..self }
    }

    /// Sets the `config` section, which holds `Labels`, `Entrypoint` and the like.
    pub fn config(self, config: Value) -> Self {
        Self { config, ..self }
    }
}

impl RegistryClient {
    /// Pushes an image to `repository:tag`, and gives `host/repository@digest`.
    pub async fn push(&self, reference: &str, image: &Image) -> String {
        self.pinned(reference, &self.push_image(reference, image).await)
    }

    /// Pushes a multi-architecture index to `repository:tag`, and gives `host/repository@digest`.
    pub async fn push_index(&self, reference: &str, images: &[Image]) -> String {
        let mut manifests = Vec::new();
        for image in images {
            let mut descriptor = self.push_image(self.split(reference).0, image).await;
            descriptor["platform"] = json!({"os": "linux", "architecture": image.architecture});
            manifests.push(descriptor);
        }
        let index = json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests});
        self.pinned(reference, &self.push_manifest(reference, &index).await)
    }

    async fn push_image(&self, reference: &str, image: &Image) -> Value {
        let repository = self.split(reference).0;
        let mut layers = Vec::new();
        for archive in &image.layers {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            let compressed = encoder.write_all(archive).and_then(|()| encoder.finish()).unwrap();
            layers.push(
                self.push_blob(
                    repository,
                    "application/vnd.oci.image.layer.v1.tar+gzip",
                    compressed,
                )
                .await,
            );
        }
        let diff_ids: Vec<_> = image.layers.iter().map(|archive| sha256_digest(archive)).collect();
        let config = json!({
            "os": "linux", "architecture": image.architecture, "config": image.config,
            "history": vec![json!({"created_by": "test"}); diff_ids.len()],
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let config = self.push_blob(
            repository,
            "application/vnd.oci.image.config.v1+json",
            config.to_string().into(),
        );
        let manifest = json!({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config.await, "layers": layers});
        self.push_manifest(reference, &manifest).await
    }

    fn pinned(&self, reference: &str, descriptor: &Value) -> String {
        format!(
            "{}/{}@{}",
            self.host(),
            self.split(reference).0,
            descriptor["digest"].as_str().unwrap()
        )
    }
}
