use machinist_harness::{Account, Image, Registry};

use super::*;

#[tokio::test]
async fn files_give_the_image_that_the_controller_builds() {
    let (cluster, registry) = tokio::join!(Cluster::lease(), Registry::start());
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let desk = Desk::at(&cluster);
    let config = json!({
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]}]},
        "systemd": {"units": [{"name": "sshd.service", "enabled": true}]},
    });
    let login = machine_config("60-login", json!({"config": config, "kernelArguments": ["quiet"]}));
    desk.write_yaml(
        "all.yaml",
        &[
            pool("worker", &["worker"]),
            motd("data:,hello"),
            login,
            os_config(&format!("{host}/os/worker:latest")),
        ],
    );

    let run = desk.run(&format!("build -f all.yaml --pool worker --base-image {base} --push {host}/os/desk:1 --insecure-registry {host}"));
    let ours = registry.pull(&format!("{host}/os/desk:1")).await;
    assert_eq!(run.exits(0), format!("{}\n", ours.digest));
    assert_eq!(ours.text("/etc/motd"), "hello");
    assert_holds(&run.stderr, "note: reading the base: 100% of ");

    let flags =
        ["--controllers", "render,build", "--base-image", &base, "--insecure-registry", host];
    let _manager = Machinist::start(BIN, &cluster, &flags).await;
    cluster.apply(push_secret()).await;
    desk.kubectl("apply -f all.yaml");
    let config = cluster.wait_condition("MachineOSConfig", "worker", "Ready", "True").await;
    let theirs = registry.pull(config["status"]["currentImagePullSpec"].as_str().unwrap()).await;
    assert_eq!(ours.manifest["layers"], theirs.manifest["layers"]);
}

#[tokio::test]
async fn logins_come_from_docker_podman_or_a_named_file() {
    let registry = Registry::start_secure().await;
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let desk = Desk::offline();
    desk.write_yaml("a.yaml", &[motd("data:,hello")]);
    desk.write("ca.pem", registry.ca_pem());
    let build = format!(
        "build -f a.yaml --pool worker --base-image {base} --push {host}/os/worker:1 --ca-file ca.pem"
    );
    desk.run(&build).fails(1, "401");
    desk.run(&format!("{build} --authfile absent")).fails(1, "registry logins: absent: No such");
    desk.run(&format!("{build} --insecure-registry http://{host}")).fails(2, "no scheme");
    for (file, flag) in [
        (".docker/config.json", ""),
        ("containers/auth.json", ""),
        ("mine.json", "--authfile mine.json"),
    ] {
        desk.write(file, Account::FIRST.docker_config(host).to_string());
        let run = desk.run(&format!("{build} {flag}"));
        assert!(registry.has(&format!("{host}/os/worker@{}", run.exits(0).trim())).await, "{file}");
        std::fs::remove_file(desk.path(file)).unwrap();
    }
}

#[tokio::test]
async fn a_layout_is_an_image_that_skopeo_can_copy() {
    let registry = Registry::start().await;
    let (host, base) = (registry.host(), registry.push("os/base:1", &Image::minimal_os()).await);
    let desk = Desk::offline();
    desk.write_yaml("a.yaml", &[motd("data:,hello")]);
    let run = desk.run(&format!("build -f a.yaml --pool worker --base-image {base} --oci-layout out --tag v1 --insecure-registry {host}"));
    let digest = run.exits(0).trim();
    let copy = [
        "--insecure-policy",
        "copy",
        "--preserve-digests",
        "--dest-tls-verify=false",
        "oci:out:v1",
    ];
    output(desk.program(tool("skopeo")).args(copy).arg(format!("docker://{host}/os/copy:1")));
    assert_eq!(registry.pull(&format!("{host}/os/copy@{digest}")).await.text("/etc/motd"), "hello");
}

#[test]
fn input_that_needs_a_job_or_lacks_a_base_is_refused() {
    let desk = Desk::offline();
    let mut config = os_config("registry.example.com/os/worker:latest");
    config["spec"]["containerFile"] = json!([{"content": "FROM configs\nRUN true\n"}]);
    let mut named_otherwise = config.clone();
    named_otherwise["metadata"]["name"] = "layered".into();
    for (object, message) in [
        (named_otherwise, "needs a Job"),
        (config, "needs a Job, since programs must run for the Containerfile"),
        (
            machine_config("a", json!({"extensions": ["usbguard"]})),
            "needs a Job, since programs must run for the extensions",
        ),
        (machine_config("a", json!({})), "no base image: give --base-image"),
    ] {
        desk.write_yaml("a.yaml", &[motd("data:,hello"), object]);
        desk.run("build -f a.yaml --pool worker --oci-layout out").fails(1, message);
        assert!(!desk.path("out").exists());
    }
}

#[tokio::test]
async fn a_base_is_read_once_and_only_for_the_chosen_architectures() {
    let registry = Registry::start().await;
    let images = ["amd64", "arm64", "s390x"].map(crate::registry::saved_indexes::many_layers);
    let (host, base) = (registry.host(), registry.push_index("os/base:1", &images).await);
    let desk = Desk::offline();
    let policy = json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy",
        "metadata": {"name": "worker"}, "spec": {"architectures": ["arm64", "s390x"]},
    });
    desk.write_yaml("a.yaml", &[motd("data:,hello"), policy]);
    let build = format!(
        "build -f a.yaml --pool worker --base-image {base} --push {host}/os/worker:1 --insecure-registry {host}"
    );
    let saved = || {
        let files = std::fs::read_dir(desk.path(".cache/machinist")).unwrap();
        files.filter(|file| file.as_ref().unwrap().path().extension().is_none()).count()
    };
    for (flag, architectures, indexes) in [("", 2, 2), ("--architectures amd64", 1, 3), ("", 2, 3)]
    {
        desk.run(&format!("{build} {flag}")).exits(0);
        let (_, index) = registry.manifest("os/worker:1").await.unwrap();
        assert_eq!(
            (index["manifests"].as_array().unwrap().len(), saved()),
            (architectures, indexes)
        );
    }
    desk.run(&format!("{build} --architectures amd64,x86")).fails(1, "no image for linux/x86");
}
