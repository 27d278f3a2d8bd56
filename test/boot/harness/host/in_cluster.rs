//! A host that is a node of the site's cluster, and that the agent reboots.

use std::fmt::Display;
use std::time::Duration;

use machinist_harness::eventually_within;
use serde_json::Value;

use super::Host;
use crate::harness::machine::step_timeout;
use crate::harness::node::Node;
use crate::harness::{Image, NODE, OS_NODE, Site};

impl Host {
    /// Makes the host the node [`NODE`] of the site's pool. The agent runs from now on.
    pub(crate) async fn join(&mut self, site: &Site) {
        let node = Node::create(site).await;
        self.run(&node.script_that_starts_the_agent().await).await;
        self.node = Some(node);
        self.wait_started().await;
    }

    /// Repeats `probe` until it gives `Ok`, and starts the host again whenever it reboots itself.
    pub(crate) async fn until<T, E: Display>(
        &mut self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<T, E>,
    ) -> T {
        let first_boot = self.boots;
        // Each boot has a time limit of its own.
        loop {
            let found = eventually_within(step_timeout() * 2, what, async || {
                // Frequent requests would take the processor from the guest.
                tokio::time::sleep(Duration::from_millis(500)).await;
                if self.machine.is_off() { Ok(None) } else { probe().await.map(Some) }
            });
            if let Some(value) = found.await {
                return value;
            }
            assert!(self.boots < first_boot + 4, "the host keeps rebooting before {what}");
            self.power_on().await;
        }
    }

    /// Waits [`until`](Self::until) the host's MachineOSNode passes `check`, and gives it.
    pub(crate) async fn wait_node(
        &mut self,
        site: &Site,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
        self.until(what, async || {
            let node = site.cluster.get_opt(OS_NODE, NODE).await.unwrap_or_default();
            if check(&node) {
                return Ok(node);
            }
            Err(format!("{:#} {:#}", node["spec"], node["status"]))
        })
        .await
    }

    /// Waits for the end of a rollout that puts this image into effect, with or without a reboot.
    pub(crate) async fn wait_updated(&mut self, site: &Site, image: &Image) -> Value {
        self.wait_node(site, &format!("the node runs {}", image.reference), |node| {
            let (spec, status) = (&node["spec"], &node["status"]);
            let in_effect = status.get("applied").unwrap_or(&status["booted"]);
            spec["step"] == "Idle"
                && spec["target"]["reference"] == image.reference
                && in_effect["reference"] == image.reference
        })
        .await
    }

    /// Reboots into a boot in which the agent runs, but cannot reach the API server.
    pub(crate) async fn reboot_without_network(&mut self) {
        self.run("ln -s /dev/null /etc/systemd/system/test-network.service").await;
        self.reboot().await;
        assert_eq!(self.run("cat /sys/class/net/eth0/operstate").await, "down");
    }

    pub(crate) async fn restore_network(&mut self) {
        self.run("systemctl unmask test-network; systemctl start test-network").await;
        self.wait_started().await;
    }

    /// Fails if the rollback timer is waiting, or would act if it were started.
    pub(crate) async fn assert_timer_is_off(&mut self) {
        let script = "systemctl show --value -p LoadState -p ActiveState machinist-rollback
            timeout 120 /usr/libexec/machinist/rollback";
        assert_eq!(self.run(script).await, "loaded\ninactive");
        let status = &self.bootc_status().await["status"];
        assert!(status["rollback"].is_object() && status["rollbackQueued"] == false, "{status:#}");
    }
}
