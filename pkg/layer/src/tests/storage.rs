use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use super::*;
use crate::index::{Inode, LayerIndex};

fn links(links: Value) -> Value {
    json!({"storage": {"links": links}})
}

fn directories(directories: Value) -> Value {
    json!({"storage": {"directories": directories}})
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn entries_have_their_effect_on_the_base() {
    let long_target = format!("{}//x/./", "a".repeat(200));
    let cases: [(&[&str], Value, &[&str]); 14] = [
        (&["etc/a/ @700:1:1"], files([file("/etc/a/b/c", "1")]), &["etc/a/b/", "etc/a/b/c = 1"]),
        (&["etc/l -> ../../../../usr"], files([file("/etc/l/a", "1")]), &["usr/a = 1"]),
        (
            &["etc/l -> /usr/m/../..", "usr/m -> lib/bootc"],
            files([file("/etc/l/a", "1")]),
            &["usr/a = 1"],
        ),
        (&["etc/a/b = 1"], files([file("/etc/a", "2")]), &["etc/a = 2"]),
        (
            &["etc/a = old @4750:1:2"],
            files([json!({"path": "/etc/a", "user": {"id": 3}})]),
            &["etc/a = old @4750:3:2"],
        ),
        (&["etc/a = old"], files([json!({"path": "/etc/a"})]), &[]),
        (
            &["usr/o = old", "etc/a => usr/o"],
            files([json!({"path": "/etc/a", "append": [{"source": "data:,+"}]})]),
            &["etc/a = old+"],
        ),
        (
            &[
                "etc/passwd = a:x:1:1::/:",
                "usr/lib/passwd = a:x:2:2::/:\nb:x:3:3::/:",
                "usr/lib/group = g:x:4:",
            ],
            files([
                with(file("/etc/1", ""), "user", json!({"name": "a"})),
                with(
                    with(file("/etc/2", ""), "user", json!({"name": "b"})),
                    "group",
                    json!({"name": "g"}),
                ),
            ]),
            &["etc/1 =  @644:1:0", "etc/2 =  @644:3:4"],
        ),
        (
            &[],
            files([
                with(file("/etc/a", ""), "group", json!({"name": "g"})),
                file("/etc/group", "g:x:7:"),
            ]),
            &["etc/a =  @644:0:7", "etc/group = g:x:7:"],
        ),
        (
            &["etc/d/old = 1", "etc/d/sub/old = 1"],
            json!({"storage": {"directories": [{"path": "/etc/d", "overwrite": true}], "files": [file("/etc/d/sub/new", "2")]}}),
            &[
                "etc/d/",
                "etc/d/.wh.old = ",
                "etc/d/sub/",
                "etc/d/sub/new = 2",
                "etc/d/sub/.wh.old = ",
            ],
        ),
        (
            &["usr/local -> ../var/usrlocal"],
            json!({"storage": {"directories": [{"path": "/usr/local", "overwrite": true}], "files": [file("/usr/local/a", "1")]}}),
            &["usr/.wh.local = ", "usr/local/", "usr/local/a = 1"],
        ),
        (
            &["usr/a = 1 @750:2:3", "usr/same => usr/a"],
            links(json!([
                {"path": "/etc/hard", "target": "/usr/a", "hard": true, "user": {"id": 9}},
                {"path": "/usr/same", "target": "/usr/a", "hard": true},
                {"path": "/etc/soft", "target": "../usr/a", "group": {"id": 9}},
            ])),
            &["etc/hard = 1 @750:2:3", "etc/soft -> ../usr/a @777:2:9"],
        ),
        (
            &["etc/a -> b//./"],
            links(json!([{"path": "/etc/a", "target": "b//./"}])),
            &["etc/a -> b//./"],
        ),
        (
            &[],
            links(json!([{"path": "/etc/a", "target": long_target}])),
            &[&format!("etc/a -> {long_target}")],
        ),
    ];
    for (base, config, expected) in cases {
        assert_eq!(listing(&Case::new(base, config.clone()).layer()), expected, "{config}");
    }
}

#[test]
fn what_cannot_be_applied_is_named() {
    let hard_link = links(json!([{"path": "/etc/a", "target": "/usr/b", "hard": true}]));
    let cases: [(&[&str], Value, &str); 13] = [
        (
            &["etc/a -> b", "etc/b -> a"],
            files([file("/etc/a/x", "")]),
            "file /etc/a/x: too many levels",
        ),
        (&["etc/a = 1"], files([file("/etc/a/x/y", "")]), "/etc/a is not a directory"),
        (&["l -> etc"], files([file("/l/a", ""), file("/etc/a", "")]), "also goes to /etc/a"),
        (&[], files([file(&format!("/{KARGS}"), "")]), "another entry also goes to"),
        (&[], files([file("/etc/.wh.passwd", "")]), "deletes another file"),
        (&["l -> etc/.wh..wh..opq"], files([file("/l/a", "")]), "deletes another file"),
        (&[], files([file("/usr/etc/a", "")]), "/usr/etc belongs to ostree"),
        (&[], files([file(&"/a".repeat(65), "")]), "64 levels deep"),
        (&[], files([file(&format!("/{}", "a".repeat(256)), "")]), "over 255 bytes"),
        (
            &["opt -> var/opt"],
            directories(json!([{"path": "/opt"}])),
            "directory /opt: the image already",
        ),
        (
            &["etc/a -> c"],
            links(json!([{"path": "/etc/a", "target": "b"}])),
            "overwrite is not true",
        ),
        (&[], hard_link.clone(), "link /etc/a: its target /usr/b is not in the image"),
        (&["usr/b/"], hard_link, "is not a file"),
    ];
    for (base, config, expected) in cases {
        let error = Case::new(base, config).error();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn remote_sources_are_decompressed_and_verified() {
    let hash = format!("sha256-{}", hex::encode(Sha256::digest("plain")));
    let remote = json!({"source": "https://example.com/a", "compression": "gzip", "verification": {"hash": hash}});
    let other =
        json!({"source": "https://example.com/a", "httpHeaders": [{"name": "A", "value": "b"}]});
    let config = files([
        json!({"path": "/etc/a", "contents": remote, "append": [other]}),
        file("/etc/b", ""),
    ]);
    let serve = |first: &[u8]| {
        let mut case = Case::new(&[], config.clone());
        let sources = remote_sources(&case.config);
        assert_eq!(sources.iter().map(|source| source.0).collect::<Vec<_>>(), ["/etc/a"; 2]);
        case.supplied.add_remote(sources[0].1, first.to_vec().into());
        case.supplied.add_remote(sources[1].1, "+".into());
        case
    };
    assert_eq!(text(&serve(&gzip(b"plain")).layer(), "etc/a"), "plain+");
    assert!(serve(&gzip(b"other")).error().starts_with("file /etc/a: the hash does not match"));
    assert!(serve(b"plain").error().contains("do not decompress"));
    assert_eq!(Case::new(&[], config).error(), "file /etc/a: its source was not fetched");
}

#[test]
fn a_gzip_bomb_is_refused() {
    let bomb = gzip(&[0; 1 << 20]).repeat(257);
    let mut case = Case::new(&[], files([file("/etc/a", "")]));
    let contents = &mut case.config.storage.files[0].contents;
    contents.source = Some(format!("data:;base64,{}", STANDARD.encode(bomb)));
    contents.compression = Some("gzip".into());
    assert_eq!(case.error(), "file /etc/a: the config layer would hold over 256 MiB");
}

#[test]
fn copies_count_towards_the_limit() {
    let copy = |n| json!({"path": format!("/etc/{n}"), "target": "/etc/a", "hard": true});
    let mut config =
        files([json!({"path": "/etc/a", "contents": {"source": "https://example.com"}})]);
    config["storage"]["links"] = (0..300).map(copy).collect();
    let mut case = Case::new(&[], config);
    case.supplied.add_remote(&case.config.storage.files[0].contents, vec![0; 1 << 20].into());
    assert!(case.error().ends_with("would hold over 256 MiB"));
}

#[test]
fn the_order_of_a_config_does_not_change_the_bytes() {
    let mut list: Vec<_> = (0..30).map(|n| file(&format!("/var/{}/{n}", n % 4), "x")).collect();
    let write =
        |list: &[Value]| Case { spec: json!({}), ..Case::new(&[], files(list.to_vec())) }.layer();
    let first = write(&list);
    fastrand::Rng::with_seed(1).shuffle(&mut list);
    assert_eq!(write(&list).blob, first.blob);

    let mut plain = Vec::new();
    GzDecoder::new(&*first.blob).read_to_end(&mut plain).unwrap();
    let digest = |bytes| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    assert_eq!([digest(&*first.blob), digest(&*plain)], [first.digest, first.diff_id]);
    assert_eq!(first.blob[4..8], [0; 4], "the time in the gzip header");
}

/// Whatever links and files the base has, a layer writes through none of them, and stacking it on
/// the base gives exactly the tree that the writer had in mind.
#[test]
fn random_configs_on_random_bases_stay_inside_the_root() {
    let mut written = 0;
    for seed in 0..600 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let path = |rng: &mut fastrand::Rng, names: &[&str]| {
            let names: Vec<_> =
                (0..rng.usize(1..4)).map(|_| names[rng.usize(..names.len())]).collect();
            names.join("/")
        };
        let base: Vec<_> = (0..rng.usize(..8))
            .map(|_| match (rng.u8(..3), path(rng, &["a", "b"])) {
                (0, at) => format!("{at} = old"),
                (1, at) => format!("{at}/"),
                (_, at) => format!("{at} -> {}.", path(rng, &["a/", "b/", "../", "/"])),
            })
            .collect();
        let mut case = Case::new(&base.iter().map(String::as_str).collect::<Vec<_>>(), json!({}));
        for _ in 0..rng.usize(1..4) {
            let at = format!("/{}", path(rng, &["a", "b"]));
            let config = match rng.u8(..3) {
                0 => files([file(&at, "new")]),
                1 => directories(json!([{"path": at, "overwrite": true}])),
                _ => links(json!([{"path": at, "overwrite": true, "target": "../b"}])),
            };
            let (more, storage) = (Case::new(&[], config).config.storage, &mut case.config.storage);
            storage.files.extend(more.files);
            storage.directories.extend(more.directories);
            storage.links.extend(more.links);
        }
        let Ok(layer) = case.write() else { continue };
        written += 1;
        let mut layers: Vec<_> = case.layers.iter().map(|layer| index(layer)).collect();
        layers.push(LayerIndex::read(&*layer.blob, Compression::Gzip).unwrap().into());
        let result = Filesystem::new(layers);
        for (path, change) in &layer.changes {
            assert!(path.is_absolute() && path.iter().all(|name| name != ".."), "seed {seed}");
            let parent =
                result.get(path.parent().unwrap_or(Path::new("/"))).map(|found| found.inode);
            assert_eq!(parent, Some(Inode::Directory), "seed {seed}: {path:?}");
            assert_eq!(result.get(path).is_some(), change.entry.is_some(), "seed {seed}: {path:?}");
        }
    }
    assert!(written > 300, "{written}");
}
