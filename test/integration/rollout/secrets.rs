//! Secrets and drift, from the manager to the real agent on a stand-in host.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Process, StandInHost, eventually, eventually_eq, sha256_digest};
use serde_json::{Value, json};

use super::site::{OS_NODE, Site};
use crate::build::pool::{POLICY, POOL, key, secret};

const BIN: &str = env!("CARGO_BIN_EXE_machinist");
const NODE: &str = "real";
const FILE: &str = "/run/app/token";
const BOOTC_AUTH: &str = "/run/ostree/auth.json";

/// A host that has booted the pool's image, and its Node.
async fn join(site: &Site) -> StandInHost {
    // A simulated agent would answer too, with a key of its own.
    site.agents.script(NODE, |host| host.is_silent = true);
    let host = StandInHost::new(&site.first.image);
    host.add_image(&site.first.image, &site.registry.pull(&site.first.image).await);
    let metadata = json!({"name": NODE, "labels": {key("role"): "worker"}});
    site.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    site.patch_status("Node", NODE, ready).await;
    host
}

fn start_agent(site: &Site, host: &StandInHost) -> Process {
    Process::spawn(host.agent(BIN, NODE, site.kubeconfig()).arg("-v=4"))
}

async fn set_value(site: &Site, data: Value) {
    let metadata = json!({"name": "app"});
    site.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    )
    .await;
}

async fn wait_file(host: &StandInHost, path: &str, text: Option<&str>) {
    eventually_eq(path, text.map(str::to_owned), async || host.read(path)).await;
}

async fn wait_problem(site: &Site, reason: &str) {
    site.wait_for(OS_NODE, NODE, |it| it["status"]["secrets"]["problems"][0]["reason"] == reason)
        .await;
}

/// Fails if a value, or what a guess could be tested against, is in the API, a log or on the disk.
async fn assert_secret(site: &Site, host: &StandInHost, logs: &[String], values: &[&str]) {
    let mut seen = logs.concat() + &site.machinist.metrics().await.text;
    for kind in [OS_NODE, POOL, POLICY, "Node", "MachineConfig", "MachineOSBuild", "ConfigMap"] {
        seen += &json!(site.list(kind).await).to_string();
    }
    seen += &json!(site.in_namespace("").list("Event").await).to_string();
    for value in values {
        let hash = sha256_digest(value.as_bytes())["sha256:".len()..][..16].to_owned();
        for form in [(*value).to_owned(), BASE64_STANDARD.encode(value), hash] {
            assert!(!seen.contains(&form), "{form} of {value} is visible");
            // `/run` is a link, which this does not follow.
            let found =
                Command::new("grep").args(["-rlF", &form]).arg(host.root()).output().unwrap();
            assert_eq!(found.status.code(), Some(1), "{found:?}");
        }
    }
}

