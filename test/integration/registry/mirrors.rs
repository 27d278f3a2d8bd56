//! Bases that are read from the mirrors of a `registries.conf`.

use std::fs;

use machinist_harness::{Account, Machinist, Registry, scratch_dir};
use machinist_image::RegistriesConf;

use super::{economy::registry_with_base, front::*, *};

/// `mirrors` are the contents of inline tables.
fn conf(source: &str, mirrors: &[String]) -> String {
    format!("[[registry]]\nlocation = '{source}'\nmirror = [{{{}}}]\n", mirrors.join("}, {"))
}

fn mirrored(image: &Remote, conf: &str) -> Remote {
    image.clone().with_mirrors(RegistriesConf::parse(conf.as_bytes()).unwrap())
}

#[tokio::test]
async fn the_first_mirror_that_has_the_base_gives_the_same_image() {
    let (registry, upstream, base, _) = registry_with_base().await;
    let mirror = Front::before(registry.host()).await;
    registry.push("copies/base:1", &super::base()).await;
    let to = remote(registry.host(), "os:v1");
    let hosts = [registry.host(), &upstream.host];
    let expected = build(&client(&hosts), &motd("x"), &base, &to).await.unwrap().digest;
    upstream.take();
    let mirrors = ["empty", "copies"]
        .map(|path| format!("location = '{}/{path}', insecure = true", mirror.host));
    let conf = conf(&upstream.host, &mirrors);
    let client = client(&hosts);

    let by_tag = mirrored(&remote(&upstream.host, "base:1"), &conf);
    assert_eq!(client.resolve(&by_tag).await.unwrap(), base.reference);
    let base = mirrored(&base, &conf);
    assert_eq!(build(&client, &motd("x"), &base, &to).await.unwrap().digest, expected);
    assert!(upstream.take().is_empty());
}

#[tokio::test]
async fn a_mirror_that_fails_after_it_was_used_is_passed_over() {
    let (registry, upstream, base, layers) = registry_with_base().await;
    let (mirror, target) = (Front::before(registry.host()).await, Registry::start().await);
    let base = mirrored(&base, &conf(&upstream.host, &[format!("location = '{}'", mirror.host)]));
    let client = client(&[registry.host(), &upstream.host, &mirror.host, target.host()]);
    build(&client, &motd("x"), &base, &remote(registry.host(), "os:v1")).await.unwrap();
    mirror.rule(|_| Act::status(403));

    build(&client, &motd("x"), &base, &remote(target.host(), "os:v1")).await.unwrap();

    assert_eq!(upstream.count("GET", &layers[1]), 1);
    // While a mirror cannot be asked, the registry's word alone is no proof of absence.
    let absent = Remote { reference: remote(&upstream.host, "base:2").reference, ..base };
    let error = assert_fails(client.resolve(&absent).await, ErrorKind::Denied, "MANIFEST_UNKNOWN");
    assert!(error.to_string().contains(&format!("mirror {}/base: ", mirror.host)), "{error}");
}

#[tokio::test]
async fn a_poll_takes_no_other_answer_while_its_last_source_is_down() {
    let (registry, upstream, base, _) = registry_with_base().await;
    let mirror = Front::before(registry.host()).await;
    let conf = conf(&upstream.host, &[format!("location = '{}'", mirror.host)]);
    let tag = mirrored(&remote(&upstream.host, "base:1"), &conf);
    let client = client(&[&upstream.host, &mirror.host]);
    let first = client.tag_digest(&tag, None).await.unwrap();
    assert_eq!(Some(&first.digest), base.reference.digest());
    assert_eq!((mirror.count("HEAD", "/manifests/1"), mirror.count("GET", "/manifests/")), (1, 0));

    mirror.rule(|_| Act::status(403));
    assert_fails(client.tag_digest(&tag, Some(&first.source)).await, ErrorKind::Denied, "403");
    let without_mirror = client.tag_digest(&tag, None).await.unwrap();
    assert_eq!(*without_mirror.source, format!("{}/base", upstream.host));

    // Some proxies refuse a HEAD.
    mirror.rule(|seen| if seen.method == "HEAD" { Act::status(405) } else { Act::Pass });
    assert_eq!(client.tag_digest(&tag, Some(&first.source)).await.unwrap().source, first.source);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_reads_the_users_file_and_logs_in_to_the_mirror() {
    let mirror = Registry::start_secure().await;
    mirror.push("copies/base:1", &Image::minimal_os()).await;
    let upstream = Front::serving(|_| Act::status(403)).await;
    let home = scratch_dir();
    let metadata =
        json!({"name": "motd", "labels": {"machineconfiguration.openshift.io/role": "worker"}});
    let config = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": metadata, "spec": motd("x").spec});
    fs::create_dir_all(home.path().join(".config/containers/registries.conf.d")).unwrap();
    for (name, contents) in [
        ("motd.json", config.to_string()),
        ("ca.pem", mirror.ca_pem().into()),
        ("none.conf", String::new()),
        (".config/containers/auth.json", Account::FIRST.docker_config(mirror.host()).to_string()),
        (
            ".config/containers/registries.conf.d/lab.conf",
            conf(&upstream.host, &[format!("location = '{}/copies'", mirror.host())]),
        ),
    ] {
        fs::write(home.path().join(name), contents).unwrap();
    }
    let succeeds = |flags: &[&str]| {
        let mut command = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
        command.current_dir(&home).env_clear().env("HOME", home.path());
        command.args(["build", "-f", "motd.json", "--pool", "worker", "--ca-file", "ca.pem"]);
        command.args(["--base-image", &format!("{}/base:1", upstream.host)]);
        command.args(["--insecure-registry", &upstream.host]);
        command.args(["--push", &format!("{}/os:v1", mirror.host())]);
        command.args(flags).output().unwrap().status.success()
    };

    assert!(succeeds(&[]));
    assert!(mirror.has("os:v1").await && upstream.take().is_empty());
    assert!(!succeeds(&["--registries-conf", "none.conf"]));
    assert_eq!(upstream.take().len(), 1);
}
