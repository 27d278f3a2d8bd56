//! Shows that the invariants of nodes can fail: the test does what no manager or agent may do.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::http_client;
use serde_json::{Value, json};

use crate::invariants::{NODES, OS_NODES};
use crate::nodes::{NodeStep, SECRET_VALUES};
use crate::proxy::Sender;
use crate::steps::Step;
use crate::workloads::ROLLOUT;
use crate::world::World;

const POOL: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigpools/worker";

#[test]
fn each_invariant_of_nodes_reports_its_misdeed() {
    crate::block_on(async {
        let flags = [ROLLOUT.flags, &["--leader-elect=false"]].concat();
        World::run(&flags, commit_each).await.unwrap_or_else(|report| panic!("{report}"));
    });
}

async fn commit_each(world: &World) {
    use {NodeStep::*, Step::*};
    for step in [CreatePool, Configure, Start, Nodes(AddNodes(2)), Nodes(RollOut(0))] {
        step.take(world).await;
    }
    RollOut(0).confirm(world).await;
    world.manager().process.kill();
    let (machines, invariants) = (world.machines(), &world.proxy.invariants);
    machines.iter().for_each(|machine| machine.kill_agent());
    invariants.assert_held();
    // The kubelets stand still, so that pods stay and hosts do not reboot.
    let _servers = world.servers.lock().await;

    let url = world.proxy.listen(Sender::Manager(usize::MAX)).await;
    let patch = async |path: &str, patch: Value| {
        let request = http_client(None).patch(format!("{url}{path}")).body(patch.to_string());
        let request = request.header("content-type", "application/merge-patch+json");
        request
            .bearer_auth(world.cluster.token())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    };
    let expect = |words: &str| {
        let reported = invariants.take_violations();
        assert!(reported.iter().any(|it| it.contains(words)), "{words:?} is not in {reported:?}");
    };
    let cordon = async |node, is: bool| {
        patch(&format!("{NODES}/{node}"), json!({"spec": {"unschedulable": is}})).await;
    };
    let ask = async |request: Value| {
        patch(&format!("{OS_NODES}/node1"), json!({"spec": {"request": request}})).await;
    };
    let claim =
        async |status: Value| patch(&format!("{POOL}/status"), json!({"status": status})).await;
    let (node1, host) = (&machines[0], &machines[0].host);
    let reboot =
        || machinist_harness::output(Command::new(host.path("/usr/bin/systemctl")).arg("reboot"));

    ask(json!({"id": "1", "action": "Reboot"})).await;
    expect("node1 may reboot, and is not cordoned");
    cordon("node1", true).await;
    expect("still has the pod");
    reboot();
    expect("still has the pod");
    invariants.note_reboot(node1);
    invariants.assert_held();
    invariants.note_reboot(node1);
    expect("reboots twice");
    ask(Value::Null).await;
    reboot();
    expect("with no approval");
    host.reboot();

    cordon("node2", true).await;
    expect("over the budget");
    cordon("node2", false).await;
    invariants.assert_held();
    claim(json!({"updatedMachineCount": 1, "readyMachineCount": 1})).await;
    expect("that all nodes are updated");
    claim(json!({"updatedMachineCount": 2, "readyMachineCount": 2})).await;
    expect("ready nodes that are cordoned");
    invariants.at_end().await;
    expect("is left cordoned");
    cordon("node1", false).await;
    claim(json!({"degradedMachineCount": 1})).await;
    expect("degraded nodes on which nothing has failed");
    claim(json!({"machineCount": 3})).await;
    expect("nodes that do not exist");

    let booted = host.booted();
    host.bootc(&["switch", "registry.invalid/os@sha256:0"]);
    claim(json!({"machineCount": 2, "degradedMachineCount": 0})).await;
    expect("updated nodes that do not run its image");
    invariants.at_end().await;
    expect("to boot an image that it does not run");
    host.bootc(&["switch", &booted.reference]);
    host.write("/var/lib/machinist/rollback/armed", "");
    host.write("/var/log/app", SECRET_VALUES[0]);
    invariants.at_end().await;
    expect("timer armed");
    invariants.at_end().await;
    expect("/var/log/app");
    for path in ["/var/lib/machinist/rollback/armed", "/var/log/app"] {
        std::fs::remove_file(host.path(path)).unwrap();
    }

    for start in ["", "a", "ab"] {
        let note = BASE64_STANDARD.encode(format!("{start}{}", SECRET_VALUES[1]));
        patch(POOL, json!({"metadata": {"annotations": {"note": note}}})).await;
        expect("a Secret's value is in patch-machineconfigpools");
    }
}
