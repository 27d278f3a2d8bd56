//! A generated base with the shape of fedora-bootc.
//!
//! Its layers are laid out as `ostree container encapsulate` writes them: each file is an object,
//! an entry for the object's extended attributes, and a hard link. Its files are smaller than real
//! ones, which shortens only the first read.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use machinist_harness::{Registry, RegistryClient, sha256_digest};
use serde_json::{Value, json};
use tar::{EntryType, Header};

pub(crate) const ARCHITECTURES: [&str; 4] = ["amd64", "arm64", "ppc64le", "s390x"];
const LAYERS: usize = 65;
const FILES: usize = 37_000;
const FILES_IN_A_PACKAGE: usize = 70;
const REPOSITORY: &str = "base/bootc";
const OBJECTS: &str = "sysroot/ostree/repo/objects";

const SYSTEM_FILES: [(&str, &str); 9] = [
    ("etc/passwd", "root:x:0:0::/root:/bin/bash\n"),
    ("etc/group", "root:x:0:\nwheel:x:10:\n"),
    ("etc/ssh/sshd_config", "Include /etc/ssh/sshd_config.d/*.conf\n"),
    ("usr/lib/passwd", "bin:x:1:1::/bin:/sbin/nologin\n"),
    ("usr/lib/group", "bin:x:1:\n"),
    ("usr/lib/os-release", "ID=example\n"),
    ("usr/lib/ostree/prepare-root.conf", "[composefs]\nenabled = yes\n"),
    ("usr/lib/systemd/system/multi-user.target", "[Unit]\nDescription=Multi-user system\n"),
    ("usr/lib/systemd/system-preset/99-default-disable.preset", "disable *\n"),
];

pub(crate) struct BootcBase {
    pub(crate) reference: String,
    /// The files of its layers for amd64.
    pub(crate) first_architecture: Vec<PathBuf>,
    layers: HashSet<String>,
}

impl BootcBase {
    /// Pushes the base with `scale` times its files. Layers are kept in `folder` between runs.
    pub(crate) async fn push(registry: &RegistryClient, folder: &Path, scale: usize) -> Self {
        let folder = folder.join(format!("bootc-{scale}"));
        fs::create_dir_all(&folder).unwrap();
        let cached = |(architecture, seed): (usize, u64), folder: &Path| -> Vec<_> {
            let one =
                |n| layer(folder.join(format!("{architecture}-{n}")), seed + n as u64, n, scale);
            (0..LAYERS).map(one).collect()
        };
        let images = std::thread::scope(|scope| {
            let folder = &folder;
            let threads =
                [0, 1, 2, 3].map(|n| scope.spawn(move || cached((n, n as u64 * 1000), folder)));
            threads.map(|thread| thread.join().unwrap())
        });
        let first_architecture = images[0].iter().map(|(file, _)| file.clone()).collect();
        let (mut manifests, mut digests) = (Vec::new(), HashSet::new());
        for (architecture, layers) in ARCHITECTURES.into_iter().zip(images) {
            let mut descriptors = Vec::new();
            for (file, _) in &layers {
                let media_type = "application/vnd.oci.image.layer.v1.tar+gzip";
                let pushed =
                    registry.push_blob(REPOSITORY, media_type, fs::read(file).unwrap()).await;
                digests.insert(pushed["digest"].as_str().unwrap().to_owned());
                descriptors.push(pushed);
            }
            let config = json!({
                "os": "linux", "architecture": architecture,
                "config": {"Labels": {"containers.bootc": "1", "ostree.bootable": "true"}},
                "history": vec![json!({"created_by": "bench"}); LAYERS],
                "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|it| &it.1))},
            });
            let media_type = "application/vnd.oci.image.config.v1+json";
            let config =
                registry.push_blob(REPOSITORY, media_type, config.to_string().into()).await;
            let manifest = json!({
                "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": config, "layers": descriptors,
            });
            let mut entry = registry.push_manifest(REPOSITORY, &manifest).await;
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            manifests.push(entry);
        }
        let index: Value = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json",
            "manifests": manifests,
        });
        let pushed = registry.push_manifest(&format!("{REPOSITORY}:1"), &index).await;
        let digest = pushed["digest"].as_str().unwrap();
        assert_eq!(digests.len(), ARCHITECTURES.len() * LAYERS);
        Self {
            reference: format!("{}/{REPOSITORY}@{digest}", registry.host()),
            first_architecture,
            layers: digests,
        }
    }

    /// How often a layer has been downloaded so far, from any repository.
    pub(crate) fn reads(&self, registry: &Registry) -> f64 {
        let is_read = |request: &&String| {
            let blob = request.strip_prefix("GET ").and_then(|it| it.split_once("/blobs/"));
            blob.and_then(|(_, rest)| rest.split(' ').next())
                .is_some_and(|it| self.layers.contains(it))
        };
        registry.requests().iter().filter(is_read).count() as f64
    }
}

