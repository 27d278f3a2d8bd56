//! Remembers the inputs of each pool's stored render. Storing a render triggers another sync, and
//! so does each resync. With this cache, neither renders the pool again.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use kube::api::ObjectMeta;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_osconfig::{Defaults, Diagnostic};
use machinist_runtime::Key;
use parking_lot::Mutex;

/// A hash that changes with everything that a render reads from a MachineConfig. A status write
/// does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Revision(u64);

impl Revision {
    pub(crate) fn of(input: &MachineConfig) -> Self {
        let ObjectMeta { uid, generation, labels, annotations, .. } = &input.metadata;
        let mut hasher = DefaultHasher::new();
        (uid, generation, labels, annotations).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Everything that a render depends on, except the pool itself.
pub(crate) struct RenderInputs {
    pub(crate) inputs: Vec<Arc<MachineConfig>>,
    /// The render that the pool names.
    pub(crate) current: Option<Arc<MachineConfig>>,
    pub(crate) defaults: Defaults,
}

struct CachedRender {
    pool: (Option<String>, Option<i64>),
    render: (Option<String>, Option<String>),
    inputs: Vec<Revision>,
    defaults: Defaults,
    warnings: Vec<Diagnostic>,
}

fn generation(pool: &MachineConfigPool) -> (Option<String>, Option<i64>) {
    (pool.metadata.uid.clone(), pool.metadata.generation)
}

fn version(render: &ObjectMeta) -> (Option<String>, Option<String>) {
    (render.uid.clone(), render.resource_version.clone())
}

#[derive(Default)]
pub(crate) struct RenderCache(Mutex<HashMap<Key, CachedRender>>);

impl RenderCache {
    /// Records that `pool` names `render`, which was made from `used`. Pass both objects as the API
    /// server last returned them.
    pub(crate) fn record(
        &self,
        pool: &MachineConfigPool,
        render: &ObjectMeta,
        used: &RenderInputs,
        warnings: &[Diagnostic],
    ) {
        let record = CachedRender {
            pool: generation(pool),
            render: version(render),
            inputs: used.inputs.iter().map(|input| Revision::of(input)).collect(),
            defaults: used.defaults.clone(),
            warnings: warnings.to_vec(),
        };
        self.0.lock().insert(Key::of(pool), record);
    }

    /// The warnings of the recorded render, if nothing has changed since.
    pub(crate) fn warnings(
        &self,
        pool: &MachineConfigPool,
        now: &RenderInputs,
    ) -> Option<Vec<Diagnostic>> {
        let records = self.0.lock();
        let record = records.get(&Key::of(pool))?;
        let is_unchanged = record.pool == generation(pool)
            && record.render == version(&now.current.as_ref()?.metadata)
            && record.defaults == now.defaults
            && record.inputs.iter().copied().eq(now.inputs.iter().map(|input| Revision::of(input)));
        is_unchanged.then(|| record.warnings.clone())
    }

    pub(crate) fn forget(&self, pool: &Key) {
        self.0.lock().remove(pool);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_calls_for_a_new_render() {
        type Change = fn(&mut MachineConfigPool, &mut RenderInputs);
        fn render(now: &mut RenderInputs) -> &mut ObjectMeta {
            &mut Arc::make_mut(now.current.as_mut().unwrap()).metadata
        }
        fn input(now: &mut RenderInputs) -> &mut ObjectMeta {
            &mut Arc::make_mut(&mut now.inputs[0]).metadata
        }
        let changes: [Change; 12] = [
            |pool, _| pool.metadata.generation = Some(2),
            |pool, _| pool.metadata.uid = Some("another".into()),
            |_, now| input(now).generation = Some(2),
            |_, now| input(now).uid = Some("another".into()),
            |_, now| input(now).labels = Some([("a".into(), "b".into())].into()),
            |_, now| input(now).annotations = Some([("a".into(), "b".into())].into()),
            |_, now| now.inputs.push(Arc::default()),
            |_, now| now.inputs.clear(),
            |_, now| now.current = None,
            |_, now| render(now).resource_version = Some("2".into()),
            |_, now| render(now).uid = Some("another".into()),
            |_, now| now.defaults = Defaults::new(None, Some("another")),
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let (cache, mut pool) =
                (RenderCache::default(), MachineConfigPool::new("worker", Default::default()));
            let mut now = RenderInputs {
                inputs: vec![Arc::default()],
                current: Some(Arc::default()),
                defaults: Defaults::default(),
            };
            cache.record(&pool, &ObjectMeta::default(), &now, &[Diagnostic::general("a warning")]);
            assert_eq!(cache.warnings(&pool, &now).unwrap().len(), 1);
            change(&mut pool, &mut now);
            assert!(cache.warnings(&pool, &now).is_none(), "change {index}");
        }
    }
}
