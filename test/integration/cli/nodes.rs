//! `machinist status` on a pool whose nodes machinist updates. The test writes the objects, so that
//! each state stays for as long as it is looked at.

use machinist_harness::{Crds, Process, eventually};

use super::*;

const NODE: &str = "MachineOSNode";

fn image(digit: &str) -> String {
    format!("registry.example.com/os@sha256:{}", digit.repeat(64))
}

pub(super) async fn add_node(cluster: &Cluster, name: &str, mut spec: Value, status: Value) {
    spec["pool"] = json!("worker");
    let metadata = json!({"name": name});
    let version = "machinist.dev/v1alpha1";
    cluster
        .create(json!({"apiVersion": version, "kind": NODE, "metadata": metadata, "spec": spec}))
        .await;
    if !status.is_null() {
        cluster.patch_status(NODE, name, status).await;
    }
}

pub(super) async fn set_record(cluster: &Cluster, record: Value) {
    let annotations = json!({"machinist.dev/rollout": record.to_string()});
    cluster
        .patch("MachineConfigPool", "worker", json!({"metadata": {"annotations": annotations}}))
        .await;
}

/// A rendered pool of four nodes, of which one has the image 2.
async fn updating_pool(cluster: &Cluster) {
    let mut pool = pool("worker", &["worker"]);
    pool["spec"]["configuration"] = json!({"name": "rendered"});
    cluster.apply(pool).await;
    let [target, last_good] = ["2", "1"].map(|digit| json!({"reference": image(digit)}));
    set_record(cluster, json!({"target": target, "lastGood": last_good})).await;
    let conditions = [("Rendered", "True"), ("Ready", "False")]
        .map(|(type_, status)| json!({"type": type_, "status": status, "message": "3 to go"}));
    let status = json!({
        "conditions": conditions, "observedGeneration": 1,
        "machineCount": 4, "updatedMachineCount": 1, "unavailableMachineCount": 1,
    });
    cluster.patch_status("MachineConfigPool", "worker", status).await;
}

