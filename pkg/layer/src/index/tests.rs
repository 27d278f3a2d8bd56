use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::testing::{filesystem, index, tar};
use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn encodings(tar: &[u8]) -> [(Compression, Vec<u8>); 3] {
    let zstd = zstd::encode_all(tar, 1).unwrap();
    [(Compression::None, tar.into()), (Compression::Gzip, gzip(tar)), (Compression::Zstd, zstd)]
}

/// Every path, as `a/`, `a -> b`, or `a <size>`.
fn listing(filesystem: &Filesystem) -> Vec<String> {
    let mut lines = Vec::new();
    let mut pending = vec![(String::new(), filesystem.root())];
    while let Some((prefix, directory)) = pending.pop() {
        for name in filesystem.names(&directory) {
            let Some(found) = filesystem.child(&directory, name) else { continue };
            let path = format!("{prefix}{}", name.display());
            lines.push(match found.inode {
                Inode::Directory => format!("{path}/"),
                Inode::File { size, .. } => format!("{path} {size}"),
                Inode::Symlink(target) => format!("{path} -> {}", target.display()),
                Inode::Special => format!("{path} special"),
            });
            pending.push((path + "/", found));
        }
    }
    lines.sort();
    lines
}

fn base_file(filesystem: &Filesystem, path: &str) -> BaseFile {
    let Inode::File { layer, member, size, .. } = filesystem.get(Path::new(path)).unwrap().inode
    else {
        panic!("{path} is not a file")
    };
    BaseFile { layer, path: path.into(), member, size }
}

fn header(kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_path("a").unwrap();
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().into()
}

#[test]
fn layers_stack_as_in_a_container_runtime() {
    let cases: [(&[&[&str]], &[&str]); 21] = [
        (&[&["./a/", "/a//b = 1", "../../c = 12", "a/../d = 1"]], &["a/", "a/b 1", "c 2", "d 1"]),
        (&[&["a = 1", "a = 12"]], &["a 2"]),
        (&[&["a/b/c = 1", "a = 1", "a/"]], &["a/"]),
        (&[&["a/b = 1"], &["a/c = 1"]], &["a/", "a/b 1", "a/c 1"]),
        (&[&["a/b = 1"], &[".wh.a ="]], &[]),
        (&[&["a/b = 1"], &[".wh.a =", "a/c = 1"]], &["a/", "a/c 1"]),
        (&[&["a/b = 1"], &["a/c = 1", ".wh.a ="]], &["a/", "a/c 1"]),
        (&[&["a/b/x = 1"], &["a/b/y = 1", "a/.wh..wh..opq ="]], &["a/", "a/b/", "a/b/y 1"]),
        (&[&["a = 1"], &[".wh..wh..opq =", "b = 1"]], &["b 1"]),
        (&[&["a/b = 1"], &["a = 1"], &["a/"]], &["a/"]),
        (&[&["a -> b"], &["a/"]], &["a/"]),
        (&[&["a -> b"], &["a/c = 1"]], &["a -> b", "b/", "b/c 1"]),
        (&[&["a -> /b", "a/c = 1", "a/d => a/c"]], &["a -> /b", "b/", "b/c 1", "b/d 1"]),
        (
            &[&["a -> b", "b/c = 1", "b/d = 1"], &["a/.wh.c =", "a/d = 12", "e -> f"]],
            &["a -> b", "b/", "b/d 2", "e -> f"],
        ),
        (
            &[&["a -> b", "b/c -> ../d", "d/"], &["a/c/e = 1"]],
            &["a -> b", "b/", "b/c -> ../d", "d/", "d/e 1"],
        ),
        (&[&["a -> b", "b = 1"], &["a/c = 1"]], &["a -> b", "b 1"]),
        (&[&["a -> a", "a/b = 1"], &["a/c = 1"]], &["a -> a"]),
        (&[&["a/b -> /c"], &["a/.wh..wh..opq =", "a/b/d = 1"]], &["a/", "a/b/", "a/b/d 1"]),
        (&[&["a = 12", "b => ./a", "a = 1"]], &["a 1", "b 2"]),
        (&[&["a = 12"], &["b => a"], &["c => b", "a = 1", ".wh.b ="]], &["a 1", "c 2"]),
        (&[&["d/", "a => a", "b => missing", "c => d"], &["e => d"]], &["c special", "d/"]),
    ];
    for (layers, expected) in cases {
        assert_eq!(listing(&filesystem(layers)), expected, "{layers:?}");
    }
}

