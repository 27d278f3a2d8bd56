//! The rollout controller and the agent update a host, and bring it back from a bad image.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_harness::condition;
use serde_json::{Value, json};

use crate::harness::pool::{POOL, text};
use crate::harness::{Host, Image, NODE, Site, file};

const FAILING_UNIT: &str = "[Service]
Type=oneshot
ExecStart=/usr/bin/false
[Install]
WantedBy=multi-user.target
";

fn spec(version: &str, units: Value) -> Value {
    json!({
        "kernelArguments": [format!("demo.version={version}")],
        "config": {"storage": {"files": [file("/etc/demo", version)]}, "systemd": {"units": units}},
    })
}

#[tokio::test]
async fn an_edit_reboots_the_node_and_the_gate_returns_it_from_a_failing_unit() {
    let site = Site::with_rollout().await;
    site.require_signatures().await;
    add_another_node(&site).await;
    let mut host = start_node(&site).await;

    let second = site.build(spec("second", json!([]))).await;
    wait_reboot_request(&site, &mut host).await;
    assert!(is_cordoned(&site).await);
    host.wait_updated(&site, &second).await;
    assert_runs(&mut host, &second, "second", 2).await;
    site.cluster.wait_condition(POOL, "worker", "Updated", "True").await;
    site.cluster.wait_for("Node", NODE, |node| node["spec"]["unschedulable"] != true).await;
    assert_refuses_an_unsigned_image(&site, &mut host, &second).await;

    // The next image waits for a window. Meanwhile the host reboots, and cannot reach the cluster.
    site.set_rollout(json!({"windows": [closed_window()]})).await;
    let unit = json!({"name": "failing.service", "enabled": true, "contents": FAILING_UNIT});
    let failing = site.build(spec("failing", json!([unit]))).await;
    host.wait_node(&site, "the image is prepared", |node| {
        node["spec"]["step"] == "Staged" && node["spec"]["target"]["reference"] == failing.reference
    })
    .await;
    assert_staged_only_if_locked(&mut host, &failing).await;
    host.reboot_without_network().await;
    assert_runs(&mut host, &second, "second", 3).await;
    host.assert_timer_is_off().await;
    host.restore_network().await;

    // A local edit must outlive the way there and back.
    host.run("echo host >/etc/local").await;
    site.set_rollout(json!({})).await;
    let cause = wait_returned(&site, &mut host, &failing, &second).await;
    assert_eq!(cause["reason"], "UnitFailed");
    assert!(text(&cause["message"]).contains("failing.service"), "{cause}");
    assert_runs(&mut host, &second, "second", 5).await;
    assert_eq!(host.run("cat /etc/local").await, "host");
}

#[tokio::test]
async fn the_timer_returns_a_node_that_an_image_has_cut_off() {
    let site = Site::with_rollout().await;
    add_another_node(&site).await;
    let mut host = start_node(&site).await;
    let first = Image { reference: host.booted().await };

    // A stored request keeps this limit, so the steps after it can have a long one.
    site.set_rollout(json!({"rebootTimeout": "20s"})).await;
    let masked = json!([{"name": "test-network.service", "mask": true}]);
    let cut_off = site.build(spec("cut-off", masked)).await;
    let request = wait_reboot_request(&site, &mut host).await;
    assert_eq!(request["rollBackAfter"], "20s");
    site.set_rollout(json!({})).await;

    let cause = wait_returned(&site, &mut host, &cut_off, &first).await;
    assert_eq!(cause["reason"], "RolledBack", "{cause}");
    assert_runs(&mut host, &first, "first", 3).await;
    host.assert_timer_is_off().await;
}

/// Installs a first image, and waits until the pool knows that its node runs it.
async fn start_node(site: &Site) -> Host {
    let first = site.build(spec("first", json!([]))).await;
    let mut host = Host::install(site, &first).await;
    host.join(site).await;
    host.wait_updated(site, &first).await;
    site.cluster.wait_condition(POOL, "worker", "Updated", "True").await;
    host
}

/// A cluster's only node would not be cordoned.
async fn add_another_node(site: &Site) {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"name": "another"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
    site.cluster.create(node).await;
}

fn closed_window() -> Value {
    let time_in = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M");
    json!({"start": time_in(6).to_string(), "end": time_in(7).to_string()})
}

async fn is_cordoned(site: &Site) -> bool {
    site.cluster.get("Node", NODE).await["spec"]["unschedulable"] == true
}

/// The request stays until the host is back, which takes a further wait on the [`Host`].
async fn wait_reboot_request(site: &Site, host: &mut Host) -> Value {
    let is_asked = |node: &Value| node["spec"]["request"]["action"] == "Reboot";
    host.wait_node(site, "the node is asked to reboot", is_asked).await["spec"]["request"].take()
}

/// Waits until the node is back in service on `good`, and gives the cause of its failure on `bad`.
async fn wait_returned(site: &Site, host: &mut Host, bad: &Image, good: &Image) -> Value {
    let has_returned = |node: &Value| {
        let (spec, status) = (&node["spec"], &node["status"]);
        spec["step"] == "Failed"
            && spec["request"].is_null()
            && status["booted"]["reference"] == good.reference
            && status["rollback"]["reference"] == bad.reference
    };
    let mut node = host.wait_node(site, "the node has returned", has_returned).await;
    assert_eq!(node["status"]["staged"], Value::Null);
    site.cluster.wait_for("Node", NODE, |node| node["spec"]["unschedulable"] != true).await;
    let is_halted = |pool: &Value| condition(pool, "Stalled")["reason"] == "BadImage";
    let pool = site.cluster.wait_for(POOL, "worker", is_halted).await;
    let record = text(&pool["metadata"]["annotations"]["machinist.dev/rollout"]);
    let record: Value = serde_json::from_str(&record).unwrap();
    assert_eq!(record["bad"][0]["image"]["reference"], bad.reference);
    assert_eq!(record["lastGood"]["reference"], good.reference);
    node["spec"]["failure"]["cause"].take()
}

async fn assert_runs(host: &mut Host, image: &Image, version: &str, boots: u32) {
    assert_eq!((host.booted().await, host.boots()), (image.reference.clone(), boots));
    let seen = host.run("echo $(</etc/demo) $(grep -o 'demo.version=[^ ]*' /proc/cmdline)").await;
    assert_eq!(seen, format!("{version} demo.version={version}"));
    host.assert_healthy().await;
}

/// A bootc that cannot lock must have nothing staged.
async fn assert_staged_only_if_locked(host: &mut Host, image: &Image) {
    let can_lock = host.run("bootc switch --help").await.contains("--download-only");
    let staged = &host.bootc_status().await["status"]["staged"];
    if can_lock {
        assert_eq!(staged["image"]["image"]["image"], image.reference);
        assert_eq!(staged["downloadOnly"], true);
    } else {
        assert_eq!(*staged, Value::Null);
    }
}

async fn assert_refuses_an_unsigned_image(site: &Site, host: &mut Host, signed: &Image) {
    let (_, mut manifest) = site.registry.manifest(&signed.reference).await.unwrap();
    manifest["annotations"]["changed"] = "yes".into();
    let digest = text(&site.registry.push_manifest("os", &manifest).await["digest"]);
    let refusal = host.try_run(&format!("bootc switch {}@{digest}", site.pool.repository)).await;
    assert!(refusal.status != 0 && refusal.stderr.contains("no signature exists"), "{refusal:?}");
}
