//! What the manager reads and holds for a base shaped like fedora-bootc.

use machinist_harness::eventually_eq;
use serde_json::{Value, json};

use super::image::create_rendered_pool;
use crate::bootc_base::{ARCHITECTURES, BootcBase};
use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const EDITS: usize = 5;

pub(super) async fn measure(bench: &Bench, name: &str, scale: usize, figures: &mut Figures) {
    let stage = Stage::new().await;
    let base = BootcBase::push(&stage.registry, &bench.bases.folder, scale).await;
    stage.set_base(&base.reference).await;
    let mut add = |figure: &str, sample: f64| figures.add(&format!("{name}.{figure}"), sample);
    let mut counted = 0.0;
    let mut new_reads = || {
        let before = std::mem::replace(&mut counted, base.reads(&stage.registry));
        counted - before
    };

    let leader = stage.whole_manager(bench).start().await;
    add("first", first_image(&stage, "worker").await);
    add("first_reads", new_reads());
    for round in 0..EDITS {
        add("edit", stage.time_image_edit("worker", round).await.as_secs_f64());
    }
    let edit_reads = new_reads();
    // The tags of the images, and of an index for each architecture.
    let tags = async || stage.registry.tags("os/worker").await.len();
    eventually_eq("the saved indexes", 1 + EDITS + ARCHITECTURES.len(), tags).await;

    let mut successor = stage.whole_manager(bench).start().await;
    let mut peak = Memory::of(&leader).peak;
    leader.terminate().await;
    stage.time_image_edit("worker", EDITS).await;
    let successor_reads = new_reads();
    peak = peak.max(Memory::of(&successor).peak);

    successor.terminate().await;
    successor.restart().await;
    add("restart", stage.time_image_edit("worker", EDITS + 1).await.as_secs_f64());
    let restart_reads = new_reads();
    add("peak", peak.max(Memory::of(&successor).peak));
    add("edit_reads", edit_reads);
    add("successor_reads", successor_reads);
    add("restart_reads", restart_reads);
    add("later_reads", edit_reads + successor_reads + restart_reads);
    if scale > 1 {
        return;
    }

    successor.terminate().await;
    successor.restart().await;
    let policy = json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy",
        "metadata": {"name": "one"}, "spec": {"architectures": ["amd64"]},
    });
    stage.create(policy).await;
    first_image(&stage, "one").await;
    add("one_reads", new_reads());
}

/// The seconds until a pool has its first image.
async fn first_image(stage: &Stage, pool: &str) -> f64 {
    create_rendered_pool(stage, pool).await;
    let mut configs = stage.watch("MachineOSConfig").await;
    let create = stage.create(objects::os_config(pool, stage.registry.host()));
    let is_built = |it: &Value| it["metadata"]["name"] == pool && objects::image_of(it).is_some();
    configs.time(create, is_built).await.0.as_secs_f64()
}
