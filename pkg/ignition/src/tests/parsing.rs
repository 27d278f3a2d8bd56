use std::mem::discriminant;

use serde_json::{Value, json, to_value};

use super::{config, pointers, storage, versioned};
use crate::{parse, parse_value};

#[track_caller]
fn assert_refused(version: &str, sections: Value, field: &str) {
    let Err(invalid) = versioned(version, sections.clone()) else { panic!("accepted {sections}") };
    let fields: Vec<_> = invalid.errors.iter().map(|error| error.path.to_string()).collect();
    assert_eq!(fields, [field], "{sections}: {invalid}");
}

#[test]
fn only_released_versions_are_read() {
    for version in ["2.0.0", "2.2.0", "3.0.0", "3.5.0", "3.6.0"] {
        assert_eq!(versioned(version, json!({})).unwrap().config.ignition.version, "3.5.0");
    }
    for version in ["", "3", "3.2", "3.2.1", "2.3.0", "3.7.0", "3.6.0-experimental", "v3.2.0"] {
        assert_refused(version, json!({}), "ignition.version");
    }
    for text in ["", "[]", "null", "{}", r#"{"ignition": 3}"#, &"[".repeat(100_000)] {
        assert!(parse(text).is_err());
    }
}

#[test]
fn a_bad_entry_is_refused_at_its_field() {
    let luks = |extra: Value| json!({"name": "v", "device": "/dev/a", "clevis": extra});
    let partitions = |list: Value| json!({"device": "/dev/a", "partitions": list});
    let extent = |number, start| json!({"number": number, "startMiB": start, "sizeMiB": 10});
    for (list, entry, field) in [
        ("files", json!({}), "path"),
        ("files", json!({"path": "/a/"}), "path"),
        ("files", json!({"path": "/a/../b"}), "path"),
        ("files", json!({"path": "/a\0"}), "path"),
        ("files", json!({"path": "/a".repeat(3000)}), "path"),
        ("files", json!({"path": "/a", "Mode": -1}), "Mode"),
        ("files", json!({"path": "/a", "mode": 1.5}), "mode"),
        ("files", json!({"path": "/a", "overwrite": true}), "overwrite"),
        ("files", json!({"path": "/a", "user": {"id": 0, "name": "root"}}), "user"),
        ("files", json!({"path": "/a", "append": {}}), "append"),
        ("directories", json!({"path": "/a", "mode": 4096}), "mode"),
        ("links", json!({"path": "/a"}), "target"),
        ("disks", partitions(json!([{}])), "partitions[0].number"),
        ("disks", partitions(json!([{"number": 1}, {"number": 1}])), "partitions[1]"),
        ("disks", partitions(json!([extent(1, 10), extent(2, 19)])), "partitions[1]"),
        ("disks", partitions(json!([{"number": 1, "guid": "x"}])), "partitions[0].guid"),
        ("filesystems", json!({"device": "/dev/a", "path": "/var"}), "format"),
        (
            "filesystems",
            json!({"device": "/a", "format": "xfs", "label": "thirteen-long"}),
            "label",
        ),
        ("raid", json!({"name": "r", "level": "raid7", "devices": ["/a"]}), "level"),
        ("luks", luks(json!({"tang": [{"url": "http://t"}]})), "clevis.tang[0].thumbprint"),
        ("luks", luks(json!({"custom": {"pin": "tpm2"}})), "clevis.custom.config"),
    ] {
        assert_refused("3.5.0", storage(list, entry), &format!("storage.{list}[0].{field}"));
    }
}

#[test]
fn a_bad_resource_is_refused_at_its_field() {
    let hashed =
        |source: Value, hash: &str| json!({"source": source, "verification": {"hash": hash}});
    let zeros = format!("sha256-{}", "0".repeat(64));
    for (version, contents, field) in [
        ("3.5.0", json!({"source": "plain text"}), "source"),
        ("3.5.0", json!({"source": "file:///etc/shadow"}), "source"),
        ("3.5.0", json!({"source": "https://h/a\n"}), "source"),
        ("3.5.0", json!({"source": "arn:aws:iam:::bucket/key"}), "source"),
        ("3.5.0", json!({"source": "s3://b/k?versionId="}), "source"),
        ("3.1.0", json!({"source": "gs://b/k"}), "source"),
        ("3.3.0", json!({"source": "arn:aws:s3:::bucket/key"}), "source"),
        ("3.5.0", json!({"source": "data:,", "compression": "xz"}), "compression"),
        ("3.5.0", json!({"source": "data:,", "httpHeaders": [{"name": "a"}]}), "httpHeaders"),
        ("3.5.0", hashed(json!(null), &zeros), "verification"),
        ("3.5.0", hashed(json!("https://h"), "sha256-00"), "verification.hash"),
        ("3.0.0", hashed(json!("https://h"), &zeros), "verification.hash"),
        ("3.5.0", hashed(json!("data:,other"), &zeros), "verification.hash"),
    ] {
        let file = storage("files", json!({"path": "/a", "contents": contents}));
        assert_refused(version, file, &format!("storage.files[0].contents.{field}"));
    }
    for source in ["", "tftp://h/a", "s3://b/k", "gs://b/k", "arn:aws:s3:::bucket/key"] {
        config(storage("files", json!({"path": "/a", "contents": {"source": source}})));
    }
}

