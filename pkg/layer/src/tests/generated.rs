use super::*;

const PASSWD: &str = "etc/passwd = core:x:1000:100::/home/core:/bin/sh";

fn core_with_key() -> Value {
    json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 A\r\n"]}]}})
}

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
fn ssh_keys_go_into_a_home_that_the_user_owns() {
    let layer = Case::new(&[PASSWD, "home -> var/home"], core_with_key()).layer();
    assert_eq!(
        listing(&layer),
        [
            "var/home/",
            "var/home/core/ @700:1000:100",
            "var/home/core/.ssh/ @700:1000:100",
            "var/home/core/.ssh/authorized_keys = ssh-ed25519 A\n @600:1000:100",
        ]
    );
}

#[test]
fn ssh_keys_join_those_of_the_image_where_sshd_looks() {
    let base = [
        PASSWD,
        "etc/ssh/sshd_config.d/40.conf = AuthorizedKeysFile .ssh/authorized_keys.d/ignition",
        "home/core/.ssh/authorized_keys.d/ignition = old",
    ];
    assert_eq!(
        listing(&Case::new(&base, core_with_key()).layer()),
        ["home/core/.ssh/authorized_keys.d/ignition = old\nssh-ed25519 A\n @600:1000:100"]
    );
}

#[test]
fn keys_of_a_user_that_only_hosts_have_are_delivered_by_name() {
    let mut case = Case::new(&["home -> var/home"], core_with_key());
    let layer = case.layer();
    assert_eq!(listing(&layer), [""; 0]);
    let line = "f+=~ /var/home/core/.ssh/authorized_keys 0600 core - - c3NoLWVkMjU1MTkgQQo=\n";
    assert!(text(&layer, TMPFILES).contains(line), "{}", text(&layer, TMPFILES));
    assert!(layer.warnings[0].starts_with("user core is not in the image"));

    case.config.passwd.users[0].name = "a -\nR /".into();
    assert!(case.error().ends_with("not a valid user name"));
}

#[test]
fn a_user_that_should_not_exist_gets_no_keys() {
    let user = json!({"name": "core", "sshAuthorizedKeys": ["ssh-rsa A"], "shouldExist": false});
    let base = ["etc/passwd = core:x:1000:100::/var/home/core:/bin/sh"];
    assert_eq!(listing(&Case::new(&base, json!({"passwd": {"users": [user]}})).layer()), [""; 0]);
}

#[test]
fn a_link_without_overwrite_removes_no_directory_that_holds_something() {
    let links = json!({"storage": {"links": [{"path": "/var/a", "target": "b"}]}});
    let lines = text(&Case::new(&[], links).layer(), TMPFILES).to_owned();
    assert!(lines.starts_with("r! /var/a\nL /var/a "), "{lines}");
}

#[test]
fn a_path_cannot_add_a_line_to_tmpfiles() {
    let error = Case::new(&[], files([file("/var/a\nR /etc", "")])).error();
    assert!(error.ends_with("a path that has control characters"), "{error}");
}

#[test]
fn what_a_host_will_ignore_gets_a_warning() {
    let ostree = "sysroot/ostree/";
    let composefs = "usr/lib/ostree/prepare-root.conf = [composefs]\nenabled = yes";
    let directory =
        |path: &str, mode: u32| json!({"storage": {"directories": [{"path": path, "mode": mode}]}});
    let append = json!({"path": "/var/a", "append": [{"source": "data:,a"}]});
    let cases: [(&[&str], Value, &[&str]); 8] = [
        (&[], files([file("/run/a", "")]), &["/run does not reach a host"]),
        (&[ostree], files([file("/data/a", "")]), &["/data does not reach a host"]),
        (&[ostree, composefs], files([file("/data/a", "")]), &[]),
        (&[ostree, "etc/a/"], directory("/etc/a", 0o700), &["/etc/a: ostree keeps the mode"]),
        (&[], directory("/etc/a", 0o1777), &["/etc/a: the setuid, setgid and sticky"]),
        (&["var/u/ @700:5:5"], directory("/var/u/a", 0o755), &["/var/u/a: nothing inside it"]),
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
