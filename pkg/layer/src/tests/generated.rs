use super::*;

#[test]
fn kernel_arguments_are_split_as_the_kernel_does() {
    let write = |items: &[&str]| {
        let kernel_arguments = items.iter().map(|&item| item.into()).collect();
        Case { kernel_arguments, ..Case::new(&[], json!({})) }.write().map(|l| text(&l, KARGS))
    };
    for (items, expected) in [
        (&[][..], "[]"),
        (&[" a  b=1\n", "", "a"], r#"["a", "b=1"]"#),
        (&[r#"d="x y" e=\']"#], r#"["d=\"x y\"", "e=\\']"]"#),
    ] {
        assert_eq!(write(items).unwrap(), format!("kargs = {expected}\n"));
    }
    assert!(write(&["a", "b=\"c"]).unwrap_err().starts_with("field kernelArguments[1]: a double"));
    assert!(write(&["a=\"\ninitrd x\""]).unwrap_err().contains("control character"));
}

#[test]
fn no_credential_reaches_the_layer() {
    let source =
        |url: &str| json!({"source": url, "httpHeaders": [{"name": "A", "value": "s3cret"}]});
    let config = json!({
        "ignition": {
            "config": {"merge": [{"source": "data:,s3cret"}, source("https://example.com/c")]},
            "proxy": {"httpsProxy": "http://me:s3cret@proxy.example.com"},
        },
        "passwd": {"users": [{"name": "core", "passwordHash": "s3cret"}]},
        "storage": {
            "files": [{"path": "/etc/a", "contents": source("https://s3cret@example.com/a")}],
            "luks": [{"name": "a", "device": "/dev/a", "keyFile": {"source": "data:,s3cret"}}],
        },
    });
    let mut case = Case::new(&[], config);
    case.supplied.add_remote(&case.config.storage.files[0].contents, "a".into());
    let layer = case.layer();
    assert!(!members(&layer).concat().contains("s3cret"), "{:?}", members(&layer));
    assert!(
        members(&layer).iter().any(|line| line.starts_with(STORED) && line.ends_with("@600:0:0"))
    );
    let stored: Value = serde_json::from_str(&text(&layer, STORED)).unwrap();
    assert_eq!(stored["metadata"], json!({"name": "rendered-a"}));
    assert_eq!(
        stored["spec"]["config"]["storage"]["files"],
        json!([{"path": "/etc/a", "contents": {"source": "https://example.com/a"}}])
    );
    assert_eq!(
        layer.warnings,
        [
            "storage.luks is not put into the image",
            "user core: passwordHash is not put into the image"
        ]
    );
}

#[test]
fn what_a_host_will_ignore_gets_a_warning() {
    let ostree = "sysroot/ostree/";
    let composefs = "usr/lib/ostree/prepare-root.conf = [composefs]\nenabled = yes";
    let directory =
        |path: &str, mode: u32| json!({"storage": {"directories": [{"path": path, "mode": mode}]}});
    let mut append = json!({"path": "/var/a", "append": [{"source": "data:,a"}]});
    let error = Case::new(&[], files([append.clone()])).error();
    assert!(error.contains("/var/a: an image cannot append to a file under /var"), "{error}");
    append["overwrite"] = false.into();
    let cases: [(&[&str], Value, &[&str]); 7] = [
        (&[], files([file("/run/a", "")]), &["/run does not reach a host"]),
        (&[ostree], files([file("/data/a", "")]), &["/data does not reach a host"]),
        (&[ostree, composefs], files([file("/data/a", "")]), &[]),
        (&[ostree, "etc/a/"], directory("/etc/a", 0o700), &["/etc/a: ostree keeps the mode"]),
        (&[], directory("/etc/a", 0o1777), &["/etc/a: the setuid, setgid and sticky"]),
        (&[], files([append]), &["/var/a is under /var and has no overwrite"]),
        (
            &[],
            json!({"kernelArguments": {"shouldExist": ["a"]}}),
            &["config.kernelArguments is not"],
        ),
    ];
    for (base, config, expected) in cases {
        let warnings = Case::new(base, config).layer().warnings;
        let all_match = warnings.iter().zip(expected).all(|(all, start)| all.starts_with(start));
        assert!(all_match && warnings.len() == expected.len(), "{warnings:?}");
    }
}