#[test]
fn a_directory_has_the_metadata_of_its_highest_entry() {
    let stack = filesystem(&[&["a/ @700:1:2", "b/ @700"], &["a/x =", "b/x =", "b/ @2750:3:4"]]);
    let metadata = |path| stack.get(Path::new(path)).unwrap().metadata;
    assert_eq!(metadata("/a"), Metadata { mode: 0o700, uid: 1, gid: 2 });
    assert_eq!(metadata("/b"), Metadata { mode: 0o2750, uid: 3, gid: 4 });
}

#[test]
fn random_stacks_match_a_plain_model() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut model = BTreeMap::<String, String>::new();
        let mut layers = Vec::new();
        for _ in 0..rng.usize(1..5) {
            let mut entries = Vec::new();
            // Whiteouts come first, so that they hide only lower layers in the model too.
            for is_whiteout in [true, false, false, false].into_iter().skip(rng.usize(..2)) {
                let names: Vec<_> =
                    (0..rng.usize(1..4)).map(|_| ["a", "b"][rng.usize(..2)]).collect();
                let path = names.join("/");
                for depth in 1..names.len() {
                    let parent = names[..depth].join("/");
                    entries.push(format!("{parent}/"));
                    model.insert(parent.clone(), parent + "/");
                }
                let (parent, name) = path.split_at(path.len() - 1);
                model.retain(|other, _| !other.starts_with(&path));
                if is_whiteout {
                    entries.push(format!("{parent}.wh.{name} ="));
                } else {
                    let size = rng.usize(..9);
                    entries.push(format!("{path} = {}", "x".repeat(size)));
                    model.insert(path.clone(), format!("{path} {size}"));
                }
            }
            layers.push(index(&tar(&entries.iter().map(String::as_str).collect::<Vec<_>>())));
        }
        let mut expected: Vec<_> = model.into_values().collect();
        expected.sort();
        assert_eq!(listing(&Filesystem::new(layers)), expected, "seed {seed}");
    }
}

#[test]
fn every_compression_gives_the_same_index_and_contents() {
    let archive = tar(&["a = one", "b = two", "c => a"]);
    let mut blobs = encodings(&archive).to_vec();
    // eStargz and zstd:chunked layers are many streams, end to end.
    let (start, end) = archive.split_at(700);
    let halves = encodings(start).into_iter().zip(encodings(end));
    blobs.extend(halves.map(|(start, end)| (start.0, [start.1, end.1].concat())));
    for (compression, blob) in blobs {
        let stack = Filesystem::new(vec![LayerIndex::read(&*blob, compression).unwrap().into()]);
        assert_eq!(listing(&stack), ["a 3", "b 3", "c 3"]);
        let files = ["/c", "/b", "/a"].map(|path| base_file(&stack, path));
        assert_eq!(extract(&*blob, compression, &files).unwrap(), ["one", "two", "one"]);
        let error = extract(&*tar(&["a = other"]), Compression::None, &files).unwrap_err();
        assert_eq!(error.to_string(), "the layer is malformed: /c is not in it");
    }
}

#[test]
fn media_types_name_the_compression() {
    for (media_type, expected) in [
        ("application/vnd.oci.image.layer.v1.tar", Some(Compression::None)),
        ("application/vnd.oci.image.layer.v1.tar+gzip", Some(Compression::Gzip)),
        ("application/vnd.oci.image.layer.v1.tar+zstd", Some(Compression::Zstd)),
        ("application/vnd.docker.image.rootfs.diff.tar.gzip", Some(Compression::Gzip)),
        ("application/vnd.oci.image.layer.v1.tar+gzip+encrypted", None),
        ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", None),
    ] {
        assert_eq!(Compression::of_media_type(media_type), expected, "{media_type}");
    }
}

