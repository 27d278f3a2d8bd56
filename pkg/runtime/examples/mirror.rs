// Copies each ConfigMap of the current namespace that has the label `mirror` into the namespace
// `mirrors`, and deletes the copy when the label or the original goes.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use machinist_runtime::{
    ContextOptions, Controller, ControllerContext, ElectionOptions, Filter, Informer, Key, Manager,
    ManagerOptions, SyncContext, Syncer, Writer, load_kubeconfig, logging, shutdown_signal,
};
use serde_json::json;

const TARGET: &str = "mirrors";
/// An owner reference cannot cross namespaces, so a finalizer removes the copy.
const FINALIZER: &str = "example.com/mirror";

struct Mirror {
    originals: Informer<ConfigMap>,
    copies: Informer<ConfigMap>,
    writer: Writer,
}

impl Syncer for Mirror {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let Some(original) = self.originals.get(&context.key)? else { return Ok(()) };
        let target = Key::namespaced(TARGET, &context.key.name);

        if original.metadata.deletion_timestamp.is_some()
            || !original.labels().contains_key("mirror")
        {
            // Asks the server, since the cache may not show a new copy yet.
            if original.finalizers().iter().any(|it| it == FINALIZER)
                && let Some(copy) = self.writer.get::<ConfigMap>(&target).await?
            {
                self.writer
                    .delete::<ConfigMap>(&copy.metadata, PropagationPolicy::Background)
                    .await?;
            }
            self.writer.remove_finalizer(&*original, FINALIZER).await?;
            return Ok(());
        }

        self.writer.add_finalizer(&*original, FINALIZER).await?;
        if self.copies.get(&target)?.is_none_or(|copy| copy.data != original.data) {
            let metadata = json!({"namespace": TARGET, "name": target.name});
            let copy = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": original.data});
            self.writer.apply::<ConfigMap>(&copy).await?;
            context.recorder.normal(&*original, "Mirrored", format!("Copied to {target}"));
        }
        Ok(())
    }
}

fn register(manager: &mut Manager) {
    let context = manager.context().clone();
    let originals = context.factories().kube_namespaced.informer::<ConfigMap>();
    let copies = context.factories().kube.in_namespace(TARGET).informer::<ConfigMap>();
    let namespace = context.namespace().to_owned();
    let original_of = move |copy: &ConfigMap| vec![Key::namespaced(&namespace, copy.name_any())];
    let controller = Controller::builder(&context, "mirror")
        .informer(&originals, Filter::all())
        .informer(&copies, Filter::all().to_keys(original_of))
        .recorder(context.recorder("mirror"))
        .workers(2)
        .build(Mirror { originals, copies, writer: context.writer("copies") });
    manager.add(controller);
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    logging::init("mirror", 0, logging::Format::Text)?;
    let config = load_kubeconfig(None, None).await?;
    let namespace = config.default_namespace.clone();
    let context = ControllerContext::new(config, ContextOptions::new("mirror", "1.0", &namespace))?;

    let mut options = ManagerOptions::default();
    options.election = Some(ElectionOptions::new(Key::namespaced(namespace, "mirror")));
    let mut manager = Manager::new(&context, options);
    register(&mut manager);
    manager.run(shutdown_signal()?).await
}