#[tokio::test]
async fn a_file_follows_its_secret_through_faults_and_reboots_until_the_node_leaves() {
    let mut site = Site::start(&[]).await;
    let host = join(&site).await;
    host.write("/run/own", "the host's");
    let entry =
        |path: &str| json!({"secretName": "app", "key": "token", "path": path, "mode": 0o440});
    site.set_rollout(json!({"secrets": [entry(FILE), entry("/run/own")]})).await;
    let agent = start_agent(&site, &host);

    let missing = "/run/app/token: Secret app does not exist";
    site.wait_pool("SecretMissing", missing).await;
    site.wait_event("worker", "SecretMissing").await;
    wait_problem(&site, "SecretMissing").await;
    let gauge =
        async |site: &Site, name| site.machinist.metrics().await.value(name, &[("pool", "worker")]);
    eventually_eq("the gauge", Some(1.0), async || {
        gauge(&site, "machinist_rollout_secret_problem_nodes").await
    })
    .await;
    for value in ["hunter-one", "hunter-two"] {
        set_value(&site, json!({"token": value})).await;
        wait_file(&host, FILE, Some(value)).await;
        wait_file(&host, "/run/own", Some(value)).await;
    }
    assert_eq!(host.path(FILE).metadata().unwrap().mode() & 0o7777, 0o440);
    site.wait_updated(&site.first.image).await;

    // Neither an owner that the host lacks nor a key that nodes may not have replaces the file.
    let mut owned = entry(FILE);
    owned["user"] = json!("nobody-here");
    site.set_rollout(json!({"secrets": [owned]})).await;
    site.wait_pool(
        "SecretNotWritten",
        "Node real: /run/app/token: the host has no user nobody-here",
    )
    .await;
    wait_file(&host, "/run/own", Some("the host's")).await;
    site.set_rollout(json!({"secrets": [entry(FILE)]})).await;
    let private_key = "-----BEGIN PRIVATE KEY-----\nhunter-key";
    set_value(&site, json!({"token": "hunter-three", "cosign.key": private_key})).await;
    site.wait_pool("SecretNotForNodes", "machinist.dev/for-nodes=true").await;
    wait_problem(&site, "SecretNotForNodes").await;
    assert_eq!(host.read(FILE).unwrap(), "hunter-two");
    site.patch(
        "Secret",
        "app",
        json!({"metadata": {"labels": {"machinist.dev/for-nodes": "true"}}}),
    )
    .await;
    wait_file(&host, FILE, Some("hunter-three")).await;

    // With neither the Secret nor the manager, the last good value returns after a boot.
    site.delete("Secret", "app").await;
    wait_problem(&site, "SecretMissing").await;
    site.wait_pool("SecretMissing", missing).await;
    site.machinist.terminate().await;
    let mut logs = vec![site.machinist.log(), agent.log()];
    drop(agent);
    host.reboot();
    let agent = start_agent(&site, &host);
    wait_file(&host, FILE, Some("hunter-three")).await;
    site.inner.machinist.restart().await;
    set_value(&site, json!({"token": "hunter-four"})).await;
    wait_file(&host, FILE, Some("hunter-four")).await;
    site.wait_updated(&site.first.image).await;

    // Drift is reported, and blocks nothing.
    host.write("/etc/motd", "edited");
    let drift = json!({"count": 1, "items": [{"name": "/etc/motd", "change": "Modified"}]});
    site.wait_for(OS_NODE, NODE, |it| it["status"]["drift"] == drift).await;
    eventually_eq("the gauge", Some(1.0), async || {
        gauge(&site, "machinist_rollout_drifted_nodes").await
    })
    .await;
    site.wait_updated(&site.first.image).await;

    // Restarts write nothing.
    site.assert_at_rest().await;
    let (before, inode) =
        (site.get(OS_NODE, NODE).await, host.path(FILE).metadata().unwrap().ino());
    logs.extend([site.machinist.log(), agent.log()]);
    drop(agent);
    site.inner.machinist.restart().await;
    let agent = start_agent(&site, &host);
    agent.wait_log("watching").await;
    site.assert_at_rest().await;
    assert_eq!(site.get(OS_NODE, NODE).await, before);
    assert_eq!(host.path(FILE).metadata().unwrap().ino(), inode);

    // A rotation that an agent misses shows in the pool.
    logs.push(agent.log());
    drop(agent);
    set_value(&site, json!({"token": "hunter-five"})).await;
    site.wait_pool("SecretNotDelivered", "Node real: the agent has yet to act").await;

    // A cloned disk gets another key, and the values are sealed again.
    host.write("/etc/machine-id", "another\n");
    host.reboot();
    let agent = start_agent(&site, &host);
    wait_file(&host, FILE, Some("hunter-five")).await;
    let key_of = |node: &Value| node["spec"]["secrets"]["publicKey"].clone();
    assert_ne!(key_of(&site.get(OS_NODE, NODE).await), key_of(&before));

    logs.extend([site.machinist.log(), agent.log()]);
    let values =
        ["hunter-one", "hunter-two", "hunter-three", "hunter-four", "hunter-five", "hunter-key"];
    assert_secret(&site, &host, &logs, &values).await;
    assert_eq!(site.worker.config().await["status"]["currentImagePullSpec"], site.first.image);
    site.patch(POLICY, "worker", json!({"spec": {"rollout": null}})).await;
    site.wait_unmarked(NODE).await;
    assert!(!host.path("/run/app").exists());
    site.assert_nothing_refused();
}

#[tokio::test]
async fn a_pull_waits_for_its_secret_and_recovers_from_a_wrong_one() {
    let site = Site::start(&[]).await;
    let host = join(&site).await;
    let own = json!({"auths": {"own.example": {"auth": "b3duOm93bg=="}}}).to_string();
    host.write(BOOTC_AUTH, &own);
    site.set_rollout(json!({"pullSecretName": "pull"})).await;
    let agent = start_agent(&site, &host);
    let second = site.worker.edit(&site.first, "two").await;
    site.wait_for(OS_NODE, NODE, |it| it["spec"]["target"]["reference"] == second.image).await;
    site.wait_step(NODE, "Idle", "SecretMissing").await;
    site.wait_pool("SecretMissing", "spec.rollout.pullSecretName: Secret pull does not exist")
        .await;
    assert_eq!(host.changes(), [""; 0]);

    let registry = site.registry.host();
    let login = |password: &str| json!({registry: {"username": "node", "password": password}});
    host.refuse("bootc switch --quiet", "reading manifest: unauthorized");
    site.apply(secret("pull", &json!({"auths": login("hunter-wrong")}))).await;
    let cause = "rollout.pullSecretName gives nodes a login";
    site.wait_for(OS_NODE, NODE, |it| it["spec"]["backoff"]["cause"].to_string().contains(cause))
        .await;
    // A pause that only the new Secret can end.
    eventually("the pause is lengthened", async || {
        let node = site
            .wait_for(OS_NODE, NODE, |it| it["spec"]["waitingFor"]["reason"] == "StagingFailed")
            .await;
        let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
        let spec = json!({"backoff": {"until": "2100-01-01T00:00:00Z"}});
        site.try_patch(OS_NODE, NODE, json!({"metadata": metadata, "spec": spec})).await
    })
    .await;

    host.mend();
    host.hang("bootc switch --quiet");
    site.delete("Secret", "pull").await;
    site.create(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull"},
        "type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": login("hunter-right").to_string()},
    }))
    .await;
    let mut both: Value = serde_json::from_str(&own).unwrap();
    both["auths"][registry] = json!({"auth": BASE64_STANDARD.encode("node:hunter-right")});
    let logins = async || serde_json::from_str::<Value>(&host.read(BOOTC_AUTH).unwrap()).unwrap();
    eventually_eq("bootc's logins during the pull", both, logins).await;

    host.mend();
    host.wait_reboot_request().await;
    assert_eq!(host.read(BOOTC_AUTH).unwrap(), own);
    let logs = [site.machinist.log(), agent.log()];
    assert_secret(&site, &host, &logs, &["hunter-wrong", "hunter-right", "node:hunter-right"])
        .await;
}
