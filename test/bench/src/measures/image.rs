//! From a MachineOSConfig, and from an edit, to the image. The Go builder is timed as far as its
//! Job, which `job` times.

use serde_json::Value;
use tokio::time::{Duration, sleep};

use crate::bases::LARGE_LAYERS;
use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const ROUNDS: usize = 3;
const EDITS: usize = 5;
const PAUSE: Duration = Duration::from_millis(300);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    for (size, layers) in [("small", 1), ("large", LARGE_LAYERS)] {
        let base = bench.bases.push(&stage.registry, layers).await;
        figures.add(&format!("{size}.bytes"), base.bytes as f64);
        figures.add(&format!("{size}.paths"), base.paths as f64);
        stage.set_base(&base.reference).await;
        for round in 0..ROUNDS {
            ours(bench, &stage, &format!("{size}-{round}"), size, figures).await;
            // Time gzip only once on the large base, where it takes longer than all the rest.
            if size == "small" || round == 0 {
                figures.add_time(&format!("{size}.gzip"), base.time_gzip());
            }
            if size == "small" && bench.go.has_builder() {
                original(bench, stage.another().await, figures).await;
            }
        }
    }
}

/// A new process and a new repository, so that nothing is known of the base.
async fn ours(bench: &Bench, stage: &Stage, pool: &str, size: &str, figures: &mut Figures) {
    let manager = stage.whole_manager(bench).start().await;
    create_rendered_pool(stage, pool).await;
    let create = stage.create(objects::os_config(pool, stage.registry.host()));
    let mut configs = stage.watch("MachineOSConfig").await;
    let (first, _) = configs.time(create, |config| objects::image_of(config).is_some()).await;
    figures.add_time(&format!("{size}.first"), first);
    for round in 0..EDITS {
        sleep(PAUSE).await;
        figures.add_time(&format!("{size}.edit"), stage.time_image_edit(pool, round).await);
    }
    figures.add(&format!("{size}.peak"), Memory::of(&manager).peak);

    stage.delete("MachineOSConfig", pool).await;
    stage.wait_list("MachineOSBuild", <[Value]>::is_empty).await;
    manager.terminate().await;
}

async fn original(bench: &Bench, stage: Stage, figures: &mut Figures) {
    // Our render controller stands in for the Go one, which would wait 5 s more.
    let _render = stage.manager(bench, "render").start().await;
    create_rendered_pool(&stage, "worker").await;
    let _builder = bench.go.builder(&stage).await;
    // The Go builder delays each event by 5 s, including those of its first list.
    sleep(Duration::from_secs(6)).await;

    let mut jobs = stage.watch("Job").await;
    let create = stage.create(objects::os_config("worker", stage.registry.host()));
    figures.add_time("go.first_job", jobs.time(create, |_| true).await.0);
}

pub(super) async fn create_rendered_pool(stage: &Stage, pool: &str) {
    stage.create_pool(pool, 10).await;
    stage.wait_condition("MachineConfigPool", pool, "RenderDegraded", "False").await;
}
