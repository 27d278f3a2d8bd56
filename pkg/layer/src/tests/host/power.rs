//! The boot step is killed before each call of a program that changes files, and then run again.
//!
//! This covers the order of the steps. It does not cover writes that a disk loses.

use std::os::unix::process::CommandExt;

use super::migration::{AUTHORIZED_KEYS, KEPT, boot_earlier_image};
use super::*;

const CHANGING_PROGRAMS: [&str; 4] = ["chown", "ln", "mv", "rm"];
/// Counts the calls, and at the chosen one kills the boot step's process group.
const WRAPPER: &str = r#"#!/bin/sh
read -r left <"$COUNTER"
[ "$left" != 0 ] || kill -s KILL 0
echo $((left - 1)) >"$COUNTER"
PATH=${PATH#*:} exec "${0##*/}" "$@"
"#;

/// Whether the boot step got to its end within `calls`.
fn run_for(host: &Host, wrappers: &TempDir, calls: usize) -> bool {
    let counter = wrappers.path().join("counter");
    fs::write(&counter, format!("{calls}\n")).unwrap();
    let path = format!("{}:{}", wrappers.path().display(), std::env::var("PATH").unwrap());
    let mut command = host.command("all");
    command.env("PATH", path).env("COUNTER", counter).process_group(0);
    command.output().unwrap().status.code().is_some()
}

/// After each interruption `check` must hold, and the next boot must reach the usual result.
fn cut_at_each_step(prepare: impl Fn(&Host), check: impl Fn(&Host)) {
    let wrappers = TempDir::new().unwrap();
    for program in CHANGING_PROGRAMS {
        let path = wrappers.path().join(program);
        fs::write(&path, WRAPPER).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let uncut = Host::new();
    prepare(&uncut);
    uncut.run("all").unwrap();
    for calls in 0.. {
        let host = Host::new();
        prepare(&host);
        if run_for(&host, &wrappers, calls) {
            assert!(calls > 10, "the boot step ended after {calls} calls");
            return;
        }
        check(&host);
        host.run("all").unwrap();
        assert_eq!(host.list("var"), uncut.list("var"), "after {calls} calls");
    }
}

#[test]
fn an_update_can_be_cut_at_any_step() {
    let old = image(files([file("/var/changed", "old"), file("/var/left", "old")]));
    let new =
        image(files(["/var/changed", "/var/directory", "/var/parent/a"].map(|it| file(it, "new"))));
    let prepare = |host: &Host| {
        for path in ["var/left", "var/directory/db", "var/parent"] {
            host.write(path, "mine");
        }
        host.deploy(&old);
        host.run("all").unwrap();
        host.deploy(&new);
    };
    cut_at_each_step(prepare, |host| assert!(["old", "new"].contains(&&*host.read("var/changed"))));
}

#[test]
fn a_revocation_can_be_cut_at_any_step() {
    let new = image(keys("core", &[KEPT]));
    let prepare = |host: &Host| {
        boot_earlier_image(host);
        host.deploy(&new);
    };
    cut_at_each_step(prepare, |host| assert!(host.read(AUTHORIZED_KEYS).contains("AAAAadmin")));
}
