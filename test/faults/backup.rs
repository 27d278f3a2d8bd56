//! Loses a pool's objects and restores them, as a backup tool does: with no UID, status or owner.

use serde_json::json;

use crate::pool::{BUILD, CONFIG, POLICY, POOL, name};
use crate::world::World;

/// What a backup holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Backup {
    /// The objects that users wrote, with the annotations that the manager gave them.
    Declared,
    /// Also the renders and the builds.
    Everything,
}

/// The manager is stopped first, so the order of the objects does not matter.
pub(crate) async fn restore(world: &World, backup: Backup) {
    let api = &world.cluster;
    world.manager().process.kill();
    let mut objects = Vec::new();
    for kind in [BUILD, "MachineConfig", POLICY, CONFIG, POOL] {
        for object in api.list(kind).await {
            let options = json!({"propagationPolicy": "Background"});
            api.try_delete(kind, &name(&object), options).await.unwrap();
            api.wait_gone(kind, &name(&object)).await;
            objects.push(object);
        }
    }

    objects
        .retain(|it| backup == Backup::Everything || it["metadata"]["ownerReferences"].is_null());
    for mut object in objects.into_iter().rev() {
        let kept = ["name", "labels", "annotations", "finalizers"];
        object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
        object.as_object_mut().unwrap().remove("status");
        let restored = api.create(object).await;
        if restored["kind"] == CONFIG {
            world.proxy.invariants.images.note_restored(&restored);
        }
    }
    world.replace_manager().await;
}
