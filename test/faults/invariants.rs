//! What must hold at every moment. The proxy checks it at each write, before the manager goes on.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use machinist_harness::{Api, Cluster};
use parking_lot::Mutex;
use serde_json::Value;

use crate::pool::{BUILD, CONFIG, key};
use crate::proxy::Call;
use crate::resource_override::{MWC, SECRET, WEBHOOK, ca_bundle, decoded};
use crate::state;
use crate::store::{Contents, Store};

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(4);
pub(crate) const RENEW_DEADLINE: Duration = Duration::from_secs(3);
/// How long a write may take from its start to the proxy, on a machine that is not overloaded.
const TRANSIT: Duration = Duration::from_millis(250);

pub(crate) struct Invariants {
    api: Api,
    registry: Contents,
    /// Only if the managers run with the timing above.
    pub(crate) election: Mutex<Option<Election>>,
    may_miss_images: AtomicBool,
    violations: Mutex<Vec<String>>,
}

#[derive(Default)]
pub(crate) struct Election {
    pub(crate) leader: Option<usize>,
    /// The managers that have read the Lease.
    pub(crate) candidates: HashSet<usize>,
    /// By manager: when it began a read of the Lease that no write has followed yet.
    read_at: HashMap<usize, Instant>,
    /// By manager: when its last successful renewal began.
    renewed_at: HashMap<usize, Instant>,
    /// The longest that this process has lately had to wait for a core.
    stall: Duration,
}

/// The image that a config or build claims to have, unless it is being deleted.
fn claimed_image(object: &Value) -> Option<&str> {
    let status = &object["status"];
    let image =
        status["currentImagePullSpec"].as_str().or(status["digestedImagePushSpec"].as_str());
    image.filter(|_| object["metadata"]["deletionTimestamp"].is_null())
}

fn describe(object: &Value) -> String {
    format!("{} {}", object["kind"], object["metadata"]["name"]).replace('"', "")
}

impl Invariants {
    pub(crate) fn new(cluster: &Cluster, store: &Store) -> Self {
        let (api, registry) = (Api::clone(cluster), store.contents());
        let (election, may_miss_images, violations) = Default::default();
        Self { api, registry, election, may_miss_images, violations }
    }

    /// From now on an image in use may go. The end state still has to have it.
    pub(crate) fn allow_missing_images(&self) {
        self.may_miss_images.store(true, Ordering::Relaxed);
    }

    fn guards_images(&self) -> bool {
        !self.may_miss_images.load(Ordering::Relaxed)
    }

    pub(crate) fn assert_held(&self) {
        let violations = self.violations.lock().join("\n");
        assert!(violations.is_empty(), "an invariant is broken:\n{violations}");
    }

    fn broken(&self, what: String) {
        self.violations.lock().push(what);
    }

    /// Checks the election for as long as this is polled.
    pub(crate) async fn follow_election(&self) {
        const TICK: Duration = Duration::from_millis(20);
        *self.election.lock() = Some(Election::default());
        loop {
            let began = Instant::now();
            tokio::time::sleep(TICK).await;
            if let Some(Election { stall, .. }) = self.election.lock().as_mut() {
                *stall = stall.mul_f64(0.99).max(began.elapsed().saturating_sub(TICK));
            }
        }
    }

    pub(crate) fn on_arrival(&self, call: &Call) {
        let mut election = self.election.lock();
        let Some(election) = election.as_mut() else { return };
        let Call { manager, label, arrived, .. } = call;
        if label == "get-leases" {
            election.candidates.insert(*manager);
            election.read_at.insert(*manager, *arrived);
        } else if call.is_write() && !call.is_for_lease() {
            match election.renewed_at.get(manager).map(|renewed| *arrived - *renewed) {
                Some(age) if age <= RENEW_DEADLINE + TRANSIT + election.stall * 3 => {}
                Some(age) => self.broken(format!(
                    "manager {manager} started {label} {:?} after its renew deadline",
                    age - RENEW_DEADLINE
                )),
                None => self.broken(format!("manager {manager} never led, and started {label}")),
            }
        }
    }

    pub(crate) async fn before(&self, call: &Call) {
        if call.label == "delete-manifest" && self.guards_images() {
            self.check_unused(call.head.uri.path().rsplit('/').next().unwrap()).await;
        }
    }

    /// `stored` is the object as a successful write left it.
    pub(crate) async fn after(&self, call: &Call, stored: &Value) {
        if let Some(image) = claimed_image(stored).filter(|image| !self.registry.has(image))
            && self.guards_images()
        {
            self.broken(format!("{} names {image}, which the registry lacks", describe(stored)));
        }
        if call.is_for_lease() {
            self.check_claim(call);
        }
        if call.resource == "secrets" && stored["metadata"]["name"] == SECRET {
            self.check_trusted(stored).await;
        }
    }

    async fn check_unused(&self, digest: &str) {
        for kind in [CONFIG, BUILD, "Node", "BootcNodePool"] {
            for object in state::list(&self.api, kind).await.unwrap_or_default() {
                let on_node = object["metadata"]["annotations"][key("desiredImage")].as_str();
                let followed = object["spec"]["image"]["ref"].as_str();
                if claimed_image(&object)
                    .or(on_node)
                    .or(followed)
                    .is_some_and(|i| i.ends_with(digest))
                {
                    self.broken(format!("{digest} is pruned while {} uses it", describe(&object)));
                }
            }
        }
    }

    fn check_claim(&self, claim: &Call) {
        let mut election = self.election.lock();
        let Some(election) = election.as_mut() else { return };
        let manager = claim.manager;
        if let Some(earlier) = election.leader.replace(manager).filter(|old| *old != manager) {
            let age = election.renewed_at[&earlier].elapsed();
            if age < LEASE_DURATION {
                self.broken(format!(
                    "manager {manager} took the Lease {age:?} after manager {earlier} renewed it"
                ));
            }
        }
        // A renewal begins with a read, if it needs one.
        let read_at = election.read_at.remove(&manager).unwrap_or(claim.arrived);
        election.renewed_at.insert(manager, read_at.min(claim.arrived));
    }

    /// API servers must trust a certificate before a webhook can serve it.
    async fn check_trusted(&self, secret: &Value) {
        let Ok(registration) = self.api.try_get(MWC, WEBHOOK).await else { return };
        let authorities = decoded(&secret["data"]["ca.crt"]);
        if !ca_bundle(&registration).contains(authorities.split("-----END").next().unwrap()) {
            self.broken("the webhook's certificate is served before its CA is trusted".into());
        }
    }
}
