use super::*;
use crate::tests::ssh::sshd_configs;

const HOST_DROP_IN: &str = "etc/ssh/sshd_config.d/00-machinist-host.conf";

#[test]
fn sysusers_makes_the_accounts_and_joins_a_group_that_is_in_usr() {
    let host = Host::new();
    let ada = json!({
        "name": "ada", "uid": 61500, "gecos": "A \"%h\" \\ é", "groups": ["wheel", "ops"],
        "noCreateHome": true,
    });
    host.boot(&image(
        json!({"passwd": {"users": [ada], "groups": [{"name": "ops", "gid": 61600}]}}),
    ));
    let (passwd, group) = (host.read("etc/passwd"), host.read("etc/group"));
    assert!(
        passwd.ends_with("ada:x:61500:61500:A \"%h\" \\ é:/var/home/ada:/bin/sh\n"),
        "{passwd}"
    );
    assert!(group.ends_with("wheel:x:10:ada\nada:x:61500:\nops:x:61600:ada\n"), "{group}");
    assert!(!host.path("var/home/ada").exists());
}

#[test]
fn an_id_that_differs_from_the_images_fails_the_boot_step() {
    let host = Host::new();
    host.deploy(&image(files([with(file("/etc/a", ""), "user", json!({"name": "core"}))])));
    let log = host.run("all").unwrap_err();
    assert!(
        log.starts_with(&format!("user core: its ID is {} on this host", host.core.0)),
        "{log}"
    );
}

#[test]
fn a_home_belongs_to_the_user_that_has_its_name_on_the_host() {
    let host = Host::new();
    host.write("etc/skel/.profile", "skeleton");
    let mut config = files([file("/home/late/bin/tool", "1")]);
    config["passwd"] = keys("core", &["k"])["passwd"].take();
    let image = image(config);
    host.boot(&image);
    assert_eq!(host.list("var/home"), ["core/.profile = skeleton", "late/bin/tool = 1"]);
    assert_eq!(host.stat("var/home/core"), (0o700, host.core));
    assert_eq!(host.stat("var/home/core/.profile").1, host.core);
    assert_eq!(host.stat("var/home/late"), (0o755, host.stat("var").1));

    let (uid, gid) = host.core;
    host.write(
        "etc/passwd",
        &format!("{}late:x:{uid}:{gid}::/home/late:", host.read("etc/passwd")),
    );
    host.chmod("var/home/core", 0o750);
    host.boot(&image);
    assert_eq!(host.stat("var/home/late"), (0o700, host.core));
    assert_eq!(host.stat("var/home/core"), (0o750, host.core));
    assert_eq!(host.read("var/home/late/bin/tool"), "1");
}

#[test]
fn sshd_keeps_the_hosts_own_paths() {
    let image = image(keys("core", &["k"]));
    for (main, other, paths, needs_include) in sshd_configs() {
        let host = Host::new();
        let (name, text) = other.split_once(" = ").unwrap();
        host.write("etc/ssh/sshd_config", &main);
        host.write(&format!("etc/ssh/{name}"), text);
        host.deploy(&image);
        if needs_include {
            assert!(host.run("all").unwrap_err().contains("must include"), "{main}");
            continue;
        }
        host.boot(&image);
        let is_own = host.path(HOST_DROP_IN).exists();
        assert_eq!(is_own, !paths.starts_with(".ssh/"), "{main}");
        if is_own {
            let line =
                format!("\nAuthorizedKeysFile {paths}/usr/share/machinist/authorized_keys/%u\n");
            assert!(host.read(HOST_DROP_IN).ends_with(&line), "{}", host.read(HOST_DROP_IN));
            host.boot(&super::image(json!({})));
            assert!(!host.path(HOST_DROP_IN).exists());
        }
    }
}
