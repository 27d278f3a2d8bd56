//! How far a build has got through its foundation.

use std::{collections::HashMap, sync::Arc};

use machinist_registry::Digest;
use parking_lot::Mutex;

use crate::image::Layer;

/// Compressed bytes of a foundation's layers. Those that need no reading count as done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayerProgress {
    /// The bytes done so far. It never decreases.
    pub done: u64,
    /// The same in every report of a build.
    pub total: u64,
}

pub(crate) type Reporter = Arc<dyn Fn(LayerProgress) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Meter {
    reporter: Option<Reporter>,
    /// The sum, and how far each layer has got.
    state: Mutex<(LayerProgress, HashMap<Digest, u64>)>,
}

impl Meter {
    pub(crate) fn new<'a>(
        reporter: Option<Reporter>,
        layers: impl Iterator<Item = &'a Layer>,
    ) -> Self {
        let sizes: HashMap<_, _> =
            layers.map(|layer| (&layer.blob.digest, layer.blob.size)).collect();
        let total = sizes.values().copied().fold(0, u64::saturating_add);
        Self { reporter, state: Mutex::new((LayerProgress { done: 0, total }, HashMap::new())) }
    }

    pub(super) fn reach(&self, layer: &Digest, position: u64) {
        let Some(report) = &self.reporter else { return };
        let (progress, positions) = &mut *self.state.lock();
        let furthest = positions.entry(layer.clone()).or_default();
        if position > *furthest {
            progress.done = progress.done.saturating_add(position - *furthest);
            *furthest = position;
            report(*progress);
        }
    }
}