/// The file of a compressed layer, and its diff ID.
fn layer(file: PathBuf, seed: u64, position: usize, scale: usize) -> (PathBuf, String) {
    let diff_id = file.with_extension("id");
    if !diff_id.exists() {
        let files = (FILES * scale + position) / LAYERS;
        let archive = Writer::archive(Rng::with_seed(seed), files, position == 0);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
        encoder.write_all(&archive).unwrap();
        fs::write(&file, encoder.finish().unwrap()).unwrap();
        fs::write(&diff_id, sha256_digest(&archive)).unwrap();
    }
    (file, fs::read_to_string(diff_id).unwrap())
}

struct Writer {
    archive: tar::Builder<Vec<u8>>,
    directories: HashSet<String>,
    rng: Rng,
}

impl Writer {
    fn archive(rng: Rng, files: usize, is_first: bool) -> Vec<u8> {
        let mut writer =
            Self { archive: tar::Builder::new(Vec::new()), directories: HashSet::new(), rng };
        (0..=255).for_each(|byte| writer.directory(&format!("{OBJECTS}/{byte:02x}")));
        let system = if is_first { &SYSTEM_FILES[..] } else { &[] };
        system.iter().for_each(|(path, text)| writer.file(path, text.as_bytes()));
        let (mut package, mut folder) = (String::new(), String::new());
        for number in 0..files - system.len() {
            let number = number % FILES_IN_A_PACKAGE;
            if number == 0 {
                package = writer.word();
            }
            if number.is_multiple_of(10) {
                folder = writer.word();
            }
            let name = format!("{}-{}", writer.word(), writer.word());
            let mut contents = vec![0; writer.rng.usize(16..400)];
            writer.rng.fill(&mut contents);
            let path = match number {
                0 => {
                    let start = format!("ExecStart=/usr/bin/{name}\n").repeat(20);
                    contents = format!("[Unit]\nDescription={package}\n[Service]\n{start}").into();
                    format!("usr/lib/systemd/system/{name}.service")
                }
                1..3 => format!("etc/{package}/{name}.conf"),
                3..6 => format!("usr/bin/{name}"),
                6..9 => format!("usr/lib64/lib{name}.so.1"),
                9..14 => format!("usr/lib/.build-id/{}", &writer.hash()[..41]),
                14..30 => format!("usr/lib/modules/6.14/kernel/{package}/{folder}/{name}.ko.xz"),
                30..45 => format!("usr/lib64/python3.13/{package}/{folder}/{name}.py"),
                _ => format!("usr/share/{package}/{folder}/{name}"),
            };
            writer.file(&path, &contents);
        }
        writer.archive.into_inner().unwrap()
    }

    fn word(&mut self) -> String {
        let syllables = [
            "ba", "con", "de", "fig", "io", "ker", "lo", "ma", "net", "or", "py", "sys", "te",
            "un", "v", "x",
        ];
        (0..self.rng.usize(2..5)).map(|_| syllables[self.rng.usize(..syllables.len())]).collect()
    }

    /// Two hexadecimal digits, a slash, and 62 more.
    fn hash(&mut self) -> String {
        let digits = format!("{:032x}{:032x}", self.rng.u128(..), self.rng.u128(..));
        format!("{}/{}", &digits[..2], &digits[2..])
    }

    fn file(&mut self, path: &str, contents: &[u8]) {
        let object = format!("{OBJECTS}/{}.file", self.hash());
        let attributes = b"security.selinux\0system_u:object_r:usr_t:s0\0";
        for (name, bytes) in [(&format!("{object}-xattrs"), &attributes[..]), (&object, contents)] {
            let mut header = header(EntryType::Regular, 0o644, bytes.len());
            self.archive.append_data(&mut header, name, bytes).unwrap();
        }
        self.directory(path.rsplit_once('/').unwrap().0);
        self.archive.append_link(&mut header(EntryType::Link, 0o644, 0), path, object).unwrap();
    }

    fn directory(&mut self, path: &str) {
        if self.directories.insert(path.into()) {
            path.rsplit_once('/').into_iter().for_each(|(parent, _)| self.directory(parent));
            let mut header = header(EntryType::Directory, 0o755, 0);
            self.archive.append_data(&mut header, path, &[][..]).unwrap();
        }
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