#[test]
fn entries_that_contradict_one_another_are_refused() {
    let link = json!({"path": "/l", "target": "/d/.", "hard": true});
    let unit = json!({"name": "u.service", "dropins": [{"name": "a.conf", "contents": "[Unit]"}]});
    let dropin = json!({"path": "/etc/systemd/system/u.service.d/a.conf"});
    let keys = json!([{"name": "core", "sshAuthorizedKeys": ["k", "k"]}]);
    for (sections, field) in [
        (json!({"storage": {"files": [{"path": "/a"}, {"path": "/a"}]}}), "storage.files[1]"),
        (
            json!({"storage": {"links": [link], "files": [{"path": "/l/a"}]}}),
            "storage.files[0].path",
        ),
        (
            json!({"storage": {"links": [link], "directories": [{"path": "/d"}]}}),
            "storage.links[0].target",
        ),
        (
            json!({"storage": {"files": [dropin]}, "systemd": {"units": [unit]}}),
            "storage.files[0].path",
        ),
        (json!({"passwd": {"users": keys}}), "passwd.users[0].sshAuthorizedKeys[1]"),
        (json!({"systemd": {"units": [{"name": "../u.service"}]}}), "systemd.units[0].name"),
        (
            json!({"kernelArguments": {"shouldExist": ["a"], "shouldNotExist": ["a"]}}),
            "kernelArguments.shouldNotExist[0]",
        ),
    ] {
        assert_refused("3.5.0", sections, field);
    }
}

#[test]
fn errors_quote_no_contents_or_urls() {
    for source in ["data:,secret text", "ftp://user:secret@host/", "data:;base64,secret"] {
        let file = storage("files", json!({"path": "/a", "contents": {"source": source}}));
        assert!(!versioned("3.5.0", file).unwrap_err().to_string().contains("secret"));
    }
}

#[test]
fn a_misspelt_key_is_reported_beside_the_error_that_it_causes() {
    let invalid = versioned("3.5.0", storage("directories", json!({"paht": "/a"}))).unwrap_err();
    assert_eq!(invalid.to_string(), "storage.directories[0].path: is required");
    let warning = "storage.directories[0].paht: unknown key, ignored: did you mean \"path\"?";
    assert_eq!(invalid.warnings[0].to_string(), warning);
}

#[test]
fn version_2_is_converted_and_keeps_the_users_positions() {
    let file =
        |path, extra: (&str, Value)| json!({"filesystem": "root", "path": path, extra.0: extra.1});
    let files = [file("/a//b", ("append", json!(true))), file("/c", ("user", json!({"name": ""})))];
    let parsed = versioned("2.2.0", json!({"storage": {"files": files}})).unwrap();
    let expected = json!([
        {"path": "/c", "contents": {"source": ""}, "overwrite": true},
        {"path": "/a/b", "append": [{"source": ""}], "overwrite": false},
    ]);
    assert_eq!(to_value(&parsed.config.storage.files).unwrap(), expected);
    assert_eq!(parsed.locate("/c").unwrap().to_string(), "storage.files[1]");

    let relative = [file("a", ("mode", json!(0))), file("/b", ("mode", json!(0)))];
    let sized = json!({"device": "/dev/a", "partitions": [{"number": 1, "size": 2048}]});
    for (sections, field) in [
        (json!({"storage": {"files": relative}}), "storage.files[0].path"),
        (storage("files", json!({"path": "/a"})), "storage.files[0].filesystem"),
        (storage("filesystems", json!({"name": "var"})), "storage.filesystems"),
        (storage("disks", sized), "storage.disks"),
        (json!({"networkd": {"units": [{"name": "a.network"}]}}), "networkd"),
        (json!({"passwd": {"users": [{"name": "ada"}]}}), "passwd.users[0].name"),
    ] {
        assert_refused("2.2.0", sections, field);
    }
}