#[test]
fn small_system_files_are_kept_also_as_ostree_objects() {
    let stack = filesystem(&[&[
        "etc/passwd = anything",
        "etc/motd = [Unit]",
        "sysroot/ostree/repo/objects/aa/1.file = # A unit\n[Unit]\n",
        "sysroot/ostree/repo/objects/aa/2.file = bin:x:1:\n",
        "sysroot/ostree/repo/objects/aa/3.file = ELF",
        "usr/lib/systemd/system/a.service => sysroot/ostree/repo/objects/aa/1.file",
        "usr/lib/group => sysroot/ostree/repo/objects/aa/2.file",
        "usr/bin/ls => sysroot/ostree/repo/objects/aa/3.file",
    ]]);
    let paths = ["/etc/passwd", "/usr/lib/systemd/system/a.service", "/usr/lib/group"];
    let is_kept = |path| {
        matches!(stack.get(Path::new(path)).unwrap().inode, Inode::File { contents: Some(_), .. })
    };
    assert_eq!(paths.map(is_kept), [true; 3]);
    assert_eq!(["/etc/motd", "/usr/bin/ls"].map(is_kept), [false; 2]);
}

#[test]
fn an_index_takes_under_20_bytes_for_a_file() {
    let paths: Vec<_> =
        (0..10_000).map(|n| format!("usr/share/package-{}/some-file-{n}.txt =", n / 20)).collect();
    let archive = tar(&paths.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(index(&archive).heap_size() < 20 * paths.len(), "{}", index(&archive).heap_size());
}

const OBJECT: &str = "sysroot/ostree/repo/objects/aa/1.file";

#[test]
fn ostree_objects_are_listed_only_on_request() {
    let objects = tar(&[
        &format!("{OBJECT}-xattrs = label"),
        &format!("{OBJECT} = 123"),
        &format!("a => {OBJECT}"),
    ]);
    let (lower, upper) = (index(&objects), index(&tar(&[&format!("b => {OBJECT}")])));
    assert_eq!(
        listing(&Filesystem::new(vec![lower.clone()])),
        [
            "a 3",
            "sysroot/",
            "sysroot/ostree/",
            "sysroot/ostree/repo/",
            "sysroot/ostree/repo/objects/"
        ]
    );
    assert_eq!([lower.needs_ostree_objects(), upper.needs_ostree_objects()], [false, true]);

    let lower = LayerIndex::read_with(&*objects, Compression::None, OstreeObjects::Listed).unwrap();
    assert_eq!(listing(&Filesystem::new(vec![lower.into(), upper]))[..2], ["a 3", "b 3"]);
}

fn layer_of_many_pages() -> Vec<String> {
    (0..1000).map(|n| format!("d{}/e{}/{n} = {}", n % 3, n % 7, "x".repeat(n % 5))).collect()
}

#[test]
fn every_entry_of_many_pages_is_found_in_a_stored_index() {
    let entries = layer_of_many_pages();
    let stored =
        index(&tar(&Vec::from_iter(entries.iter().map(String::as_str)))).as_bytes().clone();
    let stack = Filesystem::new(vec![LayerIndex::from_bytes(stored).unwrap().into()]);
    assert_eq!(listing(&stack).len(), entries.len() + 3 + 21);
    for (path, contents) in entries.iter().filter_map(|entry| entry.split_once(" = ")) {
        assert_eq!(base_file(&stack, &format!("/{path}")).size, contents.len() as u64);
        assert!(stack.get(Path::new(&format!("/{path}x"))).is_none());
    }
}

#[test]
fn a_mutated_index_never_panics() {
    let entries = layer_of_many_pages();
    let stored = index(&tar(&Vec::from_iter(entries[..150].iter().map(String::as_str))));
    let mut opened = 0;
    for seed in 0..500 {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), stored.as_bytes().to_vec());
        let at = rng.usize(..bytes.len());
        if seed % 5 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] = rng.u8(..)
        }
        if let Some(index) = LayerIndex::from_bytes(bytes.into()) {
            opened += listing(&Filesystem::new(vec![index.into()])).len().min(1);
        }
    }
    assert!(opened > 100, "{opened}");
}

#[test]
fn hard_links_do_not_multiply_kept_contents_without_bound() {
    let mut entries = vec![format!("etc/passwd = {}", "x".repeat(60_000))];
    entries.extend((0..2000).map(|n| format!("etc/{n} => etc/passwd")));
    let stack = filesystem(&[&Vec::from_iter(entries.iter().map(String::as_str))]);
    assert_eq!(base_file(&stack, "/etc/1999").size, 60_000);
}

