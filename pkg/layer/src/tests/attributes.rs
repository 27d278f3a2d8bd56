//! Extended attributes of the foundation's entries.

use super::*;

const CAPABILITY: (&str, &[u8]) = ("security.capability", b"\x01\0\0\x02\0\x20");
const LABEL: (&str, &[u8]) = ("security.selinux", b"bin_t\0");

/// One entry of [`tar`] after these attributes, without the end of the archive.
fn member(entry: &str, attributes: &[(&str, &[u8])]) -> Vec<u8> {
    let keys = Vec::from_iter(attributes.iter().map(|(name, _)| format!("SCHILY.xattr.{name}")));
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_pax_extensions(keys.iter().zip(attributes).map(|(k, it)| (&**k, it.1))).unwrap();
    let parts = [archive.into_inner().unwrap(), tar(&[entry])];
    parts.iter().flat_map(|part| &part[..part.len() - 1024]).copied().collect()
}

fn over(base: &[Vec<u8>], storage: Value) -> Case<'static> {
    let mut case = Case::new(&[], json!({"storage": storage}));
    case.layers.push(base.concat());
    case
}

fn attributes_of(layer: &ConfigLayer, path: &str) -> Vec<(String, Vec<u8>)> {
    let mut archive = tar::Archive::new(GzDecoder::new(&*layer.blob));
    let mut members = archive.entries().unwrap().map(Result::unwrap);
    let mut member = members.find(|it| it.path().unwrap() == Path::new(path)).expect(path);
    let records = member.pax_extensions().unwrap().into_iter().flatten().map(Result::unwrap);
    records
        .map(|it| (it.key().unwrap().replace("SCHILY.xattr.", ""), it.value_bytes().into()))
        .collect()
}

fn only((name, value): (&str, &[u8])) -> Vec<(String, Vec<u8>)> {
    vec![(name.into(), value.into())]
}

#[test]
fn a_rewritten_entry_keeps_them_and_a_replaced_file_does_not() {
    let note: (&str, &[u8]) = ("user.note", b"a=b");
    let base = [
        member("opt/", &[note]),
        member("srv/", &[note]),
        member("opt/ping = ELF", &[LABEL, CAPABILITY]),
        member("opt/same => opt/ping", &[]),
        member("opt/replaced => opt/ping", &[]),
        member("etc/passwd = root:x:0:0::/:/bin/sh", &[note]),
    ];
    let storage = json!({
        "directories": [{"path": "/srv", "mode": 0o700}],
        "files": [
            {"path": "/opt/same", "mode": 0o750},
            {"path": "/etc/passwd", "append": [{"source": "data:,%0A"}]},
            file("/opt/replaced", "other"),
        ],
        "links": [{"path": "/opt/copy", "target": "/opt/ping", "hard": true}],
    });
    let layer = over(&base, storage).layer();
    for path in ["opt/same", "opt/copy"] {
        assert_eq!(attributes_of(&layer, path), only(CAPABILITY), "{path}");
    }
    for path in ["opt", "srv", "etc/passwd"] {
        assert_eq!(attributes_of(&layer, path), only(note), "{path}");
    }
    assert_eq!(attributes_of(&layer, "opt/replaced"), []);
}

#[test]
fn those_that_ostree_holds_in_objects_of_their_own_are_kept() {
    let pair = |(name, value): (&str, &[u8])| {
        [name.as_bytes(), b"\0", value, &[name.len() as u8 + 1]].concat()
    };
    let [first, second] = [LABEL, CAPABILITY].map(pair);
    let ends = [first.len() as u8, (first.len() + second.len()) as u8];
    let variant = String::from_utf8([&first[..], &second, &ends].concat()).unwrap();
    let objects = "sysroot/ostree/repo/objects";
    let base = [
        format!("{objects}/aa/1.file-xattrs = {variant}"),
        format!("{objects}/bb/2.file-xattrs-link => {objects}/aa/1.file-xattrs"),
        format!("{objects}/bb/2.file = ELF"),
        format!("usr/bin/ping => {objects}/bb/2.file"),
    ];
    let base = base.map(|entry| member(&entry, &[]));
    let layer = over(&base, json!({"files": [{"path": "/usr/bin/ping", "mode": 0o750}]})).layer();
    assert_eq!(attributes_of(&layer, "usr/bin/ping"), only(CAPABILITY));

    let listed = crate::index::LayerListing::read(&*base.concat(), Compression::None, 0).unwrap();
    let listed = crate::index::Listing::new([&listed]);
    assert!(listed.0["/usr/bin/ping"].attributes.starts_with(b"security.capability="));
}

#[test]
fn an_acl_follows_a_new_mode() {
    let acl = |[owner, mask, others]: [u8; 3]| {
        let entries = [(1, owner), (2, 6), (4, 4), (0x10, mask), (0x20, others)];
        let entries = entries.into_iter().flat_map(|(tag, rights)| [tag, 0, rights, 0, 7, 0, 0, 0]);
        Vec::from_iter([2, 0, 0, 0].into_iter().chain(entries))
    };
    let name = "system.posix_acl_access";
    let base = [member("etc/a = 1 @664", &[(name, &acl([6, 6, 4]))])];
    let layer = over(&base, json!({"files": [{"path": "/etc/a", "mode": 0o400}]})).layer();
    assert_eq!(attributes_of(&layer, "etc/a"), only((name, &acl([4, 0, 0]))));
}

#[test]
fn one_that_bootc_could_not_read_fails_the_build() {
    let base = [member("etc/a = 1", &[("user.note", b"a\nb")])];
    let error = over(&base, json!({"files": [{"path": "/etc/a", "mode": 0o400}]})).error();
    assert!(error.starts_with("file /etc/a: /etc/a has an extended attribute"), "{error}");
}