#[tokio::test]
async fn a_rollout_is_shown_with_each_nodes_images_drift_and_secrets() {
    let cluster = Cluster::lease().await;
    let mut desk = Desk::at(&cluster);
    updating_pool(&cluster).await;
    let drift = json!({"count": 1, "items": [{"name": "/etc/motd", "change": "Modified"}]});
    let [old, new] =
        ["1", "2"].map(|digit| json!({"reference": image(digit), "digest": "sha256:a"}));
    add_node(&cluster, "a", json!({}), json!({"booted": old, "applied": new, "drift": drift}))
        .await;
    let blocked = json!({"reason": "DrainBlocked", "message": "pod shop/db\u{1b}[2J"});
    let tagged = json!({"reference": "os:latest", "digest": format!("sha256:{}", "3".repeat(64))});
    let problem = json!({"reason": "SecretMissing", "message": "/run/a: Secret a has no key b"});
    let status = json!({"booted": tagged, "drift": drift, "secrets": {"problems": [problem]}});
    add_node(&cluster, "b", json!({"step": "Draining", "waitingFor": blocked}), status).await;
    add_node(&cluster, "c", json!({"step": "Staging"}), Value::Null).await;

    let summary = format!(
        "  render  rendered
  target  {}
  good    {}
  nodes   [#####---------------] 1 of 4 updated, 1 unavailable, 2 drifted, 1 with a Secret problem
  steps   1 Draining, 1 Staging
  node    b Draining: pod shop/db\\u{{1b}}[2J
  secret  /run/a: Secret a has no key b (on b)
  drift   /etc/motd is modified (on a, b)
",
        image("2"),
        image("1"),
    );
    let run = desk.run("status");
    assert_holds(run.exits(0), &summary);
    assert!(run.stdout.starts_with("pool worker: Progressing") && !run.stdout.contains("BOOTED"));
    let table = "
NODE   POOL     BOOTED         APPLIED        DRIFT   SECRETS         STEP       SINCE   WAITING FOR
a      worker   111111111111   222222222222   1       -               Idle       -       -
b      worker   333333333333   -              1       SecretMissing   Draining   -       pod shop/db\\u{1b}[2J
c      worker   -              -              -       -               Staging    -       -
secret: /run/a: Secret a has no key b (on b)
drift: /etc/motd is modified (on a, b)
";
    assert_holds(desk.run("status --nodes --controllers render").exits(0), table);
    assert_eq!(desk.run("status -o json").json()["nodes"], Value::Null);
    let json = desk.run("status --nodes -o json").json();
    assert_eq!(
        (&json["nodes"][0]["applied"], &json["nodes"][0]["drift"]),
        (&json!(image("2")), &drift)
    );
    assert_eq!(
        json["pools"][0]["rollout"]["steps"],
        json!({"Draining": 1, "Idle": 1, "Staging": 1})
    );

    // The rights that were enough before there were MachineOSNodes still are.
    let kinds = "machineconfigpools,machineosconfigs,machineosbuilds,machineospolicies";
    desk.kubectl(&format!("create clusterrole pool-viewer --verb=list --resource={kinds}"));
    desk.kubectl("create clusterrolebinding pool-viewer --clusterrole=pool-viewer --user=viewer");
    desk.kubeconfig = Some(cluster.kubeconfig_for_user("viewer"));
    let json = eventually("the role to apply", async || {
        let run = desk.run("status -o json");
        let json: Value = serde_json::from_str(&run.stdout).unwrap_or_default();
        if json["poolProblems"] == json!([]) { Ok(json) } else { Err(format!("{run:?}")) }
    });
    let pool = &json.await["pools"][0];
    assert_eq!(
        (&pool["rollout"]["updated"], &pool["rollout"]["drifted"]),
        (&json!(1), &Value::Null)
    );
    assert_holds(&pool["warnings"].to_string(), "drift would not be shown");
    assert_holds(desk.run("status --nodes").exits(0), "pools: cannot read machineosnodes");
}

#[tokio::test]
async fn a_watch_prints_only_the_nodes_that_change_and_does_not_list_them_again() {
    let cluster = Cluster::lease().await;
    let desk = Desk::at(&cluster);
    updating_pool(&cluster).await;
    let names = Vec::from_iter((0..=500).map(|number| format!("n{number:03}")));
    for batch in names.chunks(20) {
        let add = |name| add_node(&cluster, name, json!({"step": "Staged"}), Value::Null);
        futures::future::join_all(batch.iter().map(|name| add(name))).await;
    }
    let watch = Process::spawn(&mut desk.command("status --watch --nodes"));
    let wait = async |text: &str| {
        let has_it = async || Some(watch.log()).filter(|log| log.contains(text)).ok_or(watch.log());
        eventually(text, has_it).await
    };
    wait("\nn500 ").await;

    let audit = cluster.audit_from_now();
    cluster.patch(NODE, "n500", json!({"spec": {"step": "Rebooting"}})).await;
    wait("  steps   1 Rebooting, 500 Staged\n  node    n500 Rebooting\n").await;
    cluster.delete(NODE, "n001").await;
    let log = wait("node n001 has left the rollout").await;
    assert_eq!([log.matches("\nn000 ").count(), log.matches("\nn500 ").count()], [1, 2]);
    let is_list =
        |it: &&machinist_harness::Request| it.verb == "list" && it.resource == "machineosnodes";
    assert_eq!(audit.requests().iter().filter(is_list).count(), 0);
}

#[tokio::test]
async fn a_cluster_without_the_crd_has_no_nodes() {
    let cluster = Cluster::lease_with(Crds::None).await;
    let desk = Desk::at(&cluster);
    assert_holds(desk.run("status --nodes").exits(0), "\nnodes: none\n");
    let json = desk.run("status --nodes -o json").json();
    assert_eq!((&json["nodes"], &json["poolProblems"]), (&json!([]), &json!([])));
}
