//! The manager's peak memory when every pool has the same large remote file.

use serde_json::{Value, json};

use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const FILE_BYTES: usize = 100 << 20;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    // Random bytes do not compress, so the config layer is as large again.
    let mut contents = vec![0; FILE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut contents);
    let blob = stage.registry.push_blob("files", "", contents).await;
    let (host, digest) = (stage.registry.host(), blob["digest"].as_str().unwrap());
    let source = format!("http://{host}/v2/files/blobs/{digest}");

    for count in [1, 8] {
        let pools = Vec::from_iter((0..count).map(|index| format!("pool-{count}-{index}")));
        for pool in &pools {
            let mut config = objects::machine_config(pool, 0, 1);
            config["spec"]["config"]["storage"]["files"] =
                json!([{"path": "/usr/share/large", "contents": {"source": source}}]);
            stage.create_all([config, objects::pool(pool), objects::os_config(pool, host)]).await;
        }
        let manager = stage.whole_manager(bench).start().await;
        stage.wait_images(count).await;
        figures.add(&format!("sources.{count}"), Memory::of(&manager).peak);
        for pool in &pools {
            stage.delete("MachineOSConfig", pool).await;
        }
        stage.wait_list("MachineOSBuild", <[Value]>::is_empty).await;
        manager.terminate().await;
    }
}
