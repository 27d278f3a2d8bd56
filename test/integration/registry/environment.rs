//! What the client takes from its process's environment, seen through `machinist build`.

use std::{fs, os::unix::fs::PermissionsExt};

use machinist_harness::{Account, Machinist, Registry, scratch_dir};

use super::{front::*, *};

#[tokio::test(flavor = "multi_thread")]
async fn a_helper_gives_the_login_with_or_without_system_roots_and_loopback_needs_no_proxy() {
    let registry = Registry::start_secure().await;
    let base = registry.push("base:1", &Image::minimal_os()).await;
    let proxy = Front::serving(|_| Act::status(502)).await;
    let folder = scratch_dir();
    let login = json!({"Username": Account::FIRST.user, "Secret": Account::FIRST.password});
    let metadata =
        json!({"name": "motd", "labels": {"machineconfiguration.openshift.io/role": "worker"}});
    let config = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": metadata, "spec": motd("x").spec});
    for (name, contents) in [
        ("motd.json", config.to_string()),
        ("auth.json", json!({"credsStore": "test"}).to_string()),
        ("ca.pem", registry.ca_pem().into()),
        ("docker-credential-test", format!("#!/bin/sh\nread -r _\necho '{login}'\n")),
    ] {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    fs::set_permissions(
        folder.path().join("docker-credential-test"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();

    for (tag, system_roots, flags) in
        [("none", "absent", &["--ca-file", "ca.pem"][..]), ("system", "ca.pem", &[])]
    {
        let mut command = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
        command.current_dir(&folder).env_clear().env("PATH", folder.path());
        command.envs([
            ("REGISTRY_AUTH_FILE", "auth.json"),
            ("SSL_CERT_FILE", system_roots),
            ("SSL_CERT_DIR", "absent"),
        ]);
        command.env("HTTPS_PROXY", format!("http://{}", proxy.host));
        command.args(["build", "-f", "motd.json", "--pool", "worker", "--base-image", &base]);
        output(command.args(["--push", &format!("{}/os:{tag}", registry.host())]).args(flags));
    }

    assert_eq!(registry.tags("os").await, ["none", "system"]);
}
