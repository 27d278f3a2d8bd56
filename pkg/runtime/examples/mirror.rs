// Keeps a copy, `<name>-mirror`, of each ConfigMap that is labelled `mirror` in the current namespace.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};
use machinist_runtime::{
    ContextOptions, Controller, ControllerContext, ElectionOptions, Filter, Informer, Key, Manager,
    ManagerOptions, SyncContext, Syncer, Writer, load_kubeconfig, logging, shutdown_signal,
};
use serde_json::json;

struct Mirror {
    config_maps: Informer<ConfigMap>,
    writer: Writer,
}

impl Syncer for Mirror {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        // The owner reference removes the copy of a deleted original.
        let Some(original) = self.config_maps.get(&context.key)? else { return Ok(()) };
        let copy = Key::namespaced(&context.key.namespace, format!("{}-mirror", context.key.name));
        if self.config_maps.get(&copy)?.is_some_and(|copy| copy.data == original.data) {
            return Ok(());
        }
        let owners = [original.controller_owner_ref(&())];
        let metadata =
            json!({"namespace": copy.namespace, "name": copy.name, "ownerReferences": owners});
        let desired = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": original.data});
        self.writer.apply::<ConfigMap>(&desired).await?;
        context.recorder.normal(&*original, "Mirrored", format!("Copied to {}", copy.name));
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    logging::init("mirror", 0, logging::Format::Text)?;
    let config = load_kubeconfig(None, None).await?;
    let namespace = config.default_namespace.clone();
    let context = ControllerContext::new(config, ContextOptions::new("mirror", "1.0", &namespace))?;

    let config_maps = context.factories().kube_namespaced.informer::<ConfigMap>();
    let controller = Controller::builder(&context, "mirror")
        .informer(
            &config_maps,
            Filter::matching(|original: &ConfigMap| original.labels().contains_key("mirror")),
        )
        .informer(&config_maps, Filter::all().to_owner("ConfigMap", true))
        .recorder(context.recorder("mirror"))
        .workers(2)
        .build(Mirror { config_maps, writer: context.writer("copies") });

    let mut options = ManagerOptions::default();
    options.election = Some(ElectionOptions::new(Key::namespaced(namespace, "mirror")));
    let mut manager = Manager::new(&context, options);
    manager.add(controller);
    manager.run(shutdown_signal()?).await
}
