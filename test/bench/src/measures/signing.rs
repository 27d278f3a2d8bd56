//! What signing adds to the time from an edit to its digest.

use machinist_harness::Authority;
use serde_json::json;
use tokio::time::{Duration, sleep};

use super::image::create_rendered_pool;
use crate::figures::Figures;
use crate::stage::Stage;
use crate::{Bench, objects};

const EDITS: usize = 15;
const PAUSE: Duration = Duration::from_millis(300);

/// Two pools of one manager take turns, so that both meet the same load.
pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    let (name, key) = (json!({"name": "signed"}), Authority::generate().loopback_server().key);
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": name, "stringData": {"a.key": key}});
    let policy = json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy", "metadata": name,
        "spec": {"signing": {"secretName": "signed", "trust": true}},
    });
    stage.create_all([secret, policy]).await;

    let _manager = stage.whole_manager(bench).start().await;
    let pools = ["unsigned", "signed"];
    for pool in pools {
        create_rendered_pool(&stage, pool).await;
        stage.create(objects::os_config(pool, stage.registry.host())).await;
    }
    stage.wait_images(pools.len()).await;
    for round in 0..EDITS {
        for pool in pools {
            sleep(PAUSE).await;
            figures.add_time(&format!("{pool}.edit"), stage.time_image_edit(pool, round).await);
        }
    }
    let config = stage.get("MachineOSConfig", "signed").await;
    let image = objects::image_of(&config).expect("an image");
    assert!(stage.registry.has(&format!("{}.sig", image.replace("@sha256:", ":sha256-"))).await);
}
