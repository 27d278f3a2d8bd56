//! What one edit costs: the render alone, and all of the manager's CPU up to the stored render.

use std::time::Duration;

use tokio::time::sleep;

use crate::Bench;
use crate::figures::Figures;
use crate::probes::CpuMeter;
use crate::stage::Stage;

const EDITS: usize = 21;
/// Long enough to count the sync that follows the manager's own writes, and too short for it to
/// begin deleting old renders.
const AFTERMATH: Duration = Duration::from_millis(500);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    for count in [100, 1000] {
        let stage = Stage::new().await;
        stage.create_pool("worker", count).await;
        let manager = stage.manager(bench, "render").start().await;
        let mut pool =
            stage.wait_condition("MachineConfigPool", "worker", "RenderDegraded", "False").await;
        stage.cluster.assert_at_rest().await;
        let rendering = async || {
            manager.metrics().await.value("machinist_render_duration_seconds_sum", &[]).unwrap()
        };
        for round in 0..EDITS {
            let before = rendering().await;
            let (mut pools, cpu) =
                (stage.watch("MachineConfigPool").await, CpuMeter::start(&manager));
            let old = pool["spec"]["configuration"]["name"].take();
            let edit = stage.edit_kernel_argument("worker", round);
            (_, pool) = pools.time(edit, |new| new["spec"]["configuration"]["name"] != old).await;
            sleep(AFTERMATH).await;
            figures.add_time(&format!("render.{count}"), cpu.read());
            figures.add(&format!("render.alone.{count}"), rendering().await - before);
        }
    }
    let [fewer, more] = ["render.100", "render.1000"].map(|name| figures.median(name).unwrap());
    figures.add("render.growth", more / fewer);
}
