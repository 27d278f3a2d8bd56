//! From a start, and then from each change of a source, to the Deployment's roll.

use std::time::{Duration, Instant};

use machinist_harness::Process;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Bench;
use crate::figures::Figures;
use crate::stage::Stage;

pub(super) const DEPLOYMENT: &str = "openshift-controller-manager";
const ROUNDS: usize = 5;
const CHANGES: usize = 4;
/// Any faster, and the Go client's rate limit would be what is measured.
const PAUSE: Duration = Duration::from_millis(1200);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    stage.create_small_cluster().await;
    let launcher = stage.whole_manager(bench);
    let first = launcher.start().await;
    stage.wait_images(2).await;
    stage.wait_overriding().await;
    first.terminate().await;

    let mut source = Source { stage: &stage, version: 0 };
    for _ in 0..ROUNDS {
        let (rolled, began, manager) = source.time_start(|| launcher.spawn()).await;
        // The manager is nearly always ready by the first roll, so that time usually stands.
        let mut ready = rolled;
        while !matches!(manager.probe("/readyz").await, Ok((200, _))) {
            assert_eq!(manager.exit_status(), None, "{}", manager.log());
            ready = began.elapsed();
        }
        figures.add_time("start", ready);
        source.time_changes(figures, "", "machinist").await;
        manager.terminate().await;

        if let Some(mut command) = bench.go.observer(&stage).await {
            let (rolled, _, _observer) = source.time_start(|| Process::spawn(&mut command)).await;
            figures.add_time("go.start", rolled);
            source.time_changes(figures, "go.", "control-plane-operator").await;
        }
    }
}

fn checksum(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["metadata"]["annotations"]["config-checksum"]
}

pub(super) fn has_rolled(deployment: &Value) -> bool {
    !checksum(deployment).is_null()
}

struct Source<'a> {
    stage: &'a Stage,
    version: usize,
}

impl Source<'_> {
    async fn change(&mut self) {
        self.version += 1;
        let env = json!([{"name": "VERSION", "value": self.version.to_string()}]);
        self.stage
            .patch("Build", "cluster", json!({"spec": {"buildDefaults": {"env": env}}}))
            .await;
    }

    /// Starts a program with a change awaiting it.
    async fn time_start<P>(&mut self, spawn: impl FnOnce() -> P) -> (Duration, Instant, P) {
        self.change().await;
        let mut started = None;
        let took = time_roll(self.stage, async { started = Some((Instant::now(), spawn())) }).await;
        let (began, program) = started.unwrap();
        (took, began, program)
    }

    async fn time_changes(&mut self, figures: &mut Figures, side: &str, user_agent: &str) {
        let stage = self.stage;
        sleep(PAUSE).await;
        for _ in 0..CHANGES {
            let audit = stage.cluster.audit_from_now();
            figures.add_time(&format!("{side}roll"), time_roll(stage, self.change()).await);
            sleep(PAUSE).await;
            let mut requests = audit.requests_by(user_agent);
            // The Go observer's lock is a ConfigMap.
            requests.retain(|sent| !sent.is_upkeep() && sent.name != "control-plane-operator");
            figures.add(&format!("{side}roll.requests"), requests.len() as f64);
        }
    }
}

async fn time_roll(stage: &Stage, cause: impl Future) -> Duration {
    let old = stage.get("Deployment", DEPLOYMENT).await;
    stage.watch("Deployment").await.time(cause, |new| checksum(new) != checksum(&old)).await.0
}
