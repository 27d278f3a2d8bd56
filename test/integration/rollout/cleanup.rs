//! `machinist cleanup`, which `helm uninstall` runs. test/e2e runs it in the middle of a drain.

use machinist_harness::Machinist;
use serde_json::json;

use super::site::Site;

#[tokio::test]
async fn a_node_that_is_in_its_reboot_keeps_its_cordon_and_its_agent_until_it_is_back() {
    let site = Site::start(&["a", "b"]).await;
    site.agents.script_all(|host| host.holds_reboot = true);
    site.worker.edit(&site.first, "two").await;
    site.set_rollout(json!({})).await;
    let rebooting = site.wait_at("Rebooting", 1).await.remove(0);
    site.agents.script(&rebooting, |host| host.is_silent = true);
    site.machinist.terminate().await;
    let cleanup = async |timeout| {
        let mut command = Machinist::command(env!("CARGO_BIN_EXE_machinist"));
        command.args(["cleanup", "--controllers=rollout", "--timeout", timeout]);
        command.env("KUBECONFIG", site.kubeconfig());
        tokio::process::Command::from(command).output().await.unwrap()
    };

    let refusal = cleanup("1s").await;
    let log = String::from_utf8_lossy(&[refusal.stdout, refusal.stderr].concat()).into_owned();
    assert!(!refusal.status.success(), "{log}");
    assert!(log.contains(&format!("Node {rebooting} may be rebooting")), "{log}");
    assert_eq!(site.cordoned().await, [&*rebooting]);
    let labels = site.get("Node", &rebooting).await["metadata"]["labels"].take();
    assert_eq!(labels["machinist.dev/pool"], "worker");

    site.agents.script(&rebooting, |host| host.is_silent = false);
    let outcome = cleanup("90s").await;
    assert!(outcome.status.success(), "{outcome:?}");
    for node in ["a", "b"] {
        site.wait_unmarked(node).await;
    }
    assert!(site.agents.host(&rebooting).is_released);
}
