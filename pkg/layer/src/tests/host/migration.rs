//! Hosts that ran an image which delivered through tmpfiles.d.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub(super) const KEPT: &str = "ssh-ed25519 AAAAkept a";
pub(super) const AUTHORIZED_KEYS: &str = "var/home/core/.ssh/authorized_keys";
const REVOKED: &str = "from=\"10.*\" ssh-ed25519 AAAArevoked b";
const OF_BASE: &str = "ssh-ed25519 AAAAbase";
const OF_ADMIN: &str = "ssh-ed25519 AAAAadmin";
const DEPLOYMENT: &str = "sysroot/ostree/deploy/default/deploy/abc.0";
const UNDO: &str = "etc/tmpfiles.d/00-machinist-undo.conf";
const ODD: &str = r#"a b%h"\*"#;

fn lines(keys: &[&str]) -> String {
    keys.iter().map(|key| format!("{key}\n")).collect()
}

/// Sets up a host that booted such an image, and where an administrator then added a key.
pub(super) fn boot_earlier_image(host: &Host) {
    let keys = lines(&[OF_BASE, KEPT, REVOKED]);
    let large = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881";
    let config = format!(
        r#"d /var/d 0755 0 0
f+=~ "/var/d/a b%%h\"\\*" 0644 0 0 - b2xk
f+=~ /var/d/changed 0644 0 0 - b2xk
f+=~ /var/d/edited 0644 0 0 - b2xk
f+= /var/d/empty 0644 0 0
r! /var/d/large
C /var/d/large 0644 0 0 - /usr/lib/machinist/files/{large}
L+ /var/d/link - 0 0 - -a\x20%%
f~ /var/d/seed :0644 :0 :0 - b2xk
f+=~ /{AUTHORIZED_KEYS} 0600 54321 54321 - {}
f+~ /{UNDO} 0644 - - - ciEgL3Zhci9kL2NoYW5nZWQK
"#,
        BASE64_STANDARD.encode(&keys)
    );
    host.write(&format!("{DEPLOYMENT}/usr/lib/tmpfiles.d/00-machinist.conf"), &config);
    let stored = json!({"spec": {"config": super::keys("core", &[KEPT, REVOKED])}}).to_string();
    host.write(&format!("{DEPLOYMENT}/usr/etc/machine-config-daemon/currentconfig"), &stored);
    host.write(&format!("{DEPLOYMENT}/{UNDO}"), "r! /var/d/changed\n");
    let files = [
        (ODD, "old"),
        ("changed", "old"),
        ("edited", "mine"),
        ("empty", ""),
        ("large", "x"),
        ("seed", "old"),
    ];
    for (name, text) in files {
        host.write(&format!("var/d/{name}"), text);
    }
    symlink("-a %", host.path("var/d/link")).unwrap();
    host.write(AUTHORIZED_KEYS, &(keys + OF_ADMIN));
    host.chmod(AUTHORIZED_KEYS, 0o600);
    host.give_to_core(AUTHORIZED_KEYS);
    host.write(UNDO, "r! /var/d/changed\n");
}

#[test]
fn its_files_are_taken_over_also_after_a_rollback_to_it() {
    let host = Host::new();
    let mut config = files([file("/var/d/changed", "new")]);
    config["passwd"] = keys("core", &[KEPT])["passwd"].take();
    for _ in ["the update", "a rollback and the way forward"] {
        boot_earlier_image(&host);
        host.boot(&image(config.clone()));
        assert!(!host.path(UNDO).exists());
        assert_eq!(host.list("var/d"), ["changed = new", "edited = mine", "seed = old"]);
        assert_eq!(host.read(AUTHORIZED_KEYS), lines(&[OF_BASE, KEPT, OF_ADMIN]));
        assert_eq!(host.stat(AUTHORIZED_KEYS), (0o600, host.core));
    }
}

#[test]
fn its_keys_stay_until_they_are_revoked_and_nobody_is_locked_out() {
    let host = Host::new();
    boot_earlier_image(&host);
    let before = host.list("var/home");
    for config in [json!({}), keys("core", &[KEPT, REVOKED])] {
        host.boot(&image(config));
        assert_eq!(host.list("var/home"), before);
    }
    fs::remove_dir_all(host.path(DEPLOYMENT)).unwrap();
    let other = image(keys("root", &["ssh-ed25519 AAAAother"]));
    host.boot(&other);
    assert_eq!(host.read(AUTHORIZED_KEYS), lines(&[OF_BASE, OF_ADMIN]));

    host.write(AUTHORIZED_KEYS, &lines(&[REVOKED]));
    host.boot(&other);
    assert_eq!(host.read(AUTHORIZED_KEYS), lines(&[REVOKED]), "the administrator added it again");
}

#[test]
fn the_hosts_keys_come_back_after_a_rollback_to_it_has_overwritten_them() {
    let (host, new) = (Host::new(), image(keys("core", &[KEPT])));
    boot_earlier_image(&host);
    host.boot(&new);
    host.run("keep").unwrap();
    boot_earlier_image(&host);
    host.write(AUTHORIZED_KEYS, &lines(&[OF_BASE, KEPT, REVOKED]));
    host.boot(&new);
    assert_eq!(host.read(AUTHORIZED_KEYS), lines(&[OF_BASE, KEPT, OF_ADMIN]));
    assert_eq!(host.stat(AUTHORIZED_KEYS), (0o600, host.core));

    host.write(AUTHORIZED_KEYS, &lines(&[KEPT]));
    host.boot(&new);
    assert_eq!(host.read(AUTHORIZED_KEYS), lines(&[KEPT]), "the administrator removed the others");
}
