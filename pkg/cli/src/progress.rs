//! How much of a base has been read: a bar on a terminal, and a line for each tenth in a log.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};
use machinist_image::LayerProgress;

use crate::terminal;

/// Its bar is cleared when it is dropped.
pub(crate) struct Meter(ProgressBar);

impl Meter {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template(
            "reading the base {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
        )?;
        Ok(Self(
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style),
        ))
    }

    pub(crate) fn reporter(&self) -> impl Fn(LayerProgress) + Send + Sync + 'static {
        let (bar, tenths_told) = (self.0.clone(), AtomicU64::new(0));
        move |LayerProgress { done, total }| {
            bar.set_length(total);
            bar.set_position(done);
            let tenths = done.saturating_mul(10) / total.max(1);
            if bar.is_hidden() && tenths_told.fetch_max(tenths, Ordering::Relaxed) < tenths {
                terminal::note(format!("reading the base: {}0% of {}", tenths, HumanBytes(total)));
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
