//! Checks of the layer reader and of the config layer that is written over what it read.

use std::io::Write;
use std::path::Component;
use std::sync::{Arc, LazyLock};

use flate2::read::GzDecoder;
use flate2::write::DeflateEncoder;
use machinist_ignition::Config;
use machinist_image::Bundle;
use machinist_layer::index::{Compression, Filesystem, LayerIndex, LayerListing, Listing, extract};
use machinist_layer::{self as layer, Inputs, Stage, Supplied, WriteOutcome};
use tar::{EntryType, Header};

use crate::Accepted;

const BLOCK_BYTES: usize = 512;

/// Files, links, owners by name, a key and units: it makes the writer look all over a base.
pub(crate) static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = include_str!("../../data/fuzz/ignition/entries.json");
    machinist_ignition::parse(text).expect("a valid config").config
});

/// A small OS, with the linked folders of a bootable image.
pub(crate) static BASE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, text) in [
        ("etc/group", "root:x:0:\ncore:x:1000:\n"),
        ("etc/motd", "Hello\n"),
        ("etc/passwd", "root:x:0:0::/root:/bin/sh\ncore:x:1000:1000::/var/home/core:/bin/sh\n"),
        ("etc/ssh/sshd_config.d/40.conf", "AuthorizedKeysFile .ssh/authorized_keys\n"),
        ("usr/lib/systemd/system/getty@.service", "[Install]\nWantedBy=getty.target\n"),
        ("usr/lib/systemd/system/sshd.service", "[Install]\nWantedBy=multi-user.target\n"),
        ("var/home/.keep", ""),
        ("var/opt/.keep", ""),
    ] {
        let mut header = header(EntryType::Regular, text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes()).expect("a file");
    }
    for (path, target) in [("home", "var/home"), ("lib", "usr/lib"), ("opt", "var/opt")] {
        archive.append_link(&mut header(EntryType::Symlink, 0), path, target).expect("a link");
    }
    archive.into_inner().expect("an archive")
});

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// The files of a base that the writer interprets.
const INTERPRETED: [&str; 8] = [
    "etc/fstab",
    "etc/group",
    "etc/passwd",
    "etc/ssh/sshd_config",
    "usr/lib/bootc/kargs.d/10-base.toml",
    "usr/lib/ostree/prepare-root.conf",
    "usr/lib/systemd/system-preset/10-base.preset",
    "usr/lib/sysusers.d/base.conf",
];

/// The layer is sound, whatever one of those files holds.
pub(crate) fn base_file(input: &[u8]) -> Accepted {
    let with = |path| {
        let mut archive = tar::Builder::new(Vec::new());
        let mut header = header(EntryType::Regular, input.len() as u64);
        archive.append_data(&mut header, path, input).expect("a file");
        write_over(&[&BASE, &archive.into_inner().expect("an archive")], &CONFIG)
    };
    INTERPRETED.map(with).into_iter().flatten().next()
}

/// Saved indexes encode to what was decoded, and any index can be written over. Half of the work
/// takes the input as the text of a page, since a mutated page would not inflate.
pub(crate) fn saved_index(input: &[u8]) -> Accepted {
    let mut page = DeflateEncoder::new(Vec::new(), flate2::Compression::none());
    page.write_all(input).expect("a page");
    let page = page.finish().expect("a page");
    let index = [&[0][..], &(page.len() as u32).to_le_bytes(), &page].concat();
    let index = LayerIndex::from_bytes(index.into()).expect("an index of one page");
    write_on(vec![Arc::new(index)], &[], &CONFIG);

    let bundle = Bundle::decode(input.to_vec().into(), 1)?;
    let again = Bundle::decode(bundle.encode(), 1).expect("what was encoded");
    assert_eq!(again.encode(), bundle.encode());
    write_on(bundle.indexes, &[], &CONFIG)
}

/// Any bytes are refused or listed and indexed, and an index can be written over.
pub(crate) fn layer(input: &[u8]) -> Accepted {
    for compression in [Compression::Gzip, Compression::Zstd] {
        drop(LayerIndex::read(input, compression));
    }
    let archive = with_checksums(input);
    let list = |archive: &[u8]| LayerListing::read(archive, Compression::None, 64);
    if let (Ok(base), Ok(top)) = (list(&BASE), list(&archive)) {
        assert!(Listing::new([&base, &top]).0.keys().all(|path| path.starts_with('/')));
    }
    write_over(&[&BASE, &archive], &CONFIG)
}

/// Repairs the header checksums, or the tar parser would refuse every mutated header.
pub(crate) fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in archive.chunks_exact_mut(BLOCK_BYTES) {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    archive
}

/// Writes `config` over these tar archives. Unless something is refused, the layer must be sound.
pub(crate) fn write_over(archives: &[&[u8]], config: &Config) -> Accepted {
    let index = |archive: &&[u8]| LayerIndex::read(*archive, Compression::None).map(Arc::new);
    write_on(archives.iter().map(index).collect::<Result<_, _>>().ok()?, archives, config)
}

fn write_on(indexes: Vec<Arc<LayerIndex>>, archives: &[&[u8]], config: &Config) -> Accepted {
    let (filesystem, mut supplied) = (Filesystem::new(indexes), Supplied::default());
    let spec = &serde_json::json!({});
    let inputs = Inputs {
        config,
        kernel_arguments: &["nosmt console=ttyS0".into()],
        architecture: "amd64",
        name: "fuzz",
        spec,
        stage: Stage::Final,
        trust: None,
        allowed_secrets: None,
    };
    loop {
        match layer::write(&filesystem, &inputs, &supplied).ok()? {
            WriteOutcome::Written(layer) => {
                assert_sound(&layer.blob);
                return Some(());
            }
            WriteOutcome::Needs(files) => {
                for file in files {
                    let wanted = std::slice::from_ref(&file);
                    let archive = *archives.get(file.layer)?;
                    let mut found = extract(archive, Compression::None, wanted).ok()?;
                    supplied.add_base_file(file, found.remove(0));
                }
            }
        }
    }
}

/// Each path is there once, stays inside the root, and is not reached through a link of the layer.
fn assert_sound(blob: &[u8]) {
    LayerIndex::read(blob, Compression::Gzip).expect("our own layer can be indexed");
    let mut seen = std::collections::BTreeMap::new();
    for member in tar::Archive::new(GzDecoder::new(blob)).entries().expect("an archive") {
        let member = member.expect("a member");
        let path = member.path().expect("a path").into_owned();
        assert!(path.components().all(|part| matches!(part, Component::Normal(_))), "{path:?}");
        let mut parents = path.ancestors().skip(1).filter_map(|parent| seen.get(parent));
        assert!(parents.all(EntryType::is_dir), "{path:?} is below something other than a folder");
        let kind = member.header().entry_type();
        assert!(seen.insert(path.clone(), kind).is_none(), "{path:?} is there twice");
    }
}
