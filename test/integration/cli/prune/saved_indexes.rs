//! The indexes that the manager saves beside its images.

use super::*;
use crate::registry::saved_indexes::{many_layers, wait_saved};

#[tokio::test]
async fn a_saved_index_serves_the_next_manager_and_goes_with_its_last_image() {
    let mut shop = Shop::open("os", Registry::start().await).await;
    let base = shop.registry.push_index("base:multi", &["amd64", "arm64"].map(many_layers)).await;
    shop.worker.machine_config("base", json!({"osImageURL": base})).await;
    shop.build(1).await;
    wait_saved(&shop.registry, 2).await;

    shop.site.machinist.restart().await;
    let edited = shop.worker.edit(&shop.images[0], "edited").await;
    let requests = shop.registry.requests();
    let (_, amd64) =
        shop.registry.manifest(&format!("os@{}", shop.parts(0).await[0])).await.unwrap();
    let layer = amd64["layers"][5]["digest"].as_str().unwrap();
    let reads = requests.iter().filter(|it| it.starts_with("GET") && it.contains(layer));
    assert_eq!(reads.count(), 1);

    let policy = json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy",
        "metadata": {"name": "worker"}, "spec": {"architectures": ["arm64"]},
    });
    shop.apply(policy).await;
    let narrowed = shop.worker.wait_ready_after(&edited).await;
    shop.wait_list(BUILD, |builds| builds.iter().map(name).eq([narrowed.name.clone()])).await;
    assert_holds(shop.prune("--delete").await.exits(0), "Nothing to delete.");

    let run = shop.prune(ALL).await;
    assert_holds(run.exits(0), "Deleted 3 images.");
    let kept = wait_saved(&shop.registry, 1).await;
    assert_holds(row(&run, &kept[0]), "a saved index that serves an image");
    assert_eq!(shop.registry.tags("os").await, [&*kept[0], &*narrowed.name]);
}
