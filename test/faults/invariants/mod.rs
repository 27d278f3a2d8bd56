//! What must hold at every moment. The proxy checks it at each write, before the manager goes on.

mod election;
mod images;
mod nodes;
mod secrets;

use std::time::{Duration, Instant};

use machinist_harness::{Api, Cluster};
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::election::{Election, LEASE_DURATION, RENEW_DEADLINE};
use self::images::Images;
pub(crate) use self::images::SETTLING_TIME;
use self::nodes::Nodes;
pub(crate) use self::nodes::{NODES, OS_NODES};
use crate::nodes::Machine;
use crate::proxy::Call;
use crate::resource_override::{MWC, SECRET, WEBHOOK, ca_bundle, decoded};
use crate::store::Store;

/// An error says what is broken.
type Check = Result<(), String>;

pub(crate) struct Invariants {
    api: Api,
    pub(crate) images: Images,
    pub(crate) nodes: Nodes,
    /// Set only if the managers run with [`LEASE_DURATION`] and [`RENEW_DEADLINE`].
    pub(crate) election: Mutex<Option<Election>>,
    violations: Mutex<Vec<String>>,
}

impl Invariants {
    pub(crate) fn new(cluster: &Cluster, store: &Store) -> Self {
        let (api, images) = (Api::clone(cluster), Images::new(store.contents()));
        let (nodes, election, violations) = Default::default();
        Self { api, images, nodes, election, violations }
    }

    pub(crate) fn assert_held(&self) {
        let violations = self.violations.lock().join("\n");
        assert!(violations.is_empty(), "an invariant is broken:\n{violations}");
    }

    pub(crate) fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.violations.lock())
    }

    fn require(&self, check: Check) {
        self.violations.lock().extend(check.err());
    }

    /// Checks the election for as long as this is polled.
    pub(crate) async fn follow_election(&self) {
        const TICK: Duration = Duration::from_millis(20);
        *self.election.lock() = Some(Election::default());
        loop {
            let began = Instant::now();
            tokio::time::sleep(TICK).await;
            if let Some(election) = self.election.lock().as_mut() {
                election.note_stall(began.elapsed().saturating_sub(TICK));
            }
        }
    }

    pub(crate) async fn on_arrival(&self, call: &Call) {
        if let Some(election) = self.election.lock().as_mut() {
            self.require(election.check_term(call));
        }
        if call.is_for_registry() {
            self.require(self.images.check_registry_call(call));
        }
        self.require(secrets::check_bytes(&call.label, &call.body));
        if let Some(machine) = call.host().filter(|_| call.label.ends_with("-reboot")) {
            self.require(self.nodes.check_reboot_call(&self.api, machine.name).await);
        }
    }

    /// Call this when a host carries out the reboot that it was asked for.
    pub(crate) fn note_reboot(&self, machine: &Machine) {
        self.require(self.nodes.check_reboot(machine.name));
    }

    pub(crate) fn check_log(&self, log: &str) {
        self.require(secrets::check_bytes("a log", log.as_bytes()));
    }

    /// Checks what must hold once a run has come to rest.
    pub(crate) async fn at_end(&self) {
        self.require(self.nodes.check_rest(&self.api).await);
        for machine in self.nodes.machines.lock().iter() {
            self.check_log(&machine.log());
            self.require(secrets::check_disk(machine.host.root()));
        }
    }

    /// `stored` is the object as a successful write left it.
    pub(crate) async fn after(&self, call: &Call, stored: &Value) {
        let check = match call.resource.as_str() {
            "manifest" => self.images.check_finished_images(),
            "machineosbuilds" => self.images.check_claim(stored),
            "machineosconfigs" => self.images.check_config(call, stored),
            "bootcnodepools" => self.images.check_handover(&self.api, call, stored).await,
            "secrets" if stored["metadata"]["name"] == SECRET => self.check_trusted(stored).await,
            // Only specs say whether a node is disrupted.
            "nodes" | "machineosnodes" if !call.label.ends_with("-status") => {
                self.nodes.check_disruptions(&self.api, stored).await
            }
            "machineconfigpools" => self.nodes.check_pool_status(&self.api, stored).await,
            "leases" => self.election.lock().as_mut().map_or(Ok(()), |it| it.check_claim(call)),
            _ => Ok(()),
        };
        self.require(check);
    }

    /// API servers must trust a certificate before a webhook can serve it.
    async fn check_trusted(&self, secret: &Value) -> Check {
        let Ok(registration) = self.api.try_get(MWC, WEBHOOK).await else { return Ok(()) };
        let authorities = decoded(&secret["data"]["ca.crt"]);
        if !ca_bundle(&registration).contains(authorities.split("-----END").next().unwrap()) {
            return Err("the webhook's certificate is served before its CA is trusted".into());
        }
        Ok(())
    }
}