/// Stored indexes outlive a release. If this fails, raise the format and then change the hash.
#[test]
fn the_format_names_the_code_that_writes_an_index() {
    use sha2::{Digest, Sha256};
    let sources = [
        include_str!("attributes.rs"),
        include_str!("builder.rs"),
        include_str!("keep.rs"),
        include_str!("page.rs"),
    ];
    let code = sources.iter().flat_map(|source| source.lines());
    let code = code.filter(|line| !line.trim().starts_with("//")).flat_map(str::split_whitespace);
    let hash = hex::encode(Sha256::digest(String::from_iter(code)));
    assert_eq!((LayerIndex::FORMAT, &hash[..16]), (2, "c164c42016634377"));
}

#[test]
fn endless_headers_are_refused_before_they_are_read() {
    for kind in [EntryType::GNULongName, EntryType::GNULongLink, EntryType::XHeader] {
        let header = header(kind, 1 << 40);
        let error =
            LayerIndex::read(header.chain(io::repeat(b'a')), Compression::None).unwrap_err();
        assert_eq!(error.to_string(), "the layer is too large: a tar header is over 1 MiB");
    }
}

#[test]
fn a_layer_of_too_many_names_is_refused() {
    let mut archive = tar::Builder::new(Vec::new());
    for number in 0..17_000 {
        let mut header = Header::new_gnu();
        header.set_size(0);
        archive.append_data(&mut header, format!("{number:04000}"), io::empty()).unwrap();
    }
    let error = LayerIndex::read(&*archive.into_inner().unwrap(), Compression::None).unwrap_err();
    assert_eq!(error.to_string(), "the layer is too large: its list of files is over 64 MiB");
}

#[test]
fn a_layer_may_end_without_padding_but_not_inside_a_file() {
    assert_eq!(listing(&Filesystem::new(vec![index(&tar(&["a = 123"])[..515])])), ["a 3"]);
    let cut = LayerIndex::read(&*header(EntryType::Regular, 1 << 20), Compression::None);
    assert!(matches!(cut, Err(IndexError::Malformed(_))), "{cut:?}");
}

#[test]
fn the_readers_own_failure_is_told_from_a_malformed_layer() {
    struct WrongDigest;
    impl Read for WrongDigest {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("wrong digest"))
        }
    }
    for (compression, blob) in encodings(&tar(&["a = 1"])) {
        let garbage = [7; 2000];
        for bytes in [&blob[..], &blob[..20], &garbage] {
            let error = LayerIndex::read(bytes.chain(WrongDigest), compression).unwrap_err();
            assert_eq!(error.to_string(), "reading the layer: wrong digest");
        }
        let error = LayerIndex::read(&garbage[..], compression).unwrap_err();
        assert!(matches!(error, IndexError::Malformed(_)), "{error}");
    }
}

#[test]
fn mutated_layers_never_panic() {
    let lower = index(&tar(&["x = 1", "etc/y = 1"]));
    let archive =
        tar(&["etc/", "etc/passwd = a", "l -> etc", "h => etc/passwd", "g => x", ".wh.x ="]);
    let (mut read, mut refused) = (0, 0);
    for seed in 0..1500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut mutated = archive.clone();
        for block in mutated.chunks_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
            for _ in 0..rng.usize(..3) {
                // The name, the numbers, the type, the target, and the map of a sparse file.
                let at = [rng.usize(..8), rng.usize(100..136), 156, rng.usize(157..165), 482];
                block[at[rng.usize(..5)]] = rng.choice(*b"0125LKSxg/.\0\x80\xff").unwrap();
            }
            block[148..156].fill(b' ');
            let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
            block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        }
        let (compression, mut blob) = rng.choice(encodings(&mutated)).unwrap();
        match (rng.u8(..4), rng.usize(..blob.len())) {
            (0, at) => blob[at] = rng.u8(..),
            (1, at) => blob.truncate(at),
            _ => {}
        }
        match LayerIndex::read(&*blob, compression) {
            Ok(index) => {
                read += listing(&Filesystem::new(vec![lower.clone(), index.into()])).len().min(1)
            }
            Err(_) => refused += 1,
        }
    }
    assert!(read > 100 && refused > 100, "{read} read, {refused} refused");
}
