//! From SIGTERM to the end of the successor's first sync, beside the time of one API write.

use std::time::SystemTime;

use machinist_harness::Signal;
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use crate::Bench;
use crate::figures::Figures;
use crate::probes::Wire;
use crate::stage::Stage;

const ROUNDS: usize = 7;
const WRITES: usize = 5;
/// A pause, since a busy server answers faster than the idle one that a hand-over finds.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    stage.create_small_cluster().await;
    let launcher = stage.manager(bench, "*").args(&["-v=4", "--log-format=json"]);
    let mut leader = launcher.start().await;
    stage.wait_images(2).await;

    let port = stage.url().rsplit_once(':').unwrap().1.parse().unwrap();
    let mut wire = Wire::connect(port, &stage.cluster.ca_pem(), stage.cluster.token());
    let leases = stage.collection_path("Lease").await;
    let lease = json!({"metadata": {"generateName": "round-trip-"}}).to_string();
    for _ in 0..ROUNDS {
        let standby = launcher.start().await;
        standby.wait_log("waiting for the lease").await;
        stage.cluster.assert_at_rest().await;
        for _ in 0..WRITES {
            figures.add_time("round_trip", wire.post(&leases, &lease).0);
            sleep(PAUSE).await;
        }

        let signalled = SystemTime::now();
        leader.signal(Signal::TERM);
        let line: Value = standby.wait_log(r#""message":"synced""#).await.parse().unwrap();
        let synced = humantime::parse_rfc3339(line["timestamp"].as_str().unwrap()).unwrap();
        figures.add_time("handover", synced.duration_since(signalled).expect("a standby at rest"));
        leader.wait_exit().await;
        leader = standby;
    }
    let [handover, write] = ["handover", "round_trip"].map(|name| figures.median(name).unwrap());
    figures.add("handover.round_trips", handover / write);
}
