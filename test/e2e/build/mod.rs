//! Builds whose Jobs really run buildah.

mod pod;
#[path = "../../integration/build/pool.rs"]
pub(crate) mod pool;

use std::time::Duration;

use machinist_harness::{
    Account, Entry, Image, Machinist, Node, Registry, RegistryOptions, condition,
    eventually_within, scratch_dir,
};
use serde_json::{Value, json};

use self::pool::{BUILD, CONFIG, MOTD, Pool, name, secret, steps, text};

const JOB_TIME: Duration = Duration::from_secs(600);

pub(crate) async fn base_with_shell(node: &Node) -> String {
    let busybox = std::fs::read("/bin/busybox").expect("busybox-static, which the node needs too");
    let shell = Entry::file("/usr/bin/sh", busybox).with_mode(0o755);
    let links = [Entry::dir("/usr/bin"), shell, Entry::symlink("/bin", "usr/bin")];
    node.registry().push("build-base:1", &Image::minimal_os().layer(&links)).await
}

/// A manager, a pool that pushes to `host`, and its base.
async fn start(node: &Node, host: &str, flags: &[&str]) -> (Machinist, Pool, String) {
    let base = base_with_shell(node).await;
    let machinist = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), node)
        .args(&["--controllers=render,build", "--builder-image", &node.os_image().await])
        .args(&["--insecure-registry", node.registry().host()])
        .args(flags)
        .start()
        .await;
    (machinist, Pool::create(node, "worker", &base, format!("{host}/build")).await, base)
}

pub(crate) async fn enforce_pod_security(node: &Node, level: &str) {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    node.patch("Namespace", node.namespace(), json!({"metadata": {"labels": labels}})).await;
}

/// Waits for the build to end, and gives the config's `Ready`.
pub(crate) async fn verdict(node: &Node) -> Value {
    eventually_within(JOB_TIME, "the build ends", async || {
        let ready = condition(&node.get(CONFIG, "worker").await, "Ready").clone();
        if ready["reason"] == "ImageBuilt" || ready["reason"] == "BuildFailed" {
            Ok(ready)
        } else {
            Err(ready)
        }
    })
    .await
}

#[tokio::test]
async fn a_run_step_makes_a_file_that_outlives_an_edit_with_no_second_job() {
    let node = Node::lease().await;
    enforce_pod_security(&node, "baseline").await;
    let address = Some(node.address());
    let options = RegistryOptions { tls: true, basic_auth: true, address, ..Default::default() };
    let (registry, folder) = (Registry::start_with(options).await, scratch_dir());
    let ca = folder.path().join("ca.pem");
    std::fs::write(&ca, registry.ca_pem()).unwrap();
    let flags = ["--registry-ca-file", ca.to_str().unwrap()];
    let (_machinist, pool, base) = start(&node, registry.host(), &flags).await;
    // buildah knows no wildcards, so the manager must spell the host out for it.
    let (_, rest) = registry.host().split_once('.').unwrap();
    node.apply(secret("push", &Account::FIRST.docker_config(&format!("*.{rest}")))).await;
    node.apply_yaml(
        "
{apiVersion: v1, kind: ConfigMap, metadata: {name: etc-yum-repos-d}, data: {a.repo: repo}}
---
{apiVersion: v1, kind: Secret, metadata: {name: etc-pki-rpm-gpg}}
",
    )
    .await;
    // Only the Containerfile installs this unit.
    let units = json!({"units": [{"name": "made.service", "enabled": true}]});
    pool.ignition("unit", json!({"systemd": units})).await;
    // buildah mounts its own /etc/hosts into each step, which must not count as a change.
    for path in ["/etc/rewritten", "/etc/removed", "/etc/hosts"] {
        pool.set_file(path, "configured").await;
    }
    pool.set_job_inputs(&["/etc/re*", "/etc/hosts", "/etc/systemd"]).await;
    node.assert_at_rest().await;
    pool.configure(steps(&format!(
        r#"FROM {base} AS tools
RUN echo compiled > /tool
FROM configs AS final
RUN echo "saw $(cat /etc/rewritten) and $(cat /etc/yum.repos.d/a.repo)" > /usr/made
RUN echo " and amended" >> /etc/rewritten && rm /etc/removed
RUN test ! -e /etc/motd && test ! -e /run/secrets/kubernetes.io && test ! -e /run/machinist
COPY --from=tools /tool /usr/tool
RUN printf '[Install]\nWantedBy=multi-user.target\n' > /usr/lib/systemd/system/made.service"#,
    )))
    .await;

    let ready = verdict(&node).await;
    assert_eq!(ready["status"], "True", "{}", text(&ready["message"]));
    let first = pool.wait_ready().await;
    node.wait_list("Job", <[Value]>::is_empty).await;
    assert_eq!(registry.pull(&first.image).await.text("/usr/made"), "saw configured and repo\n");
    assert_eq!(registry.tags("build").await, [first.name.as_str()]);

    let second = pool.edit(&first, "two").await;
    let image = registry.pull(&second.image).await;
    assert_eq!((image.text(MOTD), image.text("/usr/made")), ("two", "saw configured and repo\n"));
    assert_eq!(image.text("/etc/rewritten"), "configured and amended\n");
    assert_eq!((image.text("/usr/tool"), image.text("/etc/hosts")), ("compiled\n", "configured"));
    assert!(!image.files.contains_key("/etc/removed"));
    assert!(image.files.contains_key("/etc/systemd/system/multi-user.target.wants/made.service"));
    assert!(!image.files.contains_key("/etc/yum.repos.d/a.repo"));
    assert!(node.get(BUILD, &second.name).await["status"]["builder"].is_null());
    let created =
        node.audit().writes().into_iter().filter(|w| w.resource == "jobs" && w.verb == "create");
    assert_eq!(created.count(), 1);
}

#[tokio::test]
async fn a_refused_pod_and_then_a_failing_steps_last_lines_are_reported() {
    let node = Node::lease().await;
    enforce_pod_security(&node, "restricted").await;
    let (_machinist, pool, _) = start(&node, node.registry().host(), &[]).await;
    // buildah's last line quotes the step, and this one is longer than a termination message.
    let step = format!("RUN echo the answer is $((6 * 7)); exit 3; : {}", "long ".repeat(600));
    pool.configure(steps(&format!("FROM configs AS final\n{step}"))).await;

    let message = pool.wait_reason("JobNotStarting").await;
    assert!(message.contains("refused: violates PodSecurity"), "{message}");
    enforce_pod_security(&node, "baseline").await;

    let ready = verdict(&node).await;
    assert_eq!(ready["reason"], "BuildFailed");
    let build = node.list(BUILD).await.remove(0);
    let event = node.wait_event(&name(&build), "BuildFailed").await;
    let degraded = pool.wait_pool_reason("BuildFailed").await;
    for report in [&ready, condition(&build, "Failed"), &event, &degraded] {
        let message = text(&report["message"]);
        assert!(message.starts_with("the answer is 42\n"), "{message}");
    }
    assert_eq!(node.list("Pod").await.len(), 1, "a failing step is tried once");
}
