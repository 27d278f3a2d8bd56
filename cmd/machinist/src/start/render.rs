use machinist_runtime::Manager;

use super::Args;

#[derive(clap::Args)]
#[group(id = "render")]
#[command(next_help_heading = "Rendering")]
pub(super) struct Flags {}

pub(super) async fn register(_manager: &mut Manager, _args: &Args) -> anyhow::Result<()> {
    Ok(())
}