/// `spec.config` has no schema, so the API server stores any of these.
#[test]
fn a_wrong_type_in_any_field_is_refused_by_name() {
    for text in [
        include_str!("../../../../test/data/fuzz/ignition/every-field-2.2.json"),
        include_str!("../../../../test/data/fuzz/ignition/every-field-3.5.json"),
    ] {
        let valid: Value = serde_json::from_str(text).unwrap();
        assert_eq!(parse_value(valid.clone()).unwrap().warnings, []);
        for pointer in pointers(&valid).iter().filter(|p| !["", "/ignition"].contains(&p.as_str()))
        {
            let right = discriminant(valid.pointer(pointer).unwrap());
            let others = [json!("1"), json!(1), json!(true), json!([1]), json!({"a": 1})];
            for wrong in others.into_iter().filter(|other| discriminant(other) != right) {
                let mut config = valid.clone();
                *config.pointer_mut(pointer).unwrap() = wrong;
                let errors = parse_value(config).map(drop).expect_err(pointer).errors;
                let field = errors[0].path.to_string().replace(['.', '['], "/").replace(']', "");
                assert_eq!(field, pointer[1..], "{errors:?}");
                assert!(errors[0].message.starts_with("must be "), "{errors:?}");
            }
        }
    }
}

#[test]
fn inline_text_is_a_source_in_every_version_and_place() {
    for (version, text, url) in [
        ("2.2.0", "a b\n", "data:,a%20b%0A"),
        ("3.0.0", "", "data:,"),
        ("3.6.0", "ééééé#", "data:;base64,w6nDqcOpw6nDqSM="),
    ] {
        let read = |contents: Value| {
            let file = json!({"filesystem": "root", "path": "/a", "contents": contents});
            versioned(version, storage("files", file)).unwrap()
        };
        let parsed = read(json!({"inline": text}));
        assert_eq!(parsed.warnings, []);
        assert_eq!(parsed.config, read(json!({"source": url})).config);
    }
    let appended = config(storage("files", json!({"path": "/a", "append": [{"Inline": "x"}]})));
    assert_eq!(appended.storage.files[0].append[0].source.as_deref(), Some("data:,x"));
    let wrong_hash = json!({"hash": format!("sha256-{}", "0".repeat(64))});
    for (contents, field) in [
        (json!({"inline": "a", "source": "data:,b"}), "inline"),
        (json!({"inline": 1}), "inline"),
        (json!({"inline": "a", "compression": "gzip"}), "compression"),
        (json!({"inline": "a", "verification": wrong_hash}), "verification.hash"),
    ] {
        let file = storage("files", json!({"path": "/a", "contents": contents}));
        assert_refused("3.5.0", file, &format!("storage.files[0].contents.{field}"));
    }
}

#[test]
fn a_file_that_an_unknown_key_leaves_empty_is_refused() {
    for (version, key, value, field) in [
        ("3.4.0", "source", json!("data:,a"), "source"),
        ("2.2.0", "source", json!("data:,a"), "source"),
        ("3.4.0", "inline", json!("a"), "inline"),
        ("3.4.0", "content", json!({"source": "data:,a"}), "content"),
        ("3.4.0", "contents", json!({"local": "a.conf"}), "contents.local"),
        ("3.4.0", "append", json!([{"inline": "a"}, {"sorce": "data:,a"}]), "append[1].sorce"),
    ] {
        let file = storage("files", json!({"filesystem": "root", "path": "/a", key: value}));
        assert_refused(version, file, &format!("storage.files[0].{field}"));
    }
    let files = json!([{"path": "/a", "mod": 1, "contents": {"inline": "a"}}, {"path": "/b"}]);
    assert_eq!(versioned("3.4.0", json!({"storage": {"files": files}})).unwrap().warnings.len(), 1);
}

#[test]
fn leftovers_that_ask_for_nothing_give_no_warning() {
    let warnings = |filesystem: &str, networkd: Value| {
        let link = json!({"filesystem": filesystem, "path": "/a", "target": "b"});
        let sections = json!({"ignition": {"config": {"append": []}}, "networkd": networkd,
            "kernelArguments": {}, "storage": {"links": [link]}});
        versioned("3.2.0", sections).unwrap().warnings.len()
    };
    assert_eq!(warnings("root", json!({})), 0);
    assert_eq!(warnings("root", json!({"units": []})), 0);
    assert_eq!(warnings("var", json!({"units": [{"name": "a.network"}]})), 2);
}
