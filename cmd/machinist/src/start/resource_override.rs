use machinist_runtime::Manager;

use super::Args;

#[derive(clap::Args)]
#[group(id = "resource_override")]
#[command(next_help_heading = "Resource override")]
pub(super) struct Flags {}

pub(super) async fn register(_manager: &mut Manager, _args: &Args) -> anyhow::Result<()> {
    Ok(())
}
