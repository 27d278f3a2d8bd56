use std::sync::Arc;

use machinist_build::ImageCheck;
use machinist_rollout::Confirm;
use machinist_runtime::Manager;

use super::Args;

pub(super) fn confirm(images: ImageCheck) -> Confirm {
    Arc::new(move |config, image| {
        let images = images.clone();
        Box::pin(async move { images.confirm(&config, &image).await })
    })
}

pub(super) fn register(manager: &mut Manager, args: &Args, confirm: Confirm) -> anyhow::Result<()> {
    machinist_rollout::register(manager, confirm, args.workers())
}
