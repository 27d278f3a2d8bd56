use machinist_runtime::Manager;

use super::Args;

#[derive(clap::Args)]
#[group(id = "build")]
#[command(next_help_heading = "Image builds")]
pub(super) struct Flags {}

pub(super) async fn register(_manager: &mut Manager, _args: &Args) -> anyhow::Result<()> {
    Ok(())
}
